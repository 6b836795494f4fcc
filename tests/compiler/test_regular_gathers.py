"""Gathers whose indices only count positions become views."""

import numpy as np
import pytest
from compiler_cases import assert_close, model, onnx_runtime

import ingot

NUMBERS = {"zero": 0, "one": 1, "two": 2, "back": -1, "first": [0], "second": [1], "third": [2]}
POSITIONS = """
    shape = Shape(x)
    n = Gather(shape, zero)
    m = Gather(shape, one)
    rows = Range(zero, n, one)
    columns = Range(zero, m, one)
    row = Unsqueeze(rows, second)
"""
GATHERS = {
    "flattened": """
        starts = Mul(row, m)
        index = Add(columns, starts)
        flat = Reshape(x, all)
        y = Gather(flat, index)""",
    "coordinates": """
        i = Expand(row, shape)
        j = Expand(columns, shape)
        i1 = Unsqueeze(i, third)
        j1 = Unsqueeze(j, third)
        index = Concat<axis = 2>(i1, j1)
        y = GatherND(x, index)""",
    "every other": "index = Range(one, m, two) y = Gather<axis = 1>(x, index)",
    "from the end": "index = Add(columns, back) y = Gather<axis = 1>(x, index)",
    "overlapping rows": "index = Add(row, columns) flat = Reshape(x, all) y = Gather(flat, index)",
    "as many as rows": "y = Gather<axis = 1>(x, rows)",
}


def source(name):
    graph = f"(float[n, m] x) => (float[] y) {{ {POSITIONS} {GATHERS[name]} }}"
    return model(graph, all=[-1], **NUMBERS)


@pytest.mark.parametrize("name", GATHERS)
def test_matches_onnx_runtime(name):
    executable, session = ingot.compile(source(name)), onnx_runtime(source(name))
    for shape in [(1, 1), (3, 7), (4, 4)]:
        inputs = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(executable.run(inputs)["y"], session.run(None, inputs)[0], shape)


def test_a_position_out_of_range_still_fails_the_call():
    with pytest.raises(ingot.InvalidArgument, match="Gather.*index 2 is out of range"):
        ingot.compile(source("as many as rows")).run({"x": np.ones((3, 2), np.float32)})
