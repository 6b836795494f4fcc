"""ONNX's node cases, the miniatures, and the models that tests/onnx writes as text."""

import ast
import hashlib
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from models import miniatures

LARGEST = 16 << 10
HEADER = """<ir_version: 10,
    opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1, "local": 1]> graph"""


def node_cases():
    """Each again with its small inputs as constants, since many decide an axis or a shape."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    for case in cases:
        if "_expanded" in case.name:
            continue
        yield case.model
        graph = case.model.graph
        for entry, value in zip(list(graph.input), case.data_sets[0][0], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                value = numpy_helper.from_array(np.asarray(value))
            if not isinstance(value, onnx.TensorProto) or value.ByteSize() > 256:
                continue
            if entry.name not in graph.node[0].input[:1] or not is_float(value):
                value.name = entry.name
                graph.initializer.append(value)
                graph.input.remove(entry)
        yield case.model


def is_float(tensor):
    return tensor.data_type in (tensor.FLOAT, tensor.DOUBLE, tensor.FLOAT16)


def without_weights(model):
    graph = model.graph
    for tensor in [each for each in graph.initializer if each.ByteSize() > 64]:
        graph.input.append(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        )
        graph.initializer.remove(tensor)
    return model


def parse(text):
    model = onnx.parser.parse_model(f"{HEADER} {text.replace('ms.', 'com.microsoft.')}")
    for tensor in model.graph.initializer:  # The mutator changes the elements of raw data.
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


def written_as_text():
    for path in (Path(__file__).parents[3] / "onnx").glob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and "=>" in str(node.value):
                try:
                    yield parse(node.value)
                except (onnx.parser.ParseError, ValueError):
                    continue  # A piece of an f-string, or a model that is wrong on purpose.


def others():
    for text in (Path(__file__).parent / "seeds.txt").read_text().split("\n\n")[1:]:
        yield parse(text)
    sparse = parse("(float[2,3] x) => (y) { y = Add (x, w) }")
    values = numpy_helper.from_array(np.float32([1, 2]), "w")
    indices = numpy_helper.from_array(np.int64([[0, 1], [1, 2]]))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    yield sparse
    for make in (miniatures.mlp, miniatures.resnet, miniatures.mobilenet):
        yield without_weights(make())
    yield without_weights(miniatures.bert(layers=1))


if __name__ == "__main__":
    for source in (node_cases, written_as_text, others):
        for model in source():
            data = model.SerializeToString()
            if len(data) <= LARGEST:
                Path(sys.argv[1], hashlib.sha1(data).hexdigest()).write_bytes(data)
