"""What trains and what does not: the choice of weights, batch normalisation and dropout."""

import re

import numpy as np
import onnx
import pytest

import ingot
from programs import parse_model

X = np.random.default_rng(0).normal(2, 3, size=(2, 16, 3)).astype(np.float32)


def session_for(graph, anchors=("y",), opset=21, batches=1, **options):
    model = parse_model(graph, opset) if isinstance(graph, str) else graph
    options = {"loss": "loss", "optimizer": ingot.SGD(0.1)} | options
    return ingot.TrainingSession(model, ingot.DataFlow(batches, list(anchors)), **options)


def run(session, x, **keywords):
    anchors = session.init_anchor_arrays()
    session.run(ingot.StepIO({"x": x}, anchors), **keywords)
    return anchors


def normalised(node="y = BatchNormalization<momentum = 0.75>(h, scale, bias, mean, variance)"):
    return f"""(float[16, 3] x) => (float loss)
        <float[3] w = {{1, 1, 1}}, float[3] scale = {{1, 1, 1}}, float[3] bias = {{0, 0, 0}},
         float[3] mean = {{0, 0, 0}}, float[3] variance = {{1, 1, 1}}> {{
        h = Mul(x, w)
        {node}
        loss = ReduceSumSquare<keepdims = 0>(y)
    }}"""


@pytest.mark.parametrize("opset", [9, 21])
def test_batch_normalisation_updates_its_statistics_for_each_micro_batch(opset):
    session = session_for(normalised(), opset=opset, accumulation_factor=2, trainable=["bias"])
    y = run(session, X)["y"]
    expected = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    mean, variance = 0, 1
    for batch in X:
        mean, variance = 0.75 * mean + batch.mean(0) / 4, 0.75 * variance + batch.var(0) / 4
    weights = session.read_weights()
    np.testing.assert_allclose([weights["mean"], weights["variance"]], [mean, variance], 1e-5)

    evaluated = run(session, X, program="forward")["y"]
    expected = (X - mean) / np.sqrt(variance + 1e-5) + weights["bias"]
    np.testing.assert_allclose(evaluated, expected, atol=1e-5)
    np.testing.assert_array_equal(session.read_weights()["mean"], weights["mean"])


def test_a_frozen_batch_normalisation_keeps_its_statistics_unless_it_is_in_training_mode():
    frozen = session_for(normalised(), trainable=["w"])
    np.testing.assert_allclose(run(frozen, X[0])["y"], X[0], rtol=1e-4)
    assert list(frozen.read_weights()) == ["w"]

    node = "y, m, v = BatchNormalization<training_mode = 1>(h, scale, bias, mean, variance)"
    marked = session_for(normalised(node), trainable=["w"])
    np.testing.assert_allclose(run(marked, X[0])["y"].mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(marked.read_weights()["mean"], X[0].mean(0) / 10, rtol=1e-4)


def test_a_renamed_or_converted_operand_keeps_its_role():
    nodes = """s = Identity(scale) b = Cast<to = 1>(bias)
        n = BatchNormalization(h, s, b, mean, variance)
        y = Pow(n, exponent) exponent = Cast<to = 1>(power)"""
    session = session_for(
        normalised(nodes).replace("<float[3] w", "<double[1] power = {2}, float[3] w")
    )
    run(session, X[0])
    weights = session.read_weights()
    assert "power" not in weights
    np.testing.assert_allclose(weights["mean"], X[0].mean(0) / 10, rtol=1e-4)


def test_an_empty_micro_batch_leaves_the_statistics_alone():
    session = session_for(normalised().replace("16", "n"), anchors=["loss"], trainable=["bias"])
    run(session, X[0])
    before = session.read_weights()
    run(session, X[0, :0])
    assert session.steps == 2
    np.testing.assert_equal(session.read_weights(), before)


def test_a_statistic_that_overflows_fails_the_update():
    session = session_for(normalised(), trainable=["bias"])
    before = session.read_weights()
    with pytest.raises(ingot.InvalidArgument, match="the statistic 'variance' is not finite"):
        run(session, X[0] * np.float32(1e20))
    np.testing.assert_equal(session.read_weights(), before)


def dropped(node, opset=21, **options):
    graph = f"""(float[100, 100] x) => (float loss) <float[1] w = {{1}}, float ratio = {{0.25}},
        bool no = {{0}}, bool yes = {{1}}> {{
        h = Mul(x, w)
        {node}
        loss = ReduceSum<keepdims = 0>(y)
    }}"""
    return session_for(graph, opset=opset, optimizer=ingot.SGD(1e-6), **options)


ONES = np.ones((100, 100), np.float32)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("y = Dropout(h, ratio)", 21),
        ("y = Dropout<seed = 3>(h, ratio, yes)", 21),
        ("y = Dropout<ratio = 0.25>(h)", 9),
    ],
)
def test_dropout_drops_in_training_alone_and_its_gradient_has_the_same_mask(node, opset):
    session = dropped(node, opset)
    y = run(session, ONES)["y"]
    np.testing.assert_allclose(np.unique(y), [0, 4 / 3], rtol=1e-6)
    assert abs((y == 0).mean() - 0.25) < 0.02
    w = session.read_weights()["w"]
    np.testing.assert_allclose(w, 1 - 1e-6 * y.sum(dtype=np.float64), rtol=2e-7)
    np.testing.assert_array_equal(run(session, ONES, program="forward")["y"], ONES * w)


def test_dropout_that_is_switched_off_stays_off():
    np.testing.assert_array_equal(run(dropped("y = Dropout(h, ratio, no)"), ONES)["y"], ONES)


