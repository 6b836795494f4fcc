"""Bound functions that are decoupled."""

import asyncio
import itertools
import threading

import numpy as np
import pytest
from bound_functions import PATIENCE, GrpcStream, bind, full_batches, row, running_server
from tritonclient.utils import InferenceServerException

import ingot


@pytest.fixture(scope="module")
def server():
    with running_server(max_stream_backlog=8 << 20) as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def bind_stream(request, server):
    """Binds a generator function as it is, or as an async one."""

    def bind_stream(generator, **config):
        async def later(requests):
            steps = generator(requests)
            try:
                for step in steps:
                    yield step
            finally:
                steps.close()

        function = later if request.param == "async" else generator
        return bind(server, function, decoupled=True, **{"batcher": None} | config)

    return bind_stream


def values(results):
    return [(y["y"] if isinstance(y, dict) else y).item() for y in results]


def test_64_streams_share_one_instance_and_each_is_in_order(server, bind_stream):
    begun = set()
    buffer = np.empty((1, 2), np.float32)

    def count(requests):
        stream = requests[0]["x"].item()
        begun.add(stream)
        while len(begun) < 64:
            yield [None]
        for n in range(50):
            buffer[0] = stream, n
            yield [{"y": buffer}]

    name = bind_stream(count)
    with GrpcStream(server) as stream:
        for i in range(64):
            stream.send(name, row(i), id=str(i))
        for i in range(64):
            assert [y[0].tolist() for y in stream.results(str(i))] == [[i, n] for n in range(50)]


def test_a_step_may_skip_requests(server, bind_stream):
    def count(requests):
        limits = [int(request["x"].item()) for request in requests]
        for n in range(max(limits)):
            yield [{"y": row(n)} if n < limit else [None, {}][n % 2] for limit in limits]

    name = bind_stream(count, **full_batches(3))
    with GrpcStream(server) as stream:
        for limit in (0, 2, 5):
            stream.send(name, row(limit), id=str(limit))
        for limit in (0, 2, 5):
            assert values(stream.results(str(limit))) == list(range(limit))


def test_a_list_is_one_step(server):
    name = bind(server, lambda requests: [{"y": requests[0]["x"]}], decoupled=True)
    with GrpcStream(server) as stream:
        stream.send(name, row(3))
        assert values(stream.results()) == [3]


def test_an_exception_comes_after_the_steps_before_it(server, bind_stream):
    def broken(requests):
        yield [{"y": row(1)}]
        raise KeyError("token")

    with GrpcStream(server) as stream:
        stream.send(bind_stream(broken), row(0))
        results = stream.results()
        assert next(results).item() == 1
        with pytest.raises(InferenceServerException, match=r"(?s)KeyError: 'token'.*in broken"):
            next(results)


def test_a_bad_entry_ends_only_its_stream(server, bind_stream):
    def count(requests):
        for n in range(3):
            yield [{"y": "bad" if n == request["x"].item() else row(n)} for request in requests]

    name = bind_stream(count, **full_batches(2))
    bad, good = (server.infer_stream(name, {"x": row(n)}) for n in (1, 9))
    assert values(good) == [0, 1, 2]
    assert next(bad)["y"].item() == 0
    with pytest.raises(ingot.Error, match="'y' is a str"):
        next(bad)


def test_a_cancelled_stream_is_closed(server, bind_stream):
    closed = threading.Event()

    def endless(requests):
        try:
            yield [{"y": row(0)}]
            while True:
                yield [None]
        except GeneratorExit:
            assert requests[0].is_cancelled()
            closed.set()
            raise

    with GrpcStream(server) as stream:
        stream.send(bind_stream(endless), row(0))
        next(stream.results())
        stream.cancel()
        assert closed.wait(PATIENCE)


def test_cancelling_wakes_a_stream_that_awaits_and_lets_it_clean_up(server):
    waiting, cleaned = threading.Event(), threading.Event()

    async def silent(requests):
        try:
            waiting.set()
            await asyncio.Event().wait()
            yield
        except asyncio.CancelledError:
            await asyncio.sleep(0.01)
            cleaned.set()
            raise

    with GrpcStream(server) as stream:
        stream.send(bind(server, silent, decoupled=True), row(0))
        assert waiting.wait(PATIENCE)
        stream.cancel()
        assert cleaned.wait(PATIENCE)


def test_a_batch_goes_on_while_any_request_is_wanted(server, bind_stream):
    def count(requests):
        yield [{"y": row(0)}] * 2
        while not any(request.is_cancelled() for request in requests):
            yield [None] * 2
        for n in (1, 2):
            yield [{"y": row(n)}] * 2

    name = bind_stream(count, **full_batches(2))
    leaving, staying = (server.infer_stream(name, {"x": row(n)}) for n in range(2))
    next(leaving)
    leaving.cancel()
    assert values(staying) == [0, 1, 2]


def test_a_generator_is_stopped_when_nobody_reads(server, bind_stream):
    steps, closed = itertools.count(), threading.Event()

    def flood(requests):
        try:
            for _ in steps:
                yield [{"y": np.zeros((1, 1 << 18), np.float32)}]
        finally:
            closed.set()

    unread = server.infer_stream(bind_stream(flood), {"x": row(0)})
    assert closed.wait(PATIENCE)
    assert next(steps) < 16
    with pytest.raises(ingot.Error, match="max_stream_backlog"):
        list(unread)


def test_a_generator_may_call_another_model_but_not_its_own(server, bind_stream):
    double = bind(server, lambda requests: [{"y": r["x"] * 2} for r in requests])

    def generator(requests):
        yield [server.infer(double, requests[0])]
        yield list(server.infer_stream(name, requests[0]))

    name = bind_stream(generator)
    results = server.infer_stream(name, {"x": row(4)}, timeout=PATIENCE)
    assert next(results)["y"].item() == 8
    with pytest.raises(ingot.Error, match=f"{name} -> {name}"):
        next(results)
