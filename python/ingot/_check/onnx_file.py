"""What depends on what in a model, and copies of it that take and return other tensors."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ingot._check.request import Tensors
from ingot._errors import Error

_RANDOM = {
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}


def title(node: NodeProto) -> str:
    """As the compiler's errors and reports name it."""
    return f"{node.op_type} {node.name or next(filter(None, node.output), '')!r}"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def reads(node: NodeProto) -> set[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {entry.name for entry in graph.output}.union(*map(reads, graph.node))
        own = {entry.name for entry in graph.input} | {entry.name for entry in graph.initializer}
        names |= used - own.union(*(inner.output for inner in graph.node))
    return names - {""}


class OnnxFile:
    """External data is never loaded, so a model may be of any size. Copies go into `scratch`."""

    def __init__(self, path: Path, scratch: Path) -> None:
        try:
            self._model = onnx.load(path, format="protobuf", load_external_data=False)
        except DecodeError:
            raise Error(f"'{path}' is not an ONNX model") from None
        self.path = path
        self.graph = self._model.graph
        self.weights = {tensor.name: tensor for tensor in self.graph.initializer}
        self.outputs = [entry.name for entry in self.graph.output]
        self._functions = {(each.domain, each.name): each for each in self._model.functions}
        self._scratch = scratch
        self._copied: dict[str, str] = {}

    def nodes_for(self, names: Iterable[str], known: Collection[str] = ()) -> list[NodeProto]:
        """The nodes that compute `names` from what is `known`, each after those that it reads."""
        ordered: list[NodeProto] = []
        seen: set[int] = set()
        pending = [(name, False) for name in reversed(list(names))]
        while pending:
            name, ready = pending.pop()
            index = self._producers.get(name)
            if index is None or name in known:
                continue
            if ready:
                ordered.append(self.graph.node[index])
            elif index not in seen:
                seen.add(index)
                pending.append((name, True))
                # In the file's order, where that is free.
                sources = sorted(reads(self.graph.node[index]), key=self._position, reverse=True)
                pending += [(source, False) for source in sources]
        return ordered

    @functools.cached_property
    def random_values(self) -> dict[str, str]:
        """For each value that depends on random numbers, a node that draws them."""
        found: dict[str, str] = {}
        for node in self.nodes_for(self.outputs):
            inherited = [found[name] for name in sorted(reads(node)) if name in found]
            if inherited or self._draws(node):
                found |= dict.fromkeys(node.output, inherited[0] if inherited else title(node))
        return found

    def exposing(self, names: Iterable[str]) -> Path:
        """A copy that returns `names` too. It lasts until the next copy is made."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        added = [name for name in names if name not in self.outputs]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
        return self._write(model)

    def part(self, names: list[str], known: Tensors) -> tuple[Path, Tensors]:
        """A model that computes only `names`, and those of `known` that it takes."""
        nodes = self.nodes_for(names, known)
        needed = set[str]().union(*map(reads, nodes)).difference(*(node.output for node in nodes))
        inputs = {name: known[name] for name in needed & known.keys()}
        graph = helper.make_graph(
            nodes,
            "part",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in inputs.items()
            ],
            list(map(helper.make_empty_tensor_value_info, names)),
            [self.weights[name] for name in (needed - known.keys()) & self.weights.keys()],
            sparse_initializer=[
                x for x in self.graph.sparse_initializer if x.values.name in needed
            ],
        )
        model = helper.make_model(
            graph,
            # From 4 on, weights need not be listed as inputs.
            ir_version=max(self._model.ir_version, 4),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        return self._write(model), inputs

    def weight_bytes(self, name: str) -> bytes:
        tensor = TensorProto()
        tensor.CopyFrom(self.weights[name])
        return numpy_helper.to_array(tensor, str(self.path.resolve().parent)).tobytes()

    @functools.cached_property
    def _producers(self) -> dict[str, int]:
        return {name: i for i, node in enumerate(self.graph.node) for name in node.output if name}

    def _position(self, name: str) -> int:
        return self._producers.get(name, -1)

    def _draws(self, node: NodeProto) -> bool:
        for inner in all_nodes([node]):
            function = self._functions.get((inner.domain, inner.op_type))
            if function is not None and any(map(self._draws, function.node)):
                return True
            if inner.op_type in _RANDOM or (inner.op_type == "Dropout" and self._trains(inner)):
                return True
        return False

    def _trains(self, dropout: NodeProto) -> bool:
        mode = dropout.input[2] if len(dropout.input) > 2 else ""
        if mode in self.weights:
            return any(self.weight_bytes(mode))
        if mode in self._producers:
            producer = self.graph.node[self._producers[mode]]
            if producer.op_type == "Constant":
                return bool(numpy_helper.to_array(producer.attribute[0].t).any())
        return bool(mode)

    def _write(self, model: onnx.ModelProto) -> Path:
        """External data is copied, since neither runtime follows a link out of a model's folder."""
        self._scratch.mkdir(exist_ok=True)
        for tensor in _tensors(model):
            for entry in tensor.external_data:
                if entry.key != "location":
                    continue
                if entry.value not in self._copied:
                    name = self._copied[entry.value] = f"data{len(self._copied)}"
                    shutil.copyfile(self.path.parent / entry.value, self._scratch / name)
                entry.value = self._copied[entry.value]
        path = self._scratch / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return path


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            for attribute in node.attribute:
                yield from (attribute.t, *attribute.tensors)
            for graph in subgraphs(node):
                yield from graph.initializer
