"""`compile`, `convert` and `load`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ingot import _native
from ingot._arguments import (
    ONNX_FORMS,
    Serializable,
    as_items,
    as_model,
    as_path,
    as_threads,
    check_flags,
    compile_arguments,
    wrong_argument,
)
from ingot._convert.formats import format_of
from ingot._errors import Error, InvalidArgument
from ingot._targets import TargetSpec, without_gpu_options

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from onnx import ModelProto

_FRAMEWORKS = "PyTorch, TensorFlow, Keras or XGBoost"
# A converted model has these already.
_APPLIED: dict[str, Any] = {"dims": {}, "shapes": {}}


def compile(
    model: object,
    *,
    example_inputs: object = None,
    target: TargetSpec | Sequence[TargetSpec] = "host",
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    options: Mapping[str, bool | int | str] | None = None,
    cache: bool | str | os.PathLike[str] = True,
    threads: int | None = None,
    device: str | None = None,
    allow_code: bool = False,
    verify: bool = True,
) -> _native.Executable:
    """Compiles a model to native code, or takes it from the cache.

    Args:
        model: A path, ONNX bytes or an `onnx.ModelProto`; or a model of PyTorch, TensorFlow,
            Keras or XGBoost, as an object or a path, which is converted first.
        example_inputs: What to convert such a model with: a tensor, a tuple of arguments, or a
            dict of them by name.
        target: The processor to compile for, or several, of which the best that can run does.
        dims: Fixes free dimensions, by name.
        shapes: Gives inputs their shapes; -1 leaves an axis as the model declares it, and free if
            it declares nothing.
        constants: Turns inputs into constants.
        options: Switches of the compiler, such as `{"fuse": False}`.
        cache: True for `INGOT_CACHE_DIR` or else the XDG cache folder, False, or a folder.
        threads: The most that one call uses; None for all.
        device: Where it must run, as for `load`. With a GPU, the target "host" stands for it.
        allow_code: Whether to load a file that can run code as it loads, such as a pickle.
        verify: Whether to compare a converted model with its own framework.
    """
    arguments = compile_arguments(target, dims, shapes, options, cache, threads)
    arguments["constants"] = dict(as_items("constants", constants))
    arguments["device"] = device
    check_flags(allow_code=allow_code, verify=verify)
    if _is_onnx(model):
        _refuse_example(example_inputs)
        return _native.compile(as_model(model), **arguments)
    with _converted(model, example_inputs, arguments, allow_code, verify) as (onnx, checked):
        if checked is not None and arguments == _for_host(arguments):
            return checked
        return _native.compile(onnx, **arguments | _APPLIED)


def convert(
    model: object,
    *,
    example_inputs: object = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    cache: bool | str | os.PathLike[str] = True,
    allow_code: bool = False,
    verify: bool = True,
) -> ModelProto:
    """Converts a model of PyTorch, TensorFlow, Keras or XGBoost to the ONNX that `compile` would.

    The arguments are `compile`'s. Verifying compiles the result, through the cache. Save one of
    over 2 GB with `onnx.save(result, path, save_as_external_data=True)`.
    """
    arguments = compile_arguments("host", dims, shapes, None, cache, None)
    arguments["constants"] = {}
    check_flags(allow_code=allow_code, verify=verify)
    if _is_onnx(model):
        if isinstance(model, str | os.PathLike) and not Path(model).exists():
            raise Error(f"there is no file or folder '{os.fsdecode(model)}'", "not_found")
        raise InvalidArgument(f"model: expected one of {_FRAMEWORKS}. ONNX needs no conversion")
    with _converted(model, example_inputs, arguments, allow_code, verify) as (result, _):
        import onnx

        return onnx.load(result) if isinstance(result, str) else onnx.load_from_string(result)


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    verify: bool = True,
    device: str | None = None,
) -> _native.Executable:
    """Maps an .ingot file. It is native code: load only what you would run as a program.

    While it is loaded, replace the file only by renaming another over it.

    Args:
        path: The file.
        threads: The most that one call uses; None for all.
        verify: Whether to check the weights' checksums. The rest is always checked.
        device: Where it must run: "cpu", "cuda" or "cuda:N". None for GPU 0 if the file has code
            that it runs, and otherwise the CPU.
    """
    return _native.load(as_path("path", path), as_threads(threads), bool(verify), device)


def _for_host(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those with which a conversion is verified, which is on the CPU whatever the target."""
    options = without_gpu_options(arguments["options"])
    return {**arguments, "targets": ["host"], "options": options, "device": None}


def _is_onnx(model: object) -> bool:
    """Or else a file of no known kind, which the compiler has the words for."""
    if isinstance(model, str | os.PathLike):
        return format_of(as_path("model", model)) is None
    return isinstance(model, bytes | bytearray | memoryview | Serializable)


@contextlib.contextmanager
def _converted(
    model: object, example: object, arguments: dict[str, Any], allow_code: bool, verify: bool
) -> Iterator[tuple[bytes | str, _native.Executable | None]]:
    """The ONNX model, as bytes or a temporary path, and its executable if it was verified."""
    import tempfile

    from ingot._convert import loading
    from ingot._convert.source import Request, Source

    def compile_for_host(onnx: bytes | str) -> _native.Executable:
        return _native.compile(onnx, **_for_host(arguments) | _APPLIED)

    with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
        given = {name: arguments[name] for name in ("dims", "shapes", "constants")}
        request = Request(example, **given, allow_code=allow_code, folder=Path(folder))
        source: Source | None
        if isinstance(model, str | os.PathLike):
            source = loading.open_file(Path(as_path("model", model)), request)
        elif (source := loading.open_object(model, request)) is None:
            raise wrong_argument("model", f"{ONNX_FORMS}, or a model of {_FRAMEWORKS}", model)

        from ingot._convert import pipeline

        yield pipeline.convert(source, request, compile_for_host if verify else None)


def _refuse_example(example: object) -> None:
    if example is not None:
        raise InvalidArgument(
            f"example_inputs: only a model of {_FRAMEWORKS} takes them. Fix an ONNX model's sizes "
            "with `dims` or `shapes`"
        )
