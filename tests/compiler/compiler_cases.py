"""Builds small models, and compares them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import ingot
from programs import parse_model, random_inputs


def model(graph, opset=21, **weights):
    """`graph` is in ONNX's text syntax. A weight is an array, or the shape of a random one."""
    result = parse_model(graph, opset)
    random = np.random.default_rng(1)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = random.normal(size=weight).astype(np.float32)
        result.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    return result


def onnx_runtime(source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(source.SerializeToString(), options)


def assert_close(actual, expected, context=""):
    """Integers are exact; floats are within 1e-5 of the largest finite magnitude."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    scale = (
        np.abs(expected[np.isfinite(expected)]).max(initial=1) if actual.dtype.kind == "f" else 0
    )
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * scale, err_msg=str(context))


def check(run, source, *all_sizes):
    """`run` takes and returns a dict of arrays. It is called for each dict of sizes."""
    session = onnx_runtime(source)
    for sizes in all_sizes or [{}]:
        inputs = random_inputs(source, sizes)
        outputs = run(inputs)
        for entry, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            assert_close(outputs[entry.name], expected, (entry.name, sizes))


def compiled(source, **keywords):
    return ingot.compile(source, cache=False, **keywords)


def kernel_kinds(executable):
    return [kernel["kind"] for kernel in executable.report()["kernels"]]
