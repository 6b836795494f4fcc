"""Runs an endpoint on this machine, as `ingot serve` processes under a detached supervisor."""

from ingot.deploy._local.platform import Platform

__all__ = ["Platform"]
