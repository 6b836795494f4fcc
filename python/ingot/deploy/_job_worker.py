"""A job's own process: fetches the model, converts it, compiles it and packs the result."""

import json
import logging
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from ingot._compile import compile
from ingot._errors import Error, InvalidArgument
from ingot._native import Executable
from ingot.deploy import _archive, _storage
from ingot.deploy._job_arguments import Shapes
from ingot.deploy._job_conversion import convert
from ingot.deploy._job_plan import Task


class Exchange:
    """The files through which the worker and its parent talk."""

    def __init__(self, scratch: Path) -> None:
        self.task = scratch / "task.json"
        # A line of JSON for each log message.
        self.messages = scratch / "messages"
        self.outcome = scratch / "outcome.json"
        self.archive = scratch / "archive.tar.gz"


class _MessageFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps([record.levelno, record.getMessage()])


def main(scratch: str) -> None:
    exchange = Exchange(Path(scratch))
    handler = logging.FileHandler(exchange.messages)
    handler.setFormatter(_MessageFormatter())
    logger = logging.getLogger("ingot")
    logger.addHandler(handler)
    # The parent's logger does the filtering.
    logger.setLevel(logging.DEBUG)
    logger.propagate = False

    outcome: dict[str, Any]
    try:
        task = Task(**json.loads(exchange.task.read_bytes()))
        outcome = {"inputs": _perform(task, Path(scratch), exchange.archive)}
    except Error as error:
        # For the job's log, with the framework's own error.
        traceback.print_exc()
        outcome = {"error": str(error), "code": error.code}
    except OSError as error:
        outcome = {"error": str(error), "code": "unavailable"}
    exchange.outcome.write_text(json.dumps(outcome))
    sys.stdout.flush()
    # A framework takes a second to tear itself down.
    os._exit(0)


def _perform(task: Task, scratch: Path, archive: Path) -> dict[str, list[int]]:
    """Returns the shapes of the executable's inputs."""
    _storage.prepare_destination(task.destination)
    model = _storage.fetch_model(task.model_data, scratch, framework=task.framework)
    try:
        executable = _compile(model, task, scratch)
    except Error as error:
        if not model.is_relative_to(scratch):
            raise
        # The path will be gone by the time that anybody reads of it.
        raise Error(str(error).replace(str(model), model.name), error.code) from error
    inputs = _input_shapes(executable)
    _check_free_axes(task.shapes, inputs)
    saved = scratch / _archive.EXECUTABLE_NAME
    executable.save(saved)
    with archive.open("wb") as file:
        _archive.pack(saved, file)
    return inputs


def _compile(model: Path, task: Task, scratch: Path) -> Executable:
    if task.framework == "onnx":
        shapes = task.shapes if isinstance(task.shapes, dict) else None
        return compile(model, target=task.target, shapes=shapes, options=task.switches)
    return compile(convert(model, task, scratch), target=task.target, options=task.switches)


def _check_free_axes(asked: Shapes, compiled: dict[str, list[int]]) -> None:
    """The compiler takes -1 for whatever the model makes of the axis, which may be one size."""
    if isinstance(asked, list):
        asked = dict(zip(compiled, asked, strict=False))
    for name, shape in compiled.items():
        if any(size == -1 != own for size, own in zip(asked.get(name, ()), shape, strict=False)):
            raise InvalidArgument(
                f"input_shape gives '{name}' the shape {asked[name]}, but it can only be {shape}. "
                "Give those sizes, or export the model with the axis free"
            )


def _input_shapes(executable: Executable) -> dict[str, list[int]]:
    return {
        str(spec.name): [size if isinstance(size, int) else -1 for size in spec.shape]
        for spec in executable.inputs
    }
