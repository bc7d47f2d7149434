"""All that toolq does with Redis, on each kind of server, over TLS, as the ACL user in the docs."""

import json
import re

import pytest

from harness import ROOT, RedisServer, free_port, from_conda, make_certificates, shell, wait_for
from harness.conda import HAS_CONDA
from jobs import PING, GatedJob, local
from redis_jobs import REQUESTS, runs_begun
from toolq import Client

FROM_CONDA = ("redis", "valkey") if HAS_CONDA else ()


@pytest.fixture(params=["packaged", *(pytest.param(name, marks=pytest.mark.plain) for name in FROM_CONDA)])
def broker(request, tmp_path):
    """Its `url` is the ACL user's, and its `db` may do anything."""
    files, port = make_certificates(tmp_path / "certificates"), free_port()
    arguments = ["--tls-port", port, "--tls-ca-cert-file", files / "ca.pem"]
    arguments += ["--tls-cert-file", files / "cert.pem", "--tls-key-file", files / "key.pem"]
    program = "redis-server" if request.param == "packaged" else from_conda(request.param)
    with RedisServer(tmp_path / "server", *arguments, program=program) as server:
        server.db.execute_command(
            *re.search(r"ACL SETUSER .*", (ROOT / "docs/redis.md").read_text())[0].split()
        )
        query = f"ssl_ca_certs={files}/ca.pem&ssl_certfile={files}/cert.pem&ssl_keyfile={files}/key.pem"
        server.url = f"rediss://toolq:PASSWORD@127.0.0.1:{port}/0?{query}"
        yield server


def test_queue_store_and_callers(worker, broker, client, toolq, receiver, tmp_path):
    config = local(drain_seconds=0, webhooks=receiver.settings())
    victim = worker(config, queue={"lease_seconds": 1})
    job = GatedJob(client, tmp_path)
    job.wait_run()
    wait_for(lambda: runs_begun(client) == [1])
    victim.kill()
    heir = worker(config, queue={"lease_seconds": 1})
    job.wait_run(2)
    job.finish()
    assert client.result(job.id).metadata["worker"] == heir.name
    assert heir.stop() == 0

    names = {"requests": "toolq:second", "replies": "toolq:second:replies"}
    workers, second = [worker(config), worker(config, queue=names)], broker.client(**names)
    assert client.shell("echo kept > note", session_id="s")["success"]
    assert second.shell("cat note", session_id="s").stdout == "kept\n"
    assert len({each.shell("echo $$", idempotency_key="k").stdout for each in (client, second)}) == 1
    receiver.accepted(client.send(PING | {"webhook_callback_url": f"{receiver.url}/hook"}))

    caller = {"queues": [broker.queue()]}
    doomed = GatedJob(client, tmp_path, "doomed")
    doomed.wait_run()
    assert toolq("cancel", doomed.id, config=caller).returncode == 0
    assert client.result(doomed.id).kind == "cancelled"
    submitted = toolq("submit", "-", config=caller, stdin=json.dumps(shell("echo hi")))
    assert json.loads(submitted.stdout)["result"]["stdout"] == "hi\n"
    wait_for(lambda: broker.db.xlen(REQUESTS) == 0)
    assert not broker.db.acl_log()

    broker.db.execute_command("ACL", "SETUSER", "toolq", "+eval")
    with Client(broker.url) as python:
        assert python.run("shell", command="echo hi").stdout == "hi\n"
    assert [each.stop() for each in workers] == [0, 0]
    # redis-py introduces itself, and does not mind a refusal.
    assert {entry["object"] for entry in broker.db.acl_log()} <= {"client|setinfo"}
