import pickle
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ingot
from models import miniatures, reference
from sessions.session_cases import AFFINE, LOOKUP, affine, affine_inputs, session, step


def refuses(message):
    return pytest.raises(ingot.InvalidArgument, match=re.escape(message))


@pytest.mark.parametrize("rows", [2, "rows"], ids=["one by one", "joined"])
@pytest.mark.parametrize(
    ("kind", "select"),
    [
        ("ALL", lambda values: values),
        ("Final", lambda values: values[-1]),
        ("sum", lambda values: values.sum(0)),
        (ingot.EveryN(7), lambda values: values[6::7]),
        (ingot.EveryN(350), lambda values: values[-1]),
    ],
)
def test_anchors_an_output_an_intermediate_and_an_input(rows, kind, select):
    inputs = affine_inputs(350, 2)
    values = {"y": affine(inputs), "square": inputs["x"] ** 2, "x": inputs["x"].copy()}
    anchors = {name: np.full_like(select(value), np.nan) for name, value in values.items()}
    s = session(AFFINE.format(rows), 350, dict.fromkeys(values, kind))
    for _ in range(2):  # A sum starts afresh.
        s.run(ingot.StepIO(inputs, anchors))
        for name, value in values.items():
            assert_array_equal(anchors[name], select(value), strict=True)


def test_makes_zeroed_anchor_arrays():
    kinds = {"y": "all", "square": ingot.EveryN(2), "x": "sum", "b": ingot.EveryN(4)}
    arrays = session(AFFINE.format(1), 4, kinds).init_anchor_arrays()
    shapes = {name: array.shape for name, array in arrays.items()}
    assert shapes == {"y": (4, 1, 3), "square": (2, 1, 3), "x": (1, 3), "b": (1, 3)}
    assert all(array.dtype == np.float32 and not array.any() for array in arrays.values())


@pytest.mark.parametrize("rows", [1, "rows"])
@pytest.mark.parametrize("input_shape", [(1,), (1, 1)])
@pytest.mark.parametrize("anchor_shape", [(1, 3), (1, 1, 3)])
def test_a_leading_one_is_optional(rows, input_shape, anchor_shape):
    inputs, y = affine_inputs(*input_shape), np.zeros(anchor_shape, np.float32)
    session(AFFINE.format(rows), 1, ["y"]).run(ingot.StepIO(inputs, {"y": y}))
    assert_array_equal(y.ravel(), affine(inputs).ravel())


def test_matches_onnx_runtime(tmp_path):
    onnx.save(miniatures.mlp(), model := tmp_path / "mlp.onnx")
    features = np.random.default_rng(0).standard_normal((500, 1, 64), np.float32)
    expected = reference.run(reference.session(model, 1), {"features": features[:, 0]})
    for dims in ({}, {"batch": 1}):
        result = np.zeros((500, 1, 10), np.float32)
        s = ingot.InferenceSession(model, ingot.DataFlow(500, ["probabilities"]), dims=dims)
        s.run(ingot.StepIO({"features": features}, {"probabilities": result}))
        reference.assert_matches({"probabilities": result[:, 0]}, expected)


@pytest.mark.parametrize("threads", [1, None])
def test_many_short_batches_are_shared_among_threads(threads):
    inputs = affine_inputs(30_000, 2)
    kinds = {"y": "all", "square": ingot.EveryN(3), "x": "final"}
    anchors = step(session(AFFINE.format(2), 30_000, kinds, threads=threads), inputs)
    assert_array_equal(anchors["y"], affine(inputs))
    assert_array_equal(anchors["square"], inputs["x"][2::3] ** 2)
    assert_array_equal(anchors["x"], inputs["x"][-1])

    indices = np.zeros((30_000, 1), np.int64)
    indices[20_016:] = 7
    with refuses("batch 20017: "):
        step(session(LOOKUP, 30_000, ["y"], threads=threads), {"i": indices})


def test_never_joins_batches_whose_rows_mix():
    graph = "(float[n, 3] x) => (float[n, 3] y) { m = ReduceMax(x) y = Sub(x, m) }"
    x, y = affine_inputs(9, 2)["x"], np.zeros((9, 2, 3), np.float32)
    session(graph, 9, ["y"]).run(ingot.StepIO({"x": x}, {"y": y}))
    assert_array_equal(y, x - x.max((1, 2), keepdims=True))


