"""The rules that every response sender keeps, and the sender that stands in for a server."""

from __future__ import annotations

import abc
import copy
import threading

from .errors import TritonModelException, expect
from .response import InferenceResponse

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class InferenceResponseSender(abc.ABC):
    """Sends the responses to one request. Thread-safe."""

    __slots__ = ("__weakref__", "_closed", "_lock")

    _closed: bool
    _lock: threading.Lock

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """Sends what the tensors hold now, so their arrays may then be used again."""
        final = flags == TRITONSERVER_RESPONSE_COMPLETE_FINAL
        if flags and not final:
            raise TritonModelException(
                f"flags must be 0 or TRITONSERVER_RESPONSE_COMPLETE_FINAL, not {flags!r}"
            )
        if response is not None:
            expect(response, InferenceResponse, "a response")
        elif not final:
            raise TritonModelException(
                "send() needs a response, or the flag TRITONSERVER_RESPONSE_COMPLETE_FINAL"
            )
        with self._lock:
            if self._closed:
                raise TritonModelException(
                    "the response sender is closed: nothing can be sent after the final flag, or "
                    "once the request has been answered, failed or rescheduled"
                )
            self._deliver(response, final)
            self._closed = final

    @abc.abstractmethod
    def is_cancelled(self) -> bool:
        """Whether the client has stopped waiting. The final flag is still due."""

    @abc.abstractmethod
    def _deliver(self, response: InferenceResponse | None, final: bool) -> None: ...


class RecordingSender(InferenceResponseSender):
    """The sender of a request that a test has made."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = False
        self._cancelled = False
        self._responses: list[InferenceResponse] = []
        self._ended = threading.Event()

    def responses(self, timeout: float | None = 60) -> list[InferenceResponse]:
        """Waits for the final flag, and returns every response as it was when it was sent."""
        if not self._ended.wait(timeout):
            raise TimeoutError(
                f"the model has sent {len(self._responses)} responses, but no final flag"
            )
        return list(self._responses)

    def cancel(self) -> None:
        """Does what a client does when it stops waiting."""
        self._cancelled = True

    def is_cancelled(self) -> bool:
        return self._cancelled

    def _deliver(self, response: InferenceResponse | None, final: bool) -> None:
        if response is not None:
            self._responses.append(copy.deepcopy(response))
        if final:
            self._ended.set()
