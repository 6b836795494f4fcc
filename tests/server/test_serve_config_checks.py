"""What `ingot serve --dry-run` makes of configurations: summaries, errors and warnings."""

import dataclasses
import re
import subprocess

import numpy as np
import pytest
from onnx import helper
from served_models import MODELS, make_model
from tritonclient.grpc import model_config_pb2

import serving
from triton_clients import write_model

IDENTITY = """backend: "identity"
input [ { name: "INPUT0" data_type: TYPE_FP32 dims: [ -1 ] } ]
output [ { name: "OUTPUT0" data_type: TYPE_FP32 dims: [ -1 ] } ]
"""
BATCHED = IDENTITY + "max_batch_size: 4\n"
X = 'input { name: "x" data_type: TYPE_FP32 dims: 8 }\n'
Y = 'output { name: "y" data_type: TYPE_FP32 dims: 3 }\n'
MLP = "max_batch_size: 4\n" + X + Y
CENTER = MLP.replace("dims: 3", "dims: 8")
ENSEMBLE = IDENTITY.replace('backend: "identity"', 'platform: "ensemble"')
STEP = """ensemble_scheduling { step { model_name: "identity" model_version: -1
  input_map { key: "INPUT0" value: "INPUT0" } output_map { key: "OUTPUT0" value: "OUTPUT0" } } }
"""
START = 'control_input { name: "S" control { kind: CONTROL_SEQUENCE_START %s } }'
STATE = 'state { input_name: "INPUT1" output_name: "OUTPUT1" data_type: TYPE_INT32 dims: -1 %s }'
SAMPLE = 'model_warmup { name: "w" batch_size: 1 inputs { key: "%s" value { %s } } }'
NOISE = make_model(
    [helper.make_node("RandomUniformLike", ["x"], ["y"])],
    {"x": ("float32", ["batch", 8])},
    {"y": ("float32", ["batch", 8])},
)


@dataclasses.dataclass
class Case:
    config: str | bytes | None
    expected: str
    """A regular expression."""
    model: object = None
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)


def first_input(fields):
    return IDENTITY.replace("dims: [ -1 ]", fields, 1)


def sequences(fields):
    return BATCHED + f"sequence_batching {{ {fields} }}"


def batching(fields):
    return BATCHED + f"dynamic_batching {{ {fields} }}"


def sample(fields, name="INPUT0"):
    return BATCHED + SAMPLE % (name, fields)


# These load without a warning, and have this summary.
SERVED = {
    "identity": Case(IDENTITY, "not batched: max_batch_size is 0"),
    "windows": Case(
        b"\xef\xbb\xbf" + batching("").replace("\n", "\r\n").encode(), "batches.* 4 .*"
    ),
    "old_mac": Case(("# a comment\n" + batching("")).replace("\n", "\r"), "batches.* 4 .*"),
    "bare": Case(None, "batches of up to 32 rows", MODELS["mlp"]),
    "empty": Case("", "batches of up to 32 rows", MODELS["mlp"]),
    "bare_mixing": Case(None, "not batched: .*mean_of_rows.*", MODELS["center"]),
    "only_a_size": Case("max_batch_size: 5", "batches of up to 5 rows", MODELS["mlp"]),
    "only_a_zero": Case("max_batch_size: 0", "batches of up to 32 rows", MODELS["mlp"]),
    "zero_and_outputs": Case("max_batch_size: 0" + "\n" + Y, "batches.* 32 .*", MODELS["mlp"]),
    "only_inputs": Case(X, "batches of up to 32 rows", MODELS["mlp"]),
    "only_whole_outputs": Case(
        Y.replace("3 }", "[-1, 3] }"), "not batched: dims include the leading axis", MODELS["mlp"]
    ),
    "no_scheduler": Case(MLP, "not batched: .* no dynamic_batching", MODELS["mlp"]),
    "ingot_backend": Case('backend: "ingot"', "batches of up to 32 rows", MODELS["mlp"]),
    "direct": Case(sequences(""), "sequences, 8 at a time; batches of up to 4 rows"),
    "oldest": Case(
        sequences("oldest { max_candidate_sequences: 7 }")
        + "instance_group [{count: 2},{count: 1}]",
        "sequences, 21 at a time; .*",
    ),
    "chain": Case(ENSEMBLE + STEP, "an ensemble of identity"),
}

