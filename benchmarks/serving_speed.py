"""Requests per second and latency of `ingot serve`, beside a server that does nothing."""

import contextlib
import json
import os
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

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
    header = json.dumps(
        {
            "inputs": [{**tensor, "parameters": {"binary_data_size": row.nbytes}}],
            "parameters": {"binary_data_output": True},
        }
    ).encode()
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
            sizes = {"Inference-Header-Content-Length": len(header)}
            senders = {
                BASELINE: partial(load_tools.wrk, bare_url, json_body, {}),
                "Ingot, HTTP with JSON": partial(load_tools.wrk, url, json_body, {}),
                "Ingot, HTTP with binary": partial(
                    load_tools.wrk, url, header + row.tobytes(), sizes
                ),
                "Ingot, gRPC": partial(send_grpc, server, message.SerializeToString()),
            }
            busy = take_turns(senders, CONNECTIONS, other_cores[-1])
            alone = take_turns(senders, 1, other_cores[-1])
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
        load = load_tools.h2load(url, message, connections, core)
        computed = client.get_inference_statistics("mlp").model_stats[0].inference_count - before
    if computed < load.requests:
        raise RuntimeError(f"only {computed} of {load.requests} gRPC calls succeeded")
    return load


def take_turns(
    senders: dict[str, Callable[[int, int], Load]], connections: int, core: int
) -> dict[str, list[Load]]:
    loads: dict[str, list[Load]] = {name: [] for name in senders}
    order = list(senders)
    for _ in range(ROUNDS):
        for name in order:
            loads[name].append(senders[name](connections, core))
        order.reverse()
    return loads


def print_table(busy: dict[str, list[Load]], alone: dict[str, list[Load]]) -> None:
    report.print_heading(
        "Serving",
        f"One row of `mlp`; the server on one core and the load on another. Requests per second at "
        f"{CONNECTIONS} connections, and latency at one. Medians of {ROUNDS} interleaved rounds.",
        *("server", "requests/s", f"of {BASELINE}", "range", "p50", "p99"),
    )
    for name, loads in busy.items():
        shares = [ours.rate / bare.rate for ours, bare in zip(loads, busy[BASELINE], strict=True)]
        report.print_row(
            name,
            f"{median(load.rate for load in loads):,.0f}",
            f"{median(shares):.2f}",
            f"{min(shares):.2f} to {max(shares):.2f}",
            report.duration(median(load.p50 for load in alone[name])),
            report.duration(median(load.p99 for load in alone[name])),
        )
