"""Compiles a case and runs it, in a process of its own."""

import os
import pickle
import signal
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ingot
from ingot._check.comparison import Tolerance, compare
from random_graphs.guarded import GuardedExecutable
from random_graphs.oracle import matches, run_reference
from runners import TARGETS, runs_natively

THREADS = 3
OPTIMIZATIONS = """fold_constants reduce_strength raise_composites fuse fuse_attention
    hoist_slices merge_projections fuse_epilogues merge_axes"""


class Crash(Exception):
    """A child process died, or raised."""


def in_child(function, *arguments, seconds=0):
    """What the function returns in a forked process."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(seconds)
            try:
                outcome = function(*arguments)
            except Exception:
                outcome = Crash(traceback.format_exc())
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        message = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        raise Crash(f"killed by {signal.Signals(-status).name}")
    outcome = pickle.loads(message)
    if isinstance(outcome, Crash):
        raise outcome
    return outcome


@dataclass(frozen=True)
class Settings:
    target: str
    options: dict
    guard: str

    @staticmethod
    def of(seed):
        random = np.random.default_rng([seed, 1])
        options = {name: False for name in OPTIMIZATIONS.split() if random.random() < 0.04}
        # Without the arena each tensor has guards, and with it the sharing of slots is tested.
        if random.random() < 0.6:
            options["arena"] = False
        targets = [target for target in TARGETS if runs_natively(target)]
        guard = "before" if random.random() < 0.3 else "after"
        return Settings(targets[random.integers(len(targets))], options, guard)


@dataclass(frozen=True)
class Outcome:
    """`kind` is None if all is well."""

    kind: str | None = None
    detail: str = ""
    scene: int = 0
    batched: bool = False


def attempt(case, settings):
    try:
        with tempfile.TemporaryDirectory() as folder:
            return in_child(_attempt, case, settings, Path(folder), seconds=120)
    except Crash as crash:
        return Outcome("crash", str(crash))


def _attempt(case, settings, folder):
    os.environ |= {"INGOT_GUARD_PAGES": settings.guard, "INGOT_NUM_THREADS": str(THREADS)}
    model = case.model()
    try:
        compiled = ingot.compile(
            model, target=settings.target, options=settings.options, cache=False
        )
    except ingot.Error as error:
        return Outcome(f"compilation ({error.code})", str(error))
    executable = GuardedExecutable(compiled, folder / "model.ingot", settings.guard)
    for scene in range(len(case.tensors[case.outputs[0]].scenes)):
        try:
            problem = _problem(case, model, executable, scene)
        except ingot.Error as error:
            problem = "refusal", str(error)
        if problem:
            return Outcome(*problem, scene)
    return Outcome(batched=executable.is_batchable)


def _problem(case, model, executable, scene):
    inputs = {spec.name: case.tensors[spec.name].values[scene] for spec in executable.inputs}
    tolerances = {name: case.tensors[name].tolerance(scene) for name in case.outputs}

    def difference(actual, expected):
        for name, tolerance in tolerances.items():
            if not matches(actual[name], expected[name], tolerance):
                verdict = compare(actual[name], expected[name], Tolerance(0, tolerance))
                return f"{name}: {verdict.detail} (tolerance {tolerance:.3g})"
        return None

    actual = executable.run(inputs, threads=1)
    if wrong := difference(actual, {name: case.tensors[name].values[scene] for name in actual}):
        others = run_reference(model, inputs)
        if others is None or difference(actual, dict(zip(case.outputs, others, strict=True))):
            return "value", wrong
    for name, value in executable.run(inputs, threads=THREADS).items():
        if not matches(value, actual[name], 0):
            return "threads", f"{name} depends on the number of threads"
    rows = len(next(iter(inputs.values()))) if executable.is_batchable else 0
    for row in {0, rows // 2, rows - 1} if rows > 1 else ():
        alone = executable.run({name: x[row : row + 1] for name, x in inputs.items()})
        if wrong := difference(alone, {name: y[row : row + 1] for name, y in actual.items()}):
            return "batching", f"row {row} alone: {wrong}"
    return None
