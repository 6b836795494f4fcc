"""Configured models, called through tritonclient and compared with ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf import json_format
from onnx import helper
from served_models import MODELS, assert_matches, make_model, reference, rows, save
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, write_model

node = helper.make_node


def tensor(role, name, dims, extra="", data_type="FP32"):
    return f'{role} {{ name: "{name}" data_type: TYPE_{data_type} dims: {dims} {extra} }}\n'


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


SUBTRACT = make_model(
    [node("Sub", ["a", "b"], ["y"]), node("Neg", ["a"], ["unused"]), node("Abs", ["b"], ["z"])],
    {name: ("float32", ["batch", "width"]) for name in "ab"},
    {name: ("float32", ["batch", "width"]) for name in ("y", "unused", "z")},
)
ROW_SUMS = make_model(
    [node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)],
    {"x": ("float32", ["batch", 8])},
    {"y": ("float32", ["batch"])},
    {"axes": np.array([1])},
)
TRANSPOSE = make_model(
    [node("Transpose", ["x"], ["y"], perm=[0, 2, 1])],
    {"x": ("float32", ["batch", "length", 6])},
    {"y": ("float32", ["batch", 6, "length"])},
)
SCALARS = make_model(
    [node("Mul", ["x", "k"], ["scaled"]), node("ReduceSum", ["scaled"], ["y"], keepdims=0)],
    {"x": ("float32", [3]), "k": ("float32", [])},
    {"y": ("float32", [])},
)
DEFAULTS = make_model(
    [node("Mul", ["x", "scale"], ["scaled"]), node("Add", ["scaled", "bias"], ["y"])],
    {name: ("float32", ["batch", 2]) for name in ("x", "scale", "bias")},
    {"y": ("float32", ["batch", 2])},
    {"scale": np.array([[2, 3]], np.float32), "bias": np.array([[10, 20]], np.float32)},
)
RANKLESS = make_model(
    [node("Relu", ["x"], ["y"])], {"x": ("float32", None)}, {"y": ("float32", None)}
)

# For a request of the shape [2, 3, 4], as Triton's documentation defines each kind.
BATCH_INPUTS = {
    "BATCH_ELEMENT_COUNT": [24],
    "BATCH_ACCUMULATED_ELEMENT_COUNT": [24],
    "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO": [0, 24],
    "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE": [0] * 24,
    "BATCH_ITEM_SHAPE": [[3, 4], [3, 4]],
    "BATCH_ITEM_SHAPE_FLATTEN": [3, 4, 3, 4],
}
RAGGED = make_model(
    [node("Neg", ["x"], ["y"]), *(node("Identity", [k], [f"out_{k}"]) for k in BATCH_INPUTS)],
    {"x": ("float32", ["elements"])}
    | {k: ("int32", [None] * np.ndim(v)) for k, v in BATCH_INPUTS.items()},
    {"y": ("float32", ["elements"])}
    | {f"out_{k}": ("int32", [None] * np.ndim(v)) for k, v in BATCH_INPUTS.items()},
)
RAGGED_CONFIG = (
    "max_batch_size: 4 dynamic_batching {}"
    + tensor("input", "x", [-1, 4], "allow_ragged_batch: true")
    + tensor("output", "y", [-1, 4])
    + 'batch_output { target_name: "y" source_input: "x" }'
    + "".join(
        f'batch_input {{ kind: {k} target_name: "{k}" data_type: TYPE_INT32 source_input: "x" }}'
        + tensor(
            "output", f"out_{k}", -1, "" if np.ndim(v) == 2 else "reshape {}", "INT32"
        ).replace("-1", "2" if np.ndim(v) == 2 else "1")
        for k, v in BATCH_INPUTS.items()
    )
)

ACCUMULATE = make_model(
    [node("Add", ["x", "before"], ["after"]), node("Add", ["after", "start"], ["y"])],
    {"before": ("float32", ["batch", 2]), "start": ("float32", ["batch", 1])}
    | {"x": ("float32", ["batch", 2])},
    {name: ("float32", ["batch", 2]) for name in ("after", "y")},
)
ACCUMULATE_CONFIG = (
    tensor("output", "y", 2)
    + """sequence_batching {
  max_sequence_idle_microseconds: 18446744073709551615
  control_input { name: "start" control { fp32_false_true: [0, 0.5] } }
  state {
    input_name: "before" output_name: "after" data_type: TYPE_FP32 dims: 2
    initial_state { data_type: TYPE_FP32 dims: 2 data_file: "first" }
  }
}"""
)

MLP_CONFIG = (
    "max_batch_size: 4\n"
    + tensor("input", "x", 8)
    + tensor("output", "y", 3, 'label_filename: "labels.txt"')
    + """dynamic_batching {
  max_queue_delay_microseconds: 5 priority_levels: 2 default_priority_level: 2
  priority_queue_policy { key: 1 value { timeout_action: DELAY } }
}
response_cache { enable: true }
parameters { key: "note" value { string_value: "a \\"b\\"" } }
model_warmup {
  batch_size: 4 count: 2
  inputs { key: "x" value { data_type: TYPE_FP32 dims: 8 zero_data: true } }
}"""
)
IDENTITY_TENSORS = tensor("input", "INPUT0", -1) + tensor("output", "OUTPUT0", -1)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("configured")

    def add(name, model, *config):
        return write_model(root, name, "\n".join(config) or None, {1: model})

    add("bare", MODELS["mlp"])
    folder = add("mlp", MODELS["mlp"], MLP_CONFIG)
    (folder / "labels.txt").write_bytes("\ufeffcat\r\ndog\r\nbird".encode())
    add(
        "mixing",
        MODELS["center"],
        "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 3600000000 }",
    )
    add("row_sums", ROW_SUMS)
    add(
        "reordered",
        SUBTRACT,
        *(tensor("input", name, [-1, 5]) for name in "ba"),
        *(tensor("output", name, [-1, -1]) for name in "zy"),
    )
    add(
        "reshaped",
        TRANSPOSE,
        "max_batch_size: 4 dynamic_batching {}",
        tensor("input", "x", [-1, 2, 3], "reshape { shape: [-1, 6] }"),
        tensor("output", "y", [3, 2, -1], "reshape { shape: [6, -1] }"),
        'model_warmup { batch_size: 2 inputs { key: "x" value {',
        "data_type: TYPE_FP32 dims: [5, 2, 3] random_data: true } } }",
    )
    add(
        "scalars",
        SCALARS,
        tensor("input", "x", 3),
        tensor("input", "k", 1),
        tensor("output", "y", 1),
    )
    add(
        "defaults",
        DEFAULTS,
        "max_batch_size: 4 dynamic_batching {}",
        tensor("input", "scale", 2, "optional: true"),
        tensor("input", "x", 2),
        tensor("input", "bias", 2, "optional: true"),
        tensor("output", "y", 2),
    )
    add(
        "rankless", RANKLESS, "max_batch_size: 4", tensor("input", "x", 8), tensor("output", "y", 8)
    )
    add("ragged", RAGGED, RAGGED_CONFIG)
    folder = add("accumulate", ACCUMULATE, ACCUMULATE_CONFIG)
    (folder / "initial_state").mkdir()
    (folder / "initial_state" / "first").write_bytes(np.array([100, 200], np.float32).tobytes())
    add(
        "chain",
        None,
        'platform: "ensemble" max_batch_size: 4',
        tensor("input", "image", [2, 4], "reshape { shape: 8 }"),
        tensor("output", "y", 3),
        'ensemble_scheduling { step { model_name: "bare" model_version: -1',
        'input_map { key: "x" value: "image" } output_map { key: "y" value: "y" } } }',
    )

    source = save(
        MODELS["mlp"], add("renamed", None, 'default_model_filename: "a.onnx"') / "1/a.onnx"
    )
    compiled = add("precompiled", None) / "1" / "model.ingot"
    subprocess.run([serving.INGOT, "compile", source, "-o", compiled], check=True)
    parts = add("external", None) / "1" / "model.onnx"
    parts.mkdir()
    onnx.save(onnx.load(source), parts / "model.onnx", save_as_external_data=True, size_threshold=0)
    return root


@pytest.fixture(scope="module")
def server(repository):
    flags = ["--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=1000000"]
    with serving.serve("--model-repository", repository, *flags) as running:
        yield running


@pytest.fixture
def infer(server, protocol):
    with protocol.connect(server) as client:
        yield lambda name, feed, **options: client.infer(name, protocol.inputs(**feed), **options)


@pytest.mark.parametrize("name", ["bare", "renamed", "precompiled", "external"])
def test_a_model_without_a_batch_size_takes_any_number_of_rows(infer, name):
    assert_matches(infer(name, rows(70)), reference(MODELS["mlp"])(rows(70)))


def test_a_configured_batch_size_is_a_limit(infer):
    assert_matches(infer("mlp", rows(4)), {"y": reference(MODELS["mlp"])(rows(4))["y"]})
    with pytest.raises(InferenceServerException, match="4"):
        infer("mlp", rows(5))


def test_rows_that_mix_never_wait_for_others(infer):
    assert_matches(infer("mixing", rows(3)), reference(MODELS["center"])(rows(3)))


def test_tensors_are_matched_by_name_and_outputs_may_be_left_out(infer):
    feed = {"a": floats(3, 5), "b": floats(3, 5) * 7}
    expected = reference(SUBTRACT)(feed)
    del expected["unused"]
    result = infer("reordered", feed)
    assert_matches(result, expected)
    assert result.as_numpy("unused") is None
    with pytest.raises(InferenceServerException, match=r"\[-1, 5\]"):
        infer("reordered", {"a": floats(3, 4), "b": floats(3, 4)})


def test_dims_give_the_compiler_a_shape_that_the_graph_lacks(infer):
    assert_matches(infer("rankless", rows(2)), reference(RANKLESS)(rows(2)))


def test_reshape(infer):
    x = floats(2, 5, 2, 3)
    y = reference(TRANSPOSE)({"x": x.reshape(2, 5, 6)})["y"]
    assert_matches(infer("reshaped", {"x": x}), {"y": y.reshape(2, 3, 2, 5)})


def test_an_ensemble_reshapes_too(infer):
    y = reference(MODELS["mlp"])(rows(3))["y"]
    assert_matches(infer("chain", {"image": rows(3)["x"].reshape(3, 2, 4)}), {"y": y})


def test_completion_gives_a_column_for_one_number_a_row_as_triton_does(infer):
    y = reference(ROW_SUMS)(rows(40))["y"]
    assert_matches(infer("row_sums", rows(40)), {"y": y.reshape(40, 1)})


def test_a_scalar_has_dims_of_one(infer):
    x, k = floats(3), np.array(2, np.float32)
    y = reference(SCALARS)({"x": x, "k": k})["y"]
    assert_matches(infer("scalars", {"x": x, "k": k.reshape(1)}), {"y": y.reshape(1)})


@pytest.mark.parametrize("given", [[], ["scale"], ["bias"], ["scale", "bias"]])
def test_an_optional_input_defaults_to_its_initializer(infer, given):
    feed = {name: floats(3, 2) + i for i, name in enumerate(["x", *given])}
    assert_matches(infer("defaults", feed), reference(DEFAULTS)(feed))


def test_ragged_batches(infer):
    x = floats(2, 3, 4)
    result = infer("ragged", {"x": x})
    np.testing.assert_array_equal(result.as_numpy("y"), -x)
    for kind, values in BATCH_INPUTS.items():
        assert result.as_numpy(f"out_{kind}").ravel().tolist() == np.ravel(values).tolist()


def test_controls_and_state_reach_a_compiled_model(infer):
    feed = {"x": np.array([[1, 2]], np.float32)}
    first = infer("accumulate", feed, sequence_id=1, sequence_start=True)
    last = infer("accumulate", feed, sequence_id=1, sequence_end=True)
    assert first.as_numpy("y").tolist() == [[101.5, 202.5]]
    assert last.as_numpy("y").tolist() == [[102, 204]]


def test_labels(infer, protocol):
    result = infer(
        "mlp", rows(1), outputs=[protocol.module.InferRequestedOutput("y", class_count=3)]
    )
    order = np.argsort(-reference(MODELS["mlp"])(rows(1))["y"][0])
    labels = [text.decode().split(":")[2] for text in result.as_numpy("y")[0]]
    assert labels == [["cat", "dog", "bird"][i] for i in order]


@pytest.mark.parametrize(
    ("name", "platform", "backend", "file"),
    [
        ("bare", "onnxruntime_onnx", "onnxruntime", "model.onnx"),
        ("precompiled", "ingot", "ingot", "model.ingot"),
        ("chain", "ensemble", "", ""),
    ],
)
def test_the_platform_is_tritons(client, name, platform, backend, file):
    config = client.get_model_config(name)
    assert client.get_model_metadata(name)["platform"] == config["platform"] == platform
    assert (config["backend"], config["default_model_filename"]) == (backend, file)


def test_the_configuration_is_in_tritons_json(client):
    config = client.get_model_config("mlp")
    fields = model_config_pb2.ModelConfig.DESCRIPTOR.fields
    assert {field.name for field in fields if not field.has_presence} <= config.keys()
    assert config["input"] == [
        {"name": "x", "data_type": "TYPE_FP32", "format": "FORMAT_NONE", "dims": [8]}
        | dict.fromkeys(["is_shape_tensor", "allow_ragged_batch", "optional"], False)
        | {"is_non_linear_format_io": False}
    ]
    batching = config["dynamic_batching"]
    assert (batching["max_queue_delay_microseconds"], batching["preferred_batch_size"]) == (5, [4])
    assert batching["priority_queue_policy"]["1"]["timeout_action"] == "DELAY"
    assert config["parameters"] == {"note": {"string_value": 'a "b"'}}
    assert config["version_policy"] == {"latest": {"num_versions": 1}}
    assert config["instance_group"][0]["kind"] == "KIND_CPU"
    assert "random_data" not in config["model_warmup"][0]["inputs"]["x"]


@pytest.mark.parametrize("name", ["mlp", "ragged", "accumulate", "chain", "row_sums"])
def test_both_protocols_give_one_configuration(server, client, name):
    parsed = json_format.ParseDict(client.get_model_config(name), model_config_pb2.ModelConfig())
    with tritonclient.grpc.InferenceServerClient(server.grpc_url) as other:
        assert other.get_model_config(name).config == parsed


def test_a_configuration_that_was_read_can_be_changed_and_loaded(server, protocol, client):
    config = client.get_model_config("renamed") | {"max_batch_size": 50}
    with protocol.connect(server) as loader:
        loader.load_model("renamed", config=json.dumps(config))
        assert client.get_model_config("renamed")["max_batch_size"] == 50
        loader.load_model("renamed")
    assert client.get_model_config("renamed")["max_batch_size"] == 32


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"input": [{"dimz": [1]}]}', r"JSON configuration of 'bare'.*dimz.*Did you mean 'dims'"),
        ('{"input": [{"data_type": "FP32"}]}', "Did you mean 'TYPE_FP32'"),
        ('{"maxBatchSize": -1}', "max_batch_size must be 0 or more"),
        ("{", "JSON configuration of 'bare'"),
    ],
)
def test_a_bad_json_configuration_is_explained(client, config, message):
    with pytest.raises(InferenceServerException, match=message):
        client.load_model("bare", config=config)
    assert client.is_model_ready("bare")


def test_warm_up_runs_on_each_instance_and_is_neither_counted_nor_cached(tmp_path):
    samples = """model_warmup {
      batch_size: 2 count: 3
      inputs { key: "INPUT0" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
    }"""
    repository = tmp_path / "models"
    for name, fields in [
        ("cached", "dynamic_batching {} response_cache { enable: true }"),
        ("sequences", "sequence_batching {}"),
    ]:
        # A model's own folder must not change while it loads.
        (tmp_path / name).mkdir()
        folder = f'parameters {{ key: "folder" value {{ string_value: "{tmp_path / name}" }} }}'
        config = ['backend: "gated" max_batch_size: 2', IDENTITY_TENSORS, samples, fields, folder]
        write_model(repository, name, "\n".join(config))
    flags = ["--model-repository", repository, "--cache-config=local,size=1000000"]
    http = Protocol("http")
    with (
        serving.serve(*flags, program=[serving.PROBE_SERVER]) as server,
        http.connect(server) as client,
    ):
        # A line for each execution, with a space between the empty ids of its two requests.
        assert (tmp_path / "cached" / "runs").read_text() == " \n" * 3
        assert (tmp_path / "sequences" / "runs").read_text() == " \n" * 6
        client.infer("cached", http.inputs(INPUT0=np.zeros((1, 1), np.float32)))
        [statistics] = client.get_inference_statistics("cached")["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (1, 1)
    assert statistics["inference_stats"]["cache_hit"]["count"] == 0


def test_a_decoupled_model_warms_up_and_makes_its_ensemble_decoupled(tmp_path):
    tensors = tensor("input", "IN", -1, data_type="STRING") + tensor(
        "output", "OUT", 1, data_type="STRING"
    )
    sample = """model_warmup { batch_size: 1 inputs {
      key: "IN" value { data_type: TYPE_STRING dims: 2 input_data_file: "words" } } }"""
    repeat = 'backend: "repeat" model_transaction_policy { decoupled: true }'
    folder = write_model(tmp_path, "repeat", repeat + tensors + sample)
    (folder / "warmup").mkdir()
    (folder / "warmup" / "words").write_bytes(b"\1\0\0\0a\2\0\0\0bc")
    steps = """platform: "ensemble" ensemble_scheduling { step {
      model_name: "repeat" model_version: 1
      input_map { key: "IN" value: "IN" } output_map { key: "OUT" value: "OUT" } } }"""
    write_model(tmp_path, "chain", steps + tensors)
    with (
        serving.serve("--model-repository", tmp_path, program=[serving.PROBE_SERVER]) as server,
        tritonclient.http.InferenceServerClient(server.url) as client,
    ):
        assert client.get_model_config("chain")["model_transaction_policy"] == {"decoupled": True}


@pytest.mark.parametrize("names", [("unk__1", "unk__2"), (None, None)])
def test_leading_axes_need_not_have_one_name(tmp_path, names):
    inputs = {key: ("float32", [name, 2]) for key, name in zip("ab", names, strict=True)}
    outputs = {"y": ("float32", [None, 2])}
    subtract = make_model([node("Sub", ["a", "b"], ["y"])], inputs, outputs)
    stack = make_model([node("Concat", ["a", "b"], ["y"], axis=0)], inputs, outputs)
    tensors = tensor("input", "a", 2) + tensor("input", "b", 2) + tensor("output", "y", 2)
    pairs = "dynamic_batching { preferred_batch_size: 2 max_queue_delay_microseconds: 30000000 }"
    write_model(tmp_path, "whole", f"max_batch_size: 4 {tensors} {pairs}", {1: subtract})
    write_model(tmp_path, "partial", pairs, {1: subtract})
    write_model(tmp_path, "stack", None, {1: stack})
    http = Protocol("http")
    with serving.serve(tmp_path) as server, http.connect(server, concurrency=2) as client:
        feeds = [{"a": floats(1, 2) * k, "b": floats(1, 2)} for k in (2, 3)]
        for name in ("whole", "partial"):
            calls = [client.async_infer(name, http.inputs(**feed)) for feed in feeds]
            for call, feed in zip(calls, feeds, strict=True):
                assert_matches(call.get_result(), reference(subtract)(feed))
            assert client.get_inference_statistics(name)["model_stats"][0]["execution_count"] == 1
        uneven = {"a": floats(1, 2), "b": floats(3, 2)}
        assert_matches(client.infer("stack", http.inputs(**uneven)), reference(stack)(uneven))
