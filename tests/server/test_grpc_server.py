"""gRPC's port, guards and limits, and how it stops."""

import contextlib
import os
import re
import socket
import subprocess
import threading
from pathlib import Path

import grpc
import grpc_calls
import numpy as np
import pytest
import tritonclient.grpc as triton
from certificates import make_certificates
from grpc_calls import (
    SMALL_WINDOW,
    Gate,
    Stream,
    connect,
    fails,
    pending,
    request,
    serve,
    values_of,
)
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until, write_model

Health = health_pb2.HealthCheckResponse
LIVE = service_pb2.ServerLiveRequest()
INFER = "/inference.GRPCInferenceService/ModelInfer"
MIB = 1 << 20


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return grpc_calls.write_models(tmp_path_factory.mktemp("grpc"))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def server(repository):
    """With one worker, which the gate can hold, and low limits."""
    limits = ["--grpc-max-message-size", MIB, "--max-queued-bytes", 3 * MIB // 2]
    with serve(repository, "--threads", 1, "--max-header-size", 4096, *limits) as running:
        yield running


@pytest.fixture
def stub(server):
    with connect(server) as connected:
        yield connected


def failed_start(repository, *flags):
    """What a server that must not start says."""
    command = [serving.PROBE_SERVER, "--model-repository", repository, *flags]
    command += ["--allow-http=false", "--allow-metrics=false"]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    return result.stderr


def is_served(server):
    with connect(server) as stub, contextlib.suppress(grpc.RpcError):
        return stub.ServerLive(LIVE).live
    return False


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def zeros(size):
    return request("INT32", np.zeros(size // 4, np.int32))


def test_a_busy_port_fails_the_start(repository, server):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as sharer:
        for port in (sharer.getsockname()[1], server.ports["gRPC"]):
            error = failed_start(repository, "--grpc-port", port)
            assert f"cannot listen on 127.0.0.1:{port}" in error
            assert "--grpc-port" in error


def test_the_port_is_held_but_not_served_while_models_load(repository, tmp_path):
    warm_up = """model_warmup { name: "w" batch_size: 1 inputs { key: "INPUT0"
        value { data_type: TYPE_INT32 dims: 1 zero_data: true } } }"""
    config = (repository / "gated" / "config.pbtxt").read_text()
    # A model whose own folder changes while it loads would fail.
    gate = Gate(repository)
    elsewhere = f'parameters {{ key: "folder" value {{ string_value: "{gate.folder}" }} }}'
    write_model(tmp_path, "gated", f"{config}\n{warm_up}\n{elsewhere}")
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    command = [serving.PROBE_SERVER, "--model-repository", tmp_path, f"--grpc-port={port}"]
    command += ["--allow-http=false", "--allow-metrics=false"]
    with gate, subprocess.Popen(command) as loading:
        try:
            wait_until((gate.folder / "runs").read_text)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            assert "cannot listen" in failed_start(repository, "--grpc-port", port)
            gate.open()
            wait_until(lambda: is_served(serving.Server(loading, {"gRPC": port}, [])))
        finally:
            loading.kill()


@pytest.mark.parametrize(("host", "target"), [("localhost", "localhost"), ("::1", "[::1]")])
def test_other_names_of_loopback(repository, host, target):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"this machine cannot listen on {host}")
    with (
        serve(repository, "--host", host) as server,
        triton.InferenceServerClient(f"{target}:{server.ports['gRPC']}") as client,
    ):
        assert client.is_server_live()
        # Only on loopback may a client without a token change the server.
        assert (
            client.update_log_settings({"log_info": False}).settings["log_info"].bool_param is False
        )


def test_tls(repository, certificates):
    files = ["--tls-cert", certificates.server_cert, "--tls-key", certificates.server_key]
    with serve(repository, *files) as server:
        assert not is_served(server)
        trust = grpc.ssl_channel_credentials(certificates.ca.read_bytes())
        with grpc.secure_channel(server.grpc_url, trust) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            assert values_of(stub.ModelInfer(request("INT32", range(99_999)))) == list(
                range(99_999)
            )
    assert any("gRPC: " in line and "andshake" in line for line in server.log)


def test_mutual_tls(repository, certificates, tmp_path):
    flags = ["--grpc-use-ssl-mutual=true", "--grpc-root-cert", certificates.ca]
    flags += ["--grpc-server-cert", certificates.server_cert]
    flags += ["--grpc-server-key", certificates.server_key]

    def is_live(holder):
        identity = holder and {
            "private_key": holder.client_key,
            "certificate_chain": holder.client_cert,
        }
        with triton.InferenceServerClient(
            server.grpc_url, ssl=True, root_certificates=certificates.ca, **(identity or {})
        ) as client:
            return client.is_server_live()

    with serve(repository, *flags) as server:
        assert is_live(certificates)
        for stranger in (None, make_certificates(tmp_path)):
            with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
                is_live(stranger)


def test_tls_files_that_cannot_be_used_fail_the_start(repository, certificates, tmp_path):
    flags = ["--grpc-port=0", "--tls-cert", certificates.server_cert, "--tls-key"]
    assert "does not match" in failed_start(repository, *flags, certificates.client_key)
    (tmp_path / "empty.key").touch()
    assert "empty.key" in failed_start(repository, *flags, tmp_path / "empty.key")


def test_the_token_and_restrictions(repository):
    flags = ["--grpc-restricted-protocol", "statistics:admin=yes"]
    token = [("authorization", "Bearer secret")]
    statistics = service_pb2.ModelStatisticsRequest()
    with (
        serve(repository, *flags, env=os.environ | {"INGOT_ACCESS_TOKEN": "secret"}) as server,
        connect(server) as stub,
    ):
        assert stub.ServerLive(LIVE).live
        assert values_of(stub.ModelInfer(request("INT32"), metadata=token)) == [7]
        with fails("UNAUTHENTICATED", "wrong"):
            stub.ModelInfer(request("INT32"), metadata=[("authorization", "Bearer guess")])
        with Stream(stub) as silent, fails("UNAUTHENTICATED", "Bearer"):
            next(silent.responses)
        with fails("UNAVAILABLE", "restricted, expecting header 'triton-grpc-protocol-admin'"):
            stub.ModelStatistics(statistics, metadata=token)
        admin = [*token, ("triton-grpc-protocol-admin", "yes")]
        assert stub.ModelStatistics(statistics, metadata=admin).model_stats


def test_a_client_that_may_not_change_the_server_may_read_its_settings(server):
    changes = {
        "LogSettings": {"settings": {"log_info": {"bool_param": False}}},
        "TraceSetting": {"settings": {"trace_rate": {"value": ["1"]}}},
        "RepositoryModelLoad": {},
        "RepositoryModelUnload": {},
        "SystemSharedMemoryRegister": {},
        "SystemSharedMemoryUnregister": {},
    }
    with connect(server, ("grpc.default_authority", "rebound.example")) as stub:
        for method, fields in changes.items():
            with fails("PERMISSION_DENIED", "rebound.example"):
                getattr(stub, method)(getattr(service_pb2, f"{method}Request")(**fields))
        assert stub.LogSettings(service_pb2.LogSettingsRequest()).settings["log_info"].bool_param
        assert stub.TraceSetting(service_pb2.TraceSettingRequest()).settings["trace_rate"].value


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_the_limit_on_a_message(stub, compression):
    fits = zeros(MIB - 100)
    fits.id = "x" * (MIB - fits.ByteSize() - 2)
    assert fits.ByteSize() == MIB
    assert stub.ModelInfer(fits, compression=compression).id == fits.id
    fits.id += "x"
    with fails("RESOURCE_EXHAUSTED", "--grpc-max-message-size"):
        stub.ModelInfer(fits, compression=compression)


@pytest.mark.parametrize(
    ("compression", "size"),
    [(grpc.Compression.Gzip, 48 * MIB), (grpc.Compression.NoCompression, 256 * MIB)],
    ids=["gzip", "plain"],
)
def test_a_huge_message_is_refused_before_the_server_holds_all_of_it(server, compression, size):
    before = peak_memory(server)
    with grpc_calls.channel_to(server) as channel, fails("RESOURCE_EXHAUSTED"):
        channel.unary_unary(INFER)(bytes(size), compression=compression)
    assert peak_memory(server) - before < size * 2 / 3
    assert is_served(server)


@pytest.mark.parametrize("timeout", ["1H", "2562047H", "3000000H", "99999999H"])
def test_a_deadline_centuries_away_has_not_passed(server, timeout):
    """In bare HTTP/2, since grpcio shortens such a timeout."""

    def frame(kind, flags, stream, payload):
        return (
            len(payload).to_bytes(3, "big")
            + bytes([kind, flags])
            + stream.to_bytes(4, "big")
            + payload
        )

    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": INFER,
        ":authority": "localhost",
        "te": "trailers",
        "content-type": "application/grpc",
        "grpc-timeout": timeout,
    }
    block = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in headers.items()).encode()
    message = request("INT32").SerializeToString()
    data_frame, headers_frame, settings_frame, end_stream, end_headers = 0, 1, 4, 1, 4
    host, port = server.grpc_url.rsplit(":", 1)
    with socket.create_connection((host, port), 60) as client, client.makefile("rb") as answer:
        client.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(settings_frame, 0, 0, b"")
            + frame(headers_frame, end_headers, 1, block)
            + frame(data_frame, end_stream, 1, len(message).to_bytes(5, "big") + message)
        )
        while True:
            head = answer.read(9)
            payload = answer.read(int.from_bytes(head[:3], "big"))
            if head[3] == data_frame:
                break
            assert not (head[3] == headers_frame and head[4] & end_stream), payload
    assert grpc_calls.values_of(service_pb2.ModelInferResponse.FromString(payload[5:])) == [7]


