from __future__ import annotations

import threading
import time

from .errors import TritonError, TritonModelException, write_error
from .frames import Message
from .pace import Pace
from .response import InferenceResponse
from .sender import InferenceResponseSender
from .session import Session
from .tensor import Tensor
from .transfer import Payload


class ServedSender(InferenceResponseSender):
    """The duty to answer one of the server's requests. If it is dropped, the request fails."""

    __slots__ = ("_answered", "_pace", "_session", "_wanted", "key")

    def __init__(self, session: Session, key: int, wanted: list[str]) -> None:
        self._lock = threading.Lock()
        self._closed = False
        # Unless the model is decoupled this comes first, at the one response, flag or no flag.
        self._answered = False
        self._session = session
        self._wanted = wanted
        self._pace: Pace | None = None
        self.key = key

    def is_cancelled(self) -> bool:
        try:
            reply = self._session.connection.ask({"type": "is_cancelled", "key": self.key})
        except TritonModelException:
            return True  # With no server, nobody waits.
        return bool(reply.get("value"))

    def close(self) -> bool:
        """Takes the duty from the model. False if it has already answered."""
        with self._lock:
            was_open = not self._answered
            self._closed = self._answered = True
            self._session.silent_since.pop(self.key, None)
        return was_open

    def outlive_execute(self) -> None:
        with self._lock:
            if not self._answered:
                self._session.silent_since[self.key] = time.monotonic()

    def describe(self, response: InferenceResponse, final: bool, payload: Payload) -> Message:
        """The response as a frame has it, with a copy of the wanted outputs in `payload`."""
        message: Message = {"key": self.key, "final": final}
        if response._error is not None:
            message["error"] = write_error(response._error)
            return message
        tensors = response._tensors
        for tensor in tensors:
            if tensor._name not in self._wanted:
                tensors = self._only_wanted(tensors)
                break
        message["outputs"] = payload.add(tensors, self.key)
        if response._parameters:
            message["parameters"] = response._parameters
        return message

    def failure(self, text: str) -> Message:
        return {"key": self.key, "final": True, "error": write_error(TritonError(text))}

    def _only_wanted(self, tensors: list[Tensor]) -> list[Tensor]:
        known = self._session.declared_outputs
        for name in {tensor._name for tensor in tensors}.difference(known, self._wanted):
            known.add(name)
            self._session.connection.log(
                "warning", f"output '{name}' is left out, as the configuration does not have it"
            )
        return [tensor for tensor in tensors if tensor._name in self._wanted]

    def _deliver(self, response: InferenceResponse | None, final: bool) -> None:
        session = self._session
        if not session.decoupled:
            if self._answered and response is None:
                return
            if self._answered or response is None:
                raise TritonModelException(
                    "a model that is not decoupled sends exactly one response to a request; "
                    "for any other number, set model_transaction_policy { decoupled: true }"
                )
            final = True
        payload = Payload(session.connection)
        if response is None:
            message: Message = {"key": self.key, "final": True}
        else:
            message = self.describe(response, final, payload)
        message["type"] = "response"
        session.connection.send(message, payload)
        if final:
            self._answered = True
            session.silent_since.pop(self.key, None)
            return
        if self.key in session.silent_since:
            session.silent_since[self.key] = time.monotonic()
        if self._pace is None:
            self._pace = Pace(session.connection, self.key)
        self._pace.keep(sum(output["size"] for output in message.get("outputs", ())))

    def __del__(self) -> None:
        if self._answered:
            return
        session = self._session
        session.silent_since.pop(self.key, None)
        if session.decoupled:
            cure = "end it with sender.send(flags=TRITONSERVER_RESPONSE_COMPLETE_FINAL)"
        else:
            cure = "return an InferenceResponse for it from execute, or send one with its sender"
        message = self.failure(f"the model dropped the request without finishing it; {cure}")
        session.connection.deferred.put({"type": "response", **message})
