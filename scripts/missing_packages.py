"""Prints those of the named packages that are not installed at their pinned versions.

Usage: missing_packages.py VERSIONS.txt PACKAGE...    (asking pip would take a second)
"""

import sys
from importlib import metadata
from pathlib import Path

lines = Path(sys.argv[1]).read_text().splitlines()
pins = dict(line.split("==") for line in lines if "==" in line)
for requirement in dict.fromkeys(sys.argv[2:]):
    name = requirement.partition("[")[0]
    if name not in pins:
        sys.exit(f"{sys.argv[1]} has no line {name}==VERSION")
    if pins[name] not in (found.version for found in metadata.distributions(name=name)):
        print(f"{requirement}=={pins[name]}")
