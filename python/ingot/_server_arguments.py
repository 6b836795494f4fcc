"""What `Server` is given, checked and in the form that the rest takes."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ingot._arguments import as_integer, as_items, wrong_argument
from ingot._errors import InvalidArgument
from ingot._model_config import ModelConfig, is_bytes
from ingot._tensor_spec import TensorSpec


def keywords(flags: Mapping[str, object]) -> list[tuple[str, bytes]]:
    return [(key, value) for key, given in flags.items() for value in _values(key, given)]


def _values(key: str, given: object) -> list[bytes]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [
            os.fsencode(name) + b"=" + b",".join(_values(key, value))
            for name, value in as_items(key, given)
        ]
    return [_value(key, value) for value in (given if isinstance(given, list | tuple) else [given])]


def _value(key: str, value: object) -> bytes:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsencode(value)
    if key != "access_token" and isinstance(value, numbers.Real | np.bool_):
        return str(value).lower().encode()
    expected = "a string" if key == "access_token" else "a string, a number, a bool or a path"
    raise InvalidArgument(f"{key}: expected {expected}, got a {type(value).__name__}")


def checked_config(config: object) -> ModelConfig:
    if not isinstance(config, ModelConfig):
        raise wrong_argument("config", "an ingot.ModelConfig or None", config)
    return config


def callables(function: Any) -> tuple[Callable[..., Any], ...]:
    functions = tuple(function) if isinstance(function, list | tuple) else (function,)
    if not functions or not all(map(callable, functions)):
        raise wrong_argument("function", "a callable or a list of at least one", function)
    return functions


def named_specs(place: str, prefix: str, specs: object) -> tuple[TensorSpec, ...]:
    """Every tensor with a name, and BYTES as `object`."""
    if not isinstance(specs, Iterable):
        raise wrong_argument(place, "a list of ingot.TensorSpec", specs)
    named = []
    for number, spec in enumerate(specs, 1):
        if not isinstance(spec, TensorSpec):
            raise wrong_argument(f"{place}[{number - 1}]", "an ingot.TensorSpec", spec)
        name = f"{prefix}_{number}" if spec.name is None else spec.name
        dtype = object if is_bytes(spec.dtype) else spec.dtype
        name = text(f"{place}[{number - 1}].name", name)
        named.append(TensorSpec(name, dtype, spec.shape, spec.optional))
    return tuple(named)


def text(place: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_argument(place, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise wrong_argument(place, "a string without surrogates", value) from None
    return value


def optional_version(version: object) -> int | str | None:
    """Clients write a version as a string."""
    if isinstance(version, str):
        return text("version", version)
    return None if version is None else as_integer("version", version)
