"""Triton's `triton_python_backend_utils`, for testing a model.py with no server.

Importing it also makes it importable under Triton's name, unless a module has taken that name.
"""

import sys as _sys

from ingot._worker import backend_utils as _backend_utils
from ingot._worker.backend_utils import *  # noqa: F403 (for type checkers)

# One module under every name, so that a test which patches one patches them all.
_sys.modules[__name__] = _backend_utils
_backend_utils._take_tritons_names()
