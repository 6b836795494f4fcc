"""A model.py under `ingot serve`, as tritonclient sees it. The models are in backend_models/."""

import collections
import concurrent.futures
import contextlib
import json
import queue
import re
import shutil
import socket
import threading
import types
import unittest.mock
import urllib.request
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

import ingot.backend_utils as pb_utils
import serving
from ingot._worker import serve_connection
from ingot._worker.connection import Connection
from ingot._worker.transfer import read_tensors
from triton_clients import Protocol, wait_until, write_model

SOURCES = Path(__file__).with_name("backend_models")
GRPC = Protocol("grpc")
NUMBERS = ["BOOL", "FP16", "FP32", "FP64"]
NUMBERS += [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]

CASES = """
input { name: "x" data_type: TYPE_INT32 dims: -1 }
output [{ name: "y" data_type: TYPE_INT32 dims: -1 },
        { name: "json" data_type: TYPE_STRING dims: 1 }]
"""
DECOUPLED = CASES + "model_transaction_policy { decoupled: true }\n"
PATIENT = "max_sequence_idle_microseconds: 600000000"
ECHO = "".join(
    f'input {{ name: "in_{name}" data_type: TYPE_{name} dims: [-1, -1] optional: true }}\n'
    f'output {{ name: "out_{name}" data_type: TYPE_{name} dims: [-1, -1] }}\n'
    for name in [*NUMBERS, "BF16", "STRING"]
)
MODELS = {
    "echo": ("echo", ECHO),
    "plain": ("plain", CASES),
    "stream": ("stream", DECOUPLED),
    "awaiting": ("awaiting", CASES),
    "awaiting_stream": ("awaiting", DECOUPLED),
    "sequence": ("sequence", f"{DECOUPLED} sequence_batching {{ {PATIENT} }}"),
    "iterative": (
        "sequence",
        f"{DECOUPLED} sequence_batching {{ {PATIENT} iterative_sequence: true }}",
    ),
    # A batch waits until it is full.
    "completed": ("completed", "dynamic_batching { max_queue_delay_microseconds: 600000000 }"),
}


def write_python_model(repository, name, source, config):
    if config is not None:
        config = f'backend: "python"\ninstance_group {{ kind: KIND_CPU count: 1 }}\n{config}'
    folder = write_model(repository, name, config) / "1"
    (folder / "model.py").write_text(source)
    shutil.copy(SOURCES / "common.py", folder)


def source_of(name):
    return (SOURCES / f"{name}.py").read_text()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model_py") / "models"
    for name, (source, config) in {**MODELS, "spare": MODELS["echo"]}.items():
        write_python_model(folder, name, source_of(source), config)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    flags = [f"--load-model={name}" for name in MODELS]
    with serving.serve(
        f"--model-repository={repository}", "--model-control-mode=explicit", *flags
    ) as running:
        yield running


@pytest.fixture
def grpc(server):
    with GRPC.connect(server) as connected:
        yield connected


def inputs_of(x=(0,), protocol=GRPC):
    return protocol.inputs(x=np.array(x, np.int32))


def said(result):
    return json.loads(result.as_numpy("json")[0])


def run(grpc, case, model="plain", x=(0,), **parameters):
    parameters["case"] = case
    return grpc.infer(model, inputs_of(x), parameters=parameters, client_timeout=120)


def logged(server, text):
    return wait_until(lambda: [line for line in server.log if text in line])


class Stream:
    """One gRPC stream."""

    def __init__(self, server):
        self.client = GRPC.connect(server)
        self.arrivals = queue.SimpleQueue()
        self.client.start_stream(lambda result, error: self.arrivals.put(error or result))

    def send(self, model, x=(0,), options=None, **parameters):
        self.client.async_stream_infer(
            model,
            inputs_of(x),
            parameters=parameters,
            enable_empty_final_response=True,
            **options or {},
        )

    def next(self):
        return self.arrivals.get(timeout=120)

    def until_final(self):
        """The results that have outputs."""
        results = []
        while True:
            result = self.next()
            assert not isinstance(result, Exception), result
            response = result.get_response()
            results += [result] if response.outputs else []
            if response.parameters["triton_final_response"].bool_param:
                return results

    def ask(self, model, **parameters):
        self.send(model, **parameters)
        return [said(result) for result in self.until_final()]

    def close(self):
        self.client.stop_stream(cancel_requests=True)
        self.client.close()


