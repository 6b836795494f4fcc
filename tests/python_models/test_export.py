"""Bound functions behind a separate `ingot serve`."""

import asyncio
import concurrent.futures
import contextlib
import gc
import json
import queue
import re
import runpy
import stat
import subprocess
import sys
import threading
import types
import urllib.request

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

import ingot
import serving
from ingot._export import Exporter
from triton_clients import Protocol, wait_until

X = [ingot.TensorSpec("x", np.int64, (-1, -1))]
Y = [ingot.TensorSpec("y", np.int64, (-1, -1))]
ONE = np.ones((1, 1), np.int64)
GRPC = Protocol("grpc")
PATIENCE = 60


def binder(**keywords):
    return ingot.Server(http_port=0, allow_grpc=False, metrics_port=0, **keywords)


def times(factor):
    return ingot.batch(lambda x: [factor * x])


def read_config(folder):
    text = (folder / "config.pbtxt").read_text()
    return text_format.Parse(text, model_config_pb2.ModelConfig())


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_what_is_written(tmp_path):
    workspace, models = tmp_path / 'a "work" space é', tmp_path / "new" / "models"
    server = binder(workspace=workspace)
    config = ingot.ModelConfig(max_batch_size=8, batcher=ingot.DynamicBatcher(50))
    server.bind("a", times(1), inputs=X, outputs=Y, config=config)
    server.bind("a", [times(3)] * 2, inputs=X, outputs=Y, config=config, version=3)
    server.bind("b", times(1), inputs=X, outputs=Y)
    server.export_repository(models)
    assert listing(models) == [
        "a/1/model.py",
        "a/3/model.py",
        "a/config.pbtxt",
        "b/1/model.py",
        "b/config.pbtxt",
    ]
    written = read_config(models / "a")
    assert (written.name, written.backend, written.max_batch_size) == ("a", "python", 8)
    assert written.version_policy.HasField("all")
    assert written.dynamic_batching.max_queue_delay_microseconds == 50
    socket = workspace / "ipc_proxy_backend_a"
    assert written.parameters["shared-memory-socket"].string_value == f"ipc://{socket}"
    assert socket.is_socket()
    assert stat.S_IMODE(socket.stat().st_mode) == 0o600
    with pytest.raises(RuntimeError, match="function in another process"):
        runpy.run_path(models / "a" / "1" / "model.py")
    server.stop()
    assert not socket.exists()

    with contextlib.closing(Exporter(server)) as exporter:
        text, files = exporter.files("a")
        assert socket.is_socket()
    assert json_format.Parse(text, model_config_pb2.ModelConfig()) == written
    assert files == {
        path: (models / "a" / path).read_bytes() for path in ("1/model.py", "3/model.py")
    }


def test_exporting_again(tmp_path):
    def export(*versions):
        server = binder(workspace=tmp_path / "workspace")
        for version in versions:
            server.bind("a", times(1), inputs=X, outputs=Y, version=version)
        server.export_repository(tmp_path / "models")
        server.stop()
        return (tmp_path / "models" / "a" / "config.pbtxt").stat().st_ino

    config = export(1, 2)
    (tmp_path / "models" / "a" / "notes.txt").touch()
    assert export(2, 3) == config
    assert listing(tmp_path / "models") == [
        "a/2/model.py",
        "a/3/model.py",
        "a/config.pbtxt",
        "a/notes.txt",
    ]


@pytest.mark.parametrize("path", ["b", "b/config.pbtxt", "b/1/model.py", "b/2/model.onnx"])
def test_nothing_else_is_replaced(tmp_path, path):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_text("mine")
    server = binder()
    for name in "ab":
        server.bind(name, times(1), inputs=X, outputs=Y)
    with pytest.raises(ingot.InvalidArgument, match=f"{path}' is in the way"):
        server.export_repository(tmp_path)
    assert (listing(tmp_path), (tmp_path / path).read_text()) == ([path], "mine")


