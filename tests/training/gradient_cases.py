"""Small models that between them reach every gradient rule, through the operators of ONNX."""

import numpy as np
from gradient_checks import case, constant, ints


def each(operators, of="a"):
    """Their results, one after another."""
    nodes = [f"r{i} = {operator}({of})\n" for i, operator in enumerate(operators.split())]
    return "".join(nodes) + f"y = Concat<axis = 0>({', '.join(f'r{i}' for i in range(len(nodes)))})"


def indices(values, name="i"):
    return constant(name, values, "int64")


def conv(x, weights, attributes="", operator="Conv"):
    return case(f"y = {operator}{attributes and f'<{attributes}>'}(x, k)", x=x, k=weights)


def pool(operator, x, attributes):
    return case(f"y = {operator}<{attributes}>(x)", x=x)


def scatter(reduction, data=(2, 4), updates=(2, 3)):
    node = f'y = ScatterElements<axis = 1, reduction = "{reduction}">(a, i, b)'
    return case(indices([[1, 3, 1], [0, -1, 2]]) + node, a=data, b=updates)


def resize(attributes):
    nodes = constant("s", [1, 1, 1.5, 2], "float") + f"y = Resize<{attributes}>(x, , s)"
    return case(nodes, x=("n", 2, 4, 3))


def pad(mode):
    return case(ints("p", 1, 2, 2, -1) + f'y = Pad<mode = "{mode}">(a, p)', a=("t", "h"))


def recurrent(operator, gates, attributes="", directions=1, rest="", **more):
    return case(
        constant("lengths", [4, 2], "int32")
        + f"""all, last = {operator}<hidden_size = 3{attributes}>(x, W, R, B{rest})
        y = Add(all, last)""",
        x=("t", "n", 2),
        W=(directions, 3 * gates, 2),
        R=(directions, 3 * gates, 3),
        B=(directions, 6 * gates),
        **more,
    )


def loop(body, outputs="y", collected="", **operands):
    """Three iterations that carry `state` from `a` to `next`."""
    return case(
        indices(3, "limit")
        + constant("yes", 1, "bool")
        + f"""{outputs} = Loop(limit, yes, a) <body = body (int64 i, bool going, state)
            => (bool again, next{collected}) {{ {body} }}>""",
        **operands,
    )


def branch(test):
    return case(
        f"""total = ReduceSumSquare<keepdims = 0>(a) {constant("zero", 0)}
        test = {test}(total, zero)
        y = If(test) <
            then_branch = yes () => (p) {{ m = Mul(a, b) p = Tanh(m) }},
            else_branch = no () => (q) {{ e = Exp(a) q = Concat<axis = 0>(e, a) }}>""",
        a=("n", 3),
        b=(3,),
    )


POSITIVE = [[0.3, 1.7, 0.9], [2.5, 0.1, 1.2]]
WITH_ZEROS = [[0.5, -2, 3, 0.7], [1.5, 0, -2, 0.4], [0, 2, 0, 3]]
IMAGE = ("n", 3, "h", "w")
HEADS = {"q": ("n", 2, "t", 3), "k": ("n", 2, "t", 3), "v": ("n", 2, "t", 2)}
AFFINE = {"scale": (4,), "bias": (4,)}
GOING = "again = Identity(going)\n"

