"""A pod that is to have no network never runs a call with one."""

import pytest

from harness import BUSYBOX_IMAGE, python, wait_for
from k8s_jobs import k8s

REACH_OUT = """
import os, socket
with socket.socket() as out:
    out.settimeout(10)
    print(out.connect_ex((os.environ["KUBERNETES_SERVICE_HOST"], 443)) == 0)
server = socket.create_server(("localhost", 0))
socket.create_connection(server.getsockname())
"""


def allow(namespace, selector, direction="egress"):
    spec = {"podSelector": selector, "policyTypes": [direction.title()], direction: [{}]}
    namespace.request("POST", "networkpolicies", {"metadata": {"generateName": "open-"}, "spec": spec})


def offline(namespace, **options):
    return k8s(namespace, 1, **{"network_mode": "none", "image": BUSYBOX_IMAGE} | options)


@pytest.mark.parametrize(("network", "reaches"), [("none", False), ("bridge", True)])
def test_only_a_rule_with_a_network_reaches_out(namespace, worker, client, network, reaches):
    namespace.enforce()
    worker(k8s(namespace, network_mode=network))
    assert client.call(python(REACH_OUT)).stdout == f"{reaches}\n"


def test_a_cluster_that_enforces_nothing_gets_no_call(namespace, worker, client):
    w = worker(offline(namespace))
    job = client.send_shell("true")
    w.wait_log("should have no network, but it can reach .* a network plugin that enforces NetworkPolicy")
    namespace.enforce("DROP")
    assert client.result(job).metadata["attempt"] == 1
    assert client.result(job)["success"]


def test_without_a_policy_no_pod_is_made(namespace, worker, client):
    namespace.request("DELETE", "networkpolicies")
    worker(offline(namespace))
    result = client.shell("true")
    assert result.kind == "sandbox"
    assert "no NetworkPolicy denies it egress" in result["error"]
    assert not [event for event in namespace.list("events") if event["involvedObject"]["kind"] == "Pod"]


def expression(operator, *values):
    return {"matchExpressions": [{"key": "team", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "direction"),
    [
        ({}, "ingress"),
        ({"matchLabels": {"team": "a"}}, "egress"),
        (expression("In", "b", "a"), "egress"),
        (expression("NotIn", "b"), "egress"),
        (expression("Exists"), "egress"),
    ],
)
def test_a_policy_that_allows_anything_is_named(namespace, toolq, selector, direction):
    allow(namespace, selector, direction)
    done = toolq("run", "--", "true", config=offline(namespace, labels={"team": "a"}))
    assert done.returncode == 1
    assert 'the NetworkPolicy "open-' in done.stderr
    assert f"allows it {direction}" in done.stderr


def test_a_pod_goes_when_a_policy_comes_to_open_it(namespace, worker, client):
    for other in ({"matchLabels": {"team": "b"}}, expression("NotIn", "a"), expression("DoesNotExist")):
        allow(namespace, other)
    namespace.enforce()
    worker(offline(namespace, labels={"team": "a"}))
    result = client.shell("true")
    assert result["success"]
    namespace.request(
        "PATCH", f"pods/{result.metadata['container_id']}", {"metadata": {"labels": {"team": "b"}}}
    )
    wait_for(lambda: not namespace.pods())

    assert client.shell("true")["success"]
    allow(namespace, {})
    wait_for(lambda: not namespace.pods())
    assert "allows it egress" in client.shell("true")["error"]
