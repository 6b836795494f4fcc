"""Endpoints on Kubernetes: a Deployment, a Service and an autoscaler, or an InferenceService."""

from typing import TYPE_CHECKING

from ingot._errors import Error

if TYPE_CHECKING:
    from ingot.deploy._kubernetes.lifecycle import Platform

__all__ = ["Platform"]


# On demand, since a pod imports `fetch` from this package and has no Kubernetes client.
def __getattr__(name: str) -> object:
    if name != "Platform":
        raise AttributeError(name)
    try:
        from ingot.deploy._kubernetes.lifecycle import Platform
    except ModuleNotFoundError as error:
        raise Error(
            f"the kubernetes platform needs the Python package '{error.name}'; install it with: "
            "pip install 'ingot-ml[kubernetes]'",
            "unavailable",
        ) from error
    return Platform
