"""The `shell` and `ping` tools, in every kind of sandbox."""

import base64
import json
import os

import pytest

from harness import shell

SANDBOXES = {
    "clean": {"name": "docker", "options": {"mode": "clean", "spares": 0}},
    "warm": {"name": "docker", "options": {"mode": "warm", "spares": 0}},
    "local": {"name": "local", "options": {}},
}


@pytest.fixture(params=SANDBOXES)
def start(request, worker):
    def with_options(config=None, **options):
        spec = SANDBOXES[request.param]
        rules = {"*": spec | {"options": spec["options"] | options}}
        return worker((config or {}) | {"policy": {"rules": rules}})

    return with_options


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.mark.every_broker
def test_a_result_has_its_fixed_form(worker, client):
    w = worker()
    result = client.call(shell("echo hi"), job_id="j1")
    assert list(result) == ["success", "status", "result", "error", "timestamp", "metadata"]
    assert (result["success"], result["status"], result["error"]) == (True, "success", None)
    assert result["result"] == {"exit_code": 0, "stdout": "hi\n", "stderr": ""}
    facts = result.metadata
    assert facts.pop("container_id") in [container["Id"] for container in w.containers()]
    assert facts.pop("queue_ms") >= 0
    assert min(facts.pop(name) for name in ("run_ms", "cpu_ms", "peak_memory_bytes")) > 0
    assert facts == {
        "job_id": "j1",
        "tool": "shell",
        "rule": "*",
        "executor": "docker",
        "mode": "clean",
        "worker": w.name,
        "attempt": 1,
    }


def test_commands(start, client):
    start()
    assert client.shell(["printf", "%s|", "a b", "$HOME", ""]).stdout == "a b|$HOME||"
    assert client.shell("ls -A; cat").stdout == ""
    assert client.shell("echo 'ünï'; yes | head -n 1").stdout == "ünï\ny\n"

    failed = client.shell("echo out; echo err >&2; exit 3")
    assert (failed["success"], failed["status"], failed.kind) == (False, "error", "exit")
    assert failed["result"] == {"exit_code": 3, "stdout": "out\n", "stderr": "err\n"}
    assert (failed.metadata["retryable"], failed.metadata["attempt"]) == (False, 1)

    missing = client.shell(["no-such-program"])
    assert (missing.kind, missing["result"]["exit_code"]) == ("exit", 127)
    assert "no-such-program" in missing["result"]["stderr"]

    crashed = client.shell("kill -SEGV $$")
    assert (crashed.kind, crashed["result"]["exit_code"]) == ("killed", 139)


def test_stdin_env_and_cwd(start, client):
    start(env={"FROM_RULE": "r", "BOTH": "rule"})
    assert client.shell("cat", stdin="a\0b\n").stdout == "a\0b\n"
    assert client.shell("wc -c", stdin="x" * 5_000_000).stdout == "5000000\n"
    assert client.shell("true", stdin="x" * 5_000_000).stdout == ""
    assert client.shell('echo "$FROM_RULE $BOTH $N"', env={"BOTH": "call", "N": 4}).stdout == "r call 4\n"
    assert client.shell('echo "$BOTH [$N]"').stdout == "rule []\n"
    assert client.shell("echo ${#BIG}", env={"BIG": "x" * 100_000}).stdout == "100000\n"
    assert client.shell("pwd", cwd="/usr").stdout == "/usr\n"
    assert client.shell("ls", cwd="sub", files={"sub/a": ""}).stdout == "a\n"

    nowhere = client.shell("pwd", cwd="/nowhere")
    assert (nowhere.kind, nowhere["result"]) == ("bad_envelope", None)
    assert "/nowhere" in nowhere["error"]


