"""The init container: `python -m ingot.deploy._kubernetes.fetch SOURCE SHA256 DESTINATION`.

Manifests that users keep name this module, so it stays where it is, with these arguments.
"""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from ingot._errors import Error, InvalidArgument
from ingot.deploy._storage import fetch_model


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def fetch(source: str, sha256: str, destination: Path) -> None:
    """The digest keeps a replaced file from making one replica answer unlike the others."""
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        model = fetch_model(source, Path(scratch))
        if not model.is_file():
            raise InvalidArgument(f"'{source}' holds no .ingot file")
        shutil.copyfile(model, destination)
    if (found := sha256_of(destination)) != sha256:
        destination.unlink()
        raise InvalidArgument(
            f"'{source}' is not the executable that was deployed: its SHA-256 is {found}, not "
            f"{sha256}. Put that executable back, or update the endpoint to this one"
        )


if __name__ == "__main__":
    try:
        fetch(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except (Error, OSError) as error:
        sys.exit(f"ingot: {error}")
