"""`ingot profile`, and the parts of the compile report that it rests on."""

import json
import re
import unicodedata
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from programs import INGOT, call, parse_model, save_model

LAYERS = """(float[batch, 8] x, float[8, 16] a, float[16, 4] b) => (float[batch, 4] y) {
  h = MatMul(x, a)
  s = Softmax(h)
  y = MatMul(s, b)
}"""
CONTROL = """(float[4, 4] x, bool flag) => (float[4, 4] y) <int64 three = {3}, bool yes = {1}> {
  w = Softmax(x)
  z = Loop(three, yes, x) <body = body (int64 i, bool go, float[4, 4] old)
                                    => (bool on, float[4, 4] new) {
    on = Identity(go)
    inner = MatMul(old, w)
    new = MatMul(inner, inner)
  }>
  y = If(flag) <then_branch = a () => (float[4, 4] taken) { taken = Sin(z) },
                else_branch = b () => (float[4, 4] skipped) { skipped = Cos(z) }>
}"""
HOSTILE = (
    "</title></svg><script>alert(1)</script>\" onclick='x' &amp; {0} %s"
    "\x1b[2J\x7f\x9b\u202e\r\n é 2*n + 1"
)
SHOWN = HOSTILE.split("\x1b")[0] + r"\x1b[2J\x7f\x9b\u202e\x0d\x0a é 2*n + 1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def profile(*arguments, model="m.onnx", status=0, **inputs):
    for name, array in inputs.items():
        np.save(f"{name}.npy", array)
        arguments += ("--input", f"{name}={name}.npy")
    return call(INGOT, "profile", model, *arguments, status=status)


def report():
    return json.loads(call(INGOT, "inspect", "m.onnx", "--json").stdout)["report"]


def trace(*arguments, **inputs):
    profile("-o", "t.json", *arguments, **inputs)
    return json.loads(Path("t.json").read_text(encoding="ascii"))


def kernel_events(document):
    return [event for event in document["traceEvents"] if "nodes" in event.get("args", {})]


def floats(*shape):
    return np.ones(shape, np.float32)


class Page(HTMLParser):
    def __init__(self, *arguments, **keywords):
        super().__init__()
        self.elements, self.text = [], ""
        assert profile("-o", "p.HTML", *arguments, **keywords).stdout == "p.HTML\n"
        self.source = Path("p.HTML").read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


