"""The standard's transformer operators at free and empty sizes, against ONNX's reference."""

import numpy as np
import pytest
import scipy.special
from batching import batches
from onnx.reference import ReferenceEvaluator
from onnx_cases import (
    assert_matches_onnxruntime,
    assert_matches_reference,
    assert_same,
    compile_model,
    parse,
    refused,
)

from programs import random_inputs


@pytest.mark.parametrize("mask", ["bool[b,1,s,m]", "float[b,4,1,m]"])
def test_attention_with_a_past_that_may_be_empty(mask):
    model = parse(
        f"""(float[b,s,32] q, float[b,s,16] k, float[b,s,10] v, {mask} mask,
             float[b,2,p,8] pk, float[b,2,p,5] pv) => (y, keys, values, weights) {{
        y, keys, values, weights = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = 1,
            softcap = 2.0, left_window_size = 3, qk_matmul_output_mode = 3> (q, k, v, mask, pk, pv)
        }}""",
        opset=25,
    )
    executable = assert_matches_reference(
        model,
        {"b": 2, "s": 5, "p": 0, "m": 5},
        {"b": 3, "s": 1, "p": 19, "m": 20},
        {"b": 1, "s": 3, "p": 4, "m": 5},
    )
    assert batches(executable)
    with refused("invalid_argument", "the mask covers 9 keys, but there are only 2"):
        executable.run(random_inputs(model, {"b": 1, "s": 1, "p": 1, "m": 9}))


def test_attention_over_a_cache_that_tensor_scatter_fills():
    model = parse(
        """(float[b,4,s,8] q, float[b,2,s,8] new, float[b,2,t,8] cache, int64[b] at, int64[b] n)
            => (y, full, ring) {
        full = TensorScatter(cache, new, at)
        ring = TensorScatter <mode = "circular"> (cache, new, n)
        y = Attention <is_causal = 1> (q, full, full, "", "", "", n) }""",
        opset=24,
    )
    executable = assert_matches_reference(
        model,
        {"b": 3, "s": 2, "t": 6, "at": [0, 4, 1], "n": [1, 6, 0]},
        {"b": 1, "s": 1, "t": 9, "at": [7], "n": [8]},
    )
    assert batches(executable)
    for start in [-1, 5]:
        inputs = random_inputs(model, {"b": 1, "s": 2, "t": 6}) | {"at": np.array([start])}
        with refused("invalid_argument", "TensorScatter"):
            executable.run(inputs)


def test_attention_with_free_heads_in_float64():
    model = parse(
        """(double[b,h,s,d] q, double[b,g,t,d] k, double[b,g,t,e] v) => (y) {
        y = Attention(q, k, v) }""",
        opset=23,
    )
    sizes = {"b": 2, "h": 6, "g": 2, "s": 3, "t": 4, "d": 5, "e": 7}
    executable = assert_matches_reference(model, sizes, sizes | {"g": 6}, rtol=1e-12, atol=1e-14)
    for empty in "bst":
        inputs = random_inputs(model, sizes | {empty: 0})
        y = executable.run(inputs)["y"]
        assert_same(y, np.zeros((*inputs["q"].shape[:3], 7)))
    with refused("invalid_argument", "6 is not a multiple of 4"):
        executable.run(random_inputs(model, sizes | {"g": 4}))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention(x, x, x)", "'q_num_heads' is missing"),
        ("Attention <q_num_heads = 0, kv_num_heads = 1> (x, x, x)", "'q_num_heads' is 0"),
        ("Attention <q_num_heads = 3, kv_num_heads = 3> (x, x, x)", "8 is not a multiple of 3"),
        ("Attention(h, x, x)", "its rank must be at least 4"),
        ('Attention(h, h, h, "", h)', "must be given together"),
        ("Attention <left_window_size = -2> (h, h, h)", "must be at least -1"),
        ("Attention <qk_matmul_output_mode = 4> (h, h, h)", "must be from 0 to 3"),
        ("RotaryEmbedding(h, x, x)", "the caches have 8 angles"),
        ("RotaryEmbedding <rotary_embedding_dim = 16> (h, x, x)", "a head has only 8"),
        ("TensorScatter <axis = 0> (h, h)", "cannot be 0"),
        ("SwiGLU(h, x)", "expected the shape"),
        (
            "LinearAttention <q_num_heads = 2, kv_num_heads = 2> (x, x, x)",
            "needs the input 'decay'",
        ),
        ("CausalConvWithState <dilation = 0> (x, x)", "must be positive"),
    ],
)
def test_malformed_nodes(node, message):
    model = parse(f"(float[2,3,8] x, float[2,2,3,8] h) => (y) {{ y = {node} }}", opset=29)
    with refused("invalid_argument", message):
        compile_model(model)


