"""Whether a peer's 8-bit products are exact.

Without VNNI, the fast x86 instruction adds pairs of products in 16 bits, and saturates.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from benchmarks import peers
from models import zoo

_DEPTH = 64
_LARGEST_INPUT = 255

# Each sums _DEPTH products of the largest input and a weight, in the form that a quantiser writes.
_DYNAMIC = """
    probe (float[1, 64, 64, 64] x) => (float[1, 64, 64, 64] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero, w_zero)
        floats = Cast<to = 1>(sums)
        scales = Mul(scale, w_scale)
        y = Mul(floats, scales)
    }"""
_STATIC = """
    probe (float[1, 64, 64, 64] x) => (float[1, 64, 64, 64] y)
    <float one = {1}, int8 low = {-128}> {
        q = QuantizeLinear(x, one, low)
        image = DequantizeLinear(q, one, low)
        filters = DequantizeLinear<axis = 0>(w, w_scale, w_zero)
        sums = Conv(image, filters)
        rounded = QuantizeLinear(sums, step, low)
        y = DequantizeLinear(rounded, step, low)
    }"""


def saturates(peer: str, model: str) -> bool:
    """On products in the form that `model` has, with weights as large as its own."""
    graph = onnx.load(zoo.path(model)).graph
    weights = (w for w in graph.initializer if w.data_type == onnx.TensorProto.INT8 and w.dims[1:])
    weight = max(np.abs(onnx.numpy_helper.to_array(w).astype(int)).max() for w in weights)
    exact = _DEPTH * _LARGEST_INPUT * weight
    constants = {"w_scale": np.ones(_DEPTH, np.float32), "w_zero": np.zeros(_DEPTH, np.int8)}
    if any(node.op_type == "MatMulInteger" for node in graph.node):
        text = _DYNAMIC
        constants["w"] = np.full((_DEPTH, _DEPTH), weight, np.int8)
    else:
        text = _STATIC
        constants["w"] = np.full((_DEPTH, _DEPTH, 1, 1), weight, np.int8)
        constants["step"] = np.array(exact / _LARGEST_INPUT, np.float32)

    probe = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    probe.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in constants.items())
    inputs = {"x": np.full((1, _DEPTH, _DEPTH, _DEPTH), _LARGEST_INPUT, np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "probe.onnx")
        onnx.save(probe, file)
        sums = peers.ENGINES[peer](file, inputs, 1, fixed=True).outputs()["y"]
    return not np.allclose(sums, exact, rtol=1e-6)
