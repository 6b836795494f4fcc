"""`ingot.backend_utils` in plain pytest, with no server."""

import asyncio
import gc
import json
import logging
import subprocess
import sys
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
import tritonclient.utils

import ingot.backend_utils as pb_utils
from environments import python_of

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
NUMBERS = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


def request_of(*tensors, **options):
    return pb_utils.InferenceRequest(
        model_name="m", inputs=list(tensors), requested_output_names=["y"], **options
    )


def test_it_is_one_module_under_each_name():
    import c_python_backend_utils
    import triton_python_backend_utils

    import ingot

    assert triton_python_backend_utils is c_python_backend_utils is ingot.backend_utils is pb_utils


def test_a_module_that_has_tritons_name_keeps_it():
    script = (
        "import sys, json; sys.modules['triton_python_backend_utils'] = json\n"
        "import ingot.backend_utils, triton_python_backend_utils as kept; assert kept is json"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("number", "code"), list(enumerate(NUMBERS, start=1)))
def test_a_tensor_shares_its_array(number, code):
    array = np.ones((2, 3), code)
    tensor = pb_utils.Tensor("x", array)
    assert (tensor.name(), tensor.shape(), tensor.is_cpu()) == ("x", [2, 3], True)
    assert tensor.as_numpy() is array
    assert tensor.triton_dtype() == number == pb_utils.numpy_to_triton_type(array.dtype)
    assert pb_utils.triton_to_numpy_type(number) == array.dtype
    name = tritonclient.utils.np_to_triton_dtype(array.dtype)
    assert pb_utils.triton_string_to_numpy(f"TYPE_{name}") == array.dtype


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).reshape(2, 3).T,
        np.arange(3, dtype=">f4"),
        np.arange(3, dtype=np.longlong),
        np.float32(3),
        np.array(3),
        np.broadcast_to(1.5, (2, 2)),
    ],
    ids=["strided", "big-endian", "alias", "scalar", "no axes", "broadcast"],
)
def test_a_tensor_puts_any_layout_in_order(array):
    held = pb_utils.Tensor("x", array).as_numpy()
    assert held.flags.c_contiguous and held.dtype.isnative
    assert held.shape == array.shape and np.array_equal(held, array)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: pb_utils.Tensor("x", [1]), TypeError, "'x' needs a NumPy array, not a list"),
        (lambda: pb_utils.Tensor("", np.ones(1)), pb_utils.TritonModelException, "empty"),
        (lambda: pb_utils.Tensor("x", np.ones(1, "c8")), pb_utils.TritonModelException, "astype"),
        (lambda: pb_utils.InferenceResponse([np.ones(1)]), TypeError, "only Tensor"),
        (lambda: pb_utils.InferenceResponse(error=ValueError()), TypeError, "TritonError"),
        (lambda: pb_utils.InferenceRequest(inputs=[]), TypeError, "model_name"),
        (lambda: request_of(None), TypeError, "only Tensor, not a NoneType"),
        (lambda: request_of(correlation_id=1.5), pb_utils.TritonModelException, "correlation_id"),
        (lambda: request_of(timeout=-1), pb_utils.TritonModelException, "timeout"),
        (lambda: request_of(parameters="{}"), pb_utils.TritonModelException, "must be a dict"),
        (lambda: request_of(parameters={1: 1}), pb_utils.TritonModelException, "name"),
        (lambda: request_of(parameters={"a": [1]}), pb_utils.TritonModelException, "'a'"),
        (lambda: request_of(parameters={"a": 2**64}), pb_utils.TritonModelException, "64-bit"),
        (lambda: request_of(parameters={"a": np.nan}), pb_utils.TritonModelException, "finite"),
        (lambda: request_of().set_release_flags(3), pb_utils.TritonModelException, "RESCHEDULE"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_bytes_are_packed_as_tritonclient_packs_them():
    array = np.array([[b"", b"a\0"], ["é", 7]], dtype=object)
    packed = pb_utils.serialize_byte_tensor(array)
    assert packed == tritonclient.utils.serialize_byte_tensor(array).item()
    assert pb_utils.deserialize_bytes_tensor(packed).tolist() == [b"", b"a\0", "é".encode(), b"7"]
    assert pb_utils.serialize_byte_tensor(np.ones(1)) is None
    assert pb_utils.deserialize_bytes_tensor(pb_utils.serialize_byte_tensor(array[:0])).size == 0
    for cut in (1, 3):
        with pytest.raises(ValueError, match="within element 3"):
            pb_utils.deserialize_bytes_tensor(packed[:-cut])


@pytest.mark.parametrize("code", NUMBERS)
@pytest.mark.parametrize("as_capsule", [False, True])
def test_dlpack_shares_memory_both_ways(code, as_capsule):
    array = np.ones((2, 3), code)
    source = pb_utils.Tensor("x", array)
    tensor = pb_utils.Tensor.from_dlpack("y", source.to_dlpack() if as_capsule else source)
    for result in (tensor.as_numpy(), np.from_dlpack(tensor)):
        assert (result.dtype, result.shape) == (array.dtype, array.shape)
        assert np.shares_memory(result, array)


def test_dlpack_keeps_the_producer_alive_and_no_longer():
    array = np.arange(4.0)
    alive = weakref.ref(array)
    view = pb_utils.Tensor.from_dlpack("x", array.__dlpack__()).as_numpy()[1:]
    del array
    gc.collect()
    assert alive() is not None and view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_dlpack_does_not_make_read_only_memory_writable():
    array = np.frombuffer(b"abcd", np.uint8)
    exported = np.from_dlpack(pb_utils.Tensor.from_dlpack("x", array))
    assert exported.tobytes() == b"abcd" and not np.shares_memory(exported, array)
    versioned = pb_utils.Tensor.from_dlpack("x", array.__dlpack__(max_version=(1, 0))).as_numpy()
    assert np.shares_memory(versioned, array) and not versioned.flags.writeable


def test_dlpack_refusals():
    used = np.ones(2).__dlpack__()
    pb_utils.Tensor.from_dlpack("x", used)
    strided = np.ones((2, 3)).T
    for source, message in [
        (used, "unused DLPack capsule"),
        (3, "not this int"),
        (strided, "not contiguous"),
        (strided.__dlpack__(), "not contiguous"),
    ]:
        with pytest.raises(pb_utils.TritonModelException, match=message):
            pb_utils.Tensor.from_dlpack("x", source)
    with pytest.raises(pb_utils.TritonModelException, match="BYTES"):
        pb_utils.Tensor("x", np.array([b"a"])).to_dlpack()


def test_bf16_keeps_its_type_through_dlpack():
    source = pb_utils.Tensor("x", np.ones(3, ml_dtypes.bfloat16))
    tensor = pb_utils.Tensor.from_dlpack("y", source)
    assert (tensor.triton_dtype(), tensor.shape()) == (14, [3])
    with pytest.raises(pb_utils.TritonModelException, match="to_dlpack"):
        tensor.as_numpy()


@pytest.mark.full
def test_dlpack_with_pytorch():
    script = """
import runpy, sys, torch
runpy.run_path(sys.argv[1])
from triton_python_backend_utils import Tensor
for dtype, number in [(torch.bfloat16, 14), (torch.bool, 1), (torch.float32, 11)]:
    for shape in [(2, 3), (), (0, 2)]:
        source = (torch.rand(shape) * 3 - 1).relu().to(dtype)
        for tensor in [Tensor.from_dlpack("x", source),
                       Tensor.from_dlpack("x", torch.utils.dlpack.to_dlpack(source))]:
            assert (tensor.triton_dtype(), tensor.shape()) == (number, list(shape))
            for back in [torch.from_dlpack(tensor), torch.from_dlpack(tensor.to_dlpack())]:
                assert back.dtype == dtype and torch.equal(back, source)
                assert back.data_ptr() == source.data_ptr() or not source.numel()
"""
    worker = pb_utils.__file__.replace("backend_utils.py", "__main__.py")
    subprocess.run([python_of("torch"), "-c", script, worker], check=True)


def test_a_request_gives_back_what_it_was_made_with():
    x = pb_utils.Tensor("x", np.ones(1))
    request = request_of(
        x,
        request_id="r",
        correlation_id="s",
        flags=pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
        timeout=5,
        parameters={"a": np.int64(1), "b": True, "c": "é"},
        trace=request_of().trace(),
        preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU),
    )
    assert (request.request_id(), request.correlation_id()) == ("r", "s")
    assert (request.flags(), request.timeout()) == (1, 5)
    assert json.loads(request.parameters()) == {"a": 1, "b": True, "c": "é"}
    assert request.requested_output_names() == {"y"}
    assert pb_utils.get_input_tensor_by_name(request, "x") is x
    assert pb_utils.get_input_tensor_by_name(request, "other") is None
    assert request.trace().get_context() is None
    assert request_of().parameters() == "{}"


