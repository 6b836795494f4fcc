"""Classification and system shared memory, through tritonclient on both protocols."""

import concurrent.futures
import contextlib
import os
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException, serialize_byte_tensor, shared_memory

import serving
from triton_clients import wait_until, write_model

SHM = Path("/dev/shm")
LABELS = ["ant", "bee", "cat", "dog"]
SCORES = np.array([[0.5, -1, 3.25, 2], [9, 8, 7, 10]], np.float32)

PAIR = """
    backend: "identity"  max_batch_size: 4
    input [{name: "INPUT0" data_type: TYPE_FP32 dims: -1},
           {name: "INPUT1" data_type: TYPE_STRING dims: -1 optional: true}]
    output [{name: "OUTPUT0" data_type: TYPE_FP32 dims: -1 label_filename: "labels.txt"},
            {name: "OUTPUT1" data_type: TYPE_STRING dims: -1}]
"""
GATED = """
    backend: "gated"
    input {name: "INPUT0" data_type: TYPE_FP32 dims: [-1, -1]}
    output {name: "OUTPUT0" data_type: TYPE_FP32 dims: [-1, -1]}
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extensions")
    (write_model(folder, "pair", PAIR) / "labels.txt").write_text("\n".join(LABELS))
    write_model(folder, "gated", GATED)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    flags = ["--model-repository", repository, "--allow-client-shm=true"]
    with serving.serve(*flags, "--max-queued-bytes", 1 << 26, program=[serving.PROBE_SERVER]) as it:
        yield it


@pytest.fixture
def client(protocol, server):
    with protocol.connect(server) as connected:
        yield connected
        connected.unregister_system_shared_memory()


@pytest.fixture
def key():
    """A name in /dev/shm of the test's own."""
    name = f"ingot-test-{uuid.uuid4().hex}"
    yield f"/{name}"
    (SHM / name).unlink(missing_ok=True)


@pytest.fixture
def memory(client, key):
    """The file behind the region "r", which has 256 bytes and begins with SCORES."""
    path = SHM / key[1:]
    path.write_bytes(SCORES.tobytes().ljust(256, b"\0"))
    client.register_system_shared_memory("r", key, 256)
    return path


def shared_input(protocol, name="INPUT0", shape=(2, 4), datatype="FP32", size=32, offset=0):
    tensor = protocol.module.InferInput(name, list(shape), datatype)
    tensor.set_shared_memory("r", size, offset)
    return tensor


def shared_output(protocol, name="OUTPUT0", size=32, offset=128):
    tensor = protocol.module.InferRequestedOutput(name)
    tensor.set_shared_memory("r", size, offset)
    return tensor


def echo(protocol, client, model="pair"):
    """Copies SCORES from the start of the region to its middle."""
    return client.infer(model, [shared_input(protocol)], outputs=[shared_output(protocol)])


def regions(protocol, client, name=""):
    status = client.get_system_shared_memory_status(name, **protocol.as_json)
    return status if protocol.name == "http" else list(status.get("regions", {}).values())


@contextlib.contextmanager
def held_request(protocol, server, repository):
    """The future of an echo whose input has been read, and whose output waits for the block."""
    closed, runs = repository / "gated/1/closed", repository / "gated/1/runs"
    runs.unlink(missing_ok=True)
    closed.touch()

    def call():
        with protocol.connect(server) as own:
            return echo(protocol, own, "gated")

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(call)
        try:
            wait_until(runs.exists)
            yield future
        finally:
            closed.unlink()


@pytest.mark.parametrize("count", [1, 3, 100])
def test_classification_names_the_highest_of_each_row(protocol, client, count):
    wanted = protocol.module.InferRequestedOutput("OUTPUT0", class_count=count)
    result = client.infer("pair", protocol.inputs(INPUT0=SCORES), outputs=[wanted])
    assert result.as_numpy("OUTPUT0").tolist() == [
        [f"{row[i]:f}:{i}:{LABELS[i]}".encode() for i in np.argsort(-row)[:count]] for row in SCORES
    ]


