"""The model that another server's worker protocol talks to, in the binding process.

It starts a call for each request and returns at once, so requests queue and form batches in this
process's scheduler, together with those of its own clients.
"""

import contextlib
import dataclasses
import itertools
import json
import select
import threading
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from ingot import _native_server
from ingot._calls import Call
from ingot._context import BoundModel
from ingot._errors import Error
from ingot._worker.errors import TritonModelException, read_error
from ingot._worker.model_config import using_decoupled_model_transaction_policy
from ingot._worker.request import InferenceRequest
from ingot._worker.response import InferenceResponse
from ingot._worker.sender import TRITONSERVER_RESPONSE_COMPLETE_FINAL, InferenceResponseSender
from ingot._worker.tensor import Tensor

# The protocol tells of a cancellation only when asked. A request younger than this is not worth it.
_CANCELLATION_SECONDS = 0.05
# Asking takes at most one part in this many of the time.
_ASKING_SHARE = 10


@dataclasses.dataclass(slots=True)
class _OpenCall:
    sender: InferenceResponseSender
    answers: _native_server.Answers
    began: float


class _Relay:
    """One connection. `execute` starts the calls, and a thread passes their answers back."""

    server: ClassVar[_native_server.Server]
    bound: ClassVar[Mapping[tuple[str, int], BoundModel]]
    name: ClassVar[str]

    def initialize(self, args: dict[str, str]) -> None:
        self._version = int(args["model_version"])
        self._streams = using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
        model = self.bound.get((self.name, self._version))
        if model is None or bool(model.config.decoupled) != self._streams:
            raise TritonModelException(
                f"the binding process has no version {self._version} of '{self.name}' that is "
                f"{'' if self._streams else 'not '}decoupled. Export its repository again"
            )
        self._dtypes = {spec.name: spec.dtype for spec in model.inputs}
        self._bell = _native_server.Doorbell()
        self._tickets = itertools.count()
        self._open: dict[int, _OpenCall] = {}
        # Held while calls start, since one may be answered before it is in `_open`.
        self._starting = threading.Lock()
        self._has_work = threading.Event()
        self._finalizing = False
        self._thread = threading.Thread(target=self._run, name="ingot-export", daemon=True)
        self._thread.start()

    def is_ready(self) -> bool:
        return self.server.is_alive()

    def execute(self, requests: list[InferenceRequest]) -> None:
        # All are made first, so that they reach the scheduler close together.
        calls = [self._call_for(request) for request in requests]
        now = time.monotonic()
        with self._starting:
            for request, call in zip(requests, calls, strict=True):
                ticket = next(self._tickets)
                answers = call.start(
                    self.server, streams=self._streams, bell=self._bell, ticket=ticket
                )
                self._open[ticket] = _OpenCall(request.get_response_sender(), answers, now)
        self._has_work.set()

    def finalize(self) -> None:
        self._finalizing = True
        self._has_work.set()
        self._thread.join()

    def _call_for(self, request: InferenceRequest) -> Call:
        fields = request._fields
        parameters = dict(fields.get("parameters", ()))
        parameters.update({key: fields[key] for key in ("priority", "timeout") if key in fields})
        inputs = {tensor.name(): tensor._array for tensor in request.inputs()}
        for tensor in request.inputs():
            if tensor._datatype == "BF16":
                inputs[tensor.name()] = tensor._array.view(self._dtypes[tensor.name()])
        outputs = fields.get("outputs")
        return Call(self.name, inputs, self._version, outputs, parameters, None, fields.get("id"))

    def _run(self) -> None:
        bell = select.poll()
        bell.register(self._bell.fileno(), select.POLLIN)
        next_asking = 0.0
        while not self._finalizing:
            if not self._open:
                self._has_work.wait()
                self._has_work.clear()
                continue
            bell.poll(1000 * _CANCELLATION_SECONDS)
            self._pass_answers()
            if (now := time.monotonic()) >= next_asking:
                self._drop_cancelled(now - _CANCELLATION_SECONDS)
                cost = time.monotonic() - now
                next_asking = now + max(_CANCELLATION_SECONDS, cost * _ASKING_SHARE)
        self._pass_answers()
        for ticket in list(self._open):
            self._fail(ticket, "unavailable", f"the process that binds '{self.name}' has stopped")

    def _pass_answers(self) -> None:
        with self._starting:
            tickets = self._bell.take_tickets()
        for ticket in tickets:
            if ticket not in self._open:
                continue
            try:
                self._pass_answer(ticket)
            except Error as error:
                self._fail(ticket, error.code, str(error))
            except Exception as error:
                self._fail(ticket, "internal", f"the response could not be sent: {error}")

    def _pass_answer(self, ticket: int) -> None:
        call = self._open[ticket]
        results = call.answers.take()
        if self._streams and results is None:
            call.sender.send(flags=TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        else:
            tensors = [Tensor(name, array) for name, array in (results or {}).items()]
            call.sender.send(InferenceResponse(tensors))
        if results is None or not self._streams:
            del self._open[ticket]

    def _drop_cancelled(self, began_before: float) -> None:
        for ticket, call in self._open.copy().items():
            if call.began < began_before and call.sender.is_cancelled():
                self._fail(ticket, "cancelled", "the request was cancelled")

    def _fail(self, ticket: int, code: str, message: str) -> None:
        call = self._open.pop(ticket)
        call.answers.cancel()
        response = InferenceResponse(error=read_error({"code": code, "message": message}))
        # If the other server has gone, nobody waits for it.
        with contextlib.suppress(TritonModelException):
            call.sender.send(response, TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def relay_class(
    server: _native_server.Server, bound: Mapping[tuple[str, int], BoundModel], name: str
) -> type:
    """What takes the place of TritonPythonModel for every version of `name`."""
    members: dict[str, Any] = {"server": server, "bound": bound, "name": name}
    return type("Relay", (_Relay,), members)
