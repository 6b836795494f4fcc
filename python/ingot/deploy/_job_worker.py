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
from ingot.deploy._job_conversion import convert
from ingot.deploy._job_plan import Task

_logger = logging.getLogger("ingot")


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
    _logger.addHandler(handler)
    # The parent's logger does the filtering.
    _logger.setLevel(logging.DEBUG)
    _logger.propagate = False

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
        executable, asked = _compile(model, task, scratch)
    except Error as error:
        if not model.is_relative_to(scratch):
            raise
        # The path will be gone by the time that anybody reads of it.
        raise Error(str(error).replace(str(model), model.name), error.code) from error
    inputs = _input_shapes(executable)
    _check_inputs(asked, inputs)
    saved = scratch / _archive.EXECUTABLE_NAME
    executable.save(saved)
    with archive.open("wb") as file:
        _archive.pack(saved, file)
    return inputs


def _compile(model: Path, task: Task, scratch: Path) -> tuple[Executable, dict[str, list[int]]]:
    """Also returns the shapes that were asked for, by the executable's names."""
    if task.framework == "onnx":
        asked = task.shapes if isinstance(task.shapes, dict) else {}
        return compile(model, target=task.target, shapes=asked, options=task.switches), asked
    converted, asked = convert(model, task, scratch)
    return compile(converted, target=task.target, options=task.switches), asked


def _check_inputs(asked: dict[str, list[int]], compiled: dict[str, list[int]]) -> None:
    for name, shape in asked.items():
        if name not in compiled:
            _logger.warning("the model never uses its input '%s', so the executable has none", name)
        # The compiler takes -1 for whatever the model makes of the axis, which may be one size.
        elif any(size == -1 != own for size, own in zip(shape, compiled[name], strict=False)):
            raise InvalidArgument(
                f"input_shape gives '{name}' the shape {shape}, but it can only be "
                f"{compiled[name]}. Give those sizes, or export the model with the axis free"
            )


def _input_shapes(executable: Executable) -> dict[str, list[int]]:
    return {
        str(spec.name): [size if isinstance(size, int) else -1 for size in spec.shape]
        for spec in executable.inputs
    }
