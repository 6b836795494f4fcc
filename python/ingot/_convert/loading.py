"""Finds the framework of an object or a file, and imports that one alone."""

from __future__ import annotations

import importlib.util
import pickle
import zipfile
from pathlib import Path

from ingot._convert import screening
from ingot._convert.formats import Format, format_of
from ingot._convert.source import Request, Source, failing_as
from ingot._errors import Error, InvalidArgument

_EXTRAS = {
    "torch": ("PyTorch", ("torch", "onnx", "onnxscript")),
    "tensorflow": ("TensorFlow", ("tensorflow", "onnx", "tf2onnx")),
    "xgboost": ("XGBoost", ("xgboost", "onnx")),
}
# What torch.save wrote before it wrote ZIP archives starts with this number.
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")


def require(extra: str) -> None:
    framework, modules = _EXTRAS[extra]
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise Error(
            f"converting from {framework} needs {' and '.join(missing)}. Install the extra with: "
            f'pip install "ingot-ml[{extra}]"',
            "unavailable",
        )


def open_object(model: object, request: Request) -> Source | None:
    """None if it belongs to no framework that Ingot knows."""
    with failing_as(f"cannot convert this {type(model).__name__}"):
        return _open_object(model, request)


def _open_object(model: object, request: Request) -> Source | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "torch" in packages:
        require("torch")
        from ingot._convert import from_torch

        return from_torch.open_object(model, request.example, request.shapes)
    if packages & {"keras", "tf_keras"}:
        require("tensorflow")
        from ingot._convert import from_keras

        return from_keras.open_object(model, request.example)
    if "tensorflow" in packages:
        require("tensorflow")
        from ingot._convert import from_tensorflow

        return from_tensorflow.open_object(model, request.example)
    if "xgboost" in packages:
        require("xgboost")
        from ingot._convert import from_xgboost

        return from_xgboost.open_object(model, request.example)
    return None


def open_file(path: Path, request: Request) -> Source:
    with failing_as(f"cannot load '{path}'"):
        source = _open_file(path, request)
    if source is None:
        raise InvalidArgument(
            f"'{path}' is a ZIP archive, but neither PyTorch's nor Keras's, or it is truncated. "
            "If it holds a model, unpack it first"
        )
    return source


def _open_file(path: Path, request: Request) -> Source | None:
    match format_of(str(path)):
        case Format.ZIP:
            return _open_archive(path, request)
        case Format.PICKLE:
            return _open_unpickled(path, _unpickle(path, request.allow_code), request)
        case Format.SAVED_MODEL | Format.FROZEN_GRAPH as form:
            require("tensorflow")
            from ingot._convert import from_tensorflow

            if form is Format.FROZEN_GRAPH:
                return from_tensorflow.open_frozen_graph(path, request.example, request.allow_code)
            saved = path if path.is_dir() else path.parent
            # TensorFlow would take `gs://x` for an address, and `model[1]` for a pattern.
            alias = _alias(saved, request.folder / "saved_model")
            return from_tensorflow.open_saved_model(
                saved, alias, request.example, request.allow_code
            )
        case Format.KERAS_FOLDER:
            return _open_keras(path, path.absolute(), request)
        case Format.HDF5:
            return _open_keras(path, _alias(path, request.folder / "model.h5"), request)
        case Format.TFLITE:
            require("tensorflow")
            from ingot._convert import from_tflite

            return from_tflite.Lite(path, request.example)
        case Format.XGBOOST:
            require("xgboost")
            from ingot._convert import from_xgboost

            return from_xgboost.open_file(path, request.example)
        case None:
            return None


def _alias(path: Path, link: Path) -> Path:
    """For a loader that goes by the name."""
    link.symlink_to(path.absolute())
    return link


def _open_keras(path: Path, alias: Path, request: Request) -> Source | None:
    require("tensorflow")
    from ingot._convert import from_keras

    return open_object(from_keras.load(path, alias, request.allow_code), request)


def _open_archive(path: Path, request: Request) -> Source | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        # PyTorch puts everything in one folder, of any name.
        inner = {name.partition("/")[2]: name for name in names}
        is_script = "constants.pkl" in inner
        if "data.pkl" in inner and not is_script:
            with archive.open(inner["data.pkl"]) as member:
                if screening.holds_only_weights(member):
                    screening.refuse_weights(path)

    if "config.json" in names:
        return _open_keras(path, _alias(path, request.folder / "model.keras"), request)
    is_old_program = "serialized_exported_program.json" in names
    if not (is_old_program or inner.keys() & {"archive_format", "data.pkl"}):
        return None
    is_program = is_old_program or "archive_format" in inner
    if not request.allow_code:
        if is_old_program:
            screening.refuse(path, "has the format of PyTorch 2.7 or older, with pickles")
        if not is_program and not is_script:
            screening.refuse(path, "is a pickle, made by torch.save")
        screen = screening.screen_pt2 if is_program else screening.screen_torchscript
        copy = screening.screened_copy(path, request.folder / "model.pt2", screen)
    else:
        copy = _alias(path, request.folder / "model.pt2")

    require("torch")
    from ingot._convert import from_torch

    if is_program:
        return open_object(from_torch.load_program(path, copy, request.allow_code), request)
    if is_script:
        return open_object(from_torch.load_script(copy), request)
    return _open_unpickled(path, from_torch.unpickle(path), request)


def _unpickle(path: Path, allow_code: bool) -> object:
    with path.open("rb") as file:
        is_torch = _TORCH_MAGIC in file.read(32)
        if is_torch:
            file.seek(0)
            # The number, the protocol's version, the machine, and then what was saved.
            if [screening.holds_only_weights(file) for _ in range(4)][-1]:
                screening.refuse_weights(path)
    if not allow_code:
        screening.refuse(path, "is a pickle")
    if is_torch:
        require("torch")
        from ingot._convert import from_torch

        return from_torch.unpickle(path)
    if importlib.util.find_spec("joblib") is not None:
        import joblib

        return joblib.load(path)
    with path.open("rb") as file:
        return pickle.load(file)


def _open_unpickled(path: Path, model: object, request: Request) -> Source:
    if isinstance(model, dict):
        screening.refuse_weights(path)
    if source := open_object(model, request):
        return source
    raise InvalidArgument(
        f"'{path}' holds a {type(model).__module__}.{type(model).__name__}, which is no model of "
        "PyTorch, TensorFlow, Keras or XGBoost. Convert it to ONNX with its framework's tools, "
        "such as skl2onnx for scikit-learn"
    )
