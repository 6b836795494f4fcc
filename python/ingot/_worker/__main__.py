"""The script that the server starts, with the main socket as descriptor 3."""

import os
import sys

# Python has put this folder first, where its modules would hide the model's.
_FOLDER = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120 (before any other import)
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _FOLDER]


def _import_package() -> None:
    """Imports this folder without its parent, which needs compiled code.

    It gets its usual name, so a model that does import Ingot finds the same classes.
    """
    import importlib.util

    spec = importlib.util.spec_from_file_location("ingot._worker", f"{_FOLDER}/__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from ingot._worker.backend_utils import _take_tritons_names

    _take_tritons_names()


# Also in a child that `multiprocessing` spawns, which runs this file under another name.
_import_package()

if __name__ == "__main__":
    from ingot._worker.process import main

    main()
