"""The old files of tests/compatibility, as the parts that target.cpp puts together."""

import struct
import sys
import tempfile
from pathlib import Path

from compatibility.fixture_files import FIXTURES, unpack

CODE, WEIGHTS, PROGRAMS, REPORT, SESSION, GPU_CODE, GPU_WEIGHTS = 1, 2, 6, 9, 10, 17, 18
CHECKPOINT, DAMAGE = 254, 255
# What the runtime does not parse is cut short, since summing it would take most of the time.
STAND_INS = {
    WEIGHTS: b"",
    GPU_WEIGHTS: b"",
    CODE: b"\x7fELF",
    GPU_CODE: b"ptx\0",
    REPORT: b"{}",
    SESSION: b"",
}


def part(kind, variant, contents):
    return b"PART" + bytes([kind, variant]) + contents


def parts_of(file):
    count, table = struct.unpack_from("<IQ", file, len(file) - 20)
    sections = list(struct.iter_unpack("<IIQQQ", file[table : table + 32 * count]))
    # Empty weights need no page of their own when they come first.
    sections.sort(key=lambda section: section[0] not in (WEIGHTS, GPU_WEIGHTS))
    for kind, variant, offset, size, _ in sections:
        contents = bytearray(STAND_INS.get(kind, file[offset : offset + size]))
        if kind == PROGRAMS:
            for entry in range(8, size, 40):
                contents[entry : entry + 8] = bytes(8)
        yield part(kind, variant, contents)
    yield part(DAMAGE, 0, bytes(88))


def seed_of(folder):
    seed = b"".join(parts_of((folder / "model.ingot").read_bytes()))
    checkpoint = folder / "checkpoint"
    return seed + part(CHECKPOINT, 0, checkpoint.read_bytes()) if checkpoint.exists() else seed


if __name__ == "__main__":
    for archive in FIXTURES.glob("*.tar.xz"):
        name = archive.name.removesuffix(".tar.xz")
        with tempfile.TemporaryDirectory() as scratch:
            folder = unpack(name, Path(scratch))
            if (folder / "model.ingot").exists():
                Path(sys.argv[1], name).write_bytes(seed_of(folder))
    Path(sys.argv[1], "head").write_bytes(b"\x7fELF\2\1\1\0\0INGOT" + bytes(32))
