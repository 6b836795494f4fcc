"""A small weight's gradient over a large batch is summed in parts, which threads can share."""

import numpy as np
import pytest

import ingot


def gradient_of(operator, x, shape, threads, **attributes):
    """The weight, and the gradient of the mean of the squares of the operator's result."""
    start = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    b = ingot.Builder()
    operands = b.input("x", np.float32, x.shape), b.weight("w", start)
    b.mse_loss(b.op(operator, *operands, **attributes), name="loss")
    session = ingot.TrainingSession(
        b.model(), ingot.DataFlow(1, []), loss="loss", optimizer=ingot.SGD(1), threads=threads
    )
    session.run(ingot.StepIO({"x": x}, {}))
    return start, start - session.read_weights()["w"]


@pytest.mark.parametrize("rows", [2048, 1280, 2053], ids=["8 parts", "5 parts", "indivisible"])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_linear_layer(rows, transposed):
    x = np.random.default_rng(0).normal(size=(rows, 9)).astype(np.float32)
    w, found = gradient_of("Gemm", x, (5, 9) if transposed else (9, 5), 2, transB=transposed)
    w, found = (w.T, found.T) if transposed else (w, found)
    y = x.astype(np.float64) @ w
    np.testing.assert_allclose(found, x.T @ y * 2 / y.size, atol=1e-5)


@pytest.mark.parametrize("channels", [2, 7])
def test_a_grouped_convolution_on_any_number_of_threads(channels):
    x = np.random.default_rng(0).normal(size=(4, 2 * channels, 514)).astype(np.float32)
    w, found = gradient_of("Conv", x, (6, channels, 3), 2, group=2)
    patches = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), 3, axis=2)
    patches = patches.reshape(4, 2, channels, 512, 3)
    y = np.einsum("ngcpt,gfct->ngfp", patches, w.reshape(2, 3, channels, 3))
    expected = np.einsum("ngcpt,ngfp->gfct", patches, y * 2 / y.size)
    np.testing.assert_allclose(found, expected.reshape(w.shape), atol=1e-5)
    np.testing.assert_array_equal(gradient_of("Conv", x, w.shape, 1, group=2)[1], found)
