"""Calls from a model.py and from a bound function. relay_model.py explains the routes."""

import contextlib
import json
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

import ingot
import serving
from triton_clients import Protocol, wait_until, write_model

RELAY = Path(__file__).with_name("relay_model.py").read_text()
X = 'input { name: "x" data_type: TYPE_FP32 dims: -1 }'
Y = 'output { name: "y" data_type: TYPE_FP32 dims: -1 }'
SEEN = 'output { name: "seen" data_type: TYPE_STRING dims: 1 }'
DECOUPLED = "model_transaction_policy { decoupled: true }"
DOUBLE = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Add(x, x) }'
)
GRPC = Protocol("grpc")
ZERO = np.zeros(1, np.float32)
# Both kinds of model, each with a plain and an async way to call.
CALLERS = ["py", "py_async", "bound", "bound_async"]
PLAIN = ["py", "bound"]


def write_python(repository, name, source, config=""):
    folder = write_model(repository, name, f'backend: "python" {X} {Y} {config}')
    (folder / "1" / "model.py").write_text(source)


def write_relay(repository, name, kind="Relay", config=""):
    write_python(repository, name, f"{RELAY}\nTritonPythonModel = {kind}\n", f"{SEEN} {config}")


def write_chain(repository, name, first, second):
    step = """step {{ model_name: "{}" model_version: -1
        input_map {{ key: "x" value: "{}" }} output_map {{ key: "y" value: "{}" }} }}"""
    steps = step.format(first, "x", "t") + step.format(second, "t", "y")
    write_model(repository, name, f'platform: "ensemble" {X} {Y} ensemble_scheduling {{ {steps} }}')


class BoundRelay:
    """What relay_model.py is, as bound functions."""

    def __init__(self, server, name, version):
        self.server, self.name, self.version = server, name, version

    def plain(self, requests):
        (request,) = requests
        if (call := self.next_call(request)) is None:
            return [self.arrive(request)]
        return [self.server.infer(**call)]

    async def awaiting(self, requests):
        (request,) = requests
        if (call := self.next_call(request)) is None:
            return [self.arrive(request)]
        return [await self.server.infer_async(**call)]

    async def blocking(self, requests):
        return self.plain(requests)

    def next_call(self, request):
        own, *rest = json.loads(request.parameters["route"])
        if "mark" in own:
            Path(own["mark"]).touch()
        if "after" in own:
            wait_until(Path(own["after"]).exists)
        if not rest:
            return None
        return {
            "name": rest[0]["model"],
            "inputs": {"x": request["x"] + 1},
            "parameters": {"route": json.dumps(rest)},
            **{key: rest[0].get(key) for key in ("version", "id", "outputs", "timeout")},
        }

    def arrive(self, request):
        (visit,) = json.loads(request.parameters["route"])
        if visit.get("do") == "raise":
            raise ValueError("out of luck")
        if visit.get("do") == "await_cancel":
            wait_until(request.is_cancelled)
            Path(visit["mark"] + ".cancelled").touch()
        outputs = sorted(request.requested_output_names)
        seen = json.dumps([self.name, self.version, request.id, outputs]).encode()
        return {"y": request["x"] + 1, "seen": np.array([seen], object)}


def bind_relay(server, name, *, version=1, method="plain", instances=1):
    server.bind(
        name,
        [getattr(BoundRelay(server, name, version), method) for _ in range(instances)],
        version=version,
        config=ingot.ModelConfig(batching=False),
        inputs=[ingot.TensorSpec("x", np.float32, (-1,))],
        outputs=[ingot.TensorSpec("y", np.float32, (-1,)), ingot.TensorSpec("seen", bytes, (1,))],
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write_relay(repository, "py")
    write_relay(repository, "py_other")
    write_relay(repository, "py_async", "AsyncRelay")
    write_relay(repository, "py_pair", config="instance_group { count: 2 kind: KIND_CPU }")
    write_relay(repository, "unready", "Unready")
    write_relay(repository, "counter", "Counter", DECOUPLED)
    write_relay(repository, "py_threaded", "ThreadedRelay", DECOUPLED)
    write_model(repository, "double", f"{X} {Y}", {1: DOUBLE})
    write_chain(repository, "double_then_py", "double", "py_other")
    write_chain(repository, "py_then_double", "py_other", "double")
    write_chain(repository, "never_ready", "double", "unready")
    server = ingot.Server(host="127.0.0.1", http_port=0, grpc_port=0, metrics_port=0)
    server.add_repository(repository)
    bind_relay(server, "bound")
    bind_relay(server, "bound_async", method="awaiting")
    bind_relay(server, "bound_blocking", method="blocking")
    bind_relay(server, "bound_pair", instances=2)
    bind_relay(server, "bound_other")
    bind_relay(server, "bound_other", version=2)
    with server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}") as connected:
        yield connected


