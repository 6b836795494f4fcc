"""`compile` and `load`: turns Python's many ways to spell an argument into the engine's one."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from ingot import _native
from ingot._errors import InvalidArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@runtime_checkable
class _ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def compile(
    model: str | os.PathLike[str] | bytes | bytearray | memoryview | _ModelProto,
    *,
    target: str | Sequence[str] = "host",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    options: Mapping[str, bool | int | str] | None = None,
    cache: bool | str | os.PathLike[str] = True,
    threads: int | None = None,
) -> _native.Executable:
    """Compiles an ONNX model to native code, or takes it from the cache.

    Args:
        model: A path, ONNX bytes or an `onnx.ModelProto`.
        target: The processor to compile for, or several, of which the best that can run does.
        dims: Fixes free dimensions, by name.
        shapes: Gives inputs their shapes; -1 leaves an axis as the model declares it.
        constants: Turns inputs into constants.
        options: Switches of the compiler, such as `{"fuse": False}`.
        cache: True for `INGOT_CACHE_DIR` or else the XDG cache folder, False, or a folder.
        threads: The most that one call uses; None for all.
    """
    return _native.compile(
        _model(model),
        constants=dict(_items("constants", constants)),
        **_compile_arguments(target, dims, shapes, options, cache, threads),
    )


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, verify: bool = True
) -> _native.Executable:
    """Maps an .ingot file. It is native code: load only what you would run as a program.

    While it is loaded, replace the file only by renaming another over it.

    Args:
        path: The file.
        threads: The most that one call uses; None for all.
        verify: Whether to check the weights' checksums. The rest is always checked.
    """
    return _native.load(_path("path", path), _threads(threads), bool(verify))


def _compile_arguments(
    target: object, dims: object, shapes: object, options: object, cache: object, threads: object
) -> dict[str, Any]:
    """The native keywords that `compile` and sessions share."""
    if not isinstance(cache, bool | str | os.PathLike):
        raise _wrong("cache", "True, False or a folder", cache)
    return {
        "targets": _targets(target),
        "dims": {name: _integer(f"dims[{name!r}]", size) for name, size in _items("dims", dims)},
        "shapes": {name: _shape(name, shape) for name, shape in _items("shapes", shapes)},
        "options": {name: _switch(value) for name, value in _items("options", options)},
        "cache": cache is not False,
        "cache_dir": None if isinstance(cache, bool) else _path("cache", cache),
        "threads": _threads(threads),
    }


def _wrong(place: str, expected: str, value: object) -> InvalidArgument:
    got = repr(value) if isinstance(value, str | int | float | None) else type(value).__name__
    return InvalidArgument(f"{place}: expected {expected}, got {got}")


def _path(place: str, value: object) -> str:
    path = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if not path or "\0" in path:
        raise _wrong(place, "a path", value)
    return path


def _model(model: object) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return _path("model", model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, _ModelProto):
        return model.SerializeToString()
    raise _wrong("model", "a path, ONNX bytes or an onnx.ModelProto", model)


def _targets(target: object) -> list[str]:
    names: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    if not all(isinstance(name, str) for name in names):
        raise _wrong("target", "a name or a list of names", target)
    return names


def _items(place: str, mapping: object) -> Iterable[tuple[str, Any]]:
    if mapping is None:
        return ()
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise _wrong(place, "a dict whose keys are names", mapping)
    return mapping.items()


def _integer(place: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise _wrong(place, "an integer", value) from None
    if not -(2**63) <= number < 2**63:
        raise _wrong(place, "an integer of at most 64 bits", number)
    return number


def _shape(name: str, shape: object) -> list[int]:
    place = f"shapes[{name!r}]"
    if isinstance(shape, str | bytes) or not isinstance(shape, Iterable):
        raise _wrong(place, "a sequence of integers", shape)
    return [_integer(place, size) for size in shape]


def _switch(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _threads(threads: object) -> int:
    if threads is None:
        return 0
    count = _integer("threads", threads)
    if not 0 < count < 2**31:
        raise _wrong("threads", "a positive number or None", count)
    return count
