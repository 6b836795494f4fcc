"""32 clients of every kind on one server, while its models are reloaded.

Every request carries numbers that no other does, and every reply is checked against them.
"""

import contextlib
import itertools
import json
import queue
import random
import socket
import threading
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

import serving

CLIENTS = 32

GRAPHS = {
    "double": "(int64[n, m] x) => (int64[n, m] y) { y = Add(x, x) }",
    "total": "(int64[n, 1] x, int64[n, 1] old) => (int64[n, 1] y, int64[n, 1] new) "
    "{ y = Add(x, old) new = Identity(y) }",
}
GRAPHS["cached"] = GRAPHS["double"]
X_AND_Y = """
    input { name: "x" data_type: TYPE_INT64 dims: -1 }
    output { name: "y" data_type: TYPE_INT64 dims: -1 }"""
CONFIGS = {
    "cached": f"""max_batch_size: 64 {X_AND_Y} response_cache {{ enable: true }}
        dynamic_batching {{ max_queue_delay_microseconds: 500 preferred_batch_size: 16
                            priority_levels: 2 default_priority_level: 2 }}""",
    "chain": f"""platform: "ensemble" max_batch_size: 64 {X_AND_Y} ensemble_scheduling {{
        step {{ model_name: "double" model_version: -1
                input_map {{ key: "x" value: "x" }} output_map {{ key: "y" value: "half" }} }}
        step {{ model_name: "cached" model_version: -1
                input_map {{ key: "x" value: "half" }} output_map {{ key: "y" value: "y" }} }}
        }}""",
    "total": """max_batch_size: 32
        input { name: "x" data_type: TYPE_INT64 dims: 1 }
        output { name: "y" data_type: TYPE_INT64 dims: 1 }
        sequence_batching { max_sequence_idle_microseconds: 600000000
            state { input_name: "old" output_name: "new" data_type: TYPE_INT64 dims: 1
                initial_state { name: "zero" data_type: TYPE_INT64 dims: 1 zero_data: true } } }""",
    "echo": """backend: "identity" max_batch_size: 64 dynamic_batching {}
        input { name: "INPUT0" data_type: TYPE_STRING dims: 1 }
        output { name: "OUTPUT0" data_type: TYPE_STRING dims: 1 }""",
    "repeat": """backend: "repeat" model_transaction_policy { decoupled: true }
        input { name: "IN" data_type: TYPE_INT64 dims: -1 }
        output { name: "OUT" data_type: TYPE_INT64 dims: 1 }""",
}
MODELS = sorted({*GRAPHS, *CONFIGS})
FACTORS = {"double": 2, "cached": 2, "chain": 4}
FLAGS = ["--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=500000"]

_tags = itertools.count(1)


def write_models(folder: Path) -> None:
    for name in MODELS:
        (folder / name / "1").mkdir(parents=True)
    for name, config in CONFIGS.items():
        (folder / name / "config.pbtxt").write_text(config)
    for name, graph in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {graph}')
        onnx.save(model, folder / name / "1" / "model.onnx")


@contextlib.contextmanager
def serve(folder: Path, *arguments: object) -> Iterator[serving.Server]:
    """Writes the models into `folder`, and serves them."""
    write_models(folder)
    with serving.serve(folder, *FLAGS, *arguments, program=[serving.PROBE_SERVER]) as server:
        yield server


def run(server: serving.Server, actions: int) -> int:
    """Has each client take that many actions, and returns how many reloads there were meanwhile."""
    kinds = [HttpClient, GrpcClient] if "gRPC" in server.ports else [HttpClient]
    done = threading.Event()
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        reloads = pool.submit(reload_until, server, done)
        clients = [
            pool.submit(kinds[number % len(kinds)](server).act, actions)
            for number in range(CLIENTS)
        ]
        try:
            for client in clients:
                client.result()
        finally:
            done.set()
        return reloads.result()


def reload_until(server: serving.Server, done: threading.Event) -> int:
    with tritonclient.http.InferenceServerClient(server.url, network_timeout=600) as client:
        count = 0
        while not done.wait(0.02) or count < len(MODELS):
            client.load_model(MODELS[count % len(MODELS)])
            assert client.is_server_ready()
            client.get_inference_statistics()
            urllib.request.urlopen(server.metrics_url).close()
            count += 1
    return count


