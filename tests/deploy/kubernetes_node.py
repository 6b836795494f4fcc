"""Stands in for the scheduler, a kubelet and a Service's proxy, since no container can run here.

A container's command runs as a plain process on loopback, with folders for its volumes.
"""

import base64
import contextlib
import http.client
import http.server
import itertools
import os
import re
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubernetes import client

from deploy.kubernetes_cluster import free_port

IMAGE = "ingot:test"  # Any other cannot be pulled.
_PROXY_LAG = 1.0  # How long after a pod is told to stop it still gets connections.


def expand(text, variables):
    """As the kubelet does to a command."""
    return re.sub(
        r"\$\$|\$\((\w+)\)",
        lambda match: variables.get(match[1], match[0]) if match[1] else "$",
        text,
    )


class Node:
    def __init__(self, plane, namespace, folder):
        self.runs_hooks = False  # They only pause, which most tests need not wait for.
        self.claims = folder / "claims"  # A folder for each.
        self.plane, self.folder = plane, folder
        self.root = f"/api/v1/namespaces/{namespace}"
        self.name = namespace
        self.backends = {}  # The HTTP port of each ready pod.
        self.closing = threading.Event()

    @contextlib.contextmanager
    def running(self):
        with (
            self._serving(self._log_server()) as log_port,
            self._serving(self._proxy()) as proxy_port,
            ThreadPoolExecutor(32) as pool,
        ):
            self.url = f"http://127.0.0.1:{proxy_port}"
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            }
            node = {"metadata": {"name": self.name}, "status": status}
            self.plane.call("post", "/api/v1/nodes", node)
            watcher = pool.submit(self._watch, pool)
            try:
                yield self
            finally:
                self.closing.set()
                watcher.result()

    def _watch(self, pool):
        pods, runs = {}, []
        while not self.closing.wait(0.2):
            for live in self.plane.call("get", f"{self.root}/pods")["items"]:
                name = live["metadata"]["name"]
                if name not in pods:
                    pods[name] = _Pod(self, live)
                    runs.append(pool.submit(pods[name].run))
                if "deletionTimestamp" in live["metadata"]:
                    pods[name].stopping.set()
        for pod in pods.values():
            pod.stopping.set()
        for run in runs:
            run.result()

    @contextlib.contextmanager
    def _serving(self, server):
        server.daemon_threads = True
        with server:
            threading.Thread(target=server.serve_forever, args=(0.05,)).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()

    def _log_server(self):
        folder = self.folder

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                pod, container = self.path.partition("?")[0].split("/")[-2:]
                self.send_response(200)
                self.end_headers()
                self.wfile.write((folder / pod / f"{container}.log").read_bytes())

            def log_message(self, *_):
                pass

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.plane.certificate, self.plane.key)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        return server

    def _proxy(self):
        backends, turns = self.backends, itertools.count()

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                ports = list(backends.values())
                address = ("127.0.0.1", ports[next(turns) % len(ports)])
                with socket.create_connection(address) as pod, contextlib.suppress(OSError):
                    other = {pod: self.request, self.request: pod}
                    while True:
                        source = select.select(list(other), [], [])[0][0]
                        if not (data := source.recv(1 << 16)):
                            return
                        other[source].sendall(data)

        return socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)


