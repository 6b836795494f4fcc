"""Anchors in the compiler, and what an exported file remembers."""

import logging
import shutil
import sys

import numpy as np
import onnx
import pytest

import ingot
from models import miniatures, reference
from programs import INGOT, PACKAGE, call, parse_model, save_model

GRAPH = """(float[2] x) => (float[2] y) <float[2] w = {2, 3}> {
    total = Add(x, w)
    y = Relu(total)
}"""
X = np.float32([1, -5])


def session(model=GRAPH, batches=1, anchors=("y",), **arguments):
    model = parse_model(model) if isinstance(model, str) else model
    return ingot.InferenceSession(model, ingot.DataFlow(batches, anchors), **arguments)


def run(session, inputs):
    anchors = session.init_anchor_arrays()
    session.run(ingot.StepIO(inputs, anchors))
    return anchors


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "m.ingot"
    session().compile_and_export(path)
    return path


def test_any_tensor_is_an_anchor_in_a_model_with_no_outputs():
    model = parse_model(GRAPH)
    del model.graph.output[:]
    anchors = run(session(model, anchors=["y", "total", "w", "x"]), {"x": X})
    np.testing.assert_equal(anchors, {"y": [3, 0], "total": [3, -2], "w": [2, 3], "x": X})
    np.testing.assert_equal(run(session(model, anchors=["w"]), {"x": X}), {"w": [2, 3]})


@pytest.mark.parametrize("name", ["resnet", "bert"])
@pytest.mark.parametrize("stride", [1, 5])
def test_intermediates_match_onnx_runtime(name, stride, tmp_path):
    model = getattr(miniatures, name)()
    names = [node.output[0] for node in model.graph.node][:70:stride]
    random = np.random.default_rng(0)
    inputs = {}
    for spec in model.graph.input:
        shape = [dim.dim_value or 3 for dim in spec.type.tensor_type.shape.dim]
        is_image = name == "resnet"
        inputs[spec.name] = random.random(shape, np.float32) if is_image else np.ones(shape, int)
    shapes = {input: array.shape for input, array in inputs.items()}
    actual = run(session(model, anchors=names, shapes=shapes), inputs)

    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=anchor) for anchor in names)
    onnx.save(model, tmp_path / "m.onnx")
    expected = reference.run(reference.session(tmp_path / "m.onnx", 1), inputs)
    reference.assert_matches({anchor: actual[anchor] for anchor in names}, expected)


@pytest.mark.parametrize("wrong", ["totla", "Total", "tot"])
def test_an_unknown_anchor_suggests_near_names(wrong):
    with pytest.raises(ingot.InvalidArgument, match=f"no tensor '{wrong}'.* names are 'total'"):
        session(anchors=[wrong]).prepare()


def test_export_and_load_leave_the_cache_alone_and_log_one_line(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ingot")
    cache = tmp_path / "cache"
    session(cache=cache).compile_and_export(tmp_path / "m.ingot")
    loaded = session(cache=cache)
    loaded.load_executable(tmp_path / "m.ingot")
    np.testing.assert_equal(run(loaded, {"x": X}), {"y": [3, 0]})
    assert [message.split()[0] for message in caplog.messages] == ["compiling", "loaded"]
    assert not cache.exists()


def test_a_session_from_the_cache_exports_the_same_file(exported, tmp_path):
    for hit in [False, True]:
        prepared = session(cache=tmp_path)
        prepared.prepare()
        assert prepared.from_cache == hit
        prepared.compile_and_export(tmp_path / "m.ingot")
        assert (tmp_path / "m.ingot").read_bytes() == exported.read_bytes()


def test_an_exported_file_is_an_ordinary_executable(exported):
    np.testing.assert_equal(ingot.load(exported).run({"x": X}), {"y": [3, 0]})


KINDS = ["graph", "constant weights", "data flow", "options"]


@pytest.mark.parametrize(
    ("change", "kinds", "values"),
    [
        ({"model": GRAPH.replace("Add", "Sub")}, ["graph"], "Add Relu.*Sub Relu"),
        ({"model": GRAPH.replace("Add(x, w)", "Add(x, x)")}, ["graph"], ""),
        ({"model": GRAPH.replace("[2] x", "[1] x")}, ["graph"], r"float32\[2\].*float32\[1\]"),
        ({"model": GRAPH.replace("3}", "4}")}, ["constant weights"], "'w'"),
        ({"batches": 7}, ["data flow"], "=1.*=7"),
        ({"anchors": {"y": "sum"}}, ["data flow"], "all.*sum"),
        ({"anchors": ["total"]}, ["data flow"], "total"),
        ({"options": {"fuse": False}}, ["options"], "none.*fuse"),
        ({"shapes": {"x": [2]}}, ["options"], r"none.*\[2\]"),
        (
            {
                "model": GRAPH.replace("Add", "Sub").replace("3}", "4}"),
                "batches": 2,
                "options": {"fuse": False},
            },
            KINDS,
            "",
        ),
    ],
)
def test_a_refusal_says_just_what_differs(exported, change, kinds, values):
    with pytest.raises(ingot.InvalidArgument, match=f"made for .*{values}") as refusal:
        session(**change).load_executable(exported)
    assert [kind for kind in KINDS if f"other {kind}" in str(refusal.value)] == kinds


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [("0.5", "0.25", "another graph"), ("{7}", "{8}", r"other constant weights \('c'\)")],
)
def test_a_change_within_a_subgraph_is_refused(tmp_path, old, new, difference):
    graph = """(float[2] x, bool flag) => (float[2] y) { y = If(flag) <
        then_branch = a () => (float[2] t) { t = LeakyRelu <alpha = 0.5> (x) },
        else_branch = b () => (float[2] e) {
            c = Constant <value = float[1] {7}> ()
            e = Add(x, c)
        }>
    }"""
    session(graph).compile_and_export(tmp_path / "m.ingot")
    with pytest.raises(ingot.InvalidArgument, match=difference):
        session(graph.replace(old, new)).load_executable(tmp_path / "m.ingot")


