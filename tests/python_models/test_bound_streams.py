"""Bound functions that are decoupled."""

import asyncio
import contextlib
import http.client
import json
import threading

import grpc
import numpy as np
import pytest
from bound_functions import PATIENCE, GrpcStream, bind, full_batches, row, running_server
from tritonclient.grpc import service_pb2, service_pb2_grpc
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


class Flood:
    """Yields 40 results of half a MiB, which is more than the backlog and the sockets hold."""

    STEPS = 40

    def __init__(self, server, monkeypatch):
        self.begin, self.waiting, self.closed = (threading.Event() for _ in range(3))
        sleep = asyncio.sleep

        async def noted_sleep(seconds):
            if seconds > 0:
                self.waiting.set()
            await sleep(seconds)

        monkeypatch.setattr(asyncio, "sleep", noted_sleep)
        self.name = bind(
            server,
            self.steps,
            outputs=[ingot.TensorSpec("y", bytes, (-1, 1))],
            decoupled=True,
            batcher=None,
        )

    def steps(self, requests):
        try:
            assert self.begin.wait(PATIENCE)
            for n in range(self.STEPS):
                yield [{"y": np.array([[str(n).ljust(1 << 19)]], object)}]
        finally:
            self.closed.set()

    def wait_until_held_up(self):
        self.begin.set()
        assert self.waiting.wait(PATIENCE)


def read_in_process(server, flood):
    results = server.infer_stream(flood.name, {"x": row(0)})
    flood.wait_until_held_up()
    return [result["y"].item() for result in results]


def read_by_grpc(server, flood):
    message = service_pb2.ModelInferRequest(model_name=flood.name, raw_input_contents=[bytes(4)])
    message.inputs.add(name="x", datatype="FP32", shape=[1, 1])
    address, fixed_window = f"127.0.0.1:{server.grpc_port}", [("grpc.http2.bdp_probe", 0)]
    with grpc.insecure_channel(address, fixed_window) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        replies = stub.ModelStreamInfer(iter([message]), timeout=PATIENCE)
        flood.wait_until_held_up()
        return [reply.infer_response.raw_output_contents[0][4:] for reply in replies]


def read_by_http(server, flood):
    client = http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=PATIENCE)
    with contextlib.closing(client):
        client.request("POST", f"/v2/models/{flood.name}/generate_stream", '{"x": 0}')
        flood.wait_until_held_up()
        events = client.getresponse().read().split(b"data: ")[1:]
        return [json.loads(event)["y"] for event in events]


@pytest.mark.parametrize("read", [read_in_process, read_by_grpc, read_by_http])
def test_a_generator_waits_for_a_slow_reader(server, monkeypatch, read):
    assert list(map(int, read(server, Flood(server, monkeypatch)))) == list(range(Flood.STEPS))


def test_a_generator_that_waits_can_be_cancelled(server, monkeypatch):
    flood = Flood(server, monkeypatch)
    unread = server.infer_stream(flood.name, {"x": row(0)})
    flood.wait_until_held_up()
    assert not flood.closed.is_set()
    unread.cancel()
    assert flood.closed.wait(PATIENCE)


def test_a_reader_that_stalls_does_not_hold_up_its_batch(server, bind_stream):
    begin = threading.Event()

    def flood(requests):
        assert begin.wait(PATIENCE)
        for _ in range(20):
            yield [{"y": np.zeros((1, 1 << 18), np.float32)}] * 2

    name = bind_stream(flood, **full_batches(2))
    stalled, reading = (server.infer_stream(name, {"x": row(n)}) for n in range(2))
    begin.set()
    assert sum(1 for _ in reading) == 20
    with pytest.raises(ingot.Error, match="raise max_stream_backlog"):
        list(stalled)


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
