"""The `k8s` executor on a real cluster: modes, sessions, what a pod may do and show, and how pods end."""

import json
import time
import uuid

import pytest

from harness import BUSYBOX_IMAGE, Result, python, shell, wait_for
from k8s_jobs import k8s, leftovers, tool_container

SECRET = "s3cret-" + uuid.uuid4().hex


def test_a_clean_pod_is_wiped_confined_and_shows_nothing(namespace, worker, client):
    namespace.enforce()
    w = worker(k8s(namespace, network_mode="none", env={"KEY": SECRET}, labels={"team": "a"}))
    first = client.shell("echo $KEY; touch a /tmp/b /dev/shm/c; setsid sleep 600 & id -u")
    assert first.stdout == f"{SECRET}\n1000\n"
    assert (first.metadata["executor"], first.metadata["mode"]) == ("k8s", "clean")
    name = first.metadata["container_id"]

    look = "ls -A . /tmp /dev/shm | grep '^[abc]$'; grep -l sleep /proc/*/comm; cat /proc/1/comm"
    second = client.shell(f"{look}; ls /run/secrets /var/run/secrets; touch /x || echo read-only")
    assert (second.stdout, second.metadata["container_id"]) == ("toolq-guest\nread-only\n", name)
    assert client.shell("kill -9 -1; kill -9 1; echo alive").stdout == "alive\n"
    assert client.call(python("print(6 * 7)")).stdout == "42\n"
    assert client.shell("sleep 600", timeout_seconds=0.2).kind == "timeout"
    assert client.call(python("x = bytearray(1 << 30); x[::4096] = bytes(1 << 18)")).kind == "oom"

    large = "".join(f"{number}\n" for number in range(500000))
    result = client.shell("cp in out", files={"in": large}, outputs=["out"])
    assert (result["result"]["files"]["out"], result.metadata["container_id"]) == (large, name)

    pod = namespace.get(f"pods/{name}")
    assert pod["metadata"]["labels"].items() >= {"team": "a", "toolq.worker": w.name}.items()
    assert pod["metadata"]["annotations"]["toolq.rule"] == "*"
    assert tool_container(pod)["resources"] == {
        "limits": {"cpu": "500m", "memory": "536870912"},
        "requests": {"cpu": "100m", "memory": "128Mi"},
    }
    assert SECRET not in json.dumps(leftovers(namespace)) + w.log
    assert namespace.logs(name, "tool") + namespace.logs(name, "link") == ""
    assert w.stop() == 0
    wait_for(lambda: not leftovers(namespace))


