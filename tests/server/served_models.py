"""Small models for the server's tests, and ways to call them."""

import http.client
import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import tritonclient.http as triton
from onnx import helper, numpy_helper
from tritonclient.utils import np_to_triton_dtype

JSON_DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64"),
]


def make_model(nodes, inputs, outputs, weights=None):
    """`inputs` and `outputs` map names to (dtype, shape)."""

    def describe(tensors):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
            )
            for name, (dtype, shape) in tensors.items()
        ]

    initializers = [numpy_helper.from_array(v, name) for name, v in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", describe(inputs), describe(outputs), initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def mlp(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"w1": (8, 16), "b1": (16,), "w2": (16, 3)}
    return make_model(
        [
            helper.make_node("Gemm", ["x", "w1", "b1"], ["sum"]),
            helper.make_node("Relu", ["sum"], ["hidden"]),
            helper.make_node("MatMul", ["hidden", "w2"], ["y"]),
        ],
        {"x": ("float32", ["batch", 8])},
        {"y": ("float32", ["batch", 3]), "hidden": ("float32", ["batch", 16])},
        {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()},
    )


def center():
    """Mixes rows: any other caller's data in the batch would move the mean."""
    return make_model(
        [
            helper.make_node("ReduceMean", ["x"], ["mean"], axes=[0], name="mean_of_rows"),
            helper.make_node("Sub", ["x", "mean"], ["y"]),
        ],
        {"x": ("float32", ["batch", 8])},
        {"y": ("float32", ["batch", 8])},
    )


def lookup():
    return make_model(
        [helper.make_node("Gather", ["table", "ids"], ["y"])],
        {"ids": ("int64", ["batch", "length"])},
        {"y": ("float32", ["batch", "length", 2])},
        {"table": np.arange(200, dtype=np.float32).reshape(100, 2)},
    )


def wide():
    """Its weights are too large for a cache, so about 80 tokens are enough work for a worker."""
    random = np.random.default_rng(0)
    shapes = {"table": (100, 512), "up": (512, 1024), "down": (1024, 512)}
    return make_model(
        [
            helper.make_node("Gather", ["table", "ids"], ["x"]),
            helper.make_node("MatMul", ["x", "up"], ["hidden"]),
            helper.make_node("Softmax", ["hidden"], ["mixed"], axis=1),
            helper.make_node("MatMul", ["mixed", "down"], ["y"]),
        ],
        {"ids": ("int64", ["batch", "length"])},
        {"y": ("float32", ["batch", "length", 512])},
        {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()},
    )


def add():
    spec = ("float32", ["batch", 2])
    return make_model(
        [helper.make_node("Add", ["a", "b"], ["y"])], {"a": spec, "b": spec}, {"y": spec}
    )


def echo(dtypes):
    """Returns each input, which is named for its dtype, as out_<dtype>."""
    names = [np.dtype(dtype).name for dtype in dtypes]
    return make_model(
        [helper.make_node("Identity", [name], [f"out_{name}"]) for name in names],
        {name: (name, ["n"]) for name in names},
        {f"out_{name}": (name, ["n"]) for name in names},
    )


MODELS = {
    "mlp": mlp(),
    "center": center(),
    "lookup": lookup(),
    "add": add(),
    "echo": echo(JSON_DTYPES),
    "halves": echo([np.float16, ml_dtypes.bfloat16]),
}


def save(model, path):
    onnx.save(model, path)
    return path


def reference(model):
    """ONNX Runtime, as a function from a dict of inputs to a dict of outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(None, feed), strict=True))


def assert_matches(result, expected):
    for name, want in expected.items():
        got = result.as_numpy(name)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max(initial=0))


def rows(count, seed=0):
    """An input for `mlp` or `center`."""
    return {"x": np.random.default_rng(seed).standard_normal((count, 8), np.float32)}


def inputs(feed, binary=True):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary_data=binary
        )
        for name, array in feed.items()
    ]


ADD_BODY = json.dumps(
    {"inputs": [{"name": n, "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} for n in "ab"]}
).encode()


def add_head(*headers):
    """The start of a request that ADD_BODY completes."""
    lines = ["POST /v2/models/add/infer HTTP/1.1", f"Content-Length: {len(ADD_BODY)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_response(stream):
    """The status, headers and body of the next response on a socket's file."""
    status = int(stream.readline().split()[1])
    headers = http.client.parse_headers(stream)
    return status, headers, stream.read(int(headers.get("Content-Length", 0)))


def assert_added(response):
    status, _, body = response
    assert status == 200
    assert json.loads(body)["outputs"][0]["data"] == [2, 4]
