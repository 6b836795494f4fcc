"""A model.py for Triton's Python backend. PyTriton's wheel has no backend for ONNX Runtime."""

from __future__ import annotations

import onnx_peer
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self.model = onnx_peer.Model()
        self.output = self.model.session.get_outputs()[0].name

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        inputs = [{x.name(): x.as_numpy() for x in request.inputs()} for request in requests]
        answers = self.model.answer(inputs)
        return [pb_utils.InferenceResponse([pb_utils.Tensor(self.output, y)]) for y in answers]
