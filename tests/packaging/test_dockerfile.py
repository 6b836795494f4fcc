"""What can be known of the image without building it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from programs import CHECKOUT, PACKAGE, call

FINAL_STAGE = (CHECKOUT / "Dockerfile").read_text().replace("\\\n", " ").rpartition("\nFROM ")[2]


def with_dependencies(packages):
    """As installed here, taking the first of each set of alternatives."""
    listing = call("dpkg-query", "--show", "--showformat=${Package}:${Depends},${Pre-Depends}\n")
    needs = {}
    for line in listing.stdout.splitlines():
        package, _, relations = line.partition(":")
        needs[package] = re.findall(r"(?:^|,)\s*([\w.+-]+)", relations)
    found, pending = set(), list(packages)
    while pending:
        if (package := pending.pop()) not in found:
            found.add(package)
            pending += needs.get(package, [])
    return found


def file_names_of(packages):
    # With a package that is not installed here, this fails and still lists the rest.
    listing = subprocess.run(
        ["dpkg-query", "--listfiles", *packages], capture_output=True, text=True
    )
    return {line.rpartition("/")[2] for line in listing.stdout.splitlines()}


def system_libraries():
    binaries = [*PACKAGE.glob("bin/ingot*"), *PACKAGE.glob("lib/*.so"), *PACKAGE.glob("*.so")]
    linked = re.findall(r"(\S+) => ", call("ldd", *binaries).stdout)
    return set(linked) - {binary.name for binary in binaries}


@pytest.mark.skipif(
    "VERSION_CODENAME=bookworm" not in Path("/etc/os-release").read_text(),
    reason="the image is Debian 12, whose packages are named otherwise than this system's",
)
def test_installs_the_libraries_that_the_binaries_need_and_no_others():
    listed = re.search(r"--no-install-recommends (.*?)&&", FINAL_STAGE)[1].split()
    needed = system_libraries()
    assert needed - file_names_of(with_dependencies(listed)) == set()
    others = [package for package in listed if not needed & file_names_of([package])]
    assert others == ["ca-certificates", "python3"]


@pytest.mark.full
def test_context_has_all_that_the_build_reads(tmp_path):
    context = tmp_path / "context"
    context.mkdir()
    kept = re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    for path in (CHECKOUT / name for name in kept):
        if path.is_dir():
            shutil.copytree(path, context / path.name, ignore=shutil.ignore_patterns("*.so"))
        else:
            shutil.copy(path, context)
    call(
        "cmake",
        "-GNinja",
        f"-S{context}",
        f"-B{tmp_path}/build",
        f"-DPython_EXECUTABLE={sys.executable}",
    )
    call("ninja", "-C", tmp_path / "build", "-n", "binaries")
    metadata = "from scikit_build_core import build; build.build_sdist('..')"
    call(sys.executable, "-c", metadata, cwd=context)
