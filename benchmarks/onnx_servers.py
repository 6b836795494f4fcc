"""An ONNX model behind `ingot serve`, and on ONNX Runtime behind each peer server."""

import base64
import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import environments
import serving
from benchmarks import clients, load_tools, python_peers
from benchmarks.load_tools import Load, Message
from models import reference
from models.reference import Arrays

TRITON, PYTRITON, LITSERVE = "Triton", "PyTriton", "LitServe"
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Traffic:
    """Requests for a model with one output, and the right answers."""

    requests: Sequence[Arrays]
    answers: Sequence[np.ndarray]

    @classmethod
    def of(cls, model: Path, requests: Sequence[Arrays]) -> "Traffic":
        session = reference.session(model, CORES)
        return cls(requests, [session.run(None, request)[0] for request in requests])


Sender = Callable[[Traffic, int, int], Load]
"""Takes the number of requests and of clients, and raises if any answer is wrong."""


@dataclass(frozen=True)
class Server:
    name: str
    command: python_peers.Command
    ready_path: str = "/v2/models/model/ready"
    infer_path: str = "/v2/models/model/infer"
    message: Callable[[Arrays], Message] = load_tools.triton_message

    @contextlib.contextmanager
    def running(self) -> Iterator[Sender]:
        with python_peers.running(self.command, self.ready_path) as url:
            yield partial(self._send, url + self.infer_path)

    def _send(self, url: str, traffic: Traffic, count: int, client_count: int) -> Load:
        order = [index % len(traffic.requests) for index in range(count)]
        messages = [self.message(request) for request in traffic.requests]
        load, bodies = clients.send(url, [messages[index] for index in order], client_count)
        for index, body in zip(order, bodies, strict=True):
            expected = traffic.answers[index].ravel()
            actual = np.frombuffer(body[-expected.nbytes :], expected.dtype)
            reference.assert_matches({self.name: actual}, {self.name: expected})
        return load


def ingot(file: Path, cache: Path, name: str = "Ingot") -> Server:
    """With no configuration."""
    serve = ["env", f"INGOT_CACHE_DIR={cache}", serving.INGOT, "serve", f"model={file}"]
    return Server(name, lambda port, _: [*serve, *python_peers.http_flags(port)])


def peer(server: str, file: Path, instances: int, batch: int = 1) -> Server:
    """The instances divide the cores. With a `batch`, they pad sentences of like length."""
    threads = CORES // instances
    name = f"{server}, {instances}×{threads}" + (f", batches of {batch}" if batch > 1 else "")
    settings = {"file": str(file), "instances": instances, "threads": threads, "batch": batch}
    env = ["env", f"ONNX_PEER={json.dumps(settings)}"]
    if server == TRITON:
        config = _triton_config(file, instances, batch)
        return Server(name, lambda port, folder: [*env, *_triton(config, port, folder)])

    python = environments.python_of(server.lower())
    script = python_peers.script(python, f"onnx_on_{server.lower()}.py")
    protocol = ("/health", "/predict", _litserve_message) if server == LITSERVE else ()
    return Server(name, lambda port, folder: [*env, *script(port, folder)], *protocol)


def _triton(config: str, port: int, folder: Path) -> list[object]:
    model = folder / "repository" / "model"
    (model / "1").mkdir(parents=True)
    shutil.copy(python_peers.PROGRAMS / "onnx_on_triton.py", model / "1" / "model.py")
    shutil.copy(python_peers.PROGRAMS / "onnx_peer.py", model / "1")
    (model / "config.pbtxt").write_text(config)
    return python_peers.tritonserver(port, folder, model.parent)


def _triton_config(file: Path, instances: int, batch: int) -> str:
    def fields(spec: onnx.ValueInfoProto) -> str:
        tensor = spec.type.tensor_type
        dtype = load_tools.DATATYPES[onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name]
        dims = [-1] * (len(tensor.shape.dim) - 1)
        return f'name: "{spec.name}" data_type: TYPE_{dtype} dims: {dims}'

    graph = onnx.load(file).graph
    return "\n".join(
        [
            f'backend: "python" max_batch_size: {batch} dynamic_batching {{}}',
            f"instance_group {{ kind: KIND_CPU count: {instances} }}",
            *(f"input {{ {fields(spec)} allow_ragged_batch: true }}" for spec in graph.input),
            *(f"output {{ {fields(spec)} }}" for spec in graph.output),
        ]
    )


def _litserve_message(inputs: Arrays) -> Message:
    tensors = {
        name: (array.dtype.name, array.shape, base64.b64encode(array.tobytes()).decode())
        for name, array in inputs.items()
    }
    return json.dumps(tensors).encode(), {"Content-Type": "application/json"}
