"""`cmake --install` and the runtime's archives, as outside C and C++ projects use them."""

import platform
import sys

import numpy as np
import pytest
from packages import (
    SQUARE,
    assert_outside_project_works,
    assert_serves_the_examples,
    build_outside_project,
    package,
    save_examples,
)

import ingot
import serving
from programs import CHECKOUT, call, parse_model
from runners import EMULATORS, run_by_command

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", CHECKOUT / "build/dev", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "déplacé ici")


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    return package("runtime", tmp_path_factory.mktemp("dist"))


def test_a_moved_prefix_serves_c_and_cpp_projects(prefix, tmp_path):
    assert {each.name for each in prefix.iterdir()} == {"bin", "include", "lib", "share"}
    assert_outside_project_works(prefix, tmp_path)


def test_the_installed_command_serves_python_models(prefix, protocol, tmp_path):
    save_examples(tmp_path)
    arguments = [tmp_path / "mlp.onnx", tmp_path / "models"]
    arguments.append(f"--backend-config=python,interpreter={sys.executable}")
    with serving.serve(*arguments, program=[prefix / "bin/ingot", "serve"]) as server:
        assert_serves_the_examples(server, protocol, tmp_path)


def test_the_installed_command_says_what_needs_the_wheel(prefix):
    assert "this needs Python" in call(prefix / "bin/ingot", "endpoint", "list", status=1).stderr


@pytest.mark.parametrize("toolchain", ["linux-x86_64", *EMULATORS])
def test_an_archive_runs_models_and_links_into_a_c_project(archives, toolchain, tmp_path):
    name = f"ingot-runtime-{ingot.__version__}-{toolchain}"
    (archive,) = (each for each in archives if each.name == f"{name}.tar.gz")
    call("tar", "--extract", "--file", archive, cwd=tmp_path)
    if toolchain in EMULATORS:
        qemu, libraries, cpu = EMULATORS[toolchain]
        emulator, target = [qemu, "-L", libraries, "-cpu", cpu], toolchain
    else:
        foreign = platform.machine() != "x86_64"
        emulator, target = ["qemu-x86_64", "-L", "/usr/x86_64-linux-gnu"] * foreign, "x86-64"
    model = tmp_path / "model.ingot"
    ingot.compile(parse_model(SQUARE), target=target).save(model)

    command = [*emulator, tmp_path / name / "bin/ingot-run"]
    assert run_by_command(command, model, {"x": np.float32([3, 4])})["y"].tolist() == [9, 16]
    file = CHECKOUT / f"cmake/toolchains/{toolchain}.cmake"
    build_outside_project(tmp_path / name, tmp_path / "b", "--toolchain", file, "-DRUNTIME_ONLY=ON")
    assert call(*emulator, tmp_path / "b/run", model).stdout == "1 4\n"
