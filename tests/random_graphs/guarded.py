"""Runs an .ingot file through the C API, with each input and output against a guard page."""

import ctypes
import mmap
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_ssize_t, c_void_p

import numpy as np
from onnx import helper

import ingot
from programs import PACKAGE

_libc = ctypes.CDLL(None, use_errno=True)
_runtime = ctypes.CDLL(str(PACKAGE / "lib" / "libingot_runtime.so"))
_runtime.ingot_error_message.restype = c_char_p
_runtime.ingot_batching_obstacle.restype = c_char_p


class _Input(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("byte_size", c_size_t), ("dtype", c_int32), ("rank", c_int32)),
        *(("dims", ctypes.POINTER(c_int64)), ("device", c_ssize_t)),
    )


class _Output(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("capacity", c_size_t), ("device", c_ssize_t)),
        *(("byte_size", c_size_t), ("dtype", c_int32), ("rank", c_int32), ("dims", c_int64 * 16)),
    )


_Allocate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, ctypes.POINTER(_Output))


class _Options(ctypes.Structure):
    _fields_ = (
        *(("size", c_size_t), ("cancel", c_void_p), ("allocate_output", _Allocate)),
        *(("context", c_void_p), ("threads", c_ssize_t)),
    )


def guarded_array(dtype, shape, side):
    """An array with every bit set, and its address. `side` is as for INGOT_GUARD_PAGES."""
    page = mmap.PAGESIZE
    size = int(np.prod(shape)) * dtype.itemsize
    usable = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    memory[page:-page] = 0xFF
    for offset in (0, page + usable):
        if _libc.mprotect(c_void_p(memory.ctypes.data + offset), c_size_t(page), 0) != 0:
            raise OSError(ctypes.get_errno(), "mprotect")
    start = page if side == "before" else page + usable - size
    return memory[start : start + size].view(dtype).reshape(shape), memory.ctypes.data + start


def _check(status):
    if status != 0:
        raise ingot.Error(_runtime.ingot_error_message().decode())


class GuardedExecutable:
    """For a short-lived process: it is never closed."""

    def __init__(self, executable, path, side):
        executable.save(path)
        self._handle = c_void_p()
        _check(_runtime.ingot_open(bytes(path), None, ctypes.byref(self._handle)))
        self.inputs, self.outputs, self._side = executable.inputs, executable.outputs, side
        self.is_batchable = _runtime.ingot_batching_obstacle(self._handle) is None

    def place(self, value):
        array, address = guarded_array(value.dtype, value.shape, self._side)
        array[...] = value
        return array, address

    def run(self, values, threads=0):
        placed = [self.place(values[spec.name]) for spec in self.inputs]
        inputs = (_Input * len(placed))()
        for index, (array, address) in enumerate(placed):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            dims = (c_int64 * array.ndim)(*array.shape)
            inputs[index] = _Input(address, array.nbytes, dtype, array.ndim, dims)
        results = {}

        def allocate(_context, index, output):
            spec, shape = self.outputs[index], output[0].dims[: output[0].rank]
            results[spec.name], address = guarded_array(spec.dtype, shape, self._side)
            return address

        outputs = (_Output * len(self.outputs))()
        options = _Options(ctypes.sizeof(_Options), None, _Allocate(allocate), None, threads)
        counts = c_size_t(len(inputs)), c_size_t(len(outputs))
        _check(
            _runtime.ingot_run(
                self._handle, inputs, counts[0], outputs, counts[1], ctypes.byref(options)
            )
        )
        return results
