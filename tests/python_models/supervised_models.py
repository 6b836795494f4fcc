"""A model.py that misbehaves on request, and ways to watch its processes."""

import json
from pathlib import Path

import numpy as np
import tritonclient.http as triton

from triton_clients import Protocol, write_model

# It runs the code that a request sends. So do `initialize` and `finalize`, with the files of those
# names in the model's folder. Each leaves a line in the file `events` there.
SOURCE = """
import ctypes, json, os, signal, subprocess, sys, time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.folder = Path(args["model_repository"])
        self.step("initialize")

    def finalize(self):
        self.step("finalize")

    def step(self, name):
        with open(self.folder / "events", "a") as events:
            print(name, os.getpid(), time.monotonic(), file=events)
        if (self.folder / name).exists():
            exec((self.folder / name).read_text(), {**globals(), "self": self})

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        code = pb_utils.get_input_tensor_by_name(request, "code").as_numpy().item().decode()
        names = {**globals(), "self": self, "request": request, "result": os.getpid()}
        exec(code, names)
        result = np.array([json.dumps(names["result"]).encode()], object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("result", result)])
"""

SIGNATURE = """
    backend: "python"
    input { name: "code" data_type: TYPE_STRING dims: 1 }
    output { name: "result" data_type: TYPE_STRING dims: 1 }
"""

# Blocks in C, with the GIL held, so that nothing in the worker can react to anything.
STICK = "ctypes.PyDLL(None).sleep(3600)"


def write(repository, name, config="", source=SOURCE, signature=SIGNATURE, **parameters):
    for key, value in parameters.items():
        config += f'\nparameters {{ key: "{key}" value {{ string_value: "{value}" }} }}'
    folder = write_model(repository, name, signature + config)
    (folder / "1" / "model.py").write_text(source)
    return folder


def connect(server):
    return triton.InferenceServerClient(server.url, network_timeout=120)


def run(server, model, code="", **options):
    """What `code` leaves in `result`: by default the worker's process id."""
    inputs = Protocol("http").inputs(code=np.array([code.encode()], object))
    with connect(server) as client:
        return json.loads(client.infer(model, inputs, **options).as_numpy("result").item())


def is_ready(server, model):
    with connect(server) as client:
        return client.is_model_ready(model)


def events(folder, name):
    """The process id and the time of each `initialize` or `finalize` so far."""
    path = folder / "events"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(int(pid), float(time)) for step, pid, time in lines if step == name]


def state_of(pid):
    """The letter that `ps` shows, or None if there is no such process."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def has_ended(pid):
    """An orphan stays a zombie where the first process reaps none."""
    return state_of(pid) in (None, "Z")


def has_logged(server, text):
    return any(text in line for line in server.log)
