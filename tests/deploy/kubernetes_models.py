"""What the two files of Kubernetes tests deploy."""

import numpy as np
import onnx
import pytest

import ingot
import programs

X = {"x": np.array([[1, 2]], np.float32)}


def times(factor, folder, target="host"):
    """An executable that multiplies by `factor`."""
    model = programs.parse_model(
        f"(float[n, 2] x) => (float[n, 2] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
    )
    path = folder / f"times-{factor}.ingot"
    ingot.compile(model, target=target).save(path)
    return path


def large_model(folder):
    """An ONNX file whose executable is too large for a ConfigMap."""
    model = programs.parse_model("(float[n, 2] x) => (float[n, 150000] y) { y = MatMul(x, w) }")
    weights = np.arange(300_000, dtype=np.float32).reshape(2, -1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, folder / "large.onnx")
    return folder / "large.onnx"


@pytest.fixture(autouse=True)
def no_other_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
