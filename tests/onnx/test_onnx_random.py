"""Random numbers: exact against NumPy where there is a seed, and else by their distribution."""

import math
import os

import numpy as np
import onnx.reference
import pytest
from onnx_cases import assert_same, compile_model, refused
from test_onnx_operators import ints, model_of

# The tests of distributions have seeds, so that they cannot fail by chance.
COUNT = 200_001


def assert_distributed(samples, cdf):
    """Kolmogorov and Smirnov's test, at the level of 0.1%."""
    expected = np.vectorize(cdf)(np.sort(samples.ravel().astype(np.float64)))
    distance = np.abs(expected - np.linspace(0, 1, samples.size)).max()
    assert distance < 1.95 / math.sqrt(samples.size)


@pytest.mark.parametrize("seed", [0, 7, 2**31])
def test_a_seed_gives_numpys_numbers_in_every_call(seed):
    nodes = f"y = RandomUniformLike <seed = {seed}.0> (x)"
    executable = compile_model(model_of("double[m, n] x", nodes))
    for shape in [(0, 3), (1, 1), (2, 156), (1, 313), (37, 101)]:
        expected = np.random.RandomState(seed).random_sample(shape)
        np.testing.assert_array_equal(executable.run({"x": np.zeros(shape)})["y"], expected)


def test_seeded_operators_match_the_reference():
    nodes = """a = Bernoulli <seed = 3.0, dtype = 6> (p)
        b = RandomUniform <seed = 4.0, low = -2.0, high = 5.0, shape = [3, 400]> ()
        c, mask = Dropout <seed = 5> (p, ratio, training)"""
    model = model_of("float[n] p, float ratio, bool training", nodes, 22)
    executable = compile_model(model)
    for ratio, training in [(0.3, True), (0.0, True), (0.3, False), (7.0, False)]:
        inputs = {
            "p": np.linspace(0, 1, 1000, dtype=np.float32),
            "ratio": np.array(ratio, np.float32),
            "training": np.array(training),
        }
        expected = onnx.reference.ReferenceEvaluator(model).run(None, inputs)
        for actual, wanted in zip(executable.run(inputs).values(), expected, strict=True):
            assert_same(actual, wanted)
    with refused("invalid_argument", "the ratio must be at least 0 and less than 1"):
        executable.run(inputs | {"training": np.array(True)})


UNSEEDED = "RandomUniform <shape = [4], dtype = 11> ()"


def test_without_a_seed_each_node_iteration_and_call_draws_anew():
    nodes = f"""a = {UNSEEDED}  b = {UNSEEDED}  _c = {UNSEEDED}
        _d = Neg (_c)  e = Abs (_d)  f = Sqrt (_c)
        g = Loop <body = body (int64 i, bool go) => (bool on, double[4] y) {{
            on = Identity (go)  y = {UNSEEDED}
        }}> (times, "")"""
    executable = compile_model(model_of("int64 times", nodes))
    calls = [executable.run({"times": np.array(3)}) for _ in range(2)]
    drawn = np.concatenate([call[name].ravel() for call in calls for name in "abeg"])
    assert len(set(drawn)) == 2 * 24
    # All who read one node see the same numbers.
    np.testing.assert_array_equal(calls[0]["f"], np.sqrt(calls[0]["e"]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_draws_its_own_numbers():
    executable = compile_model(model_of("", f"y = {UNSEEDED}"))
    executable.run({})
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(write, executable.run({})["y"].tobytes())
        finally:
            os._exit(0)
    os.close(write)
    with os.fdopen(read, "rb") as pipe:
        theirs = np.frombuffer(pipe.read())
    os.waitpid(child, 0)
    assert len({*theirs, *executable.run({})["y"]}) == 8


def test_normal_numbers():
    nodes = f"""a = RandomNormal <seed = 1.0, mean = 3.0, scale = 0.5, shape = [{COUNT}]> ()
        b = RandomNormalLike <seed = 2.0, dtype = 11> (x)"""
    a, b = (
        compile_model(model_of("int8[m, n] x", nodes))
        .run({"x": np.zeros((301, 333), np.int8)})
        .values()
    )
    assert (a.dtype, b.dtype, b.shape) == (np.float32, np.float64, (301, 333))
    for standard in [(a - 3) / 0.5, b]:
        assert_distributed(standard, lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    # The two halves come from the same pairs of even numbers.
    assert abs(np.corrcoef(a[: COUNT // 2], a[-(COUNT // 2) :])[0, 1]) < 0.01


def test_uniform_numbers_stay_below_their_limit():
    shape = f"seed = 1.0, shape = [{COUNT}]"
    nodes = f"""a = RandomUniform <{shape}, low = -3.0, high = -1.0> ()
        b = RandomUniform <{shape}, dtype = 10> ()
        c = RandomUniform <{shape}, dtype = 16, low = -3.0, high = -2.0> ()"""
    a, b, c = compile_model(model_of("", nodes, 22)).run({}).values()
    assert_distributed(a, lambda x: (x + 3) / 2)
    assert (float(b.max()), float(c.min()), float(c.max())) == (1 - 2**-11, -3, -2 - 2**-6)


def test_multinomial():
    nodes = f"y = Multinomial <seed = 1.0, sample_size = {COUNT}> (x)"
    executable = compile_model(model_of("float[rows, classes] x", nodes))
    chances = np.array([[0, 0.1, 0.2, 0, 0.7], [0.5, 0, 0.25, 0.25, 0], [0, 0, 0, 0, 1]])
    with np.errstate(divide="ignore"):
        y = executable.run({"x": (np.log(chances) + 200).astype(np.float32)})["y"]
    assert (y.dtype, y.shape) == (np.int32, (3, COUNT))
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    np.testing.assert_allclose(shares, chances, rtol=0.02)
    assert not executable.run({"x": np.zeros((2, 1), np.float32)})["y"].any()
    with refused("invalid_argument", "no class to draw"):
        executable.run({"x": np.zeros((2, 0), np.float32)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = RandomNormal <shape = [-1]> ()", "negative size"),
        ("y = RandomNormal <shape = [1], dtype = 7> ()", "must hold floats"),
        (ints("_x", 1) + "y = RandomUniformLike (_x)", "must hold floats"),
        ("y = Multinomial <dtype = 1> (x)", "int32 or int64"),
    ],
)
def test_malformed_nodes(nodes, message):
    with refused("invalid_argument", message):
        compile_model(model_of("float[2, 2] x", nodes))
