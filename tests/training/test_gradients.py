"""Every gradient rule against finite differences, and what happens where those say nothing."""

import numpy as np
import pytest
from gradient_cases import OPERATORS, RULES, each
from gradient_checks import Trial, assert_close, case, constant, in_float64, ints

import ingot

CASES = RULES | OPERATORS


@pytest.mark.parametrize(
    "name", [*RULES, *(pytest.param(name, marks=pytest.mark.full) for name in OPERATORS)]
)
def test_gradients_match_finite_differences(name):
    gradients, differences = in_float64(CASES[name])
    assert_close(gradients, differences, 1e-6)
    assert any(estimate.any() for estimate in differences.values())


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_of_float32_agree(name):
    assert_close(Trial(CASES[name], np.float32).gradients(), in_float64(CASES[name])[1], 3e-5)


@pytest.mark.full
@pytest.mark.parametrize("name", ["then", "LSTM", "loop that grows", "loop that stops early"])
@pytest.mark.parametrize("options", [{"recompute": "standard"}, {"pipelining": True}])
def test_regions_survive_being_rescheduled(name, options):
    gradients = Trial(CASES[name], np.float64, **options).gradients()
    assert_close(gradients, in_float64(CASES[name])[1], 1e-6)


def test_a_part_in_float16_agrees():
    operands = {"a": ("n", 3), "b": (3, 4)}
    halved = """p = Cast<to = 10>(a) q = Cast<to = 10>(b) m = MatMul(p, q) t = Tanh(m)
        s = Softmax(t) y = Cast<to = REAL>(s)"""
    whole = case("m = MatMul(a, b) t = Tanh(m) y = Softmax(t)", **operands)
    gradients = Trial(case(halved, **operands), np.float32).gradients()
    assert_close(gradients, in_float64(whole)[1], 1e-3)


def gradient_of_sum(nodes, a):
    return Trial(case(nodes, a=a), np.float32, probe=np.ones(16)).gradients()["a"]


ZERO_AND_ONE = constant("zero", 0) + constant("one", 1)
TIED_PIXELS = [[[[1, 2], [2, 2]]]]


# The expected slopes are PyTorch's.
@pytest.mark.parametrize(
    ("nodes", "a", "expected"),
    [
        ("y = Relu(a)", [-1, 0, 1], [0, 0, 1]),
        ("y = Abs(a)", [-1, 0, 1], [-1, 0, 1]),
        ("y = LeakyRelu<alpha = 0.25>(a)", [0, 1], [0.25, 1]),
        ("y = Elu<alpha = 0.5>(a)", [0], [0.5]),
        (each("Celu Softplus"), [0], [1.5]),
        ("s = Sign(a) y = Add(a, s)", [0], [1]),
        (ZERO_AND_ONE + "y = Clip(a, zero, one)", [-1, 0, 0.5, 1], [0, 0, 1, 0]),
        ("low = Neg(a) y = Clip(a, low)", [0], [0]),
        (ZERO_AND_ONE + "y = Max(a, zero)", [-1, 0, 1], [0, 0.5, 1]),
        (ZERO_AND_ONE + "y = Pow(a, zero)", [0, 2], [0, 0]),
        (ZERO_AND_ONE + "y = Pow(zero, a)", [2], [0]),
        ("y = ReduceMax(a)", [3, 1, 3], [0.5, 0, 0.5]),
        ("y = ReduceL2(a)", [0, 0], [0, 0]),
        ("y = MaxPool<kernel_shape = [2, 2]>(a)", TIED_PIXELS, [0, 1, 0, 0]),
        ("y = GlobalMaxPool(a)", TIED_PIXELS, [0, 1, 0, 0]),
    ],
)
def test_kinks_and_ties(nodes, a, expected):
    np.testing.assert_allclose(gradient_of_sum(nodes, a).flatten(), expected, atol=1e-6)


def test_dropout_passes_gradients_through_what_it_kept():
    nodes = constant("ratio", 0.5) + constant("on", 1, "bool") + "y = Dropout(a, ratio, on)"
    trial = Trial(case(nodes, a=np.ones(32)), np.float64, probe=2.0 ** np.arange(32))
    gradient = trial.gradients()["a"]
    assert set(gradient / trial.inputs["probe"]) == {0, 2}
    # The loss spells out the forward mask in binary.
    assert gradient.sum() == trial.anchors["loss"]


def test_an_unselected_branch_adds_nothing_though_it_is_not_finite():
    nodes = f"""{ZERO_AND_ONE} root = Sqrt(a) log = Log(a) p = Mul(root, log) q = Div(p, a)
        positive = Greater(a, zero) y = Where(positive, q, a)"""
    np.testing.assert_allclose(gradient_of_sum(nodes, [-1, 0, 1]), [1, 1, 1], atol=1e-6)


def test_a_hidden_score_has_no_gradient():
    nodes = f"""{constant("odds", [1, 0, 1])} mask = Log(odds) scores = Add(a, mask)
        logs = LogSoftmax(scores) {ints("first", 0)} y = Gather(logs, first)"""
    np.testing.assert_allclose(gradient_of_sum(nodes, [0, 5, 0]), [0.5, 0, -0.5], atol=1e-6)


@pytest.mark.parametrize("operator", ["Relu", "Abs", "ReduceMax"])
def test_a_nan_is_not_lost_on_the_way_back(operator):
    with pytest.raises(ingot.Error, match="finite"):
        gradient_of_sum(f"root = Sqrt(a) y = {operator}(root)", [-1, 1])


TREE = """cut = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
    nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0], nodes_values = [0.0, 0.0, 0.0],
    nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [1.0, 2.0]>(e)"""


@pytest.mark.parametrize(
    ("operator", "nodes"),
    [
        ("Floor", "cut = Floor(e)"),
        ("Round", "cut = Round(e)"),
        ("Sign", "cut = Sign(e)"),
        ("Cast", "cut = Cast<to = 6>(e)"),
        ("Less", "cut = Less(e, b)"),
        ("ArgMax", "cut = ArgMax(e)"),
        ("TreeEnsembleRegressor", TREE),
    ],
)
def test_a_weight_behind_steps_is_an_error_that_names_the_node(operator, nodes):
    graph = f"e = Exp(a) {nodes} real = Cast<to = REAL>(cut) y = Mul(real, b)"
    with pytest.raises(ingot.Error, match=f"{operator} 'cut'.* gradient .*'weight_a'"):
        Trial(case(graph, a=(2, 2), b=(2,)), np.float32).gradients()


def test_quantisation_is_such_a_step_even_where_it_only_rounds():
    nodes = constant("s", 0.125) + "cut = QuantizeLinear(a, s) y = DequantizeLinear(cut, s)"
    with pytest.raises(ingot.Error, match=r"uantizeLinear '\w+'.* gradient .*'weight_a'"):
        Trial(case(nodes, a=(4,)), np.float32).gradients()


def test_bits_have_no_gradient_even_beside_another_path():
    nodes = "bits = BitCast<to = 6>(a) back = BitCast<to = 1>(bits) y = Mul(back, a)"
    with pytest.raises(ingot.Error, match="BitCast 'back' has no gradient"):
        Trial(case(nodes, opset=26, a=(4,)), np.float32).gradients()
