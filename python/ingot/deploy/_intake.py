"""Admits the files of an archive or an S3 prefix to a folder: inside it, and within limits."""

import os
import shutil
from pathlib import Path, PurePosixPath

from ingot._errors import Error, InvalidArgument

MAX_ENTRIES = 10_000
MAX_BYTES = 64 << 30
_MAX_DEPTH = 32
_VARIABLE = "INGOT_MAX_MODEL_BYTES"


class Intake:
    """Makes `folder`, in which nothing else may make links. `origin` is for messages."""

    def __init__(self, folder: Path, origin: str, max_bytes: int = MAX_BYTES) -> None:
        given = os.environ.get(_VARIABLE)
        if given and not given.isdecimal():
            raise InvalidArgument(f"{_VARIABLE}: expected a number of bytes, got {given!r}")
        folder.mkdir()
        self._folder = folder
        self._origin = origin
        self._max_bytes = int(given) if given else max_bytes
        self._free_bytes = shutil.disk_usage(folder).free
        self._bytes = 0
        self._entries = 0

    def admit(self, name: str, size: int) -> Path:
        """Where to write an entry of `size` bytes. Its folder exists afterwards."""
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise self.refusal(name, "would lie outside the model's folder. Use a relative name")
        if "\0" in name or size < 0 or len(relative.parts) > _MAX_DEPTH:
            raise self.refusal(name, "has a name or a size that no model's file has")
        self._entries += 1
        self._bytes += size
        if self._entries > MAX_ENTRIES:
            raise InvalidArgument(
                f"'{self._origin}' has more than {MAX_ENTRIES} entries. Keep only the model there"
            )
        if self._bytes > self._max_bytes:
            raise InvalidArgument(
                f"'{self._origin}' expands to more than {self._max_bytes} bytes. If it is meant "
                f"to, set {_VARIABLE} to a larger number"
            )
        if self._bytes > self._free_bytes:
            raise Error(
                f"'{self._origin}' needs more than the {self._free_bytes} bytes that are free in "
                f"'{self._folder.parent}'",
                "unavailable",
            )
        path = self._folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def refusal(self, name: str, problem: str) -> InvalidArgument:
        return InvalidArgument(f"'{self._origin}': the entry {name[:200]!r} {problem}")
