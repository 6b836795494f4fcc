"""Runs the package's native programs, and makes tiny models to give them."""

import subprocess
from pathlib import Path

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
