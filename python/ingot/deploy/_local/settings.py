"""The options of a local endpoint, and the commands of its replicas."""

import ctypes
import os
import re
from dataclasses import dataclass
from pathlib import Path

import ingot
from ingot._arguments import wrong_argument
from ingot._errors import InvalidArgument
from ingot.deploy._platform import Release

PACKAGE = Path(ingot.__file__).absolute().parent
COMMAND = PACKAGE / "bin" / "ingot"

_MOST_REPLICAS = 256
# The options that are whole numbers, with the least and the most.
_RANGES = {
    "port": (0, 65535),
    "grpc_port": (0, 65535),
    "threads": (1, 256),
    "drain_secs": (1, 3600),
    "exit_timeout_secs": (0, 3600),
}
# Flags of `ingot serve`, which checks their values itself.
_SERVER_FLAGS = (
    "grpc_max_message_size",
    "http_max_input_size",
    "idle_timeout_secs",
    "log_format",
    "log_verbose",
    "max_batch_size",
    "max_connections",
    "max_header_size",
    "max_json_depth",
    "max_queue_size",
    "max_queued_bytes",
)


@dataclass(frozen=True)
class Settings:
    host: str
    port: int  # 0 for any.
    grpc_port: int
    commands: list[list[str]]  # One for each replica.
    stop_secs: int  # How long a replica may take to stop, before it is killed.


def settings_of(name: str, release: Release) -> Settings:
    options = release.options
    known = sorted(["host", *_RANGES, *_SERVER_FLAGS])
    if unknown := [key for key in options if key not in known]:
        raise InvalidArgument(
            f"a local endpoint has no option '{unknown[0]}'. It has {', '.join(known)}"
        )
    if release.replicas > _MOST_REPLICAS:
        raise InvalidArgument(
            f"a local endpoint has at most {_MOST_REPLICAS} replicas, not {release.replicas}"
        )
    host = options.get("host", "127.0.0.1")
    if not isinstance(host, str) or not host:
        raise wrong_argument("option 'host'", "an address of this machine", host)
    numbers = {key: _number(key, options[key]) for key in _RANGES if key in options}
    drain_secs, exit_secs = numbers.get("drain_secs", 5), numbers.get("exit_timeout_secs", 30)
    command = [
        str(COMMAND),
        "serve",
        f"{name}={release.executable}",
        "--allow-metrics=false",
        f"--drain-secs={drain_secs}",
        f"--exit-timeout-secs={exit_secs}",
        *(f"--{key.replace('_', '-')}={options[key]}" for key in _SERVER_FLAGS if key in options),
    ]
    if "threads" in numbers:
        threads = [numbers["threads"]] * release.replicas
    else:
        threads = share_cores(_cores(), release.replicas)
    return Settings(
        host=host,
        port=numbers.get("port", 0),
        grpc_port=numbers.get("grpc_port", 0),
        commands=[[*command, f"--threads={count}"] for count in threads],
        stop_secs=drain_secs + exit_secs + 5,
    )


def share_cores(cores: int, replicas: int) -> list[int]:
    each, spare = divmod(cores, replicas)
    return [max(1, each + (index < spare)) for index in range(replicas)]


def _cores() -> int:
    """The runtime's count, which heeds the affinity mask, the cgroup and INGOT_NUM_THREADS."""
    count = ctypes.c_int32()
    runtime = ctypes.CDLL(str(PACKAGE / "lib" / "libingot_runtime.so"))
    if runtime.ingot_thread_count(ctypes.byref(count)) != 0:
        raise wrong_argument(
            "INGOT_NUM_THREADS", "a number from 1 to 256", os.getenv("INGOT_NUM_THREADS")
        )
    return count.value


def _number(key: str, value: object) -> int:
    least, most = _RANGES[key]
    text = str(value).strip()
    if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise wrong_argument(f"option '{key}'", f"a whole number from {least} to {most}", value)
    return int(text)
