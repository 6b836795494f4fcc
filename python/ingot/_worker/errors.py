"""The errors that a model raises and returns, and their form in a frame."""

from __future__ import annotations

import enum
import traceback
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")

_LONGEST_MESSAGE = 32 * 1024


class TritonModelException(Exception):
    """What this module raises, and what a model may raise to fail all of its requests."""


class _ErrorCode(enum.IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


class TritonError:
    """The error of one response. The code decides the status that the client sees."""

    UNKNOWN = _ErrorCode.UNKNOWN
    INTERNAL = _ErrorCode.INTERNAL
    NOT_FOUND = _ErrorCode.NOT_FOUND
    INVALID_ARG = _ErrorCode.INVALID_ARG
    UNAVAILABLE = _ErrorCode.UNAVAILABLE
    UNSUPPORTED = _ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = _ErrorCode.ALREADY_EXISTS
    CANCELLED = _ErrorCode.CANCELLED

    def __init__(self, message: str | bytes, code: int = INTERNAL) -> None:
        self._message = expect_text(message, "an error's message")
        self._code = _ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, TritonError.{self._code.name})"


class Refusal(Exception):
    """Of a built-in model, whose user is better served by the message than by a traceback."""

    def __init__(self, message: str, code: int = TritonError.UNSUPPORTED) -> None:
        super().__init__(message)
        self.error = TritonError(message, code)


_CODES = {
    "internal": _ErrorCode.INTERNAL,
    "not_found": _ErrorCode.NOT_FOUND,
    "invalid_argument": _ErrorCode.INVALID_ARG,
    "unavailable": _ErrorCode.UNAVAILABLE,
    "unsupported": _ErrorCode.UNSUPPORTED,
    "cancelled": _ErrorCode.CANCELLED,
}
_NAMES = {code: name for name, code in _CODES.items()} | {
    _ErrorCode.UNKNOWN: "internal",
    _ErrorCode.ALREADY_EXISTS: "invalid_argument",
}


def write_error(error: TritonError) -> dict[str, str]:
    return {"code": _NAMES[error._code], "message": abridged(error._message)}


def read_error(fields: dict[str, str]) -> TritonError:
    return TritonError(fields.get("message", ""), _CODES[fields["code"]])


def abridged(text: str) -> str:
    """A message may quote a large input, once for each request, and a frame has a limit."""
    if len(text) <= _LONGEST_MESSAGE:
        return text
    kept = _LONGEST_MESSAGE // 2
    return f"{text[:kept]}[... {len(text) - 2 * kept} characters ...]{text[-kept:]}"


def expect(value: Any, kind: type[_T], what: str) -> _T:
    """Returns `value`, or raises a TypeError that calls it `what`."""
    if not isinstance(value, kind):
        raise TypeError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def expect_text(value: Any, what: str) -> str:
    """Also takes bytes, as Triton does, since a name often comes out of a BYTES tensor."""
    return value.decode(errors="replace") if isinstance(value, bytes) else expect(value, str, what)


def describe(exception: BaseException) -> str:
    """The exception in a line, and then the part of its traceback that is the model's."""
    report = traceback.TracebackException.from_exception(exception)
    summary = list(report.format_exception_only())
    ours = (f"{Path(__file__).parent}/", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    headline = summary[-1] if isinstance(exception, SyntaxError) else summary[0]
    lines = list(report.format())
    text = "".join(lines if lines == [headline] else [headline, *lines])
    return text.replace(f"{__name__}.", "").rstrip()
