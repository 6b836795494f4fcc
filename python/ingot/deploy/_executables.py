"""Turns a model into the executable that an endpoint serves, and checks that it can run there."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from ingot._compile import compile
from ingot._errors import Error, InvalidArgument
from ingot._targets import check_runs_on, describe_target
from ingot.deploy._storage import fetch_model, store

# Takes the model's file or folder, the target, and the .ingot file to write.
Compiler = Callable[[Path, str, Path], None]

_INSTANCE_TYPE = re.compile(
    r"ml\.(?P<family>[a-z0-9]+)\.(nano|micro|small|medium|large|([1-9][0-9]*)?xlarge)"
)


def family_of(instance_type: str) -> str:
    """ml.c4.xlarge gives ml_c4."""
    match = _INSTANCE_TYPE.fullmatch(instance_type)
    if match is None:
        raise InvalidArgument(
            f"instance type '{instance_type}': expected ml.FAMILY.SIZE, such as ml.c5.xlarge. "
            "`ingot targets` lists the families. Give none for this machine's own processor"
        )
    return f"ml_{match['family']}"


def target_of(instance_type: str | None, *, runs_here: bool) -> str | None:
    if instance_type is None:
        return None
    family = family_of(instance_type)
    try:
        target = describe_target(family)
    except InvalidArgument as error:
        raise InvalidArgument(f"instance type '{instance_type}': {error}") from None
    if runs_here and target.arch != describe_target("host").arch:
        raise InvalidArgument(
            f"instance type '{instance_type}' is {target.arch}, and a local endpoint runs on this "
            "machine, which is not. Give no instance type, or choose another platform"
        )
    return target.name


def is_executable(model: Path) -> bool:
    if not model.is_file():
        return False
    with model.open("rb") as file:
        return model.suffix.lower() == ".ingot" or file.read(4) == b"\x7fELF"


def copy_or_compile(model: Path, target: str, output: Path) -> None:
    if is_executable(model):
        store(model, str(output))
    else:
        compile(model, target=target).save(output)


def make_executable(model_data: str, target: str | None, output: Path, compiler: Compiler) -> None:
    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        compiler(fetch_model(model_data, Path(scratch)), target or "host", output)


def check_executable(
    executable: Path, model_data: str, target: str | None, *, runs_here: bool
) -> None:
    """`model_data` is what the user knows the executable by."""
    try:
        if target is not None:
            check_runs_on(executable, target)
        if runs_here:
            check_runs_on(executable, "host")
    except Error as error:
        message = str(error).replace(str(executable), model_data)
        error.args = (message if model_data in message else f"'{model_data}': {message}",)
        raise
