import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ingot
from programs import call, parse_model
from sessions.session_cases import (
    AFFINE,
    COUNT,
    ENDLESS,
    LOOKUP,
    Loader,
    affine,
    affine_inputs,
    session,
    step,
)

both_ways = pytest.mark.parametrize("prefetch", [True, False], ids=["prefetch", "in place"])
INPUTS = affine_inputs(6, 2)


def step_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        try:
            names.append((task / "comm").read_text().strip())
        except OSError:  # It has just ended.
            continue
    return names.count("ingot-step")


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    wait_for(lambda: step_threads() == 0)


@both_ways
def test_streams_every_anchor_type(prefetch):
    s = session(
        AFFINE.format(2), 6, {"y": "all", "square": ingot.EveryN(3), "x": "sum", "b": "final"}
    )
    loader = Loader(INPUTS, (2, 3))
    s.run(loader.io(prefetch))
    assert_array_equal(loader.results["y"], affine(INPUTS))
    assert_array_equal(loader.results["square"], INPUTS["x"][2::3] ** 2)
    assert_array_equal(loader.results["x"], [INPUTS["x"].sum(0)])
    assert_array_equal(loader.results["b"], [INPUTS["b"][-1]])
    # No more than the step's batches are asked for.
    asked = [event[2] for event in loader.events if event[:2] == ("input", "x")]
    assert asked == [False] + [prefetch] * 5
    assert not loader.loans


def test_a_declined_prefetch_consumes_nothing_and_is_asked_again_after_the_outputs():
    loader = Loader(INPUTS, (2, 3))

    def input(name, prefetch):
        if name == "b" and prefetch:
            return None
        if name == "b":
            assert len(loader.results.get("y", [])) == loader.taken["b"]
        return loader.input(name, prefetch)

    session(AFFINE.format(2), 6, ["y"]).run(loader.io(input=input))
    assert_array_equal(loader.results["y"], affine(INPUTS))
    assert loader.taken == {"x": 6, "b": 6}


def test_a_prefetch_overlaps_compute_on_the_callers_thread():
    """The first batch never ends, so the second can only be asked for while it is computed."""
    loader, caller = Loader({"n": [ENDLESS]}, ()), threading.get_ident()

    def input(name, prefetch):
        assert threading.get_ident() == caller
        if not prefetch:
            return loader.input(name, prefetch)
        start = time.process_time() - time.thread_time()
        wait_for(lambda: time.process_time() - time.thread_time() > start + 0.05)
        assert step_threads() == 1
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session(COUNT, 2, ["y"]).run(loader.io(input=input))


def test_long_and_short_batches_in_turn():
    counts = [3, 2_000_000, 1, 2, 5, 2_000_000, 1_000_000, 4]
    loader = Loader({"n": counts}, ())
    session(COUNT, len(counts), ["y"]).run(loader.io())
    assert_array_equal(loader.results["y"], counts)


@both_ways
def test_batches_may_differ_in_shape_and_layout(prefetch):
    batches = [affine_inputs(rows)["x"] for rows in (2, 5, 0, 3)]
    lent = [np.asfortranarray(batches[0]), batches[1].astype(">f4"), batches[2], batches[3][None]]
    results = [np.zeros_like(batch) for batch in batches]

    def io():
        inputs, outputs = iter(lent), iter(results)
        callbacks = (lambda *_: next(inputs), id, lambda _: next(outputs), id)
        return ingot.StepIOCallback(*callbacks, prefetch=prefetch)

    graph = "(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"
    session(graph, 4, ["y"]).run(io())
    for result, batch in zip(results, batches, strict=True):
        assert_array_equal(result, -batch)
    with pytest.raises(ingot.InvalidArgument, match=r"one shape in every batch.*got \[5, 3\]"):
        session(graph, 4, {"y": "sum"}).run(io())


@both_ways
def test_an_output_may_be_fed_back_in_one_buffer(prefetch):
    state = np.float32([1, 3])
    io = ingot.StepIOCallback(
        lambda _, early: None if early else state, id, lambda _: state, id, prefetch=prefetch
    )
    session("(float[2] x) => (float[2] y) { y = Add(x, x) }", 4, ["y"]).run(io)
    assert state.tolist() == [16, 48]


@both_ways
@pytest.mark.parametrize("kind", [LookupError, KeyboardInterrupt])
@pytest.mark.parametrize("callback", ["input", "input_complete", "output", "output_complete"])
@pytest.mark.parametrize("fatal_call", [1, 4, 6])
def test_an_exception_reaches_the_caller_and_ends_every_loan(prefetch, kind, callback, fatal_call):
    s, loader, error = session(AFFINE.format(2), 6, ["y"]), Loader(INPUTS, (2, 3)), kind()
    calls = iter(range(1, 99))

    def failing(*arguments):
        fatal = next(calls) == fatal_call
        if fatal and not callback.endswith("complete"):
            raise error
        result = getattr(loader, callback)(*arguments)
        if fatal:
            raise error
        return result

    with pytest.raises(kind) as caught:
        s.run(loader.io(prefetch, **{callback: failing}))
    assert caught.value is error
    assert caught.traceback[-1].name == "failing"
    assert not loader.loans
    results = loader.results.get("y", [])
    assert loader.events.count(("output", "y")) == len(results)
    assert np.array(results).tolist() == affine(INPUTS)[: len(results)].tolist()

    loader = Loader(INPUTS, (2, 3))
    s.run(loader.io(prefetch))
    assert_array_equal(loader.results["y"], affine(INPUTS))


@both_ways
def test_a_loader_that_runs_dry_loses_no_result(prefetch):
    loader = Loader({"n": [1_000_000, 2_000_000]}, ())
    with pytest.raises(IndexError):
        session(COUNT, 5, ["y"]).run(loader.io(prefetch))
    assert loader.results["y"] == [1_000_000, 2_000_000]


