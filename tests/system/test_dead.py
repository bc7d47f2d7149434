"""`toolq dead`."""

import json
import subprocess

import pytest
from confluent_kafka import TopicPartition

from harness import RedisServer, free_port, shell, wait_for

LOCAL = {"policy": {"rules": {"*": "local"}}}
LOST = {"error": "cut \x1b[2J off", "metadata": {"tool": "shell", "attempt": 3, "error_kind": "worker_lost"}}


@pytest.fixture
def dead(toolq, broker):
    def run(*arguments, status=0):
        done = toolq("dead", *arguments, config={"queues": [broker.queue()]})
        assert done.returncode == status, done.stderr
        return done

    run.letters = lambda *more: list(map(json.loads, run("list", "--json", *more).stdout.splitlines()))
    run.ids = lambda: [letter["job_id"] for letter in run.letters()]
    return run


def bury(broker, envelopes, reply_to=""):
    """Writes letters as docs/redis.md and docs/kafka.md describe them."""
    name = broker.queue().get("dead", "toolq:dead")
    fields = {"reply_to": reply_to, "result": json.dumps(LOST)}
    letters = [(text.encode(), fields | {"job_id": job}) for job, text in envelopes.items()]
    broker.client(requests=name).publish(letters)


@pytest.mark.every_broker
def test_letters_are_listed_retried_and_dropped(broker, client, dead, worker):
    mine = broker.queue().get("replies", "toolq:replies") + ".mine"
    caller = broker.client(replies=mine)
    odd = "b\x1b[31m\nc"
    bury(broker, {job: json.dumps(shell("echo private")) for job in ("a", odd, "d", "e")} | {"big": ""}, mine)

    text = dead("list").stdout
    assert "private" not in text and "\x1b" not in text and len(text.splitlines()) == 2 + 5
    assert "private" in dead("list", "--payloads", "a").stdout
    first = dead.letters()[0]
    assert (first["job_id"], first["tool"], first["attempts"]) == ("a", "shell", 3)
    assert first["reason"] == LOST["error"] and first["time"] and "envelope" not in first

    assert json.loads(dead("drop", "--json", "e", "e").stdout) == {"dropped": 1}
    assert "`e`" in dead("retry", odd, "e", status=1).stderr
    assert dead.ids() == ["a", "d", "big"]
    assert "no envelope" in dead("retry", "--all", status=1).stderr
    assert dead.ids() == ["big"]

    worker(LOCAL)
    for job in ("a", odd, "d"):
        result = caller.result(job)
        assert (result.stdout, result.metadata["attempt"]) == ("private\n", 1)
    assert caller.replies("e") == [] and len(caller.replies(odd)) == 1


@pytest.mark.every_broker
def test_a_killed_retry_neither_loses_nor_doubles(broker, client, dead, toolq):
    jobs = [f"j{number}" for number in range(12_000)]
    bury(broker, dict.fromkeys(jobs, "{}"))
    on_redis = isinstance(broker, RedisServer)

    def has_begun():
        if on_redis:
            return broker.db.xlen("toolq:requests")
        return client.consumer.get_watermark_offsets(TopicPartition(broker.requests, 0), 30)[1]

    argv = toolq.argv(["dead", "retry", "--all"], {"queues": [broker.queue()]})
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as first:
        wait_for(has_begun)
        first.kill()
    dead("retry", "--all")
    assert dead.ids() == []
    if on_redis:
        sent = [fields[b"job_id"] for _, fields in broker.db.xrange("toolq:requests")]
    else:
        sent = [message.key() for message in broker.server.read(broker.requests)]
    assert sorted(sent) == sorted(job.encode() for job in jobs)


def test_a_webhooks_letter_repeats_the_post_and_not_the_tool(worker, client, receiver, dead, tmp_path):
    receiver.status = 410
    worker(LOCAL | {"webhooks": receiver.settings()})
    job = client.send_shell(f"echo ran >> {tmp_path}/runs", webhook_callback_url=receiver.url)
    wait_for(client.dead)
    assert receiver.url not in dead("list").stdout + dead("list", "--json").stdout
    assert "410" in dead.letters()[0]["reason"] and receiver.url in dead.letters("--payloads")[0]["reason"]
    receiver.status = 200
    dead("retry", job)
    receiver.accepted(job)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_refused_retry_keeps_the_letter(redis, dead):
    bury(redis, {"a": "{}"})
    redis.db.xadd("toolq:dead", {"other": b"\xff"})
    redis.db.set("toolq:requests", "no stream")
    assert "WRONGTYPE" in dead("retry", "a", status=1).stderr
    assert dead.ids() == ["a", ""]


def test_every_queue_is_read_though_one_is_away(redis, toolq):
    bury(redis, {"a": "{}"})
    away = {"url": f"redis://:hush@127.0.0.1:{free_port()}"}
    done = toolq("dead", "list", "--json", config={"queues": [away, redis.queue()]})
    assert done.returncode == 1 and "hush" not in done.stderr
    assert json.loads(done.stdout)["job_id"] == "a"


def test_queues_that_share_their_letters(redis, toolq):
    bury(redis, {"a": "{}"})
    config = {"queues": [redis.queue(), redis.queue(requests="other")]}
    assert len(toolq("dead", "list", "--json", config=config).stdout.splitlines()) == 1
    done = toolq("dead", "retry", "a", config=config)
    assert done.returncode == 1 and "unclear" in done.stderr and redis.db.xlen("toolq:dead") == 1


@pytest.mark.parametrize("arguments", [(), ("purge",), ("drop",), ("drop", "--all", "a")])
def test_wrong_usage(toolq, arguments):
    done = toolq("dead", *arguments)
    assert done.returncode == 2 and "needs" in done.stderr
