"""Small models after ONNX Runtime's quantiser, judged by their distance from the float original."""

import json

import miniatures
import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import ingot
from programs import INGOT, call


def inputs_for(name, seed, batch=16):
    random = np.random.default_rng(seed)
    if name == "bert":
        ids = random.integers(0, miniatures.VOCABULARY, (batch, 12))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
    if name == "mlp":
        return {"features": random.normal(size=(batch, 64)).astype(np.float32)}
    return {"pixel_values": random.normal(size=(batch, 3, 45, 45)).astype(np.float32)}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name):
        self._batches = (inputs_for(name, seed) for seed in (1, 2))

    def get_next(self):
        return next(self._batches, None)


def quantize(name, form, path):
    model = getattr(miniatures, name)()
    if form == "dynamic":
        quantization.quantize_dynamic(model, path)
    elif form == "4 bits":
        model = onnx.version_converter.convert_version(model, 21)  # The first with INT4.
        kinds = ("MatMul", "Gather")
        quantizer = MatMulNBitsQuantizer(model, block_size=16, op_types_to_quantize=kinds)
        quantizer.process()
        onnx.save(quantizer.model.model, path)
    else:
        quantization.quantize_static(
            model,
            path,
            Calibration(name),
            quant_format=quantization.QuantFormat[form],
            per_channel=name != "bert",
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["MatMul", "Softmax"] if name == "bert" else None,
        )


def run_onnxruntime(source, inputs, optimized=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    return onnxruntime.InferenceSession(source, options).run(None, inputs)[0]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("mlp", "QOperator"),
        ("resnet", "dynamic"),
        ("resnet", "QDQ"),
        ("mobilenet", "QOperator"),
        ("bert", "dynamic"),
        ("bert", "QDQ"),
        ("bert", "4 bits"),
    ],
)
def test_the_error_is_within_that_of_onnxruntime(name, form, tmp_path):
    path, optimized = tmp_path / "quantized.onnx", tmp_path / "optimized.onnx"
    quantize(name, form, path)
    inputs = inputs_for(name, 0)
    exact = run_onnxruntime(getattr(miniatures, name)().SerializeToString(), inputs)
    theirs = np.linalg.norm(run_onnxruntime(path, inputs, optimized) - exact)
    assert theirs > 1e-4 * np.linalg.norm(exact), "nothing was quantised"

    # What its optimiser makes of a quantised model is published too.
    for source in [path, optimized] if name == "bert" or form == "QDQ" else [path]:
        executable = ingot.compile(source, cache=False)
        [ours] = executable.run(inputs).values()
        assert np.linalg.norm(ours - exact) <= 1.25 * theirs, source.name
        executable.save(tmp_path / "m.ingot")
        description = json.loads(call(INGOT, "inspect", tmp_path / "m.ingot", "--json").stdout)
        assert description["rows_independent"] == (form != "dynamic"), source.name
        if form != "dynamic":
            [alone] = executable.run({key: x[3:4] for key, x in inputs.items()}).values()
            np.testing.assert_array_equal(alone, ours[3:4])
