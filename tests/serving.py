"""Starts `ingot serve` on a free port, for tests and benchmarks."""

import contextlib
import dataclasses
import importlib.util
import os
import re
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

INGOT = Path(importlib.util.find_spec("ingot").submodule_search_locations[0]) / "bin" / "ingot"
# Set by scripts/sanitize, to a program that takes the place of both of those below.
_SANITIZED = os.environ.get("SANITIZED_SERVER")
_SERVE = [_SANITIZED] if _SANITIZED else [INGOT, "serve"]
# The same with more backends; see tests/server/probe_server.cpp.
PROBE_SERVER = Path(_SANITIZED or Path(__file__).parents[1] / "build" / "dev" / "probe-server")
FREE_PORTS = ("--http-port", "--grpc-port", "--metrics-port")


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    ports: dict[str, int]
    """By the name in the start-up table: "HTTP", "gRPC" and "metrics"."""
    log: list[str]
    """The lines on stderr so far; all of them once the `with` block has ended."""

    @property
    def port(self) -> int:
        return self.ports["HTTP"]

    @property
    def url(self) -> str:
        """As tritonclient takes it, without a scheme."""
        return f"127.0.0.1:{self.port}"

    @property
    def grpc_url(self) -> str:
        return f"127.0.0.1:{self.ports['gRPC']}"

    @property
    def metrics_url(self) -> str:
        return f"http://127.0.0.1:{self.ports['metrics']}/metrics"


@contextlib.contextmanager
def serve(
    *arguments: object,
    env: dict[str, str] | None = None,
    program: Sequence[object] = _SERVE,
) -> Iterator[Server]:
    """Runs `ingot serve ARGUMENTS` until the block ends, and then requires a clean exit.

    with serving.serve(f"mlp={path}", "--threads", 1) as server:
        client = tritonclient.http.InferenceServerClient(server.url)
    """
    words = [str(argument) for argument in arguments]
    ports = [f"{flag}=0" for flag in FREE_PORTS if flag not in words]
    command = [*map(str, program), *ports, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        server = Server(process, {}, [])
        reader = threading.Thread(target=server.log.extend, args=(process.stderr,))
        try:
            for line in process.stderr:
                server.log.append(line)
                if address := re.search(r"\b(HTTP|gRPC|metrics) +\S+:(\d+)", line):
                    server.ports[address[1]] = int(address[2])
                if "Serving " in line:
                    break
            else:
                raise RuntimeError(f"the server did not start:\n{''.join(server.log)}")
            reader.start()
            yield server
            process.terminate()
            process.wait(timeout=60)
        finally:
            process.kill()
            if reader.ident is not None:
                reader.join()
    if process.returncode != 0:
        raise RuntimeError(f"the server exited with {process.returncode}:\n{''.join(server.log)}")
