"""Turns an argument's many spellings into the engine's one. `place` names it in a refusal."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

from ingot._errors import InvalidArgument
from ingot._targets import target_text

ONNX_FORMS = "a path, ONNX bytes or an onnx.ModelProto"


@runtime_checkable
class Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


def compile_arguments(
    target: object, dims: object, shapes: object, options: object, cache: object, threads: object
) -> dict[str, Any]:
    """The native keywords that `compile` and sessions share."""
    if not isinstance(cache, bool | str | os.PathLike):
        raise wrong_argument("cache", "True, False or a folder", cache)
    return {
        "targets": _targets(target),
        "dims": {
            name: as_integer(f"dims[{name!r}]", size) for name, size in as_items("dims", dims)
        },
        "shapes": {name: _shape(name, shape) for name, shape in as_items("shapes", shapes)},
        "options": {name: as_switch(value) for name, value in as_items("options", options)},
        "cache": cache is not False,
        "cache_dir": None if isinstance(cache, bool) else as_path("cache", cache),
        "threads": as_threads(threads),
    }


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise wrong_argument(name, "True or False", value)


def wrong_argument(place: str, expected: str, value: object) -> InvalidArgument:
    got = repr(value) if isinstance(value, str | int | float | None) else type(value).__name__
    return InvalidArgument(f"{place}: expected {expected}, got {got}")


def as_path(place: str, value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise wrong_argument(place, "a path", value)
    return path


def as_model(model: object) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return as_path("model", model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, Serializable):
        return model.SerializeToString()
    raise wrong_argument("model", ONNX_FORMS, model)


def _targets(target: object) -> list[str]:
    names: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not all(isinstance(name, str | Mapping) for name in names):
        raise wrong_argument("target", "a name, a dict of settings or a list of those", target)
    return [target_text(name) for name in names]


def as_items(place: str, mapping: object) -> Iterable[tuple[str, Any]]:
    if mapping is None:
        return ()
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise wrong_argument(place, "a dict whose keys are names", mapping)
    return mapping.items()


def as_integer(place: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_argument(place, "an integer", value) from None
    if not -(2**63) <= number < 2**63:
        raise wrong_argument(place, "an integer of at most 64 bits", number)
    return number


def _shape(name: str, shape: object) -> list[int]:
    place = f"shapes[{name!r}]"
    if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
        raise wrong_argument(place, "a sequence of integers", shape)
    return [as_integer(place, size) for size in shape]


def as_switch(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_threads(threads: object) -> int:
    if threads is None:
        return 0
    count = as_integer("threads", threads)
    if not 0 < count < 2**31:
        raise wrong_argument("threads", "a positive number or None", count)
    return count