# One or two for each rule.
RULES = {
    "functions": case(
        each("Neg Abs Exp Sigmoid Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Atanh"),
        a=("h",),
    ),
    "functions of positives": case(each("Sqrt Log Reciprocal"), a=POSITIVE),
    "acosh": case("y = Acosh(a)", a=[1.2, 3]),
    "arithmetic": case(each("Add Sub Mul Div Min Max Mod<fmod=1>", "a, b"), a=("n", 3), b=(3,)),
    "power": case("y = Pow(a, b)", a=POSITIVE, b=(2, 1)),
    "activations": case(
        each("Relu LeakyRelu Elu Selu Celu Softplus Softsign Mish HardSigmoid HardSwish Gelu"),
        a=[-3.5, -1.2, -0.3, 0.4, 2, 3.5],
    ),
    "where": case("m = Less(a, b) p = Mul(a, a) y = Where(m, p, b)", a=("n", 3), b=(3,)),
    "free axes that broadcast": case("y = Mul(a, b)", a=("one", "c"), b=("t", "c")),
    "transpose and reshape": case(
        ints("s", -1, 2) + "p = Transpose<perm = [2, 0, 1]>(a) y = Reshape(p, s)", a=("n", 3, 4)
    ),
    "slices with steps": case(
        ints("s", 1, -2) + ints("e", 9, 0) + ints("d", 2, -3) + "y = Slice(a, s, e, , d)",
        a=("h", "w"),
    ),
    "split and concat": case(
        "p, q, r = Split<axis = 1, num_outputs = 3>(a) m = Mul(p, r) y = Concat<axis = 0>(m, b)",
        a=("n", 6),
        b=("c", 2),
    ),
    "diagonal": case('y = Einsum<equation = "bii->bi">(a)', a=("n", 3, 3)),
    "embedding": case(indices([[1, 4, 1], [-1, 0, 1]]) + "y = Gather(a, i)", a=(6, 19)),
    "scatter": scatter("none"),
    "scatter by sum": scatter("add"),
    "scatter by product": scatter("mul", WITH_ZEROS[:2], [[0, 2, 3], [2, 0.5, -1]]),
    "scatter by maximum": scatter("max"),
    "reductions": case(
        ints("axes", 0, 2) + each("ReduceSum ReduceMean ReduceMax ReduceMin", "a, axes"),
        a=("n", 3, "t"),
    ),
    "product": case(ints("axes", 1) + "y = ReduceProd(a, axes)", a=WITH_ZEROS),
    "running sum": case(indices(0) + each("CumSum CumSum<reverse=1>", "a, i"), a=("t", 3)),
    "running product": case(indices(1) + "y = CumProd(a, i)", opset=26, a=WITH_ZEROS),
    "softmax": case(each("Softmax LogSoftmax Softmax<axis=0>"), a=("n", "h")),
    "layer normalisation": case("y = LayerNormalization(x, scale, bias)", x=("n", 4), **AFFINE),
    "RMS normalisation": case("y = RMSNormalization(x, scale)", x=("n", 4), scale=(4,)),
    "gemm": case("y = Gemm<transB = 1, alpha = 0.5>(a, b, c)", a=("n", 3), b=(4, 3), c=(4,)),
    "matmul with shared weights": case("y = MatMul(a, b)", a=(3, 4), b=("n", 4, "h")),
    "causal attention": case("y = Attention<is_causal = 1>(q, k, v)", **HEADS),
    "convolution": conv(IMAGE, (4, 3, 3, 3), "pads = [1, 1, 1, 1]"),
    "strided groups": conv(
        ("n", 12, "h", "w"), (4, 6, 3, 2), "group = 2, strides = [2, 3], pads = [1, 0, 2, 1]"
    ),
    "depthwise": conv(IMAGE, (3, 1, 3, 2), "group = 3, dilations = [1, 2], pads = [1, 1, 0, 2]"),
    "max pool": pool(
        "MaxPool", IMAGE, "kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 1]"
    ),
    "average pool": pool("AveragePool", IMAGE, "kernel_shape = [2, 3], pads = [1, 1, 0, 1]"),
    "cross-entropy": case(
        indices([2, 1, 0, 2]) + "y = SoftmaxCrossEntropyLoss<ignore_index = 1>(a, i, b)",
        a=(4, 3),
        b=[0.5, 1, 2],
    ),
    "then": branch("Greater"),
    "LSTM": recurrent("LSTM", 4),
    "loop that grows": loop(
        GOING + "m = Mul(state, b) s = Sin(m) next = Concat<axis = 0>(s, a)", a=("n", 2), b=(2,)
    ),
}

