"""ONNX Runtime and OpenVINO, in each of the settings that may be their fastest."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import onnx
import onnxruntime
import openvino

from benchmarks import report
from environments import HOME
from models import reference, zoo
from models.reference import Arrays

ONNX_RUNTIME, OPENVINO = "ONNX Runtime", "OpenVINO"

# As ONNX Runtime's offline optimiser calls them.
_TRANSFORMER_TYPES = {
    "minilm": "bert",
    "minilm-int8": "bert",
    "bert-base": "bert",
    "vit-base": "vit",
    "whisper-tiny-encoder": "bart",
    "distilgpt2": "gpt2",
}


@dataclass(frozen=True)
class Runner:
    """An engine with a model and its inputs."""

    call: Callable[[], object]
    """What is timed: NumPy arrays in and out, in the engine's cheapest way."""
    outputs: Callable[[], Arrays]


def on_onnx_runtime(model: Path, inputs: Arrays, threads: int, *, fixed: bool) -> Runner:
    options = reference.options(threads)
    # By default, pairs of 8-bit products saturate at 16 bits on processors without VNNI.
    if "avx512_vnni" not in report.vector_extensions():
        options.add_session_config_entry("session.x64quantprecision", "1")
    if fixed:
        for name, size in _free_dimensions(model, inputs).items():
            options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Runner(partial(session.run, names, inputs), partial(reference.run, session, inputs))


def on_openvino(model: Path, inputs: Arrays, threads: int, *, fixed: bool) -> Runner:
    core = openvino.Core()
    network = core.read_model(model)
    if fixed:
        network.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    compiled = core.compile_model(network, "CPU", settings)
    request = compiled.create_infer_request()
    call = partial(request.infer, inputs, share_inputs=True, share_outputs=True)
    return Runner(call, lambda: {n: x.copy() for port, x in call().items() for n in port.names})


ENGINES = {ONNX_RUNTIME: on_onnx_runtime, OPENVINO: on_openvino}


def settings(peer: str, model: str, inputs: Arrays, threads: int) -> dict[str, Runner]:
    """By a description of each. There are none if the peer lacks the model's operators."""
    if peer == OPENVINO and model in zoo.TREES:
        return {}
    files = onnx_runtime_files(model) if peer == ONNX_RUNTIME else {"": zoo.path(model)}
    return {
        f"{shapes}{note}": ENGINES[peer](file, inputs, threads, fixed=shapes == "fixed")
        for note, file in files.items()
        for shapes in ("free", "fixed")
    }


def onnx_runtime_files(model: str) -> dict[str, Path]:
    if model in zoo.TREES:
        return {"": _rewritten(model, _drop_zip_map)}
    files = {"": zoo.path(model)}
    if model in _TRANSFORMER_TYPES:
        files[", offline"] = _rewritten(model, _optimize_offline)
    return files


def _free_dimensions(model: Path, inputs: Arrays) -> dict[str, int]:
    return {
        axis: size
        for name, axes in _axis_names(model).items()
        for axis, size in zip(axes, inputs[name].shape, strict=True)
        if axis
    }


@cache
def _axis_names(model: Path) -> dict[str, list[str]]:
    return {
        spec.name: [axis.dim_param for axis in spec.type.tensor_type.shape.dim]
        for spec in onnx.load(model).graph.input
    }


def _rewritten(model: str, rewrite: Callable[[str], onnx.ModelProto]) -> Path:
    file = HOME / "models" / f"for-onnxruntime-{onnxruntime.__version__}" / f"{model}.onnx"
    if not file.exists() or file.stat().st_mtime < zoo.path(model).stat().st_mtime:
        file.parent.mkdir(exist_ok=True)
        staged = file.with_suffix(".partial")
        staged.write_bytes(rewrite(model).SerializeToString())
        staged.rename(file)
    return file


def _optimize_offline(model: str) -> onnx.ModelProto:
    from onnxruntime.transformers import optimizer

    with tempfile.TemporaryDirectory() as folder:
        # The optimiser's own first step, which it would import PyTorch for.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = f"{folder}/folded.onnx"
        onnxruntime.InferenceSession(
            zoo.path(model),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["ConstantSharing"],
        )
        logging.disable(logging.WARNING)  # It names every pattern that it did not find.
        try:
            return optimizer.optimize_model(folded, _TRANSFORMER_TYPES[model], opt_level=0).model
        finally:
            logging.disable(logging.NOTSET)


def _drop_zip_map(model: str) -> onnx.ModelProto:
    """Ingot returns the scores as an array, so the peer should not have to build dictionaries."""
    proto = onnx.load(zoo.path(model))
    for node in proto.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
            (output,) = (each for each in proto.graph.output if each.name == node.output[0])
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None))
    return proto
