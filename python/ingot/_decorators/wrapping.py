"""Applies a decorator's logic to any kind of callable.

A decorator is a Plan: from one call it makes one or more calls of the function below it, and says
how their results are put together. Awaiting and stepping through generators happen only here.
"""

import contextlib
import functools
import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterator,
    Mapping,
    Sequence,
)
from types import FunctionType
from typing import Any

import numpy as np

from ingot._context import BoundModel, find, layers, running
from ingot._errors import ValidationError

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
#: Gets a result of each call. Generators advance together, and it gets each of their steps.
Finish = Callable[[list[Any]], Any]
Planned = tuple[Sequence[tuple[Arguments, Mapping[str, Any]]], Finish]
Plan = Callable[[BoundModel | None, Arguments, Keywords], Planned]

#: Stands for the step of a generator that has ended before the others.
ENDED: Any = object()


def unchanged(results: list[Any]) -> Any:
    """The Finish of a plan that only changes arguments."""
    return results[0]


def is_decorated(function: Function, decorator: str) -> bool:
    """Whether the decorator of that name is anywhere in the function's stack."""
    return any(
        getattr(layer, "_ingot_decorator", None) == decorator for layer, _ in layers(function)
    )


@contextlib.contextmanager
def _running(model: BoundModel | None) -> Iterator[None]:
    """Tells the layers below, which several models may share, whose call this is."""
    if running.get() is model:
        yield
        return
    token = running.set(model)
    try:
        yield
    finally:
        running.reset(token)


def _snapshot(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return result.copy()
    if isinstance(result, Mapping):
        return {name: _snapshot(value) for name, value in result.items()}
    if isinstance(result, list | tuple):
        return [_snapshot(item) for item in result]
    # PyTorch's tensors, which a decorator further up may turn into arrays.
    return result.clone() if hasattr(result, "clone") else result


def _keep(results: list[Any], result: Any, count: int) -> None:
    """Adds one of `count` results. The next call may overwrite its buffers with another's data."""
    results.append(result if len(results) + 1 == count else _snapshot(result))


def _steps(
    streams: list[Iterator[Any]], finish: Finish, model: BoundModel | None
) -> Generator[Any, None, None]:
    with contextlib.ExitStack() as stack:
        for stream in streams:
            if isinstance(stream, Generator):
                stack.callback(stream.close)
        while True:
            results: list[Any] = []
            with _running(model):
                for stream in streams:
                    _keep(results, next(stream, ENDED), len(streams))
            if all(result is ENDED for result in results):
                return
            yield finish(results)


async def _async_steps(
    streams: list[AsyncIterator[Any]], finish: Finish, model: BoundModel | None
) -> AsyncGenerator[Any, None]:
    async with contextlib.AsyncExitStack() as stack:
        for stream in streams:
            if isinstance(stream, AsyncGenerator):
                stack.push_async_callback(stream.aclose)
        while True:
            results: list[Any] = []
            with _running(model):
                for stream in streams:
                    _keep(results, await anext(stream, ENDED), len(streams))
            if all(result is ENDED for result in results):
                return
            yield finish(results)


async def _awaited(pending: list[Awaitable[Any]], finish: Finish, model: BoundModel | None) -> Any:
    results: list[Any] = []
    try:
        # In turn, because the function may count on its calls not overlapping.
        with _running(model):
            for awaitable in pending:
                _keep(results, await awaitable, len(pending))
    finally:
        for awaitable in pending:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
    result = _conclude(results, finish, model)
    return await result if inspect.isawaitable(result) else result


def _conclude(results: list[Any], finish: Finish, model: BoundModel | None) -> Any:
    """Goes by what came back, since a foreign decorator may hide what kind of function it wraps."""
    first = results[0]
    if not isinstance(first, (dict, list, tuple)):
        if inspect.isawaitable(first):
            return _awaited(results, finish, model)
        if isinstance(first, AsyncIterator):
            return _async_steps(results, finish, model)
        if isinstance(first, Iterator):
            return _steps(results, finish, model)
    return finish(results)


def _with_self_bound(function: Function) -> Function:
    """A proxy for a function, such as wrapt's, tells `self` from the rest only if it is bound."""
    if type(function) is FunctionType or not isinstance(function, FunctionType):
        return function

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and requests_position(args) != 0:
            return function.__get__(args[0], type(args[0]))(*args[1:], **kwargs)
        return function(*args, **kwargs)

    return call


def _of_same_kind(function: Function, run: Function) -> Function:
    """`run`, such that `inspect` takes it for the kind of function that `function` is."""

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await run(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from run(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(run(*args, **kwargs)) as steps:
            async for step in steps:
                yield step

    for candidate in (function, function.__call__):  # type: ignore[operator]
        if inspect.iscoroutinefunction(candidate):
            return coroutine
        if inspect.isgeneratorfunction(candidate):
            return generator
        if inspect.isasyncgenfunction(candidate):
            return async_generator
    return run


def wrap(decorator: str, function: Function, plan: Plan) -> Function:
    """`function` with `plan` around it. The result is a plain function, so it can be a method."""
    if isinstance(function, staticmethod | classmethod):
        method: Any = type(function)(wrap(decorator, function.__func__, plan))
        return method  # type: ignore[no-any-return]
    if not callable(function):
        raise ValidationError(f"@{decorator} needs a function, and was given {function!r}")
    call = _with_self_bound(function)

    def run(*args: Any, **kwargs: Any) -> Any:
        model = find(wrapper, args[0] if args else None)
        if model is not running.get():
            with _running(model):
                return run(*args, **kwargs)
        calls, finish = plan(model, args, kwargs)
        results: list[Any] = []
        for positional, keywords in calls:
            _keep(results, call(*positional, **keywords), len(calls))
        return _conclude(results, finish, model)

    wrapper = _of_same_kind(function, run)
    # A callable object's attributes are its state, which a copy would only keep alive.
    copied = functools.WRAPPER_UPDATES if inspect.isroutine(function) else ()
    functools.update_wrapper(wrapper, function, updated=copied)
    vars(wrapper)["_ingot_decorator"] = decorator
    return wrapper


def requests_position(args: Arguments) -> int | None:
    """Where the list of requests is: `self`, or what `functools.partial` adds, comes before it."""
    for position, argument in enumerate(args):
        if isinstance(argument, (list, tuple)) and argument and hasattr(argument[0], "keys"):
            return position
    return None
