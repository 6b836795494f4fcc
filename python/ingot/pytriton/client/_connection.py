"""tritonclient's four clients (HTTP or gRPC, blocking or asyncio) behind one interface.

Logic that waits is written once, as coroutines. Over a blocking client they never suspend, so
`finish` runs them without an event loop.
"""

import asyncio
import enum
import importlib
import inspect
import sys
import time
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from ingot.pytriton._tritonclient import library
from ingot.pytriton.client._url import TritonUrl
from ingot.pytriton.client.exceptions import PyTritonClientTimeoutError
from ingot.pytriton.model_config.parser import ModelConfigParser
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

T = TypeVar("T")
Headers = Mapping[str, str | int | bool]

NETWORK_TIMEOUT_S = 60.0
MODEL_TIMEOUT_S = 300.0
_POLL_INTERVAL_S = 0.1
# What a call gets when less of a wait is left, so that a timeout of 0 still asks once.
_SHORTEST_CALL_S = 1.0


class ModelState(enum.Enum):
    LOADING = "LOADING"
    UNLOADING = "UNLOADING"
    UNAVAILABLE = "UNAVAILABLE"
    READY = "READY"


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise TypeError("this function takes a blocking client: see client.asyncio_utils")


def open_client(url: TritonUrl, timeout_s: float, *, asynchronous: bool = False) -> Any:
    """gRPC takes no timeout here, but one with each call."""
    options = {}
    if url.scheme == "http":
        names = ["conn_timeout"] if asynchronous else ["connection_timeout", "network_timeout"]
        options = dict.fromkeys(names, timeout_s)
    module = library(f"{url.scheme}.aio" if asynchronous else url.scheme)
    return module.InferenceServerClient(url.without_scheme, **options)


def network_errors() -> tuple[type[Exception], ...]:
    """What tritonclient raises when a server refuses, or is not there."""
    errors = (library("utils").InferenceServerException, OSError, asyncio.TimeoutError)
    # Its HTTP libraries have errors of their own for a connection that closes early.
    return (*errors, *_loaded("aiohttp", "ClientError"), *_loaded("http.client", "HTTPException"))


def _loaded(module: str, name: str) -> list[type[Exception]]:
    return [getattr(sys.modules[module], name)] if module in sys.modules else []


class Connection:
    def __init__(self, client: Any, headers: Headers | None = None) -> None:
        self.client = client
        self.headers = dict(headers or {})
        self._is_grpc = hasattr(client, "start_stream") or hasattr(client, "stream_infer")
        self._is_asyncio = inspect.iscoroutinefunction(client.infer)

    async def call(self, method: str, *args: Any, timeout_s: float | None, **kwargs: Any) -> Any:
        """Calls the client's method. None leaves the timeout to the client."""
        kwargs.setdefault("headers", self.headers or None)
        function = getattr(self.client, method)
        if self._is_grpc:
            answer = function(*args, client_timeout=timeout_s, **kwargs)
            return await answer if self._is_asyncio else answer
        if self._is_asyncio:
            return await asyncio.wait_for(function(*args, **kwargs), timeout_s)
        with importlib.import_module("gevent").Timeout(timeout_s, TimeoutError("timed out")):
            return function(*args, **kwargs)

    async def wait_for_server(self, timeout_s: float, interval_s: float = _POLL_INTERVAL_S) -> None:
        await self._poll("server", time.monotonic() + timeout_s, interval_s, "is_server_ready")

    async def wait_for_model(
        self, name: str, version: str | None, timeout_s: float, interval_s: float = _POLL_INTERVAL_S
    ) -> None:
        # Unlike PyTriton, not for the server too, which any other model can keep from being ready.
        what = f"model {name}/{version or '<latest>'}"
        deadline = time.monotonic() + timeout_s
        await self._poll(what, deadline, interval_s, "is_model_ready", name, version or "")

    async def model_config(
        self, name: str, version: str | None, timeout_s: float
    ) -> TritonModelConfig:
        await self.wait_for_model(name, version, timeout_s)
        config = await self._json("get_model_config", name, version or "")
        return ModelConfigParser.from_dict(config["config"] if self._is_grpc else config)

    async def model_state(self, name: str, version: str | None) -> ModelState:
        index = await self._json("get_model_repository_index")
        states = {
            int(line["version"]): ModelState(line.get("state") or "LOADING")
            for line in (index.get("models", []) if self._is_grpc else index)
            if line["name"] == name and line.get("version")
        }
        wanted = int(version) if version else max(states, default=0)
        return states.get(wanted, ModelState.UNAVAILABLE)

    async def _json(self, method: str, *args: str) -> Any:
        options = {"as_json": True} if self._is_grpc else {}
        return await self.call(method, *args, timeout_s=NETWORK_TIMEOUT_S, **options)

    async def _poll(
        self, what: str, deadline: float, interval_s: float, method: str, *args: str
    ) -> None:
        while True:
            failure = None
            try:
                left_s = max(deadline - time.monotonic(), _SHORTEST_CALL_S)
                if await self.call(method, *args, timeout_s=min(left_s, NETWORK_TIMEOUT_S)):
                    return
            except network_errors() as error:
                failure = error
            pause_s = min(interval_s, deadline - time.monotonic())
            if pause_s <= 0:
                cause = f" Last error: {failure!s}" if failure else ""
                message = f"Waiting for {what} to be ready timed out.{cause}"
                raise PyTritonClientTimeoutError(message) from failure
            if self._is_asyncio:
                await asyncio.sleep(pause_s)
            else:
                time.sleep(pause_s)
