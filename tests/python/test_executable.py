import gc
import multiprocessing
import os
import pickle
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ingot
from models import miniatures
from programs import call, parse_model

ADD = "(float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] sum) { sum = Add(a, b) }"
A = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(scope="module")
def add():
    return ingot.compile(parse_model(ADD))


@pytest.fixture(scope="module")
def mlp():
    return ingot.compile(miniatures.mlp())


def features(rows, seed=0):
    return {"features": np.random.default_rng(seed).normal(size=(rows, 64)).astype(np.float32)}


def test_describes_itself(add):
    assert add.inputs == [ingot.TensorSpec(name, np.float32, ["batch", 3]) for name in "ab"]
    assert add.outputs == [ingot.TensorSpec("sum", "float32", ("batch", 3), optional=False)]
    assert len(add.report()["kernels"]) == 1
    assert "sum: float32[batch, 3]" in repr(add)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(A),
        A[::-1, ::-1],
        np.repeat(A, 2, axis=1)[:, ::2],
        np.broadcast_to(A[1], A.shape),
        unaligned(A),
        A.astype(">f4"),
        unaligned(A.astype(">f4"))[::-1],
        np.frombuffer(A.tobytes(), np.float32).reshape(A.shape),
        memoryview(A),
        memoryview(A.astype(">f4")),
    ],
)
def test_any_layout_gives_the_same_answer_and_is_left_alone(add, array):
    before = np.array(array)
    result = add.run({"a": array, "b": A})["sum"]
    np.testing.assert_array_equal(result, before.astype(np.float32) + A, strict=True)
    np.testing.assert_array_equal(array, before)


def test_every_dtype_arrives_intact_in_output_order():
    values = {
        "bool": np.array([True, False, True]),
        "float16": np.float16([0, np.nan, -np.inf]),
        "bfloat16": np.array([0, 1.5, -np.inf], ml_dtypes.bfloat16),
        "float": np.float32([-0.0, 1e-40, np.inf]),
        "double": np.float64([0.1, 1e300, np.nan]),
    }
    for name in [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]:
        values[name] = np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
    values["int64"] = values["int64"].astype(np.longlong)
    inputs = ", ".join(f"{name}[n] x_{name}" for name in values)
    outputs = ", ".join(f"{name}[n] y_{name}" for name in reversed(values))
    body = "\n".join(f"y_{name} = Identity(x_{name})" for name in values)
    exe = ingot.compile(parse_model(f"({inputs}) => ({outputs}) {{ {body} }}"))

    results = exe.run({f"x_{name}": array for name, array in values.items()})
    assert list(results) == [f"y_{name}" for name in reversed(values)]
    for name, array in values.items():
        assert results[f"y_{name}"].dtype == array.dtype
        assert results[f"y_{name}"].tobytes() == array.tobytes()


