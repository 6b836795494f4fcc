"""Runs each large framework's checks in one process of its own environment."""

from pathlib import Path

import pytest

from environments import pytest_in
from programs import call


@pytest.mark.full
@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_conversion(framework, tmp_path):
    checks = Path(__file__).with_name(f"{framework}_checks.py")
    command, variables = pytest_in(framework, checks, tmp_path)
    call(*command, env=variables)
