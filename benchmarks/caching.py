"""The time from an ONNX file to a session that is ready, when the cache has its executable."""

import tempfile
from functools import partial
from pathlib import Path

import ingot
from benchmarks import loading, report, timing
from models import reference


def measure(models: dict[str, Path]) -> None:
    report.print_heading(
        "A cache hit",
        "Creating and preparing an `InferenceSession`, which hashes the whole model and verifies "
        f"the entry's checksums, against creating ONNX Runtime's; {loading.THREADS} threads, files "
        f"in the page cache. Medians of {timing.ROUNDS} interleaved rounds.",
        "model",
        *timing.COLUMNS,
    )
    for name, model in models.items():
        theirs = partial(reference.session, model, loading.THREADS)
        flow = ingot.DataFlow(1, [output.name for output in theirs().get_outputs()])
        with tempfile.TemporaryDirectory() as cache:
            ingot.InferenceSession(model, flow, cache=cache).prepare()
            comparison = timing.compare(
                partial(loading.time_creation, partial(_hit, model, flow, cache)),
                partial(loading.time_creation, theirs),
            )
        report.print_row(name, *comparison.cells())


def _hit(model: Path, flow: ingot.DataFlow, cache: str) -> ingot.InferenceSession:
    session = ingot.InferenceSession(model, flow, cache=cache, threads=loading.THREADS)
    session.prepare()
    if not session.from_cache:
        raise RuntimeError(f"{model} missed the cache")
    return session
