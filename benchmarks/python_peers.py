"""Starts each of the servers in python_servers/, on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import environments
import serving

PROGRAMS = Path(__file__).with_name("python_servers")
REPOSITORY = PROGRAMS / "repository"
START_SECONDS = 120

Command = Callable[[int, Path], list[object]]
"""Takes the port, and an empty folder."""


def script(python: Path | str, name: str, *options: str) -> Command:
    return lambda port, _: [python, *options, PROGRAMS / name, port]


def http_flags(port: int) -> list[str]:
    return [
        *("--http-address=127.0.0.1", f"--http-port={port}"),
        *("--allow-grpc=false", "--allow-metrics=false"),
    ]


def ingot_serve(port: int, _: Path) -> list[object]:
    return [serving.INGOT, "serve", f"--model-repository={REPOSITORY}", *http_flags(port)]


def tritonserver(port: int, folder: Path, repository: Path = REPOSITORY) -> list[object]:
    """The server in PyTriton's wheel, with the stub for this Python beside its backend."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    venv = environments.python_of("pytriton").parents[1]
    triton = venv / f"lib/python{version}/site-packages/pytriton/tritonserver"
    (folder / "python").mkdir()
    for part in ("backends/python", f"python_backend_stubs/{version}"):
        for file in (triton / part).iterdir():
            (folder / "python" / file.name).symlink_to(file)
    return [
        *("env", f"PATH={venv / 'bin'}:{os.environ['PATH']}", triton / "bin" / "tritonserver"),
        *(f"--backend-directory={folder}", f"--model-repository={repository}", *http_flags(port)),
    ]


@contextlib.contextmanager
def running(command: Command, ready_path: str) -> Iterator[str]:
    """Gives the server's URL once `ready_path` answers, and ends all of its processes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        words = [str(word) for word in command(port, Path(folder))]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1", "PYTRITON_HOME": folder}
        with subprocess.Popen(
            words, stdout=log, stderr=log, cwd=folder, env=env, start_new_session=True
        ) as process:
            try:
                if not _comes_up(process, url + ready_path):
                    log.seek(0)
                    raise RuntimeError(f"{' '.join(words)} did not start:\n{log.read()}")
                yield url
            finally:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def _comes_up(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True
        time.sleep(0.1)
    return False
