"""Returns each input as the output of that name with "out" for "in"."""

import json

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.echo(request) for request in requests]

    def echo(self, request):
        by_dlpack = json.loads(request.parameters()).get("dlpack")
        outputs = []
        for tensor in request.inputs():
            name = tensor.name().replace("in", "out", 1)
            if by_dlpack:
                outputs.append(pb_utils.Tensor.from_dlpack(name, tensor.to_dlpack()))
            else:
                outputs.append(pb_utils.Tensor(name, tensor.as_numpy()))
        return pb_utils.InferenceResponse(outputs)
