"""The cache, exported files and checkpoints of training sessions."""

import logging

import numpy as np
import onnx
import pytest

import ingot
from programs import INGOT, call
from training.training_cases import (
    Reference,
    assert_same,
    batches,
    first_weights,
    model,
    session,
    step,
)


@pytest.fixture
def compilations(caplog):
    """Counts those since it was last asked."""
    caplog.set_level(logging.INFO, "ingot")

    def count():
        found = sum(message.startswith("compiling") for message in caplog.messages)
        caplog.clear()
        return found

    return count


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "new folder/m.ingot"
    session(2, trainable=["w1", "bias"]).compile_and_export(path)
    return path


def test_the_command_describes_and_evaluates_a_file_that_trains(exported, tmp_path):
    described = call(INGOT, "inspect", exported).stdout
    assert "training  trainable weights 2, stages 1, accumulation factor 1." in described
    assert "MatMul" in call(INGOT, "profile", exported).stdout
    for name in ("report.html", "trace.json"):
        call(INGOT, "profile", exported, "-o", tmp_path / name)
        assert "MatMul" in (tmp_path / name).read_text()


def two_stages(w0, w1, second_stage=1):
    b = ingot.Builder()
    x = b.input("x", np.float32, [5, 5])
    with b.stage(0):
        h = b.op("Mul", x, b.weight("w0", w0))
    with b.stage(second_stage):
        y = b.op("Mul", h, b.weight("w1", w1), name="y")
        b.l1_loss(y, scale=0.1, name="loss")
    b.output(y)
    return ingot.TrainingSession(
        b.model(),
        ingot.DataFlow(2, {y: "all"}),
        loss="loss",
        optimizer=ingot.SGD(lr=0.5),
        accumulation_factor=4,
        pipelining=True,
        recompute="pipeline",
        cache=False,
    )


def test_two_stages_are_exported_loaded_trained_and_evaluated(tmp_path, compilations):
    random = np.random.default_rng(0)
    w0, w1, *others = random.normal(size=(4, 5, 5)).astype(np.float32)
    x = random.normal(size=(2, 4, 5, 5)).astype(np.float32)
    two_stages(*others).compile_and_export(tmp_path / "m.ingot")
    assert compilations() == 1

    s = two_stages(w0, w1)
    s.load_executable(tmp_path / "m.ingot")
    trained, evaluated = step(s, {"x": x}), s.init_anchor_arrays()
    s.run(ingot.StepIO({"x": x}, evaluated), program="forward")
    assert (compilations(), s.from_cache, s.report()["training"]["stages"]) == (0, True, 2)

    outputs = []
    for batch in x:
        outputs.append(batch * w0 * w1)
        shared = (0.1 / 25 * np.sign(outputs[-1]) * batch).sum(axis=0)
        w0, w1 = w0 - 0.5 * shared * w1, w1 - 0.5 * shared * w0
    assert_same(trained, {"y": np.stack(outputs)}, 1e-6)
    assert_same(evaluated, {"y": x * w0 * w1}, 1e-6)
    assert_same(s.read_weights(), {"w0": w0, "w1": w1}, 1e-6)

    with pytest.raises(ingot.InvalidArgument, match="marks other stages"):
        two_stages(w0, w1, second_stage=0).load_executable(tmp_path / "m.ingot")


def test_the_cache_ignores_the_learning_rate_and_the_seed(tmp_path, compilations):
    session(cache=tmp_path, trainable=["w0", "w1", "bias"]).prepare()
    assert compilations() == 1
    optimizer = ingot.SGD(0.3)
    s = session(cache=tmp_path, optimizer=optimizer, seed=7, trainable=("bias", "w1", "w0"))
    step(s, batches())
    evaluated = s.init_anchor_arrays()
    s.run(ingot.StepIO(batches(), evaluated), program="forward")
    assert (compilations(), s.from_cache) == (0, True)

    reference = Reference(optimizer)
    reference.train(**batches(1, 1))
    assert_same(evaluated, {"loss": reference.forward(**batches())["loss"]}, 1e-5)


def test_the_cache_tells_other_options_weights_and_inference_apart(tmp_path):
    session(cache=tmp_path).prepare()
    for other in (
        session(cache=tmp_path, optimizer=ingot.SGD(0.1, momentum=0.5)),
        session(cache=tmp_path, source=model(first_weights(seed=3))),
        ingot.InferenceSession(model(), ingot.DataFlow(1, ["loss"]), cache=tmp_path),
    ):
        other.prepare()
        assert not other.from_cache