def test_text_may_be_bytes_as_a_tensor_holds_it():
    tensor = pb_utils.Tensor("é".encode(), np.ones(1))
    request = pb_utils.InferenceRequest(
        model_name=b"m", request_id=b"r", inputs=[tensor], requested_output_names=[np.bytes_("y")]
    )
    assert (tensor.name(), request.request_id()) == ("é", "r")
    assert request.requested_output_names() == {"y"}
    assert pb_utils.TritonError(b"bad").message() == "bad"
    family = pb_utils.MetricFamily("c", "", pb_utils.MetricFamily.COUNTER)
    assert family.Metric({"by": b"me"}) is family.Metric({"by": "me"})


def test_a_sender_records_what_was_sent_when_it_was_sent():
    request = request_of()

    def stream():
        sender, buffer = request.get_response_sender(), np.zeros(1)
        for _ in range(3):
            buffer += 1
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("y", buffer)]))
        sender.send(flags=FINAL)

    threading.Thread(target=stream).start()
    responses = request.get_response_sender().responses()
    values = [pb_utils.get_output_tensor_by_name(r, "y").as_numpy().item() for r in responses]
    assert values == [1, 2, 3]
    with pytest.raises(pb_utils.TritonModelException, match="closed"):
        request.get_response_sender().send(flags=FINAL)


