"""Who may call the server, and who may change it, over both protocols."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import plain_http
import pytest
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol, write_model

CONFIG = """
backend: "identity"
input { name: "INPUT0" data_type: TYPE_INT32 dims: 1 }
output { name: "OUTPUT0" data_type: TYPE_INT32 dims: 1 }
"""
NETWORK = Path("/proc/self/ns/net")
TOKEN = {"authorization": "Bearer s3cret"}
NO_TOKEN = {"http": "401", "grpc": "StatusCode.UNAUTHENTICATED"}
FORBIDDEN = {"http": "403", "grpc": "StatusCode.PERMISSION_DENIED"}
RESTRICTED = {"http": "403", "grpc": "StatusCode.UNAVAILABLE"}

# Methods of tritonclient, with their arguments.
CHANGES = [
    ("load_model", "m"),
    ("unload_model", "m"),
    ("register_system_shared_memory", "region", "/ingot-absent", 4),
    ("unregister_system_shared_memory",),
    ("update_log_settings", {"log_verbose_level": 0}),
    ("update_trace_settings", "m", {"trace_rate": "7"}),
]
READS = [
    ("get_server_metadata",),
    ("get_model_metadata", "m"),
    ("get_model_config", "m"),
    ("get_model_repository_index",),
    ("get_inference_statistics",),
    ("get_system_shared_memory_status",),
    ("get_log_settings",),
    ("get_trace_settings",),
]


def serve(repository, *flags, token=None):
    env = {name: value for name, value in os.environ.items() if name != "INGOT_ACCESS_TOKEN"}
    if token:
        env["INGOT_ACCESS_TOKEN"] = token
    explicit = ["--model-control-mode=explicit", "--load-model=m", "--allow-client-shm=true"]
    return serving.serve("--model-repository", repository, *explicit, *flags, env=env)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models"), "m", CONFIG).parent


@pytest.fixture(scope="module")
def open_server(repository):
    with serve(
        repository,
        "--allowed-host=models.internal",
        "--http-restricted-api=statistics:Admin-Key=k",
        "--grpc-restricted-protocol=statistics:admin-key=k",
    ) as running:
        yield running


@pytest.fixture(scope="module")
def guarded_server(repository):
    with serve(repository, token="s3cret") as running:
        yield running


def inference(protocol):
    return ("infer", "m", protocol.inputs(INPUT0=np.array([7], np.int32)))


def perform(client, call, headers=None):
    return getattr(client, call[0])(*call[1:], headers=dict(headers or {}))


def assert_refused(protocol, client, calls, headers, statuses, message):
    for call in calls:
        with pytest.raises(InferenceServerException, match=message) as refusal:
            perform(client, call, headers)
        assert refusal.value.status() == statuses[protocol.name], call


def assert_can_change(client, headers=None):
    client.unload_model("m", headers=headers)
    assert not client.is_model_ready("m")
    client.load_model("m", headers=headers)
    assert client.is_model_ready("m")


def test_the_token_guards_all_but_health(guarded_server, protocol):
    calls = [*CHANGES, *READS, inference(protocol)]
    with protocol.connect(guarded_server) as client:
        assert_refused(protocol, client, calls, {}, NO_TOKEN, "needs its access token")
        assert_refused(protocol, client, calls, {"authorization": "Bearer s3"}, NO_TOKEN, "wrong")
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m")

        for call in READS:
            perform(client, call, TOKEN)
        assert perform(client, inference(protocol), TOKEN).as_numpy("OUTPUT0") == [7]
        assert_can_change(client, {"authorization": "bEaReR s3cret"})


@pytest.mark.parametrize(
    "page",
    [{"origin": "https://page.example"}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}],
)
def test_a_page_on_another_origin_changes_nothing(open_server, guarded_server, protocol, page):
    for server in (open_server, guarded_server):
        with protocol.connect(server) as client:
            assert_refused(protocol, client, CHANGES, page | TOKEN, FORBIDDEN, "another origin")
            assert perform(client, inference(protocol), page | TOKEN).as_numpy("OUTPUT0") == [7]


def test_a_rebound_host_name_changes_nothing_without_the_token(open_server, guarded_server):
    protocol = Protocol("http")
    rebound = {"Host": "page.example:8000", "Origin": "http://page.example:8000"}
    with protocol.connect(open_server) as client:
        assert_refused(protocol, client, CHANGES, rebound, FORBIDDEN, "--allowed-host")
        for host in ("localhost:8000", "Models.Internal"):
            assert_can_change(client, {"Host": host})
    with protocol.connect(guarded_server) as client:
        assert_can_change(client, rebound | TOKEN)


def test_a_restricted_group_needs_its_header(open_server, protocol):
    noun, key = {
        "http": ("API", "Admin-Key"),
        "grpc": ("protocol", "triton-grpc-protocol-admin-key"),
    }[protocol.name]
    message = f"This {noun} is restricted, expecting header '{key}'"
    statistics = ("get_inference_statistics",)
    with protocol.connect(open_server) as client:
        for headers in ({}, {key: "wrong"}):
            assert_refused(protocol, client, [statistics], headers, RESTRICTED, message)
        assert "model_stats" in str(perform(client, statistics, {key: "k"}))
        assert_can_change(client)


def test_beyond_loopback_a_change_needs_the_token(repository):
    """Runs the check below in a network of its own, where 0.0.0.0 is open to nobody else."""
    unshare = ["unshare", "--map-root-user", "--net"]
    probe = subprocess.run([*unshare, "true"], capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        pytest.skip(f"a private network namespace is not permitted here: {probe.stderr}")
    subprocess.run(
        [*unshare, sys.executable, __file__, repository, NETWORK.readlink()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )


def check_beyond_loopback(repository, outer_network):
    assert NETWORK.readlink() != Path(outer_network)
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))

    protocols = [Protocol("http"), Protocol("grpc")]
    with serve(repository, "--host=0.0.0.0") as server:
        for protocol in protocols:
            with protocol.connect(server) as client:
                assert_refused(protocol, client, CHANGES, TOKEN, FORBIDDEN, "INGOT_ACCESS_TOKEN")
                for call in READS:
                    perform(client, call)
                assert perform(client, inference(protocol)).as_numpy("OUTPUT0") == [7]
    with serve(repository, "--host=0.0.0.0", token="s3cret") as server:
        for protocol in protocols:
            with protocol.connect(server) as client:
                assert_refused(protocol, client, CHANGES, {}, NO_TOKEN, "needs its access token")
                assert_can_change(client, TOKEN)


if __name__ == "__main__":
    check_beyond_loopback(*sys.argv[1:])


def test_a_client_without_the_token_cannot_use_up_the_queued_bytes(repository):
    """A body that counted would get 503."""
    body, infer = b" " * 2000, "/v2/models/m/infer"
    with serve(repository, "--max-queued-bytes=1000", token="s3cret") as server:
        assert plain_http.call(server, "POST", infer, body, TOKEN)[0] == 503
        assert plain_http.call(server, "POST", infer, body)[0] == 401
        assert plain_http.call(server, "GET", "/v2/health/live", body)[0] == 200
        metrics = SimpleNamespace(url=urlsplit(server.metrics_url).netloc)
        with plain_http.opened(metrics, "POST", "/metrics", body) as response:
            assert response.status == 405
