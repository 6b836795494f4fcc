"""Servers that share an inherited socket, and replace each other under load."""

import contextlib
import http.client
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tritonclient.grpc
from served_models import ADD_BODY, add_head, assert_added, read_response, rows

import ingot
import serving
from triton_clients import Protocol, wait_until

# So long that a server which waited for it would fail the test.
FOR_EVER = 9999


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@pytest.fixture
def start(model_files, listener):
    """Starts a server on `listener`, and returns its process once it serves."""
    with contextlib.ExitStack() as stack:

        def started(*flags, protocol="http", shared=listener):
            reading, writing = os.pipe()
            command = [serving.INGOT, "serve", model_files["add"], model_files["mlp"], *flags]
            command += [f"--{protocol}-fd", shared.fileno(), "--ready-fd", writing]
            process = subprocess.Popen(map(str, command), pass_fds=(shared.fileno(), writing))
            stack.enter_context(process)
            stack.callback(process.kill)
            os.close(writing)
            with os.fdopen(reading, "rb") as ready:
                assert len(ready.read()) == 1
            return process

        yield started


def connect(listener):
    return contextlib.closing(http.client.HTTPConnection(*listener.getsockname()[:2], timeout=60))


def name_of_server(connection):
    connection.request("GET", "/v2")
    return connection.getresponse().read().split(b'"')[3].decode()


def holds(pid, held):
    """Whether the process has a descriptor of the socket `held`."""
    wanted = f"socket:[{os.fstat(held.fileno()).st_ino}]"
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().name == wanted:
                return True
    return False


def test_connections_spread_and_the_socket_outlives_a_server(start, listener):
    first, _ = start("--id=first", "--drain-secs", FOR_EVER), start("--id=second")

    def names():
        for _ in range(100):
            with connect(listener) as connection:
                yield name_of_server(connection)

    assert 15 < list(names()).count("first") < 85
    first.terminate()
    assert first.wait(timeout=60) == 0
    assert set(names()) == {"second"}


def test_a_client_that_comes_early_waits_for_the_models(start, listener):
    with socket.create_connection(listener.getsockname(), timeout=60) as client:
        client.sendall(add_head() + ADD_BODY)
        start()
        assert_added(read_response(client.makefile("rb")))


def test_a_stopping_server_waits_for_a_first_request_and_for_a_next_one(start, listener):
    process = start("--drain-secs", FOR_EVER)
    silent, used = (socket.create_connection(listener.getsockname(), timeout=60) for _ in "ab")
    with silent, used:
        # Connections are accepted in order, so this shows that both are.
        used.sendall(add_head() + ADD_BODY)
        assert read_response(used.makefile("rb"))[1]["Connection"] == "keep-alive"
        process.terminate()
        wait_until(lambda: not holds(process.pid, listener))
        for client in (silent, used):
            with client.makefile("rb") as stream:
                client.sendall(add_head() + ADD_BODY)
                response = read_response(stream)
                assert_added(response)
                assert response[1]["Connection"] == "close"
                assert stream.read() == b""
    assert process.wait(timeout=60) == 0


def test_an_idle_client_is_dropped_when_the_time_is_up(start, listener):
    process = start("--drain-secs=0.1")
    with connect(listener) as connection:
        name_of_server(connection)
        process.terminate()
        assert process.wait(timeout=60) == 0
        assert connection.sock.recv(1) == b""


