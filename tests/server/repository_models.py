"""Models whose answers tell which files they were loaded from, and ways to watch them."""

import contextlib
import threading

import numpy as np
from onnx import helper
from served_models import make_model

from triton_clients import write_model

TENSORS = """
input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }
"""
IDENTITY = 'backend: "identity"' + TENSORS


def times(factor):
    """Multiplies by `factor`."""
    spec = ("float32", ["n"])
    return make_model(
        [helper.make_node("Mul", ["INPUT0", "factor"], ["OUTPUT0"])],
        {"INPUT0": spec},
        {"OUTPUT0": spec},
        {"factor": np.float32([factor])},
    )


def write_times(repository, name, factor, version=1):
    return write_model(repository, name, "max_batch_size: 0" + TENSORS, {version: times(factor)})


def chain(*steps, extra=""):
    """The configuration of an ensemble that passes a tensor through `steps` in turn."""
    names = ["INPUT0", *(f"after_{i}" for i in range(len(steps) - 1)), "OUTPUT0"]
    parts = [
        f'step {{ model_name: "{step}" model_version: -1'
        f' input_map {{ key: "INPUT0" value: "{names[i]}" }}'
        f' output_map {{ key: "OUTPUT0" value: "{names[i + 1]}" }} }}'
        for i, step in enumerate(steps)
    ]
    return f'platform: "ensemble" {TENSORS} ensemble_scheduling {{ {" ".join(parts)} }} {extra}'


class Caller:
    """A client with shorthands; anything else is the client's own."""

    def __init__(self, protocol, server):
        self.protocol = protocol
        self.server = server
        self.client = protocol.connect(server)

    def __getattr__(self, name):
        return getattr(self.client, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()

    def factor(self, model, version=""):
        inputs = self.protocol.inputs(INPUT0=np.float32([1]))
        return self.client.infer(model, inputs, model_version=version).as_numpy("OUTPUT0").item()

    def index(self):
        """(name, version, state, reason) for each line."""
        lines = self.client.get_model_repository_index(**self.protocol.as_json)
        lines = lines.get("models", []) if self.protocol.name == "grpc" else lines
        keys = ("name", "version", "state", "reason")
        return [tuple(line.get(key, "") for key in keys) for line in lines]

    def status(self, model):
        """The state and the reason of a model that has one line."""
        (line,) = (line for line in self.index() if line[0] == model)
        return line[2:]

    def ready(self):
        return {name for name, _, state, _ in self.index() if state == "READY"}

    @contextlib.contextmanager
    def under_load(self, model):
        """Calls `model` from two threads until the block ends, and requires that no call fails.

        Yields the set of the factors that were seen.
        """
        seen, errors, done = set(), [], threading.Event()

        def call():
            try:
                with Caller(self.protocol, self.server) as caller:
                    while not done.wait(0.001):
                        seen.add(caller.factor(model))
            except Exception as error:
                errors.append(error)

        threads = [threading.Thread(target=call) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            yield seen
        finally:
            done.set()
            for thread in threads:
                thread.join()
            assert not errors
