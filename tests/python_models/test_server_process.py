"""ingot.Server and the process around it: signals, exits, forks, the log and other libraries."""

import contextlib
import json
import signal
import subprocess
import sys
import textwrap
import threading
import urllib.request
from pathlib import Path

import pytest

from environments import python_of
from programs import PACKAGE, call, save_model

PATIENCE = 120
PRELUDE = """
import os, sys, threading, time
import numpy as np
import ingot

X = {"x": np.float32([[1, 2]])}
XY = {
    "inputs": [ingot.TensorSpec("x", np.float32, (-1, 2))],
    "outputs": [ingot.TensorSpec("y", np.float32, (-1, 2))],
}
entered = threading.Event()

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def echo(requests):
    return [{"y": request["x"]} for request in requests]

def sleeps(requests):
    entered.set()
    threading.Event().wait()

def spins(requests):
    entered.set()
    while True:
        time.sleep(0.001)

async def awaits(requests):
    import asyncio
    entered.set()
    await asyncio.Event().wait()

def say_once(condition, word):
    def watch():
        while not condition():
            time.sleep(0.01)
        say(word)
    threading.Thread(target=watch, daemon=True).start()
"""


def source(code):
    return PRELUDE + textwrap.dedent(code)


def run(code, **keywords):
    return call(sys.executable, "-c", source(code), **keywords)


class Program(subprocess.Popen):
    def expect(self, word):
        line = self.stdout.readline()
        assert line.strip() == word, line or self.stderr.read()

    def end(self, status=0):
        output, errors = self.communicate()
        assert self.returncode == status, errors
        return output.split()


@contextlib.contextmanager
def started(code):
    # A shell's background job ignores SIGINT, and so would its children.
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", restore + source(code)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with Program(command, text=True, **pipes) as program:
        watchdog = threading.Timer(PATIENCE, program.kill)
        watchdog.start()
        try:
            yield program
        finally:
            watchdog.cancel()
            program.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_serve_returns_on_a_signal_and_puts_the_handlers_back(number):
    with started("""
        import asyncio
        async def main():
            handlers = lambda: [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)]
            before = handlers()
            server = ingot.Server(http_port=0)
            say_once(server.is_alive, "alive")
            server.serve()
            say(server.is_alive(), handlers() == before)
        asyncio.run(main())
    """) as program:
        program.expect("alive")
        program.send_signal(number)
        assert program.end() == ["False", "True"]


def test_ctrl_c_cancels_a_call_and_leaves_the_server_running():
    with started("""
        def waits(requests):
            say("entered")
            while not requests[0].is_cancelled():
                time.sleep(0.01)
            return echo(requests)
        # Its stop would outlast the test if the function were not cancelled.
        with ingot.Server(http_port=0, exit_timeout_secs=9999) as server:
            server.bind("f", waits, **XY)
            server.bind("g", echo, **XY)
            try:
                server.infer("f", X)
            except KeyboardInterrupt:
                say(server.infer("g", X)["y"].sum())
    """) as program:
        program.expect("entered")
        program.send_signal(signal.SIGINT)
        assert program.end() == ["3.0"]


def test_ctrl_c_ends_a_program_whose_function_never_returns():
    with started("""
        with ingot.Server(http_port=0) as server:
            server.bind("f", spins, **XY)
            say_once(entered.is_set, "entered")
            server.infer("f", X)
    """) as program:
        program.expect("entered")
        program.send_signal(signal.SIGINT)
        program.end(-signal.SIGINT)


def test_ctrl_c_ends_a_stop_that_would_wait_long():
    with started("""
        with ingot.Server(http_port=0, exit_timeout_secs=9999) as server:
            server.bind("f", sleeps, **XY)
            stream = server.infer_stream("f", X)
            entered.wait()
            say_once(lambda: not server.is_alive(), "stopping")
    """) as program:
        program.expect("stopping")
        program.send_signal(signal.SIGINT)
        program.end(-signal.SIGINT)


def test_ctrl_c_ends_a_warm_up_that_never_returns():
    with started("""
        sample = ingot.ModelWarmup("w", 1, {"x": ingot.WarmupInput("f4", (2,), zero_data=True)})
        with ingot.Server(http_port=0) as server:
            say_once(entered.is_set, "entered")
            try:
                server.bind("f", sleeps, config=ingot.ModelConfig(model_warmup=[sample]), **XY)
            except KeyboardInterrupt:
                server.bind("f", echo, **XY)
                say(server.infer("f", X)["y"].sum())
    """) as program:
        program.expect("entered")
        program.send_signal(signal.SIGINT)
        assert program.end() == ["3.0"]


