"""Ingot compiles models to native code, runs them and serves them."""

from ingot._compile import compile, load
from ingot._errors import Error, InvalidArgument
from ingot._native import Executable, __version__
from ingot._tensor_spec import TensorSpec

__all__ = ["Error", "Executable", "InvalidArgument", "TensorSpec", "__version__", "compile", "load"]
