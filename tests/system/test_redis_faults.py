"""A Redis that is away, forgetful, full or particular about who connects."""

import re

import pytest
from redis import Redis

from harness import ROOT, RedisClient, RedisServer, free_port, make_certificates, wait_for
from jobs import PING, GatedJob, is_alive, local
from redis_jobs import REPLIES, REQUESTS, redis_ms, runs_begun

PASSWORD = "s3cret-word"


def through(link, **settings):
    return {"url": f"redis://127.0.0.1:{link.port}"} | settings


def start_job(client, tmp_path):
    job = GatedJob(client, tmp_path)
    job.wait_run()
    wait_for(lambda: runs_begun(client) == [1])
    return job


def assert_answered_once(job, client, redis):
    assert client.result(job.id).stdout == "job\n"
    assert client.call(PING)["success"]
    assert len(job.runs) == 1
    assert redis.db.xlen(REPLIES) == 2
    assert not client.pending()


def test_a_redis_that_is_absent_at_start_is_waited_for(worker, client, redis):
    redis.stop()
    w = worker(local(), wait=False)
    w.wait_log(f"waiting for Redis: .*{redis.port}")
    redis.start()
    assert client.call(PING)["success"]
    w.wait_log("Redis is back")
    assert len(re.findall("waiting for Redis: (?!.*LOADING)", w.log)) == 1


@pytest.mark.parametrize("keep_data", [True, False])
def test_a_job_that_ends_while_redis_is_down_is_answered_after(worker, client, redis, tmp_path, keep_data):
    worker(local(max_attempts=1))
    job = start_job(client, tmp_path)
    redis.stop()
    job.finish()
    wait_for(lambda: not is_alive(job.runs[0]))
    if not keep_data:
        (redis.directory / "dump.rdb").unlink()
    redis.start()
    assert_answered_once(job, client, redis)


@pytest.mark.parametrize(
    "command",
    ["FLUSHALL", "SCRIPT FLUSH", f"XGROUP DESTROY {REQUESTS} toolq", f"XTRIM {REQUESTS} MAXLEN 0"],
)
def test_a_running_job_outlives_what_redis_forgets(worker, client, redis, tmp_path, command):
    worker(local(max_attempts=1), queue={"lease_seconds": 0.6})
    job = start_job(client, tmp_path)
    redis.db.execute_command(*command.split())
    forgot_ms = redis_ms(redis)
    wait_for(lambda: redis_ms(redis) > forgot_ms + 600, what="a lease to pass")
    job.finish()
    assert_answered_once(job, client, redis)


def test_an_outage_longer_than_the_lease_moves_no_job(worker, client, redis, tmp_path):
    workers = [worker(local(max_attempts=1), queue={"lease_seconds": 3}) for _ in range(2)]
    job = start_job(client, tmp_path)
    redis.pause()
    for w in workers:
        w.wait_log("waiting for Redis: no answer")
    redis.resume()
    for w in workers:
        w.wait_log("Redis is back")
    job.finish()
    assert_answered_once(job, client, redis)


def test_a_request_delivered_into_silence_is_picked_up_without_waiting_for_its_lease(
    worker, client, redis, proxy
):
    link = proxy(redis)
    worker(local(max_attempts=1), queue=through(link, lease_seconds=3600))

    def lose_a_delivery():
        """Works only if the silence begins while the worker's read is blocked."""
        wait_for(lambda: redis.db.info("clients")["blocked_clients"])
        link.silence()
        job_id = client.send(PING)
        was_delivered = bool(client.pending())
        link.restore()
        link.reset()
        assert client.result(job_id)["success"]
        return was_delivered

    wait_for(lose_a_delivery)


@pytest.mark.parametrize("flush", [False, True])
def test_a_reply_whose_confirmation_is_lost_is_stored_once(worker, client, redis, proxy, tmp_path, flush):
    link = proxy(redis)
    worker(local(), queue=through(link, lease_seconds=3600))
    job = start_job(client, tmp_path)
    if flush:
        redis.db.flushall()
    link.drop_answers()
    job.finish()
    client.result(job.id)
    link.reset()
    assert_answered_once(job, client, redis)


