"""Sessions: turns Python's many ways to spell an argument into the engine's one."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ingot import _native
from ingot._arguments import (
    Serializable,
    as_integer,
    as_items,
    as_model,
    as_path,
    compile_arguments,
    wrong_argument,
)
from ingot._targets import TargetSpec

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_Native = TypeVar("_Native", _native.InferenceSession, _native.TrainingSession)


@dataclass(frozen=True)
class EveryN:
    """The anchor type that returns batches n, 2n and so on, counting from 1."""

    n: int

    def __post_init__(self) -> None:
        _anchor("EveryN", self)


class DataFlow:
    """How many batches one `run` takes, and which tensors it returns.

    Args:
        batches_per_step: The leading axis of a step's arrays, which is left out if it is 1.
        anchors: From names of any of the graph's tensors to "all", "final", "sum" or an `EveryN`.
            A list of names stands for "all" of each.
    """

    def __init__(
        self, batches_per_step: int, anchors: Mapping[str, str | EveryN] | Sequence[str]
    ) -> None:
        if isinstance(anchors, list | tuple) and all(isinstance(name, str) for name in anchors):
            anchors = dict.fromkeys(anchors, "all")
        self._batches_per_step = as_integer("batches_per_step", batches_per_step)
        self._anchors: dict[str, str | EveryN] = dict(as_items("anchors", anchors))
        self._native = _native.DataFlow(
            self._batches_per_step,
            {name: _anchor(f"anchors[{name!r}]", kind) for name, kind in self._anchors.items()},
        )

    @property
    def batches_per_step(self) -> int:
        return self._batches_per_step

    @property
    def anchors(self) -> dict[str, str | EveryN]:
        return dict(self._anchors)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataFlow, (self._batches_per_step, self._anchors)

    def __repr__(self) -> str:
        return f"<ingot.DataFlow {self._native}>"


class StepIO:
    """A whole step's arrays, by name. Each `run` reads and writes them in place.

    Args:
        inputs: Shaped `[batches_per_step, ...]`, or in training
            `[batches_per_step, accumulation_factor, ...]`. A dtype is never converted.
        anchors: Such as those of `init_anchor_arrays`. They are writable and C-contiguous, and
            overlap no other array.
    """

    def __init__(
        self, inputs: Mapping[str, ArrayLike], anchors: Mapping[str, NDArray[Any]]
    ) -> None:
        self._inputs = dict(as_items("inputs", inputs))
        self._anchors = dict(as_items("anchors", anchors))


class StepIOCallback:
    """Trades one batch, or micro-batch, at a time, on the thread that called `run`.

    Args:
        input: `input(name, prefetch)` lends the next batch. For a prefetch, None means "not yet".
        input_complete: `input_complete(name)` ends that loan, before the next one begins.
        output: `output(name)` lends an array for an anchor's next value.
        output_complete: `output_complete(name)` says that it is filled.
        prefetch: Whether to ask for the next batch while this one is computed.
    """

    def __init__(
        self,
        input: Callable[[str, bool], ArrayLike | None],
        input_complete: Callable[[str], object],
        output: Callable[[str], NDArray[Any]],
        output_complete: Callable[[str], object],
        *,
        prefetch: bool = True,
    ) -> None:
        self._callbacks = (input, input_complete, output, output_complete)
        self._prefetch = bool(prefetch)
        places = ("input", "input_complete", "output", "output_complete")
        for place, callback in zip(places, self._callbacks, strict=True):
            if not callable(callback):
                raise wrong_argument(place, "a function", callback)


class _Session(Generic[_Native]):
    """What both kinds of session do."""

    _native: _Native

    def prepare(self) -> None:
        """Compiles or takes from the cache, unless the session has an executable."""
        self._native.prepare()

    def compile_and_export(self, path: str | os.PathLike[str]) -> None:
        """Saves an executable for `load_executable`. Leaves the cache alone."""
        self._native.compile_and_export(as_path("path", path))

    def load_executable(self, path: str | os.PathLike[str]) -> None:
        """Takes an exported file in place of compiling. Leaves the cache alone.

        A file made for another graph, other constant weights, data flow or options is refused.
        """
        self._native.load_executable(as_path("path", path))

    @property
    def from_cache(self) -> bool:
        """True when the session has an executable and no compilation took place."""
        return self._native.from_cache

    def report(self) -> dict[str, Any]:
        """The kernels, their source nodes and the memory plan. Prepares if need be."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def init_anchor_arrays(self) -> dict[str, NDArray[Any]]:
        """New, zeroed arrays for a `StepIO`. Prepares if need be."""
        return self._native.init_anchor_arrays()

    def _run(self, io: object, *program: Any) -> None:
        native: Any = self._native
        if isinstance(io, StepIO):
            native.run_arrays(io._inputs, io._anchors, *program)
        elif isinstance(io, StepIOCallback):
            native.run_callbacks(*io._callbacks, io._prefetch, *program)
        else:
            raise wrong_argument("io", "a StepIO or a StepIOCallback", io)


class InferenceSession(_Session[_native.InferenceSession]):
    """Streams batches through a model. It compiles, loads or runs for one caller at a time.

    Args:
        model: A path, ONNX bytes or an `onnx.ModelProto`.
        data_flow: The batches of a step, and the tensors that it returns.
        profile_dir: A folder in which `inference/profile.json` gets the compile report and the
            kernels' times.

    The other arguments are those of `compile`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable,
        data_flow: DataFlow,
        *,
        cache: bool | str | os.PathLike[str] = True,
        options: Mapping[str, bool | int | str] | None = None,
        dims: Mapping[str, int] | None = None,
        profile_dir: str | os.PathLike[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        target: TargetSpec | Sequence[TargetSpec] = "host",
        threads: int | None = None,
        device: str | None = None,
    ) -> None:
        self._native = _native.InferenceSession(
            as_model(model),
            _flow(data_flow),
            profile_dir=_profile_dir(profile_dir),
            device=device,
            **compile_arguments(target, dims, shapes, options, cache, threads),
        )

    def run(self, io: StepIO | StepIOCallback) -> None:
        """Runs one step, and prepares if need be. Holds the GIL only for callbacks.

        Ctrl-C, or an exception in a callback, ends the step and leaves the session usable.
        """
        self._run(io)


def _flow(data_flow: object) -> _native.DataFlow:
    if not isinstance(data_flow, DataFlow):
        raise wrong_argument("data_flow", "a DataFlow", data_flow)
    return data_flow._native


def _profile_dir(folder: object) -> str | None:
    return None if folder is None else as_path("profile_dir", folder)


def _anchor(place: str, kind: object) -> _native.Anchor:
    if isinstance(kind, EveryN):
        return _native.Anchor.every(as_integer(place, kind.n))
    if not isinstance(kind, str):
        raise wrong_argument(place, "'all', 'final', 'sum' or EveryN(n)", kind)
    return _native.Anchor(kind)
