"""The wheel, in a minimal Debian that has no LLVM, gRPC or compiler."""

import re
import shutil
import sys
import zipfile
from functools import partial

import debian_tree
import numpy as np
import pytest
from packages import (
    assert_outside_project_works,
    assert_right,
    assert_serves_the_examples,
    package,
    save_examples,
)

import serving
from programs import PACKAGE, call

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    leftover = PACKAGE / "bin/leftover"
    leftover.touch()
    try:
        (built,) = package("wheel", tmp_path_factory.mktemp("dist"))
    finally:
        leftover.unlink()
    return built


@pytest.fixture(scope="module")
def home(wheel, tmp_path_factory):
    """Has the examples, and a venv that was made inside the tree."""
    folder = tmp_path_factory.mktemp("home")
    save_examples(folder)
    call(sys.executable, "-m", "pip", "download", wheel, "--dest", folder / "wheels")
    run = partial(call, *debian_tree.entering(debian_tree.bootstrap(), folder))
    run("python3", "-m", "venv", "venv")
    run("pip", "install", "--no-index", "--find-links", "wheels", "ingot-ml")
    return folder


@pytest.fixture(scope="module")
def enter(home):
    return debian_tree.entering(debian_tree.bootstrap(), home)


@pytest.fixture(scope="module")
def run(enter):
    return lambda *command: call(*enter, *command).stdout


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    """The package, outside the tree."""
    site = tmp_path_factory.mktemp("site")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel)
    return site / "ingot"


def test_is_repaired_and_under_100_mb(wheel):
    assert "-manylinux_" in wheel.name
    assert wheel.stat().st_size < 100_000_000


def test_holds_no_development_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"ingot/bin/ingot-compile", "ingot/py.typed", "ingot/_native.pyi"} <= set(names)
    assert [name for name in names if re.search(r"leftover|__pycache__|\.a$|_test$", name)] == []


def test_holds_the_licences_of_its_libraries(installed):
    (folder,) = installed.parent.glob("ingot_ml-*.dist-info/licenses/bundled")
    assert "LLVM Exceptions" in (folder / "libllvm19").read_text()
    assert {"Apache-2.0", "libcli11-dev", "nanobind"} <= {file.name for file in folder.iterdir()}


def test_still_looks_for_nvidias_wheels(installed):
    assert (
        "$ORIGIN/../../nvidia/cudnn/lib"
        in call("readelf", "-d", installed / "lib/libingot.so").stdout
    )


def test_the_tree_has_no_toolchain_and_the_wheel_brings_only_numpy(run):
    packages = run("dpkg-query", "--show", "--showformat=${Package}\n").split()
    assert "python3" in packages
    unwanted = re.compile(r"llvm|lld|grpc|protobuf|clang|binutils|^(gcc|g\+\+)(-\d+)?$")
    assert list(filter(unwanted.search, packages)) == []
    assert re.findall(r"^[\w-]+", run("pip", "freeze"), re.MULTILINE) == ["ingot-ml", "numpy"]


def test_has_one_version(wheel, run):
    version = wheel.name.split("-")[1]
    assert run("python", "-c", "import ingot; print(ingot.__version__)").strip() == version
    assert version in run("ingot", "--version").split()


def test_python_compiles_caches_and_serves(run, home):
    script = """
import ingot, ingot.backend_utils, ingot.deploy, ingot.pytriton, numpy as np
inputs = {"features": np.load("features.npy")}
np.save("direct.npy", ingot.compile("mlp.onnx", cache="c").run(inputs)["probabilities"])
assert ingot.compile("mlp.onnx", cache="c").from_cache
with ingot.Server(http_port=0, grpc_port=0, metrics_port=0) as server:
    server.add("mlp", "mlp.onnx")
    np.save("served.npy", server.infer("mlp", inputs)["probabilities"])
"""
    run("python", "-c", script)
    assert_right(np.load(home / "direct.npy"), home)
    assert_right(np.load(home / "served.npy"), home)


@pytest.mark.parametrize("runner", [["ingot", "run"], ["ingot-run"]], ids=" ".join)
def test_commands_compile_and_run(runner, run, home):
    shutil.rmtree(home / "out", ignore_errors=True)
    run("ingot", "compile", "mlp.onnx", "-o", "mlp.ingot", "--no-cache")
    run(*runner, "mlp.ingot", "--input", "features=features.npy", "-o", "out")
    assert_right(np.load(home / "out/probabilities.npy"), home)


def test_command_serves_compiled_and_python_models(enter, home, protocol):
    with serving.serve("mlp.onnx", "models", program=[*enter, "ingot", "serve"]) as server:
        assert_serves_the_examples(server, protocol, home)


def test_shares_a_process_with_other_copies_of_its_libraries(installed, tmp_path):
    save_examples(tmp_path)
    script = f"""
import sys; sys.path.insert(0, {str(installed.parent)!r})
import grpc, onnx, onnxruntime, ssl, ingot, numpy as np
from triton_clients import Protocol
assert ingot.__path__ == [{str(installed)!r}]
with ingot.Server(http_port=0, grpc_port=0, metrics_port=0) as server:
    server.add("mlp", onnx.load("mlp.onnx"))
    protocol = Protocol("grpc")
    client = protocol.module.InferenceServerClient(f"127.0.0.1:{{server.grpc_port}}")
    result = client.infer("mlp", protocol.inputs(features=np.load("features.npy")))
np.save("shared.npy", result.as_numpy("probabilities"))
"""
    call(sys.executable, "-c", f"import sys; sys.path += {sys.path!r}\n{script}", cwd=tmp_path)
    assert_right(np.load(tmp_path / "shared.npy"), tmp_path)


def test_is_a_prefix_for_cmake(installed, tmp_path):
    assert_outside_project_works(installed, tmp_path)
