"""ONNX Runtime as the judge of a model's outputs."""

from pathlib import Path

import numpy as np
import onnxruntime

# The largest error allowed, as a share of an output's largest magnitude.
TOLERANCE = 1e-4

Arrays = dict[str, np.ndarray]


def options(threads: int) -> onnxruntime.SessionOptions:
    """With every optimisation on, and threads that spin between operators."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    return options


def session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, options(threads), providers=["CPUExecutionProvider"])


def run(session: onnxruntime.InferenceSession, inputs: Arrays) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_matches(actual: Arrays, expected: Arrays) -> None:
    np.testing.assert_equal(list(actual), list(expected))
    for name, wanted in expected.items():
        limit = TOLERANCE * np.abs(wanted).max()
        np.testing.assert_allclose(
            actual[name], wanted, rtol=0, atol=limit, equal_nan=False, strict=True, err_msg=name
        )
