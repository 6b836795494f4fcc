"""Runs ray_checks.py in Ray's own environment, and in namespaces that nothing can leave."""

import subprocess
import sys
from pathlib import Path

import pytest

import ingot
import ingot.deploy
from environments import pytest_in
from programs import save_model


def test_without_ray_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(sys.modules, "ray", None)
    model = save_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with pytest.raises(ingot.Error, match=r"pip install 'ingot-ml\[ray\]'"):
        ingot.deploy.Model(model_data=str(model)).deploy(platform="ray")


@pytest.mark.full
def test_on_a_cluster_of_two_nodes(tmp_path):
    command, variables = pytest_in("ray", Path(__file__).with_name("ray_checks.py"), tmp_path)
    variables = {key: value for key, value in variables.items() if not key.startswith("RAY_")}
    variables["RAY_USAGE_STATS_ENABLED"] = "0"
    # The network has no way out, and when the first process ends, the kernel ends all the others.
    sealed = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    assert (
        subprocess.call([*sealed, *command, "--disable-warnings"], env=variables, timeout=1800) == 0
    )
