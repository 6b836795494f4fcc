"""Makes what tf2onnx returns the same from run to run, so that the cache knows it again."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping

import onnx

from ingot._convert.onnx_model import graphs_of
from ingot._convert.quiet import only_errors_from

# The newest that tf2onnx has.
OPSET = 18


def quiet() -> contextlib.AbstractContextManager[None]:
    return only_errors_from("tf2onnx", "tensorflow")


def canonicalise(
    model: onnx.ModelProto, inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> None:
    """Orders and names everything by the graph's structure alone.

    tf2onnx names values from counters of the process, and orders them as Python's sets do.
    `inputs` and `outputs` map the names that are wanted to its own, in the order that is wanted.
    """
    graph = model.graph
    for values, wanted in ((graph.input, inputs), (graph.output, outputs)):
        present = {value.name: value for value in values}
        ordered = [_copy(present[name]) for name in wanted.values() if name in present]
        del values[:]
        values.extend(ordered)
    # Outputs may share a value, with each other or with an input.
    for value, name in zip(graph.output, outputs, strict=True):
        graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"\0{name}"]))
        value.name = f"\0{name}"
    names = {"": ""} | {old: new for new, old in inputs.items()}
    names |= {f"\0{name}": name for name in outputs}
    taken = set(names.values())
    _rename(graph, names, (name for n in itertools.count() if (name := f"v{n}") not in taken))

    used = {node.domain for each in graphs_of(graph) for node in each.node} | {""}
    opsets = sorted((opset.domain, opset.version) for opset in model.opset_import)
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*o) for o in opsets if o[0] in used)


def _copy(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    return onnx.ValueInfoProto(name=value.name, type=value.type)


def _rename(graph: onnx.GraphProto, outer: Mapping[str, str], fresh: Iterator[str]) -> None:
    names = dict(outer)
    order = _dependency_order(graph)
    constants = {tensor.name for tensor in graph.initializer}
    defined = [value.name for value in graph.input]
    for index in order:
        node = graph.node[index]
        defined += [*(name for name in _reads(node) if name in constants), *node.output]
    defined += [value.name for value in graph.output if value.name in constants]
    for name in defined:
        if name not in names:
            names[name] = next(fresh)

    nodes = [graph.node[index] for index in order]
    position = {name: index for index, name in enumerate(defined)}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in position:
            del graph.initializer[index]
    graph.initializer.sort(key=lambda tensor: position[tensor.name])
    del graph.node[:]
    graph.node.extend(nodes)

    graph.name = "graph"
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    for value in (*graph.input, *graph.output):
        value.name = names[value.name]
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for node in graph.node:
        node.input[:] = [names[name] for name in node.input]
        node.output[:] = [names[name] for name in node.output]
        # Its own name says which layer it came from. The value's keeps it unique.
        node.name = f"{re.sub(r'_+[0-9]+', '', node.name) or node.op_type}:{node.output[0]}"
        node.attribute.sort(key=lambda attribute: attribute.name)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
            if attribute.HasField("g"):
                _rename(attribute.g, names, fresh)


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs read, inside them or outside."""
    names = list(node.input)
    for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
        if attribute.HasField("g"):
            for index in _dependency_order(attribute.g):
                names += _reads(attribute.g.node[index])
            names += [value.name for value in attribute.g.output]
    return names


def _dependency_order(graph: onnx.GraphProto) -> list[int]:
    """The nodes that the outputs need, depth first."""
    producers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    order: list[int] = []
    seen = set()
    stack: list[int | str] = [value.name for value in reversed(graph.output)]
    while stack:
        item = stack.pop()
        if isinstance(item, int):
            order.append(item)
        elif (index := producers.get(item)) is not None and index not in seen:
            seen.add(index)
            stack += [index, *reversed(_reads(graph.node[index]))]
    return order
