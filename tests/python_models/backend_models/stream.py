"""A decoupled model that sends from threads."""

import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils
from common import FINAL, gives, refusal, run_case, says, x_of


def on_thread(method):
    return lambda *args, **kwargs: threading.Thread(target=method, args=args, kwargs=kwargs).start()


class TritonPythonModel:
    def initialize(self, args):
        self.notes = {}
        self.all_started = threading.Barrier(64)

    def execute(self, requests):
        return run_case(self, requests[0])

    def note(self, request, name):
        request.get_response_sender().send(says(self.notes.get(name)), FINAL)

    @on_thread
    def count(self, request, steps, together=False):
        if together:
            self.all_started.wait(120)
        sender, buffer = request.get_response_sender(), x_of(request).copy()
        for _ in range(steps):
            sender.send(gives(buffer))
            buffer += 1
        sender.send(flags=FINAL)

    @on_thread
    def until_cancelled(self, request):
        sender = request.get_response_sender()
        sender.send(says("started"))
        while not sender.is_cancelled():
            time.sleep(0.01)
        self.notes["cancelled"] = True
        sender.send(flags=FINAL)

    def error_between(self, request):
        sender = request.get_response_sender()
        sender.send(says(1))
        sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError("a hiccup")))
        sender.send(says(2), FINAL)

    def second_final(self, request):
        sender = request.get_response_sender()
        sender.send(says(1), FINAL)
        self.notes["second final"] = refusal(lambda: sender.send(flags=FINAL))

    def raises(self, request):
        self.sender = request.get_response_sender()
        self.sender.send(says(1))
        raise ValueError("bad luck")

    def returns(self, request):
        request.get_response_sender().send(says(1))
        return [gives(np.ones(1, np.int32))]

    @on_thread
    def drops(self, request):
        request.get_response_sender().send(says(1))

    def drops_in_a_cycle(self, request):
        cycle = [request.get_response_sender()]
        cycle.append(cycle)
        cycle[0].send(says(1))
