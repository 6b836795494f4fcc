"""Workers that die, hang and fail to start, and what the server does about them."""

import concurrent.futures
import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest
from supervised_models import (
    STICK,
    connect,
    events,
    has_ended,
    has_logged,
    is_ready,
    run,
    state_of,
    write,
)
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until

TWO_INSTANCES = "instance_group { count: 2 kind: KIND_CPU }"
SEQUENCES = """
    sequence_batching {
      max_sequence_idle_microseconds: 3600000000
      oldest { max_candidate_sequences: 4 }
    }"""
EXPLICIT = "--model-control-mode=explicit"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("modèles de test")


@pytest.fixture(scope="module")
def server(repository):
    settings = ["--backend-config=python,stub-timeout-seconds=3"]
    settings += ["--backend-config=python,shm-default-byte-size=1"]
    settings += ["--disable-auto-complete-config"]  # It would take a second process for each load.
    with serving.serve("--model-repository", repository, EXPLICIT, *settings) as running:
        yield running


@pytest.fixture
def load(server, repository):
    """Writes and loads a model, which is unloaded after the test, and returns its folder."""
    names = []

    def write_and_load(name, *arguments, files=None, **keywords):
        folder = write(repository, name, *arguments, **keywords)
        for path, text in (files or {}).items():
            (folder / path).write_text(text)
        names.append(name)
        client.load_model(name)
        return folder

    with connect(server) as client:
        yield write_and_load
        for name in names:
            client.unload_model(name)


def wait_for_restart(server, model):
    wait_until(lambda: is_ready(server, model))
    return run(server, model)


def test_a_worker_starts_with_nothing_of_the_servers(server, load):
    folder = load("fresh")
    pid = run(server, "fresh")
    assert os.getpgid(pid) == pid
    assert Path(f"/proc/{pid}/fd/0").readlink() == Path("/dev/null")
    targets = [str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()]
    assert len(targets) == 5, targets  # The standard three, and the two sockets.
    assert run(server, "fresh", "result = list(signal.pthread_sigmask(0, []))") == []

    args = run(server, "fresh", "result = self.args")
    assert '"name":"fresh"' in args.pop("model_config").replace(" ", "")
    assert args == {
        "model_name": "fresh",
        "model_version": "1",
        "model_repository": str(folder),
        "model_instance_name": args["model_instance_name"],
        "model_instance_kind": "CPU",
        "model_instance_device_id": "0",
    }
    assert has_logged(server, "--backend-config python,shm-default-byte-size has no effect")


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("exits", "os._exit(3)", "the worker exited with status 3"),
        ("crashes", "ctypes.string_at(0)", r"the worker was killed by signal 11 \(SIGSEGV\)"),
        ("hangs_up", f"os.close(3); {STICK}", "the worker closed its connection"),
        ("babbles", f"os.write(3, b'not a frame'); {STICK}", "the worker broke the protocol"),
    ],
)
def test_a_worker_that_ends_in_mid_request_fails_it_and_is_replaced(
    server, load, name, code, cause
):
    load(name)
    first = run(server, name)
    with pytest.raises(InferenceServerException, match=f"model '{name}'.*{cause}"):
        run(server, name, code)
    assert wait_for_restart(server, name) != first
    assert state_of(first) is None


def test_a_worker_follows_the_logs_settings(server, load):
    load("chatty")
    with connect(server) as client:
        for level in (0, 1, 0):
            client.update_log_settings({"log_verbose_level": level})
            run(server, "chatty", f"pb_utils.Logger.log_verbose('at level {level}')")
    wait_until(lambda: has_logged(server, "at level 1"))
    assert not has_logged(server, "at level 0")


def test_a_death_is_noticed_while_a_child_holds_the_socket(server, load):
    folder = load("parent")
    code = """
child = subprocess.Popen(["sleep", "3600"], pass_fds=[3])
(self.folder / "child").write_text(str(child.pid))
os._exit(4)
"""
    with pytest.raises(InferenceServerException, match="exited with status 4"):
        run(server, "parent", code)
    wait_until(lambda: has_ended(int((folder / "child").read_text())))


def test_an_idle_worker_is_replaced_and_a_changed_file_is_pointed_out(server, load):
    folder = load("edited")
    first = run(server, "edited")
    with (folder / "1" / "model.py").open("a") as source:
        source.write("EDITED = True\n")
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: len(events(folder, "initialize")) == 2)
    assert wait_for_restart(server, "edited") != first
    wait_until(lambda: has_logged(server, "model.py' has changed since it was loaded"))


