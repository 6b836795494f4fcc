"""The configuration of a model that a program binds or adds, and Triton's JSON for it."""

import dataclasses
import enum
import json
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ingot._errors import BadParameterError, ValidationError
from ingot._tensor_spec import TensorSpec

_Json = dict[str, Any]


class TimeoutAction(enum.Enum):
    """What happens to a request that has waited for too long."""

    REJECT = "REJECT"
    DELAY = "DELAY"


@dataclasses.dataclass
class QueuePolicy:
    """How long requests may wait, and how many rows. Zero is no limit."""

    timeout_action: TimeoutAction = TimeoutAction.REJECT
    default_timeout_microseconds: int = 0
    allow_timeout_override: bool = False
    max_queue_size: int = 0


@dataclasses.dataclass
class DynamicBatcher:
    """How requests are joined. By default a batch is whatever waits when an instance is free."""

    max_queue_delay_microseconds: int = 0
    preferred_batch_size: Sequence[int] | None = None
    preserve_ordering: bool = False
    priority_levels: int = 0
    default_priority_level: int = 0
    default_queue_policy: QueuePolicy | None = None
    priority_queue_policy: Mapping[int, QueuePolicy] | None = None


@dataclasses.dataclass
class WarmupInput:
    """One input of a warm-up sample. `shape` is that of one row."""

    dtype: "np.typing.DTypeLike"
    shape: Sequence[int]
    zero_data: bool | None = False
    random_data: bool | None = False
    input_data_file: str | None = None


@dataclasses.dataclass
class ModelWarmup:
    """A batch that each instance runs `count` times before the model is ready."""

    name: str
    batch_size: int
    inputs: Mapping[str, WarmupInput]
    count: int = 1


@dataclasses.dataclass
class ModelConfig:
    """How a model is scheduled.

    With `batching`, the leading axis of every tensor counts rows, and neither a request nor a
    batch has more than `max_batch_size` of them. With a `batcher` of None no requests are joined.
    """

    batching: bool = True
    max_batch_size: int = 4
    batcher: DynamicBatcher | None = dataclasses.field(default_factory=DynamicBatcher)
    response_cache: bool = False
    decoupled: bool = False
    model_warmup: Sequence[ModelWarmup] | None = None


for _public in (TimeoutAction, QueuePolicy, DynamicBatcher, WarmupInput, ModelWarmup, ModelConfig):
    _public.__module__ = "ingot"

_DATA_TYPES = {
    "bool": "TYPE_BOOL",
    "bfloat16": "TYPE_BF16",
    **{f"float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"TYPE_INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"TYPE_UINT{bits}" for bits in (8, 16, 32, 64)},
}
_INT32_MAX = 2**31 - 1
_INT64_MAX = 2**63 - 1


