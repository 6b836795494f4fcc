"""Small models after ONNX Runtime's optimisers, which must give what the originals give."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from batching import batches
from onnx_cases import assert_same, compile_model
from onnxruntime.transformers import optimizer

from models import miniatures

WIDTH = 16


def bert():
    """With the mask's two axes added one at a time, as the optimiser expects of an exporter."""
    model = miniatures.bert()
    graph = model.graph
    at, node = next((i, n) for i, n in enumerate(graph.node) if "attention_mask" in n.input)
    node.input[:] = ["mask_rows", "one"]
    graph.node.insert(
        at, onnx.helper.make_node("Unsqueeze", ["attention_mask", "one"], ["mask_rows"])
    )
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "one"))
    return model


def gpt2():
    """One layer with a past, as the exporter spelt it for which the optimiser was written."""

    def layer_norm(x, y):
        return f"""
        {y}1 = ReduceMean <axes = [-1]> ({x})  {y}2 = Sub({x}, {y}1)  {y}3 = Pow({y}2, two)
        {y}4 = ReduceMean <axes = [-1]> ({y}3)  {y}5 = Add({y}4, epsilon)  {y}6 = Sqrt({y}5)
        {y}7 = Div({y}2, {y}6)  {y}8 = Mul({y}7, gamma)  {y} = Add({y}8, beta)"""

    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 12]>
    gpt2 (float[b,s,16] x, int32[b,t] mask, float[2,b,2,p,8] past)
        => (float[b,s,16] y, float[2,b,2,t,8] present)
    <float two = {{2}}, float epsilon = {{1e-5}}, float root = {{2.828427}}, float one = {{1}},
     float low = {{-10000}}, float lowest = {{-3e38}}, int64 i0 = {{0}}, int64 i1 = {{1}},
     int64[1] v0 = {{0}}, int64[1] v2 = {{2}}, int64[1] v3 = {{3}}, int64[1] v4 = {{4}},
     int64[2] rows = {{-1, 16}}, int64[3] merged = {{0, 0, 16}}, int64[4] heads = {{0, 0, 2, 8}},
     float three = {{3}}, float cubic = {{0.044715}}, float slope = {{0.7978845608}},
     float half = {{0.5}}> {{
        {layer_norm("x", "h")}
        product = MatMul(h, w_qkv)  qkv = Add(product, b_qkv)
        q, k, v = Split <axis = 2, split = [16, 16, 16]> (qkv)
        q1 = Reshape(q, heads)  q2 = Transpose <perm = [0, 2, 1, 3]> (q1)
        k1 = Reshape(k, heads)  k2 = Transpose <perm = [0, 2, 1, 3]> (k1)
        v1 = Reshape(v, heads)  vs = Transpose <perm = [0, 2, 1, 3]> (v1)
        past_k = Gather(past, i0)  keys = Concat <axis = -2> (past_k, k2)
        past_v = Gather(past, i1)  values = Concat <axis = -2> (past_v, vs)
        k3 = Unsqueeze <axes = [0]> (keys)  vu = Unsqueeze <axes = [0]> (values)
        present = Concat <axis = 0> (k3, vu)
        k4 = Transpose <perm = [0, 1, 3, 2]> (keys)  qk = MatMul(q2, k4)  scores = Div(qk, root)
        shape = Shape(scores)
        total1 = Slice(shape, v3, v4)  total = Squeeze <axes = [0]> (total1)
        new1 = Slice(shape, v2, v3)  new = Squeeze <axes = [0]> (new1)
        old = Sub(total, new)  start = Unsqueeze <axes = [0]> (old)
        band = Slice(triangle, start, total1, v2)  causal = Slice(band, v0, total1, v3)
        earlier = Where(causal, scores, lowest)
        mask_shape = Shape(mask)  m0 = Reshape(mask, mask_shape)
        m1 = Unsqueeze <axes = [1]> (m0)  m2 = Unsqueeze <axes = [2]> (m1)
        m3 = Cast <to = 1> (m2)  m4 = Sub(one, m3)  m5 = Mul(m4, low)
        masked = Add(earlier, m5)  weights = Softmax <axis = 3> (masked)
        mixed = MatMul(weights, values)  o1 = Transpose <perm = [0, 2, 1, 3]> (mixed)
        o2 = Reshape(o1, merged)  o3 = Reshape(o2, rows)  o4 = Gemm(o3, w_out, b_out)
        x_shape = Shape(x)  o5 = Reshape(o4, x_shape)  residual = Add(x, o5)
        {layer_norm("residual", "n")}
        f1 = MatMul(n, w_out)  f = Add(f1, b_out)
        g1 = Mul(f, half)  g2 = Pow(f, three)  g3 = Mul(g2, cubic)  g4 = Add(f, g3)
        g5 = Mul(g4, slope)  g6 = Tanh(g5)  g7 = Add(g6, one)  g = Mul(g1, g7)
        y = Add(residual, g)
    }}""")
    random = np.random.default_rng(0)
    shapes = {
        "w_qkv": (16, 48),
        "b_qkv": 48,
        "w_out": (16, 16),
        "b_out": 16,
        "gamma": 16,
        "beta": 16,
    }
    weights = {name: np.float32(random.normal(0, 0.5, shape)) for name, shape in shapes.items()}
    weights["triangle"] = np.tri(12, dtype=bool)[None, None]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def after_session_optimiser(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def after_transformer_optimiser(model, folder, kind, heads, width):
    copy = onnx.load_from_string(model.SerializeToString())
    path = str(folder / "optimized.onnx")
    optimizer.optimize_by_fusion(copy, kind, heads, width).save_model_to_file(path)
    return onnx.load(path)


def assert_same_as_original(original, optimized, fused, runs):
    assert {node.op_type for node in optimized.graph.node} >= set(fused)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(original.SerializeToString(), options)
    executable = compile_model(optimized)
    dtypes = {
        entry.name: onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
        for entry in optimized.graph.input
    }
    for inputs in runs:
        results = executable.run({name: x.astype(dtypes[name]) for name, x in inputs.items()})
        for actual, wanted in zip(results.values(), session.run(None, inputs), strict=True):
            assert_same(actual, wanted, rtol=1e-3, atol=1e-4)
    return executable


def sentences(batch, length):
    random = np.random.default_rng(0)
    return {
        "input_ids": random.integers(miniatures.VOCABULARY, size=(batch, length)),
        "attention_mask": np.int64(np.arange(length) < length - np.arange(batch)[:, None]),
        "token_type_ids": random.integers(2, size=(batch, length)),
    }


def decoding_step(batch, new, past):
    random = np.random.default_rng(0)
    mask = np.ones((batch, past + new), np.int32)
    mask[0, 1] = 0
    return {
        "x": np.float32(random.normal(size=(batch, new, WIDTH))),
        "mask": mask,
        "past": np.float32(random.normal(size=(2, batch, 2, past, 8))),
    }


def test_bert_after_the_session_optimiser(tmp_path):
    model = bert()
    fused = ["BiasGelu", "FusedMatMul", "LayerNormalization"]
    optimized = after_session_optimiser(model, tmp_path)
    assert_same_as_original(model, optimized, fused, [sentences(1, 5), sentences(3, 17)])


def test_bert_after_the_transformer_optimiser(tmp_path):
    model = bert()
    fused = ["Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"]
    optimized = after_transformer_optimiser(model, tmp_path, "bert", 3, 48)
    runs = [sentences(1, 5), sentences(3, 17)]
    assert batches(assert_same_as_original(model, optimized, fused, runs))


def test_gpt2_after_the_transformer_optimiser(tmp_path):
    model = gpt2()
    fused = ["Attention", "FastGelu", "LayerNormalization", "SkipLayerNormalization"]
    optimized = after_transformer_optimiser(model, tmp_path, "gpt2", 2, WIDTH)
    runs = [decoding_step(2, 4, 0), decoding_step(2, 1, 4), decoding_step(1, 3, 5)]
    assert_same_as_original(model, optimized, fused, runs)


@pytest.mark.parametrize(
    ("build", "fused", "shape"),
    [(miniatures.mobilenet, "FusedConv", (2, 3, 45, 45)), (miniatures.mlp, "FusedGemm", (3, 64))],
)
def test_activations_after_the_session_optimiser(build, fused, shape, tmp_path):
    model = build()
    x = np.float32(np.random.default_rng(0).normal(size=shape))
    optimized = after_session_optimiser(model, tmp_path)
    assert_same_as_original(model, optimized, [fused], [{model.graph.input[0].name: x}])
