"""Each kernel on each target, at sizes on both sides of its tiles, blocks and slices."""

import itertools

import numpy as np
import pytest
from compiler_cases import check, compiled, model


def sizes(**choices):
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def outputs(count):
    return ", ".join(f"float[?] y{i}" for i in range(count))


def test_matmul_by_packed_weights(runner):
    widths = [1, 7, 16, 24, 65, 130]
    nodes = " ".join(
        f"p{i} = MatMul(x, w{i}) s{i} = Add(p{i}, b{i}) y{i} = Relu(s{i})"
        for i in range(len(widths))
    )
    weights = {f"w{i}": (19, n) for i, n in enumerate(widths)}
    weights |= {f"b{i}": (n,) for i, n in enumerate(widths)}
    source = model(f"(float[m, 19] x) => ({outputs(len(widths))}) {{ {nodes} }}", **weights)
    check(runner(source), source, *sizes(m=[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 25, 101]))


@pytest.mark.parametrize("rows", [1, 3])
def test_matmul_of_a_few_fixed_rows(runner, rows):
    source = model(f"(float[{rows}, 19] x) => (float[?] y) {{ y = MatMul(x, w) }}", w=(19, 150))
    check(runner(source), source)


def test_matmul_deeper_than_a_slice(runner):
    source = model("(float[m, 9001] x) => (float[?] y) { y = MatMul(x, w) }", w=(9001, 35))
    check(runner(source), source, *sizes(m=[1, 7, 71]))


def test_matmul_with_every_size_free(runner):
    source = model("""(float[b, m, k] x, float[b, n, k] w, float[k, m] v)
            => (float[?] y, float[?] z) {
        t = Transpose<perm = [0, 2, 1]>(w)
        y = MatMul(x, t)
        u = Transpose(v)
        z = MatMul(u, t)
    }""")
    check(
        runner(source),
        source,
        *sizes(b=[2], m=[1, 13], k=[1, 6], n=[1, 17, 70]),
        {"b": 1, "m": 300, "k": 5, "n": 33},
        {"b": 1, "m": 9, "k": 4500, "n": 18},
    )


@pytest.mark.parametrize("dtype", ["float", "double"])
def test_matmul_by_a_transposed_input_of_a_fixed_size(runner, dtype):
    """Whole squares of the transposition, then ragged ones, then slices that cut through them."""
    source = model(f"""({dtype}[7, 128] a, {dtype}[64, 128] u, {dtype}[7, 21] b, {dtype}[35, 21] v,
            {dtype}[7, 784] c, {dtype}[64, 784] w) => ({dtype}[?] x, {dtype}[?] y, {dtype}[?] z) {{
        x = Gemm<transB = 1>(a, u)
        y = Gemm<transB = 1>(b, v)
        z = Gemm<transB = 1>(c, w)
    }}""")
    check(runner(source), source)


def test_a_long_product_of_like_terms_keeps_its_digits(runner):
    run = runner(model("(float[1, k] x, float[k, 1] w) => (float[?] y) { y = MatMul(x, w) }"))
    y = run({"x": np.full((1, 50000), 0.1, "f"), "w": np.ones((50000, 1), "f")})["y"]
    np.testing.assert_allclose(y, 5000, rtol=1e-5)


def test_matmul_over_no_depth_is_zero(runner):
    source = model("(float[3, k] x, float[k, 5] w) => (float[?] y) { y = MatMul(x, w) }")
    result = runner(source)({"x": np.ones((3, 0), "f"), "w": np.ones((0, 5), "f")})
    np.testing.assert_array_equal(result["y"], np.zeros((3, 5)))


def test_matmul_by_a_batch_of_constants(runner):
    source = model("(float[b, 3, m, 6] x) => (float[?] y) { y = MatMul(x, w) }", w=(3, 6, 21))
    check(runner(source), source, *sizes(b=[1, 2], m=[1, 10]))


@pytest.mark.parametrize("dtype", ["double", "int32", "int64"])
def test_matmul_of_other_dtypes(runner, dtype):
    source = model(
        f"({dtype}[9, 11] x, {dtype}[11, 21] w) => ({dtype}[?] y) {{ y = MatMul(x, w) }}"
    )
    check(runner(source), source)


