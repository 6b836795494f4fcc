"""PyTriton defines its clients in this module, and some programs import them from here."""

from ingot.pytriton.client._asyncio import AsyncioDecoupledModelClient, AsyncioModelClient
from ingot.pytriton.client._base import DEFAULT_INFERENCE_TIMEOUT_S, BaseModelClient
from ingot.pytriton.client._blocking import DecoupledModelClient, ModelClient
from ingot.pytriton.client._futures import FuturesModelClient

__all__ = [
    "DEFAULT_INFERENCE_TIMEOUT_S",
    "AsyncioDecoupledModelClient",
    "AsyncioModelClient",
    "BaseModelClient",
    "DecoupledModelClient",
    "FuturesModelClient",
    "ModelClient",
]
