"""The server as curl and other plain HTTP clients meet it."""

import asyncio
import contextlib
import gzip
import http.client
import json
import resource
import socket
import subprocess
import urllib.request
import zlib
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from served_models import (
    ADD_BODY,
    MODELS,
    add_head,
    assert_added,
    inputs,
    read_response,
    reference,
    rows,
)
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until

JSON_SIZE = "Inference-Header-Content-Length"


@pytest.fixture
def request_(server):
    """Makes requests on one connection, and fails if the server does not keep it."""
    connection = http.client.HTTPConnection(server.url, timeout=60)
    connection.connect()
    connection.auto_open = False

    def request(method, path, body=None, headers=None):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()

    with contextlib.closing(connection):
        yield request


@pytest.fixture
def stream(server):
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address, timeout=60) as peer, peer.makefile("rwb") as file:
        yield file


def send(stream, data):
    stream.write(data)
    stream.flush()


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/", 404),
        ("GET", "/v2/models/", 404),
        ("GET", "/v2/models/mlp/other", 404),
        ("GET", "/v2/models/mlp/versions/", 404),
        ("GET", "/v2/models/mlp/versions/2", 404),
        ("GET", "/v2/models/mlp/versions/x/config", 404),
        ("GET", "/v2/models/%22%0A%FF%zz%", 404),
        ("GET", "/v2/models/absent/ready", 400),
        ("GET", "/v2/models/mlp/infer", 405),
        ("POST", "/v2/health/live", 405),
        ("POST", "/v2/models/mlp/infer", 400),
    ],
)
def test_errors_are_json_and_keep_the_connection(request_, method, path, status):
    got, headers, body = request_(method, path)
    assert got == status
    assert headers["Content-Type"] == "application/json"
    assert list(json.loads(body)) == ["error"]
    assert ("Allow" in headers) == (status == 405)
    assert_added(request_("POST", "/v2/models/add/versions/1/infer", ADD_BODY))


def test_a_response_to_head_has_no_body(request_):
    assert request_("HEAD", "/v2")[0] == 405
    assert request_("GET", "/v2/health/ready")[::2] == (200, b"")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("[1, 1e39]", "out of range"),
        ("[1]", "expected 2 elements"),
        ("[[1], 2]", "ragged"),
        ("[1, 2", "not valid JSON"),
    ],
)
def test_bad_data_is_an_error_and_the_next_call_works(request_, data, message):
    body = ADD_BODY.replace(b'"data": [1, 2]', b'"data": ' + data.encode(), 1)
    status, _, answer = request_("POST", "/v2/models/add/infer", body)
    assert status == 400
    assert message in json.loads(answer)["error"]
    assert_added(request_("POST", "/v2/models/add/infer", ADD_BODY))


def test_a_chunked_body(request_):
    pieces = iter([ADD_BODY[:10], ADD_BODY[10:]])
    assert_added(request_("POST", "/v2/models/add/infer", pieces))


def test_a_bare_tensor(request_):
    feed = rows(1)
    status, headers, body = request_(
        "POST", "/v2/models/mlp/infer", feed["x"].tobytes(), {JSON_SIZE: 0}
    )
    assert status == 200
    y = np.frombuffer(body[int(headers[JSON_SIZE]) :], np.float32, count=3)
    np.testing.assert_allclose(y, reference(MODELS["mlp"])(feed)["y"][0], rtol=1e-4)


def test_expect_continue(stream):
    send(stream, add_head("Expect: 100-continue"))
    assert read_response(stream)[0] == 100
    send(stream, ADD_BODY)
    assert_added(read_response(stream))


def test_pipelined_requests_are_answered_in_order(stream):
    # More than the connection's buffer holds.
    send(stream, (add_head() + ADD_BODY + b"GET /absent HTTP/1.1\r\n\r\n") * 300)
    for _ in range(300):
        assert_added(read_response(stream))
        assert read_response(stream)[0] == 404


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"GET /v2 HTTP/1.0\r\n\r\n", 200),
        (b"GET /v2 HTTP/1.1\r\nConnection: close\r\n\r\n", 200),
        (b"not a request\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\nLong: " + b"x" * 200_000 + b"\r\n\r\n", 431),
        (b"POST /v2 HTTP/1.1\r\nContent-Length: 67108865\r\n\r\n" + b"x" * 10_000_000, 413),
    ],
    ids=["old", "asked", "garbage", "long header", "large body"],
)
def test_the_last_response_arrives_before_the_close(stream, data, status):
    send(stream, data)
    got, headers, body = read_response(stream)
    assert (got, headers["Connection"]) == (status, "close")
    assert ("error" in json.loads(body)) == (status != 200)
    assert stream.read() == b""


def test_clients_that_leave_midway_harm_nobody(server, request_):
    whole = add_head() + ADD_BODY
    for size in [0, 10, len(whole) - 1, len(whole)] * 10:
        with socket.create_connection(("127.0.0.1", server.port)) as peer:
            peer.sendall(whole[:size])
    assert_added(request_("POST", "/v2/models/add/infer", ADD_BODY))


def noise_and_zeros(count):
    """A feed for `echo` in which data that compresses and data that does not take turns."""
    random = np.random.default_rng(0)
    names = [value.name for value in MODELS["echo"].graph.input]
    noisy = {"int8", "int32", "uint8", "uint32", "float32"}
    return {n: (random.random(count) * (100 if n in noisy else 0)).astype(n) for n in names}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("count", [0, 3, 30_000])
