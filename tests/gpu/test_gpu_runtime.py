"""The runtime's CUDA part, on the simulator: its errors, its memory, its graphs and its threads."""

import ctypes
import gc
import itertools
import logging
import logging.handlers
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from gpu_cases import SIMULATED, TARGET, counters, on_simulator, simulated_environment

import ingot
from programs import INGOT_RUN, call, parse_model

MIB = 1 << 20
WIDTH = 48
MOST_GRAPHS = 64


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def with_weights(graph, **weights):
    model = parse_model(graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def for_gpu(model, device=None, **options):
    return ingot.compile(model, target=TARGET, options=SIMULATED | options, device=device)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


W, B = normal(WIDTH, WIDTH, seed=1) / 8, normal(WIDTH, seed=2)
FILTERS, BIAS = normal(32, 32, 3, 3, seed=3) / 16, normal(32, seed=4)

# With enough kernels to be worth a graph.
LAYERS = with_weights(
    f"""(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        a = Gemm(x, w, b)  c = Relu(a)
        d = Gemm(c, w, b)  e = Tanh(d)
        f = Gemm(e, w, b)  y = Softmax(f)
    }}""",
    w=W,
    b=B,
)
DENSE = with_weights(
    f"(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ a = Gemm(x, w, b)  y = Relu(a) }}", w=W, b=B
)
# The last one's epilogue would join the kernel that puts the channels first again.
CONVOLUTION = with_weights(
    """(float[n, 32, 6, 6] x) => (float[n, 32, 2, 2] y) {
        a = Conv(x, w, b)  c = Relu(a)  y = Conv(c, w, b)
    }""",
    w=FILTERS,
    b=BIAS,
)


def layers(x):
    last = np.exp(np.tanh(dense(x) @ W + B) @ W + B)
    return last / last.sum(axis=1, keepdims=True)


def dense(x):
    return np.maximum(x.astype(np.float64) @ W + B, 0)


def convolution(x):
    def convolve(image):
        windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(2, 3))
        return np.einsum("nchwij,fcij->nfhw", windows, FILTERS) + BIAS[:, None, None]

    return convolve(np.maximum(convolve(x.astype(np.float64)), 0))


# By the counter of the library's calls: a model, its reference and an input's shape.
PRODUCTS = {
    "matmuls": (DENSE, dense, (16, WIDTH)),
    "convolutions": (CONVOLUTION, convolution, (2, 32, 6, 6)),
}
each_library = pytest.mark.parametrize("library", PRODUCTS)


def check_layers(executable, rows, seed=0):
    x = normal(rows, WIDTH, seed=seed)
    assert_close(executable.run({"x": x})["y"], layers(x))


# What is missing from the machine.


def refusal(model, folder, environment, simulated=True):
    """What ingot-run says, which needs nothing but the runtime."""
    executable = ingot.compile(model, target=TARGET, options=SIMULATED if simulated else {})
    executable.save(folder / "m.ingot")
    return call(INGOT_RUN, folder / "m.ingot", env=environment, status=1).stderr


def without(folder, *libraries):
    """Empty files hide even a real installation."""
    for name in libraries:
        (folder / name).touch()
    environment = simulated_environment()
    return environment | {"LD_LIBRARY_PATH": f"{folder}:{environment['LD_LIBRARY_PATH']}"}


def test_no_driver(tmp_path):
    message = refusal(DENSE, tmp_path, without(tmp_path, "libcuda.so.1"))
    assert "NVIDIA's driver cannot be loaded" in message
    assert "Install it" in message


def test_no_device(tmp_path):
    assert "driver finds no GPU" in refusal(DENSE, tmp_path, simulated_environment(gpus=0))


def test_too_old_a_device(tmp_path):
    message = refusal(DENSE, tmp_path, simulated_environment(capability=75))
    assert "is sm_75 and so too old for code that needs sm_90" in message
    assert "--target cuda:sm_75" in message


def test_no_cublaslt(tmp_path):
    environment = without(tmp_path, *(f"libcublasLt.so.{version}" for version in (11, 12, 13)))
    assert "cuBLASLt cannot be loaded" in refusal(DENSE, tmp_path, environment)


def test_no_cudnn(tmp_path):
    environment = without(tmp_path, "libcudnn.so.8", "libcudnn.so.9")
    assert "cuDNN cannot be loaded" in refusal(CONVOLUTION, tmp_path, environment)


