"""Names results and counts their rows, so that none can go to another caller."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ingot._context import BoundModel, require
from ingot._errors import DecoratorError, RowCountError, ValidationError
from ingot._request import Array


@dataclasses.dataclass
class SomeRows:
    """A step of a stream that has ended for some rows. `outputs` has only the others."""

    outputs: dict[str, Array]
    going_on: Array


def bad_result(message: str) -> ValidationError:
    error = ValidationError(message)
    # The function is at fault, and not its caller.
    error.code = "internal"
    return error


def named(result: Any, model: BoundModel | None) -> dict[str, Any]:
    """A result as a new dict. A list or a tuple is in the order of the model's outputs."""
    if type(result) is dict or isinstance(result, Mapping):
        return dict(result)
    if not isinstance(result, list | tuple):
        raise bad_result(
            f"the function's result is of the unsupported type {type(result).__name__}: expected "
            "a dict of arrays, or a list of them in the order of the model's outputs"
        )
    model = require(model, "a result that is a list takes the names of the model's outputs")
    names = [spec.name for spec in model.outputs]
    if len(result) != len(names):
        raise bad_result(
            f"the function returned a list of length {len(result)}, but model '{model.name}' has "
            f"the outputs {names}"
        )
    return dict(zip(names, result, strict=True))


def input_rows(decorator: str, inputs: Mapping[str, Any], *, all_alike: bool = True) -> int:
    """The length of the inputs' leading axis, or unless `all_alike` of the first one's."""
    rows = None
    for name, array in inputs.items():
        shape = getattr(array, "shape", None)
        if not shape:
            raise ValidationError(
                f"@{decorator} needs arrays with a batch axis, and input '{name}' is "
                f"{'no array' if shape is None else 'a scalar'}. Use @sample for a model that "
                "does not batch, and put @first_value lowest"
            )
        if rows is None:
            rows = shape[0]
        elif all_alike and shape[0] != rows:
            shapes = {name: np.shape(array) for name, array in inputs.items()}
            raise ValidationError(
                f"@{decorator} needs as many rows in each input, but got {shapes}"
            )
    # A request that leaves out every input is one row to the scheduler too.
    return 1 if rows is None else int(rows)


def padded_rows(model: BoundModel | None, rows: int) -> int:
    """What @pad_batch makes of that many rows."""
    model = require(model, "@pad_batch takes its sizes from the model's configuration")
    config = model.config
    if not config.batching:
        raise DecoratorError(f"@pad_batch needs batching, which model '{model.name}' has off")
    if rows > config.max_batch_size:
        raise ValidationError(
            f"@pad_batch got {rows} rows, and the max_batch_size of model '{model.name}' is "
            f"{config.max_batch_size}"
        )
    preferred = config.batcher.preferred_batch_size if config.batcher else None
    sizes = (*(() if preferred is None else preferred), config.max_batch_size)
    return int(min(size for size in sizes if size >= rows))


def checked_outputs(
    decorator: str, result: Any, model: BoundModel | None, rows: int, *, padded: bool
) -> dict[str, Any]:
    """The result by name, with exactly `rows` rows in each output.

    If the inputs were `padded` further down, the rows that this added are dropped.
    """
    outputs = named(result, model)
    for name, array in outputs.items():
        shape = getattr(array, "shape", None)
        if shape is None:
            raise bad_result(f"output '{name}' is a {type(array).__name__}: expected a NumPy array")
        if shape and shape[0] == rows:
            continue
        if not (padded and shape and shape[0] == padded_rows(model, rows)):
            cure = "Return a row for each row of the inputs"
            if model is not None and not model.config.batching:
                cure += ", or use @sample for a model that does not batch"
            raise RowCountError(
                f"@{decorator}: output '{name}' has the shape {tuple(shape)}, but the batch size "
                f"is {rows}. {cure}"
            )
        outputs[name] = array[:rows]
    return outputs
