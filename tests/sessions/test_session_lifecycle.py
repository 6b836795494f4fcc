import json
import logging
import re

import onnx
import pytest
from numpy.testing import assert_array_equal

import ingot
from programs import parse_model
from sessions.session_cases import AFFINE, Loader, affine, affine_inputs, session, step

GRAPH = AFFINE.format(2)
INPUTS = affine_inputs(4, 2)


@pytest.fixture
def log(caplog):
    """Returns the verbs that were logged since it was last called."""
    caplog.set_level(logging.INFO, "ingot")

    def verbs():
        found = re.findall("compiling|loaded", " ".join(caplog.messages))
        caplog.clear()
        return found

    return verbs


def test_export_and_load_leave_the_cache_alone(tmp_path, log):
    cache, file = tmp_path / "cache", tmp_path / "new folder/m.ingot"
    exporter, loader = (session(GRAPH, 4, ["y"], cache=cache) for _ in range(2))
    exporter.compile_and_export(file)
    assert_array_equal(step(exporter, INPUTS)["y"], affine(INPUTS))
    assert (log(), exporter.from_cache) == (["compiling"], False)

    loader.load_executable(file)
    loader.prepare()
    assert_array_equal(step(loader, INPUTS)["y"], affine(INPUTS))
    assert (log(), loader.from_cache) == (["loaded"], True)
    assert loader.report() == exporter.report()
    assert not cache.exists()


def test_a_session_that_has_an_executable_exports_it(tmp_path, log):
    prepared, loaded = (session(GRAPH, 4, ["y"]) for _ in range(2))
    prepared.prepare()
    log()
    prepared.compile_and_export(tmp_path / "first.ingot")
    loaded.load_executable(tmp_path / "first.ingot")
    loaded.compile_and_export(tmp_path / "again/second.ingot")
    assert log() == ["loaded"]
    assert (tmp_path / "again/second.ingot").read_bytes() == (tmp_path / "first.ingot").read_bytes()


def test_a_refused_file_leaves_the_session_as_it_was(tmp_path):
    session(GRAPH, 2, ["y"]).compile_and_export(tmp_path / "m.ingot")
    s = session(GRAPH, 4, ["y"])
    for _ in ("unprepared", "prepared"):
        with pytest.raises(ingot.InvalidArgument, match="batches_per_step=2"):
            s.load_executable(tmp_path / "m.ingot")
        assert_array_equal(step(s, INPUTS)["y"], affine(INPUTS))


def test_the_cache_knows_a_data_flow_however_it_is_spelt(tmp_path):
    def hits(batches, anchors):
        s = session(GRAPH, batches, anchors, cache=tmp_path)
        assert not s.from_cache
        s.prepare()
        return s.from_cache

    assert not hits(4, {"y": "all", "x": "all"})
    assert hits(4, {"x": "ALL", "y": "All"})
    assert hits(4, ["y", "x"])
    assert not hits(2, ["y", "x"])
    assert not hits(4, {"y": "all", "x": "sum"})


def test_profile_dir_gets_the_report_and_then_this_sessions_times(tmp_path):
    for hit in (False, True):
        s = session(AFFINE.format("rows"), 4, ["y"], cache=tmp_path / "cache", profile_dir=tmp_path)
        s.prepare()
        assert s.from_cache == hit
        file = tmp_path / "inference/profile.json"
        assert json.loads(file.read_text()) == s.report()
        s.run(ingot.StepIO(INPUTS, {"y": affine(INPUTS)}))
        s.run(Loader(INPUTS, (2, 3)).io())
        assert json.loads(file.read_text())["times"]["runs"] == 8


def test_relative_paths_outlast_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse_model(GRAPH), "m.onnx")
    s = ingot.InferenceSession("m.onnx", ingot.DataFlow(4, ["y"]), cache="c", profile_dir="p")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    s.prepare()
    assert (tmp_path / "p/inference/profile.json").exists()
    assert not list((tmp_path / "elsewhere").iterdir())
