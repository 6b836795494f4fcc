"""Files that are not whole models, and weights in external files."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_cases import compile_model, parse, refused

import ingot

WEIGHTS = np.array([1, 2, 3], np.float32)
SCALE = "(float x) => (y) <float[3] w = {1, 2, 3}> { y = Mul (x, w) }"


# With the cache, the model is read first to find its external data, and then by the compiler.
@pytest.fixture(params=["cached", "uncached"])
def weights_of(request, tmp_path):
    def compile_and_run(model):
        cache = tmp_path / "cache" if request.param == "cached" else False
        return ingot.compile(model, cache=cache).run({"x": np.array(1, np.float32)})["y"].tolist()

    return compile_and_run


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def make_external(tensor, location, **entries):
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))


def write_external(path, location, **entries):
    model = parse(SCALE)
    make_external(model.graph.initializer[0], location, **entries)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "is a Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "is a ZIP archive"),
        (b"<!doctype html><title>Not found</title>", "is truncated, damaged or not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(content, message, folder, weights_of):
    (folder / "m.onnx").write_bytes(content)
    with refused("invalid_argument", f"m.onnx' {message}"):
        weights_of(folder / "m.onnx")


def test_an_executable_under_the_name_of_a_model(folder, weights_of):
    compile_model(parse(SCALE)).save(folder / "m.onnx")
    with refused("invalid_argument", ".ingot"):
        weights_of(folder / "m.onnx")


def test_a_model_cut_at_any_byte():
    model = parse(SCALE)
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with refused("invalid_argument", "truncated"):
            compile_model(whole[:length])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "has 8 bytes of data, but float32[3] takes 12"),
        ({"dims": [3], "float_data": [1, 2, 3, 4]}, "has 16 bytes of data"),
        ({"dims": [3], "int64_data": [1, 2, 3]}, "has 0 bytes of data"),
        ({"dims": [-3]}, "has the shape [-3]"),
        ({"dims": [2**38]}, "has 0 bytes of data"),
        ({"dims": [2**38, 2**38]}, "too large"),
    ],
)
def test_a_tensor_that_disagrees_with_its_data(fields, message):
    model = parse(SCALE)
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=1, **fields))
    with refused("invalid_argument", message):
        compile_model(model)


def test_external_data_as_onnx_writes_it(folder, weights_of):
    model = parse(SCALE)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert len(list(folder.iterdir())) == 2
    assert weights_of(folder / "m.onnx") == [1, 2, 3]


def test_external_data_in_a_subfolder_at_an_odd_offset(folder, weights_of, monkeypatch):
    (folder / "data").mkdir()
    (folder / "data" / "w").write_bytes(b"abc" + WEIGHTS.tobytes() + b"more")
    write_external(folder / "m.onnx", "./data/w", offset=3, length=12)
    monkeypatch.chdir(folder)
    assert weights_of("m.onnx") == [1, 2, 3]


def test_changed_external_data_in_a_subgraph_is_seen(folder, weights_of):
    model = parse("""(float x) => (y) <bool c = {1}> { y = If (c) <
        then_branch = a () => (r) { r = Constant <value = float[3] {0, 0, 0}> () },
        else_branch = b () => (r) { r = Identity (x) }> }""")
    make_external(model.graph.node[0].attribute[0].g.node[0].attribute[0].t, "w")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    for weights in [WEIGHTS, -WEIGHTS]:
        (folder / "w").write_bytes(weights.tobytes())
        assert weights_of(folder / "m.onnx") == weights.tolist()


def test_the_layout_of_the_hugging_face_cache(folder, weights_of):
    snapshot = folder / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (folder / "blobs").mkdir()
    write_external(folder / "blobs" / "1f", "model.onnx_data")
    (folder / "blobs" / "2e").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert weights_of(snapshot / "model.onnx") == [1, 2, 3]


@pytest.mark.parametrize("location", ["../w", "a/../../w", "{outside}", "link", "up/w", "near/w"])
def test_external_data_outside_the_folder(location, folder, weights_of):
    outside = folder.parent / "w"
    outside.write_bytes(WEIGHTS.tobytes())
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(folder.parent)
    # Its path begins with the same characters as the model's folder.
    (folder.parent / "model2").mkdir()
    (folder.parent / "model2" / "w").write_bytes(WEIGHTS.tobytes())
    (folder / "near").symlink_to(folder.parent / "model2")
    with refused("invalid_argument", "outside the model's folder"):
        weights_of(write_external(folder / "m.onnx", location.format(outside=outside)))


@pytest.mark.parametrize(
    ("location", "entries", "code", "message"),
    [
        ("missing", {}, "not_found", "cannot be opened"),
        (".", {}, "invalid_argument", "not a regular file"),
        ("", {}, "invalid_argument", "no valid location"),
        ("w", {"offset": 1}, "invalid_argument", "is truncated: it has 12 bytes"),
        ("w", {"offset": 2**64 - 4}, "invalid_argument", "is truncated"),
        ("w", {"offset": -4}, "invalid_argument", '"-4" as its external offset'),
        ("w", {"length": 8}, "invalid_argument", "has 8 bytes of data"),
    ],
)
def test_bad_external_data(location, entries, code, message, folder, weights_of):
    (folder / "w").write_bytes(WEIGHTS.tobytes())
    with refused(code, message):
        weights_of(write_external(folder / "m.onnx", location, **entries))


def test_external_data_of_a_model_given_as_bytes(folder, weights_of, monkeypatch):
    (folder / "w").write_bytes(WEIGHTS.tobytes())
    monkeypatch.chdir(folder)
    with refused("invalid_argument", "Give the model's path instead"):
        weights_of(write_external(folder / "m.onnx", "w").read_bytes())
