"""Finding the model in a file, a folder, an archive or S3, and what those may not do."""

# ruff: noqa: F811

import gzip
import os
import sys
import tarfile

import pytest
from job_models import DOUBLING, archive_of, entry
from s3_server import bucket, s3_url  # noqa: F401

import ingot
from ingot.deploy import _intake
from ingot.deploy._storage import fetch_model
from programs import call

ZIP = b"PK\x03\x04"
APPLE_DOUBLE = b"\0\x05\x16\x07"


@pytest.fixture
def fetch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return lambda source, framework="onnx": fetch_model(
        source, tmp_path / "scratch", framework=framework
    )


@pytest.fixture
def pack(tmp_path):
    def write(*entries):
        (tmp_path / "model.tar.gz").write_bytes(archive_of(*entries))
        return tmp_path / "model.tar.gz"

    return write


def folder_with(path, files):
    for name, contents in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(contents)
    return path


def test_a_file_is_the_model_whatever_its_name(fetch, tmp_path, monkeypatch):
    path = folder_with(tmp_path, {"my net.bin": DOUBLING}) / "my net.bin"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for spelling in (path, str(path), f"file://{path}", "my net.bin", "~/my net.bin"):
        assert fetch(spelling) == path


@pytest.mark.parametrize(
    ("framework", "files", "expected"),
    [
        ("onnx", {"a/b/NET.ONNX": DOUBLING, "a/b/net.onnx.data": b"1"}, "a/b/NET.ONNX"),
        ("onnx", {"saved_model.pb": b"1", "model.onnx": DOUBLING}, "model.onnx"),
        ("pytorch", {"model.pth": ZIP, "model.onnx": DOUBLING}, "model.pth"),
        ("pytorch", {"model.pt2": ZIP, ".ipynb_checkpoints/old.pt2": ZIP}, "model.pt2"),
        ("keras", {"net.h5": b"\x89HDF"}, "net.h5"),
        ("keras", {"net/model.weights.h5": b"\x89HDF", "net/config.json": b"{}"}, "net"),
        ("tensorflow", {"export/1/saved_model.pb": b"1", "export/1/other.pb": b"1"}, "export/1"),
        ("tensorflow", {"frozen.pb": b"\n\x10\n\x01x\x12"}, "frozen.pb"),
        ("tflite", {"net.tflite": b"\x1c\0\0\0TFL3"}, "net.tflite"),
        ("xgboost", {"trees.json": b'{"learner":', "config.json": b"{}"}, "trees.json"),
        ("xgboost", {"xgboost-model": b"\x80\x04"}, "xgboost-model"),
        (None, {"model.ingot": b"1", "model.onnx": DOUBLING}, "model.ingot"),
        (None, {"model.pt": ZIP}, "model.pt"),
    ],
)
def test_the_framework_picks_its_model(framework, files, expected, fetch, tmp_path):
    folder = folder_with(tmp_path / "source", files | {"code/inference.py": b"pass"})
    assert fetch(folder, framework) == folder / expected


@pytest.mark.parametrize(
    ("framework", "files", "message"),
    [
        ("onnx", {"a.onnx": DOUBLING, "b/c.onnx": DOUBLING}, "2 models: 'a.onnx', 'b/c.onnx'"),
        (None, {"a.onnx": DOUBLING, "b.pt": ZIP}, "2 models"),
        ("onnx", {"a.pt": ZIP, "b.txt": b"1"}, "no onnx model.*'a.pt', 'b.txt'.*='pytorch'"),
        ("onnx", {"a.pt": ZIP}, "'a.pt' is no onnx model.*framework='pytorch'"),
        ("pytorch", {"a.pt": DOUBLING}, "'a.pt' is no pytorch model"),
        ("tensorflow", {"graph.pbtxt": b"node {"}, "not as .pbtxt"),
        ("xgboost", {"a.model": b"binf"}, "old binary format"),
        ("onnx", {"model.ingot": b"1"}, "compiled already"),
        ("onnx", {".hidden": b"1"}, "It holds no files"),
    ],
)
def test_anything_but_one_model_is_refused(framework, files, message, fetch, tmp_path):
    with pytest.raises(ingot.InvalidArgument, match=message):
        fetch(folder_with(tmp_path / "source", files), framework)


