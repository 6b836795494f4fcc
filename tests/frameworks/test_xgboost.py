import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
import xgboost

import ingot
from programs import INGOT, call

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)).astype(np.float32)
X[:, 3] = RANDOM.integers(0, 6, 200)
Y = np.exp(X[:, 0] + X[:, 1] * X[:, 2] / 4) + np.isin(X[:, 3], (1, 4))
X[RANDOM.random(X.shape) < 0.1] = np.nan
CLASSES = np.digitize(Y, (1, 2))
SMALL = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}


def booster(labels=Y, **parameters):
    rows = xgboost.DMatrix(X, labels, feature_names=["age", "f7", "a b", "kind"])
    return xgboost.train({"max_depth": 3, "nthread": 1, **parameters}, rows, 4)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("labels", "parameters"),
    [
        (Y, {"objective": "reg:tweedie"}),
        (Y, {"booster": "dart", "rate_drop": 0.5}),
        (Y, {"booster": "gblinear", "max_depth": None}),
        (Y, {"tree_method": "exact", "gamma": 20}),
        (np.ones(200), {}),
        (Y > 2, {"objective": "binary:logistic"}),
        (Y > 2, {"objective": "binary:logitraw"}),
        (Y > 2, {"objective": "binary:hinge"}),
        (CLASSES, {"objective": "rank:ndcg"}),
        (CLASSES, {"objective": "multi:softmax", "num_class": 3}),
        (CLASSES, {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}),
        (np.c_[Y, -Y], {}),
        (np.c_[Y, CLASSES], {"multi_strategy": "multi_output_tree"}),
    ],
)
def test_a_booster_predicts_as_it_does(labels, parameters):
    model = booster(labels, **parameters)
    exe = ingot.compile(model)
    assert exe.inputs == [ingot.TensorSpec("input", np.float32, ("batch", 4))]
    expected = model.predict(xgboost.DMatrix(X), validate_features=False)
    assert_close(exe.run({"input": X})["prediction"], expected)


@pytest.mark.parametrize("labels", [Y > 2, CLASSES, np.c_[Y > 1, Y > 2]])
def test_a_classifier(labels):
    model = xgboost.XGBClassifier(**SMALL).fit(X, labels)
    results = ingot.compile(model).run({"input": X})
    assert list(results) == ["label", "probabilities"]
    np.testing.assert_array_equal(results["label"], model.predict(X))
    assert_close(results["probabilities"], model.predict_proba(X))


def test_probabilities_that_tie_where_margins_do_not():
    model = xgboost.XGBClassifier(**SMALL, base_score=0, learning_rate=1e-10).fit(X, CLASSES)
    assert model.predict(X, output_margin=True).argmax(1).any()
    np.testing.assert_array_equal(ingot.compile(model).run({"input": X})["label"], model.predict(X))


def test_a_class_that_rounding_decides_is_not_compared():
    # Each tree adds too little to change a float32, but not all of them together.
    model = booster(CLASSES, objective="multi:softmax", num_class=3, base_score=1, eta=3e-8)
    expected = model.predict(xgboost.DMatrix(X), validate_features=False)
    assert (ingot.compile(model).run({"input": X})["prediction"] != expected).any()


@pytest.mark.parametrize(
    "parameters",
    [
        {"missing": 2.0},
        {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True, "max_cat_to_onehot": 1},
        {"early_stopping_rounds": 2},
    ],
)
def test_a_regressor(parameters):
    model = xgboost.XGBRegressor(**SMALL, **parameters)
    model.fit(X, Y, eval_set=[(X, -Y)], verbose=False)
    assert_close(ingot.compile(model).run({"input": X})["prediction"], model.predict(X))


def test_the_converted_model_is_standard():
    model = xgboost.XGBClassifier(**SMALL).fit(X, CLASSES)
    converted = ingot.convert(model, verify=False)
    onnx.checker.check_model(converted, full_check=True)
    session = onnxruntime.InferenceSession(converted.SerializeToString())
    assert_close(session.run(["probabilities"], {"input": X})[0], model.predict_proba(X))


def test_files_of_any_name_share_a_cache_entry(tmp_path):
    model = xgboost.XGBClassifier(**SMALL, learning_rate=0.2).fit(X, Y > 2)
    assert not ingot.compile(model).from_cache
    for name in ("model.json", "model.ubj"):
        model.save_model(tmp_path / name)
        assert ingot.compile((tmp_path / name).rename(tmp_path / "xgboost-model")).from_cache


def test_another_target_and_a_fixed_batch():
    exe = ingot.compile(booster(), dims={"batch": 3}, target="linux-arm64")
    assert exe.inputs[0].shape == (3, 4)


def test_a_wrong_conversion_is_an_error():
    class Shifted(xgboost.XGBRegressor):
        def predict(self, *arguments, **keywords):
            return super().predict(*arguments, **keywords) + 1

    model = Shifted(**SMALL).fit(X, Y)
    with pytest.raises(ingot.Error, match="differs from XGBoost.*'prediction' differs in 256 of"):
        ingot.compile(model)
    results = ingot.compile(model, verify=False).run({"input": X})
    assert_close(results["prediction"] + 1, model.predict(X))


def test_the_command_converts_and_leaves_nothing_behind(tmp_path, monkeypatch):
    model = booster()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "xgboost.py").write_text("raise SystemExit('imported from the working folder')")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.chdir(tmp_path)

    call(INGOT, "run", "model.pkl", "--allow-code", "--input", "input=x.npy", "-o", "out")
    expected = model.predict(xgboost.DMatrix(X), validate_features=False)
    assert_close(np.load("out/prediction.npy"), expected)
    model.save_model("model.json")
    result = call(INGOT, "inspect", "model.json", "--dim", "batch=5", "--json")
    assert json.loads(result.stdout)["inputs"][0]["shape"] == [5, 4]
    assert list(temporary.iterdir()) == []
