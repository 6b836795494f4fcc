"""What a node should compute, and how far rounding may move that."""

import warnings
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from ingot._check.comparison import is_float
from ingot._check.onnx_file import all_nodes, reads

OPSET = 21
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Well above the rounding errors of any sound implementation, relative to the largest magnitude.
NOISE = {"float64": 1e-12, "float32": 4e-6, "float16": 1e-3, "bfloat16": 8e-3}
# Every implementation of these gives the same bits.
_EXACT = """Abs Add Cast Ceil Clip Compress Concat ConcatFromSequence ConstantOfShape DepthToSpace
    Div Expand Flatten Floor Gather GatherElements GatherND GlobalMaxPool Identity Max MaxPool
    Min Mod Mul Neg OneHot Pad Reciprocal ReduceMax ReduceMin Relu Reshape ReverseSequence Round
    SequenceAt Sign Slice SpaceToDepth Split Sqrt Squeeze Sub Tile TopK Transpose Trilu Unique
    Unsqueeze Where"""
EXACT = set(_EXACT.split())
# The oracle accepts shapes for these that ONNX does not, or that are among Ingot's limits.
_FUSSY = "AveragePool Compress Conv DepthToSpace MaxPool Pad ReduceMean Reshape SpaceToDepth TopK"
FUSSY = set(_FUSSY.split())
MOST_ELEMENTS = 150_000


class Rejected(Exception):
    """The node is invalid, too large, or has no one right answer."""


@dataclass
class Tensor:
    """A scene is one set of inputs. Its twins are what it becomes with noise after each node."""

    name: str
    scenes: list  # Each is [value, twins...].

    TWINS = 3

    @staticmethod
    def exactly(name, values):
        return Tensor(name, [[value] * (1 + Tensor.TWINS) for value in values])

    @property
    def values(self):
        return [scene[0] for scene in self.scenes]

    @property
    def dtype(self):
        return self.scenes[0][0].dtype

    @property
    def rank(self):
        return self.scenes[0][0].ndim

    @property
    def shape(self):
        """For each axis, its size in each scene."""
        return list(zip(*(value.shape for value in self.values), strict=True))

    def fixed(self, axis):
        """The size of an axis, if that is the same in each scene."""
        sizes = set(self.shape[axis])
        return sizes.pop() if len(sizes) == 1 else None

    def tolerance(self, scene):
        value, *twins = self.scenes[scene]
        if all(twin is value for twin in twins) or not is_float(self.dtype):
            return 0
        spread = max(magnitude(wide(twin) - wide(value)) for twin in twins)
        return 4 * spread + NOISE[self.dtype.name] * magnitude(value)


def wide(array):
    return array.astype(np.float64)


def magnitude(array):
    array = wide(array)
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def matches(actual, expected, tolerance):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if not is_float(expected.dtype):
        return np.array_equal(actual, expected)
    return np.allclose(wide(actual), wide(expected), rtol=0, atol=tolerance, equal_nan=True)


