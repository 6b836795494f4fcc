"""Runs a model on any target: natively where this machine can, and under emulation otherwise."""

import functools
import os
import platform
from pathlib import Path

import numpy as np
import pytest

import ingot
from programs import CHECKOUT, call

X86_FLAGS = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
TARGETS = [*X86_FLAGS, "linux-arm64"]
X86_FLAGS["x86-64-v4-vnni"] = "avx512_vnni"  # It differs only in integer products.


def runs_natively(target):
    if platform.machine() != "x86_64":
        return target == "linux-arm64"
    return X86_FLAGS.get(target) in Path("/proc/cpuinfo").read_text().split()


@functools.cache
def arm64_command(build):
    """Cross-compiles ingot-run, and returns the command that runs it."""
    settings = {
        "INGOT_RUNTIME_ONLY": "ON",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_C_COMPILER": "aarch64-linux-gnu-gcc",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
    }
    flags = [f"-D{name}={value}" for name, value in settings.items()]
    call("cmake", "-S", CHECKOUT, "-B", build, "-G", "Ninja", *flags)
    call("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", build / "ingot/bin/ingot-run"]


def run_by_command(command, path, inputs):
    """`command` is some ingot-run. Its files go beside `path`."""
    arguments = []
    for name, array in inputs.items():
        np.save(path.parent / name, array)
        arguments += ["--input", f"{name}={name}.npy"]
    call(*command, path, *arguments, "-o", "out", cwd=path.parent)
    return {each.stem: np.load(each) for each in (path.parent / "out").iterdir()}


def runner_for(source, target, tmp_path_factory):
    """A function from a dict of inputs to a dict of outputs."""
    executable = ingot.compile(source, target=target, cache=False)
    if runs_natively(target):
        return executable.run
    if platform.machine() != "x86_64":
        pytest.skip("other processors are emulated only from x86-64")
    path = tmp_path_factory.mktemp("emulated") / "m.ingot"
    executable.save(path)
    if target == "linux-arm64":
        command = arm64_command(tmp_path_factory.getbasetemp() / "arm64")
        return functools.partial(run_by_command, command, path)
    import avx512_emulator  # Its package is installed on x86-64 only.

    return functools.partial(avx512_emulator.run, path)
