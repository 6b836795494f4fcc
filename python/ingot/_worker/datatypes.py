"""The types of elements, by each of their names, and the packing of BYTES."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
else:
    Array = np.ndarray  # It takes no subscript before NumPy 1.22.

# By the protocol's name, in the order of Triton's numbers, which start at 1.
_SCALARS: dict[str, type] = {
    "BOOL": np.bool_,
    "UINT8": np.uint8,
    "UINT16": np.uint16,
    "UINT32": np.uint32,
    "UINT64": np.uint64,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "INT64": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
    "FP64": np.float64,
    "BYTES": np.object_,
}
NUMBERS = {name: number for number, name in enumerate([*_SCALARS, "BF16"], start=1)}
DATATYPES: dict[np.dtype[Any], str] = {
    np.dtype(scalar): name for name, scalar in _SCALARS.items() if name != "BYTES"
}
# NumPy has no BF16, so a tensor holds the bits.
DTYPES = {name: dtype for dtype, name in DATATYPES.items()} | {"BF16": np.dtype(np.uint16)}

TRITON_STRING_TO_NUMPY = {
    f"TYPE_{name.replace('BYTES', 'STRING')}": scalar for name, scalar in _SCALARS.items()
} | {"TYPE_BOOL": bool}

_LENGTH = struct.Struct("<I")


def triton_string_to_numpy(triton_type_string: str) -> type:
    """The NumPy type for a configuration's `data_type`, such as "TYPE_FP32"."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    """The NumPy type for what `Tensor.triton_dtype` returns, if there is one."""
    return next((scalar for name, scalar in _SCALARS.items() if NUMBERS[name] == data_type), None)


def numpy_to_triton_type(data_type: Any) -> int | None:
    """Triton's number for a NumPy type, if there is one."""
    if data_type == np.bytes_:
        return NUMBERS["BYTES"]
    return next((NUMBERS[name] for name, scalar in _SCALARS.items() if data_type == scalar), None)


def elements_as_bytes(array: Array) -> list[bytes]:
    """In row-major order. An element that is not binary becomes its text, in UTF-8."""
    return [
        bytes(element)
        if isinstance(element, (bytes, bytearray, memoryview))
        else str(element).encode()
        for element in array.ravel().tolist()
    ]


def pack_bytes(elements: Iterable[bytes]) -> bytes:
    length = _LENGTH.pack
    return b"".join([part for element in elements for part in (length(len(element)), element)])


def serialize_byte_tensor(input_tensor: Array) -> bytes | tuple[()] | None:
    """Each element after its 32-bit length; () for no elements, and None for numbers."""
    if input_tensor.size == 0:
        return ()
    if input_tensor.dtype.kind not in "OS":
        return None
    return pack_bytes(elements_as_bytes(input_tensor))


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    """Undoes `serialize_byte_tensor`, giving a flat array of `bytes` objects."""
    elements: list[bytes] = []
    if len(encoded_tensor):
        packed = memoryview(encoded_tensor).cast("B")
        length_at, end, size = _LENGTH.unpack_from, 0, len(packed)
        while end < size:
            start = end + _LENGTH.size
            if start > size or (end := start + length_at(packed, end)[0]) > size:
                raise ValueError(f"the data ends within element {len(elements)}")
            elements.append(packed[start:end].tobytes())
    return np.array(elements, dtype=np.object_)
