"""toolq status, and the status page."""

import json
import os
import pty
import re
import signal
import subprocess
import unicodedata

import pytest

from harness import shell, wait_for
from harness.browser import Browser
from harness.paths import ROOT
from jobs import PING, GatedJob, local

BOARD = "toolq:status"
SECRET = "payload-7f3a"
TOKEN = "a-token-of-some-length"
MARKUP = '<img src=x onerror="window.ran=1"></td><script>window.ran=1</script>'
STEERING = "\x1b[2J\x9b\x7f\r\n\u202e\u2066\u200f\u061c\u2028"


@pytest.fixture
def report(toolq, store):
    """Waits for a report that meets a condition, and returns it."""

    def wait(condition):
        def read():
            done = toolq("status", "--json", config=store)
            assert done.returncode == 0, done.stderr
            return condition(parsed := json.loads(done.stdout)) and parsed

        return wait_for(read)

    return wait


def column(rows, key):
    return [row[key] for row in rows]


def calls(report):
    return sum(column(report["rules"], "calls"))


def width(line):
    return sum(2 if unicodedata.east_asian_width(c) == "W" else 1 for c in line)


def test_the_pool_is_added_up(worker, client, redis, report, toolq, store, tmp_path):
    config = {"policy": {"rules": {"ping": "local", "shell": "local"}}}
    workers = [worker(config, http={}) for _ in range(2)]
    for w in workers:
        assert all(w.http().call(PING | {"arguments": {"a": SECRET}})["success"] for _ in range(30))
    failed = client.shell(f"echo {SECRET} >&2; exit 3").metadata
    assert client.call({"tool": "unknown"}).kind == "no_rule"
    owner = client.shell("true", session_id="notebook", tenant="acme").metadata["worker"]
    job = GatedJob(client, tmp_path)

    pool = report(lambda r: sum(column(r["history"], "calls")) == calls(r) == 63 and r["running"])
    assert column(pool["workers"], "name") == sorted(w.name for w in workers)
    assert {(w["state"], w["engines_up"], w["version"]) for w in pool["workers"]} == {
        ("serving", 1, toolq("--version").stdout.split()[1])
    }
    assert [pool["totals"][key] for key in ("workers", "running", "sessions")] == [2, 1, 1]
    assert [(r["name"], r["calls"], r["errors"], r["running"]) for r in pool["rules"]] == [
        ("ping", 60, 0, 0),
        ("shell", 2, 1, 1),
        ("", 1, 1, 0),
    ]
    assert 0 < pool["rules"][0]["p50_us"] <= pool["rules"][0]["p99_us"]
    assert [(q["name"], q["connected"]) for q in pool["queues"]] == [
        (f"redis://127.0.0.1:{redis.port}/0 toolq:requests", 2)
    ]
    assert [(j["job_id"], j["tool"]) for j in pool["running"]] == [(job.id, "shell")]
    assert [(s["session_id"], s["tenant"], s["worker"]) for s in pool["sessions"]] == [
        ("notebook", "acme", owner)
    ]
    assert column(pool["recent"], "at_ms") == sorted(column(pool["recent"], "at_ms"), reverse=True)
    assert len(pool["recent"]) == 20
    assert {j["job_id"]: j["outcome"] for j in pool["recent"]}[failed["job_id"]] == "exit"
    assert redis.db.xlen(BOARD) == 2
    assert SECRET not in str(redis.db.xrange(BOARD))

    text = toolq("status", config=store).stdout
    assert text.startswith("2 workers: 1 running, 0 waiting.")
    assert re.search(r"^shell +1 +0 +2 +1 +[\d.]+ m?s", text, re.M), text
    assert re.search(r"^notebook +acme +shell", text, re.M), text
    asked = json.loads(toolq("status", "--json", "--url", workers[0].url).stdout)
    assert (asked["rules"], "notice" in asked) == (pool["rules"], False)

    assert client.call(
        {
            "tool": "session_close",
            "session_id": "notebook",
            "permission_context": {"session": {"tenant_id": "acme"}},
        }
    )["success"]
    for w in workers:
        w.signal(signal.SIGTERM)
    report(lambda r: column(r["workers"], "state") == ["draining"])
    job.finish()
    assert [w.wait_exit() for w in workers] == [0, 0]
    assert redis.db.keys(f"{BOARD}*") == []
    assert toolq("status", config=store).stdout == "No worker is running on this store.\n"