def test_rotary_embedding():
    model = parse(
        """(float[b,s,24] x, float[b,2,s,8] h, float[10,4] cos, float[10,4] sin, int64[b,s] at)
            => (part, pairs) {
        part = RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 8> (x, cos, sin, at)
        pairs = RotaryEmbedding <interleaved = 1> (h, cos, sin, at) }""",
        opset=23,
    )
    assert_matches_reference(model, {"b": 2, "s": 5}, {"b": 1, "s": 1}, {"b": 2, "s": 0})


def test_grouped_matmul():
    model = parse(
        """(float[m,6] x, float[4,5,6] w, int32[m,s] groups, float[4,5] bias) => (y) {
        y = GroupedMatMul <transB = 1> (x, w, groups, bias) }""",
        opset=29,
    )
    executable = compile_model(model)
    for m, s in [(37, 2), (1, 1), (0, 2), (3, 0)]:
        inputs = random_inputs(model, {"m": m, "s": s})
        x, w, groups, bias = inputs.values()
        groups %= 4
        expected = np.einsum("mk,msnk->msn", x, w[groups]) + bias[groups]
        assert_same(executable.run(inputs)["y"], expected)
    for group in [-1, 4]:
        inputs = random_inputs(model, {"m": 1, "s": 1}) | {"groups": np.int32([[group]])}
        with refused("invalid_argument", "GroupedMatMul"):
            executable.run(inputs)


def test_layers_with_a_state():
    model = parse(
        """(float[b,t,8] q, float[b,t,8] k, float[b,t,12] v, float[b,4,4,3] past,
            float[b,t,4] decay, float[b,t,1] beta, float[b,3,t] x, float[b,3,6] history)
            => (y, state, states, z, next)
        <float[3,1,4] taps = {1, 2, 3, 4, -1, 0, 2, 1, 0.5, -2, 1, 3}> {
        y, state, states = LinearAttention <q_num_heads = 2, kv_num_heads = 2, v_num_heads = 4>
            (q, k, v, past, decay, beta)
        z, next = CausalConvWithState <dilation = 2, activation = "silu"> (x, taps, "", history)
        }""",
        opset=29,
    )
    runs = [{"b": 2, "t": 4}, {"b": 1, "t": 1}, {"b": 2, "t": 0}]
    assert batches(assert_matches_reference(model, *runs, rtol=1e-3, atol=1e-4))


def test_flex_attention_with_a_subgraph_that_reads_an_outer_value():
    model = parse(
        """(float[b,4,s,8] q, float[b,2,t,8] k, float[b,1,s,t] bias) => (y) {
        y = ai.onnx.preview.FlexAttention <score_mod = add (float[b,4,s,t] x) => (z) {
            z = Add(x, bias) }> (q, k, k) }""",
        opset=25,
    )
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    plain = parse(
        """(float[b,4,s,8] q, float[b,2,t,8] k, float[b,1,s,t] bias) => (y) {
        y = Attention(q, k, k, bias) }""",
        opset=25,
    )
    inputs = random_inputs(model, {"b": 2, "s": 3, "t": 5})
    assert_same(compile_model(model).run(inputs)["y"], *ReferenceEvaluator(plain).run(None, inputs))


def test_batch_normalization_in_training():
    model = parse(
        """(float[n,3,w] x, float[3] scale, float[3] bias, float[3] m, float[3] v)
            => (float[n,3,w] y, float[3] mean, float[3] variance) {
        y, mean, variance = BatchNormalization <training_mode = 1, momentum = 0.7>
            (x, scale, bias, m, v) }"""
    )
    assert not batches(assert_matches_reference(model, {"n": 4, "w": 5}, {"n": 1, "w": 19}))


