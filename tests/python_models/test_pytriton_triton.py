"""Triton, RemoteTriton and their settings, in this process."""

import dataclasses
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import ingot
import serving
from ingot.pytriton import decorators
from ingot.pytriton import exceptions as errors
from ingot.pytriton.client import DecoupledModelClient, ModelClient, utils
from ingot.pytriton.client.exceptions import PyTritonClientInferenceServerError
from ingot.pytriton.model_config import ModelConfig, Tensor
from ingot.pytriton.model_config.parser import ModelConfigParser
from ingot.pytriton.triton import (
    RemoteTriton,
    Triton,
    TritonConfig,
    TritonLifecyclePolicy,
    TritonSecurityConfig,
)
from triton_clients import wait_until, write_model

X = np.array([1, 2], np.float32)
TENSORS = [Tensor((-1,), np.float32, "x")], [Tensor((-1,), np.float32, "y")]
IDENTITY = """
backend: "identity"
input { name: "INPUT0" data_type: TYPE_FP32 dims: -1 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 }
"""


def times(factor):
    return decorators.batch(lambda x: {"y": x * factor})


def make_triton(security_config=None, triton_lifecycle_policy=None, **fields):
    return Triton(
        config=TritonConfig(http_port=0, **fields),
        security_config=security_config,
        triton_lifecycle_policy=triton_lifecycle_policy,
    )


def url_of(triton, scheme="http"):
    return f"{scheme}://127.0.0.1:{getattr(triton._server, f'{scheme}_port')}"


def infer(url, model, version=None, **options):
    with ModelClient(url, model, version, init_timeout_s=60, **options) as client:
        return client.infer_sample(X)["y"].tolist()


def is_ready(url, model):
    with utils.create_client_from_url(url) as client:
        return client.is_model_ready(model)


def test_it_is_alive_only_between_run_and_stop():
    triton = make_triton()
    triton.bind("before", times(2), *TENSORS)
    assert (triton.is_alive(), triton.is_connected(), triton.stop()) == (False, False, False)
    triton.run()
    triton.run()
    triton.bind("after", times(3), *TENSORS)
    assert triton.is_alive() and triton.is_connected()
    assert [infer(url_of(triton), model) for model in ("before", "after")] == [[2, 4], [3, 6]]
    assert (triton.stop(), triton.stop(), triton.is_alive()) == (True, False, False)


def test_a_policy_can_put_off_the_start():
    with make_triton(triton_lifecycle_policy=TritonLifecyclePolicy(False)) as triton:
        assert not triton.is_alive()
        triton.run()
    assert not triton.is_alive()


def test_serve_returns_after_an_unrecoverable_error(caplog):
    def break_down(requests):
        raise errors.PyTritonUnrecoverableError("the disk is gone")

    triton = make_triton()
    triton.bind("broken", break_down, *TENSORS)
    thread = threading.Thread(target=triton.serve)
    thread.start()
    wait_until(triton.is_alive)
    with pytest.raises(PyTritonClientInferenceServerError, match="the disk is gone"):
        infer(url_of(triton), "broken")
    thread.join(60)
    assert not thread.is_alive() and not triton.is_alive()
    assert "unrecoverable error: the disk is gone" in caplog.text


def test_read_only_inputs_are_copied():
    @decorators.batch
    def in_place(x):
        x += 1
        return {"y": x}

    with make_triton() as triton:
        triton.bind("in_place", in_place, *TENSORS)
        given = np.zeros((1, 2), np.float32)
        assert triton._server.infer("in_place", {"x": given})["y"].tolist() == [[1, 1]]
    assert not given.any()


def test_a_result_is_cast_as_by_astype():
    with make_triton() as triton:
        integers = [Tensor(name="y", dtype=np.uint8, shape=(2,))]
        triton.bind("cast", lambda _: [{"y": np.array([[1.75, 2]])}], TENSORS[0], integers)
        results = triton._server.infer("cast", {"x": np.zeros((1, 2), np.float32)})
    assert results["y"].tolist() == [[1, 2]]


def test_each_version_of_one_function_has_its_own_context():
    @decorators.triton_context
    @decorators.batch
    def version(x, triton_context):
        assert list(triton_context.model_configs) == [version]
        return [x * 0 + triton_context.model_configs[version].model_version]

    with make_triton() as triton:
        for number in (1, 2):
            triton.bind("version", version, *TENSORS, model_version=number)
        found = [infer(url_of(triton), "version", number) for number in ("1", "2", None)]
    assert found == [[1, 1], [2, 2], [2, 2]]


