"""Runs ray_checks.py in Ray's own environment, and in namespaces that nothing can leave."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import ingot
import ingot.deploy
from environments import python_of
from programs import PACKAGE, save_model


def test_without_ray_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_HOME", str(tmp_path / "home"))
    monkeypatch.setitem(sys.modules, "ray", None)
    model = save_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with pytest.raises(ingot.Error, match=r"pip install 'ingot-ml\[ray\]'"):
        ingot.deploy.Model(model_data=str(model)).deploy(platform="ray")


@pytest.mark.full
def test_on_a_cluster_of_two_nodes():
    python = python_of("ray")
    # After its own packages, those that it lacks, such as pytest and tritonclient.
    code = f"import sys; sys.path += {sys.path!r}; import pytest; sys.exit(pytest.main())"
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
    environment |= {
        "PYTHONPATH": str(PACKAGE.parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "_INGOT_INTERPRETER": str(python),
    }
    # The network has no way out, and when the first process ends, the kernel ends all the others.
    sealed = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    checks = Path(__file__).with_name("ray_checks.py")
    flags = ["-q", "--noconftest", "-p", "no:cacheprovider", "--disable-warnings"]
    command = [*sealed, python, "-c", code, checks, *flags]
    assert subprocess.call(command, env=environment, timeout=1800) == 0
