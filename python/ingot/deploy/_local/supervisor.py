"""The process that owns an endpoint's ports, and keeps replicas running on them.

The ports stay open while replicas come and go, so a client that finds none waits in the kernel's
queue and is not refused. There is one thread, which never waits except in `select`.
"""

import contextlib
import functools
import ipaddress
import json
import logging
import logging.handlers
import os
import selectors
import signal
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from ingot.deploy._inference import TOKEN_VARIABLE
from ingot.deploy._local import control
from ingot.deploy._local.fleet import Fleet, Slot
from ingot.deploy._local.replica import Replica

_LOG_BYTES = 4 << 20
_IDLE_TICK_SECS = 1.0
_BUSY_TICK_SECS = 0.02

_logger = logging.getLogger(__name__)


@dataclass
class _Rollout:
    """A fleet that replaces the serving one if all of it gets ready while its caller waits."""

    fleet: Fleet
    caller: socket.socket


class Supervisor:
    def __init__(
        self,
        lock: int,
        requests: socket.socket,
        creator: socket.socket,
        http: socket.socket,
        grpc: socket.socket,
    ) -> None:
        self._lock = lock
        self._requests = requests
        self._creator = creator
        self._http = http
        self._grpc = grpc
        self._serving: Fleet | None = None
        self._rollout: _Rollout | None = None
        self._leaving: list[Replica] = []
        # Sent once nothing is leaving, so that only one release answers after an update.
        self._answers: list[tuple[socket.socket, control.Message]] = []
        self._must_stop = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(requests, selectors.EVENT_READ, self._accept)
        self._follow(creator)

    def run(self) -> None:
        wake, alarm = socket.socketpair()
        alarm.setblocking(False)
        self._selector.register(wake, selectors.EVENT_READ, lambda: wake.recv(4096))
        signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

        while not self._must_stop and self._is_wanted():
            self._step()
        self._must_stop = True
        _logger.info("stopping")
        self._selector.unregister(self._requests)
        for listener in (self._requests, self._http, self._grpc):
            listener.close()
        self._roll_back("it was stopped meanwhile", "cancelled")
        self._replace_serving(None)
        while self._leaving or self._answers:
            self._step()

    def _on_signal(self, *_: object) -> None:
        self._must_stop = True

    def _is_wanted(self) -> bool:
        # Without its folder, nothing could reach the endpoint to delete it.
        has_folder = os.fstat(self._lock).st_nlink > 0
        return has_folder and (self._serving is not None or self._creator.fileno() >= 0)

    def _step(self) -> None:
        is_steady = self._serving is not None and all(s.is_ready for s in self._serving.slots)
        is_idle = is_steady and self._rollout is None and not self._leaving
        for key, _ in self._selector.select(_IDLE_TICK_SECS if is_idle else _BUSY_TICK_SECS):
            key.data()
        if self._serving is not None:
            self._serving.tend()
        if self._rollout is not None:
            self._advance(self._rollout)
        self._leaving[:] = [replica for replica in self._leaving if not replica.has_ended()]
        while self._answers and not self._leaving:
            self._answer(*self._answers.pop())

    def _advance(self, rollout: _Rollout) -> None:
        rollout.fleet.tend()
        if failed := next((slot for slot in rollout.fleet.slots if slot.failure), None):
            self._roll_back(failed.failure, failed.failure_code)
        elif all(slot.is_ready for slot in rollout.fleet.slots):
            _logger.info("the new replicas are serving")
            self._replace_serving(rollout.fleet)
            self._rollout = None
            self._answers.append((rollout.caller, {"state": self._state()}))

    def _roll_back(self, reason: str, code: str) -> None:
        if self._rollout is not None:
            _logger.info("giving up the new replicas: %s", reason)
            self._rollout.fleet.stop()
            self._answers.append((self._rollout.caller, {"error": reason, "code": code}))
            self._rollout = None

    def _replace_serving(self, fleet: Fleet | None) -> None:
        if self._serving is not None:
            self._serving.stop()
        self._serving = fleet

    def _accept(self) -> None:
        try:
            self._follow(self._requests.accept()[0])
        except OSError as error:
            _logger.info("cannot take a request: %s", error)
            time.sleep(_BUSY_TICK_SECS)

    def _follow(self, caller: socket.socket) -> None:
        caller.settimeout(_IDLE_TICK_SECS)
        read = functools.partial(self._read, caller, bytearray())
        self._selector.register(caller, selectors.EVENT_READ, read)

    def _read(self, caller: socket.socket, received: bytearray) -> None:
        try:
            data = caller.recv(65536)
        except OSError:
            data = b""
        if not data:
            if self._rollout is not None and self._rollout.caller is caller:
                self._roll_back("their caller has gone", "cancelled")
            self._hang_up(caller)
            return
        received += data
        if received.endswith(b"\n"):
            try:
                self._handle(caller, json.loads(received))
            except (ValueError, LookupError, TypeError) as error:
                problem = f"its supervisor does not understand the request: {error!r}"
                self._answer(caller, {"error": problem, "code": "unsupported"})
            received.clear()

    def _handle(self, caller: socket.socket, request: control.Message) -> None:
        if self._must_stop:
            self._hang_up(caller)
        elif request["do"] == "status":
            self._answer(caller, {"state": self._state(), "replicas": self._replicas()})
        elif request["do"] == "serve":
            fleet = self._fleet(request)
            self._roll_back("another update has begun", "cancelled")
            self._rollout = _Rollout(fleet, caller)
        elif request["do"] == "stop":
            self._must_stop = True
            self._answer(caller, self._state())
        else:
            raise LookupError(request["do"])

    def _hang_up(self, caller: socket.socket) -> None:
        self._selector.unregister(caller)
        caller.close()

    def _answer(self, caller: socket.socket, message: control.Message) -> None:
        with contextlib.suppress(OSError):
            control.send(caller, message)

    def _fleet(self, request: control.Message) -> Fleet:
        http, grpc, token = self._http.fileno(), self._grpc.fileno(), request["token"]
        if token is None and self._serving is not None:
            token = self._serving.token
        sockets = [f"--http-fd={http}", f"--grpc-fd={grpc}"]
        environment = dict(os.environ) | ({} if token is None else {TOKEN_VARIABLE: token})
        inherited = [self._lock, http, grpc]
        return Fleet(
            slots=[Slot([*command, *sockets]) for command in request["commands"]],
            start=lambda command: Replica(command, environment, inherited, self._selector),
            start_secs=float(request["start_secs"]),
            stop_secs=float(request["stop_secs"]),
            token=token,
            leaving=self._leaving,
        )

    def _state(self) -> control.Message:
        host, port, *_ = self._http.getsockname()
        grpc_port = self._grpc.getsockname()[1]
        return {
            "url": f"http://{_reachable(host)}:{port}",
            "grpc_url": f"{_reachable(host)}:{grpc_port}",
            "host": host,
            "port": port,
            "grpc_port": grpc_port,
            "pid": os.getpid(),  # For people to read. It may be another process's by then.
            "needs_token": self._serving is not None and self._serving.token is not None,
            "stop_secs": self._serving.stop_secs if self._serving else 0,
        }

    def _replicas(self) -> list[control.Message]:
        return [
            {
                "pid": slot.replica.pid if slot.replica else None,
                "ready": slot.is_ready,
                "restarts": slot.starts - 1,
                "failure": slot.failure,
            }
            for slot in (self._serving.slots if self._serving else [])
        ]


def _reachable(host: str) -> str:
    """As a client on this machine writes it in a URL."""
    address = ipaddress.ip_address(host)
    if address.version == 4:
        return "127.0.0.1" if address.is_unspecified else host
    return "[::1]" if address.is_unspecified else f"[{host}]"


def _log_to(path: Path) -> None:
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=_LOG_BYTES, backupCount=1, encoding="utf-8", errors="backslashreplace"
    )
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logger = logging.getLogger(__package__)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # Until now stderr was the log, for errors at the start. It would not follow the rotation.
    os.dup2(1, 2)


def main(folder: str, lock: str, *sockets: str) -> None:
    _log_to(Path(folder, control.LOG))
    try:
        Supervisor(int(lock), *(socket.socket(fileno=int(number)) for number in sockets)).run()
    except Exception:
        _logger.exception("the supervisor has failed")
        raise
