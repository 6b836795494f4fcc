"""Updates, accumulation, anchors, callbacks and failures, against NumPy."""

import json
import os
import signal
import threading

import numpy as np
import pytest

import ingot
from sessions.session_cases import Loader
from training.training_cases import (
    Reference,
    assert_same,
    batches,
    first_weights,
    model,
    session,
    step,
)

CLOSE = 2e-5
ANCHORS = {"loss": "all", "y": "final", "hidden": "sum", "x": ingot.EveryN(2)}


def returned(values, inputs):
    return {
        "loss": values["loss"],
        "y": values["y"][-1, -1],
        "hidden": values["hidden"].sum(axis=(0, 1)),
        "x": inputs["x"][1::2],
    }


@pytest.mark.parametrize(
    ("optimizer", "reduction", "max_grad_norm"),
    [
        (ingot.SGD(0.02, momentum=0.9, weight_decay=0.1), "sum", None),
        (ingot.SGD(0.1), "MEAN", 0.5),
        (ingot.Adam(0.01, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1), "mean", None),
        (ingot.AdamW(0.01, weight_decay=0.2), "sum", 1.0),
    ],
    ids=repr,
)
def test_updates_follow_numpy_while_the_learning_rate_changes(optimizer, reduction, max_grad_norm):
    s = session(
        4,
        optimizer=optimizer,
        accumulation_factor=3,
        accumulation_reduction=reduction,
        max_grad_norm=max_grad_norm,
    )
    reference = Reference(optimizer, reduction=reduction.lower(), max_grad_norm=max_grad_norm)
    assert (s.steps, s.learning_rate) == (0, optimizer.lr)
    for seed in range(3):
        inputs = batches(4, 3, seed=seed)
        assert_same(step(s, inputs), {"loss": reference.train(**inputs)["loss"]}, CLOSE)
        reference.lr /= 2
        s.set_learning_rate(reference.lr)
    assert_same(s.read_weights(), reference.weights, CLOSE)
    assert (s.steps, s.learning_rate) == (12, reference.lr)


@pytest.mark.parametrize("pipelining", [False, True])
def test_each_type_of_anchor_in_training_and_in_forward(pipelining):
    s, reference = session(4, ANCHORS, accumulation_factor=3, pipelining=pipelining), Reference()
    inputs = batches(4, 3)
    assert_same(step(s, inputs), returned(reference.train(**inputs), inputs), 1e-4)

    weights, anchors = s.read_weights(), s.init_anchor_arrays()
    s.run(ingot.StepIO(inputs, anchors), program="Forward")
    assert_same(anchors, returned(reference.forward(**inputs), inputs), 1e-4)
    assert_same(s.read_weights(), weights)
    assert s.steps == 4


@pytest.mark.parametrize(
    ("count", "factor", "spellings", "wrong"),
    [
        (1, 1, [(), (1,), (1, 1)], [(1, 1, 1), (2,)]),
        (1, 3, [(3,), (1, 3)], [(), (3, 1)]),
        (3, 1, [(3,), (3, 1)], [(), (1, 3)]),
        (4, 3, [(4, 3)], [(12,), (3, 4)]),
    ],
)
def test_leading_factors_of_one_are_dropped_and_accepted(count, factor, spellings, wrong):
    s, reference = session(count, accumulation_factor=factor), Reference()
    assert s.init_anchor_arrays()["loss"].shape == spellings[0]
    for leading in spellings:
        anchors = {"loss": np.zeros(leading, np.float32)}
        s.run(ingot.StepIO(batches(*leading), anchors))
        expected = reference.train(**batches(count, factor))["loss"].reshape(leading)
        assert_same(anchors, {"loss": expected}, CLOSE)
    for leading in wrong:
        with pytest.raises(ingot.InvalidArgument, match="input 'x': expected shape"):
            step(s, batches(*leading))
    assert s.steps == count * len(spellings)


