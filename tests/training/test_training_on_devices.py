"""Exported executables train with the small runtime alone: from C, by ingot-run and on ARM."""

import platform
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import ingot
from programs import CHECKOUT, INGOT_RUN, PACKAGE, call
from runners import EMULATORS, emulated_command

BATCHES, FACTOR, RATE, SEED = 3, 4, 0.01, 2**63 + 5
RANDOM = np.random.default_rng(0)
DATA = {
    "x": RANDOM.normal(size=(BATCHES, FACTOR, 5, 2, 6, 6)).astype(np.float32),
    "label": RANDOM.integers(3, size=(BATCHES, FACTOR, 5)),
}
INPUTS = ["--input", "x=x.npy", "label=label.npy"]
FROM_THE_START = ["--learning-rate", RATE, "--seed", SEED]


def classifier():
    """With every kind of state: weights, statistics, the optimiser's and the random one."""
    b = ingot.Builder()
    random = np.random.default_rng(1)

    def weight(name, *shape):
        return b.weight(name, random.uniform(-0.3, 0.3, shape).astype(np.float32))

    x = b.input("x", np.float32, ["rows", 2, 6, 6])
    with b.stage(0):
        h = b.op("Conv", x, weight("filters", 4, 2, 3, 3))
        parameters = [weight(name, 4) for name in ("scale", "bias", "mean")]
        h = b.op("BatchNormalization", h, *parameters, b.weight("variance", np.ones(4, np.float32)))
        h = b.op("Flatten", b.op("Tanh", h))
    with b.stage(1):
        h = b.op("Dropout", h, b.weight("ratio", np.float32(0.25)))
        logits = b.op("MatMul", h, weight("head", 64, 3), name="logits")
        b.cross_entropy_loss(logits, b.input("label", np.int64, ["rows"]), name="loss")
    return b.model()


def session_for(batches=BATCHES, anchors=("loss", "logits"), **options):
    usual = {"accumulation_factor": FACTOR, "pipelining": True, "seed": SEED}
    flow = ingot.DataFlow(batches, list(anchors))
    optimizer = ingot.Adam(RATE)
    return ingot.TrainingSession(
        classifier(), flow, loss="loss", optimizer=optimizer, **usual | options
    )


