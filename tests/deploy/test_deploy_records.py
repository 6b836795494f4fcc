"""What the records of jobs and of endpoints share."""

import json
from pathlib import Path

import pytest

import ingot
from ingot.deploy._records import check_name, home, read_record, replacing, write_record


def test_home_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/users/me")
    monkeypatch.delenv("INGOT_HOME", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", "relative")
    assert home() == Path("/users/me/.local/state/ingot")
    monkeypatch.setenv("XDG_STATE_HOME", "/state")
    assert home() == Path("/state/ingot")
    monkeypatch.setenv("INGOT_HOME", "mine")
    assert home() == tmp_path / "mine"


def test_names_follow_sagemakers_rule():
    for name in ("a", "7", "A-b--c", "x" * 63):
        check_name("job", name)
    for name in ("", "-a", "a-", "a_b", "a.b", "../a", "a\n", "é", "x" * 64, None):
        with pytest.raises(ingot.InvalidArgument, match="job name .* at most 63"):
            check_name("job", name)


def test_a_record_has_a_version_and_a_newer_one_is_refused(tmp_path):
    path = tmp_path / "new" / "record.json"
    write_record(path, {"Name": "a\udcff"})
    assert json.loads(path.read_text())["FormatVersion"] == 1
    assert read_record(path) == {"Name": "a\udcff"}

    path.write_text('{"FormatVersion": 2}')
    with pytest.raises(ingot.Error, match="format version 2.*Upgrade") as raised:
        read_record(path)
    assert raised.value.code == "unsupported"


@pytest.mark.parametrize("text", ["", '{"FormatVersion": 1', "[]", "{}"])
def test_a_damaged_record_is_named(text, tmp_path):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(ingot.InvalidArgument, match="record.json' is damaged"):
        read_record(tmp_path / "record.json")


def test_a_failed_write_leaves_the_earlier_file_alone(tmp_path):
    path = tmp_path / "file"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_text() == "earlier"
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"
