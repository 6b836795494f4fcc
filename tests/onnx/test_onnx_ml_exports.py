"""Real exports, against the library that trained them and against ONNX Runtime."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import skl2onnx
import xgboost
from batching import batches
from ml_cases import check
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    compose,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)).astype(np.float32)
X[:, 5] = RNG.integers(12, size=len(X))  # Categories.
HOLED = np.where(RNG.random(X.shape) < 0.15, np.float32(np.nan), X)
NUMBER = X[:, 0] * X[:, 1] + X[:, 2] + 2 * np.isin(X[:, 5], [1, 4, 5, 9]) + np.isnan(HOLED[:, 3])
TARGETS = {
    "number": NUMBER,
    "two": (NUMBER > 0.8).astype(np.int64),
    "three": np.digitize(NUMBER, [0, 1.5]),
    "words": np.array(["low", "middle", "high"])[np.digitize(NUMBER, [0, 1.5])],
    "none": None,
}
SMALL = {"n_estimators": 11, "random_state": 0}


def around_thresholds(model, rows):
    """`rows`, and copies that have one feature at, just below or just above a node's threshold."""
    probes = [rows]
    for node in model.graph.node:
        lists = {each.name: each for each in node.attribute}
        if "nodes_values" not in lists:
            continue
        tested = np.array(lists["nodes_modes"].strings) != b"LEAF"
        features = np.array(lists["nodes_featureids"].ints)[tested]
        thresholds = np.float32(lists["nodes_values"].floats)[tested]
        # Libraries truncate a category, and exports do not.
        keep = (features < 5) & (np.abs(thresholds) < 1e30) & (np.abs(thresholds) > 1e-30)
        features, thresholds = features[keep], thresholds[keep]
        for towards in (thresholds, np.float32(-np.inf), np.float32(np.inf)):
            probe = np.resize(rows, (len(features), rows.shape[1]))
            probe[np.arange(len(features)), features] = np.nextafter(thresholds, towards)
            probes.append(probe)
    return np.concatenate(probes)


def assert_predicts_like(estimator, model, x, atol=1e-5):
    executable, outputs = check(model, x, atol=atol)
    if not is_classifier(estimator):
        np.testing.assert_allclose(outputs[0].ravel(), estimator.predict(x), rtol=1e-4, atol=atol)
        return executable
    assert outputs[0].ravel().tolist() == estimator.predict(x).tolist()
    if hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(outputs[1], estimator.predict_proba(x), rtol=1e-4, atol=atol)
    return executable


def export(estimator, **options):
    return skl2onnx.to_onnx(estimator, X[:1], target_opset={"": 21, "ai.onnx.ml": 3}, **options)


def name_of(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (tree.DecisionTreeClassifier(random_state=0), "words"),
        (ensemble.RandomForestClassifier(**SMALL), "two"),
        (ensemble.RandomForestClassifier(**SMALL), "words"),
        (ensemble.RandomForestRegressor(**SMALL), "number"),
        (ensemble.ExtraTreesClassifier(min_samples_leaf=15, **SMALL), "three"),
        (ensemble.GradientBoostingClassifier(**SMALL), "two"),
        (ensemble.GradientBoostingClassifier(**SMALL), "words"),
        (ensemble.GradientBoostingRegressor(**SMALL), "number"),
        (ensemble.AdaBoostClassifier(n_estimators=3, random_state=0), "three"),
        (ensemble.IsolationForest(n_estimators=3, random_state=0), "none"),
    ],
    ids=name_of,
)
def test_scikit_learn_trees_at_their_thresholds(estimator, target):
    model = export(estimator.fit(X, TARGETS[target]))
    assert batches(assert_predicts_like(estimator, model, around_thresholds(model, X)))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.HistGradientBoostingClassifier(max_iter=9), "two"),
        (ensemble.HistGradientBoostingClassifier(max_iter=9), "three"),
        (ensemble.HistGradientBoostingRegressor(max_iter=9), "number"),
    ],
    ids=name_of,
)
def test_scikit_learn_trees_with_missing_values(estimator, target):
    model = export(estimator.fit(HOLED, TARGETS[target]))
    assert_predicts_like(estimator, model, HOLED)
    check(model, around_thresholds(model, HOLED))  # As for LightGBM, below.


