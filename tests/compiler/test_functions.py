"""The scalar functions against NumPy and SciPy in float64, as generated code and as folded."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import scipy.special
from compiler_cases import check, compiled, model

import ingot
from programs import INGOT, call

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-39, 3e38, -3e38, 88.7, 88.8, -103, -104]
REFERENCES = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": scipy.special.erf,
    "Sigmoid": scipy.special.expit,
    "Sin": np.sin,
}


def samples():
    random = np.random.default_rng(0)
    anywhere = random.integers(2**32, size=3000).astype(np.uint32).view(np.float32)
    near = [random.normal(size=3000) * 4, np.linspace(-110, 95, 2001), np.arange(-9, 9, 0.25)]
    return np.concatenate([anywhere[np.isfinite(anywhere)], *near, SPECIAL]).astype(np.float32)


@pytest.fixture
def flushed(runner):
    """Below this size a float32 counts as 0, since ARMv7's NEON has no subnormal numbers."""
    return float(np.finfo(np.float32).tiny) if "armv7" in runner.target else 0


def unflushed_samples(flushed):
    x = samples()
    return x[(x == 0) | ~(np.abs(x) < flushed)]


def each_of(operators):
    names = ", ".join(f"float[n] {name}_" for name in operators)
    nodes = " ".join(f"{name}_ = {name}(x)" for name in operators)
    return model(f"(float[n] x) => ({names}) {{ {nodes} }}")


@np.errstate(all="ignore")
def test_transcendental_functions_are_within_a_few_ulps(runner, flushed):
    x = unflushed_samples(flushed)
    results = runner(each_of(REFERENCES))({"x": x})
    for name, reference in REFERENCES.items():
        expected = reference(x.astype(np.float64)).astype(np.float32)
        atol = max(1e-38, 4 * flushed)  # Erf passes through a quarter of its result.
        np.testing.assert_allclose(results[f"{name}_"], expected, 5e-7, atol, err_msg=name)


GELU_SPELLINGS = [
    "y = Gelu(x)",
    "u = Div(x, root) e = Erf(u) s = Add(e, one) p = Mul(x, s) y = Mul(p, half)",
    "u = Mul(inverse, x) e = Erf(u) s = Add(one, e) p = Mul(half, s) y = Mul(x, p)",
]


def spelt(nodes):
    numbers = {"root": 2**0.5, "inverse": 2**-0.5, "one": 1, "half": 0.5}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    return model(f"(float[n] x) => (float[n] y) {{ {nodes} }}", **weights)


def has_gelu_term(source, folder):
    onnx.save(source, folder / "m.onnx")
    call(INGOT, "compile", "m.onnx", "--dump-ir", "ir", cwd=folder)
    (dump,) = folder.glob("ir/*merge-axes.ir")
    return "= gelu " in dump.read_text()


@np.errstate(all="ignore")
def test_gelu_is_as_exact_as_its_formula(runner, flushed):
    x = unflushed_samples(flushed)
    y = runner(spelt(GELU_SPELLINGS[0]))({"x": x})["y"]
    expected = x * scipy.special.ndtr(x.astype(np.float64))
    finite = np.isfinite(x)
    np.testing.assert_array_equal(y[~finite], expected[~finite])
    size = np.abs(x[finite])
    bound = np.minimum(4e-7 * size, 2e-7 + 1.2e-7 * size) + max(1e-38, flushed)
    assert (np.abs(y - expected)[finite] <= bound).all()
    assert (y[finite & (x < -6)] == 0).all()


@pytest.mark.parametrize("nodes", GELU_SPELLINGS)
def test_gelu_is_found_in_any_order(nodes, tmp_path):
    assert has_gelu_term(spelt(nodes), tmp_path)
    check(compiled(spelt(nodes)).run, spelt(nodes), {"n": 99})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("root", "inverse"), ("one", "half"), ("half", "one"), ("Mul(x,", "Mul(u,"), ("Erf", "Tanh")],
)
def test_what_only_resembles_gelu_is_left_alone(right, wrong, tmp_path):
    source = spelt(GELU_SPELLINGS[1].replace(right, wrong))
    assert not has_gelu_term(source, tmp_path)
    check(compiled(source).run, source, {"n": 99})