def test_the_limit_on_metadata(stub):
    assert stub.ServerLive(LIVE, metadata=[("padding", "x" * 3000)]).live
    with fails("RESOURCE_EXHAUSTED"):
        stub.ServerLive(LIVE, metadata=[("padding", "x" * 5000)])


def test_the_limit_on_queued_bytes(repository, stub):
    large = zeros(MIB - 100)
    with Gate(repository) as gate, Stream(stub) as stream:
        large.model_name, large.id = "gated", "first"
        first = stub.ModelInfer.future(large)
        gate.wait_for("first")
        large.id = "second"
        with fails("UNAVAILABLE", "--max-queued-bytes"):
            stub.ModelInfer(large)
        refusal = stream.call(large)
        assert "--max-queued-bytes" in refusal.error_message
        assert refusal.infer_response.id == "second"
        gate.open()
        assert first.result().id == "first"
        assert not stream.call(large).error_message


def test_the_limits_on_connections_and_calls(repository):
    with serve(repository, "--max-connections", 2) as server, connect(server) as first:
        assert first.ServerLive(LIVE).live
        with connect(server) as second:
            assert second.ServerLive(LIVE).live
            assert not is_served(server)
        wait_until(lambda: is_served(server))

        with contextlib.ExitStack() as streams:
            for _ in range(32):
                stream = streams.enter_context(Stream(first))
                assert not stream.call(request("INT32")).error_message
            with fails("UNAVAILABLE", "32 calls are open"):
                first.ServerLive(LIVE)
        wait_until(lambda: is_served(server))
    assert sum("Raise --max-connections" in line for line in server.log) == 1