def test_a_wrong_shape_is_spelt_out():
    with pytest.raises(ingot.InvalidArgument, match=r"4 batches of 3 micro-batches of \[4, 3\]"):
        step(session(4, accumulation_factor=3), batches(12))


def test_a_flow_needs_no_anchors():
    s, reference, inputs = session(2, []), Reference(), batches(2, 1)
    assert step(s, inputs) == {}
    s.run(ingot.StepIO(inputs, {}), program="forward")
    reference.train(**inputs)
    assert_same(s.read_weights(), reference.weights, CLOSE)


def test_rows_may_be_free_and_a_wrong_anchor_changes_nothing():
    s, reference = session(2, ["y"], model(rows="rows"), accumulation_factor=2), Reference()
    for rows in (1, 7):
        inputs, anchors = batches(2, 2, rows=rows), {"y": np.zeros((2, 2, rows, 2), np.float32)}
        with pytest.raises(ingot.InvalidArgument, match=rf"'y': expected shape \[2, 2, {rows}, 2"):
            s.run(ingot.StepIO(inputs, {"y": np.zeros((2, 2, 3, 2), np.float32)}))
        s.run(ingot.StepIO(inputs, anchors))
        assert_same(anchors, {"y": reference.train(**inputs)["y"]}, CLOSE)


class MicroBatches(Loader):
    """Lends each micro-batch in turn, and a buffer of each anchor's shape."""

    def __init__(self, inputs):
        super().__init__({k: v.reshape(-1, *v.shape[2:]) for k, v in inputs.items()}, ())

    def output(self, name):
        shape = {"loss": (), "y": (4, 2), "hidden": (4, 5), "x": (4, 3)}[name]
        self.buffer = np.zeros(shape, np.float32)
        return super().output(name)


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("way", ["in turn", "prefetch", "declining"])
def test_callbacks_trade_micro_batches_and_give_what_arrays_do(factor, way):
    by_arrays, s = (session(4, ANCHORS, accumulation_factor=factor) for _ in range(2))
    inputs = batches(4, factor)
    for program in ("train", "forward"):
        loader = MicroBatches(inputs)

        def lend(name, prefetch, loader=loader):
            if way == "declining" and prefetch and name == "x" and loader.taken[name] % 2 == 0:
                return None
            return loader.input(name, prefetch)

        s.run(loader.io(way != "in turn", input=lend), program=program)
        expected = by_arrays.init_anchor_arrays()
        by_arrays.run(ingot.StepIO(inputs, expected), program=program)
        got = {k: np.reshape(v, expected[k].shape) for k, v in loader.results.items()}
        assert_same(got, expected)
        assert loader.taken == {"x": 4 * factor, "target": 4 * factor}
        assert not loader.loans
    assert_same(s.read_weights(), by_arrays.read_weights())


@pytest.mark.parametrize("prefetch", [False, True])
def test_a_callback_may_count_steps_and_set_the_learning_rate(prefetch):
    s, reference, inputs = session(4, accumulation_factor=3), Reference(), batches(4, 3)

    def schedule(_):
        s.set_learning_rate(0.1 / (1 + s.steps))
        with pytest.raises(ingot.Error, match="already in use"):
            s.read_weights()

    s.run(MicroBatches(inputs).io(prefetch, output_complete=schedule))
    for batch in range(4):
        reference.lr = 0.1 / (1 + batch)
        reference.update(inputs["x"][batch], inputs["target"][batch])
    assert_same(s.read_weights(), reference.weights, CLOSE)


