"""The response cache through tritonclient."""

import numpy as np
import pytest
from repository_models import IDENTITY, Caller, chain, write_times
from served_models import assert_matches, mlp, reference, rows

import serving
from triton_clients import write_model

CACHED = "response_cache { enable: true }"
PARAMETERS_CONFIG = f"""
    backend: "parameters" {CACHED}
    input {{ name: "text" data_type: TYPE_STRING dims: -1 }}
    output {{ name: "listed" data_type: TYPE_STRING dims: -1 }}"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("cached")


@pytest.fixture(scope="module")
def server(repository):
    flags = ("--model-control-mode=explicit", "--cache-config", "local,size=1048576")
    program = [serving.PROBE_SERVER]
    with serving.serve("--model-repository", repository, *flags, program=program) as running:
        yield running


@pytest.fixture
def client(protocol, server):
    with protocol.connect(server) as connected:
        yield connected


def counts(client, protocol, name):
    """Hits, misses and executions."""
    figures = client.get_inference_statistics(name, **protocol.as_json)["model_stats"][0]
    hits, misses = (figures["inference_stats"][key] for key in ("cache_hit", "cache_miss"))
    return int(hits.get("count", 0)), int(misses.get("count", 0)), int(figures["execution_count"])


def test_a_repeat_is_a_hit_until_the_model_is_reloaded(client, protocol, repository):
    name = f"mlp_{protocol.name}"
    for loads, model in enumerate([mlp(0), mlp(1)], start=1):
        write_model(repository, name, CACHED, {1: model})
        client.load_model(name)
        for seed in (0, 1, 0, 1, 0):
            feed = rows(2, seed)
            assert_matches(client.infer(name, protocol.inputs(**feed)), reference(model)(feed))
        assert counts(client, protocol, name) == (3 * loads, 2 * loads, 2 * loads)


def test_parameters_are_part_of_the_key(client, protocol, repository):
    name = f"parameters_{protocol.name}"
    write_model(repository, name, PARAMETERS_CONFIG)
    client.load_model(name)
    inputs = protocol.inputs(text=np.array([b"same"], object))
    for request, style in enumerate(["plain", "bold", "plain", "bold"]):
        result = client.infer(name, inputs, request_id=str(request), parameters={"style": style})
        assert result.as_numpy("listed").tolist() == [f"style={style}".encode()]
    assert counts(client, protocol, name)[:2] == (2, 2)


def test_an_ensemble_keeps_no_answer_of_a_step_that_was_replaced(protocol, server, repository):
    step, inner, outer = (f"{name}_{protocol.name}" for name in ("step", "inner", "outer"))
    write_model(repository, inner, chain(step, extra=CACHED))
    write_model(repository, outer, chain(inner, step, extra=CACHED))
    with Caller(protocol, server) as caller:
        for loads, factor in enumerate([2, 3], start=1):
            write_times(repository, step, factor)
            caller.load_model(outer if loads == 1 else step)
            assert [caller.factor(outer) for _ in range(3)] == [factor**2] * 3
            assert counts(caller, protocol, outer)[:2] == (2 * loads, loads)
            assert counts(caller, protocol, step)[2] == 2 * loads


def test_an_ensemble_with_state_or_streams_is_not_cached(tmp_path):
    streams = "model_transaction_policy { decoupled: true }"
    write_model(tmp_path, "stateful", IDENTITY + "sequence_batching {}")
    write_model(tmp_path, "inner", chain("stateful"))
    write_model(tmp_path, "over_state", chain("inner", extra=CACHED))
    write_model(tmp_path, "streaming", IDENTITY + streams)
    write_model(tmp_path, "over_stream", chain("streaming", extra=CACHED))
    flags = ("--cache-config=local,size=100000", "--exit-on-error=false")
    with serving.serve(tmp_path, *flags) as running:
        log = "".join(running.log)
    assert "response_cache has no effect, since the step 'inner' serves sequences" in log
    assert "cannot serve an ensemble whose step 'streaming' is decoupled" in log
    assert "responses are cached" not in log
