"""Attention as one kernel, however it is spelt."""

import numpy as np
import pytest
from compiler_cases import assert_close, check, compiled, kernel_kinds, model, onnx_runtime

from programs import random_inputs


def plain(depth=8, width=8, scores="Add(product, mask)", weights="Identity(p)", keys="t"):
    return model(
        f"""(float[b, 2, s, {depth}] q, float[b, 2, t, {depth}] k, float[b, 2, t, {width}] v,
            float[b, 1, s, {keys}] mask) => (float[?] y) {{
            columns = Transpose<perm = [0, 1, 3, 2]>(k)
            product = MatMul(q, columns)
            scores = {scores}
            p = Softmax(scores)
            undefined = IsNaN(p)
            weights = {weights}
            y = MatMul(weights, v)
        }}""",
        zero=np.float32(0),
        three=np.float32(3),
    )


def lengths(*pairs, batch=1):
    return [{"b": batch, "s": s, "t": t} for s, t in pairs]


def check_is_one_kernel(source, *all_sizes):
    executable = compiled(source)
    assert kernel_kinds(executable) == ["attention"]
    check(executable.run, source, *all_sizes)


@pytest.mark.parametrize(("depth", "width"), [(32, 32), (13, 21)])
def test_every_target_handles_ragged_tiles(runner, depth, width):
    source = plain(depth, width)
    check(runner(source), source, *lengths((1, 1), (1, 37), (4, 16), (5, 1), (7, 9), (16, 83)))


@pytest.mark.parametrize(("depth", "width"), [(64, 64), (1, 1), (24, 100)])
def test_blocks_of_rows_and_slices_of_keys(depth, width):
    sizes = lengths((47, 255), (48, 256), (49, 257), (200, 1100), (1, 1100), batch=2)
    check_is_one_kernel(plain(depth, width, "Div(product, three)"), *sizes)


def test_the_channels_may_be_free():
    sizes = [
        {"b": 2, "s": s, "t": 19, "d": d, "n": n} for s in (1, 7) for d, n in [(3, 70), (40, 1)]
    ]
    check_is_one_kernel(plain("d", "n"), *sizes)


@pytest.mark.parametrize("empty", "bstdn")
@pytest.mark.parametrize("rows", [1, 5])
def test_any_extent_may_be_zero(empty, rows):
    source = plain("d", "n")
    inputs = random_inputs(source, {"b": 2, "s": rows, "t": 9, "d": 4, "n": 3} | {empty: 0})
    powers = np.exp(inputs["q"] @ inputs["k"].swapaxes(2, 3) + inputs["mask"])
    expected = powers / powers.sum(-1, keepdims=True) @ inputs["v"]
    assert_close(compiled(source).run(inputs)["y"], expected)