@pytest.fixture
def stream(server):
    with contextlib.closing(Stream(server)) as opened:
        yield opened


def echo(protocol, client, arrays, **parameters):
    inputs = protocol.inputs(**{f"in_{name}": array for name, array in arrays.items()})
    outputs = [protocol.module.InferRequestedOutput(f"out_{name}") for name in arrays]
    result = client.infer("echo", inputs, outputs=outputs, parameters=parameters)
    return {name: result.as_numpy(f"out_{name}") for name in arrays}


# Small tensors travel in the frame, and those above 16 KiB in shared memory.
@pytest.mark.parametrize("shape", [(0, 3), (1, 3), (1, 16384), (1, 16385), (300, 1000)])
@pytest.mark.parametrize("dlpack", [False, True])
def test_every_type_of_number_comes_back(protocol, client, shape, dlpack):
    values = np.random.default_rng(0).integers(-100, 100, shape)
    arrays = {name: values.astype(triton_to_np_dtype(name)) for name in NUMBERS}
    for name, result in echo(protocol, client, arrays, dlpack=dlpack).items():
        np.testing.assert_array_equal(result, arrays[name], strict=True)


@pytest.mark.parametrize("size", [3, 10_000])
def test_bf16_comes_back_through_dlpack(protocol, client, size):
    values = np.arange(size).astype(ml_dtypes.bfloat16).reshape(1, -1)
    result = echo(protocol, client, {"BF16": values}, dlpack=True)["BF16"]
    np.testing.assert_array_equal(result, values, strict=True)
    with pytest.raises(InferenceServerException, match="BF16"):
        echo(protocol, client, {"BF16": values})