@both_ways
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ([7], "batch 2: "),
        ([1, 2], r"input 'i': expected shape \[1\], got \[2\]"),
        ([1.0], "input 'i': expected dtype int64, got float64"),
        ([1j], "input 'i': expected real numbers or bools, got complex128"),
    ],
)
def test_a_bad_batch_is_completed_too(prefetch, batch, message):
    loader = Loader({"i": [[2], batch, [0]]}, (1,))
    with pytest.raises(ingot.InvalidArgument, match=message):
        session(LOOKUP, 3, ["y"]).run(loader.io(prefetch))
    assert not loader.loans
    assert loader.results["y"] == [[12]]


@both_ways
@pytest.mark.parametrize(
    ("callback", "result", "message"),
    [
        ("input", None, "input 'x': expected a batch from the callback, got none"),
        ("output", None, "anchor 'y': expected a buffer from the callback, got none"),
        ("output", np.zeros((3, 2), "f4"), r"expected shape \[2, 3\], got \[3, 2\]"),
        ("output", np.zeros((2, 3)), "expected dtype float32, got float64"),
        ("output", np.zeros((3, 2), "f4").T, "written in place"),
    ],
)
def test_refuses_what_a_callback_should_not_return(prefetch, callback, result, message):
    loader = Loader(INPUTS, (2, 3))
    with pytest.raises(ingot.InvalidArgument, match=message):
        session(AFFINE.format(2), 6, ["y"]).run(
            loader.io(prefetch, **{callback: lambda *_: result})
        )
    assert not loader.loans
    assert not loader.results


@contextmanager
def ctrl_c_soon():
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("counts", [[ENDLESS, 1, 1, 1, 1], [1, 1, 1, ENDLESS, 1]])
@pytest.mark.parametrize("way", ["arrays", "prefetch", "in place"])
def test_ctrl_c_in_the_middle_of_a_batch(counts, way):
    s, loader = session(COUNT, 5, ["y"]), Loader({"n": counts}, ())
    io = ingot.StepIO({"n": counts}, s.init_anchor_arrays())
    with ctrl_c_soon():
        s.run(io if way == "arrays" else loader.io(way == "prefetch"))
    assert not loader.loans
    assert step(s, {"n": [1, 2, 3, 4, 5]})["y"].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("position", range(90_000, 90_200, 40))
def test_ctrl_c_in_a_batch_that_any_thread_may_have(position):
    s, counts = session(COUNT, 100_000, ["y"]), np.ones(100_000, np.int64)
    counts[position] = ENDLESS
    io = ingot.StepIO({"n": counts}, s.init_anchor_arrays())
    with ctrl_c_soon():
        s.run(io)


@pytest.mark.parametrize("callbacks", [True, False])
def test_ctrl_c_in_a_step_of_very_many_batches(callbacks):
    s = session("() => (float y) { y = Constant<value = float {1}>() }", 2**40, {"y": "final"})
    io = ingot.StepIO({}, s.init_anchor_arrays())
    with ctrl_c_soon():
        s.run(Loader({}, ()).io() if callbacks else io)


def test_a_signal_whose_handler_returns_stops_nothing():
    s, calls = session(COUNT, 1, ["y"]), []
    io = ingot.StepIO({"n": ENDLESS}, s.init_anchor_arrays())

    def handler(*_):
        calls.append(None)
        if len(calls) == 3:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            s.run(io)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_one_caller_at_a_time(tmp_path):
    s, loader = session(AFFINE.format(2), 6, ["y"]), Loader(INPUTS, (2, 3))

    def input(name, prefetch):
        for attempt in (
            lambda: step(s, INPUTS),
            lambda: pool.submit(step, s, INPUTS).result(),
            lambda: s.load_executable(tmp_path / "any.ingot"),
        ):
            with pytest.raises(ingot.Error, match="already in use") as caught:
                attempt()
            assert caught.value.code == "unavailable"
        assert s.report()["kernels"]
        return loader.input(name, prefetch)

    with ThreadPoolExecutor(1) as pool:
        s.run(loader.io(input=input))
        assert_array_equal(pool.submit(step, s, INPUTS).result()["y"], loader.results["y"])


def test_fork_and_exit(tmp_path):
    onnx.save(parse_model(COUNT), tmp_path / "count.onnx")
    script = f"""
import os, sys, threading, time
import numpy as np, ingot

def make():
    return ingot.InferenceSession("count.onnx", ingot.DataFlow(3, {{"y": "sum"}}))

def run(session, input):
    y = np.zeros((), "f4")
    session.run(ingot.StepIOCallback(input, id, lambda _: y, id))
    return y

def in_child(action):
    if (child := os.fork()) == 0:
        action()
    assert os.waitpid(child, 0)[1] == 0

s = make()
check = lambda: os._exit(int(run(s, lambda *_: 5) != 15))
assert run(s, lambda *_: 1) == 3
in_child(check)
# The child unwinds a step whose thread it lacks.
assert run(s, lambda *_: in_child(sys.exit) or 2) == 6

# Daemon threads, one computing and one in a callback, are busy at a fork and at exit.
started = threading.Semaphore(0)
def wait(*_):
    started.release()
    while True:
        time.sleep(0.001)
for arguments in (s, lambda *_: started.release() or {ENDLESS}), (make(), wait):
    threading.Thread(target=run, args=arguments, daemon=True).start()
for _ in range(3):
    started.acquire()
in_child(check)
"""
    assert call(sys.executable, "-W", "ignore", "-c", script, cwd=tmp_path).stderr == ""
