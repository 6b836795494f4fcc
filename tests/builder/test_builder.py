import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import ingot

F = np.float32
X = np.random.default_rng(0).standard_normal((4, 6)).astype(F)


def parsed(b):
    model = onnx.load_from_string(b.model())
    onnx.checker.check_model(model, full_check=True)
    return model


def run(b, **feeds):
    """By ONNX Runtime, once ONNX's checker has passed the model."""
    session = onnxruntime.InferenceSession(parsed(b).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def start(opset=21):
    b = ingot.Builder(opset=opset)
    return b, b.input("x", F, [4, 6])


def dims(info):
    return [d.dim_param or d.dim_value or None for d in info.type.tensor_type.shape.dim]


def log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 21, 23])
def test_a_model_runs_in_onnx_runtime(opset):
    b, x = start(opset)
    y = b.op("Relu", b.op("MatMul", x, b.weight("w", X.T)), name="y")
    loss = b.l1_loss(y, scale=0.1)
    b.output(y)
    b.output(loss)
    results = run(b, x=X)
    assert list(results) == ["y", loss]
    close(results[y], np.maximum(X @ X.T, 0))
    close(results[loss], 0.1 * results[y].mean())


def test_ingot_compiles_the_model_and_every_loss():
    b = ingot.Builder()
    x, labels = b.input("x", F, ["batch", 6]), b.input("labels", np.int32, ["batch"])
    y = b.op("Gemm", x, b.weight(None, X), transB=True, alpha=2)
    b.l1_loss(y, scale=3)
    b.mse_loss(y, reduction="sum")
    b.cross_entropy_loss(y, labels)
    feeds = {"x": X, "labels": np.array([0, 3, 1, 1], np.int32)}
    executable = ingot.compile(b.model(), cache=False)
    actual, expected = executable.run(feeds), run(b, **feeds)
    assert list(actual) == list(expected)
    for name in expected:
        close(actual[name], expected[name])
    # A negative label must not count from the last class.
    with pytest.raises(ingot.InvalidArgument):
        executable.run({"x": X, "labels": np.array([0, -1, 1, 1], np.int32)})


def test_outputs_default_to_losses_and_unused_results():
    b, x = start()
    b.weight("spare", X)
    hidden = b.op("Neg", x)
    loss = b.l1_loss(hidden)
    last = b.op("Sqrt", loss)
    assert list(run(b, x=X)) == [loss, last]
    b.output(hidden)
    assert list(run(b, x=X)) == [hidden]


def test_an_input_alone_is_a_model_and_nothing_is_not():
    close(run(start()[0], x=X)["x"], X)
    with pytest.raises(ingot.InvalidArgument, match="empty"):
        ingot.Builder().model()


def test_free_dimensions():
    b = ingot.Builder()
    x = b.input("x", "float32", [None, -1, 3])
    # The importer calls unnamed dimensions n0, n1...
    b.op("Relu", b.input("z", F, ("n0", "batch")))
    b.op("Relu", x)
    assert [dims(o) for o in parsed(b).graph.output] == [["n0", "batch"], [None, None, 3]]


def test_weights_are_copied_whatever_their_layout():
    b, x = start()
    array = np.asfortranarray(X)
    plain = X.copy()
    y = b.op("Sum", x, b.weight("a", array), b.weight("b", plain), b.weight("c", X.astype(">f4")))
    array[:] = plain[:] = 0
    close(run(b, x=X)[y], 4 * X)


def test_made_up_names_avoid_the_given_ones():
    b, x = start()
    b.op("Neg", x, name="Neg_2")
    assert b.op("Neg", x) not in ("x", "Neg_2")
    assert len(run(b, x=X)) == 2