class _Pod:
    def __init__(self, node, live):
        self.stopping = threading.Event()
        self._node, self._spec, self._name = node, live["spec"], live["metadata"]["name"]
        self._path = f"{node.root}/pods/{self._name}"
        self._folder = node.folder / self._name
        self._folder.mkdir()

    def run(self):
        call = self._node.plane.call
        if set(self._spec["nodeSelector"]) - {"kubernetes.io/os"}:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self._report(conditions=[condition | {"message": "no node has those labels"}])
            return
        binding = {"metadata": {"name": self._name}, "target": {"name": self._node.name}}
        try:
            call("post", f"{self._path}/binding", binding)
        except client.ApiException as error:
            assert error.status == 409  # It is being deleted already.
            return
        if all(self._initialize(container) for container in self._spec.get("initContainers", [])):
            self._serve(*self._spec["containers"])
        self.stopping.wait()
        call("delete", self._path, {"gracePeriodSeconds": 0})

    def _initialize(self, container):
        process = self._start(container, "initContainerStatuses")
        if process and process.wait() != 0:
            self._report_crash(container, "initContainerStatuses", process)
        return process and process.returncode == 0

    def _serve(self, container):
        # The last of a repeated flag counts.
        port = free_port()
        flags = ["--host=127.0.0.1", f"--http-port={port}", "--grpc-port=0", "--metrics-port=0"]
        if not (process := self._start(container, "containerStatuses", flags)):
            return
        try:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                while not _answers(port, container[probe]["httpGet"]["path"]):
                    if process.poll() is not None:
                        self._report_crash(container, "containerStatuses", process)
                        return
                    if self.stopping.wait(0.1):
                        return
            self._node.backends[self._name] = port
            self._report(
                phase="Running",
                hostIP="127.0.0.1",
                conditions=[{"type": "Ready", "status": "True"}],
                containerStatuses=[_status(container, ready=True, state={"running": {}})],
            )
            self.stopping.wait()
            forget = threading.Timer(_PROXY_LAG, self._node.backends.pop, [self._name])
            if self._node.runs_hooks and not self._node.closing.is_set():
                forget.start()
                subprocess.run(container["lifecycle"]["preStop"]["exec"]["command"], check=True)
            else:
                del self._node.backends[self._name]
            process.terminate()
            assert process.wait(self._spec["terminationGracePeriodSeconds"]) == 0
        finally:
            process.kill()
            process.wait()

    def _start(self, container, field, flags=()):
        if container["image"] != IMAGE:
            waiting = {"reason": "ImagePullBackOff", "message": f"no image {container['image']}"}
            self._report(**{field: [_status(container, state={"waiting": waiting})]})
            return None

        mounts = {m["mountPath"]: self._volume(m["name"]) for m in container["volumeMounts"]}
        variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "HOME": str(mounts.pop("/tmp")),
            "AWS_EC2_METADATA_DISABLED": "true",
            # Nothing listens there: only a secret leads a pod to the tests' S3.
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        }
        for source in container.get("envFrom", []):
            variables |= self._secret(source["secretRef"]["name"])
        for entry in container.get("env", []):
            key = entry.get("valueFrom", {}).get("secretKeyRef")
            value = self._secret(key["name"])[key["key"]] if key else entry["value"]
            variables[entry["name"]] = value
        command = [expand(word, variables) for word in container["command"] + container["args"]]
        for path, folder in mounts.items():
            command = [word.replace(f"{path}/", f"{folder}/") for word in command]
        with (self._folder / f"{container['name']}.log").open("w") as log:
            return subprocess.Popen([*command, *flags], stdout=log, stderr=log, env=variables)

    def _volume(self, name):
        (volume,) = (volume for volume in self._spec["volumes"] if volume["name"] == name)
        if claim := volume.get("persistentVolumeClaim"):
            return self._node.claims / claim["claimName"]
        folder = self._folder / name
        folder.mkdir(exist_ok=True)
        if source := volume.get("configMap"):
            found = self._node.plane.call("get", f"{self._node.root}/configmaps/{source['name']}")
            for file, text in found["binaryData"].items() if found else ():
                (folder / file).write_bytes(base64.b64decode(text))
        return folder

    def _secret(self, name):
        data = self._node.plane.call("get", f"{self._node.root}/secrets/{name}")["data"]
        return {key: base64.b64decode(text).decode() for key, text in data.items()}

    def _report_crash(self, container, field, process):
        """As it would stand after a few more starts."""
        assert container["terminationMessagePolicy"] == "FallbackToLogsOnError"
        log = (self._folder / f"{container['name']}.log").read_text()
        ended = {"exitCode": process.returncode, "reason": "Error", "message": log}
        status = _status(
            container,
            restartCount=2,
            state={"waiting": {"reason": "CrashLoopBackOff"}},
            lastState={"terminated": ended},
        )
        self._report(**{field: [status]})

    def _report(self, **status):
        self._node.plane.call("patch", f"{self._path}/status", {"status": status})


def _status(container, **fields):
    return {"name": container["name"], "ready": False, "restartCount": 0, **fields}


def _answers(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except OSError:
            return False
