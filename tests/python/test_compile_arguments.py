import platform

import numpy as np
import pytest

import ingot
from programs import parse_model, save_model

SCALE = "(float[batch, n] x, float k) => (float[batch, n] y) { y = Mul(x, k) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_dims_shapes_and_constants_shape_the_signature():
    exe = ingot.compile(
        parse_model(SCALE),
        dims={"batch": np.int64(2)},
        shapes={"x": (-1, 3)},
        constants={"k": 2},
        options={"fuse": False},
    )
    assert exe.inputs == [ingot.TensorSpec("x", np.float32, (2, 3))]
    np.testing.assert_array_equal(exe.run({"x": X})["y"], 2 * X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": 3}, "model: expected a path, ONNX bytes or an onnx.ModelProto, or a model of"),
        ({"model": "a\0b"}, "model: expected a path"),
        ({"model": b"garbage"}, "not an ONNX model"),
        ({"dims": {"batch": 1.5}}, r"dims\['batch'\]: expected an integer, got 1.5"),
        ({"dims": [1]}, "dims: expected a dict"),
        ({"shapes": {"x": 3}}, "expected a sequence of integers"),
        ({"constants": {"k": "two"}}, "constant 'k': expected real numbers or bools"),
        ({"options": {"fusion": False}}, "fusion"),
        ({"target": "pentium"}, "pentium"),
        ({"target": []}, "at least one"),
        ({"threads": 0}, "threads: expected a positive number"),
        ({"cache": None}, "cache: expected True, False or a folder"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        ingot.compile(**{"model": parse_model(SCALE)} | arguments)


def test_a_truncated_model_is_named(tmp_path):
    path = save_model(tmp_path / "m.onnx", SCALE)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ingot.InvalidArgument, match="m.onnx' is truncated"):
        ingot.compile(path)


def test_another_processors_executable_saves_but_does_not_run(tmp_path):
    foreign = "linux-arm64" if platform.machine() == "x86_64" else "x86-64"
    inputs = {"x": X, "k": np.float32(3)}
    exe = ingot.compile(parse_model(SCALE), target=foreign)
    exe.save(tmp_path / "m.ingot")
    for action in [lambda: exe.run(inputs), lambda: ingot.load(tmp_path / "m.ingot")]:
        with pytest.raises(ingot.Error, match=f"cannot run on this processor.*{foreign}") as caught:
            action()
        assert caught.value.code == "unsupported"

    both = ingot.compile(parse_model(SCALE), target=[foreign, "host"])
    np.testing.assert_array_equal(both.run(inputs)["y"], 3 * X)
