"""The inner loops' assembly: whole tiles of products, and no vector that leaves its register."""

import re

import numpy as np
import onnx
import pytest

from programs import INGOT, call, parse_model

# For each target, the instruction of a product, and how many of them a step of a full tile has.
TILES = {
    "x86-64-v4": (r"vfmadd\w+ps.*%zmm", 24),
    "x86-64-v3": (r"vfmadd\w+ps.*%ymm", 12),
    "linux-arm64": (r"fmla\s+v\d+\.4s", 24),
    "ml_c7g": (r"fmla\s+v\d+\.4s", 24),
    "rasp3b_64": (r"fmla\s+v\d+\.4s", 24),
    "rasp3b": (r"vmla\.f32\s+q", 12),
}
NEON = [target for target in TILES if "x86" not in target]
CONVOLUTION = "(float[n, {0}, h, w] x) => (float[n, ?, ?, ?] y) {{ y = Conv<{1}>(x, weight) }}"
MATMUL = ("(float[n, 256] x) => (float[n, 192] y) { y = MatMul(x, weight) }", (256, 192))
KERNELS = {
    "matmul": MATMUL,
    "streamed": ("(float[n, 768] x) => (float[n, 768] y) { y = MatMul(x, weight) }", (768, 768)),
    "pointwise": (CONVOLUTION.format(16, "group = 1"), (96, 16, 1, 1)),
    "strided": (CONVOLUTION.format(64, "strides = [2, 2]"), (128, 64, 3, 3)),
    "winograd": (CONVOLUTION.format(64, "pads = [1, 1, 1, 1]"), (64, 64, 3, 3)),
    "attention": (
        """(float[4, n, 64] q, float[4, 64, n] k, float[4, n, 64] v) => (float[4, n, 64] y) {
            scores = MatMul(q, k)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }""",
        None,
    ),
}


def full_tiles(graph, shape, target, folder):
    """The basic blocks that hold at least a step of a full tile, and are no polynomial."""
    source = parse_model(graph)
    if shape:
        weight = np.random.default_rng(0).random(shape, np.float32)
        source.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(source, folder / "m.onnx")
    call(INGOT, "compile", "m.onnx", "--dump-ir", ".", "--target", target, cwd=folder)
    (listing,) = folder.glob("*.s")
    blocks = re.split(r"^(?:\.LBB|(?:#|//|@) %bb).*$", listing.read_text(), flags=re.MULTILINE)
    product, tile = TILES[target]
    other_arithmetic = r"\t(?:fadd|fmul|fsub|vadd\.f|vmul\.f|vsub\.f)"
    return [
        block
        for block in blocks
        if len(re.findall(product, block)) >= tile and not re.search(other_arithmetic, block)
    ]


@pytest.mark.parametrize("target", [target for target in TILES if target != "rasp3b"])
def test_a_matmuls_inner_loop_spills_nothing(target, tmp_path):
    blocks = full_tiles(*MATMUL, target, tmp_path)
    inner = max(blocks, key=lambda block: len(re.findall(TILES[target][0], block)))
    assert "Loop" in inner
    assert re.findall(".*(?:Spill|Reload)", inner) == []


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("target", NEON)
def test_no_neon_tile_spills_a_vector(kernel, target, tmp_path):
    blocks = full_tiles(*KERNELS[kernel], target, tmp_path)
    assert blocks
    # ARMv7 has too few general registers for every address, which are 4 bytes.
    assert re.findall(r".*\b(?:8|16|32)-byte.*(?:Spill|Reload)", "".join(blocks)) == []
