"""The `qworker` executor: real workers that forward to each other."""

import contextlib
import http.server
import json
import re
import signal
import socket
import ssl
import subprocess
import threading

import pytest

from harness import RedisServer, shell, wait_for
from jobs import PING, GatedJob, is_alive

SECRET = "s3cret-word"


class Pool:
    """A queue of its own, and workers that serve it. None of them has a Docker engine."""

    def __init__(self, name, redis, start, port):
        self.redis = redis
        self.start = start
        self.names = {role: f"{name}:{role}" for role in ("requests", "replies", "dead")}
        self.client = redis.client(**self.names)
        self.port = port  # of its listener; None if other pools reach it by Redis

    def serve(self, rule="local", *, policy=None, queue=None, **settings):
        config = {"queues": [self.redis.queue(**self.names | (queue or {}))], **settings}
        if self.port:
            config["http"] = {"listen": f"127.0.0.1:{self.port}", "token": SECRET} | settings.get("http", {})
        return self.start(config | {"policy": policy or {"rules": {"*": rule}}})

    def rule(self, options=None, host="127.0.0.1", **settings):
        """A rule that forwards to this pool."""
        address = {
            "transport": "redis",
            "redis_url": f"redis://{host}:{self.redis.port}/0",
            "request_stream": self.names["requests"],
            "result_stream": self.names["replies"],
        }
        if self.port:
            address = {"endpoint": f"http://{host}:{self.port}", "api_token": SECRET}
        return {"name": "qworker", "options": address | (options or {}), **settings}

    def wait_requests(self, count):
        """Returns the fields of the requests, which no worker may be taking."""
        wait_for(lambda: self.redis.db.xlen(self.names["requests"]) >= count, what=f"{count} requests")
        return [fields for _, fields in self.redis.db.xrange(self.names["requests"])]

    def answer(self, request, result):
        self.redis.db.xadd(request[b"reply_to"], {"job_id": request[b"job_id"], "result": result})


@pytest.fixture
def far_redis(tmp_path):
    with RedisServer(tmp_path / "far-redis") as server:
        yield server


@pytest.fixture
def pool(toolq, redis):
    def start(config):
        worker = workers.enter_context(toolq.serve({"drain_seconds": 0} | config))
        worker.wait_ready()
        return worker

    def reserve_port():
        """Bound, so that nothing else is given it, and not listening, so that a worker can."""
        holder = workers.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def make(name, server=redis, over="redis"):
        return Pool(name, server, start, reserve_port() if over == "http" else None)

    with contextlib.ExitStack() as workers:
        yield make


both_transports = pytest.mark.parametrize("over", ["redis", "http"])


def test_results_come_back_through_a_chain(pool):
    a, b, c = pool("a"), pool("b", over="http"), pool("c")
    last, middle, first = c.serve(), b.serve(c.rule()), a.serve(b.rule())

    arguments = rb'{"big": 1152921504606846977, "one":1.0, "text":"a\u0000b\ud800", "nan":NaN}'
    job_id = a.client.send(b'{"tool": "ping", "arguments": %s}' % arguments)
    result = a.client.result(job_id)
    assert b'"result":%s,' % arguments in result.raw
    hops = [result.metadata, result.metadata["forwarded_to"], result.metadata["forwarded_to"]["forwarded_to"]]
    assert [(hop["worker"], hop["executor"]) for hop in hops] == [
        (first.name, "qworker"),
        (middle.name, "qworker"),
        (last.name, "local"),
    ]
    assert result.metadata["job_id"] == job_id
    assert result.metadata["run_ms"] > 0

    failed = a.client.shell("echo partial; exit 3")
    assert (failed.kind, failed.metadata["retryable"], failed["status"]) == ("exit", False, "error")
    assert failed["result"] == {"exit_code": 3, "stdout": "partial\n", "stderr": ""}
    assert a.client.call({"tool": "unheard_of"}).kind == "no_rule"

    ids = a.client.send_many({"tool": "ping", "arguments": {"n": n}} for n in range(300))
    assert [result["result"]["n"] for result in a.client.results(ids)] == list(range(300))


