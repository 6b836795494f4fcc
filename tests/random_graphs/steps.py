"""The ways in which a graph grows. Each takes a graph and a tensor, and returns what it added.

A step need not be valid: the oracle rejects it then. It must only keep clear of what ONNX leaves
undefined, and of the limits in docs/operators.md.
"""

import contextlib

import numpy as np
from onnx import helper, numpy_helper

from ingot._check.comparison import is_float
from random_graphs.graph import DTYPES, EXTENTS, Graph
from random_graphs.oracle import Rejected, Tensor, value_info, wide

INT64 = np.dtype(np.int64)
BOOL = np.dtype(bool)
STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def generate(seed):
    g = Graph(seed)
    while not g.visible:
        shape = [
            g.pick("bc") if g.chance(0.35) else g.pick(EXTENTS) if g.chance(0.99) else 0
            for _ in range(g.pick([0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 5]))
        ]
        if shape and (g.keeps_rows or g.chance(0.5)):
            shape[0] = "a"
        with contextlib.suppress(Rejected):
            g.visible.append(g.input(g.dtype, shape))
    # A few kinds of step meet each other far more often than all kinds do.
    steps = STEPS if g.chance(0.5) else [g.pick(STEPS) for _ in range(6)] + [binary]
    while not (case := g.case()).outputs:
        g.grow(steps, g.between(3, 16))
        steps = STEPS
    return case


def require(condition):
    if not condition:
        raise Rejected("the step does not suit this tensor")


def everywhere(x, predicate):
    return all(np.all(predicate(twin)) for scene in x.scenes for twin in scene)


def cast_to(g, x, dtype):
    if is_float(x.dtype) and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        require(everywhere(x, lambda v: (wide(v) >= low) & (wide(v) <= high)))
    return g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def extent(g, x, axis):
    """As a vector of one element, the way that exporters get it."""
    return g.add("Gather", g.add("Shape", x), [axis])


def broadcasts(a, b):
    pairs = zip(reversed(a.shape), reversed(b.shape), strict=False)
    return all(m == n or 1 in (m, n) for sizes in pairs for m, n in zip(*sizes, strict=True))


def partner(g, x, dtype=None):
    """An earlier tensor, an input or a constant, which broadcasts with `x`."""
    dtype = x.dtype if dtype is None else dtype
    earlier = [y for y in g.visible if y.dtype == dtype and broadcasts(x, y)]
    if earlier and g.chance(0.6):
        return g.pick(earlier)
    shape = [n if g.chance(0.7) else 1 for n in g.declared(x.shape)]
    if g.chance(0.3):
        first = g.declared(x.shape)[:1] if g.keeps_rows else shape[:1]
        return g.input(dtype, first + shape[1:])
    fixed = [1 if isinstance(n, str) or (g.keeps_rows and n == 0) else n for n in shape]
    return g.weight(dtype, *fixed[g.between(0, x.rank) :])


def some_axes(g, x):
    return sorted({g.axis(x) % x.rank for _ in range(g.between(1, 3))})


# Elementwise.


@step(8)
def unary(g, x):
    if x.dtype == BOOL:
        return g.add("Not", x)
    if not is_float(x.dtype):
        return g.add(g.pick(["Abs", "Neg", "Sign", "BitwiseNot", "Relu"]), x)
    common = "Relu Tanh Sigmoid Erf Neg Abs Exp Gelu LeakyRelu"
    rare = """Floor Ceil Round Sign Sqrt Log Sin Cos Atan Asinh Sinh Softplus Softsign Elu Selu
        HardSigmoid HardSwish Mish IsNaN IsInf Identity"""
    operator = g.pick(g.pick([common, rare]).split())
    # Both references compute these with the precision of float32.
    require(x.dtype != np.float64 or operator not in ("Erf", "Gelu", "HardSwish"))
    return g.add(operator, x)


