"""/metrics, /health/ready, and the alerts in config/."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, RedisServer, shell, wait_for
from jobs import PING, GatedJob, local, readiness

PROMTOOL = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolq/promtool"
ALERTS = ROOT / "config/alerts.yml"
METRIC_NAME = r"\b(?:toolq|process)_\w+"


def promtool(*arguments, stdin=None):
    done = subprocess.run([PROMTOOL, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Scrape:
    def __init__(self, w, token=None):
        response = w.http(token).request("GET", "/metrics")
        assert response.status == 200
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        self.text = response.body.decode()
        self.samples = []
        for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", self.text, re.MULTILINE):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            self.samples.append((name, {key: json.loads(text) for key, text in pairs}, float(value)))

    def __call__(self, name, **labels):
        """The sum of the samples that have those labels, or None if there are none."""
        values = [
            value for found, has, value in self.samples if found == name and labels.items() <= has.items()
        ]
        return sum(values) if values else None


def wait_metric(w, name, value, **labels):
    wait_for(lambda: Scrape(w)(name, **labels) == value, what=f"{name}{labels} to be {value}")


def test_calls_are_counted_by_rule_and_outcome(worker, client):
    odd = 'o"d\\d é*'
    rules = {"shell": {"name": "local", "allow_executors": ["shell"]}, "ping": "local", odd: "local"}
    policy = {"rules": rules, "executors": {"shell": {"name": "local"}}}
    w = worker({"policy": policy, "max_result_bytes": 2000}, http={})
    assert client.shell("sleep 0.06")["success"]
    assert client.shell("exit 3").kind == "exit"
    assert client.shell("true", expires_at="2001-01-01T00:00:00Z").kind == "expired"
    assert client.shell("true", executor="shell")["success"]
    assert client.call({"tool": "callers-text"}).kind == "no_rule"
    assert client.call("{").kind == "bad_envelope"
    assert [client.call(PING | {"idempotency_key": "k"})["success"] for _ in range(3)] == [True] * 3

    metrics = Scrape(w)
    promtool("check", "metrics", stdin=metrics.text)
    counted = [
        (labels, value) for name, labels, value in metrics.samples if name == "toolq_calls_total" and value
    ]
    assert {tuple(labels.values()): value for labels, value in counted} == {
        ("", "bad_envelope"): 1,
        ("", "no_rule"): 1,
        ("ping", "success"): 1,
        ("shell", "success"): 1,
        ("shell", "exit"): 1,
        ("shell", "expired"): 1,
        ("shell", "true", "success"): 1,
    }
    assert metrics("toolq_calls_repeated_total") == 2
    assert metrics("toolq_calls_total", rule=odd, outcome="sandbox") == 0
    assert "callers-text" not in metrics.text

    for histogram in ("toolq_call_run_seconds", "toolq_call_queue_seconds"):
        assert (
            metrics(f"{histogram}_count", rule="shell")
            == metrics(f"{histogram}_bucket", rule="shell", le="60")
            == 3
        )
    assert metrics("toolq_call_run_seconds_bucket", rule="shell", le="0.05") <= 2
    assert metrics("toolq_call_run_seconds_sum", rule="shell") >= 0.06
    assert 0 < metrics("process_resident_memory_bytes") < metrics("process_virtual_memory_bytes")
    assert 3 < metrics("process_open_fds") < metrics("process_max_fds")

    wait_metric(w, "toolq_dead_letters", 0)
    families = set(re.findall(r"^# TYPE (\w+)", Scrape(w).text, re.MULTILINE))
    assert families == set(re.findall(METRIC_NAME, (ROOT / "docs/monitoring.md").read_text()))
    assert set(re.findall(METRIC_NAME, ALERTS.read_text())) <= {name for name, _, _ in Scrape(w).samples}


@pytest.mark.plain
def test_the_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts_test.yml")
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", cases)
    assert set(re.findall(r"alert: (\w+)", ALERTS.read_text())) == set(
        re.findall(r"Toolq\w+", cases.read_text())
    )


@pytest.mark.every_broker
def test_backlog_jobs_in_flight_and_dead_letters(toolq, broker, worker, client, tmp_path):
    job = GatedJob(client, tmp_path)
    w = worker(local(max_attempts=1, concurrency=1), http={})
    job.wait_run()
    behind = client.send_many([PING] * 7)
    wait_metric(w, "toolq_queue_backlog", 7)
    metrics = Scrape(w)
    assert metrics("toolq_jobs_in_flight") == metrics("toolq_jobs_in_flight", state="running") == 1
    assert (
        metrics("toolq_rule_jobs", rule="*", state="running")
        == metrics("toolq_containers", state="busy")
        == 1
    )
    assert metrics("toolq_dead_letters") == 0

    job.finish()
    client.results(behind)
    doomed = GatedJob(client, tmp_path, "doomed")
    doomed.wait_run()
    for guest in Path(f"/proc/{w.pid}/task/{w.pid}/children").read_text().split():
        os.kill(int(guest), signal.SIGKILL)
    assert client.result(doomed.id).kind == "worker_lost"
    doomed.finish()
    wait_metric(w, "toolq_dead_letters", 1)
    wait_metric(w, "toolq_queue_backlog", 0)
    assert Scrape(w)("toolq_container_losses_total") >= 1
    dropped = toolq("dead", "drop", doomed.id, config={"queues": [broker.queue()]})
    assert dropped.returncode == 0, dropped.stderr
    wait_metric(w, "toolq_dead_letters", 0)


def test_the_backlog_of_a_redis_that_tells_no_lag(worker, client, redis):
    """Redis 7 says no more than 6.2 does once an unread entry has been deleted."""
    client.send_many([PING] * 5)
    redis.db.xdel("toolq:requests", redis.db.xrange("toolq:requests")[2][0])
    w = worker(http={}, engine=None)
    wait_metric(w, "toolq_queue_backlog", 4, scope="pool")
    assert redis.db.xinfo_groups("toolq:requests")[0].get("lag") is None


def test_pool_hits_and_failed_starts(worker, client):
    rules = {
        "ping": {"name": "docker", "options": {"mode": "warm", "spares": 0, "max_containers": 1}},
        "shell": {"name": "docker", "options": {"image": "absent:1", "pull_policy": "never", "spares": 0}},
    }
    w = worker({"policy": {"rules": rules}}, http={})
    for _ in range(3):
        assert client.call(PING)["success"]
    metrics = Scrape(w)
    assert [metrics(f"toolq_{name}_total") for name in ("pool_hits", "pool_misses", "container_starts")] == [
        2,
        1,
        1,
    ]
    assert metrics("toolq_container_start_failures_total") == 0
    wait_metric(w, "toolq_containers", 1, state="idle")
    assert client.shell("true").kind == "image"
    assert Scrape(w)("toolq_container_start_failures_total") >= 1


def test_a_call_that_goes_to_its_sessions_owner_counts_once(worker):
    owner, other = worker(local(), http={}), worker(local(), http={})
    for w in (owner, other, other):
        assert w.http().shell("true", session_id="s").metadata["worker"] == owner.name
    for name, counts in {"toolq_calls_total": [3, 0], "toolq_sessions": [1, 0]}.items():
        assert [Scrape(w)(name) for w in (owner, other)] == counts
    assert owner.http().call({"tool": "session_close", "session_id": "s"})["success"]


def test_a_forwarded_call_has_the_far_pools_outcome_even_while_its_broker_is_down(worker, redis):
    far = worker(local(), http={})
    rule = {"name": "qworker", "options": {"endpoint": far.url}}
    redis.stop()
    near = worker({"queues": [], "policy": {"rules": {"*": rule}}}, http={})
    assert near.http().shell("exit 1").kind == "exit"
    assert Scrape(near)("toolq_calls_total", outcome="exit") == 1


def test_counts_last_through_reloads_and_a_drain(toolq, tmp_path):
    config = local(concurrency=1, drain_seconds=600, http={"listen": "127.0.0.1:0", "max_waiting": 0})
    path = toolq.config_file(config)
    with toolq.serve(path) as w:
        w.wait_ready()
        caller = w.http()
        abandoned = GatedJob(caller, tmp_path, "abandoned")
        abandoned.wait_run()
        assert caller.call(PING).kind == "no_capacity"
        caller.hang_up(abandoned.id)
        wait_metric(w, "toolq_calls_abandoned_total", 1)
        assert Scrape(w)("toolq_http_turned_away_total") == 1
        wait_for(lambda: caller.call(PING)["success"])

        for text, outcome in (("{", "failure"), (json.dumps(config), "success")):
            path.write_text(text)
            w.signal(signal.SIGHUP)
            wait_metric(w, "toolq_reloads_total", 1, outcome=outcome)
            assert Scrape(w)("toolq_last_reload_failed") == (outcome == "failure")

        job = GatedJob(caller, tmp_path)
        job.wait_run()
        w.signal(signal.SIGTERM)
        wait_metric(w, "toolq_ready", 0)
        assert Scrape(w)("toolq_calls_total", rule="*", outcome="success") == 1
        job.finish()
        assert w.wait_exit() == 0


def test_a_listener_that_only_watches(worker, client):
    w = worker(local(), http={"run": False, "token": "watcher"})
    refusal = w.http("watcher").request("POST", "/run", shell("true"))
    assert refusal.status == 404 and b"`http.run`" in refusal.body
    assert w.http().request("GET", "/metrics").status == 401
    assert readiness(w)[0]
    assert client.call(PING)["success"]
    assert Scrape(w, "watcher")("toolq_calls_total") == 1


def test_readiness_follows_redis_and_the_store(worker, redis, tmp_path):
    with RedisServer(tmp_path / "store") as store:
        w = worker(local(store_url=store.url), http={})
        wait_for(lambda: readiness(w) == (True, []))
        store.stop()
        wait_for(lambda: readiness(w) == (True, ["store"]))
        redis.stop()
        wait_for(lambda: readiness(w) == (False, ["broker", "store"]))
        assert readiness(w, "?ignore=broker")[0]
        metrics = Scrape(w)
        assert [metrics(f"toolq_{name}") for name in ("ready", "broker_up", "store_up")] == [0, 0, 0]
        wait_metric(w, "toolq_queue_backlog", None)
        store.start()
        redis.start()
        wait_for(lambda: readiness(w) == (True, []))
        assert w.stop() == 0


@pytest.mark.plain
def test_readiness_follows_kafka(worker, own_kafka):
    w = worker(local(), http={})
    wait_for(lambda: readiness(w) == (True, []))
    own_kafka.server.pause()
    wait_for(lambda: readiness(w) == (False, ["broker"]))
    own_kafka.server.resume()
    wait_for(lambda: readiness(w) == (True, []))


def test_readiness_follows_the_engine(worker, engine, tmp_path):
    socket = tmp_path / "engine"
    w = worker({"queues": []}, options={"spares": 0}, http={}, env={"DOCKER_HOST": f"unix://{socket}"})
    assert readiness(w) == readiness(w, "?ignore=broker") == (False, ["engine"])
    assert Scrape(w)("toolq_engines", state="down") == 1
    socket.symlink_to(engine.address)
    wait_for(lambda: readiness(w) == (True, []))
    assert Scrape(w)("toolq_engines", state="up") == 1
