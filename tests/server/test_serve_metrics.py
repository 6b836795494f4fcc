"""Statistics through tritonclient, and metrics as Prometheus reads them."""

import concurrent.futures
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from monitored_models import ECHO, SIGNATURE, call, repository_flags
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, wait_until, write_model

ODD_NAME = 'say "é"'
CONFIGS = {
    "cached": ECHO + "response_cache {enable: true}",
    "gated": f"""backend: "gated" {SIGNATURE}
        dynamic_batching {{default_queue_policy {{max_queue_size: 2}}}}""",
    "stream": """backend: "repeat" model_transaction_policy {decoupled: true}
        input {name: "IN" data_type: TYPE_INT32 dims: -1}
        output {name: "OUT" data_type: TYPE_INT32 dims: 1}""",
    ODD_NAME: ECHO,
}


@pytest.fixture
def server(tmp_path):
    flags = repository_flags(tmp_path, **CONFIGS)
    write_model(tmp_path / "models", "twice", ECHO + "version_policy {all {}}", {1: None, 2: None})
    flags += ["--cache-config", "local,size=65536", "--threads", 1]
    with serving.serve(*flags, program=[serving.PROBE_SERVER]) as running:
        yield running


def statistics(protocol, client, model="", version=""):
    return client.get_inference_statistics(model, version, **protocol.as_json)["model_stats"]


def counts(tallies):
    """Those that are not 0. gRPC's JSON leaves them out, and holds the others as strings."""
    found = {name: int(tally.get("count", 0)) for name, tally in tallies.items()}
    return {name: count for name, count in found.items() if count}


def scrape(server):
    with urllib.request.urlopen(server.metrics_url) as response:
        return response.read().decode()


def metrics(server, model=None):
    """A model's samples, or the machine's, by their names and further labels."""
    samples = {}
    for name, labels, value in re.findall(r"^(\w+)(?:{(.*)})? (\S+)$", scrape(server), re.M):
        labels = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels))
        if labels.pop("model", None) == model:
            labels.pop("version", None)
            samples[" ".join([name, *labels.values()])] = float(value)
    return samples


def test_statistics_count_requests_rows_batches_and_cache_hits(protocol, server):
    with protocol.connect(server) as client:
        start = time.time()
        for rows in [1, 3, 3]:
            call(protocol, client, "echo", rows)
            call(protocol, client, "cached", rows)
        end = time.time()
        (echo,) = statistics(protocol, client, "echo")
        (cached,) = statistics(protocol, client, "cached")

    stages = ["compute_input", "compute_infer", "compute_output"]
    assert (int(echo["inference_count"]), int(echo["execution_count"])) == (7, 3)
    assert counts(echo["inference_stats"]) == dict.fromkeys(["success", "queue", *stages], 3)
    assert {int(batch.pop("batch_size")): counts(batch) for batch in echo["batch_stats"]} == {
        1: dict.fromkeys(stages, 1),
        3: dict.fromkeys(stages, 2),
    }
    assert start * 1000 - 1 <= int(echo["last_inference"]) <= end * 1000
    ns = {name: int(tally.get("ns", 0)) for name, tally in echo["inference_stats"].items()}
    assert 0 < sum(ns[name] for name in ["queue", *stages]) <= ns["success"] < (end - start) * 1e9

    assert (int(cached["inference_count"]), int(cached["execution_count"])) == (4, 2)
    assert counts(cached["inference_stats"]) == {
        **dict.fromkeys(["success", "queue"], 3),
        **dict.fromkeys([*stages, "cache_miss"], 2),
        "cache_hit": 1,
    }


def test_statistics_are_chosen_by_name_and_version(protocol, server):
    with protocol.connect(server) as client:
        call(protocol, client, "twice", model_version="1")
        call(protocol, client, "chain")

        def successes(*choice):
            return {
                (model["name"], model["version"]): counts(model["inference_stats"]).get("success")
                for model in statistics(protocol, client, *choice)
            }

        assert successes("twice") == {("twice", "1"): 1, ("twice", "2"): None}
        assert successes("twice", "2") == {("twice", "2"): None}
        assert successes().items() > {(("chain", "1"), 1), (("echo", "1"), 2)}
        for unknown in [("absent",), ("twice", "3")]:
            with pytest.raises(InferenceServerException, match="unknown model"):
                successes(*unknown)


