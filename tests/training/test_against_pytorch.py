"""Runs the comparisons with PyTorch's training, in its own environment."""

from pathlib import Path

import pytest

from environments import pytest_in
from programs import call


@pytest.mark.full
def test_training_tracks_pytorch(tmp_path):
    checks = Path(__file__).with_name("torch_training_checks.py")
    command, variables = pytest_in("torch", checks, tmp_path)
    call(*command, env=variables)