def test_onnxruntimes_normalisations_in_an_old_opset():
    model = parse(
        """(float[n,3,8] x, float[3,8] scale) => (float[n,3,8] a, float[n,1,1] f, float[n,3,8] b) {
        a, f = SimplifiedLayerNormalization <axis = 1> (x, scale)
        b = LayerNormalization <axis = 1, epsilon = 0.1, stash_type = 1> (x, scale, scale) }""",
        opset=11,
    )
    assert_matches_onnxruntime(model, {"n": 2}, {"n": 5})


SHIFTED = """peak = ReduceMax <axes = [{0}]> (x)  d = Sub(x, peak)  e = Exp(d)
    sum = ReduceSum <axes = [{1}]> (e)  """


@pytest.mark.parametrize(
    "nodes", ["y = LogSoftmax <axis = {0}> (x)", SHIFTED + "l = Log(sum)  y = Sub(d, l)"]
)
@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_small_logarithms(axis, nodes):
    x = np.full((5, 37), -25, np.float32)
    x[:, 36] = 0
    x[1, :3] = 0
    x[2, :36] = -np.inf
    x[3, 0] = np.nan
    x[4] = np.linspace(-3, 3, 37)
    shifted = x.astype(np.float64) - x.max(axis=1, keepdims=True)
    expected = shifted - np.log1p(np.exp(np.sort(shifted)[:, :-1]).sum(axis=1, keepdims=True))
    opset = 13 if "LogSoftmax" in nodes else 12
    executable = compile_model(
        parse(f"(float[m,n] x) => (y) {{ {nodes.format(axis, axis)} }}", opset=opset)
    )
    y = executable.run({"x": np.moveaxis(x, 1, axis).copy()})["y"]
    assert_same(np.moveaxis(y, axis, 1), expected.astype(np.float32), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("axes", "last", "raised"),
    [((1, 1), "Div(e, sum)", True), ((0, 1), "Div(e, sum)", False), ((1, 1), "Div(d, sum)", False)],
)
def test_only_a_true_softmax_becomes_one_kernel(axes, last, raised):
    model = parse(f"(float[n,n] x) => (float[n,n] y) {{ {SHIFTED.format(*axes)} y = {last} }}", 12)
    executable = assert_matches_reference(model, {"n": 19}, {"n": 1})
    assert (len(executable.report()["kernels"]) == 1) == raised


@pytest.mark.parametrize("last", ["y = Div(e, sum)", "l = Log(sum)  y = Sub(d, l)"])
def test_a_raised_softmax_keeps_masked_and_undefined_rows(last):
    model = parse(f"(float[m,n] x) => (y) {{ {SHIFTED.format(1, 1)} {last} }}", 12)
    inf, least = np.inf, np.finfo(np.float32).min
    rows = [[-inf] * 3, [-inf, 0, 1], [inf, 0, 1], [0, 1, np.nan], [least] * 3, [least, 0, 1]]
    inputs = {"x": np.array(rows, np.float32)}
    raised, spelt = (compile_model(model, options={"raise_composites": on}) for on in (True, False))
    assert len(raised.report()["kernels"]) == 1 < len(spelt.report()["kernels"])
    assert_same(raised.run(inputs)["y"], spelt.run(inputs)["y"], atol=0)


def test_gelu_of_negative_numbers_does_not_cancel_to_noise():
    model = parse(
        '(float[n] x) => (a, b) { a = Gelu(x) b = Gelu <approximate = "tanh"> (x) }', opset=20
    )
    x = np.linspace(-8, -3, 999, dtype=np.float32)
    exact, approximate = compile_model(model).run({"x": x}).values()
    x = x.astype(np.float64)
    assert np.abs(exact / (x / 2) - scipy.special.erfc(-x / 2**0.5)).max() < 1.5 * 2**-24
    gate = scipy.special.expit((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    np.testing.assert_allclose(approximate, x * gate, rtol=2e-5)
