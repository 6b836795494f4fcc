"""Runs the package's native programs, and makes tiny models and inputs to give them."""

import subprocess
from pathlib import Path

import numpy as np
import onnx

import ingot

PACKAGE = Path(ingot.__file__).parent
INGOT = PACKAGE / "bin" / "ingot"
INGOT_RUN = PACKAGE / "bin" / "ingot-run"
CHECKOUT = Path(__file__).parent.parent


def call(*arguments, status=0, **keywords):
    """Asserts the exit status."""
    result = subprocess.run(
        [str(argument) for argument in arguments],
        capture_output=True,
        text=True,
        timeout=300,
        **keywords,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def parse_model(graph, opset=18):
    """From ONNX's text syntax, less the header and the graph's name."""
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> model {graph}')


def save_model(path, graph):
    onnx.save(parse_model(graph), path)
    return path


def random_inputs(model, sizes):
    random = np.random.default_rng(0)
    inputs = {}
    for entry in model.graph.input:
        declared = entry.type.tensor_type
        shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in declared.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        if dtype.kind == "f":
            values = random.normal(size=shape)
        else:
            low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
            values = random.integers(low, high, size=shape)
        inputs[entry.name] = np.asarray(values).astype(dtype)
    return inputs
