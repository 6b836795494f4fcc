"""Tree ensembles that are built by hand, to reach what exporters seldom write."""

import itertools
import operator

import numpy as np
import pytest
from batching import batches
from ml_cases import check, ml_model, ml_node, run_onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_same, compile_model, refused

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
EDGES = [-np.inf, -3.4028234663852886e38, -1.5, -0.0, 0.0, 1e-45, 0.1, 1, 2, np.inf, np.nan]


def around(values, dtype):
    with np.errstate(over="ignore"):
        values = np.array(values, dtype)
        return np.concatenate(
            [values, *(np.nextafter(values, dtype(to)) for to in (-np.inf, np.inf))]
        )


def numbered(trees, prefix="target"):
    """A tree is a dict from targets to weights, or (mode, feature, threshold, NaN is true, true
    tree, false tree)."""
    nodes, votes = [], []

    def add(tree, number, ids):
        own, position = next(ids), len(nodes)
        nodes.append((number, own, "LEAF", 0, 0.0, 0, 0, 0))
        if isinstance(tree, dict):
            votes.extend((number, own, target, float(weight)) for target, weight in tree.items())
        else:
            mode, feature, threshold, tracks, *children = tree
            children = [add(child, number, ids) for child in children]
            nodes[position] = (number, own, mode, feature, float(threshold), tracks, *children)
        return own

    for number, tree in enumerate(trees):
        add(tree, number, itertools.count())
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return {name: list(column) for name, column in zip(names, columns, strict=True)}


def random_trees(rng, count, features, leaf, depth=6):
    def grow(depth):
        if depth == 0 or rng.random() < 0.15:
            return leaf()
        test = (str(rng.choice(list(TESTS))), int(rng.choice(features)), rng.choice(EDGES))
        return (*test, int(rng.integers(2)), grow(depth - 1), grow(depth - 1))

    return [grow(depth) for _ in range(count)]


def regressor(trees, targets=1, outputs="y", **attributes):
    attributes = numbered(trees) | attributes
    return ml_node("TreeEnsembleRegressor", outputs=outputs, n_targets=targets, **attributes)


def stump(if_true, if_false):
    return ("BRANCH_LEQ", 0, 0.5, 0, if_true, if_false)


@pytest.mark.parametrize("thresholds", [np.float32, np.float64])
@pytest.mark.parametrize("features", [np.float32, np.float64])
def test_every_mode_is_exact_around_every_threshold(features, thresholds):
    limits = np.array([*EDGES, *([1e300, -1e-300] if thresholds == np.float64 else [])], thresholds)
    cases = list(itertools.product(TESTS, limits.tolist(), [0, 1]))
    attributes = numbered(
        (mode, 0, limit, tracks, {i: 1}, {i: 0}) for i, (mode, limit, tracks) in enumerate(cases)
    )
    if thresholds == np.float64:
        attributes["nodes_values_as_tensor"] = np.array(attributes.pop("nodes_values"))
    x = around(limits, features)[:, None]
    model = ml_model([ml_node("TreeEnsembleRegressor", n_targets=len(cases), **attributes)], x)
    expected = [
        [TESTS[mode](value, limit) or (tracks and value != value) for mode, limit, tracks in cases]
        for value in x.ravel().tolist()
    ]
    np.testing.assert_array_equal(compile_model(model).run({"x": x})["y"], expected)


