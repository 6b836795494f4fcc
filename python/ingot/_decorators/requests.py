"""The decorators that are given a list of requests."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ingot._context import BoundModel, require
from ingot._decorators.rows import SomeRows, bad_result, checked_outputs, input_rows, named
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
from ingot._errors import BadParameterError, RowCountError, ValidationError
from ingot._model_config import is_bytes, is_free
from ingot._request import Array, Request

Inputs = Mapping[str, Any]


def take_requests(decorator: str, args: Arguments) -> tuple[Arguments, Sequence[Inputs], Arguments]:
    """The arguments before the requests, the requests, and those after them."""
    if len(args) == 1 and type(args[0]) is list and args[0]:
        return (), args[0], ()
    position = requests_position(args)
    if position is None:
        raise ValidationError(
            f"@{decorator} takes a list of one or more requests, each a dict of arrays. It cannot "
            "go below @batch or @sample"
        )
    return args[:position], args[position], args[position + 1 :]


def with_inputs(request: Inputs, changes: Inputs) -> Inputs:
    """Leaves the caller's request as it is, so that it can be sent again."""
    if not changes:
        return request
    if not isinstance(request, Request):
        return {**request, **changes}
    changed = copy.copy(request)
    changed.data = {**request.data, **changes}
    return changed


def _join(requests: Sequence[Inputs]) -> dict[str, Array]:
    names = requests[0].keys()
    for request in requests:
        if request.keys() != names:
            raise ValidationError(
                f"@batch cannot join requests with different inputs, {sorted(names)} and "
                f"{sorted(request.keys())}. Put @group_by_keys or @fill_optionals above it"
            )
    joined = {}
    for name in names:
        arrays = [request[name] for request in requests]
        try:
            joined[name] = np.concatenate(arrays)
        except ValueError:
            raise ValidationError(
                f"@batch cannot join input '{name}', whose shapes differ in more than their rows: "
                f"{[array.shape for array in arrays]}"
            ) from None
    return joined


def _split(outputs: Inputs, sizes: Sequence[int | None]) -> list[dict[str, Array] | None]:
    responses: list[dict[str, Array] | None] = []
    start = 0
    for size in sizes:
        if size is None:
            responses.append(None)
            continue
        end = start + size
        response = {}
        for name, array in outputs.items():
            response[name] = array[start:end]
        responses.append(response)
        start = end
    return responses


def _sizes_going_on(sizes: Sequence[int], going_on: Array) -> list[int | None]:
    """None for each request whose stream has ended."""
    result: list[int | None] = []
    for size, rows in zip(sizes, np.split(going_on, np.cumsum(sizes)[:-1]), strict=True):
        if rows.any() and not rows.all():
            raise RowCountError(
                "@group_by_values: the rows of one request are in groups that yield different "
                "numbers of results. Send such rows as separate requests"
            )
        result.append(size if rows.any() else None)
    return result


def batch(function: Function) -> Function:
    """Joins the requests' inputs along axis 0, passes them as keywords and splits the result.

    The function returns or yields a dict of arrays, or a list in the order of the model's outputs,
    with a row for each row that it was given.
    """
    padded = is_decorated(function, "pad_batch")

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        before, requests, after = take_requests("batch", args)
        inputs: Inputs
        if len(requests) == 1:
            only = requests[0]
            inputs = only.data if type(only) is Request else only
            sizes = [input_rows("batch", inputs, all_alike=False)]
        else:
            plain = [request.data if type(request) is Request else request for request in requests]
            sizes = [input_rows("batch", request) for request in plain]
            inputs = _join(plain)

        def finish(results: list[Any]) -> Any:
            result = results[0]
            if type(result) is SomeRows:
                return _split(result.outputs, _sizes_going_on(sizes, result.going_on))
            outputs = checked_outputs("batch", result, model, sum(sizes), padded=padded)
            return [outputs] if len(sizes) == 1 else _split(outputs, sizes)

        return [(before + after, {**kwargs, **inputs} if kwargs else inputs)], finish

    return wrap("batch", function, plan)


