"""Turns a call of a PyTorch model, with its nested arguments and results, into named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from ingot._convert.source import check_names, distinct
from ingot._errors import InvalidArgument

# The keys and positions that lead to a value.
Route = tuple[str | int, ...]


def to_array(tensor: Any) -> NDArray[Any]:
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.array(tensor.numpy())


def to_tensor(array: NDArray[Any]) -> Any:
    """A copy, since a model may change its inputs."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def leaves(value: object, route: Route = ()) -> Iterator[tuple[Route, object]]:
    children: Any
    if isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        children = zip(value._fields, value, strict=True)
    elif isinstance(value, tuple | list):
        children = enumerate(value)
    elif dataclasses.is_dataclass(value):
        children = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    else:
        yield route, value
        return
    for key, child in children:
        yield from leaves(child, (*route, key))


def output_name(route: Route) -> str:
    return "_".join(map(str, route if route and isinstance(route[0], str) else ("output", *route)))


def _is_tensor(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def _with_tensors(value: Any, tensors: Iterator[object]) -> Any:
    """`value` with its tensors replaced, in the order of `leaves`."""
    if _is_tensor(value):
        return next(tensors)
    if not any(_is_tensor(leaf) for _, leaf in leaves(value)):
        return value
    if isinstance(value, Mapping):
        return {key: _with_tensors(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_with_tensors(item, tensors) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    names = [field.name for field in dataclasses.fields(value)]
    return dataclasses.replace(
        value, **{name: _with_tensors(getattr(value, name), tensors) for name in names}
    )


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The names of a `forward`'s parameters."""

    positional: Sequence[str]
    required: Sequence[str]
    # None if it takes any keyword.
    keywords: Sequence[str] | None

    @staticmethod
    def of(model: Any) -> Parameters:
        forward = getattr(model, "forward", model)
        if hasattr(forward, "schema"):
            # A method's first argument is its module, under whatever name.
            arguments = forward.schema.arguments[1 if hasattr(forward, "owner") else 0 :]
            # A trace numbers its names, as in `input.1`.
            names = distinct([argument.name.partition(".")[0] for argument in arguments])
            defaults = sum(argument.has_default_value() for argument in arguments)
            return Parameters(names, names[: len(names) - defaults], names)
        every = inspect.signature(forward).parameters.values()
        named = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in every)
        return Parameters(
            [each.name for each in named if each.kind is not each.KEYWORD_ONLY],
            [each.name for each in named if each.default is each.empty],
            None if takes_any else [each.name for each in named],
        )


class Call:
    """An example's arguments. Its tensors are the inputs, and the rest is constant."""

    def __init__(
        self, parameters: Parameters, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> None:
        self._arguments = (tuple(args), dict(kwargs))
        names = [*parameters.positional[: len(args)]]
        names += [f"input_{position}" for position in range(len(names), len(args))]
        named = [*zip(names, args, strict=True), *kwargs.items()]
        tensors = [
            # A dict's keys say more than its parameter's name.
            (route[1:] if isinstance(value, Mapping) else route, leaf)
            for name, value in named
            for route, leaf in leaves(value, (name,))
            if _is_tensor(leaf)
        ]
        names = distinct(["_".join(map(str, route)) for route, _ in tensors])
        self.example = {
            name: to_array(leaf) for name, (_, leaf) in zip(names, tensors, strict=True)
        }

    @staticmethod
    def of(model: object, example: object) -> Call:
        """Reads `example_inputs`."""
        parameters = Parameters.of(model)
        if isinstance(example, tuple | list):
            return Call(parameters, example, {})
        if _is_tensor(example):
            return Call(parameters, [example], {})
        if not isinstance(example, Mapping):
            raise InvalidArgument(
                "example_inputs: expected a tensor, a tuple of arguments or a dict of keywords, "
                f"got {type(example).__name__}"
            )
        if parameters.keywords is not None:
            check_names("example_inputs", "input", example, parameters.keywords)
        kwargs = dict(example)
        args = []
        for name in parameters.positional:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        return Call(parameters, args, kwargs)

    def apply(self, model: Callable[..., object], tensors: Sequence[object]) -> object:
        args, kwargs = _with_tensors(self._arguments, iter(tensors))
        return model(*args, **kwargs)


class Flat(torch.nn.Module):  # type: ignore[misc]
    """A model that takes and returns plain tensors, so that exporters keep their order."""

    def __init__(self, model: object, call: Call) -> None:
        super().__init__()
        self.training = False
        self.model = model
        self._apply_call = call.apply

    def forward(self, *tensors: object) -> tuple[object, ...]:
        result = self._apply_call(self.model, tensors)  # type: ignore[arg-type]
        return tuple(leaf for _, leaf in leaves(result) if isinstance(leaf, torch.Tensor))