def test_metadata_and_where_weights_are_kept_play_no_part(exported, tmp_path):
    model = parse_model(GRAPH)
    model.producer_name = "another tool"
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    session(path).load_executable(exported)
    session(path).compile_and_export(tmp_path / "m.ingot")
    (tmp_path / "w.bin").write_bytes(np.float32([2, 4]).tobytes())
    with pytest.raises(ingot.InvalidArgument, match="other constant weights"):
        session(path).load_executable(tmp_path / "m.ingot")


@pytest.mark.parametrize(("saved", "same", "other"), [(False, 0, 1), ("TRUE", 1, "False")])
def test_the_spelling_of_a_switch_plays_no_part(tmp_path, saved, same, other):
    path = tmp_path / "m.ingot"
    session(options={"fuse": saved}).compile_and_export(path)
    session(options={"fuse": same}).load_executable(path)
    with pytest.raises(ingot.InvalidArgument, match="other options"):
        session(options={"fuse": other}).load_executable(path)


def test_a_switch_at_its_default_is_as_good_as_none(exported):
    loaded = session(options={"fuse": True})
    loaded.load_executable(exported)
    assert loaded.from_cache


def test_a_session_that_names_its_target_refuses_another(exported):
    with pytest.raises(ingot.InvalidArgument, match="this session is for rasp3b"):
        session(target="rasp3b").load_executable(exported)


def test_a_file_for_several_targets_loads(tmp_path):
    session(target=["x86-64", "linux-arm64"]).compile_and_export(tmp_path / "m.ingot")
    loaded = session()
    loaded.load_executable(tmp_path / "m.ingot")
    np.testing.assert_equal(run(loaded, {"x": X}), {"y": [3, 0]})


def test_loading_needs_no_compiler_let_alone_the_same_build(exported, tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "ingot", ignore=shutil.ignore_patterns("ingot-compile"))
    program = """
import ingot, sys
ingot.InferenceSession(sys.argv[1], ingot.DataFlow(1, ["y"])).load_executable(sys.argv[2])
print(ingot.__file__)
"""
    model = save_model(tmp_path / "m.onnx", GRAPH)
    assert (
        str(tmp_path) in call(sys.executable, "-c", program, model, exported, cwd=tmp_path).stdout
    )


def test_a_plain_executable_is_refused_as_such(tmp_path):
    call(INGOT, "compile", save_model(tmp_path / "m.onnx", GRAPH), cwd=tmp_path)
    with pytest.raises(ingot.InvalidArgument, match=r"plain executable.*compile_and_export"):
        session().load_executable(tmp_path / "m.ingot")


def test_the_model_is_not_exported_over(tmp_path):
    model = save_model(tmp_path / "m.onnx", GRAPH)
    with pytest.raises(ingot.InvalidArgument, match="the model itself"):
        session(model).compile_and_export(model)
