"""Tells pip that the checkout is the distribution ingot-ml, in the environment that runs this.

`pip install "ingot-ml[s3]"` then adds the extra, where it would look for Ingot itself on PyPI.
"""

import shutil
import sysconfig
from pathlib import Path

from scikit_build_core import build

site = Path(sysconfig.get_path("purelib"))
for outdated in site.glob("ingot_ml-*.dist-info"):
    shutil.rmtree(outdated)
folder = site / build.prepare_metadata_for_build_wheel(str(site))
# What `pip uninstall` removes.
files = [*folder.rglob("*"), folder / "RECORD"]
(folder / "RECORD").write_text("".join(f"{file.relative_to(site)},,\n" for file in files))
