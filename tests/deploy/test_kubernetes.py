"""The kubernetes platform against a real control plane, in namespaces that are `restricted`."""

import contextlib
import http.client
import json
import logging
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import urllib3
import yaml
from kubernetes import client, config

import ingot
import programs
from deploy.kubernetes_cluster import control_plane, free_port  # noqa: F401
from deploy.kubernetes_models import X, large_model, no_other_cluster, times  # noqa: F401
from deploy.kubernetes_node import IMAGE, Node
from deploy.s3_server import bucket, s3_url  # noqa: F401
from ingot.deploy import Endpoint, Model, list_endpoints
from triton_clients import wait_until

pytestmark = pytest.mark.full

GROUPS = {
    "configmaps": "api/v1",
    "deployments": "apis/apps/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "inferenceservices": "apis/serving.kserve.io/v1beta1",
    "pods": "api/v1",
    "replicasets": "apis/apps/v1",
    "services": "api/v1",
}


class Namespace:
    def __init__(self, plane):
        self.plane, self.name = plane, f"test-{uuid.uuid4().hex[:8]}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        plane.call(
            "post", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}}
        )
        wait_until(lambda: self.call("get", "serviceaccounts/default"))

    def path(self, resource, group=None):
        group = group or GROUPS.get(resource.partition("/")[0], "api/v1")
        return f"/{group}/namespaces/{self.name}/{resource}"

    def call(self, method, resource, body=None, group=None):
        return self.plane.call(method, self.path(resource, group), body)

    def names(self, plural):
        return sorted(item["metadata"]["name"] for item in self.call("get", plural)["items"])

    def contents(self):
        return [f"{plural}/{name}" for plural in GROUPS for name in self.names(plural)]

    def add_secret(self, name, values):
        self.call("post", "secrets", {"metadata": {"name": name}, "stringData": values})


@pytest.fixture
def namespace(control_plane, tmp_path):  # noqa: F811
    made = Namespace(control_plane)
    control_plane.write_kubeconfig(tmp_path / "kubeconfig", namespace=made.name)
    return made


@pytest.fixture
def node(namespace, tmp_path_factory):
    with Node(namespace.plane, namespace.name, tmp_path_factory.mktemp("node")).running() as made:
        yield made


def deploy(model_data, replicas=1, name="model", *, image=IMAGE, timeout=180, **options):
    return Model(image_uri=image, model_data=str(model_data)).deploy(
        replicas, endpoint_name=name, platform="kubernetes", options=options, timeout=timeout
    )


def factor_of(endpoint):
    return endpoint.predict(X)["y"][0, 0]


def state_of(endpoint):
    described = endpoint.describe()
    assert described["Namespace"] and described["Deployment"]
    return described["EndpointStatus"], described["CurrentInstanceCount"]


@contextlib.contextmanager
def load(url, name):
    """Yields the factors seen. One client keeps its connection, and neither tries again."""
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]
    factors, done = set(), threading.Event()

    def call(keeps_connection):
        with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as link:
            while not done.wait(0.01):
                link.request("POST", f"/v2/models/{name}/infer", json.dumps({"inputs": inputs}))
                factors.add(json.load(link.getresponse())["outputs"][0]["data"][0])
                if not keeps_connection:
                    link.close()

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(call, keeps) for keeps in (True, False)]
        try:
            wait_until(lambda: factors or any(each.done() for each in clients))
            yield factors
        finally:
            done.set()
        for each in clients:
            each.result()


def test_serves_until_deleted(namespace, node, tmp_path, caplog):
    endpoint = deploy(times(2, tmp_path), 2, "3D-Model", url=node.url)
    assert len(node.backends) == 2
    assert {factor_of(endpoint) for _ in range(4)} == {2}
    assert state_of(Endpoint("3D-Model")) == ("InService", 2)
    assert endpoint.logs().count("Serving at") == 2
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []

    (name,) = namespace.names("services")
    service = namespace.call("get", f"services/{name}")["spec"]
    for pod in namespace.call("get", "pods")["items"]:
        assert service["selector"].items() <= pod["metadata"]["labels"].items()
        assert pod["status"]["qosClass"] == "Guaranteed"

    def can_scale():
        status = namespace.call("get", f"horizontalpodautoscalers/{name}")["status"]
        return {c["type"]: c["status"] for c in status.get("conditions", [])}.get("AbleToScale")

    assert wait_until(can_scale) == "True"
    endpoint.delete()
    assert (namespace.contents(), node.backends) == ([], {})


