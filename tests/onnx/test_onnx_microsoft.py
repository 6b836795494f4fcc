"""The float operators of com.microsoft, node by node, against ONNX Runtime.

Those that it has only for GPUs are compared with its run of the same in other operators.
"""

import numpy as np
import onnxruntime
import pytest
from batching import batches
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, parse, refused

from programs import random_inputs


def microsoft(text):
    """A model whose outputs are float32 unless they say otherwise. `ms.` names the domain."""
    model = parse(text.replace("ms.", "com.microsoft."))
    for output in model.graph.output:
        output.type.tensor_type.elem_type = output.type.tensor_type.elem_type or 1
    return model


def assert_equivalent(signature, fused, spelt_out, *runs):
    executable = compile_model(microsoft(f"{signature} {{ {fused} }}"))
    model = microsoft(f"{signature} {{ {spelt_out} }}")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for run in runs:
        inputs = random_inputs(model, run)
        inputs |= {k: np.asarray(v, inputs[k].dtype) for k, v in run.items() if k in inputs}
        expected = session.run(None, inputs)
        for (name, actual), wanted in zip(executable.run(inputs).items(), expected, strict=True):
            assert_same(actual, wanted, atol=1e-4, context=name)


def small(*shape):
    """Weights that keep the softmax away from saturation."""
    return np.random.default_rng(1).normal(size=shape) / 3


def test_attention_with_every_form_of_mask():
    model = microsoft(
        """(float[b,s,8] x, float[8,22] w, float[22] bias, int32[b] ends, int32[n] bounds,
            int32[b,s] keys, int32[b,s,s] pairs, float[1,2,s,s] extra) => (y1, y2, y3, y4) {
        y1 = ms.Attention <num_heads = 2, qkv_hidden_sizes = [8, 8, 6]> (x, w, bias, ends)
        y2 = ms.Attention <num_heads = 2, qkv_hidden_sizes = [8, 8, 6], scale = 0.2>
            (x, w, bias, bounds)
        y3 = ms.Attention <num_heads = 2, qkv_hidden_sizes = [6, 6, 10], mask_filter_value = -2.0>
            (x, w, bias, keys, "", extra)
        y4 = ms.Attention <num_heads = 1, qkv_hidden_sizes = [8, 8, 6], mask_filter_value = -9.0>
            (x, w, bias, pairs) }"""
    )
    common = {"b": 3, "s": 5, "w": small(8, 22), "ends": [5, 1, 9]}
    assert_matches_onnxruntime(
        model,
        common | {"n": 3, "bounds": [2, 5, 4]},
        common | {"n": 6, "bounds": [2, 5, 4, 1, 3, 0]},
        common | {"n": 11, "bounds": [2, 5, 4, 0, 5, 10, 15, 0, 5, 10, 15]},
    )


def test_attention_with_a_past():
    model = microsoft(
        """(float[b,s,8] x, float[8,24] w, float[24] bias, int32[b,t] mask, float[2,b,2,p,4] past)
            => (y, present) {
        y, present = ms.Attention <num_heads = 2, unidirectional = 1, mask_filter_value = -3.0>
            (x, w, bias, mask, past) }"""
    )
    steps = [(4, 0), (1, 4), (3, 5)]
    runs = [{"b": 2, "s": s, "p": p, "t": s + p, "w": small(8, 24)} for s, p in steps]
    assert_matches_onnxruntime(model, *runs)


def test_attention_with_rotary_positions_and_megatrons_mask():
    angles = np.arange(6)[:, None] * 10000.0 ** -(np.arange(2) / 2)
    assert_equivalent(
        """(float[1,s,8] x, float[8,48] w, int32[1,1,6,6] mask, float[2,1,2,2,8] past,
            float[6,2] cos, float[6,2] sin) => (y)""",
        """y = ms.Attention <num_heads = 2, do_rotary = 1, rotary_embedding_dim = 4,
            mask_filter_value = -3.0> (x, w, "", mask, past)""",
        """all = MatMul(x, w)
        q, k, v = Split <axis = 2, num_outputs = 3> (all)
        at = Constant <value_ints = [2]> ()
        rq = ms.RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 4> (q, at, cos, sin)
        rk = ms.RotaryEmbedding <num_heads = 2, rotary_embedding_dim = 4> (k, at, cos, sin)
        zero = Constant <value_int = 0> ()
        one = Constant <value_int = 1> ()
        pk = Gather(past, zero)
        pv = Gather(past, one)
        square = Gather(mask, zero)
        starts = Constant <value_ints = [0, 2, 0]> ()
        ends = Constant <value_ints = [1, 5, 5]> ()
        part = Slice(square, starts, ends)
        y, keys, values = ms.MultiHeadAttention <num_heads = 2, mask_filter_value = -3.0>
            (rq, rk, v, "", part, "", pk, pv)""",
        {"s": 3, "w": small(8, 48), "cos": np.cos(angles), "sin": np.sin(angles)},
    )


