"""The jobs' records, as any process sees them.

Each job has a folder. The process that runs the job holds a lock there until the record is final,
so an unfinished record whose lock is free belongs to a process that died.
"""

import contextlib
import errno
import fcntl
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ingot._errors import Error, InvalidArgument
from ingot.deploy._records import check_name, home, now, read_record, write_record

_logger = logging.getLogger("ingot")

_STATUS = "CompilationJobStatus"
_UNFINISHED = ("STARTING", "INPROGRESS")


class JobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "job.json"
        self.lock = path / "lock"
        self.log = path / "log"
        # Asks the job to stop, by being there.
        self.stop = path / "stop"
        self.scratch = path / "scratch"

    def update(self, status: str, **fields: object) -> None:
        changes = {_STATUS: status, "LastModifiedTime": now(), **fields}
        write_record(self.record, read_record(self.record) | changes)


def _folder_of(name: str) -> JobFolder:
    check_name("job", name)
    return JobFolder(home() / "jobs" / name)


@contextlib.contextmanager
def _hidden_folder() -> Iterator[Path]:
    """Beside the jobs' folders, so that a rename makes or removes a job in one step."""
    jobs = home() / "jobs"
    jobs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=jobs) as path:
        yield Path(path)


@contextlib.contextmanager
def claim(name: str, description: Mapping[str, Any]) -> Iterator[JobFolder]:
    """Makes a STARTING job, which counts as alive until the block ends."""
    folder = _folder_of(name)
    created = now()
    record = {
        "CompilationJobName": name,
        _STATUS: "STARTING",
        "CreationTime": created,
        "LastModifiedTime": created,
        **description,
    }
    with contextlib.ExitStack() as held:
        try:
            with _hidden_folder() as hidden:
                draft = JobFolder(hidden / name)
                write_record(draft.record, record)
                fcntl.flock(held.enter_context(draft.lock.open("wb")), fcntl.LOCK_EX)
                # A folder does not replace one that holds anything, so only one claim succeeds.
                draft.path.rename(folder.path)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise InvalidArgument(
                    f"there is already a job named '{name}'. Choose another name, or free this one "
                    "with ingot.deploy.delete_job"
                ) from None
            raise Error(f"cannot record the job '{name}': {error}", "unavailable") from error
        yield folder


def _is_running(folder: JobFolder) -> bool:
    try:
        with folder.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        raise Error(
            f"there is no job '{folder.path.name}' in '{folder.path.parent}'", "not_found"
        ) from None
    return False


def _current_record(folder: JobFolder) -> dict[str, Any]:
    # In this order, since a job's last record is written before its lock is let go.
    is_running = _is_running(folder)
    record = read_record(folder.record)
    if record[_STATUS] not in _UNFINISHED:
        return record
    if is_running:
        return record | {_STATUS: "STOPPING"} if folder.stop.exists() else record
    shutil.rmtree(folder.scratch, ignore_errors=True)
    reason = "the process that ran the job ended before the job did"
    return record | {_STATUS: "FAILED", "FailureReason": reason}


def describe_job(name: str) -> dict[str, Any]:
    """The job's record, with the fields of SageMaker's DescribeCompilationJob."""
    return {
        field: datetime.fromisoformat(value) if field.endswith("Time") else value
        for field, value in _current_record(_folder_of(name)).items()
    }


def list_jobs() -> list[dict[str, Any]]:
    """Every job's record, the newest first. One that cannot be read is a warning."""
    records = []
    for path in (home() / "jobs").glob("[!.]*/job.json"):
        try:
            records.append(describe_job(path.parent.name))
        except Error as error:
            _logger.warning("leaving out a job: %s", error)
    return sorted(records, key=lambda record: record["CreationTime"], reverse=True)


def stop_job(name: str) -> None:
    """Asks a job to stop, and returns at once. A job that has ended stays as it is."""
    folder = _folder_of(name)
    if _is_running(folder):
        folder.stop.touch()


def delete_job(name: str) -> None:
    """Forgets a job that has ended, which frees its name. Its archive stays."""
    folder = _folder_of(name)
    if _is_running(folder):
        raise InvalidArgument(f"the job '{name}' is running. Stop it with ingot.deploy.stop_job")
    with _hidden_folder() as hidden:
        folder.path.rename(hidden / name)
