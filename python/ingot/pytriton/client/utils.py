"""Helpers that take one of tritonclient's blocking clients."""

from typing import Any

from ingot.pytriton.client import _connection
from ingot.pytriton.client._connection import Connection, Headers, ModelState, finish
from ingot.pytriton.client._url import TritonUrl
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

__all__ = [
    "ModelState",
    "TritonUrl",
    "create_client_from_url",
    "get_model_config",
    "get_model_state",
    "wait_for_model_ready",
    "wait_for_server_ready",
]


def create_client_from_url(url: str, network_timeout_s: float | None = None) -> Any:
    timeout_s = _connection.NETWORK_TIMEOUT_S if network_timeout_s is None else network_timeout_s
    return _connection.open_client(TritonUrl.from_url(url), timeout_s)


def wait_for_server_ready(
    client: Any, timeout_s: float | None = None, headers: Headers | None = None
) -> None:
    timeout_s = _connection.NETWORK_TIMEOUT_S if timeout_s is None else timeout_s
    finish(Connection(client, headers).wait_for_server(timeout_s))


def wait_for_model_ready(
    client: Any,
    model_name: str,
    model_version: str | None = None,
    timeout_s: float | None = None,
    headers: Headers | None = None,
) -> None:
    timeout_s = _connection.MODEL_TIMEOUT_S if timeout_s is None else timeout_s
    finish(Connection(client, headers).wait_for_model(model_name, model_version, timeout_s))


def get_model_config(
    client: Any,
    model_name: str,
    model_version: str | None = None,
    timeout_s: float | None = None,
    headers: Headers | None = None,
) -> TritonModelConfig:
    """Waits for the model first."""
    timeout_s = _connection.MODEL_TIMEOUT_S if timeout_s is None else timeout_s
    return finish(Connection(client, headers).model_config(model_name, model_version, timeout_s))


def get_model_state(
    client: Any, model_name: str, model_version: str | None = None, headers: Headers | None = None
) -> ModelState:
    """Of the highest version, unless one is named."""
    return finish(Connection(client, headers).model_state(model_name, model_version))
