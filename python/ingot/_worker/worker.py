"""The life of a model on one connection: start, execute, finalize."""

from __future__ import annotations

import contextlib
import contextvars
import json
import socket
import threading
import types
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .batch import Batch
from .connection import Connection
from .errors import Refusal, TritonError, TritonModelException, describe, write_error
from .frames import Message
from .housekeeping import Housekeeping
from .model_config import ModelConfig, using_decoupled_model_transaction_policy
from .model_file import load_model_class
from .readiness import Readiness
from .session import Session, context_batch, thread_session

if TYPE_CHECKING:
    from .event_loop import EventLoop

_PROTOCOL = 1


def serve_connection(sock: socket.socket, model_class: type | None = None) -> None:
    """Is the worker on a connected socket until either side has finished, and then closes it.

    `model_class` takes the place of the file's TritonPythonModel. With it nothing in the process
    is changed, so several may run on threads. `backend_utils` finds the server from this thread
    and from the model's tasks; a response sender works from any thread.
    """

    def stop_reading() -> None:
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_RD)

    worker = Worker(sock, model_class, on_lost=stop_reading, collects_garbage=False)

    def serve() -> None:
        thread_session.set(worker.session)
        try:
            if not worker.serve():
                worker.finalize()
        finally:
            worker.session.connection.close()

    contextvars.copy_context().run(serve)


class Worker:
    def __init__(
        self,
        sock: socket.socket,
        model_class: type | None,
        on_lost: Callable[[], object],
        collects_garbage: bool,
    ) -> None:
        self._connection = Connection(sock, on_lost)
        self.session = Session(self._connection)
        self._model_class: Any = model_class
        self._model: Any = None
        """None unless `initialize` has returned and `finalize` is due."""
        self._housekeeping = Housekeeping(self.session, collects_garbage)
        self._readiness: Readiness | None = None
        self._loop: EventLoop | None = None
        self._making_loop = threading.Lock()

    def serve(self) -> bool:
        """Follows the server's orders. False, with nothing finalized, if the server has gone."""
        read = self._connection.orders.read
        try:
            if self._start(read()[0]):
                while self._follow(*read()):
                    pass
        except EOFError:
            return False
        self.finalize()
        return True

    def finalize(self) -> None:
        self.session.is_serving = False
        if self._readiness is not None:
            self._readiness.stop()
        model, self._model = self._model, None
        try:
            if hasattr(model, "finalize"):
                self._result_of(model.finalize())
        except BaseException as error:
            self._connection.log("error", f"finalize raised {describe(error)}")
        if self._loop is not None:
            self._loop.close()
        self._housekeeping.stop()

    def _start(self, order: Message) -> bool:
        """False if no order is to follow."""
        started: Message = {"type": "started"}
        step = "starting the worker"
        try:
            if order.get("protocol") != _PROTOCOL:
                raise TritonModelException(
                    f"the server speaks protocol {order.get('protocol')} and the worker "
                    f"{_PROTOCOL}; use the same version of Ingot for both"
                )
            self._connection.listen(order["reply_socket"])
            file = Path(order["file"]).absolute()
            self.session.model_dir = str(file.parent)
            self.session.verbose = bool(order.get("verbose"))
            if "built_in" in order:
                from .fallback import built_in_model_class

                self._model_class = built_in_model_class(file, order["built_in"])
            elif self._model_class is None:
                step = f"importing {file.name}"
                self._model_class = load_model_class(file)
            if "complete" not in order:
                step = "initialize"
                self._initialize(order["args"])
            elif hasattr(self._model_class, "auto_complete_config"):
                step = "auto_complete_config"
                started["config"] = self._complete(order["complete"])
        except Refusal as refusal:
            started["error"] = write_error(refusal.error)
        except BaseException as error:
            started["error"] = write_error(TritonError(f"{step} failed: {describe(error)}"))
        self._connection.tell(started)
        return self.session.is_serving

    def _complete(self, config: Message) -> Any:
        completed = self._model_class.auto_complete_config(ModelConfig(json.dumps(config)))
        if not isinstance(completed, ModelConfig):
            raise TritonModelException(
                "auto_complete_config must return the ModelConfig that it was given, "
                f"not a {type(completed).__name__}"
            )
        return json.loads(json.dumps(completed.as_dict(), allow_nan=False, default=_from_numpy))

    def _initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self.session.decoupled = using_decoupled_model_transaction_policy(config)
        self.session.declared_outputs = {output["name"] for output in config.get("output", ())}
        model = self._model_class()
        if hasattr(model, "initialize"):
            self._result_of(model.initialize(args))
        self._model = model
        if not callable(getattr(model, "execute", None)):
            raise TritonModelException("TritonPythonModel needs a method execute(self, requests)")
        self.session.is_serving = True
        if callable(getattr(model, "is_ready", None)):
            self._readiness = Readiness(self._connection, lambda: self._result_of(model.is_ready()))
            self._housekeeping.chores.append(self._readiness.check_limit)

    def _follow(self, order: Message, payload: bytearray) -> bool:
        """False for `finalize`."""
        if order["type"] != "execute":
            return False
        session = self.session
        session.verbose = "verbose" in order
        batch = Batch(session, order, payload)
        if not batch.requests:
            batch.report()
            return True
        context_batch.set(batch)
        if not session.decoupled:
            session.batch = batch
        try:
            # A list of its own, which the model may change.
            returned = self._model.execute(batch.requests.copy())
            if type(returned) is not list and isinstance(returned, Coroutine):
                self._event_loop().execute(batch, returned, overlaps=session.decoupled)
                return True
            batch.accept(returned)
            del returned  # It may hold the inputs, which the report could release.
        except BaseException as error:
            batch.fail(f"execute raised {describe(error)}")
        batch.report()
        return True

    def _result_of(self, returned: object) -> object:
        """Of a method that may be async."""
        if isinstance(returned, types.CoroutineType):
            return self._event_loop().wait_for(returned)
        return returned

    def _event_loop(self) -> EventLoop:
        with self._making_loop:
            if self._loop is None:
                from .event_loop import EventLoop  # asyncio is slow to import.

                self._loop = EventLoop()
            return self._loop


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a configuration cannot hold a {type(value).__name__}")
    return value.tolist()
