"""Streams each element of its input, as many times over as the parameter `width` says."""

import json
import os
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        Path(args["model_repository"], f"{os.getpid()}.pid").touch()

    def execute(self, requests):
        for request in requests:
            width = json.loads(request.parameters()).get("width", 1)
            sender = request.get_response_sender()
            for number in request.inputs()[0].as_numpy():
                output = pb_utils.Tensor("OUT", np.full(width, number))
                sender.send(pb_utils.InferenceResponse([output]))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
