"""HTTP over TLS, as tritonclient, curl and Python's ssl module meet it."""

import contextlib
import json
import socket
import ssl
import subprocess

import gevent.ssl
import numpy as np
import pytest
import tritonclient.http as triton
from certificates import make_certificates
from served_models import inputs, read_response
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until, write_model

LIVE = b"GET /v2/health/live HTTP/1.1\r\n\r\n"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    """From another authority."""
    return make_certificates(tmp_path_factory.mktemp("strangers"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tensor = '{{ name: "{}" data_type: TYPE_INT32 dims: {} }}'.format
    write_model(
        folder,
        "identity",
        f'backend: "identity" input {tensor("INPUT0", -1)} output {tensor("OUTPUT0", -1)}',
    )
    write_model(
        folder,
        "repeat",
        f'backend: "repeat" input {tensor("IN", -1)} output {tensor("OUT", 1)}\n'
        "model_transaction_policy { decoupled: true }",
    )
    return folder


def serve_tls(repository, files, *flags):
    tls = ["--tls-cert", files.server_cert, "--tls-key", files.server_key, "--allow-grpc=false"]
    return serving.serve(repository, *tls, *flags, program=[serving.PROBE_SERVER])


@pytest.fixture(scope="module")
def server(repository, files):
    with serve_tls(repository, files, "--http-max-input-size=5000000") as running:
        yield running


def context_for(files, identity=None, module=ssl):
    context = module.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(files.ca)
    if identity:
        context.load_cert_chain(identity.client_cert, identity.client_key)
    return context


def triton_client(server, files, identity=None):
    def factory(*_, **__):
        return context_for(files, identity, gevent.ssl)

    return triton.InferenceServerClient(server.url, ssl=True, ssl_context_factory=factory)


def connect_plainly(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


@contextlib.contextmanager
def connect(server, context, **options):
    """A read fails if the server closes the connection without ending TLS."""
    with context.wrap_socket(
        connect_plainly(server), server_hostname="localhost", suppress_ragged_eofs=False, **options
    ) as peer:
        yield peer


def exchange(peer, request=LIVE):
    peer.sendall(request)
    with peer.makefile("rb") as stream:
        return read_response(stream)


def stream_request(version, **parameters):
    body = json.dumps({"IN": [1, 2, 3], "parameters": parameters})
    head = f"POST /v2/models/repeat/generate_stream HTTP/{version}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def values_in(events):
    return [json.loads(e.removeprefix(b"data: "))["OUT"] for e in events.split(b"\n\n")[:-1]]


def test_tritonclient_infers_and_hears_refusals(server, files):
    with triton_client(server, files) as client:
        for count, coding in [(3, None), (1_000_000, None), (100_000, "gzip")]:
            values = np.arange(count, dtype=np.int32)
            result = client.infer(
                "identity",
                inputs({"INPUT0": values}),
                request_compression_algorithm=coding,
                response_compression_algorithm=coding,
            )
            np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values)
        with pytest.raises(InferenceServerException, match="--http-max-input-size"):
            client.infer("identity", inputs({"INPUT0": np.zeros(8_000_000, np.int32)}))
        assert client.is_server_ready()


def test_curl_reads_events(server, files):
    command = ["curl", "--noproxy", "*", "--silent", "--cacert", files.ca]
    command += ["-d", json.dumps({"IN": [1, 2, 3], "times": 1000})]
    url = f"https://{server.url}/v2/models/repeat/generate_stream"
    assert values_in(subprocess.check_output([*command, url])) == [1, 2, 3] * 1000


def test_events_for_http_1_0_end_with_an_orderly_close(server, files):
    with connect(server, context_for(files)) as peer, peer.makefile("rb") as stream:
        peer.sendall(stream_request("1.0"))
        assert read_response(stream)[0] == 200
        assert values_in(stream.read()) == [1, 2, 3]


def test_a_client_that_leaves_cancels_its_request(server, files):
    def failures():
        with triton_client(server, files) as client:
            [model] = client.get_inference_statistics("repeat")["model_stats"]
        return model["inference_stats"]["fail"]["count"]

    before = failures()
    with connect(server, context_for(files)) as peer:
        assert exchange(peer, stream_request("1.1", times=10**12))[0] == 200
    wait_until(lambda: failures() > before)
    assert not any("--max-stream-backlog" in line for line in server.log)


def test_plain_http_is_told_to_use_tls(server):
    with (
        triton.InferenceServerClient(server.url) as client,
        pytest.raises(InferenceServerException, match="expects TLS"),
    ):
        client.get_server_metadata()


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_tls_1_2_is_the_oldest_version(server, files):
    context = context_for(files)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.minimum_version = ssl.TLSVersion.TLSv1_1
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with connect(server, context) as peer:
        assert exchange(peer)[0] == 200
    context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"), connect(server, context):
        pass


def test_mutual_tls_admits_only_the_authoritys_clients(repository, files, strangers):
    with serve_tls(repository, files, "--tls-client-ca", files.ca) as server:
        for identity, alert in [(None, "CERTIFICATE_REQUIRED"), (strangers, "UNKNOWN_CA")]:
            with (
                connect(server, context_for(files, identity)) as peer,
                pytest.raises(ssl.SSLError, match=alert),
            ):
                exchange(peer)
        with triton_client(server, files, identity=files) as client:
            assert client.is_server_ready()

        context = context_for(files, identity=files)
        with connect(server, context) as first:
            assert exchange(first)[0] == 200
            with connect(server, context, session=first.session) as second:
                assert (exchange(second)[0], second.session_reused) == (200, True)


def test_a_handshake_is_under_the_idle_limit(repository, files):
    with (
        serve_tls(repository, files, "--idle-timeout-secs=0.2") as server,
        connect_plainly(server) as peer,
    ):
        peer.sendall(b"\x16\x03\x01")
        with contextlib.suppress(ConnectionResetError):
            assert peer.recv(1) == b""


def test_files_that_cannot_serve_fail_the_start(repository, files, strangers, tmp_path):
    locked = tmp_path / "locked.key"
    encrypt = ["openssl", "pkey", "-in", files.server_key, "-aes128", "-passout", "pass:word"]
    subprocess.run([*encrypt, "-out", locked], check=True)
    for flag, path, message in [
        ("--tls-cert", tmp_path / "absent.pem", "No such file"),
        ("--tls-cert", files.server_key, "must hold a certificate"),
        ("--tls-key", files.server_cert, "must hold an unencrypted private key"),
        ("--tls-key", locked, "must hold an unencrypted private key"),
        ("--tls-key", strangers.server_key, "does not match the certificate"),
        ("--tls-client-ca", files.client_key, "must hold the certificates"),
    ]:
        with (
            pytest.raises(RuntimeError, match=message) as failure,
            serve_tls(repository, files, flag, path),
        ):
            pass
        assert str(path) in str(failure.value)
