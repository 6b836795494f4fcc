"""The console in Chromium. CONSOLE_SCREENSHOTS=FOLDER keeps pictures of its pages."""

import contextlib
import http.server
import json
import os
import subprocess
import threading
import time
import urllib.parse
from email.policy import HTTP

import ml_dtypes
import numpy as np
import pytest
from browser import chromium
from monitored_models import ECHO
from onnx import helper
from plain_http import call, opened
from served_models import MODELS, make_model, mlp, reference, rows

import serving
from triton_clients import write_model

pytestmark = pytest.mark.full

# Markup, the shell's and a URL's syntax, and a change of direction.
HOSTILE = "<img src=x onerror=alert(1)>'\"$(touch pwned)`touch pwned`&#?%41 é\u202e"
TOKEN = "s3cret-token"
STREAM = """backend: "repeat" model_transaction_policy {decoupled: true}
    input {name: "IN" data_type: TYPE_STRING dims: -1}
    output {name: "OUT" data_type: TYPE_STRING dims: 1}"""
COUNTER = f"{ECHO} sequence_batching {{}}"
OPTIONAL = """max_batch_size: 0
    input {name: "x" data_type: TYPE_FP32 dims: 1}
    input {name: "bias" data_type: TYPE_FP32 dims: 1 optional: true}
    output {name: "y" data_type: TYPE_FP32 dims: 1}"""


def exact_echo():
    specs = {dtype: (dtype, ["batch", "n"]) for dtype in ("uint64", "float32")}
    nodes = [helper.make_node("Identity", [name], [f"out_{name}"]) for name in specs]
    return make_model(nodes, specs, {f"out_{name}": spec for name, spec in specs.items()})


def biased():
    spec = ("float32", [1])
    node = helper.make_node("Add", ["x", "bias"], ["y"])
    return make_model([node], {"x": spec, "bias": spec}, {"y": spec}, {"bias": np.float32([100])})


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    write_model(folder, "mlp", "version_policy {all {}}", {1: mlp(1), 2: mlp()})
    write_model(folder, "halves", versions={1: MODELS["halves"]})
    write_model(folder, "exact", versions={1: exact_echo()})
    write_model(folder, "biased", OPTIONAL, {1: biased()})
    write_model(folder, "stream", STREAM)
    write_model(folder, "counter", COUNTER)
    write_model(folder, "broken", f"backend: {json.dumps(HOSTILE, ensure_ascii=False)}")
    spec = ("float32", ["batch", 2])
    node = helper.make_node("Neg", [HOSTILE], [f"{HOSTILE}!"], name=HOSTILE)
    model = make_model([node], {HOSTILE: spec}, {f"{HOSTILE}!": spec})
    write_model(folder, HOSTILE, versions={1: model})
    return folder


def serve(repository, *flags, **options):
    arguments = [f"--model-repository={repository}", "--exit-on-error=false", *flags]
    return serving.serve(*arguments, program=[serving.PROBE_SERVER], **options)


@pytest.fixture(scope="module")
def server(repository):
    with serve(repository) as running:
        yield running


@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("downloads")) as browser:
        yield browser


@pytest.fixture
def page(shared_browser):
    shared_browser.resize(1280)
    yield shared_browser
    assert shared_browser.complaints() == []


def at(model, tab="activity"):
    return urllib.parse.urlencode({"model": model, "tab": tab})


def spelled_out(text):
    return text.replace("\u202e", "\\u202e")


def tile(page, label):
    return dict(zip(page.texts("dt"), page.texts("dd"), strict=False)).get(label)


def send(page, status="200"):
    page.click("#send")
    page.wait_for("#status .badge", status)
    page.wait_for("#answer")
    return page.texts("#answer pre")


def run_curl(page, **variables):
    command = ["sh", "-c", page.wait_for("#curl")]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        command, cwd=page.downloads, env=environment, capture_output=True, check=True
    ).stdout


def give_access(page, token="", headers=""):
    page.fill("#token", token)
    page.fill("#headers", headers)
    page.click("#access .primary")