def test_idle_clients_are_dropped_unless_they_wait_or_hold_a_stream(repository):
    never = threading.Event()
    with (
        serve(repository, "--idle-timeout-secs", 2) as server,
        Gate(repository) as gate,
        connect(server) as stub,
        Stream(stub) as quiet,
        grpc_calls.channel_to(server, SMALL_WINDOW) as channel,
        socket.create_connection(("127.0.0.1", server.ports["gRPC"]), timeout=60) as mute,
    ):
        states = []
        channel.subscribe(states.append)
        stalled = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(
            iter([zeros(32 * MIB)])
        )
        waiting = stub.ModelInfer.future(request("gated", id="waiting"))
        gate.wait_for("waiting")

        with fails("DEADLINE_EXCEEDED", "has not arrived within --idle-timeout-secs"):
            channel.stream_unary(INFER)(iter(never.wait, True))
        never.set()
        while mute.recv(4096):
            pass
        # The connection is closed only once the stalled stream, too, has been ended.
        ready, idle = grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.IDLE
        wait_until(lambda: ready in states and states[-1] == idle)

        gate.open()
        assert values_of(waiting.result()) == [7]
        assert not quiet.call(request("INT32")).error_message
        with fails("DEADLINE_EXCEEDED", "has not taken a response"):
            next(stalled)


