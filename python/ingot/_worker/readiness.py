"""Polls a model's `is_ready`."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable

import numpy as np

from .connection import Connection
from .errors import describe

_PERIOD = 1
_LIMIT = 5


class Readiness:
    """Calls `is_ready` on a thread, and tells the server when the answer changes."""

    def __init__(self, connection: Connection, is_ready: Callable[[], object]) -> None:
        """Returns once the server has been told the first answer."""
        self._connection = connection
        self._is_ready = is_ready
        self._lock = threading.Lock()
        self._reason = ""
        self._asked_at: float | None = time.monotonic()
        self._answered = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._poll,),
            name="ingot-readiness",
            daemon=True,
        )
        self._thread.start()
        self._answered.wait(_LIMIT)
        self.check_limit()

    def check_limit(self) -> None:
        """For another thread to call now and then, since `is_ready` may never return."""
        with self._lock:
            if self._asked_at is not None and time.monotonic() - self._asked_at >= _LIMIT:
                self._report(f"is_ready has not returned within {_LIMIT} seconds")

    def stop(self) -> None:
        """Waits for a call that is in progress, so that it does not meet `finalize`."""
        self._stopped.set()
        asked_at = self._asked_at or time.monotonic()
        self._thread.join(max(0, asked_at + _LIMIT - time.monotonic()))

    def _poll(self) -> None:
        while True:
            self._asked_at = asked_at = time.monotonic()
            reason = self._ask()
            self.check_limit()
            with self._lock:
                self._asked_at = None
                if time.monotonic() - asked_at < _LIMIT:
                    self._report(reason)
            self._answered.set()
            if self._stopped.wait(_PERIOD):
                return

    def _ask(self) -> str:
        try:
            answer = self._is_ready()
        except BaseException as error:
            return f"is_ready raised {describe(error).splitlines()[0]}"
        if not isinstance(answer, (bool, np.bool_)):
            return f"is_ready must return a bool, not a {type(answer).__name__}"
        return "" if answer else "is_ready returned False"

    def _report(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            self._connection.tell({"type": "readiness", "reason": reason})