def test_every_layout_of_leaves_on_every_target(runner):
    rng = np.random.default_rng(0)
    kinds = [
        (1, range(5), lambda: {0: rng.normal()}),
        (3, [0, 17, 39], lambda: {int(rng.integers(3)): rng.normal()}),
        (11, range(40), lambda: {int(t): rng.normal() for t in rng.choice(11, 3, replace=False)}),
    ]
    nodes = [
        regressor(random_trees(rng, 19, features, leaf), targets, f"y{targets}")
        for targets, features, leaf in kinds
    ]
    x = rng.choice(around(EDGES, np.float32), (37, 40))
    model = ml_model(nodes, x)
    outputs = runner(model)({"x": x})
    for node, wanted in zip(nodes, run_onnxruntime(model, x), strict=True):
        assert_same(outputs[node.output[0]], wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_aggregates_and_a_row_alone_or_in_a_batch(dtype):
    rng = np.random.default_rng(1)
    kinds = [
        (1, lambda: {0: rng.normal()}),
        (9, lambda: {int(rng.integers(9)): rng.normal()}),
        (12, lambda: {int(t): rng.normal() for t in rng.choice(12, 2, replace=False)}),
    ]
    nodes = [
        regressor(
            random_trees(rng, 10, range(4), leaf),
            targets,
            f"{aggregate}{targets}",
            aggregate_function=aggregate,
            base_values=[0.5] if targets == 1 else None,
        )
        for aggregate in ["SUM", "AVERAGE", "MIN", "MAX"]
        for targets, leaf in kinds
    ]
    x = rng.choice(around(EDGES, dtype), (3000, 4))
    executable, batched = check(ml_model(nodes, x), x)
    assert batches(executable)
    for rows in [slice(0), slice(1), slice(511, 514), slice(2999, 3000)]:
        for alone, whole in zip(executable.run({"x": x[rows]}).values(), batched, strict=True):
            np.testing.assert_array_equal(alone, whole[rows], strict=True)


def test_a_target_without_a_vote_still_has_its_base_value():
    x = np.float32([[0], [1]])
    model = ml_model([regressor([stump({0: 1}, {1: 2})], 2, base_values=[10.0, 20.0])], x)
    assert_same(
        compile_model(model).run({"x": x})["y"], ReferenceEvaluator(model).run(None, {"x": x})[0]
    )


def test_post_transforms():
    trees = [stump({0: 0.2, 1: 0.7}, {0: 0.01, 1: 0.5, 2: 0.99})]
    x = np.float32([[0], [1]])
    check(
        ml_model([regressor(trees, 3, each, post_transform=each) for each in TRANSFORMS], x),
        x,
        atol=1e-3,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_the_conventions_for_two_classes(dtype):
    nodes = []
    for target, weights, transform, base in [
        (0, (0.2, 0.7), "NONE", None),
        (0, (0.2, 0.7), "NONE", [0.4]),
        (0, (-0.2, 0.3), "NONE", None),
        (0, (-0.2, 0.3), "LOGISTIC", None),
        (0, (-0.2, 0.3), "LOGISTIC", [-0.35]),
        (1, (0.2, 0.7), "NONE", None),
        (1, (-0.2, 0.3), "LOGISTIC", None),
    ]:
        attributes = numbered([stump(*({target: weight} for weight in weights))], "class")
        attributes |= {"post_transform": transform, "base_values": base}
        outputs = f"label{len(nodes)} scores{len(nodes)}"
        nodes.append(
            ml_node("TreeEnsembleClassifier", "x", outputs, classlabels_int64s=[7, 5], **attributes)
        )
    lone = numbered([stump({0: -0.2}, {0: 0.3})], "class")
    nodes.append(ml_node("TreeEnsembleClassifier", "x", "sign s", classlabels_int64s=[1], **lone))
    x = np.array([[0], [1]], dtype)
    check(ml_model(nodes, x), x)


@pytest.mark.parametrize(
    ("leaves", "transform", "labels"),
    [
        (({0: 0.8, 1: 0.2}, {0: 0.3, 1: 0.7}), "NONE", [7, 5]),
        (({0: 0.2}, {0: 0.7}), "LOGISTIC", [5, 5]),
    ],
)
def test_the_label_is_that_of_the_higher_score_where_onnxruntime_gives_another(
    leaves, transform, labels
):
    attributes = numbered([stump(*leaves)], "class") | {"post_transform": transform}
    node = ml_node("TreeEnsembleClassifier", "x", "y p", classlabels_int64s=[7, 5], **attributes)
    x = np.float32([[0], [1]])
    model = ml_model([node], x)
    outputs = compile_model(model).run({"x": x})
    assert_same(outputs["p"], run_onnxruntime(model, x)[1])
    assert outputs["y"].tolist() == labels == [[7, 5][i] for i in outputs["p"].argmax(1)]


def test_chains_of_categories():
    def chain(links):
        tree = {0: -1}
        for feature, category, tracks, subtree in reversed(links):
            tree = ("BRANCH_EQ", feature, category, tracks, subtree, tree)
        return tree

    same, other = ("BRANCH_LT", 1, 2, 0, {0: 1}, {0: 2}), ("BRANCH_LT", 1, 2, 0, {0: 1}, {0: 4})
    trees = [
        chain([(0, category, 0, same) for category in [5, 1, 3, 2, 3]]),
        chain([(0, 1, 0, same), (0, 2, 0, other), (0, 4, 0, other), (1, 0, 0, other)]),
        chain([(0, 1, 0, same), (0, 2, 1, same), (0, 0, 0, same)]),
    ]
    values = [*range(7), 1.5, np.nan]
    x = np.float32(list(itertools.product(values, values)))
    model = ml_model([regressor([tree], 1, f"y{i}") for i, tree in enumerate(trees)], x)
    expected = ReferenceEvaluator(model).run(None, {"x": x})
    for actual, wanted in zip(compile_model(model).run({"x": x}).values(), expected, strict=True):
        assert_same(actual, wanted)


def listed(dtype, **changes):
    """Two sets and a threshold, of which the last is shared by both trees."""
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 1],
        "nodes_modes": np.uint8([6, 6, 1]),
        "nodes_featureids": [0, 1, 1],
        "nodes_splits": np.array([0, 0, 3], dtype),
        "nodes_missing_value_tracks_true": [1, 0, 1],
        "nodes_truenodeids": [2, 0, 1],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [3, 2, 2],
        "nodes_falseleafs": [1, 0, 1],
        "membership_values": np.array([4, -1, 1.5, 2, 9, np.nan, 1, np.nan], dtype),
        "leaf_targetids": [0, 1, 0, 1],
        "leaf_weights": np.array([0.1, 2, 4, 8], dtype),
    }
    return ml_node("TreeEnsemble", **attributes | changes)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_sets_and_shared_nodes(dtype):
    values = around([-1, 1, 1.5, 2, 3, 4, 9, np.nan], dtype)
    x = np.array(list(itertools.product(values, values)))
    model = ml_model([listed(dtype)], x, 5)
    [expected] = ReferenceEvaluator(model).run(None, {"x": x})
    rtol = 2 * np.finfo(dtype).eps
    assert_same(compile_model(model).run({"x": x})["y"], expected, rtol=rtol, atol=0)


