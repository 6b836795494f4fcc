"""Sampling, patches, resizing and the corners of convolution and pooling."""

import itertools

import numpy as np
import pytest
from batching import batches
from onnx_cases import (
    assert_matches_onnxruntime,
    assert_matches_reference,
    assert_same,
    compile_model,
    inputs_for,
    refused,
)
from test_onnx_operators import floats, ints, model_of, sizes


def outputs_of(executable, *arrays):
    inputs = {spec.name: x for spec, x in zip(executable.inputs, arrays, strict=True)}
    return list(executable.run(inputs).values())


def each(template, **options):
    """A node for each combination of attributes, which stand in for {0}; {1} is its number."""
    return "\n".join(
        template.format(", ".join(f"{k} = {v!r}" for k, v in row.items()).replace("'", '"'), i)
        for i, row in enumerate(sizes(**options))
    )


def grid_samples(*modes, padding=("zeros", "border", "reflection")):
    template = "y{1} = GridSample <{0}> (x, grid)"
    return each(template, mode=modes, padding_mode=padding, align_corners=[0, 1])


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample_of_images(mode):
    model = model_of("float[n, c, h, w] x, float[n, p, 5, 2] grid", grid_samples(mode), 16)
    shapes = [(2, 3, 4, 5, 6), (1, 70, 2, 9, 1), (0, 3, 4, 5, 6), (1, 3, 4, 5, 0)]
    assert_matches_onnxruntime(model, *[dict(zip("nchwp", s, strict=True)) for s in shapes])


def test_grid_sample_on_one_and_three_axes():
    line = model_of("double[2, 1, 5] x, double[2, 30, 1] grid", grid_samples("linear"))
    assert_matches_reference(line)
    nodes = grid_samples("nearest", "linear", "cubic", padding=["zeros"])
    assert_matches_reference(model_of("float[1, 2, 3, 4, 5] x, float[1, 2, 3, 4, 3] grid", nodes))


def test_grid_sample_far_outside_and_beside_infinity():
    nodes = """zeros = GridSample (x, grid)  border = GridSample <padding_mode = "border"> (x, grid)
        mirror = GridSample <padding_mode = "reflection", align_corners = 1> (x, grid)"""
    executable = compile_model(model_of("float[1, 1, n] x, float[1, 4, 1] grid", nodes))
    grid = np.array([np.inf, 1e30, np.nan, 0.5], np.float32).reshape(1, 4, 1)
    zeros, border, _ = outputs_of(executable, np.array([[[np.inf, 1, 2, 3]]], np.float32), grid)
    np.testing.assert_array_equal(zeros.ravel(), [0, 0, np.nan, 2.5])
    np.testing.assert_array_equal(border.ravel(), [3, 3, np.nan, 2.5])
    assert outputs_of(executable, np.full((1, 1, 1), 7, np.float32), grid)[2][0, 0, 3] == 7


def test_grid_sample_keeps_large_integers():
    model = model_of(
        "int64[1, 1, 2] x, float[1, 3, 1] g", 'y = GridSample <mode = "nearest"> (x, g)'
    )
    (y,) = outputs_of(
        compile_model(model), np.array([[[2**62 + 1, 5]]]), np.float32([[[-0.5], [0.5], [9]]])
    )
    assert y.ravel().tolist() == [2**62 + 1, 5, 0]


def test_affine_grid_of_a_size_given_at_run_time():
    nodes = each("y{1} = AffineGrid <{0}> (theta, size)", align_corners=[0, 1])
    model = model_of("float[n, 2, 3] theta, int64[4] size", nodes)
    assert_matches_onnxruntime(
        model, {"n": 2, "size": [2, 3, 4, 7]}, {"n": 1, "size": [1, 1, 2, 9]}
    )


def regions(count):
    random = np.random.default_rng(count)
    corner = random.uniform(-8, 24, (count, 2))
    rois = np.concatenate([corner, corner + random.uniform(0, 30, (count, 2))], 1)
    rois[:1, 2:] = rois[:1, :2]
    return {"r": count, "h": 9, "w": 12, "rois": rois, "images": random.integers(0, 2, count)}


REGIONS = "float[2, 19, h, w] x, float[r, 4] rois, int64[r] images"


@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset):
    template = "y{1} = RoiAlign <{0}, output_height = 3, output_width = 2> (x, rois, images)"
    nodes = each(template, mode=["avg", "max"], sampling_ratio=[0, 2], spatial_scale=[0.5])
    assert_matches_onnxruntime(model_of(REGIONS, nodes, opset), *map(regions, [0, 1, 20]))


