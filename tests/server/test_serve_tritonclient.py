"""The server through the stock Triton clients, against ONNX Runtime."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio
from served_models import JSON_DTYPES, MODELS, assert_matches, inputs, reference, rows
from tritonclient.utils import InferenceServerException

both_encodings = pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])


def outputs(names, binary):
    return [triton.InferRequestedOutput(name, binary_data=binary) for name in names]


@pytest.fixture
def either_client(protocol, server):
    with protocol.connect(server) as connected:
        yield connected


def test_health(either_client):
    client = either_client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("mlp")
    assert client.is_model_ready("mlp", "1")
    assert not client.is_model_ready("mlp", "2")
    assert not client.is_model_ready("absent")


def test_metadata(client):
    metadata = client.get_server_metadata()
    assert metadata["name"] == "ingot"
    assert {"binary_tensor_data", "statistics", "model_repository"} <= set(metadata["extensions"])
    assert client.get_model_metadata("lookup", "1") == {
        "name": "lookup",
        "versions": ["1"],
        "platform": "ingot",
        "inputs": [{"name": "ids", "datatype": "INT64", "shape": [-1, -1]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, -1, 2]}],
    }


def test_only_a_model_with_independent_rows_has_a_batching_config(client):
    batched, whole = client.get_model_config("mlp"), client.get_model_config("center", "1")
    assert (batched["max_batch_size"], batched["input"][0]["dims"]) == (32, [8])
    assert (whole["max_batch_size"], whole["input"][0]["dims"]) == (0, [-1, 8])
    assert batched["output"][0]["data_type"] == "TYPE_FP32"
    assert "dynamic_batching" in batched
    assert "dynamic_batching" not in whole


@both_encodings
@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
def test_matches_onnx_runtime(client, binary, count):
    feed = rows(count)
    result = client.infer("mlp", inputs(feed, binary), outputs=outputs(["y", "hidden"], binary))
    assert_matches(result, reference(MODELS["mlp"])(feed))


def test_a_model_that_mixes_rows_is_never_split(protocol, either_client):
    feed = rows(100)
    result = either_client.infer("center", protocol.inputs(**feed))
    assert_matches(result, reference(MODELS["center"])(feed))


def test_requested_outputs_and_id(client):
    feed = rows(2)
    wanted = outputs(["hidden"], binary=False) + outputs(["y"], binary=True)
    result = client.infer("mlp", inputs(feed), "1", wanted, request_id='a "b"\n\u00e9\U0001f600')
    response = result.get_response()
    assert response["id"] == 'a "b"\n\u00e9\U0001f600'
    assert (response["model_name"], response["model_version"]) == ("mlp", "1")
    assert [(o["name"], "data" in o) for o in response["outputs"]] == [
        ("hidden", True),
        ("y", False),
    ]
    assert_matches(result, reference(MODELS["mlp"])(feed))
    assert client.infer("mlp", inputs(feed), outputs=wanted[:1]).as_numpy("y") is None


def extremes(dtype):
    if dtype == "bool":
        return np.arange(9) % 3 == 0
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return np.array([info.min, info.min + 1, info.max - 1, info.max, 0, 1, 2, 3, 4], dtype)
    info = ml_dtypes.finfo(dtype)
    special = [np.nan, np.inf, -np.inf, -0.0]
    return np.array(
        [*special, info.max, info.min, info.smallest_subnormal, 0.1, 7.038531e-26], dtype
    )


@both_encodings
def test_values_arrive_intact(client, binary):
    # The 9 one-byte elements in front leave the wider tensors unaligned.
    feed = {dtype: extremes(dtype) for dtype in JSON_DTYPES}
    wanted = outputs([f"out_{dtype}" for dtype in feed], binary)
    result = client.infer("echo", inputs(feed, binary), outputs=wanted)
    for dtype, array in feed.items():
        assert result.as_numpy(f"out_{dtype}").tobytes() == array.tobytes(), dtype


def test_half_floats_travel_only_as_binary(client):
    feed = {dtype: extremes(dtype) for dtype in ["float16", "bfloat16"]}
    result = client.infer("halves", inputs(feed))
    for dtype, array in feed.items():
        assert result.as_numpy(f"out_{dtype}").tobytes() == array.tobytes()
    with pytest.raises(InferenceServerException, match="FP16 cannot be sent as JSON"):
        client.infer("halves", inputs(feed), outputs=outputs(["out_float16"], binary=False))


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@both_encodings
@pytest.mark.parametrize(
    ("model", "feed", "status", "message"),
    [
        ("absent", rows(1), 404, "^Request for unknown model: 'absent'"),
        ("mlp", {"z": ones(1, 8)}, 400, "no input 'z': expected one of 'x'"),
        ("mlp", {"x": ones(1, 8, dtype=np.float64)}, 400, "expected the datatype FP32, got FP64"),
        ("mlp", {"x": ones(8)}, 400, r"expected rank 2, shape \[batch, 8\]; got rank 1"),
        ("mlp", {"x": ones(1, 9)}, 400, r"expected the shape \[batch, 8\], got \[1, 9\]"),
        ("add", {"a": ones(1, 2)}, 400, "missing 'b'"),
        ("add", {"a": ones(2, 2), "b": ones(3, 2)}, 400, "batch"),
        ("add", {"a": ones(40, 2), "b": ones(50, 2)}, 400, "batch"),
        ("lookup", {"ids": np.array([[100]])}, 400, "(?i)index"),
    ],
)
def test_bad_input_is_an_error_and_the_next_call_works(
    client, binary, model, feed, status, message
):
    with pytest.raises(InferenceServerException) as caught:
        client.infer(model, inputs(feed, binary))
    assert caught.value.status() == str(status)
    assert re.search(message, caught.value.message())
    assert client.infer("mlp", inputs(rows(1))).as_numpy("y").shape == (1, 3)


def test_what_cannot_change_the_answer_is_accepted(client):
    feed = rows(1)
    result = client.infer(
        "mlp",
        inputs(feed),
        priority=2,
        timeout=60_000_000,
        parameters={"user": "u"},
        query_params={"q": "a/b"},
        response_compression_algorithm="gzip",
    )
    assert_matches(result, reference(MODELS["mlp"])(feed))


def test_async_infer(client):
    feeds = [rows(1 + i % 5, seed=i) for i in range(24)]
    pending = [client.async_infer("mlp", inputs(feed)) for feed in feeds]
    run = reference(MODELS["mlp"])
    for feed, request in zip(feeds, pending, strict=True):
        assert_matches(request.get_result(), run(feed))


def gather(server, model, feeds):
    """Sends all at once through the asyncio client. Errors are returned in their places."""

    async def send():
        async with tritonclient.http.aio.InferenceServerClient(server.url) as client:
            calls = [client.infer(model, inputs(feed)) for feed in feeds]
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(send())


def test_the_asyncio_client(server):
    feed = rows(3)

    async def talk():
        async with tritonclient.http.aio.InferenceServerClient(server.url) as client:
            assert await client.is_server_ready()
            assert not await client.is_model_ready("absent")
            assert (await client.get_model_metadata("mlp"))["versions"] == ["1"]
            assert (await client.get_model_config("mlp"))["max_batch_size"] == 32
            assert "mlp" in [line["name"] for line in await client.get_model_repository_index()]
            with pytest.raises(InferenceServerException, match="Request for unknown model"):
                await client.infer("absent", inputs(feed))
            return await client.infer("mlp", inputs(feed, binary=False))

    assert_matches(asyncio.run(talk()), reference(MODELS["mlp"])(feed))


def test_a_bad_index_fails_only_its_own_request(server):
    random = np.random.default_rng(0)
    # The large ones keep the workers busy, so that the small ones wait and are joined.
    shapes = [(5000 if i % 20 == 0 else 1 + i % 3, 4 + i % 2) for i in range(200)]
    feeds = [{"ids": random.integers(0, 100, shape)} for shape in shapes]
    for feed in feeds[::7]:
        feed["ids"][-1, -1] = 100
    run = reference(MODELS["lookup"])
    for i, result in enumerate(gather(server, "lookup", feeds)):
        if i % 7 == 0:
            assert result.status() == "400"
        else:
            assert_matches(result, run(feeds[i]))


@pytest.mark.parametrize("model", ["mlp", "center"])
def test_concurrent_callers_each_get_their_own_answer(protocol, server, model):
    run = reference(MODELS[model])

    def call(tag):
        with protocol.connect(server) as client:
            for i in range(25):
                feed = {"x": rows(2 + (tag + i) % 40, seed=i)["x"] + tag}
                result = client.infer(model, protocol.inputs(**feed), request_id=f"{tag}/{i}")
                assert result.get_response(**protocol.as_json)["id"] == f"{tag}/{i}"
                assert_matches(result, run(feed))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))


def test_a_burst_never_mixes_the_rows_of_a_model_that_mixes_rows(server):
    feeds = [{"x": rows(20000 if i % 10 == 0 else 2, seed=i)["x"] + i % 7} for i in range(100)]
    run = reference(MODELS["center"])
    for feed, result in zip(feeds, gather(server, "center", feeds), strict=True):
        assert_matches(result, run(feed))