def test_resets_under_load_lose_and_repeat_nothing(worker, client, redis, proxy):
    link = proxy(redis)
    jobs = client.send_many([PING] * 4000)
    worker(local(max_attempts=1), queue=through(link, lease_seconds=3600))
    for _ in range(5):
        goal = min(redis.db.xlen(REPLIES) + 100, len(jobs))
        wait_for(lambda goal=goal: redis.db.xlen(REPLIES) >= goal)
        link.reset()
    assert all(result["success"] for result in client.results(jobs))
    wait_for(lambda: not client.pending())
    assert redis.db.xlen(REPLIES) == len(jobs)


def test_a_silent_connection_is_replaced(worker, client, redis, proxy, tmp_path):
    link = proxy(redis)
    w = worker(local(max_attempts=1), queue=through(link, lease_seconds=1))
    job = start_job(client, tmp_path)
    link.silence()
    link.restore()
    job.finish()
    assert_answered_once(job, client, redis)
    w.wait_log("Redis is back")
    assert w.log.count("waiting for Redis: no answer") == 1


def test_a_worker_can_stop_while_redis_is_silent(worker, client, redis, tmp_path):
    w = worker(local(drain_seconds=0.1))
    start_job(client, tmp_path)
    redis.pause()
    assert w.stop() == 0
    assert "did not take the outcome of 1 jobs" in w.log
    redis.resume()


@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"),
        (f"SET {REPLIES} text", f"DEL {REPLIES}", "WRONGTYPE"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "READONLY|UNBLOCKED"),
    ],
)
def test_a_reply_that_cannot_be_stored_is_not_acknowledged(
    worker, client, redis, tmp_path, spoil, mend, cause
):
    w = worker(local(max_attempts=1))
    job = start_job(client, tmp_path)
    redis.db.execute_command(*spoil.format(port=redis.port).split())  # its own replica never syncs
    job.finish()
    wait_for(lambda: not is_alive(job.runs[0]))
    w.wait_log(cause)
    assert runs_begun(client) == [1]
    redis.db.execute_command(*mend.split())
    assert_answered_once(job, client, redis)


def test_a_reply_that_cannot_be_stored_does_not_hold_up_others(worker, client, redis):
    w = worker(local())
    redis.db.set(REPLIES, "text")
    mine = redis.client(replies=f"{REPLIES}:mine")
    stuck = client.send(PING)
    assert all(
        result["success"] for result in mine.results(mine.send_many([PING] * 9, reply_to=mine.reply_stream))
    )
    w.wait_log("cannot store a reply")
    assert len(client.pending()) == 1
    redis.db.delete(REPLIES)
    assert client.result(stuck)["success"]


def test_the_password_and_database_are_used_on_every_connection(worker, tmp_path):
    with RedisServer(tmp_path / "guarded", "--requirepass", PASSWORD) as server:
        w = worker(local(), queue={"url": f"redis://:{PASSWORD}@127.0.0.1:{server.port}/4"})
        with Redis(*server.address, password=PASSWORD, db=4) as db:
            client = RedisClient(db)
            assert client.call(PING)["success"]
            db.client_kill_filter(_type="normal", skipme=True)
            assert client.call(PING)["success"]
        assert w.stop() == 0
    assert PASSWORD not in w.log


@pytest.mark.parametrize(
    ("arguments", "url", "cause"),
    [
        (["--requirepass", "other"], f"redis://:{PASSWORD}@HOST", "check the user and password"),
        (["--requirepass", "other"], "redis://HOST", "wants a password"),
        (["--rename-command", "AUTH", ""], f"redis://:{PASSWORD}@HOST", "unknown command"),
        ([], "redis://HOST/99", "cannot select the database"),
        (["--cluster-enabled", "yes", "--cluster-port", "BUS"], "redis://HOST", "Cluster is not supported"),
    ],
)
def test_a_refusal_stops_start_up(worker, tmp_path, arguments, url, cause):
    arguments = [free_port() if word == "BUS" else word for word in arguments]
    with RedisServer(tmp_path / "guarded", *arguments) as server:
        w = worker(local(), queue={"url": url.replace("HOST", f"127.0.0.1:{server.port}")}, wait=False)
        assert w.wait_exit() != 0
    assert cause in w.log
    assert PASSWORD not in w.log


