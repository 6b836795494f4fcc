"""Runs clang-tidy on the given sources, skipping those that have passed before as they stand.

A header is checked with the sources that include it. Ninja's record of the last build says which
those are, so build/dev must be up to date.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build/dev"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ingot-dev/clang-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=BUILD, text=True)


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def fingerprint(source: Path, compilations: list[dict[str, str]]) -> str:
    """Covers all that decides the result, but not where the checkout lies."""
    parts = [output_of(TIDY, "--version"), output_of(TIDY, "--dump-config", source, "--")]
    for compilation in compilations:
        command = shlex.split(compilation["command"])
        object_file = command[command.index("-o") + 1]
        heading, *files = output_of("ninja", "-t", "deps", object_file).strip().splitlines()
        if not heading.endswith("(VALID)"):
            sys.exit(f"{source} is not built: run scripts/lint")
        parts += [word.replace(str(ROOT), "") for word in command]
        parts += [digest(BUILD / file.strip()) for file in files]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def check(source: Path, mark: Path | None) -> bool:
    result = subprocess.run([TIDY, "--quiet", "-p", BUILD, source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    elif mark:
        mark.touch()
    return result.returncode == 0


def main() -> int:
    database = json.loads((BUILD / "compile_commands.json").read_text())
    sources = [Path(name).resolve() for name in sys.argv[1:] if not name.endswith(".h")]
    PASSED.mkdir(parents=True, exist_ok=True)
    pending = {}
    for source in sources:
        compilations = [entry for entry in database if Path(entry["file"]) == source]
        # For a file outside the build clang-tidy guesses the flags, and the includes are unknown.
        mark = PASSED / fingerprint(source, compilations) if compilations else None
        if not (mark and mark.exists()):
            pending[source] = mark

    print(f"Checking {len(pending)} of {len(sources)} files", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, pending, pending.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
