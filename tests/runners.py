"""Runs a model on any target: natively where this machine can, and under emulation otherwise."""

import functools
import os
import platform
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from filelock import FileLock

import ingot
from programs import CHECKOUT, call

X86_FLAGS = {"x86-64": "sse2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
TARGETS = [*X86_FLAGS, "linux-arm64", "linux-armv7-hard"]
X86_FLAGS["x86-64-v4-vnni"] = "avx512_vnni"  # It differs only in integer products.

# By toolchain file. The CPUs have no more than the targets promise: a Cortex-A9 cannot divide.
EMULATORS = {
    "linux-arm64": ("qemu-aarch64", "/usr/aarch64-linux-gnu", "cortex-a53"),
    "linux-armv7-hard": ("qemu-arm", "/usr/arm-linux-gnueabihf", "cortex-a9"),
    "linux-armv7-soft": ("qemu-arm", "/usr/arm-linux-gnueabi", "cortex-a9"),
}


def runs_natively(target):
    if platform.machine() != "x86_64":
        return target == "linux-arm64"
    return X86_FLAGS.get(target) in Path("/proc/cpuinfo").read_text().split()


@functools.cache
def cross_build(toolchain):
    """The folder that holds bin/ingot-run and lib/libingot_runtime.so."""
    build = CHECKOUT / "build" / toolchain
    with FileLock(build.with_suffix(".lock")):
        file = CHECKOUT / "cmake" / "toolchains" / f"{toolchain}.cmake"
        flags = ["-G", "Ninja", "--toolchain", file, "-DINGOT_WERROR=ON"]
        call("cmake", "--fresh", "-S", CHECKOUT, "-B", build, *flags)
        call("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))
    return build / "ingot"


def emulated_command(toolchain, cpu=None):
    qemu, libraries, least_cpu = EMULATORS[toolchain]
    program = cross_build(toolchain) / "bin" / "ingot-run"
    return [qemu, "-L", libraries, "-cpu", cpu or least_cpu, program]


def run_by_command(command, path, inputs):
    """`command` is some ingot-run. Its files go beside `path`."""
    arguments = []
    for index, (name, array) in enumerate(inputs.items()):
        np.save(path.parent / f"input{index}", array)
        arguments += ["--input", f"{name}=input{index}.npy"]
    call(*command, path, *arguments, "-o", "out", cwd=path.parent)
    return {unquote(each.stem): np.load(each) for each in (path.parent / "out").iterdir()}


def runner_for(source, target, tmp_path_factory):
    """A function from a dict of inputs to a dict of outputs."""
    executable = ingot.compile(source, target=target, cache=False)
    if runs_natively(target):
        return executable.run
    if platform.machine() != "x86_64":
        pytest.skip("other processors are emulated only from x86-64")
    path = tmp_path_factory.mktemp("emulated") / "m.ingot"
    executable.save(path)
    if target in EMULATORS:
        return functools.partial(run_by_command, emulated_command(target), path)
    import avx512_emulator  # Its package is installed on x86-64 only.

    return functools.partial(avx512_emulator.run, path)
