"""Where jobs and endpoints are remembered, and how their records are named, written and read."""

import contextlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, BinaryIO

from ingot._errors import Error, InvalidArgument

FORMAT_VERSION = 1
_VERSION_KEY = "FormatVersion"
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?")


def home() -> Path:
    """An absolute path, which may not exist yet."""
    if given := os.environ.get("INGOT_HOME"):
        return Path(given).absolute()
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    return (state if state.is_absolute() else Path.home() / ".local" / "state") / "ingot"


def now() -> str:
    return datetime.now(timezone.utc).isoformat()


def check_name(kind: str, name: object) -> None:
    """SageMaker's rule, which also makes the name safe in a path. `kind` is such as "job"."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidArgument(
            f"the {kind} name {name!r} is not valid. Use at most 63 letters, digits and hyphens, "
            "with no hyphen first or last"
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, whole and on disk, unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    """Makes the folder if need be. A reader sees the earlier record or this one, never a part."""
    text = json.dumps({_VERSION_KEY: FORMAT_VERSION, **record}, indent=2) + "\n"
    try:
        with replacing(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise Error(f"cannot write the record '{path}': {error}", "unavailable") from error


def read_record(path: Path) -> dict[str, Any]:
    """What `write_record` was given. A missing file is an `Error` with the code "not_found"."""
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        code = "not_found" if isinstance(error, FileNotFoundError) else "unavailable"
        raise Error(f"cannot read the record '{path}': {error.strerror}", code) from error
    except ValueError as error:
        raise InvalidArgument(f"the record '{path}' is damaged: {error}") from error
    if not isinstance(record, dict) or not isinstance(record.get(_VERSION_KEY), int):
        raise InvalidArgument(f"the record '{path}' is damaged: it has no {_VERSION_KEY}")
    if (version := record.pop(_VERSION_KEY)) > FORMAT_VERSION:
        raise Error(
            f"the record '{path}' has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade Ingot",
            "unsupported",
        )
    return record
