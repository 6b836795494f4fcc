"""onnx_on_litserve.py PORT: serves ONNX Runtime with LitServe.

It has no binary tensors, so they arrive as base64 in JSON and leave as raw bytes.
"""

import base64
import sys

import litserve
import numpy as np
import onnx_peer
from fastapi import Response
from onnx_peer import SETTINGS, Arrays


class Api(litserve.LitAPI):
    def setup(self, _: str) -> None:
        self.model = onnx_peer.Model()

    def decode_request(self, request: dict[str, list]) -> Arrays:
        return {
            name: np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
            for name, (dtype, shape, data) in request.items()
        }

    def batch(self, inputs: list) -> list:
        return inputs

    unbatch = batch

    def predict(self, x: Arrays | list[Arrays]) -> np.ndarray | list[np.ndarray]:
        return self.model.answer(x) if SETTINGS.batch > 1 else self.model.answer([x])[0]

    def encode_response(self, output: np.ndarray) -> Response:
        return Response(output.tobytes())


if __name__ == "__main__":
    server = litserve.LitServer(
        Api(max_batch_size=SETTINGS.batch),
        accelerator="cpu",
        workers_per_device=SETTINGS.instances,
        fast_queue=True,
    )
    server.run(
        "127.0.0.1",
        int(sys.argv[1]),
        num_api_servers=1,
        log_level="warning",
        generate_client_file=False,
    )
