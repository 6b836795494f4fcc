"""The server as curl and other plain HTTP clients meet it."""

import contextlib
import http.client
import json
import socket

import numpy as np
import pytest
from served_models import ADD_BODY, MODELS, add_head, assert_added, read_response, reference, rows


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
    header = "Inference-Header-Content-Length"
    status, headers, body = request_(
        "POST", "/v2/models/mlp/infer", feed["x"].tobytes(), {header: 0}
    )
    assert status == 200
    y = np.frombuffer(body[int(headers[header]) :], np.float32, count=3)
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
