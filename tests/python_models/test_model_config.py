import json

import numpy as np
import onnx.parser
import pytest
from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2

import ingot
from ingot import DynamicBatcher, ModelConfig, ModelWarmup, QueuePolicy, TensorSpec, WarmupInput
from ingot._model_config import config_json

X = TensorSpec("x", np.float32, (-1, 4))


def echo(requests):
    return [dict(request) for request in requests]


@pytest.fixture(scope="module")
def server():
    with ingot.Server(http_port=0, allow_grpc=False, allow_metrics=False) as server:
        yield server


def test_every_field_is_one_of_tritons():
    policy = QueuePolicy(ingot.TimeoutAction.DELAY, 7, True, 9)
    config = ModelConfig(
        max_batch_size=np.int64(8),
        batcher=DynamicBatcher(1e3, np.array([2, 4]), False, 2, 1, policy, {2: QueuePolicy()}),
        decoupled=True,
        model_warmup=[ModelWarmup("w", 2, {"x": WarmupInput(np.float32, (4,), True)}, 3)],
    )
    text = TensorSpec('say "é"', bytes, ("rows", "words", 2), optional=True)
    parsed = json_format.Parse(
        config_json("m", config, [X, text], [X], 3), model_config_pb2.ModelConfig()
    )
    x = {"name": "x", "data_type": "TYPE_FP32", "dims": [4]}
    assert parsed == model_config_pb2.ModelConfig(
        name="m",
        backend="python",
        max_batch_size=8,
        input=[
            x,
            {"name": text.name, "data_type": "TYPE_STRING", "dims": [-1, 2], "optional": True},
        ],
        output=[x],
        instance_group=[{"kind": "KIND_CPU", "count": 3}],
        dynamic_batching={
            "max_queue_delay_microseconds": 1000,
            "preferred_batch_size": [2, 4],
            "priority_levels": 2,
            "default_priority_level": 1,
            "default_queue_policy": {
                "timeout_action": "DELAY",
                "default_timeout_microseconds": 7,
                "allow_timeout_override": True,
                "max_queue_size": 9,
            },
            "priority_queue_policy": {2: {}},
        },
        model_transaction_policy={"decoupled": True},
        model_warmup=[
            {
                "name": "w",
                "batch_size": 2,
                "count": 3,
                "inputs": {"x": {"data_type": "TYPE_FP32", "dims": [4], "zero_data": True}},
            }
        ],
    )


@pytest.mark.parametrize(
    ("config", "size", "joins", "dims"),
    [
        (ModelConfig(), 4, True, [4]),
        (ModelConfig(batcher=None), 4, False, [4]),
        (ModelConfig(batching=False), 0, False, [-1, 4]),
    ],
)
def test_batching(config, size, joins, dims):
    result = json.loads(config_json("m", config, [X], [X], 1))
    assert (result["max_batch_size"], "dynamic_batching" in result) == (size, joins)
    assert result["input"][0]["dims"] == dims


def batcher(**fields):
    return ModelConfig(batcher=DynamicBatcher(**fields))


def warming(batch_size=1, **source):
    sample = ModelWarmup("w", batch_size, {"x": WarmupInput(np.float32, (4,), **source)})
    return ModelConfig(model_warmup=[sample])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (ModelConfig(max_batch_size=0), "max_batch_size is 0"),
        (ModelConfig(max_batch_size=2.5), "max_batch_size is 2.5"),
        (ModelConfig(max_batch_size="8"), "max_batch_size is '8'"),
        (ModelConfig(batcher={}), "batcher is {}: expected a DynamicBatcher"),
        (ModelConfig(response_cache=True, decoupled=True), "both response_cache and decoupled"),
        (batcher(max_queue_delay_microseconds=-1), "microseconds is -1"),
        (batcher(max_queue_delay_microseconds=float("nan")), "microseconds is nan"),
        (batcher(preferred_batch_size=[2, 5]), r"size\[1\] is 5: expected an integer from 1 to 4"),
        (batcher(preferred_batch_size=2), "expected a list"),
        (batcher(default_priority_level=1), "needs priority_levels"),
        (batcher(priority_levels=2), "default_priority_level is 0"),
        (
            batcher(
                priority_levels=2,
                default_priority_level=1,
                priority_queue_policy={3: QueuePolicy()},
            ),
            "level that is 3",
        ),
        (batcher(default_queue_policy=QueuePolicy("DELAY")), "expected a TimeoutAction"),
        (warming(), "exactly one of"),
        (warming(5, zero_data=True), "batch_size is 5"),
        (warming(input_data_file="absent.npy"), "'x' cannot come from .*absent.npy"),
        (warming(input_data_file=__file__), "'x' cannot come from .*magic string"),
    ],
)
def test_a_wrong_configuration_fails_the_bind(config, message):
    with pytest.raises(ingot.InvalidArgument, match=f"model 'm': .*{message}"):
        ingot.Server().bind("m", echo, inputs=[X], outputs=[X], config=config)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([TensorSpec("y", np.float32, (4,))], r"Write \(-1, 4\), or .*batching=False"),
        ([TensorSpec("y", np.float32, ())], r"Write \(-1,\)"),
        ([TensorSpec("y", np.float32, (-1, 0))], "axis 1, unless it is -1, is 0"),
        ([TensorSpec("y", np.complex64, (-1, 1))], "dtype complex64"),
        ([TensorSpec("y", np.float32, (-1, 1), optional=True)], "only an input"),
        ([TensorSpec("y", np.float32, (-1, 1))] * 2, "listed twice"),
    ],
)
def test_wrong_tensors_fail_the_bind(outputs, message):
    with pytest.raises(ingot.InvalidArgument, match=f"model 'm': output 'y'.*{message}"):
        ingot.Server().bind("m", echo, inputs=[X], outputs=outputs)