@pytest.mark.parametrize("prefetch", [False, True])
def test_a_loader_that_fails_within_a_batch_leaves_the_batches_before(prefetch):
    s, reference, inputs = session(4, accumulation_factor=3), Reference(), batches(4, 3)
    loader = MicroBatches(inputs)
    loader.inputs["x"] = loader.inputs["x"][:7]
    with pytest.raises(IndexError):
        s.run(loader.io(prefetch))
    reference.train(inputs["x"][:2], inputs["target"][:2])
    assert (s.steps, len(loader.results["loss"]), loader.loans) == (2, 6, {})
    assert_same(s.read_weights(), reference.weights, CLOSE)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_raises_before_its_update(poison):
    optimizer = ingot.Adam(0.01)
    s, reference = session(4, optimizer=optimizer, accumulation_factor=3), Reference(optimizer)
    inputs, spoilt = batches(4, 3), batches(4, 3)
    spoilt["target"][2, 1, 0, 0] = poison
    with pytest.raises(ingot.InvalidArgument, match=r"^batch 3: the gradient of '\w+' is not fin"):
        step(s, spoilt)
    assert s.steps == 2
    # What follows shows that the optimiser's state was spared too.
    step(s, inputs)
    reference.train(inputs["x"][:2], inputs["target"][:2])
    reference.train(**inputs)
    assert_same(s.read_weights(), reference.weights, CLOSE)


def test_a_failure_names_its_batch_and_micro_batch():
    b = ingot.Builder()
    logits = b.op("Mul", b.input("x", np.float32, [3]), b.weight("w", np.ones(3, np.float32)))
    b.cross_entropy_loss(logits, b.input("label", np.int64, []), name="loss")
    s = session(2, source=b.model(), accumulation_factor=3)
    inputs = {"x": np.ones((2, 3, 3), np.float32), "label": np.array([[0, 1, 2], [0, 1, 3]])}
    for program in ("train", "forward"):
        with pytest.raises(ingot.InvalidArgument, match=r"^batch 2: micro-batch 3: "):
            s.run(ingot.StepIO(inputs, s.init_anchor_arrays()), program=program)
        assert s.steps == 1


@pytest.mark.parametrize("pipelining", [False, True])
def test_ctrl_c_keeps_the_last_whole_update(pipelining):
    # With no inputs a step can be endless. Each update takes 1 from every weight.
    b = ingot.Builder()
    first, second = (b.weight(name, np.zeros(8)) for name in ("first", "second"))
    with b.stage(0):
        negated = b.op("Neg", first)
    with b.stage(1):
        b.op("ReduceSum", b.op("Sub", second, negated), keepdims=0, name="loss")
    optimizer = ingot.SGD(0.25)
    s = session(
        2**40, [], b.model(), optimizer=optimizer, accumulation_factor=4, pipelining=pipelining
    )
    s.prepare()
    stop = threading.Event()

    def interrupt_once_under_way():
        while not stop.wait(0.01):
            if s.steps > 0:
                return os.kill(os.getpid(), signal.SIGINT)
        return None

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_under_way).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            step(s, {})
    finally:
        stop.set()
        signal.signal(signal.SIGINT, previous)
    assert_same(s.read_weights(), dict.fromkeys(("first", "second"), np.full(8, -s.steps)))


