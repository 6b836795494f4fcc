import os
from collections.abc import Callable, Mapping
from typing import Any, final

from numpy.typing import ArrayLike, NDArray

from ingot._tensor_spec import TensorSpec

__version__: str

@final
class Executable:
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...
    def report(self) -> dict[str, Any]: ...
    @property
    def inputs(self) -> list[TensorSpec]: ...
    @property
    def outputs(self) -> list[TensorSpec]: ...
    @property
    def from_cache(self) -> bool: ...

@final
class Anchor:
    def __init__(self, type: str, /) -> None: ...
    @staticmethod
    def every(n: int, /) -> Anchor: ...

@final
class DataFlow:
    def __init__(self, batches_per_step: int, anchors: dict[str, Anchor], /) -> None: ...

@final
class InferenceSession:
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
    ) -> None: ...
    def prepare(self) -> None: ...
    def compile_and_export(self, path: str, /) -> None: ...
    def load_executable(self, path: str, /) -> None: ...
    @property
    def from_cache(self) -> bool: ...
    def report(self) -> str: ...
    def init_anchor_arrays(self) -> dict[str, NDArray[Any]]: ...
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
) -> Executable: ...
def load(path: str, threads: int, verify: bool, /) -> Executable: ...
