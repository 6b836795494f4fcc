"""How a bound function is called, fails and stops, seen through tritonclient."""

import asyncio
import contextvars
import copy
import functools
import gc
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bound_functions import (
    PATIENCE,
    at_once,
    bind,
    connect,
    echo,
    full_batches,
    infer_y,
    row,
    running_server,
    scale,
    scale_later,
)
from tritonclient.utils import InferenceServerException

import ingot
from ingot.pytriton.triton import _with_pytriton_requests
from triton_clients import wait_until


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


@pytest.fixture
def infer(protocol, server):
    return functools.partial(infer_y, protocol, server)


def yield_scaled(requests):
    yield scale(requests)


async def yield_scaled_later(requests):
    yield await scale_later(requests)


async def return_generator(requests):
    return yield_scaled(requests)


class Scaler:
    def __call__(self, requests):
        return scale(requests)

    async def method(self, requests):
        return scale(requests)


class AsyncScaler:
    async def __call__(self, requests):
        return scale(requests)


KINDS = {
    "function": scale,
    "async": scale_later,
    "generator": yield_scaled,
    "async generator": yield_scaled_later,
    "object": Scaler(),
    "async object": AsyncScaler(),
    "async method": Scaler().method,
    "partial": functools.partial(scale, factor=2),
    "async partial": functools.partial(scale_later, factor=2),
    "wrapped async": lambda requests: scale_later(requests),
    "wrapped generator": lambda requests: yield_scaled(requests),
    "wrapped async generator": lambda requests: yield_scaled_later(requests),
    "async that returns a generator": return_generator,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_callable_answers(server, infer, kind):
    name = bind(server, KINDS[kind])
    for value in range(3):
        assert infer(name, row(value, 5)).tolist() == [[2 * value, 10]]


@pytest.mark.parametrize("function", [3, [], [scale, "text"]])
def test_what_is_not_callable_is_refused(server, function):
    with pytest.raises(ingot.Error, match="function"):
        bind(server, function)


@pytest.mark.parametrize(("count", "complaint"), [(0, "must yield once"), (2, "yielded twice")])
def test_a_generator_that_is_not_decoupled_must_yield_once(server, infer, count, complaint):
    name = bind(server, lambda requests: (scale(requests) for _ in range(count)))
    with pytest.raises(InferenceServerException, match=complaint):
        infer(name, row(1))


def test_instances_run_at_once_each_on_its_own_thread(server, infer):
    barrier = threading.Barrier(3, timeout=PATIENCE)
    local = threading.local()

    def instance(number, requests):
        barrier.wait()
        local.calls = getattr(local, "calls", 0) + 1
        return [{"y": row(number, local.calls)}]

    name = bind(server, [functools.partial(instance, n) for n in range(3)], batcher=None)
    for call in (1, 2):
        results = at_once(lambda _: infer(name, row(0)).tolist(), range(3))
        assert sorted(results) == [[[n, call]] for n in range(3)]


@pytest.mark.parametrize("generator", [False, True])
def test_a_plain_function_never_runs_twice_at_once(server, generator):
    lock = threading.Lock()

    def steps(requests):
        assert lock.acquire(blocking=False)
        threading.Event().wait(0.001)
        yield echo(requests)
        lock.release()

    def plain(requests):
        (results,) = steps(requests)
        return results

    name = bind(server, steps if generator else plain, batcher=None)
    results = at_once(lambda n: server.infer(name, {"x": row(n)})["y"].item(), range(32))
    assert results == list(range(32))


def test_async_calls_overlap_on_one_loop(server, infer):
    arrived = []
    all_here = asyncio.Event()

    async def meet(requests):
        arrived.append(asyncio.get_running_loop())
        if len(arrived) == 8:
            all_here.set()
        await asyncio.wait_for(all_here.wait(), PATIENCE)
        return echo(requests)

    name = bind(server, meet, batcher=None)
    assert at_once(lambda n: infer(name, row(n)).item(), range(8)) == list(range(8))
    assert len(set(arrived)) == 1


def test_async_calls_take_turns_under_pytriton(server):
    inside = []

    async def function(requests):
        inside.append(requests)
        await asyncio.sleep(0.01)
        return echo(inside.pop()) if len(inside) == 1 else None

    name = bind(server, _with_pytriton_requests(function), batcher=None)
    assert at_once(lambda n: server.infer(name, {"x": row(n)})["y"].item(), range(8)) == [*range(8)]


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: lambda r: iter([f(r)])], ids=["thread", "loop"]
)
def test_a_context_variable_does_not_reach_the_next_call(server, wrap):
    tenant = contextvars.ContextVar("tenant", default=-1)

    def function(requests):
        before = tenant.get()
        tenant.set(requests[0]["x"].item())
        return [{"y": row(before)}]

    name = bind(server, wrap(function))
    assert [server.infer(name, {"x": row(n)})["y"].item() for n in range(3)] == [-1] * 3


