import pytest
import tritonclient.http as triton
from served_models import MODELS, save

import serving


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    return {name: save(model, folder / f"{name}.onnx") for name, model in MODELS.items()}


@pytest.fixture(scope="module")
def server(model_files):
    with serving.serve(*model_files.values()) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url, concurrency=8) as connected:
        yield connected