def test_masks_repeat_with_the_seed_and_are_otherwise_independent():
    def masks(seed=0, attribute=1):
        nodes = f"y = Dropout<seed = {attribute}>(h) z = Dropout<seed = {attribute}>(h)"
        session = dropped(nodes, anchors=["y", "z"], batches=2, accumulation_factor=2, seed=seed)
        anchors = run(session, np.ones((2, 2, 100, 100), np.float32))
        return np.concatenate([anchors[name].reshape(4, -1) == 0 for name in "yz"])

    first = masks()
    np.testing.assert_array_equal(masks(), first)
    shifted = [np.roll(first[:1], distance, axis=1) for distance in (1, 2, 100)]
    correlations = np.corrcoef(np.concatenate([first, masks(1), masks(0, 2), *shifted]))
    assert np.abs(correlations - np.eye(len(correlations))).max() < 0.045  # 4.5 sigma.


def test_anchoring_another_dropout_changes_no_mask():
    def mask(*others):
        return run(dropped("z = Dropout(x) y = Dropout(h)", anchors=["y", *others]), ONES)["y"]

    np.testing.assert_array_equal(mask("z"), mask())


MIXED = """(float[3] x) => (float loss)
    <float[3] a = {1, 1, 1}, float[3] b = {1, 1, 1}, float two = {2}, float[1] power = {2},
     float[3] unused = {1, 2, 3}, float[3] sized = {1, 2, 3}, int64[1] whole = {1}> {
    shape = Shape(sized)
    wide = Expand(x, shape)
    first = Mul(wide, a)
    second = Add(first, b)
    doubled = Mul(second, two)
    y = Pow(doubled, power)
    loss = ReduceSum<keepdims = 0>(y)
}"""


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (None, {"a": [-0.6, -3.8, -8.6], "b": [-0.6, -1.4, -2.2]}),
        (["b"], {"b": [-0.6, -1.4, -2.2]}),
        (["two"], {"two": 2 - 0.4 * 29}),
    ],
)
def test_only_the_chosen_weights_train_though_others_are_equal(trainable, expected):
    session = session_for(MIXED, trainable=trainable)
    run(session, np.array([1, 2, 3], np.float32))
    weights = session.read_weights()
    assert weights.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(weights[name], value, rtol=1e-6)


def test_a_mask_of_infinities_is_no_weight():
    model = parse_model("""(float[3] x) => (float loss) <float[3] w = {1, 1, 1}> {
        h = Mul(x, w)
        masked = Add(h, mask)
        y = Softmax(masked)
        loss = ReduceSumSquare<keepdims = 0>(y)
    }""")
    mask = np.array([0, 0, -np.inf], np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(mask, "mask"))
    session = session_for(model, optimizer=ingot.SGD(0.1, weight_decay=0.1))
    run(session, X[0, 0])
    assert run(session, X[0, 0])["y"][2] == 0
    assert list(session.read_weights()) == ["w"]


@pytest.mark.parametrize(
    ("values", "second_use", "warns"),
    [
        ("0, 0, 0", "y = Add(h, w)", True),
        ("1, 2, 3", "alias = Identity(w) y = Add(h, alias)", True),
        ("1, 2, 3", "y = Add(h, w)", False),
        ("0, 0, 0", "y = Tanh(h)", False),
    ],
)
def test_weights_that_look_merged_get_a_warning(values, second_use, warns, caplog):
    session_for(f"""(float[3] x) => (float loss) <float[3] w = {{{values}}}> {{
        h = Add(x, w)
        {second_use}
        loss = ReduceSumSquare<keepdims = 0>(y)
    }}""").prepare()
    assert ("an exporter merged: 'w'. They will train as tied" in caplog.text) == warns


def test_a_frozen_weight_is_packed_once_for_all_programs_that_read_it_alike():
    model = parse_model("""(float[n, 256] x) => (float loss) {
        h = MatMul(x, frozen)
        y = MatMul(h, head)
        loss = ReduceSumSquare<keepdims = 0>(y)
    }""")
    for name, shape in {"frozen": (256, 192), "head": (192, 2)}.items():
        value = np.random.default_rng(0).random(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    report = session_for(model, anchors=["loss"], trainable=["head"]).report()
    assert 1 <= report["weight_bytes"] / (256 * 192 * 4) < 1.1


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (MIXED, {"loss": "los"}, "loss: the model's main graph has no tensor 'los'. The nearest"),
        (MIXED, {"loss": "y"}, "loss: expected one float, but 'y' is float32[3]"),
        (MIXED, {"trainable": ["first"]}, "has no initializer 'first'"),
        (MIXED, {"trainable": ["unused"]}, "the loss 'loss' does not depend on 'unused'"),
        (MIXED, {"trainable": ["whole"]}, "'whole' is neither float32 nor float64"),
        (normalised(), {"trainable": ["bias", "mean"]}, "'mean' is a statistic"),
        (
            normalised("m = Identity(mean) y = BatchNormalization(h, scale, bias, m, variance)"),
            {},
            "its statistic 'm' cannot be updated",
        ),
        (
            normalised("y = BatchNormalization(h, scale, bias, bias, scale)"),
            {},
            "'scale' cannot be trained, as it is also a statistic",
        ),
        (
            "(float x) => (float loss) { y = Neg(x) loss = Abs(y) }",
            {},
            "there is no weight to train",
        ),
    ],
)
def test_a_mistake_is_named(graph, options, message):
    with pytest.raises(ingot.Error, match=re.escape(message)):
        session_for(graph, **options).prepare()
