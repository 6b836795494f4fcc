"""ONNX models that the compiler refuses, served on ONNX Runtime."""

import json
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from tritonclient.utils import InferenceServerException

import ingot
import serving
from labelled_models import info, model_of, zip_map
from programs import INGOT, call
from triton_clients import Protocol, wait_until, write_model

TEXT = info("text", TensorProto.STRING, ["batch", 1])


def shout():
    """Appends to each string."""
    return model_of(
        [helper.make_node("StringConcat", ["text", "end"], ["loud"])],
        [TEXT],
        [info("loud", TensorProto.STRING, ["batch", 1])],
        end=np.array(["!"], object),
    )


def parse(*more, labels=None):
    """Reads numbers from strings, which fails for one that is none. `more` are nodes' outputs."""
    nodes = [
        helper.make_node("Cast", ["text"], ["number"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["number", "weights"], ["multiples"]),
        helper.make_node("ReduceSum", ["number"], ["total"], keepdims=0),
        helper.make_node("SplitToSequence", ["number"], ["pieces"]),
    ]
    described = {
        "multiples": info("multiples", TensorProto.FLOAT, ["batch", 3]),
        "total": info("total", TensorProto.FLOAT, []),
        "pieces": helper.make_tensor_sequence_value_info("pieces", TensorProto.FLOAT, None),
    }
    if labels:
        node, described["scores"] = zip_map("multiples", "scores", labels)
        nodes.append(node)
    outputs = [described[name] for name in more]
    return model_of(nodes, [TEXT], outputs, weights=np.float32([[1, 3, 2]]))


def texts(*words):
    return np.array(
        [[word if isinstance(word, bytes) else word.encode()] for word in words], object
    )


def tensors(output="multiples", dims=3, data_type="TYPE_FP32"):
    return f"""max_batch_size: 4
        input {{ name: "text" data_type: TYPE_STRING dims: 1 }}
        output {{ name: "{output}" data_type: {data_type} dims: {dims} }}"""


BATCHER = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }"
REFUSED = {
    "sequence": (None, parse("pieces"), "the output 'pieces' is of the type seq(tensor(float))"),
    "wrong_name": (tensors("sum"), parse("multiples"), "has no such output. It has 'multiples'"),
    "wrong_dims": (tensors(dims=5), parse("multiples"), "but the model's is [-1, 3]"),
    "wrong_type": (tensors(data_type="TYPE_FP64"), parse("multiples"), "is TYPE_FP32"),
    "unknown_operator": (
        None,
        model_of([helper.make_node("Teleport", ["text"], ["loud"])], [TEXT], shout().graph.output),
        "Falling back on ONNX Runtime failed",
    ),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fallback")
    write_model(folder, "shout", "response_cache { enable: true }", {1: shout()})
    write_model(folder, "batched", tensors() + BATCHER, {1: parse("multiples", "pieces")})
    write_model(folder, "zipped", None, {1: parse("scores", "total", labels=["z", "é", "a"])})
    for name, (config, model, _) in REFUSED.items():
        write_model(folder, name, config, {1: model})
    return folder


@pytest.fixture(scope="module")
def server(repository):
    loads = [f"--load-model={name}" for name in ("shout", "batched", "zipped")]
    flags = ("--model-control-mode=explicit", "--cache-config=local,size=100000", "--threads=1")
    with serving.serve(repository, *flags, *loads) as running:
        yield running


@pytest.fixture(scope="module")
def reason():
    with pytest.raises(ingot.Error) as raised:
        ingot.compile(shout())
    assert raised.value.code == "unsupported"
    return str(raised.value).rstrip(".")


def config_of(client, protocol, name):
    config = client.get_model_config(name, **protocol.as_json)
    return config.get("config", config)


def test_it_answers_and_says_what_it_is(server, client, protocol, reason):
    result = client.infer("shout", protocol.inputs(text=texts("hé", "")))
    assert result.as_numpy("loud").tolist() == texts("hé!", "!").tolist()
    metadata = client.get_model_metadata("shout", **protocol.as_json)
    assert metadata["platform"] == "onnxruntime_fallback"
    config = config_of(client, protocol, "shout")
    assert reason in config["parameters"]["ingot.fallback"]["string_value"]
    assert "dynamic_batching" not in config
    assert [int(size) for size in config["input"][0]["dims"]] == [-1, 1]
    log = "".join(server.log)
    assert "model 'shout' version 1 falls back on ONNX Runtime" in log
    assert "response_cache has no effect, since the model is not compiled" in log
    assert "responses are cached" not in log


def test_it_can_be_uploaded_and_be_a_step(server, client, protocol, repository):
    step, outer = f"uploaded_{protocol.name}", f"outer_{protocol.name}"
    config = json.dumps({"max_batch_size": 4})
    client.load_model(step, config=config, files={"file:1/model.onnx": shout().SerializeToString()})
    maps = 'input_map { key: "text" value: "text" } output_map { key: "loud" value: "loud" }'
    ensemble = f"""
        platform: "ensemble" response_cache {{ enable: true }}
        ensemble_scheduling {{ step {{ model_name: "{step}" model_version: -1 {maps} }} }}"""
    write_model(repository, outer, tensors("loud", 1, "TYPE_STRING") + ensemble)
    client.load_model(outer)
    assert client.infer(outer, protocol.inputs(text=texts("a"))).as_numpy("loud").item() == b"a!"
    assert "dynamic_batching" not in config_of(client, protocol, step)
    wait_until(lambda: f"since the step '{step}' is not compiled" in "".join(server.log))


def test_a_string_must_be_utf8(client, protocol):
    with pytest.raises(InferenceServerException, match="'text' holds a string that is not UTF-8"):
        client.infer("shout", protocol.inputs(text=texts(b"\xff")))


def test_a_zip_map_is_its_scores_in_the_order_of_its_labels(client, protocol):
    labels = config_of(client, protocol, "zipped")["parameters"]["ingot.labels.scores"]
    assert json.loads(labels["string_value"]) == ["z", "é", "a"]
    result = client.infer("zipped", protocol.inputs(text=texts("1", "10")))
    assert result.as_numpy("scores").tolist() == [[1, 3, 2], [10, 30, 20]]
    assert result.as_numpy("total").tolist() == [11]
    best = [protocol.module.InferRequestedOutput("scores", class_count=1)]
    result = client.infer("zipped", protocol.inputs(text=texts("1")), outputs=best)
    assert result.as_numpy("scores")[0].decode() == "3.000000:1:é"


@pytest.mark.parametrize("words", [["1", "2", "3", "4"], ["1", "two", "3", "4"]])
def test_a_batch_that_was_asked_for_fails_only_the_faulty(server, protocol, words):
    def answer(word):
        with protocol.connect(server) as client:
            try:
                result = client.infer("batched", protocol.inputs(text=texts(word)))
            except InferenceServerException:
                return None
        return result.as_numpy("multiples").tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, words)) == [
            [[int(word) * factor for factor in (1, 3, 2)]] if word.isdigit() else None
            for word in words
        ]