def visit(model, **details):
    return {"model": model, **details}


def arguments(*route, x=ZERO):
    visits = [visit(stop) if isinstance(stop, str) else stop for stop in route]
    return {
        "model_name": visits[0]["model"],
        "inputs": GRPC.inputs(x=x),
        "parameters": {"route": json.dumps(visits, default=str)},
    }


def follow(client, *route, x=ZERO, client_timeout=120, **options):
    return client.infer(**arguments(*route, x=x), client_timeout=client_timeout, **options)


def outcome(client, *route, **options):
    """The first element of `y`, or the error's text."""
    try:
        return follow(client, *route, **options).as_numpy("y")[0]
    except InferenceServerException as error:
        return error.message()


def seen(client, *route, **options):
    return json.loads(follow(client, *route, **options).as_numpy("seen")[0])


@contextlib.contextmanager
def kept_busy(client, model, folder):
    with ThreadPoolExecutor() as pool:
        held = pool.submit(outcome, client, visit(model, mark=folder / "in", after=folder / "out"))
        try:
            wait_until((folder / "in").exists)
            yield
        finally:
            (folder / "out").touch()
        assert held.result() == 1


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("size", [0, 3, 300_000])
@pytest.mark.parametrize(
    ("callee", "function"),
    [
        ("py_other", lambda x: x + 1),
        ("bound_other", lambda x: x + 1),
        ("double", lambda x: x * 2),
        ("double_then_py", lambda x: x * 2 + 1),
        ("py_then_double", lambda x: (x + 1) * 2),
    ],
)
def test_every_kind_of_model_can_be_called(client, caller, size, callee, function):
    x = np.arange(size, dtype=np.float32)
    y = follow(client, caller, callee, x=x).as_numpy("y")
    np.testing.assert_array_equal(y, function(x + 1), strict=True)


@pytest.mark.parametrize("caller", CALLERS)
def test_a_call_carries_its_version_id_and_outputs(client, caller):
    both = ["seen", "y"]
    assert seen(client, caller, "bound_other", request_id="r") == ["bound_other", 2, "r", both]
    exact = visit("bound_other", version=1, id="own", outputs=["seen"])
    assert seen(client, caller, exact, request_id="r") == ["bound_other", 1, "own", ["seen"]]
    result = follow(client, caller, visit("py_other", outputs=["seen"]), request_id="r")
    assert json.loads(result.as_numpy("seen")[0]) == ["py_other", 1, "r", ["seen"]]
    assert result.as_numpy("y") is None


@pytest.mark.parametrize("caller", CALLERS)
def test_a_callee_may_return_no_output(client, caller):
    assert not follow(client, caller, visit("py_other", do="nothing")).get_response().outputs


def test_a_call_goes_through_the_callees_scheduler(client):
    def count():
        return (
            client.get_inference_statistics("double").model_stats[0].inference_stats.success.count
        )

    before = count()
    follow(client, "py", "double")
    assert count() == before + 1


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("callee", "code", "words"),
    [
        (visit("nobody"), "NOT_FOUND", "Model 'nobody' is not ready"),
        (visit("double", version=7), "NOT_FOUND", "version 7 is not found"),
        (visit("double", outputs=["z"]), "INVALID_ARG", "has no output 'z'"),
        (visit("counter"), "UNSUPPORTED", "decoupled"),
        (visit("py_other", do="refuse"), "INVALID_ARG", "not for me"),
        (visit("py_other", do="raise"), "INTERNAL", "out of luck"),
        (visit("bound_other", do="raise"), "INTERNAL", "out of luck"),
    ],
)
def test_a_failure_is_a_response_in_a_model_py_and_raises_elsewhere(
    client, caller, callee, code, words
):
    error = outcome(client, caller, callee)
    assert words in error
    is_python = caller.startswith("py")
    assert error.startswith(f"a response with {code}" if is_python else f"model '{caller}' raised")


@pytest.mark.parametrize("caller", PLAIN)
def test_a_callee_must_be_ready(client, caller):
    wait_until(lambda: not client.is_model_ready("unready"))
    assert not client.is_model_ready("never_ready")
    assert "Model 'unready' is not ready" in outcome(client, caller, "unready")
    assert "step 2 (model 'unready') is not ready" in outcome(client, caller, "never_ready")


@pytest.mark.parametrize("ensemble", ["double_then_py", "py_then_double"])
def test_an_ensemble_names_the_python_step_that_went_wrong(client, ensemble):
    left_out = outcome(client, visit(ensemble, do="nothing"))
    assert "(model 'py_other') did not return its output 'y'" in left_out
    retyped = outcome(client, visit(ensemble, do="retype"))
    assert "(model 'py_other') returned its output 'y' as INT8 [1], but declares it as" in retyped


