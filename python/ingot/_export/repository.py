"""Writes an exported model's folder, which a server may be watching."""

import secrets
import shutil
from pathlib import Path
from typing import NamedTuple

from ingot._errors import InvalidArgument

# The first line of each file, by which a later export knows that it may replace it.
_SIGNATURE = b"# Written by ingot.Server.export_repository.\n"
_EXPLANATION = b"""\
# This file only marks a version. The model is a function in another process, which `ingot serve`
# reaches at the parameter `shared-memory-socket` of config.pbtxt.
raise RuntimeError(
    "this model is a function in another process. Serve it with `ingot serve`, and keep the "
    "parameter shared-memory-socket in its config.pbtxt"
)
"""
MARKER = _SIGNATURE + _EXPLANATION
_CONFIG = "config.pbtxt"


class ModelFiles(NamedTuple):
    config_text: str
    markers: dict[str, bytes]


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.readline(len(_SIGNATURE) + 1).rstrip() == _SIGNATURE.rstrip()


def _versions(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.name.isdecimal() and entry.is_dir()]


def check_place(folder: Path) -> None:
    """Raises if what an export would replace or remove includes something that none wrote."""
    if folder.is_dir():
        contents = [entry for version in _versions(folder) for entry in version.iterdir()]
        affected = [*folder.glob(_CONFIG), *(e for e in contents if e.name != "__pycache__")]
    else:
        affected = [folder] if folder.exists() else []
    for entry in affected:
        if not _is_ours(entry):
            raise InvalidArgument(
                f"'{entry}' is in the way of model '{folder.name}', and no export wrote it. "
                "Remove it, or export to another folder"
            )


def write_model(folder: Path, model: ModelFiles) -> None:
    """A new model or version appears whole. A file that would not change is not touched."""
    files = {_CONFIG: _SIGNATURE + model.config_text.encode(), **model.markers}
    # A server passes over a name that starts with a dot.
    draft = folder.with_name(f".ingot-export-{secrets.token_hex(8)}")
    try:
        for path, content in files.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_bytes(content)
        if not folder.exists():
            draft.rename(folder)
            return
        for path, content in files.items():
            target = folder / path
            if not target.parent.exists():
                (draft / path).parent.rename(target.parent)
            elif not target.exists() or target.read_bytes() != content:
                (draft / path).replace(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for version in _versions(folder):
        if f"{version.name}/model.py" not in files:
            shutil.rmtree(version)
