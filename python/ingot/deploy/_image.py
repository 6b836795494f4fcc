"""The container image that serves a compiled model."""

import os

from ingot._native import __version__


def default_image_uri() -> str:
    """INGOT_IMAGE_URI, or else the tag that Ingot's Dockerfile is built under."""
    return os.environ.get("INGOT_IMAGE_URI") or f"ingot:{__version__}"
