"""The two ways to call a model, each as a function from named arrays to named arrays."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import ingot
import serving

# What either way raises when the model refuses its inputs.
REFUSALS = (ingot.InvalidArgument, InferenceServerException)


def infer(client, model, inputs):
    tensors = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for name, x in inputs.items()
    ]
    result = client.infer(model, tensors)
    return {out["name"]: result.as_numpy(out["name"]) for out in result.get_response()["outputs"]}


@contextlib.contextmanager
def from_python(model, target):
    yield ingot.compile(model, target=target).run


@contextlib.contextmanager
def over_http(model, target):
    with tempfile.TemporaryDirectory() as folder:
        # For the host, the server does the compiling.
        if target != "host":
            executable = ingot.compile(model, target=target)
            model = Path(folder, "model.ingot")
            executable.save(model)
        with (
            serving.serve(f"model={model}") as server,
            triton.InferenceServerClient(server.url, network_timeout=300) as client,
        ):
            yield partial(infer, client, "model")
