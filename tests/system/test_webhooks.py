"""Webhooks: `pending`, signed POSTs, retries, and what survives a worker."""

import json
import ssl
import subprocess

import pytest

from harness import Receiver, shell, wait_for
from jobs import PING, GatedJob, local, until
from kafka_jobs import SEAT

KNOWN_SECRET = "whsec_" + "QUJD" * 8


def hooked(receiver, envelope=PING, path="/hook"):
    return envelope | {"webhook_callback_url": receiver.url + path}


def final(client, job_id):
    def finals():
        return [result for result in client.replies(job_id) if result["status"] != "pending"]

    return wait_for(finals, what=f"the final result of {job_id}")[0]


def statuses(client, job_id):
    return [result["status"] for result in client.replies(job_id)]


def soon_replaced(broker):
    return SEAT if broker.url.startswith("kafka") else {"lease_seconds": 1}


@pytest.mark.every_broker
def test_pending_comes_first_and_the_result_is_posted_until_it_is_taken(worker, client, receiver, tmp_path):
    running = worker(local(webhooks=receiver.settings()))
    gate = tmp_path / "gate"
    envelope = shell(f"{until(gate)}; echo é")
    job = client.send(hooked(receiver, envelope, "/hook?token=hunter2"))
    pending = client.result(job)
    assert (pending["status"], pending["success"], pending["result"]) == ("pending", True, None)
    assert pending.metadata["job_id"] == job

    receiver.status = 500
    gate.touch()
    assert final(client, job).stdout == "é\n"
    receiver.wait_tries(job)
    receiver.status = 307
    wait_for(lambda: receiver.tries(job)[-1].status == 307)
    receiver.status = 200
    post = receiver.accepted(job)
    assert post.result.raw == final(client, job).raw
    assert post.headers["Content-Type"] == "application/json"
    assert {(p.path, p.headers["webhook-id"]) for p in receiver.posts} == {
        ("/hook?token=hunter2", post.headers["webhook-id"])
    }

    quick = client.send_many([hooked(receiver)] * 50)
    assert len({receiver.accepted(each).headers["webhook-id"] for each in quick}) == 50
    assert running.stop() == 0
    assert all(statuses(client, each) == ["pending", "success"] for each in [job, *quick])
    assert not client.pending() and not client.dead()
    assert "hunter2" not in running.log


@pytest.mark.every_broker
@pytest.mark.parametrize(("status", "end"), [(None, "kill"), (None, "stop"), (503, "stop")])
def test_a_result_outlives_its_worker(worker, broker, client, receiver, tmp_path, status, end):
    config = local(max_attempts=1, drain_seconds=0.1, webhooks=receiver.settings(timeout_seconds=600))
    first = worker(config, queue=soon_replaced(broker))
    receiver.status = status
    job = client.send(hooked(receiver, shell(f"echo ran >> {tmp_path}/runs")))
    [tried, *_] = receiver.wait_tries(job)
    final(client, job)
    if broker.url.startswith("kafka"):
        wait_for(lambda: client.ledgers()[0].offset > 0)
    getattr(first, end)()
    receiver.status = 200
    worker(config, queue=soon_replaced(broker))
    post = receiver.accepted(job)
    assert post.result["success"]
    assert (post.result.raw, post.headers["webhook-id"]) == (tried.result.raw, tried.headers["webhook-id"])
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert statuses(client, job) == ["pending", "success"]


def test_a_call_that_is_cut_off_is_reported_to_the_rules_webhook(worker, broker, client, receiver, tmp_path):
    config = local(max_attempts=1, webhooks=receiver.settings())
    config["policy"]["rules"]["*"]["webhook_callback_url"] = f"{receiver.url}/rule"
    first = worker(config, queue=soon_replaced(broker))
    assert receiver.accepted(client.send(hooked(receiver))).path == "/rule"
    job = GatedJob(client, tmp_path)
    job.wait_run()
    first.kill()
    worker(config, queue=soon_replaced(broker))
    assert receiver.accepted(job.id).result.kind == "worker_lost"
    assert statuses(client, job.id) == ["pending", "error"]
    assert [letter["job_id"].decode() for letter in client.dead()] == [job.id]


@pytest.mark.every_broker
def test_a_result_that_nobody_takes_is_a_dead_letter_that_can_be_sent_again(worker, client, receiver):
    worker(local(max_envelope_bytes=300, webhooks=receiver.settings(retry_seconds=0.5)))
    receiver.status = 500
    job = client.send(hooked(receiver))
    [letter] = wait_for(client.dead)
    failure = json.loads(letter["result"])
    assert failure["metadata"]["error_kind"] == "webhook"
    assert "HTTP 500" in failure["error"]
    assert json.loads(letter["envelope"])["result"] == final(client, job)

    receiver.status = 200
    forged = client.send(letter["envelope"].replace(job.encode(), b"forged"))
    client.send(letter["envelope"], job_id=job)
    assert receiver.accepted(job).result == final(client, job)
    wait_for(lambda: len(client.dead()) == 2)
    refused = client.dead()[1]
    assert refused["job_id"].decode() == forged
    assert "webhooks.secret" in json.loads(refused["result"])["error"]
    assert not receiver.tries("forged")
    assert statuses(client, job) == ["pending", "success"]


