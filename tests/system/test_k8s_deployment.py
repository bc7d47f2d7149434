"""The shipped Deployment and Redis, for real. The worker logs in as its pod's service account."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BINARY, MANIFESTS, Result, shell, wait_for
from harness.images import archive
from k8s_jobs import leftovers

pytestmark = pytest.mark.plain


@pytest.fixture
def image(cluster):
    """Only toolq, Redis and their libraries, with no shell. It loads far sooner than the real one."""
    programs = {"/usr/bin/toolq": BINARY, "/usr/bin/redis-server": shutil.which("redis-server")}
    libraries = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs.values()], text=True))
    sources = programs | {path: path for path in libraries}
    layer = archive({name.lstrip("/"): Path(path).read_bytes() for name, path in sources.items()})
    name = "toolq-test:bare"
    config = {
        "os": "linux",
        "architecture": cluster.request("GET", "/api/v1/nodes")["items"][0]["status"]["nodeInfo"][
            "architecture"
        ],
        "config": {"Entrypoint": ["toolq"], "Env": ["PATH=/usr/bin"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    cluster.on_node("ctr", "images", "import", "-", input=archive(files | {"layer.tar": layer}))
    return name


def shipped(cluster, name, image):
    """Returns the file's last object, with that image, and its pods' spec."""
    options = ("--dry-run=client", "--validate=false", '-ojsonpath={@}{"\\n"}')
    found = json.loads(cluster.kubectl("create", *options, "-f", MANIFESTS / name).splitlines()[-1])
    del found["metadata"]["namespace"]
    spec = found["spec"]["template"]["spec"]
    spec["containers"][0]["image"] = image
    return found, spec


def test_a_worker_in_the_cluster_serves_a_call_and_leaves_nothing(cluster, namespace, image):
    namespace.enforce()
    config = json.loads((MANIFESTS / "toolq.json").read_text())
    config["policy"]["rules"]["builtin"]["options"] = {"image": image, "spares": 0}
    named = {"metadata": {"name": "toolq"}}
    namespace.request("POST", "configmaps", named | {"data": {"toolq.json": json.dumps(config)}})
    secrets = {"REDIS_PASSWORD": "0123abcd", "METRICS_TOKEN": "0123456789abcdef" * 2}
    namespace.request("POST", "secrets", named | {"stringData": secrets})

    # This cluster has no StatefulSets, StorageClass or DNS.
    _, spec = shipped(cluster, "redis.yaml", image)
    spec["volumes"] = [{"name": "data", "emptyDir": {}}]
    namespace.request("POST", "pods", {"metadata": {"name": "redis"}, "spec": spec})
    address = wait_for(lambda: namespace.get("pods/redis")["status"].get("podIP"))
    deployment, spec = shipped(cluster, "worker.yaml", image)
    spec["hostAliases"] = [{"ip": address, "hostnames": ["redis.toolq.svc"]}]
    spec["containers"][0]["readinessProbe"]["periodSeconds"] = 1
    namespace.request("POST", "deployments", deployment)
    wait_for(lambda: namespace.get("deployments/toolq")["status"].get("readyReplicas"), timeout=120)

    submit = ("toolq", "submit", "-c", "/etc/toolq/toolq.json", "-")
    there = ("--namespace", namespace.name, "exec", "-i", "deployment/toolq", "--")
    call = json.dumps(shell(["redis-server", "--version"]))
    result = Result(cluster.kubectl(*there, *submit, input=call, timeout=120))
    assert result.stdout.startswith("Redis server")
    assert result.metadata["executor"] == "k8s"
    assert leftovers(namespace)
    namespace.request("DELETE", "deployments/toolq", propagationPolicy="Background")
    wait_for(lambda: not leftovers(namespace))
