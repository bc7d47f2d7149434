"""docker/kubernetes, on a real API server."""

import json
import os
import re

import pytest

from harness import MANIFESTS, ClusterError, restricted_pod, wait_for

pytestmark = pytest.mark.plain

WORKER = "system:serviceaccount:toolq:toolq"
VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
RIGHTS = {
    "pods": {"create", "delete", "watch"},
    "pods/exec": {"create", "get"},
    "configmaps": {"create"},
    "jobs.batch": {"create", "patch", "delete"},
    "networkpolicies.networking.k8s.io": {"list", "watch"},
}
OFF_LIMITS = ("secrets", "pods/log", "serviceaccounts/token", "rolebindings.rbac.authorization.k8s.io")


@pytest.fixture(scope="module")
def applied(cluster, tmp_path_factory):
    """The objects by kind and name. They have no replicas, for there is no registry to pull from."""
    overlay = tmp_path_factory.mktemp("overlay")
    replicas = [{"name": name, "count": 0} for name in ("toolq", "redis")]
    kustomization = {"resources": [os.path.relpath(MANIFESTS, overlay)], "replicas": replicas}
    (overlay / "kustomization.yaml").write_text(json.dumps(kustomization))
    # Applying on the server's side lets several test processes do so at once.
    done = cluster.kubectl("apply", "--server-side", "--warnings-as-errors", "-ojson", "-k", overlay)
    wait_for(lambda: cluster.allows(WORKER, "create", "pods", "toolq-sandbox"))
    for name in ("toolq", "toolq-sandbox"):
        path = f"/api/v1/namespaces/{name}/serviceaccounts"
        wait_for(lambda p=path: cluster.request("GET", p, fieldSelector="metadata.name=default")["items"])
    return {(item["kind"], item["metadata"]["name"]): item for item in json.loads(done)["items"]}


def admit(cluster, namespace, spec):
    pod = {"metadata": {"name": "trial"}, "spec": spec}
    return cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod, dryRun="All")


def test_a_worker_has_its_rights_among_the_sandboxes_and_no_others(cluster, applied):
    def rights(namespace):
        found = {
            resource: {verb for verb in VERBS if cluster.allows(WORKER, verb, resource, namespace)}
            for resource in (*RIGHTS, *OFF_LIMITS)
        }
        return {resource: verbs for resource, verbs in found.items() if verbs}

    assert rights("toolq-sandbox") == RIGHTS
    assert rights("toolq") == {}
    assert rights(None) == {}
    assert not cluster.allows(
        "system:serviceaccount:toolq-sandbox:default", "create", "pods", "toolq-sandbox"
    )


@pytest.mark.parametrize("name", ["toolq", "toolq-sandbox"])
def test_the_namespaces_admit_only_restricted_pods(cluster, applied, name):
    spec = restricted_pod("true")
    admit(cluster, name, spec)
    del spec["containers"][0]["securityContext"]["capabilities"]
    with pytest.raises(ClusterError, match="violates PodSecurity"):
        admit(cluster, name, spec)


def test_the_deployment_fits_its_configuration(cluster, applied, toolq):
    spec = admit(cluster, "toolq", applied["Deployment", "toolq"]["spec"]["template"]["spec"])["spec"]
    text = applied["ConfigMap", spec["volumes"][0]["configMap"]["name"]]["data"]["toolq.json"]
    config = json.loads(text)
    assert spec["terminationGracePeriodSeconds"] > config["drain_seconds"]
    assert config["http"]["listen"] == f"0.0.0.0:{spec['containers'][0]['ports'][0]['containerPort']}"
    assert config["policy"]["rules"]["builtin"]["options"]["namespace"] == "toolq-sandbox"

    secret = re.findall(r"--from-literal=(\w+)=", (MANIFESTS / "README.md").read_text())
    checked = toolq("check", config=text, env=dict.fromkeys(secret, "0123456789abcdef" * 2))
    assert checked.returncode == 0, checked.stderr
