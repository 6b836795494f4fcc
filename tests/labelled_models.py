"""Models with strings, labels or random numbers."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

WORDS = ["cat", "", "é犬🐕", "a\nb"]
info = helper.make_tensor_value_info


def model_of(nodes, inputs, outputs, **weights):
    initializers = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def spell(words=WORDS):
    """Gives the `words` at `ids`."""
    shape = ["batch", "length"]
    return model_of(
        [
            helper.make_node("Gather", ["vocabulary", "ids"], ["words"]),
            helper.make_node("Neg", ["ids"], ["negated"]),
        ],
        [info("ids", TensorProto.INT64, shape)],
        [info("words", TensorProto.STRING, shape), info("negated", TensorProto.INT64, shape)],
        vocabulary=np.array(words, object),
    )


def zip_map(source, output, labels):
    """A node, and its output's description."""
    is_text = isinstance(labels[0], str)
    attribute = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    entry = helper.make_map_type_proto(
        TensorProto.STRING if is_text else TensorProto.INT64,
        helper.make_tensor_type_proto(TensorProto.FLOAT, []),
    )
    return (
        helper.make_node("ZipMap", [source], [output], domain="ai.onnx.ml", **attribute),
        helper.make_value_info(output, helper.make_sequence_type_proto(entry)),
    )


def zipped(labels):
    """Gives `x` as `scores`."""
    node, output = zip_map("x", "scores", labels)
    return model_of([node], [info("x", TensorProto.FLOAT, ["batch", len(labels)])], [output])


def coin(**attributes):
    return model_of(
        [helper.make_node("RandomUniformLike", ["INPUT0"], ["OUTPUT0"], **attributes)],
        [info("INPUT0", TensorProto.FLOAT, ["n"])],
        [info("OUTPUT0", TensorProto.FLOAT, ["n"])],
    )
