"""What needs no framework: telling files apart, refusing them, and naming what is missing."""

import os
import pickle
import sys
import zipfile

import joblib
import pytest

import ingot
from programs import INGOT, call, save_model

ABS = "(float[n] x) => (float[n] y) { y = Abs(x) }"


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def archive(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def assert_refused(path, message, code="invalid_argument"):
    """By Python and by the command, which tell files apart each on its own."""
    with pytest.raises(ingot.Error) as caught:
        ingot.compile(path)
    assert (caught.value.code, message in str(caught.value)) == (code, True), caught.value
    assert call(INGOT, "inspect", path, status=1).stderr == f"ingot: {caught.value}\n"


def test_onnx_under_any_name_imports_no_converter(tmp_path):
    content = save_model(tmp_path / "m.onnx", ABS).read_bytes()
    paths = [tmp_path / name for name in ("saved_model.pb", "m.pt", "M.JSON")]
    for path in paths:
        path.write_bytes(content)
        assert "y" in call(INGOT, "inspect", path, env=os.environ | {"PYTHONHOME": "/none"}).stdout
    code = (
        "import ingot, sys; list(map(ingot.compile, sys.argv[1:])); "
        "print(*{'onnx', 'xgboost', 'ingot._convert.loading'} & set(sys.modules))"
    )
    assert call(sys.executable, "-c", code, *paths).stdout == "\n"


@pytest.mark.parametrize(
    ("name", "content", "extra"),
    [
        ("m", {"m/archive_format": "pt2"}, "torch"),
        ("m", {"m/data.pkl": "", "m/constants.pkl": ""}, "torch"),
        ("m", {"config.json": "{}"}, "tensorflow"),
        ("m", b"\x89HDF\r\n\x1a\n", "tensorflow"),
        ("m", b"\x08\0\0\0TFL3", "tensorflow"),
        ("m", b"\n\x85\x01\n\x0ainput_mask\x12\x0bPlaceholder", "tensorflow"),
        ("saved_model.pb", b"\x08\x01\x12\x00", "tensorflow"),
    ],
)
def test_a_missing_extra_is_named(name, content, extra, tmp_path):
    path = tmp_path / name
    archive(path, content) if isinstance(content, dict) else path.write_bytes(content)
    assert_refused(path, f'pip install "ingot-ml[{extra}]"', "unavailable")


@pytest.mark.parametrize("writer", ["pickle", "joblib", "torch", "pt2"])
def test_a_pickle_is_not_loaded_unasked(writer, tmp_path):
    path, payload = tmp_path / "model.onnx", Touch(tmp_path / "ran")
    if writer == "joblib":
        joblib.dump(payload, path, compress=3)
    elif writer == "torch":
        archive(path, {"m/data.pkl": pickle.dumps(payload, 2)})
    elif writer == "pt2":
        opaque = "m/data/constants/opaque_obj_0"
        archive(path, {"m/archive_format": "pt2", opaque: pickle.dumps(payload)})
    else:
        path.write_bytes(pickle.dumps(payload))
    assert_refused(path, "pass `allow_code=True` or use `ingot compile --allow-code`")
    assert not payload.path.exists()


def test_a_pickle_of_something_else(tmp_path):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps([1]))
    with pytest.raises(ingot.InvalidArgument, match="holds a builtins.list, which is no model"):
        ingot.compile(tmp_path / "m.pkl", allow_code=True)
    with pytest.raises(ingot.InvalidArgument, match="allow_code: expected True or False"):
        ingot.compile(tmp_path / "m.pkl", allow_code="no")


def test_the_command_outlives_its_converter(tmp_path):
    (tmp_path / "m.pkl").write_bytes(b"\x80\x02cos\n_exit\n(K\x07tR.")
    result = call(INGOT, "compile", tmp_path / "m.pkl", "--allow-code", status=1)
    assert "Python ended with status 7" in result.stderr


def test_an_archive_of_something_else(tmp_path):
    assert_refused(archive(tmp_path / "m.zip", {"m.onnx": ""}), "unpack it first")


def test_bytes_are_pointed_to_the_converter():
    with pytest.raises(ingot.InvalidArgument, match="TensorFlow Lite model.*`ingot.convert`"):
        ingot.compile(b"\x1c\0\0\0TFL3")


def test_onnx_takes_no_conversion(tmp_path):
    path = save_model(tmp_path / "m.onnx", ABS)
    with pytest.raises(ingot.InvalidArgument, match="example_inputs: only a model of PyTorch"):
        ingot.compile(path, example_inputs=[1.0])
    with pytest.raises(ingot.InvalidArgument, match="ONNX needs no conversion"):
        ingot.convert(path)
    for flag in (["--allow-code"], ["--no-verify"], ["--input", "x=x.npy"]):
        assert "this flag is for" in call(INGOT, "compile", path, *flag, status=2).stderr
