"""with_ingot.py PORT: serves the function with ingot.Server."""

import sys

import numpy as np

import ingot


@ingot.batch
def double(x: np.ndarray) -> dict[str, np.ndarray]:
    return {"y": x * 2}


with ingot.Server(http_port=int(sys.argv[1]), allow_grpc=False, metrics_port=0) as server:
    server.bind(
        "double",
        double,
        inputs=[ingot.TensorSpec("x", np.float32, (-1, -1))],
        outputs=[ingot.TensorSpec("y", np.float32, (-1, -1))],
        config=ingot.ModelConfig(max_batch_size=32),
    )
    server.serve()
