"""The proof that lets the server batch. Where it holds, the test also checks that it is true."""

import json

import numpy as np
import pytest
from compiler_cases import assert_close, model

import ingot
from programs import INGOT, call, random_inputs

CONSTANTS = {
    "w": (6, 6),
    "zero": [0],
    "one": [1],
    "three": [3],
    "flat": [-1],
    "rows": [-1, 6],
    "halves": [-1, 3],
    "wide": [6, -1],
    "back": [-1],
    "start": [-(2**62)],
    "most": [2**31 - 1],
    "first": np.int64(0),
    "step": np.int64(1),
    "times": np.int64(3),
    "yes": True,
}

INDEPENDENT = {
    "dense layer": "p = MatMul(x, w) y = Softmax<axis = 1>(p)",
    "mean of a row": "m = ReduceMean(x, one) y = Sub(x, m)",
    "rows split and joined": "h = Reshape(x, halves) s = Softmax(h) y = Reshape(s, rows)",
    "transposed": "t = Transpose(x) p = MatMul(w, t) y = Transpose(p)",
    "own shape": "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis = 1>(x, z)",
    "columns": "a = Slice(x, zero, three, one) y = CumSum(a, step)",
    "all rows, as tf2onnx slices": "y = Slice(x, zero, most, zero)",
    "loop": """y = Loop<body = g (int64 i, bool c, float[n, 6] a) => (bool d, float[n, 6] b) {
        d = Identity(c) p = MatMul(a, w) b = Tanh(p) }>(times, yes, x)""",
}

MIXING = {
    "ReduceMean 'm'": "m = ReduceMean(x, zero) y = Sub(x, m)",
    "ReduceSum 'count'": """b = IsNaN(x) i = Cast<to = 7>(b) count = ReduceSum(i)
        k = Reshape(count, one) y, _ = TopK(x, k)""",
    "Softmax 'y'": "y = Softmax<axis = 0>(x)",
    "DynamicQuantizeLinear": "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
    "CumSum 'y'": "y = CumSum(x, first)",
    "MatMul 'g'": "t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)",
    "MatMul 'h'": "t = Transpose(x) h = MatMul(t, x) y = MatMul(x, h)",
    "Slice 'y'": "y = Slice(x, back, start, zero, back)",
    "Reshape 'r'": "t = Transpose(x) r = Reshape(t, rows) y = Relu(r)",
    "Reshape 's'": "s = Reshape(x, wide) y = Transpose(s)",
    "Gather 'y'": "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(x, i)",
    "Concat 'c'": "c = Concat<axis = 0>(x, x) y = Softmax(c)",
    "Shape 's'": "s = Shape<end = 1>(x) n = Cast<to = 1>(s) y = Div(x, n)",
    "Range 'r'": """s = Shape<end = 1>(x) n = Squeeze(s) r = Range(first, n, step)
        f = Cast<to = 1>(r) u = Unsqueeze(f, one) y = Add(x, u)""",
    "Slice 'few'": "few = Slice(x, zero, three, zero) y = Identity(few)",
    "SequenceLength 'n'": """s = SplitToSequence(x) n = SequenceLength(s)
        f = Cast<to = 1>(n) y = Add(x, f)""",
    "TopK 'y'": "k = Shape<end = 1>(x) y, i = TopK<axis = 0>(x, k)",
    "RandomNormalLike 'r'": "r = RandomNormalLike<seed = 1.0>(x) y = Add(x, r)",
    "Add 'y'": "y = Add(x, w)",
    "NonZero": "i = NonZero(x) y = Cast<to = 1>(i)",
    "output 'y'": "y = Reshape(x, flat)",
    "ReduceMax 'm'": """y = Loop<body = g (int64 i, bool c, float[n, 6] a)
        => (bool d, float[n, 6] b) {
        d = Identity(c) m = ReduceMax(a) b = Sub(a, m) }>(times, yes, x)""",
}


def inspect(graph, folder):
    source = model(graph, **CONSTANTS)
    (folder / "m.onnx").write_bytes(source.SerializeToString())
    return source, json.loads(call(INGOT, "inspect", folder / "m.onnx", "--json").stdout)


def of_rows(nodes):
    return f"(float[n, 6] x) => (float[?] y) {{ {nodes} }}"


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_are_proved(name, tmp_path):
    source, description = inspect(of_rows(INDEPENDENT[name]), tmp_path)
    assert description["rows_independent"], description["batching_obstacle"]
    executable = ingot.compile(source)
    x = random_inputs(source, {"n": 5})["x"]
    alone = np.concatenate([executable.run({"x": row[None]})["y"] for row in x])
    assert_close(executable.run({"x": x})["y"], alone)


@pytest.mark.parametrize("culprit", MIXING)
def test_what_mixes_rows_is_named(culprit, tmp_path):
    _, description = inspect(of_rows(MIXING[culprit]), tmp_path)
    assert not description["rows_independent"]
    assert culprit in description["batching_obstacle"]


@pytest.mark.parametrize(
    ("inputs", "culprit"),
    [
        ("float[n, 6] x, float[m, 6] v", "input 'v'"),
        ("float[n, 6] x, float[6] v", "input 'v'"),
        ("float[n, n] x, float[n, n] v", "input 'x'"),
        ("float[1, 6] x, float[1, 6] v", "input 'x'"),
    ],
)
def test_every_input_needs_the_same_free_leading_axis(inputs, culprit, tmp_path):
    _, description = inspect(f"({inputs}) => (float[?] y) {{ y = Add(x, v) }}", tmp_path)
    assert culprit in description["batching_obstacle"]
