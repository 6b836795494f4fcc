import json
import subprocess

import onnx
import pytest

from models import miniatures

# The scripts rebuild whatever is out of date.
pytestmark = pytest.mark.full


@pytest.fixture
def scripts(pytestconfig):
    return pytestconfig.rootpath / "scripts"


def test_run_twice_at_once_keeps_the_callers_folder_and_stdout(scripts, tmp_path):
    onnx.save(miniatures.mlp(), tmp_path / "my model.onnx")
    command = [scripts / "run", "inspect", "my model.onnx", "--json"]
    runs = [subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(2)]
    for run in runs:
        output, _ = run.communicate()
        assert run.returncode == 0
        assert json.loads(output)["inputs"][0]["name"] == "features"


@pytest.mark.parametrize("script", ["run", "test", "bench"])
def test_wrong_call_exits_with_2(scripts, script, tmp_path):
    result = subprocess.run([scripts / script, "nonsense"], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout) == (2, b"")
    assert result.stderr


def test_bench_prints_every_table(scripts, tmp_path):
    output = subprocess.check_output([scripts / "bench", "mlp"], cwd=tmp_path, text=True)
    lines = output.splitlines()
    headings = [line for line in lines if line.startswith("## ")]
    assert headings == [
        "## A step",
        "## Serving",
        "## Compilation",
        "## A cache hit",
        "## Loading",
        "## Speed",
    ]
    assert sum(line.startswith("| mlp |") for line in lines) == 5
