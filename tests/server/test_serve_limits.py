"""A server with little memory to spare refuses what is beyond the limits of docs/security.md."""

import contextlib
import gzip
import json
import os
import resource
import struct

import grpc
import psutil
import pytest
from grpc_calls import channel_to, config, fails, request
from onnx import helper
from plain_http import call
from served_models import make_model
from tritonclient.grpc import service_pb2

import serving
from triton_clients import write_model

pytestmark = pytest.mark.skipif(
    "SANITIZED_SERVER" in os.environ, reason="a sanitizer cannot work under a cap on memory"
)

LIMIT = 4 << 20
SPARE_MEMORY = 12 * LIMIT
# As many items of two bytes as fit in a body.
MANY = LIMIT // 2 - 200
HUGE = 1 << 40


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name in ("INT32", "BYTES"):
        write_model(folder, name, config("identity", {"INPUT0": name}, {"OUTPUT0": name}))
    # Its answer to n numbers has n * n.
    square = make_model(
        [helper.make_node("Einsum", ["INPUT0"] * 2, ["y"], equation="bi,bj->bij")],
        {"INPUT0": ("float32", ["batch", "n"])},
        {"y": ("float32", ["batch", "n", "n"])},
    )
    write_model(folder, "square", versions={1: square})
    return folder


@contextlib.contextmanager
def capped(models, spare):
    flags = ["--http-max-input-size", "--grpc-max-message-size", "--max-queued-bytes"]
    # Each further arena would reserve more addresses than the cap has to spare.
    env = {**os.environ, "MALLOC_ARENA_MAX": "1"}
    with serving.serve(models, *(f"{f}={LIMIT}" for f in flags), "--threads=1", env=env) as server:
        check_serving(server)
        process = psutil.Process(server.process.pid)
        process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + spare,) * 2)
        yield server


@pytest.fixture(scope="module")
def server(models):
    with capped(models, SPARE_MEMORY) as running:
        yield running


def infer_body(datatype="INT32", shape="1", data='"data": [7]', more=""):
    tensor = f'"name": "INPUT0", "datatype": "{datatype}", "shape": [{shape}], {data}'
    return f'{{{more}"inputs": [{{{tensor}}}]}}'


def grpc_infer(server, message, **options):
    if not isinstance(message, bytes):
        message = message.SerializeToString()
    with channel_to(server) as channel:
        method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        return service_pb2.ModelInferResponse.FromString(method(message, timeout=60, **options))


def check_serving(server):
    status, answer = call(server, "POST", "/v2/models/INT32/infer", infer_body())
    assert (status, answer["outputs"][0]["data"]) == (200, [7])
    assert grpc_infer(server, request("INT32")).raw_output_contents == [struct.pack("<i", 7)]


@contextlib.contextmanager
def at_little_cost(server):
    """Counts the server's own time, which a busy machine does not add to. It takes milliseconds."""
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    yield
    assert sum(process.cpu_times()[:2]) - before < 2
    check_serving(server)


def npy(descr, shape):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape},)}}\n".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(header)) + header


