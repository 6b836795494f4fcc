"""How to reach an endpoint's supervisor: by files in its folder, and never by a process id.

The supervisor listens on the socket `control`. A request is a line of JSON, and so is its answer.
It holds a lock on the file `running` together with its replicas, so the lock is free exactly when
all of them have ended, whether by a crash or a reboot.

A supervisor outlives upgrades of Ingot, so later releases must keep sending these requests.
"""

import contextlib
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

Message = dict[str, Any]

LOG = "endpoint.log"

_SOCKET = "control"
_LOCK = "running"


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """The socket's, within the 108 bytes that an address holds, however long the folder's path."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{_SOCKET}"
    finally:
        os.close(descriptor)


def listen(folder: Path) -> socket.socket:
    """Call it with the lock held."""
    (folder / _SOCKET).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _address(folder) as address:
        listener.bind(address)
    (folder / _SOCKET).chmod(0o600)
    listener.listen(socket.SOMAXCONN)
    return listener


def ask(folder: Path, request: Message, timeout: float) -> Message | None:
    """None if no supervisor is running. Raises TimeoutError if one is, and is silent."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(timeout)
        try:
            with _address(folder) as address:
                connection.connect(address)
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
