"""An endpoint's folder under INGOT_HOME: its record, its executables and its lock."""

import contextlib
import fcntl
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ingot._errors import Error, InvalidArgument
from ingot.deploy._records import home, read_record, write_record

_RECORD = "endpoint.json"
_KEYS = {"name", "platform", "created", "modified", "release", "state", "updating"}

_logger = logging.getLogger("ingot")


class NameTaken(InvalidArgument):
    pass


class EndpointFolder:
    """The endpoint exists while its record does. Only the holder of the lock writes here."""

    def __init__(self, name: str) -> None:
        self._name = name
        # As in SageMaker and Kubernetes, two names cannot differ by case alone.
        self.path = _root() / name.lower()

    @staticmethod
    def names() -> list[str]:
        return sorted(record.parent.name for record in _root().glob(f"*/{_RECORD}"))

    def read(self) -> dict[str, Any]:
        try:
            record = read_record(self.path / _RECORD)
        except Error as error:
            if error.code != "not_found":
                raise
            raise self._missing() from None
        if lacking := _KEYS - record.keys():
            raise InvalidArgument(
                f"the record '{self.path / _RECORD}' is damaged: it has no {min(lacking)}"
            )
        return record

    def write(self, record: dict[str, Any]) -> None:
        write_record(self.path / _RECORD, record)

    def executable(self, name: str) -> Path:
        return self.path / "executables" / name

    def new_executable(self) -> Path:
        path = self.executable(f"{secrets.token_hex(8)}.ingot")
        path.parent.mkdir(exist_ok=True)
        return path

    def keep_only(self, executable: Path) -> None:
        for path in executable.parent.iterdir():
            if path != executable:
                path.unlink()

    def remove(self) -> None:
        # First, so that what an interruption leaves is no endpoint, and `claimed` clears it.
        (self.path / _RECORD).unlink(missing_ok=True)
        shutil.rmtree(self.path)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the lock of a new, empty folder."""
        while not (self.path / _RECORD).exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, exist_ok=True)
            with self._lock() as is_held:
                if not is_held or (self.path / _RECORD).exists():
                    continue
                if not any(self.path.iterdir()):
                    yield
                    return
                self.remove()
        raise NameTaken(
            f"there is an endpoint named '{self._name}' already. Update it, delete it, or choose "
            "another name"
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[dict[str, Any]]:
        """Waits for any other change to end, and gives the record."""
        if self.is_locked():
            _logger.info("waiting for another change to endpoint '%s'", self._name)
        with self._lock() as is_held:
            if not is_held:
                raise self._missing()
            yield self.read()

    @contextlib.contextmanager
    def unless_locked(self) -> Iterator[bool]:
        """Gives False while a change is under way. Otherwise none starts until the block ends."""
        with self._lock(fcntl.LOCK_SH | fcntl.LOCK_NB) as is_held:
            yield is_held

    def is_locked(self) -> bool:
        with self.unless_locked() as is_free:
            return not is_free and self.path.exists()

    @contextlib.contextmanager
    def _lock(self, how: int = fcntl.LOCK_EX) -> Iterator[bool]:
        """Gives False if the folder is busy, or was removed meanwhile."""
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, how)
                # Closing is not enough, if another thread has forked meanwhile.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                is_held = os.path.samestat(os.fstat(descriptor), self.path.stat())
            except (FileNotFoundError, BlockingIOError):
                is_held = False
            yield is_held

    def _missing(self) -> Error:
        return Error(
            f"there is no endpoint named '{self._name}' in '{self.path.parent}'. "
            "`ingot endpoint list` shows those that exist",
            "not_found",
        )


def _root() -> Path:
    return home() / "endpoints"
