"""The examples that take a PyTorch model to an endpoint and to a device, as a user runs them."""

# ruff: noqa: F811

import re
import socket

import pytest
from s3_server import bucket, s3_url  # noqa: F401

import ingot.deploy
from environments import python_of
from programs import CHECKOUT, PACKAGE, call

pytestmark = pytest.mark.full


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    yield (
        lambda name, *arguments: (
            call(python_of("torch"), CHECKOUT / "examples" / name, *arguments, cwd=tmp_path).stdout
        )
    )
    for endpoint in ingot.deploy.list_endpoints():
        endpoint.delete()


def test_from_s3_to_an_endpoint_with_two_replicas(run_example, bucket):
    output = run_example("s3_to_endpoint.py", bucket.address("demo"))

    assert bucket.keys() == ["demo/compiled/classifier-ml_c4.tar.gz", "demo/model.tar.gz"]
    [job] = ingot.deploy.list_jobs()
    assert job["CompilationJobStatus"] == "COMPLETED"
    assert float(re.search(r"within (\S+) of PyTorch's", output)[1]) < 1e-5
    port = re.search(r"classifier-ml-c4-\S+ has 2 replicas at http://127.0.0.1:(\d+)", output)[1]
    assert ingot.deploy.list_endpoints() == []
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))


def test_to_a_raspberry_pi_under_emulation(run_example, tmp_path):
    output = run_example("raspberry_pi.py", "pi")

    assert "pi/classifier-rasp3b.tar.gz gives PyTorch's answer" in output
    for name in ("model.ingot", "ingot-run"):
        header = call("readelf", "--file-header", tmp_path / "pi/device" / name).stdout
        assert re.search(r"Machine: +ARM\n", header) and "hard-float" in header
