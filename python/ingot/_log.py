"""Joins the native log to the `ingot` logger."""

import atexit
import logging
import os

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


class _LevelCache(dict[int, bool]):
    """`logging` announces no change of level, but clears each logger's cache after every one."""

    def clear(self) -> None:
        super().clear()
        _native.set_log_level(max(_logger.getEffectiveLevel(), _logger.manager.disable + 1))


def follow_logger() -> None:
    """From now on, native code does not even format a message that the logger would drop."""
    if os.environ.get("INGOT_LOG_LEVEL"):
        _logger.setLevel(_native.log_level())
    if isinstance(vars(_logger).get("_cache"), dict):
        cache = vars(_logger)["_cache"] = _LevelCache()
        cache.clear()
    else:
        _native.set_log_level(logging.DEBUG)
    atexit.register(_native.close_log)
