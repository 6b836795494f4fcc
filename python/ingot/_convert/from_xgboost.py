"""XGBoost's boosters and scikit-learn wrappers, from the JSON that XGBoost writes of them.

XGBoost has no converter of its own. onnxmltools guesses a booster's objective, and gets several
objectives, multiple targets and forests wrong.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import xgboost
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ingot._convert.source import Arrays, Export, FreeAxes, Input, Source, by_name
from ingot._errors import Error, InvalidArgument

_INPUT = "input"
_EXAMPLE_ROWS = 256
_CLOSE_CALL = 1e-5
# From the margin to the prediction. Any other objective predicts the margin.
_LINKS = {
    "binary:logistic": "Sigmoid",
    "reg:logistic": "Sigmoid",
    "multi:softprob": "Softmax",
    "count:poisson": "Exp",
    "reg:gamma": "Exp",
    "reg:tweedie": "Exp",
    "survival:aft": "Exp",
    "survival:cox": "Exp",
}
_BRANCH_LT, _BRANCH_MEMBER = 1, 6
_COLUMNS = np.array([1], np.int64)


def open_object(model: object, example: object) -> Source | None:
    if isinstance(model, xgboost.XGBModel):
        if not model.__sklearn_is_fitted__():
            raise InvalidArgument(f"the {type(model).__name__} has not been fitted")
        return _Boosted(model, example)
    return _Boosted(model, example) if isinstance(model, xgboost.Booster) else None


def open_file(path: Path, example: object) -> Source:
    """A file that a scikit-learn wrapper saved predicts as the wrapper did."""
    # Given a path, XGBoost would take the format from the name.
    content = bytearray(path.read_bytes())
    booster = xgboost.Booster(model_file=content)
    if (wrapper := booster.attr("scikit_learn")) is None:
        return _Boosted(booster, example)
    if json.loads(wrapper).get("_estimator_type") == "classifier":
        model = xgboost.XGBClassifier()
        model.load_model(content)
        return _Boosted(model, example)
    return _Boosted(_until_best(booster), example)


def _until_best(booster: xgboost.Booster) -> xgboost.Booster:
    """After early stopping the wrappers predict with the best rounds, and a Booster with all."""
    best = booster.attr("best_iteration")
    kind = json.loads(booster.save_config())["learner"]["gradient_booster"]["name"]
    return booster if best is None or kind == "gblinear" else booster[: int(best) + 1]


class _Boosted(Source):
    framework = "XGBoost"

    def __init__(self, model: Any, example: object) -> None:
        self._model = model
        is_wrapper = isinstance(model, xgboost.XGBModel)
        self._booster = _until_best(model.get_booster()) if is_wrapper else model
        self._missing = model.missing if is_wrapper else np.nan
        learner = json.loads(self._booster.save_raw("json"))["learner"]
        self._objective = learner["objective"]["name"]
        self._features = self._booster.num_features()
        self._ensemble = learner["gradient_booster"]
        self._is_linear = self._ensemble["name"] == "gblinear"
        # DART wraps its trees.
        self._parameters = self._ensemble.get("gbtree", self._ensemble)["model"]
        given = by_name(example, [_INPUT])
        rows = np.asarray(given[_INPUT], np.float32) if given else self._rows_at_thresholds()
        self.inputs = [Input(_INPUT, np.dtype(np.float32), (None, self._features), rows)]

    def run(self, inputs: Arrays) -> Arrays:
        rows = inputs[_INPUT]
        data = rows if isinstance(self._model, xgboost.XGBModel) else xgboost.DMatrix(rows)
        prediction = self._model.predict(data, validate_features=False)
        if isinstance(self._model, xgboost.XGBClassifier):
            return {
                "label": self._without_close_calls(prediction.astype(np.int64), data),
                "probabilities": self._model.predict_proba(rows, validate_features=False),
            }
        if self._objective == "multi:softmax":
            prediction = self._without_close_calls(prediction, data)
        return {"prediction": prediction}

    def _without_close_calls(self, labels: NDArray[Any], data: object) -> NDArray[Any]:
        """XGBoost rounds after each tree, which decides between margins that are nearly equal."""
        margins = self._model.predict(data, output_margin=True, validate_features=False)
        if self._objective.startswith("multi:"):
            margins = np.diff(np.sort(margins)[:, -2:])
        return np.ma.masked_where(np.abs(margins).reshape(labels.shape) < _CLOSE_CALL, labels)

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        graph = _Graph()
        rows = _INPUT
        if not np.isnan(self._missing):
            is_missing = graph.add("Equal", rows, np.float32(self._missing))
            rows = graph.add("Where", is_missing, np.float32(np.nan), rows)
        base = self._base_margin()
        sums = (self._linear if self._is_linear else self._trees)(graph, rows, base.size)
        margin = graph.add("Add", sums, base)
        if isinstance(self._model, xgboost.XGBClassifier):
            outputs = self._classify(graph, margin, base.size)
        else:
            outputs = {"prediction": self._predict(graph, margin, base.size)}
        results = self.run({_INPUT: np.zeros((2, self._features), np.float32)})
        return Export(graph.model(outputs, results))

    def _base_margin(self) -> NDArray[np.float32]:
        """Asks XGBoost, since what `base_score` means depends on the objective and the release."""
        row = np.full((1, self._features), np.nan, np.float32)

        def margin(base: NDArray[np.float32] | None) -> NDArray[np.float32]:
            return self._booster.predict(
                xgboost.DMatrix(row, base_margin=base),
                output_margin=True,
                validate_features=False,
                iteration_range=(0, 0 if self._is_linear else 1),
                strict_shape=True,
            )

        whole = margin(None)
        return np.ravel(whole - margin(np.zeros_like(whole)))

    def _linear(self, graph: _Graph, rows: str, width: int) -> str:
        weights = np.array(self._parameters["weights"], np.float32).reshape(-1, width)
        present = graph.add("Where", graph.add("IsNaN", rows), np.float32(0), rows)
        return graph.add("Gemm", present, weights[:-1], weights[-1])

    def _trees(self, graph: _Graph, rows: str, width: int) -> str:
        trees = self._parameters["trees"]
        scales = self._ensemble.get("weight_drop", [1] * len(trees))
        forest = _Forest()
        for tree, target, scale in zip(trees, self._parameters["tree_info"], scales, strict=True):
            if (size := int(tree["tree_param"]["size_leaf_vector"])) <= 1:
                forest.add(tree, target, np.float32(scale) * np.float32(tree["split_conditions"]))
                continue
            # A leaf of ONNX's has one target, so the tree is repeated for each.
            weights = _leaf_vectors(tree, size)
            for column in range(size):
                forest.add(tree, column, np.float32(scale) * weights[:, column])
        if forest.categorical:
            # XGBoost drops a category's fraction.
            mask = np.isin(np.arange(self._features), list(forest.categorical))
            rows = graph.add("Where", mask, graph.add("Floor", rows), rows)
        return graph.add("TreeEnsemble", rows, domain="ai.onnx.ml", **forest.attributes(width))

    def _linked(self, graph: _Graph, margin: str) -> str:
        if self._objective == "binary:hinge":
            positive = graph.add("Greater", margin, np.float32(0))
            return graph.add("Cast", positive, to=onnx.TensorProto.FLOAT)
        return graph.add(_LINKS[self._objective], margin) if self._objective in _LINKS else margin

    def _predict(self, graph: _Graph, margin: str, width: int) -> str:
        if self._objective == "multi:softmax":
            best = graph.add("ArgMax", margin, axis=1, keepdims=0)
            return graph.add("Cast", best, to=onnx.TensorProto.FLOAT)
        prediction = self._linked(graph, margin)
        return prediction if width > 1 else graph.add("Squeeze", prediction, _COLUMNS)

    def _classify(self, graph: _Graph, margin: str, width: int) -> dict[str, str]:
        if self._objective.startswith("multi:"):
            chances = graph.add("Softmax", margin)
            # As XGBoost does. Probabilities can tie where margins do not.
            scores = chances if self._objective == "multi:softprob" else margin
            label = graph.add("ArgMax", scores, axis=1, keepdims=0)
            return {"label": label, "probabilities": chances}
        chance = self._linked(graph, margin)
        positive = graph.add("Greater", chance, np.float32(0.5))
        label = graph.add("Cast", positive, to=onnx.TensorProto.INT64)
        # Several columns are several labels, each of them true or false.
        if width > 1:
            return {"label": label, "probabilities": chance}
        both = graph.add("Concat", graph.add("Sub", np.float32(1), chance), chance, axis=1)
        return {"label": graph.add("Squeeze", label, _COLUMNS), "probabilities": both}

    def _rows_at_thresholds(self) -> NDArray[np.float32]:
        """Values at the splits, just below them, and missing: where a conversion would err."""
        values: list[list[float]] = [[np.nan, 0, 1] for _ in range(self._features)]
        for tree in self._parameters.get("trees", ()):
            categories = _categories(tree)
            for node, left in enumerate(tree["left_children"]):
                if left >= 0:
                    split = np.float32(tree["split_conditions"][node])
                    near = [float(split), float(np.nextafter(split, np.float32(-np.inf)))]
                    values[tree["split_indices"][node]] += categories.get(node, near)
        random = np.random.default_rng(0)
        rows = np.stack([random.choice(column, _EXAMPLE_ROWS) for column in values], axis=1)
        return np.where(np.isinf(rows), 0, rows).astype(np.float32)


def _categories(tree: dict[str, Any]) -> dict[int, list[float]]:
    """By node, those that go right."""
    spans = (tree.get(f"categories_{part}", ()) for part in ("nodes", "segments", "sizes"))
    return {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*spans, strict=True)
    }


def _leaf_vectors(tree: dict[str, Any], size: int) -> NDArray[np.float32]:
    """A row for each node."""
    if "leaf_weights" not in tree:
        return np.array(tree["base_weights"], np.float32).reshape(-1, size)
    # Since XGBoost 3.2, a leaf's right child is its row in a table of the leaves.
    table = np.array(tree["leaf_weights"], np.float32).reshape(-1, size)
    return table[np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)]


class _Forest:
    """The attributes of ONNX's TreeEnsemble."""

    def __init__(self) -> None:
        self.categorical: set[int] = set()
        self._roots: list[int] = []
        # Feature, mode, split, whether a missing value is true, and each branch's kind and index.
        self._nodes: list[Sequence[Any]] = []
        self._members: list[float] = []
        self._targets: list[int] = []
        self._weights: list[float] = []

    def add(self, tree: dict[str, Any], target: int, weights: Any) -> None:
        first = len(self._nodes)
        self._roots.append(first)
        lefts, rights, categories = tree["left_children"], tree["right_children"], _categories(tree)
        # Walking from the root leaves out what was pruned.
        queue = [0]

        def branch(node: int) -> tuple[int, int]:
            if lefts[node] >= 0:
                queue.append(node)
                return 0, first + len(queue) - 1
            self._targets.append(target)
            self._weights.append(weights[node])
            return 1, len(self._weights) - 1

        if lefts[0] < 0:
            self._nodes.append((0, _BRANCH_LT, 0, 0, *branch(0), *branch(0)))
            return
        for node in queue:
            if len(queue) > len(lefts):
                raise InvalidArgument("the XGBoost model is damaged: one of its trees has a cycle")
            feature, missing_left = tree["split_indices"][node], int(tree["default_left"][node])
            left, right = branch(lefts[node]), branch(rights[node])
            if node in categories:
                self.categorical.add(feature)
                self._members += [*categories[node], np.nan]
                self._nodes.append((feature, _BRANCH_MEMBER, 0, 1 - missing_left, *right, *left))
            else:
                split = tree["split_conditions"][node]
                self._nodes.append((feature, _BRANCH_LT, split, missing_left, *left, *right))

    def attributes(self, width: int) -> dict[str, Any]:
        def tensor(values: Sequence[float], dtype: type = np.float32) -> onnx.TensorProto:
            return numpy_helper.from_array(np.array(values, dtype))

        if not self._nodes:
            raise Error("the XGBoost model has no trees", "unsupported")
        features, modes, splits, missing, *branches = zip(*self._nodes, strict=True)
        names = ("nodes_trueleafs", "nodes_truenodeids", "nodes_falseleafs", "nodes_falsenodeids")
        return {
            "n_targets": width,
            "tree_roots": self._roots,
            "nodes_featureids": features,
            "nodes_modes": tensor(modes, np.uint8),
            "nodes_splits": tensor(splits),
            "nodes_missing_value_tracks_true": missing,
            **dict(zip(names, branches, strict=True)),
            "leaf_targetids": self._targets,
            "leaf_weights": tensor(self._weights),
            "membership_values": tensor(self._members) if self._members else None,
        }


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """An input is a value's name, or a constant. Returns the result's name."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def model(self, outputs: dict[str, str], results: Arrays) -> onnx.ModelProto:
        """`results` are an example of the outputs."""
        nodes = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        values = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), ["batch", *array.shape[1:]]
            )
            for name, array in results.items()
        ]
        rows = helper.make_tensor_value_info(_INPUT, onnx.TensorProto.FLOAT, ["batch", None])
        graph = helper.make_graph(self._nodes + nodes, "xgboost", [rows], values, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, producer_name="ingot")

    def _constant(self, value: object) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