def test_a_missing_source_and_an_unknown_scheme(fetch, tmp_path):
    with pytest.raises(ingot.Error, match="no file or folder .*absent") as raised:
        fetch(tmp_path / "absent")
    assert raised.value.code == "not_found"
    with pytest.raises(ingot.InvalidArgument, match="a path or an s3:// address"):
        fetch("gs://bucket/model.tar.gz")
    with pytest.raises(ingot.InvalidArgument, match="names no bucket"):
        fetch("s3:///model.tar.gz")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("model.tar.gz", ["-z", "--format=gnu"]),
        ("MODEL.TGZ", ["-z", "--format=pax"]),
        ("download", ["-z", "--format=ustar"]),
        ("model.tar", []),
        ("unzipped-by-a-browser.tar.gz", []),
    ],
)
def test_what_tar_packs_with_a_top_folder_and_macos_litter(name, flags, fetch, tmp_path):
    files = {
        "modèle/net.onnx": DOUBLING,
        "modèle/._net.onnx": APPLE_DOUBLE,
        "modèle/.DS_Store": b"1",
        "__MACOSX/modèle/._net.onnx": APPLE_DOUBLE,
        "modèle/labels.txt": b"cat",
    }
    call("tar", "-c", *flags, "-f", tmp_path / name, "-C", folder_with(tmp_path / "in", files), ".")
    model = fetch(tmp_path / name)
    assert (model.name, model.read_bytes()) == ("net.onnx", DOUBLING)


def test_modes_are_not_restored(fetch, pack):
    folder = entry("a", type=tarfile.DIRTYPE, mode=0)
    model = fetch(pack(folder, entry("a/m.onnx", DOUBLING, mode=0o4111)))
    assert model.stat().st_mode & 0o7711 == 0o600
    assert model.parent.stat().st_mode & 0o700 == 0o700


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("../../../outside/escaped", {}, "would lie outside"),
        ("a/../../../../outside/escaped", {}, "would lie outside"),
        ("{outside}/escaped", {}, "would lie outside"),
        ("link", {"type": tarfile.SYMTYPE, "linkname": "{outside}"}, "is a link"),
        ("link", {"type": tarfile.LNKTYPE, "linkname": "{outside}/kept"}, "is a link"),
        ("null", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3}, "neither a file nor"),
        ("pipe", {"type": tarfile.FIFOTYPE}, "neither a file nor"),
        ("a/" * 2000 + "deep", {}, "no model's file has"),
        ("m.onnx/inner", {}, "both a file and a folder named 'm.onnx'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_archive_stays_in_its_folder(name, fields, message, fetch, pack, tmp_path):
    outside = folder_with(tmp_path / "outside", {"kept": b"as it was"})
    if "linkname" in fields:
        fields = fields | {"linkname": fields["linkname"].format(outside=outside)}
    archive = pack(
        entry("m.onnx", DOUBLING),
        entry(name.format(outside=outside), **fields),
        entry("link", b"overwritten") if fields.get("type") == tarfile.LNKTYPE else entry("link/x"),
    )
    with pytest.raises(ingot.InvalidArgument, match=message):
        fetch(archive)
    assert {path.name: path.read_bytes() for path in outside.iterdir()} == {"kept": b"as it was"}


def test_a_small_archive_cannot_fill_the_disk(fetch, tmp_path):
    member = tarfile.TarInfo("m.onnx")
    member.size = 300 << 20
    # gzip's members can be joined.
    bomb = gzip.compress(member.tobuf()) + gzip.compress(bytes(1 << 20)) * 301
    (tmp_path / "bomb.tar.gz").write_bytes(bomb)
    with pytest.raises(ingot.InvalidArgument, match="268435456 bytes.*INGOT_MAX_MODEL_BYTES"):
        fetch(tmp_path / "bomb.tar.gz")
    assert not [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()]


def test_the_limit_is_on_the_sum_and_can_be_set(fetch, pack, monkeypatch):
    archive = pack(entry("m.onnx", DOUBLING), entry("a", bytes(1000)), entry("b", bytes(1000)))
    monkeypatch.setenv("INGOT_MAX_MODEL_BYTES", str(len(DOUBLING) + 2000))
    assert fetch(archive).name == "m.onnx"
    monkeypatch.setenv("INGOT_MAX_MODEL_BYTES", str(len(DOUBLING) + 1999))
    with pytest.raises(ingot.InvalidArgument, match="expands to more than"):
        fetch(archive)
    monkeypatch.setenv("INGOT_MAX_MODEL_BYTES", "2G")
    with pytest.raises(ingot.InvalidArgument, match="expected a number of bytes"):
        fetch(archive)


def test_more_than_the_disk_has_room_for_is_refused_unread(fetch, tmp_path, monkeypatch):
    member = tarfile.TarInfo("m.onnx")
    member.size = 1 << 60
    (tmp_path / "huge.tar").write_bytes(member.tobuf())
    monkeypatch.setenv("INGOT_MAX_MODEL_BYTES", str(1 << 61))
    with pytest.raises(ingot.Error, match="bytes that are free"):
        fetch(tmp_path / "huge.tar")


def test_the_number_of_entries_is_limited(fetch, tmp_path):
    (tmp_path / "many.tar").write_bytes(entry(".", type=tarfile.DIRTYPE)[0].tobuf() * 10_001)
    with pytest.raises(ingot.InvalidArgument, match="more than 10000 entries"):
        fetch(tmp_path / "many.tar")


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_header_cannot_fill_the_memory(kind, fetch, tmp_path):
    member = entry("header", type=kind, size=1 << 30)[0]
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT)))
    with pytest.raises(ingot.InvalidArgument, match="headers or its padding are too large"):
        fetch(tmp_path / "bomb.tar.gz")