def value_info(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def make_model(graph):
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


def run_reference(model, inputs):
    """None where it fails, which it does for many empty tensors."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, inputs)]
    except Exception:
        return None


class Kernel:
    """Nodes that end in one tensor operator, in ONNX Runtime if it has them, or onnx.reference."""

    def __init__(self, nodes, dtypes):
        node = nodes[-1]
        # ONNX Runtime computes the 16-bit floats in float32 too, but for few operators.
        narrow = [dtype for dtype in dtypes.values() if is_float(dtype) and dtype.itemsize == 2]
        self.narrow = narrow[0] if narrow and node.op_type != "Cast" else None
        self.session = None
        try:
            if self.narrow is not None:
                self._load(nodes, dtypes)  # For its check of the types.
                dtypes = {name: self._widened(dtype) for name, dtype in dtypes.items()}
            self._load(nodes, dtypes)
        except Exception as error:
            raise Rejected(error) from None

    def _widened(self, dtype):
        return np.dtype(np.float32) if self.narrow is not None and dtype == self.narrow else dtype

    def _load(self, nodes, dtypes):
        inputs = [value_info(name, dtype) for name, dtype in dtypes.items()]
        outputs = list(map(helper.make_empty_tensor_value_info, nodes[-1].output))
        self.model = make_model(helper.make_graph(nodes, "node", inputs, outputs))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            session = onnxruntime.InferenceSession(
                self.model.SerializeToString(), options, enable_fallback=False
            )
        except NoKernel:
            self.session = None
            return
        types = [entry.type for entry in session.get_inputs() + session.get_outputs()]
        self.session = None if "tensor(bfloat16)" in types else session

    def _well_typed(self, results):
        """onnx.reference lets NumPy promote some dtypes."""
        declared = shape_inference.infer_shapes(self.model).graph.output
        for entry, result in zip(declared, results, strict=True):
            if entry.type.tensor_type.elem_type != helper.np_dtype_to_tensor_dtype(result.dtype):
                raise Rejected("onnx.reference gives the wrong dtype")
        return results

    def run(self, inputs, *, second_opinion=False):
        inputs = {name: x.astype(self._widened(x.dtype), order="C") for name, x in inputs.items()}
        try:
            results = self.session.run(None, inputs) if self.session else None
        except Exception as error:
            raise Rejected(error) from None
        if results is None or second_opinion:
            others = run_reference(self.model, inputs)
            if results is None and others is None:
                raise Rejected("neither runs it")
            for ours, other in zip(results or (), others or (), strict=False):
                if not matches(ours, other, 1e-4 * magnitude(other)):
                    raise Rejected("ONNX Runtime and onnx.reference disagree")
            results = results or self._well_typed(others)
        if self.narrow is None:
            return results
        return [x.astype(self.narrow) if x.dtype == np.float32 else x for x in results]


def is_awkward(operands):
    """Whether ONNX Runtime is known to go wrong on such operands, and the reference is quick."""
    return max((x.size for x in operands), default=0) < 5000 and (
        not is_float(operands[0].dtype)
        or any(x.size == 0 or not np.isfinite(x).all() for x in operands)
    )


class Oracle:
    def __init__(self, random, scene_count):
        self.random = random
        self.scene_count = scene_count

    def evaluate(self, nodes, known):
        """Adds the nodes' outputs to `known`, which maps names to Tensors."""
        sequences = []  # A sequence is computed together with the node that makes a tensor of it.
        for node in nodes:
            if node.op_type in ("SequenceConstruct", "SequenceInsert", "SequenceErase"):
                sequences.append(node)
                continue
            special = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(node.op_type)
            results = special(node, known) if special else self._apply([*sequences, node], known)
            sequences = []
            for name, scenes in zip(node.output, results, strict=True):
                known[name] = self._accepted(Tensor(name, scenes))

    def _apply(self, nodes, known):
        node = nodes[-1]
        own = {name for each in nodes for name in each.output}
        names = [name for each in nodes for name in each.input if name and name not in own]
        kernel = Kernel(nodes, {name: known[name].dtype for name in names})
        outputs = [[] for _ in node.output]
        for scene in range(self.scene_count):
            first, *twins = (
                {name: known[name].scenes[scene][twin] for name in names}
                for twin in range(1 + Tensor.TWINS)
            )
            operands = list(first.values())
            values = kernel.run(first, second_opinion=is_awkward(operands))
            if any(value.size > MOST_ELEMENTS for value in values):
                raise Rejected("too large")
            runs = [
                values if all(twin[name] is first[name] for name in names) else kernel.run(twin)
                for twin in twins
            ]
            for output, value, *others in zip(outputs, values, *runs, strict=True):
                if is_float(value.dtype) and node.op_type not in EXACT:
                    others = self._disturbed(value, others, operands)
                output.append([value, *others])
        return outputs

    def _disturbed(self, value, twins, operands):
        """Two twins move in opposite directions, so that one crosses any threshold nearby."""
        if any(twin.shape != value.shape for twin in twins):
            raise Rejected("rounding decides its shape")
        floats = [x for x in (value, *operands) if is_float(x.dtype)]
        scale = NOISE[value.dtype.name] * max(1, *map(magnitude, floats))
        shape = (2, *value.shape)
        one, other = self.random.uniform(1, 2, shape) * self.random.choice([-scale, scale], shape)
        return [
            np.asarray(wide(twin) + noise).astype(value.dtype)
            for twin, noise in zip(twins, (one, -one, other), strict=True)
        ]

    @staticmethod
    def _accepted(tensor):
        if len({(value.dtype, value.ndim) for value in tensor.values}) > 1 or tensor.rank > 6:
            raise Rejected("its rank varies, or is too high")
        for value, *twins in tensor.scenes:
            limit = 0
            if is_float(value.dtype):
                largest = magnitude(value)
                if largest > 1e4:
                    raise Rejected("it is on its way to overflowing")
                limit = min(300 * NOISE[value.dtype.name], 0.1) * max(largest, 0.1)
            if not all(twin is value or matches(twin, value, limit) for twin in twins):
                raise Rejected("rounding decides its result")
        return tensor

    def _region(self, node, name, known, arguments=()):
        graph = helper.get_node_attr_value(node, name)
        inner = {key: known[key] for key in reads(node)}
        inner |= {entry.name: each for entry, each in zip(graph.input, arguments, strict=True)}
        for weight in graph.initializer:
            inner[weight.name] = self._everywhere(numpy_helper.to_array(weight))
        self.evaluate(graph.node, inner)
        return [inner[entry.name] for entry in graph.output]

    def _everywhere(self, value):
        return Tensor.exactly("", [np.asarray(value)] * self.scene_count)

    def _branch(self, node, known):
        branches = [self._region(node, name, known) for name in ("else_branch", "then_branch")]
        taken = [int(value.item()) for value in known[node.input[0]].values]
        return [
            [results[choice].scenes[scene] for scene, choice in enumerate(taken)]
            for results in zip(*branches, strict=True)
        ]

    def _loop(self, node, known):
        """Of one carried value, and perhaps a collected one."""
        limits = [int(value.item()) for value in known[node.input[0]].values]
        states, items = [known[node.input[2]]], []
        body = helper.get_node_attr_value(node, "body")
        is_fussy = any(inner.op_type in FUSSY for inner in all_nodes(body.node))
        for turn in range(max(limits)):
            arguments = [self._everywhere(np.int64(turn)), self._everywhere(True), states[-1]]
            going, state, *item = self._region(node, "body", known, arguments)
            if is_fussy and state.shape != states[-1].shape:
                raise Rejected("its steps were chosen for another shape")
            states.append(state)
            items += item
            limits = [
                limit if value.item() else min(limit, turn + 1)
                for limit, value in zip(limits, going.values, strict=True)
            ]
        last = [states[limit].scenes[scene] for scene, limit in enumerate(limits)]
        if len(node.output) == 1:
            return [last]
        return [last, [_stack(items[:limit], scene) for scene, limit in enumerate(limits)]]

    def _scan(self, node, known):
        """Of one state, and one input and one output along their first axes."""
        state, rows = (known[name] for name in node.input)
        items = []
        if rows.fixed(0) is None:
            raise Rejected("the scanned axis differs between scenes")
        for turn in range(rows.fixed(0)):
            row = [[np.asarray(twin[turn]) for twin in scene] for scene in rows.scenes]
            before = state.shape
            state, item = self._region(node, "body", known, [state, Tensor("", row)])
            items.append(item)
            if state.shape != before:
                raise Rejected("the state changes its shape")
        return [state.scenes, [_stack(items, scene) for scene in range(self.scene_count)]]


def _stack(items, scene):
    if len({item.values[scene].shape for item in items}) != 1:
        raise Rejected("nothing is collected, or its shape changes")
    return [np.stack(twins) for twins in zip(*(item.scenes[scene] for item in items), strict=True)]
