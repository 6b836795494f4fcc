"""The arrays that a bound function gets and returns, seen through tritonclient."""

import ctypes
import functools
import re
import weakref

import numpy as np
import pytest
from bound_functions import (
    at_once,
    bind,
    echo,
    full_batches,
    infer_y,
    row,
    running_server,
    scale,
    scale_later,
)
from tritonclient.utils import InferenceServerException

import ingot

LARGE = 1 << 20


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


@pytest.fixture
def infer(protocol, server):
    return functools.partial(infer_y, protocol, server)


def test_inputs_are_writable_and_stay_valid_if_kept(server, infer):
    kept = []

    def function(requests):
        x = requests[0]["x"]
        assert not x.flags.owndata
        x += 1
        kept.append(x)
        return [{"y": row(0)}]

    name = bind(server, function)
    sizes = [1, 100, LARGE] * 3
    for value, size in enumerate(sizes):
        infer(name, np.full((1, size), value, np.float32))
    assert [(x.size, set(np.unique(x))) for x in kept] == [
        (size, {value + 1}) for value, size in enumerate(sizes)
    ]


def test_a_caller_in_the_process_lends_its_array_for_reading(server):
    kept = []
    name = bind(server, lambda requests: kept.append(requests[0]["x"]) or echo(requests))
    x = row(1, 2, 3)
    y = server.infer(name, {"x": x})["y"]
    assert np.shares_memory(kept[0], x)
    assert not np.shares_memory(y, x)
    with pytest.raises(ValueError, match="WRITEABLE"):
        kept[0].flags.writeable = True


class Held:
    """Makes a result wait in the server: a generator is answered only when it has ended."""

    def __init__(self, make, spoil=lambda: None):
        self.make, self.spoil = make, spoil

    def __call__(self, requests):
        yield [{"y": self.make(requests[0])}]
        self.spoil()


def kept_whole(kept, request):
    kept.append(np.ones((1, LARGE), np.float32))
    return kept[0]


def kept_base(kept, request):
    kept.append(np.ones((2, LARGE), np.float32))
    return kept[0][1:]


def kept_other_view(kept, request):
    base = np.ones((2, LARGE), np.float32)
    kept.append(base[:])
    return base[1:]


def kept_weakly(kept, request):
    array = np.ones((1, LARGE), np.float32)
    kept.append(weakref.ref(array))
    return array


def kept_buffer(kept, request):
    buffer = bytearray(np.ones(LARGE, np.float32))
    kept.append(np.frombuffer(buffer, np.float32))
    return np.frombuffer(buffer, np.float32).reshape(1, -1)


def kept_input(kept, request):
    kept.append(request["x"])
    return request["x"][:]


def kept_small(kept, request):
    kept.append(row(1, 1))
    return kept[0]


@pytest.mark.parametrize(
    "make",
    [kept_whole, kept_base, kept_other_view, kept_weakly, kept_buffer, kept_input, kept_small],
)
def test_reusing_a_buffer_does_not_change_the_answer(server, infer, make):
    kept = []

    def spoil():
        array = kept[0]() if isinstance(kept[0], weakref.ref) else kept[0]
        if array is not None:
            array[...] = -1

    name = bind(server, Held(functools.partial(make, kept), spoil))
    assert (infer(name, np.ones((1, LARGE), np.float32)) == 1).all()


@pytest.mark.parametrize("rows", [slice(None), slice(1, 2)])
def test_a_fresh_result_is_not_copied(server, infer, rows):
    """Shown by a write through the bare address, which no program may rely on."""
    aliases = []

    def make(request):
        array = np.ones((2, LARGE), np.float32)[rows]
        aliases.append(ctypes.c_float.from_address(array.ctypes.data))
        return array

    name = bind(server, Held(make, lambda: setattr(aliases[0], "value", 7)))
    assert infer(name, row(0))[0, :2].tolist() == [7, 1]


def test_a_fresh_result_that_batch_has_sliced_is_not_copied(server, infer):
    addresses = []

    @ingot.batch
    def compute(x):
        y = np.ones((2, LARGE), np.float32)
        addresses.extend(line.ctypes.data for line in y)
        return {"y": y}

    def held(requests):
        yield compute(requests)
        for address in addresses:
            ctypes.c_float.from_address(address).value = 7

    name = bind(server, held, **full_batches(2))
    assert at_once(lambda n: infer(name, row(n))[0, :2].tolist(), range(2)) == [[7, 1]] * 2


@pytest.mark.parametrize("function", [scale, scale_later])
def test_a_shared_buffer_gives_each_of_many_callers_its_own_answer(server, infer, function):
    buffer = np.empty((1, 1 << 16), np.float32)

    def fill(results):
        buffer[...] = results[0]["y"]
        return [{"y": buffer}]

    async def fill_later(requests):
        return fill(await function(requests))

    serve = fill_later if function is scale_later else lambda requests: fill(function(requests))
    name = bind(server, serve, batcher=None)
    results = at_once(lambda n: np.unique(infer(name, row(n))).tolist(), range(16))
    assert results == [[2 * n] for n in range(16)]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("width", [0, 3, 1 << 14])
@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda y: y[:, ::-1].copy()[:, ::-1],
        lambda y: y.astype(">f4"),
        lambda y: np.frombuffer(b"\0" + y.tobytes(), y.dtype, offset=1).reshape(y.shape),
        lambda y: y.view(np.recarray),
    ],
    ids=["fortran", "reversed", "swapped", "unaligned", "subclass"],
)
def test_the_layout_of_a_result_does_not_matter(server, infer, change, width, strict):
    name = bind(server, lambda requests: [{"y": change(requests[0]["x"])}], strict=strict)
    x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
    np.testing.assert_array_equal(infer(name, x), x, strict=True)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8"])
