"""Makes up the inputs that are not given. They are the same every time."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ingot._check.comparison import is_float
from ingot._check.onnx_file import OnnxFile
from ingot._check.reference import Reference, Refusal
from ingot._check.request import Request, Tensors
from ingot._tensor_spec import TensorSpec

Shapes = dict[str, list[int]]

_BATCH = 2
# For models that need their free extents to be equal, large, or multiples of their strides.
_OTHER_SIZES = (8, 64, 224, 1024)
_MOST_ELEMENTS = 1 << 24
_KEEP_VALUES = {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def find_inputs(
    request: Request, model: OnnxFile, reference: Reference
) -> tuple[Tensors, dict[str, Any]]:
    """Inputs that the reference accepts, and its outputs for them."""
    specs = request.executable.inputs
    constants = reference.convert(request.constants)
    if len(request.inputs) == len(specs):
        return request.inputs, reference.run(request.inputs | constants)
    limits = _index_limits(model)

    def attempt(shapes: Shapes, *, tame: bool) -> tuple[Tensors, dict[str, Any]]:
        random = np.random.default_rng(0)
        inputs = {
            spec.name: request.inputs[spec.name]
            if spec.name in request.inputs
            else _values(random, spec.dtype, shapes[spec.name], limits.get(spec.name), tame)
            for spec in specs
        }
        return inputs, reference.run(inputs | constants)

    refusals = []
    for shapes in _candidate_shapes(specs, request.inputs):
        varied = None
        with contextlib.suppress(Refusal):
            varied = attempt(shapes, tame=False)
        if varied is not None and not any(map(_has_nan, varied[1].values())):
            return varied
        try:
            return attempt(shapes, tame=True)
        except Refusal as refusal:
            if varied is not None:
                return varied
            refusals.append(refusal)
    raise Refusal(f"{refusals[0]}\nThe inputs were made up: give --input, --dim or --shape.")


def _has_nan(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and bool(np.isnan(value).any())


def _values(
    random: np.random.Generator,
    dtype: np.dtype[Any],
    shape: list[int],
    index_limit: int | None,
    tame: bool,
) -> NDArray[Any]:
    """Tame values are those of `ingot bench`, which lie in the domain of nearly everything."""
    if is_float(dtype):
        values = random.uniform(0.5, 1, shape) if tame else random.normal(size=shape)
        return np.asarray(values).astype(dtype)
    if not tame and dtype.kind in "iu":
        bounds = np.iinfo(dtype)
        if index_limit:
            return np.asarray(random.integers(min(index_limit, bounds.max), size=shape), dtype)
        if dtype.itemsize == 1:  # Pixels, or quantised numbers.
            return np.asarray(random.integers(bounds.min, bounds.max + 1, shape), dtype)
    return np.ones(shape, dtype)


def _index_limits(model: OnnxFile) -> dict[str, int]:
    """For each value that picks rows of weights, as tokens do, how many there are."""
    limits: dict[str, int] = {}

    def limit(name: str, rows: int) -> None:
        limits[name] = min(rows, limits.get(name, rows))

    for node in reversed(model.nodes_for(model.outputs)):
        if node.op_type == "Gather" and node.input[0] in model.weights:
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            limit(node.input[1], model.weights[node.input[0]].dims[axis])
        elif node.op_type in _KEEP_VALUES and node.output[0] in limits:
            limit(node.input[0], limits[node.output[0]])
    return limits


def _candidate_shapes(specs: list[TensorSpec], given: Tensors) -> Iterator[Shapes]:
    """Small, odd and distinct sizes first, since those hide the least."""
    tried = [_shapes(specs, given, _BATCH, itertools.count(5, 2))]
    yield tried[0]
    for batch, size in [*((_BATCH, size) for size in _OTHER_SIZES), (1, 8), (1, 224), (1, 1)]:
        shapes = _shapes(specs, given, batch, itertools.repeat(size))
        if shapes not in tried and max(map(math.prod, shapes.values())) <= _MOST_ELEMENTS:
            tried.append(shapes)
            yield shapes


def _shapes(specs: list[TensorSpec], given: Tensors, batch: int, others: Iterator[int]) -> Shapes:
    named: dict[int | str, int] = {}
    for spec in specs:
        if spec.name in given:
            named |= dict(zip(spec.shape, given[spec.name].shape, strict=False))
    names = {extent for spec in specs for extent in spec.shape}

    def size_of(extent: int | str, axis: int) -> int:
        if isinstance(extent, int) and extent >= 0:
            return extent
        if extent != -1 and extent in named:
            return named[extent]
        # Exporters name a mask's length such things as "past_sequence_length + 1".
        terms = [term.strip() for term in str(extent).split("+")]
        if len(terms) > 1 and all(term.isdecimal() or term in names for term in terms):
            return sum(int(term) if term.isdecimal() else size_of(term, axis) for term in terms)
        named[extent] = batch if axis == 0 else next(others)
        return named[extent]

    return {spec.name: [size_of(x, axis) for axis, x in enumerate(spec.shape)] for spec in specs}
