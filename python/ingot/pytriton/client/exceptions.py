class PyTritonClientError(Exception):
    """What the clients raise."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class PyTritonClientValueError(PyTritonClientError):
    """An argument is wrong."""


class PyTritonClientInvalidUrlError(PyTritonClientValueError):
    """The URL is malformed, or its scheme is neither http nor grpc."""


class PyTritonClientTimeoutError(PyTritonClientError):
    """The server or the model did not become ready, or did not answer, in time."""


class PyTritonClientModelUnavailableError(PyTritonClientError):
    """Never raised, as in PyTriton: a client waits for a model until its time is up."""


class PyTritonClientClosedError(PyTritonClientError):
    """The client has been closed."""


class PyTritonClientModelDoesntSupportBatchingError(PyTritonClientError):
    """infer_batch was called for a model without a batch axis."""


class PyTritonClientInferenceServerError(PyTritonClientError):
    """The request failed."""


class PyTritonClientQueueFullError(PyTritonClientError):
    """A FuturesModelClient has no room for another request."""
