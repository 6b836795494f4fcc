"""Calls a bound function, of whichever kind. The server's side is src/python/server/functions.cpp.

A plain function runs on its instance's thread. Once a function has returned an awaitable or an
iterator, that and all later calls run on the instance's event loop, so the instance never runs
its function on two threads at once.
"""

import asyncio
import dataclasses
import functools
import inspect
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any

from ingot import _conversion
from ingot._context import BoundModel, running
from ingot._errors import Error, UnrecoverableError
from ingot._event_loop import EventLoop

if TYPE_CHECKING:
    from ingot._native_server import _FunctionCall

#: The call that this thread or task is in, for the calls that it makes to other models.
current_call: "ContextVar[_FunctionCall]" = ContextVar("ingot.current_call")

_logger = logging.getLogger("ingot")
# How long a server that stops waits for the tasks that a function has left to be cancelled.
_CLEAN_UP_SECONDS = 2.0
# Seconds between the looks of a generator that waits for its readers.
_FIRST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05


@dataclasses.dataclass(frozen=True)
class Instance:
    """One callable of a model. It gets a new Runner whenever the server starts."""

    model: BoundModel
    function: Callable[..., Any]
    on_fatal: Callable[[BaseException], None]

    @property
    def max_calls(self) -> int:
        """How many may be under way. Further requests stay in the model's queue."""
        # PyTriton overlaps only decoupled calls.
        return 1 if self._as_pytriton and not self.model.config.decoupled else 1024

    @property
    def convert(self) -> Callable[..., Any]:
        return _conversion.at_any_cost if self._as_pytriton else _conversion.keeping_values

    @property
    def _as_pytriton(self) -> bool:
        return getattr(self.function, "_ingot_as_pytriton", None) is True

    def start(self, alarm: int) -> "Runner":
        """The eventfd `alarm` is raised when a call may no longer be wanted."""
        return Runner(self, alarm)


class Runner:
    """An instance at work. Its thread calls it with one batch at a time."""

    def __init__(self, instance: Instance, alarm: int) -> None:
        self._name = instance.model.name
        self._decoupled = instance.model.config.decoupled
        self._function = instance.function
        self._on_fatal = instance.on_fatal
        self._alarm = alarm
        self._context = Context()
        self._context.run(running.set, instance.model)
        self._loop: EventLoop | None = None
        self._tasks: dict[_FunctionCall, asyncio.Task[None]] = {}
        # The calls that have been told to end. Cancelling one again would cut its clean-up short.
        self._ending: set[_FunctionCall] = set()

    def __call__(self, call: "_FunctionCall") -> bool:
        """Returns True if the loop will finish the call, and False if the caller is to."""
        # What one call puts in a ContextVar is gone in the next.
        return self._context.copy().run(self._start, call)

    def close(self, wait: bool) -> None:
        if self._loop is not None:
            self._loop.close(_CLEAN_UP_SECONDS if wait else 0)

    def _start(self, call: "_FunctionCall") -> bool:
        current_call.set(call)
        try:
            begun = []
            if self._loop is None:
                result = self._function(call.requests())
                if type(result) is list or not _is_unfinished(result):
                    call.collect(result)
                    return False
                begun.append(result)
                self._loop = EventLoop(f"ingot-{self._name}", self._alarm, self._cancel_unwanted)
            call.move_to_loop()
            self._loop.call_soon(self._make_task, call, begun)
        except BaseException as error:
            self._fail(call, error)
            return False
        return True

    def _make_task(self, call: "_FunctionCall", begun: list[Any]) -> None:
        task = self._tasks[call] = asyncio.create_task(self._serve(call, begun))
        task.add_done_callback(functools.partial(self._forget, call))
        call.begin()

    def _forget(self, call: "_FunctionCall", task: "asyncio.Task[None]") -> None:
        del self._tasks[call]
        self._ending.discard(call)
        if task.cancelled():  # Before its first step.
            call.fail(b"the request was cancelled", "cancelled")
            call.finish()

    def _cancel_unwanted(self) -> None:
        for call, task in self._tasks.items():
            if not call.wanted and call not in self._ending:
                self._ending.add(call)
                task.cancel()

    async def _serve(self, call: "_FunctionCall", begun: list[Any]) -> None:
        """`begun` holds what the function returned, if it has been called already."""
        try:
            if call.wanted:
                await self._follow(call, begun.pop() if begun else self._function(call.requests()))
            elif begun and inspect.iscoroutine(begun[0]):
                begun[0].close()
        except BaseException as error:
            if call.wanted or not isinstance(error, asyncio.CancelledError):
                self._fail(call, error)
        call.finish()

    async def _follow(self, call: "_FunctionCall", result: Any) -> None:
        while inspect.isawaitable(result):
            result = await result
        # A step's arrays need no copy only if no variable here still holds them.
        if isinstance(result, AsyncIterator):
            try:
                async for step in result:
                    call.collect(step)
                    del step
                    if not await self._send(call):
                        break
            finally:
                if hasattr(result, "aclose"):
                    await result.aclose()
        elif isinstance(result, Iterator):
            try:
                for step in result:
                    call.collect(step)
                    del step
                    if not await self._send(call):
                        break
            finally:
                if hasattr(result, "close"):
                    result.close()
        else:
            call.collect(result)

    async def _send(self, call: "_FunctionCall") -> bool:
        """Returns whether to go on to the next step."""
        call.send()
        if self._decoupled:
            await asyncio.sleep(0)  # The other streams' turn.
            pause = _FIRST_PAUSE
            while call.is_ahead:
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        if call.wanted:
            return True
        self._ending.add(call)
        return False

    def _fail(self, call: "_FunctionCall", error: BaseException) -> None:
        message = f"model '{self._name}' raised {_describe(error)}"
        code = str(error.code) if isinstance(error, Error) else "internal"
        call.fail(message.encode(errors="backslashreplace"), code)
        if isinstance(error, UnrecoverableError):
            self._on_fatal(error)
        elif code == "internal":
            _logger.warning("%s", message)


def _is_unfinished(result: object) -> bool:
    return isinstance(result, Iterator | AsyncIterator) or inspect.isawaitable(result)


def _describe(error: BaseException) -> str:
    """A line that says what happened, since clients may cut the text short, then the traceback."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    details = traceback.TracebackException(type(error), error, frames)
    first_line = str(details).partition("\n")[0][:200]
    summary = f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
    return f"{summary}\n{''.join(details.format()).rstrip()}"