def test_a_sender_can_be_cancelled_and_misses_the_final_flag():
    request = request_of()
    sender = request.get_response_sender()
    assert not request.is_cancelled()
    sender.cancel()
    assert request.is_cancelled() and sender.is_cancelled()
    with pytest.raises(pb_utils.TritonModelException, match="needs a response"):
        sender.send()
    with pytest.raises(pb_utils.TritonModelException, match="flags must be"):
        sender.send(flags=2)
    with pytest.raises(TimeoutError, match="no final flag"):
        sender.responses(timeout=0)


def test_a_call_answers_that_there_is_no_server():
    async def call():
        return [await request_of().async_exec(), *await request_of().async_exec(decoupled=True)]

    responses = [request_of().exec(), *request_of().exec(decoupled=True), *asyncio.run(call())]
    assert len(responses) == 4
    for response in responses:
        assert response.has_error() and response.output_tensors() == []
        assert response.error().code() == pb_utils.TritonError.UNAVAILABLE
        assert "no server" in response.error().message()
    for control in (pb_utils.load_model, pb_utils.unload_model, pb_utils.is_model_ready):
        with pytest.raises(pb_utils.TritonModelException, match="no server"):
            control("m")


def test_the_logger_writes_to_logging(caplog):
    caplog.set_level(logging.DEBUG, "ingot.backend_utils")
    logger = pb_utils.Logger
    logger.log_verbose("100%s")
    logger.log_info("b")
    logger.log_warn("c")
    logger.log_error("d")
    logger.log("e", logger.WARNING)
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("DEBUG", "100%s"),
        ("INFO", "b"),
        ("WARNING", "c"),
        ("ERROR", "d"),
        ("WARNING", "e"),
    ]


