import enum
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, final, overload, type_check_only

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ingot._tensor_spec import TensorSpec

__version__: str

class Reduction(enum.Enum):
    mean = 0
    sum = 1
    none = 2

@final
class Builder:
    def __init__(self, opset: int, /) -> None: ...
    def input(self, name: str, dtype: np.dtype[Any], shape: list[int | str], /) -> str: ...
    def weight(self, name: str, value: ArrayLike) -> str: ...
    def op(
        self,
        type: str,
        inputs: list[str],
        attributes: dict[str, object],
        outputs: int | list[str] | None,
        name: str,
    ) -> list[str]: ...
    def l1_loss(self, x: str, y: str, scale: float, how: Reduction, name: str, /) -> str: ...
    def mse_loss(self, x: str, y: str, scale: float, how: Reduction, name: str, /) -> str: ...
    def cross_entropy_loss(
        self, x: str, y: str, scale: float, how: Reduction, name: str, /
    ) -> str: ...
    def output(
        self, name: str, dtype: np.dtype[Any] | None, shape: list[int | str] | None
    ) -> None: ...
    def model(self) -> bytes: ...

@final
class Stage:
    def __init__(self, builder: Builder, number: int, /) -> None: ...
    def close(self) -> None: ...

@type_check_only
class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

@final
class Tensor:
    @property
    def device(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def data_ptr(self) -> int: ...
    def numpy(self) -> NDArray[Any]: ...
    def to(self, device: str) -> Tensor: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def from_dlpack(x: object) -> Tensor: ...
def to_device(x: ArrayLike | _SupportsDLPack, device: str) -> Tensor: ...
def gpus() -> list[tuple[str, int, int]]: ...

@final
class Executable:
    @overload
    def run(
        self, inputs: Mapping[str, ArrayLike | _SupportsDLPack], *, output_device: Literal["cpu"]
    ) -> dict[str, NDArray[Any]]: ...
    # Arrays or Tensors, by where the inputs lie, which no type tells.
    @overload
    def run(
        self,
        inputs: Mapping[str, ArrayLike | _SupportsDLPack],
        *,
        output_device: str | None = None,
    ) -> dict[str, Any]: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...
    def report(self) -> dict[str, Any]: ...
    @property
    def inputs(self) -> list[TensorSpec]: ...
    @property
    def outputs(self) -> list[TensorSpec]: ...
    @property
    def labels(self) -> dict[str, list[int] | list[str]]: ...
    @property
    def deterministic(self) -> bool: ...
    @property
    def device(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def from_cache(self) -> bool: ...
    def _capsule(self) -> object: ...

@final
class Anchor:
    def __init__(self, type: str, /) -> None: ...
    @staticmethod
    def every(n: int, /) -> Anchor: ...

@final
class DataFlow:
    def __init__(self, batches_per_step: int, anchors: dict[str, Anchor], /) -> None: ...

@type_check_only
class _Session:
    def prepare(self) -> None: ...
    def compile_and_export(self, path: str, /) -> None: ...
    def load_executable(self, path: str, /) -> None: ...
    @property
    def from_cache(self) -> bool: ...
    def report(self) -> str: ...
    def init_anchor_arrays(self) -> dict[str, NDArray[Any]]: ...

@final
class InferenceSession(_Session):
    def __init__(
        self,
        model: str | bytes,
        data_flow: DataFlow,
        *,
        targets: list[str],
        dims: dict[str, int],
        shapes: dict[str, list[int]],
        options: dict[str, str],
        cache: bool,
        cache_dir: str | None,
        threads: int,
        profile_dir: str | None,
        device: str | None = None,
    ) -> None: ...
    def run_arrays(
        self, inputs: dict[str, ArrayLike], anchors: dict[str, NDArray[Any]], /
    ) -> None: ...
    def run_callbacks(
        self,
        input: Callable[[str, bool], ArrayLike | None],
        input_complete: Callable[[str], object],
        output: Callable[[str], NDArray[Any]],
        output_complete: Callable[[str], object],
        prefetch: bool,
        /,
    ) -> None: ...

@final
class SGD:
    def __init__(self, lr: float, momentum: float, weight_decay: float, /) -> None: ...

@final
class Adam:
    def __init__(
        self, lr: float, beta1: float, beta2: float, eps: float, weight_decay: float, /
    ) -> None: ...

@final
class AdamW:
    def __init__(
        self, lr: float, beta1: float, beta2: float, eps: float, weight_decay: float, /
    ) -> None: ...

def check_optimizer(optimizer: SGD | Adam | AdamW, /) -> None: ...

class Accumulation(enum.Enum):
    sum = 0
    mean = 1

class Recompute(enum.Enum):
    none = 0
    standard = 1
    pipeline = 2

class Program(enum.Enum):
    train = 0
    forward = 1

@final
class TrainingOptions:
    def __init__(
        self,
        *,
        loss: str,
        optimizer: SGD | Adam | AdamW,
        max_grad_norm: float | None,
        accumulation_factor: int,
        accumulation_reduction: Accumulation,
        pipelining: bool,
        stages: int | None,
        recompute: Recompute,
        trainable: list[str] | None,
        seed: int,
    ) -> None: ...

@final
class TrainingSession(_Session):
    def __init__(
        self,
        model: str | bytes,
        data_flow: DataFlow,
        training: TrainingOptions,
        *,
        targets: list[str],
        dims: dict[str, int],
        shapes: dict[str, list[int]],
        options: dict[str, str],
        cache: bool,
        cache_dir: str | None,
        threads: int,
        profile_dir: str | None,
        device: str | None = None,
    ) -> None: ...
    def run_arrays(
        self, inputs: dict[str, ArrayLike], anchors: dict[str, NDArray[Any]], program: Program, /
    ) -> None: ...
    def run_callbacks(
        self,
        input: Callable[[str, bool], ArrayLike | None],
        input_complete: Callable[[str], object],
        output: Callable[[str], NDArray[Any]],
        output_complete: Callable[[str], object],
        prefetch: bool,
        program: Program,
        /,
    ) -> None: ...
    @property
    def steps(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    def set_learning_rate(self, learning_rate: float, /) -> None: ...
    def read_weights(self) -> dict[str, NDArray[Any]]: ...
    def write_weights(self, weights: dict[str, ArrayLike], /) -> None: ...
    def save_checkpoint(self, path: str, /) -> None: ...
    def load_checkpoint(self, path: str, /) -> None: ...
    def save_model(self, path: str, outputs: list[str] | None) -> None: ...

def compile(
    model: str | bytes,
    *,
    targets: list[str],
    dims: dict[str, int],
    shapes: dict[str, list[int]],
    constants: dict[str, ArrayLike],
    options: dict[str, str],
    cache: bool,
    cache_dir: str | None,
    threads: int,
    device: str | None = None,
) -> Executable: ...
def describe_target(text: str, /) -> str: ...
def describe_targets() -> str: ...
def check_runs_on(path: str, target: str, /) -> None: ...
def flush_log() -> None: ...
def set_log_level(level: int, /) -> None: ...
def log_level() -> int: ...
def close_log() -> None: ...
def load(path: str, threads: int, verify: bool, device: str | None = None) -> Executable: ...
