"""ingot.Server as a program uses it. What ends a process is in test_server_process.py."""

import asyncio
import gc
import logging
import queue
import re
import socket
import stat
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import ingot
from ingot import ModelConfig, TensorSpec
from programs import INGOT, call, parse_model, save_model
from serving import Server as Addresses
from triton_clients import wait_until, write_model

PATIENCE = 120
TWICE = "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }"
X = np.float32([[1, 2]])
XY = {
    "inputs": [TensorSpec("x", np.float32, (-1, -1))],
    "outputs": [TensorSpec("y", np.float32, (-1, -1))],
}


def plus(number):
    return lambda requests: [{"y": request["x"] + number} for request in requests]


def in_process(**flags):
    return ingot.Server(allow_http=False, allow_grpc=False, allow_metrics=False, **flags)


def connect(protocol, server):
    ports = {"HTTP": server.http_port, "gRPC": server.grpc_port}
    return protocol.connect(Addresses(None, ports, []))


def y(server, name, x=X, **keywords):
    return server.infer(name, {"x": x}, timeout=PATIENCE, **keywords)["y"].tolist()


class Gate:
    """A function that hands its requests to the test, and returns when told to."""

    def __init__(self):
        self.requests = queue.Queue()
        self.open = threading.Event()

    def __call__(self, requests):
        for request in requests:
            self.requests.put(request)
        assert self.open.wait(PATIENCE)
        return [{"y": request["x"]} for request in requests]

    def next_request(self):
        return self.requests.get(timeout=PATIENCE)


@pytest.fixture(scope="module")
def running():
    with ingot.Server(http_port=0, cache_config=["local,size=16000000"]) as server:
        server.bind("plus", plus(1), **XY)
        yield server


@pytest.fixture
def name(request):
    return "".join(filter(str.isalnum, request.node.name))


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open.set()


def test_it_is_alive_and_listens_only_between_start_and_stop(protocol):
    server = ingot.Server(http_port=0)
    server.bind("f", plus(1), **XY)
    server.stop()
    for _ in range(2):
        assert (server.is_alive(), server.http_port) == (False, None)
        with pytest.raises(ingot.Error, match="not running") as raised:
            y(server, "f")
        assert raised.value.code == "unavailable"
        assert server.model_config("f")["max_batch_size"] == ModelConfig().max_batch_size

        server.start()
        ports = server.http_port, server.grpc_port, server.metrics_port
        server.start()
        assert server.is_alive()
        assert ports == (server.http_port, server.grpc_port, server.metrics_port)
        with connect(protocol, server) as client:
            assert client.is_server_ready()
            assert client.infer("f", protocol.inputs(x=X)).as_numpy("y").tolist() == [[2, 3]]
        server.stop()
        server.stop()
        for port in ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))


def test_a_busy_port_fails_only_the_start_which_can_be_repeated():
    with socket.create_server(("127.0.0.1", 0)) as other:
        server = ingot.Server(http_port=0, grpc_port=other.getsockname()[1])
        server.bind("f", plus(1), **XY)
        with pytest.raises(ingot.Error, match="Choose another grpc_port"):
            server.start()
        assert not server.is_alive()
    with server:
        assert y(server, "f") == [[2, 3]]


def test_stop_lets_a_call_finish_and_that_call_others(gate):
    with in_process() as server, ThreadPoolExecutor() as pool:
        server.bind("inner", plus(1), **XY)
        server.bind("outer", lambda r: [server.infer("inner", {"x": gate(r)[0]["y"]})], **XY)
        answer = pool.submit(y, server, "outer")
        gate.next_request()
        stops = [pool.submit(server.stop) for _ in range(3)]
        wait_until(lambda: not server.is_alive())
        with pytest.raises(ingot.Error, match="not running"):
            y(server, "inner")
        with pytest.raises(ingot.Error, match="stopping"):
            server.bind("late", plus(1), **XY)
        assert not any(stop.done() for stop in stops)
        gate.open.set()
        assert answer.result(PATIENCE) == [[2, 3]]
        for stop in stops:
            stop.result(PATIENCE)


def test_stop_fails_a_call_that_is_out_of_time(gate):
    with ThreadPoolExecutor() as pool:
        with in_process(exit_timeout_secs=0.05) as server:
            server.bind("f", gate, **XY)
            answer = pool.submit(y, server, "f")
            gate.next_request()
        assert answer.exception(PATIENCE).code == "unavailable"


