"""The PyTorch model of s3_to_endpoint.py and raspberry_pi.py, packed as SageMaker expects one."""

import tarfile
from pathlib import Path

import torch
from torch import nn

IMAGE = (3, 32, 32)


def make() -> nn.Module:
    """A small convolutional network with seeded weights, in place of one that you trained."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, 10),
    ).eval()


def pack(network: nn.Module, folder: Path) -> Path:
    """Writes model.tar.gz, with a program that takes batches of any size."""
    free_batch = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(network, (torch.zeros(2, *IMAGE),), dynamic_shapes=free_batch)
    torch.export.save(program, folder / "model.pt2")
    with tarfile.open(folder / "model.tar.gz", "w:gz") as tar:
        tar.add(folder / "model.pt2", "model.pt2")
    return folder / "model.tar.gz"