def test_what_crosses_and_what_comes_back(pool):
    a, b = pool("a"), pool("b")
    rules = {"*": {"name": "local", "allow_executors": ["far"]}, "direct": b.rule()}
    executors = {"far": b.rule(remote_timeout_seconds=50)}
    a.serve(policy={"rules": rules, "executors": executors}, max_result_bytes=5000)
    kept = b'"tool":"shell","arguments":{ "n" : 1.0 },"\\u0078tra":[1e400]'
    ids = [
        a.client.send(b'{"executor":"far","job_id":"j","reply_to":"a:replies",%s%s}' % (kept, timeout))
        for timeout in (b"", b',"timeout_seconds":51', b',"timeout_seconds":49.50')
    ]
    requests = b.wait_requests(3)
    for request, timeout in zip(requests, (b"50", b"50", b"49.50"), strict=True):
        assert request[b"envelope"].startswith(
            b'{%s,"timeout_seconds":%s,"forwarded_by":[[' % (kept, timeout)
        )
    ids.append(a.client.send({"tool": "direct"}))
    requests = b.wait_requests(4)
    assert set(json.loads(requests[3][b"envelope"])) == {"tool", "forwarded_by"}
    assert len({request[b"reply_to"] for request in requests}) == 1, "two rules share one client"

    metadata = {"error_kind": "of_a_later_version", "retryable": True, "own": 1}
    odd = {"status": "error", "error": "why", "files": ["f"], "metadata": metadata}
    long = {"status": "success", "result": {"exit_code": 0, "stdout": "x" * 9000, "stderr": ""}}
    b.answer(requests[0], json.dumps(odd))
    b.answer(requests[0], json.dumps(long))  # a repeat
    b.answer(requests[1], "<html>")
    b.answer(requests[2], json.dumps(long))
    b.answer(requests[3], json.dumps(long))
    relayed, garbled, cut, refused = a.client.results(ids)
    assert (relayed["error"], relayed["files"]) == ("why", ["f"])
    assert metadata.items() <= relayed.metadata.items()
    assert relayed.raw.count(b'"error_kind"') == 1
    assert len(a.client.replies(ids[0])) == 1
    assert garbled.kind == "no_result"
    assert cut["result"]["truncated"]
    assert refused.kind == "too_large"


@pytest.mark.every_broker
def test_the_first_pool_delivers_the_webhook(pool, broker, client, receiver):
    b = pool("b")
    b.serve()  # which would refuse any webhook
    near = b.start(
        {"queues": [broker.queue()], "webhooks": receiver.settings(), "policy": {"rules": {"*": b.rule()}}}
    )
    job_id = client.send(shell("echo far", webhook_callback_url=f"{receiver.url}/hook"))
    assert client.result(job_id)["status"] == "pending"
    assert receiver.accepted(job_id).result.stdout == "far\n"
    assert near.stop() == 0


@both_transports
def test_a_far_pending_is_never_the_result(pool, receiver, over):
    a, b = pool("a"), pool("b", over=over)
    b.serve({"name": "local", "webhook_callback_url": f"{receiver.url}/hook"}, webhooks=receiver.settings())
    a.serve(b.rule(max_attempts=2))
    result = a.client.shell("echo far")
    if over == "http":
        assert (result.kind, result.metadata["attempt"]) == ("no_result", 1)
        result = receiver.accepted(re.search(r"as job (\S+),", result["error"])[1]).result
    assert result.stdout == "far\n"


def assert_loops_end(first, calls):
    for result in first.client.results(first.client.send_many([PING] * calls)):
        assert (result.kind, result.metadata["retryable"]) == ("forbidden", False)
        assert "forwarding loop" in result["error"]


# Under another name, a loop shows only when the call is read again, by a worker that is full.
@pytest.mark.parametrize(
    ("over", "host"), [("redis", "127.0.0.1"), ("redis", "localhost"), ("http", "127.0.0.1")]
)
@pytest.mark.parametrize("length", [1, 2])
def test_a_loop_ends(pool, length, over, host):
    ring = [pool(f"p{n}", over=over) for n in range(length)]
    for n, member in enumerate(ring):
        member.serve(ring[(n + 1) % length].rule(host=host), concurrency=1)
    assert_loops_end(ring[0], calls=20)


def test_a_long_chain_ends(pool):
    a, b = pool("a"), pool("b")
    b.serve()
    a.serve(b.rule())
    assert a.client.call(PING | {"forwarded_by": [["elsewhere"]] * 7})["success"]
    result = a.client.call(PING | {"forwarded_by": [["elsewhere"]] * 8})
    assert result.kind == "forbidden"
    assert "forwarded 8 times" in result["error"]
    assert a.client.call(PING | {"forwarded_by": "me"}).kind == "bad_envelope"


@pytest.mark.parametrize("limit", ["worker", "rule"])
def test_forwarded_calls_count_in_concurrency(pool, limit):
    a, b = pool("a"), pool("b")
    a.serve(b.rule(), concurrency=2) if limit == "worker" else a.serve(b.rule(concurrency=2))
    ids = a.client.send_many([PING] * 6)
    for answered in range(6):
        requests = b.wait_requests(min(answered + 2, 6))
        assert len(requests) <= answered + 2
        b.answer(requests[answered], '{"status": "success", "result": 1}')
    assert all(result["success"] for result in a.client.results(ids))


