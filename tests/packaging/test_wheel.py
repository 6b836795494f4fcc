"""A wheel, installed outside the checkout, with neither the checkout nor a toolchain in reach."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
import tritonclient.http as triton

from models import callers, miniatures, reference

pytestmark = pytest.mark.full

INPUTS = {"features": np.random.default_rng(0).standard_normal((3, 64), np.float32)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, pytestconfig):
    root = pytestconfig.rootpath
    folder = tmp_path_factory.mktemp("dist")
    command = [sys.executable, "-m", "pip", "wheel", root, "--wheel-dir", folder, "--no-deps"]
    # With the development build's packages, depth, compilers and flags, ccache has every object.
    command += ["--no-build-isolation", "--check-build-dependencies"]
    command += ["--config-settings", "build-dir=build/wheel"]
    cache = (root / "build/dev/CMakeCache.txt").read_text()
    for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "INGOT_WERROR"):
        value = re.search(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[1]
        command += ["--config-settings", f"cmake.define.{name}={value}"]

    leftover = root / "python/ingot/bin/leftover"
    leftover.touch()
    try:
        subprocess.run(command, check=True)
    finally:
        leftover.unlink()
    (built,) = folder.glob("ingot_ml-*.whl")
    return built


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "a venv"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/python", "-m", "pip", "install", wheel], check=True)
    return folder


@pytest.fixture
def user(venv, tmp_path):
    """Popen's arguments for a user who has the model and nothing else."""
    onnx.save(miniatures.mlp(), tmp_path / "mlp.onnx")
    np.save(tmp_path / "features.npy", INPUTS["features"])
    env = {"PATH": str(venv / "bin"), "HOME": str(tmp_path)}
    return {"cwd": tmp_path, "env": env, "text": True}


def assert_right(probabilities, folder):
    expected = reference.run(reference.session(folder / "mlp.onnx", threads=1), INPUTS)
    reference.assert_matches({"probabilities": probabilities}, expected)


def test_holds_no_development_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "ingot/bin/ingot-compile" in names
    assert [name for name in names if re.search(r"leftover|__pycache__|\.a$|_test$", name)] == []


def test_brings_only_numpy(user):
    frozen = subprocess.check_output(["python", "-m", "pip", "freeze"], **user)
    assert set(re.findall(r"^[\w-]+", frozen, re.MULTILINE)) == {"ingot-ml", "numpy"}


def test_has_one_version(wheel, user):
    version = wheel.name.split("-")[1]
    script = "import ingot; print(ingot.__version__)"
    assert subprocess.check_output(["python", "-c", script], **user).strip() == version
    assert version in subprocess.check_output(["ingot", "--version"], **user).split()


def test_python_compiles_and_runs(user, tmp_path, pytestconfig):
    script = """
import ingot, numpy as np
outputs = ingot.compile("mlp.onnx").run({"features": np.load("features.npy")})
np.save("probabilities.npy", outputs["probabilities"])
print(open("/proc/self/maps").read())
"""
    mapped = subprocess.check_output(["python", "-c", script], **user)
    assert_right(np.load(tmp_path / "probabilities.npy"), tmp_path)
    assert "libingot" in mapped
    assert f"{pytestconfig.rootpath}/" not in mapped


@pytest.mark.parametrize("runner", [["ingot", "run"], ["ingot-run"]], ids=" ".join)
def test_commands_compile_and_run(runner, user, tmp_path):
    subprocess.run(["ingot", "compile", "mlp.onnx", "-o", "mlp.ingot"], check=True, **user)
    arguments = ["mlp.ingot", "--input", "features=features.npy", "-o", "out"]
    subprocess.run(runner + arguments, check=True, **user)
    assert_right(np.load(tmp_path / "out/probabilities.npy"), tmp_path)


def test_command_serves(user, tmp_path):
    command = ["ingot", "serve", "mlp.onnx", "--http-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **user) as server:
        try:
            ready = (re.search(r"http://(127\.0\.0\.1:\d+)", line) for line in server.stderr)
            with triton.InferenceServerClient(next(filter(None, ready))[1]) as client:
                assert_right(callers.infer(client, "mlp", INPUTS)["probabilities"], tmp_path)
        finally:
            server.terminate()
    assert server.returncode == 0
