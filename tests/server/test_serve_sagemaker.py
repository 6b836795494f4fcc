"""Starting `ingot serve` as SageMaker and Triton's image for it do."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from plain_http import call
from served_models import MODELS, reference, rows

import ingot
import serving
from triton_clients import write_model

ADDITION = {"a": [[1, 2]], "b": [[3, 4]]}
DEFAULT_MODEL = "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"
LOCAL = ("--sagemaker", "--host=127.0.0.1")


@pytest.fixture
def repository(tmp_path):
    for name in ("add", "mlp"):
        write_model(tmp_path / "repository", name, versions={1: MODELS[name]})
    return tmp_path / "repository"


def assert_adds(server):
    assert call(server, "GET", "/ping") == (200, None)
    assert call(server, "POST", "/invocations", ADDITION) == (200, {"y": [[4, 6]]})


def refusal(*arguments, **variables):
    result = subprocess.run(
        [serving.INGOT, "serve", *LOCAL, "--http-port=0", *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode != 0
    return result.stderr


def test_a_jobs_archive(model_files, tmp_path):
    command = [serving.INGOT, "compile", model_files["mlp"], "-o", tmp_path / "model.ingot"]
    subprocess.run(command, check=True)
    shutil.copy(model_files["add"], tmp_path)
    (tmp_path / "code").mkdir()
    with serving.serve(tmp_path, *LOCAL) as server:
        _, result = call(server, "POST", "/invocations", rows(2)["x"].tolist())
    np.testing.assert_allclose(result["y"], reference(MODELS["mlp"])(rows(2))["y"], atol=1e-4)


def test_a_lone_onnx_file(model_files, tmp_path):
    shutil.copy(model_files["add"], tmp_path / "Sum.ONNX")
    (tmp_path / "._Sum.ONNX").write_text("from a Mac")
    with serving.serve(tmp_path, *LOCAL) as server:
        assert_adds(server)
        assert call(server, "POST", "/endpoints/Sum/invocations", ADDITION)[0] == 200


def test_a_repository(repository):
    variables = {DEFAULT_MODEL: "add", "SAGEMAKER_TRITON_THREAD_COUNT": "2"}
    with serving.serve(repository, *LOCAL, env=os.environ | variables) as server:
        assert_adds(server)
    assert "SAGEMAKER_TRITON_THREAD_COUNT has no effect" in "".join(server.log)

    assert f"Name one of 'add', 'mlp' in {DEFAULT_MODEL}" in refusal(repository)
    assert "no model 'ad'" in refusal(repository, **{DEFAULT_MODEL: "ad"})
    with serving.serve(repository) as server:
        status, answer = call(server, "POST", "/invocations", ADDITION)
        assert status == 400 and "--default-model" in answer["error"]


def test_what_cannot_be_served_fails_the_start(model_files, tmp_path):
    assert "holds no model" in refusal(tmp_path)
    for name in ("add", "mlp"):
        shutil.copy(model_files[name], tmp_path)
    assert "has the models 'add', 'mlp'" in refusal(tmp_path)
    assert "multi-model" in refusal(tmp_path, SAGEMAKER_MULTI_MODEL="true")
    assert "only infers" in refusal(tmp_path, SAGEMAKER_TRITON_INFERENCE_TYPE="generate")
    assert "got '80800'" in refusal(tmp_path, SAGEMAKER_BIND_TO_PORT="80800")
    (tmp_path / "config.pbtxt").touch()
    assert "config.pbtxt at its top" in refusal(tmp_path)


def test_tritons_flags_open_a_port_for_these_routes_alone(repository):
    flags = [f"--allow-{name}=false" for name in ("http", "grpc", "metrics")]
    flags += ["--allow-sagemaker=true", "--sagemaker-port=0"]
    flags += ["--model-control-mode=explicit", "--load-model=add"]
    with serving.serve(repository, *flags) as server:
        port = re.search(r"SageMaker +http://127.0.0.1:(\d+)", "".join(server.log))[1]
        server.ports["HTTP"] = int(port)
        assert_adds(server)
        assert call(server, "GET", "/v2")[0] == 404


def test_serve_alone_follows_the_contract(model_files, tmp_path):
    """Runs the check below with an /opt and a network of its own."""
    unshare = ["unshare", "--map-root-user", "--net", "--mount"]
    probe = subprocess.run([*unshare, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"private namespaces are not permitted here: {probe.stderr}")
    (tmp_path / "ml" / "model").mkdir(parents=True)
    shutil.copy(model_files["add"], tmp_path / "ml" / "model" / "model.onnx")
    script = 'ip link set lo up && mount --bind "$0" /opt && exec "$@"'
    subprocess.run(
        [*unshare, "sh", "-c", script, tmp_path, sys.executable, __file__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )


def check_serve_alone():
    assert Path("/opt/ml/model/model.onnx").exists()
    # The shell drops the ports that serving.serve() adds.
    alone = ["sh", "-c", 'exec "$0" serve', serving.INGOT]
    for variables, port in [({}, 8080), ({"SAGEMAKER_BIND_TO_PORT": "9123"}, 9123)]:
        with serving.serve(program=alone, env=os.environ | variables) as server:
            assert server.ports == {"HTTP": port}
            assert f"http://0.0.0.0:{port}" in "".join(server.log)
            assert_adds(server)
            assert call(server, "POST", "/v2/logging", {})[0] == 403
    with ingot.Server(sagemaker=True):
        assert_adds(SimpleNamespace(url="127.0.0.1:8080"))


if __name__ == "__main__":
    check_serve_alone()
