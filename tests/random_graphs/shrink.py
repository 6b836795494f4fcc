"""Cuts a failing case down, and saves it."""

from dataclasses import replace

import numpy as np
import onnx

from random_graphs.trial import attempt


def shrink(case, settings, outcome):
    """A smaller case that fails in the same way, and how it does."""

    def keep(smaller):
        nonlocal case, outcome
        result = attempt(smaller, settings)
        if result.kind == outcome.kind:
            case, outcome = smaller, result
        return case is smaller

    def computed():
        return [name for node in case.needed()[0] for name in node.output if name in case.tensors]

    # The earliest tensor that fails alone, or else as few outputs as will do.
    if not any(keep(replace(case, outputs=[name])) for name in computed()):
        for name in case.outputs:
            if len(case.outputs) > 1:
                keep(replace(case, outputs=[other for other in case.outputs if other != name]))
    # Tensors become inputs, the latest first.
    lone = {node.output[0] for node in case.nodes if len(node.output) == 1}
    for name in reversed(computed()):
        if name in lone and name in computed() and name not in case.outputs:
            shape = [
                sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
                for sizes in case.tensors[name].shape
            ]
            if case.tensors[name].dtype != np.int64 or len(shape) > 1:  # Not a shape, or axes.
                keep(replace(case, inputs=case.inputs | {name: shape}))
    return case, outcome


def save(case, outcome, folder):
    """The model, as a file and as text, and its inputs and expected outputs in the scene."""
    folder.mkdir(parents=True, exist_ok=True)
    model = case.model()
    onnx.save(model, folder / "model.onnx")
    (folder / "model.txt").write_text(onnx.printer.to_text(model))
    for entry in [*model.graph.input, *model.graph.output]:
        np.save(folder / entry.name, case.tensors[entry.name].values[outcome.scene])
