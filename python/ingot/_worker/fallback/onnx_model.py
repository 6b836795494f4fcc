"""An ONNX model on ONNX Runtime."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from ..errors import Refusal, TritonError
from ..model_config import Config, ModelConfig
from .model import Arrays, FrameworkModel, decoded, import_framework
from .zip_maps import Labels, zip_map_labels

_DATA_TYPES = {
    "tensor(bool)": "TYPE_BOOL",
    "tensor(string)": "TYPE_STRING",
    "tensor(float16)": "TYPE_FP16",
    "tensor(float)": "TYPE_FP32",
    "tensor(double)": "TYPE_FP64",
    **{f"tensor(int{bits})": f"TYPE_INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"tensor(uint{bits})": f"TYPE_UINT{bits}" for bits in (8, 16, 32, 64)},
}
_ONLY_ERRORS, _ONLY_FATAL = 3, 4


def _import_onnx_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_framework("onnxruntime")
    runtime.disable_telemetry_events()
    return runtime


class OnnxModel(FrameworkModel):
    @classmethod
    def auto_complete_config(cls, config: ModelConfig) -> ModelConfig:
        """Describes the file, with whole shapes. The server completes and checks `config` by it."""
        session = cls._open_session(optimised=False)
        labels = cls._labels_of(session)
        listed = {output["name"] for output in config.as_dict().get("output", ())}
        inputs = [_describe("input", each) for each in session.get_inputs()]
        inputs += [
            {**_describe("input", each), "optional": True}
            for each in session.get_overridable_initializers()
            if each.type in _DATA_TYPES
        ]
        outputs = []
        for each in session.get_outputs():
            if each.name in labels:
                dims = [-1, len(labels[each.name])]
                outputs.append({"name": each.name, "data_type": "TYPE_FP32", "dims": dims})
            elif each.type in _DATA_TYPES or not listed or each.name in listed:
                outputs.append(_describe("output", each))
        parameters = {
            f"ingot.labels.{name}": {"string_value": json.dumps(classes, ensure_ascii=False)}
            for name, classes in labels.items()
        }
        outline = {"input": inputs, "output": outputs, "parameters": parameters}
        return ModelConfig(json.dumps(outline))

    def load(self) -> None:
        runtime = _import_onnx_runtime()
        self._session = self._open_session(optimised=True)
        self._labels = self._labels_of(self._session)
        self._invalid_argument = runtime.capi.onnxruntime_pybind11_state.InvalidArgument
        self._run_options = runtime.RunOptions()
        # A request's error is its client's to see.
        self._run_options.log_severity_level = _ONLY_FATAL

    def run(self, inputs: Arrays, wanted: list[str]) -> Arrays:
        feed = {
            name: np.array(decoded(name, array), object).reshape(array.shape)
            if array.dtype == object
            else array
            for name, array in inputs.items()
        }
        try:
            results = dict(zip(wanted, self._session.run(wanted, feed, self._run_options)))
        except self._invalid_argument as error:
            raise Refusal(str(error), TritonError.INVALID_ARG) from None
        for name in self._labels.keys() & results.keys():
            labels = self._labels[name]
            rows = [[scores[label] for label in labels] for scores in results[name]]
            results[name] = np.array(rows, np.float32).reshape(len(rows), len(labels))
        return results

    @classmethod
    def _open_session(cls, optimised: bool) -> Any:
        runtime = _import_onnx_runtime()
        options = runtime.SessionOptions()
        options.log_severity_level = _ONLY_ERRORS
        options.intra_op_num_threads = cls.settings["threads"]
        # Other models need the cores between this one's requests.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # It would go by the file's name, and read another format than the compiler has checked.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        if not optimised:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL

        def open_session() -> Any:
            try:
                return runtime.InferenceSession(str(cls.file), options, ["CPUExecutionProvider"])
            except Exception as error:
                raise Refusal(str(error).strip()) from None

        dims = {dim["name"]: dim["size"] for dim in cls.settings["dims"]}
        if not dims:
            return open_session()
        free = {size for each in open_session().get_inputs() for size in each.shape}
        for name, size in dims.items():
            if name not in free:
                text = f"no input of the model has a free dimension named '{name}'"
                raise Refusal(text, TritonError.INVALID_ARG)
            options.add_free_dimension_override_by_name(name, size)
        # It fixes them as it optimises.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        return open_session()

    @classmethod
    def _labels_of(cls, session: Any) -> dict[str, Labels]:
        """For each output that a ZipMap makes."""
        names = [each.name for each in session.get_outputs() if each.type.startswith("seq(map(")]
        return zip_map_labels(cls.file, names) if names else {}


def _describe(role: str, tensor: Any) -> Config:
    if tensor.type not in _DATA_TYPES:
        cure = ". List the other outputs in a config.pbtxt" if role == "output" else ""
        raise Refusal(
            f"the {role} '{tensor.name}' is of the type {tensor.type}, which cannot pass between "
            f"a client and ONNX Runtime{cure}"
        )
    dims = [size if isinstance(size, int) and size >= 0 else -1 for size in tensor.shape]
    return {"name": tensor.name, "data_type": _DATA_TYPES[tensor.type], "dims": dims}
