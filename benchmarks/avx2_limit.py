"""Holds a new process to AVX2. This module imports no library that would look at the CPU first."""

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIBRARY = Path(__file__).parents[1] / "build" / "dev" / "benchmarks" / "libhide-avx512.so"


class UnsupportedError(Exception):
    """The processor or the kernel cannot trap CPUID."""


def run(function: Callable[..., object], *arguments: object) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(_hide_avx512).result()
        child.submit(function, *arguments).result()


def _hide_avx512() -> None:
    if error := ctypes.CDLL(LIBRARY).hide_avx512():
        raise UnsupportedError(os.strerror(error))
    from numpy._core._multiarray_umath import __cpu_features__ as seen

    if seen["AVX512F"]:
        raise RuntimeError("NumPy still sees AVX-512, so the peers may too")