@contextlib.contextmanager
def traffic(server):
    """Requests of 1, 2 and 4 rows for mlp, until the block ends."""
    done = threading.Event()

    def keep_sending():
        while not done.wait(0.05):
            for count in (1, 2, 2, 4):
                data = rows(count)["x"].tolist()
                tensor = {"name": "x", "datatype": "FP32", "shape": [count, 8], "data": data}
                call(server, "POST", "/v2/models/mlp/infer", {"inputs": [tensor]})

    thread = threading.Thread(target=keep_sending)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_it_lists_the_versions_and_says_why_one_is_not_ready(server, page):
    page.open(server)
    page.wait_for("#health", "not ready")
    index = call(server, "POST", "/v2/repository/index")[1]
    page.wait_for("#index")
    listed = zip(page.texts("#index td.name"), page.texts("#index .badge"), strict=True)
    assert sorted(listed) == sorted((spelled_out(m["name"]), m["state"].lower()) for m in index)
    (reason,) = [line["reason"] for line in index if line["name"] == "broken"]
    assert HOSTILE in reason
    assert page.texts("#index .reason") == [spelled_out(reason)]

    page.click("#trouble a", "broken")
    assert page.wait_for("#view .notice", "backend") == spelled_out(reason)
    page.fill("#filter", "ML")
    assert page.texts("#models small") == ["v1", "v2"]
    loaded = page.script("return performance.getEntriesByType('resource').map((e) => e.name)")
    assert {urllib.parse.urlsplit(url).netloc for url in loaded} == {server.url}


def test_the_charts_follow_the_traffic(server, page):
    page.open(server, at("mlp"))
    assert "batches of up to" in page.wait_for("#summary")
    page.wait_for(".plot", "No requests")
    with traffic(server):
        source = "return [...document.querySelectorAll('.line')].map((l) => l.getAttribute('d'))"
        page.until(lambda: all(path.count("L") >= 3 for path in page.script(source)))
        assert float(tile(page, "Requests/s")) > 0
    (statistics,) = call(server, "GET", "/v2/models/mlp/versions/2/stats")[1]["model_stats"]
    succeeded = statistics["inference_stats"]["success"]["count"]
    page.until(lambda: tile(page, "Succeeded") == f"{succeeded:,}")
    source = "return [...document.querySelectorAll('.bar')].map((b) => b.height.baseVal.value)"
    one, two, three, four = page.script(source)
    assert one > 0
    assert (two, three, four) == pytest.approx((2 * one, 0, one))


def test_rates_and_quantiles_come_from_the_growth_of_the_totals(server, page):
    page.open(server)
    source = """return import("./ui/activity.js").then(({ Activity }) => {
      const activity = new Activity();
      for (const [clock_ms, counts] of [[0, [50, 0, 0]], [2000, [50, 8, 2]], [3000, [1, 0, 0]]]) {
        const succeeded = counts[0] + counts[1] + counts[2];
        const model = { name: "m", version: "1", succeeded, failed: 0, latency_ns: 0, queue_ns: 0,
                        compute_ns: 0, latency_counts: counts, batches: {} };
        activity.add({ clock_ms, latency_bounds_ns: [100, 200], models: [model] });
      }
      return activity.points().map((point) => [point.succeeded / point.seconds,
        activity.quantile(point, 0.5), activity.quantile(point, 0.99)]);
    })"""
    # The last reading is of a model that was unloaded and loaded.
    assert page.script(source) == [[5, 162.5, 200], [1, 50, 99]]


def test_the_form_and_its_curl_command_get_the_models_answer(server, page):
    page.open(server, at("mlp", "request"))
    assert len(send(page)) == 2  # As it comes, with data made up.

    feed = rows(2)
    page.fill("[name=data]", json.dumps(feed["x"].tolist(), indent=1))
    assert "holds 8 elements, but the data has 16" in page.wait_for("#problem")
    assert page.texts("#curl") == [""]
    page.fill("[name=shape]", "2, 8")
    shown = [json.loads(f"[{line}]") for line in send(page)[0].splitlines()]
    np.testing.assert_allclose(shown, reference(mlp())(feed)["y"], atol=1e-4)
    assert json.loads(run_curl(page))["outputs"][0]["data"] == np.ravel(shown).tolist()
    page.photograph("request")

    page.fill("[name=shape]", "4, 4")
    send(page, "400")
    assert page.wait_for("#answer .notice") == json.loads(run_curl(page))["error"]


def test_a_long_body_goes_through_a_file(server, page):
    page.open(server, at("exact", "request"))
    page.fill("[name=shape]", "1, 3000")
    page.fill("fieldset + fieldset [name=shape]", "1, 3000")
    assert send(page)[0].endswith("and 2,488 more")
    page.click("button", "Save request.json")
    page.until((page.downloads / "request.json").exists)
    assert json.loads(run_curl(page))["outputs"][0]["data"] == [1] * 3000