def test_threads_start_stop_bind_and_call_at_once():
    def repeat(action):
        for number in range(30):
            try:
                action(number)
            except ingot.Error as error:
                assert error.code in ("unavailable", "cancelled")

    def check(_):
        assert y(server, "f") == [[2, 3]]

    def bind(number):
        server.bind(f"f{number}", plus(number), **XY)
        bound.append(number)

    bound = []
    server = ingot.Server(http_port=0)
    server.bind("f", plus(1), **XY)
    actions = [lambda _: server.start(), lambda _: (server.start(), server.stop()), check] * 2
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(repeat, [*actions, bind], timeout=PATIENCE))
    with server:
        assert [y(server, f"f{number}")[0][0] - 1 for number in bound] == bound


def test_a_function_can_bind_and_stop():
    def stop(requests):
        server.bind("other", plus(5), **XY)
        results = [server.infer("other", dict(requests[0]))]
        server.stop()
        return results

    with in_process(exit_timeout_secs=10 * PATIENCE) as server:
        server.bind("stop", stop, **XY)
        workspace = server.workspace
        assert y(server, "stop") == [[6, 7]]
        assert not server.is_alive()
        wait_until(lambda: not workspace.exists())


def test_a_warm_up_can_call_but_not_change_the_server():
    seen = []

    def function(requests):
        seen.append(y(server, "inner"))
        with pytest.raises(ingot.Error, match="while it warms up"):
            server.bind("other", plus(1), **XY)
        return plus(0)(requests)

    sample = ingot.ModelWarmup("w", 1, {"x": ingot.WarmupInput(np.float32, (2,), zero_data=True)})
    server = in_process()
    server.bind("inner", plus(1), **XY)
    server.bind("f", function, config=ModelConfig(model_warmup=[sample]), **XY)
    with server:
        assert seen == [[[2, 3]]]


def test_serve_works_in_another_thread_until_stop():
    server = in_process()
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(server.serve)
        wait_until(server.is_alive)
        server.stop()
        assert serving.result(PATIENCE) is None


def test_serve_raises_an_unrecoverable_error():
    def broken(requests):
        raise ingot.UnrecoverableError("the disk is gone")

    with in_process() as server, ThreadPoolExecutor() as pool:
        server.bind("f", broken, **XY)
        serving = pool.submit(server.serve)
        with pytest.raises(ingot.Error, match="the disk is gone"):
            y(server, "f")
        assert isinstance(serving.exception(PATIENCE), ingot.UnrecoverableError)
        assert not server.is_alive()


def test_a_collected_server_frees_its_port():
    server = ingot.Server(http_port=0)
    server.bind("f", plus(1), **XY)
    server.start()
    port, workspace = server.http_port, server.workspace
    del server
    assert not workspace.exists()
    socket.create_server(("127.0.0.1", port)).close()


def test_a_stopped_server_is_collected_though_its_function_refers_to_it():
    class Service:
        def __init__(self):
            self.server = in_process()
            self.server.bind("f", self.run, **XY)

        def run(self, requests):
            return plus(1)(requests)

    service = Service()
    with service.server:
        assert y(service.server, "f") == [[2, 3]]
    reference = weakref.ref(service)
    del service
    wait_until(lambda: gc.collect() >= 0 and reference() is None)


def test_the_workspace_is_private_and_goes_only_if_the_server_made_it(tmp_path):
    for given, stays in [(None, False), (tmp_path / "new" / "né w", False), (tmp_path, True)]:
        with in_process(workspace=given) as server:
            path = server.workspace
            assert given in (None, path)
            assert stat.S_IMODE(path.stat().st_mode) == 0o700
        assert path.exists() == stays


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"http_prot": 0}, "http_prot: there is no such option"),
        ({"http": 0}, "http: there is no such option"),
        ({"dry_run": True}, "dry_run: only the command"),
        ({"help": True}, "help: only the command .* `ingot serve --help`"),
        ({"http_port": 70000}, "http_port: .*70000"),
        ({"http_port": "eighty"}, "http_port"),
        ({"http_port": [1, 2]}, "http_port: expected one value"),
        ({"http_port": object()}, "http_port: expected a string, a number"),
        ({"allow_grpc": "perhaps"}, "allow_grpc"),
        ({"host": ""}, "host: is empty"),
        ({"host": "a\0b"}, "host: holds a NUL"),
        ({"tls_cert": "c.pem"}, "tls_cert requires tls_key"),
        ({"dim": {"n": "few"}}, "dim: expected an integer"),
        ({"access_token": "se cret"}, "access_token must hold a token"),
        ({"access_token": ""}, "access_token must hold a token"),
        ({"access_token": False}, "access_token: expected a string"),
        ({"access_token": "cret", "access_token_file": "f"}, "access_token or access_token_file"),
        ({"workspace": 3}, "workspace: expected a path"),
    ],
)
def test_a_wrong_keyword_is_named(flags, words):
    with pytest.raises(ingot.InvalidArgument, match=words) as raised:
        ingot.Server(**flags)
    assert "cret" not in str(raised.value)