@pytest.mark.parametrize("caller", ["py", "py_async"])
@pytest.mark.parametrize("size", [1, 20_000])
def test_a_stream_comes_in_order(client, caller, size):
    x = np.zeros(size, np.float32)
    y = follow(client, caller, visit("counter", count=50, take=99), x=x).as_numpy("y")
    np.testing.assert_array_equal(y, np.arange(2, 52).repeat(size))


def test_a_stream_may_end_in_an_error_or_come_from_a_plain_model(client):
    assert "ran dry" in outcome(client, "py", visit("counter", count=2, take=9, do="refuse"))
    assert outcome(client, "py", visit("double", take=9)) == 2


@pytest.mark.parametrize("caller", ["py", "py_async"])
def test_cancelling_a_stream_reaches_the_callee(client, caller, tmp_path):
    endless = visit("counter", count=3, take=2, do="await_cancel", mark=tmp_path / "callee")
    assert follow(client, caller, endless).as_numpy("y").tolist() == [2, 3]
    assert (tmp_path / "callee.cancelled").exists()


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize("callees", [("py_other", "bound_other"), ("bound_other", "py_other")])
def test_a_clients_cancellation_reaches_the_last_callee(client, caller, callees, tmp_path):
    last = visit(callees[1], do="await_cancel", mark=tmp_path / "last")
    request = client.async_infer(**arguments(caller, callees[0], last), callback=lambda **_: None)
    wait_until((tmp_path / "last").exists)
    assert not (tmp_path / "last.cancelled").exists()
    request.cancel()
    wait_until((tmp_path / "last.cancelled").exists)


def once_it_began(mark, attempt):
    """The result of `attempt(seconds)` for a time so long that the model at `mark` was reached."""
    for seconds in (0.1, 0.5, 2, 10, 50):
        result = attempt(seconds)
        if mark.exists():
            return result
    raise AssertionError("the model was never reached")


@pytest.mark.parametrize("caller", CALLERS)
def test_a_time_limit_ends_the_call_and_cancels_the_callee(client, caller, tmp_path):
    slow = visit("py_other", do="await_cancel", mark=tmp_path / "callee", after=tmp_path / "go")
    try:
        error = once_it_began(
            tmp_path / "callee", lambda limit: outcome(client, caller, {**slow, "timeout": limit})
        )
    finally:
        (tmp_path / "go").touch()
    assert "Request timeout expired" in error
    wait_until((tmp_path / "callee.cancelled").exists)


@pytest.mark.parametrize("caller", PLAIN)
def test_a_clients_deadline_frees_a_caller_whose_callee_is_busy(client, caller, tmp_path):
    route = visit(caller, mark=tmp_path / "caller"), visit("py_other", mark=tmp_path / "callee")
    with kept_busy(client, "py_other", tmp_path):
        once_it_began(
            tmp_path / "caller", lambda limit: outcome(client, *route, client_timeout=limit)
        )
        assert outcome(client, caller) == 1
    assert outcome(client, "py_other") == 1
    assert not (tmp_path / "callee").exists()


@pytest.mark.parametrize(
    "route",
    [
        "py -> py",
        "py_async -> py_async",
        "bound -> bound",
        "bound_blocking -> bound_blocking",
        "bound_blocking -> py -> bound_blocking",
        "py -> py_other -> py",
        "bound -> bound_other -> bound",
        "py -> bound -> py_async -> py",
        "bound -> py -> bound",
        "py -> bound_async -> py",
        "bound -> bound_async -> bound",
    ],
)
def test_a_cycle_is_an_error_that_names_it(client, route):
    models = route.split(" -> ")
    assert f"the cycle {route}," in outcome(client, *models)
    assert outcome(client, *models[:-1]) == len(models) - 1


def test_a_cycle_through_an_ensemble(client):
    error = outcome(client, "py_other", "double_then_py")
    assert "the cycle py_other -> double_then_py -> py_other," in error


def test_a_cycle_through_a_thread_of_a_decoupled_model(client):
    threaded = visit("py_threaded", take=1)
    assert "the cycle py -> py_threaded -> py," in outcome(client, "py", threaded, "py")
    assert outcome(client, "py", threaded, threaded) == 3


@pytest.mark.parametrize("model", ["py_pair", "bound_pair"])
def test_recursion_goes_as_deep_as_there_are_instances(client, model):
    assert outcome(client, model, model) == 2
    assert f"the cycle {model} -> {model}," in outcome(client, model, model, model)


