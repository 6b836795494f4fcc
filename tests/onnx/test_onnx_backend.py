"""`ingot.onnx_backend`, under ONNX's own runner and by itself."""

import unittest
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest
from conformance import check
from onnx.backend.test.loader import load_model_tests
from onnx_cases import parse, refused

from ingot import onnx_backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SIMPLE_CASES = sorted(load_model_tests(kind="simple"), key=lambda case: case.name)


def test_onnxs_runner_takes_the_module():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        suite = onnx.backend.test.BackendTest(onnx_backend)
    result = unittest.TestResult()
    suite.include(r"^test_(relu|reduce_sum_keepdims_example|abs)_cpu$").test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 3


@pytest.mark.parametrize("case", SIMPLE_CASES, ids=lambda case: case.name)
def test_onnxs_simple_models(case):
    folder = Path(case.model_dir)
    data = [
        [onnx.load_tensor(file) for file in sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))]
        for kind in ("input", "output")
    ]
    case = replace(case, model=onnx.load(folder / "model.onnx"), data_sets=[data])
    # They take strings, or use the training operator Gradient.
    if case.name.startswith(("test_strnorm", "test_gradient")):
        with refused("unsupported", "support"):
            check(case)
    else:
        check(case)


def test_an_input_that_gives_axes_may_change_between_runs():
    model = parse("(float[a, b] x, int64[1] axes) => (float[?] y) { y = ReduceSum(x, axes) }")
    prepared = onnx_backend.prepare(model)
    for axis in (0, 1, 0):
        expected = X.sum(axis, keepdims=True)
        np.testing.assert_array_equal(prepared.run([X, np.int64([axis])])[0], expected)
        np.testing.assert_array_equal(prepared.run({"axes": [axis], "x": X})["y"], expected)


def test_an_input_without_a_rank_takes_any():
    prepared = onnx_backend.prepare(parse("(float[] x) => (float[] y) { y = Neg(x) }"))
    for x in (X, X[0]):
        np.testing.assert_array_equal(prepared.run(x).y, -x)


def test_the_callers_constants_and_shapes_hold():
    model = parse("(float[] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    prepared = onnx_backend.prepare(model, constants={"axes": [1]}, shapes={"x": [2, 3]})
    np.testing.assert_array_equal(prepared.run([X]).y, [[3], [12]])
    with refused("invalid_argument", "'x'"):
        prepared.run([X.T])


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    (y,) = onnx_backend.run_node(node, [X, np.float32(3)], outputs_info=[(np.float32, (2, 3))])
    np.testing.assert_array_equal(y, np.minimum(X, 3))
    with refused("invalid_argument", "but the node gives"):
        onnx_backend.run_node(node, [X, np.float32(3)], outputs_info=[(np.float32, (6,))])
    old = onnx.helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert onnx_backend.run_node(old, [X], opset_version=11).y.shape == (1, 2, 3)


def test_compatibility():
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(model, "CUDA")
    assert not onnx_backend.is_compatible(
        parse("(string[2] x) => (string[2] y) { y = Identity(x) }")
    )


def test_wrong_calls():
    model = parse("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    with refused("invalid_argument", "expected 'CPU'"):
        onnx_backend.prepare(model, "CUDA")
    with pytest.raises(TypeError, match="nonsense"):
        onnx_backend.prepare(model, nonsense=1)
    with refused("invalid_argument", "expected 1 inputs, got 2"):
        onnx_backend.run_model(model, [X, X])
    with refused("invalid_argument", "input 'x' is missing"):
        onnx_backend.run_model(model, {"z": X})