@pytest.mark.parametrize("image", [-1, 2])
def test_a_region_in_no_image(image):
    model = model_of(REGIONS, "y = RoiAlign (x, rois, images)")
    with refused("invalid_argument", "batch index is out of range"):
        compile_model(model).run(inputs_for(model, regions(1) | {"images": [image]}))


def test_max_roi_pool():
    nodes = each(
        "y{1} = MaxRoiPool <{0}> (x, rois)", pooled_shape=[[3, 2]], spatial_scale=[0.5, 1.0]
    )
    runs = [regions(count) for count in [1, 20]]
    for run in runs:
        run["rois"] = np.column_stack([run["images"], run["rois"].round()])
    assert_matches_onnxruntime(model_of("float[2, 19, h, w] x, float[r, 5] rois", nodes), *runs)


def test_deform_conv_with_groups_of_both_kinds():
    inputs = """float[n, 6, 5, 4] x, float[4, 3, 2, 3] w, float[n, 36, 2, 4] offset, float[4] b,
        float[n, 18, 2, 4] mask"""
    attributes = """<group = 2, offset_group = 3, strides = [2, 1], dilations = [2, 1],
        pads = [0, 1, 0, 1]>"""
    nodes = f"""y = DeformConv {attributes} (x, w, offset, b, mask)
        z = DeformConv {attributes} (x, w, offset)"""
    assert_matches_onnxruntime(model_of(inputs, nodes, 22), *sizes(n=[1, 3]))


def test_col2im_of_shapes_given_at_run_time():
    nodes = (
        "y = Col2Im <strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]> (x, image, block)"
    )
    model = model_of("float[2, c, l] x, int64[2] image, int64[2] block", nodes)
    run = {"c": 12, "l": 15, "image": [6, 5], "block": [3, 2]}
    assert_matches_onnxruntime(model, run, {"c": 3, "l": 8, "image": [2, 2], "block": [1, 1]})
    executable = compile_model(model)
    for wrong, message in [
        ({"l": 14}, "the image has 15 blocks, but the input has 14"),
        ({"c": 13}, "no multiple of a block's 6 elements"),
        ({"block": [0, 2]}, "the window is empty"),
    ]:
        with refused("invalid_argument", message):
            executable.run(inputs_for(model, run | wrong))


def test_center_crop_pad_of_free_sizes():
    model = model_of("int32[h, 2, w] x, int64[2] to", "y = CenterCropPad <axes = [-1, 0]> (x, to)")
    assert_matches_reference(model, *sizes(h=[0, 4, 7], w=[5], to=[[2, 7], [8, 4], [0, 1]]))


@pytest.mark.parametrize("image", ["h", "h, 5", "4, h, 3"])
def test_indices_of_maxima(image):
    rank = image.count(",") + 1
    template = f"y{{1}}, i{{1}} = MaxPool <{{0}}, kernel_shape = {[2] * rank}> (x)"
    nodes = each(
        template,
        storage_order=[0, 1],
        strides=[[2] * rank],
        dilations=[[1] * rank, [2] * rank],
        pads=[[1] * rank + [0] * rank],
        ceil_mode=[1],
    )
    assert_matches_onnxruntime(model_of(f"int8[n, 3, {image}] x", nodes), *sizes(n=[2], h=[4, 7]))


def test_unpooling_undoes_pooling():
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    nodes = f"_y, _i = MaxPool {window} (x)  z = MaxUnpool {window} (_y, _i)"
    model = model_of("float[n, 3, h, 6] x", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[1, 2], h=[4]))
    x = np.ones((1, 3, 2, 6), np.float32)
    x[0, 1, 1, 2] = np.nan
    assert np.argwhere(np.isnan(outputs_of(compile_model(model), x)[0])).tolist() == [[0, 1, 1, 2]]


@pytest.mark.parametrize(("index", "message"), [(-1, "negative"), (4, "out of range")])
def test_unpooling_outside_the_output(index, message):
    nodes = "y = MaxUnpool <kernel_shape = [2], strides = [2]> (x, i)"
    executable = compile_model(model_of("float[1, 1, 2] x, int64[1, 1, 2] i", nodes))
    with refused("invalid_argument", message):
        outputs_of(executable, np.ones((1, 1, 2), np.float32), np.array([[[0, index]]]))


def short_pools(**options):
    return "\n".join(
        each(f"{op}{{1}} = {op} <{{0}}, kernel_shape = [4]{more}> (x)", **options)
        for op, more in [
            ("MaxPool", ""),
            ("LpPool", ""),
            ("AveragePool", ", count_include_pad = 1"),
        ]
    )


