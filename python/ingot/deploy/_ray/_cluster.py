"""The connection to a Ray cluster that is already running, and the address of its HTTP proxy."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit

import ray
from ray import serve
from ray._private.services import get_ray_address_from_environment
from ray.serve.context import _get_global_client

from ingot._errors import Error, InvalidArgument

_CLIENT_SCHEME = "ray://"
_EVERY_INTERFACE = ("0.0.0.0", "::")

# A process has one connection to Ray.
_lock = threading.RLock()


class ClusterDown(Error):
    """The head node's machine is there, and Ray is not running on it."""


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[str]:
    """Yields an address by which a later process finds the same cluster.

    A connection that the caller has made is used and left open. Otherwise none is left behind, so
    the caller's own `ray.init` still works, and the cluster's end cannot end the caller.
    """
    with _lock, contextlib.ExitStack() as stack:
        if ray.is_initialized():
            if address not in (None, "auto"):
                _check_connected_to(str(address))
        else:
            serve_logger = logging.getLogger("ray.serve")
            stack.callback(serve_logger.setLevel, serve_logger.level)
            serve_logger.setLevel(logging.WARNING)
            stack.callback(ray.shutdown)
            _connect(address)
        try:
            yield _current_address()
        except (ray.exceptions.RayError, serve.exceptions.RayServeException, TimeoutError) as error:
            raise Error(f"Ray failed: {last_line(str(error))}", "unavailable") from error


def start_proxy(host: str | None, port: int | None) -> str:
    """Starts Serve unless it is running, and returns the URL of the head node's proxy."""
    wanted = {key: value for key, value in (("host", host), ("port", port)) if value is not None}
    if _get_global_client(raise_if_no_controller_running=False) is None:
        try:
            serve.start(http_options=wanted)
        except ray.exceptions.RayError as error:
            # Left running, it would hold every later endpoint to the address that failed.
            serve.shutdown()
            raise Error(
                f"Ray Serve did not start: {last_line(str(error))} "
                "The options host and port say where it listens",
                "unavailable",
            ) from error

    # Only the dashboard tells this in public, and a cluster need not have one.
    http = _get_global_client().http_config
    if http.host is None:
        raise Error("Ray Serve runs on this cluster without its HTTP proxy", "unsupported")
    for key, value in wanted.items():
        if getattr(http, key) != value:
            raise InvalidArgument(
                f"Ray Serve is running with the {key} {getattr(http, key)}, which all of a "
                f"cluster's endpoints share, so it cannot be {value}. Leave the option '{key}' out"
            )
    if http.root_url:
        return str(http.root_url).rstrip("/")

    reached = _head_address() if http.host in _EVERY_INTERFACE else http.host
    scheme = "https" if http.ssl_certfile else "http"
    url = f"{scheme}://{f'[{reached}]' if ':' in reached else reached}:{http.port}"
    try:
        _knock(reached, http.port)
    except OSError as error:
        raise Error(
            f"Ray Serve's proxy cannot be reached from here at {url}: {error}. To deploy from "
            "another machine than the head node, Serve must be started with the host 0.0.0.0",
            "unavailable",
        ) from error
    return url


def last_line(message: str) -> str:
    """Ray's messages hold whole tracebacks, which end with the cause."""
    return message.strip().rpartition("\n")[2]


def _connect(address: str | None) -> None:
    if address is None or address == "auto":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    if address == "auto":
        address = _local_cluster()
    # ray.init would try for many minutes.
    try:
        _knock(*_host_and_port(address))
    except OSError as error:
        # A client's port is often a tunnel, and may be closed while the cluster runs.
        is_direct = not address.startswith(_CLIENT_SCHEME)
        kind = ClusterDown if is_direct and isinstance(error, ConnectionRefusedError) else Error
        raise kind(f"no Ray cluster answers at {address}: {error}", "unavailable") from error
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except ray.exceptions.AuthenticationError as error:
        raise InvalidArgument(f"Ray at {address} did not admit this process: {error}") from error
    except (ConnectionError, RuntimeError) as error:
        raise Error(f"cannot connect to Ray at {address}: {error}", "unavailable") from error
    finally:
        # In the main thread ray.init sets a handler of its own, which ray.shutdown leaves.
        if handler is not None and signal.getsignal(signal.SIGTERM) != handler:
            signal.signal(signal.SIGTERM, handler)


def _local_cluster() -> str:
    """What ray.init takes "auto" to mean. After a crash, that is a cluster which is gone."""
    try:
        return str(get_ray_address_from_environment("auto", None))
    except ConnectionError as error:
        raise Error(
            "no Ray cluster runs on this machine. Start one with `ray start --head`, or name one "
            "with the option 'address' or RAY_ADDRESS",
            "unavailable",
        ) from error


def _current_address() -> str:
    if ray.util.client.ray.is_connected():
        return f"{_CLIENT_SCHEME}{ray.util.client.ray.get_context().client_worker._conn_str}"
    return str(ray.get_runtime_context().gcs_address)


def _check_connected_to(address: str) -> None:
    current = _current_address()
    if address != current and not _sockets_of(address) & _sockets_of(current):
        raise InvalidArgument(
            f"this process is connected to the Ray cluster at {current}, but the endpoint's is at "
            f"{address}. Call ray.shutdown() first"
        )


def _sockets_of(address: str) -> set[tuple[str, int]]:
    host, port = _host_and_port(address)
    try:
        found = {str(entry[4][0]) for entry in socket.getaddrinfo(host, port)}
    except OSError as error:
        raise InvalidArgument(f"cannot look up the Ray address {address}: {error}") from error
    if found & {"127.0.0.1", "::1"}:
        # Ray takes loopback to mean this node's own address.
        found.add(ray.util.get_node_ip_address())
    return {(each, port) for each in found}


def _host_and_port(address: str) -> tuple[str, int]:
    """Also refuses "local", for which Ray would start a cluster that ends with this process."""
    with contextlib.suppress(ValueError):
        parts = urlsplit("//" + address.removeprefix(_CLIENT_SCHEME))
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    raise InvalidArgument(
        f"{address!r} is not the address of a running Ray cluster. Give its head node as "
        "HOST:PORT (the port is usually 6379) or ray://HOST:PORT, or 'auto'"
    )


def _head_address() -> str:
    if ray.util.client.ray.is_connected():
        return _host_and_port(_current_address())[0]
    heads = (node for node in ray.nodes() if "node:__internal_head__" in node["Resources"])
    return str(next(heads)["NodeManagerAddress"])


def _knock(host: str, port: int) -> None:
    socket.create_connection((host, port), timeout=10).close()