def test_rounding_is_exact(runner, flushed):
    x = unflushed_samples(flushed)
    references = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint}
    results = runner(each_of(references))({"x": x})
    for name, reference in references.items():
        np.testing.assert_array_equal(results[f"{name}_"], reference(x), name)


def test_nan_survives_relu_extrema_and_pooling(runner):
    source = model("""(float[1, 1, 40] x) => (float[?] a, float[?] b, float[?] c, float[?] d) {
        a = Relu(x)
        b = ReduceMax(x)
        c = MaxPool<kernel_shape = [2]>(x)
        d = Softmax(x)
    }""")
    x = np.zeros((1, 1, 40), np.float32)
    x[..., 17] = np.nan
    found = {
        name: np.flatnonzero(np.isnan(y)).tolist() for name, y in runner(source)({"x": x}).items()
    }
    assert found == {"a": [17], "b": [0], "c": [16, 17], "d": list(range(40))}


def test_softmax_gives_exactly_zero_to_what_is_masked(runner):
    run = runner(model("(float[4] x) => (float[4] y) { y = Softmax(x) }"))
    y = run({"x": np.array([500, -np.inf, -3e38, 500], np.float32)})["y"]
    assert y.tolist() == [0.5, 0, 0, 0.5]


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
@np.errstate(all="ignore")
def test_narrow_floats_round_to_even(runner, code, dtype):
    exact = np.arange(0, 2**16, 7).astype(np.uint16).view(dtype).astype(np.float32)
    above = np.arange(1, 2**16, 7).astype(np.uint16).view(dtype).astype(np.float32)
    x = np.concatenate([exact, (exact + above) / 2, samples(), np.float32([65519, 65520])])
    expected = x.astype(dtype).astype(np.float32)
    nodes = f"{{ h = Cast<to = {code}>(x) y = Cast<to = 1>(h) }}"
    generated = runner(model(f"(float[n] x) => (float[n] y) {nodes}"))({"x": x})["y"]
    np.testing.assert_array_equal(generated, expected)
    folded = runner(model(f"() => (float[n] y) {nodes}", x=x))({})["y"]
    np.testing.assert_array_equal(folded, expected)


INTEGER_NODES = """{
    quotient = Div(a, b) remainder = Mod<fmod = 1>(a, b) product = Mul(a, b) least = Min(a, b)
    real = Cast<to = 1>(a) back = Cast<to = 6>(real)
}"""


@pytest.mark.parametrize("name", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_folding_agrees_with_generated_code_at_the_limits(runner, name):
    limits = np.iinfo(name)
    edges = np.array([limits.min, limits.min + 1, 1, 7, limits.max - 1, limits.max], name)
    edges = np.concatenate([edges, np.array([-1, -7]).astype(name)])
    a, b = (each.ravel() for each in np.meshgrid(edges, edges[edges != 0]))
    results = ", ".join(
        f"{name}[?] {each}" for each in ["quotient", "remainder", "product", "least"]
    )
    signature = f"({results}, float[?] real, int32[?] back) {INTEGER_NODES}"
    generated = runner(model(f"({name}[n] a, {name}[n] b) => {signature}"))({"a": a, "b": b})
    folded = compiled(model(f"() => {signature}", a=a, b=b)).run({})
    for key, value in folded.items():
        np.testing.assert_array_equal(generated[key], value, key)
    np.testing.assert_array_equal(generated["quotient"] * b + generated["remainder"], a)


def test_integer_division_by_zero_names_its_node_and_the_next_call_works():
    executable = compiled(model("(int32[n] a, int32[n] b) => (int32[n] y) { y = Div(a, b) }"))
    a = np.arange(11, dtype=np.int32)
    with pytest.raises(ingot.InvalidArgument, match="Div 'y': integer division by zero"):
        executable.run({"a": a, "b": a})
    assert executable.run({"a": a, "b": a + 1})["y"].tolist() == [0] * 11
