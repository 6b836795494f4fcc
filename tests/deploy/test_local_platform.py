import contextlib
import functools
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from local_endpoints import (
    X,
    deploy,
    double,
    factor_of,
    home,
    load,
    processes_under,
    replica_ids,
    save_unloadable,
    script,
    triple,
)

import ingot
from ingot.deploy import Endpoint, Model, list_endpoints
from ingot.deploy._local import platform, settings
from ingot.deploy._local.fleet import restart_delay
from programs import INGOT, call
from triton_clients import Protocol, wait_until

__all__ = ["double", "home", "triple"]


def python(code):
    prelude = "from ingot.deploy import *; from ingot.deploy._local import platform, settings"
    return [sys.executable, "-c", f"{prelude}\n{code}"]


@pytest.fixture
def stuck(tmp_path):
    """In place of `ingot`: a replica that never gets ready, and ignores SIGTERM."""
    code = "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); signal.pause()"
    return script(tmp_path / "stuck", f'exec "{sys.executable}" -S -c "{code}" "$@"')


def address_of(url):
    host, _, port = url.removeprefix("http://").rpartition(":")
    return host, int(port)


def is_free(url):
    with contextlib.suppress(OSError), socket.create_server(address_of(url)):
        return True
    return False


def connect(endpoint):
    return contextlib.closing(http.client.HTTPConnection(*address_of(endpoint.url), timeout=60))


def factor_over(connection):
    """Unlike tritonclient, this never sends a request again."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 1, 1, 1]}
    connection.request("POST", "/v2/models/e/infer", json.dumps({"inputs": [tensor]}))
    return json.load(connection.getresponse())["outputs"][0]["data"][0]


def kill_supervisor(home, endpoint):
    os.kill(endpoint.describe()["SupervisorPid"], signal.SIGKILL)
    wait_until(lambda: not processes_under(home))


def clients_of(endpoint):
    """For `load`. Each call gives the model's factor."""
    description = endpoint.describe()

    @contextlib.contextmanager
    def triton(name):
        protocol = Protocol(name)
        url = description["GrpcUrl" if name == "grpc" else "Url"].removeprefix("http://")
        with protocol.module.InferenceServerClient(url) as client:
            yield lambda: client.infer("e", protocol.inputs(x=X)).as_numpy("y")[0, 1]

    @contextlib.contextmanager
    def kept_alive():
        with connect(endpoint) as connection:
            yield lambda: factor_over(connection)

    def predicting():
        return contextlib.nullcontext(lambda: factor_of(endpoint))

    tritons = [functools.partial(triton, name) for name in ("http", "grpc")]
    return [*tritons, kept_alive, kept_alive, predicting]


def test_an_endpoint_outlives_its_caller_and_keeps_nothing_of_it(tmp_path, double):
    folder = tmp_path / "working"
    folder.mkdir()
    reader, writer = os.pipe()
    code = f"Model(model_data={str(double)!r}).deploy(1, None, 'e'); import os; os.killpg(0, 9)"
    # This returns only once every copy of the caller's stdout and stderr is closed.
    call(*python(code), status=-9, pass_fds=[writer], start_new_session=True, cwd=folder)
    os.close(writer)
    os.set_blocking(reader, False)
    assert os.read(reader, 1) == b""
    os.close(reader)
    endpoint = Endpoint("e")
    assert factor_of(endpoint) == 2
    supervisor = Path(f"/proc/{endpoint.describe()['SupervisorPid']}")
    assert (supervisor / "cwd").readlink() == Path("/")
    assert "libingot_server" not in (supervisor / "maps").read_text()


def test_a_caller_may_lack_its_standard_streams_and_block_signals(double):
    code = (
        "import os, signal; os.closerange(0, 3); "
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); "
        f"Model(model_data={str(double)!r}).deploy(1, None, 'e')"
    )
    call(*python(code))
    Endpoint("e").update()
    assert "exited with status 0" in Endpoint("e").logs()


def test_a_replica_is_restarted_from_the_endpoints_own_copy(double):
    endpoint = deploy(double)
    double.write_bytes(b"overwritten")
    (first,) = replica_ids(endpoint)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: replica_ids(endpoint) != [first])
    assert factor_of(endpoint) == 2  # The port stays open meanwhile.
    wait_until(lambda: endpoint.describe()["Replicas"][0]["Ready"])
    assert endpoint.describe()["Replicas"][0]["Restarts"] == 1
    assert f"replica {first} was ended by signal 9" in endpoint.logs()


