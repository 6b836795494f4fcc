import os
import shutil
import tempfile
import threading
from pathlib import Path

from ingot._errors import Error


class Workspace:
    """A server's private folder, made on first use."""

    def __init__(self, path: str | None) -> None:
        self._given = None if path is None else Path(path).absolute()
        self._lock = threading.RLock()
        self._path: Path | None = None
        self._maker: int | None = None

    @property
    def path(self) -> Path:
        with self._lock:
            if self._path is None:
                try:
                    self._path = self._make()
                except OSError as error:
                    raise Error(f"cannot make the workspace: {error}", "unavailable") from error
            return self._path

    def _make(self) -> Path:
        if self._given is not None and self._given.is_dir():
            return self._given
        if self._given is None:
            path = Path(tempfile.mkdtemp(prefix="ingot-"))
        else:
            path = self._given
            path.mkdir(mode=0o700, parents=True)
        self._maker = os.getpid()
        return path

    def remove(self) -> None:
        """Leaves a folder that was there before, and one that a parent process made."""
        if self._maker != os.getpid():
            return
        with self._lock:
            if self._path is not None:
                shutil.rmtree(self._path, ignore_errors=True)
            self._path = self._maker = None
