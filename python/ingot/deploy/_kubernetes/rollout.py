"""What a Deployment and its pods say of a release. Nothing here calls the cluster."""

from dataclasses import dataclass

from ingot.deploy._kubernetes.manifests import RELEASE, Object

# Waiting does not cure these. A container that fails is given a few more starts, as S3 may hiccup.
_HOPELESS = (
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
)
_MOST_RESTARTS = 2
_ON_THE_WAY = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class Trouble:
    reason: str
    hopeless: bool = False


def release_of(pod: Object) -> str | None:
    """Takes a pod's template too."""
    release: str | None = pod["metadata"].get("annotations", {}).get(RELEASE)
    return release


def condition(live: Object, kind: str) -> Object:
    conditions = live.get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == kind), {})


def is_ready(pod: Object) -> bool:
    return not is_stopping(pod) and condition(pod, "Ready").get("status") == "True"


def is_stopping(live: Object) -> bool:
    return "deletionTimestamp" in live["metadata"]


def containers_of(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def has_only(deployment: Object, release: str) -> bool:
    """Whether the controller has told every pod of another release to stop."""
    status = deployment.get("status", {})
    return (
        release_of(deployment["spec"]["template"]) == release
        and status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
        and status.get("updatedReplicas", 0) == status.get("replicas", 0)
    )


def find_trouble(deployment: Object, pods: list[Object]) -> Trouble | None:
    """The worst of what keeps `pods` from being ready, or from being made."""
    unready = [pod for pod in pods if not is_stopping(pod) and not is_ready(pod)]
    troubles = [trouble for pod in unready for trouble in _troubles_of(pod)]
    for kind, bad in (("ReplicaFailure", "True"), ("Progressing", "False")):
        if (found := condition(deployment, kind)).get("status") == bad:
            troubles.append(Trouble(explain(found)))
    return max(troubles, key=lambda trouble: trouble.hopeless, default=None)


def _troubles_of(pod: Object) -> list[Trouble]:
    place = f"pod {pod['metadata']['name']}"
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        return [Trouble(f"{place}: {explain(scheduled)}")]

    troubles = []
    for container in containers_of(pod):
        if container.get("ready"):
            continue
        inside = f"{place}, container {container['name']}"
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        ended = state.get("terminated") or container.get("lastState", {}).get("terminated", {})
        if waiting.get("reason") in _HOPELESS:
            troubles.append(Trouble(f"{inside}: {explain(waiting)}", hopeless=True))
        elif ended.get("exitCode"):
            hopeless = container["restartCount"] >= _MOST_RESTARTS and "running" not in state
            reason = f"{inside} exited with status {ended['exitCode']}: {explain(ended)}"
            troubles.append(Trouble(reason, hopeless))
        elif waiting and waiting.get("reason") not in _ON_THE_WAY:
            troubles.append(Trouble(f"{inside}: {explain(waiting)}"))
    return troubles


def explain(status: Object) -> str:
    return ": ".join(status[key].strip() for key in ("reason", "message") if status.get(key))
