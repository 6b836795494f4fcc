"""TensorFlow's functions, SavedModels and frozen graphs, through tf2onnx."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from tensorflow.core.protobuf import saved_model_pb2

from ingot._convert import onnx_model, screening, tf2onnx_model
from ingot._convert.source import (
    Arrays,
    Export,
    FreeAxes,
    Input,
    Source,
    by_name,
    distinct,
    quoted,
)
from ingot._errors import InvalidArgument


def open_object(model: Any, example: object) -> Source | None:
    """A loaded SavedModel, a concrete function, a tf.function or a callable tf.Module."""
    if getattr(model, "signatures", None):
        return _of_concrete(_signature(model.signatures), example, model)
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return _of_concrete(model, example, model)
    if not callable(model):
        return None
    function = model if hasattr(model, "get_concrete_function") else model.__call__
    if getattr(function, "input_signature", None) is not None:
        return _of_concrete(function.get_concrete_function(), example, model)
    # A tf.function would answer every later call from the export's trace, right or wrong.
    function = getattr(function, "python_function", function)
    names = list(inspect.signature(function).parameters)
    inputs = undeclared_inputs(by_name(example, names))
    return Function(lambda tensors: function(**tensors), inputs)


def open_saved_model(folder: Path, alias: Path, example: object, allow_code: bool) -> Source:
    """`alias` is the folder under a name that TensorFlow takes literally."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    if not allow_code:
        for meta_graph in saved.meta_graphs:
            screening.screen_tensorflow(folder, _operators_but_saver(meta_graph))
    path = str(alias)
    with tf2onnx_model.quiet():
        if not any(each.HasField("object_graph_def") for each in saved.meta_graphs):
            return _open_session(path, example)
        loaded = tf.saved_model.load(path)
    return _of_concrete(_signature(loaded.signatures), example, loaded)