@pytest.mark.parametrize("external", [False, True])
def test_a_loaded_session_starts_from_its_own_weights(exported, tmp_path, compilations, external):
    weights = first_weights() | {"w1": first_weights(seed=9)["w1"]}
    path, optimizer = tmp_path / "own.onnx", ingot.SGD(0.05)
    onnx.save(
        onnx.load_from_string(model(weights)),
        path,
        save_as_external_data=external,
        size_threshold=0,
    )
    assert len(list(tmp_path.iterdir())) == 1 + external
    s = session(2, source=path, trainable=["bias", "w1"], optimizer=optimizer, seed=3)
    s.load_executable(exported)
    step(s, batches(2))

    reference = Reference(optimizer, weights)
    reference.trainable.remove("w0")
    reference.train(**batches(2, 1))
    assert_same(s.read_weights(), {k: reference.weights[k] for k in reference.trainable}, 1e-5)
    assert compilations() == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"source": model(first_weights(seed=9))}, r"other constant weights \('w0'\)\. "),
        ({"source": model(activation="Relu")}, "another graph"),
        ({"source": model(first_weights() | {"bias": np.float32([1])})}, "another graph"),
        ({"count": 3}, "another data flow"),
        ({"options": {"fuse": False}}, "other options"),
        ({"loss": "y"}, 'another `loss` .the file has "loss"; this session has "y"'),
        ({"optimizer": ingot.Adam()}, "another `optimizer` .the file has SGD.*has Adam"),
        ({"optimizer": ingot.SGD(0.1, momentum=0.5)}, "momentum=0,.*momentum=0.5,"),
        ({"max_grad_norm": 1}, "another `max_grad_norm`"),
        ({"accumulation_factor": 2}, "another `accumulation_factor`"),
        ({"accumulation_reduction": "mean"}, "another `accumulation_reduction`"),
        ({"pipelining": True, "stages": 3}, "another `pipelining`.* and another `stages`"),
        ({"recompute": "standard"}, "another `recompute`"),
        ({"trainable": None}, "another `trainable`"),
    ],
)
def test_loading_says_what_else_differs(exported, keywords, message):
    s = session(**{"count": 2, "trainable": ["w1", "bias"]} | keywords)
    with pytest.raises(ingot.InvalidArgument, match=message):
        s.load_executable(exported)
    assert not s.from_cache


def test_neither_kind_of_session_takes_the_others_file(exported, tmp_path):
    inference = ingot.InferenceSession(model(), ingot.DataFlow(2, ["loss"]))
    with pytest.raises(ingot.InvalidArgument, match="for training, but this session is for inf"):
        inference.load_executable(exported)
    inference.compile_and_export(tmp_path / "m.ingot")
    with pytest.raises(ingot.InvalidArgument, match="for inference, but this session is for tra"):
        session(2).load_executable(tmp_path / "m.ingot")


def test_training_is_neither_exported_nor_lost_silently(exported, tmp_path, caplog):
    s = session(2, trainable=["w1", "bias"])
    s.read_weights()
    s.load_executable(exported)
    s.compile_and_export(tmp_path / "before.ingot")
    assert not caplog.messages

    step(s, batches(2))
    trained = s.read_weights()
    s.compile_and_export(tmp_path / "after.ingot")
    assert "holds the weights that it was compiled with" in caplog.text
    assert (tmp_path / "after.ingot").read_bytes() == exported.read_bytes()
    with pytest.raises(ingot.InvalidArgument, match="this session's have changed"):
        s.load_executable(exported)
    assert_same(s.read_weights(), trained)


def test_a_session_for_another_processor_exports_but_does_not_run(tmp_path):
    s = session(target="android-arm64")
    s.compile_and_export(tmp_path / "m.ingot")
    assert (tmp_path / "m.ingot").exists()
    with pytest.raises(ingot.Error, match="arm64"):
        step(s, batches())


def with_dropout(first_value=1.0, width=16, **keywords):
    b = ingot.Builder()
    x = b.input("x", np.float32, [8, width])
    names = ("scale", "bias", "mean", "variance")
    parameters = [b.weight(name, np.full(width, first_value, np.float32)) for name in names]
    b.mse_loss(b.op("Dropout", b.op("BatchNormalization", x, *parameters)), x, name="loss")
    keywords = {"optimizer": ingot.Adam(0.01), "accumulation_factor": 2} | keywords
    return session(3, source=b.model(), **keywords)


NOISE = {"x": np.random.default_rng(0).normal(size=(3, 2, 8, 16)).astype(np.float32)}


def test_a_run_resumes_exactly_from_a_checkpoint(tmp_path):
    path = tmp_path / "new folder/run.checkpoint"
    s = with_dropout(seed=1)
    first = step(s, NOISE)
    s.set_learning_rate(0.03)
    s.save_checkpoint(path)
    expected = step(s, NOISE)

    resumed = with_dropout(first_value=2.0, seed=2)
    resumed.load_checkpoint(path)
    assert (resumed.steps, resumed.learning_rate) == (3, 0.03)
    assert_same(step(resumed, NOISE), expected)
    assert_same(resumed.read_weights(), s.read_weights())
    assert sorted(s.read_weights()) == ["bias", "mean", "scale", "variance"]
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]
    # The seed matters, so it was restored.
    assert not np.array_equal(step(with_dropout(seed=2), NOISE)["loss"], first["loss"])


def test_a_checkpoint_that_is_refused_changes_nothing(tmp_path):
    s, twin = with_dropout(), with_dropout()
    session().save_checkpoint(tmp_path / "other model")
    with_dropout(optimizer=ingot.SGD()).save_checkpoint(tmp_path / "other optimizer")
    s.save_checkpoint(tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:-9])
    step(s, NOISE)
    step(twin, NOISE)
    for name in ("other model", "other optimizer", "cut", "missing"):
        with pytest.raises(ingot.Error, match=name):
            s.load_checkpoint(tmp_path / name)
    assert (s.steps, s.learning_rate) == (3, 0.01)
    assert_same(step(s, NOISE), step(twin, NOISE))


def test_a_checkpoint_never_replaces_the_model(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(model())
    with pytest.raises(ingot.InvalidArgument, match="it is the model itself"):
        session(source=path).save_checkpoint(path)
    assert path.read_bytes() == model()