def test_a_cluster_is_refused_as_the_store(worker, toolq, tmp_path):
    with RedisServer(tmp_path / "node", "--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        w = worker(local(store_url=node.url), wait=False)
        assert w.wait_exit() != 0
        assert "Cluster is not supported" in w.log
        assert "Cluster is not supported" in toolq("cancel", "j", config={"store_url": node.url}).stderr


def test_a_user_confined_to_its_streams_serves_unless_a_store_was_asked_for(worker, redis):
    redis.db.execute_command("ACL SETUSER mine on >word ~myq* +@all")
    url = f"redis://mine:word@127.0.0.1:{redis.port}"
    names = {"requests": "myq:requests", "replies": "myq:replies", "dead": "myq:dead"}
    client = redis.client(**names)
    w = worker(local(), queue={"url": url} | names)
    w.wait_log("cannot be used.*`store_prefix`")
    assert client.call(PING)["success"]
    for field in ("idempotency_key", "session_id"):
        refused = client.shell("true", **{field: "k"})
        assert (refused.kind, "the store" in refused["error"]) == ("no_capacity", True)
    assert w.stop() == 0

    w = worker(local(store_url=url), queue={"url": url} | names, wait=False)
    assert w.wait_exit() != 0
    assert "NOPERM" in w.log

    worker(local(store_prefix="myq:"), queue={"url": url} | names)
    assert client.shell("true", idempotency_key="k")["success"]


def test_the_documented_user_is_enough_and_less_is_refused(worker, client, redis):
    command = re.search(r"ACL SETUSER .*", (ROOT / "docs/redis.md").read_text())[0]
    redis.db.execute_command(*command.split())
    queue = {"url": f"redis://toolq:PASSWORD@127.0.0.1:{redis.port}"}
    w = worker(local(), queue=queue)
    assert client.call(PING)["success"]
    wait_for(lambda: redis.db.xlen(REQUESTS) == 0)
    assert w.stop() == 0
    assert not redis.db.acl_log()

    redis.db.execute_command("ACL", "SETUSER", "toolq", "-xack")
    assert worker(local(), queue=queue, wait=False).wait_exit() != 0
    assert [entry["object"] for entry in redis.db.acl_log()] == ["xack"]


def test_tls_checks_the_certificate(worker, tmp_path):
    files, port = make_certificates(tmp_path / "certificates"), free_port()
    key, certificate = files / "key.pem", files / "cert.pem"
    arguments = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    with RedisServer(tmp_path / "tls", *arguments, "--tls-auth-clients", "no") as server:
        url = f"rediss://127.0.0.1:{port}"
        worker(local(), queue={"url": url}, wait=False).wait_log("waiting for Redis: .*certificate")
        w = worker(local(), queue={"url": f"{url}?ssl_ca_certs={certificate}"})
        arguments = {"text": "x" * 3_000_000}
        assert server.client().call(PING | {"arguments": arguments})["result"] == arguments
        assert w.stop() == 0


def test_a_unix_socket_works(worker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unix")
    with RedisServer(directory, "--unixsocket", directory / "sock") as server:
        w = worker(local(), queue={"url": f"redis+unix://{directory}/sock"})
        assert server.client().call(PING)["success"]
        assert w.stop() == 0


@pytest.mark.parametrize(("size", "most_held"), [(10, 8), (100_000, 4)])
def test_replies_that_cannot_be_stored_bound_what_is_taken(worker, client, redis, size, most_held):
    w = worker(local(concurrency=4))
    redis.db.set(client.reply_stream, "not a stream")
    jobs = client.send_many([{"tool": "ping", "arguments": {"text": "x" * size}}] * 20)
    w.wait_log("cannot store a reply")
    wait_for(lambda: len(client.pending()) >= most_held)
    redis.db.config_resetstat()
    wait_for(
        lambda: redis.db.info("errorstats").get("errorstat_WRONGTYPE", {}).get("count", 0) > 2 * most_held
    )
    assert len(client.pending()) == most_held
    redis.db.delete(client.reply_stream)
    assert all(result["success"] for result in client.results(jobs))