def _open_session(path: str, example: object) -> Source:
    """A SavedModel of TensorFlow 1, whose variables only a session can freeze."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        signature = _signature(v1.saved_model.load(session, ["serve"], path).signature_def)
        inputs = {name: info.name for name, info in sorted(signature.inputs.items())}
        outputs = {name: info.name for name, info in signature.outputs.items()}
        kept = [_node_of(name) for name in (*inputs.values(), *outputs.values())]
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, kept)
    whole = _imported(frozen)
    inputs, outputs = tf.nest.map_structure(whole.graph.get_tensor_by_name, (inputs, outputs))
    return _pruned(whole, inputs, outputs, example)


def open_frozen_graph(path: Path, example: object, allow_code: bool) -> Source:
    """Its inputs are its placeholders, and its outputs whatever nothing reads."""
    definition = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    if not allow_code:
        screening.screen_tensorflow(path, _operators(definition))
    if {"Variable", "VariableV2", "VarHandleOp"} & set(_operators(definition)):
        raise InvalidArgument(
            f"'{path}' is a graph with variables, whose values it lacks. Give a frozen graph, or "
            "a SavedModel's folder"
        )
    whole = _imported(definition)
    read = {_node_of(name) for node in definition.node for name in node.input}
    nodes = [whole.graph.get_operation_by_name(node.name) for node in definition.node]
    inputs = {n.name: n.outputs[0] for n in nodes if n.type == "Placeholder" and n.name in read}
    outputs = {
        tensor.name.removesuffix(":0"): tensor
        for node in nodes
        if node.name not in read and node.inputs
        for tensor in node.outputs
    }
    return _pruned(whole, inputs, outputs, example)


def _imported(definition: Any) -> Any:
    return tf.compat.v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), [])


def _pruned(whole: Any, inputs: dict[str, Any], outputs: dict[str, Any], example: object) -> Source:
    function = whole.prune(list(inputs.values()), outputs)
    return Function(lambda tensors: function(*tensors.values()), declared_inputs(inputs, example))


def declared_inputs(specs: Mapping[str, Any], example: object) -> list[Input]:
    """Each of `specs` has a dtype and a shape, as TensorFlow or Keras writes them."""
    given = by_name(example, list(specs))
    inputs = []
    for name, spec in specs.items():
        shape = tf.TensorShape(spec.shape)
        dtype = np.dtype(tf.as_dtype(spec.dtype).as_numpy_dtype)
        sizes = None if shape.rank is None else tuple(shape.as_list())
        inputs.append(Input(name, dtype, sizes, np.asarray(given[name]) if name in given else None))
    return inputs


def undeclared_inputs(example: Mapping[str, Any]) -> list[Input]:
    if not example:
        raise InvalidArgument(
            "the model does not say what its inputs are. Give an example with `example_inputs` or "
            "--input NAME=FILE.npy"
        )
    arrays = {name: np.asarray(value) for name, value in example.items()}
    return [Input(name, array.dtype, example=array) for name, array in arrays.items()]


class Function(Source):
    """`call` takes a dict of tensors, in the order of `inputs`, and returns any nest of them."""

    framework = "TensorFlow"

    def __init__(
        self,
        call: Callable[[dict[str, Any]], Any],
        inputs: list[Input],
        output_names: Sequence[str] = (),
    ) -> None:
        self.inputs = inputs
        self._call = call
        self._output_names = output_names

    def evaluating(self) -> contextlib.AbstractContextManager[object]:
        return tf2onnx_model.quiet()

    def run(self, inputs: Arrays) -> Arrays:
        results = self._results([tf.constant(inputs[spec.name]) for spec in self.inputs])
        return {name: np.asarray(tensor) for name, tensor in results.items()}

    def export(self, example: Arrays, free: FreeAxes) -> Export:
        signature = []
        for position, spec in enumerate(self.inputs):
            sizes = enumerate(example[spec.name].shape)
            shape = [None if axis in free.get(spec.name, ()) else size for axis, size in sizes]
            # TensorFlow does not take every name.
            signature.append(tf.TensorSpec(shape, spec.dtype, f"ingot_input_{position}"))
        outputs: dict[str, str] = {}

        @tf.function  # type: ignore[untyped-decorator]
        def traced(*tensors: Any) -> dict[str, Any]:
            results = self._results(tensors)
            outputs.update((name, f"ingot_output_{i}") for i, name in enumerate(results))
            return {outputs[name]: tensor for name, tensor in results.items()}

        model = _translate(traced, signature)
        inputs = {spec.name: own.name for spec, own in zip(self.inputs, signature, strict=True)}
        tf2onnx_model.canonicalise(model, inputs, outputs)
        return Export(model)

    def _results(self, tensors: Sequence[Any]) -> dict[str, Any]:
        inputs = [spec.name for spec in self.inputs]
        result = self._call(dict(zip(inputs, tensors, strict=True)))
        named = list(_named(result, ""))
        names = [name for name, _ in named]
        if not isinstance(result, Mapping) and len(self._output_names) == len(named):
            names = list(self._output_names)
        return dict(zip(distinct(names, inputs), (tensor for _, tensor in named), strict=True))


def _named(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        # A signature's dict has no order of its own.
        for key in sorted(value):
            yield from _named(value[key], f"{name}_{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from _named(item, f"{name or 'output'}_{position}")
    elif value is not None:
        yield name or "output", value


def _translate(function: Any, signature: Sequence[Any]) -> onnx.ModelProto:
    variables = function.get_concrete_function(*signature).variables
    size = sum((each.shape.num_elements() or 0) * each.dtype.size for each in variables)
    is_large = size > onnx_model.LARGEST_WEIGHTS
    # For a large model, tf2onnx 1.17 calls a function that NumPy 2 has dropped.
    with mock.patch.dict(vars(np), product=np.prod) if is_large else contextlib.nullcontext():
        model: onnx.ModelProto
        model, storage = tf2onnx.convert.from_function(
            function, signature, opset=tf2onnx_model.OPSET, large_model=is_large
        )
    for graph in onnx_model.graphs_of(model.graph):
        for tensor in graph.initializer:
            if tensor.external_data:
                tensor.raw_data = storage.name_to_tensor_data[tensor.external_data[0].value]
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
    return model


def _signature(signatures: Mapping[str, Any]) -> Any:
    names = [name for name in signatures if not name.startswith("_")]
    if "serving_default" in names:
        return signatures["serving_default"]
    if len(names) == 1:
        return signatures[names[0]]
    raise InvalidArgument(
        f"the SavedModel has no signature 'serving_default'. It has {quoted(names)}. Load it with "
        "tf.saved_model.load, and give `ingot.compile` one of its signatures or functions"
    )


def _of_concrete(function: Any, example: object, owner: object) -> Source:
    """`owner` has the function's variables, which the function does not keep alive."""
    structure = function.structured_input_signature
    leaves = tf.nest.flatten(structure)
    specs = [leaf for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
    names = distinct([spec.name or f"input_{i}" for i, spec in enumerate(specs)])

    def call(tensors: dict[str, Any], _owner: object = owner) -> Any:
        values = iter(tensors.values())
        filled = [next(values) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
        args, kwargs = tf.nest.pack_sequence_as(structure, filled)
        return function(*args, **kwargs)

    return Function(call, declared_inputs(dict(zip(names, specs, strict=True)), example))


def _operators(definition: Any) -> Iterator[str]:
    for nodes in (definition.node, *(each.node_def for each in definition.library.function)):
        for node in nodes:
            # tf.print is harmless unless it names a file.
            if node.op != "PrintV2" or node.attr["output_stream"].s.startswith(b"file:"):
                yield node.op


def _operators_but_saver(meta_graph: Any) -> Iterator[str]:
    """Leaves out those that write a checkpoint, unless loading or a call can reach them."""
    definition = meta_graph.graph_def
    yield from (op for op in _operators(definition) if op not in screening.CHECKPOINT_WRITERS)

    nodes = {node.name: node for node in definition.node}
    functions = {each.signature.name: each.node_def for each in definition.library.function}
    tensors = [meta_graph.saver_def.restore_op_name]
    for signature in meta_graph.signature_def.values():
        tensors += [info.name for info in (*signature.inputs.values(), *signature.outputs.values())]
    for collection in meta_graph.collection_def.values():
        tensors += collection.node_list.value
    called = list(meta_graph.object_graph_def.concrete_functions)
    while tensors or called:
        if called:
            reached = functions.pop(called.pop(), ())
        elif (node := nodes.pop(_node_of(tensors.pop()), None)) is not None:
            reached = [node]
            tensors += node.input
        else:
            continue
        for node in reached:
            if node.op in screening.CHECKPOINT_WRITERS:
                yield node.op
            # An operator may itself be a function's name.
            called.append(node.op)
            for value in node.attr.values():
                called += [each.name for each in (value.func, *value.list.func)]


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]
