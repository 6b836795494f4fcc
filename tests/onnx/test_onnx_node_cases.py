"""The node cases of the `onnx` package, for every operator that Ingot has."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.backend.test.loader import load_model_tests
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, documented_operators

import ingot

SHARDS = 12
TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
}

# The cases that must be refused, and what the error must say.
REFUSALS = {
    r"test_batchnorm_.*_training_mode": "training mode is not supported",
    r"test_training_dropout(_default)?(_mask)?": "training mode is not supported",
    r"test_maxpool_with_argmax_.*": "the output of indices is not supported",
    r"test_scatter.*_mean_integer": "the mean of integers is not supported",
    r"test_affine_grid_3d_align_corners_expanded": "must agree in dtype and rank",
    r"test_not_.d": "uses opset 1 of ai.onnx",
    r"test_resize_.*(linear|cubic).*_antialias.*": "antialiasing is not supported",
}

# Cases that ask for more digits than the operators in them give, and the absolute error allowed.
TOLERANCES = {
    # log(1 + tiny) is computed as written, so it is exact only to a rounding of the 1.
    r"test_logsoftmax_small_log_probability_float16_.*_expanded.*": 2**-10,
    r"test_logsoftmax_small_log_probability_float32_.*": 2**-23,
    r"test_logsoftmax_small_log_probability_float64_.*": 2**-52,
    # 1 + erf(x) cancels for a negative x, which shows the last bits of erf.
    r"test_geglu.*_expanded": 2**-20,
    # A long chain of float16 operators, whose roundings add up.
    r"test_attention_.*fp16.*_expanded": 2**-10,
}

# It counts the part of a window that overhangs the padding. ONNX Runtime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def look_up(table, case, default=None):
    return next((value for name, value in table.items() if re.fullmatch(name, case.name)), default)


def operators_of(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators_of(attribute.g)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        everything = load_model_tests(kind="node")
    ours = documented_operators()
    return [
        case
        for case in sorted(everything, key=lambda case: case.name)
        if set(operators_of(case.model.graph)) <= ours
        and all(
            entry.type.tensor_type.elem_type in TYPES
            for entry in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
    )


def run(model, inputs):
    """Leaves every input to the run, unless one turns out to decide a rank or an axis."""
    try:
        return compile_model(model).run(inputs)
    except ingot.Error as error:
        if "must be known when the model is compiled" not in str(error):
            raise
    others = list(inputs)[1:]
    small = [name for name in others if inputs[name].ndim <= 1]
    constants = {name: inputs[name] for name in small}
    executable = compile_model(model, constants=constants)
    return executable.run({name: inputs[name] for name in inputs if name not in constants})


def check(case):
    if case.name == DISPUTED:
        assert_matches_onnxruntime(case.model)
        return
    refusal = look_up(REFUSALS, case)
    for arrays, expected in case.data_sets:
        names = [entry.name for entry in case.model.graph.input]
        inputs = dict(zip(names, map(as_array, arrays), strict=True))
        if refusal:
            with pytest.raises(ingot.Error, match=refusal) as error:
                run(case.model, inputs)
            assert error.value.code == "unsupported"
            continue
        outputs = run(case.model, inputs)
        for actual, wanted in zip(outputs.values(), map(as_array, expected), strict=True):
            # As in ONNX's own runner, bfloat16 may be off by two of its steps.
            rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
            assert_same(actual, wanted, rtol=rtol, atol=look_up(TOLERANCES, case, case.atol))


def check_all(cases, subtests):
    assert cases
    for case in cases:
        with subtests.test(case.name):
            check(case)


def test_a_case_of_each_operator(cases, subtests):
    by_operator = {}
    for case in cases:
        by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    check_all([group[len(group) // 2] for group in by_operator.values()], subtests)


@pytest.mark.full
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case(cases, shard, subtests):
    check_all(cases[shard::SHARDS], subtests)


def test_each_exception_names_a_case(cases):
    for name in [*REFUSALS, *TOLERANCES, DISPUTED]:
        assert any(re.fullmatch(name, case.name) for case in cases), name