def test_an_async_function_holds_no_instance(client):
    assert outcome(client, *["bound_async"] * 10) == 10


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("py", "py_other"),
        ("bound", "bound_other"),
        ("py", "bound"),
        ("py_pair", "py_pair"),
        ("bound_pair", "bound_pair"),
    ],
)
def test_of_two_requests_that_wait_for_each_other_one_fails(client, one, other, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(outcome, client, visit(one, mark=first, after=second), other),
            pool.submit(outcome, client, visit(other, mark=second, after=first), one),
        ]
        error, value = sorted((f.result() for f in futures), key=lambda result: result == 2)
    assert value == 2
    assert re.search(rf"the cycle ({one}|{other}) ->", error)


@pytest.mark.parametrize("model", ["py_pair", "bound_pair"])
def test_a_call_waits_for_an_instance_that_will_come_free(server, client, model, tmp_path):
    def waiting():
        with urllib.request.urlopen(f"http://127.0.0.1:{server.metrics_port}/metrics") as reply:
            return (
                f'pending_request_count{{model="{model}",version="1"}} 1' in reply.read().decode()
            )

    with ThreadPoolExecutor() as pool:
        with kept_busy(client, model, tmp_path):
            recursion = pool.submit(outcome, client, visit(model, mark=tmp_path / "began"), model)
            wait_until((tmp_path / "began").exists)
            wait_until(lambda: waiting() or recursion.done())
        assert recursion.result() == 2


HAMMER = """
import json, os
import numpy as np
import triton_python_backend_utils as pb_utils

KINDS = [("double", None), ("py", "refuse"), ("py", None), ("nobody", None)]

class TritonPythonModel:
    def initialize(self, args):
        self.family = pb_utils.MetricFamily(
            name="hammer_calls_total",
            description='Calls, "good" \\\\ bad\\nand more',
            kind=pb_utils.MetricFamily.COUNTER,
        )
        self.counts = [self.family.Metric(labels={"end": end}) for end in ("good", 'b"a\\\\d\\n')]

    def execute(self, requests):
        count = int(requests[0].inputs()[0].as_numpy()[0])
        failed = 0
        for number in range(count):
            model, action = KINDS[number % len(KINDS)]
            x = np.full(2**18, number, np.float32)
            response = pb_utils.InferenceRequest(
                model_name=model,
                inputs=[pb_utils.Tensor("x", x)],
                requested_output_names=["y"],
                parameters={"route": json.dumps([{"do": action}])},
                timeout=600_000_000,
            ).exec()
            failed += response.has_error()
            if not response.has_error():
                y = response.output_tensors()[0].as_numpy()
                assert y[0] == y[-1] == (2 * number if model == "double" else number + 1)
        self.counts[0].increment(count - failed)
        self.counts[1].increment(failed)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", np.float32([failed]))])]
"""


def resident_megabytes(process):
    """Of the process and all its descendants, by process id."""
    status = Path(f"/proc/{process}/status").read_text()
    sizes = {process: int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024}
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        for child in children.read_text().split():
            sizes |= resident_megabytes(int(child))
    return sizes


@pytest.fixture(scope="module")
def hammered(tmp_path_factory):
    """`ingot serve`, so that the memory is the server's alone."""
    repository = tmp_path_factory.mktemp("hammered")
    write_python(repository, "hammer", HAMMER)
    write_relay(repository, "py")
    write_model(repository, "double", f"{X} {Y}", {1: DOUBLE})
    with serving.serve("--model-repository", repository, "--host", "127.0.0.1") as server:
        yield server


def hammer(server, count):
    """Returns how many of the calls failed."""
    with GRPC.connect(server) as client:
        return outcome(client, "hammer", x=np.float32([count]), client_timeout=600)


def test_memory_stays_flat_over_5000_calls_of_a_megabyte(hammered):
    assert hammer(hammered, 100) == 50
    before = resident_megabytes(hammered.process.pid)
    assert hammer(hammered, 5000) == 2500
    after = resident_megabytes(hammered.process.pid)
    assert len(after) >= 3
    # To keep the tensors of any one kind of call would take 1,250 MB.
    assert max(after[process] - before[process] for process in after) < 64


def test_promtool_accepts_a_models_metrics(hammered):
    hammer(hammered, 4)
    with urllib.request.urlopen(hammered.metrics_url) as reply:
        text = reply.read().decode()
    assert '# HELP hammer_calls_total Calls, "good" \\\\ bad\\nand more\n' in text
    assert 'hammer_calls_total{end="b\\"a\\\\d\\n"} ' in text
    promtool = [Path(sys.executable).with_name("promtool"), "check", "metrics"]
    checked = subprocess.run(promtool, input=text, capture_output=True, encoding="utf-8")
    # It parses, with faults of style only in Triton's own names.
    assert checked.returncode == 3
    assert all(line.startswith("nv_") for line in checked.stderr.splitlines())
