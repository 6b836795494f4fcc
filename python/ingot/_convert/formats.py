"""Tells other frameworks' files from ONNX by their first bytes, whatever their names."""

from __future__ import annotations

import enum
import re
from pathlib import Path


class Format(enum.Enum):
    ZIP = enum.auto()
    PICKLE = enum.auto()
    SAVED_MODEL = enum.auto()
    FROZEN_GRAPH = enum.auto()
    KERAS_FOLDER = enum.auto()
    HDF5 = enum.auto()
    TFLITE = enum.auto()
    XGBOOST = enum.auto()


# No ONNX file starts so. src/cli/model_file.cpp has the same list.
_SIGNATURES = {
    Format.ZIP: rb"PK\x03\x04",
    # The second is joblib's compression.
    Format.PICKLE: rb"\x80[\x02-\x05]|\x78[\x01\x5e\x9c\xda]",
    # A node, its length, its name and its operator.
    Format.FROZEN_GRAPH: rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n.*\x12",
    Format.HDF5: rb"\x89HDF",
    Format.TFLITE: rb"..\0\0TFL3",
    # JSON or its binary form.
    Format.XGBOOST: rb"\{.{1,32}learner",
}


def format_of(name: str) -> Format | None:
    """None for ONNX, and for whatever else the compiler is left to complain about."""
    path = Path(name)
    try:
        if not path.is_file():
            if (path / "saved_model.pb").is_file():
                return Format.SAVED_MODEL
            return Format.KERAS_FOLDER if (path / "model.weights.h5").is_file() else None
        with path.open("rb", buffering=0) as file:
            start = file.read(256)
    except OSError:
        return None
    # Its schema's version is 1, which stands where ONNX has its own.
    if path.name == "saved_model.pb" and start.startswith(b"\x08\x01\x12"):
        return Format.SAVED_MODEL
    if start.startswith(b"\x08") and not start.startswith(b"\x08\0"):
        return None
    return next((form for form, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)
