"""What ai-parrot's Redis client is given: repeated replies, and requests that expire when it gives up."""

import json
import signal
import time

import pytest

from harness import shell, wait_for
from jobs import PING, local

STOCK = {"envelope_version": 1, "tool_import_path": "tools:Echo", "timeout_seconds": 300}

# Answers with the size that the envelope asks for, once the file that it names is there.
TOOL = """
import json, os, sys, time
arguments = json.load(sys.stdin).get("arguments", {})
while not os.path.exists(arguments.get("gate", "/")):
    time.sleep(0.02)
print("__PARROT_TOOL_RESULT_BEGIN__")
print(json.dumps({"status": "success", "result": "x" * arguments.get("size", 1)}))
print("__PARROT_TOOL_RESULT_END__")
"""


def config(**settings):
    rule = {"name": "local", "imports": ["*"], "options": {"worker_command": ["python3", "-c", TOOL]}}
    return local(**settings) | {"policy": {"rules": {"*": rule}}}


def entries(client, job_id):
    everything = client.db.xrange(client.reply_stream)
    return [fields for _, fields in everything if fields[b"job_id"].decode() == job_id]


def repeats(client, job_id):
    return [int(fields.get(b"repeat", 0)) for fields in entries(client, job_id)]


def sent_ago(client, seconds, envelope, job_id):
    fields = {"job_id": job_id, "envelope": json.dumps(envelope)}
    client.db.xadd(client.request_stream, fields, id=f"{int((time.time() - seconds) * 1000)}-0")
    return job_id


def test_only_the_stock_clients_replies_are_repeated_and_only_a_few_times(worker, client):
    running = worker(config())
    old = sent_ago(client, 60, STOCK, "old")
    others = [
        client.send(PING | {"envelope_version": 1}),
        client.send(STOCK | {"envelope_version": None}),
        client.send(STOCK, reply_to=client.reply_stream),
    ]
    # These two stay new however slow the machine is.
    large = sent_ago(client, -3600, STOCK | {"arguments": {"size": 100_000}}, "large")
    small = sent_ago(client, -3601, STOCK, "small")
    assert all(result["success"] for result in client.results([old, *others, large, small]))
    wait_for(lambda: len(repeats(client, small)) == 7 and len(repeats(client, large)) == 4)
    assert running.stop() == 0
    assert repeats(client, small) == list(range(7))
    assert repeats(client, large) == repeats(client, old) == list(range(4))
    assert [repeats(client, job) for job in others] == [[0]] * 3
    assert len({fields[b"result"] for fields in entries(client, small)}) == 1
    assert not client.pending()


def test_a_worker_that_stops_still_repeats(worker, client, tmp_path):
    running = worker(config())
    job = client.send(STOCK | {"arguments": {"gate": str(tmp_path / "gate")}})
    assert client.call(STOCK)["success"]  # so the first has started
    running.signal(signal.SIGTERM)
    running.wait_log("draining")
    (tmp_path / "gate").touch()
    assert running.wait_exit() == 0
    assert len(repeats(client, job)) > 1


def test_pending_is_repeated_but_never_after_the_result(worker, client, receiver, tmp_path):
    running = worker(config(webhooks=receiver.settings()))
    gated = {"arguments": {"gate": str(tmp_path / "gate")}, "webhook_callback_url": receiver.url}
    job = client.send(STOCK | gated)
    wait_for(lambda: len(entries(client, job)) > 2)
    (tmp_path / "gate").touch()
    receiver.accepted(job)
    assert running.stop() == 0
    said = [
        (json.loads(fields[b"result"])["status"], b"pending" in fields) for fields in entries(client, job)
    ]
    assert said == sorted(said)
    assert set(said) == {("pending", True), ("success", False)}


def test_a_request_expires_when_the_stock_client_gives_up(worker, client, receiver):
    late = sent_ago(client, 404, STOCK, "late")
    by_default = sent_ago(client, 403, STOCK | {"timeout_seconds": None}, "default")
    patient = sent_ago(client, 402, STOCK | {"timeout_seconds": 900}, "patient")
    hooked = sent_ago(client, 401, STOCK | {"webhook_callback_url": receiver.url}, "hooked")
    ours = sent_ago(client, 400, shell("true", timeout_seconds=60), "ours")
    worker(config(webhooks=receiver.settings()))
    for result in client.results([late, by_default]):
        assert (result.kind, result.metadata["attempt"]) == ("expired", 0)
        assert "timeout_seconds" in result["error"]
    assert client.result(patient)["success"] and client.result(ours)["success"]
    assert receiver.accepted(hooked).result["success"]


@pytest.mark.plain
def test_kafka_has_no_stock_client(kafka, worker, client):
    job = client.send(STOCK | {"tool_import_path": "json:dumps", "timeout_seconds": 0.001})
    worker(config())
    assert client.result(job).metadata["attempt"] == 1
