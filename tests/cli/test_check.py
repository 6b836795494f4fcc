"""`ingot check`, on models that really differ from their references."""

import os
import re

import numpy as np
import onnx
import pytest

from programs import INGOT, call

LAYERS = """(float[n, 6] x) => (float[n, 6] y) {
    a = MatMul(x, first) b = Relu(a) c = MatMul(b, second) y = Tanh(c)
}"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    yield
    assert list((tmp_path / "tmp").glob("ingot-check*")) == []


def save(name, graph, *, functions="", external=False, **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {graph} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, k) for k, w in weights.items())
    onnx.save(model, name, save_as_external_data=external, size_threshold=0)
    return name


def layers(name, change=0, **keywords):
    first, second = np.random.default_rng(0).normal(size=(2, 6, 6)).astype(np.float32)
    second[2, 3] += change
    return save(name, LAYERS, first=first, second=second, **keywords)


def check(*arguments, status):
    return call(INGOT, "check", *arguments, "--threads", 1, status=status).stdout


def test_a_model_agrees_with_itself():
    lines = check(layers("m.onnx"), status=0).splitlines()
    assert lines[0] == "input 'x': float32[2, 6], made up"
    assert re.fullmatch(r"output 'y' agrees: largest error \S+e-0[78]", lines[1])
    assert len(lines) == 2


@pytest.mark.parametrize("external", [False, True])
def test_a_changed_weight_is_traced_to_its_node(external):
    models = layers("m.onnx", external=external), layers("r.onnx", 0.5, external=external)
    report = check(models[0], "--reference", models[1], status=1)
    assert "output 'y' differs: " in report
    assert "The first node that differs is MatMul 'c'" in report
    assert "It is at fault" in report
    assert "Its weight 'second' is not the reference's." in report
    assert "remains with every optimisation off" in report


def test_tolerances_decide():
    pair = layers("m.onnx"), "--reference", layers("r.onnx", 0.01)
    check(*pair, "--atol", 0.1, status=0)
    check(*pair, "--rtol", 0.1, status=0)
    assert "agrees" not in check(*pair, status=1)


def test_a_node_that_only_amplifies_rounding_is_told_apart():
    graph = """(float[n, 64] x) => (float[n, 64] y) <float large = {1e7}> {
        e = Tanh(x) scaled = Mul(e, large) y = Sin(scaled)
    }"""
    report = check(save("m.onnx", graph), status=1)
    assert "The first node that differs is Sin 'y'" in report
    assert "only amplifies their rounding errors:\n  'scaled': largest error" in report
    assert "No node is at fault." in report


def test_a_node_at_fault_is_found_behind_one_that_amplifies():
    graph = """(float[n, 64] x) => (float[n, 64] y) <float large = {1e7}> {
        e = Tanh(x) scaled = Mul(e, large) s = Sin(scaled) y = %s(s)
    }"""
    pair = save("m.onnx", graph % "Abs"), "--reference", save("r.onnx", graph % "Neg")
    report = check(*pair, status=1)
    assert "The first node that differs is Sin 's'" in report
    assert "Later, Neg 'y' is at fault" in report


def test_a_rewrite_that_changes_rounding_is_named():
    random = np.random.default_rng(0)
    weights = random.normal(size=(32, 32, 3, 3)).astype(np.float32)
    graph = "(float[1, 32, 12, 12] x) => (float[1, 32, 10, 10] y) { y = Conv(x, w) }"
    # Sums of small integers are exact, and Winograd's fractions are not.
    np.save("x.npy", random.integers(-9, 10, (1, 32, 12, 12)).astype(np.float32))
    arguments = save("m.onnx", graph, w=np.round(weights * 3)), "--input", "x=x.npy", "--rtol", 0
    report = check(*arguments, status=1)
    assert "The first node that differs is Conv 'y'" in report
    assert "comes from winograd: the outputs agree with --option winograd=false" in report
    assert "output 'y' agrees: equal" in check(*arguments, "--option", "winograd=false", status=0)


def test_a_difference_that_exposure_hides_is_traced_to_its_pass():
    # Fused, the sum runs along the rows of q, a vector at a time. From memory it runs in order.
    graph = """(float[40, 50] p, float[50, 40] q) => (float[1, 50] y) <int64[1] axes = {0}> {
        t = Transpose(q) m = Mul(p, t) y = ReduceSum(m, axes)
    }"""
    report = check(save("m.onnx", graph), "--rtol", 0, status=1)
    assert "No node differs when every intermediate tensor is an output." in report
    assert "comes from fuse: the outputs agree with --option fuse=false" in report


def test_nan_shapes_dtypes_and_names_count():
    graph = "(float[3] x) => (%s) { %s }"
    np.save("x.npy", np.array([-1, 0, 4], np.float32))
    model = save("m.onnx", graph % ("float[3] y", "y = Sqrt(x)"))
    for output, nodes, message in [
        ("float[3] y", "a = Abs(x) y = Sqrt(a)", "at [0], nan instead of 1.0"),
        ("float[3] y", "y = Log(x)", "at [1], 0.0 instead of -inf"),
        ("double[3] y", "s = Sqrt(x) y = Cast<to = 11>(s)", "float32[3] instead of float64[3]"),
        ("float[3, 1] y", "s = Sqrt(x) y = Flatten(s)", "float32[3] instead of float32[3, 1]"),
        ("float[3] z", "z = Sqrt(x)", "'z' differs: only the reference has this output"),
    ]:
        reference = save("r.onnx", graph % (output, nodes))
        arguments = "--reference", reference, "--input", "x=x.npy", "--atol", 1e9
        assert message in check(model, *arguments, status=1)
    assert "agrees: equal" in check(model, "--input", "x=x.npy", status=0)


def test_a_compiled_file_needs_a_reference():
    call(INGOT, "compile", layers("m.onnx"))
    assert "--reference MODEL.onnx" in call(INGOT, "check", "m.ingot", status=2).stderr
    check("m.ingot", "--reference", "m.onnx", status=0)
    report = check("m.ingot", "--reference", layers("r.onnx", 0.5), status=1)
    assert "the file was made from another model" in report


def test_made_up_inputs_suit_the_model():
    graph = """(int64[batch, length] ids, float[batch, past] cache,
                float[batch, "past + length"] mask, float[batch, 1, h, w] image,
                int64[1] axes) => (float[] y, float[] z) {
        rows = Gather(table, ids)
        sums = ReduceSum<keepdims = 0>(rows, axes)
        all = Concat<axis = 1>(cache, sums)
        root = Sqrt(mask)
        y = Mul(all, root)
        z = SpaceToDepth<blocksize = 32>(image)
    }"""
    model = save("m.onnx", graph, table=np.arange(12, dtype=np.float32).reshape(3, 4))
    np.save("axes.npy", [2])
    np.save("cache.npy", np.ones((3, 1), np.float32))
    report = check(model, "--const", "axes=axes.npy", "--input", "cache=cache.npy", status=0)
    assert report.splitlines()[:4] == [
        "input 'ids': int64[3, 64], made up",
        "input 'cache': float32[3, 1]",
        "input 'mask': float32[3, 65], made up",
        "input 'image': float32[3, 1, 64, 64], made up",
    ]


def test_subgraphs_and_functions_are_named_whole():
    graph = """(float[n, 4] x, bool flag) => (float[n, 4] y) {
        a = Abs(x)
        b = If(flag) <then_branch = t () => (float[n, 4] r) { r = local.F(a) },
                      else_branch = e () => (float[n, 4] s) { s = Identity(a) }>
        y = Relu(b)
    }"""
    function = '<domain: "local", opset_import: ["": 21]> F (p) => (q) { q = %s(p) }'
    model = save("m.onnx", graph, functions=function % "Exp")
    reference = save("r.onnx", graph, functions=function % "Sqrt")
    report = check(model, "--reference", reference, status=1)
    assert "The first node that differs is If 'b'" in report
    assert "It is at fault" in report


def test_what_is_random_is_compared_by_type_alone():
    graph = """(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
        noise = RandomNormalLike(x) y = Add(x, noise) z = Neg(x)
    }"""
    report = check(save("m.onnx", graph), status=0)
    assert "not compared, as RandomNormalLike 'noise' is random" in report
    assert "output 'z' agrees: equal" in report


def test_labels_and_zip_maps_are_compared():
    graph = """(float[n, 2] x) => (string[n] label, seq(map(string, float)) scores) {
        label, s = ai.onnx.ml.LinearClassifier<classlabels_strings = [%s],
            coefficients = [1.0, 2.0, -1.0, 0.5, 0.0, -3.0], intercepts = [0.0, 0.1, 0.2]>(x)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = [%s]>(s)
    }"""
    labels = '"cat", "bee", "ant"'
    model = save("m.onnx", graph % (labels, labels))
    assert check(model, status=0).count("agrees") == 2
    turned = '"bee", "ant", "cat"'
    report = check(model, "--reference", save("r.onnx", graph % (turned, turned)), status=1)
    assert re.search(r"'label' differs: 2 of 2 .*'\w+' instead of '\w+'", report)
    assert "'scores' differs: 6 of 6" in report


def test_mistakes_are_explained(tmp_path):
    model = layers("m.onnx")
    (tmp_path / "junk").write_text("not a model")
    other = save("r.onnx", "(float[1] other) => (float[1] y) { y = Neg(other) }")
    for arguments, status, message in [
        (["--rtol", "-1"], 2, "--rtol: expected 0 or more"),
        (["--input", "z=z.npy"], 1, "unknown input 'z'"),
        (["--reference", "none.onnx"], 1, "none.onnx"),
        (["--reference", "junk"], 1, "'junk' is not an ONNX model"),
        (["--reference", other], 1, "ONNX Runtime cannot run the reference"),
    ]:
        errors = call(INGOT, "check", model, *arguments, status=status).stderr
        assert message in errors
        assert "Traceback" not in errors


def test_a_missing_package_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    errors = call(INGOT, "check", layers("m.onnx"), env=environment, status=1).stderr
    assert errors == 'ingot: check needs onnxruntime: pip install "ingot-ml[onnxruntime]"\n'
