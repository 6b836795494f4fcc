import pytest

import mixed_load


@pytest.mark.parametrize("grpc", [True, False], ids=["both", "http"])
def test_every_reply_reaches_its_own_sender(tmp_path, grpc):
    with mixed_load.serve(tmp_path, f"--allow-grpc={grpc}") as server:
        mixed_load.run(server, actions=40)
    assert [line for line in server.log if "warning" in line or "error" in line] == []