def test_a_damaged_archive_is_refused(fetch, tmp_path):
    whole = archive_of(entry("m.onnx", DOUBLING + os.urandom(100_000)))
    middle = len(whole) // 2
    # Random bytes are stored as they are, so only the checksum can show this one.
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for contents in (b"", b"<html>", gzip.compress(DOUBLING), whole[:middle], whole[:-4], flipped):
        (tmp_path / "model.tar.gz").write_bytes(contents)
        with pytest.raises(ingot.InvalidArgument, match="model.tar.gz' is damaged, or is no"):
            fetch(tmp_path / "model.tar.gz")


def test_s3_objects(fetch, bucket):
    for address in (
        bucket.put("a b/net #1?%20.onnx", DOUBLING),
        bucket.put("model.tar.gz", archive_of(entry("top/net.onnx", DOUBLING))),
    ):
        assert fetch(address).read_bytes() == DOUBLING


def test_an_s3_prefix_is_a_folder(fetch, bucket):
    for key in ("net/", "net/v1/", "net/v1/m.onnx.data", "net-old/m.onnx"):
        bucket.put(key, b"")
    bucket.put("net/v1/m.onnx", DOUBLING)
    for prefix in ("net", "net/", "net/v1"):
        model = fetch(bucket.address(prefix))
        assert model.read_bytes() == DOUBLING
        assert model.with_name("m.onnx.data").exists()
    with pytest.raises(ingot.InvalidArgument, match="2 models"):
        fetch(f"s3://{bucket.name}")


@pytest.mark.parametrize("framework", ["onnx", None])
def test_a_folder_or_prefix_stands_for_its_only_archive(framework, fetch, bucket, tmp_path):
    archive = archive_of(entry("net.onnx", DOUBLING))
    folder = folder_with(tmp_path / "source", {"output/model.tar.gz": archive, ".DS_Store": b"1"})
    bucket.put("training/output/model.tar.gz", archive)
    for source in (folder, bucket.address("training/")):
        assert fetch(source, framework).read_bytes() == DOUBLING
    folder_with(folder, {"other.onnx": DOUBLING})
    assert fetch(folder, framework) == folder / "other.onnx"


@pytest.mark.parametrize("key", ["net/../../../escaped", "net/{folder}/escaped"])
def test_s3_keys_stay_in_their_folder(key, fetch, bucket, tmp_path):
    bucket.put("net/m.onnx", DOUBLING)
    bucket.put(key.format(folder=tmp_path), b"1")
    with pytest.raises(ingot.InvalidArgument, match="escaped' would lie outside"):
        fetch(bucket.address("net/"))
    assert not list(tmp_path.rglob("escaped"))


def test_s3_has_the_same_limits(fetch, bucket, monkeypatch):
    for name in "abc":
        bucket.put(f"net/{name}", bytes(100))
    with monkeypatch.context() as patch:
        patch.setattr(_intake, "MAX_ENTRIES", 2)
        with pytest.raises(ingot.InvalidArgument, match="more than 2 entries"):
            fetch(bucket.address("net/"))
    for key, limit in (("net/", "299"), ("net/a", "99")):
        monkeypatch.setenv("INGOT_MAX_MODEL_BYTES", limit)
        with pytest.raises(ingot.InvalidArgument, match=f"more than {limit} bytes"):
            fetch(bucket.address(key))


def test_what_s3_lacks_is_not_found(fetch, bucket):
    for address in (bucket.address("absent.tar.gz"), "s3://absent-bucket/model.tar.gz"):
        with pytest.raises(ingot.Error, match=address) as raised:
            fetch(address)
        assert raised.value.code == "not_found"


def test_boto3_is_needed_only_for_s3(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DOUBLING)
    code = """
import pathlib, sys
sys.modules["boto3"] = None
from ingot.deploy._storage import fetch_model
print(fetch_model("m.onnx", pathlib.Path()).name)
fetch_model("s3://bucket/m.onnx", pathlib.Path())
"""
    result = call(sys.executable, "-c", code, status=1, cwd=tmp_path)
    assert result.stdout == "m.onnx\n"
    assert 'pip install "ingot-ml[s3]"' in result.stderr