def test_multi_head_attention():
    model = microsoft(
        """(float[b,s,8] q, float[b,l,8] k, float[b,l,8] v, float[24] bias, int32[b,t] mask,
            float[b,2,s,t] extra, float[b,2,p,4] pk, float[b,2,p,4] pv, float[b,2,5,4] cached,
            float[b,l,6] narrow) => (y, keys, values, scores, cross, plain) {
        y, keys, values, scores = ms.MultiHeadAttention
            <num_heads = 2, unidirectional = 1, mask_filter_value = -3.0>
            (q, k, v, bias, mask, extra, pk, pv)
        cross = ms.MultiHeadAttention <num_heads = 2, scale = 0.3> (q, cached, cached, bias)
        plain = ms.MultiHeadAttention <num_heads = 2> (q, k, narrow) }"""
    )
    steps = [(4, 4, 0), (1, 1, 4), (2, 5, 1), (1, 3, 2)]
    runs = [{"b": 2, "s": s, "l": new, "p": p, "t": new + p} for s, new, p in steps]
    assert_matches_onnxruntime(model, *runs)
    assert batches(compile_model(model, constants={"bias": small(24)}))


def test_multi_head_attention_of_packed_operands():
    assert_equivalent(
        "(float[b,s,2,3,4] qkv, float[b,s,8] q, float[b,s,2,2,4] kv) => (y, z)",
        """y = ms.MultiHeadAttention <num_heads = 2> (qkv)
        z = ms.MultiHeadAttention <num_heads = 2> (q, kv)""",
        """flat = Constant <value_ints = [0, 0, 8]> ()
        a, b, c = Split <axis = 3, num_outputs = 3> (qkv)
        d, e = Split <axis = 3, num_outputs = 2> (kv)
        fa = Reshape(a, flat) fb = Reshape(b, flat) fc = Reshape(c, flat)
        fd = Reshape(d, flat) fe = Reshape(e, flat)
        y = ms.MultiHeadAttention <num_heads = 2> (fa, fb, fc)
        z = ms.MultiHeadAttention <num_heads = 2> (q, fd, fe)""",
        {"b": 2, "s": 3},
    )


GROUPED = """float[b,s,64] q, float[b,l,32] k, float[b,l,32] v, float[b,2,p,16] pk,
    float[b,2,p,16] pv, int32[b] last, int32 total, float[12,8] cos, float[12,8] sin"""
STEPS = [
    {"b": 2, "s": 4, "l": 4, "p": 0, "last": [3, 1], "total": 4},  # A prompt with padding.
    {"b": 2, "s": 1, "l": 1, "p": 4, "last": [4, 2], "total": 5},
    {"b": 1, "s": 3, "l": 3, "p": 5, "last": [7], "total": 8},
    {"b": 2, "s": 3, "l": 3, "p": 9, "last": [2, 2], "total": 3},  # A cache of a fixed size.
    {"b": 2, "s": 1, "l": 1, "p": 9, "last": [3, 6], "total": 7},
]


@pytest.mark.parametrize(
    "attributes",
    [
        "do_rotary = 1, local_window_size = 3, softcap = 1.5, smooth_softmax = 1",
        "do_rotary = 1, rotary_interleaved = 1, scale = 0.1, causal = 0",
    ],
)
def test_group_query_attention(attributes):
    model = microsoft(
        f"""({GROUPED}) => (y, keys, values) {{
        y, keys, values = ms.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, {attributes}>
            (q, k, v, pk, pv, last, total, cos, sin) }}"""
    )
    shared = {"b": 1, "s": 1, "l": 0, "p": 5, "last": [4], "total": 5}
    assert_matches_onnxruntime(model, *STEPS, shared)


