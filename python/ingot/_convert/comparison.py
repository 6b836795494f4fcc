"""Compares a compiled model with its source, at the sizes where a trace is likely to be wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot._convert.dimensions import Dimension, Freedom, Reference, Sizes
from ingot._convert.examples import is_float
from ingot._convert.source import Arrays, Assumption, Source, failing_as
from ingot._errors import Error
from ingot._native import Executable

# Of an output's largest value.
_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1}
_TOLERANCE = 1e-3
_QUANTISED_TOLERANCE = 5e-2
_SMALLEST_ERROR = 1e-5
# The most elements, in and out, of a run that tests an assumption.
_LARGEST_TEST = 1 << 26
# Larger numbers in an assumption are the limits of the framework's indices.
_LARGEST_LANDMARK = 1 << 16


@dataclass(frozen=True)
class Mismatch:
    """A dimension that the conversion does not leave free, though the model does."""

    dimension: Dimension
    sizes: Sizes
    symptom: str


class Comparison:
    def __init__(self, reference: Reference, executable: Executable) -> None:
        self._reference = reference
        self._source = reference.source
        self._executable = executable
        # For the caller to log, if it keeps this executable.
        self.warnings: list[str] = []

    def check_trace(self, sizes: Sizes, expected: Arrays) -> None:
        """Raises if the two differ even at the `sizes` that the model was exported at."""
        symptom = None
        if not sizes:
            symptom = _differences(self._run(self._reference.example), expected, self._source)
        if symptom := symptom or self._symptom(sizes, is_vital=True):
            raise Error(
                f"the compiled model differs from {self._source.framework} on the example: "
                f"{symptom}. To tell the converter's fault from the compiler's, save "
                "`ingot.convert(model, verify=False)` and run `ingot check` on it. If the "
                "difference is harmless, pass `verify=False` or use `ingot compile --no-verify`",
                "unsupported",
            )

    def find_mismatch(
        self, freedoms: Sequence[Freedom], assumptions: Sequence[Assumption], traced: Sizes
    ) -> Mismatch | None:
        """Tries each dimension at its second size, at an odd one, at 1 and against assumptions."""
        for freedom in freedoms:
            dimension = freedom.dimension
            doubts = self._doubts(freedom, assumptions, traced)
            vital = {freedom.second_size}
            if traced[dimension.name] != dimension.size:
                vital.add(dimension.size)
            others = {traced[dimension.name] + 1, 1, *doubts} - {dimension.size}
            for size in sorted(vital | others):
                sizes = freedom.at(size)
                if symptom := self._symptom(sizes, is_vital=size in vital):
                    return Mismatch(dimension, sizes, symptom)
        return None

    def _symptom(self, sizes: Sizes, is_vital: bool) -> str | None:
        expected = self._reference.answer(sizes)
        if expected is None:
            return None
        try:
            actual = self._run(self._reference.inputs(sizes))
        except Error as error:
            if is_vital:
                return f"it refuses the input ({error})"
            # A refusal is no wrong answer.
            self.warnings.append(f"the compiled model does not take {describe(sizes)}: {error}")
            return None
        return _differences(actual, expected, self._source)

    def _doubts(
        self, freedom: Freedom, assumptions: Sequence[Assumption], traced: Sizes
    ) -> Iterator[int]:
        """The sizes nearest the trace's, on either side, at which each assumption fails."""
        dimension = freedom.dimension
        start = traced[dimension.name]
        arrays = [*self._reference.example.values(), *(self._reference.answer({}) or {}).values()]
        elements = sum(array.size for array in arrays) / max(dimension.size, 1)
        for assumption in assumptions:
            marks = [mark for mark in assumption.landmarks if mark <= _LARGEST_LANDMARK]
            sizes = {*range(start - 8, start + 9)}
            for mark in (*marks, *traced.values()):
                sizes |= {mark - 1, mark, mark + 1, start + -start % max(mark, 1)}
            below = sorted((size for size in sizes if 0 < size < start), reverse=True)
            for side in (below, sorted(size for size in sizes if size > start)):
                failing = (size for size in side if not assumption.holds(traced | freedom.at(size)))
                if (size := next(failing, None)) is None:
                    continue
                if size <= 2 * start or size * elements <= _LARGEST_TEST:
                    yield size
                else:
                    self.warnings.append(
                        f"the export assumes that {assumption.text}, and {dimension.name}={size} "
                        "is too large to compare at"
                    )

    def _run(self, inputs: Arrays) -> Arrays:
        return self._executable.run({s.name: inputs[s.name] for s in self._executable.inputs})


def check_repeatable(source: Source, example: Arrays, expected: Arrays) -> None:
    """Raises if the source does not give `expected` a second time."""
    with failing_as(f"{source.framework} cannot run the model a second time"):
        again = source.run(example)
    if _differences(again, expected, source):
        raise Error(
            f"{source.framework} gives different results when the model is run twice on one "
            "input, so its conversion cannot be checked. If it was saved in training mode, save "
            "it in evaluation mode. If it keeps state between calls, make that state an input "
            "and an output. If it is meant to be random, pass `verify=False` or use "
            "`ingot compile --no-verify`",
            "unsupported",
        )


def _differences(actual: Arrays, expected: Arrays, source: Source) -> str | None:
    if actual.keys() != expected.keys():
        return f"its outputs are {list(actual)} instead of {list(expected)}"
    for name, array in expected.items():
        if symptom := _difference(actual[name], array, source.is_quantised):
            return f"output '{name}' {symptom}"
    return None


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _difference(actual: NDArray[Any], expected: NDArray[Any], is_quantised: bool) -> str | None:
    if actual.shape != expected.shape:
        return f"has the shape {list(actual.shape)} instead of {list(expected.shape)}"
    decided = ~np.ma.getmaskarray(expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if is_float(expected.dtype) or (is_quantised and expected.dtype.kind in "iu"):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        # The huge values of masks say nothing of the others' scale.
        scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
        tolerance = _TOLERANCES.get(expected.dtype.name, _TOLERANCE)
        tolerance = _QUANTISED_TOLERANCE if is_quantised else tolerance
        floor = _SMALLEST_ERROR if is_float(expected.dtype) else 1
        wrong = ~np.isclose(got, wanted, tolerance, max(tolerance * scale, floor), equal_nan=True)
        allowed = 0
    else:
        wrong = actual != expected
        # Rounding decides an argmax between scores that are nearly equal.
        allowed = expected.size // 1000
    wrong &= decided
    if (count := np.count_nonzero(wrong)) <= allowed:
        return None
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"differs in {count} of {expected.size} elements, first at {list(map(int, index))}: "
        f"{actual[index]!s} instead of {expected[index]!s}"
    )
