"""The inputs that a model is exported and compared on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot._convert.source import Arrays, Input, Source, check_names, summary
from ingot._errors import Error, InvalidArgument

_BATCH = 2
# For the other free axes of a made-up example: the first that the model accepts.
_SIZES = (32, 224, 3)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def resized(array: NDArray[Any], axis: int, size: int) -> NDArray[Any]:
    """Cut or repeated, so that token numbers and masks stay valid."""
    if array.shape[axis] == 0:
        return _made_up(array.dtype, (*array.shape[:axis], size, *array.shape[axis + 1 :]))
    return np.take(array, np.arange(size), axis, mode="wrap")


def varied(array: NDArray[Any]) -> NDArray[Any]:
    """Floats that all differ, within the same range. Zeros, or equal rows, would hide a fault."""
    if not is_float(array.dtype) or array.ndim == 0:
        return array
    noise = _made_up(array.dtype, array.shape)
    return array * noise if array.any() else noise


def first_example(
    source: Source, shapes: Mapping[str, Sequence[int]], constants: Mapping[str, Any]
) -> Arrays:
    """The caller's example or the model's own, and made-up values where there is none."""
    names = [spec.name for spec in source.inputs]
    check_names("shapes", "input", shapes, names)
    check_names("constants", "input", constants, names)
    for spec in source.inputs:
        if spec.dtype.kind in "OSU":
            raise Error(
                f"input '{spec.name}' holds strings, which a compiled model cannot take. Convert "
                "the part of the model that comes after they are turned into numbers",
                "unsupported",
            )
    given = {spec.name: _given(spec, constants) for spec in source.inputs}
    for spec in source.inputs:
        _check_shapes(spec, given[spec.name], shapes.get(spec.name))
    known = {name: array for name, array in given.items() if array is not None}
    if len(known) == len(names):
        return known

    batch = next((array.shape[0] for array in known.values() if array.ndim), _BATCH)
    failures = []
    for size in _SIZES:
        example = {
            spec.name: known[spec.name]
            if spec.name in known
            else _made_up(spec.dtype, _shape(spec, shapes.get(spec.name), batch, size))
            for spec in source.inputs
        }
        try:
            source.run(example)
        except Exception as error:
            failures.append((example, error))
        else:
            return example
    example, failure = failures[0]
    made_up = ", ".join(
        f"'{name}' as {array.dtype}{list(array.shape)}"
        for name, array in example.items()
        if name not in known
    )
    raise InvalidArgument(
        f"{source.framework} cannot run the model on made-up inputs ({made_up}): "
        f"{summary(failure)}. Give real ones with `example_inputs` or --input NAME=FILE.npy"
    ) from failure


def _given(spec: Input, constants: Mapping[str, Any]) -> NDArray[Any] | None:
    if spec.name in constants:
        return np.asarray(constants[spec.name]).astype(spec.dtype)
    if spec.example is not None and spec.example.dtype != spec.dtype:
        raise InvalidArgument(
            f"input '{spec.name}' is {spec.dtype}, but its example is {spec.example.dtype}"
        )
    return spec.example


def _check_shapes(spec: Input, example: NDArray[Any] | None, shape: Sequence[int] | None) -> None:
    if example is None and shape is None and spec.shape is None:
        raise InvalidArgument(
            f"the model does not say what its input '{spec.name}' is. Give an example with "
            f"`example_inputs` or --input {spec.name}=FILE.npy, or the shape of a {spec.dtype} "
            f"input with `shapes` or --shape {spec.name}=1,3,224,224"
        )
    declared = spec.shape
    if declared is None and example is not None:
        declared = (None,) * example.ndim
    for given in (shape, None if example is None else example.shape):
        if given is None:
            continue
        own = (None,) * len(given) if declared is None else declared
        if len(given) != len(own) or not all(
            size == -1 or (size >= 0 and (size == fixed or not isinstance(fixed, int)))
            for size, fixed in zip(given, own, strict=True)
        ):
            sizes = [size if isinstance(size, int) else -1 for size in own]
            raise InvalidArgument(
                f"input '{spec.name}' has the shape {sizes}, but was given {list(given)}"
            )


def _shape(spec: Input, given: Sequence[int] | None, batch: int, other: int) -> list[int]:
    declared = (None,) * len(given or ()) if spec.shape is None else spec.shape
    return [
        size if isinstance(size, int) else asked if asked >= 0 else other if axis else batch
        for axis, (size, asked) in enumerate(
            zip(declared, given or [-1] * len(declared), strict=True)
        )
    ]


def _made_up(dtype: np.dtype[Any], shape: Sequence[int]) -> NDArray[Any]:
    random = np.random.default_rng(0)
    if is_float(dtype):
        return random.uniform(0.5, 1, shape).astype(dtype)
    # Bytes are pixels or quantised numbers. Wider integers are indices or lengths, where 1 is safe.
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return random.integers(0, 256, shape).astype(dtype)
    return np.ones(shape, dtype)
