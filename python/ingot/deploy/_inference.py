"""A client for one call of the Open Inference Protocol over HTTP, with binary tensors."""

import http.client
import ipaddress
import json
import math
import os
import urllib.parse
import urllib.request
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ingot._arguments import as_items, wrong_argument
from ingot._errors import Error, InvalidArgument
from ingot._request import Array
from ingot._worker import datatypes

TOKEN_VARIABLE = "INGOT_ACCESS_TOKEN"

_HEADER_LENGTH = "Inference-Header-Content-Length"
_CODES = {404: "not_found", 500: "internal", 501: "unsupported"} | dict.fromkeys(
    (401, 403, 408, 429, 502, 503, 504), "unavailable"
)


def infer(
    url: str,
    model: str,
    inputs: Mapping[str, Any],
    outputs: Iterable[str] | None,
    parameters: Mapping[str, Any] | None,
    timeout: float,
) -> dict[str, Array]:
    """Each call has a connection of its own, so none is ever stale and nothing needs a retry."""
    header, tensors = _encode(inputs, outputs, parameters)
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Length": str(len(header) + sum(map(len, tensors))),
        _HEADER_LENGTH: str(len(header)),
    }
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument(f"{TOKEN_VARIABLE} must hold only printable ASCII characters")
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(
        f"{url}/v2/models/{model}/infer", b"".join([header, *tensors]), headers
    )
    place = f"endpoint '{model}' at {url}"
    try:
        with _opener(url).open(request, timeout=timeout) as response:
            body = response.read()
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        raise Error(
            f"{place} did not answer: {reason}. `ingot endpoint describe {model}` shows its state",
            "unavailable",
        ) from None
    if response.status != 200:
        raise _refusal(place, response.status, body)
    try:
        return _decode(body, int(response.headers.get(_HEADER_LENGTH, len(body))))
    except (ValueError, LookupError, TypeError) as error:
        raise Error(f"{place} gave a malformed answer: {error!r}") from None


def _opener(url: str) -> urllib.request.OpenerDirector:
    """Follows no redirect, which would take the token elsewhere."""
    opener = urllib.request.OpenerDirector()
    address = urllib.parse.urlsplit(url)
    opener.add_handler(urllib.request.HTTPHandler())
    if address.scheme == "https":
        opener.add_handler(urllib.request.HTTPSHandler())
    if not _is_loopback(address.hostname or ""):
        opener.add_handler(urllib.request.ProxyHandler())
    return opener


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _refusal(place: str, status: int, body: bytes) -> Error:
    try:
        message = json.loads(body)["error"]
    except (ValueError, LookupError, TypeError):
        message = f"HTTP {status}: {body[:200].decode(errors='replace')}"
    if status == 401:
        message = f"{message}. Set {TOKEN_VARIABLE} to the endpoint's token"
    if status not in _CODES and 400 <= status < 500:
        return InvalidArgument(f"{place}: {message}")
    return Error(f"{place}: {message}", _CODES.get(status, "internal"))


def _encode(
    inputs: Mapping[str, Any], outputs: Iterable[str] | None, parameters: Mapping[str, Any] | None
) -> tuple[bytes, list[bytes]]:
    entries, tensors = [], []
    for name, value in as_items("inputs", inputs):
        try:
            array = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise InvalidArgument(f"input '{name}' is not an array: {error}") from None
        datatype, data = _serialized(name, array)
        tensors.append(data)
        entries.append(
            {
                "name": name,
                "datatype": datatype,
                "shape": array.shape,
                "parameters": {"binary_data_size": len(data)},
            }
        )
    for name, value in as_items("parameters", parameters):
        if not isinstance(value, str | int | float):
            raise wrong_argument(f"parameters[{name!r}]", "a string, a number or a boolean", value)
    header: dict[str, Any] = {
        "inputs": entries,
        "parameters": {**(parameters or {}), "binary_data_output": True},
    }
    if outputs is not None:
        names = [] if isinstance(outputs, str) or not isinstance(outputs, Iterable) else [*outputs]
        if not names or not all(isinstance(name, str) for name in names):
            raise wrong_argument("outputs", "a list of names, or None for all", outputs)
        header["outputs"] = [{"name": name} for name in names]
    return json.dumps(header).encode(), tensors


def _serialized(name: str, array: Array) -> tuple[str, bytes]:
    if array.dtype.kind in "OSUT":
        if not all(isinstance(element, str | bytes) for element in array.flat):
            raise InvalidArgument(f"input '{name}': expected numbers, or only str and bytes")
        return "BYTES", datatypes.pack_bytes(datatypes.elements_as_bytes(array))
    if array.dtype.name == "bfloat16":
        return "BF16", array.tobytes()
    dtype = array.dtype.newbyteorder("=")
    if dtype not in datatypes.DATATYPES:
        raise InvalidArgument(f"input '{name}': the protocol has no type for {array.dtype}")
    return datatypes.DATATYPES[dtype], array.astype(dtype, copy=False).tobytes()


def _decode(body: bytes, header_length: int) -> dict[str, Array]:
    results = {}
    rest = memoryview(body)[header_length:]
    for output in json.loads(body[:header_length])["outputs"]:
        shape = output["shape"]
        size = output["parameters"]["binary_data_size"] if math.prod(shape) else 0
        results[output["name"]] = _deserialized(output["datatype"], rest[:size]).reshape(shape)
        rest = rest[size:]
    return results


def _deserialized(datatype: str, data: memoryview) -> Array:
    """As `Executable.run` gives them: writable, and with strings as `str`."""
    if datatype == "BYTES":
        elements = datatypes.deserialize_bytes_tensor(data)
        return np.array([element.decode() for element in elements], dtype=object)
    array: Array = np.frombuffer(data, datatypes.DTYPES[datatype]).copy()
    if datatype != "BF16":
        return array
    try:
        import ml_dtypes
    except ImportError:
        message = "NumPy needs ml_dtypes to hold bfloat16: pip install ml_dtypes"
        raise Error(message, "unsupported") from None
    return np.asarray(array.view(ml_dtypes.bfloat16))
