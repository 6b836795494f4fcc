"""Real architectures from PyTorch's exporters, against the slope of ONNX Runtime's loss."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ingot
from models import zoo
from models.architectures import SMALL_VOCABULARY, architectures

SMALL = architectures(small=True)
USUAL = ["distilgpt2-dynamo", "lstm", "t5-small", "unet"]
NAMES = [name + exporter for name in SMALL for exporter in ("", "-dynamo")]


def with_loss(model):
    add = model.graph.node.append
    add(onnx.helper.make_node("Add", [model.graph.output[0].name] * 2, ["doubled"]))
    add(onnx.helper.make_node("Sin", ["doubled"], ["terms"]))
    add(onnx.helper.make_node("ReduceSum", ["terms"], ["loss"], keepdims=0))
    model.graph.output.append(onnx.helper.make_tensor_value_info("loss", 1, []))
    return model


def loss_with(model, weights, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for each in changed.graph.initializer:
        if each.name in weights:
            each.CopyFrom(onnx.numpy_helper.from_array(weights[each.name], each.name))
    session = onnxruntime.InferenceSession(changed.SerializeToString(), options)
    return float(session.run(["loss"], inputs)[0])


def gradients(model, inputs, **options):
    # A large rate keeps the gradients' digits in the weights.
    optimizer = ingot.SGD(1024)
    flow = ingot.DataFlow(1, [])
    session = ingot.TrainingSession(model, flow, loss="loss", optimizer=optimizer, **options)
    before = session.read_weights()
    session.run(ingot.StepIO(inputs, {}))
    after = session.read_weights()
    names = session.report()["training"]["trainable"]
    return before, {name: (before[name] - after[name]) / 1024 for name in names}


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=pytest.mark.full if n in USUAL else pytest.mark.zoo) for n in NAMES],
)
def test_the_gradient_is_the_slope_on_any_schedule(name):
    model = with_loss(onnx.load(zoo.path(f"small-{name}")))
    architecture = SMALL[name.removesuffix("-dynamo")]
    inputs = architecture.inputs(architecture.sizes[0], vocabulary=SMALL_VOCABULARY)
    weights, found = gradients(model, inputs)

    # Every weight has a like share in the slope, which a wrong gradient would spoil.
    sizes = {key: np.linalg.norm(value) for key, value in found.items()}
    moved = [key for key in found if sizes[key] > 1e-3 * max(sizes.values())]
    direction = {key: found[key] / sizes[key] ** 2 / len(moved) for key in moved}
    step = 3e-3 / np.sqrt(sum(np.square(each).sum() for each in direction.values()))
    ends = [
        loss_with(model, {k: np.float32(weights[k] + by * d) for k, d in direction.items()}, inputs)
        for by in (step, -step)
    ]
    assert (ends[0] - ends[1]) / (2 * step) == pytest.approx(1, abs=0.01)

    _, scheduled = gradients(model, inputs, pipelining=True, stages=3, recompute="standard")
    for key in found:
        assert np.linalg.norm(scheduled[key] - found[key]) <= 1e-4 * max(sizes.values()), key
