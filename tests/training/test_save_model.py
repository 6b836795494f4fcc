"""`save_model`, against ONNX's checker and ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ingot
from programs import parse_model
from training.training_cases import Reference, assert_same, batches, model, session, step


def served(path, inputs):
    """Also holds the file to ONNX's rules, and to having only these inputs."""
    onnx.checker.check_model(path, full_check=True)
    runtime = onnxruntime.InferenceSession(path)
    assert [entry.name for entry in runtime.get_inputs()] == list(inputs)
    names = [entry.name for entry in runtime.get_outputs()]
    return dict(zip(names, runtime.run(None, inputs), strict=True))


def forward(s, inputs):
    anchors = s.init_anchor_arrays()
    s.run(ingot.StepIO(inputs, anchors), program="forward")
    return anchors


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_saved_model_has_the_live_weights_and_no_loss(tmp_path):
    s, path = session(source=model(rows="rows"), dims={"rows": 4}), tmp_path / "new/tuned.onnx"
    step(s, batches())
    s.save_model(path)

    saved = onnx.load(path).graph
    assert [node.op_type for node in saved.node] == ["MatMul", "Tanh", "MatMul", "Add"]
    assert_same({w.name: numpy_helper.to_array(w) for w in saved.initializer}, s.read_weights())
    inputs = batches(rows=7)
    expected = Reference(weights=s.read_weights()).forward(**inputs)
    x = {"x": inputs["x"]}
    assert_same(served(path, x), {"y": expected["y"]}, 1e-5)
    assert_same(ingot.compile(path).run(x), {"y": expected["y"]}, 1e-5)

    s.save_model(path, outputs=["hidden"])
    assert [weight.name for weight in onnx.load(path).graph.initializer] == ["w0"]
    assert_same(served(path, x), {"hidden": expected["hidden"]}, 1e-5)
    s.save_model(path, outputs=("loss", "hidden"))
    assert list(served(path, inputs)) == ["loss", "hidden"]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["hiden"], "no tensor 'hiden'.*'hidden'"),
        (["y", "y"], "'y' is given twice"),
        ([], "at least one"),
        ("y", "a list of names"),
    ],
)
def test_bad_outputs_leave_the_old_file(tmp_path, outputs, message):
    (tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(ingot.InvalidArgument, match=message):
        session().save_model(tmp_path / "m.onnx", outputs=outputs)
    assert contents(tmp_path) == {"m.onnx": b"old"}


IN_TRAINING_MODE = """(float[n, 3] x, bool training) => ({outputs})
<float[3] scale = {{1, 2, 3}}, float[3] bias = {{0, 1, 0}}, float[3] mean = {{0, 0, 0}},
 float[3] variance = {{1, 1, 1}}, float ratio = {{0.3}}, bool on = {{1}}>
{{
    h, next_mean, unused = BatchNormalization<training_mode = 1>(x, scale, bias, mean, variance)
    dropped, mask = Dropout(h, ratio, training)
    noise = If(on) <
        then_branch = yes () => (float[n, 3] a) {{ a = Dropout(x, ratio, on) }},
        else_branch = no () => (float[n, 3] b) {{ b = Identity(x) }}>
    y = Add(dropped, noise)
    square = Mul(y, y)
    loss = ReduceMean<keepdims = 0>(square)
}}"""


def test_normalization_and_dropout_are_saved_in_inference_mode(tmp_path):
    source = parse_model(IN_TRAINING_MODE.format(outputs="float[n, 3] y, float[3] next_mean"))
    s = session(1, ["y"], source, dims={"n": 16})
    x = np.random.default_rng(0).normal(3, 2, (16, 3)).astype(np.float32)
    inputs = {"x": x, "training": np.array(True)}
    step(s, inputs)
    s.save_model(tmp_path / "m.onnx")

    w = s.read_weights()
    assert w["mean"].all()
    y = (x - w["mean"]) / np.sqrt(w["variance"] + 1e-5) * w["scale"] + w["bias"] + x
    assert_same(forward(s, inputs), {"y": y}, 1e-5)
    assert_same(served(tmp_path / "m.onnx", {"x": x}), {"y": y, "next_mean": w["mean"]}, 1e-5)


def test_a_model_with_no_other_output_keeps_its_loss_and_says_so(tmp_path, caplog):
    source = onnx.load_from_string(model())
    del source.graph.output[0]
    s = session(source=source)
    s.save_model(tmp_path / "m.onnx")
    assert "no output but its loss" in caplog.text
    assert_same(served(tmp_path / "m.onnx", batches()), forward(s, batches()), 1e-5)


def test_sparse_and_packed_weights_are_saved(tmp_path):
    source = parse_model(
        """(float[3] x) => (float[3] y, float loss) {
            scale = Constant<value = float {0.5}>()
            offset = DequantizeLinear(packed, scale)
            product = Mul(x, w)
            y = Add(product, offset)
            loss = ReduceSum<keepdims = 0>(y)
        }""",
        opset=21,
    )
    source.ir_version = 10
    packed = helper.make_tensor("packed", onnx.TensorProto.INT4, [3], b"\x42\x0e", raw=True)
    source.graph.initializer.append(packed)
    values = numpy_helper.from_array(np.float32([2]), "w")
    positions = numpy_helper.from_array(np.int64([1]))
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [3]))
    onnx.save(source, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)

    s, x = session(source=tmp_path / "m.onnx"), {"x": np.ones(3, np.float32)}
    step(s, x)
    s.save_model(tmp_path / "saved/m.onnx")
    assert_same(served(tmp_path / "saved/m.onnx", x), {"y": [0.9, 3.9, -1.1]}, 1e-6)