def test_metrics_count_locally():
    family = pb_utils.MetricFamily
    counters = family(name="c", description="", kind=family.COUNTER)
    counters.Metric({"a": "1"}).increment(2)
    counters.Metric({"a": "1"}).increment(0.5)
    assert (counters.Metric({"a": "1"}).value(), counters.Metric().value()) == (2.5, 0)
    gauge = family("g", "", family.GAUGE).Metric()
    gauge.set(4)
    gauge.increment(-1)
    assert gauge.value() == 3

    histograms = family("h", "", family.HISTOGRAM)
    for mistake, message in [
        (lambda: counters.Metric().increment(-1), "cannot fall"),
        (lambda: counters.Metric().set(1), "has no set"),
        (lambda: gauge.set(np.inf), "finite"),
        (lambda: counters.Metric(buckets=[1]), "no other metric"),
        (lambda: histograms.Metric(), "needs buckets"),
        (lambda: histograms.Metric(buckets=[2, 1]), "rise"),
        (lambda: histograms.Metric(buckets=[1, np.inf]).value(), "has no value"),
    ]:
        with pytest.raises(pb_utils.TritonModelException, match=message):
            mistake()


X = {"name": "x", "data_type": "TYPE_FP32", "dims": [4]}


def config_of(**fields):
    return pb_utils.ModelConfig(json.dumps({"name": "m", "max_batch_size": 4, **fields}))


def test_auto_complete_fills_in_what_is_missing():
    config = config_of(
        input=[{"name": "x", "data_type": "TYPE_INVALID", "dims": [], "optional": False}],
        dynamic_batching={"preferred_batch_size": [2]},
    )
    config.add_input(X)
    config.add_input(X)
    config.add_output({**X, "name": "y"})
    config.set_max_batch_size(8)
    config.set_dynamic_batching()
    config.set_model_transaction_policy({"decoupled": True})
    done = config.as_dict()
    assert done["input"] == [{**X, "optional": False}]
    assert (done["max_batch_size"], done["dynamic_batching"]) == (8, {"preferred_batch_size": [2]})
    assert pb_utils.get_output_config_by_name(done, "y") == {**X, "name": "y"}
    assert pb_utils.get_input_config_by_name(done, "y") is None
    assert pb_utils.using_decoupled_model_transaction_policy(done)
    assert not pb_utils.using_decoupled_model_transaction_policy({})


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("set_max_batch_size", [2], "max_batch_size is 4 in the configuration, but 2"),
        ("set_dynamic_batching", [], "sequence_batching"),
        ("set_model_transaction_policy", [{"decoupled": True}], "decoupled is False"),
        ("set_model_transaction_policy", [{"other": True}], "only decoupled"),
        ("add_input", [{**X, "dims": [5]}], "'dims' of input 'x'"),
        ("add_input", [{**X, "data_type": "TYPE_INT8"}], "'data_type' of input 'x'"),
        ("add_input", [{**X, "optional": True}], "'optional' of input 'x'"),
        ("add_input", [{"name": "z", "dims": [1]}], "input 'z' no 'data_type'"),
        ("add_output", [{**X, "optional": True}], "output 'x' 'optional'"),
        ("add_output", [{}], "an output no 'name'"),
    ],
)
def test_auto_complete_may_not_contradict_the_configuration(method, arguments, message):
    config = config_of(
        input=[{**X, "optional": False}],
        sequence_batching={},
        model_transaction_policy={"decoupled": False},
    )
    with pytest.raises(ValueError, match=f"model 'm': .*{message}"):
        getattr(config, method)(*arguments)