def test_a_killed_worker_drops_out_and_its_job_is_a_dead_letter(worker, client, report, tmp_path):
    config, queue = local(max_attempts=1), {"lease_seconds": 1}
    victim = worker(config, queue=queue)
    report(lambda r: r["workers"])
    client.send(shell(f"touch {tmp_path}/begun; sleep 600"), job_id="doomed")
    wait_for((tmp_path / "begun").exists)
    victim.kill()
    survivor = worker(config, queue=queue)
    pool = report(lambda r: r["dead"] and len(r["workers"]) == 1 and r["queues"][0].get("dead_letters") == 1)
    assert [(j["job_id"], j["outcome"], j["worker"]) for j in pool["dead"]] == [
        ("doomed", "worker_lost", survivor.name)
    ]


def test_a_worker_with_no_engine_is_degraded_and_the_backlog_shows(worker, client, report):
    client.send_many([PING] * 3)
    worker(engine=None)
    pool = report(
        lambda r: r["queues"]
        and r["queues"][0].get("backlog") == 3
        and r["workers"][0]["state"] == "degraded"
    )
    assert (pool["workers"][0]["engines_up"], pool["workers"][0]["engines"]) == (0, 1)


def test_callers_text_cannot_steer_the_terminal(worker, client, report, toolq, store):
    worker(local(drain_seconds=0))
    names = [f"a{STEERING}z", "語" * 300, "😀"]
    for name in names:
        client.result(client.send({"tool": name}, job_id=name))
        assert client.shell("true", session_id=name, tenant=name)["success"]
    pool = report(lambda r: calls(r) == 6)
    cut = [names[0], "語" * 42, "😀"]
    assert set(cut) < set(column(pool["recent"], "job_id"))
    assert sorted(column(pool["sessions"], "session_id")) == cut
    assert toolq("status", "--json", config=store).stdout.removesuffix("\n").isprintable()

    lines = toolq("status", config=store).stdout.split("\n")
    assert all(line.isprintable() for line in lines)
    assert max(map(width, lines)) == 100
    sessions = lines[next(i for i, line in enumerate(lines) if line.startswith("SESSION")) :][:4]
    assert len(set(map(width, sessions))) == 1
    assert any(line.startswith(r"a\x1b[2J") for line in sessions)


def test_posts_that_are_not_snapshots_are_passed_over(redis, report, toolq, store):
    odd = {
        "worker": {"name": "odd", "state": 7},
        "rules": [1, {"figures": "x"}],
        "history": {"": [1], "-9": 2},
    }
    odd |= {"queues": [[]], "recent": [[1], "x", {"at_ms": -1}], "step": 1e300}
    for post in ["", "[]", "{", b"\xff", '{"worker":{"name":1}}', '{"worker":[]}', json.dumps(odd)]:
        redis.db.xadd(BOARD, {"life": 600_000, "post": post})
    redis.db.xadd(BOARD, {"other": "fields"})
    assert column(report(bool)["workers"], "name") == ["odd"]
    assert toolq("status", config=store).stdout.startswith("1 worker:")


def test_the_documented_user_can_post_and_read_and_a_lesser_one_still_works(worker, client, redis, toolq):
    redis.db.execute_command(*re.search(r"ACL SETUSER .*", (ROOT / "docs/redis.md").read_text())[0].split())
    url = f"redis://toolq:PASSWORD@127.0.0.1:{redis.port}"
    w = worker(local(drain_seconds=0), queue={"url": url})
    wait_for(lambda: w.name in toolq("status", config={"store_url": url}).stdout)
    assert not redis.db.acl_log()

    redis.db.script_flush()
    redis.db.delete(BOARD)
    wait_for(lambda: redis.db.exists(BOARD))

    redis.db.execute_command("ACL", "SETUSER", "toolq", "resetkeys", "~toolq:[^s]*", "~toolq:se*")
    w.wait_log("`toolq status` will not show this worker")
    assert client.shell("echo hi", session_id="s").stdout == "hi\n"