def test_a_bound_method_can_be_asked_for_its_config_and_called_directly():
    class Model:
        @decorators.batch
        def run(self, x):
            return [x]

    model, triton = Model(), make_triton()
    with pytest.raises(errors.PyTritonValidationError, match="not bound"):
        decorators.get_model_config(model.run, model)
    triton.bind("method", model.run, *TENSORS)
    for wrapped in (model.run, Model.run):
        assert decorators.get_model_config(wrapped, model).model_name == "method"
        configs = decorators.get_triton_context(wrapped, model).model_configs
        assert configs[model.run].outputs[0].shape == (-1,)
        assert Model().run not in configs
    assert list(model.run([{"x": X[None]}])[0]) == ["y"]
    for result in ([X, X], X):
        with pytest.raises(errors.PyTritonValidationError):
            decorators.convert_output(result, model.run, model)


def test_bad_binds():
    triton = make_triton()
    triton.bind("taken", times(1), *TENSORS)
    with pytest.raises(errors.PyTritonInvalidOperationError, match="twice"):
        triton.bind("taken", times(1), *TENSORS)
    for arguments in [
        ("", times(1), *TENSORS),
        ("a/b", times(1), *TENSORS),
        ("m", None, *TENSORS),
        ("m", [], *TENSORS),
        ("m", times(1), TENSORS[0][0], TENSORS[1]),
        ("m", times(1), [Tensor(3, np.float32)], TENSORS[1]),
        ("m", times(1), [ingot.TensorSpec("x", np.float32, (-1, 2))], TENSORS[1]),
        ("m", times(1), *TENSORS, 1, {"max_batch_size": 8}),
        ("m", times(1), TENSORS[0], [Tensor((1,), bool, optional=True)]),
    ]:
        with pytest.raises(errors.PyTritonValidationError):
            triton.bind(*arguments)
    with pytest.raises(ValueError, match="version"):
        triton.bind("m", times(1), *TENSORS, model_version=1.5)


def test_what_has_no_effect_warns_or_is_refused():
    with pytest.warns(UserWarning, match="local_model_store has no effect"):
        triton = make_triton(triton_lifecycle_policy=TritonLifecyclePolicy(local_model_store=True))
    with pytest.warns(UserWarning, match="trace_config has no effect"):
        triton.bind("traced", times(1), *TENSORS, trace_config=["mode=opentelemetry"])
    make_triton(allow_vertex_ai=False)
    with pytest.raises(errors.PyTritonValidationError, match="allow_vertex_ai"):
        make_triton(allow_vertex_ai=True)


def test_a_bound_function_answers_on_sagemakers_port():
    triton = make_triton(allow_sagemaker=True, sagemaker_port=0)
    triton.bind("double", times(2), *TENSORS)
    with triton:
        url = url_of(triton, "sagemaker").replace("sagemaker:", "http:")
        with urllib.request.urlopen(f"{url}/invocations", b"[[1, 2]]") as answer:
            assert json.load(answer) == [[2, 4]]


def test_every_field_of_the_config_is_a_flag(tmp_path):
    # In a process of its own, since the log's settings belong to the process.
    by_type = {"int": 1, "bool": False, "str": "none", "Path": str(tmp_path)}
    fields = {
        f.name: by_type.get(f.type.__args__[0].__name__) for f in dataclasses.fields(TritonConfig)
    }
    fields |= dict.fromkeys(["http_address", "grpc_address", "metrics_address"], "127.0.0.1")
    fields |= dict.fromkeys(["http_port", "grpc_port", "metrics_port"], 0)
    fields |= dict.fromkeys(["http_restricted_api", "grpc_restricted_protocol"], "trace:key=value")
    fields |= {
        "allow_http": True,
        "log_file": str(tmp_path / "log"),
        "metrics_config": ["counter_latencies=true"],
        "trace_config": ["rate=1", "count=1"],
        "cache_config": ["local,size=1024"],
    }
    assert None not in fields.values()
    program = f"from ingot.pytriton.triton import *\nTriton(config=TritonConfig(**{fields})).run()"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    log = (tmp_path / "log").read_text()
    assert "no effect" in log and "http_thread_count" in log and "sagemaker_port" in log