def test_sums_every_numeric_dtype():
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    floats = {"float16": "f2", "bfloat16": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}
    inputs, expected = {}, {}
    for name in integers:
        limits = np.iinfo(name)
        values = np.tile(np.array([limits.max - 2, limits.min + 1], name), (5001, 1))
        inputs[f"of_{name}"], expected[f"of_{name}"] = values, values.sum(0, dtype=name)
    for name, dtype in floats.items():
        # In 16 bits, a running total would stop growing.
        inputs[f"of_{name}"] = np.tile(np.array([1, -0.25], dtype), (5001, 1))
        expected[f"of_{name}"] = np.array([5001, -1250.25], dtype)
    parameters = ", ".join(f"{name[3:]}[2] {name}" for name in inputs)
    graph = f"({parameters}) => (float[2] y) {{ y = Neg(of_float) }}"
    anchors = step(session(graph, 5001, dict.fromkeys(inputs, "sum")), inputs)
    for name, total in expected.items():
        assert_array_equal(anchors[name], total, strict=True)


def test_refuses_to_sum_bools():
    with refuses("anchor 'y': expected a numeric dtype to sum, got bool"):
        session("(bool[2] x) => (bool[2] y) { y = Not(x) }", 2, {"y": "sum"}).prepare()


def test_scalars_and_empty_batches():
    graph = "(float x) => (float y) { y = Neg(x) }"
    anchors = step(session(graph, 3, {"x": "sum", "y": "all"}), {"x": np.float32([1, 2, 3])})
    assert (anchors["x"].tolist(), anchors["y"].tolist()) == (6, [-1, -2, -3])
    s = session(AFFINE.format("rows"), 3, ["y"])
    s.run(ingot.StepIO(affine_inputs(3, 0), {"y": np.zeros((3, 0, 3), np.float32)}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ingot.DataFlow(0, ["y"]), "batches_per_step: expected a number from 1"),
        (lambda: ingot.DataFlow(1.5, ["y"]), "expected an integer, got 1.5"),
        (lambda: ingot.DataFlow(2, "y"), "anchors: expected a dict"),
        (lambda: ingot.DataFlow(2, {"y": "last"}), "'sum' or EveryN(n), got 'last'"),
        (lambda: ingot.DataFlow(2, {"y": 2}), "anchors['y']: expected 'all'"),
        (lambda: ingot.DataFlow(4, {"y": ingot.EveryN(3)}), "which is 4, got EveryN(3)"),
        (lambda: ingot.EveryN(0), "EveryN: expected a positive number, got 0"),
        (lambda: session(LOOKUP, 1, {}), "the data flow has no anchors"),
        (lambda: ingot.InferenceSession(b"", 2), "data_flow: expected a DataFlow, got 2"),
        (lambda: session(LOOKUP, 1, ["y"]).run({}), "expected a StepIO or a StepIOCallback"),
        (lambda: ingot.StepIOCallback(print, None, print, print), "input_complete: expected a"),
    ],
)
def test_refuses_wrong_arguments(make, message):
    with refuses(message):
        make()


