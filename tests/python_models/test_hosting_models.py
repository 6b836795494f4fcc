"""What the repository, the configuration and the schedulers do for a model.py."""

import queue

import numpy as np
import pytest
import tritonclient.grpc
from hosted_models import X_TO_Y, python_model, x_of
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, write_model

COMPLETING = """
@staticmethod
def auto_complete_config(config):
    config.add_input({"name": "x", "data_type": "TYPE_INT32", "dims": [1]})
    config.add_output({"name": "y", "data_type": "TYPE_INT32", "dims": [1]})
    config.set_max_batch_size(8)
    config.set_dynamic_batching()
    return config

def execute(self, requests):
    return [answer(y=x(request) + 1) for request in requests]
"""
SEQUENCES = """
instance_group { count: 2 }
sequence_batching {
  max_sequence_idle_microseconds: 600000000
  control_input { name: "first" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } }
  state { input_name: "sum" output_name: "next_sum" data_type: TYPE_INT32 dims: 1 }
}"""
DECOUPLED = "model_transaction_policy { decoupled: true }\n"
SECOND_OUTPUT = 'output { name: "z" data_type: TYPE_INT32 dims: 1 }\n'


def chain(*models):
    """An ensemble's configuration, in which each model's y is the next one's x."""
    tensors = ["x", *(f"t{index}" for index in range(len(models) - 1)), "y"]
    steps = "".join(
        f"""step {{ model_name: "{model}" model_version: -1
          input_map {{ key: "x" value: "{tensors[index]}" }}
          output_map {{ key: "y" value: "{tensors[index + 1]}" }} }}"""
        for index, model in enumerate(models)
    )
    return f'platform: "ensemble" {X_TO_Y} ensemble_scheduling {{ {steps} }}'


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    python_model(root, "bare", None, COMPLETING)
    python_model(
        root,
        "doubling",
        X_TO_Y + 'default_model_filename: "other.py" parameters { key: "mine" value {} }',
        "def execute(self, requests): return [answer(y=2 * x(each)) for each in requests]",
        file="other.py",
    )
    python_model(
        root,
        "instances",
        X_TO_Y
        + """instance_group [{ count: 2 }, { name: "more" }]
        model_warmup { batch_size: 1 count: 2
          inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }""",
        f"""
        def initialize(self, args):
            self.name = args["model_instance_name"]

        def execute(self, requests):
            with open({str(root / "executions")!r}, "a") as log:
                print(self.name, os.getpid(), file=log)
            return [answer(y=[0]) for _ in requests]
        """,
    )
    python_model(
        root,
        "summing",
        X_TO_Y + SECOND_OUTPUT + SEQUENCES,
        """
        def execute(self, requests):
            (request,) = requests
            total = x(request, "sum") + x(request) + 100 * x(request, "first")
            return [answer(y=total, next_sum=total, z=[os.getpid()])]
        """,
    )
    python_model(
        root,
        "reshaped",
        """input { name: "x" data_type: TYPE_INT32 dims: 4 reshape { shape: [2, 2] } }
        output { name: "y" data_type: TYPE_INT32 dims: 4 reshape { shape: [2, 2] } }""",
        """
        def execute(self, requests):
            square = x(requests[0])
            return [answer(y=square.T if square[0, 0] else square[0])]
        """,
    )
    python_model(
        root,
        "loose",
        X_TO_Y + SECOND_OUTPUT + "response_cache { enable: true }",
        """
        runs = 0

        def execute(self, requests):
            self.runs += 1
            text = np.array([[b"run", b"%d" % self.runs]], object)
            return [pb_utils.InferenceResponse([pb_utils.Tensor("z", text)])]
        """,
    )
    python_model(
        root,
        "countdown",
        X_TO_Y + DECOUPLED + "sequence_batching { iterative_sequence: true }",
        """
        def execute(self, requests):
            (request,) = requests
            if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
                self.left = int(x(request)[0])
            self.left -= 1
            if self.left > 0:
                request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            final = 0 if self.left else pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            request.get_response_sender().send(answer(y=[self.left]), final)
        """,
    )
    write_model(root, "twice", chain("doubling", "doubling"))
    write_model(root, "streamed", chain("doubling", "countdown", "doubling"))
    return root


@pytest.fixture(scope="module")
def server(repository):
    flags = f"--model-repository={repository}", "--cache-config=local,size=1000000"
    with serving.serve(*flags) as started:
        yield started


def stream(server, model, *values):
    """The y of each response to each value, with all the requests sent at once."""
    results = queue.Queue()
    found = [[] for _ in values]
    with tritonclient.grpc.InferenceServerClient(server.grpc_url) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        for index, value in enumerate(values):
            client.async_stream_infer(
                model,
                x_of(Protocol("grpc"), value),
                request_id=str(index),
                enable_empty_final_response=True,
            )
        unfinished = len(values)
        while unfinished:
            result = results.get(timeout=60)
            assert not isinstance(result, Exception), result
            response = result.get_response()
            if response.outputs:
                found[int(response.id)] += result.as_numpy("y").tolist()
            unfinished -= response.parameters["triton_final_response"].bool_param
    return found


def test_a_model_without_a_configuration_completes_its_own(client, protocol):
    config = client.get_model_config("bare", **protocol.as_json)
    config = config.get("config", config)
    assert (config["backend"], config["default_model_filename"]) == ("python", "model.py")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (8, True)
    assert [group["count"] for group in config["instance_group"]] == [1]
    result = client.infer("bare", protocol.inputs(x=np.array([[1], [5]], np.int32)))
    assert result.as_numpy("y").tolist() == [[2], [6]]