def test_every_flag_of_the_command_is_a_keyword():
    flags = set(re.findall(r"--([a-z][a-z-]+)", call(INGOT, "serve", "--help").stdout))
    assert len(flags) > 50
    for keyword in (flag.replace("-", "_") for flag in flags - {"help", "dry-run"}):
        with pytest.raises(ingot.InvalidArgument, match=f"^{keyword}: is empty$"):
            ingot.Server(**{keyword: ""})


def test_keywords_act(tmp_path, protocol, caplog):
    caplog.set_level(logging.DEBUG, "ingot")
    for name in "abc":
        write_model(tmp_path / name, name, versions={1: parse_model(TWICE)})
    with ingot.Server(
        http_port=0,
        allow_metrics=False,
        id="--named",
        model_repository=[tmp_path / "a", str(tmp_path / "b"), tmp_path / "c"],
        model_control_mode="explicit",
        load_model=("a", "b"),
        max_batch_size=np.int64(3),
        disable_auto_complete_config=False,
        tls_cert=None,
        access_token="sesame",
        http_thread_count=4,
    ) as server:
        assert server.metrics_port is None
        assert server.model_config("b")["max_batch_size"] == 3
        assert y(server, "a") == [[2, 4]]
        with connect(protocol, server) as client:
            assert not client.is_model_ready("c", headers={"authorization": "Bearer sesame"})
            with pytest.raises(InferenceServerException):
                client.get_server_metadata()
            headers = {"authorization": "Bearer sesame"}
            assert client.get_server_metadata(headers, **protocol.as_json)["name"] == "--named"
    assert "http_thread_count has no effect" in caplog.messages
    assert "Serving at" in caplog.text
    assert "sesame" not in caplog.text


def test_requests_are_logged_only_while_the_logger_takes_them(running, caplog, monkeypatch):
    emitted = []
    emit = ingot._log.emit
    monkeypatch.setattr(ingot._log, "emit", lambda *args: emitted.append(args[1]) or emit(*args))
    y(running, "plus", id="unseen")
    with caplog.at_level(logging.DEBUG):
        y(running, "plus", id="seen")
        wait_until(lambda: "request 'seen'" in caplog.text)
    y(running, "plus", id="unseen")
    ingot._native.flush_log()
    assert not [message for message in emitted if "unseen" in message]


def test_unnamed_tensors_are_numbered_and_text_is_bytes(running, name):
    dtypes = [np.int8, object, bytes, str]
    running.bind(
        name,
        lambda requests: [{"OUTPUT_1": r["INPUT_3"], "kept": r["INPUT_4"]} for r in requests],
        inputs=[TensorSpec("b" if d is object else None, d, (-1,)) for d in dtypes],
        outputs=[TensorSpec(None, bytes, (-1,)), TensorSpec("kept", str, (-1,))],
        config=ModelConfig(batching=False),
    )
    config = running.model_config(name)
    assert [(each["name"], each["data_type"]) for each in config["input"]] == [
        ("INPUT_1", "TYPE_INT8"),
        ("b", "TYPE_STRING"),
        ("INPUT_3", "TYPE_STRING"),
        ("INPUT_4", "TYPE_STRING"),
    ]
    texts = np.array([b"a\0", b""], object)
    results = running.infer(
        name, {"INPUT_1": np.int8([1]), "b": texts, "INPUT_3": texts, "INPUT_4": ["é"]}
    )
    assert {key: value.tolist() for key, value in results.items()} == {
        "OUTPUT_1": [b"a\0", b""],
        "kept": ["é".encode()],
    }


