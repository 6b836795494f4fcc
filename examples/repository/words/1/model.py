"""Streams a text back word by word, as a language model streams its tokens.

.venv/bin/ingot serve examples/repository
curl -N 127.0.0.1:8000/v2/models/words/generate_stream -d '{"text": "one word at a time"}'
"""

from __future__ import annotations

import asyncio
import json

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self.pause = float(parameters["seconds_per_word"]["string_value"])

    async def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        """Calls overlap, so one instance serves many streams at once."""
        await asyncio.gather(*map(self.stream, requests))

    async def stream(self, request: pb_utils.InferenceRequest) -> None:
        sender = request.get_response_sender()
        text = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()[0]
        for word in text.split():
            await asyncio.sleep(self.pause)
            if sender.is_cancelled():
                break
            output = pb_utils.Tensor("word", np.array([word], object))
            sender.send(pb_utils.InferenceResponse([output]))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
