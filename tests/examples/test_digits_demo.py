import re
import shlex
import socket
import subprocess
import sys

import pytest


def test_demo_serves_an_accurate_classifier_and_cleans_up(tmp_path, pytestconfig):
    demo = pytestconfig.rootpath / "examples/digits.py"
    kept = tmp_path / "my digits.onnx"
    command = [sys.executable, demo, "--keep", kept]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)

    rows = dict(re.findall(r"^(\S.*?) +([\d.]+)% +[\d.]+ µs$", output, re.MULTILINE))
    assert len(rows) == 3
    assert rows["Ingot, through tritonclient"] == rows["ONNX Runtime, from Python"]
    assert float(rows["Ingot, through tritonclient"]) > 95

    port = int(re.search(r"http://127\.0\.0\.1:(\d+)", output)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    assert list(tmp_path.iterdir()) == [kept]

    program, *arguments = shlex.split(output.splitlines()[-1])
    assert arguments == ["serve", str(kept)]
    subprocess.run([program, *arguments, "--dry-run"], check=True)
