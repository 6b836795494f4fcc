import json
import re
import signal
import subprocess

import numpy as np
import pytest
from local_endpoints import deploy, double, factor_of, home, save_unloadable, triple

import ingot
from ingot.deploy import Endpoint, list_endpoints
from ingot.deploy.__main__ import main
from programs import INGOT, call, save_model
from triton_clients import wait_until

__all__ = ["double", "home", "triple"]


@pytest.fixture
def run(capfd, monkeypatch):
    """Calls the commands in this process, which spares an interpreter's start."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("ingot.deploy.__main__._log_to_stderr", lambda: None)

    def run(*words, status=0):
        returned, output = main([*map(str, words)]), capfd.readouterr()
        assert returned == status, output.err
        return output

    return run


def test_the_commands(double, triple):
    deployed = call(INGOT, "deploy", double, "--replicas", 2, "--set", "max_batch_size=4")
    name, url = deployed.stdout.split()
    assert name.startswith("double-")
    assert (Endpoint(name).url, factor_of(Endpoint(name)), deployed.stderr) == (url, 2, "")
    assert [line.split() for line in call(INGOT, "endpoint", "list").stdout.splitlines()] == [
        ["name", "platform", "status", "replicas", "url"],
        [name, "local", "InService", "2/2", url],
    ]
    words = [name, "--replicas", 1, triple, "--unset", "max_batch_size", "--json"]
    updated = json.loads(call(INGOT, "endpoint", "update", *words).stdout)
    assert (updated["CurrentInstanceCount"], updated["Options"]) == (1, {})
    assert factor_of(Endpoint(name)) == 3
    assert call(INGOT, "endpoint", "delete", name).stdout == ""
    assert list_endpoints() == []


def test_describing(run, double):
    assert json.loads(run("endpoint", "list", "--json").out) == []
    endpoint = deploy(double)
    assert re.search(rf"^Url +{endpoint.url}$", run("endpoint", "describe", "e").out, re.M)
    description = json.loads(run("endpoint", "describe", "e", "--json").out)
    assert description["CreationTime"] == endpoint.describe()["CreationTime"].isoformat()
    assert json.loads(run("endpoint", "list", "--json").out) == [description]
    assert run("endpoint", "logs", "e").out == endpoint.logs()
    last = run("endpoint", "logs", "e", "--tail", 2).out
    assert last.splitlines() == endpoint.logs().splitlines()[-2:]


def test_a_platform_that_fails_hides_no_other_endpoint(run, monkeypatch, double):
    def status(self, name, *rest):
        if name == "far":
            raise ingot.Error("the cluster is out of reach", "unavailable")
        return real(self, name, *rest)

    deploy(double, name="far"), deploy(double, name="near")
    real = ingot.deploy._local.Platform.status
    monkeypatch.setattr(ingot.deploy._local.Platform, "status", status)
    output = run("endpoint", "list", status=1)
    assert "near" in output.out
    assert output.err == "ingot: far: the cluster is out of reach\n"


def test_compile_flags_reach_the_compiler(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    save_model("m.onnx", "(float[n, m] x, float k) => (float[n, m] y) { y = Mul(x, k) }")
    flags = "--dim n=2 --shape x=-1,4 --const k=-5 --option fuse=false --no-cache --dump-ir ir"
    run("deploy", "m.onnx", "--name", "e", *flags.split())
    endpoint = Endpoint("e")
    assert factor_of(endpoint) == -5
    for shape in [(3, 4), (2, 3)]:
        with pytest.raises(ingot.InvalidArgument, match="shape"):
            endpoint.predict({"x": np.ones(shape, np.float32)})
    assert list((tmp_path / "ir").iterdir())
    assert list(tmp_path.glob("cache/**/*.ingot")) == []

    run("endpoint", "update", "e", "m.onnx", "--const", "k=7")
    assert factor_of(endpoint) == 7
    assert "--dim" in run("endpoint", "update", "e", "m.onnx", "--dim", "n", status=2).err
    assert "fusion" in run("endpoint", "update", "e", "m.onnx", "--option=fusion=1", status=1).err
    assert (factor_of(endpoint), endpoint.describe()["FailureReason"]) == (7, None)


def test_a_dry_run_only_prints(run, home, double):
    words = ["--platform", "kubernetes", "--image", "registry.example/mine:1", "--name", "e"]
    output = run("deploy", double, *words, "--dry-run").out
    assert "kind: Deployment" in output
    assert "registry.example/mine:1" in output
    assert not home.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("deploy", "MODEL"),
        ("deploy M extra", "unexpected argument 'extra'"),
        ("deploy M --rep 2", "unexpected argument '--rep'"),
        ("deploy M --replicas 0", "1 or more"),
        ("deploy M --name a_b", "is not valid"),
        ("deploy M --platform cloud", "kubernetes"),
        ("deploy M --set port", "expected KEY=VALUE"),
        ("deploy M --set port=1 --set port=2", "given twice"),
        ("deploy M --timeout nan", "a positive number"),
        ("deploy M --dry-run", "--dry-run needs --platform kubernetes"),
        ("deploy M --image mine", "--image needs --platform kubernetes"),
        ("deploy M --dim n=1", "--dim: .* is already compiled"),
        ("endpoint", "list|describe"),
        ("endpoint stop e", "invalid choice"),
        ("endpoint delete", "NAME"),
        ("endpoint update e --no-cache", "--no-cache needs a MODEL"),
    ],
)
def test_a_wrong_call_exits_with_2(run, double, words, message):
    output = run(*[double if word == "M" else word for word in words.split()], status=2)
    assert re.match(f"ingot: .*{message}", output.err)
    assert (output.out, list_endpoints()) == ("", [])


def test_a_failure_exits_with_1(run, tmp_path, monkeypatch, double):
    deploy(double)
    (tmp_path / "text.ingot").write_text("not an executable")
    for words, message in [
        (["deploy", tmp_path / "absent.onnx"], "absent.onnx"),
        (["deploy", tmp_path / "text.ingot"], "text.ingot"),
        (["deploy", double, "--name", "e"], "already"),
        (["endpoint", "update", "e", save_unloadable(tmp_path / "bad.ingot")], "damaged"),
        (["endpoint", "update", "e", "--image", "mine"], "runs no image"),
        *[(["endpoint", verb, "x"], "no endpoint") for verb in ("describe", "logs", "delete")],
    ]:
        output = run(*words, status=1)
        assert re.fullmatch(f"ingot: .*{message}.*\n", output.err)
        assert output.out == ""
    with monkeypatch.context() as patch:
        patch.setenv("INGOT_HOME", str(double))
        assert "Not a directory" in run("deploy", double, status=1).err


def test_sigterm_cleans_up_as_ctrl_c_does(tmp_path, home):
    """The compiler waits for ever to read a constant from a pipe."""
    model = save_model(tmp_path / "m.onnx", "(float x, float k) => (float y) { y = Mul(x, k) }")
    call("mkfifo", tmp_path / "k.npy")
    words = [INGOT, "deploy", model, "--const", f"k={tmp_path}/k.npy"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        with (tmp_path / "k.npy").open("wb"):
            wait_until(list_endpoints)
            command.terminate()
            assert command.communicate(timeout=60)[1] == ""
        assert command.returncode == 128 + signal.SIGTERM
    assert list(home.glob("endpoints/*")) == []
