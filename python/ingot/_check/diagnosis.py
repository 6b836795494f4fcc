"""Finds the node, and the optimisation, behind a difference."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import NodeProto

from ingot._check.comparison import Tolerance, compare
from ingot._check.onnx_file import OnnxFile, reads, title
from ingot._check.reference import Reference
from ingot._check.request import Request, Tensors


def blame_node(
    request: Request, model: OnnxFile, reference: OnnxFile, inputs: Tensors
) -> Iterator[str]:
    """Sentences on the first node that differs, and on the first that is at fault.

    A node is at fault if it still differs when the reference computes it from Ingot's operands.
    """
    nodes = reference.nodes_for(reference.outputs)
    shared = (_used_values(model) & _used_values(reference)) - reference.random_values.keys()
    candidates = [name for node in nodes for name in node.output if name in shared]
    session = Reference(reference.exposing(candidates), request.threads)
    names = [name for name in session.numeric_outputs() if name in shared]
    given = inputs | session.convert(request.constants)
    theirs = session.run(given, names)
    del session
    ours = request.compile(model.exposing(names)).run(inputs)

    def difference(outputs: list[str], expected: Tensors) -> str | None:
        verdicts = (compare(ours[name], expected[name], request.tolerance) for name in outputs)
        return next((verdict.detail for verdict in verdicts if not verdict.agrees), None)

    compared = set(names)
    first = None
    for node in nodes:
        outputs = [name for name in node.output if name in compared]
        seen = difference(outputs, theirs)
        if seen is None:
            continue
        known = given | {name: ours[name] for name in names if name not in outputs}
        part, operands = reference.part(outputs, known)
        if first is None:
            yield f"The first node that differs is {title(node)}: {seen}."
        own = difference(outputs, Reference(part, request.threads).run(operands))
        if own is not None:
            subject = "It" if first is None else f"Later, {title(node)}"
            yield f"{subject} is at fault: it differs on the same operands too ({own})."
            yield from _changed_weights(node, model, reference)
            return
        if first is None:
            first = node
            yield "It agrees on the same operands, so it only amplifies their rounding errors:"
            for name in sorted(reads(node) & compared):
                loose = Tolerance(0, float("inf"))
                yield f"  {name!r}: {compare(ours[name], theirs[name], loose).detail}"
    if first is not None:
        yield "No node is at fault."
    elif all(name in compared for name in reference.outputs):
        yield "No node differs when every intermediate tensor is an output."
    else:
        yield "No tensor of numbers that both models have differs when all of them are outputs."


def _used_values(model: OnnxFile) -> set[str]:
    return set(model.outputs).union(*map(reads, model.nodes_for(model.outputs)))


def _changed_weights(node: NodeProto, model: OnnxFile, reference: OnnxFile) -> Iterator[str]:
    if model is reference:
        return
    for name in sorted(reads(node) & model.weights.keys() & reference.weights.keys()):
        if model.weight_bytes(name) != reference.weight_bytes(name):
            yield f"Its weight {name!r} is not the reference's."


def blame_optimizations(switches: list[str], agrees_without: Callable[[list[str]], bool]) -> str:
    """Names switches that end the difference together, none of which can be left out."""
    if not switches or not agrees_without(switches):
        return "The difference remains with every optimisation off."
    blamed = list(switches)
    # In the compiler's order, so that a narrow switch is named before the wider one that it needs.
    for switch in switches:
        rest = [each for each in blamed if each != switch]
        if rest and agrees_without(rest):
            blamed = rest
    flags = " ".join(f"--option {switch}=false" for switch in blamed)
    return f"The difference comes from {' and '.join(blamed)}: the outputs agree with {flags}"
