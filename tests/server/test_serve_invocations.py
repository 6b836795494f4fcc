"""The bodies of SageMaker's routes, over plain HTTP and through boto3."""

import csv
import io
import json

import boto3
import botocore.config
import botocore.exceptions
import numpy as np
import pytest
import tritonclient.http as triton
from plain_http import call, opened
from served_models import MODELS, inputs, reference, rows

import serving
from triton_clients import write_model

JSON, CSV, NPY = "application/json", "text/csv", "application/x-npy"
RAW, BINARY = "application/octet-stream", "application/vnd.sagemaker-triton.binary+json"
X = rows(3)["x"]
EXPECTED = reference(MODELS["mlp"])({"x": X})
TOKEN = "secret"


def identity(*tensors):
    """Each tensor is a datatype and its dims."""
    return 'backend: "identity"\n' + "\n".join(
        f'{side} {{name: "{side.upper()}{i}" data_type: TYPE_{datatype} dims: {dims}}}'
        for i, (datatype, dims) in enumerate(tensors)
        for side in ("input", "output")
    )


@pytest.fixture(scope="module")
def server(model_files, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for datatype in ("FP32", "FP16", "BF16", "INT64", "UINT8", "BOOL", "STRING"):
        write_model(repository, datatype, identity((datatype, [-1, -1])))
    write_model(repository, "vector", identity(("FP32", [-1])))
    write_model(repository, "column", identity(("FP32", [-1, 1])))
    write_model(repository, "mixed", identity(("STRING", [-1]), ("INT32", [-1, 2, 2])))
    files = [model_files[name] for name in ("mlp", "add", "lookup")]
    with serving.serve(repository, *files, "--default-model=mlp") as running:
        yield running


@pytest.fixture
def connect(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    return lambda server: boto3.Session("key", "secret", region_name="us-east-1").client(
        "sagemaker-runtime",
        endpoint_url=f"http://{server.url}",
        config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
    )


def post(server, model, body, kind, accept=None):
    """The status, type and body as the model's server gave them. The model None is the default."""
    path = f"/endpoints/{model}/invocations" if model else "/invocations"
    headers = {name: value for name, value in [("Content-Type", kind), ("Accept", accept)] if value}
    body = body.encode() if isinstance(body, str) else body
    with opened(server, "POST", path, body, headers) as response:
        status, content = response.status, response.read()
        if status == 424:
            error = json.loads(content)
            status, content = error["OriginalStatusCode"], error["OriginalMessage"].encode()
        return status, response.getheader("Content-Type"), content


def answer(server, model, body, kind, accept=None):
    status, got, content = post(server, model, body, kind, accept)
    assert (status, got) == (200, accept or kind), content
    return {JSON: json.loads, NPY: lambda data: np.load(io.BytesIO(data))}.get(got, bytes)(content)


def refusal(server, model, body, kind, accept=None, status=400):
    got, _, content = post(server, model, body, kind, accept)
    assert got == status, content
    return json.loads(content)["error"]


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def as_csv(array):
    np.savetxt(stream := io.StringIO(), array, delimiter=",")
    return stream.getvalue()


def assert_close(got, expected=EXPECTED):
    for name, want in expected.items():
        assert np.shape(got[name]) == want.shape
        np.testing.assert_allclose(got[name], want, atol=1e-4)


def parse_binary(kind, content):
    name, size = kind.split(";json-header-size=")
    assert name == BINARY
    result = triton.InferenceServerClient.parse_response_body(content, header_length=int(size))
    return {name: result.as_numpy(name) for name in EXPECTED}


def test_ping(server):
    for method in ("GET", "POST"):
        assert call(server, method, "/ping") == (200, None)
    assert call(server, "GET", "/invocations")[0] == 405


def test_every_body_gets_every_reply(server):
    protocol, _ = triton.InferenceServerClient.generate_request_body(
        inputs({"x": X}, binary=False), [triton.InferRequestedOutput(n, False) for n in EXPECTED]
    )
    binary, size = triton.InferenceServerClient.generate_request_body(inputs({"x": X}))
    bodies = [
        (json.dumps(X.tolist()), JSON),
        (as_csv(X), CSV),
        (npy(X), NPY),
        (protocol, JSON),
        (binary, f"{BINARY};json-header-size={size}"),
    ]
    for body, kind in bodies:
        assert_close(answer(server, None, body, kind, NPY))
        table = np.loadtxt(io.BytesIO(answer(server, None, body, kind, CSV)), delimiter=",")
        assert_close({"y": table[:, :3], "hidden": table[:, 3:]})
        result = answer(server, None, body, kind, JSON)
        if body in (protocol, binary):
            result = {o["name"]: np.reshape(o["data"], o["shape"]) for o in result["outputs"]}
        assert_close(result)
        if body != protocol:
            assert_close(parse_binary(*post(server, None, body, kind, BINARY)[1:]))

    assert answer(server, None, protocol, JSON)["model_name"] == "mlp"
    assert_close(parse_binary(*post(server, None, *bodies[-1])[1:]))


def test_a_json_answer_is_laid_out_like_its_request(server):
    a, b, y = [[1, 2], [3, 4]], [[10, 20], [30, 40]], [[11, 22], [33, 44]]
    instances = [{"a": a[0], "b": b[0]}, {"b": b[1], "a": a[1]}]
    for model, request, expected in [
        ("FP32", a, a),
        ("FP32", a[0], a[:1]),
        ("FP32", 5, [[5]]),
        ("FP32", [[], []], [[], []]),
        ("FP16", [[0.1]], [[pytest.approx(float(np.float16(0.1)), abs=1e-8)]]),
        ("column", [1, 2], [[1], [2]]),
        ("FP32", {"INPUT0": a, "id": "x", "parameters": {"priority": 1}}, {"OUTPUT0": a}),
        ("FP32", {"inputs": a}, {"outputs": a}),
        ("FP32", {"instances": a, "signature_name": "serving_default"}, {"predictions": a}),
        ("vector", {"instances": [1, 2]}, {"predictions": [1, 2]}),
        ("STRING", {"inputs": 'caf\u00e9 "1"'}, {"outputs": [['caf\u00e9 "1"']]}),
        ("INT64", [[2**63 - 1]], [[2**63 - 1]]),
        ("add", {"a": a, "b": b}, {"y": y}),
        ("add", {"inputs": {"a": a, "b": b}}, {"outputs": y}),
        ("add", {"instances": instances}, {"predictions": y}),
    ]:
        assert answer(server, model, json.dumps(request, indent=1), JSON) == expected
    assert answer(server, "FP32", "\ufeff [[1]]\r\n", JSON) == [[1]]
    assert answer(server, "vector", '{"INPUT0": [Infinity]}', JSON) == {"OUTPUT0": [np.inf]}

    predictions = answer(server, None, {"instances": X.tolist()}, JSON)["predictions"]
    assert_close({name: [row[name] for row in predictions] for name in EXPECTED})


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("FP32", "", "no body"),
        ("FP32", "[[1, 2], [3]]", "ragged"),
        ("FP32", "[[1], [2, 3], []]", "ragged"),
        ("FP32", "[[1, 2]", "not valid JSON"),
        ("FP32", '[[1]], "more": [[2]]', "not valid JSON"),
        ("FP32", "1,2,3", "not valid JSON"),
        ("FP32", '[["a"]]', "not a number"),
        ("FP32", "[" * 200 + "]" * 200, "--max-json-depth"),
        ("FP32", '{"data": [[1]]}', "no input 'data'"),
        ("FP32", '{"instances": []}', "empty"),
        ("FP32", '{"instances": [1, 2]}', "expected rank 2"),
        ("FP32", '{"instances": [[1]], "inputs": [[1]]}', "only one of"),
        ("FP32", '{"INPUT0": [[1]], "INPUT0": [[1]]}', "given twice"),
        ("FP16", "[[70000]]", "FP16 cannot hold"),
        ("add", "[[1, 2]]", "has 'a', 'b'"),
        ("add", '{"a": [[1, 2]]}', "missing 'b'"),
        ("add", '{"instances": [{"a": [1, 2], "b": [1, 2]}, {"a": [1, 2]}]}', "1 of the 2"),
        ("add", '{"instances": [{"a": [1, 2]}, {"a": [1, 2], "b": [1, 2], "b": [1, 2]}]}', "lacks"),
    ],
)
def test_bad_json(server, model, body, message):
    assert message in refusal(server, model, body, JSON)


