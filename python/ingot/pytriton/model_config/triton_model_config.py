"""A model's configuration as the clients and the context give it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ingot.pytriton.model_config.common import DeviceKind, DynamicBatcher, ModelWarmup

__all__ = ["DeviceKind", "DynamicBatcher", "ResponseCache", "TensorSpec", "TritonModelConfig"]


@dataclass
class ResponseCache:
    enable: bool


@dataclass
class TensorSpec:
    """`shape` leaves the batch axis out."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    optional: bool | None = False


@dataclass
class TritonModelConfig:
    model_name: str
    model_version: int = 1
    max_batch_size: int = 4
    batching: bool = True
    batcher: DynamicBatcher | None = None
    instance_group: dict[DeviceKind, int | None] = field(default_factory=dict)
    decoupled: bool = False
    backend_parameters: dict[str, str] = field(default_factory=dict)
    inputs: Sequence[TensorSpec] | None = None
    outputs: Sequence[TensorSpec] | None = None
    response_cache: ResponseCache | None = None
    model_warmup: Sequence[ModelWarmup] | None = None

    @property
    def backend(self) -> str:
        return "python"
