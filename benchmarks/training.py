"""Starts the benchmarks of training, which need PyTorch's environment."""

import subprocess
import sys
from collections.abc import Sequence

from environments import python_of


def measure(threads: Sequence[int], rounds: int) -> None:
    # After its own packages, those that it lacks, such as Ingot.
    code = (
        f"import sys; sys.path += {sys.path!r}; "
        "from benchmarks import training_steps; "
        f"training_steps.measure({list(threads)}, {rounds})"
    )
    sys.stdout.flush()
    subprocess.run([python_of("torch"), "-c", code], check=True)