def losses_of(session, inputs=DATA, **keywords):
    leading = inputs["label"].shape[:-1]
    anchors = {
        "loss": np.zeros(leading, np.float32),
        "logits": np.zeros((*leading, 5, 3), np.float32),
    }
    session.run(ingot.StepIO(inputs, anchors), **keywords)
    return anchors["loss"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in DATA.items():
        np.save(name, array.reshape(-1, *array.shape[2:]))
    return tmp_path


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "m.ingot"
    session_for().compile_and_export(path)
    return path


def test_a_session_resumes_from_the_manuals_c_program(folder):
    page = (CHECKOUT / "docs/runtime.md").read_text()
    (folder / "main.c").write_text(
        re.search(r"```c\n(#include <ingot/trainer.*?)```", page, re.S)[1]
    )
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", f"-I{CHECKOUT}/include"]
    library = [f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lingot_runtime"]
    call("cc", *flags, "main.c", *library, "-o", "main")

    b = ingot.Builder()
    w = np.float32([[0.5], [-0.25], [0.125], [0.25]])
    b.mse_loss(b.op("MatMul", b.input("x", np.float32, [1, 4]), b.weight("w", w)), name="loss")
    optimizer = ingot.SGD(123, momentum=0.5)  # The checkpoint has the program's rate.
    session = ingot.TrainingSession(
        b.model(),
        ingot.DataFlow(1, ["loss"]),
        loss="loss",
        optimizer=optimizer,
        accumulation_factor=2,
    )
    session.compile_and_export("m.ingot")
    printed = call("./main", "m.ingot", "c.checkpoint").stdout
    session.load_checkpoint("c.checkpoint")
    x = np.float32([[1, 2, 3, 4], [4, 3, 2, 1]])
    session.run(ingot.StepIO({"x": x[:, None]}, session.init_anchor_arrays()))

    losses, velocity = [], 0
    for _ in range(11):
        losses.append((x @ w)[:, 0] ** 2)
        velocity = 0.5 * velocity + 2 * x.T @ (x @ w)
        w = w - 0.01 * velocity
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), losses[:10], rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(session.read_weights()["w"], w, rtol=1e-4)
    assert session.steps == 11


def test_the_command_trains_and_resumes_exactly_as_a_session_does(exported, folder):
    session = session_for()
    session.load_executable(exported)
    losses_of(session)
    losses = losses_of(session)
    session.save_checkpoint("session")

    run = [INGOT_RUN, exported, *INPUTS, "--save-checkpoint", "command"]
    call(*run, "--train", 2, *FROM_THE_START)
    printed = call(*run, "--train", 4, "--load-checkpoint", "command", "-o", ".").stdout
    assert printed.startswith("outputs of step 6\n")
    assert (folder / "command").read_bytes() == (folder / "session").read_bytes()
    np.testing.assert_array_equal(np.load("loss.npy"), losses[-1], strict=True)
    assert np.load("logits.npy").shape == (FACTOR, 5, 3)

    call(*run, "--train", 1, "--load-checkpoint", "command", "--learning-rate", 0.5)
    session.load_checkpoint("command")
    assert (session.steps, session.learning_rate) == (7, 0.5)


def test_evaluation_takes_the_files_weights_or_a_checkpoints(exported):
    first = {name: array[0, 0] for name, array in DATA.items()}
    for name, array in first.items():
        np.save(name, array)
    session = session_for()
    session.load_executable(exported)
    before = losses_of(session, program="forward")[0, 0]
    losses_of(session)
    after = losses_of(session, program="forward")[0, 0]
    session.save_checkpoint("trained")
    assert after != before

    assert ingot.load(exported).run(first)["loss"] == before
    for flags, expected in [([], before), (["--load-checkpoint", "trained"], after)]:
        call(INGOT_RUN, exported, *INPUTS, *flags, "-o", ".")
        assert np.load("loss.npy") == expected


def test_without_accumulation_the_leading_axis_is_optional(exported, folder):
    call(INGOT_RUN, exported, *INPUTS, "--train", 1, *FROM_THE_START, "--save-checkpoint", "first")
    # It differs from that executable in everything that a checkpoint is indifferent to.
    other = session_for(1, ["loss"], accumulation_factor=1, pipelining=False, recompute="standard")
    other.compile_and_export("other.ingot")
    resume = [INGOT_RUN, "other.ingot", *INPUTS, "--train", 2, "--load-checkpoint", "first"]
    for result, pick in [("bare", np.s_[0, 0]), ("stacked", np.s_[0, :1])]:
        for name, array in DATA.items():
            np.save(name, array[pick])
        assert "loss: float32[] = " in call(*resume, "--save-checkpoint", result).stdout
    assert (folder / "bare").read_bytes() == (folder / "stacked").read_bytes()


def test_an_interrupt_saves_the_last_whole_update(exported, folder):
    run = [INGOT_RUN, exported, *INPUTS, *FROM_THE_START]
    command = [str(word) for word in [*run, "--train", 2**31 - 1, "--save-checkpoint", "stopped"]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 120
            while True:  # Until it catches the signal.
                status = Path(f"/proc/{process.pid}/status").read_text()
                if int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (signal.SIGTERM - 1) & 1:
                    break
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            process.terminate()
            message = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 1
    steps = int(re.search(r"interrupted after step (\d+), which is saved", message)[1])
    call(*run, "--train", steps + 1, "--save-checkpoint", "undisturbed")
    resume = ["--load-checkpoint", "stopped", "--save-checkpoint", "resumed"]
    call(INGOT_RUN, exported, *INPUTS, "--train", 1, *resume)
    assert (folder / "resumed").read_bytes() == (folder / "undisturbed").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--train 1", 2, "needs '--learning-rate'"),
        ("--train 0 --learning-rate 1", 2, "positive number"),
        ("--train 1 --learning-rate 0,1", 2, "such as 0.01, got '0,1'"),
        ("--train 1 --learning-rate nan", 2, "got 'nan'"),
        ("--train 1 --learning-rate 1 --seed -1", 2, "expected a seed"),
        ("--train 1 --learning-rate 1 --repeat 2", 2, "--repeat does not go with"),
        ("--train 1 --load-checkpoint c --seed 1", 2, "its own seed"),
        ("--learning-rate 1", 2, "needs '--train'"),
        ("--seed 1", 2, "needs '--train'"),
        ("--save-checkpoint c", 2, "needs '--train'"),
        ("--load-checkpoint x.npy", 1, "'x.npy' is not an Ingot checkpoint"),
        ("--train 2000000000 --learning-rate 0 --save-checkpoint no/c", 1, "cannot write 'no/c'"),
    ],
)
def test_wrong_flags_are_named(exported, arguments, status, message):
    assert message in call(INGOT_RUN, exported, *INPUTS, *arguments.split(), status=status).stderr


def test_bad_data_is_named_and_saves_nothing(exported, folder):
    x = np.load("x.npy")
    run = [INGOT_RUN, exported, *INPUTS, "--train", 3, *FROM_THE_START, "--save-checkpoint", "c"]
    for bad, message in [
        (x[0], "input 'x': expected a leading axis of micro-batches, 4 or a multiple"),
        (x[:6], "got shape [6, 5, 2, 6, 6]"),
        (x[:8], "input 'label': expected 8 micro-batches, as in 'x', got 12"),
        (x.astype(np.float64), "step 1: micro-batch 1: input 'x': expected dtype float32"),
        (np.where(x == x[5].max(), np.nan, x), "step 2: the gradient of 'filters' is not finite"),
    ]:
        np.save("x.npy", bad)
        assert message in call(*run, status=1).stderr
    assert not (folder / "c").exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates from x86-64")
@pytest.mark.parametrize("target", EMULATORS)
def test_arm_goes_on_from_the_hosts_checkpoint_and_back(exported, target):
    session_for(target=target).compile_and_export("arm.ingot")
    host = session_for()
    host.load_executable(exported)
    losses_of(host)
    host.save_checkpoint("host")
    losses = losses_of(host)
    expected = host.read_weights()

    checkpoints = ["--load-checkpoint", "host", "--save-checkpoint", "arm"]
    call(
        *emulated_command(target), "arm.ingot", *INPUTS, "--train", BATCHES, *checkpoints, "-o", "."
    )
    np.testing.assert_allclose(np.load("loss.npy"), losses[-1], rtol=1e-4)
    host.load_checkpoint("arm")
    assert host.steps == 2 * BATCHES
    for name, array in host.read_weights().items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
