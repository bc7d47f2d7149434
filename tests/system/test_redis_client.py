"""toolq as a caller on Redis, by way of `toolq bench`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import ResponseError

from harness import ROOT, shell, wait_for
from jobs import PING, local
from redis_jobs import REPLIES, REQUESTS


@pytest.fixture
def bench(toolq):
    """Starts `toolq bench`, and returns the future of its CompletedProcess."""

    def start(url, calls, envelope=PING):
        arguments = ["bench", "-n", calls, "-j", 16, "--warmup", 0, "--envelope", json.dumps(envelope)]
        return threads.submit(toolq, *arguments, config={"queues": [{"url": url}]})

    with ThreadPoolExecutor() as threads:
        yield start


def reply_streams(redis):
    return list(redis.db.scan_iter(f"{REPLIES}:*", _type="stream"))


def requests_added(redis):
    return redis.db.xinfo_stream(REQUESTS)["entries-added"]


def assert_succeeded(run):
    done = run.result()
    assert done.returncode == 0, done.stdout + done.stderr


class Halt:
    """An `envelope` whose first `count` calls end at once, while later ones wait for the test."""

    def __init__(self, directory, count):
        self.marks, self.gate, self.count = directory / "marks", directory / "gate", count
        self.marks.touch()
        wait = f"until [ $(wc -l <{self.marks}) -le {count} -o -e {self.gate} ]; do sleep 0.05; done"
        self.envelope = shell(f"echo >>{self.marks}; {wait}; printf %50000s")

    def wait(self):
        wait_for(lambda: len(self.marks.read_text()) > self.count)

    def release(self):
        self.gate.touch()


def test_replies_are_deleted_as_they_are_read_and_the_stream_at_the_end(worker, redis, bench, tmp_path):
    worker(local())
    halt = Halt(tmp_path, 200)
    run = bench(redis.url, 230, halt.envelope)
    halt.wait()
    lengths = [redis.db.xlen(stream) for stream in reply_streams(redis)]
    halt.release()
    assert_succeeded(run)
    assert len(lengths) == 1 and lengths[0] < 100
    assert not redis.db.keys(f"{REPLIES}:*")


def test_requests_sent_into_silence_are_sent_again(worker, redis, proxy, bench):
    link = proxy(redis)
    redis.db.client_pause(60_000, all=False)  # holds writes back, and forgets them if their sender leaves
    run = bench(f"redis://127.0.0.1:{link.port}", 100)
    wait_for(lambda: redis.db.info("clients")["blocked_clients"] == 2)
    link.silence()
    link.restore()
    link.reset()
    wait_for(lambda: len(link.links) >= 4)
    redis.db.client_unpause()
    worker(local())
    assert_succeeded(run)


def test_requests_whose_confirmation_is_lost_are_added_once(worker, redis, proxy, bench):
    user = re.search(r"ACL SETUSER .*", (ROOT / "docs/redis.md").read_text())[0]
    redis.db.execute_command(*user.split())
    link = proxy(redis)
    redis.db.client_pause(60_000, all=False)
    run = bench(f"redis://toolq:PASSWORD@127.0.0.1:{link.port}", 16)
    wait_for(lambda: any(c["cmd"] == "evalsha" for c in redis.db.client_list()))
    link.drop_answers()
    redis.db.client_unpause()
    wait_for(lambda: redis.db.xlen(REQUESTS) >= 16)
    link.reset()
    wait_for(lambda: len(link.links) >= 4)
    worker(local())
    assert_succeeded(run)
    assert requests_added(redis) == 16
    assert not redis.db.acl_log()


def test_a_request_is_not_added_ahead_of_one_that_redis_refused(redis):
    """Or the receipt would vouch for both, and the first would be passed over when it is sent again."""
    source = (ROOT / "queues/redis/client.c").read_text()
    script = "".join(map(json.loads, re.findall('".*"', re.search("add_script =(.*?);", source, re.S)[1])))

    def add(number, follows):
        return redis.db.eval(script, 2, REQUESTS, "receipt", number, follows, number, REPLIES, "{}")

    with pytest.raises(ResponseError, match="earlier request"):
        add(2, follows=1)
    assert [add(1, 0), add(2, 1), add(1, 0), add(2, 1), add(4, 0)] == [1, 1, 0, 0, 1]
    assert [fields[b"job_id"] for _, fields in redis.db.xrange(REQUESTS)] == [b"1", b"2", b"4"]


def test_a_restart_of_redis_loses_no_call(worker, redis, bench, tmp_path):
    worker(local())
    halt = Halt(tmp_path, 50)
    run = bench(redis.url, 100, halt.envelope)
    halt.wait()
    redis.stop()
    halt.release()
    redis.start()
    assert_succeeded(run)
    assert len(re.findall("waiting for Redis(?!.*LOADING)", run.result().stderr)) == 1


def test_a_full_redis_is_waited_for_and_gets_each_request_once(worker, redis, bench):
    redis.db.config_set("maxmemory", 1)
    run = bench(redis.url, 16)
    wait_for(lambda: "errorstat_OOM" in redis.db.info("errorstats"))
    redis.db.config_set("maxmemory", 0)
    wait_for(lambda: redis.db.xlen(REQUESTS) >= 16)
    worker(local())
    assert_succeeded(run)
    assert requests_added(redis) == 16


def test_a_redis_that_was_never_reached_is_an_error(redis, bench):
    redis.stop()
    done = bench(redis.url, 1).result()
    assert done.returncode == 1
    assert str(redis.port) in done.stderr
    assert "waiting" not in done.stderr


def test_a_refused_request_is_an_error(redis, bench):
    redis.db.set(REQUESTS, "text")
    done = bench(redis.url, 100).result()
    assert done.returncode == 1
    assert "WRONGTYPE" in done.stderr
