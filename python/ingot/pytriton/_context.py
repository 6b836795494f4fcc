"""Shows an ingot.BoundModel in the shape of PyTriton's context."""

import copy
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ingot._context import BoundModel, layers
from ingot._model_config import is_free
from ingot._tensor_spec import TensorSpec as WholeSpec
from ingot.pytriton.model_config.tensor import Tensor
from ingot.pytriton.model_config.triton_model_config import (
    DeviceKind,
    ResponseCache,
    TensorSpec,
    TritonModelConfig,
)

Function = Callable[..., Any]
Entries = dict[tuple[int, int], tuple[Function, TritonModelConfig]]


def _key(function: Function) -> tuple[int, int]:
    """The same whichever of a callable's decorators are around it."""
    *_, (innermost, instance) = (function, None), *layers(function)
    return id(innermost), id(instance)


class ModelConfigDict(MutableMapping[Function, TritonModelConfig]):
    def __init__(self) -> None:
        self._entries: ChainMap[tuple[int, int], tuple[Function, TritonModelConfig]] = ChainMap()

    def __getitem__(self, infer_callable: Function) -> TritonModelConfig:
        if (entry := self._entries.get(_key(infer_callable))) is None:
            raise KeyError(infer_callable)
        return entry[1]

    def __setitem__(self, infer_callable: Function, item: TritonModelConfig) -> None:
        self._entries[_key(infer_callable)] = infer_callable, item

    def __delitem__(self, infer_callable: Function) -> None:
        del self._entries[_key(infer_callable)]

    def __iter__(self) -> Iterator[Function]:
        return (function for function, _ in list(self._entries.values()))

    def __len__(self) -> int:
        return len(self._entries)


@dataclass
class TritonContext:
    model_configs: ModelConfigDict = field(default_factory=ModelConfigDict)


def _describe(model: BoundModel) -> TritonModelConfig:
    config = copy.deepcopy(model.config)

    def tensor(spec: WholeSpec) -> TensorSpec:
        shape = tuple(-1 if is_free(size) else int(size) for size in spec.shape)
        return TensorSpec(spec.name, shape[bool(config.batching) :], spec.dtype.type, spec.optional)

    return TritonModelConfig(
        model_name=model.name,
        model_version=model.version,
        max_batch_size=config.max_batch_size,
        batching=config.batching,
        batcher=config.batcher,
        instance_group={DeviceKind.KIND_CPU: len(model.callables)},
        decoupled=config.decoupled,
        inputs=[tensor(spec) for spec in model.inputs],
        outputs=[tensor(spec) for spec in model.outputs],
        response_cache=ResponseCache(enable=True) if config.response_cache else None,
    )


_views: weakref.WeakKeyDictionary[BoundModel, tuple[TritonModelConfig, TritonContext]] = (
    weakref.WeakKeyDictionary()
)


def _view(model: BoundModel) -> tuple[TritonModelConfig, TritonContext]:
    if (view := _views.get(model)) is None:
        config, context = _describe(model), TritonContext()
        for function in model.callables:
            context.model_configs[function] = config
        view = _views.setdefault(model, (config, context))
    return view


def config_of(model: BoundModel) -> TritonModelConfig:
    return _view(model)[0]


def context_of(model: BoundModel) -> TritonContext:
    return _view(model)[1]


def register(
    model: BoundModel, functions: Sequence[Function], tensors: Sequence[Tensor], entries: Entries
) -> None:
    """Shows the model's callables, and its inputs' and outputs' dtypes, as the program gave them.

    The models that share `entries` see each other's configurations, after their own.
    """
    config = config_of(model)
    for spec, tensor in zip(
        [*(config.inputs or ()), *(config.outputs or ())], tensors, strict=True
    ):
        spec.dtype = tensor.dtype
    own = {_key(function): (function, config) for function in functions}
    entries.update(own)
    context_of(model).model_configs._entries.maps = [own, entries]
