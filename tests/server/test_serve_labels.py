"""Compiled models with strings, labels or random numbers, through tritonclient."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from repository_models import TENSORS, chain
from tritonclient.utils import InferenceServerException

import serving
from labelled_models import WORDS, coin, spell, zipped
from triton_clients import write_model

BATCHED = """
    max_batch_size: 4
    input { name: "ids" data_type: TYPE_INT64 dims: -1 }
    output { name: "words" data_type: TYPE_STRING dims: -1 }
    dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 60000000 }"""
LABEL_FILE = 'output { name: "scores" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }'
CACHED = "response_cache { enable: true }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("labels")
    write_model(repository, "spell", None, {1: spell()})
    write_model(repository, "batched", BATCHED, {1: spell()})
    write_model(repository, "texts", None, {1: zipped(["z", "a", "é"])})
    write_model(repository, "integers", None, {1: zipped([7, -1, 0])})
    folder = write_model(repository, "with_file", LABEL_FILE, {1: zipped([7, -1, 0])})
    (folder / "labels.txt").write_text("p\nq\nr\n")
    write_model(repository, "coin", None, {1: coin()})
    write_model(repository, "cached_coin", TENSORS + CACHED, {1: coin()})
    write_model(repository, "seeded", TENSORS + CACHED, {1: coin(seed=1.0)})
    write_model(repository, "inner", chain("coin"))
    write_model(repository, "cached_outer", chain("inner", extra=CACHED))
    flags = ("--model-control-mode=explicit", "--cache-config=local,size=100000")
    with serving.serve(repository, *flags) as running:
        yield running


@pytest.fixture
def client(protocol, server):
    with protocol.connect(server) as connected:
        yield connected


def parameters_of(client, protocol, name):
    config = client.get_model_config(name, **protocol.as_json)
    found = config.get("config", config).get("parameters", {})
    return {key: value["string_value"] for key, value in found.items()}


def test_strings_are_bytes(client, protocol):
    client.load_model("spell")
    assert (
        client.get_model_metadata("spell", **protocol.as_json)["outputs"][0]["datatype"] == "BYTES"
    )
    result = client.infer("spell", protocol.inputs(ids=np.array([[0, 1], [2, 3]])))
    assert result.as_numpy("words").shape == (2, 2)
    assert [word.decode() for word in result.as_numpy("words").flat] == WORDS


def test_each_request_of_a_batch_gets_its_own_strings(server, client, protocol):
    def executions():
        statistics = client.get_inference_statistics("batched", **protocol.as_json)
        return int(statistics["model_stats"][0].get("execution_count", 0))

    def word_at(position):
        with protocol.connect(server) as own:
            result = own.infer("batched", protocol.inputs(ids=np.array([[position]])))
        return result.as_numpy("words").item().decode()

    client.load_model("batched")
    before = executions()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(word_at, range(4))) == WORDS
    assert executions() == before + 1


@pytest.mark.parametrize(
    ("name", "labels", "best"),
    [
        ("texts", ["z", "a", "é"], ["2:é", "0:z"]),
        ("integers", [7, -1, 0], ["2:0", "0:7"]),
        ("with_file", [7, -1, 0], ["2:r", "0:p"]),
    ],
)
def test_a_zip_map_names_the_classes(client, protocol, name, labels, best):
    client.load_model(name)
    assert json.loads(parameters_of(client, protocol, name)["ingot.labels.scores"]) == labels
    wanted = [protocol.module.InferRequestedOutput("scores", class_count=2)]
    result = client.infer(name, protocol.inputs(x=np.float32([[2, 1, 3]])), outputs=wanted)
    assert [text.decode().split(":", 1)[1] for text in result.as_numpy("scores")[0]] == best


def test_a_configuration_cannot_supply_what_the_server_finds(client, protocol):
    stale = {"ingot.labels.scores": {"string_value": "{"}, "ingot.deterministic": {}}
    client.load_model("texts", config=json.dumps({"parameters": stale}))
    assert parameters_of(client, protocol, "texts") == {"ingot.labels.scores": '["z","a","é"]'}


def test_unseeded_numbers_are_neither_cached_nor_batched(client, protocol):
    for name, part in [("cached_coin", "the model"), ("cached_outer", "the step 'inner'")]:
        with pytest.raises(InferenceServerException, match=f"response_cache .* {part} draws"):
            client.load_model(name)
    client.load_model("seeded")
    client.load_model("coin")
    assert parameters_of(client, protocol, "coin") == {"ingot.deterministic": "false"}
    assert "dynamic_batching" not in str(client.get_model_config("coin", **protocol.as_json))
