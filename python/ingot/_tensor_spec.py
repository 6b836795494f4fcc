from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, init=False)
class TensorSpec:
    """What a model takes or returns.

    `shape` is whole, batch axis included. A free dimension is its name, or -1 if it has none.
    The name may be None only for `Server.bind`, which then numbers the tensor.
    """

    name: str | Any
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    optional: bool

    def __init__(
        self,
        name: str | None,
        dtype: "np.typing.DTypeLike",
        shape: Iterable[int | str],
        optional: bool = False,
    ) -> None:
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", tuple(shape))
        object.__setattr__(self, "optional", optional)
