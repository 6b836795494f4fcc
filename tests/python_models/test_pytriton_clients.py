"""The five clients, against pytriton_program.py."""

import asyncio
import itertools
import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytriton_serving import run_program

from ingot.pytriton.client import (
    AsyncioDecoupledModelClient,
    AsyncioModelClient,
    DecoupledModelClient,
    FuturesModelClient,
    ModelClient,
    asyncio_utils,
    utils,
)
from ingot.pytriton.client import exceptions as errors
from ingot.pytriton.model_config import DeviceKind, QueuePolicy
from ingot.pytriton.model_config.triton_model_config import TensorSpec

DIVISORS = itertools.count(2)
ONE = np.ones(1, np.float32)
A = np.array([[5, 7], [9, 11]], np.float32)
B = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(scope="module")
def server():
    with run_program("unchanged") as running:
        yield running


@pytest.fixture
def url(server, protocol):
    return f"grpc://{server.grpc_url}" if protocol.name == "grpc" else server.url


@pytest.fixture
def grpc_url(server):
    return f"grpc://{server.grpc_url}"


@pytest.fixture
def silent_url(protocol):
    """Takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"{protocol.name}://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def refusing_url(protocol):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"{protocol.name}://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def held(server):
    """An input on which "hold" and "count" wait, until it is released or the test ends."""
    x = ONE / next(DIVISORS)
    yield x
    release(server.url, x)


def release(url, x):
    with ModelClient(url, "release") as client:
        client.infer_sample(x)


def lists(outputs):
    return {name: array.tolist() for name, array in outputs.items()}


def blocking(url, model, method, *args, options=None, **kwargs):
    with ModelClient(url, model, **options or {}) as client:
        return getattr(client, method)(*args, **kwargs)


def futures(url, model, method, *args, options=None, **kwargs):
    with FuturesModelClient(url, model, **options or {}) as client:
        return getattr(client, method)(*args, **kwargs).result()


def in_asyncio(url, model, method, *args, options=None, **kwargs):
    async def main():
        async with AsyncioModelClient(url, model, **options or {}) as client:
            return await getattr(client, method)(*args, **kwargs)

    return asyncio.run(main())


@pytest.fixture(params=[blocking, futures, in_asyncio])
def call(request):
    """Calls one method of a new client, of each kind in turn."""
    return request.param


def test_batches_and_samples_by_position_and_by_name(call, url):
    expected = {"OUTPUT_1": (A + B).tolist(), "OUTPUT_2": (A - B).tolist()}
    assert lists(call(url, "add_sub", "infer_batch", A, B)) == expected
    assert lists(call(url, "add_sub", "infer_batch", INPUT_2=B, INPUT_1=A)) == expected
    sample = call(url, "add_sub", "infer_sample", A[0], B[0])
    assert lists(sample) == {"OUTPUT_1": [6, 9], "OUTPUT_2": [4, 5]}


def test_a_model_without_batching_takes_only_samples(call, url):
    assert lists(call(url, "total", "infer_sample", A[0])) == {"sum": [12]}
    with pytest.raises(errors.PyTritonClientModelDoesntSupportBatchingError, match="infer_sample"):
        call(url, "total", "infer_batch", A)


def test_text_must_be_encoded(call, url):
    words = np.array([[b"\xff\0\0"], [b""]], object)
    assert lists(call(url, "echo", "infer_batch", words)) == {"same": words.tolist()}
    for unencoded in (np.array(["é"]), np.array(["é"], object)):
        with pytest.raises(RuntimeError, match="encode"):
            call(url, "echo", "infer_sample", unencoded)


def test_parameters_and_headers_reach_the_function(call, url):
    given = {"n": 3, "on": True, "word": "é"}
    result = call(url, "parameters", "infer_sample", ONE, parameters=given, headers={"x-who": "me"})
    assert json.loads(result["seen"][0]).items() >= {**given, "x-who": "me"}.items()


def test_an_output_may_be_left_out(call, url):
    assert lists(call(url, "half_answered", "infer_sample", ONE)) == {"y": [1]}


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((), {}),
        ((A,), {"INPUT_2": B}),
        ((A, B), {"parameters": {"n": [1]}}),
        ((A, B), {"headers": {1: "a"}}),
        ((A, B, B), {}),
        ((A, [[1, 2]]), {}),
        ((A, B.astype(np.complex64)), {}),
    ],
    ids=["none", "both", "parameter", "header", "too many", "list", "complex"],
)
def test_bad_arguments(call, server, args, kwargs):
    with pytest.raises(errors.PyTritonClientValueError):
        call(server.url, "add_sub", "infer_batch", *args, **kwargs)


def test_the_servers_errors(call, url):
    with pytest.raises(errors.PyTritonClientInferenceServerError, match="no luck") as caught:
        call(url, "fail", "infer_sample", ONE)
    assert caught.value.message == str(caught.value)
    with pytest.raises(errors.PyTritonClientInferenceServerError, match="is decoupled"):
        call(url, "count", "infer_sample", ONE)


def test_a_slow_answer_times_out(call, url, held):
    with pytest.raises(errors.PyTritonClientTimeoutError):
        call(url, "hold", "infer_sample", held, options={"inference_timeout_s": 0.3})


def test_a_late_answer_is_not_taken_for_the_next_one(url, held):
    with ModelClient(url, "hold", inference_timeout_s=0.3) as client:
        with pytest.raises(errors.PyTritonClientTimeoutError):
            client.infer_sample(held)
        release(url, np.append(held, ONE))
        client._inference_timeout_s = 60
        assert lists(client.infer_sample(ONE)) == {"y": [1]}


def test_waiting_for_an_absent_model_times_out(call, url):
    with pytest.raises(errors.PyTritonClientTimeoutError, match="absent"):
        call(url, "absent", "infer_sample", ONE, options={"init_timeout_s": 0.2})
    with pytest.raises(errors.PyTritonClientTimeoutError, match="describe"):
        call(url, "describe", "wait_for_model", 0.2, options={"model_version": "1"})


def test_waiting_for_an_absent_server_times_out(call, refusing_url):
    with pytest.raises(errors.PyTritonClientTimeoutError):
        call(refusing_url, "any", "wait_for_model", 0.2)


@pytest.mark.parametrize("call", [blocking, in_asyncio])
def test_waiting_for_a_silent_server_times_out(call, silent_url):
    with pytest.raises(errors.PyTritonClientTimeoutError):
        call(silent_url, "any", "wait_for_model", 0.1, options={"inference_timeout_s": 1e6})


def test_an_eager_client_waits_when_it_is_made(url):
    options = {"lazy_init": False, "init_timeout_s": 0.1}
    with pytest.raises(errors.PyTritonClientTimeoutError):
        ModelClient(url, "absent", **options)
    with pytest.raises(errors.PyTritonClientTimeoutError):
        in_asyncio(url, "absent", "close", options=options)


def test_a_client_that_is_given_a_config_does_not_wait(url, refusing_url):
    with ModelClient(url, "add_sub") as client:
        options = {"model_config": client.model_config, "ensure_model_is_ready": False}
    with pytest.raises(errors.PyTritonClientInferenceServerError, match="absent"):
        blocking(url, "absent", "infer_batch", A, B, options=options)
    with pytest.raises(errors.PyTritonClientError, match="inference request"):
        blocking(refusing_url, "add_sub", "infer_batch", A, B, options=options)


def test_the_model_config(url):
    with ModelClient(url, "describe", "3") as client:
        config = client.model_config
        assert client.is_batching_supported
    assert (config.model_name, config.max_batch_size, config.decoupled) == ("describe", 8, False)
    assert config.inputs == [
        TensorSpec("INPUT_1", (2, -1), np.int32),
        TensorSpec("note", (1,), np.bytes_, optional=True),
    ]
    assert config.instance_group == {DeviceKind.KIND_CPU: 2}
    assert config.batcher.preferred_batch_size == [2]
    assert config.batcher.default_queue_policy == QueuePolicy(max_queue_size=9)
    assert futures(url, "describe", "model_config") == config


def test_a_copy_outlives_its_closed_original(url):
    with ModelClient(url, "double", lazy_init=False) as original:
        copy = ModelClient.from_existing_client(original)
    original.close()
    with pytest.raises(errors.PyTritonClientClosedError):
        original.infer_sample(ONE)
    with copy:
        assert lists(copy.infer_sample(ONE)) == {"twice": [2]}


def test_the_access_token_opens_the_repository(url):
    with pytest.raises(Exception, match="restricted"):
        blocking(url, "absent", "unload_model")
    blocking(url, "absent", "unload_model", options={"access_token": "sesame"})


def test_asyncio_requests_overlap(url):
    async def main():
        async with AsyncioModelClient(url, "double") as client:
            assert (await client.model_config).model_name == "double"
            return await asyncio.gather(*(client.infer_sample(ONE * n) for n in range(20)))

    assert [result["twice"][0] for result in asyncio.run(main())] == list(range(0, 40, 2))


def test_futures_get_their_own_results_and_leave_no_descriptor(server):
    def run():
        with FuturesModelClient(server.url, "double", max_workers=4, max_queue_size=2) as client:
            pending = [client.infer_sample(ONE * n) for n in range(40)]
        assert [future.result(0)["twice"][0] for future in pending] == list(range(0, 80, 2))
        with pytest.raises(errors.PyTritonClientClosedError):
            client.infer_sample(ONE)
        return len(list(Path("/proc/self/fd").iterdir()))

    assert run() >= run()


def test_a_full_queue_of_futures_refuses(url, held):
    with FuturesModelClient(
        url, "hold", max_workers=1, max_queue_size=1, non_blocking=True
    ) as client:
        first, second = client.infer_sample(held), client.infer_sample(held)
        with pytest.raises(errors.PyTritonClientQueueFullError):
            client.infer_sample(ONE)
        assert second.cancel()
        release(url, held)
        assert first.result()["y"] == held


def stream(url, x, method="infer_sample", **options):
    with DecoupledModelClient(url, "count", **options) as client:
        for outputs in getattr(client, method)(x):
            yield outputs["y"].tolist()


def asyncio_stream(url, x, method="infer_sample", **options):
    async def main():
        async with AsyncioDecoupledModelClient(url, "count", **options) as client:
            async for outputs in getattr(client, method)(x):
                received.append(outputs["y"].tolist())

    received = []
    try:
        asyncio.run(main())
    finally:
        yield from received


@pytest.mark.parametrize("stream", [stream, asyncio_stream])
class TestStreams:
    def test_responses_come_in_order(self, stream, grpc_url):
        assert list(stream(grpc_url, ONE * 3)) == [[0], [1], [2]]
        assert list(stream(grpc_url, ONE[None] * 2, "infer_batch")) == [[[0]], [[1]]]

    def test_an_error_follows_the_responses_before_it(self, stream, grpc_url):
        responses = stream(grpc_url, -ONE)
        assert next(responses) == [0]
        with pytest.raises(errors.PyTritonClientInferenceServerError, match="below zero"):
            next(responses)

    def test_a_pause_times_out(self, stream, grpc_url, held):
        with pytest.raises(errors.PyTritonClientTimeoutError):
            list(stream(grpc_url, held, inference_timeout_s=0.3))

    def test_http_is_refused(self, stream, server):
        with pytest.raises(errors.PyTritonClientValueError, match="grpc"):
            list(stream(server.url, ONE))


def test_a_decoupled_client_has_one_stream_at_a_time(grpc_url):
    with DecoupledModelClient(grpc_url, "count") as client:
        abandoned = client.infer_sample(ONE * 50)
        with pytest.raises(errors.PyTritonClientInferenceServerError, match="in progress"):
            client.infer_sample(ONE)
        del abandoned
        assert [lists(outputs) for outputs in client.infer_sample(ONE)] == [{"y": [0]}]


def test_closing_a_decoupled_client_ends_its_stream(grpc_url, held):
    with DecoupledModelClient(grpc_url, "count") as client:
        responses = client.infer_sample(held)
        next(responses)
    with pytest.raises(errors.PyTritonClientClosedError):
        next(responses)


def test_a_decoupled_client_refuses_another_kind_of_model(grpc_url):
    with (
        DecoupledModelClient(grpc_url, "double") as client,
        pytest.raises(errors.PyTritonClientInferenceServerError, match="ModelClient"),
    ):
        client.infer_sample(ONE)


def test_utils(url, protocol):
    key = "triton-grpc-protocol-" * (protocol.name == "grpc") + "triton-access-token"
    with utils.create_client_from_url(url) as client:
        utils.wait_for_server_ready(client)
        utils.wait_for_model_ready(client, "describe", "3")
        assert utils.get_model_config(client, "count").decoupled
        states = [
            utils.get_model_state(client, name, version, {key: "sesame"}).name
            for name, version in [("describe", None), ("describe", "1"), ("absent", None)]
        ]
    assert states == ["READY", "UNAVAILABLE", "UNAVAILABLE"]


def test_asyncio_utils(url):
    async def main():
        async with AsyncioModelClient(url, "count").create_client_from_url(url) as client:
            await asyncio_utils.asyncio_wait_for_server_ready(client, 0.01)
            await asyncio_utils.asyncio_wait_for_model_status_loaded(client, "count", 0.01)
            await asyncio_utils.asyncio_wait_for_model_ready(client, "count")
            return await asyncio_utils.asyncio_get_model_config(client, "count")

    assert asyncio.run(main()).decoupled


@pytest.mark.parametrize(
    ("given", "whole"),
    [
        ("localhost", "http://localhost:8000"),
        ("localhost:9", "http://localhost:9"),
        ("GRPC://models", "grpc://models:8001"),
        ("http://[::1]:9/", "http://[::1]:9"),
    ],
)
def test_urls(given, whole):
    assert utils.TritonUrl.from_url(given).with_scheme == whole


@pytest.mark.parametrize("url", ["", "https://localhost", "localhost:port", "grpc://", "[", 8000])
def test_bad_urls(url):
    with pytest.raises(errors.PyTritonClientInvalidUrlError):
        ModelClient(url, "any")


@pytest.mark.parametrize("missing", ["tritonclient", "geventhttpclient"])
def test_only_making_a_client_needs_tritonclient(missing):
    program = f"""
import sys
sys.modules[{missing!r}] = None
from ingot.pytriton.client import ModelClient
ModelClient("127.0.0.1", "any")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stderr.endswith("pip install 'ingot-ml[pytriton]'\n")
    assert "line 5" in result.stderr
