"""The pod that serves an executable, within the `restricted` level of Pod Security."""

import json
import math
import os
import subprocess
from pathlib import Path
from typing import Any

import ingot
from ingot._errors import InvalidArgument
from ingot._targets import describe_target
from ingot.deploy._kubernetes.delivery import CLAIM_FOLDER, Delivery
from ingot.deploy._kubernetes.options import Options, amount_of
from ingot.deploy._platform import Release

PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
MODEL_FILE = "model.ingot"

# A pod is told to stop before every node knows to send it nothing more. So it pauses, then serves
# the connections that are still open, and then finishes the requests that have begun.
_PAUSE_SECONDS = 5
_DRAIN_SECONDS = 10
_EXIT_SECONDS = 30
GRACE_SECONDS = _PAUSE_SECONDS + _DRAIN_SECONDS + _EXIT_SECONDS + 5

_MODEL_FOLDER = "/mnt/model"
_USER = 65532  # The Dockerfile's.
_NODE_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64", "arm_eabihf": "arm", "arm_eabi": "arm"}


def pod_spec(
    name: str, release: Release, options: Options, delivery: Delivery, config_map: str
) -> dict[str, Any]:
    """`config_map` is the name of the one that holds the executable, if it travels so."""
    memory = options.memory or _default_memory(release.executable)
    # Equal requests and limits: the server sizes its pool of threads by the limit.
    resources = {kind: {"cpu": options.cpu, "memory": memory} for kind in ("requests", "limits")}
    common = {
        "image": release.image_uri,
        "resources": resources,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    volumes: list[dict[str, Any]] = [{"name": "tmp", "emptyDir": {}}]
    spec: dict[str, Any] = {
        "containers": [_server(name, options, memory) | common],
        "volumes": volumes,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "automountServiceAccountToken": False,
        # They would be variables such as INGOT_PORT, named after the namespace's Services.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": GRACE_SECONDS,
        "nodeSelector": {"kubernetes.io/os": "linux", **(options.node_selector or {})},
        "affinity": {"nodeAffinity": _node_affinity(release)},
    }
    if delivery.source is None:
        volumes.append({"name": "model", "configMap": {"name": config_map}})
    else:
        volumes.append({"name": "model", "emptyDir": {}})
        spec["initContainers"] = [_fetcher(delivery.source, delivery.sha256, options) | common]
    if options.volume_claim:
        claim = {"claimName": options.volume_claim, "readOnly": True}
        volumes.append({"name": "claim", "persistentVolumeClaim": claim})
    if options.service_account:
        spec["serviceAccountName"] = options.service_account
    if options.image_pull_secret:
        spec["imagePullSecrets"] = [{"name": options.image_pull_secret}]
    return spec


def _default_memory(executable: Path) -> str:
    """The server holds a copy of the file, which may be in the page cache too."""
    return f"{1024 + 2 * math.ceil(executable.stat().st_size / (1 << 20))}Mi"


def _server(name: str, options: Options, memory: str) -> dict[str, Any]:
    environment: list[dict[str, Any]] = []
    if options.kserve:
        environment.append({"name": "PROTOCOL", "value": "v2"})
    if options.token_secret:
        reference = {"secretKeyRef": {"name": options.token_secret, "key": "token"}}
        environment.append({"name": "INGOT_ACCESS_TOKEN", "valueFrom": reference})
    return {
        "name": "kserve-container" if options.kserve else "server",
        "command": ["ingot", "serve"],
        "args": [
            f"{name}={_MODEL_FOLDER}/{MODEL_FILE}",
            "--host=0.0.0.0",
            *(f"--{protocol}-port={port}" for protocol, port in PORTS.items()),
            f"--drain-secs={_DRAIN_SECONDS}",
            f"--exit-timeout-secs={_EXIT_SECONDS}",
            # A flood is then refused with 503, before the kernel would kill the server.
            f"--max-queued-bytes={int(amount_of(memory)) // 4}",
        ],
        **({"env": environment} if environment else {}),
        "ports": [
            {"name": protocol, "containerPort": port, "protocol": "TCP"}
            for protocol, port in PORTS.items()
        ],
        "volumeMounts": [
            {"name": "model", "mountPath": _MODEL_FOLDER, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
        "startupProbe": _probe("ready", period=1, failures=600),
        "readinessProbe": _probe("ready", period=5, failures=3),
        "livenessProbe": _probe("live", period=10, failures=6),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_PAUSE_SECONDS)]}}},
    }


def _probe(route: str, *, period: int, failures: int) -> dict[str, Any]:
    return {
        "httpGet": {"path": f"/v2/health/{route}", "port": "http"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _fetcher(source: str, sha256: str, options: Options) -> dict[str, Any]:
    mounts: list[dict[str, Any]] = [
        {"name": "model", "mountPath": _MODEL_FOLDER},
        {"name": "tmp", "mountPath": "/tmp"},
    ]
    if options.volume_claim:
        mounts.append({"name": "claim", "mountPath": CLAIM_FOLDER, "readOnly": True})
    return {
        "name": "fetch-model",
        "command": ["python", "-m", "ingot.deploy._kubernetes.fetch"],
        # The kubelet expands $(NAME) in arguments, and reads $$ as $.
        "args": [source.replace("$", "$$"), sha256, f"{_MODEL_FOLDER}/{MODEL_FILE}"],
        **({"envFrom": [{"secretRef": {"name": options.s3_secret}}]} if options.s3_secret else {}),
        "volumeMounts": mounts,
    }


def _node_affinity(release: Release) -> dict[str, Any]:
    def having(label: str, values: list[str]) -> dict[str, Any]:
        return {"matchExpressions": [{"key": label, "operator": "In", "values": values}]}

    affinity: dict[str, Any] = {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [having("kubernetes.io/arch", _architectures(release))]
        }
    }
    if release.instance_type:
        # Only a preference, since only a cluster on EC2 has nodes that are labelled so.
        ec2_type = release.instance_type.lower().removeprefix("ml.")
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": 100, "preference": having("node.kubernetes.io/instance-type", [ec2_type])}
        ]
    return affinity


def _architectures(release: Release) -> list[str]:
    names = [release.target] if release.target else _targets_of(release)
    targets = [describe_target(name) for name in names]
    found = {_NODE_ARCHITECTURES[target.arch] for target in targets if target.os == "linux"}
    if not found:
        raise InvalidArgument(
            f"'{release.model_data}' is compiled for {', '.join(names)}, and a pod needs a Linux "
            "target; compile it for the cluster's nodes"
        )
    return sorted(found)


def _targets_of(release: Release) -> list[str]:
    program = Path(ingot.__file__).parent / "bin" / "ingot"
    described = subprocess.run(
        [program, "inspect", release.executable, "--json"], capture_output=True, check=False
    )
    if described.returncode != 0:
        cause = os.fsdecode(described.stderr).strip().removeprefix("ingot: ")
        raise InvalidArgument(cause.replace(str(release.executable), release.model_data))
    targets: list[str] = json.loads(described.stdout)["targets"]
    return targets
