from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ingot._errors import DecoratorError
from ingot._model_config import is_bytes
from ingot._request import Array


class ConstantPadder:
    """A `pad_fn` that extends every axis but the first at its end, to the largest size given.

    Numbers are padded with `pad_value`, and strings with empty ones.
    """

    __module__ = "ingot"

    def __init__(self, pad_value: Any = 0) -> None:
        self.pad_value = pad_value

    def __call__(self, batches_list: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        padded: list[dict[str, Array]] = [{} for _ in batches_list]
        for name in dict.fromkeys(name for batch in batches_list for name in batch):
            arrays = {i: batch[name] for i, batch in enumerate(batches_list) if name in batch}
            shape, dtype = _common_layout(name, list(arrays.values()))
            filler = b"" if is_bytes(dtype) else self.pad_value
            for index, array in arrays.items():
                padded[index][name] = np.full((len(array), *shape), filler, dtype)
                padded[index][name][tuple(map(slice, array.shape))] = array
        return padded


def _common_layout(name: str, arrays: Sequence[Array]) -> tuple[list[int], np.dtype[Any]]:
    """The shape of a row, and the dtype, that hold any of the arrays."""
    kinds = {array.dtype.kind if is_bytes(array.dtype) else array.dtype.name for array in arrays}
    if len(kinds) > 1 or len({array.ndim for array in arrays}) > 1:
        given = ", ".join(f"{array.dtype} {array.shape}" for array in arrays)
        raise DecoratorError(
            f"ConstantPadder needs the same dtype and rank in each '{name}', but got {given}"
        )
    shape = [max(sizes) for sizes in zip(*(array.shape[1:] for array in arrays), strict=True)]
    return shape, max((array.dtype for array in arrays), key=lambda dtype: dtype.itemsize)
