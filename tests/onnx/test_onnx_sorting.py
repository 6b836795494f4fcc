"""TopK, Unique and NonMaxSuppression, against NumPy and ONNX Runtime."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, refused
from test_onnx_operators import floats, ints, model_of, sizes

DTYPES = {
    "float": np.float32,
    "double": np.float64,
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "int8": np.int8,
    "uint16": np.uint16,
    "int32": np.int32,
    "int64": np.int64,
    "uint64": np.uint64,
}


def awkward(dtype, shape):
    """Has ties, and the extremes of the dtype."""
    random = np.random.default_rng(0)
    if np.issubdtype(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = random.integers(low, high, 500, dtype, endpoint=True)
        special = [low, high, 0]
    else:
        values = random.normal(size=500).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]
    return random.choice(np.concatenate([values, np.array(special * 5, dtype)]), shape)


def dense_ranks(x):
    wide = x if np.issubdtype(x.dtype, np.integer) else x.astype(np.float64)
    return np.unique(wide, return_inverse=True)[1].reshape(x.shape)


@pytest.mark.parametrize("name", DTYPES)
def test_top_k_is_stable_at_any_size(name):
    nodes = "high, at_high = TopK (x, k)  low, at_low = TopK <largest = 0> (x, k)"
    executable = compile_model(model_of(f"{name}[rows, n] x, int64[1] k", nodes, 24))
    shapes = [(0, 5, 2), (2, 0, 0), (2, 7, 0), (3, 1, 1), (3, 32, 32), (3, 33, 33)]
    for rows, n, k in [*shapes, (9, 5000, 5), (2, 5000, 40), (2, 5000, 700), (2, 3001, 3001)]:
        x = awkward(DTYPES[name], (rows, n))
        result = executable.run({"x": x, "k": np.array([k])})
        for end, sign in [("high", -1), ("low", 1)]:
            order = np.argsort(sign * dense_ranks(x), kind="stable")[:, :k]
            assert_same(result[f"at_{end}"], order, context=f"{end} {k} of {n}")
            assert_same(result[end], np.take_along_axis(x, order, 1), rtol=0, atol=0)


def test_top_k_of_rising_scores_and_of_a_computed_operand():
    nodes = ints("_few", 3) + ints("_many", 100)
    nodes += """_x = Neg (x)  a, b = TopK <axis = 0> (_x, _few)
        _y = Abs (x)  c, d = TopK <axis = -3, sorted = 1> (_y, _many)"""
    falling = -np.arange(2000 * 6).reshape(2000, 2, 3)
    model = model_of("float[n, 2, 3] x", nodes)
    assert_matches_onnxruntime(model, {"n": 100}, {"n": 2000, "x": falling})


def test_top_k_before_opset_10():
    assert_matches_onnxruntime(model_of("float[n, 9] x", "y, i = TopK <k = 4> (x)", 9), {"n": 3})


@pytest.mark.parametrize(
    ("k", "message"), [(4, "cannot pick 4 elements from an axis of size 3"), (-1, "negative")]
)
def test_top_k_out_of_range(k, message):
    executable = compile_model(model_of("float[n] x, int64[1] k", "y, i = TopK (x, k)"))
    with refused("invalid_argument", message):
        executable.run({"x": np.zeros(3, np.float32), "k": np.array([k])})


@pytest.mark.parametrize("axis", ["", "axis = 0,", "axis = -1,"])
def test_unique(axis):
    nodes = f"""a, b, c, d = Unique <{axis} sorted = 1> (x)
        e, f, g, h = Unique <{axis} sorted = 0> (x)"""
    random = np.random.default_rng(0)
    runs = [
        {"m": m, "n": n, "x": random.integers(-1, spread, (m, 2, n))}
        for m, n, spread in [(1, 1, 1), (90, 1, 2), (2, 70, 1), (9, 8, 100)]
    ]
    assert_matches_onnxruntime(model_of("int64[m, 2, n] x", nodes), *runs)


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bool", np.bool_)])
def test_unique_of_nan_and_of_nothing(name, dtype):
    executable = compile_model(model_of(f"{name}[n] x", "y, at, inverse, counts = Unique (x)"))
    for values in [[], [np.nan, 1, 0, np.nan, -0.0, -np.inf, 1]]:
        x = np.array(values, dtype)
        expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
        for actual, wanted in zip(executable.run({"x": x}).values(), expected, strict=True):
            assert_same(actual, wanted)


def detections(images, classes, n):
    random = np.random.default_rng(n)
    corner = random.uniform(0, 100, (images, n, 2))
    boxes = np.concatenate([corner, corner + random.uniform(-40, 40, (images, n, 2))], -1)
    scores = random.uniform(size=(images, classes, n)) ** (1 + 3 * np.arange(classes)[:, None])
    return {"i": images, "c": classes, "n": n, "boxes": boxes, "scores": scores.round(2)}


DETECTIONS = "float[i, n, 4] boxes, float[i, c, n] scores, int64[1] most, float[1] overlap"


def test_non_max_suppression():
    nodes = """a = NonMaxSuppression (boxes, scores, most, overlap, least)
        b = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, overlap)
        c = NonMaxSuppression (boxes, scores)"""
    shapes = [(1, 1, 1), (2, 3, 300), (1, 2, 64), (1, 2, 0), (0, 2, 5), (2, 0, 5)]
    limits = [(2**63 - 1, 0.3, 0.1), (40, 0.6, 0.0), (3, 0.0, 2.0), (-1, 0.5, 0.5)]
    runs = [
        detections(*shape) | {"most": [most], "overlap": [overlap], "least": [least]}
        for shape, (most, overlap, least) in itertools.product(shapes, limits)
    ]
    assert_matches_onnxruntime(model_of(f"{DETECTIONS}, float[1] least", nodes), *runs)


def test_suppression_along_a_chain_of_boxes():
    """Each box suppresses the next, so whether one is kept depends on all before it."""
    left = np.arange(100.0)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 1.5], -1)[None]
    run = {"i": 1, "c": 1, "n": 100, "boxes": boxes, "scores": [[-left]]}
    model = model_of(DETECTIONS, "y = NonMaxSuppression (boxes, scores, most, overlap)")
    assert_matches_onnxruntime(model, run | {"most": [100], "overlap": [0.1]})


def test_suppression_at_a_detectors_size():
    nodes = ints("_most", 100) + floats("_overlap", 0.45) + floats("_least", 0.9)
    nodes += "y = NonMaxSuppression (boxes, scores, _most, _overlap, _least)"
    model = model_of("float[1, 8400, 4] boxes, float[1, 80, 8400] scores", nodes)
    assert_matches_onnxruntime(model, detections(1, 80, 8400))


def test_fixed_empty_sizes():
    nodes = ints("_k", 0) + ints("_most", 5)
    nodes += """a, b = TopK (scores, _k)  c = NonMaxSuppression (boxes, scores, _most)
        d, e, f, g = Unique (scores)"""
    model = model_of("float[i, 0, 4] boxes, float[i, 2, 0] scores", nodes)
    assert_matches_onnxruntime(model, *sizes(i=[1]))