def test_versions_that_differ(tmp_path):
    server = binder()
    server.bind("a", times(1), inputs=X, outputs=Y)
    server.bind("a", times(1), inputs=X, outputs=X, version=2)
    with pytest.raises(ingot.InvalidArgument, match="versions 1 and 2 .* differ in output"):
        server.export_repository(tmp_path)
    assert listing(tmp_path) == []


def test_a_socket_in_use_is_not_taken_over(tmp_path):
    with binder(workspace=tmp_path) as first, binder(workspace=tmp_path) as second:
        for server in (first, second):
            server.bind("a", times(1), inputs=X, outputs=Y)
        first.export_repository(tmp_path / "models")
        with pytest.raises(ingot.Error, match="in use"):
            second.export_repository(tmp_path / "models")
        second.stop()
        assert (tmp_path / "ipc_proxy_backend_a").is_socket()


def test_a_server_that_is_collected_stops_listening(tmp_path):
    server = binder(workspace=tmp_path)
    server.bind("a", times(1), inputs=X, outputs=Y)
    server.export_repository(tmp_path / "models")
    del server
    gc.collect()
    assert not (tmp_path / "ipc_proxy_backend_a").exists()


class Gate:
    """Holds its calls until it is opened, and notes the requests of each."""

    def __init__(self):
        self.opened = threading.Event()
        self.calls = []

    def __call__(self, requests):
        self.calls.append(requests)
        assert self.opened.wait(PATIENCE)
        return [{"y": request["x"]} for request in requests]


def inspect_request(requests):
    (request,) = requests
    facts = [request.id, request.parameters, request.requested_output_names]
    return [{"facts": np.array([[json.dumps(facts)]]), "text": request["text"]}]


def fail(requests):
    raise ingot.Error("as asked", requests[0].parameters["code"])


@pytest.fixture(scope="module")
def bound(tmp_path_factory):
    # Longer than a socket's address can be.
    folder = tmp_path_factory.mktemp("export") / ("long" * 30)
    closed = threading.Event()

    @ingot.batch
    async def count(x):
        try:
            for step in range(x.max()):
                yield [np.full_like(x, step)]
                await asyncio.sleep(3600 if x.max() == 1000 else 0)
            if x.max() == 2:
                raise ingot.InvalidArgument("two is too few")
        finally:
            closed.set()

    text = [ingot.TensorSpec("text", bytes, (-1, 1))]
    facts = [ingot.TensorSpec("facts", bytes, (-1, 1))]
    scalar = [ingot.TensorSpec("x", np.int64, (-1,))]
    priorities = ingot.DynamicBatcher(priority_levels=2, default_priority_level=2)
    gate = Gate()
    with binder(workspace=folder / "workspace") as server:
        for version in (1, 2, 5):
            server.bind("times", times(version), inputs=X, outputs=Y, version=version)
        server.bind("scalar", times(2), inputs=scalar, outputs=scalar)
        server.bind("inspect", inspect_request, inputs=text, outputs=text + facts)
        server.bind("fail", fail, inputs=X, outputs=Y)
        server.bind("gate", gate, inputs=X, outputs=Y, config=ingot.ModelConfig(batcher=priorities))
        patient = ingot.ModelConfig(max_batch_size=2, batcher=ingot.DynamicBatcher(3600e6))
        server.bind(
            "pairs", ingot.batch(lambda x: [x + x.sum()]), inputs=X, outputs=Y, config=patient
        )
        config = ingot.ModelConfig(max_batch_size=1, decoupled=True)
        server.bind("count", count, inputs=X, outputs=Y, config=config)
        server.export_repository(folder / "models")
        yield types.SimpleNamespace(
            server=server, models=folder / "models", gate=gate, closed=closed
        )


@pytest.fixture(scope="module")
def server(bound):
    with serving.serve("--model-repository", bound.models) as server:
        yield server