def test_the_environment_gives_way_to_explicit_fields(monkeypatch):
    variables = {
        "ID": "environment",
        "ALLOW_GRPC": "False",
        "EXIT_TIMEOUT_SECS": "5",
        "GRPC_ROOT_CERT": "a b.pem",
        "CACHE_CONFIG": "local,size=1024",
        "TRACE_CONFIG_10": "count=1",
        "TRACE_CONFIG_2": "rate=1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"PYTRITON_TRITON_CONFIG_{name}", value)
    config = TritonConfig.from_env()
    assert config == TritonConfig(
        id="environment",
        allow_grpc=False,
        exit_timeout_secs=5,
        grpc_root_cert=Path("a b.pem"),
        cache_config=["local,size=1024"],
        trace_config=["rate=1", "count=1"],
    )
    assert TritonConfig.from_dict(config.to_dict()) == config
    with make_triton(id="explicit") as triton:
        assert triton._server.grpc_port is None
        url = url_of(triton)
        with utils.create_client_from_url(url) as client:
            assert client.get_server_metadata()["name"] == "explicit"


def test_bad_settings():
    with pytest.warns(UserWarning, match="no field 'htp_port'"):
        assert TritonConfig.from_dict({"htp_port": 1}) == TritonConfig()
    for fields in [{"http_port": "any"}, {"allow_http": "maybe"}, {"id": ["a"]}]:
        with pytest.raises(errors.PyTritonValidationError, match=next(iter(fields))):
            TritonConfig.from_dict(fields)
    with pytest.raises(errors.PyTritonValidationError, match="allow_http"):
        TritonConfig(allow_http=False, allow_grpc=False)
    with pytest.raises(errors.PyTritonValidationError, match="loging"):
        TritonSecurityConfig(restricted_endpoints=["loging"])
    with pytest.raises(errors.PyTritonValidationError, match="empty"):
        TritonSecurityConfig(access_token="")


def test_a_request_may_exceed_the_limit_of_ingot_serve(host, protocol):
    model, size = f"count_{protocol.name}", (64 << 20) // 4 + 1
    host.bind(model, decorators.batch(lambda x: {"y": x[:, -1:]}), *TENSORS)
    with ModelClient(url_of(host, protocol.name), model) as client:
        assert client.infer_sample(np.ones(size, np.float32))["y"].tolist() == [1]


def test_ingots_flags_come_from_the_argument_or_else_the_environment(monkeypatch):
    monkeypatch.setenv(
        "INGOT_PYTRITON_FLAGS", "--http-max-input-size=1000 '--grpc-max-message-size=1000'"
    )
    config = TritonConfig(http_port=0)
    with Triton(config=config, ingot_flags={"grpc_max_message_size": 2000}) as triton:
        triton.bind("double", times(2), *TENSORS)
        for scheme, limit in [("http", 1000), ("grpc", 2000)]:
            with (
                ModelClient(url_of(triton, scheme), "double") as client,
                pytest.raises(PyTritonClientInferenceServerError, match=f"limit of {limit} bytes"),
            ):
                client.infer_sample(np.ones(1000, np.float32))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-connections 5", "'--max-connections': expected --FLAG=VALUE"),
        ("--host='a", "INGOT_PYTRITON_FLAGS: No closing quotation"),
        ("--http-port=1", "set TritonConfig.http_port"),
        ("--model-control-mode=poll", "Triton sets it"),
        ("--max-conections=5", "max_conections"),
    ],
)
def test_bad_flags_of_ingots(monkeypatch, flags, message):
    monkeypatch.setenv("INGOT_PYTRITON_FLAGS", flags)
    with pytest.raises(ValueError, match=message):
        make_triton()


def test_it_listens_on_loopback_with_a_random_token(caplog):
    caplog.set_level(logging.INFO, "ingot")
    with make_triton() as triton:
        token = triton.get_access_token()
    assert "only this machine can connect; set http_address and grpc_address" in caplog.text
    assert len(token) >= 32 and token not in caplog.text
    assert token != make_triton().get_access_token()
    assert make_triton(TritonSecurityConfig(restricted_endpoints=[])).get_access_token() is None


def test_both_the_security_config_and_the_restricted_api_apply():
    security = TritonSecurityConfig("sesame", ["inference", "health", "model-config"])
    with make_triton(security, http_restricted_api="inference:key=value") as triton:
        triton.bind("double", times(2), *TENSORS)
        assert infer(url_of(triton, "grpc"), "double", access_token="sesame") == [2, 4]
        with ModelClient(url_of(triton), "double", access_token="sesame") as client:
            with pytest.raises(PyTritonClientInferenceServerError, match="restricted"):
                client.infer_sample(X)
            assert client.infer_sample(X, headers={"key": "value"})["y"].tolist() == [2, 4]


