"""`Server`: `ingot serve` inside this process."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import numbers
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot import _compile, _context, _native
from ingot._compile import _integer, _items, _path, _switch, _wrong
from ingot._errors import Error, InvalidArgument
from ingot._model_config import ModelConfig, config_json, partial_config_json
from ingot._tensor_spec import TensorSpec
from ingot._workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ingot import _calls, _export, _functions, _native_server, _warm_up

# How long requests get after Ctrl-C and at exit, unless `exit_timeout_secs` is given.
_BRIEF_GRACE = 2.0
# How much longer an exit waits for the models to unload.
_UNLOADING = 5.0

_servers: weakref.WeakSet[Server] = weakref.WeakSet()


@functools.cache
def _load_modules() -> None:
    """They bring in gRPC and asyncio, which `import ingot` does without."""
    global _calls, _export, _functions, _native_server, _warm_up
    from ingot import _calls, _export, _functions, _native_server, _warm_up

    # After the imports, so that it runs before whatever they do at exit.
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


class Server:
    """Serves functions and models to Triton's clients, over HTTP and gRPC. Thread-safe.

    `with` stands for `start()` and `stop()`. A server that is garbage-collected stops.

    Args:
        workspace: The folder for the sockets of exported models; None for a temporary one.
        **flags: Those of `ingot serve`, as in `http_port=0` or `allow_grpc=False`, and
            `access_token`. A flag that repeats takes a list. None leaves the default.
    """

    __module__ = "ingot"

    def __init__(self, *, workspace: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        _load_modules()
        self._workspace = Workspace(None if workspace is None else _path("workspace", workspace))
        with _log_flushed():
            self._native = _native_server.Server(_keywords(flags), sys.executable or "")
        timeout = flags.get("exit_timeout_secs")
        self._brief_grace = _BRIEF_GRACE if timeout is None else float(*_values("", timeout))
        self._process = os.getpid()
        self._bound: dict[tuple[str, int], _context.BoundModel] = {}
        self._instances: list[object] = []
        # Also those that are still warming up.
        self._models: weakref.WeakSet[_context.BoundModel] = weakref.WeakSet()
        self._warm_up_data = _warm_up.WarmUpData()
        self._exporter: _export.Exporter | None = None
        self._exporter_lock = threading.RLock()
        self._fatal: BaseException | None = None
        self._abandoned = False
        _servers.add(self)
        arguments = self._native, self._brief_grace, self._workspace, self._models
        weakref.finalize(self, _stop_collected, *arguments).atexit = False

    def __enter__(self) -> Server:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stop(briefly=kind is not None and issubclass(kind, KeyboardInterrupt))

    def __repr__(self) -> str:
        if not self.is_alive():
            return "<ingot.Server, not running>"
        return f"<ingot.Server, http_port={self.http_port}, grpc_port={self.grpc_port}>"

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
            with _stop_signals_caught(on_signal):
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
    def http_port(self) -> int | None:
        """None unless the server is listening there."""
        return self._native.port("HTTP")

    @property
    def grpc_port(self) -> int | None:
        """None unless the server is listening there."""
        return self._native.port("gRPC")

    @property
    def metrics_port(self) -> int | None:
        """None unless the server is listening there."""
        return self._native.port("metrics")

    @property
    def workspace(self) -> Path:
        """A private folder, made on first use. If the server made it, `stop()` removes it."""
        return self._workspace.path

    def bind(
        self,
        name: str,
        function: Callable[..., Any] | Sequence[Callable[..., Any]],
        *,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        version: int = 1,
        config: ModelConfig | None = None,
        strict: bool = False,
    ) -> None:
        """Serves a function, before the start or after it.

        Args:
            name: Of ASCII letters, digits, ".", "_" and "-".
            function: Takes a list of requests, and returns a dict of arrays for each. It may be
                async, a generator, or both. A list makes an instance of each.
            inputs: With whole shapes. Those without a name become INPUT_1 and so on, by position.
            outputs: Likewise, as OUTPUT_1 and so on.
            version: One name can have several.
            config: None for `ModelConfig()`.
            strict: Whether results are checked against `outputs`.
        """
        model = _context.BoundModel(
            _calls.text("name", name),
            _integer("version", version),
            _named("inputs", "INPUT", inputs),
            _named("outputs", "OUTPUT", outputs),
            ModelConfig() if config is None else _config(config),
            _callables(function),
        )
        text = config_json(name, model.config, model.inputs, model.outputs, len(model.callables))
        text = self._warm_up_data.stage(text)
        self._models.add(model)
        _context.attach(model)
        try:
            on_fatal = functools.partial(_stop_for_error, weakref.ref(self))
            instances = _functions.make_instances(model, on_fatal)
            with self._change():
                # The collector sees no native reference, and a function may refer to its server.
                proxies = list(map(weakref.proxy, instances))
                self._native.bind(name, model.version, text, proxies, bool(strict))
                self._instances += instances
                self._bound[name, model.version] = model
        except BaseException:
            _context.detach(model)
            raise

    def add(
        self,
        name: str,
        model: str | os.PathLike[str] | bytes | _native.Executable | _compile._ModelProto,
        *,
        version: int = 1,
        config: ModelConfig | None = None,
        dims: Mapping[str, int] | None = None,
        options: Mapping[str, bool | int | str] | None = None,
    ) -> None:
        """Serves a model, before the start or after it. Its file is not read again.

        Args:
            name: As for `bind`.
            model: What `compile` takes, the path of an .ingot file, or an `Executable`.
            version: One name can have several.
            config: None serves it as `ingot serve` would.
            dims: As for `compile`, over the server's `dim`.
            options: As for `compile`, over the server's `option`.
        """
        text = None
        if config is not None:
            text = self._warm_up_data.stage(partial_config_json(name, _config(config)))
        with self._change():
            self._native.add(
                _calls.text("name", name),
                _integer("version", version),
                text,
                model if isinstance(model, _native.Executable) else _compile._model(model),
                {key: _integer(f"dims[{key!r}]", size) for key, size in _items("dims", dims)},
                {key: _switch(value) for key, value in _items("options", options)},
            )

    def add_repository(self, folder: str | os.PathLike[str]) -> None:
        """Serves a repository in Triton's layout. Its models load once the server is started."""
        with self._change():
            self._native.add_repository(_path("folder", folder))

    def export_repository(self, folder: str | os.PathLike[str]) -> None:
        """Writes a repository whose models call this server's bound functions, until it stops."""
        with self._exporter_lock:
            self._exporting().write(Path(_path("folder", folder)))

    def model_config(self, name: str, *, version: int | str | None = None) -> dict[str, Any]:
        """The completed configuration, as Triton's JSON. With no version, the highest's."""
        text = self._native.config_json(_calls.text("name", name), _calls.optional_version(version))
        config: dict[str, Any] = json.loads(text)
        return config

    def infer(
        self,
        name: str,
        inputs: Mapping[str, ArrayLike],
        *,
        version: int | str | None = None,
        outputs: Iterable[str] | None = None,
        parameters: Mapping[str, bool | int | float | str] | None = None,
        timeout: float | None = None,
        id: str | None = None,
    ) -> _calls.Results:
        """Calls a model through its scheduler, from inside a bound function too.

        Returns arrays that are the caller's own. Releases the GIL. Ctrl-C cancels the call.

        Args:
            name: The model's.
            inputs: They are not copied, so leave them unchanged until the call ends.
            version: None for the highest.
            outputs: The names of those wanted; None for all.
            parameters: As a client's, such as `priority` and `sequence_id`.
            timeout: In seconds, for the whole call.
            id: The request's.
        """
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id)
        return call.start(self._native).take() or {}

    async def infer_async(
        self,
        name: str,
        inputs: Mapping[str, ArrayLike],
        *,
        version: int | str | None = None,
        outputs: Iterable[str] | None = None,
        parameters: Mapping[str, bool | int | float | str] | None = None,
        timeout: float | None = None,
        id: str | None = None,
    ) -> _calls.Results:
        """`infer` for asyncio. Cancelling the task cancels the call."""
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id)
        return await _calls.results_of(self._native, call)

    def infer_stream(
        self,
        name: str,
        inputs: Mapping[str, ArrayLike],
        *,
        version: int | str | None = None,
        outputs: Iterable[str] | None = None,
        parameters: Mapping[str, bool | int | float | str] | None = None,
        timeout: float | None = None,
        id: str | None = None,
    ) -> _calls.Stream:
        """`infer` for a decoupled model: an iterator of results, which also has `cancel()`.

        It ends with an error if more than `max_stream_backlog` bytes of them are left unread.
        """
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id)
        return _calls.Stream(call.start(self._native, streams=True))

    _stream = infer_stream

    def _exporting(self) -> _export.Exporter:
        with self._exporter_lock:
            if self._exporter is None:
                self._exporter = _export.Exporter(self)
            return self._exporter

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
        with _log_flushed():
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
            with _log_flushed():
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
        if self._process != os.getpid():
            return
        with self._exporter_lock:
            exporter, self._exporter = self._exporter, None
            try:
                if exporter is not None:
                    exporter.close()
            finally:
                self._workspace.remove()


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