def test_classification_of_strings_is_refused(protocol, client):
    wanted = protocol.module.InferRequestedOutput("OUTPUT1", class_count=1)
    with pytest.raises(InferenceServerException, match="'OUTPUT1': classification needs numbers"):
        client.infer("pair", protocol.inputs(INPUT0=SCORES), outputs=[wanted])


def test_shared_memory_is_off_by_default(protocol, tmp_path):
    write_model(tmp_path, "pair", PAIR.replace('label_filename: "labels.txt"', ""))
    with (
        serving.serve("--model-repository", tmp_path) as server,
        protocol.connect(server) as client,
    ):
        with pytest.raises(InferenceServerException, match="--allow-client-shm=true"):
            client.register_system_shared_memory("r", "/absent", 4)
        with pytest.raises(InferenceServerException, match="--allow-client-shm=true"):
            echo(protocol, client)
        assert regions(protocol, client) == []


def test_tensors_travel_through_tritonclients_own_regions(protocol, client, key):
    words = np.array([[b"a\0b"], [b""]], object)
    packed = serialize_byte_tensor(words)
    size = len(packed.item())
    handle = shared_memory.create_shared_memory_region("r", key, 300)
    try:
        # The region begins within the object, and off any alignment.
        client.register_system_shared_memory("r", key, 297, offset=3)
        shared_memory.set_shared_memory_region(handle, [SCORES, packed], offset=3)
        result = client.infer(
            "pair",
            [shared_input(protocol), shared_input(protocol, "INPUT1", (2, 1), "BYTES", size, 32)],
            outputs=[shared_output(protocol), shared_output(protocol, "OUTPUT1", 97, 200)],
        )
        scores = shared_memory.get_contents_as_numpy(handle, np.float32, [2, 4], 131).copy()
        texts = shared_memory.get_contents_as_numpy(handle, np.object_, [2, 1], 203)
    finally:
        shared_memory.destroy_shared_memory_region(handle)
    np.testing.assert_array_equal(scores, SCORES)
    np.testing.assert_array_equal(texts, words)
    described = result.get_response(**protocol.as_json)["outputs"][0]
    assert list(map(int, described.pop("shape"))) == [2, 4]
    assert described == {"name": "OUTPUT0", "datatype": "FP32"}


def test_an_output_in_the_reply_may_follow_one_in_shared_memory(protocol, client, memory):
    words = np.array([[b"x"], [b"yz"]], object)
    result = client.infer(
        "pair",
        protocol.inputs(INPUT0=SCORES, INPUT1=words),
        outputs=[shared_output(protocol), protocol.module.InferRequestedOutput("OUTPUT1")],
    )
    np.testing.assert_array_equal(result.as_numpy("OUTPUT1"), words)
    assert memory.read_bytes()[128:160] == SCORES.tobytes()


def test_classes_can_go_to_shared_memory(protocol, client, memory):
    # set_shared_memory() refuses this, as Triton does over HTTP.
    wanted = shared_output(protocol, size=128)
    if protocol.name == "http":
        wanted._get_tensor()["parameters"]["classification"] = 1
    else:
        wanted._get_tensor().parameters["classification"].int64_param = 1
    client.infer("pair", [shared_input(protocol)], outputs=[wanted])
    expected = serialize_byte_tensor(np.array([b"3.250000:2:cat", b"10.000000:3:dog"], object))
    assert memory.read_bytes()[128:].rstrip(b"\0") == expected.item()


def test_regions_are_listed_until_unregistered(protocol, client, key, memory):
    client.register_system_shared_memory("s", key, 16, offset=8)
    (second,) = regions(protocol, client, "s")
    assert (second["key"], int(second["offset"]), int(second["byte_size"])) == (key, 8, 16)
    with pytest.raises(InferenceServerException, match="'r' already in manager"):
        client.register_system_shared_memory("r", key, 1)

    client.unregister_system_shared_memory("r")
    assert [region["name"] for region in regions(protocol, client)] == ["s"]
    with pytest.raises(InferenceServerException, match="Unable to find system shared memory"):
        regions(protocol, client, "r")
    with pytest.raises(InferenceServerException, match="Unable to find shared memory region: 'r'"):
        echo(protocol, client)
    client.unregister_system_shared_memory()
    assert regions(protocol, client) == []