@pytest.mark.parametrize("stage", [1, 2])
def test_group_query_attention_packed_with_positions_bias_and_sinks(stage):
    model = microsoft(
        f"""({GROUPED}, int64[b,s] at, float[1,4,s,t] bias, float[4] sinks)
            => (y, keys, values, scores) {{
        all = Concat <axis = 2> (q, k, v)
        y, keys, values, scores = ms.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1, qk_output = {stage}>
            (all, "", "", pk, pv, last, total, cos, sin, at, bias, sinks) }}"""
    )
    runs = [
        step
        | {"t": step["total"], "at": 8 - np.arange(step["b"] * step["s"]).reshape(step["b"], -1)}
        for step in [STEPS[0] | {"last": [3, 3]}, STEPS[1] | {"last": [4, 4]}, STEPS[2]]
    ]
    assert_matches_onnxruntime(model, *runs)


def test_group_query_attention_with_norms_and_a_padded_chunk():
    call = """all, keys, values = ms.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        ({}, v, pk, pv, last, total, cos, sin, "", "", "", "", "", {}, counts)
        first = Constant <value_ints = [0, 1]> ()
        y = Gather <axis = 1> (all, first)"""
    assert_equivalent(
        f"({GROUPED}, float[16] scale, int32[b] counts) => (y)",
        call.format("q, k", "scale, scale"),
        """heads = Constant <value_ints = [0, 0, -1, 16]> ()
        flat = Constant <value_ints = [0, 0, -1]> ()
        q1 = Reshape(q, heads)
        k1 = Reshape(k, heads)
        q2 = SimplifiedLayerNormalization <epsilon = 1e-6> (q1, scale)
        k2 = SimplifiedLayerNormalization <epsilon = 1e-6> (k1, scale)
        q3 = Reshape(q2, flat)
        k3 = Reshape(k2, flat)
        """
        + call.format("q3, k3", '"", ""'),
        {"b": 2, "s": 4, "l": 4, "p": 10, "last": [6, 1], "total": 10, "counts": [3, 2]},
    )


def test_group_query_attention_batches_and_checks_its_lengths():
    model = microsoft(
        """(float[b,s,32] x, float[b,1,p,8] past, int32[b,t] mask) => (y, keys, values)
        <int64[1] axes = {1}, int32 one = {1}> {
        counts = ReduceSum(mask, axes)
        last = Sub(counts, one)
        length = Shape <start = 1> (mask)
        total = Cast <to = 6> (length)
        y, keys, values = ms.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (x, "", "", past, past, last, total) }"""
    )
    executable = compile_model(model)
    assert batches(executable)
    for mask in [[0, 0, 0], [1, 1, 1, 1], [1, 1, 5]]:
        inputs = random_inputs(model, {"b": 1, "s": 1, "p": 2, "t": 0}) | {"mask": np.int32([mask])}
        with refused("invalid_argument", "GroupQueryAttention"):
            executable.run(inputs)


def test_float16_follows_float32():
    text = f"""({GROUPED}, float[64,48] w, float[64] gamma, int64[1] start)
        => (y1, keys, values, y2, present, y3, y4, y5, y6) {{
    y1, keys, values = ms.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
        (q, k, v, pk, pv, last, total, cos, sin)
    y2, present = ms.Attention <num_heads = 2, unidirectional = 1, scale = 0.01> (q, w)
    y3 = ms.MultiHeadAttention <num_heads = 2> (k, k, v, "", last)
    y4 = ms.SkipLayerNormalization(q, q, gamma, gamma, gamma)
    y5 = ms.RotaryEmbedding(q, start, cos, sin)
    y6 = ms.FastGelu(q, gamma) }}"""
    narrow = microsoft(text.replace("float[", "float16["))
    inputs = random_inputs(narrow, STEPS[2])
    inputs |= {"last": np.int32([7]), "total": np.array(8, np.int32), "start": np.array([2])}
    wide = {name: np.float32(x) if x.dtype == np.float16 else x for name, x in inputs.items()}
    expected = onnxruntime.InferenceSession(microsoft(text).SerializeToString()).run(None, wide)
    for actual, wanted in zip(compile_model(narrow).run(inputs).values(), expected, strict=True):
        assert_same(actual, np.float16(wanted), rtol=2e-3, atol=3e-3)


