"""The time and the memory that a compilation takes."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx

from benchmarks import report
from models import miniatures, zoo

RUNS = 3
DEPTHS = (4, 40, 400)


def compile_once(model: Path) -> dict[str, float]:
    command = [sys.executable, Path(__file__).with_name("compile_once.py"), model]
    return json.loads(subprocess.check_output(command))


def measure(models: dict[str, Path]) -> None:
    report.print_heading(
        "Compilation",
        f"`ingot.compile` without the cache, in a new process; the median time of {RUNS} runs. "
        "Memory is an upper bound: that process's peak, the compiler's peak and the copy of the "
        "model that passes between them, added up. The limit is twice the weights plus 500 MB.",
        "model",
        "time",
        "weights",
        "peak memory",
        "limit",
    )
    for name, model in models.items():
        runs = [compile_once(model) for _ in range(RUNS)]
        weights = sum(
            onnx.numpy_helper.to_array(w).nbytes for w in onnx.load(model).graph.initializer
        )
        report.print_row(
            name,
            report.duration(median(run["seconds"] for run in runs)),
            report.megabytes(weights),
            report.megabytes(max(run["peak_bytes"] for run in runs)),
            report.megabytes(2 * weights + 500e6),
        )


def measure_zoo() -> None:
    report.print_heading(
        "Compiling the zoo",
        "One `ingot.compile` without the cache, with every free dimension left free. PyTorch's "
        "models come from its TorchScript exporter and from its dynamo exporter.",
        "model",
        "time",
        "from dynamo",
    )
    for name in [*(n for n in zoo.LARGE if "-dynamo" not in n), *zoo.QUANTIZED, *zoo.TREES]:
        times = [
            report.duration(compile_once(zoo.path(each))["seconds"]) if each in zoo.NAMES else ""
            for each in (name, f"{name}-dynamo")
        ]
        report.print_row(name, *times)

    report.print_heading(
        "Compiling deeper models",
        f"A narrow BERT, so that weights take no time; the median of {RUNS} runs.",
        "layers",
        "time",
    )
    with tempfile.TemporaryDirectory() as folder:
        for layers in DEPTHS:
            model = Path(folder, "bert.onnx")
            onnx.save(miniatures.bert(layers), model)
            seconds = median(compile_once(model)["seconds"] for _ in range(RUNS))
            report.print_row(layers, report.duration(seconds))
