"""Requests and replies on Redis Streams: fields, destinations and trimming."""

import json

import pytest

from harness import Result, wait_for
from jobs import PING, GatedJob, local, until
from redis_jobs import REPLIES, REQUESTS, consumers


def test_the_job_id_is_the_field_then_the_envelopes_then_the_entrys(worker, client, redis):
    worker(local())
    named = json.dumps(PING | {"job_id": "inner"})
    redis.db.xadd(REQUESTS, {"envelope": named, "job_id": "outer"})
    redis.db.xadd(REQUESTS, {"envelope": named})
    entry_id = redis.db.xadd(REQUESTS, {"envelope": json.dumps(PING)}).decode()
    for job_id in "outer", "inner", entry_id:
        assert client.result(job_id).metadata["job_id"] == job_id
    assert redis.db.xlen(REPLIES) == 3


def test_a_reply_goes_to_reply_to_which_then_expires(worker, client, redis):
    worker(local(), queue={"reply_ttl_seconds": 500})
    mine = redis.client(replies=f"{REPLIES}:mine")
    assert mine.call(PING, reply_to=mine.reply_stream)["success"]
    assert mine.call(PING | {"reply_to": mine.reply_stream})["success"]
    assert 0 < redis.db.ttl(mine.reply_stream) <= 500
    assert not redis.db.exists(REPLIES)

    assert client.call(PING, reply_to=REPLIES)["success"]
    assert redis.db.ttl(REPLIES) == -1


def test_a_reply_to_outside_replies_is_forbidden(worker, client, redis):
    worker(local())
    assert client.call(PING, reply_to="orders").kind == "forbidden"
    assert not redis.db.exists("orders")


def test_a_reply_to_of_another_type_falls_back_on_replies(worker, client, redis):
    redis.db.set(f"{REPLIES}:taken", "mine")
    spoiled = client.send(PING, reply_to=f"{REPLIES}:taken")
    others = client.send_many([PING] * 5)
    w = worker(local())
    assert all(result["success"] for result in client.results([spoiled, *others]))
    w.wait_log("reply_to is unusable.*WRONGTYPE")
    assert redis.db.ttl(f"{REPLIES}:taken") == -1
    assert not client.pending()


def test_an_entry_with_no_envelope_is_answered(worker, client, redis):
    worker(local())
    redis.db.xadd(REQUESTS, {"job_id": "empty", "payload": "{}"})
    assert client.result("empty").kind == "bad_envelope"
    assert client.call(PING)["success"]


def test_any_entry_id_works(worker, client, redis):
    ids = ["0-1", "7-18446744073709551615", "18446744073709551615-9007199254740993"]
    for entry_id in ids:
        redis.db.xadd(REQUESTS, {"envelope": json.dumps(PING)}, id=entry_id)
    worker(local())
    assert all(result["success"] for result in client.results(ids))
    wait_for(lambda: redis.db.xlen(REQUESTS) <= 1)


def test_a_backlog_from_before_the_group_is_answered_once_each(worker, client, redis):
    jobs = client.send_many([PING | {"arguments": {"n": n}} for n in range(3000)])
    worker(local())
    assert [result["result"]["n"] for result in client.results(jobs)] == list(range(3000))
    assert redis.db.xlen(REPLIES) == 3000
    wait_for(lambda: redis.db.xlen(REQUESTS) == 0)


def test_a_backlog_of_large_envelopes_is_taken_a_few_at_a_time(worker, client, redis, tmp_path):
    gate = tmp_path / "gate"
    command = until(gate)
    envelope = {"tool": "shell", "arguments": {"command": command}, "padding": "x" * (4 << 20)}
    jobs = client.send_many([envelope] * 24)
    worker(local(at_once=2))
    wait_for(lambda: any(entry["times_delivered"] == 2 for entry in client.pending()))
    assert len(client.pending()) <= 16
    gate.touch()
    assert all(result["success"] for result in client.results(jobs))


def test_trimming_keeps_what_is_pending_or_unread_in_any_group(worker, client, redis, tmp_path):
    def oldest_request():
        return redis.db.xrange(REQUESTS, count=1)[0][1][b"job_id"].decode()

    redis.db.xgroup_create(REQUESTS, "audit", "0", mkstream=True)
    worker(local())
    early = client.send_many([PING] * 3)
    slow = GatedJob(client, tmp_path)
    client.results(early + client.send_many([PING] * 3))

    [(_, read)] = redis.db.xreadgroup("audit", "a", {REQUESTS: ">"}, count=2)
    redis.db.xack(REQUESTS, "audit", read[0][0])
    wait_for(lambda: oldest_request() == early[1])  # pending in the other group
    redis.db.xack(REQUESTS, "audit", read[1][0])
    wait_for(lambda: oldest_request() == early[2])  # unread there
    redis.db.xgroup_destroy(REQUESTS, "audit")
    wait_for(lambda: oldest_request() == slow.id)  # pending in ours
    slow.finish()
    wait_for(lambda: redis.db.xlen(REQUESTS) == 0)


def test_old_replies_go_and_dead_letters_stay(worker, client, redis):
    redis.db.xadd(REPLIES, {"job_id": "old", "result": "{}"}, id="1-1")
    redis.db.xadd("toolq:dead", {"job_id": "old"}, id="1-1")
    worker(local(), queue={"reply_ttl_seconds": 500})
    fresh = client.send(PING)
    client.result(fresh)
    wait_for(lambda: redis.db.xlen(REPLIES) == 1)
    assert Result(redis.db.xrange(REPLIES)[0][1][b"result"]).metadata["job_id"] == fresh
    assert len(client.dead()) == 1


def test_a_worker_that_stops_leaves_only_the_streams(worker, client, redis):
    w = worker(local())
    client.call(PING)
    assert [name.startswith(w.name) for name in consumers(redis)] == [True]
    assert w.stop() == 0
    assert consumers(redis) == []
    assert sorted(redis.db.keys()) == [REPLIES.encode(), REQUESTS.encode()]


@pytest.mark.parametrize("key", [REQUESTS, REPLIES, "toolq:dead"])
def test_a_key_of_another_type_stops_start_up(worker, redis, key):
    redis.db.rpush(key, "mine")
    w = worker(local(), wait=False)
    assert w.wait_exit() != 0
    assert f"{key} holds a list" in w.log
    assert redis.db.lrange(key, 0, -1) == [b"mine"]
