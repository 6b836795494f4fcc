"""The thread for what no other thread is sure to get round to."""

from __future__ import annotations

import contextlib
import gc
import queue
import threading
import time
from collections.abc import Callable

from .session import Session

_PERIOD = 1
# Seconds without a response, after which a request may have been dropped in a reference cycle.
_SILENCE = 3
# Looking for such cycles takes at most one part in this many of the time.
_COLLECTION_SHARE = 100


class Housekeeping:
    """Sends the connection's deferred messages, and calls each of `chores` about once a second."""

    def __init__(self, session: Session, collects_garbage: bool) -> None:
        self.chores: list[Callable[[], None]] = [self._release_blocks]
        if collects_garbage:
            self.chores.append(self._find_dropped)
        self._session = session
        self._next_collection = 0.0
        threading.Thread(target=self._run, name="ingot-housekeeping", daemon=True).start()

    def stop(self) -> None:
        self._session.connection.deferred.put(None)

    def _run(self) -> None:
        connection = self._session.connection
        due = time.monotonic() + _PERIOD
        while True:
            with contextlib.suppress(queue.Empty):
                message = connection.deferred.get(timeout=max(0, due - time.monotonic()))
                if message is None:
                    return
                connection.tell(message)
            if time.monotonic() >= due:
                for chore in self.chores:
                    chore()
                due = time.monotonic() + _PERIOD

    def _release_blocks(self) -> None:
        """Releases go with the next frame, so an idle worker sends one that says nothing else."""
        if self._session.connection.released:
            self._session.connection.tell({"type": "taken", "count": 0})

    def _find_dropped(self) -> None:
        """Python collects only as it allocates, so a client of an idle worker would hang."""
        now = time.monotonic()
        oldest = min(self._session.silent_since.copy().values(), default=now)
        if now - oldest >= _SILENCE and now >= self._next_collection and gc.isenabled():
            gc.collect()
            cost = time.monotonic() - now
            self._next_collection = now + max(_SILENCE, cost * _COLLECTION_SHARE)
