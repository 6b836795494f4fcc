"""Times contenders in turn, so that a change in the machine's speed falls on all."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from benchmarks import report

ROUNDS = 9
COLUMNS = ("Ingot", "ONNX Runtime", "speed-up", "range")

_WARM_UP_SECONDS = 0.06
_TURN_SECONDS = 0.12
_LONG_CALL_SECONDS = 0.15
_SHORTEST_SAMPLE_SECONDS = 1e-3


@dataclass(frozen=True)
class Comparison:
    """Each side's seconds, round by round."""

    ours: list[float]
    theirs: list[float]

    def cells(self) -> tuple[str, ...]:
        """What goes under COLUMNS."""
        ratios = [theirs / ours for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        return (
            report.duration(median(self.ours)),
            report.duration(median(self.theirs)),
            *ratio_cells(ratios),
        )


def ratio_cells(ratios: list[float]) -> tuple[str, str]:
    return f"{median(ratios):.2f}×", f"{min(ratios):.2f} to {max(ratios):.2f}"


def take_turns(turns: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each function takes one turn and returns the seconds that it measured."""
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    order = deque(turns)
    for _ in range(rounds):
        for name in order:
            _wait_until_idle()
            seconds[name].append(turns[name]())
        order.rotate()
    return seconds


def compare(ours: Callable[[], float], theirs: Callable[[], float]) -> Comparison:
    return Comparison(**take_turns({"ours": ours, "theirs": theirs}, ROUNDS))


def warm_call(call: Callable[[], object]) -> float:
    """The median time of a call, once threads are awake and caches filled."""
    calls = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _WARM_UP_SECONDS:
        call()
        calls += 1
    # Waking and filling are a negligible part of a long call.
    if calls == 1 and elapsed > _LONG_CALL_SECONDS:
        return elapsed

    # Short calls are timed in groups, to keep the clock's own cost out.
    group = range(math.ceil(_SHORTEST_SAMPLE_SECONDS * calls / elapsed))
    samples: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < end or not samples:
        for _ in group:
            call()
        samples.append((time.perf_counter() - start) / len(group))
    return median(samples)


def _wait_until_idle() -> None:
    """An engine's threads spin for a while after a call, and would tax the next one's turn."""
    for _ in range(250):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("threads are still spinning after 5 s, so no timing would be fair")