def test_a_far_pool_that_is_down_uses_no_attempt(far_redis, pool):
    a, b = pool("a"), pool("b", far_redis)
    b.serve()
    far_redis.stop()
    policy = {"rules": {"ping": b.rule(), "shell": "local"}}
    near = a.serve(policy=policy)
    for complaint in ("cannot forward", "waiting for Redis"):  # before it was ever reached, and after
        near.wait_log(complaint)
        job_id = a.client.send(PING)
        assert a.client.shell("echo passes").stdout == "passes\n"
        near.stop()  # a call that counted as sent would now be lost
        near = a.serve(policy=policy)
        far_redis.start()
        result = a.client.result(job_id)
        assert (result["success"], result.metadata["attempt"]) == (True, 1)
        far_redis.stop()
    far_redis.start()


def test_a_listener_that_is_away_uses_no_attempt(pool):
    a, b = pool("a"), pool("b", over="http")
    a.serve(policy={"rules": {"ping": b.rule(), "shell": "local"}})
    for _ in ("before it was ever reached", "and after"):
        job_id = a.client.send(PING)
        assert a.client.shell("echo passes").stdout == "passes\n"
        far = b.serve()
        result = a.client.result(job_id)
        assert (result["success"], result.metadata["attempt"]) == (True, 1)
        far.stop()


def test_a_listener_that_is_full_uses_no_attempt(pool):
    a, b = pool("a"), pool("b", over="http")
    b.serve(concurrency=1, http={"max_waiting": 0})
    a.serve(b.rule())
    for result in a.client.results(a.client.send_many([shell("sleep 0.05")] * 3)):
        assert (result["success"], result.metadata["attempt"]) == (True, 1)


def test_either_end_of_a_connection_dies(pool, tmp_path):
    a, b = pool("a"), pool("b", over="http")
    far, near = b.serve(), a.serve(b.rule())
    given_up = GatedJob(a.client, tmp_path, "given-up")
    process = given_up.wait_run()
    near.stop()
    assert a.client.result(given_up.id).kind == "worker_lost"
    wait_for(lambda: not is_alive(process), what="the far call to be killed")

    a.serve(b.rule(max_attempts=100))  # a listener can accept more connections as it dies
    retried = GatedJob(a.client, tmp_path, "retried")
    retried.wait_run()
    far.kill()
    b.serve()
    retried.wait_run(2)
    retried.finish()
    result = a.client.result(retried.id)
    assert result.stdout == "retried\n"
    assert result.metadata["attempt"] > 1


def test_a_wrong_token_fails_calls_and_stays_hidden(pool):
    a, b = pool("a"), pool("b", over="http")
    b.serve(http={"token": "another"})
    near = a.serve(b.rule())
    for result in a.client.results(a.client.send_many([PING] * 10)):
        assert (result.kind, result.metadata["attempt"]) == ("sandbox", 0)
        assert "401" in result["error"]
        assert SECRET not in near.log + result.raw.decode()


class Answerer(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"status": "success", "result": 7}')


@pytest.mark.plain
def test_certificates_are_checked_unless_verify_ssl_is_off(toolq, tmp_path):
    pem = tmp_path / "self-signed.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=elsewhere -keyout - -out -"
    pem.write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    def run(options, variable=None):
        rule = {
            "name": "qworker",
            "options": {"endpoint": f"https://127.0.0.1:{server.server_port}"} | options,
        }
        config = {"policy": {"rules": {"*": rule}}}
        return toolq("run", "--tool", "ping", config=config, env={"NAVIGATOR_SSL_VERIFY": variable})

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answerer) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert "certificate" in run({}).stderr
            assert "certificate" in run({"verify_ssl": True}, "false").stderr
            assert run({"verify_ssl": False}).stdout == "7\n"
            assert run({}, "No").stdout == "7\n"
        finally:
            server.shutdown()


def test_a_worker_forwards_while_its_engine_is_down(pool):
    a, b = pool("a"), pool("b")
    b.serve()
    a.serve(policy={"rules": {"ping": b.rule(), "shell": "docker"}})
    waiting = a.client.send(shell("true"))
    assert a.client.call(PING)["success"]
    assert not a.client.replies(waiting)


@both_transports
def test_a_drain_lets_forwarded_calls_finish(pool, tmp_path, over):
    a, b = pool("a"), pool("b", over=over)
    b.serve()
    near = a.serve(b.rule(concurrency=1), drain_seconds=600)
    job = GatedJob(a.client, tmp_path)
    job.wait_run()
    unsent = a.client.send(PING)
    wait_for(lambda: len(a.client.pending()) == 2)
    near.signal(signal.SIGTERM)
    near.wait_log("draining")
    job.finish()
    assert a.client.result(job.id).stdout == "job\n"
    assert near.wait_exit() == 0
    other = a.serve(b.rule())
    assert {"worker": other.name, "attempt": 1}.items() <= a.client.result(unsent).metadata.items()


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_call_that_was_sent_is_not_sent_again(pool, end):
    a, b = pool("a"), pool("b")
    near = a.serve(b.rule(), queue={"lease_seconds": 1})
    job_id = a.client.send(PING)
    b.wait_requests(1)
    getattr(near, end)()
    a.serve(b.rule(), queue={"lease_seconds": 1})
    assert a.client.result(job_id).kind == "worker_lost"
    assert len(b.wait_requests(1)) == 1
    assert len(a.client.dead()) == 1