@pytest.mark.parametrize("leaving", ["cancel", "deadline", "disconnect", "stream"])
def test_a_request_whose_client_has_gone_never_runs(repository, server, stub, leaving):
    gone = request("gated", id="gone")
    with Gate(repository) as gate, connect(server) as other:
        first = stub.ModelInfer.future(request("gated", id="first"))
        gate.wait_for("first")
        if leaving == "deadline":
            with fails("DEADLINE_EXCEEDED"):
                other.ModelInfer(gone, timeout=0.3)
        elif leaving == "disconnect":
            with connect(server) as fleeting:
                call = fleeting.ModelInfer.future(gone)
                wait_until(lambda: pending(server, "gated") == 1)
        else:
            streams = leaving == "stream"
            call = (
                other.ModelStreamInfer(iter([gone])) if streams else other.ModelInfer.future(gone)
            )
            wait_until(lambda: pending(server, "gated") == 1)
            call.cancel()
        # The server has one thread for calls, so it has now seen what came before.
        for _ in range(3):
            other.ServerLive(LIVE)
        gate.open()
        first.result()
        stub.ModelInfer(request("gated", id="last"))
        assert gate.runs() == ["first", "last"]


def test_a_watch_follows_readiness(tmp_path):
    flags = ["--model-control-mode=poll", "--repository-poll-secs=0.05"]
    with serve(tmp_path, *flags) as server, grpc_calls.channel_to(server) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=60
        )
        assert next(watch).status == Health.SERVING
        write_model(tmp_path, "broken", "misspelt: 1")
        assert next(watch).status == Health.NOT_SERVING


def test_stopping_finishes_begun_requests_and_waits_for_nothing_else(repository):
    with (
        serve(repository, "--exit-timeout-secs", 600) as server,
        Gate(repository) as gate,
        connect(server) as stub,
        connect(server) as asleep,
        Stream(stub) as idle,
        Stream(stub) as busy,
        grpc_calls.channel_to(server) as channel,
        socket.create_connection(("127.0.0.1", server.ports["gRPC"])),
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == Health.SERVING
        assert asleep.ServerLive(LIVE).live
        idle.call(request("INT32"))
        busy.send(request("gated", id="streamed"))
        gate.wait_for("streamed")
        single = stub.ModelInfer.future(request("gated", range(500_000), "single"))
        wait_until(lambda: "single" in gate.runs() or pending(server, "gated") == 1)

        server.process.terminate()
        assert next(watch).status == Health.NOT_SERVING
        for ended in (watch, idle.responses):
            with fails("UNAVAILABLE", "stopping"):
                next(ended)
        assert not is_served(server)
        busy.send(request("INT32", id="late"))

        gate.open()
        assert values_of(single.result()) == list(range(500_000))
        assert next(busy.responses).infer_response.id == "streamed"
        with fails("UNAVAILABLE", "stopping"):
            for answer in busy.responses:
                assert "stopping" in answer.error_message
        assert server.process.wait(timeout=60) == 0


def test_stopping_gives_up_on_requests_after_the_timeout(repository):
    with (
        serve(repository, "--exit-timeout-secs", 1) as server,
        Gate(repository) as gate,
        connect(server) as stub,
    ):
        stuck = stub.ModelInfer.future(request("gated", id="stuck"))
        gate.wait_for("stuck")
        server.process.terminate()
        with fails("UNAVAILABLE"):
            stuck.result(timeout=60)
        gate.open()  # The answer comes when its call and the listener have ended.
        assert server.process.wait(timeout=60) == 0
