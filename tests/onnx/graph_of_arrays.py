"""Models whose nodes are given arrays, for operators with too many inputs to write as text."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_same, compile_model, session_for


class Graph:
    """Many nodes can share one, and so one compilation."""

    def __init__(self, opset=25):
        self.opset = opset
        self.random = np.random.default_rng(0)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.feeds = {}

    def integers(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def scales(self, *shape, around=0.02):
        return np.asarray(self.random.uniform(around / 2, around * 2, shape), np.float32)

    def normal(self, *shape):
        return np.asarray(self.random.normal(size=shape), np.float32)

    def feed(self, array, free=()):
        """An input of the model. The axes in `free` have no fixed size."""
        name = f"x{len(self.inputs)}"
        shape = [f"{name}_{a}" if a in free else size for a, size in enumerate(array.shape)]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        self.feeds[name] = np.asarray(array)
        return name

    def step(self, kind, *inputs, **attributes):
        """Adds a node. An input is a name, None, or else a constant. "ms." is Microsoft's."""
        op_type = kind.removeprefix("ms.")
        output = f"{op_type}_{len(self.nodes)}"
        names = [self._name(each) for each in inputs]
        domain = "" if op_type == kind else "com.microsoft"
        self.nodes.append(helper.make_node(op_type, names, [output], domain=domain, **attributes))
        return output

    def result(self, kind, *inputs, outputs=1, **attributes):
        """Adds a node whose outputs are the model's."""
        first = self.step(kind, *inputs, **attributes)
        self.nodes[-1].output.extend(f"{first}_{i}" for i in range(1, outputs))
        self.outputs += [onnx.ValueInfoProto(name=name) for name in self.nodes[-1].output]
        return first

    def model(self):
        graph = helper.make_graph(self.nodes, "g", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self):
        return compile_model(self.model()).run(self.feeds)

    def assert_matches_reference(self, run=None):
        """Exactly."""
        actual = run(self.feeds) if run else self.run()
        expected = ReferenceEvaluator(self.model()).run(None, self.feeds)
        for output, wanted in zip(self.outputs, expected, strict=True):
            assert_same(actual[output.name], wanted, rtol=0, atol=0, context=output.name)

    def assert_matches_onnxruntime(self):
        """A few quantised results may be rounded the other way."""
        expected = session_for(self.model()).run(None, self.feeds)
        for (name, actual), wanted in zip(self.run().items(), expected, strict=True):
            if wanted.dtype.kind in "iu" and wanted.itemsize == 1:
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
                error = np.abs(actual.astype(int) - wanted)
                assert error.max(initial=0) <= 1, name
                assert error.sum() <= 1 + error.size / 100, name
            else:
                tolerance = 2e-3 if wanted.dtype == np.float16 else 1e-4
                assert_same(actual, wanted, rtol=tolerance, atol=tolerance, context=name)

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name
