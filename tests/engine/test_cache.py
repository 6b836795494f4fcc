import fcntl
import logging
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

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


def variant(number):
    return ADD.replace("{2}", f"{{{2 + number}}}")


def entry_of(cache, model):
    """Compiles a model that the cache lacks, and returns its new entry."""
    before = set(cache.glob("*.ingot"))
    ingot.compile(model)
    (entry,) = set(cache.glob("*.ingot")) - before
    return entry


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


def test_a_change_anywhere_in_a_large_model_misses(cache, tmp_path):
    weights = np.zeros(500_000, np.float32)
    path = tmp_path / "m.onnx"

    def save():
        model = parse_model(ADD)
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, path)
        os.utime(path, (0, 0))

    for index in [0, 70_000, 250_000, -1]:
        weights[index] = 1
        save()
        exe = ingot.compile(path)
        assert not exe.from_cache
        np.testing.assert_array_equal(exe.run({"x": np.zeros(1, np.float32)})["y"], weights)
        assert ingot.compile(path.read_bytes(), threads=1).from_cache


def session(graph=ADD, batches=2, anchors=None, **arguments):
    flow = ingot.DataFlow(batches, anchors or {"y": "all"})
    result = ingot.InferenceSession(parse_model(graph), flow, **arguments)
    result.prepare()
    return result


def test_an_identical_session_hits_in_another_process(cache, tmp_path):
    program = """
import ingot, sys
session = ingot.InferenceSession(sys.argv[1], ingot.DataFlow(2, {"y": "all"}))
session.prepare()
print(session.from_cache)
"""
    assert not session().from_cache
    path = save_model(tmp_path / "m.onnx", ADD)
    assert call(sys.executable, "-c", program, path).stdout == "True\n"


def test_whatever_shapes_a_session_misses(cache):
    ingot.compile(parse_model(ADD))
    changes = [
        {},
        {"graph": ADD.replace("Add", "Sub")},
        {"graph": ADD.replace("{2}", "{3}")},
        {"graph": ADD.replace("[n]", "[4]")},
        {"dims": {"n": 4}},
        {"batches": 3},
        {"anchors": {"y": "final"}},
        {"anchors": {"y": ingot.EveryN(2)}},
        {"anchors": {"y": "all", "x": "all"}},
        {"options": {"fuse": False}},
        {"target": ["host", "x86-64", "linux-arm64"]},
    ]
    assert [change for change in changes if session(**change).from_cache] == []
    assert [change for change in changes if not session(**change).from_cache] == []


@pytest.mark.parametrize("part", ["program", "llvm"])
def test_another_build_of_the_compiler_misses(cache, tmp_path, part):
    model = save_model(tmp_path / "m.onnx", ADD)
    package = shutil.copytree(PACKAGE, tmp_path / "package")
    changed = package / "bin/ingot-compile"

    def compiles():
        result = call(package / "bin/ingot", "inspect", model, env=os.environ | VERBOSE)
        return "compiling" in result.stderr

    assert compiles()
    if part == "llvm":
        # The package's own folder comes before the system's.
        (llvm,) = [word for word in call("ldd", changed).stdout.split() if "/libLLVM" in word]
        changed = Path(shutil.copy(llvm, package / "lib"))
    assert not compiles()
    build_id = call("readelf", "--notes", changed).stdout.split("Build ID: ")[1].split()[0]
    build_id = bytes.fromhex(build_id)
    changed.write_bytes(changed.read_bytes().replace(build_id, build_id[::-1]))
    assert [compiles(), compiles()] == [True, False]
    shutil.rmtree(package)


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


@pytest.mark.parametrize(
    "damage", ["empty", "truncated", "code", "weights", "footer", "another model"]
)
def test_a_bad_entry_is_one_warning_and_a_miss(cache, caplog, damage):
    ingot.compile(parse_model(ADD))
    (entry,) = cache.glob("*.ingot")
    good = entry.read_bytes()
    if damage == "another model":
        ingot.compile(parse_model(ADD.replace("Add", "Sub")), cache=False).save(entry)
    elif damage in ("empty", "truncated"):
        entry.write_bytes(good[:-9] if damage == "truncated" else b"")
    else:
        flipped = bytearray(good)
        flipped[{"code": 99, "weights": 65536, "footer": -1}[damage]] ^= 1
        entry.write_bytes(flipped)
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


def with_mounts(script, *arguments):
    """Runs a shell script whose mounts nobody else sees."""
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True).returncode != 0:
        pytest.skip("this system allows no private mount namespace")
    return call(*private, "sh", "-ec", script, "sh", *arguments, env=os.environ | VERBOSE)


def test_a_read_only_folder_hits_and_otherwise_warns_once(cache, tmp_path):
    names = ["cached", "damaged", "new"]
    models = {name: save_model(tmp_path / name, variant(i)) for i, name in enumerate(names)}
    entry_of(cache, models["damaged"]).write_bytes(b"")
    ingot.compile(models["cached"])
    script = 'mount --bind -o ro "$1" "$1"; "$2" inspect "$3"'
    logs = {name: with_mounts(script, cache, INGOT, models[name]).stderr for name in names}
    counts = {name: (log.count("warning"), log.count("compiling")) for name, log in logs.items()}
    assert counts == {"cached": (0, 0), "damaged": (1, 1), "new": (1, 1)}
    assert "Read-only file system" in logs["new"]


def test_a_full_folder_is_one_warning_and_keeps_no_part_of_the_entry(cache, tmp_path):
    cache.mkdir()
    model = save_model(tmp_path / "m.onnx", ADD)
    script = 'mount -t tmpfs -o size=4k none "$1"; "$2" compile "$3" -o "$4" >&2; ls -A "$1"'
    result = with_mounts(script, cache, INGOT, model, tmp_path / "m.ingot")
    assert result.stdout == ".lock\n"
    assert result.stderr.count("warning") == 1
    assert "No space left" in result.stderr
    assert answer(ingot.load(tmp_path / "m.ingot")) == 12


