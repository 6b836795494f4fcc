"""Loading, reloading and stopping Python models, and what readiness says meanwhile."""

import concurrent.futures
import json
import os
import re
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from hosted_models import X_TO_Y, python_model, source_of, x_of
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, wait_until

HTTP = Protocol("http")
CONSTANT = "def execute(self, requests): return [answer(y=[{}]) for _ in requests]\n"
WARM_UP = """model_warmup { batch_size: 1
  inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }"""


def y_of(client, model, x=0):
    return client.infer(model, x_of(HTTP, x)).as_numpy("y")[0]


def line_of(client, model):
    return next(line for line in client.get_model_repository_index() if line["name"] == model)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("hosting")
    (root / "models").mkdir()
    (root / "uploads").mkdir()
    return root


@pytest.fixture(scope="module")
def server(root):
    flags = f"--model-repository={root / 'models'}", "--model-control-mode=explicit"
    with serving.serve(*flags, env=os.environ | {"TMPDIR": str(root / "uploads")}) as started:
        yield started


@pytest.fixture
def client(server):
    with HTTP.connect(server, network_timeout=120) as connected:
        yield connected


def test_readiness_follows_a_worker_that_dies_and_comes_back(client, root):
    file = python_model(
        root / "models",
        "mortal",
        X_TO_Y,
        """
        def initialize(self, args):
            while (HERE / "wait").exists():
                time.sleep(0.01)

        def execute(self, requests):
            return [answer(y=[1])] if x(requests[0]) == 0 else os._exit(3)
        """,
    )
    client.load_model("mortal")
    file.with_name("wait").touch()
    with pytest.raises(InferenceServerException):
        y_of(client, "mortal", 1)
    assert not client.is_model_ready("mortal")
    assert not client.is_server_ready()
    assert client.is_server_live()
    line = line_of(client, "mortal")
    assert line["state"] == "UNAVAILABLE"
    assert "3" in line["reason"]
    with pytest.raises(InferenceServerException, match=r"\[503\].*'mortal' version 1 is not ready"):
        y_of(client, "mortal")

    file.with_name("wait").unlink()
    wait_until(client.is_server_ready)
    assert line_of(client, "mortal")["state"] == "READY"
    assert y_of(client, "mortal") == 1


def test_queued_requests_fail_when_the_last_worker_dies(client, server, root):
    batching = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
    methods = """
        def initialize(self, args):
            while (HERE / "running").exists():
                time.sleep(0.01)

        def execute(self, requests):
            (HERE / "running").touch()
            while not (HERE / "die").exists():
                time.sleep(0.01)
            os._exit(3)
        """
    file = python_model(root / "models", "doomed", X_TO_Y + batching, methods)
    client.load_model("doomed")

    def failure():
        with HTTP.connect(server) as own, pytest.raises(InferenceServerException) as raised:
            own.infer("doomed", HTTP.inputs(x=np.int32([[0]])))
        return raised.value.status()

    def are_queued():
        with urllib.request.urlopen(server.metrics_url) as reply:
            return re.search(rb'pending_request_count{model="doomed".*} 3\n', reply.read())

    # Two run, two are a batch that is due, and one waits for company.
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        requests = [pool.submit(failure) for _ in range(5)]
        wait_until(lambda: file.with_name("running").exists() and are_queued())
        file.with_name("die").touch()
        assert sorted(request.result() for request in requests) == 2 * ["500"] + 3 * ["503"]
    client.unload_model("doomed")


def test_an_uploaded_folder_lasts_for_restarts_and_goes_with_the_model(client, root):
    config = {
        role: [{"name": name, "data_type": "TYPE_INT32", "dims": [1]}]
        for role, name in (("input", "x"), ("output", "y"))
    }
    source = source_of("""
        def execute(self, requests):
            return os._exit(1) if x(requests[0]) else [answer(y=[int((HERE / "y").read_text())])]
        """)
    files = {"file:1/model.py": source.encode(), "file:1/y": b"42"}
    client.load_model("uploaded", config=json.dumps(config), files=files)
    with pytest.raises(InferenceServerException):
        y_of(client, "uploaded", 1)
    wait_until(lambda: client.is_model_ready("uploaded"))
    assert y_of(client, "uploaded") == 42
    assert list((root / "uploads").glob("*/1/model.py"))
    client.unload_model("uploaded")
    wait_until(lambda: not list((root / "uploads").glob("*/1/model.py")))


def test_a_model_loads_others_as_it_starts_warms_up_and_runs_and_unloads_itself(client, root):
    for name in ("at_start", "at_warm_up", "later"):
        python_model(root / "models", name, X_TO_Y, CONSTANT.format(7))
    python_model(
        root / "models",
        "loader",
        X_TO_Y + WARM_UP,
        """
        def initialize(self, args):
            pb_utils.load_model("at_start")
            assert pb_utils.is_model_ready("at_start")

        def execute(self, requests):
            if x(requests[0]) == 2:
                pb_utils.unload_model("loader")
            else:
                pb_utils.load_model("later" if x(requests[0]) else "at_warm_up")
            return [answer(y=[5])]
        """,
    )
    client.load_model("loader")
    assert (y_of(client, "at_start"), y_of(client, "at_warm_up")) == (7, 7)
    assert y_of(client, "loader", 1) == 5
    assert y_of(client, "later") == 7
    assert y_of(client, "loader", 2) == 5
    assert not client.is_model_ready("loader")


def test_a_model_that_loads_itself_is_an_error(client, root):
    for name, other in (("ping", "pong"), ("pong", "ping")):
        start = f"def initialize(self, args): pb_utils.load_model({other!r})\n"
        python_model(root / "models", name, X_TO_Y, start + CONSTANT.format(0))
    with pytest.raises(InferenceServerException, match="its own load: ping -> pong -> ping"):
        client.load_model("ping")
    assert client.is_server_ready()