def test_a_request_tells_what_the_client_sent(server, protocol):
    seen, copies = [], []

    def function(requests):
        seen.extend(requests)
        copies[:] = copy.deepcopy(requests[0]), pickle.loads(pickle.dumps(requests[0]))
        return [{"y": row(1), "z": row(2)}]

    specs = {name: ingot.TensorSpec(name, np.float32, (-1, 1), name == "w") for name in "xwyz"}
    name = bind(server, function, inputs=[specs["x"], specs["w"]], outputs=[specs["y"], specs["z"]])
    parameters = {"text": "é", "number": -3, "flag": True}
    with connect(protocol, server) as client:
        client.infer(name, protocol.inputs(x=row(1)))
        result = client.infer(
            name,
            protocol.inputs(x=row(1), w=row(7)),
            outputs=[protocol.module.InferRequestedOutput("z")],
            request_id="mine",
            parameters=parameters,
            sequence_id=9,
            sequence_start=True,
        )
    assert result.as_numpy("y") is None
    assert result.as_numpy("z").item() == 2

    bare, full = seen
    assert isinstance(bare, ingot.Request)
    assert (list(bare), bare.id, bare.parameters) == (["x"], "", {})
    assert bare.requested_output_names == ["y", "z"]
    assert (full["w"].item(), full.id, full.requested_output_names) == (7, "mine", ["z"])
    sequence = {"sequence_id": 9, "sequence_start": True, "sequence_end": False}
    assert full.parameters == parameters | sequence
    assert [(other["w"].item(), other.id) for other in copies] == [(7, "mine")] * 2
    assert not copies[1].is_cancelled()


def test_parameters_keep_their_types_in_process(server):
    seen = []
    name = bind(server, lambda requests: seen.append(requests[0].parameters) or echo(requests))
    given = {"a": np.bool_(True), "b": np.int8(-1), "c": 2**64 - 1, "d": np.float32(0.5), "e": "\0"}
    server.infer(name, {"x": row(1)}, parameters=given)
    assert seen == [given]
    assert [type(value) for value in seen[0].values()] == [bool, int, int, float, str]
    for bad in ({"a": None}, {"a": 2**64}, {1: 1}, {"a": "\ud800"}, [1]):
        with pytest.raises(ingot.InvalidArgument, match="parameter"):
            server.infer(name, {"x": row(1)}, parameters=bad)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    "kind",
    [ValueError, SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError, Unprintable],
)
def test_an_exception_fails_the_batch_and_no_more(server, infer, kind, asynchronous):
    def moody(requests):
        if any(request["x"].item() == 1 for request in requests):
            raise kind("no \ud800 way")
        return echo(requests)

    async def moody_later(requests):
        return moody(requests)

    name = bind(server, moody_later if asynchronous else moody, **full_batches(2))
    for error in at_once(lambda n: infer(name, row(n)), [0, 1]):
        assert f"model '{name}' raised {kind.__name__}" in error.message()
        assert "in moody\n" in error.message()
    assert at_once(lambda n: infer(name, row(n)).item(), [2, 3]) == [2, 3]