@step(12)
def binary(g, x):
    a, b = [x, partner(g, x)][:: g.pick([1, -1])]
    if x.dtype == BOOL:
        return g.add(g.pick(["And", "Or", "Xor"]), a, b)
    operators = ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]
    if is_float(x.dtype):
        operators += ["Sum", "Mean"] + ["PRelu"] * (a is x and b.name in g.constants)
    else:
        operators += ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    return g.add(g.pick(operators), a, b)


@step(2)
def divide(g, x):
    y = partner(g, x)
    require(x.dtype != BOOL)
    if is_float(x.dtype):
        # The sign of a computed zero is not specified.
        require(y.name in g.inputs or everywhere(y, lambda v: v != 0))
        return g.add("Div", x, y) if g.chance(0.8) else g.add("Mod", x, y, fmod=1)
    # ONNX Runtime traps on these, and takes fmod through float64.
    require(everywhere(x, lambda v: np.abs(wide(v)) < 2**31))
    if not everywhere(y, lambda v: (v != 0) & (np.abs(wide(v)) < 2**31)):
        y = g.add("Clip", y, g.constant(2, x.dtype), g.constant(100, x.dtype))
    return g.add("Div", x, y) if g.chance(0.5) else g.add("Mod", x, y, fmod=g.between(0, 1))


@step(1)
def power(g, x):
    require(is_float(x.dtype) or everywhere(x, lambda v: np.abs(wide(v)) < 1000))
    exponents = [1, 2, 3]
    if is_float(x.dtype) and everywhere(x, lambda v: (v != 0) & (v != -np.inf)):
        exponents += [-1, 0.5, 1.5, -2]
    return g.add("Pow", x, g.constant(g.pick(exponents), x.dtype))


@step(1)
def clip(g, x):
    bounds = [g.constant(value, x.dtype) if g.chance(0.7) else None for value in (0, 2)]
    return g.add("Clip", x, *bounds)


