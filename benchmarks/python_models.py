"""One Python function and one model.py, served by Ingot, by real Triton and by LitServe."""

import base64
import contextlib
import json
import sys
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy

import environments
from benchmarks import load_tools, python_peers, report
from benchmarks.load_tools import Load, Message
from benchmarks.python_peers import script

ROUNDS = 5
TURN_SECONDS = 1
# The float32 values in a request, and the connections of a busy server.
SIZES = {"64 bytes": (16, 32), "4 MB": (1 << 20, 4)}


def triton_message(row: numpy.ndarray) -> Message:
    return load_tools.triton_message({"x": row})


def litserve_message(row: numpy.ndarray) -> Message:
    body = json.dumps({"x": base64.b64encode(row.tobytes()).decode()}).encode()
    return body, {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Server:
    command: python_peers.Command
    peer: str
    """The row that this one is compared with."""
    ready_path: str = "/v2/models/double/ready"
    infer_path: str = "/v2/models/double/infer"
    message: Callable[[numpy.ndarray], Message] = triton_message


def servers() -> dict[str, Server]:
    pytriton, litserve = map(environments.python_of, ("pytriton", "litserve"))
    return {
        "PyTriton": Server(script(pytriton, "with_pytriton.py"), "PyTriton"),
        "`ingot.Server`": Server(script(sys.executable, "with_ingot.py"), "PyTriton"),
        "`ingot.pytriton`": Server(
            script(sys.executable, "with_pytriton.py", "-m", "ingot.pytriton"), "PyTriton"
        ),
        "LitServe": Server(
            script(litserve, "with_litserve.py"),
            "PyTriton",
            "/health",
            "/predict",
            litserve_message,
        ),
        "Triton, model.py": Server(python_peers.tritonserver, "Triton, model.py"),
        "Ingot, model.py": Server(python_peers.ingot_serve, "Triton, model.py"),
    }


def measure() -> None:
    contestants = servers()
    with contextlib.ExitStack() as stack:
        urls = {
            name: stack.enter_context(python_peers.running(server.command, server.ready_path))
            for name, server in contestants.items()
        }
        for size, (count, connections) in SIZES.items():
            row = numpy.random.default_rng(0).standard_normal((1, count), numpy.float32)
            senders = {
                name: checked_sender(urls[name] + server.infer_path, server.message(row), row)
                for name, server in contestants.items()
            }
            busy = load_tools.take_turns(senders, connections, ROUNDS)
            alone = load_tools.take_turns(senders, 1, ROUNDS)
            print_table(size, connections, contestants, busy, alone)


def checked_sender(url: str, message: Message, row: numpy.ndarray) -> Callable[[int], Load]:
    with urllib.request.urlopen(urllib.request.Request(url, *message)) as response:
        if not response.read().endswith((row * 2).tobytes()):
            raise RuntimeError(f"{url} gave a wrong answer")

    @cache
    def requests_in_a_turn(connections: int) -> int:
        """Finding that out also warms the server up."""
        requests = 2 * connections
        while True:
            rate = load_tools.counted_posts(url, message, connections, requests).rate
            if requests >= rate * TURN_SECONDS / 2:
                return max(requests, round(rate * TURN_SECONDS))
            requests *= 2

    return lambda connections: load_tools.counted_posts(
        url, message, connections, requests_in_a_turn(connections)
    )


def print_table(
    size: str,
    connections: int,
    contestants: dict[str, Server],
    busy: dict[str, list[Load]],
    alone: dict[str, list[Load]],
) -> None:
    report.print_heading(
        f"Python models, {size}",
        f"Doubling a tensor, over HTTP; the server and the load share all cores. Requests per "
        f"second at {connections} connections, and latency at one. A function is compared with "
        f"PyTriton, and a model.py with Triton. Medians of {ROUNDS} interleaved rounds.",
        *("server", "requests/s", "ratio", "range", "p50", "p99"),
    )
    for name, server in contestants.items():
        cells = load_tools.comparison_cells(busy[name], busy[server.peer], alone[name])
        report.print_row(name, *cells)