@pytest.mark.parametrize("action", ["server.add('m', 'r/m/1/model.onnx')", "server.start()"])
def test_ctrl_c_ends_a_compilation(action, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r/m/1").mkdir(parents=True)
    save_model("r/m/1/model.onnx", "(float[n] x) => (float[n] y) { y = Tanh(x) }")
    with started(f"""
        import contextlib, glob
        def children():
            found = []
            for file in glob.glob("/proc/self/task/*/children"):
                with contextlib.suppress(OSError):
                    found += map(int, open(file).read().split())
            return found
        def has_execed(child):
            with contextlib.suppress(OSError):
                return not os.path.samefile(f"/proc/{{child}}/exe", "/proc/self/exe")
        def pause_compiler():
            # A child that is paused before its exec would hold the thread that spawns it for ever.
            while not (found := list(filter(has_execed, children()))):
                time.sleep(0.001)
            os.kill(found[0], signal.SIGSTOP)
            return True
        server = ingot.Server(http_port=0, no_cache=True, model_repository="r")
        say_once(pause_compiler, "paused")
        try:
            {action}
        except KeyboardInterrupt:
            while children():
                time.sleep(0.01)
            say("interrupted", server.is_alive())
    """) as program:
        program.expect("paused")
        program.send_signal(signal.SIGINT)
        assert program.end() == ["interrupted", "False"]


def test_the_interpreter_exits_with_servers_that_are_stuck_and_never_stopped():
    result = run(
        """
        server = ingot.Server(http_port=0)
        server.start()
        streams = []
        for function in (sleeps, spins, awaits):
            entered.clear()
            server.bind(function.__name__, function, **XY)
            streams.append(server.infer_stream(function.__name__, X))
            entered.wait()
        threading.Thread(target=list, args=[server.infer_stream("sleeps", X)], daemon=True).start()
        threading.excepthook = lambda _: None

        unstarted = ingot.Server()
        unstarted.bind("f", echo, **XY)
        served = ingot.Server(http_port=0)
        threading.Thread(target=served.serve).start()
        say(server.workspace)
        sys.exit(7)
    """,
        status=7,
    )
    assert not Path(result.stdout.strip()).exists()


def test_a_forked_child_leaves_its_parents_server_alone():
    result = run("""
        import tritonclient.grpc, urllib.request
        with ingot.Server(http_port=0) as server:
            server.bind("f", echo, **XY)
            workspace = server.workspace
            server.infer("f", X)
            if os.fork() == 0:
                for action in (server.start, lambda: server.infer("f", X)):
                    try:
                        action()
                    except ingot.Error as error:
                        say("forked" in str(error), server.is_alive())
                with ingot.Server(http_port=0, allow_grpc=False) as own:
                    own.bind("f", echo, **XY)
                    say(own.infer("f", X)["y"].sum())
                sys.exit(5)
            say(os.waitstatus_to_exitcode(os.wait()[1]), workspace.exists())
            client = tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}")
            say(client.is_model_ready("f"), server.infer("f", X)["y"].sum())
            say(urllib.request.urlopen(f"http://127.0.0.1:{server.http_port}/v2").status)
    """)
    assert result.stdout.splitlines() == [*["True False"] * 2, "3.0", "5 True", "True 3.0", "200"]


def test_starting_a_server_leaves_the_signal_handlers_alone():
    result = run("""
        def dispositions():
            lines = [line for line in open("/proc/self/status") if line.startswith("Sig")]
            # The C library has two signals of its own for threads.
            return [int(line.split()[1], 16) & ~(3 << 31) for line in lines[2:]]
        before = dispositions()
        with ingot.Server(http_port=0):
            say(dispositions() == before)
    """)
    assert result.stdout.split() == ["True"]


def logged(flags, before=""):
    return run(f"""
        {before}
        with ingot.Server(http_port=0, http_thread_count=1, {flags}) as server:
            server.bind("f", echo, **XY)
            server.infer("f", X, id="mine")
    """).stderr


def test_log_keywords_act(tmp_path):
    assert logged("") == "http_thread_count has no effect\n"
    assert logged("log_warning=False") == ""
    assert "debug: request 'mine'" in logged("log_verbose=1")
    assert "DEBUG:ingot:request 'mine'" in logged(
        "log_verbose=1", "import logging; logging.basicConfig()"
    )
    lines = [json.loads(line) for line in logged("log_format='json'").splitlines()]
    assert {line["level"] for line in lines} == {"warning", "info"}
    assert logged(f"log_file={str(tmp_path / 'log')!r}") == ""
    assert "info: Serving at" in (tmp_path / "log").read_text()


def test_a_compiled_model_is_served_and_logged_while_python_holds_the_gil(tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    with started(f"""
        import ctypes, logging
        logging.basicConfig(level=logging.DEBUG)
        with ingot.Server(http_port=0) as server:
            server.add("m", {str(model)!r})
            # Unlike os.write and os.read, these keep the GIL.
            libc, line = ctypes.PyDLL(None), b"%d\\n" % server.http_port
            libc.write(1, line, len(line))
            libc.getchar()
    """) as program:
        url = f"http://127.0.0.1:{int(program.stdout.readline())}/v2/models/m/infer"
        for id in ("first", "second"):
            inputs = [{"name": "x", "datatype": "FP32", "shape": [1], "data": [3]}]
            body = json.dumps({"id": id, "inputs": inputs}).encode()
            with urllib.request.urlopen(url, body, PATIENCE) as reply:
                assert json.load(reply)["outputs"][0]["data"] == [-3]
        assert "DEBUG:ingot:request 'second'" in program.communicate("\n")[1]


def test_importing_ingot_loads_no_server():
    result = run(
        """say(any(word in open("/proc/self/maps").read() for word in ("grpc", "_server")))"""
    )
    assert result.stdout.split() == ["False"]


USES = {
    "grpc": """
        import tritonclient.grpc
        def use_grpc(server):
            client = tritonclient.grpc.InferenceServerClient(f"127.0.0.1:{server.grpc_port}")
            x = tritonclient.grpc.InferInput("x", [1, 2], "FP32").set_data_from_numpy(X["x"])
            assert client.get_model_config("f").config.name == "f"
            return client.infer("f", [x]).as_numpy("y")
    """,
    "onnx": """
        import onnx
        def use_onnx(server):
            model = onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))
            onnx.checker.check_model(model)
            server.add("m", model)
            return server.infer("m", X)["y"]
    """,
    "onnxruntime": """
        import onnxruntime
        def use_onnxruntime(server):
            return onnxruntime.InferenceSession(sys.argv[1]).run(None, X)[0]
    """,
    "torch": """
        import torch
        def use_torch(server):
            run = lambda requests: [{"y": torch.tensor(requests[0]["x"]).abs().numpy()}]
            server.bind("torch", run, **XY)
            return server.infer("torch", X)["y"]
    """,
}


@pytest.mark.parametrize("ingot_first", [True, False])
@pytest.mark.parametrize("with_torch", [False, pytest.param(True, marks=pytest.mark.full)])
def test_it_serves_beside_other_copies_of_protobuf_and_grpc(ingot_first, with_torch, tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[n, 2] x) => (float[n, 2] y) { y = Abs(x) }")
    names = [name for name in USES if with_torch or name != "torch"]
    theirs = "".join(textwrap.dedent(USES[name]) for name in reversed(names))
    ours = source("""
        server = ingot.Server(http_port=0)
        server.bind("f", echo, **XY)
        server.start()
    """)
    uses = "".join(f"say(use_{name}(server).sum())\n" for name in names)
    code = (ours + theirs if ingot_first else theirs + ours) + uses
    python = sys.executable
    if with_torch:
        # After its own packages, those that PyTorch's environment lacks.
        python = python_of("torch")
        code = f"import sys; sys.path += {[str(PACKAGE.parent), *sys.path]!r}\n{code}"
    result = call(python, "-c", code, model)
    assert (result.stdout.split(), result.stderr) == (["3.0"] * len(names), "")


def test_a_python_whose_logging_has_no_level_cache_gets_a_warning():
    code = "import logging; logging.Manager._clear_cache = lambda _: None; import ingot"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "cannot follow the level" in result.stderr