@pytest.mark.parametrize("protocol", [Protocol("http")], ids=["http"])
@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_served_is_named(client, name):
    with pytest.raises(InferenceServerException) as raised:
        client.load_model(name)
    assert REFUSED[name][2] in str(raised.value)
    assert "Traceback" not in str(raised.value)


def test_states_defaults_and_warm_ups(tmp_path):
    line = [info(name, TensorProto.STRING, [1]) for name in ("word", "past", "gap", "line")]
    nodes = [
        helper.make_node("StringConcat", ["past", "gap"], ["spaced"]),
        helper.make_node("StringConcat", ["spaced", "word"], ["line"]),
        helper.make_node("Identity", ["line"], ["kept"]),
    ]
    outputs = [line[3], info("kept", TensorProto.STRING, [1])]
    model = model_of(nodes, line[:3], outputs, gap=np.array([" "], object))
    string = "data_type: TYPE_STRING dims: 1"
    config = f"""
        input {{ name: "word" {string} }}
        input {{ name: "gap" {string} optional: true }}
        output {{ name: "line" {string} }}
        sequence_batching {{ state {{ input_name: "past" output_name: "kept" {string}
            initial_state {{ name: "empty" {string} zero_data: true }} }} }}"""
    write_model(tmp_path, "line", config, {1: model})
    sample = f'inputs {{ key: "text" value {{ {string} zero_data: true }} }}'
    warm_up = f'model_warmup {{ name: "w" batch_size: 2 {sample} }}'
    write_model(tmp_path, "warm", tensors("loud", 1, "TYPE_STRING") + warm_up, {1: shout()})
    with ingot.Server(http_port=0, model_repository=tmp_path) as server:
        first = {"sequence_id": 1, "sequence_start": True}
        server.infer("line", {"word": texts("a")[0]}, parameters=first)
        feed = {"word": texts("b")[0], "gap": texts("-")[0]}
        last = {"sequence_id": 1, "sequence_end": True}
        assert server.infer("line", feed, parameters=last)["line"].tolist() == [b" a-b"]