@pytest.mark.parametrize("size", [0, 1, 16_000, 17_000, 2 << 20])
def test_bytes_come_back_with_their_nuls(protocol, client, size):
    text = np.random.default_rng(size).bytes(size)
    values = np.array([[text, b""], [b"\0a\0\0", b"\0" * (size // 100)]], dtype=object)
    assert echo(protocol, client, {"STRING": values})["STRING"].tolist() == values.tolist()


def test_a_tensor_of_no_strings_comes_back(protocol, client):
    assert echo(protocol, client, {"STRING": np.empty((0, 2), object)})["STRING"].shape == (0, 2)


@pytest.mark.parametrize(("name", "datatype"), [("FP32", "FP32"), ("STRING", "BYTES")])
def test_a_shape_that_numpy_cannot_hold_fails_only_its_request(grpc, name, datatype):
    vast = GRPC.module.InferInput(f"in_{name}", [0, 0], datatype)
    vast.set_data_from_numpy(np.empty((0, 0), triton_to_np_dtype(datatype))).set_shape([0, 2**62])
    with pytest.raises(InferenceServerException, match=f"cannot hold tensor 'in_{name}'") as raised:
        grpc.infer("echo", [vast])
    assert raised.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert echo(GRPC, grpc, {"INT8": np.ones((1, 1), np.int8)})["INT8"] == 1


def test_a_tensor_that_cannot_be_read_keeps_no_block():
    memory = np.zeros(1, np.uint8)
    segments = {1: types.SimpleNamespace(address=memory.ctypes.data)}
    lent = {"name": "x", "datatype": "UINT8", "shape": [1], "segment": 1}
    described = [
        {**lent, "block": 1},
        {**lent, "block": 2, "shape": [1] * 99},
        {**lent, "block": 3},
    ]
    released = collections.deque()
    with contextlib.suppress(pb_utils.TritonModelException):
        read_tensors(described, bytearray(), segments, released)
        pytest.fail("NumPy took 99 axes")
    assert sorted(released) == [1, 2, 3]


def test_sending_does_not_swallow_what_a_signal_handler_raises():
    sock = unittest.mock.Mock(**{"sendall.side_effect": [BrokenPipeError(32, ""), TimeoutError()]})
    connection = Connection(sock, on_lost=lambda: None)
    connection.log("info", "the server has gone")
    with pytest.raises(TimeoutError):
        connection.log("info", "the model's alarm rings")


def test_the_model_is_imported_as_under_triton(grpc, repository):
    seen = said(run(grpc, "surroundings"))
    folder = repository / "plain"
    config = json.loads(seen["args"].pop("model_config"))
    assert config["input"][0]["dims"] == [-1] and config["max_batch_size"] == 0
    assert seen["args"].pop("model_instance_name").startswith("plain_0")
    assert seen["args"] == {
        "model_name": "plain",
        "model_version": "1",
        "model_repository": str(folder),
        "model_instance_kind": "CPU",
        "model_instance_device_id": "0",
    }
    assert (seen["module"], seen["folder"]) == ("1.model", str(folder / "1"))
    assert {str(folder), str(folder / "1")} <= set(seen["path"])
    worker = Path(pb_utils.__file__).parent
    assert not {str(worker), str(worker.parent)} & set(seen["path"])
    assert not seen["has_ingot"]
    assert not list(repository.rglob("__pycache__"))
    assert said(run(grpc, "import_ingot")) is True


def test_a_request_has_what_the_client_sent(protocol, client):
    parameters = {"case": "describe", "text": 'é"\\\n', "number": -3, "flag": False}
    result = client.infer(
        "plain",
        inputs_of(protocol=protocol),
        outputs=[protocol.module.InferRequestedOutput("json")],
        request_id="né",
        timeout=600_000_000,
        parameters=parameters,
    )
    assert said(result) == {
        "id": "né",
        "parameters": parameters,
        "outputs": ["json"],
        "timeout": 600_000_000,
        "sequence": [0, 0],
    }


def test_a_response_has_parameters(protocol, client):
    result = client.infer(
        "plain", inputs_of(protocol=protocol), parameters={"case": "with_parameters"}
    )
    parameters = result.get_response(**protocol.as_json)["parameters"]
    if protocol.name == "grpc":
        parameters = {name: next(iter(value.values())) for name, value in parameters.items()}
        parameters["number"] = int(parameters["number"])
    assert parameters == {"text": 'é"\n', "number": -3, "flag": True}


def test_only_the_wanted_outputs_are_sent(server, grpc):
    assert said(run(grpc, "describe"))["outputs"] == ["json", "y"]
    wanted = [GRPC.module.InferRequestedOutput("y")]
    result = grpc.infer("plain", inputs_of(), outputs=wanted, parameters={"case": "with_extras"})
    assert [output.name for output in result.get_response().outputs] == ["y"]
    assert logged(server, "output 'undeclared' is left out")


def test_inputs_are_writable_and_stay_valid_when_kept(grpc):
    before = said(run(grpc, "resources"))
    sizes = [3, 5000, 300_000] * 20
    for value, size in enumerate(sizes):
        assert (run(grpc, "keep", x=np.full(size, value)).as_numpy("y") == value + 1).all()
    assert said(run(grpc, "resources"))["descriptors"] == before["descriptors"]
    assert said(run(grpc, "forget")) == [[value + 1] * 2 for value in range(len(sizes))]


def test_memory_that_the_model_lets_go_is_used_again(grpc):
    def shared_after(rounds):
        for _ in range(rounds):
            run(grpc, "keep", x=np.zeros(1 << 20, np.int32))
            run(grpc, "forget")
        return said(run(grpc, "resources"))["shared"]

    warm = shared_after(3)
    # The inputs alone are 200 MB.
    assert warm > 0 and shared_after(50) < warm + 100e6


def test_an_idle_worker_gives_back_what_the_model_lets_go(grpc):
    def resident_kilobytes():
        return int(re.search(r"RssShmem:\s*(\d+)", status.read_text())[1])

    status = Path(f"/proc/{said(run(grpc, 'process'))}/status")
    run(grpc, "keep", x=np.zeros(4 << 20, np.int32))
    assert resident_kilobytes() >= 16 << 10
    run(grpc, "forget_later")
    wait_until(lambda: resident_kilobytes() < 16 << 10)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_model_may_use_multiprocessing(grpc, method):
    assert said(run(grpc, "with_children", method=method)) is True


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("INTERNAL", "INTERNAL"),
        ("INVALID_ARG", "INVALID_ARGUMENT"),
        ("NOT_FOUND", "NOT_FOUND"),
        ("UNAVAILABLE", "UNAVAILABLE"),
        ("UNSUPPORTED", "UNIMPLEMENTED"),
        ("CANCELLED", "CANCELLED"),
        ("UNKNOWN", "INTERNAL"),
        ("ALREADY_EXISTS", "INVALID_ARGUMENT"),
    ],
)
def test_an_errors_code_is_the_status(grpc, code, status):
    with pytest.raises(InferenceServerException, match="as asked") as raised:
        run(grpc, "error", code=code)
    assert raised.value.status() == f"StatusCode.{status}"


@pytest.mark.parametrize(
    ("model", "case", "message"),
    [
        ("plain", "raises", r"(?s)ValueError: bad . luck.*model\.py.*raises"),
        ("plain", "raises_at_length", "ValueError: xxx"),
        ("plain", "exits", "SystemExit: 3"),
        ("plain", "too_many", "2 responses for 1 requests"),
        ("plain", "no_list", "must return a list"),
        ("plain", "no_response", "a dict in the place of a response"),
        ("plain", "nothing", "return an InferenceResponse"),
        ("plain", "none_in_list", "return an InferenceResponse"),
        ("plain", "answered_and_rescheduled", "must return None"),
        ("awaiting", "raises", "ValueError: bad luck"),
        ("awaiting", "is_cancelled", "CancelledError"),
        ("awaiting", "exits", "SystemExit"),
    ],
)
def test_a_mistake_fails_the_request_and_spares_the_worker(grpc, model, case, message):
    process = said(run(grpc, "process", model))
    with pytest.raises(InferenceServerException, match=message) as raised:
        run(grpc, case, model)
    assert "_worker/" not in raised.value.message()
    assert said(run(grpc, "process", model)) == process


def test_a_model_that_is_not_decoupled_may_use_its_sender_once(grpc):
    assert said(run(grpc, "from_thread")) == 7
    assert said(run(grpc, "by_sender")) == "first"
    for name in ("no response", "second response"):
        assert "decoupled" in said(run(grpc, "note", name=name))


def test_a_threads_call_is_not_taken_for_a_later_requests(server, grpc):
    def id_of_call(case, request_id):
        return said(
            grpc.infer("plain", inputs_of(), parameters={"case": case}, request_id=request_id)
        )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        first = pool.submit(id_of_call, "call_from_thread", "first")
        logged(server, "a thread is waiting to call")
        assert id_of_call("release_thread", "second") == "second"
        assert first.result() == ""
    assert id_of_call("call_from_pool", "third") == "third"


def test_a_call_from_initialize_raises(grpc):
    assert "initialize" in said(run(grpc, "note", name="initialize"))


def test_execute_sees_a_cancellation(server, grpc):
    call = grpc.async_infer(
        "plain", inputs_of(), lambda result, error: None, parameters={"case": "until_cancelled"}
    )
    logged(server, "waiting to be cancelled")
    call.cancel()
    assert said(run(grpc, "note", name="cancelled")) is True


def test_each_request_of_a_batch_gets_its_own_response(server, grpc):
    config = grpc.get_model_config("completed").config
    assert (config.max_batch_size, [output.name for output in config.output]) == (4, ["y", "batch"])
    rows = [np.full((1, 5000), value) for value in (1, -1, 2, 3)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(grpc.infer, "completed", inputs_of(x)) for x in rows]
    assert "negative" in str(calls[1].exception())
    for index in (0, 2, 3):
        assert calls[index].result().as_numpy("batch").item() == 4
        assert np.array_equal(calls[index].result().as_numpy("y"), 2 * rows[index])
    (warning,) = logged(server, "in the same memory in two responses")
    assert "output 'batch'" in warning


def test_a_model_needs_no_configuration_and_is_finalized(protocol, client, repository):
    name = f"bare_{protocol.name}"
    write_python_model(repository, name, source_of("completed"), None)
    client.load_model(name)
    assert client.infer(name, inputs_of([[4]], protocol)).as_numpy("y").tolist() == [[8]]
    marker = repository.parent / f"{name}.finalized"
    assert not marker.exists()
    client.unload_model(name)
    wait_until(marker.exists)


CLASS = "class TritonPythonModel:\n  def execute(self, requests): pass\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def (", r"(?s)SyntaxError.*model\.py\", line 1"),
        ("import tensor", "No module named 'tensor'"),
        ("", "must define a class named TritonPythonModel"),
        ("class TritonPythonModel: pass", "needs a method execute"),
        (CLASS + "  def initialize(self, args): 1 / 0", "initialize failed: ZeroDivisionError"),
        (CLASS + "  def auto_complete_config(config): pass", "must return the ModelConfig"),
        (
            CLASS + "  def auto_complete_config(config):\n"
            "    config.add_input({'name': 'x', 'data_type': 'TYPE_FP32', 'dims': [-1]})",
            "'data_type' of input 'x' is TYPE_INT32",
        ),
    ],
    ids=["syntax", "import", "class", "execute", "initialize", "no config", "conflict"],
)
def test_a_model_that_cannot_start_says_why(grpc, repository, source, message):
    write_python_model(repository, "broken", source, CASES)
    with pytest.raises(InferenceServerException, match=message):
        grpc.load_model("broken")