def test_a_file_name_implies_the_backend_and_nothing_is_warned_about(client, protocol, server):
    assert client.infer("doubling", x_of(protocol, 4)).as_numpy("y") == [8]
    assert not [line for line in server.log if "no effect" in line]


def test_each_instance_is_a_process_with_tritons_name_and_is_warmed_up(server, repository):
    executions = [line.split() for line in (repository / "executions").read_text().splitlines()]
    names = ["instances_0_0", "instances_0_1", "more_0"]
    assert [name for name, _ in executions] == sorted(2 * names)
    assert len({process for _, process in executions}) == 3


def test_sequences_have_controls_and_state_and_keep_to_their_instances(client, protocol):
    def step(sequence, value, **flags):
        result = client.infer("summing", x_of(protocol, value), sequence_id=sequence, **flags)
        assert result.as_numpy("next_sum") is None
        return result.as_numpy("y")[0], result.as_numpy("z")[0]

    (a, first), (b, second) = step(1, 1, sequence_start=True), step(2, 2, sequence_start=True)
    assert (a, b) == (101, 102)
    assert first != second
    assert step(2, 20, sequence_end=True) == (122, second)
    assert step(1, 10, sequence_end=True) == (111, first)


def test_reshapes_apply_and_an_output_that_does_not_fit_is_an_error(client, protocol):
    result = client.infer("reshaped", protocol.inputs(x=np.array([1, 2, 3, 4], np.int32)))
    assert result.as_numpy("y").tolist() == [1, 3, 2, 4]
    with pytest.raises(InferenceServerException, match=r"'y' has the shape \[2\], but its reshape"):
        client.infer("reshaped", protocol.inputs(x=np.zeros(4, np.int32)))


def test_a_missing_and_an_undeclared_output_reach_clients_and_the_cache(client, protocol):
    for _ in range(2):
        result = client.infer("loose", x_of(protocol, 0))
        assert result.as_numpy("y") is None
        assert result.as_numpy("z").tolist() == [[b"run", b"1"]]
    classes = [protocol.module.InferRequestedOutput("z", class_count=1)]
    with pytest.raises(InferenceServerException, match="'z' as BYTES, which cannot be classified"):
        client.infer("loose", x_of(protocol, 0), outputs=classes)


def test_they_do_so_as_json_too(server):
    http = Protocol("http")
    outputs = [http.module.InferRequestedOutput(name, binary_data=False) for name in "yz"]
    with http.connect(server) as client:
        client.infer("loose", x_of(http, 0))
        (output,) = client.infer("loose", x_of(http, 0), outputs=outputs).get_response()["outputs"]
    assert (output["name"], output["datatype"], output["shape"]) == ("z", "BYTES", [1, 2])
    assert output["data"][0] == "run"


def test_an_iterative_sequence_keeps_its_place_until_it_ends(server):
    assert stream(server, "countdown", 3, 1, 4) == [[2, 1, 0], [0], [3, 2, 1, 0]]


def test_ensembles_have_python_steps(client, protocol):
    assert client.infer("twice", x_of(protocol, 3)).as_numpy("y") == [12]


def test_an_ensemble_streams_from_a_decoupled_python_step(server):
    assert stream(server, "streamed", 2, 1) == [[6, 4, 2, 0], [2, 0]]


def states(repository, *flags):
    """The reason for each model that does not load, and None for each other."""
    flags = f"--model-repository={repository}", "--exit-on-error=false", *flags
    with serving.serve(*flags) as server, Protocol("http").connect(server) as client:
        return {line["name"]: line.get("reason") for line in client.get_model_repository_index()}


def test_faulty_models_fail_with_the_place_and_the_cure(tmp_path):
    write_model(tmp_path, "no_file", 'backend: "python"' + X_TO_Y)
    python_model(tmp_path, "untold", None, "def execute(self, requests): pass")
    python_model(tmp_path, "bad_dims", None, COMPLETING.replace('"dims": [1]', '"dims": [0]'))
    python_model(
        tmp_path,
        "contradicts",
        "response_cache { enable: true }",
        COMPLETING.replace(
            "set_dynamic_batching()", "set_model_transaction_policy({'decoupled': True})"
        ),
    )
    python_model(
        tmp_path,
        "cold",
        X_TO_Y
        + """model_warmup { name: "w" batch_size: 1
          inputs { key: "x" value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }""",
        "def execute(self, requests): raise ValueError('too cold')",
    )
    reasons = states(tmp_path)
    assert "no_file/1/model.py' is missing" in reasons["no_file"]
    assert "write a config.pbtxt, or give" in reasons["untold"]
    assert "auto_complete_config in" in reasons["bad_dims"]
    assert "input[0].dims has the size 0" in reasons["bad_dims"]
    assert "model.py': response_cache cannot serve a decoupled" in reasons["contradicts"]
    assert "model_warmup[0] ('w') failed" in reasons["cold"]
    assert "too cold" in reasons["cold"]


def test_completion_can_be_turned_off(tmp_path):
    hook = "@staticmethod\ndef auto_complete_config(config): raise ValueError('was called')\n"
    python_model(tmp_path, "told", X_TO_Y, hook + "def execute(self, requests): pass")
    python_model(tmp_path, "bare", None, COMPLETING)
    reasons = states(tmp_path, "--disable-auto-complete-config")
    assert not reasons["told"]
    assert "auto-completion is off" in reasons["bare"]
