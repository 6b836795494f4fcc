"""Starts pytriton_program.py on free ports."""

import os
import re
import sys
from pathlib import Path

import serving

PROGRAM = Path(__file__).with_name("pytriton_program.py")


def run_program(way):
    """Runs it "unchanged", or "renamed" to import from ingot.pytriton."""
    renamed = re.sub(r"(?m)^from pytriton", "from ingot.pytriton", PROGRAM.read_text())
    arguments = {"unchanged": ["-m", "ingot.pytriton", PROGRAM], "renamed": ["-c", renamed]}[way]
    environment = {**os.environ, "PYTRITON_TRITON_CONFIG_HTTP_PORT": "0"}
    return serving.serve(program=[sys.executable, *arguments], env=environment)
