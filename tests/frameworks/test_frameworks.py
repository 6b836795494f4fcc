"""Runs each large framework's checks in one process of its own environment."""

import os
import sys
from pathlib import Path

import pytest

from environments import python_of
from programs import PACKAGE, call


@pytest.mark.full
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_conversion(framework, tmp_path):
    checks = Path(__file__).with_name(f"{framework}_checks.py")
    python = python_of(framework)
    # After its own packages, those that it lacks, such as pytest.
    code = f"import sys; sys.path += {sys.path!r}; import pytest; sys.exit(pytest.main())"
    environment = os.environ | {
        "PYTHONPATH": str(PACKAGE.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "_INGOT_INTERPRETER": str(python),
    }
    flags = ["-q", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/checks"]
    call(python, "-c", code, checks, *flags, env=environment)