def test_the_table_has_the_slowest_kernel_first_and_rates_that_follow_from_its_time():
    save_model("m.onnx", LAYERS.replace("8", "512").replace("16", "256"))
    text = profile("--threads", "1", "--dim", "batch=64").stdout
    assert "x: float32[64, 512]\n" in text
    assert " on 1 thread, " in text
    compute, memory = map(float, re.search(r"compute (\S+) GFLOP/s, memory (\S+)", text).groups())
    rows = [line.split() for line in text.split("nodes\n")[1].splitlines()]
    assert sorted(row[0] for row in rows) == ["0", "1", "2"]
    times = [float(row[2]) * {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[row[3]] for row in rows]
    assert times == sorted(times, reverse=True)
    ((row, time),) = [pair for pair in zip(rows, times, strict=True) if pair[0][0] == "0"]
    gflops = 2 * 64 * 512 * 256 / time
    gigabytes = 4 * (64 * 512 + 512 * 256 + 64 * 256) / time
    assert [float(row[6]), float(row[7])] == pytest.approx([gflops, gigabytes], rel=0.02, abs=0.01)
    of_roof = 100 * max(gflops / compute, gigabytes / memory)
    assert float(row[8].rstrip("%")) == pytest.approx(of_roof, rel=0.03, abs=1)


def test_a_trace_nests_each_call_of_a_kernel_in_its_run():
    save_model("m.onnx", CONTROL)
    document = trace()
    spans = [event for event in document["traceEvents"] if event["ph"] != "M"]
    assert {(event["ph"], event["pid"], event["tid"]) for event in spans} == {("X", 1, 1)}
    assert spans[0]["name"] == "run"
    for event in spans:
        end = event["ts"] + event["dur"]
        if event["name"] == "run":
            run_end, previous_end = end, event["ts"]
        else:
            assert previous_end - 1e-6 <= event["ts"] <= end <= run_end + 1e-6
            previous_end = end
    runs = sum(event["name"] == "run" for event in spans)
    calls = Counter(event["args"]["nodes"] for event in kernel_events(document))
    nodes = ["Softmax 'w'", "MatMul 'inner'", "Sin 'taken'", "Cos 'skipped'"]
    assert [calls[node] / runs for node in nodes] == [1, 3, 1, 0]


def test_a_trace_that_is_cut_short_says_so():
    save_model("m.onnx", CONTROL.replace("{3}", "{150000}"))
    assert "only the first 200000" in profile("-o", "t.json").stderr


def test_the_table_counts_a_loops_calls_and_marks_an_untaken_branch():
    save_model("m.onnx", CONTROL)
    text = profile(flag=np.bool_(False)).stdout
    assert re.search(r"%  +3 .*MatMul 'inner'", text)
    assert re.search(r"not run  +0 .*Sin 'taken'", text)
    assert re.search(r"%  +1 .*Cos 'skipped'", text)


@pytest.mark.parametrize(
    ("graph", "inputs", "output", "elements"),
    [
        pytest.param(
            "(float[1000, 8] t, int64[n] i) => (float[n, 8] y) { y = Gather(t, i) }",
            {"i": np.zeros(3, np.int64)},
            [3, 8],
            2 * 3 + 24 + 24,
            id="gather",
        ),
        pytest.param(
            "(float[2, 8] t, int64[n] i) => (float[n, 8] y) { y = Gather(t, i) }",
            {"i": np.zeros(50, np.int64)},
            [50, 8],
            2 * 50 + 16 + 400,
            id="gather-of-more-than-the-table",
        ),
        pytest.param(
            "(float[n, 8] x) => (float[m, 8] y)"
            "<int64[1] s = {1}, int64[1] e = {8}, int64[1] a = {0}, int64[1] step = {2}>"
            "{ y = Slice(x, s, e, a, step) }",
            {"x": floats(100, 8)},
            [4, 8],
            32 + 32,
            id="slice",
        ),
        pytest.param(
            "(float[a, 8] x, float[b, 8] z) => (float[c, 8] y) { y = Add(x, z) }",
            {"x": floats(1, 8), "z": floats(5, 8)},
            [5, 8],
            8 + 40 + 40,
            id="broadcast",
        ),
        pytest.param(
            "(float[n, 3, 8] x, float[8, 2] w) => (float[n, 3, 2] y) { y = MatMul(x, w) }",
            {"x": floats(5, 3, 8)},
            [5, 3, 2],
            120 + 16 + 30,
            id="matmul",
        ),
        pytest.param(
            "(float[1, 1, h, 9] x) => (float[1, 1, m, 3] y)"
            "{ y = MaxPool <kernel_shape = [2, 2], strides = [3, 3]> (x) }",
            {"x": floats(1, 1, 12, 9)},
            [1, 1, 4, 3],
            8 * 6 + 12,
            id="window-that-skips",
        ),
    ],
)
def test_bytes_are_those_that_a_kernel_touches(graph, inputs, output, elements):
    save_model("m.onnx", graph)
    kernel = kernel_events(trace(**inputs))[-1]["args"]
    assert (kernel["output"], kernel["bytes"]) == (f"float32{output}", 4 * elements)


def test_sizes_that_depend_on_data_are_unknown():
    save_model("m.onnx", "(float[8] x) => (int64[1, n] y) { i = NonZero(x) y = Mul(i, i) }")
    last = kernel_events(trace())[-1]["args"]
    assert [last[key] for key in ["output", "operations", "bytes"]] == [
        "int64[1, ?]",
        "unknown",
        "unknown",
    ]
    assert "sizes depend on data" in Page().text


def test_a_tensor_lives_until_its_last_reader_or_the_end_of_the_loop_that_reads_it():
    save_model("m.onnx", CONTROL)
    compiled = report()
    index = {source: k["index"] for k in compiled["kernels"] for source in k["sources"]}
    last = {entry["first"]: entry["last"] for entry in compiled["memory"]["lifetimes"]}
    assert last[index["MatMul 'inner'"]] == index["MatMul 'new'"]
    assert index["MatMul 'new'"] <= last[index["Softmax 'w'"]] < index["Sin 'taken'"]


def test_the_page_draws_every_kernel_and_loads_nothing():
    save_model("m.onnx", LAYERS)
    page = Page(x=floats(32, 8))
    charts = [chart["aria-label"] for chart in page.all("svg")]
    assert charts == ["Timeline", "Roofline", "Arena"]
    assert len(page.all("circle")) == 3
    assert "4.00 KiB live at most" in page.text
    assert "2.00 KiB in slot 0, until kernel 1" in page.text
    assert "Winograd" not in page.text
    rows = {"#" + row["id"] for row in page.all("tr") if row}
    assert {link["href"] for link in page.all("a")} == rows == {"#k0", "#k1", "#k2"}
    assert not re.search(r"src=|url\(|@import|<link|<script|//|\bnan\b|\binf\b", page.source)


def test_an_empty_input_has_a_page():
    save_model("m.onnx", "(float[n] x) => (float[n] y) { y = Relu(x) }")
    assert not re.search(r"\bnan\b|\binf\b", Page(x=floats(0)).source)


@pytest.mark.parametrize(("side", "marked"), [(8, False), (9, True)])
def test_winograd_convolutions_are_marked_at_the_sizes_that_use_it(side, marked):
    model = parse_model(
        "(float[1, 32, h, w] x) => (float[1, 32, h, w] y) { y = Conv <pads = [1, 1, 1, 1]> (x, k) }"
    )
    weights = np.random.default_rng(0).random((32, 32, 3, 3), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "k"))
    onnx.save(model, "m.onnx")
    text = Page(x=floats(1, 32, side, side)).text
    assert ("conv*" in text, "can exceed the compute roof" in text) == (marked, marked)


