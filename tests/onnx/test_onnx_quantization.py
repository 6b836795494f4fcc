"""ONNX's quantised operators, which must give exactly what its reference gives."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from graph_of_arrays import Graph
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from onnx_cases import compile_model, parse, refused

U8, I8 = np.uint8, np.int8
WITH_CODEBOOKS = ("gguf:iq1", "gguf:iq2", "gguf:iq3")


def test_quantize_and_dequantize_at_every_granularity():
    g = Graph()
    x = g.feed(g.normal(3, 7, 5), free=[0, 1])
    granularities = [((), {}), ((7,), {}), ((5,), {"axis": -1}), ((3, 2, 5), {"block_size": 4})]
    for dtype, (shape, attributes) in itertools.product([U8, I8, np.int16], granularities):
        scale, zero = g.scales(*shape), g.integers(dtype, *shape)
        q = g.result("QuantizeLinear", x, g.feed(scale), g.feed(zero), **attributes)
        g.result("DequantizeLinear", q, scale, zero, **attributes)
    zero = g.random.integers(-8, 8, (3, 2, 5)).astype(ml_dtypes.int4)
    q = g.step("QuantizeLinear", x, g.scales(3, 2, 5, around=0.3), zero, block_size=4)
    g.result("DequantizeLinear", q, g.scales(3, 2, 5), zero, block_size=4)
    g.result("QuantizeLinear", x, g.scales(), output_dtype=TensorProto.UINT16, precision=10)
    g.result("DequantizeLinear", g.feed(g.integers(np.int32, 9)), g.scales(9), axis=0)
    g.result("DequantizeLinear", g.feed(g.integers(U8, 40)), g.scales(), U8(128), output_dtype=10)
    g.result("DynamicQuantizeLinear", x, outputs=3)
    g.result("DynamicQuantizeLinear", g.feed(np.zeros(3, np.float32)), outputs=3)
    g.assert_matches_reference()


def test_nan_is_quantised_to_the_least_integer():
    g = Graph(21)
    x = g.feed(np.array([np.nan, np.inf, -np.inf, 1] * 9, np.float32))
    for zero in U8(3), I8(-3), np.int16(4):
        g.result("QuantizeLinear", x, np.float32(0.1), zero)
    g.assert_matches_onnxruntime()


def test_nan_and_infinity_spread_through_dequantised_weights():
    g = Graph()
    x = g.feed(np.array([[1, 1, 2], [np.inf, 1, 2], [np.nan, 0, 1]], np.float32))
    w = np.tile(np.array([[100, 0, -100], [-1, 2, 100], [3, 4, 0]], I8), 100)
    for scales in [0.5, 0, -2], [np.inf, 1, 1], [1, 1, 2.0**125]:
        scale = np.tile(np.array(scales, np.float32), 100)
        for each in scale, g.feed(scale):
            g.result("MatMul", x, g.step("DequantizeLinear", w, each))
    with np.errstate(all="ignore"):
        g.assert_matches_reference()


def extremes(g, dtype, *shape):
    """Mostly the greatest, so that the sums are odd and beyond what float32 holds."""
    return np.where(g.random.random(shape) < 0.9, np.iinfo(dtype).max, g.integers(dtype, *shape))


def test_integer_products_never_round_or_saturate(runner):
    g = Graph()
    a = g.feed(extremes(g, U8, 3, 1100), free=[0])
    g.result("MatMulInteger", a, extremes(g, I8, 1100, 19))
    g.result("MatMulInteger", a, extremes(g, U8, 1100, 19), U8(1), g.integers(U8, 19) // 64)
    g.result("MatMulInteger", a, g.feed(extremes(g, I8, 2, 1100, 5)), None, I8(-128))
    image = g.feed(extremes(g, U8, 1, 300, 3, 4))
    g.result("ConvInteger", image, extremes(g, I8, 3, 300, 2, 3), None, I8(-128))
    g.result("ConvInteger", image, extremes(g, U8, 3, 300, 2, 2), U8(1), pads=[1, 0, 0, 1])
    # Winograd's method, which rounds, would suit these shapes.
    image = g.feed(extremes(g, U8, 1, 32, 9, 9))
    g.result("ConvInteger", image, extremes(g, U8, 32, 32, 3, 3), pads=[1] * 4)
    g.assert_matches_reference(runner(g.model()))


def test_matrix_products_of_every_shape():
    g = Graph()
    for left, right, zeros in [
        ((2, 3, 40), (40, 21), ((), (21,))),
        ((40,), (40, 21), ((), ())),
        ((5, 40), (40,), ((5, 1), ())),
        ((2, 1, 3, 40), (4, 40, 7), ((2, 1, 3, 1), (4, 1, 7))),
        ((0, 40), (40, 21), ((), ())),
        ((3, 0), (0, 4), ((), ())),
    ]:
        a, a_zero = g.feed(g.integers(U8, *left), free=[0]), g.feed(g.integers(U8, *zeros[0]))
        b, b_zero = g.integers(I8, *right), g.integers(I8, *zeros[1])
        g.result("MatMulInteger", a, b, a_zero, b_zero)
        b_scale = g.scales(*zeros[1])
        g.result("QLinearMatMul", a, g.scales(), a_zero, b, b_scale, b_zero, np.float32(0.5), I8(3))
    g.assert_matches_reference()


def test_a_vector_of_zero_points_has_one_for_each_row():
    g = Graph()
    a, zero, b = g.integers(U8, 4, 4), g.integers(U8, 4), g.integers(I8, 4, 3)
    name = g.result("MatMulInteger", g.feed(a), b, zero)
    np.testing.assert_array_equal(g.run()[name], (a.astype(int) - zero[:, None]) @ b)


def test_convolutions():
    g = Graph()
    x = g.feed(g.integers(U8, 2, 16, 7, 6), free=[0, 2])
    for shape, attributes in [
        ((20, 16, 1, 1), {}),
        ((6, 16, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
        ((12, 4, 3, 2), {"group": 4, "dilations": [2, 1], "pads": [1] * 4}),
        ((16, 1, 5, 5), {"group": 16, "pads": [2] * 4}),
        ((32, 1, 3, 3), {"group": 16}),
    ]:
        w, filters = g.integers(I8, *shape), shape[0]
        g.result("ConvInteger", x, w, U8(77), **attributes)
        weights = w, g.scales(filters), g.integers(I8, filters)
        bias = g.integers(np.int16, filters).astype(np.int32)
        ends = np.float32(0.7), U8(101), bias
        g.result("QLinearConv", x, g.scales(), U8(130), *weights, *ends, **attributes)
    few = g.feed(g.integers(I8, 1, 3, 30))
    g.result("ConvInteger", few, g.integers(U8, 20, 3, 5), I8(-5), U8(128), pads=[2, 2])
    g.assert_matches_reference()


@pytest.mark.parametrize("form", ["integer", "zero points", "convolution", "dequantised"])
def test_weights_stay_one_byte_each(form, tmp_path):
    g = Graph()
    size = 768
    w = g.integers(I8, size, size)
    if form == "dequantised":
        weights = g.step("DequantizeLinear", w, g.scales(size), np.zeros(size, I8), axis=0)
        g.result("Gemm", g.feed(g.normal(2, size) / 30), weights, transB=1)
    elif form == "convolution":
        x = g.feed(g.integers(U8, 1, size, 2, 2) // 2)
        g.result("ConvInteger", x, w[:, :, None, None], U8(3))
    else:
        zero = g.integers(I8, size) if form == "zero points" else None
        g.result("MatMulInteger", g.feed(g.integers(U8, 2, size) // 2), w, U8(3), zero)
    g.assert_matches_onnxruntime()
    compile_model(g.model()).save(tmp_path / "m.ingot")
    assert (tmp_path / "m.ingot").stat().st_size < 1.3 * w.nbytes


def test_blocked_weights_are_unpacked_before_any_call():
    g = Graph()
    x = g.feed(g.normal(2, 100))
    codes = g.random.integers(-8, 8, (100, 24)).astype(ml_dtypes.int4)
    g.result("MatMul", x, g.step("DequantizeLinear", codes, g.scales(4, 24), axis=0, block_size=32))
    packed, zeros = g.integers(U8, 24, 4, 16), g.integers(U8, 24, 2)
    g.result("ms.MatMulNBits", x, packed, g.scales(24, 4), zeros, K=100, N=24, block_size=32)
    g.assert_matches_onnxruntime()
    assert len(compile_model(g.model()).report()["kernels"]) == 2


def test_pack_and_unpack():
    g = Graph(29)
    groupings = [{"bits": bits} for bits in (1, 3, 4, 8)]
    groupings += [{"radix": r, "group_size": size} for r, size in [(3, 5), (5, 27), (6, 1)]]
    for i, grouping in enumerate(groupings):
        radix = grouping.get("radix") or 2 ** grouping["bits"]
        codes = g.random.integers(0, radix, (3, 59, 2)).astype(U8)
        x = g.feed(codes, free=[0, 1] if i % 2 else [])
        for word in TensorProto.UINT8, TensorProto.UINT32:
            words = g.result("Pack", x, axis=1, output_type=word, **grouping)
            count = g.feed(np.array(59)) if i % 3 == 0 else np.array(59)
            g.result("Unpack", words, count, axis=-2, **grouping)
    g.result("Pack", g.feed(np.zeros((2, 0), U8), free=[1]), bits=3)
    g.assert_matches_reference()


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random scales overflow.
def test_every_block_format_without_a_codebook(constant):
    g = Graph(29)
    for name, number in GGUF_FORMATS.items():
        if not name.startswith(WITH_CODEBOOKS):
            elements, size = GGUF_BLOCK_SIZES[number]
            blocks = g.integers(U8, 12, size)
            if name.endswith("fp4"):
                blocks[:5, 0] = [0, 1, 127, 254, 255]
            x = blocks.ravel() if constant else g.feed(blocks.ravel())
            g.result("DequantizePacked", x, format=name, shape=[4, 3 * elements])
    g.assert_matches_reference()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = MatMulInteger (f, f)", "must be int8 or uint8"),
        ("y = MatMulInteger (u, u, i)", "is a zero point for uint8, but is int8"),
        ("y = DequantizeLinear (u, s, i)", "the zero point is int8"),
        ("y = QuantizeLinear <block_size = 3> (f, f)", "expected the shape [4, 2]"),
        ("y = QuantizeLinear <output_dtype = 6> (f, s)", "nothing is quantised to int32"),
        ("y = Pack <bits = 9> (u)", "not 1 to 8"),
        ("y = Pack <bits = 2, radix = 3> (u)", "give either"),
        ("y = Pack <radix = 2, group_size = 63> (u)", "fit int64"),
        ("y = Unpack <bits = 4> (u, n)", "3 codes take 2 words, but the axis has 4"),
        ('y = DequantizePacked <format = "q4", shape = [32]> (u)', "not a format"),
        ('y = DequantizePacked <format = "gguf:q4_0", shape = [33]> (u)', "blocks of 32"),
    ],
)
def test_a_malformed_node(nodes, message):
    inputs = "float[4, 4] f, uint8[4, 4] u, int8 i, float s"
    with refused("invalid_argument", message):
        compile_model(parse(f"({inputs}) => (y) <int64 n = {{3}}> {{ {nodes} }}", opset=29))


def test_a_format_with_a_codebook_is_unsupported():
    g = Graph(29)
    g.result("DequantizePacked", np.zeros(50, U8), format="gguf:iq1_s", shape=[256])
    with refused("unsupported", "codebook"):
        g.run()
