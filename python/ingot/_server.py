"""`Server`: `ingot serve` inside this process."""

from __future__ import annotations

import functools
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ingot import _context, _log, _native
from ingot import _server_arguments as arguments
from ingot._arguments import Serializable, as_integer, as_items, as_model, as_path, as_switch
from ingot._lifecycle import Lifecycle, stop_for_error
from ingot._model_config import ModelConfig, config_json, partial_config_json
from ingot._tensor_spec import TensorSpec
from ingot._workspace import Workspace

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ingot import _calls, _export, _functions, _native_server, _warm_up


def _load_modules() -> None:
    """They bring in gRPC and asyncio, which `import ingot` does without."""
    global _calls, _export, _functions, _native_server, _warm_up
    from ingot import _calls, _export, _functions, _native_server, _warm_up


class Server(Lifecycle):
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
        folder = Workspace(None if workspace is None else as_path("workspace", workspace))
        given = arguments.keywords(flags)
        with _log.flushed():
            native = _native_server.Server(given, sys.executable or "")
        self._instances: list[object] = []
        self._warm_up_data = _warm_up.WarmUpData()
        self._exporter: _export.Exporter | None = None
        self._exporter_lock = threading.RLock()
        timeout = dict(given).get("exit_timeout_secs")
        super().__init__(native, folder, None if timeout is None else float(timeout))

    def __repr__(self) -> str:
        if not self.is_alive():
            return "<ingot.Server, not running>"
        return f"<ingot.Server, http_port={self.http_port}, grpc_port={self.grpc_port}>"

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
    def sagemaker_port(self) -> int | None:
        """None unless the server is listening there."""
        return self._native.port("SageMaker")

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
            strict: Whether results must match `outputs`. If not, they are converted to its dtypes.
        """
        model = _context.BoundModel(
            arguments.text("name", name),
            as_integer("version", version),
            arguments.named_specs("inputs", "INPUT", inputs),
            arguments.named_specs("outputs", "OUTPUT", outputs),
            ModelConfig() if config is None else arguments.checked_config(config),
            arguments.callables(function),
        )
        text = config_json(name, model.config, model.inputs, model.outputs, len(model.callables))
        text = self._warm_up_data.stage(text)
        self._models.add(model)
        _context.attach(model)
        try:
            on_fatal = functools.partial(stop_for_error, weakref.ref(self))
            instances = [_functions.Instance(model, each, on_fatal) for each in model.callables]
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
        model: str | os.PathLike[str] | bytes | _native.Executable | Serializable,
        *,
        version: int = 1,
        config: ModelConfig | None = None,
        dims: Mapping[str, int] | None = None,
        options: Mapping[str, bool | int | str] | None = None,
    ) -> None:
        """Serves a model, before the start or after it. Its file is not read again.

        Args:
            name: As for `bind`.
            model: An ONNX model as `compile` takes it, the path of an .ingot file, or an
                `Executable`. ONNX that the compiler does not support runs on ONNX Runtime.
            version: One name can have several.
            config: None serves it as `ingot serve` would.
            dims: As for `compile`, over the server's `dim`.
            options: As for `compile`, over the server's `option`.
        """
        text = None
        if config is not None:
            text = self._warm_up_data.stage(
                partial_config_json(name, arguments.checked_config(config))
            )
        with self._change():
            self._native.add(
                arguments.text("name", name),
                as_integer("version", version),
                text,
                model if isinstance(model, _native.Executable) else as_model(model),
                {key: as_integer(f"dims[{key!r}]", size) for key, size in as_items("dims", dims)},
                {key: as_switch(value) for key, value in as_items("options", options)},
            )

    def add_repository(self, folder: str | os.PathLike[str]) -> None:
        """Serves a repository in Triton's layout. Its models load once the server is started."""
        with self._change():
            self._native.add_repository(as_path("folder", folder))

    def export_repository(self, folder: str | os.PathLike[str]) -> None:
        """Writes a repository whose models call this server's bound functions, until it stops."""
        with self._exporter_lock:
            self._exporting().write(Path(as_path("folder", folder)))

    def model_config(self, name: str, *, version: int | str | None = None) -> dict[str, Any]:
        """The completed configuration, as Triton's JSON. With no version, the highest's."""
        text = self._native.config_json(
            arguments.text("name", name), arguments.optional_version(version)
        )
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
        output_device: str = "cpu",
    ) -> _calls.Results:
        """Calls a model through its scheduler, from inside a bound function too.

        Returns arrays that are the caller's own. Releases the GIL. Ctrl-C cancels the call.

        Args:
            name: The model's.
            inputs: Arrays, or tensors with `__dlpack__`, on a GPU too. They are not copied, so
                leave them unchanged until the call ends.
            version: None for the highest.
            outputs: The names of those wanted; None for all.
            parameters: As a client's, such as `priority` and `sequence_id`.
            timeout: In seconds, for the whole call.
            id: The request's.
            output_device: Such as "cuda" or "cuda:1", for results as `ingot.Tensor` there.
                Strings, and all results on a machine with no GPU, are NumPy's all the same.
        """
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id, output_device)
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
        output_device: str = "cpu",
    ) -> _calls.Results:
        """`infer` for asyncio. Cancelling the task cancels the call."""
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id, output_device)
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
        output_device: str = "cpu",
    ) -> _calls.Stream:
        """`infer` for a decoupled model: an iterator of results, which also has `cancel()`.

        A bound generator waits for it to be read. With any other model, it ends with an error if
        more than `max_stream_backlog` bytes of results are left unread.
        """
        call = _calls.Call(name, inputs, version, outputs, parameters, timeout, id, output_device)
        return _calls.Stream(call.start(self._native, streams=True))

    def _exporting(self) -> _export.Exporter:
        with self._exporter_lock:
            if self._exporter is None:
                self._exporter = _export.Exporter(self)
            return self._exporter

    def _remove_files(self) -> None:
        with self._exporter_lock:
            exporter, self._exporter = self._exporter, None
            try:
                if exporter is not None:
                    exporter.close()
            finally:
                super()._remove_files()
