"""One endpoint's objects in a cluster: applying them, waiting for them and removing them."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from ingot._errors import Error
from ingot.deploy._kubernetes import rollout
from ingot.deploy._kubernetes.cluster import Cluster
from ingot.deploy._kubernetes.manifests import Manifests, Object, pod_labels
from ingot.deploy._kubernetes.pod import GRACE_SECONDS, PORTS
from ingot.deploy._kubernetes.rollout import Trouble
from ingot.deploy._platform import Status

_log = logging.getLogger("ingot")

_POLL_SECONDS = 0.5
_STOP_SECONDS = GRACE_SECONDS + 30
_LOG_LINES = 1000


@dataclass(frozen=True)
class Workload:
    cluster: Cluster
    base: str  # The objects' name.
    kserve: bool

    @property
    def _kinds(self) -> list[str]:
        """In the order in which they are deleted."""
        plain = ["HorizontalPodAutoscaler", "Service", "Deployment"]
        return [*(["InferenceService"] if self.kserve else plain), "ConfigMap"]

    @property
    def _deployment_name(self) -> str:
        """The Service's too."""
        return f"{self.base}-predictor" if self.kserve else self.base

    def rehearse(self, manifests: Manifests) -> None:
        """Raises what `apply` would, before anything has changed."""
        for manifest in manifests.objects:
            self.cluster.apply(manifest, rehearse=True)
        if self.kserve:  # It would overwrite these. Those that it makes inherit our labels.
            for kind in ("Deployment", "Service", "HorizontalPodAutoscaler"):
                self.cluster.get_own(kind, self._deployment_name)

    def apply(self, manifests: Manifests) -> None:
        for manifest in manifests.objects:
            self.cluster.apply(manifest)
        if not self.kserve:  # The autoscaler would, but only at its next look.
            self.cluster.scale_up(self.base, manifests.replicas)

    def wait_until_ready(self, manifests: Manifests, timeout: float, url: str | None) -> str:
        """Returns `url`, or else the address that the cluster gives the endpoint."""
        deadline = time.monotonic() + timeout
        reported = set()
        while True:
            try:
                pods = self._pods()
                trouble, waiting_for = self._progress(manifests, pods)
                if not waiting_for and (address := url or self._address(pods)):
                    return address
                waiting_for = waiting_for or "it has no address; give one as the option 'url'"
            except Error as error:
                if error.code != "unavailable":
                    raise
                trouble, waiting_for = Trouble(str(error)), "its state is unknown"

            if trouble and trouble.hopeless:
                raise Error(f"its pods cannot start: {trouble.reason}", "unavailable")
            if time.monotonic() >= deadline:
                cause = f"{waiting_for}; {trouble.reason}" if trouble else waiting_for
                raise Error(f"after {timeout:g} s, {cause}", "unavailable")
            if trouble and trouble.reason not in reported:
                reported.add(trouble.reason)
                _log.warning("still waiting for '%s': %s", self.base, trouble.reason)
            time.sleep(_POLL_SECONDS)

    def wait_until_alone(self, manifests: Manifests) -> bool:
        """Whether other releases' pods have gone. Until then they answer open connections."""

        def is_alone() -> bool:
            deployment = self._own("Deployment")
            if deployment and not rollout.has_only(deployment, manifests.release):
                return False
            return all(rollout.release_of(pod) == manifests.release for pod in self._pods())

        return self._wait_for_stop(is_alone)

    def drop_other_models(self, manifests: Manifests) -> None:
        """Never fails, since the next update or the deletion drops what is left."""
        try:
            for live in self.cluster.owned("ConfigMap"):
                if live["metadata"]["name"] != manifests.config_map:
                    self.cluster.delete("ConfigMap", live)
        except Error as error:
            _log.warning("an unused ConfigMap of '%s' is left: %s", self.base, error)

    def remove(self) -> None:
        for kind in self._kinds:
            for live in self.cluster.owned(kind):
                self.cluster.delete(kind, live)
        self._wait_for_stop(lambda: not any(self.cluster.owned(kind) for kind in self._kinds))

    def status(self, manifests: Manifests) -> Status:
        details = {"Namespace": self.cluster.namespace, "Deployment": self._deployment_name}
        deployment = self._own("Deployment")
        if deployment is None:
            return Status("OutOfService", 0, "its Deployment is gone", details)
        pods = self._pods()
        ready = sum(map(rollout.is_ready, pods))
        trouble = rollout.find_trouble(deployment, pods)
        reason = trouble.reason if trouble else ""
        if not reason and ready < manifests.replicas:
            reason = f"{ready} of {manifests.replicas} replicas are ready"
        if self._own("Service") is None:
            return Status("OutOfService", ready, "its Service is gone", details)
        if not ready:
            return Status("OutOfService", 0, reason, details)
        running = [pod for pod in pods if not rollout.is_stopping(pod)]
        settled = all(rollout.release_of(pod) == manifests.release for pod in running)
        return Status("InService" if settled else "Updating", ready, reason, details)

    def logs(self) -> str:
        sections = []
        for pod in self._pods() if self._own("Deployment") else []:
            name = pod["metadata"]["name"]
            for container in rollout.containers_of(pod):
                # The run before a restart is the one that says why.
                for previous in (True, False) if container["restartCount"] else (False,):
                    try:
                        text = self.cluster.log(
                            name, container["name"], lines=_LOG_LINES, previous=previous
                        )
                    except Error as error:  # One lost node must not hide the other pods' logs.
                        text = f"({error})"
                    title = f"{name} {container['name']}{' before its restart' * previous}"
                    if text:
                        sections.append(f"==> {title} <==\n{text.rstrip()}\n")
        return "".join(sections)

    def _own(self, kind: str) -> Object | None:
        live = self.cluster.get(kind, self._deployment_name)
        return live if live and self.cluster.owns(live) else None

    def _pods(self) -> list[Object]:
        """Less those that have ended, such as evicted ones, which nothing clears away."""
        pods = self.cluster.select("Pod", pod_labels(self.base))
        return [pod for pod in pods if pod["status"].get("phase") not in ("Failed", "Succeeded")]

    def _progress(self, manifests: Manifests, pods: list[Object]) -> tuple[Trouble | None, str]:
        """What is going wrong, and what is still lacking, if anything."""
        trouble = None
        if self.kserve:
            ready = rollout.condition(self._require("InferenceService"), "Ready")
            if ready.get("status") == "False":
                trouble = Trouble(f"KServe says: {rollout.explain(ready)}")
        deployment = self._own("Deployment") if self.kserve else self._require("Deployment")
        if deployment is None:
            return trouble, "KServe has made no Deployment"

        new = [pod for pod in pods if rollout.release_of(pod) == manifests.release]
        trouble = rollout.find_trouble(deployment, new) or trouble
        count = sum(map(rollout.is_ready, new))
        if count < manifests.replicas:
            return trouble, f"{count} of {manifests.replicas} replicas are ready"
        if not rollout.has_only(deployment, manifests.release):
            return trouble, "replicas of the earlier release are still serving"
        if self.kserve and ready.get("status") != "True":
            return trouble, "the InferenceService is not ready"
        return trouble, ""

    def _require(self, kind: str) -> Object:
        live = self.cluster.get_own(kind, self.base)
        if live is None or rollout.is_stopping(live):
            raise Error(f"its {kind} '{self.base}' was deleted meanwhile", "not_found")
        return live

    def _address(self, pods: list[Object]) -> str | None:
        if self.kserve:
            status = self._require("InferenceService")["status"]
            return status.get("address", {}).get("url") or None

        service = self._require("Service")
        port = PORTS["http"]
        if service["spec"]["type"] == "LoadBalancer":
            entries = service["status"].get("loadBalancer", {}).get("ingress", [])
            hosts = [entry.get("hostname") or entry["ip"] for entry in entries]
        elif service["spec"]["type"] == "NodePort":
            hosts = sorted(pod["status"]["hostIP"] for pod in pods if rollout.is_ready(pod))
            port = next(p["nodePort"] for p in service["spec"]["ports"] if p["name"] == "http")
        else:
            hosts = [f"{self.base}.{self.cluster.namespace}.svc"]
        if not hosts:
            return None
        return f"http://[{hosts[0]}]:{port}" if ":" in hosts[0] else f"http://{hosts[0]}:{port}"

    def _wait_for_stop(self, stopped: Callable[[], bool]) -> bool:
        """A pod on a lost node never goes. That is no failure, as the cluster has the order."""
        deadline = time.monotonic() + _STOP_SECONDS
        while not stopped():
            if time.monotonic() >= deadline:
                _log.warning("Kubernetes has yet to finish stopping pods of '%s'", self.base)
                return False
            time.sleep(_POLL_SECONDS)
        return True