def test_a_tree_that_is_as_deep_as_it_is_large_and_tests_many_features():
    """Its positions and columns together also outgrow 32 bits."""
    count = 70_000
    ids = list(range(count))
    node = ml_node(
        "TreeEnsemble",
        n_targets=1,
        tree_roots=[0],
        nodes_modes=np.zeros(count, np.uint8),
        nodes_featureids=ids,
        nodes_splits=np.zeros(count, np.float32),
        nodes_truenodeids=ids,
        nodes_trueleafs=[1] * count,
        nodes_falsenodeids=[*ids[1:], count],
        nodes_falseleafs=[0] * (count - 1) + [1],
        leaf_targetids=[0] * (count + 1),
        leaf_weights=np.arange(count + 1, dtype=np.float32),
    )
    stops = [0, 12345, count - 1, count]
    x = np.float32([np.arange(count) < stop for stop in stops])
    assert compile_model(ml_model([node], x, 5)).run({"x": x})["y"].ravel().tolist() == stops


def test_trees_that_are_only_leaves():
    x = np.zeros((2, 1), np.float32)
    assert check(ml_model([regressor([{0: 1.5}, {0: 2}])], x), x)[1][0].tolist() == [[3.5], [3.5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "a tree has a cycle"),
        (
            {"nodes_modes": ["BRANCH_EQ"] * 3, "nodes_falsenodeids": [2, 2, 0]},
            "a tree has a cycle",
        ),
        ({"nodes_truenodeids": [9, 0, 0]}, "node 9 of tree 0 is referred to, but does not exist"),
        ({"target_treeids": [0, 4]}, "node 2 of tree 4 is referred to"),
        ({"nodes_nodeids": [0, 1, 1]}, "tree 0 has two nodes numbered 1"),
        ({"nodes_featureids": [2, 0, 0]}, "a tree tests feature 2, but the input has only 2"),
        ({"nodes_featureids": [-1, 0, 0]}, "'nodes_featureids' has the value -1"),
        ({"target_ids": [0, 1]}, "'target_ids' has the value 1, which is outside [0, 1)"),
        ({"nodes_values": [1.0]}, "'nodes_values' has 1 elements, but must have 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "'nodes_modes' has \"BRANCH\""),
        ({"base_values": [1.0, 2.0]}, "'base_values' has 2 elements, but must have 1"),
        ({"nodes_values_as_tensor": np.zeros(3)}, "only one of 'nodes_values' and"),
    ],
)
def test_malformed_numbered_trees(changes, message):
    node = regressor([stump({0: 1}, {0: 2})], **changes)
    with refused("invalid_argument", message):
        compile_model(ml_model([node], np.zeros((1, 2), np.float32)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tree_roots": [3]}, "'tree_roots' has the value 3"),
        ({"nodes_falsenodeids": [4, 2, 2]}, "'nodes_falsenodeids' has the value 4"),
        ({"nodes_trueleafs": [0, 1, 0]}, "a tree has a cycle"),
        ({"nodes_modes": np.uint8([6, 6, 7])}, "'nodes_modes' has the value 7"),
        ({"membership_values": np.float32([1, np.nan])}, "has fewer sets than"),
        ({"leaf_targetids": [0, 1, 2, 0]}, "'leaf_targetids' has the value 2"),
        ({"post_transform": 5}, "'post_transform' has the value 5"),
    ],
)
def test_malformed_listed_trees(changes, message):
    with refused("invalid_argument", message):
        compile_model(ml_model([listed(np.float32, **changes)], np.zeros((1, 2), np.float32), 5))


def test_too_few_features_at_run_time():
    x = np.zeros((1, 2), np.float32)
    model = ml_model([listed(np.float32)], x, 5)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "features"
    executable = compile_model(model)
    assert executable.run({"x": x})["y"].tolist() == [[0, 10]]
    with refused("invalid_argument", "a tree tests feature 1, but the input has only 1"):
        executable.run({"x": x[:, :1]})
