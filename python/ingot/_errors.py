class Error(Exception):
    """What Ingot raises.

    `code` is "invalid_argument", "not_found", "unsupported", "unavailable", "cancelled" or
    "internal".
    """

    __module__ = "ingot"

    def __init__(self, message: str, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code


class InvalidArgument(Error, ValueError):
    """A model, a file, an option or an input is wrong."""

    __module__ = "ingot"

    def __init__(self, message: str) -> None:
        super().__init__(message, "invalid_argument")


class UnrecoverableError(Error):
    """Raised by a bound function that can serve no more. The server then stops."""

    __module__ = "ingot"
