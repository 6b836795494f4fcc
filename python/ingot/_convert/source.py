"""What the pipeline needs of a model, whatever its framework."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ingot._errors import Error, InvalidArgument

if TYPE_CHECKING:
    import onnx

Arrays = dict[str, NDArray[Any]]
# For each input, the name of each free axis.
FreeAxes = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class Request:
    """What the caller asked for. `folder` is for temporary files, and outlasts the result."""

    example: object
    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    constants: Mapping[str, Any]
    allow_code: bool
    folder: Path


@dataclass(frozen=True)
class Input:
    """`shape` is what the model declares, or None if it declares nothing.

    A free axis is None, or a symbol that it shares with the axes that must be equal to it.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None = None
    example: NDArray[Any] | None = None


@dataclass(frozen=True)
class Assumption:
    """Something about the free dimensions' sizes that a trace took for granted."""

    text: str
    holds: Callable[[Mapping[str, int]], bool]
    # The numbers that it mentions, near which it may stop holding.
    landmarks: Collection[int]


@dataclass
class Export:
    model: onnx.ModelProto
    assumptions: list[Assumption] = field(default_factory=list)


class Source(abc.ABC):
    """A model in its own framework. It is used by one thread, for one conversion."""

    framework: str
    inputs: list[Input]
    # Whether its own arithmetic is so coarse that a correct conversion differs by some percent.
    is_quantised = False

    def evaluating(self) -> contextlib.AbstractContextManager[object]:
        """`run` and `export` are called inside this, which leaves the model as it found it."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """Leaves `inputs` as they are. Raises whatever the framework raises.

        It may mask the elements of a result that rounding decides, which are then not compared.
        """

    @abc.abstractmethod
    def export(self, example: Arrays, free: FreeAxes) -> Export:
        """Its inputs and outputs have the names of `run`'s, which has been called."""


def by_name(example: object, names: Sequence[str]) -> dict[str, Any]:
    """`example_inputs` for a model that takes a flat list of tensors. It may give only some."""
    if example is None:
        return {}
    if isinstance(example, Mapping):
        check_names("example_inputs", "input", example, names)
        return dict(example)
    values = example if isinstance(example, tuple | list) else [example]
    if len(values) > len(names):
        raise InvalidArgument(
            f"example_inputs: got {len(values)} values, and the model's inputs are {quoted(names)}"
        )
    return dict(zip(names, values, strict=False))


def check_names(place: str, kind: str, given: Collection[str], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid:
            raise InvalidArgument(
                f"{place}: the model has no {kind} '{name}'. It has {quoted(valid)}"
            )


def quoted(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"


def distinct(names: Sequence[str], taken: Collection[str] = ()) -> list[str]:
    """The names, with underscores after those that repeat or are taken."""
    used = set(taken)
    result = []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        result.append(name)
    return result


def summary(error: BaseException) -> str:
    """The gist of a framework's error, whose whole text may run to pages."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # TorchScript's errors are a traceback, with the cause last.
    text = lines[-1] if "TorchScript" in lines[0] else " ".join(lines[:3])
    # Its exporter goes on with a plea and the node's source.
    text = text.partition(" Please feel free")[0].partition(" [Caused by")[0]
    return f"{type(error).__name__}: {text[:500]}".rstrip(". :")


@contextlib.contextmanager
def failing_as(what: str, code: str = "invalid_argument") -> Iterator[None]:
    """Turns a framework's exception into Ingot's, which has it as its cause."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        message = f"{what}: {summary(error)}"
        failure = InvalidArgument(message) if code == "invalid_argument" else Error(message, code)
        raise failure from error