def test_every_replica_answers_on_the_one_port(double):
    endpoint = deploy(double, 2)
    for paused in replica_ids(endpoint):
        os.kill(paused, signal.SIGSTOP)
        try:
            status = Path(f"/proc/{paused}/status")
            wait_until(lambda status=status: "State:\tT" in status.read_text())
            assert factor_of(endpoint) == 2
        finally:
            os.kill(paused, signal.SIGCONT)


def test_a_replica_that_keeps_failing_is_reported_and_tried_again(home, double):
    endpoint = deploy(double)
    (copy,) = home.glob("endpoints/e/executables/*")
    aside = copy.rename(copy.with_name("aside"))
    os.kill(replica_ids(endpoint)[0], signal.SIGKILL)
    wait_until(lambda: copy.name in (endpoint.describe()["FailureReason"] or ""))
    description = endpoint.describe()
    assert description["EndpointStatus"] == "OutOfService"
    assert description["CurrentInstanceCount"] == 0
    aside.rename(copy)
    wait_until(lambda: endpoint.describe()["EndpointStatus"] == "InService")
    assert endpoint.describe()["FailureReason"] is None


def test_restarts_back_off():
    delays = [restart_delay(failures) for failures in (1, 2, 3, 4, 7, 8, 10**6)]
    assert delays == [0, 0.5, 1, 2, 16, 30, 30]


def test_replicas_share_the_cores(monkeypatch, home, double):
    def threads():
        words = [word for each in processes_under(home).values() for word in each]
        return sorted(word for word in words if word.startswith("--threads"))

    monkeypatch.setenv("INGOT_NUM_THREADS", "5")
    call(INGOT, "deploy", double, "--name", "e", "--replicas", 2)
    assert threads() == ["--threads=2", "--threads=3"]
    Endpoint("e").update(options={"threads": 4})
    assert threads() == ["--threads=4", "--threads=4"]
    assert settings.share_cores(2, 3) == [1, 1, 1]


def test_updates_fail_no_request(home, double, triple):
    endpoint = deploy(double, 2)
    url = endpoint.url
    with load(*clients_of(endpoint)) as results:
        for model, factor, replicas in [(triple, 3, 3), (double, 2, 1)]:
            earlier = replica_ids(endpoint)
            endpoint.update(Model(model_data=model), initial_instance_count=replicas)
            # One call of each client may have been answered and not yet counted.
            counts = [len(seen) + 1 for seen in results]
            assert not set(earlier) & set(processes_under(home))
            assert endpoint.describe()["CurrentInstanceCount"] == replicas
            for seen, count in zip(results, counts, strict=True):
                wait_until(lambda seen=seen, count=count: len(seen) > count + 5)
                assert set(seen[count:]) == {factor}
    assert endpoint.url == url


def test_an_update_waits_for_an_idle_client(double, triple):
    endpoint = deploy(double, options={"drain_secs": 120})
    with ThreadPoolExecutor() as pool, connect(endpoint) as connection:
        assert factor_over(connection) == 2
        update = pool.submit(endpoint.update, triple)
        wait_until(lambda: "stopping" in endpoint.logs())
        assert not update.done()
        assert factor_over(connection) == 2
        wait_until(lambda: factor_over(connection) == 3)
        update.result()


def test_a_model_that_does_not_load_is_rolled_back(tmp_path, home, double):
    endpoint = deploy(double, 2)
    before = endpoint.describe()
    bad = save_unloadable(tmp_path / "bad.ingot")
    with load(*clients_of(endpoint)) as results, pytest.raises(ingot.Error) as caught:
        endpoint.update(bad, initial_instance_count=3)
    assert caught.match("damaged.*The earlier replicas go on serving")
    assert all(set(seen) == {2} for seen in results)
    assert endpoint.describe() == before
    assert len(processes_under(home)) == 3
    assert len(list(home.glob("endpoints/e/executables/*"))) == 1


def test_a_model_that_never_gets_ready_is_rolled_back(monkeypatch, home, double, triple, stuck):
    endpoint = deploy(double)
    before = endpoint.describe()
    monkeypatch.setattr(settings, "COMMAND", stuck)
    with pytest.raises(ingot.Error, match="not ready within 0.2 seconds") as caught:
        endpoint.update(triple, timeout=0.2)
    assert caught.value.code == "unavailable"
    assert (factor_of(endpoint), endpoint.describe()) == (2, before)
    assert len(processes_under(home)) == 2


