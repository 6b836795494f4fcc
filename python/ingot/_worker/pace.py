"""Keeps a stream from outrunning its reader."""

from __future__ import annotations

import sys
import time

from .connection import Connection

_BYTES_BETWEEN_LOOKS = 256 * 1024
# What a response adds to the backlog besides its tensors, roughly.
_RESPONSE_BYTES = 128
_PAUSE_SECONDS = 0.005
_PATIENCE_SECONDS = 10.0


class Pace:
    __slots__ = ("_connection", "_given_up", "_key", "_unchecked")

    def __init__(self, connection: Connection, key: int) -> None:
        self._connection = connection
        self._key = key
        self._unchecked = 0
        self._given_up = False

    def keep(self, size: int) -> None:
        """Call it after each response. A reader that has stopped holds the model up only once."""
        self._unchecked += size + _RESPONSE_BYTES
        if self._unchecked < _BYTES_BETWEEN_LOOKS or self._given_up:
            return
        self._unchecked = 0
        if _is_on_event_loop():
            return  # Waiting would stop the other streams too.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self._given_up and self._is_ahead():
            time.sleep(_PAUSE_SECONDS)
            self._given_up = time.monotonic() > deadline

    def _is_ahead(self) -> bool:
        return bool(self._connection.ask({"type": "is_ahead", "key": self._key}).get("value"))


def _is_on_event_loop() -> bool:
    if "asyncio" not in sys.modules:
        return False
    try:
        sys.modules["asyncio"].get_running_loop()
    except RuntimeError:
        return False
    return True
