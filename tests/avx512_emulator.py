"""Runs an .ingot file's x86-64 code on the CPU core of Bochs, which unlike QEMU has AVX-512.

There is no operating system: this file stands in for the runtime of <ingot/abi.h>. Bochs keeps
its state in globals, so use it from one thread only.
"""

import math
import mmap
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import bochscpu
import bochscpu.cpu
import bochscpu.memory
import numpy as np
import onnx

# The registers that the operating system lets a program use.
XCR0_AVX = 0x07
XCR0_AVX512 = 0xE7

_PAGE = 4096
_MEMORY_BYTES = 1 << 30  # what one page directory maps
_STACK_BYTES = 1 << 18
_ALIGNMENT = 64
_PRESENT, _WRITABLE = 1, 2
_HLT = b"\xf4"
# KSHIFTRW or KSHIFTLW, then the byte that names its two registers, then the count.
_MASK_SHIFT_BY_15 = re.compile(rb"(\xc4\xe3\xf9[\x30\x32])([\xc0-\xff])\x0f")

# Kinds of section.
_CODE, _WEIGHTS, _STRINGS, _PROGRAMS, _TENSORS = 1, 2, 3, 6, 7
# In the order of ingot_math_function.
_MATH = (
    *(np.exp, np.expm1, np.log, np.log1p, np.frompyfunc(math.erf, 1, 1)),
    *(np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan),
    *(np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh),
    *(np.power, np.fmod),
)


class _Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    rank: int


class _Program(NamedTuple):
    code: bytes
    weights: bytes
    entry: int
    inputs: list[_Tensor]
    outputs: list[_Tensor]


def _read_main(file: bytes) -> _Program:
    """Of the first variant; see <ingot/format.h>."""
    count, table = struct.unpack("<12xIQ8x", file[-32:])
    sections = {
        kind: file[offset : offset + size]
        for kind, variant, offset, size in struct.iter_unpack("<IIQQ8x", file[table:][: 32 * count])
        if variant == 0
    }

    def string(offset: int) -> str:
        return sections[_STRINGS][offset:].partition(b"\0")[0].decode()

    tensors = [
        _Tensor(string(name), onnx.helper.tensor_dtype_to_np_dtype(dtype), rank)
        for name, dtype, rank in struct.iter_unpack("<III4x", sections[_TENSORS])
    ]
    entry, first, inputs, outputs = next(
        rest
        for name, variant, *rest in struct.iter_unpack("<IIQIII12x", sections[_PROGRAMS])
        if (string(name), variant) == ("main", 0)
    )
    own = tensors[first:][: inputs + outputs]
    return _Program(sections[_CODE], sections[_WEIGHTS], entry, own[:inputs], own[inputs:])


def _with_mask_shifts_split(code: bytes) -> bytes:
    """Bochs gives zero for a 16-bit mask shifted by 15 (bochs-emu/Bochs#844).

    Each such instruction becomes a jump to the end of the code, to shift by 14 and then by 1.
    """

    def jump(source: int, target: int) -> bytes:
        return struct.pack("<Bi", 0xE9, target - source - 5)

    patched = bytearray(code)
    for shift in _MASK_SHIFT_BY_15.finditer(code):
        opcode, [registers] = shift.groups()
        in_place = registers & ~7 | registers >> 3 & 7
        patched[shift.start() : shift.start() + 5] = jump(shift.start(), len(patched))
        patched += opcode + bytes([registers, 14]) + opcode + bytes([in_place, 1])
        patched += jump(len(patched), shift.end())
    return bytes(patched)


