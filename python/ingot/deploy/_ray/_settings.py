"""The platform's options, as typed values or as the strings of a command line."""

import difflib
import json
from collections.abc import Callable, Mapping
from typing import Any

from ingot._errors import InvalidArgument

# Checked options, with the defaults filled in and `replicas` added. They are valid JSON.
Settings = dict[str, Any]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a string that is not empty")
    return value.strip()


def _number(
    kind: type[int] | type[float], least: float, most: float = 2**31 - 1
) -> Callable[[Any], float]:
    wanted = f"a {'whole ' if kind is int else ''}number from {least} to {most}"

    def parse(value: Any) -> float:
        try:
            # By way of text, so that neither True nor 1.5 passes for 1.
            number = kind(str(value))
        except ValueError:
            raise ValueError(wanted) from None
        if not least <= number <= most:
            raise ValueError(wanted)
        return number

    return parse


def _mapping(value: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, ValueError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError("a dict, or a JSON object")
    return parsed


# Named as the fields of Ray's AutoscalingConfig.
AUTOSCALING = {
    # With no replica running, an update could not tell whether its model works.
    "min_replicas": _number(int, 1),
    "max_replicas": _number(int, 1),
    "target_ongoing_requests": _number(float, 0.01),
    "upscale_delay_s": _number(float, 0),
    "downscale_delay_s": _number(float, 0),
}

_PARSERS: dict[str, Callable[[Any], Any]] = {
    "address": _text,
    "host": _text,
    "port": _number(int, 1, 65535),
    "num_cpus": _number(float, 0, 4096),
    "resources": _mapping,
    "runtime_env": _mapping,
    "max_replicas_per_node": _number(int, 1, 100),
    "max_batch_size": _number(int, 0, 65536),
    "http_max_input_size": _number(int, 1),
    "max_ongoing_requests": _number(int, 1),
    "max_queued_requests": _number(int, 1),
    "max_surge_percent": _number(int, 0, 100),
    # `serve.delete` gives up after 60 seconds.
    "graceful_shutdown_timeout_s": _number(float, 1, 45),
    **AUTOSCALING,
}

_DEFAULTS = {
    "num_cpus": 1,
    "max_batch_size": 32,
    "http_max_input_size": 64 << 20,
    "max_surge_percent": 25,
    "graceful_shutdown_timeout_s": 30,
}


def parse_settings(options: Mapping[str, Any], replicas: int) -> Settings:
    settings: Settings = dict(_DEFAULTS)
    for key, value in options.items():
        if key not in _PARSERS:
            near = difflib.get_close_matches(str(key).lower(), _PARSERS, n=1)
            hint = f"Did you mean '{near[0]}'?" if near else f"It has {', '.join(_PARSERS)}"
            raise InvalidArgument(f"the platform 'ray' has no option {key!r}. {hint}")
        try:
            settings[key] = _PARSERS[key](value)
        except ValueError as wanted:
            raise InvalidArgument(f"the option '{key}' must be {wanted}, not {value!r}") from None

    settings["replicas"] = replicas
    # Ray's default of 5 would be the largest batch. Each thread runs one while the next fills.
    batch = max(settings["max_batch_size"], 32)
    settings.setdefault("max_ongoing_requests", 2 * batch * threads_of(settings))
    if "max_replicas" in settings:
        _complete_autoscaling(settings)
    elif given := [key for key in AUTOSCALING if key in settings]:
        raise InvalidArgument(f"the option '{given[0]}' is for autoscaling: set max_replicas too")
    if settings["max_surge_percent"] == 0 and settings.get("min_replicas", replicas) < 2:
        raise InvalidArgument(
            "max_surge_percent=0 needs at least 2 replicas, since an update then stops one before "
            "it starts the next"
        )
    return settings


def threads_of(settings: Settings) -> int:
    return max(1, int(settings["num_cpus"]))


def _complete_autoscaling(settings: Settings) -> None:
    replicas = settings["replicas"]
    least, most = settings.setdefault("min_replicas", replicas), settings["max_replicas"]
    if not least <= replicas <= most:
        raise InvalidArgument(
            f"the number of replicas, {replicas}, must lie between min_replicas ({least}) and "
            f"max_replicas ({most})"
        )
    # Ray's default of 2 would add replicas before the first batch had formed.
    settings.setdefault("target_ongoing_requests", settings["max_ongoing_requests"] / 4)
