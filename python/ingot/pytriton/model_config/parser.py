"""Reads Triton's JSON. Over gRPC it lacks the fields that are zero, and int64 values are text."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ingot._model_config import _DATA_TYPES
from ingot.pytriton._tritonclient import library
from ingot.pytriton.exceptions import PyTritonModelConfigError
from ingot.pytriton.model_config.common import (
    DeviceKind,
    DynamicBatcher,
    ModelWarmup,
    QueuePolicy,
    TimeoutAction,
    WarmupInput,
)
from ingot.pytriton.model_config.triton_model_config import (
    ResponseCache,
    TensorSpec,
    TritonModelConfig,
)

_Json = Mapping[str, Any]
_NUMPY_NAMES = {triton: numpy for numpy, triton in _DATA_TYPES.items()} | {"TYPE_STRING": "bytes"}


def _dtype(name: str, tensor: _Json) -> Any:
    data_type = tensor.get("data_type")
    if data_type not in _NUMPY_NAMES:
        raise PyTritonModelConfigError(f"tensor '{name}' has the unknown data_type {data_type!r}")
    if data_type == "TYPE_BF16":
        return importlib.import_module("ml_dtypes").bfloat16  # It comes with tritonclient.
    return np.dtype(_NUMPY_NAMES[data_type]).type


def _shape(tensor: _Json) -> tuple[int, ...]:
    return tuple(int(size) for size in tensor.get("dims", ()))


def _tensor(tensor: _Json) -> TensorSpec:
    if not (name := tensor.get("name")):
        raise PyTritonModelConfigError(f"the tensor {tensor} has no name")
    return TensorSpec(name, _shape(tensor), _dtype(name, tensor), tensor.get("optional", False))


def _queue_policy(policy: _Json) -> QueuePolicy:
    return QueuePolicy(
        TimeoutAction(policy.get("timeout_action", "REJECT")),
        int(policy.get("default_timeout_microseconds", 0)),
        policy.get("allow_timeout_override", False),
        int(policy.get("max_queue_size", 0)),
    )


def _batcher(batcher: _Json) -> DynamicBatcher:
    default = batcher.get("default_queue_policy")
    by_level = batcher.get("priority_queue_policy", {})
    return DynamicBatcher(
        int(batcher.get("max_queue_delay_microseconds", 0)),
        batcher.get("preferred_batch_size"),
        batcher.get("preserve_ordering", False),
        int(batcher.get("priority_levels", 0)),
        int(batcher.get("default_priority_level", 0)),
        _queue_policy(default) if default else None,
        {int(level): _queue_policy(policy) for level, policy in by_level.items()} or None,
    )


def _warmup(sample: _Json) -> ModelWarmup:
    inputs = {
        name: WarmupInput(
            _dtype(name, given),
            _shape(given),
            given.get("zero_data", False),
            given.get("random_data", False),
            given.get("input_data_file"),
        )
        for name, given in sample.get("inputs", {}).items()
    }
    return ModelWarmup(
        sample.get("name", ""), sample.get("batch_size", 0), inputs, sample.get("count", 0)
    )


class ModelConfigParser:
    @classmethod
    def from_dict(cls, model_config_dict: _Json) -> TritonModelConfig:
        get = model_config_dict.get
        batcher, cache = get("dynamic_batching"), get("response_cache")
        return TritonModelConfig(
            model_name=model_config_dict["name"],
            max_batch_size=get("max_batch_size", 0),
            batching=get("max_batch_size", 0) > 0,
            batcher=None if batcher is None else _batcher(batcher),
            instance_group={
                DeviceKind(group.get("kind", "KIND_AUTO")): group.get("count")
                for group in get("instance_group", ())
            },
            decoupled=get("model_transaction_policy", {}).get("decoupled", False),
            backend_parameters={
                name: value.get("string_value", "") for name, value in get("parameters", {}).items()
            },
            inputs=[_tensor(tensor) for tensor in get("input", ())] or None,
            outputs=[_tensor(tensor) for tensor in get("output", ())] or None,
            response_cache=ResponseCache(cache["enable"]) if cache else None,
            model_warmup=[_warmup(sample) for sample in get("model_warmup", ())] or None,
        )

    @classmethod
    def from_file(cls, *, config_path: Path) -> TritonModelConfig:
        """Reads a config.pbtxt, with tritonclient's schema."""
        config = library("grpc.model_config_pb2").ModelConfig()
        text = Path(config_path).read_text(encoding="utf-8-sig")
        importlib.import_module("google.protobuf.text_format").Parse(text, config)
        to_dict = importlib.import_module("google.protobuf.json_format").MessageToDict
        return cls.from_dict(to_dict(config, preserving_proto_field_name=True))
