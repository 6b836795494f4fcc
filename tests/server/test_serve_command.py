"""Starting, configuring and stopping `ingot serve`."""

import json
import re
import shutil
import signal
import socket
import subprocess
from itertools import chain

import pytest
import tritonclient.http as triton
from served_models import (
    ADD_BODY,
    MODELS,
    add_head,
    assert_added,
    assert_matches,
    inputs,
    mlp,
    read_response,
    reference,
    rows,
    save,
)
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import write_model


def ingot(*arguments):
    command = [serving.INGOT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def connect(server):
    return triton.InferenceServerClient(server.url)


def test_names_come_from_the_stem_or_the_argument(model_files, tmp_path):
    (tmp_path / "rate=0.1").mkdir()
    plain = shutil.copy(model_files["add"], tmp_path / "rate=0.1" / "my.v2.ONNX")
    with serving.serve(plain, f"caf\u00e9 1={plain}") as server, connect(server) as client:
        assert client.is_model_ready("my.v2")
        assert client.get_model_metadata("caf\u00e9 1")["name"] == "caf\u00e9 1"
    assert "loopback" in "".join(server.log)


def test_overwriting_a_served_file_harms_nothing(model_files, tmp_path):
    served, other = tmp_path / "mlp.ingot", tmp_path / "other.ingot"
    assert ingot("compile", model_files["mlp"], "-o", served).returncode == 0
    assert ingot("compile", save(mlp(seed=1), tmp_path / "o.onnx"), "-o", other).returncode == 0
    expected = reference(MODELS["mlp"])(rows(3))
    with serving.serve(served) as server, connect(server) as client:
        for content in [other.read_bytes(), b""]:
            served.write_bytes(content)
            assert_matches(client.infer("mlp", inputs(rows(3))), expected)


def test_a_batch_size_does_not_make_a_model_that_mixes_rows_batch(model_files):
    arguments = [model_files["center"], model_files["mlp"], "--max-batch-size", 2]
    with serving.serve(*arguments, "--max-queue-size", 9, "--threads", 1) as server:
        with connect(server) as client:
            for name, limit in [("center", 0), ("mlp", 2)]:
                assert client.get_model_config(name)["max_batch_size"] == limit
                assert_matches(
                    client.infer(name, inputs(rows(7))), reference(MODELS[name])(rows(7))
                )
            batching = client.get_model_config("mlp")["dynamic_batching"]
        assert batching["default_queue_policy"]["max_queue_size"] == 9
    assert "mean_of_rows" in "".join(server.log)


def test_compile_flags_apply(model_files):
    with (
        serving.serve(model_files["mlp"], "--dim", "batch=40") as server,
        connect(server) as client,
    ):
        assert client.get_model_metadata("mlp")["inputs"][0]["shape"] == [40, 8]
        assert_matches(client.infer("mlp", inputs(rows(40))), reference(MODELS["mlp"])(rows(40)))


def test_the_body_limit_is_adjustable(model_files):
    limited = serving.serve(model_files["mlp"], "--http-max-input-size", 1000)
    with limited as server, connect(server) as client:
        with pytest.raises(InferenceServerException, match=r"^\[413\].*1000 bytes"):
            client.infer("mlp", inputs(rows(100)))
        assert client.infer("mlp", inputs(rows(1))).as_numpy("y").shape == (1, 3)


def test_a_dry_run_says_how_each_model_would_be_served(model_files):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        files = [model_files["mlp"], model_files["center"]]
        result = ingot("serve", *files, "--dry-run", "--http-port", port)
    assert result.returncode == 0, result.stderr
    assert "mlp: batches of up to 32 rows" in result.stdout
    assert "center: not batched" in result.stdout
    assert "mean_of_rows" in result.stdout


def test_a_dry_run_checks_the_trace_settings_and_leaves_the_file_alone(model_files, tmp_path):
    earlier = tmp_path / "trace.json"
    earlier.write_text("[]")
    settings = [f"triton,file={earlier}", "triton,log-frequency=1", "level=TIMESTAMPS"]
    command = ["serve", model_files["add"], "--dry-run", *(f"--trace-config={s}" for s in settings)]
    assert ingot(*command).returncode == 0
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {earlier: "[]"}
    result = ingot(*command, "--trace-config=rate=often")
    assert result.returncode == 1
    assert "often" in result.stderr


def test_tritons_trace_flags_start_the_server(model_files, tmp_path):
    settings = ["level=TIMESTAMPS", "mode=opentelemetry", "opentelemetry,resource=a=b"]
    for flags, level in [
        ([f"--trace-config={setting}" for setting in settings], "OFF"),
        (["--trace-level=MAX", "--trace-file", tmp_path / "trace.json"], "TIMESTAMPS"),
    ]:
        with serving.serve(model_files["add"], *flags) as server, connect(server) as client:
            assert client.get_trace_settings()["trace_level"] == [level]
        assert ("level without triton,file has no" in "".join(server.log)) == (level == "OFF")


def test_flags_without_effect_get_one_warning_each(model_files):
    flags = {
        "--rate-limit-resource": ["--rate-limit-resource=a:1", "--rate-limit-resource=b:1"],
        "--http-thread-count": ["--http-thread-count", 8],
        "--backend-config tensorrt,plugins": ["--backend-config=tensorrt,plugins=a.so"],
        "--cache-config redis,password": ["--cache-config", "redis,password=secret"],
        "--trace-config mode": ["--trace-config", "mode=opentelemetry"],
        "--load-model": ["--load-model=add"],
        "--grpc-server-key": ["--grpc-server-key=key.pem"],
    }
    result = ingot("serve", model_files["add"], "--dry-run", *chain(*flags.values()))
    assert result.returncode == 0
    for name in flags:
        assert result.stderr.count(f"warning: {name} ") == 1
    assert result.stderr.count("has no effect") == len(flags)
    assert "secret" not in result.stderr
    assert "no effect" not in ingot("serve", model_files["add"], "--dry-run").stderr


def test_flags_may_be_written_as_loosely_as_tritons(tmp_path):
    write_model(tmp_path, "mlp", versions={1: mlp()})
    flags = [f"--model-repo={tmp_path}", "--model-control", "EXPLICIT", "--load=mlp"]
    switches = ["--log-verbose=True", "--strict-model=False", "--allow-metrics", "off"]
    with serving.serve(*flags, *switches) as server, connect(server) as client:
        assert client.is_model_ready("mlp")
        assert client.get_log_settings()["log_verbose_level"] == 1
        assert "metrics" not in server.ports


def test_tritons_spelling_of_the_batch_size(model_files):
    setting = "--backend-config=default-max-batch-size=7"
    result = ingot("serve", model_files["mlp"], "--dry-run", setting)
    assert result.stdout == "mlp: batches of up to 7 rows\n"


@pytest.mark.parametrize("flag", serving.FREE_PORTS)
def test_a_busy_port_fails_the_start(model_files, flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as busy:
        port = busy.getsockname()[1]
        result = ingot("serve", model_files["add"], "--http-port", 0, flag, port)
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr


@pytest.fixture
def half_broken(tmp_path):
    write_model(tmp_path, "good", "version_policy { all {} }", {1: mlp(), 3: mlp()})
    write_model(tmp_path, "broken", "max_batch_sise: 4", {1: mlp()})
    return tmp_path


def test_a_dry_run_says_why_a_model_would_not_be_served(half_broken):
    result = ingot("serve", half_broken, "--dry-run", "--model-control-mode=explicit")
    assert result.returncode == 1
    broken, *good = result.stdout.splitlines()
    assert re.match(r"broken: unavailable: .*config.pbtxt:1:.*max_batch_sise", broken)
    assert good == [f"good version {number}: batches of up to 32 rows" for number in (1, 3)]


def test_a_broken_model_fails_the_start_unless_told_otherwise(half_broken):
    result = ingot("serve", f"--model-repository={half_broken}", "--http-port=0")
    assert result.returncode == 1
    assert "failed to load 'broken'" in result.stderr

    with serving.serve(half_broken, "--exit-on-error=false", "--log-info=false") as server:
        table = "".join(server.log)
    assert re.search(r"^broken +unavailable: .*max_batch_sise", table, re.MULTILINE)
    assert re.search(r"^good +3 +batches of up to 32 rows$", table, re.MULTILINE)
    assert sorted(server.ports) == ["HTTP", "gRPC", "metrics"]


def test_a_json_log_holds_the_start_up_table_too(model_files):
    with serving.serve(model_files["add"], "--log-format=json", "--allow-http=false") as server:
        assert sorted(server.ports) == ["gRPC", "metrics"]
    assert any(json.loads(line)["message"].startswith("add ") for line in server.log)
    assert all(json.loads(line)["level"] == "info" for line in server.log)


@pytest.mark.parametrize("text", [b"s3cret", b"s3cret\n", b"\xef\xbb\xbfs3cret\r\n"])
def test_a_token_file_is_read_however_it_was_saved(model_files, tmp_path, text):
    (tmp_path / "token").write_bytes(text)
    guarded = serving.serve(model_files["add"], "--access-token-file", tmp_path / "token")
    with guarded as server, connect(server) as client:
        assert client.get_model_metadata("add", headers={"Authorization": "Bearer s3cret"})
        with pytest.raises(InferenceServerException, match=r"^\[401\]"):
            client.get_model_metadata("add")


@pytest.mark.parametrize("text", ["", "\n", "two words", "x" * 5000])
def test_a_token_that_no_client_could_send_fails_the_start(model_files, tmp_path, text):
    (tmp_path / "token").write_text(text)
    result = ingot("serve", model_files["add"], "--access-token-file", tmp_path / "token")
    assert result.returncode == 1
    assert "must hold a token" in result.stderr


@pytest.mark.parametrize("name", ["bad.onnx", "bad.ingot", "absent.onnx", "absent.ingot"])
def test_a_bad_model_fails_the_start(model_files, tmp_path, name):
    if name.startswith("bad"):
        (tmp_path / name).write_bytes(model_files["mlp"].read_bytes()[:300])
    result = ingot("serve", model_files["add"], tmp_path / name, "--http-port", 0)
    assert result.returncode == 1
    assert str(tmp_path / name) in result.stderr
    assert "/proc/" not in result.stderr
    assert "http://" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected a PATH"),
        (["a/m.onnx", "b/m.onnx"], "two models are named 'm'"),
        (["=m.onnx"], "expected FILE or NAME=FILE"),
        (["m.onnx", "--model-repositry=."], "--model-repositry"),
        (["m.onnx", "--model=."], "--model=."),
        (["m.onnx", "--model-control-mode=manual"], "manual"),
        (["m.onnx", "--model-config-name=../../a"], "without a slash"),
        (["m.onnx", "--log-file=", "--allow-grpc=false"], "--log-file: is empty"),
        (["m.onnx", "--strict-readiness="], "--strict-readiness: is empty"),
        (["m.onnx", "--strict-model-config=maybe"], "--strict-model-config"),
        (["m.onnx", "--allow-grpc=maybe"], "--allow-grpc"),
        (["m.onnx", "--allow-http=false", "--allow-grpc=false"], "cannot both be false"),
        (["m.onnx", "--cache-config=local,size=big"], "--cache-config"),
        (["m.onnx", "--idle-timeout-secs=nan"], "--idle-timeout-secs"),
        (["m.onnx", "--tls-cert=a.pem"], "--tls-key"),
        (["m.onnx", "--tls-cert", "", "--tls-key", ""], "is empty"),
        (["m.onnx", "--grpc-use-ssl=true"], "--grpc-server-cert"),
        (["m.onnx", "--http-port", "65536"], "--http-port"),
        (["m.onnx", "--max-batch-size", "-1"], "--max-batch-size"),
        (["m.onnx", "--max-queue-size", "0"], "--max-queue-size"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, message):
    result = ingot("serve", *arguments)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_a_request_finish(model_files, number):
    with serving.serve(model_files["add"]) as server:
        address = ("127.0.0.1", server.port)
        with (
            socket.create_connection(address, timeout=60) as idle,
            socket.create_connection(address, timeout=60) as busy,
            busy.makefile("rb") as stream,
        ):
            busy.sendall(add_head("Expect: 100-continue"))
            assert read_response(stream)[0] == 100
            server.process.send_signal(number)
            assert idle.recv(1) == b""
            busy.sendall(ADD_BODY)
            assert_added(read_response(stream))
        assert server.process.wait(timeout=60) == 0
