"""`Builder`: turns Python's many ways to spell an argument into the engine's one."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ingot import _native
from ingot._errors import InvalidArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_Reduction = Literal["mean", "sum", "none"]
_Shape = Iterable[int | str | None]


class Builder:
    """Makes a standard ONNX model, a node at a time.

    Tensors are their names, made up where a name is None. A mistake raises `InvalidArgument` from
    the call that made it, and leaves the builder as it was.
    """

    def __init__(self, opset: int = 21) -> None:
        self._native = _native.Builder(_integer("opset", opset))

    def input(self, name: str | None, dtype: DTypeLike, shape: _Shape) -> str:
        """Adds an input, shaped as one batch. A free dimension is its name, -1 or None."""
        return self._native.input(_name(name), _dtype(dtype), _shape(shape))

    def weight(self, name: str | None, array: ArrayLike) -> str:
        """Adds a weight that holds a copy of `array`, in the array's dtype."""
        return self._native.weight(_name(name), array)

    def op(
        self,
        op_type: str,
        /,
        *inputs: str | None,
        name: str | None = None,
        outputs: int | Sequence[str | None] | None = None,
        **attributes: Any,
    ) -> Any:
        """Adds an operator of `ai.onnx` or `ai.onnx.ml`.

        Args:
            op_type: Such as "Conv".
            inputs: Tensors. None leaves out an optional one.
            name: Of the output. Several outputs take it with "_0", "_1"... appended.
            outputs: How many outputs the node has, or their names, where None leaves out an
                optional one. By default it has those that it must.
            attributes: Converted to the types that the operator expects. None leaves one out.

        Returns:
            The output; or a tuple of them, if there are several or `outputs` is given.
        """
        results = self._native.op(
            _text("the operator", op_type, "a name such as 'Conv'"),
            ["" if tensor is None else _tensor(tensor) for tensor in inputs],
            {key: _attribute(key, value) for key, value in attributes.items() if value is not None},
            _outputs(outputs),
            _name(name),
        )
        if outputs is None and len(results) == 1:
            return results[0]
        return tuple(result or None for result in results)

    def l1_loss(
        self,
        x: str,
        target: str | None = None,
        *,
        scale: float = 1.0,
        reduction: _Reduction = "mean",
        name: str | None = None,
    ) -> str:
        """`scale` times the reduction of |x - target|, or of |x|."""
        return self._native.l1_loss(*_loss(x, target, scale, reduction, name))

    def mse_loss(
        self,
        x: str,
        target: str | None = None,
        *,
        scale: float = 1.0,
        reduction: _Reduction = "mean",
        name: str | None = None,
    ) -> str:
        """`scale` times the reduction of (x - target)², or of x²."""
        return self._native.mse_loss(*_loss(x, target, scale, reduction, name))

    def cross_entropy_loss(
        self,
        logits: str,
        labels: str,
        *,
        scale: float = 1.0,
        reduction: _Reduction = "mean",
        name: str | None = None,
    ) -> str:
        """`scale` times the reduction of each sample's cross-entropy.

        `logits` is [batch, classes, ...] or [classes]. `labels` holds class numbers and lacks the
        axis of classes, or holds probabilities in the shape of `logits`.
        """
        arguments = _loss(logits, _tensor(labels), scale, reduction, name)
        return self._native.cross_entropy_loss(*arguments)

    @contextlib.contextmanager
    def stage(self, number: int) -> Iterator[None]:
        """Puts the nodes that the `with` block adds in a pipeline stage, counting from 0."""
        with contextlib.closing(_native.Stage(self._native, _integer("the stage", number))):
            yield

    def output(
        self, name: str, *, dtype: DTypeLike | None = None, shape: _Shape | None = None
    ) -> None:
        """Declares an output.

        `dtype` and `shape` are needed only where the builder cannot tell them, after some
        operators that Ingot does not compile.
        """
        self._native.output(
            _tensor(name),
            None if dtype is None else _dtype(dtype),
            None if shape is None else _shape(shape),
        )

    def model(self) -> bytes:
        """The ONNX file's bytes.

        With no output declared, its outputs are the losses and every result that no node uses.
        """
        return self._native.model()


def _wrong(what: str, expected: str, value: object) -> InvalidArgument:
    shown = "an array" if isinstance(value, np.ndarray) else f"{value!r:.80}"
    return InvalidArgument(f"{what} must be {expected}, but is {shown}")


def _integer(what: str, value: object) -> int:
    if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        return int(value)
    raise _wrong(what, "an integer of 64 bits", value)


def _text(what: str, value: object, expected: str) -> str:
    if isinstance(value, str):
        return value
    raise _wrong(what, expected, value)


def _name(value: object) -> str:
    return "" if value is None else _text("a name", value, "a string or None")


def _tensor(value: object) -> str:
    return _text("a tensor", value, "a name, such as input(), weight() and op() return")


def _dtype(value: Any) -> np.dtype[Any]:
    if value is not None:  # NumPy would read it as float64.
        with contextlib.suppress(TypeError, ValueError):
            return np.dtype(value)  # type: ignore[no-any-return]
    raise _wrong("a dtype", "one of NumPy's, such as np.float32", value)


def _shape(value: object) -> list[int | str]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise _wrong("a shape", "a list of sizes and names", value)
    sizes = [-1 if size is None else size for size in value]
    return [size if isinstance(size, str) else _integer("a size", size) for size in sizes]


def _outputs(value: object) -> int | list[str] | None:
    if isinstance(value, list | tuple):
        return [_name(name) for name in value]
    if value is not None and not isinstance(value, numbers.Integral):
        raise _wrong("outputs", "a count or a list of names", value)
    return None if value is None else _integer("outputs", value)


def _attribute(key: str, value: Any) -> object:
    what = f"attribute '{key}'"
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return str(value)
    if isinstance(value, type | np.dtype):
        return _dtype(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "UO":
        return _attribute(key, value.tolist())
    # These keep their dtype, in case the attribute is a tensor.
    if isinstance(value, bool | np.generic | np.ndarray):
        return np.asarray(value)
    if isinstance(value, int):
        return _integer(what, value)
    if isinstance(value, float):
        return value
    if isinstance(value, list | tuple | range):
        if all(isinstance(each, numbers.Integral) for each in value):
            return [_integer(what, each) for each in value]
        if all(isinstance(each, numbers.Real) for each in value):
            return [float(each) for each in value]
        if all(isinstance(each, str) for each in value):
            return [str(each) for each in value]
    if type(value).__name__ == "GraphProto":
        return value.SerializeToString()
    raise _wrong(what, "a number, a string, a flat list, a dtype, an array or a GraphProto", value)


def _loss(
    x: object, target: object, scale: object, reduction: object, name: object
) -> tuple[str, str, float, _native.Reduction, str]:
    if not isinstance(scale, numbers.Real):
        raise _wrong("scale", "a number", scale)
    if not isinstance(reduction, str) or reduction not in _native.Reduction.__members__:
        raise _wrong("reduction", "'mean', 'sum' or 'none'", reduction)
    second = "" if target is None else _tensor(target)
    return _tensor(x), second, float(scale), _native.Reduction[reduction], _name(name)