def test_a_task_that_exits_does_not_end_the_loop(server):
    async def function(requests):
        asyncio.get_running_loop().call_soon(sys.exit)
        return await scale_later(requests)

    name = bind(server, function)
    assert [server.infer(name, {"x": row(n)})["y"].item() for n in range(2)] == [0, 2]


def test_an_ingot_error_keeps_its_code(server, protocol, infer):
    def function(requests):
        raise ingot.Error("try later", "unavailable")

    with pytest.raises(InferenceServerException, match="try later") as raised:
        infer(bind(server, function), row(0))
    assert raised.value.status() == {"http": "503", "grpc": "StatusCode.UNAVAILABLE"}[protocol.name]


def test_an_unrecoverable_error_stops_the_server():
    def function(requests):
        raise ingot.UnrecoverableError("the device is gone")

    with running_server() as server:
        with pytest.raises(ingot.Error, match="the device is gone"):
            server.infer(bind(server, function), {"x": row(0)})
        wait_until(lambda: not server.is_alive())


@pytest.mark.parametrize("function", [scale, scale_later])
def test_executions_are_counted(server, protocol, infer, function):
    name = bind(server, function, **full_batches(3))
    at_once(lambda n: infer(name, row(n)), range(3))
    with connect(protocol, server) as client:
        (figures,) = client.get_inference_statistics(name, **protocol.as_json)["model_stats"]
    assert (int(figures["execution_count"]), int(figures["inference_count"])) == (1, 3)
    assert int(figures["inference_stats"]["compute_infer"]["ns"]) > 0


@pytest.mark.parametrize("decoupled", [False, True])
@pytest.mark.parametrize("kind", ["function", "async", "generator"])
def test_warm_up_runs_on_each_instance_before_bind_returns(server, kind, decoupled):
    seen = []

    def instance(number, requests):
        seen.append((number, sum(len(request["x"]) for request in requests)))
        return KINDS[kind](requests)

    sample = ingot.ModelWarmup("zeros", 2, {"x": ingot.WarmupInput(np.float32, (3,), True)}, 2)
    instances = [functools.partial(instance, n) for n in range(2)]
    bind(server, instances, model_warmup=[sample], decoupled=decoupled)
    assert sorted(seen) == [(0, 2), (0, 2), (1, 2), (1, 2)]


@pytest.mark.parametrize("kind", ["function", "async", "generator"])
def test_nothing_is_kept_once_the_server_is_idle(server, infer, kind):
    buffer = np.zeros((1, 1 << 14), np.float32)
    watched = []

    def function(requests):
        watched.extend(map(weakref.ref, [requests[0], requests[0]["x"]]))
        if requests[0]["x"].item() % 2:
            raise ingot.InvalidArgument("odd")
        return [{"y": buffer}]

    async def later(requests):
        return function(requests)

    served = {"function": function, "async": later, "generator": lambda r: iter([function(r)])}
    name = bind(server, served[kind], batcher=None)
    x = row(0)
    counts = sys.getrefcount(buffer), sys.getrefcount(x)
    at_once(lambda n: infer(name, row(n)), range(8))
    server.infer(name, {"x": x})
    assert len(watched) == 18

    def all_released():
        gc.collect()
        alive = any(reference() is not None for reference in watched)
        return not alive and (sys.getrefcount(buffer), sys.getrefcount(x)) == counts

    wait_until(all_released)


def test_a_background_task_does_not_inherit_a_finished_call(server):
    callee = bind(server, scale)
    entered, go, outcome = threading.Event(), threading.Event(), []

    def background():
        entered.set()
        go.wait(PATIENCE)
        outcome.append(server.infer(callee, {"x": row(4)})["y"].item())

    def function(requests):
        if not entered.is_set():
            threading.Thread(target=contextvars.copy_context().run, args=[background]).start()
            wait_until(requests[0].is_cancelled)
        return echo(requests)

    name = bind(server, function, batcher=None)
    cancelled = server.infer_stream(name, {"x": row(1)})
    assert entered.wait(PATIENCE)
    cancelled.cancel()
    server.infer(name, {"x": row(1)})
    go.set()
    assert wait_until(lambda: outcome) == [8]


