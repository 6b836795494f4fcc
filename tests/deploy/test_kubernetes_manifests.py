"""What the kubernetes platform does without a cluster."""

import base64
import re
import sys

import pytest
import yaml

import ingot
import programs
from deploy.kubernetes_models import large_model, no_other_cluster, times  # noqa: F401
from deploy.s3_server import bucket, s3_url  # noqa: F401
from ingot.deploy import Model, list_endpoints
from ingot.deploy._kubernetes import rollout


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return times(2, tmp_path_factory.mktemp("small"), "x86-64-v2")


def printed(model_data, name="model", replicas=2, instance_type=None, **options):
    """The objects by their kind."""
    text = Model(model_data=str(model_data)).deploy(
        replicas, instance_type, name, platform="kubernetes", options=options, dry_run=True
    )
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_defaults(small):
    objects = printed(small)
    assert list(objects) == ["ConfigMap", "Deployment", "Service", "HorizontalPodAutoscaler"]
    assert base64.b64decode(objects["ConfigMap"]["binaryData"]["model.ingot"]) == small.read_bytes()
    assert objects["ConfigMap"]["immutable"]
    assert objects["Deployment"]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    autoscaler = objects["HorizontalPodAutoscaler"]["spec"]
    assert (autoscaler["minReplicas"], autoscaler["maxReplicas"]) == (2, 4)

    (server,) = pod_of(objects)["containers"]
    assert server["image"] == f"ingot:{ingot.__version__}"
    assert server["resources"]["limits"] == {"cpu": "1", "memory": "1026Mi"}
    # The tests that run the command put it on other ports, and on loopback.
    assert "--host=0.0.0.0" in server["args"]
    ports = {port["name"]: port["containerPort"] for port in server["ports"]}
    assert {f"--{name}-port={port}" for name, port in ports.items()} <= set(server["args"])
    assert {port["targetPort"] for port in objects["Service"]["spec"]["ports"]} <= set(ports)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server[probe]["httpGet"]["port"] == "http"

    assert printed(small) == objects
    assert list_endpoints() == []


@pytest.mark.parametrize(
    ("option", "value"),
    [("kubeconfig", "other"), ("context", "other"), ("url", "http://127.0.0.1")],
)
def test_a_dry_run_warns_of_an_option_that_only_a_cluster_needs(small, caplog, option, value):
    objects = printed(small)
    assert "no effect" not in caplog.text
    assert printed(small, **{option: value}) == objects
    assert f"'{option}' has no effect in a dry run" in caplog.text


@pytest.mark.parametrize("instance_type", [None, "ml.c5.xlarge"])
@pytest.mark.parametrize("length", [2, 1000])
def test_a_damaged_executable_is_refused_by_its_name(small, tmp_path, length, instance_type):
    damaged = tmp_path / "cut.ingot"
    damaged.write_bytes(small.read_bytes()[:length])
    with pytest.raises(ingot.InvalidArgument, match=f"^'{re.escape(str(damaged))}'"):
        printed(damaged, instance_type=instance_type)


