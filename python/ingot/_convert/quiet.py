import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def only_errors_from(*names: str) -> Iterator[None]:
    """Exporters warn of what the comparison settles, and of their own deprecations."""
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
