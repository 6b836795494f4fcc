"""Outputs of strings, labels and unseeded numbers, in Python and through the commands."""

import json

import numpy as np
import onnx
import pytest

import ingot
from labelled_models import WORDS, coin, spell, zipped
from programs import INGOT, INGOT_RUN, call, parse_model

IDS = np.array([[3, 0, 1], [2, 2, -1]])
SPELT = np.array(WORDS, object)[IDS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    ingot.compile(spell()).save(folder / "spell.ingot")
    np.save(folder / "ids.npy", IDS)
    return folder


def test_strings_are_objects(folder):
    executable = ingot.load(folder / "spell.ingot")
    assert executable.outputs[0] == ingot.TensorSpec("words", object, ["batch", "length"])
    assert executable.labels == {}
    assert executable.deterministic
    for ids in (IDS, IDS[:0]):
        results = executable.run({"ids": ids})
        assert (results["words"].dtype, results["words"].shape) == (object, ids.shape)
        assert results["words"].tolist() == SPELT[: len(ids)].tolist()
        np.testing.assert_array_equal(results["negated"], -ids)


@pytest.mark.parametrize("program", [[INGOT, "run"], [INGOT_RUN]], ids=["ingot", "ingot-run"])
def test_the_commands_write_unicode_arrays(program, folder, tmp_path):
    result = call(*program, "spell.ingot", "--input", "ids=ids.npy", "-o", tmp_path, cwd=folder)
    assert result.stdout.startswith(r"words: str[2, 3] = 'a\x0ab' 'cat' '' 'é犬🐕' ")
    written = np.load(tmp_path / "words.npy")
    assert written.dtype == "<U3"
    assert written.tolist() == SPELT.tolist()


def test_strings_can_be_expected(folder, tmp_path):
    def run(expected, status):
        np.save(tmp_path / "expected.npy", expected)
        flags = ("--input", "ids=ids.npy", "--expect", f"words={tmp_path}/expected.npy")
        return call(INGOT_RUN, "spell.ingot", *flags, cwd=folder, status=status).stderr

    run(SPELT.astype(str), 0)
    run(np.asfortranarray(SPELT.astype(">U9")), 0)
    assert "element 1: expected 'cats', got 'cat'" in run(
        np.where(SPELT == "cat", "cats", SPELT).astype(str), 1
    )
    assert "expected int64[2, 3], got str[2, 3]" in run(IDS, 1)
    assert "astype(str)" in run(SPELT, 1)


def test_the_other_commands_take_strings(folder):
    described = json.loads(call(INGOT, "inspect", "spell.ingot", "--json", cwd=folder).stdout)
    words, negated = described["outputs"]
    assert (words["dtype"], words["labels"], "labels" in negated) == ("bytes", WORDS, False)
    assert 'words: "cat", "", "é犬🐕"' in call(INGOT, "inspect", "spell.ingot", cwd=folder).stdout
    assert "median" in call(INGOT, "bench", "spell.ingot", cwd=folder).stdout
    assert "Gather" in call(INGOT, "profile", "spell.ingot", cwd=folder).stdout


def test_a_session_refuses_strings():
    session = ingot.InferenceSession(spell(), ingot.DataFlow(1, ["words"]))
    with pytest.raises(ingot.Error, match="anchor 'words' holds strings"):
        session.init_anchor_arrays()


def test_a_label_with_a_nul_is_refused():
    with pytest.raises(ingot.Error, match="'words' has the label .* NUL") as raised:
        ingot.compile(spell(["a\0b"]))
    assert raised.value.code == "unsupported"


@pytest.mark.parametrize("labels", [["z", "a", "é"], [7, -(2**62), 0]])
def test_a_zip_map_leaves_its_labels(labels, tmp_path):
    onnx.save(zipped(labels), tmp_path / "zipped.onnx")
    assert ingot.compile(tmp_path / "zipped.onnx").labels == {"scores": labels}
    described = json.loads(call(INGOT, "inspect", tmp_path / "zipped.onnx", "--json").stdout)
    assert described["outputs"][0]["labels"] == labels


def test_only_unseeded_numbers_are_not_deterministic():
    assert ingot.compile(coin(seed=1.0)).deterministic
    assert not ingot.compile(coin()).deterministic
    in_a_branch = parse_model("""(float[n] x, bool noisy) => (float[n] y) {
        y = If(noisy) <
            then_branch = yes () => (float[n] a) { a = RandomNormalLike(x) },
            else_branch = no () => (float[n] b) { b = Neg(x) }>
    }""")
    assert not ingot.compile(in_a_branch).deterministic