@pytest.mark.filterwarnings("ignore:.*`probability.* deprecated:FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (linear_model.LogisticRegression(), "two"),
        (linear_model.LogisticRegression(), "words"),
        (linear_model.RidgeClassifier(), "two"),
        (linear_model.Ridge(), "number"),
        (svm.LinearSVC(), "three"),
        (svm.SVC(), "two"),
        (svm.SVC(kernel="poly"), "words"),
        (svm.SVC(probability=True, random_state=0), "three"),
        (svm.SVR(), "number"),
        (svm.OneClassSVM(), "none"),
        (naive_bayes.GaussianNB(), "words"),
        (neighbors.KNeighborsClassifier(), "words"),
        (neighbors.KNeighborsRegressor(), "number"),
        (neural_network.MLPClassifier(8, solver="lbfgs", tol=0.1, random_state=0), "three"),
    ],
    ids=name_of,
)
def test_other_scikit_learn_models(estimator, target):
    model = export(estimator.fit(X[:200], None if target == "none" else TARGETS[target][:200]))
    assert_predicts_like(estimator, model, X[200:], atol=1e-4)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_nearest_neighbours_by_cdist(metric):
    estimator = neighbors.KNeighborsRegressor(metric=metric).fit(X[:200], NUMBER[:200])
    model = export(estimator, options={"optim": "cdist"})
    assert "CDist" in [node.op_type for node in model.graph.node]
    assert batches(assert_predicts_like(estimator, model, X[200:]))


def test_a_pipeline_with_a_column_transformer():
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), [0, 1, 2]),
        (make_pipeline(impute.SimpleImputer(), preprocessing.Binarizer()), [3]),
        (
            make_pipeline(
                impute.SimpleImputer(),
                preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
            ),
            [4],
        ),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [5]),
    )
    x = np.column_stack([HOLED[:, :5], X[:, 5]])
    pipeline = make_pipeline(columns, linear_model.LogisticRegression()).fit(x, TARGETS["words"])
    x[0, 5] = 99
    executable = assert_predicts_like(pipeline, export(pipeline), x)
    assert executable.labels["output_probability"] == ["high", "low", "middle"]
    assert batches(executable)


INPUTS = [("x", FloatTensorType([None, X.shape[1]]))]


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("target", ["number", "two", "three"])
def test_xgboost(target, categorical):
    kind = xgboost.XGBRegressor if target == "number" else xgboost.XGBClassifier
    options = {"enable_categorical": True, "feature_types": list("qqqqqc")} if categorical else {}
    estimator = kind(n_jobs=1, max_depth=4, **options, **SMALL).fit(HOLED, TARGETS[target])
    model = onnxmltools.convert_xgboost(estimator, initial_types=INPUTS)
    assert (b"BRANCH_EQ" in model.SerializeToString()) == categorical
    assert batches(assert_predicts_like(estimator, model, around_thresholds(model, HOLED)))


@pytest.mark.parametrize("target", ["number", "two", "words"])
def test_lightgbm_with_categories(target):
    kind = lightgbm.LGBMRegressor if target == "number" else lightgbm.LGBMClassifier
    estimator = kind(n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1, **SMALL)
    estimator.fit(HOLED, TARGETS[target], categorical_feature=[5])
    model = onnxmltools.convert_lightgbm(estimator, initial_types=INPUTS)
    assert b"BRANCH_EQ" in model.SerializeToString()
    assert_predicts_like(estimator, model, HOLED)
    # The export rounds LightGBM's float64 thresholds, so there only the file can be the judge.
    check(model, around_thresholds(model, HOLED))


def test_the_leaves_and_paths_of_a_forest():
    forest = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)
    forest.fit(X, TARGETS["three"])
    options = {"zipmap": False, "decision_leaf": True, "decision_path": True}
    _, outputs = check(export(forest, options=options), X)
    np.testing.assert_array_equal(outputs[-1], forest.apply(X))
