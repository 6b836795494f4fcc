"""The kernels that only images need: chains, Winograd's method and transpositions."""

import numpy as np
import pytest
from compiler_cases import check, compiled, kernel_kinds, model

# Channels in, in the middle and out, then the window's size and stride.
BOTTLENECKS = {
    "whole panels": (16, 96, 16, 3, 1),
    "strided": (8, 48, 24, 3, 2),
    "two vectors out": (3, 18, 32, 2, 2),
    "ragged": (5, 77, 70, 3, 1),
    "wide window": (7, 20, 3, 5, 2),
}


def bottleneck(name, image, result="y = Relu(p)"):
    inputs, middle, outputs, size, stride = BOTTLENECKS[name]
    window = f"pads = {[size // 2] * 4}, strides = {[stride] * 2}"
    return model(
        f"""(float[n, {inputs}, {image}] x) => (float[?] y) {{
            e = Conv(x, expand, bias) a = LeakyRelu(e)
            d = Conv<group = {middle}, {window}>(a, w, bias)
            b = Abs(d) p = Conv(b, project) {result}
        }}""",
        expand=(middle, inputs, 1, 1),
        bias=(middle,),
        w=(middle, 1, size, size),
        project=(outputs, middle, 1, 1),
    )


def products(source, **keywords):
    return [kind for kind in kernel_kinds(compiled(source, **keywords)) if kind != "map"]


@pytest.mark.parametrize("name", BOTTLENECKS)
def test_a_bottleneck_of_any_size(runner, name):
    source = bottleneck(name, "h, w")
    sizes = [(1, 1, 1), (0, 3, 3), (2, 2, 9), (3, 7, 6), (1, 30, 37)]
    check(runner(source), source, *(dict(zip("nhw", each, strict=True)) for each in sizes))


@pytest.mark.parametrize("name", BOTTLENECKS)
def test_a_small_bottleneck(runner, name):
    source = bottleneck(name, "7, 14")
    check(runner(source), source, {"n": 1}, {"n": 5})


def test_only_a_large_image_is_chained_to_the_last_convolution():
    assert products(bottleneck("whole panels", "56, 56")) == ["chain"]
    assert products(bottleneck("whole panels", "7, 7")) == ["chain", "conv"]
    unchained = products(bottleneck("whole panels", "7, 7"), options={"chain_convolutions": False})
    assert unchained == ["conv", "depthwise", "conv"]


def test_a_chain_adds_its_residual(runner):
    source = bottleneck("whole panels", "41, 43", "y = Add(p, x)")
    check(runner(source), source, {"n": 2})


def test_an_image_that_is_read_twice_is_not_chained():
    source = bottleneck("whole panels", "56, 56", "y = Concat<axis = 1>(p, a)")
    assert products(source) == ["conv", "depthwise", "conv"]


def test_a_chain_gives_the_same_bits_on_any_number_of_threads():
    source = bottleneck("ragged", "h, w")
    x = np.random.default_rng(0).normal(size=(3, 5, 31, 29)).astype(np.float32)
    alone, shared = (compiled(source, threads=threads).run({"x": x})["y"] for threads in (1, 2))
    np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>",
        "MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>",
        "AveragePool<kernel_shape = [3, 2], pads = [2, 0, 1, 1]>",
    ],
)
def test_a_stem_and_its_pooling(runner, pool):
    source = model(
        f"""(float[n, 3, 37, 45] x) => (float[?] y) {{
            c = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, w) y = {pool}(c)
        }}""",
        w=(40, 3, 7, 7),
    )
    assert products(source)[-1] == "chain"
    check(runner(source), source, {"n": 2})


@pytest.mark.parametrize("width", [1, 5, 8, 14, 27])
def test_depthwise_rows_of_a_known_width(runner, width):
    source = model(
        f"""(float[n, 19, h, {width}] x) => (float[?] y, float[?] z) {{
            y = Conv<group = 19, pads = [1, 1, 1, 1]>(x, u)
            z = Conv<group = 19, pads = [2, 3, 2, 4], strides = [2, 2]>(x, v)
        }}""",
        u=(19, 1, 3, 3),
        v=(19, 1, 5, 5),
    )
    check(runner(source), source, {"n": 2, "h": 1}, {"n": 1, "h": 6})


