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


class BindingError(Error):
    """The base of the errors about bound functions. These are also ingot.pytriton's exceptions."""

    @property
    def message(self) -> str:
        return str(self)


class ValidationError(BindingError, InvalidArgument):
    """A callable, its requests or its results are not what they must be."""


class BadParameterError(BindingError, InvalidArgument):
    """An argument of a decorator or a field of a configuration is wrong."""


class DecoratorError(BindingError):
    """A decorator cannot do its work on this model, in this order or with these values."""


class RowCountError(BindingError, ValueError):
    """A result does not have a row for each row that the function was given."""


class UnrecoverableError(BindingError):
    """Raised by a bound function that can serve no more. The server then stops."""

    __module__ = "ingot"
