"""Finds the labels of a model's ZipMaps, whose order ONNX Runtime's dicts do not keep.

It reads protobuf's wire format, so that the `onnx` package need not be installed.
"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, Union

Labels = Union[list[int], list[str]]

# The numbers of fields in onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE = 1
_NODE_OUTPUT, _NODE_OP_TYPE, _NODE_ATTRIBUTE = 2, 4, 5
_ATTRIBUTE_INTS, _ATTRIBUTE_STRINGS = 8, 9

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

_Fields = dict[int, list[Any]]


def zip_map_labels(file: Path, outputs: list[str]) -> dict[str, Labels]:
    """For those of `outputs` that a ZipMap makes. The file must be a valid model."""
    graphs = _fields(memoryview(file.read_bytes()))[_MODEL_GRAPH]
    nodes = [_fields(node) for graph in graphs for node in _fields(graph)[_GRAPH_NODE]]
    producers = {bytes(name): node for node in nodes for name in node[_NODE_OUTPUT]}
    found = {}
    for output in outputs:
        node = producers.get(output.encode())
        if node is not None and node[_NODE_OP_TYPE] == [b"ZipMap"]:
            labels = _labels_of(node)
            # A dict keeps one score for a label that repeats.
            if len(set(labels)) == len(labels):
                found[output] = labels
    return found


def _labels_of(zip_map: _Fields) -> Labels:
    attributes = [_fields(attribute) for attribute in zip_map[_NODE_ATTRIBUTE]]
    if texts := [str(text, "utf-8") for each in attributes for text in each[_ATTRIBUTE_STRINGS]]:
        return texts
    numbers = []
    for field in (field for each in attributes for field in each[_ATTRIBUTE_INTS]):
        if isinstance(field, int):
            numbers.append(field)
            continue
        while field:  # They are packed.
            number, field = _take_varint(field)
            numbers.append(number)
    return [number - (number >> 63 << 64) for number in numbers]


def _fields(message: memoryview) -> _Fields:
    """By number: an int for each varint, and a memoryview for each of the rest."""
    fields: _Fields = defaultdict(list)
    while message:
        tag, message = _take_varint(message)
        number, kind = tag >> 3, tag & 7
        if kind == _VARINT:
            value, message = _take_varint(message)
            fields[number].append(value)
            continue
        size, message = (
            _take_varint(message) if kind == _DELIMITED else (_FIXED_SIZES[kind], message)
        )
        fields[number].append(message[:size])
        message = message[size:]
    return fields


def _take_varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    raise ValueError("the model ends within a number")