def test_the_roofline_has_the_vectors_of_the_variant_that_runs():
    save_model("m.onnx", LAYERS)
    baseline = "linux-arm64" if report()["target"] == "linux-arm64" else "x86-64"
    call(INGOT, "compile", "m.onnx", "--target", baseline)
    assert "on 1 thread with 128-bit vectors" in Page("--threads", "1", model="m.ingot").text


@pytest.fixture
def hostile():
    model = parse_model(LAYERS)
    for node in model.graph.node:
        node.name = HOSTILE
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = HOSTILE
    name = "<b>\x1b&.onnx"
    onnx.save(model, name)
    return name


def controls_in(text):
    return {letter for letter in text if unicodedata.category(letter) in ("Cc", "Cf")}


def test_names_stay_text_in_the_terminal(hostile):
    text = profile(model=hostile).stdout
    assert controls_in(text) == {"\n"}
    assert text.count(SHOWN) == 4


def test_names_stay_text_in_a_trace(hostile):
    document = trace(model=hostile)
    assert document["traceEvents"][0]["args"] == {"name": hostile}
    first = kernel_events(document)[0]["args"]
    assert (first["nodes"], first["operations"]) == (f"MatMul '{HOSTILE}'", 2 * 8 * 16)


def test_names_stay_text_on_the_page(hostile):
    page = Page(model=hostile)
    save_model("m.onnx", LAYERS)

    def structure(page):
        return Counter((tag, *keys) for tag, keys in page.elements if tag not in ("text", "path"))

    assert structure(page) == structure(Page())
    assert controls_in(page.source) == {"\n"}
    assert f"{SHOWN}: float32[1, 8]" in page.text
    assert r"<b>\x1b&.onnx" in page.text
    assert f"MatMul '{SHOWN}'" in [cell.get("title") for cell in page.all("td")]


def test_a_name_that_is_not_utf8_is_shown_with_replacements():
    source = parse_model(LAYERS.replace("x,", "xQQ,")).SerializeToString()
    Path("m.onnx").write_bytes(source.replace(b"xQQ", b"x\x9b\xff"))
    assert "x\ufffd\ufffd: float32" in profile().stdout
    assert trace()["otherData"]["inputs"][0].startswith("x\ufffd\ufffd")


@pytest.mark.parametrize(
    ("output", "status", "message"),
    [
        ("m.onnx", 2, "expected FILE.html or FILE.json, got 'm.onnx'"),
        ("", 2, "expected"),
        ("missing/t.json", 1, "missing/t.json"),
    ],
)
def test_a_wrong_output_is_named(output, status, message):
    save_model("m.onnx", LAYERS)
    assert message in profile("-o", output, status=status).stderr
