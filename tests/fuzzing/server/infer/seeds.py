"""Writes requests into the folder argv[1], in the form that target.cpp describes."""

import io
import json
import struct
import sys
from itertools import count
from pathlib import Path

import numpy as np

NUMBERS = count()
# A datatype's size, two of its elements, and the number of its field in gRPC's typed contents.
TYPES = {
    "BOOL": (1, [True, False], 1),
    **{f"INT{bits}": (bits // 8, [1, -128], 2 + bits // 64) for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": (bits // 8, [0, 255], 4 + bits // 64) for bits in (8, 16, 32, 64)},
    **{name: (2, [1, 2.5], 6) for name in ("FP16", "BF16")},
    "FP32": (4, [1e-3, float("nan")], 6),
    "FP64": (8, [-0.0, float("inf")], 7),
    "BYTES": (4, ["é\n", ""], 8),
}
PARAMETERS = {"sequence_id": "s", "sequence_start": True, "priority": 1, "timeout": 9, "own": -0.5}
PLACE = {"shared_memory_region": "region", "shared_memory_byte_size": 8, "shared_memory_offset": 4}
TABLE = {"a": [[1, 2]], "b": [["x"]], "c": [3]}


def write(route, model, *parts):
    body = b"".join(as_bytes(part) for part in parts)
    path = Path(sys.argv[1], f"{route}-{model}-{next(NUMBERS)}")
    path.write_bytes(f"{route} {model}\n".encode() + body)


def as_bytes(part):
    if isinstance(part, dict | list):
        part = json.dumps(part, separators=(",", ":"))
    return part.encode() if isinstance(part, str) else part


def tensor(name, datatype, shape, **rest):
    return {"name": name, "datatype": datatype, "shape": shape, **rest}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """In protobuf's encoding."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    return varint(number << 3 | 2) + varint(len(as_bytes(value))) + as_bytes(value)


def grpc_parameters(number, values):
    kinds = {bool: 1, int: 2, str: 3, float: 4}
    entries = (field(1, k) + field(2, field(kinds[type(v)], v)) for k, v in values.items())
    return b"".join(field(number, entry) for entry in entries)


def grpc_input(datatype, rest=b""):
    return field(5, field(1, "x") + field(2, datatype) + field(3, b"\1\2") + rest)


for name, (size, data, contents) in TYPES.items():
    raw = bytes(2 * size)
    binary = {"inputs": [tensor("x", name, [1, 2], parameters={"binary_data_size": len(raw)})]}
    write("infer", name, {"inputs": [tensor("x", name, [1, 2], data=[data])]})
    write("infer", name, {**binary, "parameters": {"binary_data_output": True}}, b"\0", raw)
    write("generate", "any", {name: data})
    write("grpc", name, grpc_input(name), field(7, raw))
    typed = (
        field(contents, raw) if contents in (6, 7) else b"".join(field(contents, x) for x in data)
    )
    write("grpc", name, grpc_input(name, field(5, typed)))
    write("invocations", name, "application/json\ntext/csv\n", [data])
    write("invocations", name, "application/x-npy\n\n", npy(np.array([data])))

treatments = [{"classification": 2}, {"binary_data": True}, PLACE]
for treatment in treatments:
    write(
        "infer",
        "table",
        {
            "id": "1",
            "parameters": PARAMETERS,
            "inputs": [
                tensor("a", "FP32", [1, 2], parameters=PLACE),
                tensor("b", "BYTES", [1, 1], data=["x"]),
                {"data": [3], **tensor("c", "INT8", [1]), "other": {"a": [None]}},
            ],
            "outputs": [{"name": "a", "parameters": treatment}, {"name": "b"}],
        },
    )
    for name in ("FP32", "BYTES"):
        write(
            "grpc",
            name,
            field(3, "id") + grpc_parameters(4, PARAMETERS),
            grpc_input(name, grpc_parameters(4, PLACE)),
            field(6, field(1, "x") + grpc_parameters(2, treatment)),
        )

for shape, data in ([1, 1, 2, 1], [[[[1], [2]]]]), ([4611686018427387904, 4, 2, 0], []):
    request = {"inputs": [tensor("x", "FP32", shape, data=data)]}
    classified = {"outputs": [{"name": "x", "parameters": treatments[0]}]}
    write("infer", "box", {**request, **classified})
    for accept in ("text/csv", "application/x-npy", "application/*;q=0.5, */*"):
        write("invocations", "box", f"\n{accept}\n", request)
for model in ("scalar", "vector", "text"):
    write("infer", model, bytes(9))
    write("generate", model, {"x": "a" if model == "text" else 1, "parameters": PARAMETERS})
    write("invocations", model, "application/octet-stream\n\n", bytes(8))
for body in (
    TABLE,
    {"inputs": TABLE, "id": "1", "parameters": PARAMETERS},
    {"instances": [{"a": [1, 2], "b": "x", "c": 3}] * 2, "signature_name": "serving_default"},
):
    write("invocations", "table", "application/json\n\n", body)
    write("invocations", "table", "application/json\napplication/x-npy\n", body)
header = as_bytes({"inputs": [tensor("x", "INT32", [1], parameters={"binary_data_size": 4})]})
triton = f"application/vnd.sagemaker-triton.binary+json;json-header-size={len(header)}\n\n"
write("invocations", "vector", triton, header, bytes(4))
fortran = np.asfortranarray(np.arange(12, dtype=">i2").reshape(1, 3, 2, 2))
write("invocations", "box", "application/x-npy\napplication/json\n", npy(fortran))
