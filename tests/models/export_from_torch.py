"""Exports a model through torch.onnx. zoo.py runs this in PyTorch's virtual environment."""

import argparse
from pathlib import Path

import torch
import torchvision
import transformers

IMAGE = (3, 224, 224)


class ResNet50(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.net(pixel_values).logits


def mobilenet_v2() -> torch.nn.Module:
    """torchvision's architecture with seeded weights.

    With the initial batch-norm statistics the activations vanish, and the output is the last bias
    whatever the kernels compute. So the statistics are measured, as training would.
    """
    torch.manual_seed(0)
    net = torchvision.models.mobilenet_v2()
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.uniform_(layer.bias, 0.0, 2.0)
    with torch.no_grad():
        net.train()(torch.randn(8, *IMAGE))
    return net


NETWORKS = {"resnet50": ResNet50, "mobilenetv2": mobilenet_v2}


def export(name: str, path: Path) -> None:
    network = name.removesuffix("-dynamo")
    if network == name:
        exporter = {
            "dynamo": False,
            "dynamic_axes": {"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
        }
    else:
        exporter = {"dynamo": True, "dynamic_shapes": ({0: "batch"},)}
    # torch.export would take a batch of one for a constant.
    example = torch.zeros(2, *IMAGE)
    torch.onnx.export(
        NETWORKS[network]().eval(),
        (example,),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        **exporter,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="NETWORK[-dynamo].onnx")
    for path in parser.parse_args().paths:
        export(path.stem, path)
