import contextlib
import json
import os
import pty
import subprocess

import numpy as np
import onnx
import pytest

import ingot
from models import miniatures, reference
from programs import INGOT, INGOT_RUN, call, parse_model, save_model

SCALE = "(float[batch, n] x, float k) => (float[batch, n] y) { y = Mul(x, k) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("m.onnx", SCALE)
    np.save("x.npy", X)
    np.save("k.npy", np.float32(2))
    return tmp_path


def inspect(*arguments):
    return json.loads(call(INGOT, "inspect", *arguments, "--json").stdout)


def test_compile_then_run_matches_onnx_runtime():
    onnx.save(miniatures.mlp(), "mlp.onnx")
    inputs = {"features": np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32)}
    np.save("f.npy", inputs["features"])
    expected = reference.run(reference.session("mlp.onnx", 1), inputs)
    result = call(INGOT, "compile", "mlp.onnx")
    assert (result.stdout, result.stderr) == ("mlp.ingot\n", "")
    for model in ["mlp.onnx", "mlp.ingot"]:
        result = call(INGOT, "run", model, "--input", "features=f.npy", "-o", f"out/{model}")
        assert result.stdout.startswith("probabilities: float32[5, 10] = ")
        actual = {"probabilities": np.load(f"out/{model}/probabilities.npy")}
        reference.assert_matches(actual, expected)


def test_the_same_model_gives_the_same_file_by_any_route(folder):
    call(INGOT, "compile", "m.onnx", "--no-cache", "-o", "a")
    ingot.compile((folder / "m.onnx").read_bytes(), cache=False).save("b")
    call("sh", "-c", 'cat m.onnx | "$0" compile /dev/stdin --no-cache -o c', INGOT)
    assert len({(folder / name).read_bytes() for name in "abc"}) == 1
    assert inspect("a")["outputs"][0]["name"] == "y"


@pytest.mark.parametrize("value", ["2", "2.0", "k.npy"])
def test_compile_flags_reach_the_compiler(value):
    flags = ["--dim", "batch=2", "--shape", "x=-1,3", "--const", f"k={value}"]
    assert inspect(*flags, "m.onnx")["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [2, 3]}
    ]
    result = call(INGOT, "run", "m.onnx", *flags, "--input", "x=x.npy", "--threads", "1")
    assert result.stdout == "y: float32[2, 3] = 0 2 4 6 8 10\n"


def test_dump_ir_compiles_even_when_cached(folder):
    call(INGOT, "compile", "m.onnx", "--option", "fuse=false")
    call(INGOT, "compile", "m.onnx", "--option", "fuse=false", "--dump-ir", "ir")
    assert len([path for path in (folder / "ir").rglob("*") if path.is_file()]) > 1


def test_inspect_names_the_node_that_prevents_batching():
    graph = "(float[batch, 3] x) => (float[batch, 3] y) { [mixer] y = Softmax<axis = %d>(x) }"
    save_model("rows.onnx", graph % 1)
    save_model("mixed.onnx", graph % 0)
    assert inspect("rows.onnx")["rows_independent"] is True
    assert inspect("mixed.onnx")["rows_independent"] is False
    assert "mixer" in inspect("mixed.onnx")["batching_obstacle"]
    lines = call(INGOT, "inspect", "mixed.onnx").stdout.splitlines()
    assert any(line.startswith("batching  no: ") and "mixer" in line for line in lines)


def test_inspect_reads_a_file_for_any_processor():
    for target in ["linux-arm64", "x86-64-v4"]:
        call(INGOT, "compile", "m.onnx", "--target", target)
        assert inspect("m.ingot")["targets"] == [target]
        assert target in call(INGOT, "inspect", "m.ingot").stdout


def test_bench_makes_up_what_it_is_not_given():
    save_model("two.onnx", "(float[n, 3] a, float[n, 1] b) => (float[n, 3] y) { y = Add(a, b) }")
    result = call(INGOT, "bench", "two.onnx", "--input", "a=x.npy", "--threads", "1", "--json")
    figures = json.loads(result.stdout)
    assert figures["inputs"] == {"a": [2, 3], "b": [2, 1]}
    assert figures["threads"] == 1
    assert 0 < figures["min_ms"] <= figures["median_ms"] <= figures["p99_ms"]


