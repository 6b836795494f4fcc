"""A repository as people save one: from Windows, and with accents and spaces in its names."""

import os
import urllib.parse
import urllib.request

import numpy as np
import pytest
from plain_http import call
from served_models import MODELS

import serving
from triton_clients import write_model

COMPILED, PYTHON = "modèle compilé", "mön modèle"
CONFIG = f"""# Café
name: "{PYTHON}"
input {{ name: "a" data_type: TYPE_FP32 dims: 2 }}
output {{ name: "résumé" data_type: TYPE_FP32 dims: 2 label_filename: "étiquettes 1.txt" }}
model_warmup {{
  batch_size: 1
  inputs {{ key: "a" value {{ data_type: TYPE_FP32 dims: 2 input_data_file: "à chaud" }} }}
}}
"""
MODEL_PY = """import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    warm_up = None

    def execute(self, requests):
        a = requests[0].inputs()[0].as_numpy()
        if self.warm_up is None:
            self.warm_up = a.copy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("résumé", a + self.warm_up)])]
"""
# Warm-up data is binary, so what looks like a byte-order mark or a line's end is part of a number.
WARM_UP = np.frombuffer(b"\xef\xbb\xbf\x40\r\n\r\x41", np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("saved") / "dépôt de modèles"
    write_model(repository, COMPILED, versions={1: MODELS["add"]})
    folder = write_model(repository, PYTHON)
    texts = {"config.pbtxt": CONFIG, "1/model.py": MODEL_PY, "étiquettes 1.txt": "thé\ncafé noir\n"}
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    (folder / "warmup").mkdir()
    WARM_UP.tofile(folder / "warmup" / "à chaud")
    with serving.serve(repository, env={**os.environ, "LC_ALL": "C"}) as running:
        yield running


def test_both_kinds_of_model_answer(protocol, server):
    a = np.float32([1, 2])
    with protocol.connect(server) as client:
        result = client.infer(COMPILED, protocol.inputs(a=a[None], b=a[None]))
        assert result.as_numpy("y").tolist() == [[2, 4]]
        result = client.infer(PYTHON, protocol.inputs(a=a))
        assert result.as_numpy("résumé").tolist() == (a + WARM_UP).tolist()


def test_a_body_from_windows_gets_clean_labels(server):
    body = """\ufeff{
        "inputs": [{"name": "a", "datatype": "FP32", "shape": [2], "data": [0, 0]}],
        "outputs": [{"name": "résumé", "parameters": {"classification": 2}}]
    }\n""".replace("\n", "\r\n")
    _, answer = call(
        server, "POST", f"/v2/models/{urllib.parse.quote(PYTHON)}/infer", body.encode()
    )
    assert [text.split(":")[2] for text in answer["outputs"][0]["data"]] == ["café noir", "thé"]
    with urllib.request.urlopen(server.metrics_url) as page:
        assert f'model="{PYTHON}"' in page.read().decode()
