"""Completes its own configuration. Doubles `x`, and refuses a negative one."""

from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_INT32", "dims": [-1]})
        for name in ("y", "batch"):
            config.add_output({"name": name, "data_type": "TYPE_INT32", "dims": [-1]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    def initialize(self, args):
        self.marker = Path(args["model_repository"]).parents[1] / f"{args['model_name']}.finalized"

    def execute(self, requests):
        size = np.array([[len(requests)]], np.int32)
        responses = []
        while requests:
            x = pb_utils.get_input_tensor_by_name(requests.pop(0), "x").as_numpy()
            error = pb_utils.TritonError("negative") if x.min() < 0 else None
            outputs = [pb_utils.Tensor("y", 2 * x), pb_utils.Tensor("batch", size[:])]
            responses.append(pb_utils.InferenceResponse(outputs, error))
        return responses

    def finalize(self):
        self.marker.touch()
