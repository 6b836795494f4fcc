"""Products of quantised tensors, on each target's dot-product instructions."""

import re

import numpy as np
import onnx
import pytest
from graph_of_arrays import Graph
from onnx_cases import compile_model

import runners
from programs import INGOT, call

U8, I8 = np.uint8, np.int8


@pytest.fixture(params=[*runners.TARGETS, "x86-64-v4-vnni"])
def runner(request, tmp_path_factory):
    return lambda source: runners.runner_for(source, request.param, tmp_path_factory)


def test_depths_on_both_sides_of_a_word_and_a_vector(runner):
    g = Graph()
    for depth, columns in (1, 300), (3, 100), (17, 16), (66, 33), (2051, 9):
        a = g.feed(g.integers(U8, 7, depth), free=[0])
        g.result("MatMulInteger", a, g.integers(I8, depth, columns), g.feed(U8(201)))
    a, b = g.feed(g.integers(U8, 2, 70, 5), free=[1]), g.feed(g.integers(I8, 70, 18), free=[0])
    g.result("MatMulInteger", g.step("Transpose", a, perm=[0, 2, 1]), b)
    g.result("MatMulInteger", g.feed(g.integers(I8, 3, 70)), b, I8(127), I8(-128))
    g.assert_matches_reference(runner(g.model()))


def test_products_of_the_extremes_do_not_saturate(runner):
    g = Graph()
    a = g.feed(np.full((2, 640), 255, U8))
    g.result("MatMulInteger", a, np.tile(np.array([127, -128], I8), (640, 9)))
    g.assert_matches_reference(runner(g.model()))


def dequantized(g, codes, zero, scale):
    """Scales that are powers of two keep the reference's float sums exact."""
    return g.step("DequantizeLinear", codes, np.float32(scale), zero, axis=0)


def qdq_convolution(g, x, zero, shape, **attributes):
    scales = 2.0 ** g.random.integers(-9, -3, shape[0])
    w = dequantized(g, g.integers(I8, *shape), np.zeros(shape[0], I8), scales)
    return g.result("Conv", dequantized(g, x, zero, 0.25), w, **attributes)


def test_qdq_convolutions_and_matrices(runner):
    g = Graph()
    x = g.feed(g.integers(I8, 2, 18, 7, 6), free=[0, 2])
    for zero in I8(-128), I8(11):
        qdq_convolution(g, x, zero, (20, 18, 3, 3), pads=[1, 2, 0, 1], strides=[2, 1])
    qdq_convolution(g, x, I8(-128), (40, 9, 1, 1), group=2)
    qdq_convolution(g, g.feed(g.integers(U8, 1, 3, 9, 9)), U8(7), (8, 3, 7, 7), pads=[3] * 4)
    rows = dequantized(g, g.feed(g.integers(U8, 2, 3, 45), free=[0]), U8(100), 0.5)
    g.result("MatMul", rows, dequantized(g, g.integers(I8, 45, 21), I8(3), 0.125))
    g.assert_matches_reference(runner(g.model()))


def test_zero_points_that_are_inputs_pad_a_convolution(runner):
    g = Graph()
    for dtype, zero in (U8, 200), (I8, -3):
        x = g.feed(g.integers(dtype, 2, 8, 6, 5), free=[2, 3])
        window = {"pads": [2, 0, 1, 3], "strides": [2, 3], "dilations": [1, 2]}
        g.result(
            "ConvInteger", x, g.integers(I8, 6, 4, 3, 2), g.feed(dtype(zero)), group=2, **window
        )
    x = g.feed(g.integers(U8, 1, 1, 8), free=[2])
    g.result("ConvInteger", x, g.integers(I8, 5, 1, 4), pads=[1, 1])
    g.assert_matches_reference(runner(g.model()))


def requantized(g, x, scale, zero, zero_again):
    codes = g.step("QuantizeLinear", x, np.float32(scale), zero)
    return g.result("DequantizeLinear", codes, np.float32(scale), zero_again)


