"""A real etcd, API server and controller manager on loopback, which .ci/run installs."""

import contextlib
import json
import os
import secrets
import socket
import subprocess

import pytest
import urllib3
from kubernetes import client, config, dynamic

import environments
from triton_clients import wait_until

PROGRAMS = environments.HOME / "kubernetes" / "bin"

# In place of KServe's own definition, which is not ours to keep here. It admits any field.
_INFERENCE_SERVICES = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "inferenceservices.serving.kserve.io"},
    "spec": {
        "group": "serving.kserve.io",
        "scope": "Namespaced",
        "names": {"kind": "InferenceService", "plural": "inferenceservices"},
        "versions": [
            {
                "name": "v1beta1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    },
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class ControlPlane:
    """The user "admin" may do anything, and "stranger" nothing until given a role."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.certificate, self.key = folder / "certificate.pem", folder / "key.pem"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", "stranger")}
        self._processes = []

    def write_kubeconfig(self, path, *, namespace="default", current="admin", port=None):
        """With a context for each user."""
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.certificate),
        }
        contents = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": current,
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": t}} for user, t in self.tokens.items()],
            "contexts": [
                {"name": user, "context": {"cluster": "test", "user": user, "namespace": namespace}}
                for user in self.tokens
            ],
        }
        path.write_text(json.dumps(contents))
        return path

    def call(self, method, path, body=None, **arguments):
        """As the administrator. None stands for 404."""
        if method == "patch":
            arguments.setdefault("content_type", "application/merge-patch+json")
        try:
            response = self._client.request(method, path, body, serialize=False, **arguments)
        except client.ApiException as error:
            if error.status != 404:
                raise
            return None
        return json.loads(response.data)

    def start(self):
        folder = self.folder
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        (folder / "tokens.csv").write_text(
            "{admin},admin,1,system:masters\n{stranger},stranger,2\n".format(**self.tokens)
        )
        kubeconfig = self.write_kubeconfig(folder / "kubeconfig")
        self._client = dynamic.DynamicClient(
            config.new_client_from_config(str(kubeconfig)), discoverer=lambda *_: None
        )

        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        )
        wait_until(self._has_stored_definition, seconds=180)
        wait_until(lambda: self.call("get", "/apis/serving.kserve.io/v1beta1/inferenceservices"))
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=deployment,replicaset,garbagecollector,serviceaccount,"
            "horizontalpodautoscaling",
            "--horizontal-pod-autoscaler-sync-period=1s",
            f"--flex-volume-plugin-dir={folder / 'plugins'}",
        )

    def stop(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def _run(self, program, *arguments):
        with (self.folder / f"{program}.log").open("w") as log:
            command = [PROGRAMS / program, *arguments]
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, env={}))

    def _has_stored_definition(self):
        for process in self._processes:
            log = self.folder / f"{process.args[0].name}.log"
            assert process.poll() is None, log.read_text()
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError):
            self._client.request("get", "/readyz")
            return self.call("post", path, _INFERENCE_SERVICES)


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    if not (PROGRAMS / "kube-apiserver").exists():
        lacking = pytest.fail if os.environ.get("CI") else pytest.skip
        lacking(f"there is no kube-apiserver in {PROGRAMS}; .ci/run installs it with micromamba")
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()
