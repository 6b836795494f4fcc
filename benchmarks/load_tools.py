"""Load from native clients, which one core can send faster than a server can answer."""

import json
import re
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy

SECONDS = 1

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


def h2load(url: str, message: bytes, connections: int, core: int) -> Load:
    """Unary gRPC calls. It cannot see their status, so the caller must check that."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(struct.pack(">BI", 0, len(message)) + message)
        command = [
            *(*on_core(core), "h2load", f"-c{connections}", "-m1", f"-D{SECONDS}", "-dbody"),
            *("-Hcontent-type: application/grpc", "-Hte: trailers", "--log-file=log", url),
        ]
        output = subprocess.check_output(command, cwd=folder, text=True)
        times = numpy.loadtxt(Path(folder, "log"), usecols=2) / 1e6
    rate = re.search(r"([\d.]+) req/s", output)
    if not rate or " 0 failed" not in output:
        raise RuntimeError(f"requests failed:\n{output}")
    return Load(len(times), float(rate[1]), *numpy.percentile(times, [50, 99]))
