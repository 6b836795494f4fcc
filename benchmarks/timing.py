"""Times two contenders in turn, so that a change in the machine's speed falls on both."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from benchmarks import report

ROUNDS = 9
COLUMNS = ("Ingot", "ONNX Runtime", "speed-up", "range")

_WARM_UP_SECONDS = 0.06
_TURN_SECONDS = 0.12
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
            f"{median(ratios):.2f}×",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        )


def compare(ours: Callable[[], float], theirs: Callable[[], float]) -> Comparison:
    """Each argument takes one turn and returns the seconds that it measured."""
    result = Comparison([], [])
    turns = [(ours, result.ours), (theirs, result.theirs)]
    for _ in range(ROUNDS):
        for turn, times in turns:
            _wait_until_idle()
            times.append(turn())
        turns.reverse()
    return result


def warm_call(call: Callable[[], object]) -> float:
    """The median time of a call, once threads are awake and caches filled."""
    calls = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _WARM_UP_SECONDS or calls < 2:
        call()
        calls += 1

    # Short calls are timed in groups, to keep the clock's own cost out.
    group = range(math.ceil(_SHORTEST_SAMPLE_SECONDS * calls / elapsed))
    samples: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while (start := time.perf_counter()) < end or len(samples) < 3:
        for _ in group:
            call()
        samples.append((time.perf_counter() - start) / len(group))
    return median(samples)


def _wait_until_idle() -> None:
    """Both engines' threads spin for a while after a call, and would tax the other's turn."""
    for _ in range(250):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("threads are still spinning after 5 s, so no timing would be fair")
