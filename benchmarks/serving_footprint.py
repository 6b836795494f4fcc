"""The most memory that serving ResNet-50 takes."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import onnx_servers, report
from benchmarks.onnx_servers import LITSERVE, PYTRITON, TRITON, Server, Traffic
from models import zoo

CLIENTS = 16
REQUESTS = 96
SAMPLE_SECONDS = 0.05


def measure(model: Path) -> None:
    report.print_heading(
        "Peak memory serving ResNet-50",
        f"All of a server's processes, from its start until {CLIENTS} clients have sent "
        f"{REQUESTS} images. Each peer has one instance of ONNX Runtime and no batches, "
        "since more of either takes more memory. The ratio is to the least of them.",
        *("server", "peak", "ratio", "under load", "requests/s"),
    )
    traffic = Traffic.of(model, [zoo.inputs("resnet50")])
    with tempfile.TemporaryDirectory() as cache:
        theirs = [onnx_servers.peer(server, model, 1) for server in (TRITON, PYTRITON, LITSERVE)]
        names = ("Ingot, compiling at its first start", "Ingot, from its cache")
        ours = [onnx_servers.ingot(model, Path(cache), name) for name in names]
        rows = {server: serve(server, traffic) for server in (*theirs, *ours)}
    least = min(rows[server][0] for server in theirs)
    for server, (peak, loaded, rate) in rows.items():
        report.print_row(
            server.name,
            report.megabytes(peak),
            f"{peak / least:.2f}×",
            report.megabytes(loaded),
            f"{rate:.1f}",
        )


def serve(server: Server, traffic: Traffic) -> tuple[int, int, float]:
    """The peak in all and under load, in bytes, and the requests per second."""
    with sampling() as sizes, server.running() as send:
        started = len(sizes)
        rate = send(traffic, REQUESTS, CLIENTS).rate
        # Samples can miss a brief peak, which the kernel knows of for each process alone.
        peak = max(*sizes, *(read_size(child, "status", "VmHWM") for child in children()))
        return peak, max(sizes[started:]), rate


@contextlib.contextmanager
def sampling() -> Iterator[list[int]]:
    """Gives a list that grows by the size of all child processes."""
    sizes: list[int] = []
    done = threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            # A process may end or close a file meanwhile.
            with contextlib.suppress(OSError, psutil.NoSuchProcess):
                sizes.append(size_of(children()))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield sizes
    finally:
        done.set()
        sampler.join()


def size_of(processes: list[psutil.Process]) -> int:
    """Shared pages count once. So do files in memory, such as the compiler's, mapped or not."""
    resident, mapped = (
        sum(read_size(process, "smaps_rollup", field) for process in processes)
        for field in ("Pss", "Pss_Shmem")
    )
    links = (link for each in processes for link in Path(f"/proc/{each.pid}/fd").iterdir())
    files = (link.stat() for link in links if str(link.readlink()).startswith("/memfd:"))
    held = sum({file.st_ino: file.st_blocks * 512 for file in files}.values())
    return resident + max(held - mapped, 0)


def read_size(process: psutil.Process, file: str, field: str) -> int:
    found = re.search(rf"\b{field}:\s+(\d+) kB", Path(f"/proc/{process.pid}/{file}").read_text())
    return int(found[1]) * 1024 if found else 0


def children() -> list[psutil.Process]:
    every = psutil.Process().children(recursive=True)
    return [child for child in every if child.status() != psutil.STATUS_ZOMBIE]