@pytest.mark.parametrize("cause", ["unready", pytest.param("hang", marks=pytest.mark.full)])
def test_is_ready_decides_readiness(grpc, repository, cause):
    marker = repository / "plain" / cause
    marker.touch()
    try:
        wait_until(lambda: not grpc.is_model_ready("plain"))
    finally:
        marker.unlink()
    wait_until(lambda: grpc.is_model_ready("plain"))


def test_the_logger_writes_to_the_servers_log(server, grpc):
    run(grpc, "log")
    for level in ("info", "warn", "error"):
        assert len(logged(server, f"a {{}} %s line at {level}")) == 1
    assert not any("line at verbose" in line for line in server.log)


def test_custom_metrics_are_reported_while_the_model_keeps_them(server, grpc):
    def metrics():
        with urllib.request.urlopen(server.metrics_url) as page:
            return page.read().decode()

    counter, gauge, clash = said(run(grpc, "count"))
    assert (counter, gauge) == (500, 5) and "plain_total" in clash
    assert {
        'plain_total{by="me"} 500',
        'plain_level{by="me"} 5',
        'plain_seconds_bucket{le="1"} 0',
        'plain_seconds_bucket{le="2"} 1',
        "plain_seconds_sum 1.5",
    } <= set(metrics().splitlines())
    run(grpc, "drop_metrics")
    wait_until(lambda: 'by="me"' not in metrics())