def sample(function: Function) -> Function:
    """Calls the function for each request, with its inputs as keywords.

    The function returns or yields a dict of arrays, or a list in the order of the model's outputs.
    """

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        before, requests, after = take_requests("sample", args)

        def finish(results: list[Any]) -> Any:
            return [None if result is ENDED else named(result, model) for result in results]

        return [(before + after, {**kwargs, **request}) for request in requests], finish

    return wrap("sample", function, plan)


def group_by_keys(function: Function) -> Function:
    """Calls the function once for each set of input names, with the requests that have that set."""

    def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
        before, requests, after = take_requests("group_by_keys", args)
        by_names: dict[tuple[str, ...], list[int]] = {}
        for index, request in enumerate(requests):
            by_names.setdefault(tuple(sorted(request.keys())), []).append(index)
        groups = [by_names[names] for names in sorted(by_names)]

        def finish(results: list[Any]) -> Any:
            responses = [None] * len(requests)
            for group, result in zip(groups, results, strict=True):
                if result is ENDED:
                    continue
                if not isinstance(result, list | tuple):
                    raise bad_result(
                        f"@group_by_keys needs a list of responses, not a {type(result).__name__}"
                    )
                if len(result) != len(group):
                    raise RowCountError(
                        f"@group_by_keys: the function was given {len(group)} requests and "
                        f"returned {len(result)} responses. Return one for each"
                    )
                for index, response in zip(group, result, strict=True):
                    responses[index] = response
            return responses

        calls = [((*before, [requests[i] for i in group], *after), kwargs) for group in groups]
        return calls, finish

    return wrap("group_by_keys", function, plan)


def _checked_default(model: BoundModel, name: str, default: Array) -> Array:
    """The default in the form in which a request would bring it."""
    place = f"@fill_optionals: the default for '{name}'"
    spec = next((spec for spec in model.inputs if spec.name == name), None)
    if spec is None:
        names = [spec.name for spec in model.inputs]
        raise BadParameterError(f"{place} fits no input of model '{model.name}', which has {names}")
    if not isinstance(default, np.ndarray):
        raise BadParameterError(f"{place} is {default!r}: expected a NumPy array")
    if default.dtype != spec.dtype and not (is_bytes(default.dtype) and is_bytes(spec.dtype)):
        raise BadParameterError(f"{place} has the dtype {default.dtype}: expected {spec.dtype}")
    shape = spec.shape[1:] if model.config.batching else spec.shape
    if default.ndim != len(shape) or any(
        not is_free(size) and size != given
        for size, given in zip(shape, default.shape, strict=True)
    ):
        note = ", which leaves the batch axis out" if model.config.batching else ""
        raise BadParameterError(f"{place} has the shape {default.shape}: expected {shape}{note}")
    if not is_bytes(default.dtype):
        return default
    items = [item.encode() if isinstance(item, str) else item for item in default.ravel().tolist()]
    return np.array(items, dtype=object).reshape(default.shape)


def fill_optionals(**defaults: Array) -> Callable[[Function], Function]:
    """Gives each request the inputs that it leaves out. A default has no batch axis."""

    def decorate(function: Function) -> Function:
        # The defaults as checked for the last model, which is known by its own configuration
        # because to hold the model would keep its callables alive.
        last: tuple[object, dict[str, Array]] = (None, {})

        def plan(model: BoundModel | None, args: Arguments, kwargs: Keywords) -> Planned:
            nonlocal last
            before, requests, after = take_requests("fill_optionals", args)
            model = require(model, "@fill_optionals checks its defaults against the model's inputs")
            config, checked = last
            if config is not model.config:
                checked = {name: _checked_default(model, name, defaults[name]) for name in defaults}
                last = (model.config, checked)

            filled = []
            for request in requests:
                missing = {name: array for name, array in checked.items() if name not in request}
                rows: tuple[int, ...] = ()
                if missing and model.config.batching:
                    rows = (input_rows("fill_optionals", request, all_alike=False),)
                # Copies, since the function may write to its inputs.
                added = {name: np.full(rows + row.shape, row) for name, row in missing.items()}
                filled.append(with_inputs(request, added))
            return [((*before, filled, *after), kwargs)], unchanged

        return wrap("fill_optionals", function, plan)

    return decorate
