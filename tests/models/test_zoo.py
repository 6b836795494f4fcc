"""The architectures that people run, with their dimensions left free, against ONNX Runtime.

`--full` takes small models of each, and `--zoo` the published ones.
"""

import json

import numpy as np
import pytest

import ingot
from models import derived, reference, zoo
from programs import INGOT, call

# Whose graphs must prove their rows independent, so that the server batches them.
BATCHED = ("distilbert", "bert-base", "t5", "vit", "whisper", "unet")


def both_sizes(names):
    return [pytest.param(f"small-{name}", marks=pytest.mark.full) for name in names] + [
        pytest.param(name, marks=pytest.mark.zoo) for name in names
    ]


def engines(name):
    """Ingot and ONNX Runtime, each as a function from named arrays to named arrays."""
    session = reference.session(zoo.path(name), threads=2)
    return ingot.compile(zoo.path(name), cache=False), lambda x: reference.run(session, x)


def batching_obstacle(executable, folder):
    executable.save(folder / "m.ingot")
    description = json.loads(call(INGOT, "inspect", folder / "m.ingot", "--json").stdout)
    (folder / "m.ingot").unlink()
    return description["batching_obstacle"]


def assert_rows_match_alone(executable, inputs, outputs):
    for row in range(len(next(iter(inputs.values())))):
        alone = executable.run({name: x[row : row + 1] for name, x in inputs.items()})
        reference.assert_matches(alone, {name: y[row : row + 1] for name, y in outputs.items()})


@pytest.mark.parametrize("name", both_sizes(zoo.LARGE))
def test_matches_onnxruntime_at_several_shapes(name, tmp_path):
    executable, onnxruntime = engines(name)
    declared = zoo.architecture(name).shapes
    for spec in executable.inputs:
        assert [isinstance(size, str) for size in spec.shape] == [
            isinstance(size, str) for size in declared[spec.name]
        ]
    for inputs in zoo.examples(name):
        reference.assert_matches(executable.run(inputs), onnxruntime(inputs))

    obstacle = batching_obstacle(executable, tmp_path)
    assert not (obstacle and any(each in name for each in BATCHED)), obstacle
    if not obstacle:
        inputs = zoo.examples(name)[0]
        assert_rows_match_alone(executable, inputs, executable.run(inputs))


def generate(run, inputs, count):
    """Greedy decoding, which feeds each step the cache of the one before."""
    tokens = []
    for _ in range(count):
        outputs = run(inputs)
        chosen = outputs.pop("logits")[:, -1:].argmax(-1)
        tokens.append(chosen.item())
        inputs = {name.replace("present", "past"): cache for name, cache in outputs.items()} | {
            "input_ids": chosen,
            "attention_mask": np.pad(inputs["attention_mask"], [(0, 0), (0, 1)], "edge"),
            "position_ids": inputs["position_ids"][:, -1:] + 1,
        }
    return tokens


@pytest.mark.parametrize("name", both_sizes(["distilgpt2", "distilgpt2-dynamo"]))
def test_generates_the_same_tokens_from_an_empty_cache(name):
    executable, onnxruntime = engines(name)
    (prompt,) = [inputs for inputs in zoo.examples(name) if inputs["past_key_0"].size == 0]
    expected = generate(onnxruntime, prompt, 20)
    assert len(set(expected)) > 1
    assert generate(executable.run, prompt, 20) == expected


@pytest.mark.zoo
@pytest.mark.parametrize(("name", "original"), zoo.QUANTIZED.items())
def test_quantization_costs_little_more_than_on_onnxruntime(name, original):
    executable, onnxruntime = engines(name)
    exact = reference.session(zoo.path(original), threads=2)
    for batch, length in [(1, 128), (6, 40)]:
        inputs = zoo.inputs(original, batch, length)
        (wanted,) = reference.run(exact, inputs).values()
        ours, theirs = (
            np.linalg.norm(output - wanted) / np.linalg.norm(wanted)
            for run in (executable.run, onnxruntime)
            for output in run(inputs).values()
        )
        print(f"{name}, batch {batch}: error {ours:.4f}, and {theirs:.4f} on ONNX Runtime")
        assert ours <= 1.25 * theirs


@pytest.mark.full
@pytest.mark.parametrize("name", zoo.TREES)
def test_trees(name, tmp_path):
    executable, onnxruntime = engines(name)
    label, scores = (spec.name for spec in executable.outputs)
    pixels, _ = derived.digits()
    # Halves are the forest's thresholds.
    pixels = derived.with_gaps(pixels + np.random.default_rng(1).choice([0, 0.5], pixels.shape))
    pixels = pixels.astype(np.float32)
    for rows in (pixels[:1], pixels):
        actual, expected = executable.run({"X": rows}), onnxruntime({"X": rows})
        if scores in executable.labels:
            keys = executable.labels[scores]
            expected[scores] = np.float32([[row[key] for key in keys] for row in expected[scores]])
        np.testing.assert_array_equal(actual[label], expected[label])
        reference.assert_matches({scores: actual[scores]}, {scores: expected[scores]})

    assert not batching_obstacle(executable, tmp_path)
    for row in range(0, len(pixels), 100):
        alone = executable.run({"X": pixels[row : row + 1]})
        np.testing.assert_array_equal(alone[scores][0], actual[scores][row])
