"""Clients of one model, on Ingot or on Triton. They need tritonclient once one is made."""

from ingot.pytriton.client import exceptions, utils
from ingot.pytriton.client.client import (
    AsyncioDecoupledModelClient,
    AsyncioModelClient,
    DecoupledModelClient,
    FuturesModelClient,
    ModelClient,
)

__all__ = [
    "AsyncioDecoupledModelClient",
    "AsyncioModelClient",
    "DecoupledModelClient",
    "FuturesModelClient",
    "ModelClient",
    "exceptions",
    "utils",
]