def test_what_a_killed_writer_left_goes_with_the_next_store(cache):
    entry = entry_of(cache, parse_model(ADD))
    own = entry.rename(entry.with_suffix(".partial-1"))
    abandoned, in_progress = (cache / f"{digit * 32}.partial-2" for digit in "01")
    abandoned.touch()
    in_progress.touch()
    with (cache / ".lock").open("w") as lock:
        claim = struct.pack("hhqqq", fcntl.F_WRLCK, os.SEEK_SET, int("1" * 15, 16), 1, 0)
        fcntl.fcntl(lock, fcntl.F_OFD_SETLK, claim)
        ingot.compile(parse_model(ADD))
        assert [path.exists() for path in (own, abandoned, in_progress)] == [False, False, True]
        call(INGOT, "cache", "clear")
        assert in_progress.exists()
    call(INGOT, "cache", "clear")
    assert [path.name for path in cache.iterdir()] == [".lock"]


def test_the_least_recently_used_entries_are_evicted(cache, monkeypatch, caplog):
    models = [parse_model(variant(i)) for i in range(5)]
    entries = [entry_of(cache, model) for model in models[:3]]
    loaded = ingot.compile(models[1])
    assert ingot.compile(models[2]).from_cache
    assert ingot.compile(models[0]).from_cache
    monkeypatch.setenv("INGOT_CACHE_MAX_BYTES", str(entries[0].stat().st_size * 7 // 2))
    entries.append(entry_of(cache, models[3]))
    assert [entry.exists() for entry in entries] == [True, False, True, True]
    entries.append(entry_of(cache, models[4]))
    assert [entry.exists() for entry in entries] == [True, False, False, True, True]
    assert answer(loaded) == 13
    assert not warnings(caplog)


def test_an_entry_larger_than_the_limit_evicts_nothing(cache, monkeypatch, caplog):
    entry = entry_of(cache, parse_model(ADD))
    monkeypatch.setenv("INGOT_CACHE_MAX_BYTES", str(entry.stat().st_size))
    assert answer(ingot.compile(parse_model(ADD), target=["host", "x86-64", "linux-arm64"])) == 12
    (warning,) = warnings(caplog)
    assert "INGOT_CACHE_MAX_BYTES" in warning
    assert list(cache.glob("*.ingot")) == [entry]


@pytest.mark.parametrize("limit", ["-1", "5G", "1e9"])
def test_a_limit_that_is_no_number_is_an_error(cache, monkeypatch, limit):
    monkeypatch.setenv("INGOT_CACHE_MAX_BYTES", limit)
    with pytest.raises(ingot.InvalidArgument, match=f"INGOT_CACHE_MAX_BYTES .* '{limit}'"):
        ingot.compile(parse_model(ADD))


def test_processes_evict_beside_each_other(cache, tmp_path, monkeypatch):
    limit = entry_of(cache, parse_model(ADD)).stat().st_size * 5 // 2
    monkeypatch.setenv("INGOT_CACHE_MAX_BYTES", str(limit))
    np.save(tmp_path / "x.npy", np.float32([10]))
    models = [save_model(tmp_path / f"{i}.onnx", variant(i)) for i in range(5)] * 2
    processes = [
        subprocess.Popen(
            [INGOT, "run", model, "--input", "x=x.npy", "-o", f"out{i}"],
            cwd=tmp_path,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        for i, model in enumerate(models)
    ]
    assert [process.communicate(timeout=120)[1] for process in processes] == [b""] * 10
    assert [np.load(tmp_path / f"out{i}/y.npy").item() for i in range(10)] == [*range(12, 17)] * 2
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) <= limit


def test_only_the_caches_own_files_are_removed(cache, monkeypatch):
    entry = entry_of(cache, parse_model(ADD))
    key = "a" * 32
    for name in ["mine.ingot", "abc.ingot", f"{key}.onnx", "mine.partial-1"]:
        shutil.copy(entry, cache / name)
    (cache / f"{key}.ingot").symlink_to("mine.ingot")
    (cache / f"{'b' * 32}.ingot").mkdir()
    others = set(cache.iterdir()) - {entry}
    monkeypatch.setenv("INGOT_CACHE_MAX_BYTES", "1")
    ingot.compile(parse_model(variant(1)))
    assert set(cache.iterdir()) == others
    assert "removed 0 entries" in call(INGOT, "cache", "clear").stdout
    assert set(cache.iterdir()) == others


def test_the_command_lists_and_clears(cache):
    for command in ["list", "clear"]:
        assert "0 entries" in call(INGOT, "cache", command).stdout
    assert not cache.exists()
    damaged, older, newer = (entry_of(cache, parse_model(variant(i))) for i in range(3))
    damaged.write_bytes(b"\x7fELF")
    os.utime(damaged, (0, 0))
    loaded = ingot.compile(parse_model(variant(1)))
    *lines, total = call(INGOT, "cache", "list").stdout.splitlines()
    assert [line.split()[0] for line in lines] == [older.name, newer.name, damaged.name]
    assert lines[0].endswith("x[n] -> y[n]")
    assert "truncated" in lines[2]
    assert total.startswith("3 entries")
    assert total.endswith(str(cache))

    assert "removed 3 entries" in call(INGOT, "cache", "clear").stdout
    assert answer(loaded) == 13
    assert not ingot.compile(parse_model(variant(1))).from_cache
    assert "list or clear" in call(INGOT, "cache", status=2).stderr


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
