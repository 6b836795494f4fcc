"""ONNX Runtime, with its results in the form that Ingot gives them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray

from ingot._check.request import Tensors
from ingot._errors import Error

_NUMBERS = "bool float16 float double int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_DTYPES = {
    f"tensor({name})": onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, name.upper()))
    for name in _NUMBERS.split()
}


class Refusal(Error):
    """ONNX Runtime cannot load a model, or run it on some inputs."""


class Reference:
    def __init__(self, path: Path, threads: int | None) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 4
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(
                path, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its exceptions have no other base.
            raise Refusal(f"ONNX Runtime cannot load the reference: {error}".strip()) from None

    def numeric_outputs(self) -> list[str]:
        return [entry.name for entry in self._session.get_outputs() if entry.type in _DTYPES]

    def convert(self, constants: Tensors) -> Tensors:
        """Those that it takes, in its inputs' dtypes, as the compiler reads `--const`."""
        entries = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        return {
            entry.name: constants[entry.name].astype(_DTYPES.get(entry.type))
            for entry in entries
            if entry.name in constants
        }

    def run(self, inputs: Tensors, names: list[str] | None = None) -> dict[str, Any]:
        names = names or [entry.name for entry in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(names, inputs), strict=True))
        except Exception as error:
            raise Refusal(f"ONNX Runtime cannot run the reference: {error}".strip()) from None


def unzip(rows: list[dict[Any, float]], labels: list[Any]) -> NDArray[np.float32] | None:
    """A ZipMap's result as a tensor with a column for each label, or None if it has other keys."""
    if any(row.keys() != set(labels) for row in rows):
        return None
    values = [[row[label] for label in labels] for row in rows]
    return np.array(values, np.float32).reshape(len(rows), len(labels))