# These fail to load, for this reason.
REFUSED = {
    "misspelt": Case(
        IDENTITY + "  dynamic_batchin\n{ }", r"pbtxt:4:3: .*Did you mean 'dynamic_batching'\?"
    ),
    "misspelt_within": Case(first_input("dim: 1"), r"pbtxt:2:47: .*Did you mean 'dims'\?"),
    "misspelt_value": Case(
        IDENTITY + "instance_group {\n kind: kind_cpu\n}", r"pbtxt:5:8: .*Did you mean 'KIND_CPU'\?"
    ),
    "bad_number": Case(IDENTITY + 'max_batch_size: "8"', "pbtxt:4:17: Expected integer"),
    "twice": Case(BATCHED + "max_batch_size: 2", "pbtxt:5:1: .*multiple times"),
    "two_schedulers": Case(batching("") + "\nsequence_batching {}", "pbtxt:6:1: .*along with"),
    "cut_short": Case(IDENTITY + "dynamic_batching {", "pbtxt:4:19: Expected"),
    "latin_1": Case(IDENTITY.encode() + b'runtime: "\xe9"', "not UTF-8"),
    "utf_16": Case(IDENTITY.encode("utf-16"), "is UTF-16"),
    "other_name": Case(IDENTITY + 'name: "x"', "pbtxt:4:1: name is 'x', .* is 'other_name'"),
    "negative_size": Case(IDENTITY + "max_batch_size: -1", "pbtxt:4:1: max_batch_size must be"),
    "no_dims": Case(first_input(""), r"pbtxt:2:11: input\[0\].dims is missing"),
    "zero_dims": Case(first_input("dims: [2, 0]"), r"pbtxt:2:47: input\[0\].dims has the size 0"),
    "no_type": Case(
        'backend: "identity" input [\n{ name: "a" data_type: TYPE_BOOL dims: 1 },\n{ name: "b" } ]',
        r"pbtxt:3:3: input\[1\].data_type is missing",
    ),
    "repeated_name": Case(MLP + X, r"pbtxt:4:9: input\[1\].name repeats 'x'"),
    "bad_reshape": Case(
        first_input("dims: [2, -1] reshape { shape: [-1, 2] }"), r"cannot make \[-1, 2\] of"
    ),
    "bad_format": Case(first_input("dims: 3 format: FORMAT_NCHW"), "format needs 3 dims"),
    # Fields that would change results.
    "shape_tensor": Case(first_input("dims: 1 is_shape_tensor: true"), "input.is_shape_tensor is"),
    "non_linear": Case(first_input("dims: 1 is_non_linear_format_io: true"), "format_io is for"),
    "iterative": Case(sequences("iterative_sequence: true"), "iterative_sequence is not supported"),
    "agent": Case(IDENTITY + 'model_repository_agents { agents { name: "a" } }', "agents is not"),
    "namespace": Case(
        ENSEMBLE + STEP.replace("-1", '-1 model_namespace: "n"'), "model_namespace is not"
    ),
    "batch_input": Case(
        BATCHED + 'batch_input { target_name: "n" data_type: TYPE_FP32 source_input: "INPUT0" }',
        "batch_input is supported only for a compiled model",
    ),
    "batch_source": Case(
        BATCHED + 'batch_input { target_name: "n" data_type: TYPE_FP32 source_input: "z" }',
        "source_input is 'z'",
    ),
    "decoupled": Case(
        "model_transaction_policy { decoupled: true }", "one response", MODELS["mlp"]
    ),
    "cached_sequences": Case(sequences("") + "response_cache { enable: true }", "serve sequences"),
    "cached_stream": Case(
        IDENTITY + "model_transaction_policy { decoupled: true } response_cache { enable: true }",
        "response_cache cannot serve a decoupled",
    ),
    # Backends and files.
    "tensorrt": Case('platform: "tensorrt_plan"', "backend is 'tensorrt', which Ingot does not"),
    "python": Case(None, "must define a class named TritonPythonModel", files={"1/model.py": b""}),
    "platform": Case('platform: "onnx"', "pbtxt:1:1: platform is 'onnx'"),
    "pair": Case('platform: "tensorrt_plan" backend: "onnxruntime"', "does not go with"),
    "no_file": Case(None, "has neither model.onnx nor model.ingot"),
    "missing_file": Case(MLP + 'backend: "onnxruntime"', "1/model.onnx' is missing"),
    "damaged": Case(MLP, "model.onnx", files={"1/model.onnx": b"nonsense"}),
    "no_such_version": Case(
        IDENTITY + "version_policy { specific { versions: 2 } }", "picks none .* which are 1"
    ),
    "no_labels": Case(
        IDENTITY.removesuffix("} ]\n") + 'label_filename: "l" } ]', "label_filename cannot be read"
    ),
    "outer_labels": Case(
        IDENTITY.removesuffix("} ]\n") + 'label_filename: "../identity/config.pbtxt" } ]',
        "label_filename .* outside the model's folder",
    ),
    "outer_model": Case('default_model_filename: "../../bare/1/model.onnx"', "outside the model's"),
    "absolute_model": Case('default_model_filename: "/model.onnx"', "outside the model's"),
    "outer_sample": Case(
        sample('data_type: TYPE_FP32 dims: 1 input_data_file: "../../identity/config.pbtxt"'),
        "input_data_file .* outside",
    ),
    "outer_state": Case(
        sequences(STATE % 'initial_state { data_type: TYPE_INT32 dims: 1 data_file: "../../a" }'),
        "data_file .* outside",
    ),
    "latin_1_tensor": Case(
        None,
        "a tensor is not UTF-8",
        files={"1/model.onnx": MODELS["mlp"].SerializeToString().replace(b"hidden", b"hidd\xe9n")},
    ),
    # Against the model.
    "wrong_input": Case(
        MLP.replace('"x"', '"z"'), "pbtxt:2:.* no such input. It has 'x'", MODELS["mlp"]
    ),
    "wrong_output": Case(
        MLP.replace('"y"', '"z"'), "pbtxt:3:.* It has 'y', 'hidden'", MODELS["mlp"]
    ),
    "wrong_type": Case(MLP.replace("FP32", "FP16"), "is TYPE_FP16, .* is TYPE_FP32", MODELS["mlp"]),
    "wrong_dims": Case(
        MLP.replace("8", "9"),
        r"pbtxt:2:40: .*\[-1, 9\] with the batch axis, but the model's is \[batch, 8\]",
        MODELS["mlp"],
    ),
    "wrong_rank": Case(X + Y, r"shape \[8\], but the model's is \[batch, 8\]", MODELS["mlp"]),
    "missing_input": Case(
        MLP.replace('"x"', '"a"').replace(" 8", " 2").replace(" 3", " 2"),
        "lacks the model's input 'b'",
        MODELS["add"],
    ),
    "no_batch_axis": Case(
        "max_batch_size: 4",
        r"'x' has the shape \[2, 8\], with no free leading axis",
        make_model(
            [helper.make_node("Relu", ["x"], ["y"])],
            {"x": ("float32", [2, 8])},
            {"y": ("float32", [2, 8])},
        ),
    ),
    "no_default": Case(
        MLP.replace("8", "8 optional: true"), "needs a default for 'x'", MODELS["mlp"]
    ),
    "not_flat": Case(
        MLP.replace("8", "8 allow_ragged_batch: true"), "gives 'x' the rank 1", MODELS["mlp"]
    ),
    # Schedulers.
    "large_preference": Case(batching("preferred_batch_size: [2, 5]"), "pbtxt:5:20: .*the size 5"),
    "no_default_level": Case(
        batching("priority_levels: 2"), "default_priority_level is for level 0"
    ),
    "bad_level": Case(
        batching("priority_levels: 1 default_priority_level: 1 priority_queue_policy { key: 3 }"),
        r"priority_queue_policy\[3\] is for level 3",
    ),
    "ordered_levels": Case(
        batching("priority_levels: 2 default_priority_level: 1 preserve_ordering: true"),
        "only one priority level",
    ),
    "ordered_delay": Case(
        batching(
            "preserve_ordering: true "
            "default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 1 }"
        ),
        "preserve_ordering forbids",
    ),
    "one_value": Case(sequences(START % "fp32_false_true: 1"), "needs two values"),
    "two_starts": Case(
        sequences(2 * (START % "fp32_false_true: [0, 1]")), "second CONTROL_SEQUENCE_START"
    ),
    "control_as_input": Case(
        sequences(START.replace('"S"', '"INPUT0"') % "bool_false_true: [false, true]"),
        r"supplies 'INPUT0', and so does input\[0\]",
    ),
    "float_id": Case(
        sequences(START.replace("START", "CORRID") % "data_type: TYPE_FP32"), "64-bit integers"
    ),
    "free_initial_state": Case(
        sequences(STATE % "initial_state { data_type: TYPE_INT32 dims: -1 zero_data: true }"),
        "with a size for each -1",
    ),
    "utilisation": Case(
        sequences("direct { minimum_slot_utilization: 2 max_queue_delay_microseconds: 1 }"),
        "must be from 0 to 1",
    ),
    "no_steps": Case(ENSEMBLE, "ensemble_scheduling is missing"),
    "no_platform": Case(IDENTITY + STEP, 'needs platform: "ensemble"'),
    "ensemble_instances": Case(ENSEMBLE + STEP + "instance_group {}", "not allowed on an ensemble"),
    # Warm-up.
    "sample_name": Case(sample("", "z"), r"inputs\[z\] is no input"),
    "sample_type": Case(sample("data_type: TYPE_INT8 dims: 1"), "but the input is TYPE_FP32"),
    "sample_shape": Case(sample("data_type: TYPE_FP32 dims: [1, 1]"), r"shape \[1, 1, 1\]"),
    "sample_data": Case(sample("data_type: TYPE_FP32 dims: 1"), "needs zero_data"),
    "sample_size": Case(BATCHED + "model_warmup { batch_size: 5 }", "takes at most 4"),
    "sample_lacks": Case(BATCHED + "model_warmup { batch_size: 1 }", "lacks the input 'INPUT0'"),
    "short_sample": Case(
        sample('data_type: TYPE_FP32 dims: 2 input_data_file: "d"'),
        "input_data_file does not hold the data",
        files={"warmup/d": bytes(7)},
    ),
    "failing_sample": Case(
        SAMPLE % ("ids", 'data_type: TYPE_INT64 dims: 1 input_data_file: "d"'),
        r"model_warmup\[0\] \('w'\) failed: .*Gather",
        MODELS["lookup"],
        {"warmup/d": np.int64(100).tobytes()},
    ),
}

