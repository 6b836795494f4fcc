import os
from collections.abc import Mapping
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
