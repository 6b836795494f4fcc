"""Pipelining and recomputation change the schedule and the memory, and not the result."""

import itertools

import numpy as np
import pytest

import ingot
from programs import parse_model

BATCHES, FACTOR, ROWS, WIDTH = 2, 5, 6, 24


def weight(b, name, *shape):
    random = np.random.default_rng(list(name.encode()))
    return b.weight(name, (random.normal(size=shape) / shape[0] ** 0.5).astype(np.float32))


def deep_network(layers=6, stage_of=None, rows="rows"):
    """Residual layers with dropout and batch normalisation. The first and last share a weight."""
    b = ingot.Builder()
    x = b.input("x", np.float32, [rows, WIDTH])
    target = b.input("target", np.float32, [rows, WIDTH])
    tied = weight(b, "tied", WIDTH, WIDTH)
    ratio = b.weight("ratio", np.float32(0.2))

    def layer(h, i):
        matrix = tied if i in (0, layers - 1) else weight(b, f"w{i}", WIDTH, WIDTH)
        parameters = [weight(b, f"{name}{i}", WIDTH) for name in ("scale", "bias", "mean")]
        variance = b.weight(f"variance{i}", np.ones(WIDTH, np.float32))
        y = b.op("BatchNormalization", b.op("MatMul", h, matrix), *parameters, variance)
        return b.op("Add", h, b.op("Dropout", b.op("Tanh", y), ratio), name=f"h{i}")

    h = x
    for i in range(layers):
        if stage_of is None:
            h = layer(h, i)
        else:
            with b.stage(stage_of(i)):
                h = layer(h, i)
    b.mse_loss(b.op("Add", h, x), target, name="loss")
    return b.model()


def session_for(model, anchors=("loss",), **options):
    options = {"optimizer": ingot.SGD(0.05, momentum=0.5), "accumulation_factor": FACTOR} | options
    flow = ingot.DataFlow(BATCHES, list(anchors))
    return ingot.TrainingSession(model, flow, loss="loss", **options)


def outcome(session, inputs=None):
    if inputs is None:
        x, target = np.random.default_rng(0).normal(size=(2, BATCHES, FACTOR, ROWS, WIDTH))
        inputs = {"x": x.astype(np.float32), "target": target.astype(np.float32)}
    anchors = {"loss": np.zeros((BATCHES, FACTOR), np.float32)}
    session.run(ingot.StepIO(inputs, anchors))
    return anchors | session.read_weights()


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def plain():
    return outcome(session_for(deep_network()))


@pytest.mark.parametrize(
    ("stage_of", "options", "stages"),
    [
        (None, {"recompute": "standard"}, 1),
        (None, {"recompute": "pipeline"}, 1),
        (None, {"pipelining": True}, 2),
        (None, {"pipelining": True, "stages": 3, "recompute": "standard"}, 3),
        (lambda i: i, {"pipelining": True, "recompute": "pipeline"}, 6),
        (lambda i: 10 * (i // 2), {"pipelining": True, "threads": 1}, 3),
        (lambda i: i // 2, {}, 1),
    ],
)
def test_the_schedule_does_not_change_the_result(plain, stage_of, options, stages):
    session = session_for(deep_network(stage_of=stage_of), **options)
    assert_same(outcome(session), plain)
    assert session.report()["training"]["stages"] == stages


def work_of(program):
    return sum(int(kernel["operations"]) for kernel in program["kernels"])


def plain_network(widths, rows=64):
    b = ingot.Builder()
    h = b.input("x", np.float32, [rows, widths[0]])
    for i, shape in enumerate(itertools.pairwise(widths)):
        h = b.op("Tanh", b.op("MatMul", h, weight(b, f"w{i}", *shape)))
    b.mse_loss(h, name="loss")
    return b.model()


def test_the_automatic_split_balances_work_and_not_layers():
    model = plain_network([64] + [256] * 4 + [64] * 12)
    programs = session_for(model, pipelining=True).report()["programs"]
    first = work_of(programs["forward0"]) + work_of(programs["backward0"])
    assert 0.6 < first / work_of(programs["backward1"]) < 1.6


def test_standard_recomputation_halves_a_deep_models_activations():
    def arena(recompute):
        report = session_for(plain_network([32] * 37, 512), recompute=recompute).report()
        return int(report["programs"]["backward0"]["memory"]["arena_bytes"])

    assert arena("standard") <= arena("none") / 2


def test_pipeline_recomputation_stashes_only_what_passes_between_stages():
    def stashed(recompute):
        session = session_for(plain_network([32] * 13), pipelining=True, recompute=recompute)
        return int(session.report()["training"]["stash_bytes"]) / (64 * 32 * 4)

    assert stashed("pipeline") == 2  # An activation, and its gradient.
    assert stashed("none") > 5


@pytest.mark.parametrize("recompute", ["none", "standard", "pipeline"])
def test_a_size_that_depends_on_data_reaches_every_stage(recompute):
    def model():
        b = ingot.Builder()
        x = b.input("x", np.float32, [ROWS, WIDTH])
        keep = b.input("keep", np.bool_, [ROWS])
        with b.stage(0):
            h = b.op("MatMul", b.op("Compress", x, keep, axis=0), weight(b, "a", WIDTH, WIDTH))
        with b.stage(1):
            h = b.op("MatMul", b.op("Tanh", h), weight(b, "b", WIDTH, WIDTH))
        with b.stage(2):
            b.mse_loss(b.op("Tanh", h), name="loss")
        return b.model()

    random = np.random.default_rng(0)
    keep = random.random((BATCHES, FACTOR, ROWS)) < 0.5
    keep[..., 0] = True
    inputs = {"x": random.random((BATCHES, FACTOR, ROWS, WIDTH), np.float32), "keep": keep}
    pipelined = session_for(model(), pipelining=True, recompute=recompute)
    assert_same(outcome(pipelined, inputs), outcome(session_for(model()), inputs))


def test_a_model_that_marks_its_stages_takes_no_count():
    with pytest.raises(ingot.InvalidArgument, match="stages: the model marks its own"):
        session_for(deep_network(stage_of=lambda i: i), pipelining=True, stages=2).prepare()


def test_a_model_too_small_to_cut_has_one_stage():
    model = parse_model("""(float[3] x) => (float loss) <float[3] w = {1, 2, 3}> {
        loss = Einsum<equation = "i,i->">(x, w)
    }""")
    session = session_for(model, pipelining=True, stages=256)
    assert session.report()["training"]["stages"] == 1
