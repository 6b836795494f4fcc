"""Neo's frameworks, and how each one's model is found among other files."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ingot._convert.formats import Format, format_of
from ingot._errors import InvalidArgument


@dataclass(frozen=True)
class _Framework:
    # How a model's name ends.
    endings: tuple[str, ...]
    # What it may hold. None is ONNX, which has no signature.
    formats: Collection[Format | None]
    wanted: str


FRAMEWORKS = {
    "keras": _Framework(
        (".h5", ".hdf5", ".keras"),
        (Format.HDF5, Format.ZIP, Format.KERAS_FOLDER),
        "an .h5 or .keras file",
    ),
    "onnx": _Framework((".onnx",), (None,), "an .onnx file"),
    "pytorch": _Framework(
        (".pt", ".pth", ".pt2"),
        (Format.ZIP, Format.PICKLE),
        "TorchScript in a .pt or .pth file, or a .pt2 file",
    ),
    "tensorflow": _Framework(
        (".pb",),
        (Format.SAVED_MODEL, Format.FROZEN_GRAPH),
        "a SavedModel or a frozen .pb file, in binary and not as .pbtxt",
    ),
    "tflite": _Framework((".tflite",), (Format.TFLITE,), "a .tflite file"),
    "xgboost": _Framework(
        # The last is what SageMaker's training writes.
        (".model", ".ubj", ".bst", "xgboost-model"),
        (Format.XGBOOST, Format.PICKLE),
        "what save_model writes as JSON or UBJSON, and not XGBoost's old binary format",
    ),
}
# Neo takes these too.
UNCONVERTIBLE = {
    "darknet": "Convert the model to ONNX",
    "mxnet": "MXNet is retired. Export the model with its mxnet.onnx.export_model",
    "sklearn": "Convert the model with skl2onnx",
}
# Each of these is one framework's, whatever its name.
_UNMISTAKABLE = (Format.SAVED_MODEL, Format.KERAS_FOLDER, Format.TFLITE, Format.XGBOOST)


def find_model(place: Path, framework: str | None, origin: str) -> Path:
    """The one model that `place` is or holds. With no framework, any one's or an executable."""
    entries = sorted(_entries(place, framework))
    if len(entries) != 1:
        entries = _candidates(entries, place, framework, origin)
    if len(entries) > 1:
        raise InvalidArgument(
            f"'{origin}' holds {len(entries)} models: {_listed(entries, place)}. Keep only one"
        )
    [model] = entries
    if framework is not None:
        _check_contents(model, framework, origin)
    return model


def lone_file(place: Path) -> Path | None:
    """The file that `place` is, or that it holds with nothing else."""
    entries = list(_entries(place, None))
    return entries[0] if len(entries) == 1 and entries[0].is_file() else None


def _entries(place: Path, framework: str | None) -> Iterator[Path]:
    """Files, and the folders that are models. macOS packs a hidden `._` twin of every file."""
    if not place.is_dir():
        yield place
        return
    for parent, folders, files in os.walk(place, onerror=_reraise):
        if format_of(parent) is not None and framework in (None, _framework_of(Path(parent))):
            yield Path(parent)
            folders.clear()
        else:
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (Path(parent, name) for name in files if not name.startswith("."))


def _reraise(error: OSError) -> None:
    raise error


def _candidates(entries: list[Path], place: Path, framework: str | None, origin: str) -> list[Path]:
    if framework is None:
        # What was compiled goes before what it was compiled from.
        found = [path for path in entries if _is_executable(path)]
        found = found or [path for path in entries if _framework_of(path)]
    else:
        found = [path for path in entries if _framework_of(path) == framework]
    if found:
        return found
    message = f"'{origin}' holds no model"
    if framework is not None:
        message = f"'{origin}' holds no {framework} model, which is {FRAMEWORKS[framework].wanted}"
    message += f". It holds {_listed(entries, place)}"
    if other := next(filter(None, map(_framework_of, entries)), None):
        message += f". Did you mean framework='{other}'?"
    raise InvalidArgument(message)


def _framework_of(path: Path) -> str | None:
    form = format_of(str(path))
    for name, framework in FRAMEWORKS.items():
        if form in _UNMISTAKABLE:
            if form in framework.formats:
                return name
        elif path.name.lower().endswith(framework.endings):
            return name
    return None


def _is_executable(path: Path) -> bool:
    return path.suffix.lower() == ".ingot"


def _check_contents(model: Path, framework: str, origin: str) -> None:
    if _is_executable(model):
        raise InvalidArgument(
            f"'{origin}' is compiled already. Deploy it, or compile the model that it was made from"
        )
    if format_of(str(model)) in FRAMEWORKS[framework].formats:
        return
    other = _framework_of(model)
    hint = "" if other in (None, framework) else f". Did you mean framework='{other}'?"
    raise InvalidArgument(
        f"'{origin}': '{model.name}' is no {framework} model, which is "
        f"{FRAMEWORKS[framework].wanted}{hint}"
    )


def _listed(paths: list[Path], place: Path) -> str:
    names = [f"'{path.relative_to(place)}'" for path in paths[:8]]
    return ", ".join(names + ["..."] * (len(paths) > 8)) or "no files"
