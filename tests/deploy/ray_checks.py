"""Endpoints on a real Ray cluster. test_ray.py runs this file inside sealed namespaces.

The checks run in order. They share one cluster, and one endpoint with two replicas.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import ray_cluster
import tritonclient.http as triton
from onnx import numpy_helper
from ray_cluster import ADDRESS, FILES, HEAD, WORKER
from tritonclient.utils import InferenceServerException

import ingot
import ingot.deploy
from programs import INGOT, call, parse_model
from triton_clients import Protocol, wait_until

ray_cluster.check_sealed()

import ray  # noqa: E402
from ray import serve  # noqa: E402
from ray.experimental import internal_kv  # noqa: E402

PATIENCE = 240
ROW = np.arange(1, 5, dtype=np.float32).reshape(1, 4)
NAME = "scale"


def scaling_model(factor):
    """y = factor * x, by way of products that keep a core busy and fill more than one piece of
    the cluster's store."""
    model = parse_model(
        """(float[n, 4] x) => (float[n, 4] y) <int64[1] last = {-1}> {
            column = Unsqueeze(x, last)
            wide = Mul(column, scale)
            moved = MatMul(wide, shuffle)
            y = ReduceMax<keepdims = 0>(moved, last)
        }"""
    )
    shuffle = np.random.default_rng(0).permutation(np.eye(1600, dtype=np.float32))
    scale = np.linspace(0, factor, 1600, dtype=np.float32)
    for name, array in {"shuffle": shuffle, "scale": scale}.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def executable(factor):
    path = FILES / f"times{factor}.ingot"
    ingot.compile(scaling_model(factor)).save(path)
    return path


def deploy(name, factor, replicas=1, timeout=PATIENCE, **options):
    model = ingot.deploy.Model(model_data=executable(factor))
    return model.deploy(replicas, None, name, platform="ray", options=options, timeout=timeout)


def client_of(endpoint):
    return triton.InferenceServerClient(
        endpoint.url.removeprefix("http://"), network_timeout=PATIENCE
    )


def factor_of(client, name=NAME, x=ROW, **keywords):
    """Asserts that the answer is a whole multiple of this very request."""
    y = client.infer(name, Protocol("http").inputs(x=x), **keywords).as_numpy("y")
    factor = round(float(y[0, 0] / x[0, 0]))
    np.testing.assert_array_equal(y, factor * x)
    return factor


def fetch(url, body=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=PATIENCE) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class Load(NamedTuple):
    factors: list
    failures: list

    def wait_for_more(self, count=50):
        wanted = len(self.factors) + count
        wait_until(lambda: len(self.factors) >= wanted, PATIENCE)


@contextlib.contextmanager
def load_on(endpoint, clients=4, rows=1, pause=0.05):
    load, over = Load([], []), threading.Event()

    def send(index):
        x = np.repeat(ROW + index, rows, axis=0)
        with client_of(endpoint) as client:
            while not over.wait(pause):
                try:
                    load.factors.append(factor_of(client, endpoint.name, x))
                except InferenceServerException as error:
                    load.failures.append(error)

    with ThreadPoolExecutor(clients) as pool:
        senders = [pool.submit(send, index) for index in range(clients)]
        try:
            load.wait_for_more(clients)
            yield load
        finally:
            over.set()
            for sender in senders:
                sender.result()


@contextlib.contextmanager
def own_connection(**keywords):
    ray.init(ADDRESS, log_to_driver=False, **keywords)
    try:
        yield
    finally:
        ray.shutdown()


def replicas_of(name):
    """Those that Serve counts as running, by its own account."""
    details = serve.context._get_global_client().get_serve_details()
    (deployment,) = details["applications"][f"ingot-{name}"]["deployments"].values()
    return [replica for replica in deployment["replicas"] if replica["state"] == "RUNNING"]


def pids_of(name):
    return {replica["pid"] for replica in replicas_of(name)}


def stored(part=""):
    keys = internal_kv._internal_kv_list("", namespace="ingot")
    return {key.decode() for key in keys if part in key.decode()}


def stored_executables():
    return {key.rpartition("/")[0] for key in stored("/executables/")}


def wait_for_replacement(pid):
    wait_until(lambda: pid not in (pids := pids_of(NAME)) and len(pids) == 2, PATIENCE)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ |= {"INGOT_HOME": str(FILES / "home"), "INGOT_CACHE_DIR": str(FILES / "cache")}
    return ray_cluster.start()


