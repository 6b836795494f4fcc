"""Keeps `ingot serve` under overload, slow clients, reloads and killed workers, and checks it.

Every request carries numbers that no other does. It must get their answer, or else an error that
the trouble explains. The server's memory must stay flat.
"""

import argparse
import collections
import contextlib
import dataclasses
import http.client
import itertools
import json
import random
import shutil
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import grpc_calls
import numpy as np
import plain_http
import psutil
from tritonclient.grpc import service_pb2

import mixed_load
import serving

CLIENTS = 8
BURST = 16
MIB = 1 << 20
# Memory is judged from this length on, since it takes a while to level off.
LEAST_SECONDS_FOR_MEMORY = 120
MOST_GROWTH = {"server MiB": 4, "steady worker MiB": 2, "descriptors": 16, "threads": 4}

BATCHES = f'backend: "python" max_batch_size: 64 {mixed_load.X_AND_Y}'
# The worker of `narrow` is neither killed nor reloaded, so that a leak in it adds up.
PYTHON_MODELS = {
    "triple": ("triple.py", f"{BATCHES} dynamic_batching {{}} instance_group {{ count: 2 }}"),
    "narrow": (
        "triple.py",
        f"{BATCHES} dynamic_batching {{ default_queue_policy {{ max_queue_size: 4 }} }}",
    ),
    "repeat": (
        "repeat.py",
        """backend: "python" model_transaction_policy { decoupled: true }
        input { name: "IN" data_type: TYPE_INT64 dims: -1 }
        output { name: "OUT" data_type: TYPE_INT64 dims: -1 }""",
    ),
}
KILLED = ["triple", "repeat"]
RELOADED = [*mixed_load.MODELS, "triple"]

ANSWERED, FULL = "answered", "refused: the queue is full"
FAILED, UNREADY = "failed: its worker was killed", "refused: no worker yet"
# A run goes on until each of these has happened over each protocol.
REQUIRED = [
    *(("triple", outcome) for outcome in (ANSWERED, FAILED)),
    *(("narrow", outcome) for outcome in (ANSWERED, FULL)),
    *((action, ANSWERED) for action in ("multiply", "echo", "add_up", "repeat", "slow reader")),
    ("walk_away", "left"),
]


class SoakError(Exception):
    """The server failed the soak."""


@dataclasses.dataclass
class Refusal:
    unavailable: bool
    """Whether its status invites a retry."""
    message: str


@dataclasses.dataclass
class Report:
    outcomes: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    """By who acted, what they did, and what came of it."""
    samples: list[dict[str, float]] = dataclasses.field(default_factory=list)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def count(self, who: str, what: str, outcome: str) -> None:
        with self.lock:
            self.outcomes[who, what, outcome] += 1

    def missing(self) -> list[tuple[str, str, str]]:
        wanted = [(who, *rest) for who in ("HTTP", "gRPC") for rest in REQUIRED]
        wanted += [("HTTP", "slow sender", ANSWERED)]
        wanted += [("reload", name, "done") for name in RELOADED]
        wanted += [("kill", name, "done") for name in KILLED]
        return [key for key in wanted if not self.outcomes[key]]

    def levels(self) -> dict[str, list[float]]:
        """The median of each figure in each quarter of the run."""
        quarters = np.array_split(self.samples, 4)
        return {
            name: [statistics.median(sample[name] for sample in part) for part in quarters]
            for name in MOST_GROWTH
        }

    def require_flat(self) -> None:
        for name, (_, early, _, late) in self.levels().items():
            if late - early > MOST_GROWTH[name]:
                raise SoakError(f"{name} grew from {early:.1f} to {late:.1f}")


def write_models(folder: Path) -> None:
    mixed_load.write_models(folder)
    for name, (source, config) in PYTHON_MODELS.items():
        (folder / name / "1").mkdir(parents=True, exist_ok=True)
        (folder / name / "config.pbtxt").write_text(config)
        shutil.copy(Path(__file__).with_name("soak_models") / source, folder / name / "1/model.py")


