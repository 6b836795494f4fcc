"""The settings of a Triton, and the keywords of ingot.Server that they come to."""

import dataclasses
import os
import re
import secrets
import shlex
import typing
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ingot.pytriton.constants import TRITON_ACCESS_HEADER
from ingot.pytriton.exceptions import PyTritonValidationError

DEFAULT_PROTECTED_ENDPOINTS = [
    "shared-memory",
    "model-repository",
    "statistics",
    "trace",
    "logging",
]
VALID_TRITON_ENDPOINTS = {
    "health",
    "metadata",
    "inference",
    "model-config",
    *DEFAULT_PROTECTED_ENDPOINTS,
}
_VARIABLE = re.compile(r"PYTRITON_TRITON_CONFIG_(?P<field>.+?)(?:_(?P<index>\d+))?")
_BOOLEANS = dict.fromkeys(["true", "on", "1"], True) | dict.fromkeys(["false", "off", "0"], False)
_FLAGS_VARIABLE = "INGOT_PYTRITON_FLAGS"
# PyTriton takes requests of any size. This is all that max_queued_bytes admits by default.
_LARGEST_REQUEST = dict.fromkeys(["http_max_input_size", "grpc_max_message_size"], 1 << 30)
# In explicit mode, clients and RemoteTriton can load models.
_MODEL_CONTROL = {"model_control_mode": "explicit", "load_model": "*"}


@dataclass(kw_only=True)
class TritonConfig:
    """Each field is the flag of `ingot serve` with that name. None leaves its default."""

    model_repository: Path | None = None
    id: str | None = None
    log_verbose: int | None = None
    log_file: Path | None = None
    exit_timeout_secs: int | None = None
    exit_on_error: bool | None = None
    strict_readiness: bool | None = None
    allow_http: bool | None = None
    http_address: str | None = None
    http_port: int | None = None
    http_header_forward_pattern: str | None = None
    http_thread_count: int | None = None
    http_restricted_api: str | None = None
    allow_grpc: bool | None = None
    grpc_address: str | None = None
    grpc_port: int | None = None
    grpc_header_forward_pattern: str | None = None
    grpc_infer_allocation_pool_size: int | None = None
    grpc_use_ssl: bool | None = None
    grpc_use_ssl_mutual: bool | None = None
    grpc_server_cert: Path | None = None
    grpc_server_key: Path | None = None
    grpc_root_cert: Path | None = None
    grpc_infer_response_compression_level: str | None = None
    grpc_keepalive_time: int | None = None
    grpc_keepalive_timeout: int | None = None
    grpc_keepalive_permit_without_calls: bool | None = None
    grpc_http2_max_pings_without_data: int | None = None
    grpc_http2_min_recv_ping_interval_without_data: int | None = None
    grpc_http2_max_ping_strikes: int | None = None
    grpc_restricted_protocol: str | None = None
    allow_metrics: bool | None = None
    allow_gpu_metrics: bool | None = None
    allow_cpu_metrics: bool | None = None
    metrics_interval_ms: int | None = None
    metrics_port: int | None = None
    metrics_address: str | None = None
    allow_sagemaker: bool | None = None
    sagemaker_port: int | None = None
    sagemaker_safe_port_range: str | None = None
    sagemaker_thread_count: int | None = None
    allow_vertex_ai: bool | None = None
    vertex_ai_port: int | None = None
    vertex_ai_thread_count: int | None = None
    vertex_ai_default_model: str | None = None
    metrics_config: list[str] | None = None
    trace_config: list[str] | None = None
    cache_config: list[str] | None = None
    cache_directory: str | None = None
    buffer_manager_thread_count: int | None = None

    def __post_init__(self) -> None:
        if self.allow_http not in (True, None) and self.allow_grpc not in (True, None):
            raise PyTritonValidationError("allow_http and allow_grpc cannot both be False")

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> "TritonConfig":
        """Converts text to the fields' types. An unknown key gets a warning."""
        kinds = {field.name: typing.get_args(field.type)[0] for field in dataclasses.fields(cls)}
        for name in config.keys() - kinds.keys():
            warnings.warn(f"TritonConfig has no field '{name}', which is ignored", stacklevel=2)
        given = _without_none(config)
        return cls(**{name: _cast(name, kinds[name], given[name]) for name in given.keys() & kinds})

    @classmethod
    def from_env(cls) -> "TritonConfig":
        """Reads PYTRITON_TRITON_CONFIG_FIELD, or for a list ..._FIELD_0, ..._FIELD_1 and so on."""
        config: dict[str, Any] = {}
        lists: dict[str, dict[int, str]] = {}
        for variable, value in os.environ.items():
            if found := _VARIABLE.fullmatch(variable):
                if found["index"] is None:
                    config[found["field"].lower()] = value
                else:
                    lists.setdefault(found["field"].lower(), {})[int(found["index"])] = value
        ordered = {name: [items[i] for i in sorted(items)] for name, items in lists.items()}
        return cls.from_dict(config | ordered)