@pytest.mark.parametrize("weights", ["Identity(p)", "Where(undefined, zero, p)"])
@pytest.mark.parametrize("rows", [1, 9])
def test_masks_nan_and_infinity_give_what_separate_kernels_give(weights, rows):
    source = plain(weights=weights)
    inputs = random_inputs(source, {"b": 9, "s": rows, "t": 21})
    q, k, v, mask = inputs.values()
    mask[0, 0, 0] = -np.inf
    mask[1, 0, 0] = np.finfo(np.float32).min
    mask[2, 0, 0, 20] = np.inf
    q[3, 0, 0, 0] = np.nan
    k[4, 0, 20, 7] = np.inf
    mask[5, 0, :, 3], v[5, 0, 3, 2] = -np.inf, np.inf
    mask[6, 0, 0], v[6, 1, 0, 0] = -np.inf, np.nan
    v[7] = 3e38
    separate = compiled(source, options={"fuse_attention": False})
    assert kernel_kinds(separate) == ["matmul", "softmax", "matmul"]
    expected = separate.run(inputs)["y"]
    assert np.isnan(expected[0, :, 0]).all() == (weights == "Identity(p)")
    np.testing.assert_allclose(compiled(source).run(inputs)["y"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("weights", ["Identity(p)", "Where(undefined, zero, p)", "Add(p, three)"])
@pytest.mark.parametrize("rows", [1, 70])
def test_keys_that_a_mask_leaves_out_still_pass_on_nan(weights, rows):
    source = plain(weights=weights)
    inputs = random_inputs(source, {"b": 6, "s": rows, "t": 100})
    _, k, v, mask = inputs.values()
    mask[0, 0] = np.triu(np.full((rows, 100), -np.inf), 1)
    mask[1:, ..., 21:] = -1e4
    mask[2, 0, -1, 80] = 0
    k[3, 0, 90, 0] = np.nan
    v[4, 0, 90, 0] = np.nan
    v[5, 0, 90, 0] = np.inf
    assert_close(compiled(source).run(inputs)["y"], onnx_runtime(source).run(None, inputs)[0])


@pytest.mark.parametrize("rows", [1, 9])
def test_a_division_that_decides_a_mask_is_exact(rows):
    """In float32, 41 times its reciprocal is less than 1."""
    source = model(
        """(float[2, s, 8] q, float[2, 8, 50] k, float[2, 50, 8] v, float[2, s, 50] distance)
            => (float[?] y) {
            product = MatMul(q, k) windows = Div(distance, window) near = Less(windows, one)
            scores = Where(near, product, lowest) p = Softmax(scores) y = MatMul(p, v)
        }""",
        window=np.float32(41),
        one=np.float32(1),
        lowest=np.float32(-np.inf),
    )
    inputs = random_inputs(source, {"s": rows})
    inputs["distance"][:] = np.arange(50)
    executable = compiled(source)
    assert kernel_kinds(executable) == ["attention"]
    assert_close(executable.run(inputs)["y"], onnx_runtime(source).run(None, inputs)[0])


@pytest.mark.parametrize(
    ("weights", "value"), [("Log(p)", 1), ("Identity(p)", 1e37), ("Identity(p)", np.inf)]
)
@pytest.mark.parametrize("rows", [1, 9])
def test_tiny_weights_count_where_they_are_magnified(weights, value, rows):
    source = plain(weights=weights)
    inputs = random_inputs(source, {"b": 1, "s": rows, "t": 40})
    inputs["q"][:] = 0
    inputs["mask"][:] = 0
    inputs["mask"][..., 0] = 80
    inputs["v"][:, :, -1] = value
    assert_close(compiled(source).run(inputs)["y"], onnx_runtime(source).run(None, inputs)[0])


def test_a_mask_whose_length_has_another_name_may_broadcast():
    sizes = [{"b": 2, "s": s, "t": 20, "total": total} for s in (1, 3) for total in (20, 1)]
    check_is_one_kernel(plain(keys="total"), *sizes)


def test_scaling_and_the_splitting_and_merging_of_heads_cost_no_pass():
    """With the heads among the batches, as torch.bmm has them, and a mask that parts them again."""
    split = " ".join(
        f"""{x}1 = Add({x}, {x}_bias) {x}2 = Reshape({x}1, heads)
            {x}3 = Transpose<perm = [0, 2, 1, 3]>({x}2) {x}4 = Reshape({x}3, flat)"""
        for x in "qkv"
    )
    source = model(
        f"""(float[b, 10, 24] q, float[b, 10, 24] k, float[b, 10, 24] v, bool[b, 1, 1, 10] mask)
            => (float[?] y) {{
            {split}
            columns = Transpose<perm = [0, 2, 1]>(k4)
            left = Mul(q4, scale) right = Mul(columns, scale)
            product = MatMul(left, right)
            apart = Reshape(product, square) masked = Where(mask, apart, lowest)
            scores = Reshape(masked, flat_square) p = Softmax(scores)
            o = MatMul(p, v4)
            o1 = Reshape(o, by_head) y = Transpose<perm = [0, 2, 1, 3]>(o1)
        }}""",
        **{f"{x}_bias": (24,) for x in "qkv"},
        heads=[0, 10, 3, 8],
        flat=[-1, 10, 8],
        square=[-1, 3, 10, 10],
        flat_square=[-1, 10, 10],
        by_head=[-1, 3, 10, 8],
        scale=np.float32(0.6),
        lowest=np.float32(-1e9),
    )
    check_is_one_kernel(source, {"b": 1}, {"b": 3})


def test_repeated_heads_are_not_copied():
    repeat = " ".join(
        f"{x}1 = Unsqueeze({x}, two) {x}2 = Expand({x}1, group) {x}3 = Reshape({x}2, heads)"
        for x in "kv"
    )
    source = model(
        f"""(float[2, 6, s, 8] q, float[2, 2, t, 8] k, float[2, 2, t, 8] v, float[6, s, t] bias)
            => (float[?] y) {{
            {repeat}
            columns = Transpose<perm = [0, 1, 3, 2]>(k3) product = MatMul(q, columns)
            scores = Add(product, bias) p = Softmax(scores) y = MatMul(p, v3)
        }}""",
        two=[2],
        group=[1, 1, 3, 1, 1],
        heads=[2, 6, -1, 8],
    )
    check_is_one_kernel(source, *lengths((1, 30), (11, 30)))


def test_the_operator_with_grouped_heads():
    source = model(
        """(float[b, s, 48] q, float[b, t, 16] k, float[b, t, 16] v, float[b, 1, s, t] mask)
            => (float[b, s, 48] y) {
            y = Attention<q_num_heads = 6, kv_num_heads = 2, softcap = 4.0>(q, k, v, mask)
        }""",
        opset=23,
    )
    executable = compiled(source)
    assert [kind for kind in kernel_kinds(executable) if kind not in ("map", "reduce")] == [
        "attention"
    ]
    check(executable.run, source, *lengths((1, 30), (11, 30), batch=2))


def test_keys_that_are_already_transposed():
    source = model("""(float[2, s, 9] q, float[2, 9, t] k, float[2, t, 5] v) => (float[?] y) {
        scores = MatMul(q, k) p = Softmax(scores) y = MatMul(p, v)
    }""")
    check_is_one_kernel(source, *lengths((1, 1), (1, 41), (8, 16), (8, 41)))


@pytest.mark.parametrize(
    ("outputs", "softmax"),
    [
        ("float[?] y, float[?] p", "Softmax"),
        ("float[?] y", "Softmax<axis = 1>"),
        ("float[?] y", "LogSoftmax"),
    ],
)
def test_what_only_resembles_attention_stays_apart(outputs, softmax):
    source = model(f"""(float[2, 7, 7] q, float[2, 7, 7] k, float[2, 7, 7] v) => ({outputs}) {{
        scores = MatMul(q, k) p = {softmax}(scores) y = MatMul(p, v)
    }}""")
    executable = compiled(source)
    assert "attention" not in kernel_kinds(executable)
    check(executable.run, source)


def projected(values="x", value_weights="wv"):
    random = np.random.default_rng(0)
    shapes = {"wq": (24, 16), "wk": (24, 16), "wv": (24, 21)}
    return model(
        f"""(float[b, s, 24] x, float[b, s, 24] other) => (float[?] y) {{
            q0 = MatMul(x, wq) q = Add(q0, bias) k = MatMul(x, wk)
            v = MatMul({values}, {value_weights})
            columns = Transpose<perm = [0, 2, 1]>(k)
            scores = MatMul(q, columns) p = Softmax(scores) y = MatMul(p, v)
        }}""",
        **{name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()},
        bias=(16,),
    )


@pytest.mark.parametrize(
    ("source", "options", "matmuls"),
    [
        (projected(), {}, 1),
        (projected(), {"merge_projections": False}, 3),
        (projected(values="other"), {}, 2),
        (projected(value_weights="wk"), {}, 3),
    ],
    ids=["all", "switched-off", "another-operand", "shared-weights"],
)
def test_projections_of_one_matrix_are_one_matmul(source, options, matmuls):
    executable = compiled(source, options=options)
    assert kernel_kinds(executable) == ["matmul"] * matmuls + ["attention"]
    check(executable.run, source, {"b": 1, "s": 1}, {"b": 3, "s": 19})


def test_a_row_does_not_depend_on_its_batch():
    source = plain(16, 16)
    inputs = random_inputs(source, {"b": 5, "s": 70, "t": 70})
    executable = compiled(source)
    together = executable.run(inputs)["y"]
    assert_close(together, onnx_runtime(source).run(None, inputs)[0])
    alone = executable.run({name: x[3:4] for name, x in inputs.items()})["y"]
    np.testing.assert_array_equal(alone, together[3:4])
