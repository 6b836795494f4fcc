"""A minimal system of this machine's release, with Python and nothing else, to run commands in."""

import os
import platform
import shutil
import subprocess

import pytest

from environments import HOME

# The folder is the only place that can be written, so the tree stays as debootstrap made it.
ENTER = """
tree=$1 folder=$2 && shift 2
mount --bind -o ro "$tree" "$tree"
mount --rbind /dev "$tree/dev"
mount --rbind /proc "$tree/proc"
mount --bind "$folder" "$tree/tmp"
exec chroot "$tree" env -i --chdir=/tmp HOME=/tmp PATH=/tmp/venv/bin:/usr/bin "$@"
"""


def bootstrap():
    """The tree, which the first call downloads."""
    if not os.environ.get("CI") and subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("debootstrap and chroot need root, with the right to mount")
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    tree = HOME / f"tree-{release}"
    if not tree.exists():
        partial = tree.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        flags = ["--variant=minbase", "--include=ca-certificates,python3,python3-venv"]
        # In a namespace of its own, so that its mounts end with it.
        subprocess.run(["unshare", "--mount", "debootstrap", *flags, release, partial], check=True)
        partial.rename(tree)
    return tree


def entering(tree, folder):
    """The words before a command that runs it in the tree, in `folder`, which is /tmp there."""
    return ["unshare", "--mount", "bash", "-ec", ENTER, "enter", tree, folder]
