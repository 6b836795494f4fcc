"""Keras models on TensorFlow. On PyTorch they are modules like any other."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from ingot._convert import screening
from ingot._convert.from_tensorflow import Function, declared_inputs, undeclared_inputs
from ingot._convert.source import Source
from ingot._errors import Error, InvalidArgument


def load(path: Path, alias: Path, allow_code: bool) -> object:
    """`alias` is the file under the extension that Keras expects of its kind."""
    try:
        return keras.saving.load_model(alias, compile=False, safe_mode=not allow_code)
    except Exception as error:
        if not allow_code and "safe_mode=False" in str(error):
            screening.refuse(path, "holds code, such as a Lambda layer's")
        if "No model config found" in str(error):
            raise InvalidArgument(
                f"'{path}' holds no Keras model. If save_weights wrote it, build the model, call "
                "its load_weights, and give it to `ingot.compile`"
            ) from error
        raise


def open_object(model: Any, example: object) -> Source | None:
    if not callable(model):
        return None
    if isinstance(model, keras.Layer) and keras.backend.backend() != "tensorflow":
        raise Error(
            f"Keras runs on {keras.backend.backend()} here, and Ingot converts it on TensorFlow. "
            "Save the model, and compile the file with KERAS_BACKEND=tensorflow",
            "unsupported",
        )
    if tensors := getattr(model, "inputs", None):
        structure = _input_structure(model)
        is_dict = isinstance(structure, Mapping) and len(structure) == len(tensors)
        names = sorted(structure) if is_dict else [tensor.name for tensor in tensors]
        inputs = declared_inputs(dict(zip(names, tensors, strict=True)), example)
    else:
        structure, names = _example_structure(example)
        inputs = undeclared_inputs(dict(zip(names, keras.tree.flatten(structure), strict=False)))

    def call(tensors: dict[str, Any]) -> Any:
        return model(keras.tree.pack_sequence_as(structure, [*tensors.values()]), training=False)

    source = Function(call, inputs, getattr(model, "output_names", None) or ())
    source.framework = "Keras"
    return source


def _input_structure(model: Any) -> Any:
    """A Sequential model has `inputs` as soon as it is built, but `input` only once called."""
    try:
        return model.input
    except (AttributeError, ValueError):
        return model.inputs[0] if len(model.inputs) == 1 else model.inputs


def _example_structure(example: object) -> tuple[Any, list[str]]:
    """For a subclassed model, whose one argument is a tensor, a list or a dict."""
    if example is None:
        return None, []
    if isinstance(example, tuple | list) and len(example) == 1:
        example = example[0]
    if isinstance(example, Mapping):
        if list(example) != ["input"]:
            return dict(example), sorted(example)
        example = example["input"]
    if isinstance(example, tuple | list):
        return list(example), [f"input_{position}" for position in range(len(example))]
    return example, ["input"]
