"""A model that is neither decoupled nor async, and takes one request at a time."""

import concurrent.futures
import json
import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

from .common import FINAL, gives, refusal, run_case, says, x_of


def log_from_child():
    pb_utils.Logger.log_info("from a child")
    return os.getpid()


def id_of_a_call():
    return pb_utils.InferenceRequest(
        model_name=b"awaiting",
        inputs=[pb_utils.Tensor("x", np.zeros(1, np.int32))],
        requested_output_names=[],
        parameters={"case": "identify"},
    ).exec()


class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.kept = []
        self.ready = True
        self.notes = {}
        call = pb_utils.InferenceRequest(model_name="echo", inputs=[], requested_output_names=[])
        self.notes["initialize"] = refusal(call.exec)

    def execute(self, requests):
        return run_case(self, requests[0])

    def is_ready(self):
        folder = Path(self.args["model_repository"])
        while (folder / "hang").exists():
            time.sleep(0.05)
        return not (folder / "unready").exists()

    def note(self, request, name):
        return [says(self.notes.get(name))]

    def surroundings(self, request):
        return [
            says(
                {
                    "args": self.args,
                    "folder": pb_utils.get_model_dir(),
                    "module": __name__,
                    "path": sys.path,
                    "has_ingot": "ingot" in sys.modules,
                }
            )
        ]

    def import_ingot(self, request):
        import ingot.backend_utils

        return [says(ingot.backend_utils is pb_utils)]

    def describe(self, request, **_):
        return [
            says(
                {
                    "id": request.request_id(),
                    "parameters": json.loads(request.parameters()),
                    "outputs": sorted(request.requested_output_names()),
                    "timeout": request.timeout(),
                    "sequence": [request.correlation_id(), request.flags()],
                }
            )
        ]

    def with_parameters(self, request):
        return [says(0, parameters={"text": 'é"\n', "number": -3, "flag": True})]

    def with_extras(self, request):
        tensors = [pb_utils.Tensor(name, np.ones(1, np.int32)) for name in ("y", "undeclared")]
        return [pb_utils.InferenceResponse(tensors + says(0).output_tensors())]

    def keep(self, request):
        x = x_of(request)
        x += 1
        self.kept.append(x[1:])
        return [gives(x)]

    def forget(self, request):
        kept, self.kept = self.kept, []
        return [says([[int(x.min()), int(x.max())] for x in kept])]

    def forget_later(self, request):
        threading.Timer(0.2, self.kept.clear).start()
        return [says(0)]

    def resources(self, request):
        shared = 0
        for line in Path("/proc/self/maps").read_text().splitlines():
            if "memfd:" in line:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                shared += end - start
        return [says({"descriptors": len(list(Path("/proc/self/fd").iterdir())), "shared": shared})]

    def with_children(self, request, method):
        with multiprocessing.get_context(method).Pool(1) as pool:
            return [says(pool.apply(log_from_child) != os.getpid())]

    def error(self, request, code):
        error = pb_utils.TritonError("as asked", getattr(pb_utils.TritonError, code))
        return [pb_utils.InferenceResponse(error=error)]

    def raises(self, request):
        raise ValueError("bad \udcff luck")

    def raises_at_length(self, request):
        raise ValueError("x" * 40_000_000)

    def exits(self, request):
        sys.exit(3)

    def too_many(self, request):
        return [says(0), says(0)]

    def no_list(self, request):
        return says(0)

    def no_response(self, request):
        return [{"y": 1}]

    def nothing(self, request):
        return None

    def none_in_list(self, request):
        return [None]

    def process(self, request):
        return [says(os.getpid())]

    def answered_and_rescheduled(self, request):
        request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        return [says(0)]

    def by_sender(self, request):
        sender = request.get_response_sender()
        self.notes["no response"] = refusal(lambda: sender.send(flags=FINAL))
        sender.send(says("first"))
        self.notes["second response"] = refusal(lambda: sender.send(says("second")))
        sender.send(flags=FINAL)

    def from_thread(self, request):
        threading.Timer(0.05, lambda: request.get_response_sender().send(says(7), FINAL)).start()

    def call_from_thread(self, request):
        """Its thread makes the call, and answers, during the `execute` of `release_thread`."""

        def call():
            self.released.wait()
            request.get_response_sender().send(id_of_a_call())

        self.released = threading.Event()
        self.thread = threading.Thread(target=call)
        self.thread.start()
        pb_utils.Logger.log_info("a thread is waiting to call")

    def release_thread(self, request):
        own = id_of_a_call()
        self.released.set()
        self.thread.join()
        return [own]

    def call_from_pool(self, request):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            return [pool.submit(id_of_a_call).result()]

    def until_cancelled(self, request):
        pb_utils.Logger.log_info("waiting to be cancelled")
        while not request.is_cancelled():
            time.sleep(0.01)
        self.notes["cancelled"] = True
        return self.error(request, "CANCELLED")

    def log(self, request):
        for level in ("verbose", "info", "warn", "error"):
            getattr(pb_utils.Logger, f"log_{level}")(f"a {{}} %s line at {level}")
        return [says(0)]

    def count(self, request):
        family = pb_utils.MetricFamily
        families = [
            family("plain_total", "A counter.", family.COUNTER),
            family("plain_level", "A gauge.", family.GAUGE),
            family("plain_seconds", "A histogram.", family.HISTOGRAM),
        ]
        counter, gauge = (each.Metric({"by": "me"}) for each in families[:2])
        histogram = families[2].Metric(buckets=[1, 2])
        self.metrics = [counter, gauge, histogram, *families]
        for _ in range(1000):
            counter.increment(0.5)
        gauge.set(7)
        gauge.increment(-2)
        histogram.observe(1.5)
        clash = refusal(lambda: family("plain_total", "A counter.", family.GAUGE))
        return [says([counter.value(), gauge.value(), clash])]

    def drop_metrics(self, request):
        del self.metrics
        return [says(0)]

    def control(self, request):
        folder = Path(self.args["model_repository"]).parent / "spare"
        config = json.loads(self.args["model_config"]) | {"name": "sent", "instance_group": []}
        source = (folder / "1/model.py").read_bytes() + b"#" * 100_000
        seen = [pb_utils.is_model_ready("spare")]
        pb_utils.load_model(b"spare")
        seen += [pb_utils.is_model_ready(b"spare", b"1"), pb_utils.is_model_ready("spare", "2")]
        pb_utils.unload_model("spare")
        pb_utils.load_model("sent", json.dumps(config), {"file:1/model.py": source})
        seen += [pb_utils.is_model_ready("sent"), refusal(lambda: pb_utils.load_model("missing"))]
        return [says(seen)]
