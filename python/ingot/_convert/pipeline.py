"""Chooses the free dimensions, exports, compiles and compares, until the result is right."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ingot._convert import onnx_model
from ingot._convert.comparison import Comparison, Mismatch, describe
from ingot._convert.dimensions import (
    Dimension,
    Freedom,
    Need,
    Reference,
    find_dimensions,
    find_freedom,
    free_axes,
)
from ingot._convert.examples import first_example
from ingot._convert.source import Arrays, Request, Source, failing_as, quoted, summary
from ingot._errors import Error, InvalidArgument
from ingot._native import Executable

_logger = logging.getLogger("ingot")

Compiler = Callable[[bytes | str], Executable]


class Converted(NamedTuple):
    """`model` is ONNX bytes or a path, with `dims` and `shapes` applied but not `constants`."""

    model: bytes | str
    executable: Executable | None


def convert(source: Source, request: Request, compiler: Compiler | None) -> Converted:
    """`compiler` compiles for this machine. Without it nothing is compiled or compared."""
    with source.evaluating():
        example = first_example(source, request.shapes, request.constants)
        candidates, example = find_dimensions(source.inputs, example, request)
        with failing_as(f"{source.framework} cannot run the model on the example"):
            expected = source.run(example)
        if not expected:
            raise InvalidArgument("the model returns no tensor")
        reference = Reference(source, example, candidates, request.constants)

        while True:
            freedoms = _freedoms(candidates, reference)
            candidates = [freedom.dimension for freedom in freedoms]
            try:
                outcome = _attempt(reference, expected, freedoms, request.folder, compiler)
            except _Unsupported as failure:
                dropped = [each for each in candidates if each.need is Need.OPTIONAL]
                if not dropped:
                    raise failure.error from failure.error.__cause__
                reason = str(failure.error)
            else:
                if isinstance(outcome, Converted):
                    return outcome
                dropped = [outcome.dimension]
                reason = _describe(outcome, source)
                if outcome.dimension.need > Need.OPTIONAL:
                    raise Error(f"{reason}. {_cure(outcome.dimension)}", "unsupported")
            sizes = {dimension.name: dimension.size for dimension in dropped}
            _logger.warning("fixing %s, as in the example, since %s", describe(sizes), reason)
            candidates = [each for each in candidates if each not in dropped]


class _Unsupported(Exception):
    """A failure that fewer free dimensions may cure."""

    def __init__(self, error: Error) -> None:
        self.error = error


def _freedoms(candidates: Sequence[Dimension], reference: Reference) -> list[Freedom]:
    freedoms: dict[str, Freedom] = {}
    for dimension in candidates:
        if freedom := find_freedom(dimension, candidates, reference):
            freedoms[dimension.name] = freedom
            # Whatever had to follow it can vary too.
            for follower in freedom.followers:
                size = freedom.at(freedom.second_size)[follower.name]
                others = [each for each in (dimension, *freedom.followers) if each is not follower]
                freedoms.setdefault(follower.name, Freedom(follower, size, others))
        elif dimension.need > Need.OPTIONAL and dimension.name not in freedoms:
            message = (
                f"in {reference.source.framework} the model takes only "
                f"{dimension.name}={dimension.size}"
                + (f" ({summary(reference.last_refusal)})" if reference.last_refusal else "")
            )
            if dimension.need is Need.REQUIRED:
                raise InvalidArgument(f"shapes: {message}. Give that size instead of -1")
            _logger.warning("%s, so that dimension is fixed", message)
    return [freedoms[dimension.name] for dimension in candidates if dimension.name in freedoms]


def _attempt(
    reference: Reference,
    expected: Arrays,
    freedoms: Sequence[Freedom],
    folder: Path,
    compiler: Compiler | None,
) -> Converted | Mismatch:
    source = reference.source
    free = free_axes(freedoms)
    # An exporter takes a size of 1 for a broadcast, and one of 0 for nothing at all.
    enlarged: dict[str, int] = {}
    for freedom in freedoms:
        sizes = enlarged | freedom.at(freedom.second_size)
        if freedom.dimension.size < 2 and reference.answer(sizes) is not None:
            enlarged = sizes
    traced = {freedom.dimension.name: freedom.dimension.size for freedom in freedoms} | enlarged
    example = reference.inputs(enlarged) if enlarged else reference.example

    try:
        what = f"cannot convert the {source.framework} model"
        names = [freedom.dimension.name for freedom in freedoms]
        with failing_as(f"{what} with {quoted(names)} free" if names else what, "unsupported"):
            export = source.export(example, free)
        onnx_model.finish(export.model, example, free)
        model = onnx_model.store(export.model, folder)
        if compiler is None:
            return Converted(model, None)
        executable = compiler(model)
    except Error as error:
        if error.code != "unsupported":
            raise
        raise _Unsupported(error) from None

    comparison = Comparison(reference, executable)
    comparison.check_trace(enlarged, expected)
    mismatch = comparison.find_mismatch(freedoms, export.assumptions, traced)
    return mismatch or Converted(model, executable)


def _describe(mismatch: Mismatch, source: Source) -> str:
    return (
        f"the export has baked in a size of '{mismatch.dimension.name}', or a branch on it: at "
        f"{describe(mismatch.sizes)} the compiled model differs from {source.framework}, as "
        f"{mismatch.symptom}"
    )


def _cure(dimension: Dimension) -> str:
    name, size = dimension.name, dimension.size
    return (
        f"Fix the size with `dims={{'{name}': {size}}}` or --dim {name}={size}, or rewrite the "
        "Python branch, loop or number that depends on it with tensor operations"
    )
