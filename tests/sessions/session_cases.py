"""Models and a loader for the tests of sessions."""

from collections import Counter

import numpy as np

import ingot
from programs import parse_model

# Fusion would remove `square`.
AFFINE = """(float[{0}, 3] x, float[{0}, 3] b) => (float[{0}, 3] y) {{
    square = Mul(x, x)
    y = Add(square, b)
}}"""

# A batch takes as long as its input says.
COUNT = """(int64 n) => (float y) {
    zero = Constant<value = float {0}>()
    y = Loop(n, "", zero) <body = body (int64 i, bool go, float total) => (bool more, float next) {
        more = Identity(go)
        one = Constant<value = float {1}>()
        next = Add(total, one)
    }>
}"""
ENDLESS = 2**60

# An index above 2 fails its batch.
LOOKUP = """(int64[1] i) => (float[1] y) {
    table = Constant<value = float[3] {10, 11, 12}>()
    y = Gather(table, i)
}"""


def session(graph, batches, anchors, **keywords):
    return ingot.InferenceSession(parse_model(graph), ingot.DataFlow(batches, anchors), **keywords)


def affine_inputs(*shape):
    """Small integers, so that every result is exact."""
    random = np.random.default_rng(0)
    return {name: random.integers(-9, 9, (*shape, 3)).astype(np.float32) for name in "xb"}


def affine(inputs):
    return inputs["x"] ** 2 + inputs["b"]


def step(session, inputs):
    anchors = session.init_anchor_arrays()
    session.run(ingot.StepIO(inputs, anchors))
    return anchors


class Loader:
    """Lends one buffer a tensor, spoils it when the loan ends, and only then moves on."""

    def __init__(self, inputs, shape, dtype=np.float32):
        self.inputs = inputs
        self.buffer = np.zeros(shape, dtype)
        self.loans = {}
        self.taken = Counter()
        self.events = []
        self.results = {}

    def input(self, name, prefetch):
        assert name not in self.loans
        self.loans[name] = np.array(self.inputs[name][self.taken[name]])
        self.events.append(("input", name, prefetch))
        return self.loans[name]

    def input_complete(self, name):
        self.loans.pop(name)[...] = 99
        self.taken[name] += 1
        self.events.append(("input_complete", name))

    def output(self, name):
        self.events.append(("output", name))
        return self.buffer

    def output_complete(self, name):
        self.results.setdefault(name, []).append(self.buffer.copy())
        self.events.append(("output_complete", name))

    def io(self, prefetch=True, **replacements):
        names = ("input", "input_complete", "output", "output_complete")
        callbacks = {name: getattr(self, name) for name in names} | replacements
        return ingot.StepIOCallback(**callbacks, prefetch=prefetch)
