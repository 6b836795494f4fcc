"""An endpoint as an application of Ray Serve, with one deployment."""

import http.client
import time
import urllib.request
from collections.abc import Iterable
from typing import Any

from ray import serve
from ray.runtime_env import RuntimeEnv
from ray.serve.experimental.round_robin_router import RoundRobinRouter

from ingot._errors import Error, InvalidArgument
from ingot.deploy._platform import Status
from ingot.deploy._ray._cluster import last_line
from ingot.deploy._ray._replica import Replica
from ingot.deploy._ray._settings import AUTOSCALING, threads_of
from ingot.deploy._ray._store import Revision

_POLL_SECONDS = 0.2

# Named as the arguments of `serve.deployment`, and of Ray's actors.
_DEPLOYMENT_OPTIONS = (
    "max_ongoing_requests",
    "max_queued_requests",
    "max_replicas_per_node",
    "max_surge_percent",
    "graceful_shutdown_timeout_s",
)
_ACTOR_OPTIONS = ("num_cpus", "resources", "runtime_env")


class Application:
    """Use it while connected to the cluster."""

    def __init__(self, name: str, endpoint_id: str) -> None:
        self._name = name
        self._endpoint_id = endpoint_id
        self.serve_name = f"ingot-{name}"
        # The id tells this endpoint from one that another user has given the same name.
        self._deployment_name = f"{name}-{endpoint_id}"

    def name_is_taken(self) -> bool:
        return self.serve_name in serve.status().applications

    def exists(self) -> bool:
        return self._overview() is not None

    def submit(self, revision: Revision) -> None:
        """Has Serve replace every replica of another revision, and returns without waiting."""
        try:
            target = serve.RunTarget(self._bind(revision), self.serve_name, f"/{self._name}")
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"Ray refuses the options: {error}") from error
        serve.run_many(
            [target],
            wait_for_ingress_deployment_creation=False,
            wait_for_applications_running=False,
        )

    def wait_until_ready(self, url: str, timeout: float) -> None:
        """Until the submitted revision has all its replicas, no other has any, and `url` works."""
        deadline = time.monotonic() + timeout
        while obstacle := self._obstacle() or _why_silent(f"{url}/v2/health/ready"):
            if time.monotonic() >= deadline:
                raise Error(
                    f"endpoint '{self._name}' was not ready after {timeout:g} s: {obstacle}",
                    "unavailable",
                )
            time.sleep(_POLL_SECONDS)

    def status(self) -> Status:
        overview = self._overview()
        if overview is None:
            return Status("OutOfService", 0, "the Ray cluster no longer has this endpoint")
        ready = _replica_counts(overview).get("RUNNING", 0)
        reason = _message(overview)
        details = {"RayApplication": self.serve_name}
        if ready == 0:
            return Status("OutOfService", 0, reason or "no replica is running", details)
        return Status(
            "Updating" if overview.status == "DEPLOYING" else "InService", ready, reason, details
        )

    def delete(self) -> None:
        if self.exists():
            serve.delete(self.serve_name)

    def _bind(self, revision: Revision) -> Any:
        settings = {"runtime_env": revision.callers_runtime_env} | revision.settings
        # Serve would find a mistake in it only as it starts a replica, and not say which.
        RuntimeEnv(**settings["runtime_env"])

        def among(keys: Iterable[str]) -> dict[str, Any]:
            return {key: settings[key] for key in keys if key in settings}

        options = among(_DEPLOYMENT_OPTIONS)
        if autoscaling := among(AUTOSCALING):
            options["autoscaling_config"] = autoscaling | {"initial_replicas": settings["replicas"]}
        else:
            options["num_replicas"] = settings["replicas"]
        deployment = serve.deployment(
            Replica,
            name=self._deployment_name,
            ray_actor_options=among(_ACTOR_OPTIONS),
            health_check_period_s=2,
            health_check_timeout_s=10,
            graceful_shutdown_wait_loop_s=0.5,
            max_constructor_retry_count=3,
            # The default router sends to the proxy's own node until its replicas are full, which
            # with room for whole batches would leave those on the other nodes idle.
            request_router_config={"request_router_class": RoundRobinRouter},
            logging_config={"enable_access_log": False},
            **options,
        )
        # Serve would make up a version for each call, and a rollback would then have to replace
        # the good replicas too: impossible if the update failed for want of room.
        return deployment.options(version=revision.id, _internal=True).bind(
            name=self._name,
            endpoint_id=self._endpoint_id,
            revision_id=revision.id,
            size=revision.size,
            threads=threads_of(settings),
            max_batch_size=settings["max_batch_size"],
            max_body_size=settings["http_max_input_size"],
            access_token=revision.access_token,
        )

    def _overview(self) -> Any:
        """Serve's account of the application, or None if it is gone or somebody else's."""
        overview = serve.status().applications.get(self.serve_name)
        if overview is None or set(overview.deployments) - {self._deployment_name}:
            return None
        return overview

    def _obstacle(self) -> str:
        """What is still to be waited for, if anything. Raises if waiting is of no use."""
        overview = self._overview()
        if overview is None:
            raise Error(f"endpoint '{self._name}' was removed from the cluster", "not_found")
        if overview.status == "DEPLOY_FAILED":
            raise Error(
                f"the replicas of endpoint '{self._name}' did not start: {_message(overview)}",
                "unavailable",
            )
        counts = _replica_counts(overview)
        healthy = all(each.status == "HEALTHY" for each in overview.deployments.values())
        if overview.status == "RUNNING" and healthy and set(counts) == {"RUNNING"}:
            return ""
        states = ", ".join(f"{count} {state.lower()}" for state, count in counts.items())
        return _message(overview) or (
            f"its replicas are: {states or 'none'}. One that stays starting may lack free CPUs, "
            "which `ray status` shows"
        )


def _replica_counts(overview: Any) -> dict[str, int]:
    return {
        state: count
        for deployment in overview.deployments.values()
        for state, count in deployment.replica_states.items()
        if count
    }


def _message(overview: Any) -> str:
    messages = [each.message for each in overview.deployments.values()] + [overview.message]
    return last_line(next(filter(None, messages), ""))


def _why_silent(url: str) -> str:
    """Empty if the URL answers. The proxy hears of a route a little after the controller."""
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).close()
    except (OSError, http.client.HTTPException) as error:
        return f"{url} does not answer: {error}"
    return ""
