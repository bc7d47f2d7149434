"""A worker's HTTP listener."""

import contextlib
import http.client
import json
import select
import signal
import socket
import subprocess

import pytest

from harness import PYTHON_IMAGE, Result, Worker, shell, wait_for
from harness.process import PATIENCE
from jobs import PING, GatedJob, is_alive, local

TOKEN = "s3cret-token"
LONG = 600  # seconds that no test waits out
BODY = json.dumps(PING).encode()


@pytest.fixture
def listener(toolq):
    """Starts a worker with no broker and no engine. Keywords are its `http` settings."""

    def start(config=None, **settings):
        http = {"listen": "127.0.0.1:0"} | settings
        started = workers.enter_context(toolq.serve((config or local()) | {"http": http}))
        started.wait_ready()
        return started

    with contextlib.ExitStack() as workers:
        yield start


def head(*headers, line="POST /run HTTP/1.1"):
    return "\r\n".join([line, "Host: localhost", *headers, "", ""]).encode()


def post(body):
    return head(f"Content-Length: {len(body)}") + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def connect(client, data=b""):
    link = socket.create_connection(client.address, PATIENCE)
    link.sendall(data)
    return link


def answer(link):
    """The next response's status and result."""
    response = http.client.HTTPResponse(link)
    response.begin()
    return response.status, Result(response.read())


def refusal(response):
    result = Result(response.body)
    assert result["status"] == "error" and result["result"] is None and result["error"]
    return response.status, result.kind


def test_with_no_config_one_curl_runs_a_call(toolq, engine):
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    env = toolq.environment({"DOCKER_TOOL_IMAGE": PYTHON_IMAGE}, engine)
    with Worker([*isolated, toolq.binary, "serve"], toolq.new_path(".log"), env, engine) as w:
        w.wait_ready()
        assert w.url == "http://127.0.0.1:9000"
        curl = [
            "curl",
            "-q",
            "--noproxy",
            "*",
            "-sS",
            "localhost:9000/run",
            "-d",
            json.dumps(shell("echo a+b%20")),
        ]
        result = Result(subprocess.check_output(["nsenter", f"--net=/proc/{w.pid}/ns/net", *curl]))
    assert result.stdout == "a+b%20\n" and result.metadata["executor"] == "docker"


def test_a_listener_beside_a_queue_is_there_only_if_asked_for(worker, client):
    assert "listening" not in worker(local()).log
    both = worker(local(), http={})
    assert both.http().call(PING)["success"] and client.call(PING)["success"]


def test_a_port_in_use_stops_start_up(listener, toolq):
    taken = listener().url.removeprefix("http://")
    done = toolq("serve", config=local(http={"listen": taken}))
    assert done.returncode == 1 and f"cannot listen on {taken}" in done.stderr and "in use" in done.stderr


def test_every_result_comes_with_200(listener):
    client = listener().http()
    for envelope, kind in [
        (PING, None),
        (shell("exit 3"), "exit"),
        ("{", "bad_envelope"),
        ("", "bad_envelope"),
    ]:
        job = client.send(envelope)
        assert (client.result(job).kind, client.statuses[job]) == (kind, 200)

    exact = b'{"n":1152921504606846977,"f":1.0,"s":"a\\u0000b"}'
    assert exact in client.call(b'\xef\xbb\xbf{"tool":"ping","arguments":%s}\r\n' % exact).raw
    large = {"text": "x" * (3 << 20)}
    assert client.call(PING | {"arguments": large})["result"] == large

    def job_id(path, **fields):
        return Result(client.request("POST", path, PING | fields).body).metadata["job_id"]

    assert job_id("/run?job_id=a%20%26%0Ab", job_id="inner") == "a &\nb"
    assert job_id("/run", job_id="inner") == "inner"
    assert job_id("/run") != job_id("/run")

    assert refusal(client.request("POST", "/elsewhere", PING)) == (404, "bad_envelope")
    wrong = client.request("GET", "/run")
    assert refusal(wrong) == (405, "bad_envelope") and wrong.headers["Allow"] == "POST"


def test_one_connection_carries_calls_however_they_are_framed(listener):
    client = listener().http()
    with connect(client) as link:
        for request in (
            post(BODY),
            head("Transfer-Encoding: chunked") + chunk(BODY[:5]) + chunk(BODY[5:]) + chunk(b""),
        ):
            link.sendall(request)
            assert answer(link)[1]["success"]
        link.sendall(head(f"Content-Length: {len(BODY)}", "Expect: 100-continue"))
        assert link.recv(100).startswith(b"HTTP/1.1 100")
        link.sendall(BODY)
        assert answer(link)[1]["success"]

        link.sendall(post(BODY) * 2 + head(f"Content-Length: {len(BODY)}", "Connection: close") + BODY)
        assert b"".join(iter(lambda: link.recv(65536), b"")).count(b'"success":true') == 3

    for nonsense in (b"\0\xff\r\n\r\n", head("Content-Length: -1"), head("X: " + "y" * 40_000)):
        with connect(client, nonsense):
            assert client.call(PING)["success"]


