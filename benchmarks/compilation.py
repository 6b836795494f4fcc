"""The time and the memory that a compilation takes."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import onnx

from benchmarks import report

RUNS = 3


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
        command = [sys.executable, Path(__file__).with_name("compile_once.py"), model]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(RUNS)]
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
