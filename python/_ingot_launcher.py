"""A wheel's commands, each of which becomes the native program of its name.

This lies beside the package, as importing the package would load NumPy for nothing.
"""

import os
import signal
import sys
from pathlib import Path


def ingot() -> None:
    _become("ingot")


def ingot_run() -> None:
    _become("ingot-run")


def _become(name: str) -> None:
    program = Path(__file__).parent / "ingot" / "bin" / name
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # Python models run in the interpreter that Ingot is installed in.
    os.environ["_INGOT_INTERPRETER"] = sys.executable
    os.execv(program, (program, *sys.argv[1:]))