# These load, with this warning and no other.
WARNED = {
    "optimization": Case(
        IDENTITY + "optimization { graph { level: 1 } cuda { graphs: true } }",
        "pbtxt:4:1: optimization has no effect",
    ),
    "count": Case(
        IDENTITY + "instance_group [{count: 2}, {count: 3}]", "group.count has no effect"
    ),
    "gpu": Case(IDENTITY + "instance_group { kind: KIND_GPU }", "KIND_GPU, but .* on the CPU"),
    "gpus": Case(IDENTITY + "instance_group [{gpus: 0}, {gpus: 1}]", "group.gpus has no effect"),
    "parameter": Case(
        IDENTITY + 'parameters { key: "execute_delay_ms" value { string_value: "0" } }\n'
        'parameters { key: "a.b" value { string_value: "1" } }',
        r"pbtxt:5:14: parameters\[a.b\] has no effect",
    ),
    "two_versions": Case(
        IDENTITY + 'version_policy { all {} } parameters { key: "k" value {} }',
        r"parameters\[k\] has no effect",
        files={"2/empty": b""},
    ),
    "absent_version": Case(
        IDENTITY + "version_policy { specific { versions: [1, 2] } }", "version 2, which has no"
    ),
    "zero_prefix": Case(IDENTITY, "007' is ignored", files={"007/empty": b"", "v2/empty": b""}),
    "strategy": Case(
        IDENTITY + "version_policy { all {} }",
        "strategy/batchstrategy.so' is ignored",
        files={"batchstrategy.so": b"", "2/empty": b""},
    ),
    "strategy_of_a_version": Case(
        IDENTITY,
        "2/batchstrategy.so' is ignored",
        files={"1/batchstrategy.so": b"", "2/batchstrategy.so": b""},
    ),
    "mixing": Case(CENTER + "dynamic_batching {}", "run alone: .*mean_of_rows", MODELS["center"]),
    "nothing_to_batch": Case(IDENTITY + "dynamic_batching {}", "joins no requests"),
    "no_levels": Case(batching("default_priority_level: 1"), "no effect without priority_levels"),
    "growable": Case(sequences(STATE % "use_growable_memory: true"), "use_growable_memory has no"),
    "no_cache": Case(IDENTITY + "response_cache { enable: true }", "without --cache-config"),
    "empty_sample": Case(IDENTITY + "model_warmup {}", "no effect without a batch_size"),
}

