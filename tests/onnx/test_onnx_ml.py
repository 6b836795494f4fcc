"""The operators of classical models other than trees, one node at a time."""

import numpy as np
import pytest
from batching import batches
from ml_cases import check, ml_model, ml_node
from onnx_cases import INT64_MAX, INT64_MIN, assert_same, compile_model, parse, refused

ROWS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)


def floats(count):
    return np.random.default_rng(count).normal(size=count).tolist()


def run(nodes, x, ml_opset=3):
    return list(compile_model(ml_model(nodes, x, ml_opset)).run({"x": x}).values())


def test_linear_classifiers():
    def classifier(name, scores, **attributes):
        weights = {"coefficients": floats(3 * scores), "intercepts": floats(scores)}
        return ml_node("LinearClassifier", "x", f"{name} p_{name}", **weights, **attributes)

    nodes = [
        classifier("one", 1, classlabels_ints=[4, 2]),
        classifier("logistic", 1, classlabels_strings=["no", "yes"], post_transform="LOGISTIC"),
        classifier("three", 3, classlabels_strings=["a", "é", ""], post_transform="SOFTMAX_ZERO"),
    ]
    check(ml_model(nodes, ROWS), ROWS)


def test_a_lone_score_is_transformed_too():
    node = ml_node("LinearRegressor", coefficients=[1.0, 0, 0], post_transform="LOGISTIC")
    assert_same(run([node], ROWS)[0], 1 / (1 + np.exp(-ROWS[:, :1])))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    common = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3], "support_vectors": floats(21)}

    def classifier(name, sizes, probabilities=False):
        pairs = len(sizes) * (len(sizes) - 1) // 2
        attributes = common | {"coefficients": floats(7 * (len(sizes) - 1)), "rho": floats(pairs)}
        if probabilities:
            attributes |= {"prob_a": [-0.7] * pairs, "prob_b": floats(pairs)}
        attributes |= {"vectors_per_class": sizes, "classlabels_ints": [9, 3, 5, 0][: len(sizes)]}
        return ml_node("SVMClassifier", "x", f"{name} p_{name}", **attributes)

    regression = common | {"n_supports": 7, "coefficients": floats(7), "rho": [0.1]}
    nodes = [
        classifier("two", [3, 4]),
        classifier("four", [1, 4, 0, 2]),
        ml_node("SVMRegressor", "x", "fitted", **regression),
        ml_node("SVMRegressor", "x", "inlier", one_class=1, **regression),
    ]
    assert batches(check(ml_model(nodes, ROWS), ROWS)[0])
    if kernel == "RBF":
        nodes = [classifier("two", [3, 4], True), classifier("four", [1, 3, 1, 2], True)]
        executable, batched = check(ml_model(nodes, ROWS), ROWS)
        for rows in [slice(0), slice(4, 5)]:
            alone = executable.run({"x": ROWS[rows]}).values()
            for part, whole in zip(alone, batched, strict=True):
                assert_same(part, whole[rows])


def test_support_vector_machines_without_vectors():
    common = {"rho": [0.1], "kernel_params": [0.0, 0, 0]}
    nodes = [
        ml_node("SVMRegressor", coefficients=floats(3), **common),
        ml_node(
            "SVMClassifier",
            "x",
            "c p",
            coefficients=floats(9),
            classlabels_ints=[3, 2, 1],
            **common,
        ),
    ]
    check(ml_model(nodes, ROWS), ROWS)


def test_features_of_floats():
    x = np.float32([[0.5, np.nan, -1], [np.nan, 2.75, 0.5], [np.inf, 0, -0.5]])
    nodes = [
        ml_node(
            "Imputer", "x", "filled", imputed_value_floats=[1.0, 2, 3], replaced_value_float=np.nan
        ),
        ml_node("Imputer", "x", "halves", imputed_value_floats=[7.0], replaced_value_float=0.5),
        ml_node("Binarizer", "filled", "above", threshold=0.5),
        ml_node("OneHotEncoder", "filled", "hot", cats_int64s=[2, 0, -1]),
        ml_node("FeatureVectorizer", "x filled hot", "joined", inputdimensions=[2, 5, 9]),
    ]
    assert batches(check(ml_model(nodes, x), x)[0])


def test_features_of_integers():
    x = np.int64([[INT64_MAX, -1], [INT64_MAX - 1, 4]])
    imputer = ml_node("Imputer", imputed_value_int64s=[8, 9], replaced_value_int64=INT64_MAX)
    check(ml_model([imputer], x), x)
    assert run([ml_node("Binarizer", threshold=-0.5)], x)[0].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("categories", [[5], [5, 70, 6]])
def test_an_unknown_category_can_fail_the_call(categories):
    x = np.int64([5, 5])
    model = ml_model([ml_node("OneHotEncoder", cats_int64s=categories, zeros=0)], x)
    executable, _ = check(model, x)
    assert batches(executable)
    assert executable.run({"x": x[:0]})["y"].shape == (0, len(categories))
    with refused("invalid_argument", "the input has an unknown category"):
        executable.run({"x": np.int64([5, 4])})


