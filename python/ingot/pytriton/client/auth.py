from ingot.pytriton.constants import TRITON_ACCESS_HEADER

_HEADERS = {"http": TRITON_ACCESS_HEADER, "grpc": f"triton-grpc-protocol-{TRITON_ACCESS_HEADER}"}


def create_auth_headers(access_token: str | None, protocol: str) -> dict[str, str]:
    """The header that opens the endpoints which a TritonSecurityConfig restricts."""
    if not access_token:
        raise ValueError("access_token cannot be None or empty")
    if protocol.lower() not in _HEADERS:
        raise ValueError(f"the protocol must be 'http' or 'grpc', got {protocol!r}")
    return {_HEADERS[protocol.lower()]: access_token}
