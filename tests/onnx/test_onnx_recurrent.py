"""RNN, GRU, LSTM and ReverseSequence."""

import numpy as np
import onnx
import onnx.reference
import pytest
from batching import batches
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, parse, refused

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5


def with_weights(model, **shapes):
    random = np.random.default_rng(0)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    for name, shape in shapes.items():
        array = random.uniform(-0.7, 0.7, shape).astype(dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def weight_shapes(op, directions):
    gates = GATES[op] * HIDDEN
    shapes = {"w": (directions, gates, 3), "r": (directions, gates, HIDDEN)}
    return shapes | {"b": (directions, 2 * gates)}


def layer(op, attributes="", direction="forward", opset=14):
    """A layer with every optional input."""
    count = 2 if direction == "bidirectional" else 1
    state = f"float[{count}, n, {HIDDEN}]"
    lstm = op == "LSTM"
    text = f"""(float[t, n, 3] x, int32[n] lengths, {state} h0 {f", {state} c0" * lstm})
            => (float[t, {count}, n, {HIDDEN}] y, {state} h {f", {state} c" * lstm}) {{
        y, h {", c" * lstm} = {op} <hidden_size = {HIDDEN}, direction = "{direction}" {attributes}>
            (x, w, r, b, lengths, h0 {", c0, p" * lstm})
    }}"""
    peepholes = {"p": (count, 3 * HIDDEN)} if lstm else {}
    return with_weights(parse(text, opset), **weight_shapes(op, count), **peepholes)


RUNS = [
    {"t": 1, "n": 1, "lengths": [1]},
    {"t": 6, "n": 4, "lengths": [6, 0, 3, 1]},
    {"t": 4, "n": 2, "lengths": [2, 3]},
]


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_rows_of_different_lengths(op, direction):
    assert_matches_onnxruntime(layer(op, direction=direction, opset=7), *RUNS)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", ', clip = 0.4, activations = ["Relu", "Softsign"]'),
        ("GRU", ", linear_before_reset = 1, clip = 0.5"),
        (
            "GRU",
            ', activations = ["HardSigmoid", "ScaledTanh", "sigmoid", "LeakyRelu"],'
            "activation_alpha = [0.3, 1.5], activation_beta = [0.4, 0.7]",
        ),
        ("LSTM", ", input_forget = 1, clip = 0.3"),
        (
            "LSTM",
            ', activations = ["HardSigmoid", "Elu", "Affine", "Sigmoid", "ThresholdedRelu",'
            '"Softplus"], activation_alpha = [0.1, 0.8, 0.5, 0.2], activation_beta = [0.6, 0.1]',
        ),
    ],
)
def test_attributes(op, attributes):
    assert_matches_onnxruntime(layer(op, attributes, "bidirectional"), *RUNS)


@pytest.mark.parametrize(("op", "dtype"), [("LSTM", "double"), ("GRU", "float16")])
def test_batch_first_in_other_dtypes(op, dtype):
    text = f"""({dtype}[n, t, 3] x) => (y, h) {{
        y, h = {op} <hidden_size = {HIDDEN}, layout = 1> (x, w, r, b)
    }}"""
    model = with_weights(parse(text), **weight_shapes(op, 1))
    executable = compile_model(model)
    x = np.random.default_rng(1).normal(size=(2, 4, 3)).astype(dtype)
    expected = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})
    tolerance = 1e-12 if dtype == "double" else 3e-3
    for actual, wanted in zip(executable.run({"x": x}).values(), expected, strict=True):
        assert_same(actual, wanted, rtol=tolerance, atol=tolerance)
    assert executable.run({"x": x[:, :0]})["y"].shape == (2, 0, 1, HIDDEN)
    assert executable.run({"x": x[:0]})["h"].shape == (0, 1, HIDDEN)


@pytest.mark.parametrize("op", GATES)
def test_a_layer_between_transposes_can_be_batched(op):
    text = f"""(float[n, t, 3] x, int32[n] lengths) => (float[n, t, 2, 5] y, float[n, 2, 5] h) {{
        by_time = Transpose <perm = [1, 0, 2]> (x)
        all, last = {op} <hidden_size = 5, direction = "bidirectional"> (by_time, w, r, b, lengths)
        y = Transpose <perm = [2, 0, 1, 3]> (all)
        h = Transpose <perm = [1, 0, 2]> (last)
    }}"""
    model = with_weights(parse(text), **weight_shapes(op, 2))
    assert batches(compile_model(model))
    assert_matches_onnxruntime(model, *RUNS)


def test_a_reshape_that_moves_the_batch_keeps_it_batchable():
    model = parse("""(float[n, 3] x) => (float[n, 5] y) <int64[1] one = {1}, int64[1] zero = {0}> {
        shape = Shape (x)
        longer = Concat <axis = 0> (one, shape)
        step = Reshape (x, longer)
        all, h = GRU <hidden_size = 5> (step, w, r, b)
        y = Squeeze (h, zero)
    }""")
    assert batches(compile_model(with_weights(model, **weight_shapes("GRU", 1))))


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_fails_the_call(length):
    inputs = {
        "x": np.zeros((4, 1, 3), np.float32),
        "lengths": np.array([length], np.int32),
        "h0": np.zeros((1, 1, HIDDEN), np.float32),
    }
    executable = compile_model(layer("GRU"))
    with refused("invalid_argument", "GRU 'y'"):
        executable.run(inputs)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (', activations = ["Tanh"]', "'activations' has 1 elements, but must have 2"),
        (', activations = ["Tanh", "Gelu"]', 'names "Gelu", which is none of'),
        (", clip = -1.0", "'clip' must be positive"),
        (", input_forget = 1", "unexpected attribute 'input_forget'"),
    ],
)
def test_wrong_attributes_are_refused(attributes, message):
    with refused("invalid_argument", message):
        compile_model(layer("GRU", attributes))


@pytest.mark.parametrize(("dtype", "per_column"), [(np.int8, True), (np.uint8, False)])
def test_dynamic_quantize_lstm(dtype, per_column):
    model = parse("""(float[t, n, 3] x, float[2, n, 5] h0)
            => (float[t, 2, n, 5] y, float[2, n, 5] c) {
        y, h, c = com.microsoft.DynamicQuantizeLSTM <hidden_size = 5, direction = "bidirectional">
            (x, w, r, b, , h0, , , w_scale, w_zero, r_scale, r_zero)
    }""")
    random = np.random.default_rng(0)
    shape = (2, 20) if per_column else (2,)
    zero = 0 if dtype == np.int8 else 70
    for name, depth in [("w", 3), ("r", HIDDEN)]:
        # Of seven bits, so that ONNX Runtime's sums cannot saturate.
        arrays = {
            name: (random.integers(-60, 60, (2, depth, 20)) + zero).astype(dtype),
            f"{name}_scale": random.uniform(0.005, 0.01, shape).astype(np.float32),
            f"{name}_zero": np.full(shape, zero, dtype),
        }
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(a, k) for k, a in arrays.items()
        )
    assert_matches_onnxruntime(with_weights(model, b=(2, 40)), {"t": 1, "n": 1}, {"t": 4, "n": 1})


def test_reverse_sequence():
    model = parse("""(int64[n, t, 2] x, int64[n] lengths) => (int64[n, t, 2] y) {
        y = ReverseSequence <batch_axis = 0, time_axis = 1> (x, lengths)
    }""")
    assert batches(compile_model(model))
    assert_matches_onnxruntime(model, *RUNS)
