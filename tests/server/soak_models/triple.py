"""Answers 3x, of which it has `double` compute 2x."""

import os
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        Path(args["model_repository"], f"{os.getpid()}.pid").touch()

    def execute(self, requests):
        # So that requests queue, and a kill finds some under way.
        time.sleep(0.02)
        return [self.answer(request) for request in requests]

    def answer(self, request):
        x = pb_utils.get_input_tensor_by_name(request, "x")
        call = {"model_name": "double", "inputs": [x], "requested_output_names": ["y"]}
        double = pb_utils.InferenceRequest(**call).exec()
        if double.has_error():
            return pb_utils.InferenceResponse(error=double.error())
        y = double.output_tensors()[0].as_numpy() + x.as_numpy()
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", y)])
