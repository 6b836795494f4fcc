"""What ONNX's own cases leave out: old opsets, free dimensions and sizes given at run time."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_cases import (
    INT64_MAX,
    INT64_MIN,
    assert_matches_onnxruntime,
    compile_model,
    parse,
    refused,
)


def model_of(inputs, nodes, opset=21):
    """Every value that the nodes define is an output, unless its name begins with an underscore."""
    model = parse(f"({inputs}) => () {{ {nodes} }}", opset)
    names = [name for node in model.graph.node for name in node.output if name[0] != "_"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def ints(name, *values):
    listed = ", ".join(map(str, values))
    return f"{name} = Constant <value = int64[{len(values)}] {{{listed}}}> ()\n"


def floats(name, *values):
    listed = ", ".join(str(float(value)) for value in values)
    return f"{name} = Constant <value = float[{len(values)}] {{{listed}}}> ()\n"


def sizes(**options):
    return [dict(zip(options, row, strict=True)) for row in itertools.product(*options.values())]


def test_opset_7():
    nodes = """
        clip = Clip <min = -0.5, max = 0.25> (x)
        floor = Clip <min = 0.0> (x)
        softmax = Softmax (x)
        log_softmax = LogSoftmax <axis = 2> (x)
        hardmax = Hardmax (x)
        slice = Slice <starts = [1, -3], ends = [1000, -1], axes = [2, 3]> (x)
        left, right = Split <axis = 3, split = [1, 3]> (x)
        first, second = Split <axis = 3> (x)
        pad = Pad <pads = [0, 0, 1, 2, 0, 0, 0, -1], value = 1.5> (x)
        reflect = Pad <pads = [0, 0, 1, 2, 0, 0, 2, 1], mode = "reflect"> (x)
        wide = Unsqueeze <axes = [0, 5]> (x)
        narrow = Squeeze <axes = [5]> (wide)
        sum = ReduceSum <axes = [1, 3], keepdims = 0> (x)
        norm = ReduceL2 <axes = [2]> (x)
        larger = Upsample <scales = [1.0, 1.0, 2.0, 1.5]> (x)
        smooth = Upsample <scales = [1.0, 1.0, 2.0, 2.5], mode = "linear"> (x)
        kept = Dropout <ratio = 0.3> (x)
        _variance = Abs (p)
        batch = BatchNormalization <spatial = 0> (x, p, p, p, _variance)
    """
    model = model_of("float[n, 2, 3, 4] x, float[2, 3, 4] p", nodes, opset=7)
    assert_matches_onnxruntime(model, *sizes(n=[1, 3]))


def test_opset_10():
    nodes = f"""
        {floats("_up", 1, 1, 1.7, 3)} {floats("_down", 1, 1, 0.6, 0.5)}
        up = Resize (x, _up)
        down = Resize (x, _down)
        linear = Resize <mode = "linear"> (x, _up)
        mean = AveragePool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)
        softmax = Softmax <axis = -2> (x)
    """
    model = model_of("float[1, 2, h, w] x", nodes, opset=10)
    assert_matches_onnxruntime(model, *sizes(h=[4, 7], w=[5]))


def test_slices_of_a_free_axis():
    cuts = [
        (1, INT64_MAX, 1),
        (-3, INT64_MAX, 2),
        (0, -2, 1),
        (2, 5, 1),
        (5, 2, 1),
        (-1, INT64_MIN, -1),
        (INT64_MAX, 1, -2),
        (4, -100, -3),
        (-100, -200, -1),
        (0, INT64_MAX, INT64_MAX),
    ]
    nodes = ints("_axes", 1)
    for i, (start, end, step) in enumerate(cuts):
        nodes += ints(f"_start{i}", start) + ints(f"_end{i}", end) + ints(f"_step{i}", step)
        nodes += f"y{i} = Slice (x, _start{i}, _end{i}, _axes, _step{i})\n"
    assert_matches_onnxruntime(model_of("float[2, n] x", nodes), *sizes(n=[0, 1, 2, 5, 9]))


def test_slice_bounds_given_at_run_time():
    model = model_of(
        "float[n, 2] x, int64[1] a, int64[1] b, int64[1] c", "y = Slice (x, a, b, , c)"
    )
    bounds = [[value] for value in [INT64_MIN, -7, -2, 0, 1, 4, 2**50]]
    assert_matches_onnxruntime(model, *sizes(n=[0, 1, 5], a=bounds, b=bounds, c=[[-2], [1], [3]]))


def test_shape_arithmetic_stays_symbolic():
    nodes = f"""
        {ints("_split", 0, 0, 2, -1)} {ints("_rows", -1, 6)} {ints("_ones", 1, 1, 1)}
        {ints("_twice", 2, 1, 1)}
        _zero = Constant <value_int = 0> ()
        _one = Constant <value_int = 1> ()
        split = Reshape (x, _split)
        rows = Reshape (x, _rows)
        _shape = Shape (x)
        back = Reshape (rows, _shape)
        _length = Gather (_shape, _one)
        range = Range (_zero, _length, _one)
        filled = ConstantOfShape <value = int32[1] {{7}}> (_shape)
        expanded = Expand (x, _ones)
        tiled = Tile (x, _twice)
        joined = Concat <axis = 1> (x, x)
    """
    model = model_of("float[b, s, 6] x", nodes)
    shapes = {spec.name: tuple(spec.shape) for spec in compile_model(model).outputs}
    assert shapes["split"] == ("b", "s", 2, 3)
    assert shapes["back"] == shapes["filled"] == shapes["expanded"] == ("b", "s", 6)
    assert shapes["range"] == ("s",)
    assert_matches_onnxruntime(model, *sizes(b=[1, 3], s=[1, 4]))


def test_empty_tensors():
    nodes = f"""
        {ints("_axes", 0)} {ints("_pads", 1, 0, 0, 2)}
        _axis = Constant <value_int = 0> ()
        sum = ReduceSum (x, _axes)
        product = ReduceProd (x, _axes)
        softmax = Softmax (x)
        transposed = Transpose (x)
        outer = MatMul (x, transposed)
        flat = Flatten <axis = 0> (x)
        padded = Pad (x, _pads)
        running = CumSum <exclusive = 1, reverse = 1> (x, _axis)
        where = NonZero (x)
        upper = Trilu (x)
        size = Size (x)
    """
    assert_matches_onnxruntime(model_of("float[n, 3] x", nodes), *sizes(n=[0, 1, 4]))


def test_shapes_given_at_run_time():
    nodes = """
        reshaped = Reshape (x, shape)
        expanded = Expand (x, larger)
        tiled = Tile (x, repeats)
        a, b = Split <axis = 1> (x, parts)
        zeros = ConstantOfShape (repeats)
    """
    inputs = "float[n, 6] x, int64[3] shape, int64[3] larger, int64[2] repeats, int64[2] parts"
    assert_matches_onnxruntime(
        model_of(inputs, nodes),
        {"n": 2, "shape": [0, -1, 2], "larger": [2, 1, 6], "repeats": [2, 1], "parts": [2, 4]},
        {"n": 1, "shape": [-1, 0, 1], "larger": [1, 5, 1], "repeats": [0, 3], "parts": [6, 0]},
    )


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_given_at_run_time(mode):
    model = model_of("float[n, 5] x, int64[4] pads", f'y = Pad <mode = "{mode}"> (x, pads)')
    pads = [[0, 0, 0, 0], [2, 1, 1, 3], [1, -1, 0, 2], [-1, 2, 1, -2]]
    assert_matches_onnxruntime(model, *sizes(n=[3, 4], pads=pads))


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_range_given_at_run_time(dtype):
    model = model_of(f"{dtype} a, {dtype} b, {dtype} c", "y = Range (a, b, c)")
    assert_matches_onnxruntime(model, *sizes(a=[-4, 0, 7], b=[-5, 0, 8], c=[-3, 1, 2]))


def test_range_beyond_the_largest_extent():
    model = model_of("int64 a, int64 b, int64 c", "y = Range (a, b, c)")
    assert_matches_onnxruntime(model, {"a": 2**50, "b": 2**50 + 5, "c": 2})


@pytest.mark.parametrize(
    "attributes",
    [
        "pads = [1, 0, 2, 1], strides = [2, 3]",
        'auto_pad = "SAME_UPPER", strides = [2, 2]',
        'auto_pad = "SAME_LOWER", strides = [2, 1]',
        'auto_pad = "VALID"',
    ],
)
def test_windows_over_free_axes(attributes):
    window = f"kernel_shape = [3, 2], {attributes}"
    nodes = f"""
        conv = Conv <{window}, group = 2> (x, w, bias)
        transposed = ConvTranspose <{window}, group = 2> (x, w, bias)
        max = MaxPool <{window}> (x)
        mean = AveragePool <{window}> (x)
        padded_mean = AveragePool <{window}, count_include_pad = 1> (x)
        norm = LpPool <{window}, p = 3> (x)
    """
    model = model_of("float[n, 4, h, v] x, float[4, 2, 3, 2] w, float[4] bias", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[2], h=[3, 8], v=[2, 7]))


@pytest.mark.parametrize("pads", [[1, 2], [2, 0]])
def test_ceil_mode_over_a_free_axis(pads):
    window = f"kernel_shape = [3], strides = [3], pads = {pads}, ceil_mode = 1"
    nodes = f"""
        max = MaxPool <{window}> (x)
        mean = AveragePool <{window}> (x)
        padded_mean = AveragePool <{window}, count_include_pad = 1> (x)
    """
    assert_matches_onnxruntime(model_of("float[1, 2, n] x", nodes), *sizes(n=range(1, 9)))


def test_conv_transpose_with_dilation_and_output_padding():
    nodes = """
        a = ConvTranspose <strides = [3], dilations = [2], output_padding = [2],
                           pads = [4, 1]> (x, w)
        b = ConvTranspose <strides = [5], group = 3> (x, w)
    """
    model = model_of("float[2, 3, n] x, float[3, 2, 3] w", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[1, 6]))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_over_free_axes(mode):
    nodes = floats("_whole", 1, 1, 2, 3) + floats("_odd", 1, 1, 1.5, 0.75) + ints("_to", 1, 2, 5, 4)
    for name in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]:
        resize = f'Resize <mode = "{mode}", coordinate_transformation_mode = "{name}">'
        nodes += f"whole_{name} = {resize} (x, , _whole) odd_{name} = {resize} (x, , _odd)\n"
        nodes += f"sized_{name} = {resize} (x, , , _to)\n"
    assert_matches_onnxruntime(model_of("float[1, 2, h, w] x", nodes), *sizes(h=[1, 6], w=[2, 8]))


def test_normalisations_over_free_axes():
    nodes = """
        _variance = Abs (p)
        batch = BatchNormalization (x, p, q, q, _variance)
        instance = InstanceNormalization (x, p, q)
        group = GroupNormalization <num_groups = 2> (x, p, q)
        layer, mean, inverse = LayerNormalization <axis = 1> (x, r, r)
        local = LRN <size = 3> (x)
        pooled = GlobalAveragePool (x)
    """
    model = model_of("float[n, 4, h, 3] x, float[4] p, float[4] q, float[4, h, 3] r", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[1, 2], h=[1, 5]))


def test_einsum():
    nodes = """
        chain = Einsum <equation = "bij,jk,bkl->lbi"> (x, m, z)
        implicit = Einsum <equation = "...j,jk"> (x, m)
        diagonal = Einsum <equation = "jj,bij->bi"> (m, x)
        trace = Einsum <equation = "ii->"> (m)
        outer = Einsum <equation = "ab,cd->da"> (m, m)
    """
    model = model_of("float[b, i, 3] x, float[3, 3] m, float[b, 3, 2] z", nodes)
    assert_matches_onnxruntime(model, *sizes(b=[1, 2], i=[1, 4]))


def test_indexing_over_free_axes():
    nodes = f"""
        _last = Constant <value_int = -1> ()
        _depth = Constant <value_int = 4> ()
        {floats("_values", -1, 5)}
        last = Gather (x, _last)
        taken = Gather <axis = 1> (x, i)
        elements = GatherElements <axis = 1> (x, i)
        added = ScatterElements <axis = 1, reduction = "add"> (x, i, elements)
        hot = OneHot <axis = 1> (i, _depth, _values)
        chosen = Compress <axis = 0> (x, keep)
        best = ArgMax <axis = 0, select_last_index = 1> (i)
    """
    model = model_of("float[n, 10] x, int64[n, k] i, bool[n] keep", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[1, 5], k=[1, 3]))


def test_non_zero_feeds_later_operators():
    nodes = """
        where = NonZero (mask)
        _rows = Transpose (where)
        picked = GatherND (x, _rows)
        _doubled = Add (picked, picked)
        written = ScatterND (x, _rows, _doubled)
        count = Shape (picked)
    """
    model = model_of("float[n, 3, 2] x, bool[n, 3] mask", nodes)
    none = {"n": 2, "mask": np.zeros((2, 3))}
    assert_matches_onnxruntime(model, *sizes(n=[1, 40]), none)


def test_integer_arithmetic():
    nodes = """
        _divisor = Constant <value = int32[4] {-4, -3, 3, 5}> ()
        quotient = Div (x, _divisor)
        modulus = Mod (x, _divisor)
        remainder = Mod <fmod = 1> (x, _divisor)
        sign = Sign (x)
        mean = ReduceMean (x)
        norm = ReduceL2 (x)
    """
    assert_matches_onnxruntime(model_of("int32[n, 4] x", nodes), {"n": 9})


def test_classical_models():
    weights = "coefficients = [1.0, -2.0, 0.5, 0.25, 3.0, -1.0], intercepts = [0.5, -0.5]"
    nodes = f"""
        {ints("_columns", 2, 0)}
        scaled = ai.onnx.ml.Scaler <offset = [1.0, 2.0, 3.0], scale = [2.0, 0.5, 1.0]> (x)
        picked = ai.onnx.ml.ArrayFeatureExtractor (x, _columns)
        by_max = ai.onnx.ml.Normalizer <norm = "MAX"> (x)
        by_l1 = ai.onnx.ml.Normalizer <norm = "L1"> (x)
        by_l2 = ai.onnx.ml.Normalizer <norm = "L2"> (x)
        fitted = ai.onnx.ml.LinearRegressor <{weights}, targets = 2> (x)
    """
    for transform in ["NONE", "SOFTMAX", "LOGISTIC"]:
        nodes += f"""label{transform}, scores{transform} = ai.onnx.ml.LinearClassifier
            <{weights}, classlabels_ints = [7, 3], post_transform = "{transform}"> (x)"""
    zeros = {"n": 1, "x": [[0, 0, 0]]}
    assert_matches_onnxruntime(model_of("float[n, 3] x", nodes), {"n": 6}, zeros)


@pytest.mark.parametrize(
    ("node", "good", "bad", "message"),
    [
        ("Gather (x, v)", [-4, 3], [0, 4], "out of range"),
        ("Reshape (x, v)", [3, -1], [5, -1], "Reshape 'y'"),
        ("Reshape (x, v)", [2, 6], [-2, -6], "Reshape 'y'"),
        ("Expand (x, v)", [4, 3], [2, 3], "Expand 'y'"),
        ("Tile (x, v)", [1, 1], [1, -1], "Tile 'y'"),
        ("Slice (x, v, v, , v)", [1, 1], [1, 0], "a step must not be 0"),
    ],
)
def test_bad_values_fail_the_call_and_the_next_works(node, good, bad, message):
    executable = compile_model(model_of("float[4, 3] x, int64[2] v", f"y = {node}"))
    x = np.ones((4, 3), np.float32)
    with refused("invalid_argument", message):
        executable.run({"x": x, "v": np.array(bad)})
    assert (executable.run({"x": x, "v": np.array(good)})["y"] == 1).all()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (ints("_i", 2) + "y = Gather <axis = 2> (x, _i)", "index 2 is out of range"),
        ("y = MaxPool <kernel_shape = [3]> (x)", "the window spans 3"),
        (ints("_p", 1, 2) + "y, z = Split <axis = 2> (x, _p)", "the parts add up to 3"),
        (ints("_p", 0, 0, -3, 0, 0, 0) + "y = Pad (x, _p)", "Pad 'y'"),
        ("y = Squeeze (x)", "the free axis 2 has size 1"),
    ],
)
def test_a_free_axis_that_is_too_short_fails_the_call(nodes, message):
    executable = compile_model(model_of("float[2, 2, n] x", nodes))
    with refused("invalid_argument", message):
        executable.run({"x": np.ones((2, 2, 1), np.float32)})
    assert (executable.run({"x": np.ones((2, 2, 3), np.float32)})["y"] == 1).all()