def test_options_as_values_and_as_text(small):
    values = {
        "namespace": "serving",
        "cpu": 0.5,
        "memory": "2Gi",
        "max_replicas": 7,
        "target_cpu_percent": 50,
        "service_type": "LoadBalancer",
        "service_account": "reader",
        "image_pull_secret": "registry",
    }
    objects = printed(small, node_selector={"a.b/pool": "x", "disk": "1"}, **values)
    text = {key: str(value) for key, value in values.items()} | {"service_type": "loadbalancer"}
    assert printed(small, node_selector="a.b/pool=x, disk=1", kserve="False", **text) == objects

    pod = pod_of(objects)
    assert {manifest["metadata"]["namespace"] for manifest in objects.values()} == {"serving"}
    assert pod["containers"][0]["resources"]["requests"] == {"cpu": "0.5", "memory": "2Gi"}
    assert f"--max-queued-bytes={512 << 20}" in pod["containers"][0]["args"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "a.b/pool": "x", "disk": "1"}
    assert (pod["serviceAccountName"], pod["imagePullSecrets"]) == (
        "reader",
        [{"name": "registry"}],
    )
    assert objects["Service"]["spec"]["type"] == "LoadBalancer"
    autoscaler = objects["HorizontalPodAutoscaler"]["spec"]
    assert autoscaler["maxReplicas"] == 7
    assert autoscaler["metrics"][0]["resource"]["target"]["averageUtilization"] == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name_space": "a"}, "no option 'name_space'; did you mean 'namespace'"),
        ({"namespace": "../kube-system"}, "'namespace' must be up to 63 lower-case"),
        ({"namespace": "a\n"}, "'namespace' must be"),
        ({"cpu": 0}, "'cpu' must be a number of cores above 0"),
        ({"cpu": True}, "'cpu' must be"),
        ({"cpu": "2Gi"}, "'cpu' must be"),
        ({"memory": "512m"}, "'memory' must be a size of at least 64Mi"),
        ({"memory": 512}, "'memory' must be"),
        ({"memory": "2GB"}, "'memory' must be"),
        ({"max_replicas": 2.5}, "'max_replicas' must be a whole number"),
        ({"max_replicas": 1}, "fewer than the 2 replicas"),
        ({"target_cpu_percent": 101}, "from 1 to 100"),
        ({"kserve": "maybe"}, "true or false"),
        ({"service_type": "Ingress"}, "one of ClusterIP, NodePort, LoadBalancer"),
        ({"service_type": "NodePort", "kserve": True}, "does not go with 'kserve'"),
        ({"url": "127.0.0.1:8000"}, "'url' must be an address"),
        ({"url": "http://[::1"}, "'url' must be an address"),
        ({"url": "http://127.0.0.1:port"}, "'url' must be an address"),
        ({"node_selector": "pool"}, "'node_selector' must be labels"),
        ({"node_selector": {"pool": "a: b"}}, "'node_selector' must be labels"),
        ({"token_secret": "The token itself"}, "'token_secret' must be a name"),
        ({"s3_secret": "s3"}, "'s3_secret' would have no effect"),
        ({"model_path": "model.ingot"}, "an absolute path in the image"),
        ({"volume_claim": "models"}, "the executable's path on that volume"),
        ({"volume_claim": "models", "model_path": "../m"}, "the executable's path on that volume"),
    ],
)
def test_refuses_wrong_options(small, options, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        printed(small, **options)


@pytest.mark.parametrize("kserve", [False, True])
def test_every_endpoint_name_gives_its_own_valid_name(small, kserve):
    names = ["model", "Model", "MODEL", "3d", "a" * 62 + "b", "a" * 62 + "c", "A" + "-" * 61 + "a"]
    made = []
    for name in names:
        objects = printed(small, name, kserve=kserve, namespace="serving")
        made.append(objects["InferenceService" if kserve else "Service"]["metadata"]["name"])
        longest = f"{made[-1]}-predictor-serving" if kserve else made[-1]
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", longest)
    assert (made[0], len(set(made))) == ("model", len(names))


def test_text_stays_text(small):
    path = '/models/a: b\n---\nkind: Secret # "é" \\ $(HOME).ingot'
    objects = printed(small, model_path=path)
    assert list(objects) == ["Deployment", "Service", "HorizontalPodAutoscaler"]
    assert pod_of(objects)["initContainers"][0]["args"][0] == path.replace("$", "$$")


def test_nodes_suit_the_executable(tmp_path):
    def affinity(executable, instance_type=None):
        found = pod_of(printed(executable, instance_type=instance_type))["affinity"]["nodeAffinity"]
        (term,) = found["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        preferred = found.get("preferredDuringSchedulingIgnoredDuringExecution", [])
        terms = [term, *(each["preference"] for each in preferred)]
        return {e["key"]: e["values"] for term in terms for e in term["matchExpressions"]}

    assert affinity(times(1, tmp_path, "rasp3b")) == {"kubernetes.io/arch": ["arm"]}
    mixed = times(2, tmp_path, ["ml_c4", "ml_c6g"])
    assert affinity(mixed) == {"kubernetes.io/arch": ["amd64", "arm64"]}
    assert affinity(mixed, "ml.c6g.large") == {
        "kubernetes.io/arch": ["arm64"],
        "node.kubernetes.io/instance-type": ["c6g.large"],
    }
    with pytest.raises(ingot.InvalidArgument, match="a pod needs a Linux target"):
        affinity(times(3, tmp_path, "android-arm64"))


def test_pods_go_to_s3_only_for_the_executable_itself(small, bucket, tmp_path):  # noqa: F811
    address = bucket.put("small.ingot", small.read_bytes())
    objects = printed(address)
    assert "ConfigMap" not in objects
    assert pod_of(objects)["initContainers"][0]["args"][0] == address

    source = programs.save_model(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    objects = printed(bucket.put("small.onnx", source.read_bytes()))
    assert "ConfigMap" in objects
    assert "initContainers" not in pod_of(objects)

    large = large_model(tmp_path)
    for model_data in (large, bucket.put("large.onnx", large.read_bytes())):
        with pytest.raises(ingot.InvalidArgument, match="nowhere to get .* s3:// output_path"):
            printed(model_data)


def test_kserve_gets_the_same_pod(small):
    objects = printed(small, kserve=True)
    assert list(objects) == ["ConfigMap", "InferenceService"]
    predictor, pod = objects["InferenceService"]["spec"]["predictor"], pod_of(printed(small))
    own = {"name": "kserve-container", "env": [{"name": "PROTOCOL", "value": "v2"}]}
    pod["containers"][0] |= own
    assert pod.items() <= predictor.items()
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (2, 4)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "there is no kubeconfig at"),
        ("", "cannot use the kubeconfig"),
        ("just words", "cannot use the kubeconfig"),
        ("a: [", "cannot use the kubeconfig"),
        ("kind: Config", "cannot use the kubeconfig"),
    ],
)
def test_names_a_bad_kubeconfig(small, tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "kubeconfig").write_text(contents)
    with pytest.raises(ingot.InvalidArgument, match=f"{message} '{tmp_path}/kubeconfig'"):
        Model(model_data=str(small)).deploy(platform="kubernetes")
    assert list_endpoints() == []


