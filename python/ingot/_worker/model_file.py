"""Imports a model.py."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import types
from pathlib import Path
from typing import Any

from .backend_utils import _take_tritons_names
from .errors import TritonModelException


def load_model_class(file: Path) -> Any:
    """As under Triton, the module is `VERSION.model`, and its folder and the next are on the path.

    So both `import helper` and `from . import helper` find a file beside it.
    """
    _take_tritons_names()
    folder = file.parent
    sys.path += [entry for entry in map(str, (folder, folder.parent)) if entry not in sys.path]
    # A folder with any other name could stand in for an installed package.
    package = types.ModuleType(folder.name if folder.name.isdigit() else "_model_folder")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package

    name = f"{package.__name__}.{file.stem.replace('.', '_')}"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    if not hasattr(module, "TritonPythonModel"):
        raise TritonModelException(f"{file} must define a class named TritonPythonModel")
    return module.TritonPythonModel