@pytest.mark.parametrize("size", [0, 3, 500_000])
def test_every_version_is_served(protocol, client, size):
    x = np.arange(2 * size).reshape(2, size)
    for version, factor in {"1": 1, "2": 2, "": 5}.items():
        result = client.infer("times", protocol.inputs(x=x), model_version=version)
        np.testing.assert_array_equal(result.as_numpy("y"), factor * x)


def test_scalars_keep_their_shape(protocol, client):
    result = client.infer("scalar", protocol.inputs(x=np.array([1, 2])))
    assert result.as_numpy("x").tolist() == [2, 4]


def test_a_request_arrives_whole(protocol, client):
    inputs = protocol.inputs(text=np.array([[b"a\0\xff\0"]], object))
    parameters = {"word": "é", "number": -3, "switch": True}
    wanted = [protocol.module.InferRequestedOutput("facts")]
    result = client.infer("inspect", inputs, outputs=wanted, request_id="r1", parameters=parameters)
    assert json.loads(result.as_numpy("facts").item()) == ["r1", parameters, ["facts"]]
    assert result.as_numpy("text") is None
    assert client.infer("inspect", inputs).as_numpy("text").item() == b"a\0\xff\0"


@pytest.mark.parametrize("code", ["invalid_argument", "not_found", "unavailable", "internal"])
def test_errors_keep_their_codes(server, code):
    with GRPC.connect(server) as client, pytest.raises(InferenceServerException) as raised:
        client.infer("fail", GRPC.inputs(x=ONE), parameters={"code": code})
    assert raised.value.status() == f"StatusCode.{code.upper()}"
    assert "as asked" in raised.value.message()


def pending(server, name):
    """How many requests wait in the binding process."""
    url = f"http://127.0.0.1:{server.metrics_port}/metrics"
    with urllib.request.urlopen(url, timeout=PATIENCE) as response:
        pattern = rf'^nv_inference_pending_request_count{{model="{name}".*}} (\d+)'
        return int(re.search(pattern, response.read().decode(), re.MULTILINE)[1])


def test_requests_share_the_binding_processes_queue(bound, server):
    def remote(value, priority):
        with GRPC.connect(server) as client:
            result = client.infer("gate", GRPC.inputs(x=value * ONE), priority=priority)
        return result.as_numpy("y").item()

    def local(value):
        return bound.server.infer("gate", {"x": value * ONE})["y"].item()

    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        try:
            results = [pool.submit(local, 0)]
            wait_until(lambda: bound.gate.calls)
            for count, call in enumerate([(remote, 1, 2), (local, 2), (remote, 3, 1)], 1):
                results.append(pool.submit(*call))
                wait_until(lambda count=count: pending(bound.server, "gate") == count)
            assert len(bound.gate.calls) == 1
        finally:
            bound.gate.opened.set()
        assert [result.result() for result in results] == [0, 1, 2, 3]
    assert [[r["x"].item() for r in call] for call in bound.gate.calls] == [[0], [3, 1, 2]]


def test_only_the_binding_process_waits_for_a_batch_to_fill(bound, server):
    with GRPC.connect(server) as client, concurrent.futures.ThreadPoolExecutor(1) as pool:
        remote = pool.submit(client.infer, "pairs", GRPC.inputs(x=ONE), client_timeout=PATIENCE)
        assert bound.server.infer("pairs", {"x": 10 * ONE}, timeout=PATIENCE)["y"].item() == 21
        assert remote.result().as_numpy("y").item() == 12


@contextlib.contextmanager
def streaming(server):
    replies = queue.SimpleQueue()
    with GRPC.connect(server) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        try:
            yield client, lambda: replies.get(timeout=PATIENCE)
        finally:
            client.stop_stream(cancel_requests=True)


