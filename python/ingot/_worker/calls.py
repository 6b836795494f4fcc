"""Calls to other models."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Awaitable, Callable
from typing import Any

from .connection import Connection
from .errors import TritonModelException, read_error
from .frames import Message
from .response import InferenceResponse
from .session import NO_SERVER, current_session
from .tensor import Tensor
from .transfer import Payload


class ResponseIterator:
    """The responses to one call, as they come. The last may be empty. Dropping it cancels."""

    def __init__(self) -> None:
        self._replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._connection: Connection | None = None
        """None unless the call is in progress."""
        self._number = 0
        self._ended = False

    def __iter__(self) -> ResponseIterator:
        return self

    def __next__(self) -> InferenceResponse:
        if self._ended:
            raise StopIteration
        reply = self._replies.get()
        if not reply.get("more"):
            self._ended = True
            self._connection = None
        elif self._connection is not None:
            self._connection.tell({"type": "taken", "call": self._number, "count": 1})
        error = read_error(reply["error"]) if "error" in reply else None
        return InferenceResponse(reply.get("outputs", ()), error, reply.get("parameters"))

    def cancel(self) -> None:
        """Tells the callee that nobody waits. Responses that are on their way still come."""
        connection = self._connection
        if connection is not None:
            connection.tell({"type": "cancel", "call": self._number})

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.deferred.put({"type": "cancel", "call": self._number})

    def _start(
        self, query: Message, inputs: list[Tensor], receive: Callable[[Message], None], blocks: bool
    ) -> None:
        """`receive` must put each reply in `_replies`, and must not keep this object alive."""
        session = current_session()
        if session is None:
            receive({"error": {"code": "unavailable", "message": NO_SERVER}})
            return
        if not session.is_serving:
            raise TritonModelException(
                "a model cannot be called from initialize or finalize; call it from execute"
            )
        session.note_batch(query, blocks)
        payload = Payload(session.connection)
        try:
            query["inputs"] = payload.add(inputs)
        except TritonModelException as error:
            receive({"error": {"code": "unavailable", "message": str(error)}})
            return
        self._number = session.connection.post(query, receive, payload)
        self._connection = session.connection


def call(query: Message, inputs: list[Tensor]) -> InferenceResponse | ResponseIterator:
    responses = ResponseIterator()
    responses._start(query, inputs, responses._replies.put, blocks=True)
    return responses if query["streams"] else next(responses)


def call_async(query: Message, inputs: list[Tensor]) -> Awaitable[Any]:
    """The future is done at the first response. Cancelling it cancels the call."""
    import asyncio  # Slow to import, and most models do without.

    loop = asyncio.get_running_loop()
    future = loop.create_future()
    responses = ResponseIterator()
    replies = responses._replies
    # Emptied at the first reply, after which only the model keeps the iterator alive.
    waiting = [(future, responses)]

    def resolve(future: asyncio.Future[Any], responses: ResponseIterator) -> None:
        if not future.cancelled():
            future.set_result(responses if query["streams"] else next(responses))

    def receive(reply: Message) -> None:
        replies.put(reply)
        if waiting:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(resolve, *waiting.pop())

    responses._start(query, inputs, receive, blocks=False)
    future.add_done_callback(lambda done: responses.cancel() if done.cancelled() else None)
    return future