def is_bytes(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OSUT"


def is_free(size: int | str) -> bool:
    return isinstance(size, str) or size == -1


def _data_type(place: str, dtype: "np.typing.DTypeLike") -> str:
    dtype = np.dtype(dtype)
    if is_bytes(dtype):
        return "TYPE_STRING"
    if dtype.name not in _DATA_TYPES:
        raise BadParameterError(
            f"{place} has the dtype {dtype}: expected bool, bytes, or a type of integer or float"
        )
    return _DATA_TYPES[dtype.name]


def _integer(place: str, value: Any, least: int = 0, most: int = _INT64_MAX) -> int:
    """A float will do if it is whole, as in a delay of 1e5."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number: Any = value
        if least <= number <= most and number == int(number):
            return int(number)
    span = f"of {least} or more" if most == _INT64_MAX else f"from {least} to {most}"
    raise BadParameterError(f"{place} is {value!r}: expected an integer {span}")


def _expect(place: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise BadParameterError(f"{place} is {value!r}: expected a {kind.__name__}")


def _queue_policy(place: str, policy: QueuePolicy) -> _Json:
    _expect(place, policy, QueuePolicy)
    _expect(f"{place}.timeout_action", policy.timeout_action, TimeoutAction)
    return {
        "timeout_action": policy.timeout_action.value,
        "default_timeout_microseconds": _integer(
            f"{place}.default_timeout_microseconds", policy.default_timeout_microseconds
        ),
        "allow_timeout_override": bool(policy.allow_timeout_override),
        "max_queue_size": _integer(f"{place}.max_queue_size", policy.max_queue_size, 0, _INT32_MAX),
    }


def _priorities(place: str, batcher: DynamicBatcher) -> _Json:
    levels = _integer(f"{place}.priority_levels", batcher.priority_levels)
    if levels == 0:
        for field in ("default_priority_level", "priority_queue_policy"):
            if getattr(batcher, field):
                raise BadParameterError(f"{place}.{field} needs priority_levels")
        return {}
    policies = batcher.priority_queue_policy or {}
    _expect(f"{place}.priority_queue_policy", policies, Mapping)
    return {
        "priority_levels": levels,
        "default_priority_level": _integer(
            f"{place}.default_priority_level", batcher.default_priority_level, 1, levels
        ),
        "priority_queue_policy": {
            _integer(f"{place}.priority_queue_policy has a level that", level, 1, levels): (
                _queue_policy(f"{place}.priority_queue_policy[{level}]", policy)
            )
            for level, policy in policies.items()
        },
    }


def _dynamic_batching(place: str, batcher: DynamicBatcher, max_batch_size: int) -> _Json:
    _expect(place, batcher, DynamicBatcher)
    sizes = () if batcher.preferred_batch_size is None else batcher.preferred_batch_size
    if not np.iterable(sizes):
        raise BadParameterError(f"{place}.preferred_batch_size is {sizes!r}: expected a list")
    result = {
        "max_queue_delay_microseconds": _integer(
            f"{place}.max_queue_delay_microseconds", batcher.max_queue_delay_microseconds
        ),
        "preferred_batch_size": [
            _integer(f"{place}.preferred_batch_size[{index}]", size, 1, max_batch_size)
            for index, size in enumerate(sizes)
        ],
        "preserve_ordering": bool(batcher.preserve_ordering),
        **_priorities(place, batcher),
    }
    if batcher.default_queue_policy is not None:
        result["default_queue_policy"] = _queue_policy(
            f"{place}.default_queue_policy", batcher.default_queue_policy
        )
    return result


def _warmup_input(place: str, given: WarmupInput) -> _Json:
    _expect(place, given, WarmupInput)
    sources = {
        "zero_data": bool(given.zero_data),
        "random_data": bool(given.random_data),
        "input_data_file": str(given.input_data_file or ""),
    }
    source = {field: value for field, value in sources.items() if value}
    if len(source) != 1:
        raise BadParameterError(f"{place} needs exactly one of {', '.join(sources)}")
    return {
        "data_type": _data_type(place, given.dtype),
        "dims": [_integer(f"{place}.shape[{axis}]", size) for axis, size in enumerate(given.shape)],
        **source,
    }


def _warmup(place: str, sample: ModelWarmup, max_batch_size: int) -> _Json:
    _expect(place, sample, ModelWarmup)
    _expect(f"{place}.inputs", sample.inputs, Mapping)
    return {
        "name": str(sample.name),
        "batch_size": _integer(f"{place}.batch_size", sample.batch_size, 1, max(max_batch_size, 1)),
        "count": _integer(f"{place}.count", sample.count, 0, _INT32_MAX),
        "inputs": {
            name: _warmup_input(f"{place}.inputs[{name!r}]", given)
            for name, given in sample.inputs.items()
        },
    }


def _scheduling(name: str, config: ModelConfig) -> _Json:
    place = f"model '{name}': config"
    _expect(place, config, ModelConfig)
    size = 0
    result: _Json = {}
    if config.batching:
        size = _integer(f"{place}.max_batch_size", config.max_batch_size, 1, _INT32_MAX)
        if config.batcher is not None:
            result["dynamic_batching"] = _dynamic_batching(f"{place}.batcher", config.batcher, size)
    elif config.batcher not in (None, DynamicBatcher()):
        warnings.warn(f"{place}.batcher has no effect with batching=False", stacklevel=4)
    elif config.max_batch_size not in (0, 1, ModelConfig.max_batch_size):
        warnings.warn(f"{place}.max_batch_size has no effect with batching=False", stacklevel=4)
    if config.response_cache and config.decoupled:
        raise BadParameterError(f"{place} cannot have both response_cache and decoupled")
    if config.response_cache:
        result["response_cache"] = {"enable": True}
    if config.decoupled:
        result["model_transaction_policy"] = {"decoupled": True}
    if config.model_warmup:
        _expect(f"{place}.model_warmup", config.model_warmup, Sequence)
        result["model_warmup"] = [
            _warmup(f"{place}.model_warmup[{index}]", sample, size)
            for index, sample in enumerate(config.model_warmup)
        ]
    return {"name": name, "max_batch_size": size, **result}


def _tensor(place: str, spec: TensorSpec, batching: bool) -> _Json:
    dims = [
        -1 if is_free(size) else _integer(f"{place}: axis {axis}, unless it is -1,", size, 1)
        for axis, size in enumerate(spec.shape)
    ]
    if batching and dims[:1] != [-1]:
        raise BadParameterError(
            f"{place} has the shape {spec.shape}, but the leading axis of a model that batches is "
            f"free. Write {(-1, *spec.shape)}, or pass config=ModelConfig(batching=False)"
        )
    result: _Json = {"name": spec.name, "data_type": _data_type(place, spec.dtype)}
    result["dims"] = dims[1:] if batching else dims
    if spec.optional:
        result["optional"] = True
    return result


def _tensors(name: str, role: str, specs: Sequence[TensorSpec], batching: bool) -> list[_Json]:
    result: dict[str, _Json] = {}
    for spec in specs:
        place = f"model '{name}': {role} '{spec.name}'"
        if spec.name in result:
            raise ValidationError(f"{place} is listed twice")
        if spec.optional and role == "output":
            raise ValidationError(f"{place} is optional, which only an input can be")
        result[spec.name] = _tensor(place, spec, batching)
    return list(result.values())


def config_json(
    name: str,
    config: ModelConfig,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    instances: int,
) -> str:
    """The whole configuration of a bound function, whose tensors all have names."""
    return json.dumps(
        {
            **_scheduling(name, config),
            "backend": "python",
            "input": _tensors(name, "input", inputs, config.batching),
            "output": _tensors(name, "output", outputs, config.batching),
            "instance_group": [{"kind": "KIND_CPU", "count": instances}],
        }
    )


def partial_config_json(name: str, config: ModelConfig) -> str:
    """For a compiled model, from which the server takes the rest."""
    return json.dumps(_scheduling(name, config))