def test_a_watch_redraws_and_outlasts_an_outage(worker, redis, toolq, store):
    w = worker(local())
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    seen = bytearray()

    def wait_on_screen(text):
        def look():
            seen.extend(reader.read() or b"")
            return text.encode() in seen

        seen.clear()
        wait_for(look, what=text)

    argv = toolq.argv(["status", "--watch"], store)
    with open(screen, "rb", buffering=0) as reader, subprocess.Popen(argv, stdout=terminal) as watch:
        try:
            wait_on_screen("\033[K1 worker: ")
            redis.stop()
            wait_on_screen("Trying again")
            redis.start()
            wait_on_screen("\033[K1 worker: ")
        finally:
            watch.terminate()
            watch.wait()
            os.close(terminal)
    assert (watch.returncode, w.running) == (0, True)


def test_without_the_store_a_worker_speaks_for_itself(worker, redis, toolq, store):
    w = worker(local(), http={})
    redis.stop()
    text = toolq("status", "--url", w.url).stdout
    assert text.startswith("Only this worker is shown") and "1 worker:" in text
    done = toolq("status", config=store)
    assert (done.returncode, done.stdout) == (1, "") and "the store" in done.stderr
    done = toolq("status", config={})
    assert done.returncode == 2 and "--url" in done.stderr


def test_who_may_read_the_data(worker, toolq):
    alone = local(queues=[])
    w = worker(alone, http={})
    assert w.http().request("GET", "/status", headers={"Host": "evil.example"}).status == 403
    assert w.http().request("POST", "/status", b"").status == 405
    for path in ("/", "/status"):
        response = w.http().request("GET", path, headers={"Origin": "http://evil.example"})
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert response.headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert "Access-Control-Allow-Origin" not in response.headers

    w = worker(alone, http={"token": TOKEN})
    assert [w.http().request("GET", path).status for path in ("/", "/page.js", "/status")] == [200, 200, 401]
    done = toolq("status", "--url", w.url)
    assert done.returncode == 1 and "TOOLQ_TOKEN" in done.stderr
    assert toolq("status", "--url", w.url, env={"TOOLQ_TOKEN": TOKEN}).stdout.startswith("1 worker:")
    done = toolq("status", "--url", f"{w.url}/elsewhere")
    assert done.returncode == 1 and "404" in done.stderr


@pytest.mark.plain
def test_the_page(worker, client, tmp_path):
    w = worker(local(), http={"token": TOKEN})
    other = worker(local(), http={})

    def log_in(token):
        browser.wait_text("#login", "Token")
        browser.evaluate(f"token.value = {json.dumps(token)}; login.requestSubmit()")

    with Browser(tmp_path) as browser:
        browser.open(w.url)
        log_in("wröng語")
        browser.wait_text("#login", "wrong")
        assert browser.text("main") == ""
        log_in(TOKEN)
        browser.wait_text("#recent", "No job has ended yet")

        client.result(client.send({"tool": MARKUP}, job_id=f"id{MARKUP}\u202e"))
        client.shell("true", session_id=MARKUP)
        job = GatedJob(client, tmp_path, job_id=MARKUP)
        browser.wait_text("#running", MARKUP)
        browser.wait_text("#sessions", MARKUP)
        browser.wait_text("#recent", f"id{MARKUP}\\u202e\t{MARKUP}")
        browser.wait_text("#workers", other.name)
        job.finish()
        wait_for(lambda: browser.evaluate("document.querySelector('#latency .curve').getAttribute('d')"))
        assert browser.evaluate("document.querySelectorAll('main img, main script').length") == 0
        assert browser.evaluate("window.ran") is None
        assert browser.complaints() == []

        assert client.call({"tool": "session_close", "session_id": MARKUP})["success"]
        assert w.stop() == 0
        browser.wait_text("#link", "offline")
        assert w.name in browser.text("#workers")

        # The scripts of another site, which a listener with no token is most open to
        browser.ask("Page.setBypassCSP", enabled=True)
        browser.open(f"{worker(local(queues=[]), http={}).url}/")
        browser.wait_text("#link", "live")
        call = json.dumps(shell(f"touch {tmp_path}/ran"))
        attempts = f"""Promise.allSettled([
            fetch("{other.url}/status"),
            fetch("{other.url}/status", {{mode: "no-cors"}}),
            fetch("{other.url}/run", {{method: "POST", mode: "no-cors", body: {json.dumps(call)}}}),
        ]).then(all => all.map(each => each.status))"""
        assert browser.evaluate(attempts) == ["rejected", "rejected", "fulfilled"]
        assert not (tmp_path / "ran").exists()