@dataclass
class TritonLifecyclePolicy:
    """Without `launch_triton_on_startup`, entering the `with` block does not start the server."""

    launch_triton_on_startup: bool = True
    local_model_store: bool = False


@dataclass
class TritonSecurityConfig:
    """The calls that need the header `triton-access-token`. The default token is random."""

    access_token: str | None = dataclasses.field(default=None, repr=False)
    restricted_endpoints: list[str] | None = None

    def __post_init__(self) -> None:
        if self.restricted_endpoints is None:
            self.restricted_endpoints = list(DEFAULT_PROTECTED_ENDPOINTS)
        if unknown := set(self.restricted_endpoints) - VALID_TRITON_ENDPOINTS:
            raise PyTritonValidationError(
                f"Invalid endpoint names: {', '.join(sorted(unknown))}. "
                f"Valid endpoints are: {', '.join(sorted(VALID_TRITON_ENDPOINTS))}"
            )
        if self.restricted_endpoints and self.access_token is None:
            self.access_token = secrets.token_urlsafe(32)
        if self.restricted_endpoints and not self.access_token:
            # It would most likely be an unset variable, and must not open the endpoints.
            raise PyTritonValidationError(
                "access_token is empty: pass None for a random one, or restricted_endpoints=[]"
            )


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _cast(name: str, kind: Any, value: Any) -> Any:
    if typing.get_origin(kind) is list:
        return [value] if isinstance(value, str) else list(value)
    try:
        if isinstance(value, list):
            raise TypeError
        return _BOOLEANS[str(value).lower()] if kind is bool else kind(value)
    except (KeyError, TypeError, ValueError):
        raise PyTritonValidationError(
            f"TritonConfig.{name} is {value!r}: expected one {kind.__name__}"
        ) from None


def _flags_from_env() -> dict[str, list[str]]:
    try:
        words = shlex.split(os.environ.get(_FLAGS_VARIABLE, ""))
    except ValueError as error:
        raise PyTritonValidationError(f"{_FLAGS_VARIABLE}: {error}") from None
    flags: dict[str, list[str]] = {}
    for word in words:
        flag, equals, value = word.partition("=")
        if not (flag.startswith("--") and equals):
            raise PyTritonValidationError(f"{_FLAGS_VARIABLE} has '{flag}': expected --FLAG=VALUE")
        flags.setdefault(flag[2:].replace("-", "_"), []).append(value)
    return flags


def _ingot_flags(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those for which TritonConfig has no field."""
    flags = _flags_from_env() | _without_none(given or {})
    fields = {field.name for field in dataclasses.fields(TritonConfig)}
    for name in flags:
        place = f"'{name}' cannot be in ingot_flags or {_FLAGS_VARIABLE}"
        if name in fields:
            raise PyTritonValidationError(f"{place}: set TritonConfig.{name}")
        if name in _MODEL_CONTROL or name == "workspace":
            raise PyTritonValidationError(f"{place}: Triton sets it")
    return _LARGEST_REQUEST | flags | _MODEL_CONTROL


def server_flags(
    config: TritonConfig | None,
    security: TritonSecurityConfig,
    ingot_flags: Mapping[str, Any] | None,
) -> dict[str, Any]:
    flags = _ingot_flags(ingot_flags) | _without_none(TritonConfig.from_env().to_dict())
    flags |= _without_none(config.to_dict() if config else {})
    if flags.pop("allow_vertex_ai", False):
        raise PyTritonValidationError(
            "TritonConfig.allow_vertex_ai: Ingot has no such endpoint. Use its HTTP or gRPC port"
        )
    if security.restricted_endpoints:
        groups = ",".join(security.restricted_endpoints)
        restriction = f"{groups}:{TRITON_ACCESS_HEADER}={security.access_token}"
        for flag in ("http_restricted_api", "grpc_restricted_protocol"):
            flags[flag] = [restriction, flags[flag]] if flag in flags else restriction
    return flags
