"""Exports models through torch.onnx. zoo.py runs this in PyTorch's virtual environment."""

import argparse
import inspect
from pathlib import Path

import torch

from models.architectures import SMALL_VOCABULARY, Architecture, architectures
from models.torch_networks import network

IMAGE_CLASSIFIER = Architecture({"pixel_values": ("batch", 3, 224, 224)}, ({"batch": 2},))


def export(path: Path) -> None:
    dynamo = path.stem.endswith("-dynamo")
    small = path.stem.startswith("small-")
    name = path.stem.removesuffix("-dynamo").removeprefix("small-")
    architecture = architectures(small=small).get(name, IMAGE_CLASSIFIER)
    example = architecture.inputs(architecture.sizes[0], vocabulary=SMALL_VOCABULARY)
    net = network(name, list(example), small=small)
    free = {
        key: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for key, shape in architecture.shapes.items()
    }
    if dynamo:
        shapes = tuple(free.values())
        variadic = inspect.getfullargspec(net.forward).varargs is not None
        dimensions = {"dynamic_shapes": (shapes,) if variadic else shapes}
    else:
        dimensions = {"dynamic_axes": free | {key: {0: "batch"} for key in net.outputs}}
    with torch.no_grad():
        torch.onnx.export(
            net,
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=list(net.outputs),
            dynamo=dynamo,
            verbose=False,
            **dimensions,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="[small-]NETWORK[-dynamo].onnx")
    for path in parser.parse_args().paths:
        export(path)
