"""The parameters of requests and responses."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from .errors import TritonModelException


def checked_parameters(parameters: object) -> dict[str, Any]:
    """A copy, in which NumPy's scalars have become Python's."""
    if not isinstance(parameters, dict):
        raise TritonModelException(f"parameters must be a dict, not a {type(parameters).__name__}")
    checked = {}
    for key, given in parameters.items():
        if not isinstance(key, str):
            raise TritonModelException(f"a parameter's name must be a str, not {key!r}")
        value = given.item() if isinstance(given, np.generic) else given
        if not (
            isinstance(value, str)
            or (isinstance(value, int) and -(2**63) <= value < 2**64)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            raise TritonModelException(
                f"parameter '{key}' must be a str, a bool, a 64-bit int or a finite float, "
                f"not {value!r:.80}"
            )
        checked[key] = value
    return checked


def parameters_json(parameters: dict[str, Any] | None) -> str:
    return json.dumps(parameters, ensure_ascii=False, separators=(",", ":")) if parameters else "{}"