def test_a_worker_that_passes_its_time_limit_is_killed(server, load):
    folder = load("slow", EXECUTE_TIMEOUT_SECONDS=0.25)
    with pytest.raises(InferenceServerException, match="time limit of 0.25 s in execute"):
        run(server, "slow", STICK)
    wait_until(lambda: len(events(folder, "initialize")) == 2 and is_ready(server, "slow"))
    assert state_of(events(folder, "initialize")[0][0]) is None


def test_a_crash_loop_backs_off_and_is_unready_until_it_ends(server, load):
    folder = load("looping")
    (folder / "initialize").write_text("raise OSError('the disk is full')")
    with pytest.raises(InferenceServerException, match="status 1"):
        run(server, "looping", "os._exit(1)")

    for starts in range(1, 5):
        wait_until(lambda starts=starts: len(events(folder, "initialize")) >= starts)
        assert not is_ready(server, "looping")
    with connect(server) as client:
        assert client.is_server_live()
        assert not client.is_server_ready()
    with pytest.raises(InferenceServerException, match="(?s)status 1.*the disk is full") as refusal:
        run(server, "looping")
    assert refusal.value.status() == "503"
    times = [time for _, time in events(folder, "initialize")[1:4]]
    for (earlier, later), delay in zip(itertools.pairwise(times), (0.2, 0.4), strict=True):
        assert later - earlier >= delay

    (folder / "initialize").unlink()
    assert wait_for_restart(server, "looping") == events(folder, "initialize")[-1][0]


def test_instances_run_at_once_and_cover_for_each_other(server, load):
    folder = load("pair", TWO_INSTANCES)
    meet = """
(self.folder / f"here{os.getpid()}").touch()
while len(list(self.folder.glob("here*"))) < 2:
    time.sleep(0.01)
result = [os.getpid(), self.args["model_instance_name"]]
"""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        instances = dict(pool.map(lambda _: run(server, "pair", meet), range(2)))
    assert len(set(instances.values())) == 2

    (folder / "initialize").write_text(STICK)
    with pytest.raises(InferenceServerException, match="status 1"):
        run(server, "pair", "os._exit(1)")
    assert is_ready(server, "pair")
    [survivor] = {run(server, "pair") for _ in range(10)}
    assert survivor in instances

    # Unloading does not wait for a restart that is stuck.
    wait_until(lambda: len(events(folder, "initialize")) == 3)
    with connect(server) as client:
        client.unload_model("pair")
    wait_until(lambda: all(state_of(pid) is None for pid, _ in events(folder, "initialize")))


def test_a_sequence_never_continues_on_another_worker(server, load):
    load("counter", SEQUENCES, files={"initialize": "self.counts = {}"})
    count = "key = request.correlation_id()\n"
    count += "result = self.counts[key] = self.counts.get(key, 0) + 1"
    assert run(server, "counter", count, sequence_id=1, sequence_start=True) == 1
    assert run(server, "counter", count, sequence_id=1) == 2
    with pytest.raises(InferenceServerException, match="status 1"):
        run(server, "counter", "os._exit(1)", sequence_id=2, sequence_start=True)
    wait_until(lambda: is_ready(server, "counter"))

    with pytest.raises(InferenceServerException, match="had the sequence's state has ended"):
        run(server, "counter", count, sequence_id=1)
    assert run(server, "counter", count, sequence_id=1, sequence_start=True) == 1
    assert run(server, "counter", count, sequence_id=1) == 2
    assert run(server, "counter", "result = request.flags()", sequence_id=1, sequence_end=True) == 2


def test_a_dead_workers_calls_are_cancelled(server, load):
    callee = load("callee")
    load("caller")
    pid = run(server, "caller")
    wait = """
(self.folder / "waiting").touch()
while not request.is_cancelled():
    time.sleep(0.01)
(self.folder / "cancelled").touch()
"""
    call = f"""
code = pb_utils.Tensor("code", np.array([{wait.encode()}], object))
pb_utils.InferenceRequest(model_name="callee", inputs=[code], requested_output_names=[]).exec()
"""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answer = pool.submit(run, server, "caller", call)
        wait_until((callee / "waiting").exists)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(InferenceServerException, match="SIGKILL"):
            answer.result()
    wait_until((callee / "cancelled").exists)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("typo", {"source": "\nimport numpy_\n"}, r"(?s)model\.py\", line 2.*No module named"),
        ("raises", {"files": {"initialize": "1 / 0"}}, r"(?s)in initialize.*ZeroDivisionError"),
        ("quits", {"files": {"initialize": "os._exit(9)"}}, "the worker exited with status 9"),
        ("limit", {"EXECUTE_TIMEOUT_SECONDS": "1m"}, "EXECUTE_TIMEOUT_SECONDS.* number of seconds"),
        ("force", {"FORCE_CPU_ONLY_INPUT_TENSORS": "si"}, "FORCE_CPU_ONLY_INPUT_TENSORS"),
    ],
)
def test_a_model_that_cannot_start_says_why(load, name, keywords, message):
    with pytest.raises(InferenceServerException, match=message):
        load(name, **keywords)


