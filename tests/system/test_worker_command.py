"""Tools in any language, through the sentinel protocol. The program is the script that a call sends."""

import json

import pytest

BEGIN, END = "__PARROT_TOOL_RESULT_BEGIN__", "__PARROT_TOOL_RESULT_END__"
RUN_SCRIPT = "import json, sys; text = sys.stdin.read(); exec(json.loads(text)['arguments']['script'])"


def block(text):
    return f"print({BEGIN!r}); print({text!r}); print({END!r})\n"


@pytest.fixture
def run(worker, client):
    options = {"worker_command": ["python", "-u", "-c", RUN_SCRIPT], "max_output_bytes": 1000, "spares": 0}
    worker({"max_result_bytes": 1_000_000}, options=options)
    return lambda script, **fields: client.call({"tool": "custom", "arguments": {"script": script}} | fields)


def test_the_tools_own_result_is_kept(run):
    own = (
        '{"result": [1152921504606846977, 1.0, NaN], "images": ["a.png"],'
        ' "metadata": {"rows": 3, "mode": "fast", "error_kind": "forged"}}'
    )
    result = run(block(own))
    assert b'"result":[1152921504606846977, 1.0, NaN],' in result.raw
    assert (result["success"], result["status"], result["images"]) == (True, "success", ["a.png"])
    assert (result.metadata["rows"], result.metadata["mode"], result.kind) == (3, "clean", None)
    assert result.metadata["tool_metadata"] == {"mode": "fast", "error_kind": "forged"}

    echo = f"print({BEGIN!r}); print('{{\"result\":' + text + '}}'); print({END!r})"
    assert run(echo, unknown_field=[1])["result"]["unknown_field"] == [1]


def test_a_failure_is_read_from_either_member(run):
    for own in (
        {"status": "error", "error": "no city"},
        {"success": False, "status": "nope", "error": "no city"},
    ):
        result = run(block(json.dumps(own)))
        assert (result["success"], result["status"], result["error"]) == (False, "error", "no city")
        assert (result.kind, result["result"]) == ("tool_error", None)


def test_the_last_whole_block_counts_however_much_is_printed(run):
    noise = "print('x' * 3_000_000)\n"
    large = f"print({BEGIN!r}); print(json.dumps({{'result': 'y' * 500_000}})); print({END!r})\n"
    assert (
        run(block('{"result": 1}') + noise + large + noise + f"print({BEGIN!r})")["result"] == "y" * 500_000
    )
    assert run(block(json.dumps({"result": f"{END}\n{BEGIN}\n"})))["result"] == f"{END}\n{BEGIN}\n"


def test_no_usable_result(run):
    crashed = run("print('so far'); raise ValueError('boom')")
    assert (crashed.kind, crashed["result"]["stdout"]) == ("no_result", "so far\n")
    assert "ValueError: boom" in crashed["result"]["stderr"]
    assert run(block("{broken")).kind == "no_result"
    assert run(block("[]")).kind == "no_result"
    assert run(f"print({BEGIN!r}); print('1' * 2_000_000); print({END!r})").kind == "too_large"
    assert run("import time; time.sleep(100)", timeout_seconds=0.2).kind == "timeout"


def test_the_envelope_can_be_a_file(worker, client):
    script = f"cd /; echo {BEGIN}; echo '{{\"result\":'; cat \"${{1#--from=}}\"; echo '}}'; echo {END}"
    worker(options={"worker_command": ["sh", "-c", script.replace("${", "$${"), "sh", "--from={envelope}"]})
    envelope = {"tool_import_path": "pkg.mod:Thing", "arguments": {"city": "Oslo"}}
    assert client.call(envelope)["result"] == envelope
