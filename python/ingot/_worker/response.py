from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .errors import TritonError, expect
from .parameters import checked_parameters, parameters_json
from .tensor import Tensor, tensor_list


class InferenceResponse:
    """Tensors or an error. A client that gets the error gets no tensors."""

    __slots__ = ("__weakref__", "_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Sequence[Tensor] = (),
        error: TritonError | str | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        self._tensors = tensor_list(output_tensors, "output_tensors")
        if error is not None:
            error = TritonError(error) if isinstance(error, str) else error
            expect(error, TritonError, "a response's error")
        self._error = error
        self._parameters = None if parameters is None else checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """A JSON object."""
        return parameters_json(self._parameters)

    def __repr__(self) -> str:
        return f"<InferenceResponse {self._error or self._tensors}>"


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response.output_tensors():
        if tensor.name() == name:
            return tensor
    return None