def test_integer_keys_near_and_far():
    tables = {
        "one": [3],
        "near": [4, -2, 1, 0],
        "far": [INT64_MAX, 1000, INT64_MIN, -7, 0],
        "top": [INT64_MAX - 1, INT64_MAX],
        "many": list(range(-3000, 3000, 13)),
    }
    keys = {key + step for keys in tables.values() for key in keys for step in (-1, 0, 1)}
    x = np.int64([key for key in keys if INT64_MIN <= key <= INT64_MAX])
    nodes = [
        ml_node("LabelEncoder", "x", name, keys_int64s=keys, values_floats=floats(len(keys)))
        for name, keys in tables.items()
    ]
    assert batches(check(ml_model(nodes, x), x)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_keys(dtype):
    keys = np.array([np.nan, 0, -np.inf, 0.1, -2], dtype)
    x = np.concatenate([keys, -keys, np.nextafter(keys, dtype(1))])
    node = ml_node(
        "LabelEncoder", keys_tensor=keys, values_strings=list("abcde"), default_string="?"
    )
    check(ml_model([node], x, 4), x)


def test_the_last_of_a_repeated_key_counts_from_opset_4():
    node = ml_node(
        "LabelEncoder",
        keys_tensor=np.int32([1, 1]),
        values_tensor=np.int16([5, 6]),
        default_tensor=np.int16([9]),
    )
    assert_same(run([node], np.int32([1, 2]), 4)[0], np.int16([6, 9]))


def test_strings_between_nodes():
    x = np.int64([[0, 1], [2, 3], [-1, 1]])
    nodes = [
        ml_node("LabelEncoder", "x", "named", classes_strings=["a", "b", "c"]),
        ml_node("LabelEncoder", "named", "back", classes_strings=["c", "a"], default_int64=-5),
        ml_node(
            "CategoryMapper", "named", "coded", cats_strings=["b", "_Unused"], cats_int64s=[8, 9]
        ),
        ml_node("CategoryMapper", "coded", "renamed", cats_strings=["x"], cats_int64s=[9]),
        ml_node("OneHotEncoder", "named", "hot", cats_strings=["c", "z", "a"]),
        ml_node("Constant", "", "_at", "", value=np.int64([1])),
        ml_node("ArrayFeatureExtractor", "named _at", "second"),
    ]
    check(ml_model(nodes, x, 1), x)


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [7, 3, 5]}, {"classlabels_strings": list("cab")}]
)
def test_a_final_zipmap_is_a_tensor_with_labels(labels):
    executable, [y] = check(ml_model([ml_node("ZipMap", **labels)], ROWS), ROWS)
    assert executable.labels == {"y": next(iter(labels.values()))}
    assert_same(y, ROWS)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams(mode):
    pool = {
        "pool_int64s": [1, 900, 2, 1, 1, 2, 900, 900, 3, 1, 2, 1, 3, 3, 3],
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [3, 0, 9, 1, 2, 7, 4, 5],
        "weights": floats(8),
        "mode": mode,
    }
    nodes = [
        ml_node(
            "TfIdfVectorizer",
            "x",
            f"y{least}{most}",
            "",
            min_gram_length=least,
            max_gram_length=most,
            max_skip_count=skips,
            **pool,
        )
        for least, most, skips in [(1, 3, 2), (2, 2, 0), (3, 3, 50)]
    ]
    x = np.random.default_rng(0).choice(np.int32([1, 2, 3, 900, -4]), (6, 30))
    model = ml_model(nodes, x)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    executable, _ = check(model, x)
    assert batches(executable)
    assert not any(y.any() for y in executable.run({"x": x[:, :0]}).values())


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (ml_node("ZipMap", classlabels_int64s=[1, 2]), "there are 2 labels for 3 columns"),
        (ml_node("LinearClassifier", coefficients=floats(3)), "must list the labels"),
        (ml_node("LinearRegressor", coefficients=floats(3), targets=2), "do not make 2 rows"),
        (ml_node("LabelEncoder", keys_floats=[1.0], values_int64s=[1, 2]), "1 keys, but 2 values"),
        (ml_node("LabelEncoder", keys_int64s=[1], values_int64s=[1]), "the keys are int64, but"),
        (ml_node("OneHotEncoder", cats_strings=["a"]), "the keys are strings, but"),
        (ml_node("FeatureVectorizer", inputdimensions=[-1]), "the impossible size -1"),
        (ml_node("SVMRegressor", n_supports=-1, support_vectors=floats(3)), "do not make -1 rows"),
        (
            ml_node("SVMClassifier", classlabels_ints=[0, 1], vectors_per_class=[2, -1]),
            "the impossible count -1",
        ),
        (
            ml_node(
                "SVMClassifier",
                classlabels_ints=[0, 1],
                vectors_per_class=[1, 1],
                support_vectors=floats(6),
                rho=[0.0],
                coefficients=[1.0],
            ),
            "'coefficients' has 1 elements, but must have 2",
        ),
    ],
)
def test_malformed_nodes(node, message):
    with refused("invalid_argument", message):
        run([node], ROWS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '(string[n] x) => (y) { y = ai.onnx.ml.OneHotEncoder <cats_strings = ["a"]> (x) }',
            "STRING",
        ),
        ("(map(int64, float) x) => (y) { y = ai.onnx.ml.CastMap (x) }", "CastMap"),
        ("(map(int64, float) x) => (y) { y = ai.onnx.ml.DictVectorizer (x) }", "DictVectorizer"),
        (
            """(float[n, 1] x) => (y) {
                m = ai.onnx.ml.ZipMap <classlabels_int64s = [1]> (x)
                y = Relu (m)
            }""",
            "is a sequence of maps",
        ),
    ],
)
def test_strings_and_maps_as_inputs_are_unsupported(text, message):
    with refused("unsupported", message):
        compile_model(parse(text))