def test_the_token_guards_calls_but_not_probes(listener):
    w = listener(token=TOKEN)
    stranger = w.http()
    for given in ("", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Bearer {TOKEN.upper()}", TOKEN):
        response = stranger.request("POST", "/run", PING, {"Authorization": given} if given else {})
        assert refusal(response) == (401, "forbidden") and response.headers["WWW-Authenticate"] == "Bearer"
    assert refusal(stranger.request("POST", "/run", b"x" * (8 << 20))) == (401, "forbidden")
    headers = {"Authorization": f"bearer  {TOKEN}", "Host": "tools.example"}
    assert stranger.request("POST", "/run", PING, headers).status == 200
    for method, path in [("GET", "/health/live"), ("GET", "/health/ready"), ("HEAD", "/health/ready")]:
        assert stranger.request(method, path, headers={"Host": "tools.example"}).status == 200
    assert refusal(stranger.request("GET", "/health/live", b"a body")) == (413, "too_large")
    assert TOKEN not in w.log


def test_a_web_page_cannot_run_a_call(listener, tmp_path):
    w = listener()
    client = w.http()
    touch = shell(f"touch {tmp_path}/ran")
    for headers in (
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": w.url},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example:9000"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Host": "0.0.0.0:9000"},
    ):
        assert refusal(client.request("POST", "/run", touch, headers)) == (403, "forbidden"), headers
    preflight = client.request("OPTIONS", "/run", headers={"Origin": "https://page.example"})
    assert preflight.status == 405 and "Access-Control-Allow-Origin" not in preflight.headers
    assert not (tmp_path / "ran").exists()

    # Node's fetch sends Sec-Fetch-Mode.
    for headers in ({"Host": "localhost"}, {"Host": "[::1]:80"}, {"Sec-Fetch-Mode": "cors"}):
        assert client.request("POST", "/run", touch, headers).status == 200
    assert (tmp_path / "ran").exists()


def test_a_large_envelope_is_refused_before_it_has_arrived(listener):
    client = listener(local(max_envelope_bytes=1000), transfer_seconds=LONG).http()
    assert client.call(BODY.ljust(1000))["success"]
    for start in (head("Content-Length: 1001"), head("Transfer-Encoding: chunked") + chunk(b" " * 600) * 2):
        with connect(client, start) as link:
            status, result = answer(link)
        assert (status, result.kind) == (413, "too_large") and "max_envelope_bytes" in result["error"]

    # These send everything before they read.
    assert refusal(client.request("POST", "/run", b" " * (16 << 20))) == (413, "too_large")
    assert refusal(client.request("POST", "/run", iter([b" " * (1 << 20)] * 16))) == (413, "too_large")


def test_slow_callers_are_cut_off_and_slow_calls_are_not(listener, tmp_path):
    client = listener(transfer_seconds=4, idle_seconds=4).http()
    job = GatedJob(client, tmp_path)
    job.wait_run()
    with (
        connect(client) as silent,
        connect(client, b"POST /run HTTP/1.1\r\nHost: loc") as in_head,
        connect(client, head("Content-Length: 1000000")) as dripping,
    ):

        def drip():
            return select.select([dripping], [], [], 0)[0] or dripping.sendall(b" ")

        wait_for(drip)
        assert answer(dripping)[0] == answer(in_head)[0] == 408
        assert silent.recv(1) == b""
    job.finish()
    assert client.result(job.id).stdout == "job\n"


def test_idle_connections_make_way_when_descriptors_run_short(toolq):
    argv = toolq.argv(["serve"], local(http={"listen": "127.0.0.1:0", "idle_seconds": LONG}))
    with Worker(["prlimit", "--nofile=128", *argv], toolq.new_path(".log"), toolq.env, None) as w:
        w.wait_ready()
        client = w.http()
        with contextlib.ExitStack() as links:
            idle = [links.enter_context(connect(client)) for _ in range(100)]
            assert client.shell("echo hi").stdout == "hi\n"
            assert idle[0].recv(1) == b""


def test_bodies_share_a_budget(listener):
    client = listener(max_buffer_bytes="1m", transfer_seconds=LONG).http()
    large = BODY.ljust(600_000)
    with connect(client, head("Content-Length: 600000", "Expect: 100-continue")) as first:
        assert first.recv(100).startswith(b"HTTP/1.1 100")
        for body in (large, iter([large])):
            response = client.request("POST", "/run", body)
            assert refusal(response) == (429, "no_capacity") and response.headers["Retry-After"] == "1"
        assert client.call(PING)["success"]
    wait_for(lambda: client.request("POST", "/run", BODY.ljust(2 << 20)).status == 200)


def test_unread_results_hold_back_new_calls(listener):
    client = listener(max_buffer_bytes="1m", wait_seconds=0, transfer_seconds=LONG).http()
    with socket.socket() as lazy:
        lazy.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        lazy.settimeout(PATIENCE)
        lazy.connect(client.address)
        lazy.sendall(post(json.dumps(PING | {"arguments": {"text": "x" * (14 << 20)}}).encode()))
        assert lazy.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        assert refusal(client.request("POST", "/run", b"")) == (429, "no_capacity")
    wait_for(lambda: client.call(PING)["success"])


def test_a_burst_waits_its_turn(listener):
    client = listener(local(concurrency=8), wait_seconds=LONG).http()
    results = client.results(client.send_many(shell(f"echo {n}") for n in range(200)))
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(200)]