@pytest.mark.parametrize(("sent", "received"), [("gzip", "deflate"), ("deflate", "gzip")])
def test_tritonclient_compresses_both_ways(client, sent, received, count, binary):
    feed = noise_and_zeros(count)
    result = client.infer(
        "echo",
        inputs(feed, binary),
        outputs=[triton.InferRequestedOutput(f"out_{name}", binary) for name in feed],
        request_compression_algorithm=sent,
        response_compression_algorithm=received,
    )
    for name, array in feed.items():
        np.testing.assert_array_equal(result.as_numpy(f"out_{name}"), array, strict=True)


@pytest.mark.parametrize(
    ("coding", "decompress"), [("gzip", gzip.decompress), ("deflate", zlib.decompress)]
)
def test_a_compressed_response_is_the_plain_one_but_smaller(request_, coding, decompress):
    body, size = triton.InferenceServerClient.generate_request_body(inputs(noise_and_zeros(30_000)))
    call = ("POST", "/v2/models/echo/infer", body)
    _, plain_headers, plain = request_(*call, {JSON_SIZE: size})
    _, headers, packed = request_(*call, {JSON_SIZE: size, "Accept-Encoding": coding.upper()})
    assert (plain_headers["Content-Encoding"], headers["Content-Encoding"]) == (None, coding)
    for name in (JSON_SIZE, "Content-Type"):
        assert headers[name] == plain_headers[name]
    assert decompress(packed) == plain
    assert len(packed) < len(plain) / 2


def test_the_asyncio_client_gets_compressed_only_what_it_decompresses(server):
    async def call():
        async with tritonclient.http.aio.InferenceServerClient(server.url) as client:
            assert (await client.get_model_metadata("mlp"))["name"] == "mlp"
            assert (await client.infer("mlp", inputs(rows(2)))).as_numpy("y").shape == (2, 3)
            with pytest.raises(InferenceServerException, match="unknown model"):
                await client.infer("absent", inputs(rows(2)))

    asyncio.run(call())


def test_curl_and_prometheus_can_ask_for_compression(server):
    command = ["curl", "--noproxy", "*", "--silent", "--include", "--compressed", "-d", ADD_BODY]
    answer = subprocess.check_output([*command, f"{server.url}/v2/models/add/infer"])
    head, body = answer.split(b"\r\n\r\n")
    assert b"Content-Encoding: gzip" in head
    assert_added((200, {}, body))

    scrape = urllib.request.Request(server.metrics_url, headers={"Accept-Encoding": "gzip"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(scrape) as response:
        assert b"nv_inference_count" in gzip.decompress(response.read())


@pytest.mark.parametrize(("coding", "status"), [("gzip", 400), ("br", 501)])
def test_a_body_that_cannot_be_decompressed(stream, coding, status):
    send(stream, add_head(f"Content-Encoding: {coding}") + ADD_BODY)
    got, _, body = read_response(stream)
    assert got == status
    assert "Content-Encoding" in json.loads(body)["error"]


@pytest.fixture(scope="module")
def limited_server(model_files):
    limits = ["--http-max-input-size=100000", "--max-header-size=1000", "--max-queued-bytes=150000"]
    with serving.serve(model_files["mlp"], *limits) as running:
        yield running


@pytest.mark.parametrize(
    ("count", "options", "status", "flag"),
    [
        (1_000_000, {}, "413", "--http-max-input-size"),
        (10_000, {"request_compression_algorithm": "gzip"}, "413", "--http-max-input-size"),
        (1, {"headers": {"long": "x" * 1000}}, "431", "--max-header-size"),
    ],
    ids=["body", "decompressed", "headers"],
)
def test_tritonclient_is_told_the_limit_and_can_go_on(limited_server, count, options, status, flag):
    with triton.InferenceServerClient(limited_server.url) as client:
        with pytest.raises(InferenceServerException, match=flag) as refusal:
            client.infer("mlp", inputs({"x": np.zeros((count, 8), np.float32)}), **options)
        assert refusal.value.status() == status
        assert client.infer("mlp", inputs(rows(3000))).as_numpy("y").shape == (3000, 3)


def test_an_unfinished_body_takes_up_the_budget_until_its_client_leaves(limited_server):
    def refusal():
        try:
            client.infer("mlp", inputs(rows(3000)))
        except InferenceServerException as error:
            return error
        return None

    def refusal_during_an_upload():
        # If the two bodies overlap, either may be the one that is refused.
        with socket.create_connection(("127.0.0.1", limited_server.port)) as peer:
            peer.sendall(b"POST /v2 HTTP/1.1\r\nContent-Length: 100000\r\n\r\n" + b"x" * 99_000)
            return refusal() or refusal()

    with triton.InferenceServerClient(limited_server.url) as client:
        error = wait_until(refusal_during_an_upload)
        assert (error.status(), "--max-queued-bytes" in error.message()) == ("503", True)
        wait_until(lambda: refusal() is None)


def test_tritonclient_is_told_of_the_limit_of_connections(model_files):
    with (
        serving.serve(model_files["mlp"], "--max-connections=1") as server,
        triton.InferenceServerClient(server.url) as second,
    ):
        with triton.InferenceServerClient(server.url) as first:
            assert first.is_server_live()
            with pytest.raises(InferenceServerException, match=r"503.*--max-connections"):
                second.infer("mlp", inputs(rows(100_000)))
        wait_until(second.is_server_live)


def test_a_client_waits_while_the_server_has_no_descriptor_for_it(model_files):
    with serving.serve(model_files["add"]) as server:
        pid = server.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        taken = {int(path.name) for path in Path(f"/proc/{pid}/fd").iterdir()}
        lowest_free = min(set(range(len(taken) + 1)) - taken)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (lowest_free, limits[1]))
        address = ("127.0.0.1", server.port)
        with socket.create_connection(address, timeout=60) as peer, peer.makefile("rwb") as stream:
            send(stream, add_head() + ADD_BODY)
            wait_until(lambda: any("ulimit -n" in line for line in server.log))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
            assert_added(read_response(stream))
