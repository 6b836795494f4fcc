"""The worker's own models, which run on a framework the files that the server does not compile."""

from __future__ import annotations

from pathlib import Path

from ..frames import Message
from .model import FrameworkModel
from .onnx_model import OnnxModel
from .torchscript_model import TorchScriptModel

_MODELS: dict[str, type[FrameworkModel]] = {"onnxruntime": OnnxModel, "pytorch": TorchScriptModel}


def built_in_model_class(file: Path, settings: Message) -> type:
    """What stands in for a TritonPythonModel. `settings` is the `built_in` of a `start`."""
    model = _MODELS[settings["framework"]]
    return type(model.__name__, (model,), {"file": file, "settings": settings})
