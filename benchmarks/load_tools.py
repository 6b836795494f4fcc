"""Load from native clients, which one core can send faster than a server can answer."""

import json
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy

from benchmarks import report

SECONDS = 1
DATATYPES = {"float32": "FP32", "int64": "INT64"}

Message = tuple[bytes, dict[str, object]]
"""A body and its headers."""

_WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open(os.getenv("BODY"), "rb"):read("*a")
function done(summary, latency)
  local e = summary.errors
  io.write(string.format('\\n[%d, %d, %d, %d, %d]', summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


@dataclass(frozen=True)
class Load:
    """What a run measured. Times are in seconds."""

    requests: int
    rate: float
    p50: float
    p99: float


def on_core(core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core)]


def wrk(url: str, body: bytes, headers: dict[str, object], connections: int, core: int) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        Path(folder, "post.lua").write_text(_WRK_SCRIPT)
        command = [
            *("env", "BODY=body", *on_core(core), "wrk", "-t1", f"-c{connections}"),
            *(f"-d{SECONDS}s", "-s", "post.lua", url),
            *(f"-H{name}: {value}" for name, value in headers.items()),
        ]
        output = subprocess.check_output(command, cwd=folder, text=True)
    requests, duration, p50, p99, errors = json.loads(output.splitlines()[-1])
    if errors:
        raise RuntimeError(f"{errors} requests failed:\n{output}")
    return Load(requests, requests / duration * 1e6, p50 / 1e6, p99 / 1e6)


def grpc_calls(url: str, message: bytes, connections: int, core: int) -> Load:
    """Unary calls. It cannot see their status, so the caller must check that."""
    body = struct.pack(">BI", 0, len(message)) + message
    headers: dict[str, object] = {"content-type": "application/grpc", "te": "trailers"}
    command = [*on_core(core), "h2load", f"-D{SECONDS}"]
    return _h2load(command, url, body, headers, connections)


def counted_posts(url: str, message: Message, connections: int, requests: int) -> Load:
    """Unlike wrk it waits for every answer, so no work is left to tax the next server."""
    return _h2load(["h2load", "--h1", f"-n{requests}"], url, *message, connections)


def _h2load(
    command: list[str], url: str, body: bytes, headers: dict[str, object], connections: int
) -> Load:
    options = [f"-c{connections}", "-m1", "-dbody", "--log-file=log"]
    options += [f"-H{name}: {value}" for name, value in headers.items()]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        output = subprocess.check_output([*command, *options, url], cwd=folder, text=True)
        times = numpy.loadtxt(Path(folder, "log"), usecols=2) / 1e6
    rate = re.search(r"([\d.]+) req/s", output)
    if not rate or " 0 failed" not in output:
        raise RuntimeError(f"requests failed:\n{output}")
    return Load(len(times), float(rate[1]), *numpy.percentile(times, [50, 99]))


def take_turns(
    senders: dict[str, Callable[[int], Load]], connections: int, rounds: int
) -> dict[str, list[Load]]:
    loads: dict[str, list[Load]] = {name: [] for name in senders}
    order = list(senders)
    for _ in range(rounds):
        for name in order:
            loads[name].append(senders[name](connections))
        order.reverse()
    return loads


def comparison_cells(busy: list[Load], peer: list[Load], alone: list[Load]) -> tuple[str, ...]:
    """The rate, its ratio to the peer's with that ratio's range, and the latencies of `alone`."""
    ratios = [ours.rate / theirs.rate for ours, theirs in zip(busy, peer, strict=True)]
    return (
        f"{median(load.rate for load in busy):,.0f}",
        f"{median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        report.duration(median(load.p50 for load in alone)),
        report.duration(median(load.p99 for load in alone)),
    )


def triton_message(inputs: dict[str, numpy.ndarray]) -> Message:
    """An HTTP request in binary both ways."""
    tensors = [
        {
            "name": name,
            "datatype": DATATYPES[array.dtype.name],
            "shape": array.shape,
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in inputs.items()
    ]
    header = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    # Triton crashes on a large body that is sent as a form, which is urllib's default.
    headers = {
        "Inference-Header-Content-Length": len(header),
        "Content-Type": "application/octet-stream",
    }
    return header + b"".join(array.tobytes() for array in inputs.values()), headers