def test_pools_of_an_input_shorter_than_the_window():
    free = model_of("float[1, 2, n] x", short_pools(strides=[[1], [3]], ceil_mode=[0, 1]))
    assert_matches_onnxruntime(free, *sizes(n=[3, 4, 8]))
    for n in [1, 2, 3]:
        nodes = short_pools(strides=[[2]], ceil_mode=[0, 1])
        assert_matches_onnxruntime(model_of(f"float[1, 2, {n}] x", nodes))


def test_four_spatial_axes():
    window = "strides = [1, 2, 1, 1], pads = [1, 0, 0, 1, 0, 1, 0, 1]"
    nodes = f"y = Conv <{window}> (x, w)  z = ConvTranspose <{window}> (x, w)"
    assert_matches_onnxruntime(
        model_of("float[2, 2, 3, 4, 3, 5] x, float[2, 2, 2, 3, 1, 3] w", nodes)
    )
    pooled = model_of("float[2, 3, 4, 4, 2, 6] x", "y = MaxPool <kernel_shape = [2, 4, 1, 3]> (x)")
    x = inputs_for(pooled, {})["x"]
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 4, 1, 3), (2, 3, 4, 5))
    assert_same(outputs_of(compile_model(pooled), x)[0], windows.max((6, 7, 8, 9)))


def test_conv_with_weights_of_free_shape():
    nodes = """
        y = Conv <group = 2, strides = [2, 1], pads = [1, 0, 0, 2], dilations = [1, 2]> (x, w, b)
        z = Conv <group = 2, auto_pad = "SAME_LOWER"> (x, w)"""
    model = model_of("float[n, 4, 7, 6] x, float[m, c, k, l] w, float[m] b", nodes)
    assert_matches_onnxruntime(model, *sizes(n=[2], m=[2, 6], c=[2], k=[1, 4], l=[3]))


@pytest.mark.parametrize("kernel", [(3, 5), (1, 4)])
def test_conv_transpose_carries_infinity_only_where_it_reaches(kernel):
    nodes = each(
        "y{1} = ConvTranspose <{0}, group = 2, pads = [0, 1, 0, 2]> (x, w)",
        output_padding=[[1, 0]],
        strides=[[2, 3], [4, 1]],
        dilations=[[1, 1], [2, 2]],
    )
    model = model_of(f"float[2, 4, h, 6] x, float[4, 3, {kernel[0]}, {kernel[1]}] w", nodes)
    x = inputs_for(model, {"h": 5})["x"]
    x[0, 1, 2, 3], x[1, 2, 0, 5] = np.inf, np.nan
    assert_matches_onnxruntime(model, {"h": 1}, {"h": 5, "x": x})


def test_antialiasing():
    template = 'y{1} = Resize <{0}, antialias = 1, axes = [2, 3]> (x, "", "", to)'
    nodes = each(template, mode=["linear", "cubic"], exclude_outside=[0, 1])
    model = model_of("float[1, 2, h, 9] x, int64[2] to", nodes)
    assert_matches_reference(model, *sizes(h=[5, 40], to=[[3, 4], [7, 20], [1, 9], [0, 2]]))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
def test_interpolated_integers_are_rounded_and_saturated(dtype):
    nodes = floats("_scales", 1, 4)
    nodes += each('y{1} = Resize <{0}> (x, "", _scales)', mode=["linear", "cubic"])
    high = min(np.iinfo(dtype).max, 2**20)
    assert_matches_reference(model_of(f"{dtype}[1, 6] x", nodes), {"x": [[0, high, high, 0, 1, 8]]})


# How PyTorch and tf2onnx compute sizes and scales from the input's shape.
EXPORTED_SIZES = f"""{ints("_leading", 0, 1)} {ints("_trailing", 2, 3)} {floats("_ones", 1, 1)}
    {floats("_factor", 1.5, 0.6)} _nothing = Constant <value = float[0] {{}}> ()
    _shape = Shape (x)  _kept = Gather (_shape, _leading)  _image = Gather (_shape, _trailing)
    _real = Cast <to = 1> (_image)  _scaled = Mul (_real, _factor)  _floor = Floor (_scaled)
    _size = Cast <to = 7> (_floor)  _sizes = Concat <axis = 0> (_kept, _size)
    _ratio = Div (_floor, _real)  _scales = Concat <axis = 0> (_ones, _ratio)
"""