def test_a_result_that_never_comes(pool):
    a, b = pool("a"), pool("b")
    a.serve(b.rule({"max_wait_seconds": 0.1}, max_attempts=2))
    result = a.client.call(PING | {"timeout_seconds": 0.1})
    assert (result.kind, result.metadata["attempt"]) == ("worker_lost", 2)
    assert "max_wait_seconds" in result["error"]
    assert len({request[b"job_id"] for request in b.wait_requests(2)}) == 2


def test_a_wrong_password_fails_calls_and_stays_hidden(pool, redis, toolq):
    a, b = pool("a"), pool("b")
    rule = b.rule({"api_token": SECRET}, host=f"nobody:{SECRET}@127.0.0.1")
    near = a.serve(rule)
    result = a.client.call(PING)
    assert (result.kind, result.metadata["attempt"]) == ("sandbox", 0)
    assert SECRET not in near.log + result.raw.decode()
    for command in (["check"], ["check", "--json"], ["explain", "ping"], ["explain", "--json", "ping"]):
        done = toolq(*command, config={"policy": {"rules": {"*": rule}}})
        assert f"redis://127.0.0.1:{redis.port}/0 b:requests" in done.stdout
        assert SECRET not in done.stdout + done.stderr


@both_transports
def test_run_and_submit(pool, toolq, tmp_path, over):
    b = pool("b", over=over)
    b.serve()
    config = {"policy": {"rules": {"*": b.rule()}}}
    done = toolq("run", "--", "echo far; exit 4", config=config)
    assert (done.returncode, done.stdout) == (4, "far\n")

    batch = tmp_path / "batch.jsonl"
    batch.write_text("".join(json.dumps(shell(f"echo {n}")) + "\n" for n in range(5)))
    results = map(json.loads, toolq("submit", batch, config=config).stdout.splitlines())
    assert [result["result"]["stdout"] for result in results] == [f"{n}\n" for n in range(5)]

    nowhere = pool("nobody", over=over).rule({"redis_url": f"redis+unix://{tmp_path}/no-redis"})
    done = toolq("run", "--", "true", config={"policy": {"rules": {"*": nowhere}}})
    assert done.returncode == 1
    assert "cannot forward" in done.stderr


def explain(toolq, options, env=None):
    policy = {"defaults": {"env": {"A": "b"}}, "rules": {"*": {"name": "qworker", "options": options}}}
    unset = dict.fromkeys(["REDIS_HOST", "REDIS_PORT", "QWORKER_URL", "QWORKER_API_TOKEN"])
    return toolq("explain", "--json", "a.b:C", config={"policy": policy}, env=unset | (env or {}))


def test_defaults_are_those_of_ai_parrot(toolq):
    def settings(options, **env):
        return json.loads(explain(toolq, options, env).stdout)["settings"]

    by_variables = settings(None, QWORKER_URL="https://far/pool/", QWORKER_API_TOKEN=SECRET)["options"]
    assert (by_variables["forwards_to"], by_variables["api_token"]) == (
        "https://far:443/pool/run",
        "(hidden)",
    )
    plain = settings({"transport": "redis", "qclient": None})
    assert plain["max_attempts"] == 1
    assert plain["options"]["forwards_to"] == "redis://localhost:6379/4 parrot:tool_tasks"
    assert plain["options"]["result_stream"] == "parrot:tool_results"
    moved = settings({"transport": "redis", "request_stream": "toolq:requests"}, REDIS_PORT="7")["options"]
    assert moved["forwards_to"] == "redis://localhost:7/4 toolq:requests"
    assert moved["result_stream"] == "toolq:replies"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs the option `endpoint`"),
        ({"endpoint": f"http://me:{SECRET}@host"}, "no user or query"),
        ({"transport": "kafka"}, "must be one of"),
        ({"image": "busybox"}, "far pool's policy"),
        ({"endpont": "x"}, "did you mean `endpoint`"),
        ({"transport": "redis", "redis_url": f"http://:{SECRET}@host"}, "must begin with redis://"),
    ],
)
def test_wrong_options(toolq, options, complaint):
    done = explain(toolq, options)
    assert done.returncode == 2
    assert complaint in done.stderr
    assert SECRET not in done.stderr