def test_streams_keep_their_order(server):
    lengths = {"none": 0, "short": 3, "long": 200}
    steps = {name: [] for name in lengths}
    with streaming(server) as (client, reply):
        for name, length in lengths.items():
            inputs = GRPC.inputs(x=length * ONE)
            client.async_stream_infer(
                "count", inputs, request_id=name, enable_empty_final_response=True
            )
        ended = 0
        while ended < len(lengths):
            result = reply()
            response = result.get_response()
            if response.parameters["triton_final_response"].bool_param:
                ended += 1
            else:
                steps[response.id].append(result.as_numpy("y").item())
    assert steps == {name: list(range(length)) for name, length in lengths.items()}


def test_a_stream_that_fails(server):
    with streaming(server) as (client, reply):
        client.async_stream_infer("count", GRPC.inputs(x=2 * ONE))
        assert [reply().as_numpy("y").item() for _ in range(2)] == [0, 1]
        assert "two is too few" in reply().message()


def test_cancellation_reaches_the_function(bound, server):
    with streaming(server) as (client, reply):
        client.async_stream_infer("count", GRPC.inputs(x=1000 * ONE))
        assert reply().as_numpy("y").item() == 0
        bound.closed.clear()
    assert bound.closed.wait(PATIENCE)


PROGRAM = """
import os, sys, threading
import numpy as np
import ingot

@ingot.batch
def function(x):
    if x.item() == 0:
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print("running", flush=True)
        threading.Event().wait()
    return [x + int(sys.argv[2])]

specs = [ingot.TensorSpec("x", np.int64, (-1, 1))]
server = ingot.Server(workspace=sys.argv[1], http_port=0, allow_grpc=False, allow_metrics=False)
server.bind("m", function, inputs=specs, outputs=specs)
server.export_repository(sys.argv[1] + "/models")
print("exported", flush=True)
os.read(0, 1)
server.serve()
"""


def test_the_binding_process_comes_and_goes(tmp_path):
    @contextlib.contextmanager
    def program(addend):
        command = [sys.executable, "-c", PROGRAM, tmp_path, str(addend)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as process:
            try:
                assert process.stdout.readline() == "exported\n"
                yield process
            finally:
                process.kill()

    def start(process):
        print(file=process.stdin, flush=True)
        wait_until(lambda: client.is_model_ready("m"))
        assert client.is_server_ready()

    def infer(value):
        return client.infer("m", GRPC.inputs(x=value * ONE)).as_numpy("x").item()

    def expect_failure(call, code="UNAVAILABLE"):
        with pytest.raises(InferenceServerException) as raised:
            call()
        assert raised.value.status() == f"StatusCode.{code}"
        wait_until(lambda: not client.is_model_ready("m"))

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
        first = stack.enter_context(program(10))
        server = stack.enter_context(serving.serve("--model-repository", tmp_path / "models"))
        client = stack.enter_context(GRPC.connect(server))
        expect_failure(lambda: infer(1))
        start(first)
        assert infer(1) == 11

        # It leaves its socket, and a child that was forked while the connection was open.
        open_request = pool.submit(infer, 0)
        assert first.stdout.readline() == "running\n"
        first.kill()
        expect_failure(lambda: open_request.result(PATIENCE), "INTERNAL")

        second = stack.enter_context(program(20))
        start(second)
        assert infer(1) == 21
        second.terminate()
        assert second.wait(PATIENCE) == 0
        expect_failure(lambda: infer(1))
        assert not (tmp_path / "ipc_proxy_backend_m").exists()


def test_a_stopping_server_still_answers(tmp_path):
    gate = Gate()
    with binder() as bound, concurrent.futures.ThreadPoolExecutor(2) as pool:
        bound.bind("gate", gate, inputs=X, outputs=Y)
        bound.export_repository(tmp_path)
        with (
            serving.serve("--model-repository", tmp_path) as server,
            GRPC.connect(server) as client,
        ):
            result = pool.submit(client.infer, "gate", GRPC.inputs(x=7 * ONE))
            wait_until(lambda: gate.calls)
            stopped = pool.submit(bound.stop)
            wait_until(lambda: not bound.is_alive())
            gate.opened.set()
            assert result.result(PATIENCE).as_numpy("y").item() == 7
            stopped.result(PATIENCE)