def test_a_model_loads_and_unloads_others(grpc):
    *seen, refusal = said(run(grpc, "control"))
    assert seen == [False, True, False, True] and "missing" in refusal
    wait_until(lambda: not grpc.is_model_ready("spare"))


@pytest.mark.parametrize(("steps", "size"), [(0, 1), (20, 1), (20, 100_000)])
def test_a_stream_has_what_a_reused_buffer_held(stream, steps, size):
    stream.send("stream", np.zeros(size), case="count", steps=steps)
    results = [result.as_numpy("y") for result in stream.until_final()]
    assert [(y.size, y.min(), y.max()) for y in results] == [(size, n, n) for n in range(steps)]


def test_64_streams_at_once_are_each_in_order(server):
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(contextlib.closing(Stream(server))) for _ in range(64)]
        for index, stream in enumerate(streams):
            x = np.full(5000 if index % 4 == 0 else 1, 1000 * index)
            stream.send("stream", x, case="count", steps=30, together=True)
        for index, stream in enumerate(streams):
            values = [set(result.as_numpy("y").tolist()) for result in stream.until_final()]
            assert values == [{1000 * index + step} for step in range(30)]


def test_a_sender_sees_a_cancellation(server, stream):
    with contextlib.closing(Stream(server)) as leaving:
        leaving.send("stream", case="until_cancelled")
        assert said(leaving.next()) == "started"
    wait_until(lambda: stream.ask("stream", case="note", name="cancelled") == [True])