def test_numbers_that_javascript_lacks_stay_exact(server, page):
    page.open(server, at("exact", "request"))
    texts = ["18446744073709551615, 9007199254740993", "NaN, -Infinity"]
    for place, text in zip(("fieldset", "fieldset + fieldset"), texts, strict=True):
        page.fill(f"{place} [name=shape]", "1, 2")
        page.fill(f"{place} [name=data]", text)
    assert send(page) == texts


def test_16_bit_floats_travel_as_binary_data(server, page):
    page.open(server, at("halves", "request"))
    page.fill("[name=data]", "-1.5")
    assert send(page) == ["-1.5", "0.25"]
    page.click("button", "Save request.bin")
    page.until((page.downloads / "request.bin").exists)
    run_curl(page)
    expected = np.float16(-1.5).tobytes() + np.array(0.25, ml_dtypes.bfloat16).tobytes()
    assert (page.downloads / "response.bin").read_bytes().endswith(expected)

    source = """const [values, datatype] = arguments;
      return import("./ui/tensors.js").then(({ toHalf, fromHalf }) =>
        values.map((value) => fromHalf(toHalf(value, datatype), datatype)))"""
    ties = [2049, 2051, 257, 259, 2**-25, 3 * 2**-25, 0, 65504]
    values = np.float32([*ties, *np.geomspace(1e-9, 6e4, 300), *-np.geomspace(1e-40, 1, 100)])
    for datatype, dtype in (("FP16", np.float16), ("BF16", ml_dtypes.bfloat16)):
        rounded = values.astype(dtype).astype(float).tolist()
        assert page.script(source, values.tolist(), datatype) == rounded


def test_an_optional_input_is_sent_if_it_is_ticked(server, page):
    page.open(server, at("biased", "request"))
    assert send(page) == ["100.25"]
    page.click("fieldset [type=checkbox]")
    assert send(page) == ["0.5"]
    page.click(".tabs a", "Profile")
    page.click("#record-own")
    page.wait_for("#kernels h2", "given x, bias")


