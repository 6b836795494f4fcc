"""What each control mode loads at the start, and what a poll makes of later changes."""

import itertools
import shutil
import subprocess

import onnx
import pytest
from repository_models import IDENTITY, Caller, chain, times, write_times
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, wait_until, write_model

EXPLICIT = "--model-control-mode=explicit"
NOT_ALLOWED = "explicit model load / unload is not allowed if polling is enabled"


def assert_refuses_requests(server):
    for protocol in ("http", "grpc"):
        with Caller(Protocol(protocol), server) as caller:
            for method in (caller.load_model, caller.unload_model):
                with pytest.raises(InferenceServerException, match=NOT_ALLOWED):
                    method("m")


def test_the_default_mode_loads_every_model_of_every_repository(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write_model(first, "a pipeline", chain("m", "linked"))
    write_model(first, ".ipynb_checkpoints", "not a model")
    (first / "README.md").write_text("not a model")
    write_model(second, "m", IDENTITY)
    (second / "linked").symlink_to(write_model(tmp_path, "elsewhere", IDENTITY))
    (second / "m" / "circle").symlink_to(".")
    with serving.serve(*(f"--model-repository={path}" for path in (first, second))) as server:
        with Caller(Protocol("http"), server) as caller:
            assert caller.index() == [(n, "1", "READY", "") for n in ("a pipeline", "linked", "m")]
            assert caller.factor("a pipeline") == 1
            assert caller.is_server_ready()
        assert_refuses_requests(server)


def test_a_model_that_fails_at_the_start_is_missed_until_it_loads_or_is_unloaded(
    tmp_path, protocol
):
    write_model(tmp_path, "step", "broken")
    write_model(tmp_path, "outer", chain("step"))
    write_model(tmp_path, "unasked", IDENTITY)
    flags = [EXPLICIT, "--load-model=outer", "--load-model=absent", "--exit-on-error=false"]
    with serving.serve(tmp_path, *flags) as server, Caller(protocol, server) as caller:
        states = {name: state for name, _, state, _ in caller.index()}
        assert states == dict.fromkeys(["absent", "outer", "step"], "UNAVAILABLE") | {"unasked": ""}
        assert "its step 'step' failed to load" in caller.status("outer")[1]

        write_model(tmp_path, "step", IDENTITY)
        caller.load_model("step")
        assert caller.ready() == {"outer", "step"}
        assert not caller.is_server_ready()
        caller.unload_model("absent")
        assert caller.is_server_ready()
    log = "".join(server.log)
    assert [log.count(f"failed to load '{name}'") for name in states] == [1, 1, 1, 0]
    assert [log.count(f"info: {name}: ") for name in ("outer", "step")] == [1, 1]


def test_a_star_loads_everything_and_a_file_stays_whatever_is_asked(tmp_path):
    write_model(tmp_path, "outer", chain("file", "m"))
    write_model(tmp_path, "m", IDENTITY)
    onnx.save(times(2), tmp_path / "file.onnx")
    flags = [f"--model-repository={tmp_path}", EXPLICIT, "--load-model=*", tmp_path / "file.onnx"]
    with serving.serve(*flags) as server, Caller(Protocol("http"), server) as caller:
        assert caller.factor("outer") == 2
        for method in (caller.load_model, caller.unload_model):
            with pytest.raises(InferenceServerException, match="file on the command line"):
                method("file")
        caller.unload_model("outer", unload_dependents=True)
        assert caller.ready() == {"file", "m"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([EXPLICIT, "--load-model=*", "--load-model=m"], "must be the only one"),
        ([EXPLICIT, "--load-model=absent"], "failed to load 'absent'"),
        (["--model-repository=twin"], "two or more repositories"),
        (["--model-repository=absent"], "cannot read the model repository 'absent'"),
        (["m.onnx"], "two models are named 'm'"),
    ],
)
def test_what_fails_the_start(tmp_path, flags, message):
    for repository in ("models", "twin"):
        write_model(tmp_path / repository, "m", IDENTITY)
    onnx.save(times(2), tmp_path / "m.onnx")
    command = [serving.INGOT, "serve", "--model-repository=models", "--dry-run", *flags]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert message in result.stderr


class Polled(Caller):
    """A server that polls `models`, and `clock` besides."""

    def __init__(self, protocol, server, root):
        super().__init__(protocol, server)
        self.models, self.clock, self.stage = root / "models", root / "clock", root / "stage"
        self.ticks = itertools.count()

    def put(self, name, config):
        """Adds or changes a model in one step, so that no poll finds it half written."""
        folder = write_model(self.stage, name, config)
        if (self.models / name).exists():
            (folder / "config.pbtxt").rename(self.models / name / "config.pbtxt")
        else:
            folder.rename(self.models / name)

    def let_polls_pass(self):
        """Returns once any earlier change has been acted on."""
        for name in (f"tick{next(self.ticks)}" for _ in range(2)):
            write_model(self.stage, name, IDENTITY).rename(self.clock / name)
            wait_until(lambda name=name: self.is_model_ready(name))

    def logged(self, text):
        return sum(text in line for line in self.server.log)


