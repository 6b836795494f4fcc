"""The process that runs a model.py, which speaks as docs/worker-protocol.md says.

It runs in the model's own environment, so it needs only Python 3.9 and NumPy, and imports nothing
else of Ingot. Write `from .module import name`, since `from . import module` would import `ingot`.
"""

from .worker import serve_connection

__all__ = ["serve_connection"]