def explain(model: str, refusal: Refusal) -> str:
    if model == "narrow" and refusal.unavailable and "max_queue_size" in refusal.message:
        return FULL
    if model in KILLED and "killed by signal 9" in refusal.message:
        return UNREADY if refusal.unavailable else FAILED
    # In the moment before the server knows why.
    if model in KILLED and refusal.unavailable and "the worker has ended" in refusal.message:
        return UNREADY
    raise SoakError(f"nothing explains this error of '{model}': {refusal}")


def require_equal(got: object, expected: np.ndarray) -> None:
    if not np.array_equal(got, expected):
        raise SoakError(f"a wrong answer: expected {expected}, got {np.asarray(got)}")


class Client(mixed_load.Client):
    """Adds the trouble, and the models that feel it, to what the mixed load does."""

    def __init__(self, soak: "Soak"):
        super().__init__(soak.server)
        self.soak = soak

    def act_until_done(self) -> None:
        inherited = [self.multiply] * 6 + [self.echo, self.add_up, self.walk_away]
        own = [self.triple] * 4 + [self.repeat] * 2 + [self.overload, *self.slow_actions()]
        with self.connect() as self.client:
            while not self.soak.done.wait(0.01):
                action = self.random.choice(inherited + own)
                with self.soak.awaiting(f"{self.protocol} {action.__name__}"):
                    action(next(self.soak.tags))
                if action in inherited:
                    self.count(action.__name__, "left" if action == self.walk_away else ANSWERED)

    def count(self, what: str, outcome: str) -> None:
        self.soak.report.count(self.protocol, what, outcome)

    def call_together(self, model: str, arrays: list[np.ndarray]) -> None:
        for x, answer in zip(arrays, self.infer_all(model, arrays), strict=True):
            if isinstance(answer, Refusal):
                self.count(model, explain(model, answer))
            else:
                require_equal(answer, 3 * x)
                self.count(model, ANSWERED)

    def triple(self, tag: int) -> None:
        """The second goes through shared memory."""
        large = (tag << 20) + np.arange(self.random.randrange(3000, 30000))[None]
        self.call_together("triple", [self.numbers(tag), large])

    def overload(self, tag: int) -> None:
        self.call_together("narrow", [np.array([[tag * 1000 + i]]) for i in range(BURST)])

    def repeat(self, tag: int, width: int = 1, pause: float = 0, what: str = "repeat") -> None:
        expected = tag * 1000 + np.arange(16)
        got, outcome = [], ANSWERED
        for answer in self.responses(expected, width):
            if isinstance(answer, Refusal):
                outcome, expected = explain("repeat", answer), expected[: len(got)]
            else:
                got.append(answer)
            time.sleep(pause)
        require_equal(np.reshape(got, (-1, width)), expected[:, None].repeat(width, 1))
        self.count(what, outcome)

    def read_slowly(self, tag: int) -> None:
        """Far more than the reader's window holds."""
        self.repeat(tag, width=4000, pause=0.03, what="slow reader")


