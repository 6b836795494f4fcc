"""Lets another server serve the functions that are bound in this process."""

from ingot._export.exporter import Exporter

__all__ = ["Exporter"]