@pytest.mark.parametrize("limit", [{"max_waiting": 0, "wait_seconds": LONG}, {"wait_seconds": 0.3}])
def test_a_full_worker_says_429(listener, tmp_path, limit):
    client = listener(local(concurrency=1), **limit).http()
    job = GatedJob(client, tmp_path)
    job.wait_run()
    response = client.request("POST", "/run", shell(f"touch {tmp_path}/ran"))
    assert refusal(response) == (429, "no_capacity") and response.headers["Retry-After"] == "1"
    assert Result(response.body).metadata["retryable"]
    job.finish()
    assert client.result(job.id)["success"] and client.call(PING)["success"]
    assert not (tmp_path / "ran").exists()


def fill_the_waiting_room(client, envelope):
    """With `max_waiting` 1, one of two calls is refused, so the other waits. Returns the one that waits."""
    pair = client.send_many([envelope] * 2)
    refused = wait_for(lambda: [job for job in pair if client.replies(job)])
    assert [client.statuses[job] for job in refused] == [429]
    return next(job for job in pair if job not in refused)


def test_hanging_up_ends_a_call(listener, tmp_path):
    w = listener(local(concurrency=1), max_waiting=1, wait_seconds=LONG)
    client = w.http()
    job = GatedJob(client, tmp_path)
    pid = job.wait_run()
    touch = shell(f"touch {tmp_path}/ran")
    client.hang_up(fill_the_waiting_room(client, touch))
    with connect(client, post(json.dumps(touch).encode())):
        pass
    assert client.request("GET", "/health/live").status == 200

    client.hang_up(job.id)
    wait_for(lambda: not is_alive(pid))
    wait_for(lambda: client.call(PING)["success"])
    assert job.runs == [pid] and not (tmp_path / "ran").exists()
    assert "its caller hung up" in w.log


def test_a_drain_finishes_what_runs_and_refuses_the_rest(listener, tmp_path):
    w = listener(local(concurrency=1, drain_seconds=LONG), max_waiting=1, wait_seconds=LONG)
    client = w.http()
    job = GatedJob(client, tmp_path)
    job.wait_run()
    waiting = fill_the_waiting_room(client, PING)

    w.signal(signal.SIGTERM)
    assert (client.result(waiting).kind, client.statuses[waiting]) == ("no_capacity", 503)
    late = client.request("POST", "/run", PING)
    assert refusal(late) == (503, "no_capacity") and late.headers["Connection"] == "close"
    assert [client.request("GET", f"/health/{probe}").status for probe in ("live", "ready")] == [200, 503]
    with connect(client, head("Content-Length: 10")):
        job.finish()
        assert client.result(job.id).stdout == "job\n"
        assert w.wait_exit() == 0


@pytest.mark.parametrize(("attempts", "status", "kind"), [(1, 200, "worker_lost"), (3, 503, "no_capacity")])
def test_a_call_that_outlasts_the_drain_is_answered(listener, tmp_path, attempts, status, kind):
    w = listener(local(max_attempts=attempts, drain_seconds=0))
    client = w.http()
    job = GatedJob(client, tmp_path)
    job.wait_run()
    assert w.stop() == 0
    assert (client.result(job.id).kind, client.statuses[job.id]) == (kind, status)


def test_with_no_engine_a_worker_is_alive_and_not_ready(listener):
    client = listener({"policy": {"rules": {"*": "docker"}}}, wait_seconds=0.2).http()
    assert [client.request("GET", f"/health/{probe}").status for probe in ("live", "ready")] == [200, 503]
    assert refusal(client.request("POST", "/run", PING)) == (503, "sandbox")
