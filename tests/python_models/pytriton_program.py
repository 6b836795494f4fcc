"""A program written for PyTriton, which serves many tiny models. It runs on PyTriton 0.7 too."""

import asyncio
import functools
import json
import logging
import threading

import numpy as np
from pytriton import decorators
from pytriton.decorators import batch, sample
from pytriton.model_config import DynamicBatcher, ModelConfig, QueuePolicy, Tensor
from pytriton.model_config.common import ModelWarmup, WarmupInput
from pytriton.proxy.types import Request
from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

logging.basicConfig(level=logging.INFO)
gates = {}


def gate(number):
    return gates.setdefault(float(number), threading.Event())


def floats(name=None, **options):
    return Tensor(name=name, dtype=np.float32, shape=(-1,), **options)


def text(name):
    return Tensor(name=name, dtype=bytes, shape=(1,))


def as_json(value):
    return np.array([json.dumps(value).encode()], dtype=object)


@batch
def add_sub(**inputs):
    a, b = inputs.values()
    return [a + b, a - b]


@decorators.fill_optionals(scale=np.array([2], np.float32))
@batch
@decorators.group_by_values("scale")
@decorators.first_value("scale")
def scale(x, scale):
    return {"y": x * float(scale)}


@batch
def echo(words):
    return {"same": words}


@sample
def total(x):
    return {"sum": x.sum(keepdims=True)}


async def parameters(requests):
    await asyncio.sleep(0)
    responses = []
    for request in requests:
        assert isinstance(request, Request)
        with request.traced_span("work"):
            responses.append({"seen": as_json(request.parameters)})
    return responses


class InPlace:
    calls = 0

    @batch
    def __call__(self, x):
        x += 1
        self.calls += 1
        return {"y": x, "calls": np.full((len(x), 1), self.calls, np.float32)}


class Pair:
    @batch
    def double(self, x):
        return [x * 2]

    @batch
    def triple(self, x):
        return [x * 3]


def names_its_outputs(function):
    @functools.wraps(function)
    def wrapper(requests):
        return [decorators.convert_output(function(request), wrapper) for request in requests]

    return wrapper


@names_its_outputs
def negate(request):
    return (-request["x"],)


@decorators.triton_context
def describe(requests, triton_context):
    config = triton_context.model_configs[describe]
    assert config == decorators.get_model_config(describe, None)
    facts = {
        "name": config.model_name,
        "version": config.model_version,
        "max_batch_size": config.max_batch_size,
        "preferred": config.batcher.preferred_batch_size,
        "inputs": [(s.name, s.shape, s.dtype.__name__, s.optional) for s in config.inputs],
        "instances": {kind.value: count for kind, count in config.instance_group.items()},
        "other": triton_context.model_configs[add_sub].model_name,
    }
    return [{"facts": as_json(facts)[np.newaxis]} for _ in requests]


@batch
def half_answered(x):
    return {"y": x}


def fail(requests):
    raise ValueError("no luck")


@batch
def hold(x):
    """Answers once "release" has been sent the same number."""
    for number in x.flat:
        gate(number).wait(60)
    return {"y": x}


@batch
def release(x):
    for number in x.flat:
        gate(number).set()
    return {"y": x}


@batch
def count(x):
    """Counts up to x. After one response, a negative x fails and a fraction holds."""
    yield {"y": x * 0}
    if x[0, 0] < 0:
        raise ValueError("below zero")
    if x[0, 0] % 1:
        gate(x[0, 0]).wait(60)
    for step in range(1, int(x[0, 0])):
        yield {"y": x * 0 + step}


triton = Triton(
    config=TritonConfig(http_header_forward_pattern="x-.*", grpc_header_forward_pattern="x-.*"),
    security_config=TritonSecurityConfig(access_token="sesame"),
)
x, y = [floats("x")], [floats("y")]
unbatched = ModelConfig(batching=False)
pair = Pair()
warmup = ModelWarmup("zeros", 2, {"x": WarmupInput(np.float32, (3,), zero_data=True)}, 2)
batcher = DynamicBatcher(
    preferred_batch_size=[2], default_queue_policy=QueuePolicy(max_queue_size=9)
)

triton.bind("add_sub", add_sub, [floats(), floats()], [floats(), floats()], strict=True)
triton.bind("scale", scale, [*x, floats("scale", optional=True)], y)
triton.bind("echo", echo, [text("words")], [text("same")], strict=True)
triton.bind("total", total, x, [floats("sum")], config=unbatched)
triton.bind("parameters", parameters, x, [text("seen")], config=unbatched)
triton.bind(
    "in_place", InPlace(), x, [*y, floats("calls")], config=ModelConfig(model_warmup=[warmup])
)
triton.bind("double", pair.double, x, [floats("twice")])
triton.bind("triple", pair.triple, x, [floats("thrice")])
triton.bind("negate", negate, x, [floats("minus")])
triton.bind(
    model_name="describe",
    infer_func=[describe, describe],
    inputs=[Tensor((2, -1), np.dtype("int32")), Tensor((1,), np.bytes_, "note", optional=True)],
    outputs=[text("facts")],
    model_version=3,
    config=ModelConfig(max_batch_size=8, batcher=batcher),
)
triton.bind("half_answered", half_answered, x, [*y, floats("z")])
triton.bind("fail", fail, x, y)
triton.bind("hold", hold, x, y)
triton.bind("release", release, x, y)
triton.bind("count", count, x, y, config=ModelConfig(decoupled=True))
triton.serve()
