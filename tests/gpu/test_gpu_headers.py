"""What src/runtime/cuda/*_api.h declares by hand, against NVIDIA's headers and libraries."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from environments import python_of
from programs import CHECKOUT, call

TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


class Api(NamedTuple):
    ours: str
    namespace: str
    header: str
    library: str

    def text(self):
        return (CHECKOUT / "src/runtime/cuda" / self.ours).read_text()

    def functions(self):
        """Each symbol, with its result and parameters."""
        text = self.text().replace("\\\n", " ")
        found = re.findall(r"  X\(\w+, (\w+), ([^)]*)\)", text)
        assert len(found) == text.count("  X(") > 0
        return {symbol: [part.strip() for part in types.split(",")] for symbol, types in found}


DRIVER = Api("driver_api.h", "cuda", "cuda.h", "libcuda.so")
BLAS = Api("blas_api.h", "blas", "cublasLt.h", "libcublasLt.so")
DNN = Api("dnn_api.h", "dnn", "cudnn.h", "libcudnn.so")
each_api = pytest.mark.parametrize("api", [DRIVER, BLAS, DNN], ids=lambda api: api.header)

# Our name of each field, and NVIDIA's.
FIELDS = {
    "IpcHandle": {"bytes": "reserved"},
    "Algorithm": {"data": "data"},
    "Suggestion": {
        "algorithm": "algo",
        "workspace_bytes": "workspaceSize",
        "status": "state",
        "waves": "wavesCount",
        "reserved": "reserved",
    },
}


@pytest.fixture(scope="module")
def roots(request):
    """The folders that have NVIDIA's include/ and lib/ or lib64/."""
    if all((TOOLKIT / "include" / api.header).exists() for api in (DRIVER, BLAS, DNN)):
        return [TOOLKIT]
    if not request.config.getoption("full"):
        pytest.skip(f"{TOOLKIT} lacks CUDA's or cuDNN's headers; --full installs NVIDIA's wheels")
    return list(python_of("cuda").parents[1].glob("lib/python3*/site-packages/nvidia/*"))


def constant_claims(api):
    found = re.findall(r"^constexpr \S+ (\w+) = \w+; +// (\w+)$", api.text(), re.MULTILINE)
    assert len(found) == api.text().count("constexpr"), "a constant does not name NVIDIA's"
    return [f"{api.namespace}::{ours} == static_cast<long>({theirs})" for ours, theirs in found]


def struct_claims(api):
    found = re.findall(r"^struct (\w+) \{ +// (\w+)$", api.text(), re.MULTILINE)
    assert len(found) == api.text().count("struct "), "a struct does not name NVIDIA's"
    for name, theirs in found:
        ours = f"{api.namespace}::{name}"
        yield f"sizeof({ours}) == sizeof({theirs}) && alignof({ours}) == alignof({theirs})"
        for our_field, their_field in FIELDS[name].items():
            yield f"offsetof({ours}, {our_field}) == offsetof({theirs}, {their_field})"
            yield f"sizeof({ours}::{our_field}) == sizeof({theirs}::{their_field})"


def signature_claim(symbol, result, *parameters):
    return f"same_signature(static_cast<{result} (*)({', '.join(parameters)})>(nullptr), {symbol})"


def check(api, claims, roots, status=0):
    lines = [
        # With this, cuda.h declares each symbol under its own name, and renames none by macro.
        "#define __CUDA_API_VERSION_INTERNAL" if api == DRIVER else "",
        f"#include <{api.header}>",
        '#include "tests/gpu/same_signature.h"',
        f'#include "src/runtime/cuda/{api.ours}"',
        "using namespace ingot::runtime;",
        "using namespace ingot::runtime::cuda;",
        *(f'static_assert({claim}, "{claim}");' for claim in claims),
    ]
    folders = [f"-I{CHECKOUT}", *(f"-isystem{root}/include" for root in roots)]
    command = ["g++", "-std=c++20", "-fsyntax-only", "-w", *folders, "-xc++", "-"]
    return call(*command, input="\n".join(lines), status=status).stderr


@each_api
def test_the_declarations_match_nvidias(api, roots):
    functions = api.functions()
    if api == DRIVER:
        functions["cuIpcOpenMemHandle_v2"] = functions["cuIpcOpenMemHandle"]  # Where there is one.
    signatures = [signature_claim(symbol, *types) for symbol, types in functions.items()]
    check(api, [*constant_claims(api), *struct_claims(api), *signatures], roots)


def test_wrong_declarations_are_noticed(roots):
    wrong = [
        signature_claim("cuMemAlloc_v2", "int", "void**"),
        signature_claim("cuMemAlloc_v2", "int", "void**", "int"),
        signature_claim("cuMemAlloc_v2", "int", "void**", "void*"),
        signature_claim("cuMemAlloc", "int", "void**", "std::size_t"),  # It is the 32-bit one.
        signature_claim("cuDeviceGetCount", "int", "std::size_t*"),
        signature_claim("cuEventElapsedTime", "int", "int*", "void*", "void*"),
    ]
    errors = check(DRIVER, wrong, roots, status=1)
    assert re.findall(r"static assertion failed: (.*)", errors) == wrong


def test_nvidias_libraries_export_the_symbols(roots):
    for api in (DRIVER, BLAS, DNN):
        patterns = (f"lib*/{api.library}*", f"lib*/stubs/{api.library}")
        found = [file for root in roots for pattern in patterns for file in root.glob(pattern)]
        if api == DRIVER and not found:
            continue  # Only the toolkit has a stub of the driver.
        exported = call("nm", "--dynamic", "--defined-only", found[0]).stdout
        assert set(api.functions()) <= set(re.findall(r" T (\w+)", exported))


def test_nvidias_cudnn_accepts_the_graphs_of_convolutions(roots):
    folders = [str(folder) for root in roots for folder in root.glob("lib*")]
    program = CHECKOUT / "build" / "dev" / "tests" / "gpu" / "convolution-graphs"
    lines = call(program, env={"LD_LIBRARY_PATH": os.pathsep.join(folders)}).stdout.splitlines()
    assert lines[:36] == ["ok"] * 36
    assert ["CUDNN_STATUS_BAD_PARAM" in line for line in lines[36:]] == [True] * 6