@step(3)
def choose(g, x):
    condition = partner(g, x, BOOL)
    if g.chance(0.7):
        operator = g.pick(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
        condition = g.add(operator, x, partner(g, x))
    return condition if g.chance(0.2) else g.add("Where", condition, x, partner(g, x))


@step(3)
def cast(g, x):
    return cast_to(g, x, g.pick([g.dtype, g.pick(DTYPES)]))


# Views and shapes.


@step(5)
def transpose(g, x):
    kept = int(g.keeps_rows and g.chance(0.9))
    require(x.rank > 1 + kept)
    order = [*range(kept), *(kept + g.random.permutation(x.rank - kept)).tolist()]
    return g.add("Transpose", x, perm=order)


@step(5)
def reshape(g, x):
    """Joins two axes, splits one, or adds one."""
    axis = g.axis(x) % x.rank
    shape = g.add("Shape", x)
    parts = [g.add("Gather", shape, [each]) for each in range(x.rank)]
    if g.chance(0.5) and axis + 1 < x.rank:
        parts[axis : axis + 2] = [g.add("Mul", parts[axis], parts[axis + 1])]
    else:
        factor = g.pick([n for n in (1, 2, 3, 4, 8) if all(m % n == 0 for m in x.shape[axis])])
        parts[axis : axis + 1] = [g.add("Div", parts[axis], [factor]), [factor]][:: g.pick([1, -1])]
    is_empty = any(value.size == 0 for value in x.values)
    if not is_empty and g.chance(0.5):
        parts[g.pick(range(len(parts)))] = [-1]
    allowzero = int(is_empty or g.chance(0.3))
    return g.add("Reshape", x, g.add("Concat", *parts, axis=0), allowzero=allowzero)


@step(3)
def change_rank(g, x):
    ones = [axis for axis in range(x.rank) if x.fixed(axis) == 1]
    if ones and g.chance(0.6):
        return g.add("Squeeze", x, [g.pick(ones)])
    if g.chance(0.3):
        return g.add("Flatten", x, axis=g.axis(x))
    return g.add("Unsqueeze", x, [g.between(min(int(g.keeps_rows), x.rank), x.rank)])


@step(5)
def slice_(g, x):
    axis, stride = g.axis(x), g.pick([1, 1, 1, 2, 3, -1, -2])
    ends = [g.pick([0, 0, 1, 2, -3, -100]), g.pick([2**62, 2**62, -1, -2, 3, 5, 17])]
    start, end = ([each] for each in ends[:: 1 if stride > 0 else -1])
    if g.chance(0.25):
        other = g.pick(g.visible)
        end = g.add("Div", extent(g, other, g.axis(other)), [g.between(1, 3)])
    return g.add("Slice", x, start, end, [axis], [stride])


@step(2)
def split(g, x):
    axis = g.axis(x)
    if g.chance(0.5):
        count = g.between(2, 3)
        return g.append(g.node("Split", x, outputs=count, num_outputs=count, axis=axis))
    first = [g.between(0, min(x.shape[axis]))]
    sizes = g.add("Concat", first, g.add("Sub", extent(g, x, axis), first), axis=0)
    return g.append(g.node("Split", x, sizes, outputs=2, axis=axis))


@step(4)
def concat(g, x):
    axis = g.axis(x) % x.rank

    def others(y):
        return y.dtype, y.rank, y.shape[:axis], y.shape[axis + 1 :]

    fitting = [y for y in (x, *g.visible) if others(y) == others(x)]
    if g.chance(0.2):
        fitting += [g.add("Slice", x, [i], [i + 1], [axis]) for i in range(4)]
    parts = [x, *(g.pick(fitting) for _ in range(g.pick([1, 1, 1, 2, 3, 9])))]
    return g.add("Concat", *parts[:: g.pick([1, -1])], axis=axis)


@step(2)
def repeat(g, x):
    if g.chance(0.5):
        return g.add("Expand", x, g.add("Shape", partner(g, x)))
    repeats = [1] * x.rank
    repeats[g.axis(x)] = g.pick([0, 2, 2, 2, 3, 3])
    return g.add("Tile", x, repeats)


@step(2)
def pad(g, x):
    axes = some_axes(g, x)
    mode = g.pick(["constant", "constant", "reflect", "edge", "wrap"])
    # The order of cropping and copying is not specified.
    pads = [g.between(-1 if mode == "constant" else 0, 3) for _ in axes * 2]
    require(
        all(min(x.shape[axis]) >= 2 for axis in axes) or (mode == "constant" and min(pads) >= 0)
    )
    return g.add("Pad", x, pads, g.weight(x.dtype), axes, mode=mode)


@step(1)
def rearrange(g, x):
    if x.rank == 4 and g.chance(0.7):
        if g.chance(0.5):
            require(all(size % 2 == 0 for sizes in x.shape[2:] for size in sizes))
            return g.add("SpaceToDepth", x, blocksize=2)
        require(all(size % 4 == 0 for size in x.shape[1]))
        return g.add("DepthToSpace", x, blocksize=2, mode=g.pick(["DCR", "CRD"]))
    require(x.rank >= 2)
    return g.add("Trilu", x, g.between(-2, 2), upper=g.between(0, 1))


@step(2)
def sizes_as_data(g, x):
    axis = g.axis(x) % x.rank
    size = g.add("Squeeze", extent(g, x, axis), [0])
    if g.chance(0.5):
        positions = g.add("Range", 0, size, 1)
        size = g.add("Unsqueeze", positions, list(range(1, x.rank - axis)))
    else:
        size = cast_to(g, size, g.pick([INT64, np.dtype(np.int32), np.dtype(np.uint8)]))
        for _ in range(g.between(1, 4)):
            operator = g.pick(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
            size = g.add(operator, size, g.constant(g.between(1, 100), size.dtype))
    return g.add(g.pick(["Add", "Max"]), x, cast_to(g, size, x.dtype))


# Indexing.


def indices(g, x, axis, shape):
    """Valid ones, of a shape as an input declares it."""
    require(min(x.shape[axis]) > 0)
    dtype = g.pick([INT64, INT64, np.dtype(np.int32)])
    if g.chance(0.5) and not any(isinstance(n, str) for n in shape):
        reach = min(x.shape[axis])
        return g.constant(g.random.integers(-reach, reach, shape), dtype)
    size = cast_to(g, g.add("Squeeze", extent(g, x, axis), [0]), dtype)
    valid = g.add("Mod", g.input(dtype, shape), size)
    return g.add("Sub", valid, size) if g.chance(0.3) else valid


@step(3)
def gather(g, x):
    axis = g.axis(x)
    shape = [g.pick([1, 2, 3, 17, "b"]) for _ in range(g.between(0, 2))]
    return g.add("Gather", x, indices(g, x, axis, shape), axis=axis)


@step(1)
def embed(g, x):
    require(x.dtype.kind == "i")
    rows = g.between(1, 20)
    positions = g.add("Mod", cast_to(g, x, INT64), rows)
    if g.chance(0.3):
        return g.add("OneHot", positions, rows, g.weight(g.dtype, 2), axis=g.axis(x))
    return g.add("Gather", g.weight(g.dtype, rows, g.pick(EXTENTS)), positions)


@step(3)
def elements(g, x):
    axis = g.axis(x)
    shape = g.declared(x.shape)
    shape[axis] = g.pick([1, 1, 2, 5])
    positions = indices(g, x, axis, shape)
    gathered = g.add("GatherElements", x, positions, axis=axis)
    if g.chance(0.4):
        return gathered
    reduction = g.pick(["add", "mul", "max", "min"] + ["none"] * 4 * (shape[axis] == 1))
    updates = g.input(x.dtype, shape) if g.chance(0.5) else gathered
    if reduction in ("max", "min") and is_float(x.dtype):
        # ONNX Runtime keeps a NaN in the data, but drops one in the updates.
        require(not any(np.isnan(wide(value)).any() for value in updates.values))
    return g.add("ScatterElements", x, positions, updates, axis=axis, reduction=reduction)


@step(2)
def slices(g, x):
    require(x.rank > 0)
    count = g.pick([1, 3])
    columns = [indices(g, x, axis, [count, 1]) for axis in range(g.between(1, min(x.rank, 3)))]
    positions = g.add("Concat", *(cast_to(g, each, INT64) for each in columns), axis=1)
    gathered = g.add("GatherND", x, positions)
    if g.chance(0.5):
        return gathered
    # ONNX Runtime updates slices in parallel, which is safe on its one thread.
    reduction = g.pick(["add", "mul", "max", "min"] + ["none"] * 4 * (count == 1))
    return g.add("ScatterND", x, positions, unary(g, gathered), reduction=reduction)


@step(1)
def select_by_data(g, x):
    axis = g.axis(x)
    if g.chance(0.4):
        return g.add("NonZero", x)
    length = g.declared(x.shape)[axis]
    require(length != 1 or min(x.shape[axis]) >= 1)
    return g.add("Compress", x, g.input(BOOL, [length]), axis=axis)


# Along axes.


def is_small(x):
    """The references take some integers through floats, or saturate."""
    return is_float(x.dtype) or everywhere(x, lambda v: np.abs(wide(v)) < 1000)


@step(6)
def reduce(g, x):
    names = ["Max", "Min"]
    if is_small(x):
        names += ["Sum", "Sum", "L1", "SumSquare"]
    if is_float(x.dtype):
        # The mean of nothing is not defined.
        names += ["L2", "Prod"] + ["Mean", "Mean", "LogSumExp"] * all(v.size for v in x.values)
    return g.add(f"Reduce{g.pick(names)}", x, some_axes(g, x), keepdims=int(g.chance(0.7)))


def has_no_nan(x):
    """For the operators that do not say where NaN ranks."""
    return everywhere(x, lambda v: v == v)


@step(1)
def arg_extremum(g, x):
    axis = g.axis(x)
    require(has_no_nan(x) and min(x.shape[axis]) > 0)
    flags = {name: g.between(0, 1) for name in ("keepdims", "select_last_index")}
    return g.add(g.pick(["ArgMax", "ArgMin"]), x, axis=axis, **flags)


@step(2)
def order(g, x):
    axis = g.axis(x)
    require(has_no_nan(x) and all(value.size for value in x.values))
    if g.chance(0.25):
        return g.add("Unique", x)
    count = [g.between(1, min(x.shape[axis]))] if g.chance(0.7) else extent(g, x, axis)
    return g.append(g.node("TopK", x, count, outputs=2, axis=axis, largest=g.between(0, 1)))


@step(1)
def sequence(g, x):
    nodes = [g.node("SequenceConstruct", x, x if g.chance(0.5) else g.add("Identity", x))]
    if g.chance(0.5):
        other = g.pick([y for y in (x, *g.visible) if (y.dtype, y.shape) == (x.dtype, x.shape)])
        nodes.append(g.node("SequenceInsert", nodes[-1].output[0], other, g.between(-2, 2)))
    last = nodes[-1].output[0]
    if g.chance(0.5):
        return g.append(*nodes, g.node("SequenceAt", last, g.add("Mod", g.input(INT64, []), 2)))
    stacks = g.between(0, 1)
    return g.append(*nodes, g.node("ConcatFromSequence", last, axis=g.axis(x), new_axis=stacks))


@step(1)
def cumulate(g, x):
    return g.add("CumSum", x, g.axis(x), exclusive=g.between(0, 1), reverse=g.between(0, 1))


@step(3)
def softmax(g, x):
    return g.add(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis(x))


@step(3)
def normalize(g, x):
    require(is_float(x.dtype) and x.rank > 0 and min(x.shape[-1]) > 0)
    if x.fixed(-1) and g.chance(0.4):
        scale, bias = (g.weight(x.dtype, x.fixed(-1)) for _ in range(2))
        return g.add("LayerNormalization", x, scale, bias, epsilon=0.01)
    if x.rank > 2 and x.fixed(1) and g.chance(0.4):
        scale, bias, mean = (g.weight(x.dtype, x.fixed(1)) for _ in range(3))
        variance = g.constant(g.random.uniform(0.5, 2, x.fixed(1)), x.dtype)
        return g.add("BatchNormalization", x, scale, bias, mean, variance)
    # Spelt out, for the compiler to find.
    if g.chance(0.6):
        x = g.add("Sub", x, g.add("ReduceMean", x, [-1]))
    variance = g.add("ReduceMean", g.add("Pow", x, g.constant(2, x.dtype)), [-1])
    return g.add("Div", x, g.add("Sqrt", g.add("Add", variance, g.constant(0.1, x.dtype))))


# Products and windows.


@step(6)
def matmul(g, x):
    require(x.rank > 0 and x.dtype != BOOL and is_small(x))
    depth = x.fixed(-1)
    if depth is None or g.chance(0.3):
        y = g.pick(
            [y for y in (x, *g.visible) if y.dtype == x.dtype and y.shape[-1:] == x.shape[-1:]]
        )
        require(is_small(y))
        if y.rank > 1:
            y = g.add("Transpose", y, perm=[*range(y.rank - 2), y.rank - 1, y.rank - 2])
        return g.add("MatMul", x, y)
    width, scale = g.pick([*EXTENTS, 100, 600]), max(depth, 1) ** -0.5
    if x.rank == 2 and is_float(x.dtype) and g.chance(0.5):
        weights, bias = g.weight(x.dtype, width, depth, scale=scale), g.weight(x.dtype, width)
        return g.add("Gemm", x, weights, bias, transB=1, alpha=g.pick([1.0, 0.5]))
    if g.chance(0.2) and x.rank > 1 and x.fixed(-2):
        return g.add("MatMul", g.weight(x.dtype, width, x.fixed(-2), scale=scale), x)
    return g.add("MatMul", x, g.weight(x.dtype, depth, width, scale=scale))


@step(2)
def attention(g, x):
    require(x.rank > 2 and is_float(x.dtype) and is_small(x))
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    *batch, _, depth = g.declared(x.shape)
    batch[1:] = [n if g.chance(0.7) else 1 for n in batch[1:]]
    length = g.pick([*EXTENTS, *"bbbccc"])

    def vary(y):
        return g.pick([unary, binary])(g, y) if g.chance(0.3) else y

    def matrices(rows, columns):
        if g.chance(0.5):
            return vary(g.input(x.dtype, [*batch, rows, columns]))
        return g.add("Transpose", vary(g.input(x.dtype, [*batch, columns, rows])), perm=swap)

    scores = vary(vary(g.add("MatMul", x, matrices(depth, length))))
    values = matrices(length, g.pick([*EXTENTS, "b"]))
    return g.add("MatMul", vary(g.add("Softmax", scores)), values)


@step(1)
def einsum(g, x):
    y = g.pick([y for y in (x, *g.visible) if y.dtype == x.dtype])
    require(x.rank > 0 and is_small(x) and is_small(y))
    left = "abcdef"[: x.rank]
    right = ""
    for sizes, fresh in zip(y.shape, "uvwxyz", strict=False):
        shared = [left[i] for i in range(x.rank) if x.shape[i] == sizes and left[i] not in right]
        right += g.pick(shared) if shared else fresh
    labels = sorted(set(left + right))
    result = "".join(label for label in g.random.permutation(labels) if g.chance(0.6))
    apart = [sizes for sizes, label in zip(y.shape, right, strict=True) if label not in left]
    require(np.prod([max(sizes) or 1 for sizes in x.shape + apart], dtype=float) < 2e6)
    return g.add("Einsum", x, y, equation=f"{left},{right}->{result}")


def window(g, x, dilated):
    """Its attributes. It fits the padded input."""
    require(3 <= x.rank <= 5 and is_float(x.dtype) and all(map(min, x.shape[1:])))
    spatial = x.rank - 2
    if g.chance(0.35):
        return {"kernel_shape": [3] * spatial, "pads": [1] * 2 * spatial}
    sizes = [g.pick([1, 2, 3, 3, 5]) for _ in range(spatial)]
    dilations = [g.pick([1, 1, 2]) if dilated else 1 for _ in sizes]
    pads = [g.between(0, size - 1) for size in sizes * 2]
    for axis, (size, dilation) in enumerate(zip(sizes, dilations, strict=True)):
        padded = min(x.shape[2 + axis]) + pads[axis] + pads[spatial + axis]
        require(padded > (size - 1) * dilation)
    strides = [g.pick([1, 1, 2, 3]) for _ in sizes]
    return {"kernel_shape": sizes, "pads": pads, "strides": strides, "dilations": dilations}


@step(8)
def convolve(g, x):
    attributes = window(g, x, dilated=True)
    channels = x.fixed(1)
    require(channels and x.dtype != np.float64)
    groups = g.pick([1, 1, channels, g.pick([n for n in (1, 2, 3, 4) if channels % n == 0])])
    filters = groups * g.pick([*EXTENTS, 32, 48] if groups == 1 else [1, 1, 2, 5])
    sizes = attributes["kernel_shape"]
    scale = (np.prod(sizes) * channels / groups) ** -0.5
    operator, shape = "Conv", (filters, channels // groups)
    if g.chance(0.15) and everywhere(x, np.isfinite):
        operator, shape = "ConvTranspose", (channels, filters // groups)
    weights = g.weight(x.dtype, *shape, *sizes, scale=scale)
    bias = g.weight(x.dtype, filters) if g.chance(0.6) else None
    return g.add(operator, x, weights, bias, group=groups, **attributes)


@step(4)
def pool(g, x):
    attributes = window(g, x, dilated=False)
    if g.chance(0.5):
        require(everywhere(x, np.isfinite))
        return g.add("MaxPool", x, **attributes) if g.chance(0.8) else g.add("GlobalMaxPool", x)
    if g.chance(0.2):
        return g.add("GlobalAveragePool", x)
    return g.add("AveragePool", x, count_include_pad=g.between(0, 1), **attributes)


@step(1)
def resize(g, x):
    require(x.rank == 4 and is_small(x) and everywhere(x, np.isfinite) and all(map(min, x.shape)))
    scales = g.constant([1, 1, g.pick([1, 2, 3]), g.pick([2, 4])], np.float32)
    # The scales, and so the weights, have only the precision of float32.
    interpolates = is_float(x.dtype) and x.dtype != np.float64
    mode = g.pick(["nearest", "linear"]) if interpolates else "nearest"
    return g.add("Resize", x, None, scales, mode=mode)


@step(1)
def recur(g, x):
    require(x.rank == 3 and x.fixed(2) and x.dtype == np.float32)
    require(everywhere(x, np.isfinite) and all(map(min, x.shape)))
    operator, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, ways = g.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    hidden = g.pick([1, 5, 16])
    weights = [g.weight(x.dtype, ways, gates * hidden, n, scale=0.2) for n in (x.fixed(2), hidden)]
    steps = g.add("Transpose", x, perm=[1, 0, 2])
    y = g.add(operator, steps, *weights, hidden_size=hidden, direction=direction)
    return g.add("Transpose", y, perm=[2, 0, 1, 3])


# Control flow.


def result_like(g, x, steps):
    """A new tensor of the dtype and rank of `x`, some steps on from it."""
    first = len(g.visible)
    g.grow(STEPS, steps, start=x)
    alike = [y for y in g.visible[first:] if (y.dtype, y.rank) == (x.dtype, x.rank)]
    return g.add("Identity", [x, *alike][-1])


def subgraph(g, nodes, parameters, results):
    def declare(x):
        return value_info(x.name, x.dtype, [None] * x.rank)

    # The constants that a region reads may be its own, or come from outside.
    names = sorted({name for node in nodes for name in node.input} & g.constants)
    weights = [numpy_helper.from_array(g.tensors[name].values[0], f"{name}_") for name in names]
    if g.chance(0.5):
        weights = []
    for node in nodes if weights else ():
        node.input[:] = [f"{name}_" if name in names else name for name in node.input]
    inputs, outputs = list(map(declare, parameters)), list(map(declare, results))
    return helper.make_graph(nodes, g.name("region"), inputs, outputs, weights)


def parameter(g, scenes):
    """Of a region, with what it holds in the first iteration."""
    name = g.name("p")
    g.tensors[name] = Tensor(name, scenes)
    return g.tensors[name]


def condition(g, x):
    if g.chance(0.5):
        return g.input(BOOL, [])
    return g.add("Less", g.add("Squeeze", extent(g, x, g.axis(x)), [0]), g.between(2, 9))


@step(2)
def branch(g, x):
    branches = {}
    for name in ("then_branch", "else_branch"):
        with g.region() as nodes:
            result = result_like(g, x, g.between(1, 3))
        branches[name] = subgraph(g, nodes, [], [result])
    return g.add("If", condition(g, x), **branches)


@step(2)
def loop(g, x):
    limit = g.between(0, 3)
    if g.chance(0.5):
        limit = g.add("Mod", g.input(INT64, []), 4)
    turn = parameter(g, g.constant(0, INT64).scenes)
    going, state = parameter(g, g.constant(True).scenes), parameter(g, x.scenes)
    with g.region() as nodes:
        g.visible += [turn, state]
        results = [g.add("Identity", going) if g.chance(0.7) else g.add("Less", turn, 1)]
        results.append(result_like(g, state, g.between(1, 3)))
        if g.chance(0.4):
            results.append(g.add("Identity", g.pick(g.visible[-3:])))
    body = subgraph(g, nodes, [turn, going, state], results)
    return g.append(g.node("Loop", limit, g.constant(True), x, outputs=len(results) - 1, body=body))


@step(2)
def scan(g, x):
    axis = g.axis(x) % x.rank
    require(x.fixed(axis) in (1, 2, 3, 4))
    rows = g.add("Transpose", x, perm=[axis, *(each for each in range(x.rank) if each != axis)])
    first = g.add("Gather", rows, 0)
    state, row = parameter(g, first.scenes), parameter(g, first.scenes)
    with g.region() as nodes:
        g.visible += [state, row]
        mixed = g.add("Xor" if x.dtype == BOOL else "Max", state, row)
        results = [g.add("Identity", mixed), result_like(g, mixed, g.between(1, 2))]
    body = subgraph(g, nodes, [state, row], results)
    return g.append(g.node("Scan", first, rows, outputs=2, body=body, num_scan_inputs=1))