@pytest.mark.parametrize(
    "body",
    [
        "1,0.5\n-3,40",
        "\ufeff1,0.5\r\n-3,40\r\n",
        "1,0.5\r-3,40\r",
        "\n1,0.5\n\n-3,40\n \n\n",
        " 1 ,\t0.5\n-3, 40 ",
        '"1", "0.5" \n"-3"," 40"\n',
        "+1.,.5\n-03,4E+1",
    ],
)
def test_ordinary_csv_reads_alike(server, body):
    assert answer(server, "FP32", body, CSV) == b"1.0,0.5\n-3.0,40.0\n"


def test_csv_of_other_types_and_shapes(server):
    for model, body, expected in [
        ("FP32", "nan,-inf,1e-60", "NaN,-Infinity,0.0\n"),
        ("BF16", "1.001,2", "1.0,2.0\n"),
        ("INT64", "9223372036854775807,7.0,-1e2", "9223372036854775807,7,-100\n"),
        ("BOOL", "TRUE,false,1,0", "true,false,true,false\n"),
        ("vector", "1,2", "1.0\n2.0\n"),
        ("vector", "1\n2\n", "1.0\n2.0\n"),
        ("add", "1,2,10,20\n3,4,30,40", "11.0,22.0\n33.0,44.0\n"),
        ("lookup", "1,2", "2.0,3.0,4.0,5.0\n"),
        ("mixed", "a,1,2,3,4\n,5,6,7,8", 'a,1,2,3,4\n"",5,6,7,8\n'),
    ]:
        assert answer(server, model, body, CSV).decode() == expected

    table = [["a,b", 'say "hi"', " caf\u00e9 "], ["two\r\nlines", "", "x;y "]]
    csv.writer(stream := io.StringIO()).writerows(table)
    assert answer(server, "STRING", stream.getvalue(), CSV, JSON) == table
    echoed = answer(server, "STRING", stream.getvalue(), CSV).decode()
    assert list(csv.reader(io.StringIO(echoed, newline=""))) == table


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("FP32", "\r\n", "no rows"),
        ("FP32", "age,height\n1,2", "line 1, column 1 of the CSV: 'age' looks like a header"),
        ("mixed", "name,a,b,c,d\nx,1,2,3,4", "'a' looks like a header"),
        ("FP32", "1,2\n3,4\n5", "line 3 of the CSV has 1 values, but the first row has 2"),
        ("add", "1;2;3;4", "another separator"),
        ("add", "1,5;2,5", "another separator"),
        ("add", "1\t2\t3\t4", "another separator"),
        ("add", "1 2 3 4", "another separator"),
        ("add", "1,2,3", "has 3 values in a row, but expected 4"),
        ("FP32", "1,2,", "column 3 of the CSV: '' is empty"),
        ("column", "1\n\n2", "line 2, column 1 of the CSV: '' is a blank line"),
        ("FP32", "1,2\n3,x", "line 2, column 2 of the CSV: 'x' is not a value"),
        ("FP32", "1e39", "not a value"),
        ("FP32", '1,"2', "never closed"),
        ("FP32", '"1";"2"', "Separate values by commas"),
        ("FP32", "1,2".encode("utf-16"), "UTF-16"),
        ("INT64", "1.5", "which is INT64"),
        ("INT64", "9007199254740993.0", "which is INT64"),
        ("UINT8", "256", "which is UINT8"),
        ("UINT8", "-1", "which is UINT8"),
        ("BOOL", "2", "which is BOOL"),
    ],
)
def test_bad_csv(server, model, body, message):
    assert message in refusal(server, model, body, CSV)


