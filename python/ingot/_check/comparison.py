"""Whether two tensors agree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * abs(expected)`. None is the default."""

    rtol: float | None
    atol: float | None

    def allowance(self, expected: NDArray[np.float64], itemsize: int) -> NDArray[np.float64]:
        rtol = self.rtol if self.rtol is not None else 1e-2 if itemsize == 2 else 1e-4
        magnitudes = np.where(np.isfinite(expected), np.abs(expected), 0)
        atol = self.atol if self.atol is not None else rtol * magnitudes.max(initial=0)
        return atol + rtol * magnitudes


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    detail: str


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def describe(tensor: NDArray[Any]) -> str:
    name = "string" if tensor.dtype.kind in "OSU" else tensor.dtype.name
    return f"{name}[{', '.join(map(str, tensor.shape))}]"


def compare_types(actual: NDArray[Any], expected: NDArray[Any]) -> Verdict:
    if describe(actual) == describe(expected):
        return Verdict(True, "the same dtype and shape")
    return Verdict(False, f"{describe(actual)} instead of {describe(expected)}")


def compare(actual: NDArray[Any], expected: NDArray[Any], tolerance: Tolerance) -> Verdict:
    """NaN, infinities and whatever is not a float must be equal."""
    types = compare_types(actual, expected)
    if not types.agrees:
        return types
    if expected.dtype.kind in "OSU":
        actual, expected = _texts(actual), _texts(expected)
    wrong = np.asarray(actual != expected)
    errors = wrong.astype(np.float64)
    if is_float(expected.dtype):
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        with np.errstate(all="ignore"):
            errors = np.where(same, 0, np.abs(ours - theirs))
        errors = np.where(np.isnan(errors), np.inf, errors)
        wrong = errors > tolerance.allowance(theirs, expected.itemsize)
    largest = errors.max(initial=0)
    if not wrong.any():
        return Verdict(True, f"largest error {largest:.3g}" if largest else "equal")
    worst = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), wrong.shape)
    size = f" by up to {errors[worst]:.3g}" if is_float(expected.dtype) else ""
    return Verdict(
        False,
        f"{np.count_nonzero(wrong)} of {wrong.size} elements are off{size}; at "
        f"[{', '.join(map(str, worst))}], {actual[worst]!s} instead of {expected[worst]!s}",
    )


def _texts(strings: NDArray[Any]) -> NDArray[Any]:
    """Quoted, whether they came as bytes or as text."""
    texts = [s.decode(errors="replace") if isinstance(s, bytes) else str(s) for s in strings.flat]
    return np.array([repr(text) for text in texts], object).reshape(strings.shape)
