"""Code for other processors, run by ingot-run under QEMU."""

import os
import platform

import numpy as np
import onnx
import pytest

import ingot
from models import miniatures, reference
from programs import CHECKOUT, INGOT_RUN, call

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64")


@pytest.fixture(scope="module")
def arm64_run(tmp_path_factory):
    build = tmp_path_factory.mktemp("arm64")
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


def inputs_for(name):
    random = np.random.default_rng(0)
    if name == "mlp":
        return {"features": random.normal(size=(7, 64)).astype(np.float32)}
    if name == "bert":
        return {
            "input_ids": random.integers(miniatures.VOCABULARY, size=(2, 13)),
            "attention_mask": (np.arange(13) < [[13], [6]]).astype(np.int64),
            "token_type_ids": np.zeros((2, 13), np.int64),
        }
    return {"pixel_values": random.normal(size=(1, 3, 45, 45)).astype(np.float32)}


def check(runner, name, target, folder):
    onnx.save(getattr(miniatures, name)(), folder / "m.onnx")
    ingot.compile(folder / "m.onnx", target=target).save(folder / "m.ingot")
    inputs = inputs_for(name)
    for key, array in inputs.items():
        np.save(folder / key, array)
    files = [f"{key}={key}.npy" for key in inputs]
    call(*runner, "m.ingot", "--input", *files, "-o", "out", cwd=folder)
    actual = {path.stem: np.load(path) for path in (folder / "out").iterdir()}
    reference.assert_matches(actual, reference.run(reference.session(folder / "m.onnx", 1), inputs))


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "bert"])
def test_neon_matches_onnx_runtime(arm64_run, name, tmp_path):
    check(arm64_run, name, "linux-arm64", tmp_path)


def test_an_old_processor_picks_its_variant_or_names_what_it_lacks(tmp_path):
    nehalem = ["qemu-x86_64", "-cpu", "Nehalem", INGOT_RUN]
    check(nehalem, "mlp", ["x86-64-v4", "x86-64-v3", "x86-64-v2"], tmp_path)
    ingot.compile(miniatures.mlp(), target="x86-64-v3").save(tmp_path / "m.ingot")
    message = call(*nehalem, tmp_path / "m.ingot", status=1).stderr
    assert "avx2" in message
    assert "--target x86-64-v2" in message