OPERATORS = {
    "GELU by tanh": case(each('Gelu<approximate="tanh">'), a=[-30, -1.2, 0.4, 30]),
    "smooth at zero": case(each("Softplus Mish Softsign Gelu"), a=[0, 0.5]),
    "PRelu and Clip": case(
        "p = PRelu(a, b) y = Clip(p, lo, hi)", a=("h", 3), b=(3,), lo=-0.2, hi=0.5
    ),
    "steps beside slopes": case(
        "f = Floor(a) s = Sign(a) m = Mul(f, a) y = Add(m, s)", a=[-1.5, 0.3, 2.7]
    ),
    "free axes that match": case("y = Mul(a, b)", a=("n", "c"), b=(2, 3)),
    "empty": case("m = MatMul(a, b) y = Concat<axis = 0>(m, b)", a=("none", 3), b=(3, 3)),
    "expand and tile": case(
        ints("s", 2, 1, 3) + ints("r", 1, 2, 2) + "e = Expand(a, s) y = Tile(e, r)", a=("n", 1)
    ),
    "overlapping slices": case(
        ints("zero", 0)
        + ints("one", 1)
        + ints("three", 3)
        + ints("four", 4)
        + "p = Slice(a, zero, three) q = Slice(a, one, four) y = Mul(p, q)",
        a=(5, 2),
    ),
    "long step": case(
        ints("s", 1) + ints("e", 999) + ints("d", 70) + "y = Slice(a, s, e, , d)", a=(145,)
    ),
    "depth to space": case("y = DepthToSpace<blocksize = 2>(x)", x=("n", 4, 2, "c")),
    "constant padding": case(ints("p", 1, 2, 2, -1) + "y = Pad(a, p, b)", a=("t", "h"), b=()),
    "reflecting padding": pad("reflect"),
    "edge padding": pad("edge"),
    "nearest resize": resize('mode = "nearest"'),
    "linear resize": resize('mode = "linear"'),
    "grid sample": case("y = GridSample(x, grid)", x=("n", 2, 4, 3), grid=("n", 2, 2, 2)),
    "gather of elements": case(
        indices([[1, 1], [0, 2]]) + "y = GatherElements<axis = 1>(a, i)", a=(3, 3)
    ),
    "gather of slices": case(
        indices([[1, 0], [1, 0], [0, 2]]) + "y = GatherND(a, i)", a=(2, 3, "t")
    ),
    "top k": case(ints("k", 2) + "y, i = TopK(a, k)", a=("n", 5)),
    "compress": case("m = Less(a, b) p = Mul(a, b) y = Compress(p, m)", a=(9,), b=(9,)),
    "scatter by minimum": scatter("min"),
    "norms": case(
        ints("axes", 1) + each("ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare", "a, axes"),
        a=("n", "t"),
    ),
    "batch normalisation": case(
        "y, m, v = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance)",
        statistics={"mean": [0] * 4, "variance": [1] * 4},
        x=("n", 4, 3, 2),
        **AFFINE,
    ),
    "instance normalisation": case(
        "y = InstanceNormalization(x, scale, bias)", x=("n", 4, "c", 2), **AFFINE
    ),
    "group normalisation": case(
        "y = GroupNormalization<num_groups = 2>(x, scale, bias)", x=("n", 4, "c"), **AFFINE
    ),
    "other normalisations": case(
        each("LpNormalization MeanVarianceNormalization LRN<size=3,alpha=0.5>"), a=("n", 4, 2, 2)
    ),
    "transposed gemm": case("y = Gemm<transA = 1>(a, b)", a=(3, "n"), b=(3, 4)),
    "wide gemms": case(
        "p = Gemm<transB = 1>(a, b) q = Tanh(p) y = MatMul(q, c)",
        a=(19, 70),
        b=(83, 70),
        c=(83, 35),
    ),
    "vectors": case("p = MatMul(a, b) y = MatMul(c, p)", a=("n", 3, 4), b=(4,), c=("n",)),
    "batches that broadcast": case("y = MatMul(a, b)", a=("n", 1, 2, 3), b=(1, 3, 3, 2)),
    "grouped queries": case(
        "y = Attention<softcap = 2.0>(q, k, v, mask)",
        **HEADS | {"q": ("n", 4, "t", 3), "mask": ("t", "t")},
    ),
    "a query that sees no key": case(
        constant("mask", np.tri(4, k=-1, dtype=int), "bool") + "y = Attention(q, k, v, mask)",
        **HEADS,
    ),
    "rotary embedding": case(
        "y = RotaryEmbedding<interleaved = 1>(x, cos, sin)",
        x=("n", 2, "t", 4),
        cos=("n", "t", 2),
        sin=("n", "t", 2),
    ),
    "wide convolution": conv(("n", 20, 5, 6), (35, 20, 3, 3), "pads = [1, 1, 1, 1]"),
    "pointwise": conv(("n", 8, "h", "w"), (6, 4, 1, 1), "group = 2"),
    "strided pointwise": conv(IMAGE, (4, 3, 1, 1), "strides = [2, 2]"),
    "patches": conv(("n", 3, 7, 6), (4, 3, 3, 3), "strides = [3, 3]"),
    "padding beyond the window": conv(IMAGE, (2, 3, 2, 1), "pads = [3, 2, 0, 2]"),
    "strides and dilations": conv(
        ("n", 2, 11, 10), (3, 2, 3, 2), "strides = [2, 3], dilations = [2, 2], pads = [2, 0, 1, 1]"
    ),
    "same padding": conv(IMAGE, (2, 3, 3, 4), 'strides = [2, 1], auto_pad = "SAME_LOWER"'),
    "strided depthwise": conv(IMAGE, (3, 1, 3, 3), "group = 3, strides = [2, 2]"),
    "depth multiplier": conv(IMAGE, (6, 1, 2, 2), "group = 3"),
    "1-D convolution": conv(("n", 7, "w"), (2, 7, 3), "strides = [2], pads = [2, 1]"),
    "3-D convolution": conv(("n", 2, "c", 4, 3), (2, 2, 2, 2, 2), "strides = [1, 2, 1]"),
    "transposed convolution": conv(
        ("n", 2, "c", "t"), (2, 3, 3, 3), "strides = [2, 2], pads = [1, 1, 0, 1]", "ConvTranspose"
    ),
    "as many pixels in another shape": conv(
        (2, 2, 3, 2),
        (2, 3, 1, 1),
        "pads = [0, 0, 1, 0], output_padding = [0, 1], dilations = [1, 2]",
        "ConvTranspose",
    ),
    "growing blocks": conv(("n", 2, "c", "t"), (2, 3, 2, 2), "strides = [2, 2]", "ConvTranspose"),
    "plain max pool": pool("MaxPool", ("n", 19, 5, 6), "kernel_shape = [2, 2], strides = [2, 2]"),
    "dilated max pool": pool(
        "MaxPool", ("n", 2, 10), "kernel_shape = [3], dilations = [2], strides = [3], ceil_mode = 1"
    ),
    "3-D average pool": pool(
        "AveragePool", ("n", 2, "t", 5, 3), "kernel_shape = [2, 2, 1], strides = [2, 3, 1]"
    ),
    "Lp pool": pool("LpPool", IMAGE, "kernel_shape = [2, 2], p = 3"),
    "global pools": case(each("GlobalAveragePool GlobalMaxPool GlobalLpPool"), a=IMAGE),
    "likelihood": case(
        indices([[2, 0], [1, 1]]) + 'y = NegativeLogLikelihoodLoss<reduction = "none">(a, i)',
        a=(2, 3, 2),
    ),
    "else": branch("Less"),
    "RNN": recurrent("RNN", 1, ', direction = "reverse"'),
    "GRU": recurrent("GRU", 3, ", linear_before_reset = 1"),
    "bidirectional LSTM": recurrent(
        "LSTM",
        4,
        ', direction = "bidirectional"',
        directions=2,
        rest=", lengths, h, c, P",
        h=(2, "n", 3),
        c=(2, "n", 3),
        P=(2, 9),
    ),
    "scan": case(
        """last, all = Scan<num_scan_inputs = 1, body = body (state, row) => (next, shown) {
            m = Mul(state, row) next = Add(m, b) shown = Sin(state) }>(a, x)
        y = Add(all, last)""",
        a=(3,),
        x=("t", 3),
        b=(3,),
    ),
    "loop that gathers": loop(
        GOING + "row = Gather(x, i) m = Mul(state, row) next = Tanh(m)", a=(2,), x=("c", 2)
    ),
    "loop that stops early": loop(
        "next = Mul(state, b) size = ReduceMax<keepdims = 0>(next) shown = Sin(next)"
        + constant("most", 3)
        + "again = Less(size, most)",
        outputs="last, y",
        collected=", shown",
        a=[1, 0.5],
        b=[2, -1],
    ),
    "branch in a loop": loop(
        GOING
        + indices(1, "one")
        + """second = Equal(i, one)
        next = If(second) <then_branch = yes () => (p) { p = Mul(state, b) },
                           else_branch = no () => (q) { q = Sin(state) }>""",
        a=(2,),
        b=(2,),
    ),
    "loop in a loop": loop(
        GOING
        + """next = Loop(i, yes, state) <body = inner (int64 j, bool on, s) => (bool more, r) {
            more = Identity(on) row = Gather(x, j) m = Mul(s, row) r = Sin(m) }>""",
        a=(2,),
        x=(3, 2),
    ),
}
