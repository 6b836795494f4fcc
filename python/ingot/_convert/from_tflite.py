"""TensorFlow Lite files, through tf2onnx."""

from __future__ import annotations

import contextlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from ingot._convert import tf2onnx_model
from ingot._convert.source import Arrays, Export, FreeAxes, Input, Source, by_name, distinct


class Lite(Source):
    framework = "TensorFlow Lite"

    def __init__(self, path: Path, example: object) -> None:
        self._path = path
        interpreter = self._interpreter()
        # A signature has the names that the model had before it became this file.
        signatures = list(interpreter.get_signature_list())
        if len(signatures) == 1:
            runner = interpreter.get_signature_runner(signatures[0])
            inputs, outputs = runner.get_input_details(), runner.get_output_details()
        else:
            inputs = {tensor["name"]: tensor for tensor in interpreter.get_input_details()}
            outputs = {tensor["name"]: tensor for tensor in interpreter.get_output_details()}
        self._inputs = inputs
        self._outputs = dict(zip(distinct(list(outputs), inputs), outputs.values(), strict=True))
        given = by_name(example, list(inputs))
        self.inputs = [
            Input(
                name,
                np.dtype(tensor["dtype"]),
                tuple(None if size < 0 else int(size) for size in tensor["shape_signature"]),
                np.asarray(given[name]) if name in given else None,
            )
            for name, tensor in inputs.items()
        ]
        self.is_quantised = any(
            len(tensor["quantization_parameters"]["scales"])
            for tensor in interpreter.get_tensor_details()
        )

    def evaluating(self) -> contextlib.AbstractContextManager[object]:
        return tf2onnx_model.quiet()

    def run(self, inputs: Arrays) -> Arrays:
        # A new one, as an interpreter keeps a recurrent layer's state, and any failure.
        interpreter = self._interpreter()
        for name, tensor in self._inputs.items():
            interpreter.resize_tensor_input(tensor["index"], inputs[name].shape)
        interpreter.allocate_tensors()
        for name, tensor in self._inputs.items():
            interpreter.set_tensor(tensor["index"], inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(t["index"]) for name, t in self._outputs.items()}

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model, _ = tf2onnx.convert.from_tflite(str(self._path), opset=tf2onnx_model.OPSET)
        tf2onnx_model.canonicalise(
            model,
            {name: tensor["name"] for name, tensor in self._inputs.items()},
            {name: tensor["name"] for name, tensor in self._outputs.items()},
        )
        return Export(model)

    def _interpreter(self) -> Any:
        kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        # It warns that it is to move to another package.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return tf.lite.Interpreter(str(self._path), experimental_op_resolver_type=kernels)