def test_progress_shows_on_a_terminal():
    screen, device = pty.openpty()
    with subprocess.Popen([INGOT, "compile", "m.onnx", "--no-cache"], stderr=device) as process:
        os.close(device)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal ends.
            while text := os.read(screen, 4096):
                shown += text
        os.close(screen)
    assert process.returncode == 0
    assert b"compiling [" in shown
    assert shown.endswith(b"\r\033[K")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "expected a command"),
        ("frobnicate", 2, "frobnicate"),
        ("run", 2, "MODEL"),
        ("run m.onnx --input x.npy", 2, "expected NAME=FILE.npy"),
        ("run m.onnx --threads 0", 2, "--threads"),
        ("inspect m.onnx --dim batch=two", 2, "--dim: expected an integer, got 'two'"),
        ("inspect m.onnx --dim n=1 --dim n=2", 2, "'n' is given twice"),
        ("inspect m.onnx --shape x=1x3", 2, "--shape: expected integers"),
        ("inspect m.ingot --dim n=1", 2, "already compiled"),
        ("inspect m.ingot --no-cache", 2, "already compiled"),
        ("compile m.onnx -o ./m.onnx", 2, "is the model itself"),
        ("compile absent.onnx", 1, "cannot open 'absent.onnx'"),
        ("compile .", 1, "Is a directory"),
        ("compile x.npy", 1, "not an ONNX model"),
        ("compile m.onnx -o absent/m.ingot", 1, "cannot write 'absent/m.ingot'"),
        ("comple m.onnx", 2, "deploy or endpoint; got 'comple'"),
        ("inspect m.onnx --jsno", 2, "--jsno"),
        ("inspect m.onnx extra", 2, "extra"),
        ("compile m.onnx --option speed=11", 1, "speed"),
        ("run m.onnx --input x=x.npy", 1, "missing input 'k'"),
        ("run m.onnx --input x=x.npy k=x.npy", 1, "input 'k': expected rank 0"),
    ],
)
def test_mistakes_are_named(arguments, status, message):
    result = call(INGOT, *arguments.split(), status=status)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", [(INGOT, "compile"), (INGOT, "run"), (INGOT_RUN,)])
def test_an_empty_output_path_is_refused(command):
    assert "expected a path, got ''" in call(*command, "m.onnx", "-o", "", status=2).stderr


def test_an_input_without_a_rank_points_to_the_flag_that_gives_one():
    save_model("r.onnx", "(float[] x) => (float[] y) { y = Relu(x) }")
    assert "--shape" in call(INGOT, "inspect", "r.onnx", status=1).stderr
    assert inspect("r.onnx", "--shape", "x=2,3")["outputs"][0]["shape"] == [2, 3]


def test_a_wrong_thread_count_in_the_environment_is_named():
    result = call(INGOT, "bench", "m.onnx", env=os.environ | {"INGOT_NUM_THREADS": "all"}, status=1)
    assert "INGOT_NUM_THREADS: expected a number" in result.stderr


def test_version_and_serve():
    assert call(INGOT, "--version").stdout == f"ingot {ingot.__version__}\n"
    assert "--http-port" in call(INGOT, "serve", "--help").stdout


def test_files_as_people_save_them(folder, monkeypatch):
    model = parse_model("(float[2, 3] x) => (y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    (folder / "mes modèles").mkdir()
    path = "mes modèles/Été 1.ONNX"
    onnx.save(
        model,
        path,
        "protobuf",
        save_as_external_data=True,
        location="poids é.DATA",
        size_threshold=0,
    )
    with (folder / "entrée 1.NPY").open("wb") as file:
        np.save(file, np.asfortranarray(X.astype(">f4")))
    monkeypatch.setenv("INGOT_CACHE_DIR", str(folder / "cache à moi"))

    assert call(INGOT, "compile", path).stdout == "Été 1.ingot\n"
    assert list((folder / "cache à moi").rglob("*.ingot"))
    (folder / "Été 1.ingot").rename("Été 1.INGOT")
    given = ["--input", "x=entrée 1.NPY"]
    commands = [
        [INGOT, "run", path, *given],
        [INGOT, "run", path, "--const", "x=entrée 1.NPY"],
        [INGOT, "run", "Été 1.INGOT", *given],
        [INGOT_RUN, "Été 1.INGOT", *given],
    ]
    for number, command in enumerate(commands):
        call(*command, "-o", f"résultats {number}")
        np.testing.assert_array_equal(np.load(f"résultats {number}/y.npy"), X * X, strict=True)
    for executable in [ingot.compile(path, cache="autre cache é"), ingot.load("Été 1.INGOT")]:
        np.testing.assert_array_equal(executable.run({"x": np.load("entrée 1.NPY")})["y"], X * X)