class _Memory:
    """Identity-mapped. Each block ends at an unmapped page, as closely as its alignment allows."""

    PAGE_TABLE_ROOT = 0

    def __init__(self) -> None:
        self._bytes = np.frombuffer(mmap.mmap(-1, _MEMORY_BYTES), np.uint8)
        # The three upper levels take a page each, and the last level's tables follow them.
        tables = self.view(0, np.uint64, (3 + 512, 512))
        links = np.arange(1, len(tables)) * _PAGE | _PRESENT | _WRITABLE
        tables[:2, 0], tables[2] = links[:2], links[2:]
        self._entries = tables[3:].reshape(-1)
        self._free_page = len(tables)

    def view(self, address: int, dtype: np.typing.DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
        return np.ndarray(shape, dtype, self._bytes, address)

    def words(self, address: int, count: int) -> list[int]:
        return self.view(address, np.int64, (count,)).tolist()

    def string(self, address: int) -> str:
        return self._bytes[address:][:_PAGE].tobytes().partition(b"\0")[0].decode()

    def allocate(self, size: int, alignment: int = _ALIGNMENT, flags: int = _WRITABLE) -> int:
        """Filled with NaNs, which show up in a result that reads what was never written."""
        first = self._free_page + 1
        end = first + math.ceil(size / _PAGE)
        if size < 0 or end > len(self._entries):
            raise MemoryError(f"no room for {size} bytes")
        self._free_page = end
        self._entries[first:end] = np.arange(first, end) * _PAGE | _PRESENT | flags
        self._bytes[first * _PAGE : end * _PAGE] = 0xFF
        return (end * _PAGE - size) // alignment * alignment

    def store(self, data: bytes, alignment: int = _ALIGNMENT, flags: int = 0) -> int:
        address = self.allocate(len(data), alignment, flags)
        self._bytes.data[address : address + len(data)] = data
        return address

    def store_words(self, words: list[int], flags: int = 0) -> int:
        return self.store(np.array(words, np.int64).tobytes(), 8, flags)

    @contextmanager
    def attached(self, session: bochscpu.Session) -> Iterator[None]:
        """Lends Bochs each page when it first asks for it."""
        lent = []

        def lend(address: int) -> None:
            page = address // _PAGE * _PAGE
            bochscpu.memory.page_insert(page, self._bytes.ctypes.data + page)
            lent.append(page)

        session.missing_page_handler = lend
        try:
            yield
        finally:
            for page in lent:
                bochscpu.memory.page_remove(page)


def _segment(selector: int, attributes: int) -> bochscpu.Segment:
    segment = bochscpu.Segment()
    segment.present, segment.selector, segment.attr = True, selector, attributes
    segment.limit = 0xFFFFFFFF
    return segment


def _long_mode(xcr0: int) -> bochscpu.State:
    state = bochscpu.State()
    bochscpu.cpu.set_long_mode(state)
    state.cr3 = _Memory.PAGE_TABLE_ROOT
    state.cr4 |= 1 << 9 | 1 << 10 | 1 << 18  # OSFXSR, OSXMMEXCPT, OSXSAVE
    state.xcr0 = xcr0
    state.mxcsr, state.mxcsr_mask = 0x1F80, 0xFFFF  # exceptions masked, as on Linux
    state.cs = _segment(0x08, 0xA09B)  # 64-bit code
    state.ss = state.ds = state.es = _segment(0x10, 0xC093)  # writable data
    return state


def _run_until_halt(session: bochscpu.Session, code: int) -> None:
    faults = []

    def on_exception(_session: bochscpu.Session, _cpu: int, vector: int, _error: int) -> None:
        cpu = session.cpu
        name = bochscpu.cpu.ExceptionType(vector).__name__
        faults.append(f"{name} at offset {cpu.rip - code:#x} of the code (CR2 = {cpu.cr2:#x})")
        session.stop()

    hook = bochscpu.Hook()
    hook.exception = on_exception
    hook.hlt = lambda *_: session.stop()
    session.run([hook])
    if faults:
        raise RuntimeError(faults[0])


def run(
    path: Path, inputs: dict[str, np.ndarray], xcr0: int = XCR0_AVX512
) -> dict[str, np.ndarray]:
    """Calls the program "main" with one worker. Raises if the call fails or the CPU faults."""
    program = _read_main(path.read_bytes())
    memory = _Memory()
    outputs = {}
    services = {}

    def parallel_for(*_: int) -> int:
        raise RuntimeError("parallel_for was called with one worker")

    def allocate(_call: int, size: int, *_: int) -> int:
        return memory.allocate(size)

    def release(*_: int) -> int:
        return 0

    def allocate_output(_call: int, index: int, dims: int, _: int) -> int:
        name, dtype, rank = program.outputs[index]
        shape = tuple(memory.words(dims, rank))
        address = memory.allocate(math.prod(shape) * dtype.itemsize, dtype.itemsize)
        outputs[name] = memory.view(address, dtype, shape)
        return address

    def fail(_call: int, status: int, template: int, values: int) -> int:
        text = memory.string(template)
        message = text % tuple(memory.words(values, text.replace("%%", "").count("%d")))
        raise RuntimeError(f"the call failed with status {status}: {message}")

    def apply_math(function: int, x: int, y: int, count: int) -> int:
        arguments = [memory.view(at, np.float64, (count,)) for at in (x, y)[: _MATH[function].nin]]
        with np.errstate(all="ignore"):
            arguments[0][:] = _MATH[function](*arguments)
        return 0

    # To the program, a service is a HLT instruction. So is the address that it returns to.
    def trap(service: Callable[..., int]) -> int:
        address = memory.store(_HLT, _PAGE)
        services[address] = service
        return address

    records = []
    for name, dtype, rank in program.inputs:
        array = inputs[name]
        if (array.dtype, array.ndim) != (dtype, rank):
            raise ValueError(f"input '{name}': expected {dtype} of rank {rank}")
        data = memory.store(array.tobytes(), dtype.itemsize)
        records += [data, memory.store_words(list(array.shape)), 0]
    # The fields of ingot_abi_call that follow `size`.
    call = {
        "inputs": memory.store_words(records),
        "weights": memory.store(program.weights),
        "state": 0,
        "stream": 0,
        "cancel": memory.store_words([0]),
        "workers": 1,
        "status": 0,
        "parallel_for": trap(parallel_for),
        "arena": trap(allocate),
        "allocate": trap(allocate),
        "release": trap(release),
        "allocate_output": trap(allocate_output),
        "fail": trap(fail),
        "profile": 0,
        "math": trap(apply_math),
    }
    code = memory.store(_with_mask_shifts_split(program.code), _PAGE)
    finish = memory.store(_HLT, _PAGE)

    state = _long_mode(xcr0)
    state.rip = code + program.entry
    state.rdi = memory.store_words([8 * (1 + len(call)), *call.values()], _WRITABLE)
    state.rsp = memory.allocate(_STACK_BYTES) + _STACK_BYTES - 8
    memory.view(state.rsp, np.int64, ())[...] = finish

    session = bochscpu.Session()
    cpu = session.cpu
    with memory.attached(session):
        cpu.state = state
        while True:
            _run_until_halt(session, code)
            halted_at = cpu.rip - len(_HLT)
            if halted_at == finish:
                break
            cpu.rax = services[halted_at](cpu.rdi, cpu.rsi, cpu.rdx, cpu.rcx)
            [cpu.rip] = memory.words(cpu.rsp, 1)
            cpu.rsp += 8
    return {tensor.name: outputs[tensor.name].copy() for tensor in program.outputs}
