"""The objects that make up an endpoint, as dicts and as YAML."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

import yaml  # type: ignore[import-untyped]

from ingot._errors import InvalidArgument
from ingot.deploy._kubernetes.delivery import plan_delivery
from ingot.deploy._kubernetes.options import Options
from ingot.deploy._kubernetes.pod import MODEL_FILE, PORTS, pod_spec
from ingot.deploy._platform import Release

Object = dict[str, Any]

# The API version and the plural of each kind that is written or read.
KINDS = {
    "ConfigMap": ("v1", "configmaps"),
    "Deployment": ("apps/v1", "deployments"),
    "HorizontalPodAutoscaler": ("autoscaling/v2", "horizontalpodautoscalers"),
    "InferenceService": ("serving.kserve.io/v1beta1", "inferenceservices"),
    "Pod": ("v1", "pods"),
    "Service": ("v1", "services"),
}

# An annotation that tells one release's pods from another's.
RELEASE = "ingot-ml/release"

_STRATEGY = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}}


@dataclass(frozen=True)
class Manifests:
    objects: list[Object]  # In the order in which they are applied.
    release: str  # The value of the RELEASE annotation.
    replicas: int
    config_map: str | None  # The name of the one among them.


def object_name(name: str, namespace: str | None, *, kserve: bool) -> str:
    """The endpoint's name if a Service may have it, and else one that no other name maps to."""
    longest = 63
    if kserve:
        # It derives the label "isvc.NAME-predictor" and the host "NAME-predictor-NAMESPACE".
        longest -= max(len("isvc.-predictor"), len(f"-predictor-{namespace or 'default'}"))
    if re.fullmatch(r"[a-z][-a-z0-9]*", name) and len(name) <= longest:
        return name
    stem = name.lower() if name[0].isalpha() else f"m{name.lower()}"
    return f"{stem[: max(longest - 9, 1)].rstrip('-')}-{_digest(name)[:8]}"


def pod_labels(base: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "ingot", "app.kubernetes.io/instance": base}


def make_manifests(name: str, base: str, release: Release, options: Options) -> Manifests:
    """`base` is the objects' name."""
    most = options.max_replicas or 2 * release.replicas
    if most < release.replicas:
        raise InvalidArgument(
            f"the option 'max_replicas' is {most}, which is fewer than the {release.replicas} "
            "replicas asked for"
        )

    def make(kind: str, named: str = base, **contents: Any) -> Object:
        metadata = {
            "name": named,
            **({"namespace": options.namespace} if options.namespace else {}),
            "labels": {**pod_labels(base), "app.kubernetes.io/managed-by": "ingot"},
            "annotations": {"ingot-ml/endpoint": name},
        }
        return {"apiVersion": KINDS[kind][0], "kind": kind, "metadata": metadata, **contents}

    objects = []
    delivery = plan_delivery(release, options)
    # Named by its contents, so that the earlier release's pods keep theirs during an update.
    config_map = f"{base}-{delivery.sha256[:12]}"
    if delivery.source is None:
        data = {MODEL_FILE: base64.b64encode(release.executable.read_bytes()).decode()}
        objects.append(make("ConfigMap", config_map, immutable=True, binaryData=data))

    pod = pod_spec(name, release, options, delivery, config_map)
    digest = _digest(json.dumps(pod, sort_keys=True))[:16]
    pod_metadata = {"labels": pod_labels(base), "annotations": {RELEASE: digest}}
    bounds = {"minReplicas": release.replicas, "maxReplicas": most}
    if options.kserve:
        scaling = {**bounds, "scaleMetric": "cpu", "scaleTarget": options.target_cpu_percent}
        predictor = {**pod_metadata, **scaling, "deploymentStrategy": _STRATEGY, **pod}
        service = make("InferenceService", spec={"predictor": predictor})
        service["metadata"]["annotations"] |= {
            "serving.kserve.io/deploymentMode": "Standard",
            "serving.kserve.io/autoscalerClass": "hpa",
        }
        objects.append(service)
    else:
        objects += [
            make("Deployment", spec=_deployment(base, {"metadata": pod_metadata, "spec": pod})),
            make("Service", spec=_service(base, options)),
            make("HorizontalPodAutoscaler", spec=_autoscaler(base, options) | bounds),
        ]
    return Manifests(objects, digest, release.replicas, None if delivery.source else config_map)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _deployment(base: str, template: Object) -> Object:
    # No `replicas`: applying that again would undo the autoscaler's work.
    return {
        "selector": {"matchLabels": pod_labels(base)},
        "strategy": _STRATEGY,
        "progressDeadlineSeconds": 600,
        "template": template,
    }


def _service(base: str, options: Options) -> Object:
    # Not the metrics, which no token guards and which are scraped from each pod.
    ports = [{"name": name, "port": PORTS[name], "targetPort": name} for name in ("http", "grpc")]
    return {"type": options.service_type, "selector": pod_labels(base), "ports": ports}


def _autoscaler(base: str, options: Options) -> Object:
    target = {"type": "Utilization", "averageUtilization": options.target_cpu_percent}
    return {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": base},
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }


class _Dumper(yaml.SafeDumper):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        # PyYAML leaves y, n, 1e3 and 09 bare, which Kubernetes reads as booleans and numbers.
        bare = re.fullmatch(r"([A-Za-z/]|--)[-\w./=]+", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if bare else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(objects: list[Object]) -> str:
    return str(yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=float("inf")))