def test_each_dtype_comes_and_goes(server, infer, dtype):
    x = np.array([[0, 1, 100]]).astype(dtype)
    np.testing.assert_array_equal(infer(bind(server, echo, dtype, strict=True), x), x, strict=True)


def test_bytes_of_any_size_keep_their_nuls(server, infer):
    texts = [b"", b"\0", b"a\0b\0\0", b"\xff\xfe", b"\0x" * LARGE, b"x\0" * LARGE]
    seen = []
    name = bind(server, lambda requests: seen.append(requests[0]["x"]) or echo(requests), bytes)
    assert infer(name, np.array([texts], object)).tolist() == [texts]
    assert server.infer(name, {"x": [texts[:4]]})["y"].tolist() == [texts[:4]]
    assert seen[0].dtype == object
    assert seen[0].tolist() == [texts]
    assert infer(name, np.empty((1, 0), object)).shape == (1, 0)


@pytest.mark.parametrize("dtype", [object, "U", ">U9", "S"])
def test_text_is_sent_as_utf8(server, infer, dtype):
    texts = [["", "a\0b"], ["é€", "😀"]]
    expected = [[text.encode() for text in line] for line in texts]
    y = np.array(expected if dtype == "S" else texts, dtype).T.copy().T
    name = bind(server, lambda _: [{"y": y}], bytes, strict=True)
    assert infer(name, np.full((2, 1), b"", object)).tolist() == expected


def test_a_result_is_converted_to_the_declared_dtype(server, infer):
    name = bind(server, lambda _: [{"y": np.array([[1.5, 2]], np.float64), "extra": row(0)}])
    np.testing.assert_array_equal(infer(name, row(0)), row(1.5, 2), strict=True)


@pytest.mark.parametrize(
    ("kept", "lost", "dtype"),
    [
        (2.0, 2.5, np.int32),
        (-3.0, np.nan, np.int64),
        (127, 128, np.int8),
        (2**63 - 1, -1, np.uint64),
        (1, 2, np.bool_),
        (np.inf, 1e39, np.float32),
        (1024, 70_000, np.float16),
    ],
)
def test_a_conversion_that_would_change_a_value_is_an_error(server, kept, lost, dtype):
    results = iter([np.array([[kept]]), np.array([[kept, lost]])])
    outputs = [ingot.TensorSpec("y", dtype, (-1, -1))]
    name = bind(server, lambda _: [{"y": next(results)}], outputs=outputs)
    y = server.infer(name, {"x": row(0)})["y"]
    assert (y.dtype, y.item()) == (dtype, kept)
    complaint = f"output 'y': .* value {re.escape(str(lost))} does not fit .* {np.dtype(dtype)}"
    with pytest.raises(ingot.Error, match=complaint):
        server.infer(name, {"x": row(0)})


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        ({"y": np.zeros((1, 2), np.float64)}, "FP32, got FP64"),
        ({"y": np.zeros((1, 3), np.float32)}, "shape"),
        ({"y": np.zeros(2, np.float32)}, "shape"),
        ({"y": np.zeros((2, 2), np.float32)}, "1 rows"),
        ({"y": row(1, 2), "extra": row(1)}, "'extra'"),
        ({}, "did not return the output 'y'"),
    ],
)
def test_strict_checks_results_against_the_specs(server, infer, result, complaint):
    outputs = [ingot.TensorSpec("y", np.float32, (-1, 2))]
    infer(bind(server, lambda _: [result], outputs=outputs), row(0))
    with pytest.raises(InferenceServerException, match=complaint):
        infer(bind(server, lambda _: [result], outputs=outputs, strict=True), row(0))


def test_a_misspelt_output_is_an_error_even_without_strict(server, infer):
    with pytest.raises(InferenceServerException, match=r"\['Y'\], is a declared .* expected 'y'"):
        infer(bind(server, lambda _: [{"Y": row(1)}]), row(0))


@pytest.mark.parametrize(
    ("results", "complaint"),
    [
        (None, "returned a NoneType"),
        ({"y": row(1)}, "returned a dict"),
        ([{"y": row(1)}], "list of 1 for 2 requests"),
        ([{"y": row(1)}] * 3, "list of 3 for 2 requests"),
    ],
)
def test_a_bad_list_fails_the_whole_batch(server, infer, results, complaint):
    name = bind(server, lambda _: results, **full_batches(2))
    for error in at_once(lambda n: infer(name, row(n)), range(2)):
        assert complaint in error.message()


@pytest.mark.parametrize(
    ("dtype", "result", "complaint"),
    [
        ("f4", None, "must be a dict"),
        ("f4", {1: row(1)}, "name must be a str"),
        ("f4", {"y": [[1.0]]}, "'y' is a list"),
        ("f4", {"y": np.array([[1j]])}, "'y' is complex128"),
        ("f4", {"y": np.array([["1"]])}, "declared float32"),
        ("O", {"y": row(1)}, "'y' is float32"),
        ("O", {"y": np.array([[b"", None]])}, "element 1 is a NoneType"),
        ("O", {"y": np.array([["\ud800"]], object)}, "surrogate"),
    ],
)
def test_a_bad_entry_fails_only_its_request(server, infer, dtype, result, complaint):
    good = np.array([[b"good"]], object) if dtype == "O" else row(5)
    name = bind(
        server,
        lambda requests: [result if request["x"].item() else {"y": good} for request in requests],
        outputs=[ingot.TensorSpec("y", dtype, (-1, -1))],
        **full_batches(2),
    )
    answer, error = at_once(lambda n: infer(name, row(n)), range(2))
    assert answer.tolist() == good.tolist()
    assert complaint in error.message()
    assert name in error.message()