@pytest.mark.parametrize(
    ("op", "attributes", "expected"),
    [
        ("LeakyRelu", {"alpha": 2}, np.where(X < 0, 2 * X, X)),
        ("LeakyRelu", {"alpha": np.float64(0.5)}, np.where(X < 0, X / 2, X)),
        ("Cast", {"to": np.int8}, X.astype(np.int8)),
        ("Cast", {"to": np.dtype("float64")}, X.astype(np.float64)),
        ("Cast", {"to": "float16"}, X.astype(np.float16)),
        ("Cast", {"to": TensorProto.BOOL}, X != 0),
        ("Transpose", {"perm": (1, 0)}, X.T),
        ("Transpose", {"perm": np.array([1, 0], np.int32)}, X.T),
        ("Transpose", {"perm": None}, X.T),
        ("ArgMax", {"axis": np.int64(1), "keepdims": False}, X.argmax(1)),
        ("Einsum", {"equation": "ij->ji"}, X.T),
        ("Scaler", {"offset": [1], "scale": 2.0}, (X - 1) * 2),
    ],
)
def test_attributes_get_the_operators_types(op, attributes, expected):
    b, x = start()
    y = b.op(op, x, **attributes)
    actual = run(b, x=X)[y]
    assert actual.dtype == expected.dtype
    close(actual, expected)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(X, F), (1.5, F), (3, np.int64), (True, bool), ([1, 2], np.int64), (np.int8(3), np.int8)],
)
def test_tensor_attributes(value, dtype):
    b = ingot.Builder()
    y = b.op("Constant", value=value)
    np.testing.assert_array_equal(run(b)[y], np.array(value, dtype), strict=True)


def test_constant_of_shape_takes_a_number():
    b, x = start()
    y = b.op("ConstantOfShape", b.op("Shape", x), value=2.0)
    close(run(b, x=X)[y], np.full_like(X, 2))


def test_several_outputs():
    b, x = start()
    halves = b.op("Split", x, axis=1, num_outputs=2, name="half")
    thirds = b.op("Split", x, axis=1, outputs=3)
    uneven = b.op("Split", x, b.weight(None, [1, 3]))
    scale = b.weight(None, np.ones(6, F))
    named = b.op("LayerNormalization", x, scale, outputs=["y", None, "inverse"])
    assert halves == ("half_0", "half_1")
    assert named == ("y", None, "inverse")
    results = run(b, x=X)
    close(results[halves[1]], X[:, 3:])
    close(results[thirds[2]], X[:, 4:])
    close(results[uneven[1]], X[1:])
    close(results["inverse"], 1 / np.sqrt(X.var(1, keepdims=True) + 1e-5))


def test_optional_inputs_are_left_out():
    b, x = start()
    zero = b.weight(None, F(0))
    below, above = b.op("Clip", x, None, zero), b.op("Clip", x, zero, None)
    results = run(b, x=X)
    close(results[below], np.minimum(X, 0))
    close(results[above], np.maximum(X, 0))


def branch(op, source, result):
    output = helper.make_tensor_value_info(result, TensorProto.FLOAT, [4, 6])
    return helper.make_graph([helper.make_node(op, [source], [result])], result, [], [output])


def test_subgraphs_see_the_builders_tensors():
    b, x = start()
    flag, hidden = b.input("flag", bool, []), b.op("Neg", x)
    y = b.op("If", flag, then_branch=branch("Relu", hidden, "a"), else_branch=branch("Abs", x, "b"))
    results = run(b, x=X, flag=np.array(True))
    assert list(results) == [y]
    close(results[y], np.maximum(-X, 0))
    with pytest.raises(ingot.InvalidArgument, match="already a tensor 'a'"):
        b.op("Neg", x, name="a")
    for wrong, message in [
        (branch("Rellu", x, "c"), "no operator"),
        (branch("Relu", "nothing", "c"), "no tensor 'nothing'"),
        (branch("Relu", x, hidden), "of the model too"),
    ]:
        with pytest.raises(ingot.InvalidArgument, match=message):
            b.op("If", flag, then_branch=wrong, else_branch=branch("Abs", x, "d"))


def test_operators_that_ingot_does_not_compile():
    b, x = start()
    values, indices = b.op("TopK", x, b.weight(None, [2]))
    negated = b.op("Neg", values)
    determinant = b.op("Det", b.op("MatMul", x, b.op("Transpose", x)))
    sequence = b.op("Unsqueeze", x, b.weight(None, [1]))
    w, r = b.weight(None, np.zeros((1, 12, 6), F)), b.weight(None, np.zeros((1, 12, 3), F))
    lstm = b.op("LSTM", sequence, w, r, hidden_size=3, activations=["Sigmoid", "Tanh", "Tanh"])
    _, where = b.op("MaxPool", sequence, kernel_shape=[2], outputs=2)
    noise = b.op("RandomUniform", shape=[2, 3])
    results = run(b, x=X)
    close(results[negated], np.sort(-X)[:, :2])
    close(results[indices], np.argsort(-X)[:, :2])
    np.testing.assert_allclose(results[determinant], np.linalg.det(X @ X.T), rtol=1e-4)
    close(results[lstm], np.zeros((4, 1, 1, 3)))
    assert (results[where].shape, results[noise].shape) == ((4, 1, 5), (2, 3))
    with pytest.raises(ingot.InvalidArgument, match="same dtype"):
        b.op("Add", values, indices)
    with pytest.raises(ingot.InvalidArgument, match="out of range for rank 2"):
        b.op("Softmax", values, axis=2)


