"""onnx_on_pytriton.py PORT: serves ONNX Runtime with PyTriton. Its instances share a session."""

import sys

import numpy as np
import onnx_peer
import onnxruntime
from pytriton.model_config import ModelConfig, Tensor
from pytriton.proxy.types import Request
from pytriton.triton import Triton, TritonConfig

_DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def tensor(spec: onnxruntime.NodeArg) -> Tensor:
    return Tensor(name=spec.name, dtype=_DTYPES[spec.type], shape=(-1,) * len(spec.shape))


def infer(requests: list[Request]) -> list[onnx_peer.Arrays]:
    return [{output.name: y} for y in model.answer([request.data for request in requests])]


if __name__ == "__main__":
    model = onnx_peer.Model()
    (output,) = model.session.get_outputs()
    config = TritonConfig(
        http_address="127.0.0.1", http_port=int(sys.argv[1]), allow_grpc=False, allow_metrics=False
    )
    with Triton(config=config) as triton:
        triton.bind(
            "model",
            [infer] * onnx_peer.SETTINGS.instances,
            inputs=[tensor(spec) for spec in model.session.get_inputs()],
            outputs=[tensor(output)],
            config=ModelConfig(batching=False),
        )
        triton.serve()
