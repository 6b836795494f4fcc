"""A bound function's numeric results, when their dtype is not the declared one."""

from typing import Any

import numpy as np

from ingot._request import Array


def keeping_values(array: Array, dtype: np.dtype[Any]) -> Array:
    """Raises ValueError if a value would change by more than a float's rounding."""
    array = np.asarray(array)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if dtype.kind in "biu":
            changed = converted != array
        elif np.isfinite(converted).all():
            return converted
        else:
            changed = np.isfinite(array) & ~np.isfinite(converted)
    if changed.any():
        raise ValueError(
            f"its {array.dtype} value {array[changed][0]} does not fit the declared {dtype}. "
            "Declare another dtype, or convert it in the function"
        )
    return converted


def at_any_cost(array: Array, dtype: np.dtype[Any]) -> Array:
    """As PyTriton: fractions are cut off, and integers wrap."""
    return np.asarray(array).astype(dtype)
