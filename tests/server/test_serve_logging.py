"""The logging extension, and the log's formats."""

import datetime
import json
import os
import re

import pytest
from monitored_models import call, repository_flags
from tritonclient.utils import InferenceServerException

import serving
from triton_clients import Protocol

DEFAULTS = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
}
FORGERY = "x\n2030-01-01 00:00:00.000 error: forged\r\x1b[2K\x85"


def update(protocol, client, **changes):
    """Returns the settings as HTTP has them."""
    if changes:
        settings = client.update_log_settings(changes, **protocol.as_json)
    else:
        settings = client.get_log_settings(**protocol.as_json)
    if protocol.name == "http":
        return settings
    return {key: next(iter(value.values())) for key, value in settings["settings"].items()}


def test_settings_change_all_together_or_not_at_all(protocol, tmp_path):
    with serving.serve(*repository_flags(tmp_path)) as server, protocol.connect(server) as client:
        assert update(protocol, client) == DEFAULTS
        for changes, words in [
            ({"log_file": str(tmp_path / "log")}, "can not be updated"),
            ({"log_format": "xml"}, "'xml'"),
            ({"log_noise": True}, "'log_noise'"),
        ]:
            with pytest.raises(InferenceServerException, match=words):
                update(protocol, client, log_error=False, **changes)
        assert update(protocol, client) == DEFAULTS

        call(protocol, client, request_id="before")
        changes = {"log_verbose_level": 2, "log_info": False, "log_format": "ISO8601"}
        assert update(protocol, client, **changes) == DEFAULTS | changes
        call(protocol, client, rows=3, request_id="during")
        update(protocol, client, log_verbose_level=0)
        call(protocol, client, request_id="after")

    (line,) = (line for line in server.log if "request '" in line)
    assert re.fullmatch(
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z debug: "
        r"request 'during' to model 'echo' version 1, batch size 3, took \d+ us: ok\n",
        line,
    )
    assert not any("stopping" in line for line in server.log)


def test_a_request_cannot_forge_a_line(tmp_path):
    http = Protocol("http")
    file = tmp_path / "log"
    file.write_text("  earlier\n")
    flags = [*repository_flags(tmp_path), "--log-verbose", 1, "--log-file", file]
    with serving.serve(*flags) as server, http.connect(server) as client:
        call(http, client, request_id=FORGERY)
        assert update(http, client)["log_file"] == str(file)

    text = file.read_bytes().decode()
    assert text.startswith("  earlier\n")
    assert "info: stopping" in text
    assert "'x\n  2030-01-01 00:00:00.000 error: forged\\x0d\\x1b[2K\\u0085' to model" in text
    assert not any("forged" in line for line in server.log)


def test_json_lines_hold_any_message(tmp_path):
    http = Protocol("http")
    file = tmp_path / "log"
    flags = [*repository_flags(tmp_path), "--log-format=json", "--log-file", file]
    environment = os.environ | {"INGOT_LOG_LEVEL": "debug", "TZ": "XXX-9"}
    # The warning about this flag quotes a byte that is no UTF-8.
    flags += ["--backend-config", os.fsdecode(b"other,key\xff=1")]
    start = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
    with serving.serve(*flags, env=environment) as server, http.connect(server) as client:
        call(http, client, request_id=FORGERY)
        assert update(http, client)["log_verbose_level"] == 1
    end = datetime.datetime.now(datetime.UTC)

    entries = [json.loads(line) for line in file.read_text().splitlines()]
    for entry in entries:
        assert list(entry) == ["time", "level", "message"]
        assert start <= datetime.datetime.fromisoformat(entry["time"]) <= end
    assert [entry["level"] for entry in entries if FORGERY in entry["message"]] == ["debug"]
    assert [entry["level"] for entry in entries if "key\ufffd" in entry["message"]] == ["warning"]