def test_rotary_embedding():
    model = microsoft(
        """(float[b,s,16] x, float[b,3,s,8] h, int64[b,s] at, int64[1] start, float[9,4] cos,
            float[9,4] sin) => (y1, y2, y3) {
        y1 = ms.RotaryEmbedding(x, at, cos, sin)
        y2 = ms.RotaryEmbedding <interleaved = 1> (h, start, cos, sin)
        y3 = ms.RotaryEmbedding <num_heads = 1, rotary_embedding_dim = 8> (x, at, cos, sin) }"""
    )
    assert_matches_onnxruntime(
        model,
        {"b": 2, "s": 3, "at": [[0, 1, 2], [8, 3, 3]], "start": [4]},
        {"b": 1, "s": 1, "at": [[5]], "start": [0]},
    )


def test_layers_with_a_state():
    model = microsoft(
        """(float[b,t,8] q, float[b,t,4] k, float[b,t,6] v, float[b,1,4,6] past, float[b,t,4] decay,
            float[b,t,1] beta, float[b,3,t] x, float[3,1,4] taps) => (y, state, z, next) {
        y, state = ms.LinearAttention <q_num_heads = 2, kv_num_heads = 1>
            (q, k, v, past, decay, beta)
        z, next = ms.CausalConvWithState <activation = "silu", ndim = 1> (x, taps) }"""
    )
    assert_matches_onnxruntime(model, {"b": 2, "t": 3})


def test_embedding_and_skip_normalisations():
    model = microsoft(
        """(int32[b,s] ids, int32[b,s] types, int32[b,s] mask, int32[1,s] at, float[7,8] words,
            float[5,8] places, float[2,8] kinds, float[8] gamma, float[8] beta, float[s,8] skip)
            => (e, int32[b] lengths, sum, e2, y, mean, factor, total, z, total2) {
        e, lengths, sum = ms.EmbedLayerNormalization
            (ids, types, words, places, kinds, gamma, beta, mask)
        e2, none = ms.EmbedLayerNormalization <epsilon = 0.1>
            (ids, "", words, places, "", gamma, beta, "", at)
        y, mean, factor, total = ms.SkipLayerNormalization(e, skip, gamma, beta, gamma)
        z, "", "", total2 = ms.SkipSimplifiedLayerNormalization <epsilon = 0.1> (e, e2, gamma, beta)
        }"""
    )
    run = {"b": 2, "s": 3, "ids": [[0, 6, 2], [3, 3, 1]], "types": [[0, 0, 1], [1, 0, 1]]}
    run |= {"mask": [[1, 1, 0], [0, 1, 0]], "at": [[4, 0, 2]]}
    assert_matches_onnxruntime(model, run)
    inputs = {name: np.zeros_like(x) for name, x in random_inputs(model, run).items()}
    with refused("invalid_argument", "EmbedLayerNormalization"):
        compile_model(model).run(inputs | {"ids": inputs["ids"] - 1})


def test_activations_products_and_aliases():
    model = microsoft(
        """(float[n,8] x, float[8] bias, float[8,8] w, float[4,2,3,n] a, float[5,2,3,4] b)
            => (y1, y2, y3, y4, y5, y6, y7, y8, y9, y10, y11, y12, y13)
        <int32 axis = {-1}, int64[2,1] rows = {1, 0}, float from = {0.5}, float to = {4}> {
        y1 = ms.Gelu(x)
        y2 = ms.BiasGelu(x, bias)
        y3 = ms.FastGelu(x, bias)
        y4 = ms.QuickGelu(x)
        y5 = ms.FusedGemm <transB = 1, activation = "Elu", activation_alpha = 0.3> (x, w, bias)
        y6 = ms.FusedGemm <activation = "HardSigmoid", activation_alpha = 0.3,
            activation_beta = 0.4> (x, w)
        y7 = ms.FusedMatMul <transBatchA = 1, transA = 1, transBatchB = 1, transB = 1, alpha = 0.5>
            (a, b)
        y8 = ms.TransposeMatMul <transA = 1> (x, x)
        y9 = ms.Trilu <upper = 0> (x)
        y10 = ms.ExpandDims(x, axis)
        y11 = ms.GatherND(x, rows)
        y12 = ms.Range(from, to)
        y13 = ms.FastGelu(x) }"""
    )
    assert_matches_onnxruntime(model, {"n": 2}, {"n": 19})


