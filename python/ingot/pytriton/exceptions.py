"""Those that Ingot's own code raises are aliases of its classes."""

from ingot import _errors

PyTritonError = _errors.BindingError
PyTritonValidationError = _errors.ValidationError
PyTritonBadParameterError = _errors.BadParameterError
PyTritonRuntimeError = _errors.DecoratorError
PyTritonUnrecoverableError = _errors.UnrecoverableError


class PyTritonInvalidOperationError(PyTritonError):
    """The server's state does not allow this, as when a model is bound twice."""


class PyTritonModelConfigError(PyTritonError):
    """A model's configuration cannot be read."""
