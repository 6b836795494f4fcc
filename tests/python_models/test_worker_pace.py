"""A model.py that streams faster than its client reads."""

import json
import time
import urllib.request

from supervised_models import write

import serving

STREAM = """
    backend: "python"
    input { name: "count" data_type: TYPE_INT32 dims: 1 }
    output { name: "text" data_type: TYPE_STRING dims: 1 }
    model_transaction_policy { decoupled: true }
"""
SOURCE = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for n in range(requests[0].inputs()[0].as_numpy().item()):
            text = np.array([str(n).ljust(1 << 18)], object)
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("text", text)]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


def test_a_slow_reader_gets_a_stream_of_many_times_the_backlog(tmp_path):
    write(tmp_path, "flood", source=SOURCE, signature=STREAM)
    numbers = []
    with serving.serve(tmp_path, f"--max-stream-backlog={2 << 20}") as server:
        url = f"http://{server.url}/v2/models/flood/generate_stream"
        with urllib.request.urlopen(url, b'{"count": 120}', 60) as events:
            for line in filter(bytes.strip, events):
                numbers.append(int(json.loads(line.removeprefix(b"data:"))["text"]))
                time.sleep(0.01)
    assert numbers == list(range(120))
