"""Takes the folder of the request, the model and the reference."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

from ingot._check.request import Request
from ingot._errors import Error


def main(folder: str, model: str, reference: str) -> int:
    try:
        request = Request.take(Path(folder), Path(model), Path(reference))
        for package in ("onnxruntime", "onnx"):
            if importlib.util.find_spec(package) is None:
                raise Error(f'check needs {package}: pip install "ingot-ml[onnxruntime]"')
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read on import.
        from ingot._check.command import check

        return 0 if check(request) else 1
    except (Error, OSError) as error:
        print(f"ingot: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
