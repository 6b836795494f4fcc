"""The time of a warm call from Python, beside the faster of ONNX Runtime and OpenVINO."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import ingot
from benchmarks import avx2_limit, cases, peers, report, saturation, timing
from benchmarks.cases import Case
from benchmarks.peers import Runner
from models import reference, zoo
from models.reference import Arrays

INGOT = "Ingot"
TRIALS = 3
# How much more error than ONNX Runtime's a quantised model may have, as in the zoo's tests.
QUANTIZED_ERROR = 1.25


@dataclass(frozen=True)
class Plan:
    threads: Sequence[int]
    rounds: int
    target: str = "host"


@dataclass(frozen=True)
class Result:
    case: Case
    threads: int
    seconds: dict[str, list[float]]
    """Each engine's, round by round."""
    settings: dict[str, str]
    """Each peer's fastest."""

    @property
    def faster_peer(self) -> str:
        return min(self.settings, key=lambda peer: median(self.seconds[peer]))

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.seconds[INGOT], self.seconds[self.faster_peer], strict=True)
        return [theirs / ours for ours, theirs in pairs]

    @property
    def ratio(self) -> float:
        return median(self.ratios)


def measure(selected: Sequence[Case], plan: Plan, title: str = "Speed") -> list[Result]:
    """Returns the results of the suite's cases."""
    report.print_heading(
        title,
        "A warm call from Python. Ingot's dimensions are left free. Each peer has the fastest of "
        "its settings: shapes free or fixed, and with ONNX Runtime's offline optimiser or without. "
        f"Medians of {plan.rounds} interleaved rounds; the range is that of the rounds' ratios.",
        *("case", "threads", INGOT, *peers.ENGINES, "ratio to the faster", "range"),
    )
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for case in selected:
            compiled = Path(folder, f"{case.model}.ingot")
            if not compiled.exists():
                ingot.compile(zoo.path(case.model), target=plan.target, cache=False).save(compiled)
            for threads in plan.threads:
                results.append(time_case(case, compiled, threads, plan))
                print_result(results[-1])
    results = [result for result in results if result.case in cases.SUITE]
    print_summary(results)
    return results


def measure_on_avx2(selected: Sequence[Case], threads: Sequence[int], rounds: int) -> None:
    title = "Speed, held to AVX2"
    vectors = report.vector_extensions()
    if "avx512f" not in vectors:
        reason = "nothing wider, so `speed` measures it" if "avx2" in vectors else "no AVX2"
        print(f"\n## {title}\n\nThis processor has {reason}.")
        return
    try:
        avx2_limit.run(measure, selected, Plan(threads, rounds, "x86-64-v3"), title)
    except avx2_limit.UnsupportedError as error:
        print(f"\n## {title}\n\nThe peers cannot be held, since CPUID cannot trap: {error}.")


def time_case(case: Case, compiled: Path, threads: int, plan: Plan) -> Result:
    inputs = case.inputs()
    check = _checker(case, inputs)
    executable = ingot.load(compiled, threads=threads)
    calls = {INGOT: partial(executable.run, inputs)}
    check(calls[INGOT]())

    settings = {}
    for peer in peers.ENGINES:
        if case in cases.QUANTIZED and saturation.saturates(peer, case.model):
            continue
        runners = peers.settings(peer, case.model, inputs, threads)
        for runner in runners.values():
            check(runner.outputs())
        if runners:
            settings[peer] = _fastest(runners)
            calls[peer] = runners[settings[peer]].call
    return Result(case, threads, _take_turns(calls, plan.rounds), settings)


def _take_turns(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    turns = {name: partial(timing.warm_call, call) for name, call in calls.items()}
    return timing.take_turns(turns, rounds)


def _fastest(runners: dict[str, Runner]) -> str:
    seconds = _take_turns({name: runner.call for name, runner in runners.items()}, TRIALS)
    return min(runners, key=lambda name: min(seconds[name]))


def _checker(case: Case, inputs: Arrays) -> Callable[[Arrays], None]:
    """Gives a function that raises unless an engine's outputs are right."""

    def on_onnx_runtime(model: str) -> Arrays:
        file = peers.onnx_runtime_files(model)[""]
        return peers.on_onnx_runtime(file, inputs, 2, fixed=False).outputs()

    expected = on_onnx_runtime(case.model)
    if case in cases.QUANTIZED:
        # One rounding that falls the other way changes all that follows, so errors are compared.
        ((name, exact),) = on_onnx_runtime(zoo.QUANTIZED[case.model]).items()
        limit = QUANTIZED_ERROR * np.linalg.norm(expected[name] - exact)
        return lambda outputs: np.testing.assert_array_less(
            np.linalg.norm(outputs[name] - exact), limit
        )
    floats = [name for name, array in expected.items() if array.dtype == np.float32]
    return lambda outputs: reference.assert_matches(
        {name: outputs[name] for name in floats}, {name: expected[name] for name in floats}
    )


def print_result(result: Result) -> None:
    def time_of(engine: str) -> str:
        return report.duration(median(result.seconds[engine]))

    absent = "saturates" if result.case in cases.QUANTIZED else "cannot run it"
    report.print_row(
        result.case.name,
        result.threads,
        time_of(INGOT),
        *(
            f"{time_of(peer)} ({result.settings[peer]})" if peer in result.settings else absent
            for peer in peers.ENGINES
        ),
        *timing.ratio_cells(result.ratios),
    )


def print_summary(results: list[Result]) -> None:
    if not results:
        return
    worst = min(results, key=lambda result: result.ratio)
    print(
        f"\nOver {len(results)} rows of the suite, the geometric mean is "
        f"{geometric_mean(result.ratio for result in results):.2f}× and the worst case "
        f"{worst.ratio:.2f}× ({worst.case.name}, threads: {worst.threads}).",
        flush=True,
    )
