"""How a server starts and stops: on request, on a signal, when it is collected, and at exit."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import signal
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ingot import _context
from ingot._errors import Error
from ingot._log import flushed
from ingot._workspace import Workspace

if TYPE_CHECKING:
    from ingot import _native_server

# How long requests get after Ctrl-C and at exit, unless `exit_timeout_secs` is given.
_BRIEF_GRACE = 2.0
# How much longer an exit waits for the models to unload.
_UNLOADING = 5.0

_servers: weakref.WeakSet[Lifecycle] = weakref.WeakSet()
_Self = TypeVar("_Self", bound="Lifecycle")


class Lifecycle:
    """The half of `Server` that does not depend on what it serves."""

    def __init__(
        self, native: _native_server.Server, workspace: Workspace, exit_timeout: float | None
    ) -> None:
        self._native = native
        self._workspace = workspace
        self._brief_grace = _BRIEF_GRACE if exit_timeout is None else exit_timeout
        self._process = os.getpid()
        self._bound: dict[tuple[str, int], _context.BoundModel] = {}
        # Also those that are still warming up.
        self._models: weakref.WeakSet[_context.BoundModel] = weakref.WeakSet()
        self._fatal: BaseException | None = None
        self._abandoned = False
        _servers.add(self)
        _stop_all_at_exit()
        arguments = native, self._brief_grace, workspace, self._models
        weakref.finalize(self, _stop_collected, *arguments).atexit = False

    def __enter__(self: _Self) -> _Self:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(briefly=kind is not None and issubclass(kind, KeyboardInterrupt))

    def start(self) -> None:
        """Loads the repositories' models and begins to listen. Does nothing if it is running."""
        if not self.is_alive():
            self._fatal = None
            self._abandoned = False
        with self._change():
            self._native.start()

    def stop(self) -> None:
        """Returns when the requests that had begun are answered or out of time.

        Inside a bound function, it returns at once. The server can start again, with its models.
        """
        self._stop(briefly=False)

    def is_alive(self) -> bool:
        """True from the end of `start()` to the beginning of `stop()`."""
        return self._native.is_alive()

    def serve(self) -> None:
        """Starts the server if need be, and stops it on Ctrl-C, SIGTERM or `stop()`.

        In another thread it sees no signal, and stops when the main thread ends. Raises the
        `UnrecoverableError` that a bound function stopped the server with.
        """
        signals: list[int] = []

        def on_signal(number: int) -> None:
            signals.append(number)
            self._native.stop(self._brief_grace if number == signal.SIGINT else None)

        main = threading.main_thread()
        briefly = True
        try:
            with stop_signals_caught(on_signal):
                if not self.is_alive() and self._fatal is None:
                    self._start_unless_stopped()
                stopped = self._native.stopped()
                while not signals and main.is_alive() and not stopped.wait(0.1):
                    pass
            briefly = signals != [signal.SIGTERM]
        except KeyboardInterrupt:
            pass
        finally:
            self._stop(briefly=briefly)
        if (fatal := self._fatal) is not None:
            self._fatal = None
            raise fatal

    @property
    def workspace(self) -> Path:
        """A private folder, made on first use. If the server made it, `stop()` removes it."""
        return self._workspace.path

    @contextlib.contextmanager
    def _change(self) -> Iterator[None]:
        """Changes take turns, so one that a warm-up made would wait for the warm-up."""
        model = _context.running.get()
        if model is not None and model in self._models and model.config.model_warmup:
            bound = self._bound.get((model.name, model.version)) is model
            if not (bound and self.is_alive()):
                raise Error(
                    f"model '{model.name}' cannot change the server while it warms up or stops",
                    "unavailable",
                )
        with flushed():
            yield

    def _start_unless_stopped(self) -> None:
        try:
            self.start()
        except Error as error:
            if error.code != "cancelled":
                raise

    def _stop(self, *, briefly: bool) -> None:
        stop = self._native.stop(self._brief_grace if briefly else None)
        if _context.running.get() in self._models:
            return self._finish_stop_later(stop)
        try:
            with flushed():
                stop.wait(self._brief_grace + _UNLOADING if briefly else None)
        except KeyboardInterrupt:
            self._abandoned = True
            raise
        finally:
            self._clean_up_unless_restarted()

    def _finish_stop_later(self, stop: _native_server.Stop) -> None:
        def finish() -> None:
            stop.wait()
            self._clean_up_unless_restarted()

        # No thread can start while the interpreter exits, and then `_stop_all` cleans up.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=finish, name="ingot-stop", daemon=True).start()

    def _clean_up_unless_restarted(self) -> None:
        if not self.is_alive():
            self._clean_up()

    def _clean_up(self) -> None:
        if self._process == os.getpid():
            self._remove_files()

    def _remove_files(self) -> None:
        self._workspace.remove()


def stop_for_error(reference: weakref.ref[Lifecycle], error: BaseException) -> None:
    if (server := reference()) is not None:
        if server._fatal is None:
            server._fatal = error
        server._finish_stop_later(server._native.stop())


def _stop_collected(
    native: _native_server.Server,
    grace: float,
    workspace: Workspace,
    models: weakref.WeakSet[_context.BoundModel],
) -> None:
    """Waits, so that the ports are free for the server that takes this one's place."""
    stop = native.stop(grace)
    if _context.running.get() not in models:
        stop.wait(grace + _UNLOADING)
    workspace.remove()


@functools.cache
def _stop_all_at_exit() -> None:
    """After the server's imports, so that it runs before whatever they do at exit."""
    atexit.register(_stop_all)


def _stop_all() -> None:
    servers = list(_servers)
    try:
        for server in servers:
            server._native.stop(server._brief_grace)
        for server in servers:
            if not server._abandoned:
                server._native.stopped().wait(server._brief_grace + _UNLOADING)
    finally:
        for server in servers:
            server._clean_up()


@contextlib.contextmanager
def stop_signals_caught(action: Callable[[int], None]) -> Iterator[None]:
    """Acts once, so a second signal does what it did before. Only the main thread can catch any."""
    previous: dict[int, Any] = {}

    def restore() -> None:
        while previous:
            signal.signal(*previous.popitem())

    def handle(number: int, _: object) -> None:
        restore()
        action(number)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                # None stands for a handler that Python could not put back.
                if (handler := signal.getsignal(number)) is not None:
                    previous[number] = handler
                    signal.signal(number, handle)
        yield
    finally:
        restore()