def test_gone_is_not_retried(worker, client, receiver):
    worker(local(webhooks=receiver.settings()))
    receiver.status = 410
    client.send(hooked(receiver))
    assert b"HTTP 410" in wait_for(client.dead)[0]["result"]
    assert len(receiver.posts) == 1


@pytest.mark.every_broker
def test_a_silent_receiver_holds_up_neither_jobs_nor_other_receivers(worker, client, receiver):
    allow = [f"{receiver.url}/down", f"{receiver.url}/up"]
    webhooks = receiver.settings(allow=allow, timeout_seconds=600)
    worker(local(concurrency=2, drain_seconds=0, webhooks=webhooks))
    receiver.statuses["/down"] = None
    jobs = client.send_many([hooked(receiver, path="/down")] * 40)
    assert all(final(client, job)["success"] for job in jobs)
    receiver.accepted(client.send(hooked(receiver, path="/up")))
    wait_for(lambda: len(receiver.posts) >= 17)
    assert sum(post.path == "/down" for post in receiver.posts) == 16


def test_results_beyond_max_waiting_are_dead_letters(worker, client, receiver):
    worker(local(concurrency=2, webhooks=receiver.settings(max_waiting=3)))
    receiver.status = 503
    jobs = client.send_many([hooked(receiver)] * 40)
    wait_for(lambda: len(client.dead()) >= 37)
    receiver.status = 200
    assert all(b"webhooks.max_waiting" in letter["result"] for letter in client.dead())

    def accounted_for():
        taken = {post.result.metadata["job_id"] for post in receiver.posts if post.status == 200}
        return taken and taken | {letter["job_id"].decode() for letter in client.dead()} == set(jobs)

    wait_for(accounted_for)


def test_only_urls_under_allow_are_called(worker, client, receiver):
    with Receiver() as stranger:
        worker(local(webhooks=receiver.settings(allow=[f"{receiver.url}/hooks"])))
        here, there = receiver.url.removeprefix("http://"), stranger.url.removeprefix("http://")
        paths = ["", "/hooksy", "/Hooks", "/hooks/../x", "/hooks/%2e%2e/x", "/hooks/.%2E/x", "/hooks/..;/x"]
        paths += ["/hooks/..%2fx", "/hooks%2fx", "/hooks/%252e%252e/x", "/hooks/..\\x", "/hooks/a%5cb"]
        paths += ["/hooks/%00", "/hooks/a b", "/hooks/\r\nX: y", "?/hooks", "#/hooks", "/hooks/" + "a" * 9000]
        refused = [receiver.url + path for path in paths]
        refused += [f"http://{there}/hooks", f"http://{here}@{there}/hooks", f"http://a:b@{here}/hooks"]
        refused += [f"http://{there}\\@{here}/hooks", f"http://{there}#@{here}/hooks"]
        refused += [f"https://{here}/hooks", f"ftp://{here}/hooks", f"{here}/hooks", "/hooks"]
        refused += [f"http://localhost:{receiver.server_port}/hooks"]
        for url in refused:
            result = client.call(PING | {"webhook_callback_url": url})
            assert (result.kind, result.metadata["attempt"]) == ("forbidden", 0), url
            assert "webhook_callback_url" in result["error"]

        allowed = {
            "/hooks": "/hooks",
            "/hooks?a=/../b#c": "/hooks?a=/../b",
            "/x/../hooks/./a%20b": "/hooks/a%20b",
        }
        for path, sent in allowed.items():
            assert receiver.accepted(client.send(hooked(receiver, path=path))).path == sent
        assert len(receiver.posts) == len(allowed)
        assert not stranger.posts


def test_https_needs_a_certificate_that_is_trusted(worker, client, tmp_path):
    pem = tmp_path / "receiver.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hooks -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    secure = Receiver()
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    secure.url = secure.url.replace("http:", "https:")
    with secure:
        wary = worker(local(webhooks=secure.settings()))
        job = client.send(hooked(secure))
        wary.wait_log("certificate")
        assert wary.stop() == 0
        assert not secure.posts
        worker(local(webhooks=secure.settings(ca_file=str(pem))))
        secure.accepted(job)