@pytest.mark.parametrize("name", ["http", "grpc"])
def test_busy_clients_see_no_failure_while_servers_are_replaced(start, listener, name):
    protocol = Protocol(name)
    url = f"127.0.0.1:{listener.getsockname()[1]}"
    # gRPC's clients leave after half of this, and HTTP's at once.
    flags = ["--drain-secs", 6 if name == "grpc" else FOR_EVER]
    answers = [0] * 3
    done = threading.Event()

    def call(index):
        with protocol.module.InferenceServerClient(url) as client:
            while not done.is_set():
                result = client.infer("mlp", protocol.inputs(**rows(2)))
                assert result.as_numpy("y").shape == (2, 3)
                answers[index] += 1

    def await_answers():
        before = list(answers)
        wait_until(lambda: all(map(int.__gt__, answers, before)) or any(c.done() for c in calls))

    old = start(*flags, protocol=name)
    with ThreadPoolExecutor(len(answers)) as pool:
        calls = [pool.submit(call, index) for index in range(len(answers))]
        try:
            for _ in range(2):
                await_answers()
                new = start(*flags, protocol=name)
                old.terminate()
                assert old.wait(timeout=60) == 0
                old = new
            await_answers()
        finally:
            done.set()
    for finished in calls:
        finished.result()


def test_access_follows_the_sockets_address(start, listener):
    start("--host=0.0.0.0", "--allow-grpc=false", "--allow-metrics=false")
    with connect(listener) as connection:
        connection.request("POST", "/v2/logging", "{}")
        assert connection.getresponse().status == 200

    with socket.socket() as everywhere:
        # Every address, but only through the loopback device.
        everywhere.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        everywhere.bind(("0.0.0.0", 0))
        everywhere.listen()
        start(shared=everywhere)
        address = "127.0.0.1", everywhere.getsockname()[1]
        with contextlib.closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
            connection.request("POST", "/v2/logging", "{}")
            assert connection.getresponse().status == 403


def test_a_models_worker_does_not_inherit_the_socket(start, listener, tmp_path):
    (tmp_path / "hosted" / "1").mkdir(parents=True)
    (tmp_path / "hosted" / "config.pbtxt").write_text(
        'backend: "python" input {name: "x" data_type: TYPE_FP32 dims: 1}'
        'output {name: "y" data_type: TYPE_FP32 dims: 1}'
    )
    (tmp_path / "hosted" / "1" / "model.py").write_text(
        "import os, pathlib\n"
        f"pathlib.Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))\n"
        "class TritonPythonModel:\n"
        "    def execute(self, requests): ...\n"
    )
    process = start(tmp_path)
    assert holds(process.pid, listener)
    assert not holds((tmp_path / "pid").read_text(), listener)
    process.terminate()
    assert process.wait(timeout=60) == 0


def test_a_bad_descriptor_is_refused(model_files, listener):
    with socket.socket() as deaf, Path(os.devnull).open() as file:
        good, unbound, reading = listener.fileno(), deaf.fileno(), file.fileno()
        for flags, message in [
            (["--http-fd=999"], "--http-fd: descriptor 999 is not open"),
            (["--http-fd=1"], "above 2"),
            ([f"--http-fd={reading}"], "is not a TCP socket"),
            ([f"--grpc-fd={unbound}"], f"--grpc-fd: descriptor {unbound} is not listening"),
            ([f"--ready-fd={reading}"], "not open for writing"),
            ([f"--http-fd={good}", f"--grpc-fd={good}"], "two purposes"),
            ([f"--http-fd={good}", "--http-port=1"], "excludes"),
            ([f"--http-fd={good}", "--allow-http=false"], "cannot go with"),
        ]:
            result = subprocess.run(
                [serving.INGOT, "serve", model_files["add"], *flags],
                pass_fds=(good, unbound, reading),
                capture_output=True,
                text=True,
                timeout=60,
            )
            assert (result.returncode, message in result.stderr) == (2, True), result.stderr


def test_a_server_in_a_program_leaves_the_socket_to_its_owner(model_files, listener):
    reading, writing = os.pipe()
    server = ingot.Server(grpc_fd=listener.fileno(), ready_fd=writing, drain_secs=0.1)
    server.add("add", model_files["add"])
    for _ in range(2):
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        with server, tritonclient.grpc.InferenceServerClient(url) as client:
            assert client.is_model_ready("add")
    with os.fdopen(reading, "rb") as ready:
        assert len(ready.read()) == 1
