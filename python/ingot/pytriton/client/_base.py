"""What the blocking and the asyncio clients share: all but how they wait and stream."""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ingot.pytriton._tritonclient import library
from ingot.pytriton.client import _connection
from ingot.pytriton.client._connection import Connection, Headers
from ingot.pytriton.client._url import TritonUrl
from ingot.pytriton.client.auth import create_auth_headers
from ingot.pytriton.client.exceptions import (
    PyTritonClientClosedError,
    PyTritonClientInferenceServerError,
    PyTritonClientModelDoesntSupportBatchingError,
    PyTritonClientTimeoutError,
    PyTritonClientValueError,
)
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

DEFAULT_INFERENCE_TIMEOUT_S = 60.0

Array = np.ndarray[Any, Any]
Outputs = dict[str, Array]
Parameters = Mapping[str, str | int | bool]
Client = TypeVar("Client", bound="BaseModelClient")


class Call(NamedTuple):
    """The arguments of infer_sample or infer_batch."""

    is_sample: bool
    inputs: tuple[Array, ...]
    named_inputs: dict[str, Array]
    parameters: Parameters | None
    headers: Headers | None

    def check(self) -> None:
        if not self.inputs and not self.named_inputs:
            raise PyTritonClientValueError("Provide input data")
        if self.inputs and self.named_inputs:
            raise PyTritonClientValueError("Give the inputs by position or by name, not both")
        for what, given in (("parameters", self.parameters), ("headers", self.headers)):
            if given is not None and not (
                isinstance(given, Mapping)
                and all(isinstance(key, str) for key in given)
                and all(isinstance(value, str | int) for value in given.values())
            ):
                raise PyTritonClientValueError(f"{what} must map strings to str, int or bool")


