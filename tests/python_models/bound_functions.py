"""What the tests of bound functions share."""

import asyncio
import contextlib
import itertools
import queue
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc

import ingot
from triton_clients import Protocol

PATIENCE = 120
"""Seconds to wait for what must happen."""

_numbers = itertools.count()


@contextlib.contextmanager
def running_server(**flags):
    with ingot.Server(
        http_address="127.0.0.1",
        grpc_address="127.0.0.1",
        http_port=0,
        grpc_port=0,
        allow_metrics=False,
        **flags,
    ) as server:
        yield server


def connect(protocol, server):
    urls = {"url": f"127.0.0.1:{server.http_port}", "grpc_url": f"127.0.0.1:{server.grpc_port}"}
    return protocol.connect(types.SimpleNamespace(**urls))


def bind(server, function, dtype=np.float32, strict=False, inputs=None, outputs=None, **config):
    """Serves a model from `x` to `y` under a new name, which it returns."""
    name = f"model{next(_numbers)}"
    server.bind(
        name,
        function,
        inputs=inputs or [ingot.TensorSpec("x", dtype, (-1, -1))],
        outputs=outputs or [ingot.TensorSpec("y", dtype, (-1, -1))],
        config=ingot.ModelConfig(**config),
        strict=strict,
    )
    return name


def full_batches(size):
    """Keywords for `bind`, so that a batch waits until it has `size` rows."""
    batcher = ingot.DynamicBatcher(max_queue_delay_microseconds=PATIENCE * 10**6)
    return {"max_batch_size": size, "batcher": batcher}


def row(*values):
    return np.array([values], np.float32)


def infer_y(protocol, server, name, x, **options):
    """With a client of its own, so from any thread."""
    with connect(protocol, server) as client:
        return client.infer(name, protocol.inputs(x=x), **options).as_numpy("y")


def at_once(function, arguments):
    """Each result, or the exception in its place."""
    with ThreadPoolExecutor(len(arguments)) as pool:
        futures = [pool.submit(function, argument) for argument in arguments]
        return [future.exception(PATIENCE) or future.result() for future in futures]


def echo(requests):
    return [{"y": request["x"]} for request in requests]


def scale(requests, factor=2):
    return [{"y": request["x"] * factor} for request in requests]


async def scale_later(requests, factor=2):
    await asyncio.sleep(0)
    return scale(requests, factor)


class GrpcStream:
    """One gRPC stream of tritonclient's, with its responses sorted by request."""

    def __init__(self, server):
        self._protocol = Protocol("grpc")
        self._client = connect(self._protocol, server)
        self._responses = {}
        self._client.start_stream(self._receive)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cancel()
        self._client.close()

    def _receive(self, result, error):
        # tritonclient drops the ID of a response that is an error.
        for id in self._responses if error else [result.get_response().id]:
            self._responses[id].put(error or result)

    def send(self, name, x, id="only"):
        self._responses[id] = queue.SimpleQueue()
        self._client.async_stream_infer(
            name, self._protocol.inputs(x=x), request_id=id, enable_empty_final_response=True
        )

    def results(self, id="only"):
        """Each `y`, up to the final flag, which must carry no data."""
        while True:
            result = self._responses[id].get(timeout=PATIENCE)
            if isinstance(result, tritonclient.grpc.InferenceServerException):
                raise result
            if result.get_response().parameters["triton_final_response"].bool_param:
                if result.get_response().outputs:
                    pytest.fail("the final flag came with data")
                return
            yield result.as_numpy("y")

    def cancel(self):
        self._client.stop_stream(cancel_requests=True)