@pytest.mark.parametrize("kind", ["function", "generator", "async"])
def test_a_blocking_call_to_its_own_model_is_an_error(server, kind):
    def function(requests):
        return [server.infer(name, requests[0])]

    def generator(requests):
        yield function(requests)

    async def later(requests):
        return function(requests)

    name = bind(server, {"function": function, "generator": generator, "async": later}[kind])
    with pytest.raises(ingot.Error, match=f"{name} -> {name}"):
        server.infer(name, {"x": row(1)}, timeout=PATIENCE)


def test_an_async_function_may_await_its_own_model(server):
    async def factorial(requests):
        n = requests[0]["x"]
        if n.item() == 0:
            return [{"y": row(1)}]
        return [{"y": n * (await server.infer_async(name, {"x": n - 1}))["y"]}]

    name = bind(server, factorial, batcher=None)
    assert server.infer(name, {"x": row(5)}, timeout=PATIENCE)["y"].item() == 120


def test_calls_under_way_are_bounded(server):
    depths = []

    async def bottomless(requests):
        depths.append(requests[0]["x"].item())
        try:
            return [await server.infer_async(name, {"x": requests[0]["x"] + 1})]
        except ingot.Error as error:
            assert "cycle" in str(error)
            return echo(requests)

    name = bind(server, bottomless, batcher=None)
    assert server.infer(name, {"x": row(1)}, timeout=PATIENCE)["y"].item() == 1024 == len(depths)


@pytest.mark.parametrize("kind", ["function", "generator", "async"])
def test_stopping_fails_a_call_that_never_returns(kind):
    entered, release = threading.Event(), threading.Event()

    def stuck(requests):
        entered.set()
        release.wait()
        return echo(requests)

    def generator(requests):
        yield stuck(requests)

    async def later(requests):
        entered.set()
        await asyncio.Event().wait()

    function = {"function": stuck, "generator": generator, "async": later}[kind]
    try:
        with running_server(exit_timeout_secs=0) as server, ThreadPoolExecutor() as pool:
            answer = pool.submit(server.infer, bind(server, function), {"x": row(1)})
            assert entered.wait(PATIENCE)
            server.stop()
            assert answer.exception(PATIENCE).code in {"unavailable", "cancelled"}
    finally:
        release.set()


def test_stopping_cancels_the_tasks_that_are_left_and_ends_the_loop():
    tasks, threads = [], []

    async def function(requests):
        tasks.append(asyncio.create_task(asyncio.Event().wait()))
        threads.append(threading.current_thread())
        return echo(requests)

    with running_server() as server:
        server.infer(bind(server, function), {"x": row(1)})
    threads[0].join(PATIENCE)
    assert not threads[0].is_alive()
    assert tasks[0].cancelled()


EXIT_WHILE_BUSY = """
import threading
import numpy as np
import ingot

entered = threading.Barrier(3)

def spin(requests):
    entered.wait()
    while True:
        np.ones(1 << 16).sum()

def stream(requests):
    entered.wait()
    while True:
        yield [{"y": np.ones((1, 1 << 14), np.float32)}]

server = ingot.Server(allow_http=False, grpc_address="127.0.0.1", grpc_port=0,
                      allow_metrics=False, exit_timeout_secs=0)
server.start()
x, y = ([ingot.TensorSpec(name, np.float32, (-1, -1))] for name in "xy")
for function in (spin, stream):
    config = ingot.ModelConfig(decoupled=True)
    server.bind(function.__name__, function, inputs=x, outputs=y, config=config)
    results = server.infer_stream(function.__name__, {"x": np.ones((1, 1), np.float32)})
    threading.Thread(target=lambda results=results: [0 for _ in results], daemon=True).start()
entered.wait()
"""


def test_the_interpreter_exits_while_functions_run():
    done = subprocess.run(
        [sys.executable, "-c", EXIT_WHILE_BUSY], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