@pytest.mark.parametrize("opset", [9, 10, 11, 19])
def test_resizing_as_exporters_write_it(opset):
    nodes = EXPORTED_SIZES
    if opset < 11:
        nodes = nodes.replace("0.6", "2.2") if opset == 9 else nodes
        op = "Upsample" if opset == 9 else "Resize"
        nodes += each(f"y{{1}} = {op} <{{0}}> (x, _scales)", mode=["nearest", "linear"])
    else:
        methods = [
            ("nearest", "asymmetric"),
            ("linear", "pytorch_half_pixel"),
            ("cubic", "align_corners"),
        ]
        for (mode, transform), by in itertools.product(methods, ["_scales", "_nothing, _sizes"]):
            nodes += f"""{mode}{len(by)} = Resize <mode = "{mode}", nearest_mode = "floor",
                coordinate_transformation_mode = "{transform}"> (x, _nothing, {by})"""
    model = model_of("float[n, 19, h, w] x", nodes, opset)
    assert_matches_onnxruntime(model, {"n": 2, "h": 5, "w": 12}, {"n": 1, "h": 14, "w": 2})
    for output in compile_model(model).outputs:
        assert tuple(output.shape[:2]) == ("n", 19)


def test_rows_stay_apart():
    nodes = f"""{ints("_size", 4, 4)} {ints("_block", 2, 2)} {ints("_k", 2)}
        _w = Constant <value = float[2, 2, 1, 2] {{1, 2, 3, 4, 5, 6, 7, 8}}> ()
        a = GridSample (x, grid)  b, c = TopK (x, _k)
        d = Resize <axes = [2, 3], mode = "linear", antialias = 1> (x, "", "", _size)
        e = CenterCropPad <axes = [2, 3]> (x, _size)
        f = Col2Im (columns, _size, _block)
        g = ConvTranspose <strides = [2, 2], dilations = [1, 3]> (x, _w)
        h = DeformConv <offset_group = 2> (x, _w, offsets)"""
    inputs = """float[n, 2, 5, 6] x, float[n, 3, 3, 2] grid, float[n, 8, 9] columns,
        float[n, 8, 5, 5] offsets"""
    assert batches(compile_model(model_of(inputs, nodes)))


EVERY_SAMPLER = f"""{ints("_size", 3, 4)} {ints("_images", 0, 0)} {ints("_block", 1, 1)}
    a = GridSample <mode = "cubic"> (x, grid)  b = RoiAlign <output_width = 2> (x, rois, _images)
    c = DeformConv (x, w, x)  d = ConvTranspose <strides = [2, 1]> (x, w)
    e = Resize <axes = [2, 3], mode = "cubic", antialias = 1> (x, "", "", _size)
    f = Col2Im (columns, _size, _block)"""


@pytest.mark.parametrize(("name", "tolerance"), [("double", 1e-4), ("float16", 1e-2)])
def test_other_floats_agree_with_float32(name, tolerance):
    inputs = (
        "T[1, 2, 5, 6] x, T[1, 3, 3, 2] grid, T[2, 4] rois, T[2, 2, 1, 1] w, T[1, 2, 12] columns"
    )
    other, single = (model_of(inputs.replace("T", t), EVERY_SAMPLER, 22) for t in [name, "float"])
    arrays = inputs_for(other, {"rois": [[0, 0, 4, 3], [1, 2, 5, 4]]})
    expected = compile_model(single).run({k: v.astype(np.float32) for k, v in arrays.items()})
    for key, actual in compile_model(other).run(arrays).items():
        assert_same(actual, expected[key].astype(arrays["x"].dtype), rtol=tolerance, context=key)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = GridSample (x, x)", "expected the shape [1, 4, 4, 2]"),
        (ints("_s", 1, 4, 4) + "y = AffineGrid (x, _s)", "4 or 5 elements"),
        (ints("_i", 0) + "y = RoiAlign <output_height = 0> (x, r, _i)", "'output_height' must be"),
        (ints("_i", 0, 0) + "y = RoiAlign (x, r, _i)", "expected the shape [2, 4]"),
        ("y = MaxRoiPool <pooled_shape = [2, 2]> (x, r)", "expected the shape [1, 5]"),
        ("y = DeformConv <offset_group = 3> (x, x, x)", "cannot be split into 3 offset groups"),
        ("y = DeformConv (x, x, x)", "expected the shape [1, 32, 1, 1]"),
        ("y = MaxUnpool <kernel_shape = [2, 2]> (x, x)", "must be integers"),
        (ints("_s", 2) + "y = CenterCropPad (x, _s)", "'shape'"),
        (ints("_s", 1, 4, 4, -1) + 'y = Resize (x, "", "", _s)', "negative size"),
    ],
)
def test_malformed_nodes(nodes, message):
    with refused("invalid_argument", message):
        compile_model(model_of("float[1, 4, 4, 4] x, float[1, 4] r", nodes))