def calling(model):
    return f"""
def execute(self, requests):
    call = pb_utils.InferenceRequest(
        model_name={model!r}, inputs=requests[0].inputs(), requested_output_names=["y"]
    )
    return [call.exec()]
"""


@pytest.mark.parametrize(
    ("instances", "refused"), [(1, "the call to model 'lazy1'"), (2, "unloading 'needy2'")]
)
def test_a_load_whose_warm_up_waits_for_its_asker_is_an_error(client, root, instances, refused):
    lazy, needy = f"lazy{instances}", f"needy{instances}"
    python_model(
        root / "models",
        lazy,
        X_TO_Y + f"instance_group {{ count: {instances} }}",
        f"""
        def execute(self, requests):
            if x(requests[0]) != 1:
                pb_utils.load_model({needy!r})
            return [answer(y=[1])]
        """,
    )
    python_model(root / "models", needy, X_TO_Y + WARM_UP, calling(lazy))
    client.load_model(lazy)
    with pytest.raises(InferenceServerException, match=f"{refused} would wait for ever") as raised:
        y_of(client, lazy)
    assert f"{needy} (warming up) -> {lazy}" in str(raised.value)
    assert y_of(client, lazy, 1) == 1


def test_a_decoupled_warm_up_loads_others_but_not_itself_after_execute_returns(client, root):
    python_model(root / "models", "from_thread", X_TO_Y, CONSTANT.format(7))
    file = python_model(
        root / "models",
        "streamer",
        X_TO_Y + WARM_UP + "model_transaction_policy { decoupled: true }",
        """
        def execute(self, requests):
            import contextvars, threading
            sender = requests[0].get_response_sender()
            threading.Timer(0.2, contextvars.copy_context().run, (self.work, sender)).start()

        def work(self, sender):
            pb_utils.load_model("from_thread")
            try:
                pb_utils.load_model("streamer")
            except pb_utils.TritonModelException as error:
                (HERE / "error").write_text(str(error))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
    )
    client.load_model("streamer")
    assert y_of(client, "from_thread") == 7
    assert "-> streamer" in file.with_name("error").read_text()


def test_a_slow_finalize_holds_up_neither_a_reload_nor_requests(client, root):
    finalize = f"""
def finalize(self):
    while not pathlib.Path({str(root / "go on")!r}).exists():
        time.sleep(0.01)
    pathlib.Path({str(root / "finalized")!r}).touch()
"""
    file = python_model(root / "models", "slow", X_TO_Y, CONSTANT.format(1) + finalize)
    client.load_model("slow")
    file.write_text(source_of(CONSTANT.format(2)))
    client.load_model("slow")
    assert y_of(client, "slow") == 2
    assert not (root / "finalized").exists()
    (root / "go on").touch()
    wait_until((root / "finalized").exists)


def test_a_poll_ignores_what_a_model_writes_as_it_loads_and_sees_an_edit(tmp_path):
    models, starts = tmp_path / "models", tmp_path / "starts"
    start = f"""
def initialize(self, args):
    (HERE / "download").write_bytes(os.urandom(8))
    with open({str(starts)!r}, "a") as log:
        log.write("x")
"""
    file = python_model(models, "writer", X_TO_Y, CONSTANT.format(1) + start)
    flags = f"--model-repository={models}", "--model-control-mode=poll"
    with (
        serving.serve(*flags, "--repository-poll-secs=0.02") as server,
        HTTP.connect(server) as client,
    ):

        def let_polls_pass(name):
            # Whatever changed before this model came is acted on by the time the next has.
            for each in (f"{name}_a", f"{name}_b"):
                python_model(models, each, X_TO_Y, CONSTANT.format(0))
                wait_until(lambda each=each: client.is_model_ready(each))

        (file.parent / "__pycache__").mkdir(exist_ok=True)
        (file.parent / "__pycache__" / "late.pyc").touch()
        let_polls_pass("first")
        assert starts.read_text() == "x"

        file.with_name("next").write_text(source_of(CONSTANT.format(2) + start))
        file.with_name("next").replace(file)
        wait_until(lambda: y_of(client, "writer") == 2)
        let_polls_pass("second")
        assert starts.read_text() == "xx"


def test_stopping_finalizes_the_idle_and_kills_the_stuck(tmp_path):
    finalize = 'def finalize(self): (HERE / "finalized").touch()\n'
    idle = python_model(tmp_path, "idle", X_TO_Y, CONSTANT.format(0) + finalize)
    stuck = python_model(
        tmp_path,
        "stuck",
        X_TO_Y,
        """
        def execute(self, requests):
            (HERE / f"{os.getpid()}.pid").touch()
            time.sleep(600)
        """,
    )

    def call(server):
        with HTTP.connect(server) as client:
            return y_of(client, "stuck")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        with serving.serve(f"--model-repository={tmp_path}", "--exit-timeout-secs=1") as server:
            request = pool.submit(call, server)
            (marker,) = wait_until(lambda: list(stuck.parent.glob("*.pid")))
        assert request.exception(timeout=60)
    assert idle.with_name("finalized").exists()
    assert not Path("/proc", marker.stem).exists()


def test_a_model_that_says_it_is_not_ready_has_not_failed_to_load(tmp_path):
    ready = 'def is_ready(self): return (HERE / "ready").exists()\n'
    file = python_model(tmp_path, "shy", X_TO_Y, CONSTANT.format(1) + ready)
    with serving.serve(f"--model-repository={tmp_path}") as server, HTTP.connect(server) as client:
        wait_until(lambda: not client.is_server_ready())
        file.with_name("ready").touch()
        wait_until(client.is_server_ready)
        assert y_of(client, "shy") == 1
