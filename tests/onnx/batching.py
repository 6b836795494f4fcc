"""Whether a server may batch an executable."""

import json
import tempfile
from pathlib import Path

from programs import INGOT, call


def batches(executable):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.ingot"
        executable.save(path)
        description = json.loads(call(INGOT, "inspect", path, "--json").stdout)
    print(description["batching_obstacle"])  # Shown if the test fails.
    return description["rows_independent"]