@pytest.fixture
def polled(tmp_path):
    write_model(tmp_path / "models", "m", IDENTITY)
    (tmp_path / "clock").mkdir()
    flags = [f"--model-repository={tmp_path / name}/" for name in ("models", "clock")]
    with (
        serving.serve(*flags, "--model-control-mode=poll", "--repository-poll-secs=0.03") as server,
        Polled(Protocol("http"), server, tmp_path) as caller,
    ):
        yield caller


def test_a_poll_follows_models_and_versions_without_failing_a_request(polled):
    assert_refuses_requests(polled.server)
    folder = write_times(polled.models, "new", 2)
    wait_until(lambda: polled.is_model_ready("new"))
    with polled.under_load("new") as seen:
        write_times(polled.models, "new", 3, version=2)
        wait_until(lambda: polled.factor("new") == 3)
        assert not polled.is_model_ready("new", "1")
        shutil.rmtree(folder / "2")
        wait_until(lambda: polled.factor("new") == 2)
        onnx.save(times(3), folder / "1" / "model.onnx")
        wait_until(lambda: polled.factor("new") == 3)
    assert seen <= {2, 3}

    shutil.rmtree(folder)
    wait_until(lambda: polled.index() == [("m", "1", "READY", "")])
    assert polled.is_server_ready()
    assert polled.logged("info: m: ") == 0


def test_a_broken_model_is_tried_once_for_each_change(polled):
    polled.put("m", "broken")
    polled.let_polls_pass()
    state, reason = polled.status("m")
    assert (state, polled.factor("m")) == ("READY", 1)
    assert "broken" in reason
    assert polled.is_server_ready()

    polled.put("new", "broken")
    polled.let_polls_pass()
    assert polled.status("new")[0] == "UNAVAILABLE"
    assert not polled.is_server_ready()
    assert [polled.logged(f"failed to load '{name}'") for name in ("m", "new")] == [1, 1]

    polled.put("m", IDENTITY)
    shutil.rmtree(polled.models / "new")
    polled.let_polls_pass()
    assert polled.status("m") == ("READY", "")
    assert polled.is_server_ready()


def test_a_repository_that_is_out_of_reach_keeps_its_models(polled):
    away = polled.models.rename(polled.models.with_name("away"))
    polled.let_polls_pass()
    assert polled.factor("m") == 1
    assert polled.status("m") == ("READY", "")
    away.rename(polled.models)
    polled.let_polls_pass()
    assert polled.logged("cannot read the model repository") == 1
    assert polled.logged("info: m: ") == 0


def test_a_served_model_stays_when_its_name_appears_twice(polled):
    write_model(polled.stage, "m", IDENTITY).rename(polled.clock / "m")
    polled.let_polls_pass()
    state, reason = polled.status("m")
    assert (state, polled.factor("m"), polled.is_server_ready()) == ("READY", 1, True)
    assert "two or more repositories" in reason
    shutil.rmtree(polled.clock / "m")
    wait_until(lambda: polled.status("m") == ("READY", ""))


def test_an_ensemble_comes_and_goes_with_its_step(polled):
    polled.put("outer", chain("step"))
    wait_until(lambda: not polled.is_server_ready())
    polled.put("step", IDENTITY)
    wait_until(lambda: polled.is_model_ready("outer"))

    shutil.rmtree(polled.models / "step")
    wait_until(lambda: not polled.is_model_ready("outer"))
    polled.put("step", IDENTITY)
    wait_until(lambda: polled.is_model_ready("outer"))

    polled.put("outer", chain("later"))
    wait_until(lambda: "needs the model 'later'" in polled.status("outer")[1])
    assert polled.factor("outer") == 1
    write_times(polled.stage, "later", 2).rename(polled.models / "later")
    wait_until(lambda: polled.factor("outer") == 2)


def test_a_poll_sees_kubernetes_swap_a_volume(polled):
    for release, factor in (("..2025", 2), ("..2026", 3)):
        write_times(polled.stage / release, "new", factor)
        (polled.stage / release).rename(polled.models / release)
        (polled.models / "..data_tmp").symlink_to(release)
        (polled.models / "..data_tmp").rename(polled.models / "..data")
        if factor == 2:
            (polled.models / "new").symlink_to("..data/new")
        wait_until(lambda f=factor: polled.is_model_ready("new") and polled.factor("new") == f)
    assert polled.ready() == {"m", "new"}
