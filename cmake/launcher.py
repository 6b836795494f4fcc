#!python
"""A wheel's command: becomes the native program of the same name inside the package."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# Importing the package would load NumPy for nothing.
package = importlib.util.find_spec("ingot").submodule_search_locations[0]
program = f"{package}/bin/{Path(__file__).resolve().name}"

# Python ignores these, and the program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
