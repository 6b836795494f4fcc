"""These tests need a GPU, and run only from a bundle: see `scripts/test --gpu`.

tests/conftest.py does not apply to them.
"""

import os
import re
from pathlib import Path

import pytest

from client_fixtures import client, protocol  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--cases", default="", metavar="REGEX", help="only the trials that match")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share servers, so they stay on one worker unless they name another group."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_terminal_summary(terminalreporter):
    """What tests pass to `record_property("note", ...)`: counts, errors and first failures."""
    notes = [
        note
        for outcome in ("passed", "failed")
        for report in terminalreporter.getreports(outcome)
        for key, note in report.user_properties
        if key == "note"
    ]
    if notes:
        terminalreporter.section("notes")
        terminalreporter.write_line("\n".join(sorted(notes)))


@pytest.fixture
def compiled(pytestconfig):
    """Returns the files of a part of the bundle. Skips the test if there are none."""

    def files(part, name="*"):
        paths = sorted((Path(os.environ["GPU_BUNDLE"]) / part).glob(f"{name}.ingot"))
        paths = [each for each in paths if re.search(pytestconfig.getoption("cases"), each.stem)]
        return paths or pytest.skip(f"the bundle or --cases leaves out {part}/{name}")

    return files


@pytest.fixture(scope="session")
def torch():
    """PyTorch, with a GPU."""
    if os.environ.get("GPU_BUNDLE_SIMULATED"):
        pytest.skip("PyTorch cannot run on the simulator")
    import torch

    assert torch.cuda.is_available(), "PyTorch finds no GPU"
    return torch
