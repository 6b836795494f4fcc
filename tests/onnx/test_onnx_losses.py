"""Losses and LogCumSumExp, where ONNX's node cases stop: free sizes and bad targets."""

import numpy as np
import pytest
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, parse, refused


def cross_entropy(attributes):
    return parse(
        "(float[n, 4, m] x, int64[n, m] t, float[4] w) => (float[] y, float[] p)"
        f"{{ y, p = SoftmaxCrossEntropyLoss<{attributes}>(x, t, w) }}"
    )


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_with_an_ignored_class(reduction):
    model = cross_entropy(f'reduction = "{reduction}", ignore_index = -100')
    weights = {"w": [0.5, 1, 2, 3]}
    assert_matches_onnxruntime(
        model,
        {"n": 1, "m": 2, "t": [[3, -100]]} | weights,
        {"n": 3, "m": 1, "t": [[0], [-100], [2]]} | weights,
    )


@pytest.mark.parametrize("target", [4, -1])
def test_a_target_that_is_no_class_fails_the_call(target):
    executable = compile_model(cross_entropy('reduction = "sum"'))
    inputs = {"x": np.ones((1, 4, 1), np.float32), "t": [[target]], "w": np.ones(4, np.float32)}
    with refused("invalid_argument", "SoftmaxCrossEntropyLoss"):
        executable.run(inputs)


def test_log_cumulative_sum_exp_over_a_wide_range():
    text = "(float[a, n] x) => (float[a, n] y) { y = LogCumSumExp<axis = 1>(x) }"
    executable = compile_model(parse(text, opset=29))
    for length in (0, 1, 2, 37, 1024):
        x = np.random.default_rng(length).normal(0, 300, (3, length)).astype(np.float32)
        assert_same(executable.run({"x": x})["y"], np.logaddexp.accumulate(x, axis=1))