def test_a_client_loads_and_unloads_a_repositorys_models(tmp_path, protocol):
    write_model(tmp_path, "identity", IDENTITY)
    with make_triton(model_repository=tmp_path) as triton:
        url, token = url_of(triton, protocol.name), triton.get_access_token()
        triton.bind("bound", times(2), *TENSORS)
        assert is_ready(url, "identity")
        with ModelClient(url, "identity", access_token=token) as client:
            client.unload_model()
            assert not is_ready(url, "identity")
            client.load_model()
            assert client.infer_sample(X)["OUTPUT0"].tolist() == [1, 2]
        with (
            ModelClient(url, "bound", access_token=token) as client,
            pytest.raises(InferenceServerException),
        ):
            client.unload_model()
        assert infer(url, "bound") == [2, 4]


def test_a_config_file_is_parsed(tmp_path):
    path = write_model(tmp_path, "m", f'\ufeffname: "m" {IDENTITY}') / "config.pbtxt"
    config = ModelConfigParser.from_file(config_path=path)
    assert (config.batching, config.inputs[0].shape) == (False, (-1,))
    with pytest.raises(errors.PyTritonModelConfigError, match="TYPE_INVALID"):
        ModelConfigParser.from_dict(
            {"name": "m", "input": [{"name": "x", "data_type": "TYPE_INVALID"}]}
        )


@pytest.fixture(scope="module")
def host():
    with make_triton() as triton:
        yield triton


def test_a_remote_triton_serves_until_it_stops(host, protocol):
    @decorators.batch
    def twice(x):
        yield {"y": x}
        yield {"y": -x}

    url = url_of(host, protocol.name)
    remote = RemoteTriton(url, access_token=host.get_access_token())
    remote.bind("remote", times(2), *TENSORS)
    assert not remote.is_connected() and not is_ready(url, "remote")
    with remote:
        assert remote.is_connected()
        assert (remote._server.http_port, remote._server.grpc_port) == (None, None)
        remote.bind("remote", times(3), *TENSORS, model_version=2)
        remote.bind("twice", twice, *TENSORS, config=ModelConfig(decoupled=True))
        assert [infer(url, "remote", version) for version in "12"] == [[2, 4], [3, 6]]
        with DecoupledModelClient(url_of(host, "grpc"), "twice") as client:
            assert [step["y"].tolist() for step in client.infer_sample(X)] == [[1, 2], [-1, -2]]
        workspace = remote._server.workspace
    assert not (is_ready(url, "remote") or remote.is_alive() or workspace.exists())


def test_a_remote_triton_needs_the_token(host):
    remote = RemoteTriton(url_of(host))
    remote.bind("remote", times(2), *TENSORS)
    with pytest.raises(InferenceServerException, match="restricted"):
        remote.connect()
    assert not remote.is_alive()


def test_a_remote_triton_binds_into_ingot_serve_and_outlives_it(tmp_path, caplog):
    environment = {**os.environ, "INGOT_ACCESS_TOKEN": "sesame"}
    with serving.serve(tmp_path, "--model-control-mode=explicit", env=environment) as server:
        remote = RemoteTriton(server.url, access_token="sesame")
        remote.connect()
        remote.bind("remote", times(2), *TENSORS)
        assert infer(server.url, "remote", access_token="sesame") == [2, 4]
    assert remote.stop()
    assert "'remote' could not be unloaded" in caplog.text


def caught_signals(status):
    return int(re.search(r"SigCgt:\s*(\w+)", status.read_text())[1], 16)


@pytest.mark.parametrize("ending", ["exit", "signal", "unrecoverable error"])
def test_a_remote_program_unloads_its_model_as_it_ends(host, ending):
    program = f"""
from ingot.pytriton.exceptions import PyTritonUnrecoverableError
from ingot.pytriton.model_config import Tensor
from ingot.pytriton.triton import RemoteTriton

def break_down(requests):
    raise PyTritonUnrecoverableError("broken down")

remote = RemoteTriton({url_of(host)!r}, access_token={host.get_access_token()!r})
remote.connect()
remote.bind("leaving", break_down, [Tensor((2,), "float32")], [Tensor((1,), bool)])
{"input()" if ending == "exit" else "remote.serve(); assert not remote.is_alive()"}
"""
    url = url_of(host)
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        try:
            wait_until(lambda: is_ready(url, "leaving"))
            if ending == "signal":
                status = Path(f"/proc/{process.pid}/status")
                wait_until(lambda: caught_signals(status) & 1 << (signal.SIGTERM - 1))
                process.terminate()
            elif ending == "unrecoverable error":
                with pytest.raises(PyTritonClientInferenceServerError, match="broken down"):
                    infer(url, "leaving")
            process.communicate(b"\n", timeout=60)
        finally:
            process.kill()
    assert process.returncode == 0
    with utils.create_client_from_url(url) as client:
        index = client.get_model_repository_index({"triton-access-token": host.get_access_token()})
    assert [line for line in index if line["name"] == "leaving" and line["state"] == "READY"] == []
