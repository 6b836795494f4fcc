"""pytriton_program.py under both ways of importing, called by tritonclient."""

import json
import queue

import numpy as np
import pytest
from pytriton_serving import run_program
from tritonclient.utils import InferenceServerException

from triton_clients import Protocol

X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(scope="module", params=["unchanged", "renamed"])
def server(request):
    with run_program(request.param) as running:
        yield running


@pytest.fixture
def infer(client, protocol):
    def call(model, output, **arrays):
        return client.infer(model, protocol.inputs(**arrays)).as_numpy(output).tolist()

    return call


def test_unnamed_tensors_are_numbered_and_come_in_their_declared_order(infer):
    assert infer("add_sub", "OUTPUT_2", INPUT_2=X, INPUT_1=X * 3) == (X * 2).tolist()


def test_a_stack_of_decorators(infer):
    assert infer("scale", "y", x=X) == (X * 2).tolist()
    assert infer("scale", "y", x=X, scale=np.array([[10], [-1]], np.float32)) == [
        [10, 20],
        [-3, -4],
    ]


def test_lists_take_the_names_of_their_own_model(infer):
    assert infer("double", "twice", x=X) == (X * 2).tolist()
    assert infer("triple", "thrice", x=X) == (X * 3).tolist()
    assert infer("negate", "minus", x=X) == (-X).tolist()


def test_inputs_are_writable(infer):
    assert infer("in_place", "y", x=X) == (X + 1).tolist()


def test_the_context(infer):
    [[facts]] = infer("describe", "facts", INPUT_1=np.zeros((1, 2, 5), np.int32))
    assert json.loads(facts) == {
        "name": "describe",
        "version": 3,
        "max_batch_size": 8,
        "preferred": [2],
        "inputs": [["INPUT_1", [2, -1], "int32", False], ["note", [1], "bytes_", True]],
        "instances": {"KIND_CPU": 2},
        "other": "add_sub",
    }


def test_only_a_model_that_batches_gains_an_axis(client, protocol):
    for model, expected in [("double", [-1, -1]), ("total", [-1])]:
        [tensor] = client.get_model_metadata(model, **protocol.as_json)["inputs"]
        assert [int(size) for size in tensor["shape"]] == expected


def test_an_exception_fails_its_request(infer):
    with pytest.raises(InferenceServerException, match="ValueError: no luck"):
        infer("fail", "y", x=X)


def test_the_final_flag_comes_without_data(server):
    """PyTriton's DecoupledModelClient would drop data that came with it."""
    grpc = Protocol("grpc")
    answers = queue.SimpleQueue()
    with grpc.connect(server) as client:
        client.start_stream(lambda result, error: answers.put(error or result.get_response()))
        client.async_stream_infer("count", grpc.inputs(x=X[1:]), enable_empty_final_response=True)
        responses = [answers.get(timeout=60) for _ in range(4)]
    assert [
        (len(response.outputs), response.parameters["triton_final_response"].bool_param)
        for response in responses
    ] == [(1, False)] * 3 + [(0, True)]


def test_the_token_guards_the_default_groups(client, protocol):
    key = "triton-grpc-protocol-" * (protocol.name == "grpc") + "triton-access-token"
    for method in (
        client.get_model_repository_index,
        client.get_inference_statistics,
        client.get_log_settings,
        client.get_trace_settings,
        client.get_system_shared_memory_status,
    ):
        for headers in (None, {key: "barley"}):
            with pytest.raises(InferenceServerException, match="restricted"):
                method(headers=headers)
    assert client.get_model_repository_index(headers={key: "sesame"})