def keys():
    return ",".join(f'"{number:x}":0' for number in range(LIMIT // 12))


INFER = "/v2/models/INT32/infer"
STRINGS = "/v2/models/BYTES/infer"
GENERATE = "/v2/models/INT32/generate"
INVOKE = "/endpoints/INT32/invocations"
NPY = {"Content-Type": "application/x-npy"}
NESTED = "[" * MANY + "]" * MANY

# The path, what makes the body, the headers, and the status and words of the refusal.
OVER_HTTP = {
    "body": (INFER, lambda: bytes(16 * LIMIT), {}, 413, "--http-max-input-size"),
    "promised body": (INFER, bytes, {"Content-Length": HUGE}, 413, "--http-max-input-size"),
    "inflated body": (
        INFER,
        lambda: gzip.compress(bytes(16 * LIMIT), 1),
        {"Content-Encoding": "gzip"},
        413,
        "--http-max-input-size",
    ),
    "headers": (INFER, infer_body, {"X-Long": "a" * LIMIT}, 431, "--max-header-size"),
    "nested data": (INFER, lambda: infer_body(data=f'"data": {NESTED}'), {}, 400, "100 deep"),
    "nested unknown": (INFER, lambda: infer_body(more=f'"a": {NESTED},'), {}, 400, "100 deep"),
    "nested array": (INVOKE, lambda: NESTED, {}, 424, "100 deep"),
    "nested control": ("/v2/repository/index", lambda: f'{{"a": {NESTED}}}', {}, 400, "100 deep"),
    "rank": (INFER, lambda: infer_body(shape="1," * MANY + "1"), {}, 400, "100 axes"),
    "npy rank": (INVOKE, lambda: npy("<i4", "1," * MANY), NPY, 424, "damaged"),
    "shape": (INFER, lambda: infer_body(shape=HUGE), {}, 400, f"expected {HUGE} elements"),
    "overflowing shape": (INFER, lambda: infer_body(shape=1 << 62), {}, 400, "too large"),
    "strings": (STRINGS, lambda: infer_body("BYTES", HUGE, '"data": [""]'), {}, 400, "elements"),
    "binary size": (
        INFER,
        lambda: infer_body(shape=HUGE, data=f'"parameters": {{"binary_data_size": {4 * HUGE}}}'),
        {},
        400,
        "0 bytes are left",
    ),
    "npy shape": (INVOKE, lambda: npy("<i4", HUGE), NPY, 424, "truncated"),
    "npy strings": ("/endpoints/BYTES/invocations", lambda: npy("<U0", HUGE), NPY, 424, "<U0"),
    "parameters": (INFER, lambda: infer_body(more=f'"parameters": {{{keys()}}},'), {}, 400, "1024"),
    "generate's parameters": (GENERATE, lambda: f"{{{keys()}}}", {}, 400, "1024"),
}


@pytest.mark.parametrize("case", OVER_HTTP)
def test_over_http(server, case):
    path, make_body, headers, expected, words = OVER_HTTP[case]
    with at_little_cost(server):
        status, answer = call(server, "POST", path, make_body(), headers)
    assert (status, words in json.dumps(answer)) == (expected, True), answer


def message(model="INT32", datatype=None, shape=(1,), raw=bytes(4)):
    tensor = {"name": "INPUT0", "datatype": datatype or model, "shape": shape}
    return service_pb2.ModelInferRequest(
        model_name=model, inputs=[tensor], raw_input_contents=[raw] if raw is not None else []
    )


def parameters(count):
    return request("INT32", **dict.fromkeys(map(str, range(count)), 1))


# What makes the message, and the status and words of the refusal.
OVER_GRPC = {
    "message": (lambda: bytes(2 * LIMIT), "RESOURCE_EXHAUSTED", "--grpc-max-message-size"),
    # A field of no known number, as a group within itself.
    "nesting": (lambda: b"\x7b" * MANY + b"\x7c" * MANY, "INVALID_ARGUMENT", "not a valid"),
    "rank": (lambda: message(shape=[1] * 60_000), "INVALID_ARGUMENT", "expected rank 1"),
    "axes": (lambda: message(shape=[1] * 200_000), "INVALID_ARGUMENT", "65536 fields"),
    "inputs": (lambda: b"\x2a\0" * MANY, "INVALID_ARGUMENT", "65536 fields"),
    "shape": (lambda: message(shape=[HUGE]), "INVALID_ARGUMENT", f"expected {4 * HUGE} bytes"),
    "typed shape": (lambda: message(shape=[HUGE], raw=None), "INVALID_ARGUMENT", "elements"),
    "overflowing shape": (lambda: message(shape=[1 << 62]), "INVALID_ARGUMENT", "too large"),
    "strings": (lambda: message("BYTES", shape=[HUGE]), "INVALID_ARGUMENT", "too few"),
    "string": (lambda: message("BYTES", raw=b"\xff" * 4), "INVALID_ARGUMENT", "0 bytes are left"),
    "parameters": (lambda: parameters(15_000), "INVALID_ARGUMENT", "1024 parameters"),
}


@pytest.mark.parametrize("case", OVER_GRPC)
def test_over_grpc(server, case):
    make_message, code, words = OVER_GRPC[case]
    with at_little_cost(server), fails(code, words):
        grpc_infer(server, make_message())


def test_a_message_that_inflates_beyond_the_limit(server):
    with at_little_cost(server), fails("RESOURCE_EXHAUSTED", "--grpc-max-message-size"):
        grpc_infer(server, bytes(16 * LIMIT), compression=grpc.Compression.Gzip)


def test_a_message_larger_than_the_cap(models):
    """gRPC holds what arrives up to its quota, which docs/grpc.md gives."""
    spare = 2 * LIMIT + (64 << 20) + SPARE_MEMORY
    with capped(models, spare) as server, at_little_cost(server), fails("RESOURCE_EXHAUSTED"):
        grpc_infer(server, bytes(spare + LIMIT))


def test_the_cap_holds_and_a_lack_of_memory_is_survived(server):
    """Without the cap, this answer of 64 MiB would be computed."""
    with at_little_cost(server), fails("UNAVAILABLE", "memory"):
        grpc_infer(server, message("square", "FP32", [1, 4096], bytes(4 * 4096)))