def test_replicas_that_did_get_ready_are_rolled_back_too(monkeypatch, tmp_path, double, triple):
    """One of the two serves the new model for a while, and then the other fails."""
    endpoint, gate = deploy(double), tmp_path / "gate"
    text = f"""mkdir "{tmp_path}/first" 2>/dev/null && exec "{INGOT}" "$@"
    until [ -e "{gate}" ]; do sleep 0.01; done; echo out of luck; exit 1"""
    monkeypatch.setattr(settings, "COMMAND", script(tmp_path / "half", text))
    with load(*clients_of(endpoint)), ThreadPoolExecutor() as pool:
        update = pool.submit(endpoint.update, triple, initial_instance_count=2)
        try:
            wait_until(lambda: factor_of(endpoint) == 3)
            assert endpoint.describe()["EndpointStatus"] == "Updating"
        finally:
            gate.touch()
        with pytest.raises(ingot.Error, match="out of luck"):
            update.result()
    assert {factor_of(endpoint) for _ in range(10)} == {2}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_deployment_leaves_nothing_running(tmp_path, home, double, number):
    waiting = script(tmp_path / "waiting", "while :; do sleep 0.05; done")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"settings.COMMAND = {str(waiting)!r}; "
        f"Model(model_data={str(double)!r}).deploy(1, None, 'e')"
    )
    with subprocess.Popen(python(code), stderr=subprocess.DEVNULL) as caller:
        try:
            wait_until(lambda: any(str(waiting) in each for each in processes_under(home).values()))
            assert Endpoint("e").describe()["EndpointStatus"] == "Creating"
            with pytest.raises(ingot.InvalidArgument, match="already"):
                deploy(double)
        finally:
            caller.send_signal(number)
    wait_until(lambda: not processes_under(home))
    if number == signal.SIGKILL:
        endpoint = Endpoint("e")
        assert "interrupted" in endpoint.describe()["FailureReason"]
        with pytest.raises(ingot.InvalidArgument, match="interrupted. Delete it"):
            endpoint.update()
        endpoint.delete()
    assert factor_of(deploy(double)) == 2


def test_replicas_whose_record_was_never_finished_can_be_deleted(home, double):
    code = (
        "import os; create = platform.Platform.create; "
        "platform.Platform.create = lambda *arguments: create(*arguments) and os._exit(3); "
        f"Model(model_data={str(double)!r}).deploy(1, None, 'e')"
    )
    call(*python(code), status=3)
    assert len(processes_under(home)) == 2
    Endpoint("e").delete()
    assert processes_under(home) == {}


def test_an_update_whose_caller_is_killed_is_rolled_back(tmp_path, home, double, triple):
    endpoint = deploy(double)
    waiting = script(tmp_path / "waiting", "while :; do sleep 0.05; done")
    code = f"settings.COMMAND = {str(waiting)!r}; Endpoint('e').update({str(triple)!r})"
    with subprocess.Popen(python(code)) as caller:
        try:
            wait_until(lambda: len(processes_under(home)) > 2)
        finally:
            caller.kill()
    wait_until(lambda: len(processes_under(home)) == 2)
    assert factor_of(endpoint) == 2
    assert "an update was interrupted" in endpoint.describe()["FailureReason"]
    endpoint.update(triple)
    assert (factor_of(endpoint), endpoint.describe()["FailureReason"]) == (3, None)
    assert len(list(home.glob("endpoints/e/executables/*"))) == 1


def test_replicas_end_with_their_supervisor_and_an_update_brings_them_back(home, double):
    # Other tests take their free ports on another address.
    endpoint = deploy(double, 2, options={"host": "127.0.0.2"})
    before = endpoint.describe()
    double.unlink()
    kill_supervisor(home, endpoint)
    # A process loses its arguments a moment before its sockets.
    wait_until(lambda: is_free(before["Url"]) and is_free(before["GrpcUrl"]))
    description = endpoint.describe()
    assert description["EndpointStatus"] == "OutOfService"
    assert "supervisor is not running" in description["FailureReason"]
    with pytest.raises(ingot.Error, match="refused") as caught:
        factor_of(endpoint)
    assert caught.value.code == "unavailable"

    with socket.create_server(address_of(endpoint.url)), pytest.raises(ingot.Error, match="in use"):
        endpoint.update()
    endpoint.update()
    assert factor_of(endpoint) == 2
    for key in ("EndpointStatus", "Url", "GrpcUrl", "CurrentInstanceCount"):
        assert endpoint.describe()[key] == before[key]


