"""Code for other processors, run by ingot-run under QEMU or, for AVX-512, on Bochs."""

import platform
from functools import partial

import numpy as np
import onnx
import pytest

import ingot
from models import miniatures, reference
from programs import INGOT_RUN, call
from runners import EMULATORS, run_by_command, runner_for

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64")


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


def check(run, name, folder):
    onnx.save(getattr(miniatures, name)(), folder / "m.onnx")
    inputs = inputs_for(name)
    reference.assert_matches(
        run(inputs), reference.run(reference.session(folder / "m.onnx", 1), inputs)
    )


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "bert"])
@pytest.mark.parametrize("target", EMULATORS)
def test_neon_matches_onnx_runtime(name, target, tmp_path, tmp_path_factory):
    check(runner_for(getattr(miniatures, name)(), target, tmp_path_factory), name, tmp_path)


@pytest.fixture(scope="module")
def bochs():
    # Imported late, because the package is installed on x86-64 only.
    import avx512_emulator

    return avx512_emulator


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "bert"])
def test_avx512_matches_onnx_runtime(bochs, name, tmp_path):
    ingot.compile(getattr(miniatures, name)(), target="x86-64-v4").save(tmp_path / "m.ingot")
    check(partial(bochs.run, tmp_path / "m.ingot"), name, tmp_path)
    # The code would have passed just as well if it had kept to AVX2.
    with pytest.raises(RuntimeError, match="InvalidOpcode"):
        bochs.run(tmp_path / "m.ingot", inputs_for(name), xcr0=bochs.XCR0_AVX)


def test_avx512_refuses_an_index_out_of_range(bochs, tmp_path):
    ingot.compile(miniatures.bert(), target="x86-64-v4").save(tmp_path / "m.ingot")
    inputs = inputs_for("bert")
    inputs["input_ids"][1, 12] = 123456
    with pytest.raises(RuntimeError, match="status 1: .*123456"):
        bochs.run(tmp_path / "m.ingot", inputs)


def test_an_old_processor_picks_its_variant_or_names_what_it_lacks(tmp_path):
    nehalem = ["qemu-x86_64", "-cpu", "Nehalem", INGOT_RUN]
    targets = ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
    ingot.compile(miniatures.mlp(), target=targets).save(tmp_path / "m.ingot")
    check(partial(run_by_command, nehalem, tmp_path / "m.ingot"), "mlp", tmp_path)
    ingot.compile(miniatures.mlp(), target="x86-64-v3").save(tmp_path / "m.ingot")
    message = call(*nehalem, tmp_path / "m.ingot", status=1).stderr
    assert "avx2" in message
    assert "--target x86-64-v2" in message
