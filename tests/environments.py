"""Virtual environments for the packages that are too large for .venv, or whose pins conflict."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ingot-dev"


def python_of(name: str) -> Path:
    """The interpreter that has scripts/requirements/NAME.txt, which the first call installs."""
    venv = HOME / f"venv-{name}"
    wanted = Path(__file__).parents[1] / "scripts" / "requirements" / f"{name}.txt"
    installed = venv / wanted.name
    python = venv / "bin" / "python"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing {wanted} into {venv}", file=sys.stderr)
        for command in (
            (sys.executable, "-m", "venv", venv),
            (python, "-m", "pip", "install", "--quiet", "-r", wanted),
        ):
            subprocess.run(command, check=True, stdout=sys.stderr)
        shutil.copyfile(wanted, installed)
    return python


def pytest_in(name: str, checks: Path, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
    """The command and the variables that run a file of tests in that environment, with Ingot."""
    python = python_of(name)
    # After its own packages, those that it lacks, such as pytest.
    code = f"import sys; sys.path += {sys.path!r}; import pytest; sys.exit(pytest.main())"
    flags = ["-q", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={folder}/checks"]
    variables = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1] / "python"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "INGOT_HOME": str(folder / "home"),
        "_INGOT_INTERPRETER": str(python),
    }
    return [python, "-c", code, checks, *flags], variables
