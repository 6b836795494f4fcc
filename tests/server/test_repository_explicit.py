"""Loading and unloading on request."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from repository_models import IDENTITY, TENSORS, Caller, chain, times, write_times
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until, write_model

CONFIG = {
    "input": [{"name": "INPUT0", "data_type": "TYPE_FP32", "dims": [-1]}],
    "output": [{"name": "OUTPUT0", "data_type": "TYPE_FP32", "dims": [-1]}],
}
CACHED = "response_cache { enable: true }"


def config(**fields):
    return json.dumps(CONFIG | fields)


def fails(match):
    return pytest.raises(InferenceServerException, match=match)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explicit")
    for name in ("models", "more", "temporary"):
        (folder / name).mkdir()
    write_model(folder, "outside", IDENTITY)
    return folder


@pytest.fixture(scope="module")
def server(root):
    flags = [f"--model-repository={root / name}" for name in ("models", "more", "more/")]
    flags += ["--model-control-mode=explicit", "--cache-config=local,size=1000000"]
    with serving.serve(*flags, env=os.environ | {"TMPDIR": str(root / "temporary")}) as running:
        yield running


@pytest.fixture
def models(root):
    return root / "models"


@pytest.fixture
def caller(protocol, server, root):
    """Leaves the server and its repositories empty again."""
    with Caller(protocol, server) as connected:
        yield connected
        for name in {line[0] for line in connected.index()}:
            connected.unload_model(name)
        for folder in [*(root / "models").iterdir(), *(root / "more").iterdir()]:
            shutil.rmtree(folder)
        wait_until(lambda: not connected.index())
        # Any request makes the server forget the models whose folders have gone.
        connected.unload_model("none")
        assert connected.is_server_ready()
        assert not list((root / "temporary").glob("ingot-upload*"))


def test_a_model_is_served_from_its_load_to_its_unload(caller, models):
    write_times(models, "m", 2, version=3)
    assert caller.index() == [("m", "", "", "")]
    assert not caller.is_model_ready("m")

    caller.load_model("m")
    assert caller.index() == [("m", "3", "READY", "")]
    assert caller.factor("m") == 2

    caller.unload_model("m")
    wait_until(lambda: caller.index() == [("m", "3", "UNAVAILABLE", "unloaded")])
    assert caller.is_server_ready()
    with fails("Request for unknown model"):
        caller.factor("m")
    caller.unload_model("m")
    caller.unload_model("never heard of")


def test_a_failed_load_is_told_to_the_client_and_leaves_the_server_ready(caller, models):
    with fails("failed to load 'absent', failed to poll from model repository"):
        caller.load_model("absent")
    write_model(models, "m", "max_batch_sise: 4")
    with fails("failed to load 'm', .*max_batch_sise"):
        caller.load_model("m")
    ((name, _, state, reason),) = caller.index()
    assert (name, state) == ("m", "UNAVAILABLE")
    assert "max_batch_sise" in reason
    assert caller.is_server_ready()


def test_a_name_in_two_repositories_is_an_error(caller, models, root):
    write_model(root / "more", "m", IDENTITY)
    caller.load_model("m")
    write_model(models, "m", IDENTITY)
    with fails("two or more repositories.*models/m.*more/m"):
        caller.load_model("m")
    assert caller.factor("m") == 1


def test_reloads_fail_no_request(caller, models):
    write_times(models, "m", 2)
    write_model(models, "outer", chain("m"))
    caller.load_model("outer")
    with caller.under_load("m") as direct, caller.under_load("outer") as through_ensemble:
        for version, factor in zip(range(1, 9), itertools.cycle([3, 2])):
            write_times(models, "m", factor, version)
            caller.load_model("m")
            assert caller.factor("m") == factor
            assert caller.get_model_metadata("m", **caller.protocol.as_json)["versions"] == [
                str(version)
            ]
            wait_until(lambda factor=factor: factor in direct & through_ensemble)
    assert direct == through_ensemble == {2, 3}


def test_each_version_answers_for_itself(caller, models):
    versions = {1: times(2), 2: times(3), 10: times(2)}
    write_model(models, "m", "version_policy { latest { num_versions: 2 } }" + TENSORS, versions)
    caller.load_model("m")
    assert caller.index() == [("m", "2", "READY", ""), ("m", "10", "READY", "")]
    assert [caller.factor("m", version) for version in ("2", "10", "")] == [3, 2, 2]
    assert not caller.is_model_ready("m", "1")


@pytest.fixture(scope="module")
def contents(tmp_path_factory):
    """For each kind of file, those of times(2) and times(3)."""
    folder = tmp_path_factory.mktemp("contents")
    files = {"model.onnx": [], "model.ingot": []}
    for factor in (2, 3):
        onnx.save(times(factor), folder / "model.onnx")
        command = [serving.INGOT, "compile", "model.onnx", "-o", "model.ingot"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        for name, kept in files.items():
            kept.append((folder / name).read_bytes())
    return files


@pytest.mark.parametrize("name", ["model.onnx", "model.ingot"])
def test_overwriting_a_served_file_or_failing_to_reload_it_harms_nothing(
    caller, models, contents, name
):
    twice, thrice = contents[name]
    file = write_model(models, "m", TENSORS) / "1" / name
    file.write_bytes(twice)
    caller.load_model("m")
    with caller.under_load("m") as seen:
        for content in (thrice, b"", thrice[: len(thrice) // 3]):
            file.write_bytes(content)
            assert caller.factor("m") == 2
        with fails("failed to load 'm'"):
            caller.load_model("m")
        wait_until(lambda: seen)
    assert seen == {2}
    state, reason = caller.status("m")
    assert state == "READY"
    assert name in reason
    assert caller.is_server_ready()

    file.write_bytes(thrice)
    caller.load_model("m")
    assert caller.factor("m") == 3
    assert caller.status("m") == ("READY", "")


def test_a_configuration_overrides_the_file_until_the_next_load(caller, models):
    write_model(models, "m", TENSORS, {1: times(2), 2: times(3)})
    caller.load_model("m", config=config(version_policy={"specific": {"versions": [1]}}))
    assert caller.factor("m") == 2
    with fails("failed to load 'm'"):
        caller.load_model("m", config="{")
    assert caller.factor("m") == 2
    caller.load_model("m")
    assert caller.factor("m") == 3


def test_files_are_the_whole_model_and_leave_the_repository_alone(caller, models):
    write_times(models, "m", 2, version=5)
    files = {"file:1/model.onnx": times(3).SerializeToString()}
    for name in ("m", "new"):
        caller.load_model(name, config=config(), files=files)
        assert caller.factor(name) == 3
    assert caller.index() == [("m", "1", "READY", ""), ("new", "1", "READY", "")]
    assert {str(path.relative_to(models)) for path in models.rglob("*.*")} == {
        "m/config.pbtxt",
        "m/5/model.onnx",
    }

    with fails("files need a configuration"):
        caller.load_model("m", files=files)
    with fails("failed to load 'bad'"):
        caller.load_model("bad", config=config(), files={"file:1/model.onnx": b"garbage"})
    with fails("failed to load 'bad'.*1/model.onnx"):
        caller.load_model("bad", config=config(), files=files | {"file:1": b"not a folder"})
    caller.unload_model("new")
    wait_until(lambda: [line[0] for line in caller.index()] == ["m"])


@pytest.mark.parametrize("path", ["../escaped", "1/../../escaped", "{root}/escaped", "", "a\0b"])
def test_a_file_cannot_leave_its_folder(caller, root, path):
    files = {"file:1/keep": b"", "file:" + path.format(root=root): b"x"}
    with fails("is not inside the model's folder"):
        caller.load_model("m", config=config(backend="identity"), files=files)
    assert not list(root.rglob("escaped"))


@pytest.mark.parametrize("name", ["../outside", "{root}/outside", "..", ".hidden", "m\0", ""])
def test_a_name_cannot_leave_the_repository(caller, root, models, name):
    write_model(models, "m", IDENTITY)
    write_model(models, ".hidden", IDENTITY)
    # Over HTTP, a slash or an empty name makes another route.
    no_route = caller.protocol.name == "http" and ("/" in name or not name)
    with fails("404|is not a model's name" if no_route else "is not a model's name"):
        caller.load_model(name.format(root=root))
    assert not caller.ready()


def test_a_step_cannot_leave_the_repository(caller, models):
    write_model(models, "outer", chain("../outside"))
    with fails("needs the model '../outside'"):
        caller.load_model("outer")


def test_an_ensemble_brings_its_steps_and_takes_those_that_nothing_else_needs(caller, models):
    for name in ("own", "shared", "named", "deep"):
        write_model(models, name, IDENTITY)
    write_model(models, "inner", chain("deep"))
    write_model(models, "outer", chain("own", "shared", "named", "inner"))
    write_model(models, "other", chain("shared"))
    for name in ("named", "outer", "other"):
        caller.load_model(name)
    assert caller.factor("outer") == 1

    caller.unload_model("outer", unload_dependents=True)
    assert caller.ready() == {"named", "other", "shared"}
    caller.unload_model("other")
    assert caller.ready() == {"named", "shared"}
    assert caller.is_server_ready()


def test_reloading_a_step_does_not_read_its_ensembles_folder(caller, models):
    write_model(models, "step", IDENTITY)
    config = chain("step").replace('name: "OUTPUT0"', 'name: "OUTPUT0" label_filename: "labels"')
    folder = write_model(models, "outer", config)
    (folder / "labels").write_text("cat\n")
    caller.load_model("outer")
    shutil.rmtree(folder)
    caller.load_model("step")
    inputs = caller.protocol.inputs(INPUT0=np.float32([1]))
    outputs = [caller.protocol.module.InferRequestedOutput("OUTPUT0", class_count=1)]
    (best,) = caller.infer("outer", inputs, outputs=outputs).as_numpy("OUTPUT0")
    assert best.endswith(b":cat")


def test_an_ensemble_is_ready_only_while_its_steps_are(caller, models):
    write_model(models, "step", IDENTITY)
    write_model(models, "inner", chain("step"))
    write_model(models, "outer", chain("inner"))
    caller.load_model("outer")

    caller.unload_model("step")
    assert not caller.is_model_ready("outer")
    assert caller.status("outer") == (
        "UNAVAILABLE",
        "it needs the model 'step', which is not loaded",
    )
    assert not caller.is_server_ready()

    caller.load_model("step")
    assert caller.factor("outer") == 1
    assert caller.is_server_ready()

    write_model(models, "step", IDENTITY.replace("FP32", "INT32"))
    caller.load_model("step")
    assert caller.ready() == {"step"}
    assert "step" in caller.status("inner")[1]

    write_model(models, "step", IDENTITY)
    caller.load_model("outer")
    assert caller.factor("outer") == 1


def test_reloading_a_step_leaves_no_old_answer_above_it_and_loads_no_other_edit(caller, models):
    write_times(models, "step", 2)
    write_model(models, "inner", chain("step", extra=CACHED))
    mapping = {"input_map": {"INPUT0": "INPUT0"}, "output_map": {"OUTPUT0": "OUTPUT0"}}
    outer = config(
        platform="ensemble",
        response_cache={"enable": True},
        ensemble_scheduling={"step": [{"model_name": "inner", "model_version": -1} | mapping]},
    )
    caller.load_model("outer", config=outer, files={"file:1/keep": b""})
    assert [caller.factor("outer"), caller.factor("outer")] == [2, 2]

    write_model(models, "inner", "an edit that nobody has asked to load")
    write_times(models, "step", 3)
    caller.load_model("step")
    assert [caller.factor("outer"), caller.factor("inner")] == [3, 3]

    def loads():
        return re.findall(r"info: (\w+): ", "".join(caller.server.log))

    wait_until(lambda: loads()[-6:] == ["step", "inner", "outer"] * 2)


def test_a_cycle_is_named_and_changes_nothing(caller, models):
    write_model(models, "a", chain("b"))
    write_model(models, "b", chain("c"))
    write_model(models, "c", chain("a"))
    with fails("failed to load 'a'.*a -> b -> c -> a"):
        caller.load_model("a")

    write_model(models, "c", IDENTITY)
    caller.load_model("a")
    write_model(models, "c", chain("a"))
    with fails("failed to load 'c'.*c -> a -> b -> c"):
        caller.load_model("c")
    assert caller.factor("a") == 1


def test_stopping_ends_a_compilation_and_removes_its_files(protocol, tmp_path):
    for name in ("models", "temporary"):
        (tmp_path / name).mkdir()
    env = os.environ | {"TMPDIR": str(tmp_path / "temporary")}
    flags = [tmp_path / "models", "--model-control-mode=explicit", "--no-cache"]
    nodes = 2000
    model = times(2)
    model.graph.node[0].output[0] = "t0"
    for i in range(nodes):
        output = "OUTPUT0" if i == nodes - 1 else f"t{i + 1}"
        model.graph.node.append(onnx.helper.make_node("Softmax", [f"t{i}"], [output]))

    def load(server):
        with Caller(protocol, server) as caller:
            files = {"file:1/model.onnx": model.SerializeToString()}
            caller.load_model("slow", config=config(), files=files)

    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        server = stack.enter_context(serving.serve(*flags, env=env))
        loading = pool.submit(load, server)
        with Caller(protocol, server) as caller:
            wait_until(lambda: caller.index() == [("slow", "", "LOADING", "")])
    with fails("the server is stopping"):
        loading.result()
    assert not list((tmp_path / "temporary").iterdir())
    assert "error" not in "".join(server.log)
