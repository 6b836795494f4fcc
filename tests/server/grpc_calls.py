"""Models that need no compiling, and gRPC calls below tritonclient's level."""

import contextlib
import queue
import re
import urllib.request

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import serving
from triton_clients import wait_until, write_model

DATATYPES = [
    *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("FP16", "BF16", "FP32", "FP64", "BYTES"),
]
# Keeps the window small, so that a reader who stalls soon holds up the server's writes.
SMALL_WINDOW = ("grpc.http2.bdp_probe", 0)


def config(backend, inputs, outputs, more=""):
    """`inputs` and `outputs` map names to datatypes. All are vectors."""
    lines = [f'backend: "{backend}"', more]
    for role, tensors in (("input", inputs), ("output", outputs)):
        for name, datatype in tensors.items():
            data_type = "TYPE_" + datatype.replace("BYTES", "STRING")
            lines.append(f'{role} {{ name: "{name}" data_type: {data_type} dims: -1 }}')
    return "\n".join(lines)


def write_models(repository):
    """An identity for each datatype, under that name, and one model for each probe backend."""

    def identity(datatype, backend="identity", more=""):
        return config(backend, {"INPUT0": datatype}, {"OUTPUT0": datatype}, more)

    three = {"0": "INT32", "1": "BYTES", "2": "INT32"}
    configs = {datatype: identity(datatype) for datatype in DATATYPES} | {
        "three": config(
            "identity",
            {f"INPUT{n}": datatype for n, datatype in three.items()},
            {f"OUTPUT{n}": datatype for n, datatype in three.items()},
        ),
        "sequence": identity(
            "INT32", more="sequence_batching { max_sequence_idle_microseconds: 600000000 }"
        ),
        "gated": identity("INT32", "gated"),
        "parameters": config("parameters", {"INPUT0": "INT32"}, {"OUTPUT0": "BYTES"}),
        "repeat": config(
            "repeat",
            {"INPUT0": "INT32"},
            {"OUTPUT0": "INT32"},
            "model_transaction_policy { decoupled: true }",
        ),
    }
    for name, text in configs.items():
        write_model(repository, name, text)
    return repository


def serve(repository, *arguments, **options):
    return serving.serve(
        "--model-repository", repository, *arguments, program=[serving.PROBE_SERVER], **options
    )


def channel_to(server, *options):
    """On a connection of its own."""
    options = [
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", -1),
        *options,
    ]
    return grpc.insecure_channel(server.grpc_url, options)


@contextlib.contextmanager
def connect(server, *options):
    with channel_to(server, *options) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def request(model, values=(7,), id="", **parameters):
    """For a model whose one input is INT32."""
    message = service_pb2.ModelInferRequest(
        model_name=model,
        id=id,
        inputs=[{"name": "INPUT0", "datatype": "INT32", "shape": [len(values)]}],
        raw_input_contents=[np.asarray(values, np.int32).tobytes()],
    )
    for key, value in parameters.items():
        field = "bool_param" if isinstance(value, bool) else "int64_param"
        setattr(message.parameters[key], field, value)
    return message


def values_of(response):
    return np.frombuffer(response.raw_output_contents[0], np.int32).tolist()


@contextlib.contextmanager
def fails(code, text=""):
    """`code` is the status's name, and `text` a part of its message."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert text in caught.value.details()


class Stream:
    """ModelStreamInfer, which stays open until it is closed."""

    def __init__(self, stub, **options):
        self._requests = queue.SimpleQueue()
        self.responses = stub.ModelStreamInfer(iter(self._requests.get, None), **options)

    def send(self, message):
        self._requests.put(message)

    def call(self, message):
        self.send(message)
        return next(self.responses)

    def close(self):
        self._requests.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.responses.cancel()
        self.close()


class Gate:
    """Controls the model "gated"."""

    def __init__(self, repository):
        self.folder = repository / "gated" / "1"
        self._closed = self.folder / "closed"
        self._runs = self.folder / "runs"

    def runs(self):
        """The ids of the requests that have begun to run since the gate was closed."""
        return self._runs.read_text().split()

    def wait_for(self, id):
        wait_until(lambda: id in self.runs())

    def open(self):
        self._closed.unlink(missing_ok=True)

    def __enter__(self):
        self._runs.write_text("")
        self._closed.touch()
        return self

    def __exit__(self, *_):
        self.open()


def pending(server, model):
    """How many requests wait in the model's queue."""
    with urllib.request.urlopen(server.metrics_url) as page:
        pattern = rf'nv_inference_pending_request_count{{model="{model}".*}} (\d+)'
        return int(re.search(pattern, page.read().decode())[1])
