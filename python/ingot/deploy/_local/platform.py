"""The caller's side: starts a supervisor, and tells it what to serve."""

import contextlib
import fcntl
import ipaddress
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ingot._errors import Error, InvalidArgument
from ingot.deploy._inference import TOKEN_VARIABLE
from ingot.deploy._local import control
from ingot.deploy._local.settings import PACKAGE, Settings, settings_of
from ingot.deploy._platform import Release, State, Status

# How long a supervisor may take over what needs no waiting, on a busy machine.
_PATIENCE = 30.0

# The fork leaves the supervisor to init, so that it never becomes the caller's zombie. As in
# src/cli/interpreter.cpp, nothing is imported from the working folder.
_START = (
    "import os, sys; os.fork() and os._exit(0); "
    "sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from ingot.deploy._local.supervisor import main; main(*sys.argv[1:])"
)

_logger = logging.getLogger("ingot")


class Platform:
    def create(self, name: str, folder: Path, release: Release, timeout: float) -> State:
        return self._start(name, folder, {}, settings_of(name, release), timeout)

    def update(
        self, name: str, folder: Path, state: State, release: Release, timeout: float
    ) -> State:
        settings = settings_of(name, release)
        with _patiently(name, state):
            status = control.ask(folder, {"do": "status"}, _PATIENCE)
            if status is None:
                return self._start(name, folder, state, settings, timeout)
            running = status["state"]
            _refuse_to_move(name, running, settings)
            wait = timeout + max(settings.stop_secs, running["stop_secs"]) + _PATIENCE
            answer = control.ask(folder, _serve_request(settings, timeout), wait)
        return self._outcome(name, folder, answer, "The earlier replicas go on serving")

    def status(self, name: str, folder: Path, state: State) -> Status:
        try:
            status = control.ask(folder, {"do": "status"}, _PATIENCE)
        except TimeoutError:
            return Status("OutOfService", 0, _silence(state))
        if status is None:
            reason = "its supervisor is not running, as after a reboot. An update starts it again"
            return Status("OutOfService", 0, reason)
        replicas = status["replicas"]
        ready = sum(replica["ready"] for replica in replicas)
        details = {
            "GrpcUrl": status["state"]["grpc_url"],
            "SupervisorPid": status["state"]["pid"],
            "Replicas": [
                {"Pid": replica["pid"], "Ready": replica["ready"], "Restarts": replica["restarts"]}
                for replica in replicas
            ],
        }
        reason = next((each["failure"] for each in replicas if not each["ready"]), "")
        return Status("InService" if ready else "OutOfService", ready, reason, details)

    def logs(self, name: str, folder: Path, state: State) -> str:
        parts = []
        for file in (f"{control.LOG}.1", control.LOG):
            with contextlib.suppress(FileNotFoundError):
                parts.append((folder / file).read_text("utf-8", "replace"))
        return "".join(parts)

    def delete(self, name: str, folder: Path, state: State) -> None:
        with _patiently(name, state):
            answer = control.ask(folder, {"do": "stop"}, _PATIENCE)
            control.lock(folder, (answer or state).get("stop_secs", 0) + _PATIENCE).close()

    def _start(
        self, name: str, folder: Path, earlier: State, settings: Settings, timeout: float
    ) -> State:
        """Takes the earlier ports again, unless the options name others."""
        if earlier.get("needs_token") and TOKEN_VARIABLE not in os.environ:
            raise InvalidArgument(
                f"endpoint '{name}' required a token, which only its supervisor knew. Set "
                f"{TOKEN_VARIABLE} to start it again"
            )
        ports = {
            "port": settings.port or earlier.get("port", 0),
            "grpc_port": settings.grpc_port or earlier.get("grpc_port", 0),
        }
        try:
            with _patiently(name, earlier), _supervisor(folder, settings.host, ports) as connection:
                wait = timeout + settings.stop_secs + _PATIENCE
                answer = control.exchange(connection, _serve_request(settings, timeout), wait)
            state = self._outcome(name, folder, answer, "Nothing was left running")
        except BaseException:
            self.delete(name, folder, {})
            raise
        if not ipaddress.ip_address(state["host"]).is_loopback and not state["needs_token"]:
            _logger.warning(
                "endpoint '%s' listens on %s without a token, so whoever reaches it can call the "
                "model. Set %s and update it to require one",
                *(name, state["host"], TOKEN_VARIABLE),
            )
        return state

    def _outcome(self, name: str, folder: Path, answer: control.Message | None, rest: str) -> State:
        if answer is None:
            ending = "\n".join(self.logs(name, folder, {}).splitlines()[-10:])
            raise Error(f"the supervisor of endpoint '{name}' ended. Its log ends:\n{ending}")
        if "error" in answer:
            message = f"endpoint '{name}': {answer['error'].rstrip('.')}. {rest}"
            if answer["code"] == "invalid_argument":
                raise InvalidArgument(message)
            raise Error(message, answer["code"])
        return dict(answer["state"])


def _serve_request(settings: Settings, timeout: float) -> control.Message:
    return {
        "do": "serve",
        "commands": settings.commands,
        "token": os.environ.get(TOKEN_VARIABLE),
        "start_secs": timeout,
        "stop_secs": settings.stop_secs,
    }


def _supervisor(folder: Path, host: str, ports: dict[str, int]) -> socket.socket:
    """Starts one, which ends if the returned connection closes before it serves anything."""
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        lock = enter(control.lock(folder, _PATIENCE))
        # Ports that were asked for come first, or one of them might be picked as a free one.
        listeners = {
            option: enter(_listen(host, ports[option], option))
            for option in sorted(ports, key=lambda option: ports[option] == 0)
        }
        requests = enter(control.listen(folder))
        ours, theirs = map(enter, socket.socketpair())
        inherited = (lock, requests, theirs, listeners["port"], listeners["grpc_port"])
        # Above 2, even in a caller that has closed its standard streams.
        descriptors = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 3) for each in inherited]
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        # NumPy's idle threads would make it unsafe to run code between fork and exec.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        environment.pop(TOKEN_VARIABLE, None)
        subprocess.run(
            [sys.executable, "-c", _START, PACKAGE.parent, folder, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=enter((folder / control.LOG).open("ab")),
            pass_fds=descriptors,
            cwd="/",
            env=environment,
            start_new_session=True,
            check=False,  # The connection closes, and the log has the reason.
        )
        return ours.dup()


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"option 'host': cannot resolve '{host}': {error}") from None
    return family, str(address[0])


def _listen(host: str, port: int, option: str) -> socket.socket:
    family, address = _resolve(host)
    try:
        return socket.create_server((address, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise Error(
            f"cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. Choose "
            f"another with the options 'host' and '{option}'",
            "unavailable",
        ) from None


def _refuse_to_move(name: str, running: State, settings: Settings) -> None:
    wanted = {
        "host": _resolve(settings.host)[1],
        "port": settings.port,
        "grpc_port": settings.grpc_port,
    }
    for option, value in wanted.items():
        if value not in (0, running[option]):
            raise InvalidArgument(
                f"option '{option}': endpoint '{name}' cannot move from {running[option]} to "
                f"{value} while it has clients to serve. Deploy another endpoint there"
            )


@contextlib.contextmanager
def _patiently(name: str, state: State) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Error(f"endpoint '{name}': {_silence(state)}", "unavailable") from None


def _silence(state: State) -> str:
    known_as = f", which started as process {state['pid']}," if state else ""
    return f"its supervisor{known_as} does not answer. Killing that ends its replicas too"