def test_a_data_flow_can_be_sent_to_another_process():
    flow = pickle.loads(pickle.dumps(ingot.DataFlow(4, {"y": ingot.EveryN(2)})))
    assert (flow.batches_per_step, flow.anchors) == (4, {"y": ingot.EveryN(2)})


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("inputs", "anchors", "message"),
    [
        ({"z": floats(1)}, {}, "unknown input 'z': expected ['x', 'b'], got ['b', 'x', 'z']"),
        ({"x": None}, {}, "missing input 'x': expected ['x', 'b'], got ['b']"),
        ({}, {"y": None, "z": floats(1)}, "unknown anchor 'z', missing anchor 'y'"),
        ({"x": np.zeros((4, 2, 3))}, {}, "input 'x': expected dtype float32, got float64"),
        ({"x": floats(2, 3)}, {}, "expected shape [4, 2, 3], which is 4 batches of [2, 3], got [2"),
        ({"x": floats(4, 3, 2)}, {}, "got [4, 3, 2]"),
        ({}, {"y": np.zeros((4, 2, 3), "i4")}, "anchor 'y': expected dtype float32, got int32"),
        ({}, {"y": floats(24)}, "anchor 'y': expected shape [4, 2, 3]"),
        ({}, {"y": floats(4, 2, 3).tolist()}, "written in place, got a list"),
        ({}, {"y": floats(4, 2, 6)[..., ::2]}, "got one that is not C-contiguous"),
        ({}, {"y": np.zeros((4, 2, 3), ">f4")}, "got a byte-swapped one"),
        ({}, {"y": np.frombuffer(bytes(96), "f4")}, "got a read-only one"),
        ({}, {"y": np.frombuffer(bytearray(97), "f4", offset=1)}, "got an unaligned one"),
    ],
)
def test_refuses_wrong_arrays(inputs, anchors, message):
    def changed(arrays, changes):
        return {name: array for name, array in (arrays | changes).items() if array is not None}

    s, good = session(AFFINE.format(2), 4, ["y"]), affine_inputs(4, 2)
    with refuses(message):
        s.run(ingot.StepIO(changed(good, inputs), changed(s.init_anchor_arrays(), anchors)))
    assert_array_equal(step(s, good)["y"], affine(good))


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, lambda a: a.astype(">f4")])
def test_each_run_reads_the_arrays_afresh_whatever_their_layout(convert):
    s = session(AFFINE.format(2), 4, ["y"])
    inputs = {name: convert(array) for name, array in affine_inputs(4, 2).items()}
    io = ingot.StepIO(inputs, anchors := s.init_anchor_arrays())
    for _ in range(2):
        inputs["x"] += 1
        s.run(io)
        assert_array_equal(anchors["y"], affine(inputs))


def test_anchors_overlap_nothing_but_inputs_may():
    s, memory = session(AFFINE.format(2), 4, ["square", "y"]), floats(12, 2, 3) + 2
    inputs = {"x": memory[:4], "b": memory[:4]}
    with refuses("anchor 'square': its array overlaps that of input 'b'"):
        s.run(ingot.StepIO(inputs, {"square": memory[3:7], "y": memory[8:]}))
    with refuses("anchor 'square': its array overlaps that of anchor 'y'"):
        s.run(ingot.StepIO(inputs, {"square": memory[4:8], "y": memory[7:11]}))
    s.run(ingot.StepIO(inputs, {"square": memory[4:8], "y": memory[8:]}))
    assert memory[:, 0, 0].tolist() == [2] * 4 + [4] * 4 + [6] * 4


def test_free_dimensions():
    s = session(AFFINE.format("rows"), 4, ["y"])
    with refuses("[rows, 3] has a free dimension") as error:
        s.init_anchor_arrays()
    assert "`dims`" in str(error.value)
    for rows in (1, 3):
        with refuses(f"expected shape [4, 2, 3] for these inputs, got [4, {rows}, 3]"):
            s.run(ingot.StepIO(affine_inputs(4, 2), {"y": floats(4, rows, 3)}))
    for fix in ({"dims": {"rows": 5}}, {"shapes": {"x": [5, 3], "b": [5, 3]}}):
        fixed = session(AFFINE.format("rows"), 4, ["y"], **fix)
        assert fixed.init_anchor_arrays()["y"].shape == (4, 5, 3)


def test_a_shape_that_depends_on_data_matters_only_where_it_is_returned():
    graph = "(float[3] x) => (int64[1, n] y) { y = NonZero(x) }"
    io = ingot.StepIO({"x": np.float32([[1, 1, 1], [0, 1, 1]])}, {"y": (y := np.int64([[0, 0]]))})
    session(graph, 2, {"y": "final"}).run(io)
    assert y.tolist() == [[1, 2]]
    with refuses("expected shape [1, 3] for these inputs, got [1, 2]"):
        session(graph, 2, {"y": "sum"}).run(io)


def test_a_failure_names_its_batch():
    s = session(LOOKUP, 3, ["y"])
    with refuses("batch 2: "):
        step(s, {"i": [[0], [7], [1]]})
    assert step(s, {"i": [[0], [2], [1]]})["y"].tolist() == [[10], [12], [11]]