def test_it_works_behind_a_proxy_that_adds_a_prefix(server, page):
    class Proxy(http.server.BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith("/prefix/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.removeprefix("/prefix")
            with opened(server, self.command, path, body, dict(self.headers)) as response:
                self.send_response_only(response.status)
                del response.headers["Connection"]
                self.flush_headers()
                return self.wfile.write(response.headers.as_bytes(policy=HTTP) + response.read())

        do_GET = do_POST = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            base = f"http://127.0.0.1:{proxy.server_port}/prefix"
            page.driver.get(f"{base}/ui/#{at('counter', 'request')}")
            assert send(page) == ["1, 1"]
            assert page.wait_for("#curl").startswith(f"curl '{base}/v2/models/counter/")
        finally:
            proxy.shutdown()


def test_streams_and_sequences(server, page):
    page.open(server, at("stream", "request"))
    page.fill("[name=shape]", "2")
    page.fill("[name=data]", '["<b>a</b>", "it\'s"]')
    send(page)
    events = page.wait_for(".events", "it's").splitlines()
    assert [json.loads(event)["OUT"] for event in events] == ["<b>a</b>", "it's"]
    assert run_curl(page).decode() == "".join(f"data: {event}\n\n" for event in events)

    page.fill("[name=parameters]", '{"times": 50000, "fail_at": 99999}')
    send(page)
    assert len(page.wait_for(".events", "failed at 99999").splitlines()) == 1000

    # Paced, since the server hangs up on a reader that a flood leaves far behind.
    page.fill("[name=parameters]", '{"times": 1000000000, "pause_ms": 20}')
    page.click("#send")
    page.wait_for(".events")
    page.click("main button", "Cancel")
    page.wait_for("#status", "cancelled")

    page.open(server, at("counter", "request"))
    assert send(page) == ["1, 1"]


def test_the_profile_times_the_forms_request_or_live_traffic(server, page):
    page.open(server, at("mlp", "profile"))
    page.click("#record-own")
    page.until(lambda: tile(page, "Runs timed") == "10")
    (program,) = call(server, "GET", "/v2/models/mlp/profile")[1]["programs"]
    slowest_first = sorted(program["kernels"], key=lambda kernel: -kernel["ns"])
    assert page.texts("#kernels .reason") == [", ".join(k["sources"]) for k in slowest_first]
    page.photograph("profile")

    page.click("#record-live")
    page.until(lambda: tile(page, "Runs timed") == "0 of 100")
    with traffic(server):
        page.until(lambda: tile(page, "Runs timed") == "100")

    page.open(server, at("counter", "profile"))
    page.wait_for("#kernels", "did not compile")


def test_names_stay_text_in_the_page_and_in_the_shell(server, page):
    page.open(server)
    page.click("#index a[href*=onerror]")
    assert page.wait_for("h1", "onerror") == spelled_out(HOSTILE)
    for tab, selector in (("Configuration", "td"), ("Profile", ".reason"), ("Request", "legend")):
        page.click(".tabs a", tab)
        page.wait_for(selector, "<img src=x onerror=alert(1)>")
        assert page.texts("nav img, main img") == []
    assert send(page) == ["-0.25, -0.62"]
    page.photograph("hostile")

    answer = json.loads(run_curl(page))
    assert (answer["model_name"], answer["outputs"][0]["name"]) == (HOSTILE, f"{HOSTILE}!")
    assert not (page.downloads / "pwned").exists()
    assert "\u202e" not in page.wait_for("#curl")

    page.open(server, at("<img src=y>", "__proto__"))
    page.wait_for("#view .notice", "no such model")
    assert page.texts("h1") == ["<img src=y>"]

    # Were a script ever to try, the policy would stop it.
    source = "try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; }"
    assert page.script(source) == "TypeError"
    assert all("TrustedHTML" in complaint for complaint in page.complaints())


def test_it_shows_nothing_without_the_token(repository, page):
    with serve(repository, env=os.environ | {"INGOT_ACCESS_TOKEN": TOKEN}) as server:
        page.open(server, at("mlp", "request"))
        give_access(page, "wrong")
        page.wait_for("#access-problem", "token is wrong")
        assert page.texts("#view, #models, #server") == ["", "", ""]
        page.photograph("token")
        give_access(page, "\u20ac")
        page.wait_for("#access-problem", "cannot send")

        give_access(page, TOKEN)
        send(page)
        page.driver.refresh()
        assert "outputs" in json.loads(run_curl(page, INGOT_ACCESS_TOKEN=TOKEN))
        assert TOKEN not in page.driver.page_source + page.driver.current_url
        assert page.script("return [localStorage.length, document.cookie]") == [0, ""]

        page.click("#open-access")
        page.click("#forget")
        page.wait_for("#notices", "needs its access token")
        assert page.texts("#view, #models, #server") == ["", "", ""]


def test_restricted_routes_need_their_header(repository, page):
    flag = "--http-restricted-api=health,model-repository,model-config,inference,trace:a-key=open"
    with serve(repository, flag) as server:
        page.open(server, at("mlp", "profile"))
        page.wait_for("#notices", "expecting header 'a-key'")
        page.wait_for("#kernels", "expecting header 'a-key'")
        assert "broken" not in page.wait_for("#models")
        assert page.texts("#summary") == []
        page.click(".tabs a", "Request")
        send(page, "403")
        page.photograph("restricted")

        page.click("#open-access")
        give_access(page, headers="a-key: open")
        page.wait_for("#models", "broken")
        send(page)
        assert "open" not in page.wait_for("#curl")
        assert "outputs" in json.loads(run_curl(page, INGOT_HEADER_A_KEY="open"))


def test_it_follows_loads_and_says_when_the_server_has_gone(repository, page):
    with serve(repository, "--model-control-mode=explicit") as server:
        page.open(server, at("mlp"))
        page.wait_for("#view .badge", "not loaded")
        assert call(server, "POST", "/v2/repository/models/mlp/load")[0] == 200
        page.wait_for("#view", "version 2")
        page.wait_for(".tabs")
        assert call(server, "POST", "/v2/repository/models/mlp/unload")[0] == 200
        page.wait_for("#view .badge", "unavailable")
        assert page.texts(".tabs") == []
    page.wait_for("#notices", "does not answer")


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(server, page):
    overflow = "const e = document.documentElement; return e.scrollWidth - e.clientWidth"
    pages = {"overview": "", "hostile": at(HOSTILE, "request")}
    pages |= {tab: at("mlp", tab) for tab in ("activity", "request", "profile", "config")}
    backgrounds = {}
    page.open(server)
    with traffic(server):
        page.until(lambda: tile(page, "Mean batch") not in (None, "\u2013"))
        for name, fragment in pages.items():
            page.script("location.hash = arguments[0]", fragment)
            for width, scheme in ((1280, "light"), (1280, "dark"), (360, "light")):
                page.resize(width, scheme, height=1100)
                time.sleep(0.3)
                page.wait_for(".card")
                assert page.script(overflow) == 0, (name, width)
                backgrounds[scheme] = page.find("body").value_of_css_property("background-color")
                page.photograph(f"{name}-{width}-{scheme}")
    assert backgrounds["light"] != backgrounds["dark"]
