"""A private one-node Kubernetes cluster, and namespaces in it that are set up as docker/kubernetes does."""

import contextlib
import fcntl
import functools
import http.client
import json
import socket
import ssl
import subprocess
import threading
import urllib.parse
import uuid
from pathlib import Path

from .engine import BUSYBOX_IMAGE, PYTHON_IMAGE, claim_directory
from .paths import CACHE, ROOT
from .process import PATIENCE, Process, wait_for

MANIFESTS = ROOT / "docker/kubernetes"
KUBECTL = CACHE / "conda/kubernetes/bin/kubectl"
GROUPS = {
    "deployments": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
}


class ClusterError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


@contextlib.contextmanager
def locked(path, mode=fcntl.LOCK_EX):
    with path.open("w") as lock:
        fcntl.flock(lock, mode)
        yield lock


def restricted_pod(*command, image=BUSYBOX_IMAGE):
    """The spec of a pod that runs the command once, and meets the `restricted` level."""
    security = {
        "runAsNonRoot": True,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": image, "command": command, "securityContext": security}],
    }


class Cluster:
    """As a context manager: a running cluster with the test images. With a directory, joins one."""

    def __init__(self, directory=None):
        self.directory, self.claim = (Path(directory), None) if directory else claim_directory("clusters")
        self.kubeconfig = self.directory / "kubeconfig"

    def __enter__(self):
        self.kubeconfig.unlink(missing_ok=True)
        self.process = Process([ROOT / "scripts/cluster", self.directory], self.directory / "log")
        try:
            self.process.wait_until(self.kubeconfig.exists, "the cluster to be ready", timeout=8 * PATIENCE)
            self.load_image(BUSYBOX_IMAGE)
            self.load_image(PYTHON_IMAGE)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.stop()
        self.claim.close()

    @functools.cached_property
    def url(self):
        return json.loads(self.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]

    @property
    def address(self):
        return "127.0.0.1", urllib.parse.urlsplit(self.url).port

    @functools.cached_property
    def tls(self):
        return ssl.create_default_context(cafile=self.directory / "ca.pem")

    def send(self, method, path, body=None, timeout=2 * PATIENCE, **query):
        """Returns the connection on which the administrator's request went."""
        connection = http.client.HTTPSConnection(*self.address, context=self.tls, timeout=timeout)
        headers = {
            "Authorization": "Bearer " + (self.directory / "token").read_text().strip(),
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        data = None if body is None else json.dumps(body).encode()
        connection.request(method, f"{path}?{urllib.parse.urlencode(query)}", data, headers)
        return connection

    def request(self, method, path, body=None, **query):
        """Returns the answer, decoded if it is JSON. Raises ClusterError for a status of 400 or more."""
        with contextlib.closing(self.send(method, path, body, **query)) as connection:
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        if response.status >= 400:
            raise ClusterError(response.status, text)
        return json.loads(text) if response.getheader("Content-Type") == "application/json" else text

    def kubectl(self, *arguments, **options):
        command = [KUBECTL, "--kubeconfig", self.kubeconfig, "--cache-dir", self.directory / "kubectl"]
        return subprocess.check_output([*command, *arguments], text=True, **options)

    def on_node(self, *command, **options):
        """Runs a command as root in the node's namespaces, and returns what it prints."""
        return subprocess.check_output(
            [ROOT / "scripts/cluster", self.directory, *command], **options
        ).decode()

    def load_image(self, image):
        """Puts one of scripts/image's images on the node."""
        name = image.removeprefix("toolq-test:")
        with subprocess.Popen([ROOT / "scripts/image", "--save", name], stdout=subprocess.PIPE) as saving:
            self.on_node("ctr", "images", "import", "-", stdin=saving.stdout)

    def allows(self, user, verb, resource, namespace=None):
        """Whether RBAC lets the user do that. The resource is as in "pods/exec" or "jobs.batch"."""
        resource, _, subresource = resource.partition("/")
        resource, _, group = resource.partition(".")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        asked["namespace"] = namespace
        review = {"spec": {"user": user, "groups": ["system:authenticated"], "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.request("POST", path, review)["status"]["allowed"]

    @functools.cached_property
    def shipped(self):
        """The objects in the manifests that a namespace for sandboxes needs."""
        files = [f"--filename={MANIFESTS / name}.yaml" for name in ("namespaces", "rbac", "network-policy")]
        lines = self.kubectl(
            "create", "--dry-run=client", "--validate=false", '-ojsonpath={@}{"\\n"}', *files
        )
        return [json.loads(line) for line in lines.splitlines()]

    def namespace(self, directory):
        return Namespace(self, directory)


@contextlib.contextmanager
def shared_cluster(meeting_place):
    """One cluster for the processes that name the same directory. The one that starts it leaves last."""
    record = meeting_place / "cluster"
    with locked(meeting_place / "cluster.users", fcntl.LOCK_SH) as users, contextlib.ExitStack() as stack:
        with locked(meeting_place / "cluster.start"):
            if not record.exists():
                record.write_text(str(stack.enter_context(Cluster()).directory))
                stack.callback(record.unlink)
                stack.callback(fcntl.flock, users, fcntl.LOCK_EX)
        yield Cluster(record.read_text())


class Namespace:
    """As a context manager: a new namespace for sandboxes, with the shipped Role and NetworkPolicies.

    `kubeconfig` is a file in the directory, for an account that has only that Role.
    """

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.user = f"system:serviceaccount:{self.name}:toolq"
        self.kubeconfig = directory / f"{self.name}.kubeconfig"
        self.firewall = None

    def __enter__(self):
        for shipped in self.cluster.shipped:
            self.create_here(shipped)
        self.token = self.request("POST", "serviceaccounts/toolq/token", {"spec": {}})["status"]["token"]
        self.write_kubeconfig()
        wait_for(lambda: self.get("serviceaccounts/default") and self.get("configmaps/kube-root-ca.crt"))
        wait_for(lambda: self.cluster.allows(self.user, "create", "pods", self.name))
        return self

    def __exit__(self, *_):
        if self.firewall:
            self.firewall.stop()
        self.cluster.request("DELETE", f"/api/v1/namespaces/{self.name}")

    def create_here(self, shipped):
        kind, metadata = shipped["kind"], shipped["metadata"]
        if kind != "Namespace":
            moved = shipped | {"metadata": metadata | {"namespace": self.name}}
            if kind == "RoleBinding":
                moved["subjects"] = [subject | {"namespace": self.name} for subject in shipped["subjects"]]
            self.request("POST", "networkpolicies" if kind == "NetworkPolicy" else f"{kind.lower()}s", moved)
        elif metadata["name"] == "toolq-sandbox":
            renamed = {"metadata": {"name": self.name, "labels": metadata["labels"]}}
            self.cluster.request("POST", "/api/v1/namespaces", renamed)

    def write_kubeconfig(self):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.token}
        config["contexts"][0]["context"]["namespace"] = self.name
        self.kubeconfig.write_text(json.dumps(config))

    def path(self, resource):
        group = GROUPS.get(resource.partition("/")[0], "api/v1")
        return f"/{group}/namespaces/{self.name}/{resource}"

    def request(self, method, resource, body=None, **query):
        """As the administrator. The resource is as in "pods" or "jobs/NAME". A PATCH merges."""
        return self.cluster.request(method, self.path(resource), body, **query)

    def get(self, resource):
        """Returns None if there is no such object."""
        try:
            return self.request("GET", resource)
        except ClusterError as error:
            if error.status != 404:
                raise
            return None

    def list(self, resource, *labels):
        """The objects that have all the labels: "key" or "key=value"."""
        return self.request("GET", resource, labelSelector=",".join(labels))["items"]

    def pods(self, *labels):
        return self.list("pods", *labels)

    def logs(self, pod, container=""):
        return self.request("GET", f"pods/{pod}/log", container=container)

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.request("POST", f"pods/{pod}/eviction", eviction)

    def watch(self, resource, *labels):
        return Watch(self.cluster, self.path(resource), labels)

    def enforce(self, action="REJECT"):
        """Cuts off the pods labelled toolq.network=none from now on, with REJECT or DROP."""
        self.firewall = Firewall(self, action)


class Watch:
    """Yields each version of the objects, from the present ones on, until stop()."""

    def __init__(self, cluster, path, labels):
        self.connection = cluster.send("GET", path, timeout=None, watch=1, labelSelector=",".join(labels))
        self.socket = self.connection.sock
        self.response = self.connection.getresponse()
        assert self.response.status == 200, self.response.read()

    def __iter__(self):
        with contextlib.closing(self.connection), contextlib.suppress(OSError, http.client.HTTPException):
            while (line := self.response.readline()).endswith(b"\n"):
                event = json.loads(line)
                assert event["type"] != "ERROR", event
                yield event["object"]

    def stop(self):
        """May be called from another thread."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # below TLS, which the reader is using


class Firewall:
    """Stands in for a network plugin that enforces the policy. Like some, it acts after a pod has started.

    It goes by the label alone. Its rules can stay, for the node hands out 65,000 addresses before one again.
    """

    def __init__(self, namespace, action):
        self.cluster = namespace.cluster
        self.target = {"REJECT": "REJECT --reject-with tcp-reset -p tcp", "DROP": "DROP"}[action]
        self.blocked = set()
        self.watch = namespace.watch("pods", "toolq.network=none")
        self.thread = threading.Thread(target=self.run, daemon=True)
        self.thread.start()

    def run(self):
        for pod in self.watch:
            address = pod["status"].get("podIP")
            if address and address not in self.blocked:
                self.block(address)

    def block(self, address):
        targets = (self.target, "DROP")
        rules = [f"-A {chain} -s {address} -j {to}" for chain in ("INPUT", "FORWARD") for to in targets]
        table = "\n".join(["*filter", *rules, "COMMIT", ""])
        self.cluster.on_node("iptables-restore", "--noflush", "--wait", input=table.encode())
        self.blocked.add(address)

    def stop(self):
        self.watch.stop()
        self.thread.join()
