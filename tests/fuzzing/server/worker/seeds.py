"""Writes a worker's messages into the folder argv[1], in the form that target.cpp describes."""

import json
import struct
import sys
from pathlib import Path


def frame(type, payload=b"", **members):
    text = json.dumps({"type": type, **members}, separators=(",", ":")).replace('"$"', "$")
    return text.encode() + (b"\0" + payload if payload else b"") + b"\n"


def tensor(datatype="INT32", size=8, **place):
    return {"name": "x", "datatype": datatype, "shape": [2], "size": size, **place}


DATA = struct.pack("<I1sI", 1, b"a", 0)
ALLOCATE = frame("allocate", query=1, size=20000, key=1, device="cpu")
# After the block that holds the first request's input.
BLOCK = {"segment": "$", "block": 2, "offset": 32768}
ERROR = {"code": "not_found", "message": "no"}
CALL = {"query": 2, "id": "i", "outputs": ["x"], "batch": 1, "holds": True, "version": "1"}
WHOLE = b'{"type":"done"}'

SEEDS = {
    "done": [frame("done", DATA, release=[1], responses=[{"key": 1, "outputs": [tensor()]}])],
    "errors": [frame("done", responses=[{"key": 1, "error": ERROR}], rescheduled=[2])],
    "stream": [
        frame("done"),
        frame("response", DATA, key=2, outputs=[tensor("BYTES", 9, offset=0)]),
        frame("is_ahead", query=1, key=2),
        frame("is_cancelled", query=2, key=2),
        frame("response", key=2, final=True, parameters={"a": 1.5, "b": "c", "d": True}),
    ],
    "notes": [
        frame("log", level="warning", message="é"),
        frame("readiness", reason="busy"),
        frame("started", config={"name": "m"}),
    ],
    "call": [frame("infer", DATA, model="vector", inputs=[tensor()], timeout=9**9, **CALL)],
    "call-stream": [
        ALLOCATE,
        frame("infer", model="stream", inputs=[tensor(**BLOCK)], streams=True, **CALL),
        frame("taken", call=2, count=1),
        frame("cancel", call=2),
    ],
    "control": [
        frame("is_model_ready", query=1, model="vector"),
        frame("load_model", DATA, model="m", config="{}", files=[tensor("UINT8", 2)], batch=1),
        frame("unload_model", model="m", dependents=True),
    ],
    "unframed": [b"!" + struct.pack("<II", len(WHOLE), 1) + WHOLE + b"x"],
}
for name, size in ("INT32", 8), ("BOOL", 2), ("BYTES", 8), ("FP64", 16):
    SEEDS[name] = [ALLOCATE, frame("response", key=1, outputs=[tensor(name, size, **BLOCK)])]
for kind, action in ("counter", "increment"), ("gauge", "set"), ("histogram", "observe"):
    family = {"name": "m", "description": "d", "kind": kind}
    buckets = [0.5, 2] if kind == "histogram" else []
    SEEDS[kind] = [
        frame("metric_family", **family),
        frame("metric", labels={"a": "b"}, buckets=buckets, **family),
        frame("update_metric", metric=1, action=action, value=1.5),
        frame("update_metric", metric=1, action="value"),
        frame("drop_metric", metric=1),
    ]

for name, frames in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(b"".join(frames))