class HttpClient(Client, mixed_load.HttpClient):
    protocol = "HTTP"

    def slow_actions(self) -> list:
        return [self.read_slowly, self.send_slowly]

    def open(self, window: int | None = None) -> contextlib.closing:
        connection = http.client.HTTPConnection(self.server.url)
        connection.sock = socket.socket()
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if window:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        connection.sock.connect(("127.0.0.1", self.server.port))
        return contextlib.closing(connection)

    def body_for(self, x: np.ndarray) -> bytes:
        tensor = {"name": "x", "datatype": "INT64", "shape": x.shape, "data": x.tolist()}
        return json.dumps({"inputs": [tensor]}).encode()

    def answer_on(self, connection: http.client.HTTPConnection) -> np.ndarray | Refusal:
        with connection.getresponse() as response:
            document = json.load(response)
        if response.status != 200:
            return Refusal(response.status == 503, document["error"])
        return np.reshape(document["outputs"][0]["data"], document["outputs"][0]["shape"])

    def infer_all(self, model: str, arrays: list[np.ndarray]) -> list:
        with contextlib.ExitStack() as stack:
            connections = [stack.enter_context(self.open()) for _ in arrays]
            for connection, x in zip(connections, arrays, strict=True):
                connection.request("POST", f"/v2/models/{model}/infer", self.body_for(x))
            return [self.answer_on(connection) for connection in connections]

    def responses(self, numbers: np.ndarray, width: int):
        body = json.dumps({"IN": numbers.tolist(), "width": width})
        with self.open(window=32 << 10) as connection:
            connection.request("POST", "/v2/models/repeat/generate_stream", body)
            with connection.getresponse() as response:
                for line in filter(bytes.strip, response):
                    event = json.loads(line.removeprefix(b"data: "))
                    failed = "error" in event
                    yield (
                        Refusal(response.status == 503, event["error"]) if failed else event["OUT"]
                    )

    def send_slowly(self, tag: int) -> None:
        x = self.numbers(tag)
        body = self.body_for(x)

        def pieces():
            for start in range(0, len(body), step := len(body) // 10):
                time.sleep(0.05)
                yield body[start : start + step]

        with self.open() as connection:
            connection.request("POST", "/v2/models/chain/infer", pieces())
            require_equal(self.answer_on(connection), 4 * x)
        self.count("slow sender", ANSWERED)


class GrpcClient(Client, mixed_load.GrpcClient):
    protocol = "gRPC"

    def slow_actions(self) -> list:
        return [self.read_slowly]

    def message(self, model: str, name: str, x: np.ndarray, **more):
        tensor = {"name": name, "datatype": "INT64", "shape": x.shape}
        return service_pb2.ModelInferRequest(
            model_name=model, inputs=[tensor], raw_input_contents=[x.tobytes()], **more
        )

    def array_in(self, response) -> np.ndarray:
        elements = np.frombuffer(response.raw_output_contents[0], np.int64)
        return elements.reshape(response.outputs[0].shape)

    def infer_all(self, model: str, arrays: list[np.ndarray]) -> list:
        with grpc_calls.connect(self.server) as stub:
            calls = [stub.ModelInfer.future(self.message(model, "x", x)) for x in arrays]
            return [
                Refusal(call.code() == grpc.StatusCode.UNAVAILABLE, call.details())
                if call.exception()
                else self.array_in(call.result())
                for call in calls
            ]

    def responses(self, numbers: np.ndarray, width: int):
        message = self.message(
            "repeat", "IN", numbers, parameters={"width": {"int64_param": width}}
        )
        with grpc_calls.connect(self.server, grpc_calls.SMALL_WINDOW) as stub:
            for reply in stub.ModelStreamInfer(iter([message])):
                if text := reply.error_message:
                    # A stream's errors have no status.
                    yield Refusal("not ready" in text, text)
                else:
                    yield self.array_in(reply.infer_response)


class Soak:
    def __init__(self, server: serving.Server, folder: Path):
        self.server, self.folder = server, folder
        self.process = psutil.Process(server.process.pid)
        self.report = Report()
        self.done = threading.Event()
        self.tags = itertools.count(1)
        self.waits: dict[int, tuple[float, str]] = {}

    @contextlib.contextmanager
    def awaiting(self, what: str):
        self.waits[threading.get_ident()] = time.monotonic(), what
        yield
        del self.waits[threading.get_ident()]

    def workers_of(self, model: str) -> list[psutil.Process]:
        """Those that have got as far as `initialize`."""
        return [
            child
            for child in self.process.children()
            if (self.folder / model / f"{child.pid}.pid").exists()
        ]

    def reload(self) -> None:
        for name in itertools.cycle(RELOADED):
            if self.done.wait(0.4):
                return
            with self.awaiting(f"the reload of '{name}'"):
                path = f"/v2/repository/models/{name}/load"
                status, answer = plain_http.call(self.server, "POST", path)
            outcome = "done" if status == 200 else explain(name, Refusal(False, answer["error"]))
            self.report.count("reload", name, outcome)

    def kill(self) -> None:
        for name in itertools.cycle(KILLED):
            if self.done.wait(random.uniform(1, 3)):
                return
            with contextlib.suppress(psutil.NoSuchProcess):
                if workers := self.workers_of(name):
                    random.choice(workers).kill()
                    self.report.count("kill", name, "done")

    def sample(self) -> None:
        [steady] = self.workers_of("narrow")
        figures = [process.memory_info().rss / MIB for process in (self.process, steady)]
        figures += [self.process.num_fds(), self.process.num_threads()]
        self.report.samples.append(dict(zip(MOST_GROWTH, figures, strict=True)))

    def supervise(self, tasks: list, seconds: float, patience: float) -> None:
        end = time.monotonic() + seconds
        while not all(task.done() for task in tasks):
            time.sleep(0.25)
            for task in tasks:
                if task.done():
                    task.result()
            now, missing = time.monotonic(), self.report.missing()
            for since, what in list(self.waits.values()):
                if now - since > patience:
                    raise SoakError(f"{what} has had no answer for {patience} s")
            if missing and now > end + 3 * patience:
                raise SoakError(f"this never happened: {missing}")
            if now > end and not missing:
                self.done.set()
            else:
                self.sample()

    def compare_counts(self) -> None:
        """Nobody walks away from these two, so the server must have counted the same."""
        for model in ("triple", "narrow"):
            _, answer = plain_http.call(self.server, "GET", f"/v2/models/{model}/stats")
            theirs = answer["model_stats"][0]["inference_stats"]
            ours = {"success": 0, "fail": 0}
            for (who, what, outcome), count in self.report.outcomes.items():
                if who in ("HTTP", "gRPC") and what == model:
                    ours["success" if outcome == ANSWERED else "fail"] += count
            if ours != {key: theirs[key]["count"] for key in ours}:
                raise SoakError(f"the clients of '{model}' counted {ours}, and the server {theirs}")


def run(folder: Path, seconds: float, patience: float = 60) -> Report:
    """Serves what write_models() wrote. An answer that takes `patience` seconds counts as lost."""
    # Far less than passes through, so that a request that kept its share would soon fill it.
    budget = f"--max-queued-bytes={16 * MIB}"
    # The server ends first, which frees any client that is still waiting.
    with (
        ThreadPoolExecutor(CLIENTS + 2) as pool,
        serving.serve(folder, *mixed_load.FLAGS, budget) as server,
    ):
        soak = Soak(server, folder)
        clients = [kind(soak) for kind in (HttpClient, GrpcClient) * (CLIENTS // 2)]
        jobs = [soak.reload, soak.kill, *(client.act_until_done for client in clients)]
        try:
            soak.supervise([pool.submit(job) for job in jobs], seconds, patience)
        finally:
            soak.done.set()
        soak.compare_counts()
    return soak.report


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="how long (default: 300)")
    seconds = parser.parse_args().seconds
    try:
        with tempfile.TemporaryDirectory() as folder:
            write_models(Path(folder))
            report = run(Path(folder), seconds)
        for (who, what, outcome), count in sorted(report.outcomes.items()):
            print(f"{who:8}{what:14}{outcome:32}{count:8}")
        print("\nMedians of each quarter:")
        for name, levels in report.levels().items():
            print(f"{name:22}", *(f"{level:8.1f}" for level in levels))
        if seconds >= LEAST_SECONDS_FOR_MEMORY:
            report.require_flat()
        else:
            print(f"Growth is judged only in a run of {LEAST_SECONDS_FOR_MEMORY} s or more.")
    except SoakError as error:
        sys.exit(f"The soak failed: {error}")


if __name__ == "__main__":
    main()