@pytest.mark.parametrize("field", [{"max_batch_size": 9}, {"batcher": DynamicBatcher(5)}])
def test_a_field_without_effect_is_warned_of(field):
    config = ModelConfig(batching=False, **field)
    with pytest.warns(UserWarning, match=f"{next(iter(field))} has no effect") as caught:
        ingot.Server().bind("m", echo, inputs=[X], outputs=[X], config=config)
    assert caught[0].filename == __file__


def test_a_later_change_does_not_reach_the_model():
    config = batcher(preferred_batch_size=[2])
    ingot.Server().bind("m", echo, inputs=[X], outputs=[X], config=config)
    config.batcher.preferred_batch_size.append(3)
    assert ingot.model_of(echo).config == batcher(preferred_batch_size=[2])


@pytest.mark.parametrize(("batching", "shape", "value"), [(True, (-1,), [1, 2]), (False, (), 3)])
def test_scalars_keep_their_shape(server, batching, shape, value):
    specs, name = [TensorSpec("x", np.int64, shape)], f"scalar{len(shape)}"
    server.bind(name, echo, inputs=specs, outputs=specs, config=ModelConfig(batching), strict=True)
    assert server.infer(name, {"x": np.array(value)})["x"].tolist() == value


def test_warm_up(tmp_path):
    np.save(tmp_path / "batch.npy", np.array([[1, 2], [3, 4]]))
    np.save(tmp_path / "row.npy", np.array(["é"]))
    given = {
        "zero": WarmupInput(np.int8, (2,), zero_data=True),
        "ids": WarmupInput(np.int64, (500,), random_data=True),
        "floats": WarmupInput(np.float16, (500,), random_data=True),
        "words": WarmupInput(bytes, (1, 2), random_data=True),
        "batch": WarmupInput(np.float32, (2,), input_data_file=tmp_path / "batch.npy"),
        "row": WarmupInput(object, (1,), input_data_file=str(tmp_path / "row.npy")),
    }
    seen = []

    @ingot.batch
    def record(**inputs):
        seen.append(inputs)
        return [inputs["zero"]]

    specs = [TensorSpec(name, one.dtype, (-1, *one.shape)) for name, one in given.items()]
    server = ingot.Server(http_port=0, allow_grpc=False, allow_metrics=False)
    config = ModelConfig(model_warmup=[ModelWarmup("w", 3, given, count=2)])
    server.bind("m", [record, record], inputs=specs, outputs=specs[:1], config=config)
    (tmp_path / "batch.npy").unlink()
    for starts in (1, 2):
        with server:
            assert len(seen) == 4 * starts
    last = seen[-1]
    assert last["zero"].tolist() == [[0, 0]] * 3
    assert 0 <= last["ids"].min() < last["ids"].max() < 100
    assert 0 <= last["floats"].min() < last["floats"].max() <= 1
    assert all(word.isalpha() for word in last["words"].flat)
    assert last["batch"].tolist() == [[1, 2]] * 3
    assert last["row"].tolist() == [["é".encode()]] * 3


def test_a_compiled_model_takes_the_same_configuration(server):
    text = """
        <ir_version: 10, opset_import: ["": 21]>
        g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }
    """
    model = onnx.parser.parse_model(text)
    server.add("small", model, config=warming(4, random_data=True))
    server.add("whole", model, config=ModelConfig(batching=False))
    rows = {"x": np.ones((5, 4), np.float32)}
    with pytest.raises(ingot.InvalidArgument, match="4"):
        server.infer("small", rows)
    assert server.infer("whole", rows)["y"].sum() == -20
    assert [server.model_config(name)["max_batch_size"] for name in ("small", "whole")] == [4, 0]