LEAVE_TIME_WAIT = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
caller = socket.create_connection(("127.0.0.1", 8000))
server.accept()[0].close()
caller.recv(1)
"""


def test_what_a_wipe_cannot_undo_retires_the_pod(namespace, worker, client):
    worker(k8s(namespace))
    results = [
        client.call(python(LEAVE_TIME_WAIT)),
        client.shell("echo note > /dev/termination-log"),
        client.call(python("import socket; socket.socket().bind(('127.0.0.1', 8000))")),
    ]
    assert [result.stdout for result in results] == ["", "", ""]
    assert len({result.metadata["container_id"] for result in results}) == 3


def test_warm_calls_share_a_pod_and_ephemeral_ones_do_not(namespace, worker, client):
    config = k8s(namespace, image=BUSYBOX_IMAGE, mode="warm")
    rule = config["policy"]["rules"]["*"]
    config["policy"]["executors"] = {"once": rule | {"options": rule["options"] | {"mode": "ephemeral"}}}
    rule["allow_executors"] = ["once"]
    worker(config)
    waiting = client.send_shell("until [ -e /tmp/go ]; do sleep 0.02; done; echo went")
    single = client.send_many([shell("ls /tmp; touch /tmp/mine", executor="once")] * 2)
    assert client.shell("touch /tmp/go")["success"]
    assert client.result(waiting).stdout == "went\n"
    results = client.results(single)
    assert [result.stdout for result in results] == ["", ""]
    names = {result.metadata["container_id"] for result in results}
    assert len(names) == 2
    wait_for(lambda: not any(namespace.get(f"pods/{name}") for name in names))


def test_a_session_has_the_images_files_in_a_workspace_of_its_own(namespace, worker, client):
    worker(k8s(namespace, workdir="/usr/share/base-files"))

    def call(tool, **arguments):
        result = client.call({"tool": tool, "session_id": "s", "arguments": arguments})
        assert result["success"], result
        return result["result"]

    assert call("shell", command="stat -c %u . profile; echo one > note")["stdout"] == "1000\n1000\n"
    call("edit_file", path="note", old_string="one", new_string="two")
    assert call("read_file", path="note")["content"] == "two\n"
    call("python", code="x = 41", persist=True)
    assert call("python", code="print(x + 1)", persist=True)["stdout"] == "42\n"
    process = call("shell", command="echo up; sleep 600", background=True)["process_id"]
    assert call("process_output", process_id=process, wait_seconds=30)["stdout"] == "up\n"

    namespace.evict(client.shell("true", session_id="s").metadata["container_id"])
    lost = wait_for(lambda: (result := client.shell("true", session_id="s")).kind and result)
    assert lost.kind == "session_lost"
    assert "evicted" in lost["error"]


def test_ai_parrots_options_reach_the_pod(namespace, worker, client):
    namespace.request("POST", "serviceaccounts", {"metadata": {"name": "tools"}})
    options = {
        "image": BUSYBOX_IMAGE,
        "resources": {"limits": {"cpu": "1", "memory": "64Mi", "ephemeral-storage": "1Gi"}},
        "image_pull_secrets": ["registry"],
        "service_account": "tools",
        "service_account_token": True,
        "ttl_seconds_after_finished": 60,
        "tmpfs": ["/a$(b)$$:size=1m"],
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
    }
    worker(k8s(namespace, **options))
    script = "cat /var/run/secrets/kubernetes.io/serviceaccount/namespace; touch '/a$(b)$$/x'"
    result = client.shell(script)
    assert result.stdout == namespace.name
    again = client.shell("ls '/a$(b)$$'")
    assert (again.stdout, again.metadata["container_id"]) == ("", result.metadata["container_id"])
    pod = namespace.get(f"pods/{result.metadata['container_id']}")
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert pod["spec"]["serviceAccountName"] == "tools"
    assert options["tolerations"][0] in pod["spec"]["tolerations"]
    limits = {"cpu": "1", "memory": "67108864", "ephemeral-storage": "1Gi"}
    assert tool_container(pod)["resources"]["limits"] == limits


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"image": "127.0.0.1:1/absent:1"}, "image", "ImagePull"),
        ({"image": "absent:1", "pull_policy": "never", "workdir": "/w"}, "image", "ErrImageNeverPull"),
        (
            {"resources": {"requests": {"cpu": "9000"}}, "schedule_timeout_seconds": 0},
            "no_capacity",
            "Insufficient cpu",
        ),
        ({"service_account": "absent"}, "sandbox", 'serviceaccount "absent" not found'),
        ({"labels": {"a": "not a value"}}, "sandbox", "metadata.labels: Invalid value"),
    ],
    ids=["unpullable", "absent", "unschedulable", "account", "label"],
)
def test_a_pod_that_cannot_start_says_why(namespace, worker, client, options, kind, words):
    worker(k8s(namespace, **options))
    result = client.shell("true")
    assert (result.kind, result.metadata["retryable"]) == (kind, True)
    assert words in result["error"]
    wait_for(lambda: not leftovers(namespace))


def running_call(namespace, client):
    """Returns the job and its pod's name. The call ends at once if it is run again, in another pod."""
    name = client.shell("touch /tmp/first").metadata["container_id"]
    job = client.send_shell("[ -e /tmp/first ] || exit 0; touch /tmp/running; sleep 600")
    wait_for(lambda: client.shell("test -e /tmp/running")["success"])
    return job, name


@pytest.mark.parametrize("attempts", [1, 2])
def test_an_eviction_costs_an_attempt(namespace, worker, client, attempts):
    worker(k8s(namespace, attempts, image=BUSYBOX_IMAGE, mode="warm"))
    job, name = running_call(namespace, client)
    namespace.evict(name)
    result = client.result(job)
    assert result.metadata["attempt"] == attempts
    assert result.kind == (None if attempts == 2 else "worker_lost")
    assert attempts == 2 or "evicted" in result["error"]


def test_a_container_killed_whole_for_memory_is_oom_and_not_retried(namespace, worker, client):
    """On cgroup v2 every OOM is like this. Empty files do it on v1 too, for no process's end frees them."""
    w = worker(k8s(namespace, 3, mem_limit="24m", nano_cpus=0, image=BUSYBOX_IMAGE))
    fill = "echo 0 > /proc/self/oom_score_adj; n=0; while true; do : > $n; n=$((n + 1)); done"
    result = client.shell(f"echo {SECRET} > /dev/termination-log; {fill}")
    assert (result.kind, result.metadata["attempt"]) == ("oom", 1)
    assert SECRET not in w.log
    assert client.shell("echo hi").stdout == "hi\n"


