"""Calls to a server in this process: at once, from an event loop, or as a stream."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import numbers
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ingot import _native_server
from ingot._arguments import wrong_argument
from ingot._server_arguments import optional_version, text

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Results = dict[str, NDArray[Any]]


class Call(NamedTuple):
    """The arguments as the caller gave them."""

    name: str
    inputs: Mapping[str, ArrayLike]
    version: int | str | None
    outputs: Iterable[str] | None
    parameters: Mapping[str, bool | int | float | str] | None
    timeout: float | None
    id: str | None
    output_device: object = "cpu"

    def start(
        self,
        server: _native_server.Server,
        *,
        streams: bool = False,
        bell: _native_server.Doorbell | None = None,
        ticket: int = 0,
    ) -> _native_server.Answers:
        return _native_server.Answers(
            server,
            text("name", self.name),
            self.inputs,
            optional_version(self.version),
            [] if self.outputs is None else _names(self.outputs),
            self.parameters,
            None if self.timeout is None else _seconds(self.timeout),
            "" if self.id is None else text("id", self.id),
            str(self.output_device),
            streams,
            bell,
            ticket,
        )


def _names(outputs: object) -> list[str]:
    if isinstance(outputs, str) or not isinstance(outputs, Iterable):
        raise wrong_argument("outputs", "a list of names", outputs)
    return [text("outputs", name) for name in outputs]


def _seconds(timeout: object) -> float:
    if not isinstance(timeout, numbers.Real) or not float(timeout) > 0:
        raise wrong_argument("timeout", "a positive number of seconds or None", timeout)
    return float(timeout)


class Stream:
    """A call's results as they come. Dropping it cancels the call."""

    def __init__(self, answers: _native_server.Answers) -> None:
        self._answers = answers

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Results:
        results = self._answers.take()
        if results is None:
            raise StopIteration
        return results

    def cancel(self) -> None:
        """Cancels the call and ends the iteration, from any thread."""
        self._answers.cancel()


class _Waiters:
    """One event loop's calls, which share a descriptor."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _native_server.Doorbell()
        self.tickets = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}
        # The reader would keep the first caller's context.
        contextvars.Context().run(loop.add_reader, self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for ticket in self.bell.take_tickets():
            future = self.futures.get(ticket)
            if future is not None and not future.done():
                future.set_result(None)


_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters] = (
    weakref.WeakKeyDictionary()
)


async def results_of(server: _native_server.Server, call: Call) -> Results:
    loop = asyncio.get_running_loop()
    waiters = _waiters.get(loop)
    if waiters is None:
        waiters = _waiters[loop] = _Waiters(loop)
    ticket = next(waiters.tickets)
    answers = call.start(server, bell=waiters.bell, ticket=ticket)
    try:
        answered = waiters.futures[ticket] = loop.create_future()
        await answered
        return answers.take() or {}
    finally:
        waiters.futures.pop(ticket, None)
        answers.cancel()
