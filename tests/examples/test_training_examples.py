import re
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest

from models import reference, zoo
from programs import CHECKOUT


def run_example(name, *arguments, cwd):
    command = [sys.executable, CHECKOUT / "examples" / name, *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def test_digits_are_learnt_with_a_progress_bar_and_served(tmp_path):
    result = run_example("train_digits.py", cwd=tmp_path)
    assert re.search(r"Training: 100%.*loss=", result.stderr)
    assert float(re.search(r"held-out images: ([\d.]+)%", result.stdout)[1]) >= 95
    assert not list(tmp_path.iterdir())


@pytest.mark.full
def test_only_minilms_last_layer_is_tuned_and_onnx_runtime_agrees(tmp_path):
    source, tokenizer, tuned = zoo.path("minilm"), zoo.minilm_tokenizer(), tmp_path / "tuned.onnx"
    arguments = ("--model", source, "--tokenizer", tokenizer, "-o", tuned)
    output = run_example("fine_tune_minilm.py", *arguments, cwd=tmp_path).stdout
    before, after = np.array(re.findall(r"loss ([\d.]+);.* (\d+)%", output), float)
    assert after[0] < before[0] / 2
    assert after[1] >= 75 > before[1]

    onnx.checker.check_model(tuned)
    old, new = (
        {w.name: w.raw_data for w in onnx.load(p).graph.initializer} for p in (source, tuned)
    )
    assert old.keys() == new.keys()
    changed = {name for name in old if old[name] != new[name]}
    readers = [node.name for node in onnx.load(source).graph.node if changed & set(node.input)]
    assert len(readers) >= 15
    assert all("/layer.5/" in name for name in readers)

    example = runpy.run_path(str(CHECKOUT / "examples/fine_tune_minilm.py"))
    inputs = example["encode"](str(tokenizer), example["HELD_OUT"])
    mask, wanted = inputs.pop("pooling_mask"), inputs.pop("wanted")
    total = (reference.session(tuned, 1).run(None, inputs)[0] * mask).sum(axis=1)
    embeddings = total / np.linalg.norm(total, axis=1, keepdims=True)
    assert np.mean((embeddings @ embeddings.T - wanted) ** 2) == pytest.approx(after[0], abs=1e-3)
