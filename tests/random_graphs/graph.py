"""A graph while it grows, and the model that it becomes."""

import contextlib
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from ingot._check.comparison import is_float
from ingot._check.onnx_file import reads
from random_graphs.oracle import BFLOAT16, Oracle, Rejected, Tensor, make_model, value_info

FLOATS = [np.dtype(name) for name in ("float32", "float64", "float16")] + [BFLOAT16]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]
# Around the widths of vectors and tiles.
EXTENTS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 32, 33, 49, 65]


@dataclass(frozen=True)
class Case:
    """Whatever of `nodes` the outputs need, with every tensor's expected values."""

    nodes: list
    tensors: dict
    constants: set
    inputs: dict  # Their declared shapes.
    outputs: list

    def needed(self):
        """The nodes, and the names that they read."""
        nodes, names = [], set(self.outputs)
        for node in reversed(self.nodes):
            if any(name in names and name not in self.inputs for name in node.output):
                nodes.insert(0, node)
                names |= reads(node)
        return nodes, names

    def model(self):
        nodes, names = self.needed()
        return make_model(
            helper.make_graph(
                nodes,
                "random",
                [
                    value_info(name, self.tensors[name].dtype, shape)
                    for name, shape in self.inputs.items()
                    if name in names
                ],
                [value_info(name, self.tensors[name].dtype) for name in self.outputs],
                [
                    numpy_helper.from_array(self.tensors[name].values[0], name)
                    for name in sorted(names & self.constants)
                ],
            )
        )


class Graph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.tensors, self.constants, self.inputs = [], {}, set(), {}
        self.visible = []  # The tensors that a step may start from, the newest last.
        self.count = 0
        self.has_specials = self.chance(0.25)
        self.keeps_rows = self.chance(0.35)
        self.dtype = self.pick(DTYPES) if self.chance(0.4) else FLOATS[0]
        self.sizes = self._choose_sizes()
        self.oracle = Oracle(self.random, len(self.sizes))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        if len(choices) == 0:
            raise Rejected("there is nothing to choose from")
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, x):
        """Counted from either end."""
        first = 1 if self.keeps_rows and self.chance(0.95) else 0
        return self.pick(range(first, x.rank)) - self.pick([0, x.rank])

    def _choose_sizes(self):
        """The free dimensions, in each scene."""
        scenes = [{name: self.between(2, 13) for name in "abc"}]
        if self.chance(0.2):
            return scenes
        small = self.pick([[1, 1, 2, 3], [0, 1, 2, 5], [4, 8, 9]])
        scenes.append({name: self.pick(small) for name in "abc"})
        # Now and then, enough work for several threads.
        large = self.chance(0.3) and not self.has_specials
        scenes.append({name: self.between(1, 70 if large else 19) for name in "abc"})
        return scenes

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def numbers(self, dtype, shape, specials=False):
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if is_float(dtype):
            values = np.asarray(self.random.normal(size=shape))
            if self.chance(0.15):
                values = np.asarray(np.round(values * 2) / 2)  # Ties and zeros.
            odd = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0])
        else:
            values = np.asarray(self.random.integers(-9 * (dtype.kind == "i"), 10, shape), dtype)
            odd = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        if specials and values.size > 0:
            count = self.between(1, 3)
            values.flat[self.random.integers(values.size, size=count)] = self.random.choice(
                odd, count
            )
        return values.astype(dtype)

    def input(self, dtype, shape):
        """Each extent is a number or the name of a free dimension."""
        name = self.name("x")
        shapes = [[sizes.get(extent, extent) for extent in shape] for sizes in self.sizes]
        if max(map(np.prod, shapes)) > 60_000:
            raise Rejected("too large")
        self.inputs[name] = shapes[0] if len(shapes) == 1 else shape
        values = [self.numbers(dtype, each, self.has_specials) for each in shapes]
        self.tensors[name] = Tensor.exactly(name, values)
        return self.tensors[name]

    def declared(self, shape):
        """A Tensor's shape as an input would declare it, with 1 for what has no name."""
        names = {tuple(sizes[name] for sizes in self.sizes): name for name in "abc"}
        return [sizes[0] if len(set(sizes)) == 1 else names.get(sizes, 1) for sizes in shape]

    def constant(self, value, dtype=None):
        name = self.name("c")
        self.constants.add(name)
        self.tensors[name] = Tensor.exactly(name, [np.asarray(value, dtype)] * len(self.sizes))
        return self.tensors[name]

    def weight(self, dtype, *shape, scale=1.0):
        if np.prod(shape) > 200_000:
            raise Rejected("too large")
        values = self.numbers(dtype, shape)
        return self.constant(values * scale if is_float(dtype) else values, dtype)

    def node(self, operator, *inputs, outputs=1, **attributes):
        """An input is a Tensor, a name, None, or integers for an int64 constant."""

        def name_of(x):
            if x is None or isinstance(x, str):
                return x or ""
            return (x if isinstance(x, Tensor) else self.constant(x, np.int64)).name

        names = [self.name("t") for _ in range(outputs)]
        return helper.make_node(operator, list(map(name_of, inputs)), names, **attributes)

    def append(self, *nodes):
        """Returns the outputs of the last."""
        self.oracle.evaluate(nodes, self.tensors)
        self.nodes += nodes
        return [self.tensors[name] for name in nodes[-1].output]

    def add(self, operator, *inputs, **attributes):
        return self.append(self.node(operator, *inputs, **attributes))[0]

    def grow(self, steps, count, start=None):
        """Takes `count` steps, each from a recent tensor, or else in a chain from `start`."""
        for _ in range(count * 8):
            before = len(self.nodes)
            x = start or self.pick(self.visible[-self.pick([1, 1, 2, 4]) :])
            try:
                result = self.pick(steps)(self, x)
            except Rejected:
                del self.nodes[before:]
                continue
            self.visible += result if isinstance(result, list) else [result]
            start = start and self.visible[-1]
            count -= 1
            if count == 0:
                break
        return start

    @contextlib.contextmanager
    def region(self):
        """Yields a list, which on leaving has taken the nodes that were added meanwhile."""
        nodes, first, visible = [], len(self.nodes), list(self.visible)
        try:
            yield nodes
        finally:
            nodes += self.nodes[first:]
            del self.nodes[first:]
            self.visible = visible

    def case(self):
        used = set().union(*map(reads, self.nodes))
        names = dict.fromkeys(x.name for x in self.visible if x.name not in self.inputs)
        outputs = [name for name in names if name not in used or self.chance(0.08)]
        return Case(self.nodes, self.tensors, self.constants, self.inputs, outputs)