class Client:
    def __init__(self, server: serving.Server):
        self.server = server
        self.random = random.Random(next(_tags))

    def act(self, count: int) -> None:
        actions = [self.multiply] * 4 + [self.echo, self.add_up, self.stream, self.walk_away]
        with self.connect() as self.client:
            for action in self.random.choices(actions, k=count):
                action(next(_tags))

    def numbers(self, tag: int) -> np.ndarray:
        """Some have more rows than a batch of `double`."""
        shape = self.random.choice([1, 1, 2, 5, 40]), self.random.choice([1, 3])
        return tag * 1000 + np.arange(np.prod(shape)).reshape(shape)

    def inputs(self, name: str, array: np.ndarray) -> list:
        tensor = self.module.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        return [tensor.set_data_from_numpy(array)]

    def multiply(self, tag: int) -> None:
        name, x = self.random.choice(list(FACTORS)), self.numbers(tag)
        # The second may come from the cache.
        for priority in (1, 2):
            inputs = self.inputs("x", x)
            result = self.client.infer(name, inputs, request_id=str(tag), priority=priority)
            assert self.id_of(result) == str(tag)
            np.testing.assert_array_equal(result.as_numpy("y"), x * FACTORS[name], strict=True)

    def echo(self, tag: int) -> None:
        texts = np.array([[b"%d\0" % tag * row] for row in (0, 1, 500)], dtype=object)
        result = self.client.infer("echo", self.inputs("INPUT0", texts))
        assert result.as_numpy("OUTPUT0").tolist() == texts.tolist()

    def add_up(self, tag: int) -> None:
        for step in (1, 2, 3):
            result = self.client.infer(
                "total",
                self.inputs("x", np.array([[tag]])),
                sequence_id=tag,
                sequence_start=step == 1,
                sequence_end=step == 3,
            )
            assert result.as_numpy("y").tolist() == [[tag * step]]


class HttpClient(Client):
    module = tritonclient.http

    def connect(self):
        return self.module.InferenceServerClient(self.server.url, network_timeout=600)

    def id_of(self, result) -> str:
        return result.get_response()["id"]

    def stream(self, tag: int) -> None:
        numbers = self.numbers(tag).ravel().tolist()
        url = f"http://{self.server.url}/v2/models/repeat/generate_stream"
        with urllib.request.urlopen(url, json.dumps({"IN": numbers}).encode()) as response:
            events = [json.loads(line[len("data: ") :]) for line in response if line.strip()]
        assert [event["OUT"] for event in events] == numbers

    def walk_away(self, tag: int) -> None:
        route, document = self.random.choice(
            [(f"{name}/generate", {"x": [tag]}) for name in FACTORS]
            + [("repeat/generate_stream", {"IN": [tag], "times": 200})]
        )
        body = json.dumps(document)
        head = f"POST /v2/models/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        request = f"{head}\r\n\r\n{body}".encode()
        with socket.create_connection(("127.0.0.1", self.server.port)) as connection:
            connection.sendall(self.random.choice([request, request, request[:-3]]))


class GrpcClient(Client):
    module = tritonclient.grpc

    def connect(self):
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        return self.module.InferenceServerClient(self.server.grpc_url, channel_args=own_connection)

    def id_of(self, result) -> str:
        return result.get_response().id

    def start_stream(self, numbers: np.ndarray, **options) -> queue.Queue:
        replies: queue.Queue = queue.Queue()
        self.client.start_stream(lambda result, error: replies.put(error or result))
        self.client.async_stream_infer("repeat", self.inputs("IN", numbers), **options)
        return replies

    def stream(self, tag: int) -> None:
        numbers = self.numbers(tag).ravel()
        replies = self.start_stream(numbers)
        self.client.stop_stream()
        assert [reply.as_numpy("OUT")[0] for reply in replies.queue] == numbers.tolist()

    def walk_away(self, tag: int) -> None:
        name, x = self.random.choice([*FACTORS, "repeat"]), self.numbers(tag)
        if name == "repeat":
            self.start_stream(x.ravel(), parameters={"times": 5}).get(timeout=600)
            self.client.stop_stream(cancel_requests=True)
        else:
            self.client.async_infer(name, self.inputs("x", x), lambda result, error: None).cancel()