def test_without_the_client_a_pod_fetches_and_a_user_is_told(small):
    script = f"""
import sys
sys.modules["kubernetes"] = sys.modules["yaml"] = None
import ingot.deploy._kubernetes.fetch
ingot.deploy.Model(model_data={str(small)!r}).deploy(platform="kubernetes")
"""
    failure = programs.call(sys.executable, "-c", script, status=1).stderr
    assert "pip install 'ingot-ml[kubernetes]'" in failure.splitlines()[-1]


KILLED = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


@pytest.mark.parametrize(
    ("state", "last_state", "restarts", "hopeless"),
    [
        ({"waiting": {"reason": "ContainerCreating"}}, {}, 0, None),
        ({"running": {}}, {}, 0, None),
        ({"waiting": {"reason": "ErrImagePull"}}, {}, 0, False),
        (KILLED, {}, 0, False),
        (BACKING_OFF, KILLED, 1, False),
        ({"running": {}}, KILLED, 2, False),
        (BACKING_OFF, KILLED, 2, True),
        ({"waiting": {"reason": "CreateContainerConfigError"}}, {}, 0, True),
    ],
)
def test_gives_up_only_on_what_will_not_pass(state, last_state, restarts, hopeless):
    container = {"name": "c", "state": state, "lastState": last_state, "restartCount": restarts}
    pod = {"metadata": {"name": "p"}, "status": {"containerStatuses": [container]}}
    trouble = rollout.find_trouble({}, [pod])
    assert (trouble and trouble.hopeless) is hopeless
    if KILLED in (state, last_state):
        assert trouble.reason == "pod p, container c exited with status 137: OOMKilled"