@pytest.mark.parametrize("is_running", [False, True])
def test_delete_signals_no_process_that_the_record_names(home, double, is_running):
    endpoint = deploy(double)
    if not is_running:
        kill_supervisor(home, endpoint)
    file = home / "endpoints/e/endpoint.json"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as innocent:
        record = json.loads(file.read_text())
        assert "pid" in record["state"]
        record["state"]["pid"] = innocent.pid
        file.write_text(json.dumps(record))
        assert (endpoint.describe()["EndpointStatus"] == "InService") == is_running
        endpoint.delete()
    assert innocent.returncode == 0
    assert (list_endpoints(), processes_under(home)) == ([], {})


def test_a_supervisor_that_hangs_is_reported(monkeypatch, home, double):
    endpoint = deploy(double)
    supervisor = endpoint.describe()["SupervisorPid"]
    os.kill(supervisor, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(platform, "_PATIENCE", 0.1)
            assert "does not answer" in endpoint.describe()["FailureReason"]
            with pytest.raises(ingot.Error, match=f"process {supervisor}, does not answer"):
                endpoint.delete()
    finally:
        os.kill(supervisor, signal.SIGKILL)
    endpoint.delete()
    assert processes_under(home) == {}


def test_delete_lets_a_request_finish(double):
    endpoint = deploy(double, options={"drain_secs": 60})
    with ThreadPoolExecutor() as pool, connect(endpoint) as connection:
        connection.request("GET", "/v2/health/ready")
        connection.getresponse().read()
        connection.putrequest("POST", "/v2/models/e/infer")
        connection.putheader("Inference-Header-Content-Length", 0)
        connection.putheader("Content-Length", 16)
        connection.endheaders(X.tobytes()[:8])
        deletion = pool.submit(endpoint.delete)
        wait_until(lambda: "] " in endpoint.logs().partition(" stopping\n")[2])
        connection.send(X.tobytes()[8:16])
        assert connection.getresponse().read().endswith((2 * X[0]).tobytes())
        connection.close()
        deletion.result()


@pytest.mark.parametrize("how", ["signal", "folder"])
def test_the_supervisor_ends_on_sigterm_or_without_its_folder(home, double, how):
    endpoint = deploy(double)
    if how == "signal":
        os.kill(endpoint.describe()["SupervisorPid"], signal.SIGTERM)
    else:
        shutil.rmtree(home)
    wait_until(lambda: not processes_under(home))


def test_the_address_can_be_chosen_and_not_moved(double):
    with socket.create_server(("127.0.0.3", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ingot.Error, match=f"port {port}: Address already in use"):
            deploy(double, options={"host": "127.0.0.3", "grpc_port": port})
    endpoint = deploy(double, options={"host": "127.0.0.3", "port": str(port)})
    assert endpoint.url == f"http://127.0.0.3:{port}"
    for options in ({"port": port ^ 1}, {"host": None}):
        with pytest.raises(ingot.InvalidArgument, match="cannot move"):
            endpoint.update(options=options)
    assert factor_of(endpoint) == 2


def test_a_token_is_never_stored_nor_dropped(monkeypatch, home, double):
    monkeypatch.setenv("INGOT_ACCESS_TOKEN", "open-sesame")
    endpoint = deploy(double)
    assert factor_of(endpoint) == 2
    assert not any(b"sesame" in path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert (home / "endpoints/e").stat().st_mode & 0o077 == 0

    monkeypatch.delenv("INGOT_ACCESS_TOKEN")
    endpoint.update()
    with pytest.raises(ingot.Error, match="Set INGOT_ACCESS_TOKEN"):
        factor_of(endpoint)
    kill_supervisor(home, endpoint)
    with pytest.raises(ingot.InvalidArgument, match="required a token"):
        endpoint.update()


def test_the_log_is_bounded(monkeypatch, tmp_path, double):
    text = f'head -c 20000000 /dev/zero | tr "\\0" x; echo; exec "{INGOT}" "$@"'
    monkeypatch.setattr(settings, "COMMAND", script(tmp_path / "talkative", text))
    endpoint = deploy(double)
    wait_until(lambda: "Serving at" in endpoint.logs())
    assert 3 << 20 < len(endpoint.logs()) <= 8 << 20
