"""ONNX Runtime's own quantised operators, against ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from graph_of_arrays import Graph
from onnx_cases import refused

U8, I8 = np.uint8, np.int8


def parameters(g, dtype, around=0.02):
    return g.scales(around=around), dtype(g.random.integers(-20, 20) + (dtype == U8) * 128)


def operand(g, dtype, *shape):
    return g.feed(g.integers(dtype, *shape), free=[0]), *parameters(g, dtype)


def small_weights(g, *shape):
    """Of 7 bits, with which ONNX Runtime's sums saturate on no processor."""
    return g.integers(I8, *shape) // 2


@pytest.mark.parametrize("dtype", [U8, I8])
def test_elementwise_operators(dtype):
    g = Graph(21)
    x, y = operand(g, dtype, 3, 4, 25), operand(g, dtype, 4, 1)
    for kind in "ms.QLinearAdd", "ms.QLinearMul":
        g.result(kind, *x, *y, *parameters(g, dtype))
    g.result("ms.QLinearSigmoid", *x, np.float32(1 / 256), dtype(np.iinfo(dtype).min))
    g.result("ms.QLinearLeakyRelu", *x[:2], None, *parameters(g, dtype), alpha=0.2)
    for opset in 11, 13:
        unit = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
        g.result("ms.QLinearSoftmax", *x, *unit, axis=1, opset=opset)
    g.result("ms.QLinearConcat", *parameters(g, dtype), *x, *operand(g, dtype, 3, 2, 25), axis=-2)
    g.result("ms.QLinearWhere", g.feed(g.normal(25) > 0), *x, *y, *parameters(g, dtype))
    scale, zero = g.scales(4), g.integers(dtype, 4)
    q = g.result("ms.QuantizeLinear", g.feed(g.normal(3, 4)), scale, zero, axis=1)
    g.result("ms.DequantizeLinear", q, scale, zero, axis=1)
    g.assert_matches_onnxruntime()


@pytest.mark.parametrize("dtype", [U8, I8])
def test_pools(dtype):
    g = Graph(21)
    x = operand(g, dtype, 2, 8, 10, 6)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}
    for last in 0, 1:
        g.result("ms.QLinearGlobalAveragePool", *x, *parameters(g, dtype), channels_last=last)
        for counted in 0, 1:
            options = {"channels_last": last, "count_include_pad": counted}
            g.result("ms.QLinearAveragePool", *x, *parameters(g, dtype), **window, **options)
    g.result("ms.NhwcMaxPool", x[0], **window)
    g.assert_matches_onnxruntime()


def test_products():
    g = Graph(21)
    a = operand(g, U8, 5, 40)
    b, scales, zeros = small_weights(g, 40, 21), g.scales(21), small_weights(g, 21) // 8
    bias, whole_bias = g.normal(21), g.integers(np.int16, 21).astype(np.int32)
    g.result("ms.MatMulIntegerToFloat", a[0], b, a[1], scales, a[2], zeros, bias)
    g.result("ms.MatMulIntegerToFloat", a[0], b, a[1], g.scales(1))
    g.result("ms.DynamicQuantizeMatMul", g.feed(g.normal(2, 3, 40)), b, scales, zeros, bias)
    g.result("ms.QGemm", *a, b, scales, zeros, whole_bias, alpha=0.5)
    transposed = *operand(g, U8, 40, 5), b.T, g.scales(), I8(0), None
    g.result("ms.QGemm", *transposed, *parameters(g, U8, 0.3), transA=1, transB=1)
    filters = small_weights(g, 8, 6, 3, 3), g.scales(8), np.zeros(8, I8)
    ends = *parameters(g, U8, 0.3), whole_bias[:8]
    image = operand(g, U8, 2, 7, 5, 6)
    g.result("ms.QLinearConv", *image, *filters, *ends, channels_last=1, pads=[1] * 4)
    g.assert_matches_onnxruntime()


def test_attention():
    g = Graph(21)
    x, scale, zero = operand(g, U8, 2, 5, 12)
    projection = x, small_weights(g, 12, 36), g.normal(36), scale
    lengths = g.feed(np.int32([5, 3]))
    zeros = small_weights(g, 36) // 8
    g.result("ms.QAttention", *projection, g.scales(36) / 4, lengths, zero, zeros, num_heads=3)
    rest = g.scales() / 4, None, zero, I8(0), g.feed(g.normal(2, 2, 3, 4, 4))
    g.result("ms.QAttention", *projection, *rest, num_heads=3, unidirectional=1, outputs=2)
    g.assert_matches_onnxruntime()


