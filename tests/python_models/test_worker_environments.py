"""Models that bring their own Python with EXECUTION_ENV_PATH."""

import io
import os
import shutil
import tarfile
import venv
from pathlib import Path

import numpy as np
import pytest
from supervised_models import connect, run, write
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import wait_until

DESCRIBE = """
import importlib.util, shutil, only_here
result = {
    "prefix": sys.prefix,
    "python": shutil.which("python"),
    "has_ingot": any(os.path.isdir(f"{folder}/ingot") for folder in sys.path),
    "activated": os.environ.get("ACTIVATED"),
}
"""


def make_environment(root):
    """A virtual environment with this one's NumPy, and a module of its own."""
    venv.create(root, symlinks=True)
    [site] = root.glob("lib/python*/site-packages")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    (site / "only_here.py").touch()
    return root


def pack(folder, archive):
    with tarfile.open(archive, "w:gz") as packed:
        packed.add(folder, ".")
    return archive


def unpacked_in(folder):
    return list(folder.glob("ingot-environment-*"))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    return pack(make_environment(folder / "env"), folder / "env.tar.gz")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("modèles de test")


@pytest.fixture(scope="module")
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("temporary")


@pytest.fixture(scope="module")
def server(repository, temporary, tmp_path_factory):
    """With variables that would break any Python that heeded them."""
    traps = tmp_path_factory.mktemp("traps")
    (traps / "numpy.py").write_text("raise ImportError('this is on the PYTHONPATH')")
    env = {**os.environ, "PYTHONPATH": str(traps), "PYTHONHOME": str(traps)}
    env["TMPDIR"] = str(temporary)
    arguments = ["--model-repository", repository, "--model-control-mode=explicit"]
    with serving.serve(*arguments, env=env) as running:
        yield running


@pytest.fixture
def client(server):
    with connect(server) as connected:
        yield connected


@pytest.mark.parametrize("kind", ["venv", "conda"])
def test_an_unpacked_environment(server, client, repository, kind):
    folder = write(repository, kind, EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/env")
    root = make_environment(folder / "env")
    if kind == "conda":
        (root / "conda-meta").mkdir()
        (root / "etc/conda/activate.d").mkdir(parents=True)
        (root / "etc/conda/activate.d/a b.sh").write_text('export ACTIVATED="$CONDA_PREFIX"')
    client.load_model(kind)
    assert run(server, kind, DESCRIBE) == {
        "prefix": str(root),
        "python": str(root / "bin/python"),
        "has_ingot": False,
        "activated": str(root) if kind == "conda" else None,
    }


def test_an_archive_is_unpacked_once_and_removed_after_its_last_model(
    server, client, repository, temporary, archive
):
    shared = shutil.copy(archive, repository.parent / "shared.tar.gz")
    write(repository, "one", "instance_group { count: 2 }", EXECUTION_ENV_PATH=shared)
    write(repository, "two", EXECUTION_ENV_PATH=shared)
    client.load_model("one")
    client.load_model("two")
    [folder] = unpacked_in(temporary)
    assert folder.stat().st_mode & 0o077 == 0
    for name in ("one", "two"):
        assert Path(run(server, name, DESCRIBE)["prefix"]).is_relative_to(folder)
    assert sum(f"unpacking '{shared}'" in line for line in server.log) == 1

    client.unload_model("one")
    with pytest.raises(InferenceServerException, match="status 1"):
        run(server, "two", "os._exit(1)")
    wait_until(lambda: client.is_model_ready("two"))
    assert not run(server, "two", DESCRIBE)["has_ingot"]
    client.unload_model("two")
    wait_until(lambda: not unpacked_in(temporary))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("missing", "there is no folder or archive"),
        ("empty", "has no bin/python"),
        ("corrupt", "cannot unpack"),
        ("escaping", "cannot unpack"),
    ],
)
def test_a_bad_environment_is_refused(client, repository, temporary, archive, kind, message):
    path = write(repository, kind, EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/env") / "env"
    if kind == "empty":
        path.mkdir()
    elif kind == "corrupt":
        path.write_bytes(archive.read_bytes()[:300])
    elif kind == "escaping":
        with tarfile.open(path, "w:gz") as packed:
            packed.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    with pytest.raises(InferenceServerException, match=message):
        client.load_model(kind)
    assert list(temporary.iterdir()) == []


def test_what_a_killed_server_unpacked_goes_with_the_next_unpacking(tmp_path, archive):
    write(tmp_path / "models", "packed", EXECUTION_ENV_PATH=archive)

    def serve():
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        return serving.serve("--model-repository", tmp_path / "models", env=env)

    with serve():
        [in_use] = unpacked_in(tmp_path)
        with pytest.raises(RuntimeError, match="exited with -9"), serve() as killed:
            killed.process.kill()
        [abandoned] = set(unpacked_in(tmp_path)) - {in_use}
        with serve():
            assert in_use.exists()
            assert not abandoned.exists()
    assert unpacked_in(tmp_path) == []
