import sys

import pytest

from programs import CHECKOUT, call


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, CHECKOUT / "examples/streaming.py"],
        [CHECKOUT / "build/dev/examples/streaming"],
    ],
    ids=["Python", "C++"],
)
def test_streams_its_readings(command):
    expected = ["peak: 8", "peak: 16", "peak: 24", "peak: 32", "scaled: 36 72 108 144"]
    assert call(*command).stdout.splitlines() == expected