class BaseModelClient:
    _is_asyncio: ClassVar[bool] = False
    _is_decoupled: ClassVar[bool] = False

    def __init__(
        self,
        url: str,
        model_name: str,
        model_version: str | None = None,
        *,
        lazy_init: bool = True,
        init_timeout_s: float | None = None,
        inference_timeout_s: float | None = None,
        model_config: TritonModelConfig | None = None,
        ensure_model_is_ready: bool = True,
        access_token: str | None = None,
    ) -> None:
        self._url = TritonUrl.from_url(url)
        if self._is_decoupled and self._url.scheme != "grpc":
            raise PyTritonClientValueError(f"{type(self).__name__} needs a grpc:// URL, got {url}")
        self._library = self.get_lib()
        self._model_name = model_name
        self._model_version = "" if model_version is None else str(model_version)
        self._lazy_init = lazy_init
        self._init_timeout_s = (
            _connection.MODEL_TIMEOUT_S if init_timeout_s is None else init_timeout_s
        )
        self._inference_timeout_s = (
            DEFAULT_INFERENCE_TIMEOUT_S if inference_timeout_s is None else inference_timeout_s
        )
        self._model_config = model_config
        self._must_wait = ensure_model_is_ready
        self._access_token = access_token
        self._headers: dict[str, str] = {}
        if access_token is not None:
            self._headers = create_auth_headers(access_token, self._url.scheme)
            self._headers["authorization"] = f"Bearer {access_token}"  # For Ingot's own token.
        self._request_ids = itertools.count()
        self._opened: Connection | None = None
        self._is_closed = False
        self._streaming = threading.Lock()  # A blocking gRPC client has one stream.
        if not lazy_init and not self._is_asyncio:
            try:
                _connection.finish(self._config())
            except BaseException:
                _connection.finish(self._close())
                raise

    @classmethod
    def from_existing_client(cls: type[Client], existing_client: "BaseModelClient") -> Client:
        """Another client of the same model, which need not fetch its configuration again."""
        return cls(
            existing_client._url.with_scheme,
            existing_client._model_name,
            existing_client._model_version,
            init_timeout_s=existing_client._init_timeout_s,
            inference_timeout_s=existing_client._inference_timeout_s,
            model_config=existing_client._model_config,
            ensure_model_is_ready=False,
            access_token=existing_client._access_token,
        )

    def get_lib(self) -> ModuleType:
        """The module of tritonclient that this client stands on."""
        return library(self._url.scheme + (".aio" if self._is_asyncio else ""))

    def create_client_from_url(self, url: str, network_timeout_s: float | None = None) -> Any:
        """Makes the tritonclient client. Override it to set up TLS, for instance."""
        timeout_s = self._inference_timeout_s if network_timeout_s is None else network_timeout_s
        parsed = TritonUrl.from_url(url)
        return _connection.open_client(parsed, timeout_s, asynchronous=self._is_asyncio)

    @property
    def _connection(self) -> Connection:
        """Opened on first use, as an asyncio client belongs to the loop in which it is made."""
        if self._is_closed:
            raise PyTritonClientClosedError(f"{type(self).__name__} is closed")
        if self._opened is None:
            # Only an upper bound, since each call has its own timeout.
            longest_s = max(self._inference_timeout_s, self._init_timeout_s)
            client = self.create_client_from_url(self._url.with_scheme, longest_s)
            self._opened = Connection(client, self._headers)
        return self._opened

    async def _close(self) -> None:
        opened, self._opened, self._is_closed = self._opened, None, True
        if opened is not None:
            closing = opened.client.close()
            if self._is_asyncio:
                await closing

    async def _wait_for_model(self, timeout_s: float) -> None:
        await self._connection.wait_for_model(self._model_name, self._model_version, timeout_s)
        self._must_wait = False

    async def _config(self) -> TritonModelConfig:
        """The configuration, once the model is ready."""
        if self._model_config is None:
            self._model_config = await self._connection.model_config(
                self._model_name, self._model_version, self._init_timeout_s
            )
            self._must_wait = False
        elif self._must_wait:
            await self._wait_for_model(self._init_timeout_s)
        return self._model_config

    async def _request(self, call: Call) -> dict[str, Any]:
        """The keywords that tritonclient's ways to infer have in common."""
        call.check()
        config = await self._config()
        if not call.is_sample and config.max_batch_size == 0:
            raise PyTritonClientModelDoesntSupportBatchingError(
                f"Model {self._model_name} doesn't support batching: use infer_sample"
            )
        if config.decoupled != self._is_decoupled:
            kind, prefix = ("decoupled", "Decoupled") if config.decoupled else ("not decoupled", "")
            raise PyTritonClientInferenceServerError(
                f"Model {self._model_name} is {kind}: use "
                f"{'Asyncio' if self._is_asyncio else ''}{prefix}ModelClient"
            )
        names = [spec.name for spec in config.inputs or ()]
        if len(call.inputs) > len(names):
            raise PyTritonClientValueError(
                f"Model {self._model_name} has the inputs {names}, got {len(call.inputs)} arrays"
            )
        arrays = call.named_inputs or dict(zip(names, call.inputs, strict=False))
        return {
            "model_name": self._model_name,
            "model_version": self._model_version,
            "inputs": [self._input(call, name, array) for name, array in arrays.items()],
            "request_id": str(next(self._request_ids)),
            "parameters": call.parameters and dict(call.parameters),
        }

    def _adds_batch_axis(self, call: Call) -> bool:
        assert self._model_config is not None
        return call.is_sample and self._model_config.max_batch_size > 0

    def _input(self, call: Call, name: str, array: Array) -> Any:
        if not isinstance(array, np.ndarray | np.generic):
            raise PyTritonClientValueError(
                f"Input {name!r} must be a NumPy array, got {type(array).__name__}"
            )
        array = np.asarray(array)
        if array.dtype.kind in "UO" and array.size and not isinstance(array.flat[0], bytes):
            # PyTriton's class for this.
            raise RuntimeError(
                f"Input {name!r} must hold bytes, got {type(array.flat[0]).__name__}: "
                "encode text with np.char.encode(array, 'utf-8')"
            )
        datatype = library("utils").np_to_triton_dtype(array.dtype)
        if datatype is None:
            raise PyTritonClientValueError(f"Input {name!r}: Triton has no type for {array.dtype}")
        if self._adds_batch_axis(call):
            array = array[np.newaxis]
        tensor = self._library.InferInput(name, array.shape, datatype)
        tensor.set_data_from_numpy(array)
        return tensor

    def _headers_of(self, call: Call) -> dict[str, str] | None:
        given = {key.lower(): str(value) for key, value in (call.headers or {}).items()}
        return {**self._headers, **given} or None

    def _outputs(self, call: Call, result: Any) -> Outputs:
        response = result.get_response()
        if self._url.scheme == "grpc":
            names = [output.name for output in response.outputs]
        else:
            names = [output["name"] for output in response.get("outputs", ())]
        if self._adds_batch_axis(call):
            return {name: result.as_numpy(name)[0] for name in names}
        return {name: result.as_numpy(name) for name in names}

    async def _infer(self, call: Call) -> Outputs:
        request = await self._request(call)
        with self._translating_errors():
            result = await self._connection.call(
                "infer",
                headers=self._headers_of(call),
                timeout_s=self._inference_timeout_s,
                **request,
            )
        return self._outputs(call, result)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except _connection.network_errors() as error:
            is_timeout = isinstance(error, TimeoutError | asyncio.TimeoutError)
            if is_timeout or str(error).startswith("[StatusCode.DEADLINE_EXCEEDED]"):
                raise PyTritonClientTimeoutError(
                    f"Timeout occurred during inference request to {self._model_name}. "
                    f"Timeout: {self._inference_timeout_s} s. {error}".rstrip()
                ) from error
            # PyTriton's blocking HTTP client reports a lost connection so, and retry loops know it.
            lost = isinstance(error, OSError) and not self._is_asyncio
            kind = PyTritonClientTimeoutError if lost else PyTritonClientInferenceServerError
            raise kind(f"Error occurred during inference request. Message: {error}") from error
