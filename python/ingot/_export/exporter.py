from __future__ import annotations

import json
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ingot import _native_server
from ingot._context import BoundModel
from ingot._errors import Error, InvalidArgument
from ingot._export.listener import Listener
from ingot._export.relay import relay_class
from ingot._export.repository import MARKER, ModelFiles, check_place, write_model
from ingot._model_config import config_json
from ingot._worker import serve_connection

if TYPE_CHECKING:
    from ingot._server import Server

_Json = dict[str, Any]


class Exporter:
    """Describes a server's bound functions as models, and answers for them until `close`.

    Thread-safe. It does not keep the server alive.
    """

    def __init__(self, server: Server) -> None:
        self._server: Server = weakref.proxy(server)
        self._lock = threading.RLock()
        self._listeners: dict[str, Listener] = {}
        self._closer = weakref.finalize(server, _close_all, self._listeners)
        self._closer.atexit = False

    def files(self, name: str) -> tuple[str, dict[str, bytes]]:
        """The model's configuration as JSON, and its other files by their paths in its folder."""
        with self._lock:
            config, files = self._describe(name)
            self._listen(name)
        return config, files

    def write(self, folder: Path) -> None:
        """Finds whatever can be wrong before it writes anything."""
        with self._lock:
            models: dict[str, ModelFiles] = {}
            for name in sorted({name for name, _ in self._server._bound.copy()}):
                config, files = self._describe(name)
                models[name] = ModelFiles(_native_server.config_text(config), files)
            try:
                for name in models:
                    check_place(folder / name)
                for name in models:
                    self._listen(name)
                folder.mkdir(parents=True, exist_ok=True)
                for name, model in models.items():
                    write_model(folder / name, model)
            except OSError as error:
                raise InvalidArgument(f"cannot export to '{folder}': {error}") from error

    def close(self) -> None:
        """Passes on the answers that have come, fails the other requests, removes the sockets."""
        with self._lock:
            self._closer()

    def _socket(self, name: str) -> Path:
        return self._server.workspace / f"ipc_proxy_backend_{name}"

    def _describe(self, name: str) -> tuple[str, dict[str, bytes]]:
        models = [model for model in self._server._bound.copy().values() if model.name == name]
        if not models:
            raise Error(f"no function is bound as '{name}'", "not_found")
        config = _shared_config(models)
        config["version_policy"] = {"all": {}}
        address = f"ipc://{self._socket(name)}"
        try:
            address.encode()
        except UnicodeEncodeError:
            raise InvalidArgument(
                f"a configuration cannot hold the address {address!a}: use a workspace whose path "
                "is UTF-8"
            ) from None
        config["parameters"] = {"shared-memory-socket": {"string_value": address}}
        return json.dumps(config), {f"{model.version}/model.py": MARKER for model in models}

    def _listen(self, name: str) -> None:
        if not self._closer.alive:
            raise Error("the server has stopped: export its functions again", "unavailable")
        if name not in self._listeners:
            relay = relay_class(self._server._native, self._server._bound, name)
            self._listeners[name] = Listener(
                self._socket(name), lambda connection: serve_connection(connection, relay)
            )


def _close_all(listeners: dict[str, Listener]) -> None:
    while listeners:
        listeners.popitem()[1].close()


def _shared_config(models: list[BoundModel]) -> _Json:
    """The one configuration that stands for all versions of a name."""
    instances = max(len(model.callables) for model in models)

    def config_of(model: BoundModel) -> _Json:
        text = config_json(model.name, model.config, model.inputs, model.outputs, instances)
        config: _Json = json.loads(text)
        # This process does both for whoever calls.
        config.pop("model_warmup", None)
        config.pop("response_cache", None)
        return config

    shared = config_of(models[0])
    for model in models[1:]:
        config = config_of(model)
        if fields := sorted(key for key in shared | config if shared.get(key) != config.get(key)):
            raise InvalidArgument(
                f"versions {models[0].version} and {model.version} of model '{model.name}' differ "
                f"in {', '.join(fields)}, so they cannot share a config.pbtxt. Make them alike, or "
                "bind them under two names"
            )
    return shared