def test_zero_points_follow_the_groups():
    g = Graph(21)
    a, groups = g.normal(2, 32), g.random.integers(0, 2, 32, np.int32)
    b, scales, zeros = g.integers(U8, 3, 2, 16), g.scales(3, 2), g.integers(U8, 3, 2)
    operands = g.feed(a), b, scales, zeros, groups
    name = g.result("ms.MatMulNBits", *operands, N=3, K=32, bits=8, block_size=16)
    weights = (b.reshape(3, 32).astype(float) - zeros[:, groups]) * scales[:, groups]
    np.testing.assert_allclose(g.run()[name], a @ weights.T, atol=1e-4)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_of_few_bits(bits):
    g = Graph(21)
    n, k, blocks = 11, 70, 3
    sizes = {"N": n, "K": k, "bits": bits, "block_size": 32}
    a = g.feed(g.normal(2, 3, k), free=[0, 1])
    b, scales = g.integers(U8, n, blocks, 4 * bits), g.scales(n, blocks)
    zeros = g.integers(U8, n, -(-blocks * bits // 8))
    g.result("ms.MatMulNBits", a, b, scales, **sizes)
    g.result("ms.MatMulNBits", a, b, scales.ravel(), zeros.ravel(), None, g.normal(n), **sizes)
    g.result("ms.MatMulNBits", a, g.feed(b), g.feed(scales), g.feed(zeros), **sizes)
    g.result("ms.MatMulNBits", a, b[:0], scales[:0], None, None, g.normal(n), **sizes)
    if bits == 4:
        g.result("ms.MatMulNBits", a, b, scales, g.normal(n, blocks) + 8, **sizes)
        half = g.feed(g.normal(2, k).astype(np.float16))
        g.result("ms.MatMulNBits", half, b, scales.astype(np.float16), **sizes)
        groups = g.random.integers(0, blocks, 96, np.int32)
        wider = g.feed(g.normal(2, 96))
        # With groups, ONNX Runtime 1.32 takes no notice of packed zero points.
        g.result("ms.MatMulNBits", wider, b, scales, None, groups, **sizes | {"K": 96})
    g.assert_matches_onnxruntime()


def test_gathering_from_a_quantised_table():
    g = Graph(21)
    indices = g.feed(np.array([[0, -1, 7], [19, 3, 20]]), free=[0])
    for bits in 2, 4, 8:
        table, scales = g.integers(U8, 20, 5 * bits), g.scales(20, 3)
        for zeros in None, g.integers(U8, 20, -(-3 * bits // 8)):
            operands = table, indices, scales, zeros
            g.result("ms.GatherBlockQuantized", *operands, bits=bits, block_size=16)
    for dtype, axis, blocked in itertools.product([ml_dtypes.int4, ml_dtypes.uint4], *[[0, 1]] * 2):
        shape = (20, 3) if blocked else (2, 40)
        table, zeros = g.integers(I8, 20, 40).astype(dtype), g.integers(I8, *shape).astype(dtype)
        axes = {"gather_axis": axis, "quantize_axis": blocked, "block_size": 16}
        operands = table, indices, g.scales(*shape), zeros if axis else None
        g.result("ms.GatherBlockQuantized", *operands, **axes)
    floats = g.normal(20, 40).astype(ml_dtypes.float8_e4m3fn)
    g.result("ms.GatherBlockQuantized", floats, indices, g.scales(1, 1), block_size=0)
    g.assert_matches_onnxruntime()


@pytest.mark.parametrize("segments", [False, True])
def test_embeddings(segments):
    g = Graph(21)
    ids, kinds, mask = (g.feed(g.random.integers(0, n, (2, 5), np.int32)) for n in (30, 2, 2))
    tables = [g.integers(U8, *shape) for shape in [(30, 16), (8, 16), (2, 16), (16,), (16,)]]
    scales, zeros = map(list, zip(*[parameters(g, U8) for _ in tables], strict=True))
    if not segments:
        kinds = mask = tables[2] = scales[2] = zeros[2] = None
    g.result("ms.QEmbedLayerNormalization", ids, kinds, *tables, mask, *scales, *zeros, outputs=2)
    g.assert_matches_onnxruntime()
    g.feeds[ids][0, 0] = -1
    with refused("invalid_argument", "index"):
        g.run()


def test_windows_with_four_spatial_axes():
    g = Graph(21)
    x, w = g.integers(U8, 1, 2, 3, 4, 3, 4), g.integers(I8, 5, 2, 2, 2, 2, 2)
    sums = g.result("ConvInteger", g.feed(x), w)
    peaks = g.result("ms.NhwcMaxPool", g.feed(np.moveaxis(x, 1, -1)), kernel_shape=[2] * 4)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int), [2] * 4, (2, 3, 4, 5))
    y = g.run()
    np.testing.assert_array_equal(y[sums], np.einsum("ncpqrsijkl,fcijkl->nfpqrs", windows, w))
    np.testing.assert_array_equal(np.moveaxis(y[peaks], -1, 1), windows.max((6, 7, 8, 9)))


@pytest.mark.parametrize(
    ("code", "changes", "message"),
    [
        ("invalid_argument", {"block_size": 24}, "a power of 2"),
        ("invalid_argument", {"N": 5}, "cannot take the shape"),
        ("invalid_argument", {"K": -1}, "'K' cannot be -1"),
        ("unsupported", {"bits": 3}, "2, 4 and 8"),
        ("unsupported", {"weight_prepacked": 1}, "packed for a GPU"),
    ],
)
def test_refusals_of_weights(code, changes, message):
    g = Graph(21)
    operands = g.feed(g.normal(2, 32)), g.integers(U8, 4, 1, 16), g.scales(4, 1)
    g.result("ms.MatMulNBits", *operands, **{"N": 4, "K": 32, "block_size": 32} | changes)
    with refused(code, message):
        g.run()