def test_ranks_that_follow_from_the_length_of_a_shape():
    b = ingot.Builder()
    blocks = b.weight(None, X.reshape(1, 4, 6))
    image = b.op("Col2Im", blocks, b.weight(None, [3, 4]), b.weight(None, [2, 2]))
    grid = b.op("AffineGrid", b.weight(None, X.reshape(4, 2, 3)), b.weight(None, [4, 1, 5, 5]))
    results = run(b)
    assert (results[image].shape, results[grid].shape) == ((1, 1, 3, 4), (4, 5, 5, 2))


def test_an_output_of_unknown_type_must_be_described():
    b, x = start()
    y = b.op("ConcatFromSequence", b.op("SequenceConstruct", x, x), axis=0)
    for call in (b.model, lambda: b.output(y), lambda: b.output(y, dtype=F)):
        with pytest.raises(ingot.InvalidArgument, match="cannot tell"):
            call()
    b.output(y, dtype=F, shape=[8, 6])
    close(run(b, x=X)[y], np.concatenate([X, X]))


def test_squeezing_unknown_extents_gives_no_wrong_rank():
    b, x = start()
    y = b.op("Squeeze", b.op("TopK", x, b.weight(None, [1]))[0])
    b.output(y, shape=[4])
    close(run(b, x=X)[y], X.max(1))


REDUCTIONS = {"mean": np.mean, "sum": np.sum, "none": np.asarray}


@pytest.mark.parametrize("scale", [1, 0.25])
@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses(reduction, scale):
    b, x = start()
    target, classes = X[::-1], np.array([5, 0, 2, 2])
    soft = np.exp(log_softmax(target, 1))
    t, options = b.weight("t", target), {"scale": scale, "reduction": reduction}
    terms = {
        b.l1_loss(x, **options): abs(X),
        b.l1_loss(x, t, name="l1", **options): abs(X - target),
        b.mse_loss(x, **options): X**2,
        b.mse_loss(x, t, **options): (X - target) ** 2,
        b.cross_entropy_loss(x, b.weight("c", classes), **options): (
            -log_softmax(X, 1)[range(4), classes]
        ),
        b.cross_entropy_loss(x, b.weight("p", soft), **options): -(soft * log_softmax(X, 1)).sum(1),
    }
    results = run(b, x=X)
    assert list(results) == list(terms)
    assert "l1" in results
    for name, expected in terms.items():
        close(results[name], scale * REDUCTIONS[reduction](expected))
    assert [weight.name for weight in parsed(b).graph.initializer] == ["t", "c", "p"]


@pytest.mark.parametrize("shape", [(24,), (2, 3, 4)])
def test_cross_entropy_of_other_ranks(shape):
    b, logits, axis = ingot.Builder(), X.reshape(shape), min(len(shape) - 1, 1)
    labels = logits.argmin(axis)
    loss = b.cross_entropy_loss(b.input("x", F, shape), b.weight(None, labels))
    close(run(b, x=logits)[loss], -log_softmax(logits, axis).min(axis).mean())


def test_stages_are_node_metadata():
    b, x = start()
    with b.stage(0):
        first = b.op("Neg", x)
        with b.stage(1):
            second = b.op("Neg", first)
            b.l1_loss(second)
        b.op("Abs", first)
    with pytest.raises(ingot.InvalidArgument, match="later stage 1"), b.stage(0):
        b.op("Neg", second)
    b.op("Neg", second)
    stages = [{p.key: p.value for p in node.metadata_props} for node in parsed(b).graph.node]
    assert [stage.get("ingot.stage") for stage in stages] == ["0", "1", "1", "1", "0", None]
    assert len(run(b, x=X)) == 3


