"""The decorators that go below @batch, and are given its arrays as keywords.

A keyword that is no array, such as the context, passes through them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingot._context import BoundModel
from ingot._decorators.requests import Inputs, take_requests, with_inputs
from ingot._decorators.rows import SomeRows, bad_result, checked_outputs, input_rows, padded_rows
from ingot._decorators.wrapping import (
    ENDED,
    Arguments,
    Function,
    Keywords,
    Planned,
    is_decorated,
    requests_position,
    unchanged,
    wrap,
)
from ingot._errors import BadParameterError, DecoratorError, RowCountError, ValidationError
from ingot._request import Array

Outputs = dict[str, Array]
Padder = Callable[[Sequence[Outputs]], Sequence[Outputs]]


def _check_keys(decorator: str, keys: Sequence[object]) -> None:
    for key in keys:
        # PyTriton reserves that name.
        if not isinstance(key, str) or key == "__triton_context__":
            raise BadParameterError(
                f'@{decorator} takes the names of inputs, as in @{decorator}("a", "b"), and '
                f"{key!r} is not allowed"
            )


def _arrays(decorator: str, args: Arguments, kwargs: Keywords) -> dict[str, Array]:
    arrays = {name: value for name, value in kwargs.items() if isinstance(value, np.ndarray)}
    if not arrays and requests_position(args) is not None:
        raise DecoratorError(f"@{decorator} must be used after the @batch decorator: put it below")
    return arrays


def _as_bytes(item: object) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode()


def _row_values(array: Array) -> list[Any]:
    """For each row, something that can be hashed and sorted and is equal for equal rows."""
    if array.ndim == 1:
        return list(array.tolist())
    if array.dtype.kind not in "OS":
        return [row.tobytes() for row in array]
    return [tuple((len(text), text) for text in map(_as_bytes, row.flat)) for row in array]


def _groups(columns: Sequence[Array], rows: int) -> list[list[int]]:
    if rows < 2 or not columns:
        return [list(range(rows))]
    by_values: dict[tuple[Any, ...], list[int]] = {}
    for row, values in enumerate(zip(*map(_row_values, columns), strict=True)):
        by_values.setdefault(values, []).append(row)
    return [by_values[values] for values in sorted(by_values)]


def _merge(parts: Sequence[Outputs], groups: Sequence[list[int]]) -> Outputs:
    """The groups' rows in their first order."""
    if len(parts) == 1:
        return parts[0]
    if any(part.keys() != parts[0].keys() for part in parts):
        names = [sorted(part) for part in parts]
        raise bad_result(f"@group_by_values: the groups have different outputs: {names}")
    order = np.argsort(np.concatenate(groups))
    merged = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if any(array.shape[1:] != arrays[0].shape[1:] for array in arrays):
            raise RowCountError(
                f"@group_by_values: the groups give output '{name}' the shapes "
                f"{[array.shape for array in arrays]}. Pass pad_fn=ConstantPadder() to pad them"
            )
        merged[name] = np.concatenate(arrays)[order]
    return merged


def group_by_values(*keys: str, pad_fn: Padder | None = None) -> Callable[[Function], Function]:
    """Calls the function once for each group of rows in which the inputs `keys` are equal.

    The results are put back in the rows' order. If their shapes may differ, `pad_fn` is given them
    all and returns them with one shape, as a `ConstantPadder` does.
    """
    _check_keys("group_by_values", keys)

    def decorate(function: Function) -> Function:
        padded = is_decorated(function, "pad_batch")

        def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
            arrays = _arrays("group_by_values", args, kwargs)
            rows = input_rows("group_by_values", arrays)
            for key in keys:
                if key not in kwargs and not (model and any(s.name == key for s in model.inputs)):
                    raise ValidationError(f"@group_by_values: '{key}' is not among {list(arrays)}")
                if key in kwargs and key not in arrays and not np.isscalar(kwargs[key]):
                    raise DecoratorError(
                        f"@group_by_values: '{key}' is a {type(kwargs[key]).__name__}, not a NumPy "
                        "array. Convert it below @group_by_values"
                    )
            groups = _groups([arrays[key] for key in keys if key in arrays], rows)

            def checked(results: Sequence[Any], groups: Sequence[list[int]]) -> list[Outputs]:
                return [
                    checked_outputs("group_by_values", result, model, len(group), padded=padded)
                    for result, group in zip(results, groups, strict=True)
                ]

            def finish(results: list[Any]) -> Any:
                live = [g for g, result in zip(groups, results, strict=True) if result is not ENDED]
                parts = checked([result for result in results if result is not ENDED], live)
                if pad_fn is not None:
                    parts = checked(pad_fn(tuple(parts)), live)
                if len(live) == len(groups):
                    return _merge(parts, live)
                return SomeRows(_merge(parts, live), np.isin(np.arange(rows), np.concatenate(live)))

            if len(groups) == 1:
                return [(args, kwargs)], finish
            selected = ({name: array[group] for name, array in arrays.items()} for group in groups)
            return [(args, {**kwargs, **inputs}) for inputs in selected], finish

        return wrap("group_by_values", function, plan)

    return decorate


def pad_batch(function: Function) -> Function:
    """Repeats the last row up to the next preferred batch size, or else the largest.

    The @batch or @group_by_values above it drops those rows from the result.
    """

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        arrays = _arrays("pad_batch", args, kwargs)
        rows = input_rows("pad_batch", arrays)
        size = padded_rows(model, rows)
        if rows == 0:
            raise ValidationError("@pad_batch got no row that it could repeat")
        if size > rows:
            sources = np.minimum(np.arange(size), rows - 1)
            kwargs = {**kwargs, **{name: array[sources] for name, array in arrays.items()}}
        return [(args, kwargs)], unchanged

    return wrap("pad_batch", function, plan)


def _first_row(name: str, array: Array, *, squeeze: bool, strict: bool) -> Any:
    if input_rows("first_value", {name: array}) == 0:
        raise ValidationError(f"@first_value: input '{name}' has no rows")
    floats = array.dtype.kind == "f"
    if strict and len(array) > 1 and not np.array_equal(array[1:], array[:-1], equal_nan=floats):
        # The values stay out of the message, which goes to every caller in the batch.
        raise DecoratorError(
            f"@first_value: the values of input '{name}' are not equal in all rows. Put "
            f'@group_by_values("{name}") above it, or pass strict=False'
        )
    return array.flat[0] if squeeze and array[:1].size == 1 else array[0]


def first_value(
    *keys: str, squeeze_single_values: bool = True, strict: bool = True
) -> Callable[[Function], Function]:
    """Replaces the inputs `keys` by their first row, in a batch or in each of a list of requests.

    A row of one element becomes a scalar if `squeeze_single_values`. With `strict`, rows that
    differ are an error.
    """
    _check_keys("first_value", keys)

    def first_rows(inputs: Inputs) -> Inputs:
        return {
            key: _first_row(key, inputs[key], squeeze=squeeze_single_values, strict=strict)
            for key in keys
            if key in inputs
        }

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        if model is not None and not model.config.batching:
            raise DecoratorError(f"@first_value needs batching, which model '{model.name}' has off")
        if requests_position(args) is None:
            return [(args, {**kwargs, **first_rows(kwargs)})], unchanged
        before, requests, after = take_requests("first_value", args)
        changed = [with_inputs(request, first_rows(request)) for request in requests]
        return [((*before, changed, *after), kwargs)], unchanged

    return lambda function: wrap("first_value", function, plan)
