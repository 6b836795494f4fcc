"""Starts `ingot serve` on a free port, for tests and benchmarks."""

import contextlib
import dataclasses
import importlib.util
import re
import subprocess
import threading
from collections.abc import Iterator
from pathlib import Path

INGOT = Path(importlib.util.find_spec("ingot").submodule_search_locations[0]) / "bin" / "ingot"


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    port: int
    log: list[str]
    """The lines on stderr so far; all of them once the `with` block has ended."""

    @property
    def url(self) -> str:
        """As tritonclient takes it, without a scheme."""
        return f"127.0.0.1:{self.port}"


@contextlib.contextmanager
def serve(*arguments: object, env: dict[str, str] | None = None) -> Iterator[Server]:
    """Runs `ingot serve ARGUMENTS` until the block ends, and then requires a clean exit.

    with serving.serve(f"mlp={path}", "--threads", 1) as server:
        client = tritonclient.http.InferenceServerClient(server.url)
    """
    command = [INGOT, "serve", "--http-port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        log: list[str] = []
        reader = threading.Thread(target=log.extend, args=(process.stderr,))
        try:
            for line in process.stderr:
                log.append(line)
                if address := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    break
            else:
                raise RuntimeError(f"the server did not start:\n{''.join(log)}")
            reader.start()
            yield Server(process, int(address[1]), log)
            process.terminate()
            process.wait(timeout=60)
        finally:
            process.kill()
            if reader.ident is not None:
                reader.join()
    if process.returncode != 0:
        raise RuntimeError(f"the server exited with {process.returncode}:\n{''.join(log)}")
