"""Requests that are wrong get a result that says why, and the next one runs."""

import pytest

from harness import shell, wait_for

LOCAL = {"policy": {"rules": {"*": "local"}}, "max_envelope_bytes": 1_000_000}

REFUSALS = [
    (b'{"tool": "shell", ', "bad_envelope", "line 1, column 19"),
    (b'{"tool": "ping"} trailing', "bad_envelope", "more text"),
    (b'{"tool": "\xff"}', "bad_envelope", "not UTF-8"),
    (b"[]", "bad_envelope", "must be a JSON object"),
    (b"{}", "bad_envelope", "`tool` or `tool_import_path`"),
    (b'{"tool": "ping", "tool": "shell"}', "bad_envelope", "`tool` is given twice"),
    (b'{"tool": "ping", "arguments": {"a": ' + b"[" * 100_000, "bad_envelope", "256 levels"),
    ({"tool": 5}, "bad_envelope", "`tool` must be a string, not a number"),
    ({"tool": "ping\0"}, "bad_envelope", "NUL"),
    ({"tool": "ping", "arguments": []}, "bad_envelope", "`arguments` must be an object"),
    ({"tool": "ping", "timeout_seconds": 0}, "bad_envelope", "`timeout_seconds`"),
    ({"tool": "ping", "timeout_seconds": float("nan")}, "bad_envelope", "`timeout_seconds`"),
    ({"tool": "ping", "envelope_version": 2}, "bad_envelope", "`envelope_version` must be 1"),
    ({"tool": "ping", "expires_at": "tomorrow"}, "bad_envelope", "RFC 3339"),
    ({"tool": "ping", "expires_at": "2020-01-01T00:00:00.5+02:00"}, "expired", "`expires_at`"),
    ({"tool": "ping", "permission_context": {"session": {"tenant_id": []}}}, "bad_envelope", "`tenant_id`"),
    ({"tool": "ping", "session_id": []}, "bad_envelope", "`session_id` must be"),
    ({"tool": "ping", "arguments": {"a": "x" * 1_000_000}}, "too_large", "`max_envelope_bytes`"),
    ({"tool": "unheard_of"}, "no_rule", "`worker_command`"),
    ({"tool": "shell"}, "bad_envelope", "`command` is missing"),
    ({"tool": "shell", "arguments": {"cmd": "true"}}, "bad_envelope", "`cmd` is unknown: use command"),
    (shell([]), "bad_envelope", "empty array"),
    (shell(["echo", 1]), "bad_envelope", "must be a string"),
    (shell("echo a\0b"), "bad_envelope", "NUL"),
    (shell("#" * 200_000), "too_large", "`stdin` or `files`"),
    (shell("true", env={"A=B": ""}), "bad_envelope", "'='"),
    (shell("true", env={"A": {}}), "bad_envelope", "`A` must be"),
    (shell("true", files={"../escape": ""}), "bad_envelope", "`..`"),
    (shell("true", files={"a/../../escape": ""}), "bad_envelope", "`..`"),
    (shell("true", files={"/tmp/escape": ""}), "bad_envelope", "absolute"),
    (shell("true", files={"dir/": ""}), "bad_envelope", "directory"),
    (shell("true", files={"a": "", "a/b": ""}), "bad_envelope", "a/b"),
    (shell("true", files={"f": {"base64": "QUJD-_"}}), "bad_envelope", "standard alphabet"),
    (shell("true", files={"f": {"base64": "QUJ"}}), "bad_envelope", "padding"),
    (shell("true", files={"f": {"base64": "", "mode": "4755"}}), "bad_envelope", "`mode`"),
    (shell("true", outputs=["*"] * 1001), "too_large", "1000 globs"),
    (shell("true", outputs=["../*"]), "bad_envelope", "`..`"),
]


@pytest.mark.every_broker
def test_each_refusal_names_its_cause(worker, client):
    worker(LOCAL)
    for envelope, kind, cause in REFUSALS:
        result = client.call(envelope)
        assert (result["success"], result["status"], result.kind) == (False, "error", kind), result
        assert cause in result["error"]
        assert "result" in result
        assert client.shell("echo next").stdout == "next\n"


@pytest.mark.every_broker
def test_what_is_harmless_is_accepted(worker, client):
    worker(LOCAL)
    assert client.call(b'\xef\xbb\xbf\r\n{"tool": "ping"}\r\n')["success"]
    assert client.call({"tool": "ping", "arguments": None, "session_id": None, "stream": False, "x": 1})[
        "success"
    ]
    assert client.call({"tool": "ping", "expires_at": "2999-01-01T00:00:00Z", "timeout_seconds": 1e300})[
        "success"
    ]


@pytest.mark.every_broker
def test_a_request_and_a_result_can_be_near_the_default_limits(worker, client):
    worker({"policy": LOCAL["policy"]})
    arguments = {"text": "x" * (15 << 20)}
    assert client.call({"tool": "ping", "arguments": arguments})["result"] == arguments
    assert client.call({"tool": "ping", "padding": "x" * (16 << 20)}).kind == "too_large"


@pytest.mark.plain
def test_a_large_call_comes_back_whole_and_its_memory_is_returned(worker, client):
    w = worker({"policy": {"rules": {"*": {"name": "local", "options": {"max_output_bytes": 12_000_000}}}}})
    text = "".join(f'\t"{number}" größer \\ 東京\r\n' for number in range(300_000))
    before = w.memory_bytes()
    assert client.shell("cat", stdin=text).stdout == text
    wait_for(lambda: w.memory_bytes() - before < len(text))