def test_codes_that_only_become_floats_again(runner):
    g = Graph()
    ties = np.arange(-300, 300, dtype=np.float32) / 4
    x = g.feed(np.append(ties, np.float32([1e6, -1e6, -0.1])), free=[0])
    for zero in U8(0), U8(128), U8(77), I8(-128), I8(0), I8(127):
        requantized(g, x, 0.5, zero, zero)
    requantized(g, x, 0.3, U8(77), U8(78))
    requantized(g, x, 0.001, np.int16(5), np.int16(5))
    g.assert_matches_reference(runner(g.model()))


def test_such_codes_are_never_made(tmp_path):
    g = Graph()
    requantized(g, g.feed(np.zeros(40, np.float32)), 0.3, I8(7), I8(7))
    onnx.save(g.model(), tmp_path / "m.onnx")
    call(INGOT, "compile", "m.onnx", "--dump-ir", tmp_path, cwd=tmp_path)
    before, after = (next(tmp_path.glob(f"*{x}.ir")) for x in ("move-zero-points", "skip-codes"))
    assert "int8" in before.read_text()
    assert "int8" not in after.read_text()


def test_a_quantized_product_is_quantized_again(runner):
    g = Graph()
    x = dequantized(g, g.feed(g.integers(I8, 9, 70), free=[0]), I8(-5), 0.5)
    sums = g.step("MatMul", x, dequantized(g, g.integers(I8, 70, 64), None, 0.25))
    biased = g.step("Relu", g.step("Add", sums, g.integers(I8, 64).astype(np.float32)))
    g.result("QuantizeLinear", biased, np.float32(64), U8(3))
    g.assert_matches_reference(runner(g.model()))


def test_a_scale_that_varies_along_the_depth_stays_in_front():
    g = Graph()
    x = g.feed(g.integers(U8, 1, 20, 3, 3))
    w, scales = g.integers(I8, 20, 20, 1, 1), 2 ** g.random.integers(0, 3, 20).astype(np.float32)
    by_channel = [g.step("DequantizeLinear", each, scales, axis=1) for each in (x, w)]
    g.result("Conv", by_channel[0], dequantized(g, w, None, 0.5))
    g.result("Conv", dequantized(g, x, None, 0.5), by_channel[1])
    g.assert_matches_reference()


def test_dividing_a_qdq_product_is_exact():
    """In float32, 41 times its reciprocal is less than 1."""
    g = Graph()
    w = dequantized(g, np.arange(64, dtype=I8).reshape(1, 64), None, 1)
    product = g.step("MatMul", g.feed(np.ones((1, 1), np.float32)), w)
    g.result("Floor", g.step("Div", product, np.float32(41)))
    g.assert_matches_reference()


def test_a_qdq_sum_beyond_int32_does_not_wrap():
    g = Graph()
    depth = 1 << 17
    x = dequantized(g, g.feed(np.full((1, depth), 128, U8)), None, 1)
    name = g.result("MatMul", x, dequantized(g, np.full((depth, 1), 128, U8), None, 1))
    assert g.run()[name] == 2.0**31


def test_a_qdq_convolution_keeps_its_weights_in_bytes(tmp_path):
    g = Graph()
    qdq_convolution(g, g.feed(g.integers(I8, 1, 256, 9, 9)), I8(-128), (256, 256, 3, 3))
    compile_model(g.model()).save(tmp_path / "m.ingot")
    assert (tmp_path / "m.ingot").stat().st_size < 1.3 * 256 * 256 * 9


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("x86-64-v4-vnni", "vpdpbusd"), ("x86-64-v3", "vpmaddwd"), ("linux-arm64", "smlal")],
)
def test_the_inner_loop_is_dot_products_in_registers(tmp_path, target, instruction):
    g = Graph()
    qdq_convolution(g, g.feed(g.integers(I8, 1, 256, 9, 9), free=[0]), I8(-128), (192, 256, 1, 1))
    onnx.save(g.model(), tmp_path / "m.onnx")
    call(INGOT, "compile", "m.onnx", "--target", target, "--dump-ir", tmp_path, cwd=tmp_path)
    (listing,) = tmp_path.glob("*.s")
    blocks = re.split(r"^(?:\.LBB|(?:#|//) %bb).*$", listing.read_text(), flags=re.MULTILINE)
    inner = max(blocks, key=lambda block: block.count(instruction))
    assert inner.count(instruction) >= 12
    assert re.findall(".*(?:Spill|Reload)", inner) == []