def test_npy_is_converted_to_the_inputs_dtype(server):
    wide = np.random.default_rng(0).standard_normal((2, 3))
    for model, array, dtype in [
        ("FP32", wide, np.float32),
        ("FP32", np.asfortranarray(wide.astype(">f8")), np.float32),
        ("FP32", np.arange(6).reshape(2, 3), np.float32),
        ("FP32", np.array([[np.nan, -np.inf]], np.float16), np.float32),
        ("FP32", np.zeros((0, 3)), np.float32),
        ("FP16", wide, np.float16),
        ("BF16", np.array([[1.5]]), np.float32),
        ("UINT8", np.array([[0, 255]]), np.uint8),
        ("INT64", np.array([[-(2.0**63), 3]]), np.int64),
        ("BOOL", np.array([[0, 1]]), bool),
        ("STRING", np.array([["caf\u00e9", "", "\U0001f600"]]), "<U4"),
    ]:
        got = answer(server, model, npy(array), NPY)
        np.testing.assert_array_equal(got, array.astype(dtype), strict=True)
    assert_close(answer(server, None, npy(X[0]), NPY), {n: v[:1] for n, v in EXPECTED.items()})


def test_bad_npy(server):
    for model, body, message in [
        ("FP32", npy([[1e39]]), "element 0 is 1e+39, which FP32 cannot hold"),
        ("INT64", npy([[1, 1.5]]), "element 1 is 1.5"),
        ("INT64", npy([[np.nan]]), "cannot hold"),
        ("INT64", npy([[2.0**63]]), "cannot hold"),
        ("UINT8", npy([[-1]]), "cannot hold"),
        ("BOOL", npy([[2]]), "cannot hold"),
        ("FP32", npy([["a"]]), "holds strings"),
        ("FP32", npy(np.array([[None]])), "got dtype '|O'"),
        ("FP32", npy(X)[:-1], "the body is truncated"),
        ("FP32", b"", "the body is not an .npy file"),
        ("mlp", npy(X.T), "expected the shape"),
        ("add", npy(X), "has 'a', 'b'"),
    ]:
        assert message in refusal(server, model, body, NPY)


