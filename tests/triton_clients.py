"""Both halves of tritonclient behind one interface, and model repositories for them to call."""

import time

import onnx
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype


class Protocol:
    """The `protocol` fixture: a test that takes it runs over HTTP and over gRPC."""

    def __init__(self, name):
        self.name = name
        self.module = {"http": tritonclient.http, "grpc": tritonclient.grpc}[name]
        self.as_json = {"as_json": True} if name == "grpc" else {}
        """Keywords that make a method return a dict. gRPC's holds 64-bit numbers as strings."""

    def connect(self, server, **options):
        url = server.grpc_url if self.name == "grpc" else server.url
        return self.module.InferenceServerClient(url, **options)

    def inputs(self, **arrays):
        return [
            self.module.InferInput(
                name, list(array.shape), np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array)
            for name, array in arrays.items()
        ]


def write_model(repository, name, config=None, versions=None):
    """Writes a model's folder. `versions` maps numbers to ONNX models, or to None for no file."""
    folder = repository / name
    for version, model in (versions or {1: None}).items():
        (folder / str(version)).mkdir(parents=True, exist_ok=True)
        if model is not None:
            onnx.save(model, folder / str(version) / "model.onnx")
    if config is not None:
        (folder / "config.pbtxt").write_text(config)
    return folder


def wait_until(condition, seconds=60):
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result