def test_one_name_has_several_versions(running, name):
    running.bind(name, plus(10), version=10, **XY)
    running.bind(name, [plus(2), plus(2)], version=2, **XY)
    with pytest.raises(ingot.InvalidArgument, match=name):
        running.bind(name, plus(0), version=2, **XY)
    assert y(running, name) == [[11, 12]]
    assert y(running, name, version=2) == y(running, name, version="2") == [[3, 4]]
    assert running.model_config(name)["instance_group"][0]["count"] == 1
    assert running.model_config(name, version=2)["instance_group"][0]["count"] == 2
    for action in (lambda: y(running, name, version=3), lambda: running.model_config("none")):
        with pytest.raises(ingot.Error) as raised:
            action()
        assert raised.value.code == "not_found"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *[({"name": name}, "name: expected") for name in ("", "..", "a/b", "a b", "é", "a\n", 1)],
        ({"version": 0}, "version of at least 1"),
        ({"version": "1"}, "version: expected an integer"),
        ({"function": []}, "function: expected a callable"),
        ({"function": [len, None]}, "function: expected a callable"),
        ({"inputs": TensorSpec("x", int, (-1,))}, "inputs: expected a list"),
        ({"outputs": ["y"]}, r"outputs\[0\]: expected an ingot.TensorSpec"),
        ({"config": {}}, "config: expected an ingot.ModelConfig"),
    ],
)
def test_a_wrong_bind_is_refused(running, change, words):
    with pytest.raises(ingot.InvalidArgument, match=words):
        running.bind(**{"name": "wrong", "function": plus(1), **XY} | change)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"inputs": [X]}, "inputs: expected a dict"),
        ({"inputs": {1: X}}, "inputs: expected names"),
        ({"inputs": {"x": X.astype(float)}}, "FP64"),
        ({"outputs": "y"}, "outputs: expected a list"),
        ({"outputs": ["z"]}, "'z'"),
        ({"timeout": 0}, "timeout: expected a positive"),
        ({"timeout": float("nan")}, "timeout: expected a positive"),
        ({"version": 1.5}, "version: expected an integer"),
    ],
)
def test_a_wrong_call_is_refused(running, change, words):
    with pytest.raises(ingot.InvalidArgument, match=words):
        running.infer(**{"name": "plus", "inputs": {"x": X}} | change)


def test_add_takes_every_kind_of_model_and_keeps_its_own_copy(tmp_path):
    proto = parse_model(TWICE)
    compiled = tmp_path / "m.ingot"
    ingot.compile(proto).save(compiled)
    models = {
        "proto": proto,
        "bytes": proto.SerializeToString(),
        "path": save_model(tmp_path / "m é.onnx", TWICE),
        "compiled": str(compiled),
        "executable": ingot.load(compiled),
    }
    server = in_process()
    for name, model in models.items():
        server.add(name, model)
    for name in ("compiled", "executable"):
        with pytest.raises(ingot.InvalidArgument, match="already compiled"):
            server.add("fixed", models[name], dims={"n": 1})
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    for _ in range(2):
        with server:
            assert [y(server, name) for name in models] == [[[2, 4]]] * len(models)


def test_add_applies_its_arguments_over_the_servers():
    model = parse_model(TWICE)
    server = in_process(dim={"n": 3})
    server.add("m", model)
    server.add("m", model, version=2, dims={"n": 1}, options={"fuse": False})
    assert [server.model_config("m", version=v)["input"][0]["dims"] for v in (1, 2)] == [
        [3, 2],
        [1, 2],
    ]
    with pytest.raises(ingot.InvalidArgument, match="fuze"):
        server.add("other", model, options={"fuze": False})


def test_a_broken_model_fails_before_the_start_and_changes_nothing(tmp_path):
    server = in_process()
    for action in (
        lambda: server.add("m", b"not ONNX"),
        lambda: server.add("m", tmp_path / "missing.onnx"),
        lambda: server.add_repository(tmp_path / "missing"),
    ):
        with pytest.raises(ingot.Error):
            action()
    server.add("m", parse_model(TWICE), config=ModelConfig(max_batch_size=7))
    with server:
        assert server.model_config("m")["max_batch_size"] == 7


