"""Endpoints on Ray Serve."""

from ingot._errors import Error

try:
    import ray.serve  # noqa: F401
except ImportError as error:
    raise Error(
        f"the platform 'ray' needs Ray Serve ({error}). Install it: pip install 'ingot-ml[ray]'",
        "unsupported",
    ) from error

from ingot.deploy._ray._endpoints import Platform

__all__ = ["Platform"]
