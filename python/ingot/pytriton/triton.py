"""Triton and RemoteTriton, each around an ingot.Server."""

import atexit
import functools
import logging
import os
import re
import signal
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import ingot
from ingot._lifecycle import stop_signals_caught
from ingot.pytriton import _context
from ingot.pytriton._settings import (
    DEFAULT_PROTECTED_ENDPOINTS,
    VALID_TRITON_ENDPOINTS,
    TritonConfig,
    TritonLifecyclePolicy,
    TritonSecurityConfig,
    server_flags,
)
from ingot.pytriton.client import ModelClient
from ingot.pytriton.client._connection import ModelState, finish, network_errors
from ingot.pytriton.client.utils import TritonUrl
from ingot.pytriton.constants import DEFAULT_TRITON_STARTUP_TIMEOUT_S, TRITON_ACCESS_HEADER
from ingot.pytriton.exceptions import (
    PyTritonInvalidOperationError,
    PyTritonUnrecoverableError,
    PyTritonValidationError,
)
from ingot.pytriton.model_config import ModelConfig, Tensor
from ingot.pytriton.proxy.types import Request

__all__ = [
    "DEFAULT_PROTECTED_ENDPOINTS",
    "TRITON_ACCESS_HEADER",
    "VALID_TRITON_ENDPOINTS",
    "DefaultTritonLifecyclePolicy",
    "RemoteTriton",
    "Triton",
    "TritonBase",
    "TritonConfig",
    "TritonLifecyclePolicy",
    "TritonSecurityConfig",
    "VertextAILifecyclePolicy",
]

DefaultTritonLifecyclePolicy = TritonLifecyclePolicy()
VertextAILifecyclePolicy = TritonLifecyclePolicy(False, True)  # PyTriton's spelling.

_Function = Callable[..., Any]
_Folder = str | os.PathLike[str]
_Self = TypeVar("_Self", bound="TritonBase")
_logger = logging.getLogger("ingot")
_UNLOAD_TIMEOUT_S = 30.0
_DRAIN_TIMEOUT_S = 2.0
_POLL_INTERVAL_S = 0.05


def _with_pytriton_requests(function: _Function) -> _Function:
    """PyTriton's requests have another method, and their arrays are always writable."""

    def convert(request: ingot.Request) -> Request:
        converted = Request(**vars(request))
        converted.data = {
            name: array if array.flags.writeable else array.copy()
            for name, array in request.data.items()
        }
        return converted

    @functools.wraps(function, updated=())
    def call(requests: list[ingot.Request]) -> Any:
        return function([convert(request) for request in requests])

    vars(call)["_ingot_as_pytriton"] = True
    return call


def _log_unrecoverable(error: BaseException) -> None:
    """PyTriton's `serve` returns then, where Ingot's raises."""
    _logger.error("The server has stopped after an unrecoverable error: %s", error)


def _spec(place: str, tensor: Tensor, config: ModelConfig) -> ingot.TensorSpec:
    # An ingot.TensorSpec has the same fields, but its shape would gain a second batch axis.
    if not isinstance(tensor, Tensor) or isinstance(tensor.shape, str | int):
        raise PyTritonValidationError(
            f'{place} is {tensor!r}: expected a Tensor(shape=(-1,), dtype=np.float32, name="x")'
        )
    shape = (-1, *tensor.shape) if config.batching else tuple(tensor.shape)
    return ingot.TensorSpec(tensor.name or None, tensor.dtype, shape, bool(tensor.optional))


def _specs(place: str, tensors: Sequence[Tensor], config: ModelConfig) -> list[ingot.TensorSpec]:
    if not isinstance(tensors, Collection):
        raise PyTritonValidationError(f"{place} is {tensors!r}: expected a list of Tensor")
    return [_spec(f"{place}[{index}]", tensor, config) for index, tensor in enumerate(tensors)]


class TritonBase:
    def __init__(self, server: ingot.Server, *, connects_on_entry: bool) -> None:
        self._server = server
        self._connects_on_entry = connects_on_entry
        self._configs: _context.Entries = {}
        self._bound: list[tuple[str, int]] = []

    def __enter__(self: _Self) -> _Self:
        if self._connects_on_entry:
            self.connect()
        return self

    def __exit__(self, *details: Any) -> None:
        self._disconnect()
        self._server.__exit__(*details)

    def bind(
        self,
        model_name: str,
        infer_func: _Function | Sequence[_Function],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        model_version: int = 1,
        config: ModelConfig | None = None,
        strict: bool = False,
        trace_config: list[str] | None = None,
    ) -> None:
        """As ingot.Server.bind, but the tensors' shapes leave the batch axis out."""
        if not re.fullmatch(r"[a-zA-Z0-9._-]+", model_name):
            raise PyTritonValidationError(
                f"the model name {model_name!r} must be made of letters, digits, '.', '_' and '-'"
            )
        functions = [infer_func] if callable(infer_func) else infer_func
        if not (isinstance(functions, Sequence) and functions and all(map(callable, functions))):
            raise PyTritonValidationError(
                f"model '{model_name}': infer_func must be a callable or a list of them"
            )
        # Clients write a version as a string.
        version = int(model_version) if isinstance(model_version, str) else model_version
        if (model_name, version) in self._bound:
            raise PyTritonInvalidOperationError(
                f"model '{model_name}' is bound twice as version {model_version}"
            )
        if trace_config:
            warnings.warn(
                "bind's trace_config has no effect, as Ingot has no OpenTelemetry. "
                "TritonConfig.trace_config can trace to a file",
                stacklevel=2,
            )
        config = ModelConfig() if config is None else config
        if not isinstance(config, ModelConfig):
            raise PyTritonValidationError(
                f"model '{model_name}': config is {config!r}: expected a ModelConfig"
            )
        served = [_with_pytriton_requests(function) for function in functions]
        self._server.bind(
            model_name,
            served,
            inputs=_specs(f"model '{model_name}': inputs", inputs, config),
            outputs=_specs(f"model '{model_name}': outputs", outputs, config),
            version=version,
            config=config,
            strict=strict,
        )
        self._bound.append((model_name, version))
        _context.register(ingot.model_of(served[0]), functions, [*inputs, *outputs], self._configs)
        self._publish(model_name)

    def connect(self) -> None:
        """Returns once the models that are bound are ready."""
        self._server.start()

    def serve(self, monitoring_period_s: float = 10.0) -> None:
        """Connects, and stops on Ctrl-C, SIGTERM, `stop()` or a PyTritonUnrecoverableError.

        It notices each at once, so `monitoring_period_s` is always met.
        """
        try:
            self._server.serve()
        except PyTritonUnrecoverableError as error:
            _log_unrecoverable(error)

    def stop(self) -> bool:
        """Returns whether it was running."""
        was_alive = self.is_alive()
        self._disconnect()
        self._server.stop()
        return was_alive

    def is_alive(self) -> bool:
        return self._server.is_alive()

    def is_connected(self) -> bool:
        return self.is_alive()

    def _publish(self, model_name: str) -> None:
        """Tells another server of a model that has been bound."""

    def _disconnect(self) -> None:
        """Withdraws the models from another server."""


