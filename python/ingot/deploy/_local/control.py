"""How to reach an endpoint's supervisor: by files in its folder, and never by a process id.

The supervisor listens on the socket `control`. A request is a line of JSON, and so is its answer.
It holds a lock on the file `running` together with its replicas, so the lock is free exactly when
all of them have ended, whether by a crash or a reboot.

A supervisor outlives upgrades of Ingot, so later releases must keep sending these requests.
"""

import fcntl
import json
import socket
import time
from pathlib import Path
from typing import IO, Any

from ingot._short_path import short_path

Message = dict[str, Any]

LOG = "endpoint.log"

_SOCKET = "control"
_LOCK = "running"


def listen(folder: Path) -> socket.socket:
    """Call it with the lock held."""
    (folder / _SOCKET).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with short_path(folder) as place:
        listener.bind(f"{place}/{_SOCKET}")
    (folder / _SOCKET).chmod(0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def ask(folder: Path, request: Message, timeout: float) -> Message | None:
    """None if no supervisor is running. Raises TimeoutError if one is, and is silent."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            with short_path(folder) as place:
                connection.connect(f"{place}/{_SOCKET}")
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        return exchange(connection, request, timeout)


def exchange(connection: socket.socket, request: Message, timeout: float) -> Message | None:
    """None if the supervisor ends first."""
    connection.settimeout(timeout)
    try:
        send(connection, request)
        with connection.makefile("rb") as answers:
            line = answers.readline()
    except ConnectionError:
        return None
    return dict(json.loads(line)) if line.endswith(b"\n") else None


def send(connection: socket.socket, message: Message) -> None:
    connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)


def lock(folder: Path, timeout: float) -> IO[bytes]:
    """Waits until none of the endpoint's processes is left, or raises TimeoutError."""
    deadline = time.monotonic() + timeout
    file = (folder / _LOCK).open("ab")
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() > deadline:
                file.close()
                raise TimeoutError from None
            time.sleep(0.01)
