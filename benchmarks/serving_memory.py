"""Whether the server's memory grows with use."""

import re
import shutil
import tempfile
import time
from pathlib import Path

import numpy
import tritonclient.grpc

import mixed_load
import serving
from benchmarks import report

STAGES = 5
ACTIONS_PER_STAGE = 200
CYCLES_PER_STAGE = 10


def measure(model: Path) -> None:
    report.print_heading(
        "The server's memory",
        "Resident memory after each fifth of a run, which follows a warm-up of one fifth.",
        *("run", "warm", *(f"{stage}/{STAGES}" for stage in range(1, STAGES + 1))),
    )
    with tempfile.TemporaryDirectory() as folder:
        under_mixed_load(Path(folder, "mixed"))
        over_load_cycles(Path(folder, "cycled"), model)


def resident(server: serving.Server) -> str:
    time.sleep(0.5)  # A worker lets go of a model only after it has answered.
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return report.megabytes(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024)


def under_mixed_load(folder: Path) -> None:
    sizes, reloads = [], []
    with mixed_load.serve(folder) as server:
        for _ in range(STAGES + 1):
            reloads.append(mixed_load.run(server, ACTIONS_PER_STAGE))
            sizes.append(resident(server))
    actions = mixed_load.CLIENTS * ACTIONS_PER_STAGE * STAGES
    title = f"{mixed_load.CLIENTS} mixed clients: {actions:,} actions, {sum(reloads[1:])} reloads"
    report.print_row(title, *sizes)


def over_load_cycles(folder: Path, model: Path) -> None:
    (folder / "model" / "1").mkdir(parents=True)
    shutil.copy(model, folder / "model" / "1" / "model.onnx")
    sizes = []
    with (
        serving.serve(folder, "--model-control-mode=explicit") as server,
        tritonclient.grpc.InferenceServerClient(server.grpc_url) as client,
    ):
        for _ in range(STAGES + 1):
            for _ in range(CYCLES_PER_STAGE):
                client.load_model("model")
                name = client.get_model_metadata("model").inputs[0].name
                image = tritonclient.grpc.InferInput(name, [1, 3, 224, 224], "FP32")
                client.infer("model", [image.set_data_from_numpy(numpy.ones(image.shape(), "f"))])
                client.unload_model("model")
            sizes.append(resident(server))
    report.print_row(f"{STAGES * CYCLES_PER_STAGE} loads and unloads of `mobilenetv2`", *sizes)