def test_fused_conv():
    activations = ['"Relu"', '"Tanh"', '"Sigmoid"', '"LeakyRelu", activation_params = [0.2]']
    activations += [f'"{name}", activation_params = [0.2, 0.6]' for name in ["Clip", "HardSigmoid"]]
    outputs = ", ".join(f"y{i}" for i in range(len(activations)))
    nodes = " ".join(
        f"y{i} = ms.FusedConv <pads = [1, 1, 1, 1], activation = {activation}> (x, w, bias, x)"
        for i, activation in enumerate(activations)
    )
    model = microsoft(
        f"(float[n,2,5,5] x, float[2,2,3,3] w, float[2] bias) => ({outputs}) {{ {nodes} }}"
    )
    assert_matches_onnxruntime(model, {"n": 2})


def test_the_fusions_for_diffusion_models():
    assert_equivalent(
        """(float[n,3,5,4] x, float[4] bias, float[4] gamma, float[n,1,1,4] skip, float[6,2,3,4] w,
            float[5,4] inner, float[4,4] square)
            => (norm, skipped, sum, added, gated, conv, soft1, soft2, product)""",
        """norm = ms.GroupNorm <groups = 2, activation = 1> (x, gamma, bias)
        skipped, sum = ms.SkipGroupNorm <groups = 2, activation = 0> (x, gamma, bias, skip, bias)
        added = ms.BiasAdd(x, bias, x)
        gated = ms.BiasSplitGelu(x, bias)
        conv = ms.NhwcConv <strides = [1, 2]> (x, w)
        soft1 = ms.BiasSoftmax <axis = 3, is_inner_broadcast = 0> (x, inner)
        soft2 = ms.BiasSoftmax <axis = 3, is_inner_broadcast = 1> (x, skip)
        product = ms.GemmFastGelu(x, square, bias)""",
        """first = Transpose <perm = [0, 3, 1, 2]> (x)
        n1 = GroupNormalization <num_groups = 2> (first, gamma, bias)
        n2 = ms.QuickGelu <alpha = 1.0> (n1)
        norm = Transpose <perm = [0, 2, 3, 1]> (n2)
        sum = Sum(x, skip, bias)
        s1 = Transpose <perm = [0, 3, 1, 2]> (sum)
        s2 = GroupNormalization <num_groups = 2> (s1, gamma, bias)
        skipped = Transpose <perm = [0, 2, 3, 1]> (s2)
        biased = Add(x, bias)
        added = Add(biased, x)
        left, right = Split <axis = 3, num_outputs = 2> (biased)
        gate = Gelu(right)
        gated = Mul(left, gate)
        filters = Transpose <perm = [0, 3, 1, 2]> (w)
        c = Conv <strides = [1, 2]> (first, filters)
        conv = Transpose <perm = [0, 2, 3, 1]> (c)
        a1 = Add(x, inner)
        soft1 = Softmax(a1)
        a2 = Add(x, skip)
        soft2 = Softmax(a2)
        p = MatMul(x, square)
        product = ms.FastGelu(p, bias)""",
        {"n": 1},
        {"n": 3},
    )


@pytest.mark.parametrize(
    ("node", "code", "message"),
    [
        ("Attention <num_heads = 1, past_present_share_buffer = 1> (x, w)", "unsupported", "share"),
        ("Attention <num_heads = 1, qkv_hidden_sizes = [2, 2, 9]> (x, w)", "invalid", "adds up to"),
        ('Attention <num_heads = 1> (x, w, "", x)', "invalid", "the mask must be integers"),
        ('Attention <num_heads = 1> (x, w, "", n)', "invalid", "the mask has 3 elements"),
        ('Attention <num_heads = 1> (x, w, "", "", x)', "invalid", "the past rank 5"),
        ("MultiHeadAttention <num_heads = 1> (x)", "invalid", "input 1 is missing"),
        ('GroupQueryAttention <k_quant_type = "PER_TENSOR"> (x)', "unsupported", "quantised cache"),
        ("RotaryEmbedding <scale = 2.0> (x, n, w, w)", "unsupported", "'scale'"),
        ('FusedGemm <transB = 1, activation = "Foo"> (w, w)', "unsupported", '"Foo"'),
        ("BiasGelu(x, w)", "invalid", "expected the shape [8]"),
    ],
)
def test_refusals(node, code, message):
    model = microsoft(f"(float[2,3,8] x, float[8,12] w, int32[3] n) => (y) {{ y = ms.{node} }}")
    with refused({"invalid": "invalid_argument"}.get(code, code), message):
        compile_model(model)
