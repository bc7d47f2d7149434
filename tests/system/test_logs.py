"""What a worker logs, and what it never does."""

import datetime
import json
import re

import pytest

from harness import RedisServer, free_port, python, shell
from jobs import PING, local

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACED = {"trace_context": {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}}
FORGERY = 'a"b\\\n2027-01-01T00:00:00.000Z error: forged\x1b[2J'
MARK = "hunter2"


def entries(text):
    return [json.loads(line) for line in text.splitlines()]


def test_json_lines_have_a_jobs_ids_and_outcome(worker, client):
    w = worker(local(log={"format": "json", "level": "debug"}))
    client.result(client.send(shell("exit 1") | TRACED, job_id=FORGERY))
    assert w.stop() == 0
    for entry in entries(w.log):
        assert entry["level"] in ("debug", "info", "warning") and entry["message"]
        assert datetime.datetime.strptime(entry["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
    (line,) = (entry for entry in entries(w.log) if entry["message"] == "finished")
    expected = {"job_id": FORGERY, "trace_id": TRACE, "outcome": "exit", "rule": "*", "attempt": 1}
    assert expected.items() <= line.items()
    assert line["run_ms"] > 0 and line["queue_ms"] >= 0


def test_a_callers_text_cannot_forge_a_line(worker, client):
    w = worker(local(log={"level": "debug"}))
    client.result(client.send(PING | TRACED, job_id=FORGERY))
    (line,) = (line for line in w.log.splitlines() if "forged" in line)
    assert re.fullmatch(
        rf'\S+ debug: job a.*: finished outcome="success" rule="\*" .* \(trace {TRACE}\)', line
    )
    assert line.isprintable()


def test_by_default_only_failures_of_the_infrastructure_get_a_line_and_not_all(worker, client):
    broken = {"name": "docker", "options": {"image": "absent:1", "pull_policy": "never"}}
    w = worker({"policy": {"rules": {"shell": "local", "ping": broken}}})
    assert client.shell("true")["success"] and client.shell("false").kind == "exit"
    assert {result.kind for result in client.results(client.send_many([PING] * 50))} == {"image"}
    lines = [line for line in w.log.splitlines() if "finished" in line]
    assert 1 <= len(lines) < 10
    assert all(re.search(r'warning: job \S+: finished outcome="image" rule="ping"', line) for line in lines)


def test_a_level_leaves_out_what_is_below_it_and_a_fatal_error_is_json_too(toolq, tmp_path):
    with RedisServer(tmp_path / "redis", "--requirepass", "right") as server:
        queues = [{"url": f"redis://:{MARK}@127.0.0.1:{server.port}"}]
        log = {"format": "json", "level": "error"}
        done = toolq("serve", config=local(queues=queues, log=log, http={"listen": "127.0.0.1:0"}))
    (entry,) = entries(done.stderr)
    assert (done.returncode, entry["level"]) == (1, "error")
    assert "WRONGPASS" in entry["message"] and MARK not in done.stderr


@pytest.mark.every_broker
def test_no_payload_or_secret_is_logged(worker, broker, client):
    nowhere = f"127.0.0.1:{free_port()}"
    rules = {
        "builtin": {"name": "docker", "options": {"env": {"KEY": MARK}}},
        "python": {
            "name": "docker",
            "options": {"image": "absent:1", "pull_policy": "never", "env": {"KEY": MARK}},
        },
        "loads": {"name": "docker", "imports": ["json:loads"]},
        "far": {"name": "qworker", "options": {"endpoint": f"http://{nowhere}", "api_token": MARK}},
    }
    queue = broker.queue()
    on_kafka = queue["url"].startswith("kafka")
    if on_kafka:
        queue["properties"] = queue.get("properties", {}) | {"debug": "all", "ssl.key.password": MARK}
    config = {
        "queues": [queue],
        "store_url": f"redis://user:{MARK}@{nowhere}",
        "policy": {"rules": rules},
        "webhooks": {
            "allow": [f"http://{nowhere}/"],
            "secret": "whsec_" + (MARK + "A") * 4,
            "retry_seconds": 0,
        },
        "log": {"format": "json", "level": "debug"},
    }
    w = worker(config, http={"token": MARK})
    calls = [
        (shell(f"echo {MARK} $KEY $MINE; cat >&2", env={"MINE": MARK}, stdin=MARK), None),
        (shell(f"echo {MARK} >&2; exit 1"), "exit"),
        ({"tool": "loads", "tool_import_path": "json:loads", "arguments": {"s": MARK}}, "tool_error"),
        (shell([f"/{MARK}"]), "exit"),
        ({"tool": "shell", "arguments": {MARK: MARK}}, "bad_envelope"),
        (python(f"print('{MARK}')"), "image"),
        (PING | {"webhook_callback_url": f"http://user:{MARK}@{nowhere}/"}, "forbidden"),
        (f'{{"tool": {MARK}', "bad_envelope"),
    ]
    assert [client.call(envelope).kind for envelope, _ in calls] == [kind for _, kind in calls]
    client.send(shell(f"echo {MARK}", webhook_callback_url=f"http://{nowhere}/{MARK}?key={MARK}"))
    w.wait_log("its webhook is now a dead letter")
    assert w.http(MARK).shell(f"echo {MARK}")["success"]
    assert w.http(f"wrong-{MARK}").call(PING).kind == "forbidden"
    assert w.stop() == 0

    messages = [entry["message"] for entry in entries(w.log)]
    assert messages.count("finished") == len(calls) + 2
    assert any(message.startswith("librdkafka") for message in messages) == on_kafka
    assert MARK not in w.log
