import logging
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import ingot
from programs import INGOT, PACKAGE, call, parse_model, save_model

ADD = "(float[n] x) => (float[n] y) <float[1] w = {2}> { y = Add(x, w) }"
VERBOSE = {"INGOT_LOG_LEVEL": "info"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def with_external_data(tmp_path):
    model = parse_model(ADD)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


@pytest.fixture
def once_hashed(caplog):
    """Has an action run between the hashing of a model and its compilation."""
    caplog.set_level(logging.INFO, "ingot")
    logger = logging.getLogger("ingot")
    yield logger.addFilter
    logger.filters.clear()


def answer(exe):
    return exe.run({"x": np.array([10], np.float32)})["y"].item()


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_same_model_hits_however_it_comes(cache, tmp_path, caplog):
    caplog.set_level(logging.INFO, "ingot")
    path = save_model(tmp_path / "m.onnx", ADD)
    assert not ingot.compile(path).from_cache
    for model in [
        str(path),
        path.read_bytes(),
        parse_model(ADD),
        shutil.copy(path, tmp_path / "b"),
    ]:
        exe = ingot.compile(model, cache=cache, threads=1)
        assert exe.from_cache
        assert answer(exe) == 12
    assert [message.split()[0] for message in caplog.messages] == ["compiling"] + ["loaded"] * 4
    assert "from the cache" in call(INGOT, "inspect", path, env=os.environ | VERBOSE).stderr


def test_whatever_shapes_the_executable_misses(cache):
    ingot.compile(parse_model(ADD))
    for graph, arguments, expected in [
        (ADD.replace("Add", "Sub"), {}, 8),
        (ADD.replace("{2}", "{3}"), {}, 13),
        (ADD, {"dims": {"n": 1}}, 12),
        (ADD, {"shapes": {"x": [1]}}, 12),
        (ADD, {"options": {"fuse": False}}, 12),
        (ADD, {"target": ["host", "x86-64", "linux-arm64"]}, 12),
    ]:
        exe = ingot.compile(parse_model(graph), **arguments)
        assert (exe.from_cache, answer(exe)) == (False, expected)
    for value in [1, 2]:
        exe = ingot.compile(parse_model(ADD), constants={"x": np.array([value], np.float32)})
        assert exe.run({})["y"] == value + 2


def test_another_build_of_the_compiler_misses(cache, tmp_path):
    model = save_model(tmp_path / "m.onnx", ADD)
    package = shutil.copytree(PACKAGE, tmp_path / "package")

    def compiles():
        result = call(package / "bin/ingot", "inspect", model, env=os.environ | VERBOSE)
        return "compiling" in result.stderr

    assert [compiles(), compiles()] == [True, False]
    compiler = package / "bin/ingot-compile"
    build_id = call("readelf", "--notes", compiler).stdout.split("Build ID: ")[1].split()[0]
    build_id = bytes.fromhex(build_id)
    compiler.write_bytes(compiler.read_bytes().replace(build_id, build_id[::-1]))
    assert compiles()


def test_external_data_is_part_of_the_key(cache, with_external_data):
    weights = with_external_data.with_name("w.bin")
    before = weights.stat()
    assert [ingot.compile(with_external_data).from_cache for _ in range(2)] == [False, True]
    weights.write_bytes(np.float32([5]).tobytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer(ingot.compile(with_external_data)) == 15
    with pytest.raises(ingot.Error, match="w.bin"):
        ingot.compile(with_external_data.read_bytes())


def test_the_bytes_that_were_hashed_are_those_compiled(cache, tmp_path, once_hashed):
    path = save_model(tmp_path / "m.onnx", ADD)
    once_hashed(lambda _: save_model(path, ADD.replace("Add", "Sub")))
    assert answer(ingot.compile(path)) == 12
    assert answer(ingot.compile(path)) == 8


def test_external_data_that_changes_meanwhile_is_an_error(cache, with_external_data, once_hashed):
    weights = with_external_data.with_name("w.bin")
    once_hashed(lambda _: weights.write_bytes(np.float32([5]).tobytes()))
    with pytest.raises(ingot.Error, match="w.bin' changed while"):
        ingot.compile(with_external_data)
    assert not list(cache.glob("*.ingot"))


@pytest.mark.parametrize("damage", ["truncated", "flipped", "another model"])
def test_a_bad_entry_is_one_warning_and_a_miss(cache, caplog, damage):
    ingot.compile(parse_model(ADD))
    (entry,) = cache.glob("*.ingot")
    good = entry.read_bytes()
    if damage == "another model":
        ingot.compile(parse_model(ADD.replace("Add", "Sub")), cache=False).save(entry)
    else:
        entry.write_bytes(good[:-9] if damage == "truncated" else good[:99] + b"?" + good[100:])
    exe = ingot.compile(parse_model(ADD))
    assert (exe.from_cache, answer(exe)) == (False, 12)
    (warning,) = warnings(caplog)
    assert entry.name in warning
    assert entry.read_bytes() == good


def test_a_folder_that_cannot_be_written_is_one_warning(cache, caplog):
    cache.touch()
    assert answer(ingot.compile(parse_model(ADD))) == 12
    (warning,) = warnings(caplog)
    assert "not cached" in warning


def test_the_folder_is_xdgs_and_can_be_left_alone(tmp_path, monkeypatch):
    monkeypatch.delenv("INGOT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ingot.compile(parse_model(ADD), cache=False)
    assert not list(tmp_path.iterdir())
    ingot.compile(parse_model(ADD))
    assert len(list(tmp_path.glob("ingot/*.ingot"))) == 1
    assert not ingot.compile(parse_model(ADD), cache=False).from_cache


def test_processes_that_start_together_compile_once(cache, tmp_path):
    command = [INGOT, "inspect", save_model(tmp_path / "m.onnx", ADD)]
    processes = [
        subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=os.environ | VERBOSE
        )
        for _ in range(10)
    ]
    logs = [process.communicate(timeout=120)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 10
    assert sum(b"compiling" in log for log in logs) == 1