def test_a_stream_goes_on_after_an_error(stream):
    stream.send("stream", case="error_between")
    assert said(stream.next()) == 1
    assert "a hiccup" in stream.next().message()
    assert said(stream.next()) == 2


def test_a_second_final_flag_raises(stream):
    assert stream.ask("stream", case="second_final") == [1]
    assert "closed" in stream.ask("stream", case="note", name="second final")[0]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("raises", "ValueError: bad luck"),
        ("returns", "must return None"),
        ("drops", "TRITONSERVER_RESPONSE_COMPLETE_FINAL"),
        ("drops_in_a_cycle", "TRITONSERVER_RESPONSE_COMPLETE_FINAL"),
    ],
)
def test_a_stream_that_the_model_abandons_fails(stream, case, message):
    stream.send("stream", case=case)
    assert said(stream.next()) == 1
    assert message in stream.next().message()


def test_an_exception_after_a_wait_fails_the_stream(stream):
    stream.send("awaiting_stream", case="raises")
    assert "ValueError: bad luck" in stream.next().message()


@pytest.mark.parametrize(("model", "most"), [("awaiting", 1), ("awaiting_stream", 1024)])
def test_async_calls_overlap_only_if_decoupled_and_within_a_bound(server, model, most):
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(contextlib.closing(Stream(server))) for _ in range(8)]
        each = most // 8 + 2
        for stream in streams * each:
            stream.send(model, case="crowd", size=most)
        assert {said(stream.next()) for stream in streams * each} == {most}


@pytest.mark.parametrize("sequence", [7, "seven"])
def test_a_request_knows_its_place_in_a_sequence(stream, sequence):
    places = []
    for step in range(3):
        options = {"sequence_id": sequence, "sequence_start": step == 0, "sequence_end": step == 2}
        places += stream.ask("sequence", x=[3], options=options)
    assert places == [[sequence, 1, 2], [sequence, 0, 1], [sequence, 2, 0]]


def test_a_rescheduled_request_comes_again(stream):
    answers = stream.ask("iterative", x=[4], options={"request_id": "again"})
    assert [left for _, _, left in answers] == [3, 2, 1, 0]


def test_connections_are_served_on_threads_of_one_process(server, grpc, repository, tmp_path):
    finalized = []

    class Model:
        def initialize(self, args):
            self.name = args["model_name"]

        def execute(self, requests):
            pb_utils.Logger.log_info(f"{self.name} in {Path(pb_utils.get_model_dir()).parent.name}")
            x = requests[0].inputs()[0].as_numpy()
            return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x + len(self.name))])]

        def finalize(self):
            finalized.append(self.name)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                threads.append(
                    threading.Thread(target=serve_connection, args=(listener.accept()[0], Model))
                )
                threads[-1].start()

    names, threads = ["near", "nearer"], []
    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        where = f'key: "shared-memory-socket" value {{ string_value: "ipc://{tmp_path}/s" }}'
        for name in names:
            write_python_model(repository, name, "", f"{CASES} parameters {{ {where} }}")
            grpc.load_model(name)
        for name in names:
            assert (grpc.infer(name, inputs_of(np.zeros(10_000))).as_numpy("y") == len(name)).all()
            logged(server, f"{name} in {name}")
            grpc.unload_model(name)
        listener.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert sorted(finalized) == names
    with pytest.raises(pb_utils.TritonModelException, match="no server"):
        pb_utils.get_model_dir()
