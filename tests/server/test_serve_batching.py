"""Dynamic batching as tritonclient sees it, on a server whose only worker a test can hold."""

import contextlib
import http.client
import json
import re
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import served_models
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, wait_until, write_model

AN_HOUR = 3_600_000_000
SIGNATURE = """
input { name: "INPUT0" data_type: TYPE_INT32 dims: -1 }
output { name: "OUTPUT0" data_type: TYPE_INT32 dims: -1 }
"""
# The most rows in a batch, and the fields of dynamic_batching.
GATED = {
    "gate": (1, ""),
    "plain": (2, ""),
    "other": (2, ""),
    "preferred": (8, "preferred_batch_size: [2, 4]"),
    "patient": (2, f"max_queue_delay_microseconds: {AN_HOUR}"),
    "brief": (2, "max_queue_delay_microseconds: 1000"),
    "ranked": (2, "priority_levels: 3 default_priority_level: 2"),
    "bounded": (4, "default_queue_policy { max_queue_size: 3 }"),
    "hasty": (2, "default_queue_policy { default_timeout_microseconds: 1000 }"),
    "lenient": (2, "default_queue_policy { allow_timeout_override: true }"),
    "delaying": (2, "default_queue_policy { timeout_action: DELAY allow_timeout_override: true }"),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("batching")
    for name, (rows, policy) in GATED.items():
        batching = f"max_batch_size: {rows} dynamic_batching {{ {policy} }}"
        write_model(folder, name, f'backend: "gated" {batching} {SIGNATURE}')
    config = f"max_batch_size: 3 dynamic_batching {{ max_queue_delay_microseconds: {AN_HOUR} }}"
    write_model(folder, "lookup", f'backend: "onnxruntime" {config}', {1: served_models.lookup()})
    write_model(folder, "wide", versions={1: served_models.wide()})
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with serving.serve(repository, "--threads", 1, program=[serving.PROBE_SERVER]) as running:
        yield running


class Traffic:
    """Sends requests without waiting for their answers, and tells how they were batched."""

    def __init__(self, server, repository, protocol, pool):
        self.server, self.repository, self.protocol, self.pool = server, repository, protocol, pool

    def call(self, model, feed, output, **options):
        def run():
            with self.protocol.connect(self.server) as client:
                inputs = self.protocol.inputs(**feed)
                return client.infer(model, inputs, **options).as_numpy(output)

        return self.pool.submit(run)

    def send(self, model, name, shape=(1, 1), **options):
        """A future that fails unless the request gets its own data back."""
        data = np.full(shape, ord(name[0]), np.int32)
        answer = self.call(model, {"INPUT0": data}, "OUTPUT0", request_id=name, **options)
        return self.pool.submit(
            lambda: np.testing.assert_array_equal(answer.result(), data, strict=True)
        )

    def queue(self, model, name, shape=(1, 1), **options):
        """The same, but returns only once the request is in the model's queue."""
        before = self.waiting(model)
        future = self.send(model, name, shape, **options)
        wait_until(lambda: self.waiting(model) > before or future.done())
        return future

    def metric(self, name, *labels):
        with urllib.request.urlopen(self.server.metrics_url) as page:
            samples = re.findall(rf"^{name}{{(.*)}} (\S+)$", page.read().decode(), re.MULTILINE)
        return sum(float(value) for text, value in samples if all(x in text for x in labels))

    def waiting(self, model):
        return self.metric("nv_inference_pending_request_count", f'model="{model}"')

    def failures(self, model, *labels):
        return self.metric("nv_inference_request_failure", f'model="{model}"', *labels)

    def batches(self, model):
        runs = self.repository / model / "1" / "runs"
        return runs.read_text().splitlines() if runs.exists() else []

    @contextlib.contextmanager
    def closed(self, model):
        """A batch of `model` that starts meanwhile keeps the worker."""
        marker = self.repository / model / "1" / "closed"
        marker.touch()
        try:
            yield
        finally:
            marker.unlink()

    @contextlib.contextmanager
    def held(self):
        """Keeps the worker busy."""
        with self.closed("gate"):
            holder = self.send("gate", "holder")
            wait_until(lambda: self.batches("gate"))
            yield
        finish(holder)


@pytest.fixture
def traffic(server, repository, protocol):
    for runs in repository.glob("*/1/runs"):
        runs.unlink()
    pool = ThreadPoolExecutor(32)
    yield Traffic(server, repository, protocol, pool)
    pool.shutdown(wait=False)


def finish(*futures):
    for future in futures:
        future.result(timeout=60)


def assert_unavailable(future, text):
    with pytest.raises(InferenceServerException, match=text) as raised:
        finish(future)
    assert raised.value.status() in ("503", "StatusCode.UNAVAILABLE")


def test_the_largest_preferred_size_goes_first(traffic):
    with traffic.held():
        futures = [traffic.queue("preferred", name) for name in "abcdefg"]
    finish(*futures)
    assert traffic.batches("preferred") == ["a b c d", "e f", "g"]


def test_a_request_waits_for_its_like_and_holds_back_no_other_shape(traffic):
    first = traffic.queue("patient", "a", (1, 5))
    finish(traffic.queue("patient", "b", (1, 6)), traffic.send("patient", "c", (1, 6)))
    finish(first, traffic.send("patient", "d", (1, 5)))
    assert traffic.batches("patient") == ["b c", "a d"]


def test_a_lone_request_runs_when_the_delay_ends(traffic):
    finish(traffic.send("brief", "a"))
    assert traffic.batches("brief") == ["a"]


def test_higher_priorities_run_first(traffic):
    priorities = {"a": 3, "b": 0, "c": 9, "d": 1, "e": 1}
    with traffic.held():
        futures = [traffic.queue("ranked", name, priority=p) for name, p in priorities.items()]
    finish(*futures)
    assert traffic.batches("ranked") == ["d e", "b c", "a"]


def test_a_full_queue_refuses_at_once_and_counts_rows(traffic):
    with traffic.held():
        first = traffic.queue("bounded", "a", (2, 1))
        assert_unavailable(traffic.send("bounded", "b", (2, 1)), "Exceeds maximum queue size")
        last = traffic.queue("bounded", "c")
    finish(first, last)
    assert traffic.batches("bounded") == ["a c"]


def test_a_timeout_is_answered_while_the_worker_is_busy(traffic):
    with traffic.held():
        patient = traffic.queue("lenient", "a")
        assert_unavailable(traffic.send("lenient", "b", timeout=1000), "Request timeout expired")
        assert_unavailable(traffic.send("hasty", "c"), "Request timeout expired")
    finish(patient)
    assert (traffic.batches("lenient"), traffic.batches("hasty")) == (["a"], [])


def test_a_timeout_may_only_delay(traffic):
    with traffic.held():
        futures = [traffic.queue("delaying", "a", timeout=1), traffic.queue("delaying", "b")]
    finish(*futures)
    assert traffic.batches("delaying") == ["b a"]


@contextlib.contextmanager
def a_call_that_is_abandoned(traffic, model):
    """Three rows, whose client leaves at the end of the block."""
    if traffic.protocol.name == "grpc":
        with traffic.protocol.connect(traffic.server) as client:
            inputs = traffic.protocol.inputs(INPUT0=np.ones((3, 1), np.int32))
            call = client.async_infer(model, inputs, lambda result, error: None, request_id="gone")
            yield
            call.cancel()
    else:
        tensor = {"name": "INPUT0", "datatype": "INT32", "shape": [3, 1], "data": [1, 1, 1]}
        with contextlib.closing(http.client.HTTPConnection(traffic.server.url)) as connection:
            body = json.dumps({"id": "gone", "inputs": [tensor]})
            connection.request("POST", f"/v2/models/{model}/infer", body)
            yield


def test_a_request_whose_client_has_gone_never_runs(traffic):
    def cancellations():
        return traffic.failures("bounded", 'reason="CANCELED"')

    def takes_its_place():
        future = traffic.send("bounded", "a")
        wait_until(lambda: future.done() or cancellations() > before)
        return None if future.done() else future

    before = cancellations()
    with traffic.held():
        with a_call_that_is_abandoned(traffic, "bounded"):
            wait_until(lambda: traffic.waiting("bounded") == 1)
        # The queue is full until the server has noticed.
        admitted = wait_until(takes_its_place)
    finish(admitted)
    assert traffic.batches("bounded") == ["a"]


@pytest.mark.parametrize("protocol", [Protocol("grpc")], ids=["grpc"])
def test_a_request_past_its_deadline_never_runs(traffic):
    def reaches_the_server_and_expires():
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED|timeout expired"):
            finish(traffic.send("plain", "late", client_timeout=0.2))
        return traffic.failures("plain") > before and traffic.waiting("plain") == 0

    before = traffic.failures("plain")
    with traffic.held():
        wait_until(reaches_the_server_and_expires)
    finish(traffic.send("plain", "a"))
    assert traffic.batches("plain") == ["a"]


def test_a_backlog_does_not_starve_another_model(traffic):
    with traffic.closed("other"):
        with traffic.held():
            futures = [traffic.queue("plain", name) for name in "abcdef"]
            futures.append(traffic.queue("other", "g"))
        wait_until(lambda: traffic.batches("other"))
        assert traffic.batches("plain") == ["a b"]
    finish(*futures)
    assert traffic.batches("plain") == ["a b", "c d", "e f"]


def test_bad_data_in_a_compiled_batch_fails_only_its_own_request(traffic):
    # The model waits for all three, and its table has 100 rows.
    feeds = [{"ids": np.array([ids])} for ids in ([1, 2], [3, 100], [5, 99])]
    first, bad, last = (traffic.call("lookup", feed, "y") for feed in feeds)
    reference = served_models.reference(served_models.lookup())
    for future, feed in (first, feeds[0]), (last, feeds[2]):
        np.testing.assert_array_equal(future.result(timeout=60), reference(feed)["y"])
    with pytest.raises(InferenceServerException) as raised:
        finish(bad)
    assert raised.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")


def sentence(length):
    return {"ids": np.random.default_rng(length).integers(0, 100, (1, length))}


def send_at_once(traffic, feeds):
    with traffic.held():
        futures = [traffic.call("wide", feed, "y") for feed in feeds]
        wait_until(lambda: traffic.waiting("wide") == len(feeds))
    return futures


def test_requests_in_lockstep_get_exactly_the_answers_that_they_get_alone(traffic):
    # The model's softmax runs along the length, so any padding or packing would show.
    feeds = [sentence(length) for length in (1, 2, 7, 16, 33, 100)]
    *futures, bad = send_at_once(traffic, [*feeds, {"ids": np.array([[1, 100, 2]])}])
    with pytest.raises(InferenceServerException, match="out of range"):
        finish(bad)
    together = [future.result(timeout=60) for future in futures]
    reference = served_models.reference(served_models.wide())
    for feed, answer in zip(feeds, together, strict=True):
        np.testing.assert_array_equal(answer, traffic.call("wide", feed, "y").result(timeout=60))
        expected = reference(feed)["y"]
        np.testing.assert_allclose(answer, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("length", "executions"), [(4, 1), (40, 2), (200, 4)])
def test_a_batch_ends_once_it_has_enough_work(traffic, length, executions):
    def count():
        return traffic.metric("nv_inference_exec_count", 'model="wide"')

    before = count()
    finish(*send_at_once(traffic, [sentence(length)] * 4))
    assert count() - before == executions