def test_outputs_that_make_no_table(server):
    request = {"INPUT0": ["a", "b"], "INPUT1": [[[1, 2], [3, 4]]]}
    assert "'OUTPUT0' has 2" in refusal(server, "mixed", request, JSON, CSV, status=406)
    record = answer(server, "mixed", request, JSON, NPY)
    assert [record[name].tolist() for name in record.dtype.names] == list(request.values())
    for accept in (JSON, CSV):
        assert "empty rows" in refusal(server, "FP32", npy(np.zeros((2**30, 0))), NPY, accept, 406)


def test_raw_bytes(server):
    assert answer(server, "vector", X.tobytes(), RAW) == X.tobytes()
    got = parse_binary(*post(server, None, X[0].tobytes(), RAW)[1:])
    assert_close(got, {name: want[:1] for name, want in EXPECTED.items()})
    assert "there are 2" in refusal(server, None, X[0].tobytes(), RAW, RAW, status=406)
    assert NPY in refusal(server, "vector", npy(X), RAW)
    assert "json-header-size=N" in refusal(server, None, b"{}", BINARY)
    assert "the body has 2" in refusal(server, None, b"{}", f"{BINARY};json-header-size=3")


def test_media_types(server):
    for kind, accept, expected in [
        ("Text/CSV; charset=UTF-8", None, CSV),
        (CSV, "*/*", CSV),
        (CSV, "Application/JSON; charset=utf-8", JSON),
        (CSV, "application/json, text/csv", CSV),
        (CSV, "application/x-npy, application/json, */*", NPY),
        (CSV, "text/html, application/json;q=0.2, application/x-npy; q=0.5", NPY),
        (CSV, "text/csv;q=0, */*", JSON),
        (None, "text/*", CSV),
        (None, None, JSON),
        ("application/x-www-form-urlencoded", None, JSON),
    ]:
        assert post(server, "FP32", "1", kind, accept)[:2] == (200, expected), (kind, accept)
    assert NPY in refusal(server, None, "1", "image/png", status=415)
    assert "header" in refusal(server, None, "0\n1", f"{CSV}; Header=Present", status=415)
    assert post(server, "FP32", "1", f"{CSV}; header=absent")[0] == 200
    assert NPY in refusal(server, None, "1", CSV, "text/html", status=406)


