"""The time of a warm call from Python."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ingot
from benchmarks import report, timing
from models import reference, zoo


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    batch: int = 1
    length: int = 128


CASES = (
    Case("minilm-1x128", "minilm"),
    Case("minilm-1x16", "minilm", length=16),
    Case("minilm-8x128", "minilm", batch=8),
    Case("resnet50", "resnet50"),
    Case("mobilenetv2", "mobilenetv2"),
    Case("mlp", "mlp"),
)


def measure(cases: list[Case], models: dict[str, Path], compiled: dict[str, Path]) -> None:
    report.print_heading(
        "Speed",
        f"A warm call from Python, with the model's free dimensions left free. Medians of "
        f"{timing.ROUNDS} interleaved rounds; the range is that of the rounds' speed-ups.",
        "model",
        "threads",
        *timing.COLUMNS,
    )
    for case in cases:
        inputs = zoo.inputs(case.model, case.batch, case.length)
        for threads in (1, 2):
            executable = ingot.load(compiled[case.model], threads=threads)
            session = reference.session(models[case.model], threads)
            expected = reference.run(session, inputs)
            reference.assert_matches(executable.run(inputs), expected)
            comparison = timing.compare(
                partial(timing.warm_call, partial(executable.run, inputs)),
                partial(timing.warm_call, partial(session.run, list(expected), inputs)),
            )
            report.print_row(case.name, threads, *comparison.cells())
