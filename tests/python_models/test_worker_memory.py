"""The memory that the server shares with its workers."""

import re
from pathlib import Path

import numpy as np
import pytest
from supervised_models import connect, run, write

import serving
from triton_clients import Protocol, wait_until

MEGABYTE = 1 << 20
ARRAYS = """
    backend: "python"
    input { name: "x" data_type: TYPE_UINT8 dims: -1 }
    output { name: "y" data_type: TYPE_UINT8 dims: -1 }
"""
INCREMENT = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        arrays = [request.inputs()[0].as_numpy() for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x + 1)]) for x in arrays]
"""
FLOOD = """
import time
from pathlib import Path

import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        y = pb_utils.Tensor("y", requests[0].inputs()[0].as_numpy())
        while not sender.is_cancelled():
            sender.send(pb_utils.InferenceResponse([y]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        Path(__file__).parents[1].joinpath("cancelled").touch()
"""
CALL = """
def call(model, x, **options):
    inputs = [pb_utils.Tensor("x", x)]
    request = pb_utils.InferenceRequest(model_name=model, inputs=inputs, requested_output_names=[])
    return request.exec(**options)

def y_of(model, x):
    return call(model, x).output_tensors()[0].as_numpy()
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write(folder, "caller")
    write(folder, "increment", source=INCREMENT, signature=ARRAYS)
    write(folder, "cached", "response_cache { enable: true }", INCREMENT, ARRAYS)
    write(folder, "flood", "model_transaction_policy { decoupled: true }", FLOOD, ARRAYS)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    cache = f"--cache-config=local,size={16 * MEGABYTE}"
    size = f"--http-max-input-size={128 * MEGABYTE}"
    with serving.serve("--model-repository", repository, cache, size) as running:
        yield running


def shared_bytes(server):
    """What the server's segments hold, whoever maps them."""
    total = 0
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        try:
            total += link.stat().st_blocks * 512 if "ingot-tensors" in str(link.readlink()) else 0
        except FileNotFoundError:
            continue
    return total


def increment(client, x):
    return client.infer("increment", Protocol("http").inputs(x=x)).as_numpy("y")


@pytest.mark.parametrize("size", [0, 1, 16384, 16385, 70 * MEGABYTE])
def test_tensors_of_any_size_arrive_whole(server, size):
    x = np.random.default_rng(0).integers(0, 255, size, np.uint8)
    with connect(server) as client:
        assert np.array_equal(increment(client, x), x + 1)


def test_memory_is_reused_and_given_back_when_idle(server):
    wait_until(lambda: shared_bytes(server) == 0)
    x = np.ones(4 * MEGABYTE, np.uint8)
    with connect(server) as client:
        for _ in range(30):
            increment(client, x)
        assert shared_bytes(server) <= 4 * x.nbytes
        wait_until(lambda: shared_bytes(server) == 0)
        assert np.array_equal(increment(client, x), x + 1)


def test_a_callee_writes_straight_into_the_callers_memory(server):
    code = f"""{CALL}
y = y_of("increment", np.ones({MEGABYTE}, np.uint8))
assert (y == 2).all()
for line in Path("/proc/self/maps").read_text().splitlines():
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    if start <= y.ctypes.data < end:
        result = [os.getpid(), line.split()[4]]
"""
    caller, inode = run(server, "caller", code)
    tasks = Path(f"/proc/{server.process.pid}/task")
    workers = [pid for path in tasks.glob("*/children") for pid in path.read_text().split()]
    mapping = re.compile(rf" {inode} +/memfd:ingot-tensors")
    sharers = {int(pid) for pid in workers if mapping.search(Path(f"/proc/{pid}/maps").read_text())}
    assert len(sharers - {caller}) == 1


def test_a_caller_cannot_change_a_cached_response(server):
    code = f"""{CALL}
result = []
for _ in range(3):
    y = y_of("cached", np.ones({MEGABYTE}, np.uint8))
    result.append(int(y.max()))
    y[:] = 9
"""
    assert run(server, "caller", code) == [2, 2, 2]


def test_a_stream_that_is_not_read_is_cancelled(server, repository):
    code = f"""{CALL}
responses = call("flood", np.ones({16 * MEGABYTE}, np.uint8), decoupled=True)
while not (self.folder.parent / "flood" / "cancelled").exists():
    time.sleep(0.01)
result = [response.error().message() if response.has_error() else None for response in responses]
"""
    *delivered, last = run(server, "caller", code)
    assert delivered == [None] * 16
    assert "were waiting to be read" in last
