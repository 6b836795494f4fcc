"""The time from a file to something that can run."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ingot
from benchmarks import report, timing
from models import reference

THREADS = 2


def measure(models: dict[str, Path]) -> None:
    report.print_heading(
        "Loading",
        f"`ingot.load`, which verifies every checksum, against creating a session; {THREADS} "
        f"threads, files in the page cache. Medians of {timing.ROUNDS} interleaved rounds.",
        "model",
        *timing.COLUMNS,
    )
    for name, model in models.items():
        with tempfile.TemporaryDirectory() as folder:
            compiled = Path(folder, f"{name}.ingot")
            ingot.compile(model, cache=False).save(compiled)
            comparison = timing.compare(
                partial(time_creation, partial(ingot.load, compiled, threads=THREADS)),
                partial(time_creation, partial(reference.session, model, THREADS)),
            )
        report.print_row(name, *comparison.cells())


def time_creation(create: Callable[[], object]) -> float:
    create()  # To warm up.
    start = time.perf_counter()
    created = create()
    elapsed = time.perf_counter() - start
    del created
    return elapsed