CONVOLUTIONS = {
    "pointwise": (20, (24, 20, 1, 1), ""),
    "strided pointwise": (20, (9, 20, 1, 1), "<strides = [2, 2]>"),
    "padded": (17, (33, 17, 3, 3), "<pads = [1, 1, 1, 1]>"),
    "unpadded": (16, (16, 16, 2, 3), ""),
    "stem": (3, (16, 3, 7, 7), "<pads = [3, 3, 3, 3], strides = [2, 2]>"),
    "lopsided": (18, (5, 18, 3, 2), "<pads = [0, 2, 3, 1], dilations = [1, 2], strides = [2, 1]>"),
    "grouped": (12, (30, 4, 3, 3), "<group = 3, pads = [1, 1, 1, 1]>"),
    "grouped pointwise": (12, (8, 6, 1, 1), "<group = 2>"),
    "multiplier": (5, (10, 1, 3, 3), "<group = 5>"),
    "deep": (600, (17, 600, 3, 3), "<strides = [3, 3]>"),
    "winograd": (32, (48, 32, 3, 3), "<pads = [1, 1, 1, 1]>"),
    "winograd ragged": (37, (35, 37, 3, 3), "<pads = [0, 2, 1, 0]>"),
    "depthwise": (77, (77, 1, 3, 3), "<group = 77, pads = [1, 1, 1, 1]>"),
    "depthwise strided": (32, (32, 1, 5, 5), "<group = 32, pads = [2, 2, 2, 2], strides = [2, 2]>"),
    "depthwise dilated": (6, (6, 1, 3, 3), "<group = 6, pads = [2, 3, 2, 1], dilations = [2, 2]>"),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(runner, name):
    channels, shape, attributes = CONVOLUTIONS[name]
    source = model(
        f"""(float[n, {channels}, h, w] x) => (float[?] y) {{
            c = Conv{attributes}(x, weights, bias)
            y = LeakyRelu(c)
        }}""",
        weights=shape,
        bias=shape[:1],
    )
    check(runner(source), source, {"n": 1, "h": 3, "w": 4}, {"n": 2, "h": 11, "w": 18})


def test_an_infinity_reaches_only_the_outputs_whose_window_holds_it(runner):
    weights = np.random.default_rng(0).uniform(1, 2, (32, 32, 3, 3)).astype(np.float32)
    source = model("(float[1, 32, 11, 11] x) => (float[?] y) { y = Conv(x, w) }", w=weights)
    x = np.zeros((1, 32, 11, 11), np.float32)
    x[0, 5, 4, 10] = np.inf
    expected = np.zeros((1, 32, 9, 9), np.float32)
    expected[:, :, 2:5, 8] = np.inf
    np.testing.assert_array_equal(runner(source)({"x": x})["y"], expected)


def test_convolution_in_one_and_three_dimensions_by_weights_that_are_inputs(runner):
    source = model(f"""(float[2, 4, 600] a, float[6, 4, 5] u, float[4, 1, 11] d,
                        float[1, 16, 4, 5, 6] b, float[7, 16, 2, 3, 2] v) => ({outputs(3)}) {{
        y0 = Conv<pads = [2, 1], strides = [3]>(a, u)
        y1 = Conv<pads = [5, 5], group = 4>(a, d)
        y2 = Conv<pads = [1, 0, 1, 0, 1, 1]>(b, v)
    }}""")
    check(runner(source), source)


def test_pooling(runner):
    source = model(f"""(float[n, 37, h, w] x) => ({outputs(4)}) {{
        y0 = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)
        y1 = AveragePool<kernel_shape = [2, 3], pads = [1, 1, 0, 1]>(x)
        y2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(x)
        y3 = GlobalAveragePool(y0)
    }}""")
    check(runner(source), source, {"n": 1, "h": 2, "w": 3}, {"n": 2, "h": 9, "w": 21})


@pytest.mark.parametrize("operator", ["ReduceSum", "ReduceMax"])
def test_reduction_over_each_set_of_axes(runner, operator):
    choices = [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]]
    nodes = " ".join(f"y{i} = {operator}(e, axes{i})" for i in range(len(choices)))
    source = model(
        f"(float[a, 5, c] x) => ({outputs(len(choices))}) {{ e = Abs(x) {nodes} }}",
        **{f"axes{i}": axes for i, axes in enumerate(choices)},
    )
    check(runner(source), source, *sizes(a=[1, 41], c=[1, 7, 16, 83]))


def test_reduction_down_long_columns_and_by_a_factor_for_each_row(runner):
    source = model(
        f"(float[m, n, 70] x, float[m, 5, 37] z, float[5, 1] f) => ({outputs(2)}) {{"
        """ y0 = ReduceMean(x, both)
            p = Mul(z, f)
            y1 = ReduceSum(p, second)
        }""",
        both=np.array([0, 1]),
        second=np.array([1]),
    )
    check(runner(source), source, *sizes(m=[1, 3], n=[1, 11, 800]))


def test_scattered_rows_add_up_where_their_indices_repeat(runner):
    source = model(
        """(float[4, n] x, float[5, n] rows) => (float[?] y) {
            y = ScatterND<reduction = "add">(x, indices, rows)
        }""",
        indices=np.array([[3], [0], [3], [-1], [1]]),
    )
    check(runner(source), source, *sizes(n=[1, 16, 37]))


def test_softmax_and_normalisation(runner):
    source = model(f"""(float[m, n] x, float[n] g) => ({outputs(4)}) {{
        y0 = Softmax(x)
        y1 = LogSoftmax(x)
        y2 = Softmax<axis = 0>(x)
        y3 = LayerNormalization(x, g, g)
    }}""")
    check(runner(source), source, *sizes(m=[1, 5], n=[1, 3, 8, 31, 64, 131]))


def test_maps_through_views_broadcasts_and_gathers(runner):
    source = model(
        f"""(float[a, b] x, float[c] v, int64[b] i) => ({outputs(4)}) {{
            t = Transpose(x)
            y0 = Slice(t, last, first, zero, back)
            y1 = Mul(x, v)
            y2 = Gather<axis = 1>(table, i)
            y3 = Gather(table, i)
        }}""",
        table=(10, 21),
        last=[-1],
        first=[-(2**62)],
        zero=[0],
        back=[-2],
    )
    check(runner(source), source, *sizes(a=[2, 19], b=[37], c=[1, 37]), {"a": 3, "b": 1, "c": 9})


def test_threads_do_not_change_a_bit():
    source = model(
        f"""(float[1, 24, 40, 40] x) => ({outputs(2)}) {{
            c = Conv<pads = [1, 1, 1, 1]>(x, w)
            y0 = Softmax(c)
            y1 = ReduceSum(c)
        }}""",
        w=(48, 24, 3, 3),
    )
    x = np.random.default_rng(0).normal(size=(1, 24, 40, 40)).astype(np.float32)
    alone, together = (compiled(source, threads=n).run({"x": x}) for n in (1, None))
    for name in alone:
        np.testing.assert_array_equal(alone[name], together[name])
