"""Reads `input_shape` and `compiler_options`, in each of the ways that Neo's users write them."""

import ast
import json
import logging
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot._arguments import as_switch
from ingot._builder import Builder
from ingot._compile import compile
from ingot._errors import InvalidArgument
from ingot._targets import Target, without_gpu_options

_logger = logging.getLogger("ingot")

# By the inputs' names, or by their positions. -1 is a free axis.
Shapes = dict[str, list[int]] | list[list[int]]

_TARGET_KEYS = {"mcpu": "mcpu", "mattr": "mattr", "android_platform": "ANDROID_PLATFORM"}
_GPU_KEYS = {"gpu_code": "gpu-code", "trt_ver": "trt-ver", "cuda_ver": "cuda-ver"}
# Those, and one that only the job's record keeps.
_NVIDIA_KEYS = (*_GPU_KEYS, "jetpack_version")
_DTYPES = ("float32", "int64", "float16", "float64", "int32", "uint8", "bool")
_DTYPE_ALIASES = {"float": "float32", "long": "int64"}


def _decoded(text: str) -> object:
    """JSON, or the same with single quotes, as Neo's guide writes it. Else the text itself."""
    text = text.removeprefix("\ufeff").strip()
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return text


def read_shapes(input_shape: object, framework: str) -> Shapes:
    value = _decoded(input_shape) if isinstance(input_shape, str) else input_shape
    if value is None:
        return {}
    if isinstance(value, Mapping) and all(isinstance(name, str) and name for name in value):
        return {name: _shape(name, shape) for name, shape in value.items()}
    if isinstance(value, list | tuple) and framework == "pytorch":
        return [_shape(position, shape) for position, shape in enumerate(value)]
    raise InvalidArgument(
        'input_shape: expected a shape for each name, as in {"data": [1, 3, 224, 224]}, or for '
        f"PyTorch a list of shapes, as in [[1, 3, 224, 224]]. Got {input_shape!r}"
    )


def _shape(key: str | int, shape: object) -> list[int]:
    problem = InvalidArgument(
        f"input_shape[{key!r}]: expected a list of positive sizes, with -1 for a free axis, "
        f"got {shape!r}"
    )
    if isinstance(shape, str | bytes | Mapping) or not isinstance(shape, Iterable):
        raise problem
    try:
        sizes = [-1 if size is None else operator.index(size) for size in shape]
    except TypeError:
        raise problem from None
    if not all(size == -1 or 0 < size < 2**63 for size in sizes):
        raise problem
    return sizes


@dataclass(frozen=True)
class CompilerOptions:
    """`compiler_options`, sorted by whom each is for."""

    # Neo's form for the record, or None if there are no options.
    text: str | None
    target: dict[str, Any]
    # For every input, or for some by name.
    dtype: str | dict[str, str] | None
    switches: dict[str, str]
    nvidia: list[str]
    neuron_flags: str | None

    @staticmethod
    def read(options: object, framework: str) -> "CompilerOptions":
        value = _decoded(options) if isinstance(options, str) else options
        if isinstance(value, str) and value.lstrip().startswith("-"):
            return CompilerOptions(json.dumps(value), {}, None, {}, [], value)
        if value is None:
            value = {}
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise InvalidArgument(f"compiler_options: expected a dict or its JSON, got {options!r}")

        target, dtype, switches, nvidia = {}, None, {}, []
        for key, setting in value.items():
            # Neo's own documents write both `gpu-code` and `gpu_code`, and `dtype` and `DTYPE`.
            plain = key.lower().replace("-", "_")
            if plain in _TARGET_KEYS:
                target[_TARGET_KEYS[plain]] = setting
            elif plain in _NVIDIA_KEYS:
                nvidia.append(key)
                if plain in _GPU_KEYS:
                    target[_GPU_KEYS[plain]] = setting
            elif plain == "dtype":
                dtype = _read_dtype(setting, framework)
            else:
                switches[key] = as_switch(setting)
        text = json.dumps(dict(value), default=str) if value else None
        return CompilerOptions(text, target, dtype, switches, nvidia, None)

    def check_accelerator(self, target: Target) -> None:
        """An accelerator's options belong with that accelerator."""
        for given, accelerators in (
            (", ".join(self.nvidia), ("NVIDIA",)),
            (self.neuron_flags, ("Inferentia", "Trainium")),
        ):
            if not given:
                continue
            if not any(name.lower() in str(target.accelerator).lower() for name in accelerators):
                raise InvalidArgument(
                    f"compiler_options: '{given}' is for {' or '.join(accelerators)}, which the "
                    f"target '{target.name}' does not have. Leave it out"
                )
        if self.neuron_flags:
            _logger.warning(
                "compiler_options: '%s' has no effect, since the model is compiled for the CPU",
                self.neuron_flags,
            )

    def check_switches(self, target: Target) -> None:
        """Only the compiler knows its switches, so it is asked with the smallest of models."""
        if not self.switches:
            return
        builder = Builder()
        builder.output(builder.op("Relu", builder.input("x", np.float32, [1])))
        # The job will give the target's warnings, so it is named only where it matters.
        name = "host" if without_gpu_options(self.switches) == self.switches else target.name
        try:
            compile(builder.model(), target=name, options=self.switches, cache=False)
        except InvalidArgument as error:
            raise InvalidArgument(
                f"compiler_options: {error}. Of Neo's options, Ingot takes mcpu, mattr, "
                "ANDROID_PLATFORM, dtype, gpu-code, trt-ver, cuda-ver and JETPACK_VERSION"
            ) from None


def _read_dtype(setting: object, framework: str) -> str | dict[str, str]:
    if framework != "pytorch":
        raise InvalidArgument(
            f"compiler_options: 'dtype' is for PyTorch. A model of {framework} declares its own"
        )
    if isinstance(setting, Mapping):
        return {str(name): _dtype_name(each) for name, each in setting.items()}
    return _dtype_name(setting)


def _dtype_name(setting: object) -> str:
    name = str(setting).lower().removeprefix("torch.")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in _DTYPES:
        raise InvalidArgument(
            f"compiler_options: 'dtype' is {setting!r}, and must be one of {', '.join(_DTYPES)}"
        )
    return name
