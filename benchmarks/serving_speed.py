"""Requests per second and latency of `ingot serve`, beside a server that does nothing."""

import contextlib
import json
import os
import subprocess
import urllib.request
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy
import tritonclient.grpc
from tritonclient.grpc import service_pb2

import serving
from benchmarks import load_tools, report
from benchmarks.load_tools import Load
from models import reference

ROUNDS = 7
CONNECTIONS = 32
BARE_SERVER = Path(__file__).parents[1] / "build" / "dev" / "benchmarks" / "bare-server"
BASELINE = "bare Beast"


def measure(model: Path) -> None:
    server_core, *other_cores = sorted(os.sched_getaffinity(0))
    if not other_cores:
        raise RuntimeError("the serving benchmark needs a core each for the server and the load")
    session = reference.session(model, 1)
    spec = session.get_inputs()[0]
    row = numpy.random.default_rng(0).standard_normal((1, spec.shape[1]), numpy.float32)
    tensor = {"name": spec.name, "datatype": "FP32", "shape": row.shape}

    # With the digits that a float32 needs, as a client in any typed language writes them.
    data = [float(str(value)) for value in row[0]]
    json_body = json.dumps({"inputs": [{**tensor, "data": data}]}).encode()
    binary = load_tools.triton_message({spec.name: row})
    message = service_pb2.ModelInferRequest(
        model_name="mlp", inputs=[tensor], raw_input_contents=[row.tobytes()]
    )

    program = [*load_tools.on_core(server_core), serving.INGOT, "serve"]
    with serving.serve(f"mlp={model}", program=program) as server:
        url = f"http://{server.url}/v2/models/mlp/infer"
        with urllib.request.urlopen(url, json_body) as response:
            answer = response.read().decode()
        expected = session.run(None, {spec.name: row})[0]
        numpy.testing.assert_allclose(json.loads(answer)["outputs"][0]["data"], expected[0], 1e-4)

        with bare_server(answer, server_core) as bare_url:
            senders = {
                BASELINE: partial(load_tools.wrk, bare_url, json_body, {}),
                "Ingot, HTTP with JSON": partial(load_tools.wrk, url, json_body, {}),
                "Ingot, HTTP with binary": partial(load_tools.wrk, url, *binary),
                "Ingot, gRPC": partial(send_grpc, server, message.SerializeToString()),
            }
            pinned = {name: partial(send, core=other_cores[-1]) for name, send in senders.items()}
            busy = load_tools.take_turns(pinned, CONNECTIONS, ROUNDS)
            alone = load_tools.take_turns(pinned, 1, ROUNDS)
    print_table(busy, alone)


@contextlib.contextmanager
def bare_server(answer: str, core: int) -> Iterator[str]:
    command = [*load_tools.on_core(core), BARE_SERVER, answer]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v2/models/mlp/infer"
        finally:
            process.kill()


def send_grpc(server: serving.Server, message: bytes, connections: int, core: int) -> Load:
    url = f"http://{server.grpc_url}/inference.GRPCInferenceService/ModelInfer"
    with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
        before = client.get_inference_statistics("mlp").model_stats[0].inference_count
        load = load_tools.grpc_calls(url, message, connections, core)
        computed = client.get_inference_statistics("mlp").model_stats[0].inference_count - before
    if computed < load.requests:
        raise RuntimeError(f"only {computed} of {load.requests} gRPC calls succeeded")
    return load


def print_table(busy: dict[str, list[Load]], alone: dict[str, list[Load]]) -> None:
    report.print_heading(
        "Serving",
        f"One row of `mlp`; the server on one core and the load on another. Requests per second at "
        f"{CONNECTIONS} connections, and latency at one. Medians of {ROUNDS} interleaved rounds.",
        *("server", "requests/s", f"of {BASELINE}", "range", "p50", "p99"),
    )
    for name, loads in busy.items():
        report.print_row(name, *load_tools.comparison_cells(loads, busy[BASELINE], alone[name]))
