"""What happens when the compiler, a child process, or its parent ends badly."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from models import miniatures
from programs import INGOT, PACKAGE, call

IN_PYTHON = """
import ingot, sys
try:
    ingot.compile("m.onnx")
except KeyboardInterrupt:
    sys.exit(7)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    onnx.save(miniatures.bert(), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INGOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def living_compilers():
    """Maps process ids to their parents'."""
    parents = {}
    for pid in filter(str.isdigit, (path.name for path in Path("/proc").iterdir())):
        with contextlib.suppress(OSError):
            name, state, parent = Path(f"/proc/{pid}/stat").read_bytes().split()[1:4]
            if name == b"(ingot-compile)" and state != b"Z":
                parents[int(pid)] = int(parent)
    return parents


def start_compiling(*command):
    """Returns the process, and the id of its compiler, which is paused."""
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A shell has its background jobs, which the tests may be, ignore interrupts.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    return process, pause_compiler_of(process)


def pause_compiler_of(process, other_than=None):
    def compilers():
        children = {pid for pid, parent in living_compilers().items() if parent == process.pid}
        return children - {other_than}

    (compiler,) = wait_for(compilers)
    # It has started in earnest once it has read from its request.
    wait_for(lambda: Path(f"/proc/{compiler}/fdinfo/0").read_text().split()[1] != "0")
    os.kill(compiler, signal.SIGSTOP)
    return compiler


@pytest.mark.parametrize(
    ("command", "status"),
    [((INGOT, "compile", "m.onnx"), -signal.SIGINT), ((sys.executable, "-c", IN_PYTHON), 7)],
    ids=["command", "python"],
)
def test_an_interrupt_ends_the_compiler_and_leaves_nothing(folder, command, status):
    process, compiler = start_compiling(*command)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1] == ""
    assert process.returncode == status
    wait_for(lambda: compiler not in living_compilers())
    assert {path.name for path in folder.iterdir()} == {"m.onnx", ".lock"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("flag", "status"), [("--http-port=0", 0), ("--dry-run", 1)])
def test_stopping_a_server_that_is_loading_leaves_nothing(folder, number, flag, status):
    process, compiler = start_compiling(INGOT, "serve", "m.onnx", flag)
    process.send_signal(number)
    assert "stopped while loading" in process.communicate(timeout=60)[1]
    assert process.returncode == status
    assert compiler not in living_compilers()
    assert {path.name for path in folder.iterdir()} == {"m.onnx", ".lock"}


def test_compiling_needs_no_temporary_folder(folder, monkeypatch):
    """What it never makes there, it cannot leave behind when it is killed."""
    monkeypatch.setenv("TMPDIR", str(folder / "absent"))
    assert call(INGOT, "compile", "m.onnx").stderr == ""


def test_a_killed_compiler_is_a_warning_and_starts_again(folder):
    process, compiler = start_compiling(INGOT, "compile", "m.onnx")
    os.kill(compiler, signal.SIGKILL)
    (warning,) = process.communicate(timeout=60)[1].splitlines()
    assert "the compiler died: Killed" in warning
    assert process.returncode == 0
    (entry,) = set(folder.glob("*.ingot")) - {folder / "m.ingot"}
    assert {path.name for path in folder.iterdir()} == {"m.onnx", "m.ingot", entry.name, ".lock"}
    call(INGOT, "compile", "m.onnx", "--no-cache")
    assert entry.read_bytes() == (folder / "m.ingot").read_bytes()


def test_a_compiler_that_is_killed_twice_is_an_error(folder):
    process, compiler = start_compiling(INGOT, "compile", "m.onnx")
    os.kill(compiler, signal.SIGKILL)
    os.kill(pause_compiler_of(process, other_than=compiler), signal.SIGKILL)
    assert "the compiler was killed" in process.communicate(timeout=60)[1]
    assert process.returncode == 1


def test_a_waiter_takes_over_from_a_killed_owner(folder):
    owner, compiler = start_compiling(INGOT, "compile", "m.onnx")
    waiters = [
        subprocess.Popen(
            [INGOT, "inspect", "m.onnx"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"INGOT_LOG_LEVEL": "info"},
        )
        for _ in range(3)
    ]

    def waits(process):
        with contextlib.suppress(OSError):
            files = Path(f"/proc/{process.pid}/fd").iterdir()
            return any(file.readlink().name == ".lock" for file in files)

    wait_for(lambda: all(map(waits, waiters)))
    owner.kill()
    owner.communicate()
    logs = b"".join(waiter.communicate(timeout=120)[1] for waiter in waiters)
    assert [waiter.returncode for waiter in waiters] == [0] * 3
    assert [logs.count(word) for word in (b"compiling", b"loaded", b"warning")] == [1, 2, 0]
    assert compiler not in living_compilers()


def test_a_crash_is_an_error_with_what_the_compiler_said(folder):
    package = shutil.copytree(PACKAGE, folder / "package")
    compiler = package / "bin/ingot-compile"
    compiler.write_text("#!/bin/sh\nulimit -c 0\necho last words >&2\nkill -ABRT $$\n")
    compiler.chmod(0o755)
    message = call(package / "bin/ingot", "compile", "m.onnx", "--no-cache", status=1).stderr
    assert "the compiler crashed: Aborted" in message
    assert "last words" in message
