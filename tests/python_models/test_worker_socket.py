"""A worker that the server connects to, at the parameter `shared-memory-socket`."""

import contextlib
import json
import os
import queue
import socket
import struct
import threading

import numpy as np
import pytest
from supervised_models import connect, is_ready, run, write
from tritonclient.utils import InferenceServerException

import ingot.backend_utils as pb_utils
import serving
from ingot._worker import serve_connection
from triton_clients import wait_until


class Echo:
    def execute(self, requests):
        texts = [json.dumps(r.inputs()[0].as_numpy().item().decode()).encode() for r in requests]
        tensors = [pb_utils.Tensor("result", np.array([text], object)) for text in texts]
        return [pb_utils.InferenceResponse([tensor]) for tensor in tensors]


@contextlib.contextmanager
def listening(path, serve):
    """Has `serve` deal with each connection in turn."""
    connections = []

    def accept():
        with contextlib.suppress(OSError):
            while True:
                connections.append(listener.accept()[0])
                with connections[-1]:
                    serve(connections[-1])

    folder = os.open(path.parent, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
        os.close(folder)
        listener.listen()
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield
        finally:
            path.unlink()
            for sock in (listener, *connections):
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
            thread.join()


def frame(**message):
    text = json.dumps(message).encode()
    return struct.pack("<II", len(text), 0) + text


def read_frame(sock):
    header = sock.recv(8, socket.MSG_WAITALL)
    if not header:
        return None
    text, payload = struct.unpack("<II", header)
    return json.loads(sock.recv(text + payload, socket.MSG_WAITALL)[:text])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def server(repository):
    arguments = ["--model-repository", repository, "--model-control-mode=explicit"]
    with serving.serve(*arguments, "--backend-config=python,interpreter=/no/python") as running:
        yield running


def load(server, repository, name, address):
    write(repository, name, source="", **{"shared-memory-socket": address})
    with connect(server) as client:
        client.load_model(name)


def test_readiness_follows_the_listener(server, repository, tmp_path):
    path = tmp_path / ("longer than an address " * 5) / "socket"
    path.parent.mkdir()
    with listening(path, lambda sock: serve_connection(sock, Echo)):
        load(server, repository, "echo", f"ipc://{path}")
        assert run(server, "echo", "a" * 100_000) == "a" * 100_000
    wait_until(lambda: not is_ready(server, "echo"))
    with pytest.raises(InferenceServerException, match="not ready"):
        run(server, "echo")
    with listening(path, lambda sock: serve_connection(sock, Echo)):
        wait_until(lambda: is_ready(server, "echo"))
        assert run(server, "echo", "b" * 100_000) == "b" * 100_000


def test_an_address_must_be_a_socket_that_listens(server, repository, tmp_path):
    with pytest.raises(InferenceServerException, match="cannot connect to .*absent"):
        load(server, repository, "absent", f"ipc://{tmp_path}/absent")
    with pytest.raises(InferenceServerException, match="Expected ipc://PATH"):
        load(server, repository, "bare", tmp_path / "absent")


def output(**place):
    return [{"name": "result", "datatype": "UINT8", "shape": [8], "size": 8, **place}]


BREACHES = {
    "outside": (frame(type="response", key=1, outputs=output()), "outside its frame"),
    "block": (frame(type="response", key=1, outputs=output(block=5)), "not in a block"),
    "release": (frame(type="done", release=[5]), "not lent"),
    "key": (frame(type="response", key=99), "no request has had the key 99"),
    "twice": (frame(type="done") * 2, "no batch is running"),
    "type": (frame(type="dance"), "is unknown"),
    "huge": (struct.pack("<II", 1 << 31, 0), "too large"),
}


@pytest.mark.parametrize("name", BREACHES)
def test_a_breach_of_the_protocol_ends_the_connection(server, repository, tmp_path, name):
    answer, message = BREACHES[name]
    after_answer = queue.Queue()

    def misbehave(sock):
        read_frame(sock)
        sock.sendall(frame(type="started"))
        if read_frame(sock) is not None:
            sock.sendall(answer)
            after_answer.put(read_frame(sock))

    with listening(tmp_path / "socket", misbehave):
        load(server, repository, name, f"ipc://{tmp_path}/socket")
        with pytest.raises(InferenceServerException, match=f"broke the protocol: .*{message}"):
            run(server, name)
        assert after_answer.get(timeout=60) is None
