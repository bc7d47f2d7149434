"""Redis behind Sentinel, with TLS and separate passwords."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sentinel, wait_for
from harness.process import PATIENCE
from harness.sentinel import PASSWORD, SENTINEL_PASSWORD
from jobs import GatedJob, local, until
from redis_jobs import REPLIES, runs_begun
from toolq import Client, Refused


@pytest.fixture
def broker(tmp_path):
    with Sentinel(tmp_path / "servers") as servers:
        yield servers


def has_been_left(node):
    """Whether workers and callers have stopped reading from it."""
    if not node.process.running:
        return True
    return not [c for c in node.db.client_list() if c["cmd"].startswith(("xread", "evalsha"))]


@pytest.mark.parametrize("fail", [Sentinel.kill_master, Sentinel.demote_master])
def test_jobs_sessions_and_callers_outlast_a_failover(worker, broker, toolq, tmp_path, fail):
    w = worker(local(drain_seconds=0), queue={"lease_seconds": 120})
    forward = {"transport": "redis", "redis_url": broker.url, "request_stream": "toolq:requests"}
    forwarder = worker(
        {"policy": {"rules": {"*": {"name": "qworker", "options": forward}}}},
        queue={"requests": "near", "replies": "near:replies"},
    )
    client = broker.client()
    assert client.shell("echo kept > note", session_id="s")["success"]
    running, doomed = GatedJob(client, tmp_path, "running"), GatedJob(client, tmp_path, "doomed")
    running.wait_run()
    doomed.wait_run()
    wait_for(lambda: runs_begun(client) == [1, 1])

    with ThreadPoolExecutor() as threads, Client(broker.url) as caller:
        gate = tmp_path / "gate"
        call = threads.submit(caller.run, "shell", command=f"{until(gate)}; echo before")
        wait_for(lambda: runs_begun(client) == [1, 1, 1])
        broker.replicate()
        fail(broker)

        client = broker.client()
        assert client.shell("echo after").stdout == "after\n"
        wait_for(lambda: has_been_left(broker.replica))
        gate.touch()
        assert call.result(PATIENCE).stdout == "before\n"
        assert caller.run("shell", command="echo after").stdout == "after\n"

    running.finish()
    assert client.result(running.id).stdout == "running\n"
    assert len(running.runs) == 1
    assert toolq("cancel", doomed.id, config={"store_url": broker.url}).returncode == 0
    assert client.result(doomed.id).kind == "cancelled"
    assert client.shell("cat note", session_id="s").stdout == "kept\n"
    assert broker.client(requests="near", replies="near:replies").shell("echo far").stdout == "far\n"
    assert broker.master.db.xlen(REPLIES) == 5
    assert (forwarder.stop(), w.stop()) == (0, 0)
    assert PASSWORD not in w.log
    assert SENTINEL_PASSWORD not in w.log


def test_a_wrong_url_is_refused_with_its_cause(worker, broker):
    _, rest = broker.url.split(",")
    url = f"rediss+sentinel://:{PASSWORD}@{rest}"
    query = url.partition("&sentinel_password")[0].partition("?")[2]
    wrong = {
        url.replace("/main/", "/other/"): "watches no master of the name",
        url.replace(SENTINEL_PASSWORD, "guess"): "the one on 127.0.0.1 .*cannot log in",
        url.partition("&sentinel_password")[0]: "as `sentinel_password`",
        url.replace(PASSWORD, "guess"): "cannot log in",
        url.replace(f":{broker.watcher.port}", f":{broker.master.port}").replace(
            SENTINEL_PASSWORD, PASSWORD
        ): ("not a sentinel"),
        f"rediss://:{SENTINEL_PASSWORD}@127.0.0.1:{broker.watcher.port}?{query}": "this is a sentinel",
    }
    for each, cause in wrong.items():
        w = worker(local(), queue={"url": each}, wait=False)
        assert w.wait_exit() != 0
        w.wait_log(cause)

    with (
        Client(url.replace("/main/", "/other/")) as caller,
        pytest.raises(Refused, match="watches no master"),
    ):
        caller.run("shell", command="true")
