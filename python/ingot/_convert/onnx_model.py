"""Finishes a converter's ONNX model, and stores it for the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx

from ingot._convert.source import Arrays, FreeAxes

# Protobuf's limit is 2 GB, for the weights and the graph together.
LARGEST_WEIGHTS = 1_500_000_000


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It, and all that are nested in it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def finish(model: onnx.ModelProto, example: Arrays, free: FreeAxes) -> None:
    """Declares the inputs' shapes, and drops notes that would change from run to run."""
    names: dict[str, int | str] = {}
    for value in model.graph.input:
        shape = value.type.tensor_type.shape
        symbols = [dim.dim_param for dim in shape.dim]
        shape.SetInParent()
        del shape.dim[:]
        for axis, size in enumerate(example[value.name].shape):
            extent = free.get(value.name, {}).get(axis, size)
            if axis < len(symbols) and symbols[axis]:
                names.setdefault(symbols[axis], extent)
            _set(shape.dim.add(), extent)
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param:
                _set(dim, names.get(dim.dim_param))

    for graph in graphs_of(model.graph):
        del graph.value_info[:]
        for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")


def _set(dim: onnx.TensorShapeProto.Dimension, extent: int | str | None) -> None:
    dim.Clear()
    if isinstance(extent, str):
        dim.dim_param = extent
    elif extent is not None:
        dim.dim_value = extent


def store(model: onnx.ModelProto, folder: Path) -> bytes | str:
    """Its bytes, or if it is too large for that a path in `folder`, when it loses its weights."""
    tensors = [tensor for graph in graphs_of(model.graph) for tensor in graph.initializer]
    if sum(map(_size, tensors)) <= LARGEST_WEIGHTS:
        return bytes(model.SerializeToString(deterministic=True))
    path = folder / "model.onnx"
    weights = path.with_suffix(".data")
    # ONNX appends to it.
    weights.unlink(missing_ok=True)
    for tensor in tensors:
        if tensor.HasField("raw_data") and _size(tensor) >= 1024:
            onnx.external_data_helper.set_external_data(tensor, weights.name)
    onnx.save(model, path)
    return str(path)


def _size(tensor: onnx.TensorProto) -> int:
    """In bytes, without touching them."""
    size = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    for extent in tensor.dims:
        size *= extent
    return size
