import contextlib
import http.server
import io
import json
import socket
import threading

import boto3
import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.http
from local_endpoints import X, deploy, double, factor_of, home

import ingot
import labelled_models
from ingot.deploy._inference import infer
from programs import save_model

__all__ = ["double", "home"]


@contextlib.contextmanager
def stand_in(status, body=b"", headers=None):
    """A server with one answer, or with None one that hangs up. Gives its URL and the requests."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            if status is not None:
                self.send_response(status)
                for header in {"Content-Length": len(body), **(headers or {})}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
            thread.join()


def assert_same(results, expected):
    assert list(results) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(results[name], array, strict=True)
        assert results[name].flags.writeable


def test_every_type_and_layout_passes_both_ways(tmp_path):
    inputs = {
        "a": np.array([True, False]),
        "b": np.array([2**64 - 1, 1], np.uint64),
        "c": np.array([-128, 127], np.int8),
        "d": np.array([0.1, np.inf], np.float16),
        "e": np.array([0.1, -3], ml_dtypes.bfloat16),
        "f": np.array([np.nan, 1e300], ">f8"),
        "g": X.T,
        "h": np.int32(7),
        "i": np.zeros((0, 3), np.float32),
        "j": [1, 2],
    }
    types = "bool[2] uint64[2] int8[2] float16[2] bfloat16[2] double[2] float[4,2] int32 float[n,3]"
    pairs = list(zip([*types.split(), "int64[2]"], inputs, strict=True))
    path = save_model(
        tmp_path / "m.onnx",
        f"({', '.join(f'{kind} {name}' for kind, name in pairs)}) => "
        f"({', '.join(f'{kind} {name}2' for kind, name in pairs)}) "
        f"{{ {' '.join(f'{name}2 = Identity({name})' for name in inputs)} }}",
    )
    assert_same(deploy(path).predict(inputs), ingot.compile(path).run(inputs))


def test_strings_come_back_as_from_an_executable(tmp_path):
    onnx.save(labelled_models.spell(), tmp_path / "m.onnx")
    endpoint, inputs = deploy(tmp_path / "m.onnx"), {"ids": np.array([[0, 1], [2, 3]])}
    assert_same(endpoint.predict(inputs), ingot.compile(tmp_path / "m.onnx").run(inputs))
    assert list(endpoint.predict(inputs, outputs=["negated"])) == ["negated"]


@pytest.mark.parametrize("words", [["é", ""], [b"\xc3\xa9", b""], np.array(["é", b""], object)])
def test_strings_are_sent_as_tritonclient_sends_them(words):
    theirs = tritonclient.http.InferInput("text", [2], "BYTES")
    theirs.set_data_from_numpy(np.array(["é".encode(), b""], object))
    body, length = tritonclient.http.InferenceServerClient.generate_request_body([theirs])
    with stand_in(200, b'{"outputs": []}') as (url, requests):
        infer(url, "m", {"text": words}, None, None, 60)
    ((headers, sent),) = requests
    ours = int(headers["Inference-Header-Content-Length"])
    assert (json.loads(sent[:ours]), sent[ours:]) == (json.loads(body[:length]), body[length:])


def test_mistakes_are_invalid_arguments(double):
    endpoint = deploy(double, options={"http_max_input_size": 10_000})
    for inputs, keywords, message in [
        ({"x": X.astype(np.float64)}, {}, "FP64"),
        ({"x": X[:, :3]}, {}, "shape"),
        ({"z": X}, {}, "'z'"),
        ({"x": np.zeros((500_000, 4), np.float32)}, {}, "--http-max-input-size"),
        ({"x": X}, {"outputs": ["w"]}, "'w'"),
        ({"x": X}, {"parameters": {"triton_x": 1}}, "triton_x"),
        (X, {}, "inputs: expected a dict"),
        ({"x": [[1], [1, 2]]}, {}, "'x' is not an array"),
        ({"x": [None]}, {}, "only str and bytes"),
        ({"x": X.astype(np.complex64)}, {}, "no type for complex64"),
        ({"x": X}, {"outputs": "y"}, "a list of names"),
        ({"x": X}, {"parameters": {"priority": [1]}}, "a string, a number or a boolean"),
    ]:
        with pytest.raises(ingot.InvalidArgument, match=message):
            endpoint.predict(inputs, **keywords)
    assert factor_of(endpoint) == 2


@pytest.mark.parametrize(
    ("answer", "code", "message"),
    [
        ((404, b'{"error": "no model"}'), "not_found", ": no model$"),
        ((500, b'{"error": "a fault"}'), "internal", ": a fault$"),
        ((501, b'{"error": "not that"}'), "unsupported", ": not that$"),
        ((503, b'{"error": "it is full"}'), "unavailable", ": it is full$"),
        ((502, b"<html>gateway"), "unavailable", "HTTP 502: <html>gateway"),
        ((302, b"", {"Location": "/elsewhere"}), "internal", "HTTP 302"),
        ((200, b"<html>"), "internal", "malformed answer"),
        ((200, b"{", {"Content-Length": 100}), "unavailable", "did not answer"),
        ((None,), "unavailable", "did not answer"),
    ],
)
def test_a_failure_has_its_code_and_is_not_retried(answer, code, message):
    with stand_in(*answer) as (url, requests), pytest.raises(ingot.Error, match=message) as caught:
        infer(url, "m", {"x": X}, None, None, 60)
    assert (caught.value.code, len(requests)) == (code, 1)


def test_a_silent_server_runs_out_of_time():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ingot.Error, match="timed out"):
            infer(url, "m", {"x": X}, None, None, 0.05)


def test_only_other_machines_are_reached_through_a_proxy(monkeypatch, double):
    endpoint = deploy(double)
    with stand_in(200, b'{"outputs": []}') as (proxy, requests):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        assert factor_of(endpoint) == 2
        assert requests == []
        infer("http://models.invalid", "m", {"x": X}, None, None, 60)
        assert [headers["Host"] for headers, _ in requests] == ["models.invalid"]


def test_tritonclient_calls_an_endpoint(double, protocol):
    description = deploy(double, 2, name="Named").describe()
    url = description["GrpcUrl" if protocol.name == "grpc" else "Url"].removeprefix("http://")
    with protocol.module.InferenceServerClient(url) as client:
        assert client.is_model_ready("Named")
        y = client.infer("Named", protocol.inputs(x=X)).as_numpy("y")
    np.testing.assert_array_equal(y, 2 * X)


def test_boto3_invokes_an_endpoint(monkeypatch, double):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    endpoint = deploy(double, 2)
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    body, npy = io.BytesIO(), "application/x-npy"
    np.save(body, X)
    with contextlib.closing(session.client("sagemaker-runtime", endpoint_url=endpoint.url)) as aws:
        answer = aws.invoke_endpoint(
            EndpointName=endpoint.name, Body=body.getvalue(), ContentType=npy, Accept=npy
        )
        np.testing.assert_array_equal(np.load(io.BytesIO(answer["Body"].read())), 2 * X)
