"""What the other tests take for granted about the private cluster."""

import pytest

from harness import PYTHON_IMAGE, restricted_pod, wait_for

pytestmark = pytest.mark.plain

ASK_THE_API_SERVER = """
import os, socket, ssl, time, urllib.request
secrets = "/var/run/secrets/kubernetes.io/serviceaccount/"
host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
login = {"Authorization": "Bearer " + open(secrets + "token").read()}
request = urllib.request.Request(f"https://{host}:{port}/api", headers=login)
tls = ssl.create_default_context(cafile=secrets + "ca.crt")
print(urllib.request.urlopen(request, context=tls).status, flush=True)
while socket.socket().connect_ex((host, int(port))) == 0:
    time.sleep(0.1)
"""


def test_a_pod_reaches_the_api_server_until_it_is_cut_off(namespace):
    def phase():
        return namespace.get("pods/probe")["status"]["phase"]

    metadata = {"name": "probe", "labels": {"toolq.network": "none"}}
    spec = restricted_pod("python", "-c", ASK_THE_API_SERVER, image=PYTHON_IMAGE)
    namespace.request("POST", "pods", {"metadata": metadata, "spec": spec})
    wait_for(lambda: phase() != "Pending", timeout=120)
    assert wait_for(lambda: namespace.logs("probe")) == "200\n"
    assert phase() == "Running"

    namespace.enforce()
    wait_for(lambda: phase() == "Succeeded")
    namespace.evict("probe")
    wait_for(lambda: not namespace.pods())


def test_a_watch_starts_on_a_resource_that_is_older_than_the_last_write(namespace):
    namespace.request("POST", "configmaps", {"metadata": {"name": "later"}})
    assert next(iter(namespace.watch("roles")))["metadata"]["name"] == "toolq"
