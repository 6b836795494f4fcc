"""Tiny model.py files, for the tests of how the server hosts them."""

import textwrap

import numpy as np

from triton_clients import write_model

X_TO_Y = """
input { name: "x" data_type: TYPE_INT32 dims: 1 }
output { name: "y" data_type: TYPE_INT32 dims: 1 }
"""
_PRELUDE = """
import os, pathlib, time
import numpy as np
import triton_python_backend_utils as pb_utils

HERE = pathlib.Path(__file__).parent

def x(request, name="x"):
    return pb_utils.get_input_tensor_by_name(request, name).as_numpy()

def answer(**outputs):
    tensors = [pb_utils.Tensor(name, np.array(v, np.int32)) for name, v in outputs.items()]
    return pb_utils.InferenceResponse(tensors)

class TritonPythonModel:
"""


def source_of(methods):
    return _PRELUDE + textwrap.indent(textwrap.dedent(methods), "    ")


def python_model(repository, name, config, methods, file="model.py"):
    """Writes version 1, and returns its file."""
    path = write_model(repository, name, config) / "1" / file
    path.write_text(source_of(methods))
    return path


def x_of(protocol, value):
    return protocol.inputs(x=np.array([value], np.int32))
