"""A session's step: many small batches at once, and prefetching."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import ingot
from benchmarks import report, timing
from models import reference, zoo

STEP_BATCHES = 10_000
PREFETCH_BATCHES = 24


def measure_step(model: Path) -> None:
    report.print_heading(
        "A step",
        f"{STEP_BATCHES:,} batches of one row through the MLP, as one step over arrays and as a "
        f"Python loop over ONNX Runtime. Medians of {timing.ROUNDS} interleaved rounds.",
        "batch dimension",
        "threads",
        *timing.COLUMNS,
    )
    features = zoo.inputs("mlp", STEP_BATCHES)["features"][:, None]
    flow = ingot.DataFlow(STEP_BATCHES, ["probabilities"])
    for label, dims in (("fixed", {"batch": 1}), ("free", {})):
        for threads in (1, 2):
            session = ingot.InferenceSession(model, flow, dims=dims, threads=threads, cache=False)
            anchors = {"probabilities": np.zeros((STEP_BATCHES, 1, 10), np.float32)}
            step = partial(session.run, ingot.StepIO({"features": features}, anchors))
            loop = partial(_loop, reference.session(model, threads), features)
            step()
            reference.assert_matches(anchors, {"probabilities": np.stack(loop())})
            comparison = timing.compare(
                partial(timing.warm_call, step), partial(timing.warm_call, loop)
            )
            report.print_row(label, threads, *comparison.cells())


def _loop(session, features: np.ndarray) -> list[np.ndarray]:
    names = ["probabilities"]
    return [session.run(names, {"features": batch})[0] for batch in features]


def measure_prefetch(model: Path) -> None:
    report.print_heading(
        "Prefetching",
        f"A step of {PREFETCH_BATCHES} batches through MobileNetV2, with a loader that sleeps as "
        f"long as a batch takes. Medians of {timing.ROUNDS} interleaved rounds.",
        "threads",
        "a batch",
        "prefetch",
        "none",
        *timing.COLUMNS[2:],
    )
    image = zoo.inputs("mobilenetv2")["pixel_values"]
    for threads in (1, 2):
        expected = reference.run(reference.session(model, threads), {"pixel_values": image})
        flow = ingot.DataFlow(PREFETCH_BATCHES, list(expected))
        session = ingot.InferenceSession(model, flow, threads=threads, cache=False)
        session.prepare()
        stream = partial(_time_stream, session, image, expected)
        batches: list[float] = []
        comparison = timing.compare(
            partial(_time_balanced, stream, batches, True),
            partial(_time_balanced, stream, batches, False),
        )
        report.print_row(threads, report.duration(median(batches)), *comparison.cells())


def _time_balanced(stream: Callable[..., float], batches: list[float], prefetch: bool) -> float:
    """Times a batch anew for each turn, or a drifting machine would leave the two unequal."""
    batches.append(stream(0, prefetch=False) / PREFETCH_BATCHES)
    return stream(batches[-1], prefetch=prefetch)


def _time_stream(
    session: ingot.InferenceSession,
    image: np.ndarray,
    expected: reference.Arrays,
    wait: float,
    prefetch: bool,
) -> float:
    def load(name: str, prefetch: bool) -> np.ndarray:
        time.sleep(wait)
        return image

    def ignore(name: str) -> None:
        pass

    results = {name: np.zeros_like(array) for name, array in expected.items()}
    io = ingot.StepIOCallback(load, ignore, results.__getitem__, ignore, prefetch=prefetch)
    start = time.perf_counter()
    session.run(io)
    elapsed = time.perf_counter() - start
    reference.assert_matches(results, expected)
    return elapsed