def test_pending_waits_while_redis_refuses_it(worker, client, redis, receiver):
    running = worker(local(webhooks=receiver.settings()))
    redis.db.set(client.reply_stream, "not a stream")
    job = client.send(hooked(receiver))
    running.wait_log("cannot store a reply")
    redis.db.delete(client.reply_stream)
    receiver.accepted(job)
    assert running.stop() == 0
    assert statuses(client, job) == ["pending", "success"]
    assert len(receiver.posts) == 1


def test_a_result_is_cut_to_fit_the_topic_of_requests(kafka, worker, receiver):
    kafka.server.create_topic(kafka.requests, config={"max.message.bytes": "20000"})
    worker(local(webhooks=receiver.settings()))
    job = kafka.client().send(hooked(receiver, shell("seq 20000")))
    assert receiver.accepted(job).result["result"]["truncated"]


@pytest.mark.every_broker
def test_submit_waits_for_the_final_result(worker, broker, toolq, receiver, tmp_path):
    config = local(webhooks=receiver.settings(), queues=[broker.queue()])
    worker(config)
    (tmp_path / "calls.jsonl").write_text(json.dumps(hooked(receiver, shell("echo done"))))
    done = toolq("submit", tmp_path / "calls.jsonl", config=config)
    assert json.loads(done.stdout)["result"]["stdout"] == "done\n"


@pytest.mark.every_broker
def test_a_call_over_http_is_with_the_broker_once_it_is_pending(worker, broker, client, receiver, tmp_path):
    config = local(webhooks=receiver.settings())
    first = worker(config, queue=soon_replaced(broker), http={})
    gate = tmp_path / "gate"
    http = first.http()
    assert http.call(hooked(receiver) | {"reply_to": "elsewhere"}).kind == "forbidden"
    assert http.call(hooked(receiver, {"tool": "shell"})).kind == "bad_envelope"
    pending = http.call(hooked(receiver, shell(f"{until(gate)}; echo done")))
    first.kill()
    assert pending["status"] == "pending"
    gate.touch()
    worker(config, queue=soon_replaced(broker))
    job = pending.metadata["job_id"]
    assert receiver.accepted(job).result.stdout == final(client, job).stdout == "done\n"
    assert {post.result.metadata["job_id"] for post in receiver.posts} == {job}


def test_http_does_not_say_pending_unless_redis_has_the_call(worker, redis, receiver):
    running = worker(local(webhooks=receiver.settings()), http={})
    http = running.http()
    redis.db.config_set("maxmemory", 1)
    full = http.call(hooked(receiver))
    redis.stop()
    away = http.call(hooked(receiver))
    assert [(result.kind, result.metadata["retryable"]) for result in (full, away)] == [("webhook", True)] * 2


def test_http_does_not_say_pending_unless_kafka_has_the_call(kafka, worker, receiver):
    kafka.server.create_topic(kafka.requests, config={"max.message.bytes": "20000"})
    http = worker(local(webhooks=receiver.settings()), http={}).http()
    assert http.call(hooked(receiver, shell("#" * 50000))).kind == "too_large"


def test_with_no_broker_a_webhook_is_refused(toolq, worker, receiver, tmp_path):
    http = worker(local(webhooks=receiver.settings(), queues=[]), http={}).http()
    assert "needs a broker" in http.call(hooked(receiver))["error"]
    (tmp_path / "calls.jsonl").write_text(json.dumps(hooked(receiver)))
    done = toolq("submit", tmp_path / "calls.jsonl", config=local(webhooks=receiver.settings()))
    assert "needs a broker" in json.loads(done.stdout)["error"]


def test_bad_settings_are_refused_and_secrets_stay_hidden(toolq, receiver):
    def check(webhooks, url=None):
        rules = {"*": {"name": "local", "webhook_callback_url": url}}
        return toolq("check", "--json", config={"webhooks": webhooks, "policy": {"rules": rules}})

    for done, message in [
        (check({"allow": [receiver.url]}), "needs a `secret`"),
        (check(receiver.settings(secret="hunter2")), "`webhooks.secret` must be"),
        (check(receiver.settings(secret="whsec_QUJD")), "at least 24"),
        (check(receiver.settings(allow=[f"{receiver.url}/*"])), "`webhooks.allow[0]` must have no wildcard"),
        (check(receiver.settings(allow=["127.0.0.1"])), "`webhooks.allow[0]` must be"),
        (check(receiver.settings(ca_file="/missing")), "`webhooks.ca_file` must name"),
        (check({}, receiver.url), "rule `*`: `webhook_callback_url` is not under"),
    ]:
        assert done.returncode == 2
        assert message in done.stdout + done.stderr
    shown = check(receiver.settings(secret=KNOWN_SECRET), f"{receiver.url}/hunter2").stdout
    assert receiver.url in shown and "QUJD" not in shown and "hunter2" not in shown