def test_files_go_in_and_come_out(start, client):
    start()
    noise = os.urandom(2_000_000)
    result = client.shell(
        "./run; stat -c %a run data/noise; mkdir -p out/deep; cp data/noise out/deep/copy; : > out/empty",
        files={
            "run": "#!/bin/sh\necho ran > out.txt",
            "data/noise": {"base64": encoded(noise), "mode": "0600"},
        },
        outputs=["*.txt", "out/**", "out.txt", "nothing*"],
    )
    assert result.stdout == "755\n600\n"
    assert result["result"]["files"] == {
        "out.txt": "ran\n",
        "out/empty": "",
        "out/deep/copy": {"base64": encoded(noise), "mode": "0600"},
    }
    assert client.shell("ls -A", outputs=["*"])["result"]["files"] == {}

    odd = client.shell(r"touch $(printf 'a\377 a\376')", outputs=["*"])
    assert sorted(odd["result"]["files"]) == [r"a\xfe", r"a\xff"]

    many = {f"d{i % 10}/f{i}": str(i) for i in range(1000)}
    assert client.shell("true", files=many, outputs=["**/f*"])["result"]["files"] == many


def test_output_that_is_not_utf8_is_kept_exactly(start, client):
    start()
    result = client.shell(r"printf 'a\377b'; printf '\303' >&2")["result"]
    assert (result["stdout"], result["stdout_base64"]) == ("a\ufffdb", encoded(b"a\xffb"))
    assert (result["stderr"], result["stderr_base64"]) == ("\ufffd", encoded(b"\xc3"))


def test_long_output_keeps_its_head_and_tail(start, client):
    start(max_output_bytes=1000)
    whole = "".join(f"{i}\n" for i in range(1, 100_001))
    result = client.shell("seq 100000")["result"]
    assert (result["stdout"], result["truncated"]) == (whole[:500] + whole[-500:], True)
    assert client.shell("cat", stdin="x" * 1000)["result"] == {
        "exit_code": 0,
        "stdout": "x" * 1000,
        "stderr": "",
    }

    cut_between_characters = client.shell("cat", stdin="€" * 1000)["result"]
    assert cut_between_characters["stdout"] == "€" * 332
    assert "stdout_base64" not in cut_between_characters


def test_a_result_is_cut_to_its_limit_unless_that_would_lose_a_file(start, client):
    start({"max_result_bytes": 10_000})
    cut = client.shell("echo first; head -c 500000 /dev/zero; echo last")
    assert len(cut.raw) <= 10_000
    assert (cut.stdout[:6], cut.stdout[-5:], cut["result"]["truncated"]) == ("first\n", "last\n", True)

    for size in (9_000, 50_000):
        refused = client.shell(f"echo kept; head -c {size} /dev/zero > f", outputs=["f"])
        assert (refused.kind, refused["result"]["stdout"]) == ("too_large", "kept\n")
    assert client.call({"tool": "ping", "arguments": {"a": "x" * 20_000}}).kind == "too_large"


def test_a_timeout_keeps_the_output_so_far(start, client):
    start()
    polite = client.time_out(
        shell("trap 'echo term; exit' TERM; sleep 100 & echo before; wait"), after="before"
    )
    assert (polite.kind, polite["result"]["stdout"]) == ("timeout", "before\nterm\n")
    assert polite.metadata["run_ms"] >= 250
    assert client.shell("echo next").stdout == "next\n"


@pytest.mark.every_broker
def test_ping_returns_its_arguments_byte_for_byte(start, client):
    start()
    arguments = rb'{"n": 1152921504606846977, "f":1.0, "s": "a\u0000b", "x": [NaN, -Infinity, "\ud800"]}'
    assert (
        b'"result":' + arguments + b"," in client.call(b'{"tool":"ping","arguments":' + arguments + b"}").raw
    )

    large = {"text": "é" * 1_000_000}
    assert client.call(json.dumps({"tool": "ping", "arguments": large}))["result"] == large
    assert client.call({"tool": "ping"})["result"] == {}


def test_the_trace_context_reaches_the_tool(start, client):
    start()
    trace_id, span_id = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
    header = f"00-{trace_id}-{span_id}-01"
    for context in ({"trace_id": trace_id, "span_id": span_id, "trace_flags": 1}, {"traceparent": header}):
        result = client.shell("printf %s $TRACEPARENT", trace_context=context)
        assert (result.stdout, result.metadata["trace_id"]) == (header, trace_id)
    assert client.shell("printf %s $TRACEPARENT", trace_context={"traceparent": "junk"}).stdout == ""


def test_the_workers_environment_stays_out(worker, client):
    worker({"policy": {"rules": {"*": "local"}}}, env={"WORKER_SECRET": "hunter2"})
    assert "hunter2" not in client.shell("env").stdout
