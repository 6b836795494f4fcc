"""What the tests of the wheel, the archives and the installs from source share."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx

from models import miniatures, reference
from programs import CHECKOUT, call, save_model
from triton_clients import write_model

INPUTS = {"features": np.random.default_rng(0).standard_normal((3, 64), np.float32)}
SQUARE = "(float[2] x) => (float[2] y) { y = Mul(x, x) }"
NEGATE_CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: 2 }
output { name: "y" data_type: TYPE_FP32 dims: 2 }
"""
NEGATE = """
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        values = (pb.get_input_tensor_by_name(each, "x").as_numpy() for each in requests)
        return [pb.InferenceResponse([pb.Tensor("y", -x)]) for x in values]
"""


def development_setting(name):
    """A build that has the same ones finds every object in ccache."""
    cache = (CHECKOUT / "build/dev/CMakeCache.txt").read_text()
    return re.search(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[1]


def package(part, folder):
    """The files that scripts/package makes."""
    variables = os.environ | {"INGOT_WERROR": development_setting("INGOT_WERROR")}
    command = [CHECKOUT / "scripts/package", part, "-o", folder]
    printed = subprocess.check_output(command, env=variables, text=True)
    return [Path(line) for line in printed.splitlines()]


def save_examples(folder):
    onnx.save(miniatures.mlp(), folder / "mlp.onnx")
    np.save(folder / "features.npy", INPUTS["features"])
    (write_model(folder / "models", "negate", NEGATE_CONFIG) / "1/model.py").write_text(NEGATE)


def assert_right(probabilities, folder):
    expected = reference.run(reference.session(folder / "mlp.onnx", threads=1), INPUTS)
    reference.assert_matches({"probabilities": probabilities}, expected)


def assert_serves_the_examples(server, protocol, folder):
    with protocol.connect(server) as client:
        assert_right(
            client.infer("mlp", protocol.inputs(**INPUTS)).as_numpy("probabilities"), folder
        )
        negated = client.infer("negate", protocol.inputs(x=np.float32([1, 2])))
        assert negated.as_numpy("y").tolist() == [-1, -2]


def build_outside_project(prefix, folder, *flags):
    source = Path(__file__).parent / "outside"
    call("cmake", "-GNinja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *flags)
    call("cmake", "--build", folder)


def assert_outside_project_works(prefix, folder):
    build_outside_project(prefix, folder)
    save_model(folder / "model.onnx", SQUARE)
    call("./compile", cwd=folder)
    assert call("./run", "model.ingot", cwd=folder).stdout == "1 4\n"
    assert call("./serve", cwd=folder).stdout == "1 4\n"