@pytest.fixture(scope="module")
def endpoint(cluster):
    """Deployed by a process that has exited, from files that are gone."""
    path = executable(2)
    options = [
        "host=0.0.0.0",
        "port=8123",
        "http_max_input_size=1000000",
        "max_replicas_per_node=1",
    ]
    sets = [word for option in options for word in ("--set", option)]
    result = call(INGOT, "deploy", path, "--platform=ray", "--name", NAME, "--replicas=2", *sets)
    assert result.stdout == f"{NAME} http://{HEAD}:8123/{NAME}\n"
    assert "has no token" in result.stderr
    path.unlink()
    return ingot.deploy.Endpoint(NAME)


@pytest.mark.parametrize(
    ("replicas", "options", "message"),
    [
        (1, {"num_cpu": 1}, "no option 'num_cpu'. Did you mean 'num_cpus'"),
        (1, {"num_cpus": "nan"}, "'num_cpus' must be a number from 0 to 4096, not 'nan'"),
        (1, {"max_replicas": 1.5}, "'max_replicas' must be a whole number"),
        (1, {"max_replicas": True}, "'max_replicas' must be a whole number"),
        (1, {"port": "70000"}, "'port' must be a whole number from 1 to 65535"),
        (1, {"resources": "[1]"}, "'resources' must be a dict, or a JSON object"),
        (1, {"upscale_delay_s": 1}, "set max_replicas too"),
        (3, {"max_replicas": "2"}, "must lie between"),
        (1, {"max_surge_percent": 0}, "needs at least 2 replicas"),
        (1, {"address": "local"}, "not the address of a running Ray cluster"),
        (1, {"address": f"http://{HEAD}:8265"}, "not the address of a running Ray cluster"),
    ],
)
def test_wrong_options(replicas, options, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        deploy("wrong", 2, replicas, **options)


def test_no_cluster_is_started(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(ingot.InvalidArgument, match="not the address of a running Ray cluster"):
        deploy("nowhere", 2, address="auto")
    monkeypatch.setenv("RAY_ADDRESS", f"{WORKER}:6379")
    with pytest.raises(ingot.Error, match=f"no Ray cluster answers at {WORKER}:6379"):
        deploy("nowhere", 2)
    assert not ray.is_initialized()


def test_a_busy_port_is_reported_and_not_kept():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(ingot.Error, match=f"Ray Serve did not start.*{port}"):
            deploy("busy", 2, port=port)


def test_tritonclient(endpoint):
    with client_of(endpoint) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready(NAME)
        assert client.get_server_metadata()["name"] == "ingot"
        assert client.get_model_metadata(NAME)["inputs"][0]["shape"] == [-1, 4]
        assert client.get_model_config(NAME)["max_batch_size"] == 32
        assert factor_of(client) == 2
        gzip = {f"{side}_compression_algorithm": "gzip" for side in ("request", "response")}
        assert factor_of(client, x=np.repeat(ROW, 100, axis=0), **gzip) == 2
        with pytest.raises(InferenceServerException, match=r"\[400\].*'x'"):
            factor_of(client, x=ROW[:, :3])
        with pytest.raises(InferenceServerException, match=r"\[404\].*'a b'"):
            factor_of(client, "a b")


def test_other_clients(endpoint):
    np.testing.assert_array_equal(endpoint.predict({"x": ROW})["y"], 2 * ROW)
    url = f"{endpoint.url}/v2/models/{NAME}/infer"
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
    in_chunks = iter([b" " * 300_000, json.dumps(body).encode()])
    status, answer = fetch(url, in_chunks)
    assert (status, json.loads(answer)["outputs"][0]["data"]) == (200, [2, 4, 6, 8])
    assert fetch(url, b"")[0] == 400
    assert fetch(url)[0] == 405
    assert fetch(url, bytes(8_000_000))[0] == 413
    status, answer = fetch(
        f"{endpoint.url}/invocations", b"1,2,3,4\n", **{"Content-Type": "text/csv"}
    )
    assert (status, [float(cell) for cell in answer.split(b",")]) == (200, [2, 4, 6, 8])


def test_clients_cannot_change_the_server(endpoint):
    with client_of(endpoint) as client:
        for change in (
            lambda: client.unload_model(NAME),
            lambda: client.load_model(NAME),
            lambda: client.register_system_shared_memory("region", "/region", 16),
            lambda: client.update_log_settings({"log_verbose_level": 1}),
            lambda: client.update_trace_settings(settings={"trace_rate": "1"}),
        ):
            with pytest.raises(InferenceServerException, match=r"\[403\].*closed-on-ray"):
                change()
        assert factor_of(client) == 2


def test_describe_and_logs_from_another_process(endpoint):
    described = json.loads(call(INGOT, "endpoint", "describe", NAME, "--json").stdout)
    assert (described["EndpointStatus"], described["CurrentInstanceCount"]) == ("InService", 2)
    logs = call(INGOT, "endpoint", "logs", NAME).stdout
    for node in (HEAD, WORKER):
        assert f" on {node}: serving release" in logs
    assert "with threads=1" in logs


def test_both_nodes_get_requests(endpoint):
    def counts():
        answers = (client.get_inference_statistics(NAME) for _ in range(10))
        return {answer["model_stats"][0]["inference_count"] for answer in answers}

    with client_of(endpoint) as client:
        before = counts()
        for _ in range(20):
            factor_of(client)
        assert 0 < max(counts()) - max(before) < 20


def test_requests_are_batched(endpoint):
    # Large requests keep the engines busy, so the others queue up. They are split into whole
    # batches, so any smaller batch is of single rows.
    def has_batch_beyond_rays_default():
        (model,) = client.get_inference_statistics(NAME)["model_stats"]
        return any(5 < int(entry["batch_size"]) < 32 for entry in model["batch_stats"])

    with client_of(endpoint) as client:
        assert not has_batch_beyond_rays_default()
        with load_on(endpoint, 2, rows=640) as large, load_on(endpoint, 32, pause=0) as small:
            wait_until(has_batch_beyond_rays_default, PATIENCE)
    assert not large.failures and not small.failures


def test_a_killed_replica_is_replaced(endpoint):
    with own_connection():
        (victim,) = [each["pid"] for each in replicas_of(NAME) if each["node_ip"] == WORKER]
        with load_on(endpoint, 8, rows=64, pause=0) as load:
            load.wait_for_more()
            os.kill(victim, signal.SIGKILL)
            load.wait_for_more()
        wait_for_replacement(victim)
    # Ray does not repeat the requests that were in flight on it. No answer may be wrong or missing.
    assert {error.status() for error in load.failures} <= {"500"}
    assert set(load.factors) == {2}
    with load_on(endpoint) as load:
        load.wait_for_more()
    assert not load.failures


def test_a_dead_engine_is_noticed(endpoint):
    with own_connection():
        victim = replicas_of(NAME)[0]
        actor = ray.get_actor(victim["actor_name"], namespace="serve")
        stop = lambda _: serve.get_replica_context().servable_object._server.stop()  # noqa: E731
        ray.get(actor.__ray_call__.remote(stop))
        wait_for_replacement(victim["pid"])
        assert "the engine failed its health check" in endpoint.logs()
    with load_on(endpoint) as load:
        load.wait_for_more()
    assert not load.failures


def test_update_under_load(endpoint):
    with load_on(endpoint) as load:
        # The limit that put a replica on each node leaves no room for a third.
        call(INGOT, "endpoint", "update", NAME, executable(3), "--unset=max_replicas_per_node")
        # Each client may still be about to note one older answer.
        load.wait_for_more()
        settled = len(load.factors)
        load.wait_for_more()
    assert not load.failures
    assert set(load.factors) == {2, 3} and set(load.factors[settled:]) == {3}
    with own_connection():
        assert len(stored_executables()) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"instance_type": "ml.c6g.large", "timeout": PATIENCE},
            "(?i)did not start.*(arm|aarch)64",
        ),
        ({"options": {"num_cpus": 64}, "timeout": 2}, "not ready after 2 s"),
    ],
)
def test_rollback(endpoint, change, message):
    model = FILES / "times5.onnx"
    model.write_bytes(scaling_model(5).SerializeToString())
    with own_connection():
        before = pids_of(NAME), stored_executables()
        with load_on(endpoint) as load:
            with pytest.raises(ingot.Error, match=message):
                endpoint.update(model, **change)
            load.wait_for_more()
        assert not load.failures and 5 not in load.factors
        assert (pids_of(NAME), stored_executables()) == before
        assert endpoint.describe()["EndpointStatus"] == "InService"


