"""Joins the native log to the `ingot` logger."""

import atexit
import contextlib
import logging
import os
import warnings
from collections.abc import Iterator

from ingot import _native

_logger = logging.getLogger("ingot")


def emit(level: int, message: str, switched_on: bool) -> bool:
    """Returns False if the message must be shown, and there is no handler to show it.

    A server's log setting switches a level on, whatever the logger's level is.
    """
    if not switched_on:
        _logger.log(level, "%s", message)
    elif _logger.hasHandlers():
        _logger.handle(_logger.makeRecord(_logger.name, level, "", 0, "%s", (message,), None))
    else:
        return False
    return True


@contextlib.contextmanager
def flushed() -> Iterator[None]:
    """What the server's threads log meanwhile has reached the logger afterwards."""
    try:
        yield
    finally:
        _native.flush_log()


class _LevelCache(dict[int, bool]):
    """`logging` announces no change of level, but clears each logger's cache after every one."""

    was_cleared = False

    def clear(self) -> None:
        super().clear()
        self.was_cleared = True
        _native.set_log_level(max(_logger.getEffectiveLevel(), _logger.manager.disable + 1))


def follow_logger() -> None:
    """From now on, native code does not even format a message that the logger would drop."""
    cache = vars(_logger)["_cache"] = _LevelCache()
    _logger.setLevel(_native.log_level() if os.environ.get("INGOT_LOG_LEVEL") else _logger.level)
    # The cache is private to `logging`, so see that it still works that way.
    if not cache.was_cleared:
        _native.set_log_level(logging.DEBUG)
        warnings.warn(
            "Ingot cannot follow the level of the 'ingot' logger in this Python, so it hands the "
            "logger every message, which slows a server",
            RuntimeWarning,
            stacklevel=2,
        )
    atexit.register(_native.close_log)
