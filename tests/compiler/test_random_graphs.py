"""Seeded graphs of views, broadcasts and fusible chains over free dimensions."""

import numpy as np
import onnx
import pytest
from compiler_cases import check, compiled
from onnx import helper

# The sizes that a graph is built at. They are primes that no fixed extent has, so that two extents
# are equal there only if they always are.
BUILT_AT = {"a": 11, "b": 13}


class RandomGraph:
    """Tracks the shape of each tensor at the sizes BUILT_AT."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        declared = self.pick([["a", 4, "b", 6], ["a", "b", 8], ["a", 6], [2, 18, "a", "b"]])
        self.input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)
        self.shapes = {"x": [BUILT_AT.get(extent, extent) for extent in declared]}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, value):
        self.weights.append(
            onnx.numpy_helper.from_array(np.asarray(value), f"c{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape):
        return self.constant((self.random.normal(size=shape) / 2).astype(np.float32))

    def add(self, operator, inputs, shape, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        self.shapes[name] = list(shape)
        return name

    @staticmethod
    def is_fixed(extent):
        return all(extent % size for size in BUILT_AT.values())

    def unary(self, x, shape, axis):
        self.add(self.pick(["Relu", "Tanh", "Neg", "Abs", "Sigmoid", "Erf"]), [x], shape)

    def binary(self, x, shape, axis):
        def fits(other):
            pairs = zip(reversed(shape), reversed(other), strict=False)
            return len(other) <= len(shape) and all(theirs in (1, ours) for ours, theirs in pairs)

        other = self.pick([name for name, each in self.shapes.items() if fits(each)])
        self.add(self.pick(["Add", "Sub", "Mul", "Max"]), [x, other][:: self.pick([1, -1])], shape)

    def bias(self, x, shape, axis):
        extents = [n if self.is_fixed(n) and self.pick([0, 1]) else 1 for n in shape[axis:]]
        self.add(self.pick(["Add", "Mul"]), [x, self.weight(*extents)], shape)

    def transpose(self, x, shape, axis):
        order = self.random.permutation(len(shape)).tolist()
        self.add("Transpose", [x], [shape[i] for i in order], perm=order)

    def join_last_axes(self, x, shape, axis):
        if axis + 1 < len(shape):
            joined = [*shape[:axis], int(np.prod(shape[axis:]))]
            self.add("Reshape", [x, self.constant([0] * axis + [-1])], joined)

    def split_last_axis(self, x, shape, axis):
        if shape[-1] % 2 == 0 and len(shape) < 5:
            order = self.pick([1, -1])
            target = self.constant([0] * (len(shape) - 1) + [2, -1][::order])
            self.add("Reshape", [x, target], shape[:-1] + [2, shape[-1] // 2][::order])

    def slice(self, x, shape, axis):
        step = self.pick([-2, -1, 2]) if self.is_fixed(shape[axis]) else -1
        ends = [0, 2**62] if step > 0 else [-1, -(2**62)]
        bounds = [self.constant([value]) for value in [*ends, axis, step]]
        shape[axis] = -(-shape[axis] // abs(step))
        self.add("Slice", [x, *bounds], shape)

    def concat(self, x, shape, axis):
        other = self.pick([name for name, each in self.shapes.items() if each == shape])
        shape[axis] *= 2
        self.add("Concat", [x, other], shape, axis=axis)

    def gather(self, x, shape, axis):
        reach = shape[axis] if self.is_fixed(shape[axis]) else 1
        shape[axis] = 3
        self.add(
            "Gather", [x, self.constant(self.random.integers(-reach, reach, 3))], shape, axis=axis
        )

    def reduce(self, x, shape, axis):
        axes = sorted({axis, self.pick(range(len(shape)))})
        kept = [1 if i in axes else extent for i, extent in enumerate(shape)]
        self.add(self.pick(["ReduceMean", "ReduceMax"]), [x, self.constant(axes)], kept)

    def softmax(self, x, shape, axis):
        self.add("Softmax", [x], shape, axis=axis)

    def matmul(self, x, shape, axis):
        if self.is_fixed(shape[-1]):
            n = self.pick([1, 6, 20])
            self.add("MatMul", [x, self.weight(shape[-1], n)], [*shape[:-1], n])
        elif len(shape) > 1 and shape[-2] < 30:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            bounded = self.add("Softmax", [x], shape)
            t = self.add("Transpose", [x], [shape[i] for i in order], perm=order)
            self.add("MatMul", [bounded, t], [*shape[:-1], shape[-2]])

    def window(self, x, shape, axis):
        if len(shape) not in (3, 4) or not self.is_fixed(shape[1]):
            return
        size = self.pick([1, 3])
        window = {
            "kernel_shape": [size] * (len(shape) - 2),
            "pads": [size // 2] * 2 * (len(shape) - 2),
        }
        groups = self.pick([1, shape[1], None])
        if groups is None:
            self.add("MaxPool", [x], shape, **window)
            return
        weights = self.weight(shape[1], shape[1] // groups, *window["kernel_shape"])
        self.add("Tanh", [self.add("Conv", [x, weights], shape, group=groups, **window)], shape)

    def build(self):
        steps = [self.unary, self.binary, self.binary, self.binary, self.bias, self.transpose]
        steps += [self.join_last_axes, self.split_last_axis, self.slice, self.concat, self.gather]
        steps += [self.reduce, self.softmax, self.matmul, self.window]
        while len(self.nodes) < 24:
            x = self.pick(
                [name for name, shape in self.shapes.items() if np.prod(shape) < 30000][-3:]
            )
            self.pick(steps)(
                x, list(self.shapes[x]), int(self.random.integers(len(self.shapes[x])))
            )
        used = {name for node in self.nodes for name in node.input}
        results = [name for name in self.shapes if name not in used or self.random.random() < 0.05]
        outputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in results
        ]
        graph = helper.make_graph(self.nodes, "random", [self.input], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def check_seed(seed):
    source = RandomGraph(seed).build()
    dims = BUILT_AT if seed % 4 == 1 else {}
    free = {d.dim_param for d in source.graph.input[0].type.tensor_type.shape.dim}
    executable = compiled(
        source,
        dims={name: dims[name] for name in free & set(dims)},
        options={"fuse": seed % 8 != 7},
    )
    others = [] if dims else [{"a": 1, "b": 1}, {"a": 2, "b": 17}]
    check(executable.run, source, BUILT_AT, *others)


@pytest.mark.parametrize("seed", range(24))
def test_a_few(seed):
    check_seed(seed)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(24, 160))
def test_many(seed):
    check_seed(seed)
