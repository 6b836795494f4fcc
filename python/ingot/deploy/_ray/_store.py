"""What an endpoint keeps in the cluster's key-value store.

That store is where Ray keeps Serve's own state, so it lasts exactly as long as the endpoint can.
An object or an actor would be lost with the process or the node that holds it.
"""

import functools
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ray.experimental import internal_kv

from ingot._errors import Error
from ingot.deploy._ray._settings import Settings

_NAMESPACE = "ingot"
_FORMAT = 1
# Well below the limit on one of Ray's messages, and short enough not to hold up the head node.
_PIECE_BYTES = 8 << 20
_LOGS_KEPT = 200


@dataclass(frozen=True)
class Revision:
    """A release as the cluster knows it: all that it takes to start its replicas again."""

    id: str
    size: int  # Of the executable.
    settings: Settings
    access_token: str | None
    callers_runtime_env: dict[str, Any]  # That of the caller's own `ray.init`.


class Store:
    """One endpoint's keys. Any thread of a process that is connected to the cluster may use it."""

    def __init__(self, endpoint_id: str) -> None:
        self._prefix = f"{endpoint_id}/"

    def upload(self, revision_id: str, executable: Path) -> None:
        with executable.open("rb") as file:
            for index, piece in enumerate(iter(functools.partial(file.read, _PIECE_BYTES), b"")):
                self._put(f"executables/{revision_id}/{index}", piece)

    def download(self, revision_id: str, size: int, executable: Path) -> None:
        with executable.open("wb") as file:
            index = 0
            while file.tell() < size:
                piece = self._get(f"executables/{revision_id}/{index}")
                if not piece:
                    raise Error("the cluster no longer holds the executable", "not_found")
                file.write(piece)
                index += 1

    def drop_executables(self, *, except_for: str) -> None:
        for revision_id in {key.split("/")[1] for key in self._keys("executables/")} - {except_for}:
            self._drop(f"executables/{revision_id}/")

    def current(self) -> Revision | None:
        """The last revision whose replicas all got ready."""
        text = self._get("current")
        if text is None:
            return None
        record = json.loads(text)
        if record["format"] > _FORMAT:
            raise Error("a newer Ingot has updated this endpoint. Upgrade this one", "unsupported")
        return Revision(**record["revision"])

    def set_current(self, revision: Revision) -> None:
        self._put("current", json.dumps({"format": _FORMAT, "revision": asdict(revision)}).encode())

    def write_log(self, name: str, text: str) -> None:
        """Replaces that log. Names must sort from the oldest to the newest."""
        self._put(f"logs/{name}/", text.encode(errors="backslashreplace"))

    def drop_old_logs(self) -> None:
        for key in self._keys("logs/")[:-_LOGS_KEPT]:
            self._drop(key)

    def read_logs(self) -> str:
        return b"".join(self._get(key) or b"" for key in self._keys("logs/")).decode()

    def clear(self) -> None:
        self._drop("")

    def _put(self, key: str, value: bytes) -> None:
        internal_kv._internal_kv_put(self._prefix + key, value, namespace=_NAMESPACE)

    def _get(self, key: str) -> bytes | None:
        value: bytes | None = internal_kv._internal_kv_get(self._prefix + key, namespace=_NAMESPACE)
        return value

    def _keys(self, prefix: str) -> list[str]:
        keys = internal_kv._internal_kv_list(self._prefix + prefix, namespace=_NAMESPACE)
        return sorted(key.decode().removeprefix(self._prefix) for key in keys)

    def _drop(self, prefix: str) -> None:
        internal_kv._internal_kv_del(
            self._prefix + prefix, del_by_prefix=True, namespace=_NAMESPACE
        )
