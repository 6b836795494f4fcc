"""Names a model's dimensions, and finds those that the model lets vary by running it."""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ingot._convert.examples import resized, varied
from ingot._convert.source import (
    Arrays,
    FreeAxes,
    Input,
    Request,
    Source,
    check_names,
    distinct,
    summary,
)
from ingot._errors import InvalidArgument

# Sizes, by dimension, where they differ from the example's.
Sizes = dict[str, int]


class Need(enum.IntEnum):
    """How much the caller counts on a dimension being free."""

    # Left free if that works out.
    OPTIONAL = 0
    # The batch, or free by the model's own word.
    EXPECTED = 1
    # Given as -1.
    REQUIRED = 2


@dataclass
class Dimension:
    name: str
    size: int
    need: Need = Need.OPTIONAL
    # Each is an input's name and an axis.
    axes: list[tuple[str, int]] = field(default_factory=list)


@dataclass(frozen=True)
class Freedom:
    """A dimension that can vary, a second size that the model accepts, and what must follow it."""

    dimension: Dimension
    second_size: int
    followers: Sequence[Dimension]

    def at(self, size: int) -> Sizes:
        step = size - self.dimension.size
        return {moved.name: moved.size + step for moved in (self.dimension, *self.followers)}


def find_dimensions(
    inputs: Sequence[Input], example: Arrays, request: Request
) -> tuple[list[Dimension], Arrays]:
    """The dimensions that may be free, and the example with the others at their given sizes."""
    dims, shapes, constants = request.dims, request.shapes, request.constants
    dimensions = _group_axes([spec for spec in inputs if spec.name not in constants], example)
    check_names("dims", "free dimension", dims, [dimension.name for dimension in dimensions])
    example = dict(example)
    candidates = []
    for dimension in dimensions:
        asked = {shapes[name][axis] for name, axis in dimension.axes if name in shapes}
        fixed = asked - {-1} | ({dims[dimension.name]} if dimension.name in dims else set())
        if len(fixed) > 1 or min(fixed, default=0) < 0:
            sizes = " and ".join(map(str, sorted(fixed)))
            raise InvalidArgument(f"dimension '{dimension.name}' cannot be {sizes}")
        for size in fixed:
            for name, axis in dimension.axes:
                example[name] = resized(example[name], axis, size)
        if asked:
            dimension.need = Need.REQUIRED
        # An inner axis of 1 is there to be broadcast, or is a single channel.
        if not fixed and (dimension.size != 1 or dimension.need > Need.OPTIONAL):
            candidates.append(dimension)
    return candidates, example


def _group_axes(inputs: Sequence[Input], example: Arrays) -> list[Dimension]:
    """Where the model does not say, axes at one position and of one size are one dimension."""
    groups: dict[object, Dimension] = {}
    for spec in inputs:
        for axis, size in enumerate(example[spec.name].shape):
            declared = None if spec.shape is None else spec.shape[axis]
            if isinstance(declared, int):
                continue
            is_alone = spec.shape is not None and axis > 0
            key = declared or ((spec.name, axis) if is_alone else (axis, size))
            if key not in groups:
                names = [dimension.name for dimension in groups.values()]
                is_batch = axis == 0 and "batch" not in names
                [name] = distinct(["batch" if is_batch else f"{spec.name}_{axis}"], names)
                is_expected = is_batch or spec.shape is not None
                groups[key] = Dimension(name, size, Need.EXPECTED if is_expected else Need.OPTIONAL)
            groups[key].axes.append((spec.name, axis))
    return list(groups.values())


class Reference:
    """The source framework's answers at any sizes, each of which is computed once."""

    def __init__(
        self,
        source: Source,
        example: Arrays,
        dimensions: Sequence[Dimension],
        constants: Collection[str],
    ) -> None:
        self.source = source
        self.example = example
        self.constants = constants
        self._dimensions = {dimension.name: dimension for dimension in dimensions}
        self._answers: dict[frozenset[tuple[str, int]], Arrays | None] = {}
        # Why the model first refused a change of each dimension.
        self.refusals: dict[str, str] = {}

    def inputs(self, sizes: Sizes) -> Arrays:
        arrays = dict(self.example)
        for dimension, size in sizes.items():
            for name, axis in self._dimensions[dimension].axes:
                arrays[name] = resized(arrays[name], axis, size)
        return {
            name: array if name in self.constants else varied(array)
            for name, array in arrays.items()
        }

    def answer(self, sizes: Sizes) -> Arrays | None:
        """None if the model does not take these sizes."""
        key = frozenset(item for item in sizes.items() if item[1] != self._dimensions[item[0]].size)
        if key not in self._answers:
            self._answers[key] = None
            if min(sizes.values(), default=0) >= 0:
                try:
                    self._answers[key] = self.source.run(self.inputs(sizes))
                except Exception as error:
                    if len(sizes) == 1:
                        self.refusals.setdefault(next(iter(sizes)), summary(error))
        return self._answers[key]


def find_freedom(
    dimension: Dimension, candidates: Sequence[Dimension], reference: Reference
) -> Freedom | None:
    """None if the model takes no other size, whatever else changes with it."""
    for followers in _followers(dimension, candidates):
        for size in _second_sizes(dimension):
            freedom = Freedom(dimension, size, followers)
            if reference.answer(freedom.at(size)) is not None:
                return freedom
    return None


def _followers(dimension: Dimension, candidates: Sequence[Dimension]) -> Iterator[list[Dimension]]:
    others = [other for other in candidates if other is not dimension]
    yield []
    # A mask is as long as a cache and the new tokens together.
    yield from ([other] for other in others)
    # A square mask has the sequence's length twice.
    equal = [other for other in others if other.size == dimension.size]
    if len(equal) > 1:
        yield equal


def _second_sizes(dimension: Dimension) -> list[int]:
    """Far from the example's, since a stride lets a model of one size take the next one too."""
    size = dimension.size
    sizes = [size // 2, size * 2] if size >= 6 else [size * 2 or 2]
    if dimension.need > Need.OPTIONAL:
        sizes += [size + 1, size - 1] if size > 2 else [size + 1]
    return sizes


def free_axes(freedoms: Sequence[Freedom]) -> FreeAxes:
    axes: dict[str, dict[int, str]] = {}
    for freedom in freedoms:
        for name, axis in freedom.dimension.axes:
            axes.setdefault(name, {})[axis] = freedom.dimension.name
    return axes
