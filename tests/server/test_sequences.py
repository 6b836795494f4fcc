"""Sequences through tritonclient, on compiled models that have state and control inputs."""

import concurrent.futures
import queue

import numpy as np
import pytest
from onnx import TensorProto, helper
from served_models import make_model
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, wait_until, write_model

NEEDS_START = "must specify the START flag on the first request of the sequence"
AN_HOUR = 3_600_000_000


def accumulator(weight):
    """Sums `weight * x`. It heeds START as a Triton model does, and shows what it was told."""
    row = ["batch", 1]
    return make_model(
        [
            helper.make_node("Where", ["START", "hundred", "sum_in"], ["before"]),
            helper.make_node("Mul", ["x", "weight"], ["term"]),
            helper.make_node("Add", ["before", "term"], ["sum_out"]),
            helper.make_node("Identity", ["sum_out"], ["y"]),
            helper.make_node("Cast", ["END"], ["end"], to=TensorProto.INT64),
            helper.make_node("Concat", ["end", "ID"], ["told"], axis=1),
        ],
        {
            **dict.fromkeys(["x", "sum_in"], ("int32", row)),
            "START": ("bool", row),
            "END": ("float32", row),
            "ID": ("int64", row),
        },
        {"y": ("int32", row), "sum_out": ("int32", row), "told": ("int64", ["batch", 2])},
        {"weight": np.array(weight, np.int32), "hundred": np.array(100, np.int32)},
    )


def accumulator_config(batching=f"max_sequence_idle_microseconds: {AN_HOUR}"):
    return f"""
        backend: "onnxruntime"
        max_batch_size: 4
        instance_group {{ count: 1 }}
        input {{ name: "x" data_type: TYPE_INT32 dims: 1 }}
        output {{ name: "y" data_type: TYPE_INT32 dims: 1 }}
        output {{ name: "told" data_type: TYPE_INT64 dims: 2 }}
        sequence_batching {{
          {batching}
          control_input [
            {{ name: "START" control {{ kind: CONTROL_SEQUENCE_START bool_false_true: [0, 1] }} }},
            {{ name: "END" control {{ kind: CONTROL_SEQUENCE_END fp32_false_true: [3, 4] }} }},
            {{ name: "ID" control {{ kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_INT64 }} }}
          ]
          state {{ input_name: "sum_in" output_name: "sum_out" data_type: TYPE_INT32 dims: 1 }}
        }}"""


# Its state grows by the table's entry for each input, and an index out of range fails.
HISTORY = make_model(
    [
        helper.make_node("Gather", ["table", "x"], ["entry"]),
        helper.make_node("Concat", ["past", "entry"], ["y"], axis=1),
    ],
    {"x": ("int32", ["batch", 1]), "past": ("int32", ["batch", "length"])},
    {"y": ("int32", ["batch", "longer"])},
    {"table": np.arange(0, 100, 10, dtype=np.int32)},
)
HISTORY_CONFIG = f"""
    backend: "onnxruntime"
    max_batch_size: 4
    input {{ name: "x" data_type: TYPE_INT32 dims: 1 }}
    output {{ name: "y" data_type: TYPE_INT32 dims: -1 }}
    sequence_batching {{
      max_sequence_idle_microseconds: {AN_HOUR}
      oldest {{ max_candidate_sequences: 16 }}
      state {{
        input_name: "past" output_name: "y" data_type: TYPE_INT32 dims: -1
        initial_state {{ name: "none" data_type: TYPE_INT32 dims: 1 zero_data: true }}
      }}
    }}"""

# A step that keeps no state, and so runs on any worker, in front of one that does.
RELAY_CONFIG = """
    backend: "identity"
    max_batch_size: 4
    input { name: "INPUT0" data_type: TYPE_INT32 dims: 1 }
    output { name: "OUTPUT0" data_type: TYPE_INT32 dims: 1 }"""