def test_repositories_are_added_before_the_start_and_after(tmp_path, monkeypatch):
    for name in ("early", "late"):
        write_model(tmp_path / name, name, versions={1: parse_model(TWICE)})
    write_model(tmp_path / "broken", "broken", "nonsense")
    monkeypatch.chdir(tmp_path)
    server = in_process()
    server.add_repository("early")
    with server:
        server.add_repository("late")
        with pytest.raises(ingot.Error, match="broken"):
            server.add_repository("broken")
    monkeypatch.chdir("/")
    with server:
        assert y(server, "early") == y(server, "late") == [[2, 4]]

    with pytest.raises(ingot.Error, match="'broken'; exit_on_error=false"):
        in_process(model_repository=tmp_path / "broken").start()
    with in_process(model_repository=tmp_path / "broken", exit_on_error=False) as server:
        assert server.is_alive()


@pytest.mark.parametrize("rows", [1, 10_000])
def test_results_are_the_callers_own(running, name, rows):
    x = np.ones((rows, 2), np.float32)
    kept = x.copy()
    cached = ModelConfig(max_batch_size=rows, response_cache=True)
    plain = ModelConfig(max_batch_size=rows)
    running.add(name, parse_model(TWICE), version=1, config=cached)
    running.add(name, parse_model(TWICE), version=2, config=plain)
    running.bind(name + "f", lambda _: [{"y": kept}], version=1, config=plain, **XY)
    running.bind(name + "f", lambda r: [{"y": r[0]["x"]}], version=2, config=plain, **XY)
    for model, expected in [(name, 2), (name + "f", 1)]:
        for version in (1, 2) * 3:
            result = running.infer(model, {"x": x}, version=version)["y"]
            assert (result == expected).all()
            result[:] = -1
    assert (x == 1).all()


def test_a_call_carries_its_arguments_and_times_out(running, name, gate):
    running.bind(name, gate, **XY)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(y, running, name, id="mine", parameters={"k": -1}, outputs=["y"])
        request = gate.next_request()
        assert (request.id, request.parameters) == ("mine", {"k": -1})
        assert np.shares_memory(request["x"], X)
        with pytest.raises(ingot.Error, match="timeout expired"):
            running.infer(name, {"x": X}, timeout=1e-9)
        gate.open.set()
        assert answer.result(PATIENCE) == X.tolist()


def test_many_async_calls_get_their_own_results(running):
    async def main():
        calls = [running.infer_async("plus", {"x": X * i}) for i in range(200)]
        with pytest.raises(ingot.Error, match="'none'"):
            await running.infer_async("none", {"x": X})
        return await asyncio.wait_for(asyncio.gather(*calls), PATIENCE)

    for _ in range(2):
        assert [r["y"][0, 0] for r in asyncio.run(main())] == list(range(1, 201))


def test_cancelling_a_task_cancels_its_call(running, name, gate):
    async def main():
        task = asyncio.create_task(running.infer_async(name, {"x": X}))
        request = await asyncio.to_thread(gate.next_request)
        assert not request.is_cancelled()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert request.is_cancelled()

    running.bind(name, gate, **XY)
    asyncio.run(main())


def test_it_works_under_a_running_loop():
    async def function(requests):
        return [await server.infer_async("inner", dict(request)) for request in requests]

    async def main():
        with server:
            server.bind("inner", plus(1), **XY)
            server.bind("outer", function, **XY)
            return y(server, "outer"), (await server.infer_async("outer", {"x": X}))["y"].tolist()

    server = in_process()
    assert asyncio.run(main()) == ([[2, 3]], [[2, 3]])


class Counter:
    """Streams 0, 1, 2 and so on, up to the input or until it is cancelled."""

    def __init__(self, server, name):
        self.ended = threading.Event()
        server.bind(name, self, config=ModelConfig(decoupled=True, batcher=None), **XY)

    def __call__(self, requests):
        try:
            for i in range(int(requests[0]["x"][0, 0])):
                yield [{"y": np.float32([[i]])}]
        finally:
            self.ended.set()


def test_a_stream_gives_each_result_and_can_be_cancelled(running, name):
    counter = Counter(running, name)
    for count in (0, 5):
        stream = running.infer_stream(name, {"x": X * count})
        assert [result["y"].item() for result in stream] == list(range(count))
    assert [r["y"].tolist() for r in running.infer_stream("plus", {"x": X})] == [[[2, 3]]]
    with pytest.raises(ingot.Error, match="infer_stream"):
        y(running, name)

    counter.ended.clear()
    stream = running.infer_stream(name, {"x": X * 1e15})
    assert next(stream)["y"].item() == 0
    stream.cancel()
    assert list(stream) == []
    assert counter.ended.wait(PATIENCE)