def _stop_for_error(reference: weakref.ref[Server], error: BaseException) -> None:
    if (server := reference()) is not None:
        if server._fatal is None:
            server._fatal = error
        server._finish_stop_later(server._native.stop())


@contextlib.contextmanager
def _log_flushed() -> Iterator[None]:
    """What the server's threads log meanwhile has reached the logger afterwards."""
    try:
        yield
    finally:
        _native.flush_log()


@contextlib.contextmanager
def _stop_signals_caught(action: Callable[[int], None]) -> Iterator[None]:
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


def _keywords(flags: Mapping[str, object]) -> list[tuple[str, bytes]]:
    return [(key, value) for key, given in flags.items() for value in _values(key, given)]


def _values(key: str, given: object) -> list[bytes]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [
            os.fsencode(name) + b"=" + b",".join(_values(key, value))
            for name, value in _items(key, given)
        ]
    return [_value(key, value) for value in (given if isinstance(given, list | tuple) else [given])]


def _value(key: str, value: object) -> bytes:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsencode(value)
    if key != "access_token" and isinstance(value, numbers.Real | np.bool_):
        return str(value).lower().encode()
    expected = "a string" if key == "access_token" else "a string, a number, a bool or a path"
    raise InvalidArgument(f"{key}: expected {expected}, got a {type(value).__name__}")


def _config(config: object) -> ModelConfig:
    if not isinstance(config, ModelConfig):
        raise _wrong("config", "an ingot.ModelConfig or None", config)
    return config


def _callables(function: Any) -> tuple[Callable[..., Any], ...]:
    functions = tuple(function) if isinstance(function, list | tuple) else (function,)
    if not functions or not all(map(callable, functions)):
        raise _wrong("function", "a callable or a list of at least one", function)
    return functions


def _named(place: str, prefix: str, specs: object) -> tuple[TensorSpec, ...]:
    """Every tensor with a name, and BYTES as `object`."""
    if not isinstance(specs, Iterable):
        raise _wrong(place, "a list of ingot.TensorSpec", specs)
    named = []
    for number, spec in enumerate(specs, 1):
        if not isinstance(spec, TensorSpec):
            raise _wrong(f"{place}[{number - 1}]", "an ingot.TensorSpec", spec)
        name = f"{prefix}_{number}" if spec.name is None else spec.name
        dtype = object if spec.dtype.kind in "OSUT" else spec.dtype
        name = _calls.text(f"{place}[{number - 1}].name", name)
        named.append(TensorSpec(name, dtype, spec.shape, spec.optional))
    return tuple(named)