def test_finalize_runs_on_unload_and_has_a_time_limit(server, load):
    tidy = load("tidy")
    stuck = load("stuck", files={"finalize": STICK})
    pids = [run(server, "tidy"), run(server, "stuck")]
    with connect(server) as client:
        client.unload_model("tidy")
        client.unload_model("stuck")
    wait_until(lambda: all(state_of(pid) is None for pid in pids))
    assert [pid for folder in (tidy, stuck) for pid, _ in events(folder, "finalize")] == pids
    wait_until(lambda: has_logged(server, "time limit of 3 s in finalize"))


def test_a_model_loads_another_in_initialize_and_unloads_it_in_finalize(server, repository, load):
    write(repository, "helper")
    files = {
        "initialize": "pb_utils.load_model('helper'); assert pb_utils.is_model_ready('helper')",
        "finalize": "pb_utils.unload_model('helper')",
    }
    load("owner", files=files)
    assert is_ready(server, "helper")
    with connect(server) as client:
        client.unload_model("owner")
    wait_until(lambda: not is_ready(server, "helper"))


def test_stopping_runs_finalize_and_ends_a_worker_that_is_stuck(tmp_path):
    idle = write(tmp_path, "idle")
    busy = write(tmp_path, "busy")
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        serving.serve("--model-repository", tmp_path, "--exit-timeout-secs=1") as server,
    ):
        pids = [run(server, "idle"), run(server, "busy")]
        answer = pool.submit(run, server, "busy", f"(self.folder / 'stuck').touch(); {STICK}")
        wait_until((busy / "stuck").exists)
    assert answer.exception() is not None
    assert [pid for pid, _ in events(idle, "finalize")] == pids[:1]
    assert [state_of(pid) for pid in pids] == [None, None]


def test_nothing_outlives_a_killed_server(tmp_path):
    folder = write(tmp_path, "doomed")
    code = """
big = np.zeros(1 << 20, np.uint8).tobytes()
pb_utils.InferenceRequest(
    model_name="none",
    inputs=[pb_utils.Tensor("code", np.array([big], object))],
    requested_output_names=[],
).exec()
os.chdir(self.folder)
# The GIL is held until the child ends, so only the kernel can act.
ctypes.PyDLL(None).system(b"echo $PPID $$ > partial; mv partial pids; exec sleep 3600")
"""
    with (
        pytest.raises(RuntimeError, match="exited with -9"),
        concurrent.futures.ThreadPoolExecutor() as pool,
        serving.serve("--model-repository", tmp_path) as server,
    ):
        pool.submit(run, server, "doomed", code)
        wait_until((folder / "pids").exists)
        worker, child = map(int, (folder / "pids").read_text().split())
        maps = "".join(
            Path(f"/proc/{pid}/maps").read_text() for pid in (worker, server.process.pid)
        )
        server.process.kill()
        wait_until(lambda: has_ended(worker) and has_ended(child))
    assert "/memfd:ingot-tensors" in maps
    assert "/dev/shm" not in maps


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("start-timeout-seconds=0.25", "time limit of 0.25 s while it started"),
        ("start-timeout-seconds=-1", "Give a number of seconds"),
        ("interpreter=/no/such/python", "cannot start '/no/such/python'"),
    ],
)
def test_a_setting_can_fail_the_start(tmp_path, setting, message):
    write(tmp_path, "never", source="import time; time.sleep(3600)")
    command = [serving.INGOT, "serve", "--dry-run", "--model-repository", tmp_path]
    result = subprocess.run(
        [*command, f"--backend-config=python,{setting}"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode != 0
    assert message in result.stdout + result.stderr


def test_the_servers_time_limit_holds_for_every_model(tmp_path):
    write(tmp_path, "slow")
    setting = "--backend-config=python,execute-timeout-seconds=0.25"
    with (
        serving.serve("--model-repository", tmp_path, setting) as server,
        pytest.raises(InferenceServerException, match="time limit of 0.25 s in execute"),
    ):
        run(server, "slow", STICK)
