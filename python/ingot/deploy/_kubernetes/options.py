"""The platform's options, each given as a value or as the text of `--set KEY=VALUE`."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any

from kubernetes.utils import parse_quantity

from ingot._errors import InvalidArgument

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_SERVICE_TYPES = ("ClusterIP", "NodePort", "LoadBalancer")
_LEAST_MEMORY = 64 << 20


def amount_of(quantity: str) -> Decimal:
    amount: Decimal = parse_quantity(quantity)  # type: ignore[no-untyped-call]
    return amount


# Each of these raises a ValueError that says what the value must be.


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("text")
    return str(value)


def _namespace(value: Any) -> str:
    if not re.fullmatch(_LABEL, _text(value)):
        raise ValueError("up to 63 lower-case letters, digits and inner hyphens")
    return str(value)


def _object_name(value: Any) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", _text(value)):
        raise ValueError("a name of lower-case letters, digits, and inner hyphens and dots")
    return str(value)


def _count(value: Any) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        raise ValueError("a whole number above 0")
    return int(value)


def _percentage(value: Any) -> int:
    if not re.fullmatch(r"[1-9][0-9]?|100", str(value)):
        raise ValueError("a whole number from 1 to 100")
    return int(value)


def _switch(value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def _cpu(value: Any) -> str:
    if not re.fullmatch(r"[0-9]+m|[0-9]*\.?[0-9]+", str(value)) or not amount_of(str(value)):
        raise ValueError("a number of cores above 0, such as 2, 0.5 or 500m")
    return str(value)


def _memory(value: Any) -> str:
    # Kubernetes would take "512m" as 0.512 bytes, and "512" as 512.
    well_formed = re.fullmatch(r"[0-9]*\.?[0-9]+([KMGT]i|[kMGT])?", str(value))
    if not well_formed or amount_of(str(value)) < _LEAST_MEMORY:
        raise ValueError("a size of at least 64Mi, such as 512Mi or 2Gi")
    return str(value)


def _service_type(value: Any) -> str:
    for known in _SERVICE_TYPES:
        if known.lower() == str(value).lower():
            return known
    raise ValueError(f"one of {', '.join(_SERVICE_TYPES)}")


def _url(value: Any) -> str:
    host = r"([-\w.]+|\[[0-9A-Fa-f:.]+\])"
    if not re.fullmatch(rf"https?://{host}(:[0-9]{{1,5}})?(/[^\s?#]*)?", _text(value), re.ASCII):
        raise ValueError("an address such as https://models.internal")
    return str(value).rstrip("/")


def _labels(value: Any) -> dict[str, str]:
    pairs = (
        [f"{key}={text}" for key, text in value.items()]
        if isinstance(value, Mapping)
        else [pair.strip() for pair in str(value).split(",")]
    )
    pattern = rf"({_LABEL}(\.{_LABEL})*/)?{_WORD}=({_WORD})?"
    if not all(re.fullmatch(pattern, pair, re.ASCII) for pair in pairs):
        raise ValueError("labels, such as pool=models,disk=ssd")
    return dict(pair.split("=") for pair in pairs)


def _option(parse: Callable[[Any], Any], default: Any = None) -> Any:
    return field(default=default, metadata={"parse": parse})


@dataclass(frozen=True)
class Options:
    kubeconfig: str | None = _option(_text)
    context: str | None = _option(_text)
    namespace: str | None = _option(_namespace)
    kserve: bool = _option(_switch, False)
    cpu: str = _option(_cpu, "1")
    memory: str | None = _option(_memory)
    max_replicas: int | None = _option(_count)
    target_cpu_percent: int = _option(_percentage, 70)
    node_selector: Mapping[str, str] | None = _option(_labels)
    service_type: str = _option(_service_type, "ClusterIP")
    url: str | None = _option(_url)
    service_account: str | None = _option(_object_name)
    image_pull_secret: str | None = _option(_object_name)
    token_secret: str | None = _option(_object_name)
    s3_secret: str | None = _option(_object_name)
    model_path: str | None = _option(_text)
    volume_claim: str | None = _option(_object_name)


def parse_options(given: Mapping[str, Any]) -> Options:
    """None or empty text stands for the default, so that an update can take an option back."""
    parsers = {option.name: option.metadata["parse"] for option in fields(Options)}
    values = {}
    for key, value in given.items():
        if key not in parsers:
            near = difflib.get_close_matches(str(key), parsers, n=1)
            hint = f"did you mean '{near[0]}'? Its" if near else "its"
            raise InvalidArgument(
                f"the kubernetes platform has no option {key!r}; {hint} options are "
                + ", ".join(parsers)
            )
        if value is None or value == "":
            continue
        try:
            values[key] = parsers[key](value)
        except ValueError as error:
            raise InvalidArgument(f"the option '{key}' must be {error}, not {value!r}") from None

    options = Options(**values)
    if options.kserve and "service_type" in values:
        raise InvalidArgument(
            "KServe makes the Service, so the option 'service_type' does not go with 'kserve'; "
            "expose the endpoint through KServe's ingress, and give its address as 'url'"
        )
    return options
