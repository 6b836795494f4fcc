"""A Unix socket that only its owner can reach, with a thread for each connection."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from ingot._errors import Error
from ingot._short_path import short_path

# How long `close` waits for a connection whose peer has stopped reading.
_CLOSING_SECONDS = 5.0
_RETRY_SECONDS = 0.5

_logger = logging.getLogger("ingot")
_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_in_child() -> None:
    """A forked child that kept the sockets open would hide the end of this process."""
    for sock in list(_sockets):
        sock.close()


os.register_at_fork(after_in_child=_close_in_child)


def _is_abandoned(path: Path) -> bool:
    if not path.is_socket():
        return False
    with short_path(path) as address, socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(address)
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


def _listen(sock: socket.socket, path: Path) -> None:
    """The socket gets its name last, when it is private and takes connections."""
    draft = path.with_name(f".{secrets.token_hex(8)}")
    with short_path(path.parent) as folder:
        sock.bind(f"{folder}/{draft.name}")
    try:
        draft.chmod(0o600)
        sock.listen(socket.SOMAXCONN)
        if _is_abandoned(path):
            path.unlink()
        os.link(draft, path)
    finally:
        draft.unlink()


class Listener:
    """Calls `serve` with each connection. That must return once it reads the connection's end."""

    def __init__(self, path: Path, serve: Callable[[socket.socket], None]) -> None:
        self._path = path
        self._serve = serve
        self._process = os.getpid()
        self._closing = threading.Event()
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._socket = socket.socket(socket.AF_UNIX)
        _sockets.add(self._socket)
        try:
            _listen(self._socket, path)
        except OSError as error:
            self._socket.close()
            reason = error.strerror
            if isinstance(error, FileExistsError):
                reason = "it is in use. Give each server a workspace of its own"
            raise Error(f"cannot listen at '{path}': {reason}", "unavailable") from None
        self._socket.setblocking(True)
        self._thread = threading.Thread(target=self._accept, name="ingot-export", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._process != os.getpid():
            return
        self._closing.set()
        self._path.unlink(missing_ok=True)
        self._socket.shutdown(socket.SHUT_RDWR)
        _join(self._thread)
        self._socket.close()
        connections = self._connections.copy()
        # At first only for reading, so that the last answers still go out.
        for how in (socket.SHUT_RD, socket.SHUT_RDWR):
            for connection in connections.values():
                with contextlib.suppress(OSError):
                    connection.shutdown(how)
            for thread in connections:
                _join(thread)

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                self._start(self._socket.accept()[0])
            except (OSError, RuntimeError) as error:
                # Descriptors or threads may have run out for the moment.
                if not self._closing.wait(_RETRY_SECONDS):
                    _logger.warning("cannot take a connection at '%s': %s", self._path, error)

    def _start(self, connection: socket.socket) -> None:
        def serve() -> None:
            try:
                with connection:
                    self._serve(connection)
            finally:
                del self._connections[thread]

        _sockets.add(connection)
        thread = threading.Thread(target=serve, name="ingot-export", daemon=True)
        self._connections[thread] = connection
        try:
            thread.start()
        except RuntimeError:
            self._connections.pop(thread).close()
            raise


def _join(thread: threading.Thread) -> None:
    # The garbage collector may close a listener on any thread.
    if thread is not threading.current_thread():
        thread.join(_CLOSING_SECONDS)
