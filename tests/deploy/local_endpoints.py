"""Fixtures and helpers for the tests of local endpoints."""

import contextlib
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import ingot
import ingot.deploy
from programs import parse_model
from triton_clients import wait_until

X = np.arange(8, dtype=np.float32).reshape(2, 4)


def times(factor):
    return parse_model(
        f"(float[n, 4] x) => (float[n, 4] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
    )


def save_executable(path, factor=2, target="host"):
    ingot.compile(times(factor), target=target).save(path)
    return path


def save_unloadable(path):
    """Only the checksum of its weights is wrong, which a replica is the first to see."""
    weights = np.random.default_rng(0).normal(size=(4, 4096)).astype(np.float32)
    builder = ingot.Builder()
    x, w = builder.input("x", np.float32, ["n", 4]), builder.weight("w", weights)
    builder.output(builder.op("MatMul", x, w, name="y"))
    ingot.compile(builder.model()).save(path)
    data = bytearray(path.read_bytes())
    data[data.index(weights[0, :2].tobytes())] ^= 1
    path.write_bytes(data)
    return path


def factor_of(endpoint):
    y = endpoint.predict({"x": X})["y"]
    np.testing.assert_array_equal(y, X * y[0, 1])
    return y[0, 1]


def processes_under(home):
    """The supervisors and replicas, by id, with their arguments. A zombie has none."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if os.fsencode(home / "endpoints") in (words := file.read_bytes()):
                found[int(file.parent.name)] = os.fsdecode(words).split("\0")
    return found


def replica_ids(endpoint):
    return [replica["Pid"] for replica in endpoint.describe()["Replicas"]]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Longer than a socket's address can be. No process may be left in it."""
    folder = tmp_path / ("long home " * 12).strip()
    monkeypatch.setenv("INGOT_HOME", str(folder))
    yield folder
    for endpoint in ingot.deploy.list_endpoints():
        endpoint.delete()
    wait_until(lambda: not processes_under(folder))


@pytest.fixture
def double(tmp_path):
    return save_executable(tmp_path / "double.ingot", 2)


@pytest.fixture
def triple(tmp_path):
    return save_executable(tmp_path / "triple.ingot", 3)


def deploy(model_data, replicas=1, instance_type=None, name="e", **keywords):
    model = ingot.deploy.Model(model_data=model_data)
    return model.deploy(replicas, instance_type, name, **keywords)


@contextlib.contextmanager
def load(*callers):
    """Each caller is a context manager that gives a function, which a thread calls over and over.

    Gives each thread's results so far, and fails if any call does.
    """
    results, failures, done = [[] for _ in callers], [], threading.Event()

    def work(caller, seen):
        try:
            with caller() as call:
                while not done.is_set():
                    seen.append(call())
        except Exception as error:
            failures.append(error)

    def wait_for_more():
        counts = [len(seen) + 5 for seen in results]
        wait_until(lambda: failures or all(map(lambda s, n: len(s) >= n, results, counts)))

    threads = [threading.Thread(target=work, args=a) for a in zip(callers, results, strict=True)]
    for thread in threads:
        thread.start()
    try:
        wait_for_more()
        yield results
        wait_for_more()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert not failures, failures
