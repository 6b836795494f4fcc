"""What the built-in models share: from a batch of requests to arrays, and back."""

from __future__ import annotations

import abc
import contextlib
import importlib
import itertools
import json
import shlex
import sys
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..datatypes import Array
from ..errors import Refusal, TritonError
from ..frames import Message
from ..request import InferenceRequest
from ..response import InferenceResponse
from ..tensor import Tensor

Arrays = dict[str, Array]
"""By name. BF16 is its bits, and BYTES is objects."""


def import_framework(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise Refusal(
            f"the package {package} is not installed. Install it with "
            f"`{shlex.quote(sys.executable)} -m pip install {package}`, or give the model an "
            "EXECUTION_ENV_PATH that has it"
        ) from None


def decoded(name: str, array: Array) -> list[str]:
    """The elements of a BYTES input, since the frameworks take only text."""
    try:
        return [element.decode() for element in array.flat]
    except UnicodeDecodeError as error:
        text = f"input '{name}' holds a string that is not UTF-8: {error}"
        raise Refusal(text, TritonError.INVALID_ARG) from None


class FrameworkModel(abc.ABC):
    """Runs a batch as one call. If that fails each request runs alone, and only its own fails."""

    file: ClassVar[Path]
    settings: ClassVar[Message]

    @abc.abstractmethod
    def load(self) -> None:
        """Reads the file. Raises Refusal if it cannot be served."""

    @abc.abstractmethod
    def run(self, inputs: Arrays, wanted: list[str]) -> Arrays:
        """Returns the `wanted` outputs, each of the datatype that is declared."""

    def initialize(self, args: dict[str, str]) -> None:
        self.has_batch_axis = json.loads(args["model_config"])["max_batch_size"] > 0
        self.inputs = {spec["name"]: spec for spec in self.settings["inputs"]}
        self.outputs = {spec["name"]: spec for spec in self.settings["outputs"]}
        self.load()

    def execute(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        if len(requests) > 1:
            # Whoever caused it meets the error again when run alone.
            with contextlib.suppress(Exception):
                return self._answer_together(requests)
        return [self._answer_alone(request) for request in requests]

    def _answer_alone(self, request: InferenceRequest) -> InferenceResponse:
        try:
            return self._response(self.run(_arrays_of(request), self._wanted_by([request])))
        except Refusal as refusal:
            return InferenceResponse(error=refusal.error)
        except Exception as error:
            text = f"{self.settings['framework']} failed: {str(error).strip()}"
            return InferenceResponse(error=TritonError(text))

    def _answer_together(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        parts = [_arrays_of(request) for request in requests]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        bounds = [0, *itertools.accumulate(len(next(iter(part.values()))) for part in parts)]
        results = self.run(joined, self._wanted_by(requests))
        if any(result.shape[:1] != (bounds[-1],) for result in results.values()):
            raise ValueError("an output does not have the inputs' rows")
        return [
            self._response({name: results[name][start:end] for name in self._wanted_by([request])})
            for request, start, end in zip(requests, bounds, bounds[1:])
        ]

    def _wanted_by(self, requests: list[InferenceRequest]) -> list[str]:
        names = set().union(*(request.requested_output_names() for request in requests))
        return [name for name in self.outputs if name in names]

    def _response(self, results: Arrays) -> InferenceResponse:
        tensors = []
        for name, array in results.items():
            spec = self.outputs[name]
            # A config.pbtxt gives a scalar one axis.
            tensor = Tensor(name, np.atleast_1d(array) if spec["rank"] > 0 else array)
            if spec["datatype"] == "BF16":
                tensor._datatype = "BF16"
            tensors.append(tensor)
        return InferenceResponse(tensors)


def _arrays_of(request: InferenceRequest) -> Arrays:
    return {tensor.name(): tensor._array for tensor in request.inputs()}
