import urllib.parse
from dataclasses import dataclass

from ingot.pytriton.client.exceptions import PyTritonClientInvalidUrlError
from ingot.pytriton.constants import DEFAULT_GRPC_PORT, DEFAULT_HTTP_PORT

_DEFAULT_PORTS = {"http": DEFAULT_HTTP_PORT, "grpc": DEFAULT_GRPC_PORT}


@dataclass
class TritonUrl:
    scheme: str
    hostname: str
    port: int

    @classmethod
    def from_url(cls, url: str) -> "TritonUrl":
        invalid = PyTritonClientInvalidUrlError(
            f"Invalid url {url!r}: expected HOST[:PORT], after http:// (the default) or grpc://"
        )
        if not isinstance(url, str):
            raise invalid
        try:
            parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
            port = parts.port
        except ValueError as error:
            raise invalid from error
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise invalid
        return cls(parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme])

    @property
    def with_scheme(self) -> str:
        return f"{self.scheme}://{self.without_scheme}"

    @property
    def without_scheme(self) -> str:
        host = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{host}:{self.port}"
