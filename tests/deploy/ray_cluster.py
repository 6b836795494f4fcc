"""Two Ray nodes, each with its own network and its own files, joined by a cable."""

import os
import secrets
import shlex
import socket
import subprocess
import sys
from pathlib import Path

HEAD, WORKER = "10.0.0.1", "10.0.0.2"
PORT = 6379
ADDRESS = f"{HEAD}:{PORT}"
CPUS_PER_NODE = 2
# Each node mounts its own. The path is short enough for Ray's sockets.
FILES = Path("/dev/shm")


def check_sealed():
    """Ray listens on every interface, so it must not start on a real network."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert os.getpid() == 1 and not routes, "run these checks through test_ray.py"


def start():
    """Returns the nodes' process group. They end with the process namespace at the latest."""
    os.environ |= {
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_TMPDIR": str(FILES),
        "TMPDIR": str(FILES),
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
        "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    }
    node = (
        f"{shlex.quote(str(Path(sys.executable).with_name('ray')))} start --disable-usage-stats"
        f" --num-cpus {CPUS_PER_NODE} --object-store-memory 80000000"
    )
    worker = f"""
        mount -t tmpfs worker {FILES}
        ip link set lo up
        ip address add {WORKER}/24 dev worker
        ip link set worker up
        {node} --address {ADDRESS} --node-ip-address {WORKER}
    """
    script = f"""
        mount -t tmpfs head {FILES}
        ip link set lo up
        ip link add name head type veth peer name worker
        ip address add {HEAD}/24 dev head
        ip link set dev head up
        {node} --head --node-ip-address {HEAD} --include-dashboard false
        touch {FILES}/net
        unshare --net={FILES}/net true
        ip link set worker netns {FILES}/net
        nsenter --net={FILES}/net unshare --mount sh -ec {shlex.quote(worker)}
    """
    starter = subprocess.Popen(["sh", "-ec", script], start_new_session=True)
    assert starter.wait(timeout=300) == 0
    return starter.pid


def head_listens():
    with socket.socket() as probe:
        return probe.connect_ex((HEAD, PORT)) == 0