def test_update_loses_no_request(namespace, node, tmp_path):
    endpoint = deploy(times(2, tmp_path), url=node.url)
    # As the autoscaler would under load.
    namespace.call("patch", "deployments/model/scale", {"spec": {"replicas": 2}})
    wait_until(lambda: len(node.backends) == 2)
    node.runs_hooks = True
    with load(node.url, "model") as factors:
        endpoint.update(times(3, tmp_path))
        assert {factor_of(endpoint) for _ in range(4)} == {3}
        wait_until(lambda: 3 in factors)
    assert factors == {2, 3}
    assert namespace.call("get", "deployments/model")["spec"]["replicas"] == 2
    assert len(namespace.names("configmaps")) == 1


def test_failed_update_rolls_back(namespace, node, tmp_path):
    endpoint = deploy(times(2, tmp_path), url=node.url)
    before = {plural: namespace.names(plural) for plural in ("configmaps", "pods")}
    with load(node.url, "model") as factors:
        broken = Model(image_uri="missing:1", model_data=str(times(3, tmp_path)))
        with pytest.raises(
            ingot.Error, match=r"ImagePullBackOff: no image missing:1\n.*rolled back"
        ):
            endpoint.update(broken, options={"max_replicas": 9})
        with pytest.raises(ingot.Error, match=r"after 1 s, 0 of 1 replicas .*\n.*rolled back"):
            endpoint.update(options={"node_selector": "pool=none"}, timeout=1)
    assert factors == {2}
    assert {plural: namespace.names(plural) for plural in before} == before
    assert namespace.call("get", "horizontalpodautoscalers/model")["spec"]["maxReplicas"] == 2
    assert state_of(endpoint) == ("InService", 1)


def test_update_changes_the_count_but_not_the_place(namespace, node, tmp_path):
    endpoint = deploy(times(2, tmp_path))
    assert endpoint.url == f"http://model.{namespace.name}.svc:8000"
    (pod,) = namespace.names("pods")
    endpoint.update(initial_instance_count=3)
    assert state_of(endpoint) == ("InService", 3)
    assert pod in namespace.names("pods")
    endpoint.update(initial_instance_count=1, options={"max_replicas": "1"})
    wait_until(lambda: state_of(endpoint) == ("InService", 1))

    changes = {"namespace": "other", "context": "stranger", "kserve": True, "kubeconfig": "other"}
    for option, value in changes.items():
        with pytest.raises(ingot.InvalidArgument, match=f"cannot change the option '{option}'"):
            endpoint.update(options={option: value})


def test_pods_fetch_a_job_from_s3(namespace, node, bucket, tmp_path):  # noqa: F811
    source = large_model(tmp_path)
    # The kubelet would expand the first, and halve the second.
    output = bucket.address("a $(HOME) $$ folder")
    model = Model(model_data=str(source)).compile(
        "ml_c4", {"x": [1, 2]}, output, job_name="job", framework="onnx"
    )
    model.image_uri = IMAGE
    namespace.add_secret("s3", {k: v for k, v in os.environ.items() if k.startswith("AWS_")})
    options = {"s3_secret": "s3", "url": node.url}
    endpoint = model.deploy(1, "ml.c4.xlarge", platform="kubernetes", options=options)
    weights = np.arange(300_000, dtype=np.float32).reshape(2, -1)
    np.testing.assert_array_equal(endpoint.predict(X)["y"], X["x"] @ weights)
    assert namespace.names("configmaps") == []

    # A new replica refuses to serve another model than the others.
    (key,) = bucket.keys()
    other = tmp_path / "other.tar.gz"
    programs.call("tar", "-czf", other, "-C", tmp_path, times(3, tmp_path).name)
    bucket.put(key, other.read_bytes())
    (name,) = namespace.names("deployments")
    namespace.call("patch", f"deployments/{name}/scale", {"spec": {"replicas": 2}})
    complaint = "is not the executable that was deployed"
    wait_until(lambda: complaint in (endpoint.describe()["FailureReason"] or ""))
    assert state_of(endpoint) == ("InService", 1)
    assert re.search(f"fetch-model before its restart <==\n.*{complaint}", endpoint.logs())


