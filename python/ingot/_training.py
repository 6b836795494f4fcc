"""Training sessions: turns Python's many ways to spell an argument into the engine's one."""

from __future__ import annotations

import enum
import numbers
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ingot import _native
from ingot._arguments import (
    Serializable,
    as_integer,
    as_items,
    as_model,
    as_path,
    check_flags,
    compile_arguments,
    wrong_argument,
)
from ingot._session import DataFlow, StepIO, StepIOCallback, _flow, _profile_dir, _Session
from ingot._targets import TargetSpec

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_Word = TypeVar("_Word", bound=enum.Enum)
_PROGRAMS = dict(_native.Program.__members__)


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, as `torch.optim.SGD` computes it."""

    lr: float = 0.001
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _native.check_optimizer(_optimizer(self))


@dataclass(frozen=True)
class Adam:
    """As `torch.optim.Adam` computes it: weight decay is added to the gradient."""

    lr: float = 0.001
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        _native.check_optimizer(_optimizer(self))


@dataclass(frozen=True)
class AdamW:
    """As `torch.optim.AdamW` computes it: weight decay shrinks the weights directly."""

    lr: float = 0.001
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    def __post_init__(self) -> None:
        _native.check_optimizer(_optimizer(self))


class TrainingSession(_Session[_native.TrainingSession]):
    """Trains a model. Each batch of a step is one update, and a failure keeps the last whole one.

    An exported file holds the weights that it was compiled with, never trained ones. Loading takes
    the weights of this session's own model, and is refused once they have changed.

    Args:
        model: A path, ONNX bytes or an `onnx.ModelProto`, shaped for one micro-batch.
        data_flow: The batches of a step, and the tensors that it returns, if any.
        loss: The name of a float tensor with one element.
        optimizer: An `SGD`, `Adam` or `AdamW`.
        max_grad_norm: Scales the gradients down together until their norm is at most this.
        accumulation_factor: How many micro-batches make a batch.
        accumulation_reduction: Whether their gradients' "sum" or "mean" makes the update.
        pipelining: Whether the model's stages run at the same time, on different micro-batches.
        stages: How many to cut a model into, at most, if it marks none itself. By default 2.
        recompute: "none", "standard" or "pipeline": which activations are computed twice, so that
            they need not be kept.
        trainable: Names of initializers. By default, the weights that the loss depends on.
        seed: Of dropout and the other random operators.
        profile_dir: A folder in which `training/profile.json` gets the compile report and the
            kernels' times.

    The other arguments are those of `compile`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable,
        data_flow: DataFlow,
        *,
        loss: str,
        optimizer: SGD | Adam | AdamW,
        max_grad_norm: float | None = None,
        accumulation_factor: int = 1,
        accumulation_reduction: str = "sum",
        pipelining: bool = False,
        stages: int | None = None,
        recompute: str = "none",
        trainable: Iterable[str] | None = None,
        seed: int = 0,
        cache: bool | str | os.PathLike[str] = True,
        options: Mapping[str, bool | int | str] | None = None,
        dims: Mapping[str, int] | None = None,
        profile_dir: str | os.PathLike[str] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        target: TargetSpec | Sequence[TargetSpec] = "host",
        threads: int | None = None,
    ) -> None:
        if not isinstance(loss, str):
            raise wrong_argument("loss", "the name of a tensor", loss)
        check_flags(pipelining=pipelining)
        training = _native.TrainingOptions(
            loss=loss,
            optimizer=_optimizer(optimizer),
            max_grad_norm=None if max_grad_norm is None else _real("max_grad_norm", max_grad_norm),
            accumulation_factor=as_integer("accumulation_factor", accumulation_factor),
            accumulation_reduction=_word(
                "accumulation_reduction", accumulation_reduction, _native.Accumulation.__members__
            ),
            pipelining=pipelining,
            stages=None if stages is None else as_integer("stages", stages),
            recompute=_word("recompute", recompute, _native.Recompute.__members__),
            trainable=_names("trainable", trainable),
            seed=_seed(seed),
        )
        self._native = _native.TrainingSession(
            as_model(model),
            _flow(data_flow),
            training,
            profile_dir=_profile_dir(profile_dir),
            **compile_arguments(target, dims, shapes, options, cache, threads),
        )

    def run(self, io: StepIO | StepIOCallback, *, program: str = "train") -> None:
        """Runs one step, and prepares if need be. Holds the GIL only for callbacks.

        Args:
            io: The step's inputs and anchors.
            program: "train", or "forward" to evaluate on the live weights and change nothing.
        """
        self._run(io, _word("program", program, _PROGRAMS))

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return self._native.steps

    @property
    def learning_rate(self) -> float:
        return self._native.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """For the updates that have not begun. It never compiles, and a callback may call it."""
        self._native.set_learning_rate(_real("learning rate", lr))

    def read_weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the trainable weights and of the batch normalisations' statistics."""
        return self._native.read_weights()

    def write_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        """Replaces any of those, and checks them all first. The optimiser's state stays."""
        if weights is None:
            raise wrong_argument("weights", "a dict whose keys are names", weights)
        self._native.write_weights(dict(as_items("weights", weights)))

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Atomically writes all that a run needs to resume exactly."""
        self._native.save_checkpoint(as_path("path", path))

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Resumes, with the checkpoint's learning rate and seed. Another model's is refused."""
        self._native.load_checkpoint(as_path("path", path))

    def save_model(
        self, path: str | os.PathLike[str], *, outputs: Iterable[str] | None = None
    ) -> None:
        """Atomically writes ONNX for inference, with the live weights and only what it needs.

        Args:
            path: The file. A model of over 2 GB gets a file of data beside it.
            outputs: Any of the graph's tensors. By default, its outputs other than the loss.
        """
        self._native.save_model(as_path("path", path), _names("outputs", outputs))


def _real(place: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_argument(place, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise wrong_argument(place, "a number that a float can hold", value) from None


def _word(place: str, value: object, words: Mapping[str, _Word]) -> _Word:
    if isinstance(value, str) and (word := words.get(value.lower())) is not None:
        return word
    *others, last = map(repr, words)
    raise wrong_argument(place, f"{', '.join(others)} or {last}", value)


def _names(place: str, value: object) -> list[str] | None:
    if value is None:
        return None
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise wrong_argument(place, "a list of names", value)
    names = list(value)
    for name in names:
        if not isinstance(name, str):
            raise wrong_argument(place, "only names in the list", name)
    return names


def _seed(value: object) -> int:
    if isinstance(value, numbers.Integral) and 0 <= (seed := operator.index(value)) < 2**64:
        return seed
    raise wrong_argument("seed", "an integer from 0 to 2^64 - 1", value)


def _optimizer(given: object) -> _native.SGD | _native.Adam | _native.AdamW:
    if not isinstance(given, SGD | Adam | AdamW):
        raise wrong_argument("optimizer", "an ingot.SGD, ingot.Adam or ingot.AdamW", given)
    lr, decay = _real("lr", given.lr), _real("weight_decay", given.weight_decay)
    if isinstance(given, SGD):
        return _native.SGD(lr, _real("momentum", given.momentum), decay)
    try:
        first, second = given.betas
    except (TypeError, ValueError):
        raise wrong_argument("betas", "a pair of numbers", given.betas) from None
    kind = _native.Adam if isinstance(given, Adam) else _native.AdamW
    return kind(
        lr, _real("betas[0]", first), _real("betas[1]", second), _real("eps", given.eps), decay
    )
