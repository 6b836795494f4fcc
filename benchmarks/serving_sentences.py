"""MiniLM served to clients whose sentences differ in length."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import load_tools, onnx_servers, peers, report
from benchmarks.load_tools import Load
from benchmarks.onnx_servers import CORES, LITSERVE, PYTRITON, TRITON, Server, Traffic
from models import zoo

CLIENTS = 16
ROUNDS = 5
# The fewest and the most tokens, and the requests in a turn.
MIXES = ((4, 40, 600), (8, 128, 300))
DISTINCT_REQUESTS = 150


def measure(model: Path) -> None:
    mixes = {
        f"{fewest} to {most}": (traffic_of(model, fewest, most), count)
        for fewest, most, count in MIXES
    }
    best = fastest_peers(mixes)
    report.print_heading(
        "Serving sentences",
        f"MiniLM, to {CLIENTS} clients over HTTP, which share the cores with the server. Ingot has "
        f"no configuration. Every answer is checked. Medians of {ROUNDS} interleaved rounds.",
        *("tokens", "server", "requests/s", "ratio", "range", "p50", "p99"),
    )
    with tempfile.TemporaryDirectory() as cache:
        ours = onnx_servers.ingot(model, Path(cache))
        for mix, (traffic, count) in mixes.items():
            loads = take_turns([best[mix], ours], traffic, count)
            for name, each in loads.items():
                cells = load_tools.comparison_cells(each, loads[best[mix].name], each)
                report.print_row(mix, name, *cells)


def traffic_of(model: Path, fewest: int, most: int) -> Traffic:
    lengths = np.random.default_rng(0).integers(fewest, most + 1, DISTINCT_REQUESTS)
    return Traffic.of(model, [zoo.inputs("minilm", 1, int(length)) for length in lengths])


def peer_settings() -> list[Server]:
    _, offline = peers.onnx_runtime_files("minilm").values()
    layouts = dict.fromkeys([(CORES, 1), (CORES, CLIENTS // CORES), (1, CLIENTS)])
    return [
        *(
            onnx_servers.peer(server, offline, instances, batch)
            for server in (TRITON, LITSERVE)
            for instances, batch in layouts
        ),
        onnx_servers.peer(PYTRITON, offline, CORES),
    ]


def fastest_peers(mixes: dict[str, tuple[Traffic, int]]) -> dict[str, Server]:
    report.print_heading(
        "Serving sentences: the peers",
        "Requests per second of ONNX Runtime behind each server, as instances×threads, by the "
        "sentences' tokens. The better of two short trials.",
        *("server", *mixes),
    )
    rates: dict[Server, dict[str, float]] = {}
    for server in peer_settings():
        with server.running() as send:
            rates[server] = {
                mix: max(send(traffic, count // 3, CLIENTS).rate for _ in range(2))
                for mix, (traffic, count) in mixes.items()
            }
        report.print_row(server.name, *(f"{rate:.0f}" for rate in rates[server].values()))
    return {mix: max(rates, key=lambda server: rates[server][mix]) for mix in mixes}


def take_turns(servers: list[Server], traffic: Traffic, count: int) -> dict[str, list[Load]]:
    with contextlib.ExitStack() as stack:
        senders = {server.name: stack.enter_context(server.running()) for server in servers}
        for send in senders.values():
            send(traffic, DISTINCT_REQUESTS, CLIENTS)
        turns = {name: partial(send, traffic, count) for name, send in senders.items()}
        return load_tools.take_turns(turns, CLIENTS, ROUNDS)
