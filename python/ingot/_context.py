"""Which model a callable is bound to.

Nothing is stored on users' objects, and they are neither hashed nor kept alive. A callable is
known by the identities of the functions that it is made of, and of the object they are called on.
"""

import copy
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import Any

from ingot._errors import ValidationError
from ingot._model_config import ModelConfig
from ingot._tensor_spec import TensorSpec


@dataclasses.dataclass(frozen=True, eq=False)
class BoundModel:
    """One version of a model that `Server.bind` made, with its own copy of the configuration."""

    name: str
    version: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    config: ModelConfig
    callables: tuple[Callable[..., Any], ...]

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs", "callables"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        object.__setattr__(self, "config", copy.deepcopy(self.config))


BoundModel.__module__ = "ingot"

#: The model whose callable this thread or task is in.
running: ContextVar[BoundModel | None] = ContextVar("ingot.running", default=None)

_Key = tuple[int, int]
# Ends a chain of `__wrapped__` that is a cycle.
_MOST_LAYERS = 64


def layers(function: Any, instance: object = None, depth: int = 0) -> Iterator[tuple[Any, object]]:
    """What a call goes through, outermost first, each with the object it is called on or None.

    Below the first, only plain functions count: a proxy may be made anew at each look.
    """
    if depth > _MOST_LAYERS or not callable(function):
        return
    if isinstance(function, MethodType):
        yield from layers(function.__func__, function.__self__, depth)
        return
    if depth == 0 or type(function) is FunctionType:
        yield function, instance
    if isinstance(function, functools.partial):
        yield from layers(function.func, function.args[0] if function.args else instance, depth + 1)
        return
    if not isinstance(function, FunctionType) and isinstance(function.__call__, MethodType):
        yield from layers(function.__call__, None, depth + 1)
    yield from layers(getattr(function, "__wrapped__", None), instance, depth + 1)


class _Binding:
    """One callable of one model. It holds neither."""

    def __init__(self, function: Callable[..., Any], model: BoundModel) -> None:
        parts = list(layers(function))
        self.keys = [(id(layer), id(instance)) for layer, instance in parts]
        self.served = weakref.ref(model)
        # For direct calls once the server is gone.
        self.remembered = dataclasses.replace(model, callables=())
        # The first function and its object hold all the other parts.
        self._holders: list[weakref.ref[Any]] | None
        try:
            self._holders = [weakref.ref(part) for part in parts[0] if part is not None]
        except TypeError:
            self._holders = None

    def is_valid(self) -> bool:
        """Whether `keys` still stand for the objects that they were made from."""
        if self.served() is not None:
            return True
        return self._holders is not None and all(part() is not None for part in self._holders)


_lock = threading.Lock()
# Latest first.
_bindings: list[_Binding] = []
# Replaced and never changed, so a call reads it without the lock.
_by_key: dict[_Key, list[_Binding]] = {}


def _publish(bindings: list[_Binding]) -> None:
    global _bindings, _by_key
    by_key: dict[_Key, list[_Binding]] = {}
    for binding in bindings:
        for key in binding.keys:
            by_key.setdefault(key, []).append(binding)
    _bindings, _by_key = bindings, by_key


def attach(model: BoundModel) -> None:
    """Lets each of the model's callables find it."""
    added = [_Binding(function, model) for function in model.callables if callable(function)]
    again = {binding.keys[0] for binding in added}
    with _lock:
        kept = [
            binding
            for binding in _bindings
            if binding.served() is not None or (binding.keys[0] not in again and binding.is_valid())
        ]
        _publish(added + kept)


def detach(model: BoundModel) -> None:
    """Undoes `attach`."""
    with _lock:
        _publish([binding for binding in _bindings if binding.served() is not model])


def _nearest(candidates: list[_Binding], key: _Key) -> BoundModel | None:
    valid = [binding for binding in candidates if binding.is_valid()]
    if not valid:
        return None
    nearest = min(valid, key=lambda binding: binding.keys.index(key))
    return nearest.served() or nearest.remembered


def find(function: object, instance: object) -> BoundModel | None:
    """The model on whose behalf one of `layers` is called.

    That is the running one if the function is part of it, or of no model at all. Otherwise it is
    the latest of those to which the function is bound most directly.
    """
    current = running.get()
    for owner in (instance, None):
        key = (id(function), id(owner))
        candidates = _by_key.get(key)
        if candidates is None:
            continue
        if current is not None:
            for binding in candidates:
                if binding.served() is current or binding.remembered is current:
                    return current
        if nearest := _nearest(candidates, key):
            return nearest
    return current


def require(model: BoundModel | None, need: str) -> BoundModel:
    if model is None:
        raise ValidationError(
            f"{need}, but the function is not bound to a model: pass it to Server.bind first"
        )
    return model


def model_of(function: Callable[..., Any] | None = None) -> BoundModel:
    """The model that `function` is bound to, or with no argument the one that is running."""
    if function is None:
        model = running.get()
        if model is None:
            raise ValidationError("model_of() needs an argument outside a bound function")
        return model
    for layer, instance in layers(function):
        if (id(layer), id(instance)) in _by_key:
            return require(find(layer, instance), f"model_of() was given {function!r}")
    return require(running.get(), f"model_of() was given {function!r}")
