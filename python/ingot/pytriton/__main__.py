"""Runs a program in which `pytriton` is ingot.pytriton."""

import runpy
import sys
from pathlib import Path

_USAGE = "usage: python -m ingot.pytriton (SCRIPT | -m MODULE) [ARGUMENT...]"


def _set_path(program_folder: Path) -> None:
    """As Python would for the program, with the shim ahead of all that is installed."""
    shim = str(Path(__file__).with_name("_shim"))
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, shim)
    else:
        sys.path[:1] = [str(program_folder), shim]


def _main(arguments: list[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            print(f"{_USAGE}\n\n{__doc__}")
        case ["-m", module, *_]:
            _set_path(Path.cwd())
            sys.argv = arguments[1:]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if Path(script).is_file():
            _set_path(Path(script).resolve().parent)
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")
        case _:
            problem = f"\nerror: there is no script '{arguments[0]}'" if arguments else ""
            print(_USAGE + problem, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    _main(sys.argv[1:])