def test_code_that_the_driver_refuses(tmp_path):
    message = refusal(LAYERS, tmp_path, simulated_environment(), simulated=False)
    assert "cannot load the kernels onto the GPU: a simulated GPU runs no PTX" in message


@on_simulator(capability=120)
def test_a_newer_device_runs_older_code():
    check_layers(for_gpu(LAYERS), 3)


@on_simulator(gpus=0)
def test_a_neo_target_falls_to_the_cpu_with_a_warning(tmp_path):
    arch = "arm64" if platform.machine() == "aarch64" else "x86_64"
    neo = f"os=linux,arch={arch},accelerator=NVIDIA,gpu-code=sm_72"
    ingot.compile(LAYERS, target=neo).save(tmp_path / "m.ingot")
    logged = logging.handlers.BufferingHandler(capacity=100)
    logging.getLogger("ingot").addHandler(logged)
    executable = ingot.load(tmp_path / "m.ingot")
    assert executable.device == "cpu"
    check_layers(executable, 3)
    (warning,) = logged.buffer
    assert warning.levelno == logging.WARNING
    assert "runs on the CPU" in warning.getMessage()
    assert "finds no GPU" in warning.getMessage()
    with pytest.raises(ingot.Error, match="finds no GPU"):
        ingot.load(tmp_path / "m.ingot", device="cuda")