@pytest.mark.parametrize("image", ["h, w", "5, 19"])
@pytest.mark.parametrize("group", [2, 4, 8, 16])
def test_narrow_groups(runner, group, image):
    source = model(
        f"""(float[n, {5 * group}, {image}] x) => (float[?] y) {{
            c = Conv<group = 5, pads = [1, 1, 1, 1]>(x, u, bias) s = Add(c, x)
            y = Conv<group = 5, pads = [0, 2, 1, 0], strides = [1, 2]>(s, v)
        }}""",
        u=(5 * group, group, 3, 3),
        v=(5 * group, group, 2, 3),
        bias=(5 * group,),
    )
    check(runner(source), source, {"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 4, "w": 23})


def test_an_infinity_stays_in_its_group(runner):
    source = model(
        "(float[1, 16, 3] x) => (float[?] y) { y = Conv<group = 4>(x, w) }",
        w=np.random.default_rng(0).uniform(1, 2, (16, 4, 3)).astype(np.float32),
    )
    x = np.zeros((1, 16, 3), np.float32)
    x[0, 5, 1] = np.inf
    y = runner(source)({"x": x})["y"]
    np.testing.assert_array_equal(y.ravel(), np.repeat([0, np.inf, 0, 0], 4))


@pytest.mark.parametrize(("channels", "filters"), [(256, 256), (250, 271)])
def test_winograd_with_many_channels(runner, channels, filters):
    source = model(
        f"(float[n, {channels}, h, w] x) => (float[?] y) {{ y = Conv<pads = [1, 1, 1, 1]>(x, k) }}",
        k=(filters, channels, 3, 3),
    )
    check(runner(source), source, {"n": 1, "h": 9, "w": 9}, {"n": 2, "h": 23, "w": 21})


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 16, 37])
def test_transposition_both_ways(runner, dtype, channels):
    source = model(f"""({dtype}[n, {channels}, w] x, {dtype}[n, w, {channels}] u)
                       => ({dtype}[?] y, {dtype}[?] z) {{
        a = Abs(x) y = Transpose<perm = [0, 2, 1]>(a) z = Transpose<perm = [0, 2, 1]>(u)
    }}""")
    check(runner(source), source, *({"n": 2, "w": w} for w in (0, 1, 16, 35)))


def test_a_transposed_convolution_that_grows_blocks_needs_no_copy_of_its_own(runner):
    source = model(
        """(float[n, 20, h, w] x) => (float[?] y) {
            t = ConvTranspose<strides = [2, 3]>(x, k, bias) y = Transpose<perm = [0, 2, 3, 1]>(t)
        }""",
        k=(20, 9, 2, 3),
        bias=(9,),
    )
    assert kernel_kinds(compiled(source))[-1] == "matmul"
    check(runner(source), source, {"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 5, "w": 11})


@pytest.mark.parametrize("scale", [1.5, 3])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_resizing_many_channels_takes_one_pass(runner, mode, scale):
    source = model(
        f"""(float[n, 19, h, w] x) => (float[?] y) {{
            a = Abs(x) y = Resize<mode = "{mode}">(a, , scales)
        }}""",
        scales=np.float32([1, 1, 2, scale]),
    )
    images = [each for each in compiled(source).report()["kernels"] if "19" in each["output"]]
    assert len(images) == 2, "one puts the channels last, and one resizes"
    check(runner(source), source, {"n": 1, "h": 1, "w": 2}, {"n": 2, "h": 9, "w": 20})


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_repeating_each_element(runner, factor):
    source = model(
        """(float[2, h, w] x) => (float[?] y) {
            y = Resize(x, , s)
        }""",
        s=np.float32([1, 2, factor]),
    )
    check(runner(source), source, {"h": 1, "w": 1}, {"h": 3, "w": 83})
