"""Fetches a model from where it is kept, and stores a file: in a folder or on S3."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from ingot._errors import Error, InvalidArgument
from ingot.deploy import _archive, _s3
from ingot.deploy._frameworks import find_model, lone_file
from ingot.deploy._records import replacing


def location(place: str, value: object) -> str:
    """An s3:// address or an absolute path. `place` is the argument's name, for messages."""
    text = os.fsdecode(value) if isinstance(value, str | os.PathLike) else ""
    if _s3.is_address(text):
        _s3.split(text)
        return text
    # SageMaker's local mode writes a path so.
    text = text.removeprefix("file://")
    if not text or "\0" in text or re.match(r"[A-Za-z][\w+.-]*://", text):
        raise InvalidArgument(f"{place}: expected a path or an s3:// address, got {value!r}")
    return str(Path(text).expanduser().absolute())


def fetch_model(
    model_data: str | os.PathLike[str], scratch_folder: Path, *, framework: str | None = None
) -> Path:
    """The one model, a file or a folder, in a file, folder, .tar.gz, S3 object or S3 prefix.

    The result is the caller's own file or lies in `scratch_folder`, which the caller removes. With
    no framework it may be any framework's model, or an .ingot file.
    """
    origin = location("model_data", model_data)
    try:
        scratch = Path(tempfile.mkdtemp(prefix="model-", dir=scratch_folder))
        if _s3.is_address(origin):
            place = _s3.download(origin, scratch / "downloaded")
        elif not (place := Path(origin)).exists():
            raise Error(f"there is no file or folder '{origin}'", "not_found")
        if (file := lone_file(place)) is not None and _archive.is_archive(file):
            _archive.unpack(file, scratch / "unpacked", origin)
            place = scratch / "unpacked"
        return find_model(place, framework, origin)
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise InvalidArgument(
            f"'{origin}' has both a file and a folder named '{Path(error.filename).name}'"
        ) from error
    except OSError as error:
        raise Error(f"cannot fetch '{origin}': {error}", "unavailable") from error


def prepare_destination(destination: str) -> None:
    """Finds out now, and not after the work, that there is nowhere to store its result."""
    if _s3.is_address(destination):
        _s3.check_bucket(destination)
        return
    folder = Path(destination).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Error(f"cannot write to the folder '{folder}': {error}", "unavailable") from error


def store(file: Path, destination: str) -> None:
    """A reader of `destination` sees what was there before, or the whole file."""
    if _s3.is_address(destination):
        _s3.upload(file, destination)
        return
    try:
        with file.open("rb") as contents, replacing(Path(destination)) as copy:
            shutil.copyfileobj(contents, copy)
    except OSError as error:
        raise Error(f"cannot write '{destination}': {error}", "unavailable") from error