def test_weights_are_read_as_copies_and_written_in_any_subset():
    s, new = session(), first_weights(seed=5)
    s.read_weights()["w0"][...] = 0
    s.write_weights({"w1": np.asfortranarray(new["w1"])})
    expected = first_weights() | {"w1": new["w1"]}
    assert_same(s.read_weights(), expected)
    loss = Reference(weights=expected).train(**batches(1, 1))["loss"][0, 0]
    assert_same(step(s, batches()), {"loss": loss}, CLOSE)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("w1", np.zeros((5, 2)), "'w1': expected dtype float32, got float64"),
        ("w1", np.zeros((2, 5), np.float32), r"expected shape \[5, 2\], got \[2, 5\]"),
        ("w0", np.zeros((3, 5), np.float32), "'w0' is frozen.*`trainable`"),
        ("w11", np.zeros((5, 2), np.float32), "no weight 'w11'.*'w1'"),
    ],
)
def test_one_bad_weight_stops_all_from_being_written(name, value, message):
    s = session(trainable={"w1", "bias"})
    before = s.read_weights()
    with pytest.raises(ingot.InvalidArgument, match=message):
        s.write_weights({"bias": np.zeros(2, np.float32), name: value})
    assert sorted(before) == ["bias", "w1"]
    assert_same(s.read_weights(), before)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loss": None}, "loss: expected the name"),
        ({"loss": ""}, "loss: expected the name"),
        ({"optimizer": "adam"}, "optimizer: expected an ingot.SGD"),
        ({"max_grad_norm": 0}, "max_grad_norm: expected a finite, positive number, got 0"),
        ({"max_grad_norm": "1"}, "max_grad_norm: expected a number"),
        ({"accumulation_factor": 0}, "accumulation_factor: expected a number from 1"),
        ({"accumulation_factor": 2**32}, "accumulation_factor: expected a number from 1"),
        ({"accumulation_factor": 1.5}, "accumulation_factor: expected an integer"),
        ({"accumulation_reduction": "avg"}, "expected 'sum' or 'mean', got 'avg'"),
        ({"recompute": True}, "expected 'none', 'standard' or 'pipeline', got True"),
        ({"pipelining": "no"}, "pipelining: expected True or False"),
        ({"pipelining": True, "stages": 0}, "stages: expected a number from 1"),
        ({"stages": 2, "recompute": "Standard"}, "stages: nothing would use them"),
        ({"trainable": "w0"}, "trainable: expected a list of names"),
        ({"trainable": [0]}, "trainable: expected only names"),
        ({"trainable": []}, "trainable: expected at least one"),
        ({"seed": -1}, "seed: expected an integer from 0"),
        ({"seed": 2**64}, "seed: expected an integer from 0"),
    ],
)
def test_a_bad_option_is_refused_at_once(keywords, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        session(**keywords)


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        (ingot.SGD, {"lr": -0.1}),
        (ingot.SGD, {"lr": "0.1"}),
        (ingot.SGD, {"lr": 10**400}),
        (ingot.SGD, {"momentum": 1}),
        (ingot.SGD, {"weight_decay": np.inf}),
        (ingot.Adam, {"lr": np.nan}),
        (ingot.Adam, {"betas": 0.9}),
        (ingot.Adam, {"betas": (0.9, 1.0)}),
        (ingot.AdamW, {"betas": (-0.1, 0.9)}),
        (ingot.AdamW, {"eps": 0}),
    ],
)
def test_a_bad_optimizer_is_refused_at_once(kind, keywords):
    with pytest.raises(ingot.InvalidArgument, match=rf"^{next(iter(keywords))}(\[\d\])?: expected"):
        kind(**keywords)


def test_a_bad_learning_rate_or_program_changes_nothing():
    s = session()
    with pytest.raises(ingot.InvalidArgument, match="learning rate: expected a finite number"):
        s.set_learning_rate(-1)
    with pytest.raises(ingot.InvalidArgument, match="expected 'train' or 'forward', got 'eval'"):
        s.run(ingot.StepIO({}, {}), program="eval")
    assert (s.steps, s.learning_rate) == (0, 0.1)


def test_the_profile_counts_the_kernels_of_every_program(tmp_path):
    s = session(4, accumulation_factor=3, pipelining=True, profile_dir=tmp_path)
    io = ingot.StepIO(batches(4, 3), s.init_anchor_arrays())
    for program in ("train", "train", "forward"):
        s.run(io, program=program)

    profile = json.loads((tmp_path / "training/profile.json").read_text())
    times = profile.pop("times")
    assert profile == s.report()
    programs = {"main": times, **times["programs"]}
    calls = {name: {k["calls"] for k in program["kernels"]} for name, program in programs.items()}
    passes = dict.fromkeys(("forward0", "backward1", "backward0"), {24})  # noqa: RUF024
    assert calls == {"main": {12}, "update": {8}, **passes}