MISTAKES = {
    'no operator "Rellu"': lambda b: b.op("Rellu", "x"),
    "Did you mean MatMul?": lambda b: b.op("Matmul", "x", "x"),
    "needs opset 23": lambda b: b.op("RMSNormalization", "x", "x"),
    "withdrew Upsample": lambda b: b.op("Upsample", "x", "x"),
    "Relu 'y': there is no tensor 'z'": lambda b: b.op("Relu", "z", name="y"),
    "Relu 'x': there is already": lambda b: b.op("Relu", "x", name="x"),
    "input 'i': there is already": lambda b: b.input("i", F, ["batch"]),
    "weight 'x': there is already": lambda b: b.weight("x", X),
    "already a tensor 'i'": lambda b: b.op("Split", "x", outputs=["a", "i"]),
    "two outputs are 'a'": lambda b: b.op("Split", "x", outputs=["a", "a"]),
    "NUL": lambda b: b.op("Relu", "x", name="a\0"),
    'no attribute "alfa". It has alpha': lambda b: b.op("LeakyRelu", "x", alfa=1),
    'no attribute "sort"': lambda b: b.op("TopK", "x", "i", sort=1),
    "but input 1": lambda b: b.op("ReduceSum", "x", axes=[0]),
    "'axis' must be an integer, but is a float": lambda b: b.op("Softmax", "x", axis=0.5),
    "'axis' must be an integer, but is a dtype": lambda b: b.op("Softmax", "x", axis=F),
    "must be a float, but is a list": lambda b: b.op("Elu", "x", alpha=[1]),
    "cannot hold 1e+99": lambda b: b.op("Elu", "x", alpha=1e99),
    "integer of 64 bits": lambda b: b.op("Softmax", "x", axis=2**70),
    "'perm' must be a number": lambda b: b.op("Transpose", "x", perm=[[1, 0]]),
    "'to' is missing": lambda b: b.op("Cast", "x"),
    "would be 99": lambda b: b.op("Cast", "x", to=99),
    "axis 2 is out of range": lambda b: b.op("Softmax", "x", axis=2),
    "MatMul: ": lambda b: b.op("MatMul", "x", "x"),
    "Add: ": lambda b: b.op("Add", "x", "row"),
    "'x' is float32 and 'i' is int64": lambda b: b.op("Add", "x", "i"),
    "'i' is int64, but must be one of": lambda b: b.op("Det", "i"),
    "input 1 (B) is missing": lambda b: b.op("Add", "x"),
    "input 0 (A) is missing": lambda b: b.op("Add", None, "x"),
    "too many inputs": lambda b: b.op("Det", "x", "x"),
    "too many outputs": lambda b: b.op("Relu", "x", outputs=2),
    "say how many outputs": lambda b: b.op("Split", "x"),
    "but is an array": lambda b: b.op("Add", "x", X),
    "size -2": lambda b: b.input("y", F, [-2]),
    "a shape must be": lambda b: b.input("y", F, 3),
    "a dtype must be": lambda b: b.input("y", None, [3]),
    "complex64": lambda b: b.input("y", np.complex64, [3]),
    "weight 'y'": lambda b: b.weight("y", ["text"]),
    "must hold floats": lambda b: b.l1_loss("i"),
    "but must have [4, 6]": lambda b: b.mse_loss("x", "row"),
    "but must have []": lambda b: b.cross_entropy_loss("row", "i"),
    "cross_entropy_loss 'x'": lambda b: b.cross_entropy_loss("x", "i", name="x"),
    "not a finite": lambda b: b.l1_loss("x", scale=float("nan")),
    "reduction must be": lambda b: b.l1_loss("x", reduction="max"),
    "output 'z': there is no": lambda b: b.output("z"),
    "not int64": lambda b: b.output("x", dtype=np.int64),
    "not [4]": lambda b: b.output("x", shape=[4]),
    "count from 0": lambda b: b.stage(-1).__enter__(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_and_changes_nothing(message):
    builders = [start()[0], start()[0]]
    for b in builders:
        b.input("i", np.int64, [4])
        b.input("row", F, [4])
    with pytest.raises(ingot.InvalidArgument, match=re.escape(message)):
        MISTAKES[message](builders[0])
    for b in builders:
        b.l1_loss(b.op("Relu", "x", name="y"))
    assert parsed(builders[0]) == parsed(builders[1])


def test_other_mistakes():
    with pytest.raises(ingot.InvalidArgument, match="opset must be from 7"):
        ingot.Builder(opset=6)
    b, x = start(11)
    with pytest.raises(ingot.InvalidArgument, match="needs opset 13"):
        b.cross_entropy_loss(x, x)
    b.output(x)
    with pytest.raises(ingot.InvalidArgument, match="already an output"):
        b.output(x)
