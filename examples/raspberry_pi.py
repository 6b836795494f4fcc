"""Compiles a PyTorch model for a Raspberry Pi 3, and runs it under emulation.

    sudo apt install cmake ninja-build libxxhash-dev g++-arm-linux-gnueabihf qemu-user
    pip install "ingot-ml[torch]"
    python examples/raspberry_pi.py FOLDER

Afterwards FOLDER/device holds all that a real Pi needs for the command that this prints.
"""

import argparse
import shlex
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import image_classifier
import numpy as np
import torch

import ingot.deploy

CHECKOUT = Path(__file__).absolute().parent.parent
EMULATOR = ["qemu-arm", "-cpu", "cortex-a7", "-L", "/usr/arm-linux-gnueabihf"]


def build_runtime(build: Path) -> Path:
    """Returns ingot-run for 32-bit Raspberry Pi OS."""
    toolchain = CHECKOUT / "cmake/toolchains/linux-armv7-hard.cmake"
    for command in (
        ["cmake", "-S", CHECKOUT, "-B", build, "-G", "Ninja", "--toolchain", toolchain],
        ["cmake", "--build", build],
    ):
        subprocess.run(command, check=True)
    return build / "ingot/bin/ingot-run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="gets the archives, the build and device/")
    folder = parser.parse_args().folder.absolute()
    device = folder / "device"
    device.mkdir(parents=True, exist_ok=True)

    network = image_classifier.make()
    model = ingot.deploy.Model(model_data=image_classifier.pack(network, folder), name="classifier")
    model.compile(
        target_instance_family="rasp3b",
        input_shape={"data": [1, *image_classifier.IMAGE]},
        output_path=folder,
        job_name=f"classifier-{uuid.uuid4().hex[:8]}",
        framework="pytorch",
    )
    with tarfile.open(model.model_data) as tar:
        (device / "model.ingot").write_bytes(tar.extractfile("model.ingot").read())

    image = torch.rand(1, *image_classifier.IMAGE)
    np.save(device / "image.npy", image.numpy())
    np.save(device / "expected.npy", network(image).detach().numpy())
    shutil.copy(build_runtime(folder / "build"), device)

    command = ["./ingot-run", "model.ingot", "--input", "data=image.npy"]
    command += ["--expect", "output=expected.npy"]
    print(f"In {device}: {shlex.join(command)}", flush=True)
    subprocess.run([*EMULATOR, *command], cwd=device, check=True)
    print(f"Under emulation, {model.model_data} gives PyTorch's answer")


if __name__ == "__main__":
    main()