def test_scalars_empty_arrays_and_other_mappings(add):
    negate = ingot.compile(parse_model("(float x) => (float y) { y = Neg(x) }"))
    result = negate.run(types.MappingProxyType({"x": np.float32(2)}))["y"]
    np.testing.assert_array_equal(result, np.array(-2, np.float32), strict=True)
    assert add.run({"a": A[:0], "b": A[:0]})["sum"].shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, r"missing input 'b': expected \['a', 'b'\], got \['a'\]"),
        ({"a": A, "c": A}, "unknown input 'c', missing input 'b'"),
        ({"a": A, "b": A, 0: A}, "unknown input 0"),
        ({"a": A, "b": A.astype(np.float64)}, "input 'b': expected dtype float32, got float64"),
        ({"a": A, "b": A.tolist()}, "expected dtype float32, got float64"),
        ({"a": A, "b": A.astype(np.complex64)}, "expected dtype float32, got complex64"),
        ({"a": A, "b": None}, "expected dtype float32, got object"),
        ({"a": A, "b": [[1], [2, 3]]}, "input 'b': expected an array, got a list"),
        ({"a": A, "b": A[0]}, r"expected rank 2 with shape \[batch, 3\], got rank 1"),
        ({"a": A, "b": np.zeros([1] * 20, np.float32)}, "expected rank 2, got rank 20"),
        ({"a": A, "b": A.T}, r"expected shape \[batch, 3\], got shape \[3, 4\]"),
        ({"a": A, "b": A[:2]}, "batch"),
        ([A, A], "expected a dict"),
        (None, "expected a dict"),
    ],
)
def test_bad_input_is_named_and_the_next_call_works(add, inputs, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        add.run(inputs)
    np.testing.assert_array_equal(add.run({"a": A, "b": A})["sum"], 2 * A)


def test_errors_have_a_code_and_pickle(tmp_path):
    with pytest.raises(ingot.Error, match="absent.ingot") as caught:
        ingot.load(tmp_path / "absent.ingot")
    assert pickle.loads(pickle.dumps(caught.value)).code == "not_found"
    copy = pickle.loads(pickle.dumps(ingot.InvalidArgument("why")))
    assert isinstance(copy, ValueError)
    assert (str(copy), copy.code) == ("why", "invalid_argument")


def test_results_are_never_overwritten_and_outlive_the_executable():
    exe = ingot.compile(parse_model(ADD))
    gc.collect()
    references = sys.getrefcount(A)
    results = [exe.run({"a": A, "b": A * i})["sum"][1:] for i in range(50)]
    del exe
    assert sys.getrefcount(A) == references
    for i, result in enumerate(results):
        result -= A[1:]
        np.testing.assert_array_equal(result, A[1:] * i)


def test_many_threads_and_any_thread_limit_give_the_same_bits(mlp):
    alone = ingot.compile(miniatures.mlp(), threads=1)
    cases = [features(1 + 97 * (seed % 12), seed) for seed in range(100)]
    with ThreadPoolExecutor(6) as pool:
        for case, result in zip(cases, pool.map(mlp.run, cases), strict=True):
            np.testing.assert_equal(result, alone.run(case))


@pytest.mark.filterwarnings("ignore:.*use of fork.. may lead to deadlocks")
def test_runs_in_a_child_forked_while_other_threads_run(mlp):
    inputs = features(2000)
    expected = mlp.run(inputs)

    def check():
        np.testing.assert_equal(mlp.run(inputs), expected)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            others = [pool.submit(check) for _ in range(20)]
            child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
            child.start()
            child.join(60)
            assert child.exitcode == 0
            for other in others:
                other.result()


def test_the_interpreter_exits_cleanly_while_a_daemon_thread_runs(mlp, tmp_path):
    mlp.save(tmp_path / "m.ingot")
    program = """
import threading, time, numpy as np, ingot
exe, x = ingot.load("m.ingot"), np.ones((500, 64), np.float32)
def loop():
    while True: exe.run({"features": x})
for _ in range(3): threading.Thread(target=loop, daemon=True).start()
time.sleep(0.05)
"""
    assert call(sys.executable, "-c", program, cwd=tmp_path).stderr == ""


def test_a_replaced_file_is_a_new_model_and_the_old_one_still_runs(add, tmp_path):
    path = tmp_path / "modèle 1.ingot"
    add.save(path)
    old = ingot.load(path)
    ingot.compile(parse_model(ADD.replace("Add", "Mul"))).save(path)
    new = ingot.load(str(path), verify=False)
    new.save(path)
    assert old.from_cache
    np.testing.assert_array_equal(old.run({"a": A, "b": A})["sum"], A + A)
    np.testing.assert_array_equal(new.run({"a": A, "b": A})["sum"], A * A)
    assert list(tmp_path.iterdir()) == [path]


def test_save_replaces_only_regular_files(add, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for action in [add.save, ingot.load]:
        with pytest.raises(ingot.InvalidArgument, match="not a regular file"):
            action(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_a_compiled_file_cut_or_flipped_anywhere_is_named(mlp, tmp_path):
    path = tmp_path / "m.ingot"
    mlp.save(path)
    good = path.read_bytes()
    for position in [*range(0, len(good), 4099), *range(len(good) - 1000, len(good), 11)]:
        path.write_bytes(good[:position])
        with pytest.raises(ingot.InvalidArgument, match="m.ingot' is truncated"):
            ingot.load(path)
        path.write_bytes(good[:position] + bytes([good[position] ^ 4]) + good[position + 1 :])
        with pytest.raises(ingot.Error, match="m.ingot' is .*damaged"):
            ingot.load(path)


def test_large_results_reuse_only_memory_that_was_freed():
    executable = ingot.compile(parse_model("(float[n] x) => (float[n] y) { y = Neg(x) }"))

    def run(size):
        return executable.run({"x": np.full(size, size, np.float32)})["y"]

    address = run(3_000_000).ctypes.data
    grown = run(3_100_000)
    assert grown.ctypes.data == address
    # More than are kept, by number and by size.
    for sizes in [range(20_000, 20_200), [3_000_000] * 7, range(20_000, 20_200)]:
        results = [run(size) for size in sizes]
        assert all((y == -y.size).all() for y in results)
    assert (grown == -grown.size).all()
