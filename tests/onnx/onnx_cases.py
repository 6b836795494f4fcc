"""Models written as text, and their comparison with ONNX Runtime or ONNX's reference."""

import re

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import ingot
from programs import random_inputs

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def parse(text, opset=21, functions="", ml_opset=1):
    """`text` is a graph in ONNX's syntax, without its name."""
    opsets = f'"": {opset}, "ai.onnx.ml": {ml_opset}, "com.microsoft": 1, "local": 1'
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{opsets}]> graph {text} {functions}"
    )


def compile_model(model, **options):
    return ingot.compile(model, cache=False, **options)


def refused(code, message):
    """Expects an error with this code, and `message` somewhere in its text."""
    return pytest.raises(ingot.Error, match=re.escape(message), check=lambda e: e.code == code)


def assert_same(actual, expected, *, rtol=1e-4, atol=1e-5, context=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=context)
    else:
        wide = [array.astype(np.float64) for array in (actual, expected)]
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=context)


def session_for(model, level="ORT_DISABLE_ALL"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def inputs_for(model, run):
    """`run` gives the free dimensions, and any input that is not to be random."""
    inputs = random_inputs(model, run)
    return inputs | {k: np.asarray(v, inputs[k].dtype) for k, v in run.items() if k in inputs}


def assert_matches(oracle, model, runs, **tolerances):
    """Compiles once, and returns the executable. `runs` are as for inputs_for."""
    executable = compile_model(model)
    for run in runs or [{}]:
        inputs = inputs_for(model, run)
        expected = oracle.run(None, inputs)
        for (name, actual), wanted in zip(executable.run(inputs).items(), expected, strict=True):
            assert_same(actual, wanted, context=f"output {name!r} for {run}", **tolerances)
    return executable


def assert_matches_onnxruntime(model, *runs):
    assert_matches(session_for(model), model, runs)


def assert_matches_reference(model, *runs, **tolerances):
    return assert_matches(ReferenceEvaluator(model), model, runs, **tolerances)
