"""Fixtures for each conftest.py. Only the tests that take them need tritonclient."""

import pytest


@pytest.fixture(params=["http", "grpc"])
def protocol(request):
    from triton_clients import Protocol

    return Protocol(request.param)


@pytest.fixture
def client(protocol, server):
    """A client of each protocol in turn, for the module's own `server`."""
    with protocol.connect(server) as connected:
        yield connected
