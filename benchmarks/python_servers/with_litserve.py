"""with_litserve.py PORT: serves the function with LitServe.

It has no binary tensors, so a row arrives as base64 in JSON and leaves as raw bytes.
"""

import base64
import sys

import litserve
import numpy as np
from fastapi import Response


class Double(litserve.LitAPI):
    def decode_request(self, request: dict[str, str]) -> np.ndarray:
        return np.frombuffer(base64.b64decode(request["x"]), np.float32)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x * 2

    def encode_response(self, output: np.ndarray) -> Response:
        return Response(output.tobytes())


if __name__ == "__main__":
    server = litserve.LitServer(Double(max_batch_size=32), accelerator="cpu", fast_queue=True)
    server.run("127.0.0.1", int(sys.argv[1]), log_level="warning", generate_client_file=False)
