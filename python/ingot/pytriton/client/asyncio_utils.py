"""Helpers that take one of tritonclient's asyncio clients."""

import math
from typing import Any

from ingot.pytriton.client._connection import Connection, ModelState
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig


async def asyncio_wait_for_server_ready(asyncio_client: Any, sleep_time_s: float) -> None:
    """Has no timeout, and asks every `sleep_time_s`."""
    await Connection(asyncio_client).wait_for_server(math.inf, sleep_time_s)


async def asyncio_wait_for_model_status_loaded(
    asyncio_client: Any, model_name: str, sleep_time_s: float, model_version: str | None = None
) -> None:
    """Has no timeout, and asks every `sleep_time_s`."""
    await Connection(asyncio_client).wait_for_model(
        model_name, model_version, math.inf, sleep_time_s
    )


async def asyncio_wait_for_model_ready(
    asyncio_client: Any, model_name: str, model_version: str | None = None, timeout_s: float = 60.0
) -> None:
    await Connection(asyncio_client).wait_for_model(model_name, model_version, timeout_s)


async def asyncio_get_model_config(
    client: Any, model_name: str, model_version: str | None = None, timeout_s: float = 60.0
) -> TritonModelConfig:
    return await Connection(client).model_config(model_name, model_version, timeout_s)


async def asyncio_get_model_state(
    client: Any, model_name: str, model_version: str | None = None
) -> ModelState:
    return await Connection(client).model_state(model_name, model_version)