@pytest.fixture
def external(tmp_path):
    """A session whose model is m.onnx, with its weights, a frozen one too, in m.onnx.data."""
    path = tmp_path / "m.onnx"
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "m.onnx.data"}
    onnx.save(onnx.load_from_string(model()), path, **options)
    s = session(1, ["y"], path, trainable=["w1"])
    step(s, batches())
    return s


def test_saving_beside_or_over_the_source_spares_its_data(external, tmp_path):
    before, x = contents(tmp_path), {"x": batches()["x"]}
    for name in ("beside.onnx", "m.onnx", "m.onnx"):
        external.save_model(tmp_path / name)
        assert_same(served(tmp_path / name, x), forward(external, batches()), 1e-5)
        step(external, batches())
    for save in (external.save_model, external.save_checkpoint):
        with pytest.raises(ingot.InvalidArgument, match="keeps its weights there"):
            save(tmp_path / "m.onnx.data")
    after = contents(tmp_path)
    assert sorted(after) == ["beside.onnx", "m.onnx", "m.onnx.data"]
    assert after["m.onnx.data"] == before["m.onnx.data"]

    # The session still knows the loss that m.onnx has lost.
    external.save_model(tmp_path / "loss.onnx", outputs=["loss"])
    assert list(served(tmp_path / "loss.onnx", batches())) == ["loss"]


def test_external_data_that_has_changed_is_not_saved(external, tmp_path):
    data = tmp_path / "m.onnx.data"
    original = data.read_bytes()
    data.write_bytes(bytes(len(original)))
    with pytest.raises(ingot.Error, match=r"m\.onnx\.data' have changed"):
        external.save_model(tmp_path / "tuned.onnx")
    assert not (tmp_path / "tuned.onnx").exists()
    data.write_bytes(original)
    external.save_model(tmp_path / "tuned.onnx")


@pytest.mark.full
def test_a_model_of_over_2_gb_gets_a_file_of_data(tmp_path):
    source = parse_model(
        """(float[512] x, int64 i) => (float[512] y, float[512] row, float loss) {
            y = Mul(x, w)
            row = Gather(table, i)
            loss = ReduceSum<keepdims = 0>(y)
        }"""
    )
    rows, last_row = 2**20 + 1, np.arange(512, dtype=np.float32)
    source.graph.initializer.append(numpy_helper.from_array(np.ones(512, np.float32), "w"))
    table = source.graph.initializer.add(name="table", data_type=1, dims=[rows, 512])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="m.onnx.data")
    onnx.save(source, tmp_path / "m.onnx")
    with (tmp_path / "m.onnx.data").open("wb") as data:
        data.seek((rows - 1) * last_row.nbytes)
        data.write(last_row.tobytes())

    s, path = session(source=tmp_path / "m.onnx"), tmp_path / "m.onnx"
    inputs = {"x": np.ones(512, np.float32), "i": np.array(rows - 1)}
    step(s, inputs)
    s.save_model(path)
    assert len(list(tmp_path.glob("m.onnx.*.data"))) == 1
    assert_same(served(path, inputs), {"y": np.full(512, 0.9), "row": last_row}, 1e-6)

    # What replaces that model takes its data away, and leaves the source's.
    s.save_model(path, outputs=["y"])
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