class Triton(TritonBase):
    """A server in this process. Unlike PyTriton's, it listens on loopback unless told otherwise.

    `ingot_flags` holds keywords of ingot.Server for which TritonConfig has no field.
    """

    def __init__(
        self,
        *,
        config: TritonConfig | None = None,
        workspace: _Folder | None = None,
        triton_lifecycle_policy: TritonLifecyclePolicy | None = None,
        security_config: TritonSecurityConfig | None = None,
        ingot_flags: Mapping[str, Any] | None = None,
    ) -> None:
        policy = triton_lifecycle_policy or DefaultTritonLifecyclePolicy
        if policy.local_model_store:
            warnings.warn(
                "local_model_store has no effect: bound models have no files", stacklevel=2
            )
        self._security = security_config or TritonSecurityConfig()
        flags = server_flags(config, self._security, ingot_flags)
        server = ingot.Server(workspace=workspace, **flags)
        super().__init__(server, connects_on_entry=policy.launch_triton_on_startup)

    def run(self) -> None:
        """Starts the server, and returns once the models that are bound are ready."""
        self.connect()

    def get_access_token(self) -> str | None:
        return self._security.access_token


class RemoteTriton(TritonBase):
    """Serves this process's functions through an Ingot server on the same machine.

    That server must be in explicit mode, as a Triton is, and run as the same user.
    """

    def __init__(
        self, url: str, workspace: _Folder | None = None, access_token: str | None = None
    ) -> None:
        self._client = functools.partial(
            ModelClient, TritonUrl.from_url(url).with_scheme, access_token=access_token
        )
        no_ports = dict.fromkeys(("allow_http", "allow_grpc", "allow_metrics"), False)
        super().__init__(ingot.Server(workspace=workspace, **no_ports), connects_on_entry=True)
        self._lock = threading.RLock()
        # The models that the other server has loaded, or None unless connected.
        self._loaded: set[str] | None = None

    def connect(self) -> None:
        with self._lock:
            if self.is_connected():
                return
            with self._client("") as client:
                client.wait_for_server(DEFAULT_TRITON_STARTUP_TIMEOUT_S)
            super().connect()
            self._loaded = set()
            atexit.register(self.stop)
            try:
                for name in dict.fromkeys(name for name, _ in self._bound):
                    self._publish(name)
            except BaseException:
                self.stop()
                raise

    def serve(self, monitoring_period_s: float = 10.0) -> None:
        if self._loaded is None:
            self.connect()
        # Not the inner server's `serve`, which would stop it while its models are still in use.
        signals: list[int] = []
        try:
            with stop_signals_caught(signals.append):
                while not signals and self.is_alive() and threading.main_thread().is_alive():
                    time.sleep(_POLL_INTERVAL_S)
        finally:
            self.__exit__(KeyboardInterrupt if signal.SIGINT in signals else None)
        if (error := self._server._fatal) is not None:
            _log_unrecoverable(error)

    def is_connected(self) -> bool:
        return self._loaded is not None and self.is_alive()

    def _publish(self, model_name: str) -> None:
        with self._lock:
            if self._loaded is not None:
                config, files = self._server._exporting().files(model_name)
                with self._client(model_name) as client:
                    client.load_model(config, {f"file:{path}": files[path] for path in files})
                self._loaded.add(model_name)

    def _disconnect(self) -> None:
        with self._lock:
            loaded, self._loaded = self._loaded, None
            atexit.unregister(self.stop)
            for name in loaded or ():
                try:
                    self._unload(name)
                except network_errors() as error:
                    _logger.warning("model '%s' could not be unloaded: %s", name, error)

    def _unload(self, name: str) -> None:
        with self._client(name, init_timeout_s=_UNLOAD_TIMEOUT_S) as client:
            client.unload_model()
            # The requests that the other server has accepted are yet to come here.
            deadline = time.monotonic() + _DRAIN_TIMEOUT_S
            while finish(client._connection.model_state(name, None)) is ModelState.UNLOADING:
                if time.monotonic() > deadline:
                    break
                time.sleep(_POLL_INTERVAL_S)
