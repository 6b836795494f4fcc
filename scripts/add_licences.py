"""Copies a repaired wheel, adding the licences of the libraries that it holds.

Usage: add_licences.py WHEEL FOLDER
"""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from auditwheel.wheeltools import InWheel

# These are compiled in, so auditwheel does not see them.
DEBIAN_HEADERS_AND_ARCHIVES = [
    "/usr/include/boost/version.hpp",
    "/usr/include/CLI/CLI.hpp",
    "/usr/include/nlohmann/json.hpp",
    "/usr/include/xxhash.h",
    "/usr/lib/llvm-19/lib/liblldELF.a",
]
PYPI_PACKAGES = ["nanobind", "numpy", "onnx"]


def debian_packages(dist_info: Path) -> set[str]:
    bill = json.loads((dist_info / "sboms/auditwheel.cdx.json").read_text())
    copied = {part["name"] for part in bill["components"] if part["purl"].startswith("pkg:deb/")}
    owners = subprocess.check_output(["dpkg", "--search", *DEBIAN_HEADERS_AND_ARCHIVES], text=True)
    return copied | {line.partition(":")[0] for line in owners.splitlines()}


def add_licences(dist_info: Path) -> None:
    folder = dist_info / "licenses/bundled"
    folder.mkdir()
    for package in debian_packages(dist_info):
        notice = Path(shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package))
        # Debian's notices refer to the common licences instead of quoting them.
        for name in re.findall(r"common-licenses/([\w.-]*\w)", notice.read_text()):
            shutil.copy(f"/usr/share/common-licenses/{name}", folder)
    for package in PYPI_PACKAGES:
        files = [file for file in metadata.files(package) or () if file.stem == "LICENSE"]
        shutil.copy(min(files, key=lambda file: len(file.parts)).locate(), folder / package)


if __name__ == "__main__":
    wheel, destination = map(Path, sys.argv[1:])
    with InWheel(wheel, destination / wheel.name) as unpacked:
        add_licences(next(unpacked.glob("*.dist-info")))
