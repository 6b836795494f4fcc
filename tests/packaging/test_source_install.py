"""`pip install` from the repository, and what the build says when a package is missing."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from packages import assert_right, development_setting, save_examples

from programs import CHECKOUT, call

pytestmark = pytest.mark.full


def configure_without_packages(folder, *flags):
    """Returns the packages that the build asks apt and pip for."""
    call(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    flags = [f"-DPython_EXECUTABLE={folder}/venv/bin/python", *flags]
    errors = call("cmake", "-GNinja", "-S", CHECKOUT, "-B", folder / "b", *flags, status=1).stderr
    assert errors.count("CMake Error") == 1
    return [re.search(f"{tool} install (.*)", errors)[1].split() for tool in ("apt-get", "pip")]


def test_names_the_missing_packages_and_no_others(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("simdjson", "CLI11")]
    debian, pypi = configure_without_packages(tmp_path, *hidden, "-DINGOT_PYTHON=OFF")
    assert (debian, pypi) == (["libsimdjson-dev", "libcli11-dev"], ["onnx"])


def test_the_manual_and_the_set_up_list_all_that_the_build_can_ask_for(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DPKG_CONFIG_EXECUTABLE=/bin/false"]
    nowhere += [
        f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")
    ]
    debian, _ = configure_without_packages(tmp_path, *nowhere)
    assert {"llvm-19-dev", "liblld-19-dev", "libgrpc++-dev", "libfmt-dev"} <= set(debian)
    for file in ("docs/install.md", "scripts/setup"):
        assert set(debian) - set(re.findall(r"[\w.+-]+", (CHECKOUT / file).read_text())) == set()


def test_pip_installs_from_the_repository(tmp_path):
    # A repository of the working tree, so that changes not yet committed are tested too.
    source = tmp_path / "source"
    files = call("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).stdout
    for name in filter(lambda name: (CHECKOUT / name).is_file(), files.split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "--all"], ["commit", "--message=Test"]):
        call(*git, *step)

    venv = tmp_path / "mon répertoire"
    call(sys.executable, "-m", "venv", venv)
    # As in the development build, so that ccache has the objects.
    variables = os.environ | {
        "CC": development_setting("CMAKE_C_COMPILER"),
        "CXX": development_setting("CMAKE_CXX_COMPILER"),
        "CMAKE_ARGS": f"-DINGOT_WERROR={development_setting('INGOT_WERROR')}",
        "SKBUILD_BUILD_DIR": "build/wheel",
        "PIP_CONSTRAINT": str(CHECKOUT / "scripts/requirements/versions.txt"),
    }
    command = [
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "--no-cache-dir",
        f"git+file://{source}",
    ]
    subprocess.run(command, check=True, cwd=tmp_path, env=variables)
    shutil.rmtree(source)

    save_examples(tmp_path)
    user = {"cwd": tmp_path, "env": {"PATH": str(venv / "bin"), "HOME": str(tmp_path)}}
    call("ingot", "run", "mlp.onnx", "--input", "features=features.npy", "-o", "out", **user)
    assert_right(np.load(tmp_path / "out/probabilities.npy"), tmp_path)
    maps = call(
        "python", "-c", "import ingot; print(open('/proc/self/maps').read())", **user
    ).stdout
    assert re.search(rf"{venv}/.*/libingot\.so", maps)
