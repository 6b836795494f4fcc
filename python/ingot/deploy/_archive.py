"""Unpacks a .tar.gz that nobody vouches for, and packs an executable into one."""

import gzip
import io
import shutil
import tarfile
import zlib
from pathlib import Path
from typing import BinaryIO

from ingot._errors import InvalidArgument
from ingot.deploy._intake import MAX_BYTES, Intake

EXECUTABLE_NAME = "model.ingot"

# Weights shrink by a tenth, and pruned ones to a tenth. Only filler shrinks a hundredfold.
_MAX_RATIO = 100
_ALWAYS_ALLOWED_BYTES = 256 << 20
_MAX_HEADER_BYTES = 32 << 20
_CHUNK_BYTES = 1 << 20


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".tar.gz", ".tgz", ".tar")) or _is_gzip(path)


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


class _Metered(io.RawIOBase):
    """Gives `allowance` bytes at most, since tarfile reads a header of any size into memory."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.allowance = _MAX_HEADER_BYTES

    def read(self, size: int = -1, /) -> bytes:
        if not 0 <= size <= self.allowance:
            raise tarfile.ReadError("its headers or its padding are too large")
        data = self._stream.read(size)
        self.allowance -= len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()


def unpack(archive: Path, folder: Path, origin: str) -> None:
    """Makes `folder`, with plain files and folders only, and none of their modes or owners."""
    plausible = max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * archive.stat().st_size)
    intake = Intake(folder, origin, min(plausible, MAX_BYTES))
    try:
        with gzip.open(archive) if _is_gzip(archive) else archive.open("rb") as stream:
            _unpack_stream(_Metered(stream), intake)
    except InvalidArgument:
        raise
    # tarfile lets the last two out of an extended header that is malformed, or chained too long.
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        ValueError,
        RecursionError,
    ) as error:
        raise InvalidArgument(f"'{origin}' is damaged, or is no .tar.gz: {error}") from error


def _unpack_stream(stream: _Metered, intake: Intake) -> None:
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            path = intake.admit(member.name, member.size)
            if member.isdir():
                continue
            if member.issym() or member.islnk():
                raise intake.refusal(
                    member.name,
                    "is a link. Pack the file itself, with tar --dereference --hard-dereference",
                )
            if not member.isreg() or (contents := tar.extractfile(member)) is None:
                raise intake.refusal(member.name, "is neither a file nor a folder. Leave it out")
            stream.allowance += member.size
            with path.open("wb") as file:
                shutil.copyfileobj(contents, file, _CHUNK_BYTES)
    # gzip compares its checksum only at the very end, which tarfile stops short of.
    while stream.read(tarfile.RECORDSIZE):
        pass


def pack(executable: Path, file: BinaryIO) -> None:
    """The same executable gives the same bytes: no time, owner or file name gets in."""
    member = tarfile.TarInfo(EXECUTABLE_NAME)
    member.size = executable.stat().st_size
    with (
        # Weights hardly shrink, so a higher level only costs time.
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
        executable.open("rb") as contents,
    ):
        tar.addfile(member, contents)
