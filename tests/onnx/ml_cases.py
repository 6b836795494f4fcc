"""Models of one ai.onnx.ml node, and the comparison of labelled outputs with ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx_cases import assert_same, compile_model


def ml_node(op, inputs="x", outputs="y", domain="ai.onnx.ml", **attributes):
    """Names are separated by spaces. An attribute that is an array becomes a tensor."""
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = onnx.numpy_helper.from_array(value)
    return helper.make_node(op, inputs.split(), outputs.split(), domain=domain, **attributes)


def ml_model(nodes, x, ml_opset=3):
    """Takes rows like those of `x`, and returns every value whose name has no leading "_"."""
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("x", kind, ["n", *x.shape[1:]])]
    outputs = [onnx.ValueInfoProto(name=n) for node in nodes for n in node.output if n[0] != "_"]
    opsets = {"": 21, "ai.onnx.ml": ml_opset, "com.microsoft": 1}
    return helper.make_model(
        helper.make_graph(nodes, "ml", inputs, outputs),
        opset_imports=[helper.make_opsetid(*each) for each in opsets.items()],
        ir_version=10,
    )


def run_onnxruntime(model, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {model.graph.input[0].name: x})


def check(model, x, **tolerances):
    """Compares with ONNX Runtime, and returns the executable and its outputs."""
    executable = compile_model(model)
    outputs = executable.run({model.graph.input[0].name: x})
    for (name, actual), wanted in zip(outputs.items(), run_onnxruntime(model, x), strict=True):
        if isinstance(wanted, list):  # A ZipMap's.
            labels = executable.labels[name]
            assert sorted(labels) == sorted(wanted[0])
            wanted = np.float32([[row[label] for label in labels] for row in wanted])
        if wanted.dtype == object:
            assert actual.tolist() == wanted.tolist(), name
        else:
            assert_same(actual, wanted, context=name, **tolerances)
    return executable, list(outputs.values())
