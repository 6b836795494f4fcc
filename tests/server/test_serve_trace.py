"""The trace extension: its settings through tritonclient, and the files that it writes."""

import contextlib
import json

import pytest
from monitored_models import call, repository_flags
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until

STAGES = [
    "REQUEST_START",
    "QUEUE_START",
    "COMPUTE_START",
    "COMPUTE_INPUT_END",
    "COMPUTE_OUTPUT_START",
    "COMPUTE_END",
    "REQUEST_END",
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def traced(protocol, tmp_path, file):
    """Gives a client of a server with these --trace-config values, and the file."""

    @contextlib.contextmanager
    def start(*settings):
        flags = [f"--trace-config={setting}" for setting in (f"triton,file={file}", *settings)]
        with (
            serving.serve(*repository_flags(tmp_path), *flags) as server,
            protocol.connect(server) as client,
        ):
            yield client

    return start


def update(protocol, client, model="", **changes):
    """Returns the settings as HTTP has them."""
    if changes:
        settings = client.update_trace_settings(model, changes, **protocol.as_json)
    else:
        settings = client.get_trace_settings(model, **protocol.as_json)
    if protocol.name == "http":
        return settings
    values = {key: setting["value"] for key, setting in settings["settings"].items()}
    return {key: value if key == "trace_level" else value[0] for key, value in values.items()}


def read(path):
    """The traces in a file by id, each with its elements joined."""
    traces = {}
    for element in json.loads(path.read_text()):
        trace = traces.setdefault(element["id"], {"times": {}, "tensors": {}})
        if "timestamps" in element:
            trace["times"] |= {stamp["name"]: stamp["ns"] for stamp in element["timestamps"]}
        elif "activity" in element:
            trace["tensors"][element["activity"]] = element["tensor"]
        else:
            trace |= element
    return traces


def request_ids(path):
    return sorted(trace["request_id"] for trace in read(path).values())


def test_a_models_settings_override_the_servers_until_cleared(protocol, traced, file):
    with traced("rate=6") as client:
        initial = {
            "trace_file": str(file),
            "trace_mode": "triton",
            "trace_level": ["OFF"],
            "trace_rate": "6",
            "trace_count": "-1",
            "log_frequency": "0",
        }
        assert update(protocol, client) == initial
        own = {"trace_level": ["TIMESTAMPS", "TENSORS"], "trace_rate": "2"}
        assert update(protocol, client, "echo", **own) == initial | own
        shared = {"trace_rate": "9", "trace_count": "5"}
        assert update(protocol, client, **shared) == initial | shared
        assert update(protocol, client, "echo") == initial | shared | own
        assert update(protocol, client, "chain") == initial | shared
        assert update(protocol, client, "echo", **dict.fromkeys(own)) == initial | shared
        assert update(protocol, client, **dict.fromkeys(shared)) == initial

        for changes, words in [
            ({"trace_file": str(file.with_name("other"))}, "can not be updated"),
            ({"trace_rate": "0"}, "trace_rate"),
            ({"trace_rate": "1.5"}, "trace_rate"),
            ({"trace_level": ["OFF", "TENSORS"]}, "trace_level"),
            ({"trace_level": ["ALL"]}, "'ALL'"),
            ({"trace_speed": "1"}, "'trace_speed'"),
        ]:
            with pytest.raises(InferenceServerException, match=words):
                update(protocol, client, log_frequency="7", **changes)
        with pytest.raises(InferenceServerException, match="unknown model"):
            update(protocol, client, "absent", trace_rate="1")
        assert update(protocol, client) == initial
    assert not file.exists()


def test_every_nth_request_is_traced_through_its_stages(protocol, traced, file):
    with traced("level=TIMESTAMPS", "rate=2") as client:
        for name in ["a", 'b"\n', "c", "d"]:
            call(protocol, client, request_id=name)

        def is_readable():
            with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
                return request_ids(file) == ['b"\n', "d"]

        wait_until(is_readable)

    for trace in read(file).values():
        assert (trace["model_name"], trace["model_version"], trace["tensors"]) == ("echo", 1, {})
        first = {"http": "HTTP_RECV_START", "grpc": "GRPC_WAITREAD_START"}[protocol.name]
        stages = [first, *STAGES, f"{protocol.name.upper()}_SEND_END"]
        times = [trace["times"][stage] for stage in stages]
        assert times == sorted(times)


def test_steps_name_their_ensemble_and_show_their_tensors(protocol, traced, file):
    with traced("rate=1") as client:
        update(protocol, client, "chain", trace_level=["TENSORS"])
        call(protocol, client, "echo")
        call(protocol, client, "chain", rows=2)

    whole, *steps = (trace for _, trace in sorted(read(file).items()))
    assert whole["model_name"] == "chain" and "parent_id" not in whole
    assert [(step["model_name"], step["parent_id"]) for step in steps] == [
        ("echo", whole["id"])
    ] * 2
    tensor = {"data": "0,1,2,3", "shape": "2,2", "dtype": "INT32"}
    for trace in [whole, *steps]:
        assert trace["times"] == {}
        assert trace["tensors"] == {
            "TENSOR_QUEUE_INPUT": {"name": "INPUT0", **tensor},
            "TENSOR_BACKEND_OUTPUT": {"name": "OUTPUT0", **tensor},
        }


def test_log_frequency_numbers_the_files(protocol, traced, file):
    with traced("level=TIMESTAMPS", "rate=1", "triton,log-frequency=2") as client:
        for name in "abcde":
            call(protocol, client, request_id=name)
    files = {path.name: request_ids(path) for path in file.parent.glob("trace.json*")}
    sizes = {name: len(ids) for name, ids in files.items()}
    assert sizes == {"trace.json.0": 2, "trace.json.1": 2, "trace.json.2": 1}
    assert sorted(name for ids in files.values() for name in ids) == list("abcde")


def test_tracing_ends_with_its_count_and_leaves_a_numbered_file(protocol, traced, file):
    with traced("level=TIMESTAMPS", "rate=1", "count=2") as client:
        left = []
        for name in "abc":
            call(protocol, client, request_id=name)
            left.append(update(protocol, client)["trace_count"])
        assert left == ["1", "0", "0"]
        wait_until(file.with_name("trace.json.0").exists)
    assert request_ids(file.with_name("trace.json.0")) == ["a", "b"]
    assert not file.exists()


def test_tracing_cannot_be_switched_on_without_a_file(protocol, tmp_path):
    with serving.serve(*repository_flags(tmp_path)) as server, protocol.connect(server) as client:
        for model in ["", "echo"]:
            with pytest.raises(InferenceServerException, match="triton,file=FILE"):
                update(protocol, client, model, trace_level=["TIMESTAMPS"])


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("level=TIMESTAMPS", "tracing needs a file"),
        ("triton,file={}/absent/trace.json", "cannot write the trace file"),
        ("triton,file={}", "must be an ordinary file"),
    ],
)
def test_a_trace_that_could_not_be_written_fails_the_start(tmp_path, setting, words):
    flags = [*repository_flags(tmp_path), "--trace-config", setting.format(tmp_path)]
    with pytest.raises(RuntimeError, match=f"did not start:\n.*{words}"), serving.serve(*flags):
        pass
