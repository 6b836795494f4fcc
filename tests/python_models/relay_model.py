"""A model.py that passes a request along its parameter `route`, for the tests of calls.

A route is a list of visits, of which the first is this model's own. A visit says how its model is
called (`model`, `version`, `id`, `outputs`, `timeout`, and `take` for a stream) and what that does
on arrival (`mark`, `after`, `do`). Every model adds 1 to `x`, and the last says what it has `seen`.
"""

import asyncio
import contextvars
import json
import threading
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def route_of(request):
    return json.loads(json.loads(request.parameters())["route"])


def x_of(request):
    return pb_utils.get_input_tensor_by_name(request, "x").as_numpy()


def respond(**arrays):
    return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in arrays.items()])


def next_request(request):
    """None at the end of the route."""
    own, *rest = route_of(request)
    if "mark" in own:
        Path(own["mark"]).touch()
    if "after" in own:
        wait_for(Path(own["after"]).exists)
    if not rest:
        return None
    visit = rest[0]
    return pb_utils.InferenceRequest(
        model_name=visit["model"],
        model_version=visit.get("version", -1),
        request_id=visit.get("id", ""),
        inputs=[pb_utils.Tensor("x", x_of(request) + 1)],
        requested_output_names=visit.get("outputs", []),
        timeout=int(visit.get("timeout", 0) * 1e6),
        parameters={"route": json.dumps(rest)},
    )


def passed_on(response):
    if response.has_error():
        error = response.error()
        text = f"a response with {error.code().name}: {error.message()}"
        return pb_utils.InferenceResponse(error=pb_utils.TritonError(text))
    return pb_utils.InferenceResponse(response.output_tensors())


def joined(stream, take):
    """Cancels the stream after `take` responses, and reads it to its end."""
    parts = []
    for response in stream:
        if response.has_error() and len(parts) < take:
            return passed_on(response)
        if len(parts) < take and response.output_tensors():
            parts.append(pb_utils.get_output_tensor_by_name(response, "y").as_numpy())
            if len(parts) == take:
                stream.cancel()
    return respond(y=np.concatenate(parts))


class Relay:
    def initialize(self, args):
        self.name = args["model_name"]
        self.version = int(args["model_version"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        if (call := next_request(request)) is None:
            return self.arrive(request)
        if take := route_of(request)[1].get("take"):
            return joined(call.exec(decoupled=True), take)
        return passed_on(call.exec())

    def arrive(self, request):
        visit = route_of(request)[0]
        action = visit.get("do")
        if action == "raise":
            raise ValueError("out of luck")
        if action == "refuse":
            error = pb_utils.TritonError("not for me", pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        if action == "nothing":
            return respond()
        if action == "retype":
            return respond(y=x_of(request).astype(np.int8))
        if action == "await_cancel":
            wait_for(request.is_cancelled)
            Path(visit["mark"] + ".cancelled").touch()
        outputs = sorted(request.requested_output_names())
        seen = json.dumps([self.name, self.version, request.request_id(), outputs])
        return respond(y=x_of(request) + 1, seen=np.array([seen], object))


class AsyncRelay(Relay):
    async def execute(self, requests):
        return await asyncio.gather(*map(self.answer, requests))

    async def answer(self, request):
        if (call := next_request(request)) is None:
            return self.arrive(request)
        if take := route_of(request)[1].get("take"):
            return joined(await call.async_exec(decoupled=True), take)
        return passed_on(await call.async_exec())


class ThreadedRelay(Relay):
    """Decoupled, so its instance is free while a thread of its own waits."""

    def execute(self, requests):
        for request in requests:
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=(self.send, request)).start()

    def send(self, request):
        final = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        request.get_response_sender().send(self.answer(request), flags=final)


class Unready(Relay):
    def is_ready(self):
        return False


class Counter:
    """Streams x + 1, x + 2 and so on, `count` times."""

    def execute(self, requests):
        for request in requests:
            visit = route_of(request)[0]
            sender = request.get_response_sender()
            for step in range(visit["count"]):
                sender.send(respond(y=x_of(request) + step + 1))
            last = self.last_response(request, visit)
            sender.send(last, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def last_response(self, request, visit):
        if visit.get("do") == "refuse":
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("ran dry"))
        if visit.get("do") == "await_cancel":
            wait_for(request.is_cancelled)
            Path(visit["mark"] + ".cancelled").touch()
        return None