def test_boto3(server, connect):
    runtime = connect(server)
    attributes = 'trace="1; 2", x=%0d%0a'
    response = runtime.invoke_endpoint(
        EndpointName="mlp",
        Body=npy(X.astype(np.float64)),
        ContentType=NPY,
        CustomAttributes=attributes,
        TargetVariant="AllTraffic",
    )
    assert_close(np.load(io.BytesIO(response["Body"].read())))
    assert response["ContentType"] == NPY
    assert response["CustomAttributes"] == attributes
    assert response["InvokedProductionVariant"] == "AllTraffic"

    body, _ = triton.InferenceServerClient.generate_request_body(inputs({"x": X}, binary=False))
    response = runtime.invoke_endpoint(EndpointName="mlp", Body=body, Accept=JSON, InferenceId="7")
    assert json.load(response["Body"])["id"] == "7"


def test_boto3_raises_its_own_exceptions(server, connect):
    runtime = connect(server)
    for arguments, message in [
        ({"EndpointName": "missing"}, "Endpoint missing not found"),
        ({"TargetModel": "other.tar.gz"}, "takes no TargetModel"),
        ({"TargetVariant": "blue"}, "no variant 'blue'"),
        ({"CustomAttributes": "a\tb"}, "printable ASCII"),
        ({"CustomAttributes": "a" * 1025}, "at most 1024"),
    ]:
        with pytest.raises(runtime.exceptions.ValidationError, match=message):
            runtime.invoke_endpoint(**{"EndpointName": "FP32", "Body": "1"} | arguments)

    with pytest.raises(runtime.exceptions.ModelError, match="expected the shape") as caught:
        runtime.invoke_endpoint(EndpointName="mlp", Body="[[1]]")
    assert caught.value.response["OriginalStatusCode"] == 400
    assert "expected the shape" in json.loads(caught.value.response["OriginalMessage"])["error"]
    # An index beyond the table fails in the model itself.
    with pytest.raises(runtime.exceptions.ModelError):
        runtime.invoke_endpoint(EndpointName="lookup", Body="[[100]]")


def test_the_token_the_limits_and_the_statistics_apply(model_files, tmp_path, connect):
    (tmp_path / "token").write_text(TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    flags = ["--access-token-file", tmp_path / "token", "--http-max-input-size=1000"]
    with serving.serve(model_files["mlp"], *flags) as server:
        assert call(server, "GET", "/ping")[0] == 200
        assert call(server, "POST", "/invocations", X.tolist())[0] == 401
        assert call(server, "POST", "/invocations", X.tolist(), bearer)[0] == 200
        assert call(server, "POST", "/invocations", X.tolist() * 3, bearer)[0] == 413

        runtime = connect(server)
        with pytest.raises(botocore.exceptions.ClientError, match=r"AccessDenied.*access token"):
            runtime.invoke_endpoint(EndpointName="mlp", Body=npy(X), ContentType=NPY)
        runtime.meta.events.register(
            "before-send.*.*", lambda request, **_: request.headers.update(bearer)
        )
        runtime.invoke_endpoint(EndpointName="mlp", Body=npy(X), ContentType=NPY)["Body"].read()

        [figures] = call(server, "GET", "/v2/models/mlp/stats", headers=bearer)[1]["model_stats"]
        assert (figures["inference_count"], figures["execution_count"]) == (6, 2)
