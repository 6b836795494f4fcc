"""How a job binds `input_shape` to a framework's model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from job_models import shapes_of
from onnx.reference import ReferenceEvaluator

import ingot
from environments import pytest_in
from ingot._convert import loading
from ingot._convert.source import Export, Input, Source
from ingot.deploy._job_conversion import convert
from ingot.deploy._job_plan import Task
from programs import call, parse_model

FLOAT = np.dtype(np.float32)


@pytest.mark.full
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_real_models(framework, tmp_path):
    checks = Path(__file__).with_name(f"{framework}_job_checks.py")
    command, variables = pytest_in(framework, checks, tmp_path)
    call(*command, env=variables)


class Difference(Source):
    """Stands for a framework's model, which takes seconds to load. It gives -a - b."""

    framework = "the framework"

    def __init__(self, declared):
        self.inputs = [Input("a", FLOAT, declared), Input("b", FLOAT, declared)]
        self._model = parse_model(
            "(float[] a, float[] b) => (float[] y) { data = Neg(a) y = Sub(data, b) }"
        )

    def run(self, inputs):
        return {"y": ReferenceEvaluator(self._model).run(None, inputs)[0]}

    def export(self, example, free):
        return Export(onnx.load_from_string(self._model.SerializeToString()))


@pytest.fixture
def bind(monkeypatch, tmp_path):
    def executable(framework, declared, shapes, dtype=None):
        monkeypatch.setattr(loading, "open_file", lambda path, request: Difference(declared))
        task = Task("", framework, shapes, dtype, "host", {}, False, True, "")
        return ingot.compile(convert(tmp_path, task, tmp_path)[0])

    return executable


@pytest.mark.parametrize(
    ("shapes", "first", "second"),
    [
        ([[2, 3], [1, 3]], "a", "b"),
        ({"b": [1, 3], "a": [2, 3]}, "a", "b"),
        ({"a": [2, 3], "input1": [1, 3]}, "a", "input1"),
        # A value inside the model has this name too.
        ({"left": [2, 3], "data": [1, 3]}, "left", "data"),
    ],
    ids=str,
)
def test_pytorchs_inputs_go_by_their_own_names_or_else_by_position(shapes, first, second, bind):
    executable = bind("pytorch", None, shapes)
    a, b = np.arange(6, dtype=FLOAT).reshape(2, 3), np.ones((1, 3), FLOAT)
    assert shapes_of(executable) == {first: (2, 3), second: (1, 3)}
    np.testing.assert_array_equal(executable.run({first: a, second: b})["y"], -a - b)


@pytest.mark.parametrize(
    ("declared", "given", "axes", "warns"),
    [
        ((None, 4, 5, 3), [2, 3, 4, 5], (0, 3, 1, 2), False),
        ((None, None, None, 3), [-1, 3, -1, 5], (0, 3, 1, 2), False),
        ((None, 4, 5, 3), [2, 4, 5, 3], (0, 1, 2, 3), False),
        ((None, 3, 3, 3), [2, 3, 3, 3], (0, 3, 1, 2), True),
    ],
    ids=str,
)
def test_keras_takes_either_order_of_axes(declared, given, axes, warns, bind, caplog):
    executable = bind("keras", declared, {"a": given, "b": given})
    assert [size if isinstance(size, int) else -1 for size in shapes_of(executable)["a"]] == given
    own = [2, 3, 3, 3] if warns else [2, 4, 5, 3]
    a = np.random.default_rng(0).normal(size=own).astype(FLOAT)
    result = executable.run({"a": a.transpose(axes), "b": a.transpose(axes)})["y"]
    np.testing.assert_array_equal(result, -2 * a)
    assert ("as channels first" in caplog.text) == warns


@pytest.mark.parametrize(
    ("framework", "declared", "shapes", "dtype", "message"),
    [
        ("pytorch", None, {}, None, "does not record the shape of its input 'a'"),
        ("pytorch", None, {"data": [1]}, None, "one shape for each.*'a', 'b', but it has 1"),
        ("pytorch", None, {"b": [1], "c": [1]}, None, "'b' in the place of the model's input 'a'"),
        ("pytorch", None, {"y": [1], "z": [1]}, None, "'y', which is the name of an output"),
        ("pytorch", None, [[1], [1]], {"c": "int64"}, "dtype.*no input 'c'"),
        ("pytorch", (1,), {}, "int64", "'a' the dtype int64, but the model declares float32"),
        ("pytorch", (1,), [[-1], [1]], None, r"\[-1\], but the model declares \[1\]"),
        ("tensorflow", (None,), {"x": [1], "z": [1]}, None, "no input 'x'. It has 'a', 'b'"),
        ("tensorflow", (None, 4, 5, 3), {"a": [1, 3, 4, 5]}, None, r"declares \[-1, 4, 5, 3\]"),
    ],
    ids=str,
)
def test_what_does_not_fit_the_model_is_refused(framework, declared, shapes, dtype, message, bind):
    with pytest.raises(ingot.InvalidArgument, match=message):
        bind(framework, declared, shapes, dtype)
