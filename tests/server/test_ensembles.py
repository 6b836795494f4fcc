"""Ensembles through tritonclient, against ONNX Runtime."""

import queue

import numpy as np
import pytest
from onnx import helper
from served_models import assert_matches, center, make_model, mlp, reference, rows
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, write_model

HEADS = ("float32", ["batch", 3])
DIFFERENCE = make_model(
    [helper.make_node("Sub", ["a", "b"], ["y"])], {"a": HEADS, "b": HEADS}, {"y": HEADS}
)


def tensors(role, dtype, **dims):
    return "".join(
        f'{role} {{ name: "{name}" data_type: TYPE_{dtype} dims: {size} }}\n'
        for name, size in dims.items()
    )


def step(model, inputs, outputs):
    maps = [
        f'{field} {{ key: "{key}" value: "{value}" }}'
        for field, pairs in (("input_map", inputs), ("output_map", outputs))
        for key, value in pairs.items()
    ]
    return f'step {{ model_name: "{model}" model_version: -1 {" ".join(maps)} }}'


def ensemble(signature, *steps, max_batch_size=8):
    return (
        f'platform: "ensemble" max_batch_size: {max_batch_size}\n{signature}'
        f"ensemble_scheduling {{ {' '.join(steps)} }}"
    )


X = tensors("input", "FP32", x=8)
CONFIGS = {
    # `center` mixes rows, so it has no batch axis of its own and takes each request whole.
    "diamond": ensemble(
        X + tensors("output", "FP32", y=3, centered=8),
        step("difference", {"a": "p", "b": "q"}, {"y": "y"}),
        step("center", {"x": "x"}, {"y": "centered"}),
        step("left", {"x": "centered"}, {"y": "p"}),
        step("right", {"x": "x"}, {"y": "q"}),
    ),
    "nested": ensemble(
        X + tensors("output", "FP32", y=3),
        step("diamond", {"x": "x"}, {"centered": "t"}),
        step("changing", {"x": "t"}, {"y": "y"}),
    ),
    "reshaped": ensemble(
        'input { name: "x" data_type: TYPE_FP32 dims: [2, 4] reshape { shape: 8 } }'
        'output { name: "y" data_type: TYPE_FP32 dims: [3, 1] reshape { shape: 3 } }',
        step("left", {"x": "x"}, {"y": "y"}),
    ),
    "repeat": 'backend: "repeat" model_transaction_policy { decoupled: true }'
    + tensors("input", "STRING", IN=-1)
    + tensors("output", "STRING", OUT=1),
    "relay": 'backend: "identity" max_batch_size: 4 dynamic_batching {}'
    + tensors("input", "STRING", INPUT0=1)
    + tensors("output", "STRING", OUTPUT0=1),
    "words": ensemble(
        tensors("input", "STRING", text=-1) + tensors("output", "STRING", word=1),
        step("repeat", {"IN": "text"}, {"OUT": "t"}),
        step("relay", {"INPUT0": "t"}, {"OUTPUT0": "word"}),
        max_batch_size=0,
    ),
}
MODELS = {
    "center": center(),
    "left": mlp(0),
    "right": mlp(1),
    "changing": mlp(0),
    "difference": DIFFERENCE,
}


def y_of(model, **inputs):
    return reference(model)(inputs)["y"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensembles")
    for name, model in MODELS.items():
        write_model(folder, name, versions={1: model})
    for name, config in CONFIGS.items():
        write_model(folder, name, config)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    flags = ("--model-control-mode=explicit", "--load-model=*", "--threads", 4)
    program = [serving.PROBE_SERVER]
    with serving.serve("--model-repository", repository, *flags, program=program) as running:
        yield running


@pytest.fixture
def client(protocol, server):
    with protocol.connect(server) as connected:
        yield connected


def rows_run(client, protocol):
    statistics = client.get_inference_statistics(**protocol.as_json)["model_stats"]
    return {model["name"]: int(model.get("inference_count", 0)) for model in statistics}


@pytest.mark.parametrize("count", [2, 8])
def test_a_diamond_matches_onnx_runtime(client, protocol, count):
    x = rows(count)["x"]
    centered = y_of(center(), x=x)
    y = y_of(DIFFERENCE, a=y_of(mlp(0), x=centered), b=y_of(mlp(1), x=x))
    assert_matches(client.infer("diamond", protocol.inputs(x=x)), {"y": y, "centered": centered})


def test_only_the_needed_steps_run_and_are_counted(client, protocol):
    before = rows_run(client, protocol)
    client.infer("nested", protocol.inputs(**rows(3)))
    grown = {name: now - before[name] for name, now in rows_run(client, protocol).items()}
    assert {name: count for name, count in grown.items() if count} == {
        "nested": 3,
        "diamond": 3,
        "center": 1,
        "changing": 3,
    }


def test_a_nested_ensemble_follows_a_reload_of_its_step(client, protocol, repository):
    x = rows(4)["x"]
    for model in (mlp(1), mlp(0)):
        write_model(repository, "changing", versions={1: model})
        client.load_model("changing")
        expected = y_of(model, x=y_of(center(), x=x))
        assert_matches(client.infer("nested", protocol.inputs(x=x)), {"y": expected})


def test_steps_see_the_ensembles_tensors_reshaped(client, protocol):
    x = rows(2)["x"]
    result = client.infer("reshaped", protocol.inputs(x=x.reshape(2, 2, 4)))
    assert_matches(result, {"y": y_of(mlp(0), x=x).reshape(2, 3, 1)})


def test_a_misfit_fails_the_load(client, repository):
    config = ensemble(X + tensors("output", "FP32", y=4), step("left", {"x": "x"}, {"y": "y"}))
    write_model(repository, "misfit", config)
    with pytest.raises(InferenceServerException, match=r"'y' is FP32 \[-1, 3\] from step 1"):
        client.load_model("misfit")


def stream_words(server, words, **parameters):
    """The words that come back, and the error if one ends them."""
    grpc = Protocol("grpc")
    answers = queue.Queue()
    with grpc.connect(server) as client:
        client.start_stream(lambda result, error: answers.put((result, error)))
        inputs = grpc.inputs(text=np.array(words, object))
        client.async_stream_infer(
            "words", inputs, parameters=parameters, enable_empty_final_response=True
        )
        received = []
        while True:
            result, error = answers.get(timeout=60)
            if error or result.get_response().parameters["triton_final_response"].bool_param:
                return received, error
            received += result.as_numpy("word").tolist()


def test_a_decoupled_step_streams_in_order_through_a_batching_one(server):
    words = [f"word {i}".encode() for i in range(200)]
    assert stream_words(server, words) == (words, None)

    received, error = stream_words(server, words, fail_at=100)
    assert received == words[: len(received)]
    assert len(received) <= 100
    assert "in ensemble 'words'" in error.message()


def test_a_decoupled_step_makes_the_ensemble_decoupled(client, protocol):
    with pytest.raises(InferenceServerException, match="decoupled"):
        client.infer("words", protocol.inputs(text=np.array([b"a"], object)))
