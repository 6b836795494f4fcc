"""How the executable reaches a pod."""

import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ingot._errors import InvalidArgument
from ingot.deploy._kubernetes.fetch import sha256_of
from ingot.deploy._kubernetes.options import Options
from ingot.deploy._platform import Release
from ingot.deploy._s3 import is_address
from ingot.deploy._storage import fetch_model

CLAIM_FOLDER = "/mnt/claim"
_CONFIG_MAP_BYTES = 1 << 20


@dataclass(frozen=True)
class Delivery:
    sha256: str
    source: str | None  # Where a pod fetches it from. With None, it travels in a ConfigMap.


def plan_delivery(release: Release, options: Options) -> Delivery:
    sha256 = sha256_of(release.executable)
    source = _given_source(options)
    if source is None and _is_in_s3(release.model_data, sha256):
        source = release.model_data

    size = release.executable.stat().st_size
    if source is None and size > _CONFIG_MAP_BYTES:
        raise InvalidArgument(
            f"the pods have nowhere to get the executable of '{release.model_data}' from: it is "
            f"not in S3, and a ConfigMap holds {_CONFIG_MAP_BYTES:,} bytes, not {size:,}. Compile "
            "the model with an s3:// output_path and deploy the result, or deploy an .ingot file "
            "and set the option 'model_path' to a copy in S3, in the image or on a 'volume_claim'"
        )
    if options.s3_secret and not (source and is_address(source)):
        raise InvalidArgument(
            "the option 's3_secret' would have no effect, as the pods get the executable from "
            f"{repr(source) if source else 'a ConfigMap'}; leave it out, or set it to nothing"
        )
    return Delivery(sha256, source)


def _given_source(options: Options) -> str | None:
    path = options.model_path
    if options.volume_claim:
        inside = PurePosixPath((path or "").lstrip("/"))
        if not path or is_address(path) or ".." in inside.parts:
            raise InvalidArgument(
                "with the option 'volume_claim', 'model_path' must be the executable's path on "
                "that volume"
            )
        return str(CLAIM_FOLDER / inside)
    if path and not (is_address(path) or path.startswith("/")):
        raise InvalidArgument(
            f"the option 'model_path' must be an s3:// address, an absolute path in the image or, "
            f"with 'volume_claim', a path on that volume, not {path!r}"
        )
    return path


def _is_in_s3(model_data: str, sha256: str) -> bool:
    """The executable may instead be a fresh compilation of what is there."""
    if not is_address(model_data):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        model = fetch_model(model_data, Path(scratch))
        return model.is_file() and sha256_of(model) == sha256
