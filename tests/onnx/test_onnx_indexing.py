"""What ONNX's node cases leave out of the indexing and elementwise operators."""

import numpy as np
import pytest
from onnx_cases import assert_same, compile_model, parse, refused


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint64"])
def test_the_scattered_mean_of_integers_rounds_down_and_does_not_overflow(dtype):
    model = parse(
        f"""({dtype}[n] x, int64[m] i, {dtype}[m] u) => ({dtype}[n] y, {dtype}[n] z) {{
            y = ScatterElements<reduction = "mean">(x, i, u)
            column = Flatten(i)
            z = ScatterND<reduction = "mean">(x, column, u)
        }}""",
        opset=29,
    )
    random = np.random.default_rng(0)
    bounds = np.iinfo(dtype)
    x, u = (random.integers(bounds.min, bounds.max, n, dtype, endpoint=True) for n in (20, 50))
    i = random.integers(0, 20, 50)
    x[:2], u[i == 0], u[i == 1] = (bounds.min, bounds.max), bounds.min, bounds.max
    groups = [[int(x[k]), *map(int, u[i == k])] for k in range(20)]
    for output in compile_model(model).run({"x": x, "i": i, "u": u}).values():
        assert output.tolist() == [sum(group) // len(group) for group in groups]


@pytest.mark.parametrize(("reduction", "last"), [("max", 3), ("min", 2)])
def test_a_scattered_extreme_keeps_a_nan_of_either_operand(reduction, last):
    graph = f"""(float[3] x, int64[4] i, float[4] u) => (float[3] y, float[3] z) {{
        y = ScatterElements<reduction = "{reduction}">(x, i, u)
        column = Flatten(i)
        z = ScatterND<reduction = "{reduction}">(x, column, u)
    }}"""
    x, u = np.float32([0, np.nan, 2]), np.float32([np.nan, 1.5, 2, 3])
    outputs = compile_model(parse(graph, opset=18)).run(
        {"x": x, "i": np.int64([0, 0, 1, 2]), "u": u}
    )
    for output in outputs.values():
        np.testing.assert_array_equal(output, [np.nan, np.nan, last])


def test_bool_has_no_scattered_mean():
    graph = """(bool[2] x, int64[2] i) => (bool[2] y) {
        y = ScatterElements<reduction = "mean">(x, i, x)
    }"""
    with refused("invalid_argument", "bool has no mean"):
        compile_model(parse(graph, opset=29))


def test_a_mean_does_not_overflow_on_its_way():
    graph = """(float16[1] h, float[1] f) => (float16[1] y, float[1] z) <int64[1] i = {0}> {
        y = Mean(h, h, h)
        z = ScatterElements<reduction = "mean">(f, i, f)
    }"""
    h, f = np.array([60000], np.float16), np.array([3e38], np.float32)
    outputs = compile_model(parse(graph, opset=29)).run({"h": h, "f": f})
    assert_same(outputs["y"], h)
    assert_same(outputs["z"], f)


def test_erf_takes_integers_in_old_opsets():
    graph = "(int32[4] x) => (int32[4] y) { y = Erf(x) }"
    x = np.array([-9, 0, 1, 9], np.int32)
    assert compile_model(parse(graph, opset=9)).run({"x": x})["y"].tolist() == [-1, 0, 0, 1]
    with refused("invalid_argument", "not defined for int32"):
        compile_model(parse(graph, opset=13))


def test_strings_of_different_origins_mix():
    graph = """(int64[n] i) => (string[] joined, bool[] same, string[] chosen, string[] padded,
                                string[] scattered, string[] kept)
        <string[3] pets = {"cat", "dog", "cat"}, string[3] wild = {"fox", "dog", "cat"},
         int64[2] pads = {1, 0}, int64[3] first = {2, 0, 1}> {
        a = Gather(pets, i)
        b = GatherElements(wild, i)
        joined = Concat<axis = 0>(a, b)
        same = Equal(a, b)
        chosen = Where(same, a, b)
        padded = Pad(a, pads)
        scattered = ScatterElements(a, first, wild)
        kept = Compress(b, same)
    }"""
    outputs = compile_model(parse(graph)).run({"i": np.array([0, 1, 2])})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "joined": ["cat", "dog", "cat", "fox", "dog", "cat"],
        "same": [False, True, True],
        "chosen": ["fox", "dog", "cat"],
        "padded": ["", "cat", "dog", "cat"],
        "scattered": ["dog", "cat", "fox"],
        "kept": ["dog", "cat"],
    }
    mixed = '(int64[1] i) => (string[] y) <string[1] s = {"a"}> { y = Concat<axis = 0>(s, i) }'
    with refused("invalid_argument", "input 0 is a tensor of strings, but input 1 is a tensor of"):
        compile_model(parse(mixed))


def test_narrow_floats_are_padded_and_tested():
    graph = """(float[n] x) => (bool[] nan, bool[] inf, float[] y) <int64[2] pads = {0, 1}> {
        narrow = Cast<to = 19, saturate = 0>(x)
        padded = Pad(narrow, pads)
        nan = IsNaN(padded) inf = IsInf(padded) y = Cast<to = 1>(padded)
    }"""
    outputs = compile_model(parse(graph)).run({"x": np.array([np.nan, -1e9, 2], np.float32)})
    assert outputs["nan"].tolist() == [True, False, False, False]
    assert outputs["inf"].tolist() == [False, True, False, False]
    assert_same(outputs["y"], np.array([np.nan, -np.inf, 2, 0], np.float32))