def test_metrics_agree_with_the_statistics(server):
    http = Protocol("http")
    with http.connect(server) as client:
        for rows in [1, 3, 3]:
            call(http, client, "cached", rows)
        tallies = statistics(http, client, "cached")[0]["inference_stats"]

    durations = {
        "nv_inference_request_duration_us": "success",
        "nv_inference_queue_duration_us": "queue",
        "nv_inference_compute_input_duration_us": "compute_input",
        "nv_inference_compute_infer_duration_us": "compute_infer",
        "nv_inference_compute_output_duration_us": "compute_output",
        "nv_cache_hit_duration_per_model": "cache_hit",
        "nv_cache_miss_duration_per_model": "cache_miss",
    }
    expected = {metric: tallies[name]["ns"] // 1000 for metric, name in durations.items()} | {
        "nv_inference_request_success": 3,
        "nv_inference_count": 4,
        "nv_inference_exec_count": 2,
        "nv_cache_num_hits_per_model": 1,
        "nv_cache_num_misses_per_model": 2,
        "ingot_request_duration_seconds_count": 3,
        "ingot_request_duration_seconds_sum": pytest.approx(tallies["success"]["ns"] / 1e9),
        "ingot_batch_size_bucket 2": 1,
        "ingot_batch_size_bucket 4": 2,
    }
    found = metrics(server, "cached")
    assert {name: found[name] for name in expected} == expected

    machine = metrics(server)
    assert 0 <= machine["nv_cpu_utilization"] <= 1
    assert 1 << 20 < machine["nv_cpu_memory_used_bytes"] < machine["nv_cpu_memory_total_bytes"]
    assert 1 << 20 < machine["process_resident_memory_bytes"] < 1 << 32


def test_metrics_show_the_queue_and_why_requests_failed(server, tmp_path):
    grpc = Protocol("grpc")
    closed, runs = (tmp_path / "models/gated/1" / name for name in ["closed", "runs"])
    closed.touch()
    with grpc.connect(server) as client, concurrent.futures.ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(call, grpc, client, "gated")
            wait_until(runs.exists)
            pool.submit(call, grpc, client, "gated", 2)
            wait_until(lambda: metrics(server, "gated")["nv_inference_pending_request_count"] == 1)
            with pytest.raises(InferenceServerException, match="Exceeds maximum queue size"):
                call(grpc, client, "gated")
        finally:
            closed.unlink()
        pool.shutdown()

        responses = []
        client.start_stream(lambda result, error: responses.append(error))
        numbers = grpc.inputs(IN=np.arange(3, dtype=np.int32))
        client.async_stream_infer("stream", numbers, parameters={"fail_at": 1})
        wait_until(lambda: any(responses))
        client.stop_stream()

    def failures(model):
        found = metrics(server, model).items()
        return {name.split()[1]: count for name, count in found if "failure" in name and count}

    assert metrics(server, "gated")["nv_inference_pending_request_count"] == 0
    assert failures("gated") == {"REJECTED": 1}
    assert failures("stream") == {"BACKEND": 1}
    assert metrics(server, "stream")["nv_inference_first_response_histogram_ms_count"] == 1


def test_promtool_objects_only_to_tritons_names(server):
    text = scrape(server)
    assert 'nv_inference_count{model="say \\"é\\"",version="1"} 0' in text
    promtool = Path(sys.executable).with_name("promtool")
    checked = subprocess.run(
        [promtool, "check", "metrics"], input=text, capture_output=True, encoding="utf-8"
    )
    # 3 is its status for text that parses and has faults of style.
    assert checked.returncode == 3, checked.stderr
    style = (
        r'nv_\w+ (counter metrics should have "_total" suffix'
        r"|metric names should not contain abbreviated units"
        r"|metric name should not include type 'histogram'"
        r'|non-histogram and non-summary metrics should not have "_count" suffix)'
    )
    assert [line for line in checked.stderr.splitlines() if not re.fullmatch(style, line)] == []