def test_pods_read_a_claim_and_a_token(namespace, node, tmp_path, monkeypatch):
    (node.claims / "models" / "v1").mkdir(parents=True)
    executable = times(2, node.claims / "models" / "v1")
    namespace.add_secret("access", {"token": "sesame"})
    options = {"volume_claim": "models", "model_path": f"v1/{executable.name}"}
    endpoint = deploy(executable, url=node.url, token_secret="access", **options)
    with pytest.raises(ingot.Error, match="token"):
        endpoint.predict(X)
    monkeypatch.setenv("INGOT_ACCESS_TOKEN", "sesame")
    assert factor_of(endpoint) == 2

    # The option still names the earlier model.
    with pytest.raises(ingot.Error, match="not the executable that was deployed"):
        endpoint.update(times(3, tmp_path))
    endpoint.update(
        times(3, tmp_path), options={"volume_claim": None, "model_path": times(3, tmp_path)}
    )
    assert factor_of(endpoint) == 3


def test_failed_start_leaves_nothing(namespace, node, tmp_path):
    reason = r"pod model-\S+, container fetch-model exited with status 1: .*'/nowhere.ingot'"
    with pytest.raises(ingot.Error, match=reason):
        deploy(times(2, tmp_path), model_path="/nowhere.ingot")
    assert (namespace.contents(), list_endpoints()) == ([], [])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"node_selector": {"pool": "none"}}, "Unschedulable: no node has those labels"),
        ({"service_account": "nobody"}, 'serviceaccount "nobody" not found'),
    ],
)
def test_says_why_it_waits_and_cleans_up_when_interrupted(
    namespace, node, tmp_path, options, reason
):
    def interrupt(record):
        if reason in record.getMessage():
            raise KeyboardInterrupt
        return True

    logger = logging.getLogger("ingot")
    logger.addFilter(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            deploy(times(2, tmp_path), **options)
    finally:
        logger.removeFilter(interrupt)
    assert namespace.contents() == []


def test_deletes_what_a_killed_caller_made(namespace, tmp_path):
    command = [sys.executable, "-m", "ingot.deploy", "deploy", times(2, tmp_path), "--name=model"]
    with subprocess.Popen([*command, "--platform=kubernetes"]) as caller:
        try:
            wait_until(lambda: caller.poll() is not None or namespace.names("pods"))
            assert caller.poll() is None
        finally:
            caller.kill()
    Endpoint("model").delete()
    assert namespace.contents() == []


def test_leaves_others_objects_alone(namespace, node, tmp_path, monkeypatch):
    theirs = {"metadata": {"name": "model"}, "spec": {"ports": [{"port": 80}]}}
    service = namespace.call("post", "services", theirs)
    with pytest.raises(ingot.InvalidArgument, match="Service 'model' that is not this endpoint's"):
        deploy(times(2, tmp_path))
    assert namespace.contents() == ["services/model"]
    assert namespace.call("get", "services/model") == service

    namespace.call("delete", "services/model")
    endpoint = deploy(times(2, tmp_path))
    with monkeypatch.context() as patch:
        patch.setenv("INGOT_HOME", str(tmp_path / "a colleague"))
        with pytest.raises(ingot.InvalidArgument, match="not this endpoint's"):
            deploy(times(3, tmp_path))
    assert state_of(endpoint) == ("InService", 1)

    namespace.call("delete", "services/model")
    assert endpoint.describe()["FailureReason"] == "its Service is gone"
    service = namespace.call("post", "services", theirs)
    assert endpoint.describe()["FailureReason"] == "its Service is gone"
    with pytest.raises(ingot.InvalidArgument, match="not this endpoint's"):
        endpoint.update(times(3, tmp_path))
    endpoint.delete()
    assert namespace.contents() == ["services/model"]
    assert namespace.call("get", "services/model") == service


def test_update_restores_what_was_edited_or_deleted(namespace, node, tmp_path):
    endpoint = deploy(times(2, tmp_path))
    namespace.call("patch", "horizontalpodautoscalers/model", {"spec": {"maxReplicas": 7}})
    namespace.call("delete", "deployments/model")
    assert state_of(endpoint) == ("OutOfService", 0)
    wait_until(lambda: not namespace.names("pods"))
    endpoint.update()
    assert state_of(endpoint) == ("InService", 1)
    assert namespace.call("get", "horizontalpodautoscalers/model")["spec"]["maxReplicas"] == 2


def test_address_follows_the_type_of_service(namespace, node, tmp_path, caplog):
    endpoint = deploy(times(2, tmp_path), service_type="nodeport")
    http_port = namespace.call("get", "services/model")["spec"]["ports"][0]
    assert endpoint.url == f"http://127.0.0.1:{http_port['nodePort']}"
    assert "whoever reaches 'model' can call it" in caplog.text

    with pytest.raises(ingot.Error, match="it has no address"):
        endpoint.update(options={"service_type": "LoadBalancer"}, timeout=0.1)
    with ThreadPoolExecutor() as pool:
        update = pool.submit(endpoint.update, options={"service_type": "LoadBalancer"})
        wait_until(
            lambda: namespace.call("get", "services/model")["spec"]["type"] == "LoadBalancer"
        )
        status = {"loadBalancer": {"ingress": [{"ip": "::1"}]}}
        namespace.call("patch", "services/model/status", {"status": status})
        update.result()
    assert endpoint.url == "http://[::1]:8000"


def test_keeps_to_its_context_with_the_documented_role(namespace, node, tmp_path, monkeypatch):
    with pytest.raises(ingot.InvalidArgument, match='User "stranger" cannot get'):
        deploy(times(2, tmp_path), context="stranger")

    page = (programs.CHECKOUT / "docs" / "kubernetes.md").read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    binding = {
        "metadata": role["metadata"],
        "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
        "subjects": [{"kind": "User", "name": "stranger"}],
    }
    namespace.call("post", "roles", role, f"apis/{role['apiVersion']}")
    namespace.call("post", "rolebindings", binding, f"apis/{role['apiVersion']}")
    review = {
        "user": "stranger",
        "resourceAttributes": {"namespace": namespace.name, "verb": "get", "resource": "services"},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    wait_until(lambda: namespace.plane.call("post", reviews, {"spec": review})["status"]["allowed"])

    monkeypatch.chdir(tmp_path)
    namespace.plane.write_kubeconfig(
        tmp_path / "mine", namespace=namespace.name, current="stranger"
    )
    endpoint = deploy(times(2, tmp_path), 2, kubeconfig="mine")
    monkeypatch.chdir("/")
    namespace.plane.write_kubeconfig(tmp_path / "mine", namespace="default", current="gone")
    endpoint.update(times(3, tmp_path))
    assert "Serving at" in endpoint.logs()
    endpoint.delete()
    assert namespace.contents() == []


def test_deploys_from_inside_a_pod(namespace, node, tmp_path, monkeypatch):
    plane = namespace.plane
    (tmp_path / "token").write_text(plane.tokens["admin"])
    (tmp_path / "namespace").write_text(namespace.name)
    monkeypatch.setattr(config.incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(config.incluster_config, "SERVICE_CERT_FILENAME", str(plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")
    assert state_of(deploy(times(2, tmp_path))) == ("InService", 1)
    assert namespace.names("deployments") == ["model"]


def test_names_what_is_wrong_with_the_cluster(namespace, tmp_path):
    executable = times(2, tmp_path)
    with pytest.raises(ingot.Error, match='namespaces "absent" not found'):
        deploy(executable, namespace="absent")
    with pytest.raises(ingot.InvalidArgument, match="cannot use the kubeconfig .*absent"):
        deploy(executable, context="absent")

    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(kubeconfig.read_text().replace(namespace.plane.tokens["admin"], "old"))
    with pytest.raises(ingot.Error, match="Unauthorized; renew the credentials"):
        deploy(executable)
    namespace.plane.write_kubeconfig(kubeconfig, port=free_port())
    with pytest.raises(ingot.Error, match="cannot reach Kubernetes at https://127.0.0.1") as raised:
        deploy(executable)
    assert (raised.value.code, list_endpoints()) == ("unavailable", [])


@pytest.mark.parametrize("name", ["y", "1e3", "09"])
def test_api_server_takes_the_printed_yaml(namespace, tmp_path, name):
    """It reads these names as a boolean and as numbers unless they are quoted."""
    command = [programs.INGOT, "deploy", times(2, tmp_path), "--platform=kubernetes", "--dry-run"]
    printed = programs.call(*command, f"--name={name}", "--replicas=2").stdout
    assert namespace.contents() == []

    plane = namespace.plane
    headers = {
        "Authorization": f"Bearer {plane.tokens['admin']}",
        "Content-Type": "application/yaml",
    }
    with urllib3.PoolManager(ca_certs=plane.certificate, headers=headers) as pool:
        for document in printed.split("\n---\n"):
            path = namespace.path(f"{yaml.safe_load(document)['kind'].lower()}s")
            url = f"https://127.0.0.1:{plane.port}{path}?fieldValidation=Strict"
            response = pool.request("POST", url, body=document)
            assert (response.status, response.headers.get("Warning")) == (201, None), response.data
            assert json.loads(response.data)["metadata"]["annotations"]["ingot-ml/endpoint"] == name
    # The autoscaler sets the count, and Pod Security admits the pods.
    wait_until(lambda: len(namespace.names("pods")) == 2)


def test_namespace_refuses_a_lax_pod(namespace):
    """So that the other tests prove something by running in one."""
    pod = {"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "c", "image": IMAGE}]}}
    with pytest.raises(client.ApiException, match="violates PodSecurity"):
        namespace.call("post", "pods", pod)


def reconcile_as_kserve(namespace, service):
    """What its controller makes of a custom predictor in the Standard mode, less the autoscaler."""
    metadata, pod = service["metadata"], dict(service["spec"]["predictor"])
    name = f"{metadata['name']}-predictor"
    labels = metadata["labels"] | pod.pop("labels") | {"app": f"isvc.{name}"}
    template = {"metadata": {"labels": labels, "annotations": pod.pop("annotations")}, "spec": pod}
    selector = {"app": labels["app"]}
    deployment = {
        "replicas": pod.pop("minReplicas"),
        "strategy": pod.pop("deploymentStrategy"),
        "selector": {"matchLabels": selector},
        "template": template,
    }
    del pod["maxReplicas"], pod["scaleMetric"], pod["scaleTarget"]
    owner = {key: (service | metadata)[key] for key in ("apiVersion", "kind", "name", "uid")}
    owners = [owner | {"blockOwnerDeletion": True}]
    for version, kind, spec in (
        ("apps/v1", "Deployment", deployment),
        ("v1", "Service", {"selector": selector, "ports": [{"port": 80, "targetPort": 8000}]}),
    ):
        made = {"name": name, "labels": labels, "ownerReferences": owners}
        namespace.plane.call(
            "patch",
            namespace.path(f"{kind.lower()}s/{name}"),
            {"apiVersion": version, "kind": kind, "metadata": made, "spec": spec},
            content_type="application/apply-patch+yaml",
            field_manager="kserve",
        )
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "address": {"url": f"http://{name}.{namespace.name}.svc.cluster.local"},
    }
    namespace.call("patch", f"inferenceservices/{metadata['name']}/status", {"status": status})


def test_kserve(namespace, node, tmp_path):
    def through_kserve(call, *arguments, **keywords):
        with ThreadPoolExecutor() as pool:
            future = pool.submit(call, *arguments, **keywords)
            while not future.done():
                for service in namespace.call("get", "inferenceservices")["items"]:
                    reconcile_as_kserve(namespace, service)
                time.sleep(0.2)
            return future.result()

    with pytest.raises(ingot.Error, match="KServe has made no Deployment"):
        deploy(times(2, tmp_path), kserve=True, timeout=0.1)
    assert namespace.contents() == []

    endpoint = through_kserve(deploy, times(2, tmp_path), kserve="true")
    assert endpoint.url == f"http://model-predictor.{namespace.name}.svc.cluster.local"
    through_kserve(endpoint.update, times(3, tmp_path), options={"url": node.url})
    assert factor_of(endpoint) == 3
    with pytest.raises(ingot.Error, match="rolled back"):
        broken = Model(image_uri="missing:1", model_data=str(times(4, tmp_path)))
        through_kserve(endpoint.update, broken)
    assert (factor_of(endpoint), state_of(endpoint)) == (3, ("InService", 1))
    endpoint.delete()
    wait_until(lambda: not namespace.contents())


def test_says_that_kserve_is_missing(namespace, tmp_path, monkeypatch):
    from ingot.deploy._kubernetes.manifests import KINDS

    monkeypatch.setitem(
        KINDS, "InferenceService", ("absent.kserve.io/v1beta1", "inferenceservices")
    )
    with pytest.raises(ingot.Error, match="has no InferenceService .*; install KServe"):
        deploy(times(2, tmp_path), kserve=True)
    assert namespace.contents() == []