def test_the_address_is_shared_and_fixed(endpoint):
    with pytest.raises(ingot.InvalidArgument, match="running with the port 8123"):
        deploy("other", 2, port=8124)
    with pytest.raises(ingot.InvalidArgument, match="cannot change the option 'port'"):
        endpoint.update(options={"port": 8124})


def test_another_users_endpoint_is_left_alone(endpoint, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("INGOT_HOME", str(FILES / "another-home"))
        with pytest.raises(ingot.InvalidArgument, match=f"already has an endpoint '{NAME}'"):
            deploy(NAME, 5)
    assert endpoint.describe()["CurrentInstanceCount"] == 2


def test_a_failed_deployment_leaves_nothing(endpoint):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(ingot.Error, match="not ready after 1 s"):
        deploy("unplaced", 5, timeout=1, resources={"absent": 1}, graceful_shutdown_timeout_s=1)
    with pytest.raises(ingot.InvalidArgument, match="Ray refuses the options"):
        deploy("unplaced", 5, runtime_env={"env_vars": 1})
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == handler
    with own_connection():
        assert list(serve.status().applications) == [f"ingot-{NAME}"]
        assert len(stored_executables()) == 1


def test_an_interrupted_deployment_can_be_deleted(endpoint):
    sets = ["--set", 'resources={"absent": 1}', "--set", "graceful_shutdown_timeout_s=1"]
    command = [INGOT, "deploy", executable(5), "--platform=ray", "--name=cut-short", *sets]
    with own_connection():
        with subprocess.Popen(command) as deploying:
            try:
                wait_until(lambda: "ingot-cut-short" in serve.status().applications, PATIENCE)
            finally:
                deploying.kill()
        ingot.deploy.Endpoint("cut-short").delete()
        assert list(serve.status().applications) == [f"ingot-{NAME}"]
        assert len(stored_executables()) == 1


def test_a_second_endpoint_autoscales_behind_a_token(endpoint, monkeypatch):
    quick = {"upscale_delay_s": 0, "downscale_delay_s": 600}
    with own_connection(runtime_env={"env_vars": {"FROM_THE_CALLER": "1"}}):
        with pytest.raises(ingot.InvalidArgument, match="connected to the Ray cluster at"):
            deploy("auto", 7, address=f"{WORKER}:6379")
        second = deploy("auto", 7, max_replicas=2, target_ongoing_requests=1, num_cpus=0.5, **quick)
        assert len(pids_of("auto")) == 1
        with load_on(second, 8, rows=64, pause=0) as load:
            wait_until(lambda: len(pids_of("auto")) == 2, PATIENCE)
        assert not load.failures and set(load.factors) == {7}

    with monkeypatch.context() as patch:
        patch.setenv("INGOT_ACCESS_TOKEN", "sesame")
        second.update()
        np.testing.assert_array_equal(second.predict({"x": ROW})["y"], 7 * ROW)
    assert fetch(f"{second.url}/v2")[0] == 401
    assert fetch(f"{endpoint.url}/v2")[0] == 200
    with own_connection():
        pids = pids_of("auto")
        assert len(pids) == 2
        for pid in pids:
            assert b"FROM_THE_CALLER=1" in Path(f"/proc/{pid}/environ").read_bytes()
        second.delete()
    assert fetch(f"{endpoint.url}/v2")[0] == 200


def test_delete(endpoint):
    url = endpoint.url
    with own_connection():
        pids = pids_of(NAME)
        call(INGOT, "endpoint", "delete", NAME)
        assert not serve.status().applications and not stored()
    wait_until(lambda: fetch(f"{url}/v2")[0] == 404)
    wait_until(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in pids))


def test_the_end_of_the_cluster(cluster, monkeypatch):
    last = deploy("last", 2)
    os.killpg(cluster, signal.SIGKILL)
    wait_until(lambda: not ray_cluster.head_listens())
    described = last.describe()
    assert described["EndpointStatus"] == "OutOfService"
    assert "no Ray cluster answers" in described["FailureReason"]
    last.delete()
    with pytest.raises(ingot.Error, match="no Ray cluster answers"):
        deploy("late", 2)
    monkeypatch.setenv("RAY_TMPDIR", str(FILES / "no-ray"))
    with pytest.raises(ingot.Error, match="no Ray cluster runs on this machine"):
        deploy("late", 2)
    assert ingot.deploy.list_endpoints() == []