PIPELINE_CONFIG = """
    platform: "ensemble"
    max_batch_size: 4
    input { name: "x" data_type: TYPE_INT32 dims: 1 }
    output { name: "y" data_type: TYPE_INT32 dims: 1 }
    ensemble_scheduling { step [
      { model_name: "relay" model_version: -1
        input_map { key: "INPUT0" value: "x" } output_map { key: "OUTPUT0" value: "t" } },
      { model_name: "sum" model_version: -1
        input_map { key: "x" value: "t" } output_map { key: "y" value: "y" } }
    ] }"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sequences")
    pairs = (
        f"max_sequence_idle_microseconds: {AN_HOUR} oldest {{ max_candidate_sequences: 4 "
        f"preferred_batch_size: 2 max_queue_delay_microseconds: {AN_HOUR} }}"
    )
    configs = {
        "sum": accumulator_config(),
        "pairs": accumulator_config(pairs),
        "impatient": accumulator_config("max_sequence_idle_microseconds: 1000"),
    }
    for name, config in configs.items():
        write_model(folder, name, config, {1: accumulator(1)})
    write_model(folder, "history", HISTORY_CONFIG, {1: HISTORY})
    write_model(folder, "relay", RELAY_CONFIG)
    write_model(folder, "pipeline", PIPELINE_CONFIG)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    control = ("--model-control-mode=explicit", "--load-model=*")
    with serving.serve("--model-repository", repository, *control, "--threads", 4) as running:
        yield running


class Caller:
    def __init__(self, protocol, server):
        self.protocol = protocol
        self.client = protocol.connect(server)

    def infer(self, model, sequence, x, *, start=False, end=False, version=""):
        inputs = self.protocol.inputs(x=np.array(x, np.int32).reshape(-1, 1))
        return self.client.infer(
            model, inputs, version, sequence_id=sequence, sequence_start=start, sequence_end=end
        )

    def y(self, *arguments, **flags):
        return self.infer(*arguments, **flags).as_numpy("y")[0].tolist()


@pytest.fixture
def caller(protocol, server):
    result = Caller(protocol, server)
    with result.client:
        yield result


def test_state_and_controls_follow_each_sequence(caller):
    assert caller.infer("sum", 7, 1, start=True).as_numpy("told").tolist() == [[3, 7]]
    assert caller.y("sum", 2**40, 10, start=True) == [110]
    assert caller.y("sum", 7, 2) == [103]
    last = caller.infer("sum", 2**40, 20, end=True)
    assert (last.as_numpy("y").tolist(), last.as_numpy("told").tolist()) == ([[130]], [[4, 2**40]])
    assert last.as_numpy("sum_out") is None
    assert caller.y("sum", 7, 5, start=True, end=True) == [105]


def test_a_state_grows_under_a_string_id_until_a_request_fails(caller):
    assert caller.y("history", "talk", 1, start=True) == [0, 10]
    assert caller.y("history", "talk", 2) == [0, 10, 20]
    with pytest.raises(InferenceServerException, match="(?i)index|range"):
        caller.y("history", "talk", 99)
    with pytest.raises(InferenceServerException, match=f"sequence talk .*{NEEDS_START}"):
        caller.y("history", "talk", 3)


@pytest.mark.parametrize(
    ("sequence", "x", "start", "message"),
    [
        (0, 1, False, "must specify a non-zero or non-empty correlation ID"),
        (5, 1, False, f"inference request for sequence 5 to model 'sum' {NEEDS_START}"),
        (5, [1, 2], True, "must specify batch-size 1 due to requirements of sequence batcher"),
        ("five", 1, True, "INT64 control input 'ID' cannot hold"),
    ],
)
def test_refusals(caller, sequence, x, start, message):
    with pytest.raises(InferenceServerException, match=message):
        caller.y("sum", sequence, x, start=start)


def run_at_once(protocol, server, model, count):
    def run(sequence):
        caller = Caller(protocol, server)
        with caller.client:
            return [caller.y(model, sequence, sequence, start=i == 0, end=i == 4) for i in range(5)]

    sequences = range(1, count + 1)
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        for sequence, sums in zip(sequences, pool.map(run, sequences), strict=True):
            assert sums == [[100 + sequence * steps] for steps in range(1, 6)]


def test_more_sequences_than_places_all_get_their_turn(protocol, server):
    run_at_once(protocol, server, "sum", 10)


def test_sequences_share_batches(caller, protocol, server):
    run_at_once(protocol, server, "pairs", 2)
    figures = caller.client.get_inference_statistics("pairs", **protocol.as_json)["model_stats"][0]
    assert [int(batch["batch_size"]) for batch in figures["batch_stats"]] == [2]


def test_idle_sequences_give_way(caller):
    """There are four places, and nothing else could free one for the later sequences."""
    for sequence in range(1, 9):
        assert caller.y("impatient", sequence, 1, start=True) == [101]
    with pytest.raises(InferenceServerException, match=NEEDS_START):
        caller.y("impatient", 1, 1)


@pytest.mark.parametrize("model", ["sum", "pipeline"])
def test_a_stream_need_not_wait_for_each_answer(server, model):
    grpc = Protocol("grpc")
    answers = queue.Queue()
    with grpc.connect(server) as client:
        client.start_stream(lambda result, error: answers.put(error or result.as_numpy("y").item()))
        for i in range(100):
            inputs = grpc.inputs(x=np.array([[i]], np.int32))
            client.async_stream_infer(
                model, inputs, sequence_id=9, sequence_start=i == 0, sequence_end=i == 99
            )
        assert [answers.get(timeout=60) for _ in range(100)] == list(100 + np.cumsum(range(100)))


def test_a_sequence_keeps_its_weights_through_a_reload_and_an_unload(caller, repository):
    write_model(repository, "swapped", accumulator_config(), {1: accumulator(1)})
    caller.client.load_model("swapped")
    assert caller.y("swapped", 1, 1, start=True) == [101]

    write_model(repository, "swapped", versions={1: accumulator(10)})
    caller.client.load_model("swapped")
    assert caller.y("swapped", 2, 1, start=True) == [110]
    assert caller.y("swapped", 1, 1) == [102]

    caller.client.unload_model("swapped")
    wait_until(lambda: not caller.client.is_model_ready("swapped"))
    assert caller.y("swapped", 1, 1, end=True) == [103]
    assert caller.y("swapped", 2, 1, end=True) == [120]
    with pytest.raises(InferenceServerException, match="Request for unknown model"):
        caller.y("swapped", 1, 1)


def test_a_sequence_keeps_its_version_when_a_higher_one_appears(caller, repository, protocol):
    name = f"versions_{protocol.name}"
    config = accumulator_config() + " version_policy { all {} }"
    write_model(repository, name, config, {1: accumulator(1)})
    caller.client.load_model(name)
    assert caller.y(name, 1, 1, start=True) == [101]
    write_model(repository, name, versions={2: accumulator(10)})
    caller.client.load_model(name)
    assert caller.y(name, 2, 1, start=True, version="1") == [101]
    assert caller.y(name, 1, 1, end=True) == [102]

    # On the highest version, the ID 2 is another sequence.
    caller.client.load_model(name)
    with pytest.raises(InferenceServerException, match=NEEDS_START):
        caller.y(name, 2, 1)
    assert caller.y(name, 2, 1, start=True, end=True) == [110]
    assert caller.y(name, 2, 1, end=True, version="1") == [102]


def test_an_id_that_starts_again_never_returns_to_the_old_model(caller):
    assert caller.y("history", "again", 1, start=True) == [0, 10]
    caller.client.load_model("history")
    assert caller.y("history", "again", 2, start=True, end=True) == [0, 20]
    with pytest.raises(InferenceServerException, match=NEEDS_START):
        caller.y("history", "again", 3)


def test_a_sequence_in_an_ensemble_survives_its_steps_reload(caller):
    assert caller.y("pipeline", 3, 1, start=True) == [101]
    caller.client.load_model("sum")
    assert caller.y("pipeline", 3, 2, end=True) == [103]
    with pytest.raises(InferenceServerException, match=f"in ensemble 'pipeline', .*{NEEDS_START}"):
        caller.y("pipeline", 3, 1)


def test_a_sequence_in_an_ensemble_survives_its_unload(caller):
    assert caller.y("pipeline", 4, 1, start=True) == [101]
    caller.client.unload_model("pipeline")
    try:
        assert caller.y("pipeline", 4, 2, end=True) == [103]
        with pytest.raises(InferenceServerException, match="Request for unknown model"):
            caller.y("pipeline", 4, 1, start=True)
    finally:
        caller.client.load_model("pipeline")
