"""Runs a job in a process of its own, and keeps its record."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ingot._errors import Error, InvalidArgument
from ingot.deploy import _jobs, _storage
from ingot.deploy._job_plan import Plan
from ingot.deploy._job_worker import Exchange
from ingot.deploy._jobs import JobFolder
from ingot.deploy._records import now

_logger = logging.getLogger("ingot")

_POLL_SECONDS = 0.05
# With the caller's import path, and none of the caller's own code.
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from ingot.deploy._job_worker import main; main(sys.argv[1])"
)
_USER_MISTAKES = ("invalid_argument", "not_found", "unsupported")


def run_job(plan: Plan) -> None:
    """Returns once the archive is stored. Otherwise it raises, and the record says why."""
    with _jobs.claim(plan.name, plan.description) as folder:
        try:
            results = _work(plan, folder)
        except Error as error:
            status = "STOPPED" if error.code == "cancelled" else "FAILED"
            reason = str(error)
            if error.code in _USER_MISTAKES:
                # As Neo starts it.
                reason = f"ClientError: InputConfiguration: {reason}"
            folder.update(status, CompilationEndTime=now(), FailureReason=reason)
            message = f"the job '{plan.name}' {status.lower()}: {reason}"
            if error.code == "invalid_argument":
                raise InvalidArgument(message) from None
            raise Error(message, error.code) from None
        except BaseException as error:
            status = "FAILED" if isinstance(error, Exception) else "STOPPED"
            reason = f"interrupted by {error!r}"
            folder.update(status, CompilationEndTime=now(), FailureReason=reason)
            raise
        folder.update("COMPLETED", CompilationEndTime=now(), **results)


def _work(plan: Plan, folder: JobFolder) -> dict[str, Any]:
    """Returns what a completed job adds to its record."""
    exchange = Exchange(folder.scratch)
    try:
        folder.scratch.mkdir()
        exchange.task.write_text(json.dumps(dataclasses.asdict(plan.task)))
        exchange.messages.touch()
        with exchange.messages.open("rb") as messages, _worker(folder) as process:
            folder.update("INPROGRESS", CompilationStartTime=now())
            _supervise(process, messages, folder, plan.max_seconds)
        inputs = _outcome(exchange, process.returncode, folder.log)
        # Here, where no time limit can strike between storing it and recording that.
        _storage.store(exchange.archive, plan.task.destination)
        return {
            "ModelArtifacts": {"S3ModelArtifacts": plan.task.destination},
            "ModelDigests": {"ArtifactDigest": _digest(exchange.archive)},
            "DerivedInformation": {"DerivedDataInputConfig": json.dumps(inputs)},
        }
    except OSError as error:
        raise Error(str(error), "unavailable") from error
    finally:
        shutil.rmtree(folder.scratch, ignore_errors=True)


@contextlib.contextmanager
def _worker(folder: JobFolder) -> Iterator[subprocess.Popen[bytes]]:
    """Its whole process group is killed when the block ends, and also if this process dies."""
    with contextlib.ExitStack() as stack:
        lifeline = os.pipe()
        for end in lifeline:
            stack.callback(os.close, end)
        process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, folder.scratch, *sys.path],
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(folder.log.open("wb")),
            stderr=subprocess.STDOUT,
            # What a killed converter leaves behind then goes with the folder.
            env=os.environ | {"TMPDIR": str(folder.scratch)},
            start_new_session=True,
        )
        try:
            # The kernel kills the group when an end of the pipe closes or a byte arrives. That
            # asks nothing of a stuck worker, and cannot reach a process that reuses its number.
            for end in lifeline:
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETOWN, -process.pid)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
            yield process
        finally:
            os.write(lifeline[1], b"\0")
            # An interrupt may have come before the pipe was armed.
            process.kill()
            process.wait()


def _supervise(
    process: subprocess.Popen[bytes], messages: BinaryIO, folder: JobFolder, max_seconds: float
) -> None:
    """Passes the worker's log messages on until it ends. Raises if it must be stopped."""
    deadline = time.monotonic() + max_seconds
    unfinished = b""
    while True:
        has_ended = process.poll() is not None
        *lines, unfinished = (unfinished + messages.read()).split(b"\n")
        for level, text in map(json.loads, lines):
            _logger.log(level, "%s", text)
        if has_ended:
            return
        if folder.stop.exists():
            raise Error("stop_job was called", "cancelled")
        if time.monotonic() > deadline:
            raise Error(
                f"it ran for more than its limit of {max_seconds} seconds. Raise compile_max_run",
                "cancelled",
            )
        time.sleep(_POLL_SECONDS)


def _outcome(exchange: Exchange, status: int, log: Path) -> dict[str, list[int]]:
    """The shapes of the executable's inputs."""
    if status != 0 or not exchange.outcome.exists():
        how = f"got the signal '{signal.strsignal(-status)}'" if status < 0 else f"exited {status}"
        raise Error(f"its process {how}. What it printed is in '{log}'")
    outcome = json.loads(exchange.outcome.read_bytes())
    if "error" in outcome:
        raise Error(outcome["error"], outcome["code"])
    return dict(outcome["inputs"])


def _digest(path: Path) -> str:
    digest = hashlib.blake2b()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