def test_nothing_outside_a_region_is_reached(protocol, client, key, memory):
    for size, offset in [(257, 0), (1, 256), (2**63, 2**63)]:
        with pytest.raises(InferenceServerException, match="do not fit"):
            client.register_system_shared_memory("s", key, size, offset)
    client.unregister_system_shared_memory("r")
    client.register_system_shared_memory("r", key, 159)
    with pytest.raises(InferenceServerException, match="Invalid offset"):
        echo(protocol, client)
    with pytest.raises(InferenceServerException, match="Invalid offset"):
        client.infer("pair", [shared_input(protocol, offset=128)])


def test_one_small_place_leaves_every_place_unwritten(protocol, client, memory):
    before = memory.read_bytes()
    with pytest.raises(InferenceServerException, match=r"\(9 bytes\) should be at least 10 bytes"):
        client.infer(
            "pair",
            protocol.inputs(INPUT0=SCORES, INPUT1=np.array([[b"x"], [b"y"]], object)),
            outputs=[shared_output(protocol), shared_output(protocol, "OUTPUT1", 9, 200)],
        )
    assert memory.read_bytes() == before


@pytest.mark.parametrize("kind", ["path", "symlink", "hard link", "fifo", "folder", "absent"])
def test_a_key_names_nothing_but_a_shared_memory_object(protocol, client, key, tmp_path, kind):
    outside, inside = tmp_path / "file", SHM / key[1:]
    outside.write_bytes(bytes(8))
    with contextlib.ExitStack() as cleanup:
        if kind == "path":
            key = f"/../..{outside}"
        elif kind == "symlink":
            inside.symlink_to(outside)
        elif kind == "hard link":
            (other := inside.with_suffix(".other")).touch()
            cleanup.callback(other.unlink)
            inside.hardlink_to(other)
        elif kind == "fifo":
            os.mkfifo(inside)
        elif kind == "folder":
            inside.mkdir()
            cleanup.callback(inside.rmdir)
        with pytest.raises(InferenceServerException, match="the key|Unable to open"):
            client.register_system_shared_memory("r", key, 0)
    assert regions(protocol, client) == []


def test_a_small_request_cannot_claim_a_huge_input(protocol, client, key):
    with (SHM / key[1:]).open("wb") as sparse:
        sparse.truncate(1 << 40)
    client.register_system_shared_memory("r", key, 1 << 40)
    with pytest.raises(InferenceServerException, match="--max-queued-bytes"):
        client.infer("pair", [shared_input(protocol, shape=(1, 1 << 38), size=1 << 40)])


def test_a_region_that_shrank_fails_the_request(protocol, client, memory):
    os.truncate(memory, 16)
    with pytest.raises(InferenceServerException, match="has shrunk"):
        echo(protocol, client)


def test_a_region_that_shrinks_in_use_is_not_grown_back(protocol, server, repository, memory):
    with held_request(protocol, server, repository) as answer:
        os.truncate(memory, 0)
    with pytest.raises(InferenceServerException, match="has shrunk"):
        answer.result()
    assert memory.stat().st_size == 0


def test_a_request_keeps_its_region_and_its_input(protocol, server, repository, client, memory):
    with held_request(protocol, server, repository) as answer:
        client.unregister_system_shared_memory("r")
        assert regions(protocol, client) == []
        with memory.open("r+b") as file:
            file.write(bytes(32))
    answer.result()
    assert memory.read_bytes()[128:160] == SCORES.tobytes()


def test_the_server_outlives_a_region_that_keeps_changing_size(protocol, client, memory):
    done = threading.Event()

    def resize():
        while not done.wait(0.0002):
            os.truncate(memory, 0 if memory.stat().st_size else 256)

    complaints = []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(resize)
        try:
            for _ in range(200):
                try:
                    echo(protocol, client)
                except InferenceServerException as error:
                    complaints.append(error.message())
        finally:
            done.set()
    assert [text for text in complaints if "has shrunk" not in text] == []
    memory.write_bytes(SCORES.tobytes().ljust(256, b"\0"))
    echo(protocol, client)
    assert memory.read_bytes()[128:160] == SCORES.tobytes()
