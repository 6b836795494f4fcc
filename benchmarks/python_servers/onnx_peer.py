"""ONNX Runtime, as each of the onnx_on_*.py programs runs it. $ONNX_PEER holds the settings."""

import json
import os
from types import SimpleNamespace

import numpy as np
import onnxruntime

SETTINGS = SimpleNamespace(**json.loads(os.environ["ONNX_PEER"]))
# Sentences share a call if none grows by more than this, since padding is computed too.
MOST_PADDING = 1.3

Arrays = dict[str, np.ndarray]


class Model:
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = SETTINGS.threads
        self.session = onnxruntime.InferenceSession(
            SETTINGS.file, options, providers=["CPUExecutionProvider"]
        )

    def answer(self, requests: list[Arrays]) -> list[np.ndarray]:
        """Each request is one row. Only sentences come several at once."""
        if len(requests) == 1:
            return self.session.run(None, requests[0])
        lengths = [request["input_ids"].shape[1] for request in requests]
        groups: list[list[int]] = []
        for index in sorted(range(len(requests)), key=lengths.__getitem__):
            if not groups or lengths[index] > MOST_PADDING * lengths[groups[-1][0]]:
                groups.append([])
            groups[-1].append(index)

        answers = {}
        for group in groups:
            shape = (len(group), lengths[group[-1]])
            padded = {name: np.zeros(shape, np.int64) for name in requests[0]}
            for row, index in enumerate(group):
                for name, array in requests[index].items():
                    padded[name][row, : lengths[index]] = array[0]
            (states,) = self.session.run(None, padded)
            answers |= {i: states[row : row + 1, : lengths[i]] for row, i in enumerate(group)}
        return [answers[index] for index in range(len(requests))]
