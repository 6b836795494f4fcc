"""What a worker does because it has a process to itself."""

from __future__ import annotations

import io
import os
import signal
import socket
import sys
from typing import NoReturn

from .session import set_process_session
from .worker import Worker

_MAIN_SOCKET = 3
# A terminal or a service manager sends these to the server too, which then finishes its requests.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main() -> None:
    sock = socket.socket(fileno=_MAIN_SOCKET)
    sock.set_inheritable(False)
    # A __pycache__ would look like a change to the repository, and could hide a quick edit.
    sys.dont_write_bytecode = True
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    # Not SIG_IGN, which the programs that the model starts would inherit.
    handlers = {number: signal.signal(number, lambda *_: None) for number in _STOP_SIGNALS}

    worker = Worker(sock, model_class=None, on_lost=_die, collects_garbage=True)
    set_process_session(worker.session)

    def leave_server() -> None:
        set_process_session(None)
        worker.session.connection.abandon()
        for number, handler in handlers.items():
            signal.signal(number, handler)

    os.register_at_fork(after_in_child=leave_server)
    if not worker.serve():
        _die()
    # The server now gives `atexit` functions and the model's threads a few seconds.
    set_process_session(None)
    sock.shutdown(socket.SHUT_WR)


def _die() -> NoReturn:
    """The server has gone, so there is nobody to finish anything for."""
    os._exit(1)