@on_simulator
def test_each_library_is_opened_only_when_an_executable_needs_it():
    def opened():
        maps = Path("/proc/self/maps").read_text()
        return [name for name in ("libcuda.so", "libcublasLt.so", "libcudnn.so") if name in maps]

    check_layers(ingot.compile(LAYERS), 3)
    assert opened() == []
    negate = for_gpu(parse_model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    assert negate.run({"x": np.ones(1, np.float32)})["y"] == -1
    assert opened() == ["libcuda.so"]
    check_layers(for_gpu(LAYERS), 3)
    assert opened() == ["libcuda.so", "libcublasLt.so"]


@on_simulator
def test_use_after_fork_is_refused():
    executable = for_gpu(LAYERS)
    check_layers(executable, 3)
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            try:
                check_layers(executable, 3)
            except ingot.Error as error:
                os.write(writer, str(error).encode())
            del executable
            gc.collect()
        finally:
            os._exit(0)
    os.close(writer)
    assert "a GPU cannot be used after fork" in os.read(reader, 4096).decode()
    assert os.waitpid(child, 0)[1] == 0
    check_layers(executable, 3)


# Memory.


def assert_nothing_is_left():
    gc.collect()
    now = counters()
    left = {name: getattr(now, name) for name, _ in now._fields_ if name.startswith("live_")}
    assert not any(left.values()), left


@on_simulator(memory_bytes=MIB)
def test_weights_that_do_not_fit(tmp_path):
    graph = "(float[n, 1024] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    for_gpu(with_weights(graph, w=normal(1024, 512))).save(tmp_path / "m.ingot")
    with pytest.raises(ingot.Error, match=r"GPU 0 is out of memory for \d+ more bytes"):
        ingot.load(tmp_path / "m.ingot")
    assert_nothing_is_left()
    check_layers(for_gpu(LAYERS), 3)


@on_simulator(memory_bytes=MIB // 4)
def test_no_memory_for_cudnn_itself():
    with pytest.raises(ingot.Error, match="cuDNN cannot start: the GPU is out of memory"):
        for_gpu(CONVOLUTION).run({"x": normal(1, 32, 6, 6)})


# The input alone is too much, or only the input with the arena or the output.
@pytest.mark.parametrize("input_bytes", [5 * MIB, 3 * MIB, 5 * MIB // 4])
@on_simulator(memory_bytes=4 * MIB)
def test_a_call_that_runs_out_of_memory_does_no_harm(input_bytes):
    executable = for_gpu(LAYERS)
    for _ in range(2):
        for seed in range(4):
            check_layers(executable, 3, seed)
        with pytest.raises(ingot.Error, match="GPU 0 is out of memory"):
            check_layers(executable, input_bytes // (4 * WIDTH))
    check_layers(executable, 1000)
    del executable
    assert_nothing_is_left()


@on_simulator
def test_a_warm_call_moves_only_its_tensors_and_allocates_nothing():
    executable = for_gpu(LAYERS)
    rows, calls = 5, 6
    for seed in range(calls):
        check_layers(executable, rows, seed)
    warm = counters()
    tensors = calls * rows * WIDTH * 4
    assert warm.bytes_to_gpu == executable.report()["gpu"]["weight_bytes"] + tensors
    for seed in range(calls):
        check_layers(executable, rows, seed)
    later = counters()
    assert later.bytes_to_gpu - warm.bytes_to_gpu == tensors
    assert later.bytes_from_gpu - warm.bytes_from_gpu == tensors
    assert later.allocations == warm.allocations


@on_simulator
def test_nothing_is_left_after_close():
    for model, reference, shape in [*PRODUCTS.values(), (LAYERS, layers, (4, WIDTH))]:
        executable = for_gpu(model)
        for seed in range(4):
            x = normal(*shape, seed=seed)
            assert_close(executable.run({"x": x})["y"], reference(x))
        assert counters().live_handles > 0
        del executable
        assert_nothing_is_left()


@on_simulator
def test_tensors_that_take_several_transfers():
    executable = for_gpu(parse_model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    for count in (9 * MIB // 4 + 3, 0, 7):
        x = np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(executable.run({"x": x})["y"], -x)


@on_simulator
def test_sizes_that_depend_on_data_are_never_replayed():
    graph = """(float[n] x) => (float[m] y) <float zero = {0}> {
        t = Tanh(x)  s = Softmax(t)  keep = Greater(x, zero)
        kept = Compress(s, keep)  y = Exp(kept)
    }"""
    executable = for_gpu(parse_model(graph))
    for seed in range(6):
        x = normal(40, seed=seed)
        weights = np.exp(np.tanh(x))
        assert_close(executable.run({"x": x})["y"], np.exp(weights / weights.sum())[x > 0])
    assert counters().graph_launches == 0


# Graphs.


@on_simulator
def test_a_repeated_shape_is_replayed():
    executable = for_gpu(LAYERS)
    check_layers(executable, 7)
    assert counters().graph_launches == 0
    check_layers(executable, 7)
    warm = counters()
    for seed in range(1, 6):
        check_layers(executable, 7, seed)
    later = counters()
    assert later.graph_launches - warm.graph_launches == 5
    assert (later.kernel_launches, later.matmuls) == (warm.kernel_launches, warm.matmuls)
    assert later.live_graph_instances == 1


@on_simulator
def test_graphs_are_kept_for_the_most_recent_shapes():
    executable = for_gpu(LAYERS)
    # The largest first, so that no buffer grows.
    for rows in range(MOST_GRAPHS + 20, 0, -1):
        for seed in range(3):
            check_layers(executable, rows, seed)
    full = counters()
    assert full.live_graph_instances == MOST_GRAPHS
    for rows in range(1, MOST_GRAPHS + 1):
        check_layers(executable, rows)
    assert counters().graph_launches == full.graph_launches + MOST_GRAPHS
    assert counters().matmuls == full.matmuls


@on_simulator
def test_a_graph_does_not_outlive_the_buffers_that_it_uses():
    executable = for_gpu(LAYERS)
    for step, rows in enumerate([2, 2, 2, 50, 2, 2, 50, 50, 2, 900, 50, 2, 900, 900, 2, 50, 900]):
        check_layers(executable, rows, seed=step)
        # Takes over whatever block has just been given up.
        other = ingot.to_device(np.zeros((2, WIDTH), np.float32), "cuda")
        check_layers(executable, 2, seed=step)
        assert not other.to("cpu").numpy().any()
    assert counters().graph_launches > 10


@on_simulator
def test_a_replayed_kernel_can_fail_the_call():
    graph = f"""(int64[n] i) => (float[n, {WIDTH}] y) {{
        x = Gather(w, i)
        a = Gemm(x, w, b)  c = Relu(a)  d = Gemm(c, w, b)  e = Tanh(d)  f = Gemm(e, w, b)
        y = Softmax(f)
    }}"""
    executable = for_gpu(with_weights(graph, w=W, b=B))
    for good in ([0, 1], [5, 2], [7, 7], [-1, 3]):
        assert_close(executable.run({"i": np.array(good)})["y"], layers(W[good]))
        with pytest.raises(ingot.InvalidArgument, match="4321"):
            executable.run({"i": np.array([1, 4321])})
    assert counters().graph_launches >= 6


@on_simulator
def test_a_call_survives_a_capture_that_another_library_spoils():
    executable = for_gpu(LAYERS)
    for moment in range(len(executable.report()["kernels"])):
        ctypes.CDLL("libcuda.so.1").simulator_spoil_next_capture(moment)
        earlier = counters().graph_launches
        for seed in range(2):
            check_layers(executable, 1 + moment, seed)
        assert counters().graph_launches == earlier
        for seed in range(2):
            check_layers(executable, 1 + moment, seed)
        assert counters().graph_launches > earlier


# Threads and devices.


@on_simulator
def test_concurrent_calls_share_the_weights():
    executable = for_gpu(LAYERS)
    rows = [1 + seed % 3 for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_layers, [executable] * len(rows), rows, range(len(rows))))
    weights = executable.report()["gpu"]["weight_bytes"]
    assert counters().bytes_to_gpu == weights + sum(rows) * WIDTH * 4
    assert counters().graph_launches > len(rows) // 2
    del executable
    assert_nothing_is_left()


@on_simulator(gpus=2)
def test_a_second_gpu():
    first, second = for_gpu(LAYERS), for_gpu(LAYERS, device="cuda:1")
    assert (first.device, second.device) == ("cuda:0", "cuda:1")
    for seed in range(4):
        x = normal(3, WIDTH, seed=seed)
        middle = first.run({"x": ingot.to_device(x, "cuda:0")})["y"]
        y = second.run({"x": middle.to("cuda:1")})["y"]
        assert y.device == "cuda:1"
        assert_close(y.to("cpu").numpy(), layers(layers(x)))
    with pytest.raises(ingot.Error, match="its device is GPU 0, but the executable runs on GPU 1"):
        second.run({"x": middle})
    with pytest.raises(ingot.Error, match="there is no GPU 2: this machine has 2"):
        for_gpu(LAYERS, device="cuda:2")


# The libraries.


# cuDNN derives the result's extent, so the runtime trims the image or the padding to suit. The
# stand-in fuses no epilogue into a dilated convolution.
@pytest.mark.parametrize(
    "window",
    [
        "strides = [2, 3], pads = [0, 2, 1, 0]",
        "strides = [4, 1], pads = [1, 0, 1, 4], dilations = [1, 2]",
        'strides = [2, 3], auto_pad = "SAME_LOWER"',
    ],
)
@on_simulator
def test_windows_of_every_fit(window):
    graph = f"""(float[1, 32, h, w] x) => (float[1, 32, p, q] y) {{
        a = Conv <{window}> (x, f, b)  c = Relu(a)
        d = Conv <pads = [1, 1, 1, 1]> (c, f, b)  e = Add(d, c)  g = Relu(e)
        y = Conv <pads = [1, 1, 1, 1]> (g, f)
    }}"""
    model = with_weights(graph, f=FILTERS, b=BIAS)
    on_gpu, on_cpu = for_gpu(model), ingot.compile(model)
    sizes = list(itertools.product(range(3, 8), repeat=2))
    for size in sizes:
        inputs = {"x": normal(1, 32, *size)}
        assert_close(on_gpu.run(inputs)["y"], on_cpu.run(inputs)["y"])
    assert counters().convolutions >= 3 * len(sizes)


@on_simulator
def test_an_error_gives_cudnns_reason_for_refusing_every_plan():
    model, _, shape = PRODUCTS["convolutions"]
    executable = for_gpu(model)
    ctypes.CDLL("libcudnn.so.9").simulator_refuse_plans()
    with pytest.raises(ingot.Error, match=r"no exact engine .* CUDNN_STATUS_NOT_SUPPORTED"):
        executable.run({"x": normal(*shape)})


def check_nan(library):
    """Returns how many kernels a call launches."""
    model, reference, shape = PRODUCTS[library]
    x = normal(*shape)
    x.flat[0] = np.nan
    expected = reference(x)
    assert 0 < np.isnan(expected).sum() < expected.size
    np.testing.assert_allclose(for_gpu(model).run({"x": x})["y"], expected, rtol=0, atol=1e-4)
    assert getattr(counters(), library) > 0
    return counters().kernel_launches


@on_simulator
def check_nan_where_relu_keeps_it(library):
    return check_nan(library)


@on_simulator(relu_drops_nan=True)
def check_nan_where_relu_drops_it(library):
    return check_nan(library)


@each_library
def test_a_relu_is_fused_only_if_it_keeps_nan(library):
    assert check_nan_where_relu_drops_it(library) == check_nan_where_relu_keeps_it(library) + 1


@each_library
@on_simulator
def test_float32_is_exact_unless_tf32_is_asked_for(library):
    model, reference, shape = PRODUCTS[library]
    x = normal(*shape)

    def error(**options):
        return np.abs(for_gpu(model, **options).run({"x": x})["y"] - reference(x)).max()

    assert error() < 1e-5
    assert 1e-4 < error(precision="tf32") < 1e-2