def test_a_lease_keeps_a_live_workers_pods_and_takes_a_dead_ones(namespace, worker, client):
    config = k8s(namespace, image=BUSYBOX_IMAGE, pod_lease_seconds=12)
    options = config["policy"]["rules"]["*"]["options"]
    nowhere = options | {"node_selector": {"no": "node"}, "schedule_timeout_seconds": 600}
    config["policy"]["rules"]["ping"] = {"name": "k8s", "options": nowhere}
    w = worker(config)
    began = time.monotonic()
    client.send({"tool": "ping"})
    name = client.shell("true").metadata["container_id"]
    wait_for(lambda: namespace.list("jobs")[0]["spec"]["activeDeadlineSeconds"] > 17)  # after two renewals
    assert client.shell("true").metadata["container_id"] == name
    assert len(namespace.pods()) == 2
    w.kill()
    [job] = namespace.list("jobs")
    assert job["spec"]["activeDeadlineSeconds"] <= time.monotonic() - began + 13

    # Brings the deadline forward, instead of waiting for it.
    namespace.request("PATCH", f"jobs/{job['metadata']['name']}", {"spec": {"activeDeadlineSeconds": 1}})
    wait_for(lambda: not leftovers(namespace), timeout=120)


def test_work_goes_on_when_the_lease_is_deleted(namespace, worker, client):
    worker(k8s(namespace, 3, image=BUSYBOX_IMAGE))
    name = client.shell("true").metadata["container_id"]
    job = namespace.list("jobs")[0]["metadata"]["name"]
    namespace.request("DELETE", f"jobs/{job}", propagationPolicy="Background")
    wait_for(lambda: not namespace.get(f"pods/{name}"))
    assert client.shell("echo hi").stdout == "hi\n"


@pytest.mark.parametrize("resource", ["pods", "count/jobs.batch"])
def test_a_quota_that_is_used_up_is_no_capacity(namespace, toolq, resource):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {resource: "0"}}}
    namespace.request("POST", "resourcequotas", quota)
    wait_for(lambda: namespace.get("resourcequotas/none")["status"].get("used"))

    def refusal():
        done = toolq("run", "--json", "--", "true", config=k8s(namespace, image=BUSYBOX_IMAGE))
        return "exceeded quota" in done.stdout and Result(done.stdout)

    assert wait_for(refusal).kind == "no_capacity"
    wait_for(lambda: not leftovers(namespace))


def test_a_rule_whose_pods_are_refused_holds_up_no_other(namespace, worker, client):
    config = k8s(namespace, image=BUSYBOX_IMAGE)
    options = config["policy"]["rules"]["*"]["options"] | {"node_selector": {"a": "not a value"}}
    config["policy"]["rules"]["ping"] = {"name": "k8s", "options": options}
    jobs = client.send_many([{"tool": "ping"}, shell("echo hi")])
    w = worker(config)
    refused, served = client.results(jobs)
    assert "nodeSelector: Invalid value" in refused["error"]
    assert served.stdout == "hi\n"
    assert "rule `*`" not in w.log


@pytest.fixture
def between(cluster, namespace, proxy):
    """A proxy on the way to the API."""
    made = proxy(cluster)
    text = namespace.kubeconfig.read_text()
    namespace.kubeconfig.write_text(text.replace(cluster.url, f"https://127.0.0.1:{made.port}"))
    return made


def test_work_waits_for_a_channel_or_the_api_and_uses_no_attempt(cluster, namespace, between, worker, client):
    w = worker(k8s(namespace, 1, image=BUSYBOX_IMAGE, mode="warm", pod_lease_seconds=3600))
    assert client.shell("true")["success"]
    between.links[-1].reset()  # the exec's
    w.wait_log("has stopped, and takes no more calls")
    result = client.shell("true")
    assert result["success"]

    between.target = ("127.0.0.1", 1)
    between.reset()
    w.wait_log("the Kubernetes API at .* is unavailable")
    job = client.send_shell("echo hi")
    between.target = cluster.address
    assert (client.result(job).stdout, client.result(job).metadata["attempt"]) == ("hi\n", 1)
    wait_for(lambda: not namespace.get(f"pods/{result.metadata['container_id']}"))
