"""Runs the node cases of the `onnx` package as its own runner does, on any backend.

As a program, it counts the cases that Ingot and ONNX Runtime pass.
"""

import functools
import os
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from ingot import onnx_backend

BUILD = Path(__file__).parents[2] / "build"
ORDINARY_TYPES = {
    getattr(onnx.TensorProto, name)
    for name in ["BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
}


@functools.cache
def node_cases():
    """Kept in a file, since the package takes many seconds to work out the expected values."""
    path = BUILD / f"node-cases-onnx{onnx.__version__}-numpy{np.__version__}.pickle"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                cases = sorted(load_model_tests(kind="node"), key=lambda case: case.name)
            draft = path.with_suffix(".partial")
            draft.write_bytes(pickle.dumps(cases))
            draft.rename(path)
    return pickle.loads(path.read_bytes())


def is_ordinary(case):
    """Whether all its inputs and outputs are tensors of ordinary numeric types."""
    graph = case.model.graph
    return all(
        each.type.tensor_type.elem_type in ORDINARY_TYPES for each in [*graph.input, *graph.output]
    )


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def prepare_with_ingot(model):
    return onnx_backend.prepare(model, cache=False).run


def prepare_with_onnxruntime(model):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def check(case, prepare=prepare_with_ingot, **tolerances):
    """Raises AssertionError for a wrong result, and the backend's own error for a refusal."""
    run = prepare(case.model)
    tolerances = {"rtol": case.rtol, "atol": case.atol} | tolerances
    for inputs, expected in case.data_sets:
        outputs = run([as_array(each) for each in inputs])
        Runner.assert_similar_outputs([as_array(each) for each in expected], outputs, **tolerances)


def passes(case, prepare):
    try:
        check(case, prepare)
    except Exception:
        return False
    return True


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    cases = node_cases()
    ordinary = sum(map(is_ordinary, cases))
    print(f"| passes | of {ordinary} ordinary cases | of all {len(cases)} |\n|---|---|---|")
    for name, prepare in {
        "ONNX Runtime": prepare_with_onnxruntime,
        "Ingot": prepare_with_ingot,
    }.items():
        passed = [case for case in cases if passes(case, prepare)]
        print(f"| {name} | {sum(map(is_ordinary, passed))} | {len(passed)} |", flush=True)
