"""Fourier transforms, windows and determinants."""

import numpy as np
import onnxruntime
import pytest
from batching import batches
from onnx_cases import assert_matches_onnxruntime, assert_same, compile_model, parse, refused

RANDOM = np.random.default_rng(0)


def as_pairs(spectrum):
    return np.stack([spectrum.real, spectrum.imag], axis=-1)


def assert_accurate(actual, expected):
    """To a few roundings of the largest element."""
    bound = 8 * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=0)
    assert_same(actual, expected.astype(actual.dtype), rtol=0, atol=bound)


def transforms(length, dtype="float"):
    return compile_model(
        parse(f"""({dtype}[n, {length}, 2] z, {dtype}[n, {length}, 1] x) => (back, half) {{
            back = DFT <inverse = 1> (z)
            half = DFT <onesided = 1> (x)
        }}""")
    )


def check_transforms(executable, rows, length, dtype=np.float32):
    z = RANDOM.normal(size=(rows, length, 2)).astype(dtype)
    outputs = executable.run({"z": z, "x": z[..., :1]})
    wide = z.astype(np.float64)
    assert_accurate(outputs["back"], as_pairs(np.fft.ifft(wide[..., 0] + 1j * wide[..., 1])))
    assert_accurate(outputs["half"], as_pairs(np.fft.rfft(wide[..., 0])))
    assert not outputs["half"][:, 0, 1].any()


# One product, two stages, a large radix, three stages, and a prime that needs a convolution.
@pytest.mark.parametrize("length", [1, 63, 400, 2 * 101, 4096, 257])
def test_dft_of_a_fixed_length(length):
    executable = transforms(length)
    assert batches(executable)
    for rows in [0, 3]:
        check_transforms(executable, rows, length)


def test_dft_of_a_free_length():
    executable = transforms("t")
    assert batches(executable)
    for length in [1, 2, 7, 32, 500, 10007]:
        check_transforms(executable, 2, length)
    with refused("invalid_argument", "the signal's length must be positive, but is 0"):
        check_transforms(executable, 2, 0)


@pytest.mark.parametrize(("name", "dtype"), [("double", np.float64), ("float16", np.float16)])
def test_dft_in_other_dtypes(name, dtype):
    check_transforms(transforms(96, name), 2, 96, dtype)


@pytest.mark.parametrize("length", [4, 9, 130])
def test_dft_pads_or_cuts_an_outer_axis(length):
    model = parse(
        f"""(float[t, 3, 2] z) => (full, real) <int64 length = {{{length}}}> {{
            full = DFT <axis = 0> (z, length)
            real = DFT <axis = -3, inverse = 1, onesided = 1> (z, length)
        }}""",
        opset=17,
    )
    z = RANDOM.normal(size=(6, 3, 2)).astype(np.float32)
    outputs = compile_model(model).run({"z": z})
    signal = z[..., 0].astype(np.float64) + 1j * z[..., 1]
    assert_accurate(outputs["full"], as_pairs(np.fft.fft(signal, length, axis=0)))
    assert_accurate(outputs["real"], np.fft.irfft(signal, length, axis=0)[..., None])


def test_a_mel_spectrogram():
    model = parse("""(float[n, t, 1] x) => (float[n, ?, 201, 2] spectrum, float[n, ?, 20] mel)
        <int64 size = {400}, int64 step = {160}, int64 bands = {20}, int64 rate = {16000},
         float low = {20}, float high = {7600}, int64[1] last = {-1}> {
        window = HannWindow (size)
        spectrum = STFT (x, step, window, size)
        magnitude = ReduceL2 <keepdims = 0> (spectrum, last)
        weights = MelWeightMatrix (bands, size, rate, low, high)
        mel = MatMul (magnitude, weights)
    }""")
    executable = compile_model(model)
    assert batches(executable)
    x = RANDOM.normal(size=(2, 1000, 1)).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 400, axis=1)[:, ::160]
    expected = np.fft.rfft(frames * np.hanning(401)[:-1])
    outputs = executable.run({"x": x})
    assert_accurate(outputs["spectrum"], as_pairs(expected))
    # ONNX Runtime's transform of this length is the less accurate.
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert_same(outputs["mel"], session.run(["mel"], {"x": x})[0], rtol=1e-3)
    with refused("invalid_argument", "a frame of 400 samples is longer than the signal"):
        executable.run({"x": x[:, :399]})


def test_windows_of_a_free_size():
    model = parse("""(int32 size) => (float[?] a, double[?] b, float[?] c) {
        a = HannWindow <periodic = 0> (size)
        b = HammingWindow <output_datatype = 11> (size)
        c = BlackmanWindow (size)
    }""")
    assert_matches_onnxruntime(model, *({"size": size} for size in [0, 2, 301]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2, 4, 3] x) => (y) { y = DFT (x) }", "last axis must have size 1 or 2"),
        ("(float[2, 4, 1] x) => (y) <int64 a = {2}> { y = DFT (x, , a) }", "axis 2 holds the real"),
        ("(float[2, 4, 1] x) => (y) <int64 s = {0}> { y = STFT (x, s) }", "must be positive"),
        ("(float[2, 3] x) => (y) { y = Det (x) }", "expected the shape [3, 3]"),
    ],
)
def test_wrong_operands_are_refused(text, message):
    with refused("invalid_argument", message):
        compile_model(parse(text))


@pytest.mark.parametrize(("extent", "sizes"), [("3", [3]), ("6", [6]), ("k", [0, 1, 2, 17])])
def test_det(extent, sizes):
    executable = compile_model(parse(f"(float[n, {extent}, {extent}] x) => (y) {{ y = Det (x) }}"))
    for size in sizes:
        x = RANDOM.normal(size=(5, size, size)).astype(np.float32)
        x[0] = np.eye(size)[::-1]  # Needs pivoting.
        x[1, :, :1] = 0
        x[2, -1:, -1:] = np.nan
        with np.errstate(invalid="ignore"):
            expected = np.linalg.det(x.astype(np.float64)).astype(np.float32)
        assert_same(executable.run({"x": x})["y"], expected, rtol=1e-6, atol=0)
