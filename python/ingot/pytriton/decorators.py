"""Ingot's decorators, and PyTriton's means for writing others."""

from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from ingot._context import BoundModel, model_of
from ingot._decorators import (
    ConstantPadder,
    batch,
    fill_optionals,
    first_value,
    group_by_keys,
    group_by_values,
    pad_batch,
    sample,
)
from ingot._decorators.keywords import with_keyword
from ingot._decorators.rows import input_rows
from ingot._request import Array
from ingot.pytriton._context import ModelConfigDict, TritonContext, config_of, context_of
from ingot.pytriton.constants import TRITON_CONTEXT_FIELD_NAME
from ingot.pytriton.exceptions import PyTritonValidationError
from ingot.pytriton.model_config.triton_model_config import TritonModelConfig

__all__ = [
    "ConstantPadder",
    "InferenceRequest",
    "InferenceRequests",
    "InferenceResult",
    "InferenceResults",
    "InputNames",
    "ModelConfigDict",
    "TritonContext",
    "batch",
    "convert_output",
    "fill_optionals",
    "first_value",
    "get_inference_request_batch_size",
    "get_model_config",
    "get_triton_context",
    "group_by_keys",
    "group_by_values",
    "pad_batch",
    "sample",
    "triton_context",
]

InputNames = list[str]
InferenceRequest = InferenceResult = dict[str, Array]
InferenceRequests = InferenceResults = Sequence[dict[str, Array]]


def triton_context(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes a TritonContext as the keyword `triton_context`."""
    return with_keyword(function, TRITON_CONTEXT_FIELD_NAME, context_of)


def _model(wrapped: Any, instance: Any) -> BoundModel:
    if instance is not None and type(wrapped) is FunctionType:
        return model_of(MethodType(wrapped, instance))
    return model_of(instance if wrapped is None else wrapped)


def get_triton_context(wrapped: Any, instance: Any) -> TritonContext:
    """`wrapped` and `instance` are as wrapt passes them to a decorator."""
    return context_of(_model(wrapped, instance))


def get_model_config(wrapped: Any, instance: Any) -> TritonModelConfig:
    return config_of(_model(wrapped, instance))


def get_inference_request_batch_size(inference_request: Mapping[str, Array]) -> int:
    return input_rows("batch", inference_request, all_alike=False)


def convert_output(
    outputs: Mapping[str, Array] | Sequence[Array],
    wrapped: Any = None,
    instance: Any = None,
    model_config: TritonModelConfig | None = None,
) -> Mapping[str, Array]:
    """Gives a list or a tuple the names of the model's outputs."""
    if isinstance(outputs, Mapping):
        return outputs
    if not isinstance(outputs, list | tuple):
        raise PyTritonValidationError(f"expected a dict, a list or a tuple, got {type(outputs)}")
    config = model_config or get_model_config(wrapped, instance)
    names = [spec.name for spec in config.outputs or ()]
    if len(outputs) != len(names):
        raise PyTritonValidationError(
            f"got {len(outputs)} arrays, but model '{config.model_name}' has the outputs {names}"
        )
    return dict(zip(names, outputs, strict=True))