# Every field at the top of Triton's schema is read, refused or warned of.
READ = {
    *("name", "platform", "backend", "version_policy", "max_batch_size", "input", "output"),
    *("batch_input", "batch_output", "dynamic_batching", "sequence_batching", "instance_group"),
    *("ensemble_scheduling", "default_model_filename", "parameters", "model_warmup"),
    *("model_transaction_policy", "response_cache"),
}
for field in model_config_pb2.ModelConfig.DESCRIPTOR.fields:
    if field.name not in READ:
        text = f"{field.name}: " + ("{}" if field.message_type else '"a"')
        WARNED[f"only_{field.name}"] = Case(IDENTITY + text, f"4:1: {field.name} has no effect")


def write_cases(repository, cases):
    for name, case in cases.items():
        folder = write_model(repository, name, versions={1: case.model})
        files = dict(case.files)
        if case.config is not None:
            text = case.config
            files["config.pbtxt"] = text.encode() if isinstance(text, str) else text
        for path, contents in files.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_bytes(contents)


@dataclasses.dataclass
class DryRun:
    summaries: dict[str, str]
    warnings: list[str]

    def warnings_of(self, name):
        return [line for line in self.warnings if f"/{name}/" in line or f"'{name}'" in line]


def dry_run(repository, *flags):
    command = [serving.INGOT, "serve", "--dry-run", "--model-repository", repository, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    summaries = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    failed = any(summary.startswith("unavailable") for summary in summaries.values())
    assert done.returncode == int(failed), done.stderr
    return DryRun(summaries, [line for line in done.stderr.splitlines() if "warning" in line])


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    repository = tmp_path_factory.mktemp("configurations")
    for cases in (SERVED, REFUSED, WARNED):
        write_cases(repository, cases)
    return dry_run(repository)


@pytest.mark.parametrize("name", SERVED)
def test_served(outcome, name):
    assert re.fullmatch(SERVED[name].expected, outcome.summaries[name])
    assert outcome.warnings_of(name) == []


@pytest.mark.parametrize("name", REFUSED)
def test_refused(outcome, name):
    assert re.match(f"unavailable: .*{REFUSED[name].expected}", outcome.summaries[name])


@pytest.mark.parametrize("name", WARNED)
def test_warned_of_once(outcome, name):
    assert not outcome.summaries.get(name, "").startswith("unavailable")
    [warning] = outcome.warnings_of(name)
    assert re.search(WARNED[name].expected, warning)


def test_a_graph_that_mixes_rows_is_not_batched_whatever_the_configuration_says(outcome):
    assert re.fullmatch("not batched: .*mean_of_rows.*", outcome.summaries["mixing"])


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", [10]),
        ("latest { num_versions: 2 }", [9, 10]),
        ("latest { num_versions: 9 }", [0, 2, 9, 10]),
        ("all {}", [0, 2, 9, 10]),
        ("specific { versions: [9, 2] }", [2, 9]),
    ],
)
def test_version_policies(tmp_path, policy, served):
    folders = dict.fromkeys([0, 2, 9, 10, "011", "12a", -13])
    folder = write_model(tmp_path, "m", IDENTITY + f"version_policy {{ {policy} }}", folders)
    (folder / "14").touch()
    assert list(dry_run(tmp_path).summaries) == [f"m version {version}" for version in served]


