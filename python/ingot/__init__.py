"""Ingot compiles models to native code, runs them and serves them."""

from ingot._builder import Builder
from ingot._compile import compile, load
from ingot._errors import Error, InvalidArgument, UnrecoverableError
from ingot._native import Executable, __version__
from ingot._request import Request
from ingot._session import DataFlow, EveryN, InferenceSession, StepIO, StepIOCallback
from ingot._tensor_spec import TensorSpec

__all__ = [
    "Builder",
    "DataFlow",
    "Error",
    "EveryN",
    "Executable",
    "InferenceSession",
    "InvalidArgument",
    "Request",
    "StepIO",
    "StepIOCallback",
    "TensorSpec",
    "UnrecoverableError",
    "__version__",
    "compile",
    "load",
]
