"""Code for other processors, run by ingot-run under QEMU or, for AVX-512, on Bochs."""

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


@pytest.fixture(scope="module")
def bochs():
    # Imported late, because the package is installed on x86-64 only.
    import avx512_emulator

    return avx512_emulator


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "bert"])
def test_avx512_matches_onnx_runtime(bochs, name, tmp_path):
    onnx.save(getattr(miniatures, name)(), tmp_path / "m.onnx")
    ingot.compile(tmp_path / "m.onnx", target="x86-64-v4").save(tmp_path / "m.ingot")
    inputs = inputs_for(name)
    expected = reference.run(reference.session(tmp_path / "m.onnx", 1), inputs)
    reference.assert_matches(bochs.run(tmp_path / "m.ingot", inputs), expected)
    # The code would have passed just as well if it had kept to AVX2.
    with pytest.raises(RuntimeError, match="InvalidOpcode"):
        bochs.run(tmp_path / "m.ingot", inputs, xcr0=bochs.XCR0_AVX)


def test_avx512_refuses_an_index_out_of_range(bochs, tmp_path):
    ingot.compile(miniatures.bert(), target="x86-64-v4").save(tmp_path / "m.ingot")
    inputs = inputs_for("bert")
    inputs["input_ids"][1, 12] = 123456
    with pytest.raises(RuntimeError, match="status 1: .*123456"):
        bochs.run(tmp_path / "m.ingot", inputs)


def test_an_old_processor_picks_its_variant_or_names_what_it_lacks(tmp_path):
    nehalem = ["qemu-x86_64", "-cpu", "Nehalem", INGOT_RUN]
    check(nehalem, "mlp", ["x86-64-v4", "x86-64-v3", "x86-64-v2"], tmp_path)
    ingot.compile(miniatures.mlp(), target="x86-64-v3").save(tmp_path / "m.ingot")
    message = call(*nehalem, tmp_path / "m.ingot", status=1).stderr
    assert "avx2" in message
    assert "--target x86-64-v2" in message
