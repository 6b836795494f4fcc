"""The generate routes, for which tritonclient has no methods."""

import json

import pytest
from plain_http import call, opened

import serving
from triton_clients import wait_until, write_model

ECHO = """
    backend: "identity"
    max_batch_size: 8
    input { name: "INPUT0" data_type: TYPE_STRING dims: [1] }
    input { name: "INPUT1" data_type: TYPE_FP32 dims: [-1] }
    output { name: "OUTPUT0" data_type: TYPE_STRING dims: [1] }
    output { name: "OUTPUT1" data_type: TYPE_FP32 dims: [-1] }"""
REPEAT = """
    backend: "repeat"
    model_transaction_policy { decoupled: true }
    input { name: "IN" data_type: TYPE_STRING dims: [-1] }
    output { name: "OUT" data_type: TYPE_STRING dims: [1] }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name, config in {"echo": ECHO, "repeat": REPEAT, "endless": REPEAT}.items():
        write_model(repository, name, config)
    with serving.serve(
        f"--model-repository={repository}",
        # So that nothing but a client's leaving ends a stream.
        f"--max-stream-backlog={2**32}",
        program=[serving.PROBE_SERVER],
    ) as running:
        yield running


def next_event(response):
    line = response.readline()
    if not line:
        return None
    assert line.startswith(b"data: ")
    assert response.readline() == b"\n"
    return json.loads(line.removeprefix(b"data: "))


def stream(server, model, body):
    with opened(server, "POST", f"/v2/models/{model}/generate_stream", body) as response:
        assert response.status == 200
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        return list(iter(lambda: next_event(response), None))


def test_both_routes_give_the_one_response_of_an_ordinary_model(server):
    text = "line\n\ndata: é"
    body = {"id": "r", "INPUT0": text, "parameters": {"INPUT1": [0.1, 2], "stream": False}}
    expected = {"id": "r", "model_name": "echo", "model_version": "1"}
    expected |= {"OUTPUT0": text, "OUTPUT1": [0.1, 2]}
    assert call(server, "POST", "/v2/models/echo/versions/1/generate", body) == (200, expected)
    assert stream(server, "echo", body) == [expected]


@pytest.mark.parametrize("count", [0, 1, 2000])
def test_a_stream_has_an_event_for_each_response_in_order(server, count):
    words = [f"word {i}" for i in range(count)]
    assert stream(server, "repeat", {"IN": words}) == [
        {"model_name": "repeat", "model_version": "1", "OUT": word} for word in words
    ]


def test_generate_needs_exactly_one_response(server):
    path = "/v2/models/repeat/generate"
    assert call(server, "POST", path, {"IN": "a"})[1]["OUT"] == "a"
    for words in [[], ["a", "b"]]:
        status, answer = call(server, "POST", path, {"IN": words})
        assert status == 400
        assert f"gave {len(words)}: use generate_stream" in answer["error"]


def test_infer_refuses_a_decoupled_model(server):
    body = {"inputs": [{"name": "IN", "datatype": "BYTES", "shape": [1], "data": ["a"]}]}
    assert call(server, "POST", "/v2/models/repeat/infer", body)[0] == 501


def test_a_failure_in_midstream_is_the_last_event(server):
    events = stream(server, "repeat", {"IN": list("abcd"), "fail_at": 2})
    assert [event.get("OUT") for event in events] == ["a", "b", None]
    assert events[-1] == {"error": "failed at 2, as asked"}


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    ("model", "body", "status", "message"),
    [
        ("absent", {}, 404, "Request for unknown model"),
        ("repeat", {"IN": "a", "fail_at": 0}, 500, "failed at 0"),
        ("repeat", {"in": "a"}, 400, "missing 'IN'"),
        ("repeat", {"IN": 1}, 400, "not a string"),
    ],
)
def test_a_failure_before_any_response_has_its_status(server, route, model, body, status, message):
    got, answer = call(server, "POST", f"/v2/models/{model}/{route}", body)
    assert got == status
    assert message in answer["error"]


def test_a_client_that_leaves_stops_the_model(server):
    def failures():
        statistics = call(server, "GET", "/v2/models/endless/stats")[1]["model_stats"][0]
        return statistics["inference_stats"]["fail"]["count"]

    body = {"IN": ["a", "b"], "times": 2**60}
    with opened(server, "POST", "/v2/models/endless/generate_stream", body) as response:
        assert [next_event(response)["OUT"] for _ in range(3)] == ["a", "b", "a"]
        assert failures() == 0
    wait_until(lambda: failures() == 1)
