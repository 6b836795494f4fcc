"""Calls to one namespace of an API server, which change only the objects of one owner."""

# The client has annotations only in part.
# mypy: allow-untyped-calls

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3
import yaml  # type: ignore[import-untyped]
from kubernetes import client, config, dynamic

from ingot._errors import Error, InvalidArgument
from ingot.deploy._kubernetes.manifests import KINDS, Object
from ingot.deploy._kubernetes.options import Options

_log = logging.getLogger("ingot")

# A label whose value is drawn anew for each endpoint, since two users may pick the same name.
_OWNER = "ingot-ml/owner"
_TIMEOUTS = (10, 60)  # To connect, and to read.
_CONFIG_ERRORS = (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError)


@dataclass(frozen=True)
class Place:
    """Spelt out, so that later calls find it whatever their folder, variables and context."""

    kubeconfig: str | None  # None inside a pod, for its service account.
    context: str | None
    namespace: str


def find_place(options: Options) -> Place:
    """Looks where kubectl does."""
    named = options.kubeconfig or os.environ.get("KUBECONFIG")
    files = [Path(file).expanduser() for file in (named or "~/.kube/config").split(":") if file]
    if not any(file.exists() for file in files):
        if named or options.context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InvalidArgument(
                f"there is no kubeconfig at '{named or files[0]}'; name one in KUBECONFIG or with "
                "the option 'kubeconfig'"
            )
        own = Path(config.incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
        if not own.exists():
            raise InvalidArgument("this pod has neither a kubeconfig nor a service account's token")
        return Place(None, None, options.namespace or own.read_text().strip())

    kubeconfig = ":".join(str(file.absolute()) for file in files)
    try:
        merged = config.kube_config.KubeConfigMerger(kubeconfig).config
        loader = config.kube_config.KubeConfigLoader(merged, active_context=options.context)
        context = loader.current_context
        namespace = options.namespace or context["context"].get("namespace") or "default"
    except _CONFIG_ERRORS as error:
        raise InvalidArgument(f"cannot use the kubeconfig '{kubeconfig}': {error}") from error
    return Place(kubeconfig, context["name"], namespace)


class Cluster:
    """Use it in a `with` block, from one thread. Every failure is an ingot.Error."""

    def __init__(self, place: Place, owner: str) -> None:
        self.namespace = place.namespace
        self._owner = owner
        self._warnings: set[str] = set()
        settings = client.Configuration()
        try:
            if place.kubeconfig is None:
                config.load_incluster_config(client_configuration=settings)
            else:
                config.load_kube_config(place.kubeconfig, place.context, settings)
        except _CONFIG_ERRORS as error:
            what = f"the kubeconfig '{place.kubeconfig}'" if place.kubeconfig else "a pod's token"
            raise InvalidArgument(f"cannot use {what}: {error}") from error
        settings.retries = 0
        self._host = settings.host
        self._api = client.ApiClient(settings)
        # KINDS stands in for discovery, which has no time limit and keeps a cache in /tmp.
        self._client = dynamic.DynamicClient(self._api, discoverer=lambda *_: None)

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._api.close()

    def get(self, kind: str, name: str) -> Object | None:
        try:
            found: Object = json.loads(self._call("get", kind, name))
        except Error as error:
            if error.code != "not_found":
                raise
            return None
        return found

    def select(self, kind: str, labels: dict[str, str]) -> list[Object]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        try:
            return list(json.loads(self._call("get", kind, label_selector=selector))["items"])
        except Error as error:
            if error.code != "not_found":  # As when KServe is not installed.
                raise
            return []

    def owned(self, kind: str) -> list[Object]:
        return self.select(kind, {_OWNER: self._owner})

    def owns(self, live: Object) -> bool:
        return bool(live["metadata"].get("labels", {}).get(_OWNER) == self._owner)

    def get_own(self, kind: str, name: str) -> Object | None:
        """Raises if the name is taken by an object that this endpoint did not make."""
        live = self.get(kind, name)
        if live and not self.owns(live):
            raise InvalidArgument(
                f"the namespace '{self.namespace}' already has a {kind} '{name}' that is not this "
                "endpoint's; choose another endpoint name or namespace"
            )
        return live

    def apply(self, manifest: Object, *, rehearse: bool = False) -> None:
        """With `rehearse`, the API server makes all its checks and stores nothing."""
        kind, name = manifest["kind"], manifest["metadata"]["name"]
        live = self.get_own(kind, name)
        metadata = manifest["metadata"] | {
            "labels": manifest["metadata"]["labels"] | {_OWNER: self._owner}
        }
        # Either the uid or a conflict stops us if another object took the name just now.
        if live:
            metadata["uid"] = live["metadata"]["uid"]
        try:
            self._call(
                "patch",
                kind,
                name,
                body=manifest | {"metadata": metadata},
                content_type="application/apply-patch+yaml",
                field_manager=f"ingot-{self._owner}",
                force_conflicts="true" if live else None,
                dry_run="All" if rehearse else None,
                query_params=[("fieldValidation", "Strict")],
            )
        except Error as error:
            if error.code != "not_found" or f'"{self.namespace}"' in str(error):
                raise
            raise Error(
                f"the cluster at {self._host} has no {kind} of {manifest['apiVersion']}"
                + ("; install KServe" if kind == "InferenceService" else ""),
                "unsupported",
            ) from error

    def scale_up(self, name: str, replicas: int) -> None:
        live = self.get_own("Deployment", name)
        if live and live["spec"]["replicas"] < replicas:
            body = {"metadata": {"uid": live["metadata"]["uid"]}, "spec": {"replicas": replicas}}
            merging = {"content_type": "application/merge-patch+json", "field_manager": "ingot"}
            self._call("patch", "Deployment", name, body=body, **merging)

    def delete(self, kind: str, live: Object) -> None:
        """An object that has pods stays until they have gone."""
        has_pods = kind in ("Deployment", "InferenceService")
        body = {
            "propagationPolicy": "Foreground" if has_pods else "Background",
            "preconditions": {"uid": live["metadata"]["uid"]},
        }
        try:
            self._call("delete", kind, live["metadata"]["name"], body=body)
        except Error as error:
            if error.code != "not_found":
                raise

    def log(self, pod: str, container: str, *, lines: int, previous: bool) -> str:
        query = {"container": container, "tailLines": lines, "previous": str(previous).lower()}
        return self._call("get", "Pod", f"{pod}/log", query_params=list(query.items()))

    def _call(self, method: str, kind: str, name: str = "", **arguments: Any) -> str:
        version, plural = KINDS[kind]
        root = "api" if version == "v1" else "apis"
        path = f"/{root}/{version}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")
        try:
            response = self._client.request(
                method, path, serialize=False, _request_timeout=_TIMEOUTS, **arguments
            )
            text: str = response.data.decode(errors="replace")
        except client.ApiException as error:
            raise self._error_of(error, f"the {kind} '{name}'" if name else plural) from None
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", error)
            raise Error(
                f"cannot reach Kubernetes at {self._host}: {cause}", "unavailable"
            ) from None
        for warning in response.headers.getlist("Warning"):
            if warning not in self._warnings:
                self._warnings.add(warning)
                _log.warning("Kubernetes warns: %s", warning.removeprefix("299 - "))
        return text

    def _error_of(self, error: Any, subject: str) -> Error:
        try:
            cause = json.loads(error.body)["message"]
        except (KeyError, TypeError, ValueError):
            cause = error.reason
        message = f"Kubernetes at {self._host} failed a call about {subject}: {cause}"
        if error.status == 401:
            message += "; renew the credentials in the kubeconfig"
        if error.status == 404:
            return Error(message, "not_found")
        if error.status in (400, 401, 403, 409, 413, 422):
            return InvalidArgument(message)
        return Error(message, "unavailable")
