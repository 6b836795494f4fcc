"""Chooses the free dimensions, exports, compiles and compares, until the result is right."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ingot._convert import onnx_model
from ingot._convert.comparison import Comparison, Mismatch, check_repeatable, describe
from ingot._convert.dimensions import (
    Dimension,
    Freedom,
    Need,
    Reference,
    Sizes,
    find_dimensions,
    find_freedom,
    free_axes,
)
from ingot._convert.examples import first_example
from ingot._convert.source import Arrays, Assumption, Request, Source, failing_as, quoted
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
        if compiler:
            check_repeatable(source, example, expected)
        reference = Reference(source, example, candidates, request.constants)

        return _search(reference, expected, candidates, request.folder, compiler)


def _search(
    reference: Reference,
    expected: Arrays,
    candidates: Sequence[Dimension],
    folder: Path,
    compiler: Compiler | None,
) -> Converted:
    """Fixes the dimensions that nobody asked to be free, for as long as they are in the way."""
    concessions: list[str] = []
    while True:
        freedoms = _freedoms(candidates, reference)
        candidates = [freedom.dimension for freedom in freedoms]
        optional = [each for each in candidates if each.need is Need.OPTIONAL]
        enlarged = _enlarged(freedoms, reference)
        try:
            example = reference.inputs(enlarged) if enlarged else reference.example
            model, assumptions = _export(reference.source, example, freedoms, folder)
            executable = compiler(model) if compiler else None
        except Error as error:
            if not optional or error.code in ("unavailable", "cancelled"):
                raise
            dropped, reason = optional, str(error)
        else:
            mismatch = None
            if executable is not None:
                comparison = Comparison(reference, executable)
                comparison.check_trace(enlarged, expected)
                traced = {each.name: each.size for each in candidates} | enlarged
                mismatch = comparison.find_mismatch(freedoms, assumptions, traced)
            if mismatch is None:
                for warning in (*concessions, *(comparison.warnings if executable else ())):
                    _logger.warning("%s", warning)
                return Converted(model, executable)
            dropped, reason = [mismatch.dimension], _describe(mismatch, reference.source)
            if mismatch.dimension not in optional:
                raise Error(f"{reason}. {_cure(mismatch.dimension)}", "unsupported")
        sizes = describe({dimension.name: dimension.size for dimension in dropped})
        concessions.append(f"fixing {sizes}, as in the example, since {reason}")
        candidates = [each for each in candidates if each not in dropped]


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
                f"{dimension.name}={dimension.size} ({reference.refusals[dimension.name]})"
            )
            if dimension.need is Need.REQUIRED:
                raise InvalidArgument(f"shapes: {message}. Give that size instead of -1")
            _logger.warning("%s, so that dimension is fixed", message)
    return [freedoms[dimension.name] for dimension in candidates if dimension.name in freedoms]


def _enlarged(freedoms: Sequence[Freedom], reference: Reference) -> Sizes:
    """Sizes to export at, since an exporter takes 1 for a broadcast, and 0 for nothing at all."""
    enlarged: Sizes = {}
    for freedom in freedoms:
        sizes = enlarged | freedom.at(freedom.second_size)
        if freedom.dimension.size < 2 and reference.answer(sizes) is not None:
            enlarged = sizes
    return enlarged


def _export(
    source: Source, example: Arrays, freedoms: Sequence[Freedom], folder: Path
) -> tuple[bytes | str, list[Assumption]]:
    free = free_axes(freedoms)
    what = f"cannot convert the {source.framework} model"
    if freedoms:
        what += f" with {quoted([freedom.dimension.name for freedom in freedoms])} free"
    with failing_as(what, "unsupported"):
        export = source.export(example, free)
        onnx_model.finish(export.model, example, free)
    with failing_as("cannot store the converted model", "unavailable"):
        return onnx_model.store(export.model, folder), export.assumptions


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