def test_a_text_classifier_of_scikit_learn():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(TfidfVectorizer(lowercase=False), LogisticRegression(C=100))
    pipeline.fit(["good fine", "bad awful", "so so", "good good"], ["up", "down", "flat", "up"])
    model = to_onnx(pipeline, initial_types=[("text", StringTensorType([None, 1]))])
    reviews = ["awful", "fine and good", "so"]
    with ingot.Server(http_port=0) as server:
        server.add("reviews", model)
        results = server.infer("reviews", {"text": texts(*reviews)})
    assert [label.decode() for label in results["output_label"]] == list(pipeline.predict(reviews))
    expected = pipeline.predict_proba(reviews)
    np.testing.assert_allclose(results["output_probability"], expected, atol=1e-5)


def test_an_added_model_may_have_external_data(tmp_path):
    model = parse("multiples")
    onnx.save(model, path := tmp_path / "parse.onnx", save_as_external_data=True, size_threshold=0)
    with ingot.Server(http_port=0) as server:
        server.add("parse", path)
        assert server.infer("parse", {"text": texts("2")})["multiples"].tolist() == [[2, 6, 4]]


def test_a_file_on_the_command_line(tmp_path, reason):
    onnx.save(shout(), path := tmp_path / "shout.onnx")
    said = call(INGOT, "serve", path, "--dry-run").stdout
    assert said.startswith("shout: not batched") and "falls back on ONNX Runtime" in said
    refused = call(INGOT, "serve", path, "--dry-run", "--allow-fallback=false", status=1).stderr
    assert f"{reason}. --allow-fallback=false forbids" in refused
    for flag in ("--shape=text=2,1", "--option=fuse=false"):
        assert "Leave it out" in call(INGOT, "serve", path, "--dry-run", flag, status=1).stderr


def test_a_file_is_onnx_whatever_its_name(tmp_path):
    onnx.save(shout(), tmp_path / "shout.ort")
    result = call(INGOT, "serve", tmp_path / "shout.ort", "--dry-run")
    assert "falls back on ONNX Runtime" in result.stdout


def test_a_malformed_model_does_not_fall_back(tmp_path):
    numbers = [
        info(name, TensorProto.FLOAT, [size]) for name, size in [("a", 2), ("b", 3), ("c", 3)]
    ]
    add = helper.make_node("Add", ["a", "b"], ["c"])
    write_model(tmp_path, "wrong", None, {1: model_of([add], numbers[:2], numbers[2:])})
    result = call(INGOT, "serve", tmp_path, "--dry-run", status=1)
    assert "wrong: unavailable" in result.stdout
    assert "ONNX Runtime" not in result.stdout + result.stderr


def test_a_missing_package_is_named_with_its_command(tmp_path, reason):
    venv.create(tmp_path / "env", symlinks=True)
    site = tmp_path / f"env/lib/python3.{sys.version_info.minor}/site-packages"
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (site / path.name).symlink_to(path)
    environment = f'value {{ string_value: "{tmp_path}/env" }}'
    config = f'parameters {{ key: "EXECUTION_ENV_PATH" {environment} }}'
    write_model(tmp_path / "models", "shout", config, {1: shout()})
    said = call(INGOT, "serve", tmp_path / "models", "--dry-run", status=1).stdout
    assert reason in said
    assert f"{tmp_path}/env/bin/python -m pip install onnxruntime" in said


def test_an_added_model_outlives_its_file_and_takes_dims(tmp_path):
    onnx.save(parse("scores", "total", labels=[5, -1, 2]), path := tmp_path / "parse.onnx")
    server = ingot.Server(http_port=0)
    server.add("parse", path, dims={"batch": 2})
    path.unlink()
    config = server.model_config("parse")
    assert config["input"][0]["dims"] == [2, 1]
    assert json.loads(config["parameters"]["ingot.labels.scores"]["string_value"]) == [5, -1, 2]
    for _ in range(2):
        with server:
            results = server.infer("parse", {"text": texts("1", "2")})
            assert results["scores"].tolist() == [[1, 3, 2], [2, 6, 4]]
            assert results["total"].tolist() == 3


def test_an_added_model_is_batched_only_by_its_config():
    with ingot.Server(http_port=0) as server:
        server.add("batched", shout(), config=ingot.ModelConfig(max_batch_size=8))
        config = server.model_config("batched")
        assert (config["max_batch_size"], "dynamic_batching" in config) == (8, True)
        assert server.infer("batched", {"text": texts("a")})["loud"].tolist() == [[b"a!"]]
        with pytest.raises(ingot.Error, match="no input .* free dimension named 'rows'"):
            server.add("misnamed", shout(), dims={"rows": 1})
        with pytest.raises(ingot.Error, match="not with the compiler's option 'fuse'"):
            server.add("switched", shout(), options={"fuse": False})
    with pytest.raises(ingot.Error, match="allow_fallback=false forbids"):
        ingot.Server(allow_fallback=False).add("shout", shout())