def test_without_completion_a_configuration_must_be_whole(tmp_path):
    write_cases(tmp_path, {name: SERVED[name] for name in ("bare", "only_inputs", "no_scheduler")})
    summaries = dry_run(tmp_path, "--disable-auto-complete-config").summaries
    assert "has no config.pbtxt" in summaries["bare"]
    assert "output is missing" in summaries["only_inputs"]
    assert summaries["no_scheduler"].startswith("not batched")


def test_the_flag_sets_only_a_batch_size_that_the_configuration_leaves_out(tmp_path):
    write_cases(tmp_path, {name: SERVED[name] for name in ("bare", "only_a_size")})
    assert dry_run(tmp_path, "--max-batch-size=0").summaries == {
        "bare": "not batched: --max-batch-size is 0",
        "only_a_size": "batches of up to 5 rows",
    }


def test_a_random_model_is_never_cached(tmp_path):
    cached = "response_cache { enable: true }"
    write_model(tmp_path, "noise", cached, {1: NOISE})
    write_model(tmp_path, "mlp", cached, {1: MODELS["mlp"]})
    summaries = dry_run(tmp_path, "--cache-config", "local,size=1000000").summaries
    assert summaries["mlp"].endswith("responses are cached")
    assert not summaries["noise"].endswith("responses are cached")


def test_a_named_configuration_takes_the_place_of_the_usual_one(tmp_path):
    def sized(rows):
        return IDENTITY + f"max_batch_size: {rows} dynamic_batching {{}}"

    cases = {
        "both": Case(sized(2), "", files={"configs/cpu.pbtxt": sized(3).encode()}),
        "other_name": Case(sized(4), "", files={"configs/gpu.pbtxt": sized(5).encode()}),
        "chain": Case(None, "", files={"configs/cpu.pbtxt": (ENSEMBLE + STEP).encode()}),
        "identity": SERVED["identity"],
    }
    write_cases(tmp_path, cases)
    names = [f"--load-model={name}" for name in ("both", "other_name", "chain")]
    flags = ["--model-config-name=cpu", "--model-control-mode=explicit", *names]
    assert dry_run(tmp_path, *flags).summaries == {
        "both": "batches of up to 3 rows",
        "other_name": "batches of up to 4 rows",
        "chain": "an ensemble of identity",
        "identity": "not batched: max_batch_size is 0",
    }
    assert dry_run(tmp_path).summaries["both"] == "batches of up to 2 rows"
