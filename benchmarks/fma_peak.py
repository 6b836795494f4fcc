"""Large matmuls and convolutions, as a share of what the processor's multiply-adders can do."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
import onnx

import serving
from benchmarks import report

ROUNDS = 5
# Rows, depth and columns.
MATMULS = ((1024, 1024, 1024), (128, 768, 3072), (1500, 1536, 384))
# The image's side, the channels before and after, the kernel's side and the stride.
CONVOLUTIONS = ((28, 512, 256, 1, 1), (56, 128, 128, 3, 1), (28, 256, 256, 3, 2))


def measure(thread_counts: Sequence[int]) -> None:
    report.print_heading(
        "Of the FMA peak",
        "From `ingot profile`: the kernel's median speed over a second, against the best that "
        "multiply-adds in registers reach just afterwards. Winograd's method is off. "
        f"Medians of {ROUNDS} interleaved rounds; the range is that of the rounds' shares.",
        *("kernel", "threads", "GFLOP/s", "peak", "share", "range"),
    )
    runs: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "kernel.onnx")
        for _, (name, model) in product(range(ROUNDS), _models().items()):
            onnx.save(model, file)
            for threads in thread_counts:
                runs[name, threads].append(_profile(file, threads))
    for (name, threads), rounds in runs.items():
        shares = [speed / peak for speed, peak in rounds]
        report.print_row(
            name,
            threads,
            *(f"{median(column):g}" for column in zip(*rounds, strict=True)),
            f"{median(shares):.0%}",
            f"{min(shares):.0%} to {max(shares):.0%}",
        )


def _models() -> dict[str, onnx.ModelProto]:
    models = {}
    for rows, depth, columns in MATMULS:
        name = f"matmul {rows}×{depth} by {depth}×{columns}"
        models[name] = _model("MatMul", (rows, depth), (depth, columns))
    for side, before, after, size, stride in CONVOLUTIONS:
        name = f"{size}×{size} convolution, {before} to {after} on {side}×{side}, stride {stride}"
        shapes = (1, before, side, side), (after, before, size, size)
        models[name] = _model("Conv", *shapes, strides=[stride] * 2, pads=[size // 2] * 4)
    return models


def _model(
    operator: str, shape: tuple[int, ...], weight_shape: tuple[int, ...], **attributes: list[int]
) -> onnx.ModelProto:
    weights = np.random.default_rng(0).standard_normal(weight_shape, np.float32)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, ["x", "w"], ["y"], **attributes)],
        operator,
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None] * len(shape))],
        [onnx.numpy_helper.from_array(weights, "w")],
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


def _profile(file: Path, threads: int) -> tuple[float, float]:
    """The GFLOP/s of the product's kernel, and of the compute roof."""
    options = ["--no-cache", "--option=winograd=false", f"--threads={threads}"]
    table = subprocess.check_output([serving.INGOT, "profile", file, *options], text=True)
    speed = re.search(r"^ *\d+ +(?:matmul|conv) .*?% +\d+ +([\d.]+) ", table, re.MULTILINE)
    peak = re.search(r"compute ([\d.]+) GFLOP/s", table)
    if not speed or not peak:
        raise RuntimeError(f"the profile names no product, or no roof:\n{table}")
    return float(speed[1]), float(peak[1])
