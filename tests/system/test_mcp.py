"""`toolq mcp`, with the official SDK's client, and line by line for what that would not send."""

import asyncio
import base64
import contextlib
import json
import queue
import re
import select
import signal
import socket
import subprocess
import threading

import jsonschema
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from harness import PYTHON_IMAGE, shell, wait_for
from harness.process import PATIENCE
from harness.product import check_sanitizers
from jobs import is_alive

LOCAL = {"policy": {"rules": {"builtin": "local"}}}
FILE_TOOLS = {"read_file", "write_file", "edit_file", "grep", "glob"}
SHELL_TOOLS = {"shell", "process_output", "process_kill", "session_close"}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


def on_docker(image):
    return {"policy": {"rules": {"builtin": {"name": "docker", "options": {"image": image}}}}}


def with_sdk(toolq, config, use, *options, engine=None, mode="auto"):
    """Awaits use(client)."""
    command, *arguments = toolq.argv(["mcp", *options], config)
    server = StdioServerParameters(command=command, args=arguments, env=toolq.environment(None, engine))
    log = toolq.new_path(".log")

    async def main(errors):
        async with Client(stdio_client(server, errors), mode=mode) as client:
            await use(client)

    with log.open("w") as errors:
        asyncio.run(main(errors))
    check_sanitizers(log.read_text())


async def text_of(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


def request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def call(request_id, tool, **arguments):
    return request(request_id, "tools/call", name=tool, arguments=arguments)


def cancel(request_id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}


class Server:
    """Every line that it writes must be JSON."""

    def __init__(self, toolq, config, options, engine):
        self.log = toolq.new_path(".log")
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(
                toolq.argv(["mcp", *options], config),
                env=toolq.environment(None, engine),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        self.lines = queue.Queue()
        self.reader = threading.Thread(target=lambda: [*map(self.lines.put, self.process.stdout)])

    def send(self, *messages):
        for message in messages:
            self.process.stdin.write(message if isinstance(message, bytes) else json.dumps(message).encode())
            self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def receive(self):
        if not self.reader.ident:
            self.reader.start()
        return json.loads(self.lines.get(timeout=PATIENCE))

    def ask(self, message):
        self.send(message)
        return self.receive()

    def initialize(self, version="2025-11-25"):
        return self.ask(request(0, "initialize", protocolVersion=version))["result"]["protocolVersion"]

    def run(self, tool, **arguments):
        return self.ask(call("run", tool, **arguments))["result"]

    def shell(self, command, **arguments):
        return self.run("shell", command=command, **arguments)["structuredContent"]

    def end(self):
        self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.end()
        self.process.kill()
        if self.reader.ident:
            self.reader.join()
        self.process.stdout.close()
        check_sanitizers(self.log.read_text())


@pytest.fixture
def mcp(toolq):
    with contextlib.ExitStack() as servers:

        def start(config=LOCAL, *options, engine=None, initialized=True):
            server = servers.enter_context(contextlib.closing(Server(toolq, config, options, engine)))
            if initialized:
                server.initialize()
            return server

        yield start


@pytest.fixture
def pool(toolq, redis):
    """A worker with no containers, on Redis and HTTP."""
    settings = {"queues": [redis.queue()], "http": {"listen": "127.0.0.1:0"}, "drain_seconds": 0}
    with toolq.serve(LOCAL | settings) as worker:
        worker.wait_ready()
        yield worker


def start_sleeper(server, request_id, path):
    """Returns the pid of a call that does not end by itself."""
    server.send(call(request_id, "shell", command=f"echo $$ > {path}; exec sleep 600"))
    return int(wait_for(lambda: path.exists() and path.read_text()))


async def use_every_tool(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools.keys() == SHELL_TOOLS | FILE_TOOLS | {"python"}
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert reading == {"read_file", "grep", "glob", "process_output"}

    failed = await client.call_tool("shell", {"command": "echo out; printf err >&2; exit 3"})
    assert failed.is_error
    assert [block.text for block in failed.content] == ["out\n[stderr]\nerr\n[exit_code: 3]"]
    assert failed.structured_content.items() >= {"exit_code": 3, "stdout": "out\n", "stderr": "err"}.items()
    assert await text_of(client, "python", code="print(6 * 7)") == "42\n[exit_code: 0]"
    with pytest.raises(MCPError, match="no tool"):
        await client.call_tool("ping", {})

    await text_of(client, "write_file", path="src/a.py", content="x = 1\ny = 2\n")
    await text_of(client, "edit_file", path="src/a.py", old_string="2", new_string="3")
    assert (await text_of(client, "read_file", path="src/a.py", offset=2)).startswith("y = 3\n[")
    found = await text_of(client, "grep", pattern=r"y = \d", context=1)
    assert found == "/workspace/src/a.py-1-x = 1\n/workspace/src/a.py:2:y = 3"
    assert await text_of(client, "glob", pattern="src/*.py") == "/workspace/src/a.py"
    assert await text_of(client, "glob", pattern="*.c") == "[no matches]"
    await text_of(client, "shell", command="base64 -d > dot", stdin=PIXEL)
    image = (await client.call_tool("read_file", {"path": "dot"})).content[1]
    assert (image.mime_type, image.data) == ("image/png", PIXEL)

    await text_of(client, "python", code="kept = 5", persist=True)
    assert (await text_of(client, "python", code="print(kept)", persist=True)).startswith("5\n")

    started = await client.call_tool("shell", {"command": "echo up; exec sleep 600", "background": True})
    process = {"process_id": started.structured_content["process_id"]}
    assert process["process_id"] in started.content[0].text
    output = await text_of(client, "process_output", **process, wait_seconds=PATIENCE)
    assert output.startswith("up\n[") and "running: true" in output and "stdout_offset: 3" in output
    assert "running: false" in await text_of(client, "process_kill", **process)


def test_the_sdk_uses_every_tool_in_process(toolq, engine):
    async def use(client):
        assert client.protocol_version == "2026-07-28"
        await use_every_tool(client)

    with_sdk(toolq, on_docker(PYTHON_IMAGE), use, engine=engine)


def test_the_sdk_uses_every_tool_through_redis_after_a_handshake(toolq, redis, worker):
    async def use(client):
        assert client.protocol_version == "2025-11-25"
        await use_every_tool(client)

    worker(options={"spares": 0})
    with_sdk(toolq, {"queues": [redis.queue()]}, use, mode="legacy")


@pytest.mark.plain
def test_a_plot_is_an_image(toolq, engine, science_image):
    async def use(client):
        code = "import matplotlib.pyplot as p; p.plot([1, 2]); p.show()"
        text, image = (await client.call_tool("python", {"code": code})).content
        assert "shown as image 1" in text.text
        assert image.mime_type == "image/png"
        assert base64.b64decode(image.data).startswith(b"\x89PNG")

    with_sdk(toolq, on_docker(science_image), use, engine=engine)


def test_versions(mcp):
    server = mcp(initialized=False)
    assert server.ask(request(1, "ping"))["result"] == {}
    assert "initialize" in server.ask(request(1, "tools/list"))["error"]["message"]
    error = server.ask(request(1, "tools/list", _meta={"io.modelcontextprotocol/protocolVersion": "9"}))[
        "error"
    ]
    assert (error["code"], error["data"]["requested"]) == (-32022, "9")
    assert "2026-07-28" in error["data"]["supported"]
    assert server.initialize("1999-01-01") == "2025-11-25"
    for version, structured in [("2024-11-05", False), ("2025-03-26", False), ("2025-06-18", True)]:
        assert server.initialize(version) == version
        assert ("structuredContent" in server.run("shell", command="true")) == structured


def test_bad_messages_are_refused_and_the_server_goes_on(mcp):
    server = mcp(LOCAL | {"max_envelope_bytes": 100_000})
    for message, request_id, code in [
        (b"{nope", None, -32700),
        (b'"\xff"', None, -32700),
        (b"42", None, -32600),
        ([], None, -32600),
        ([request(1, "ping")] * 101, None, -32600),
        ({"id": 1, "method": "ping"}, 1, -32600),
        (request(None, "ping"), None, -32600),
        (request(float("nan"), "ping"), None, -32600),
        (request(2, "ping") | {"params": []}, 2, -32600),
        (request("3", "resources/list"), "3", -32601),
        (request(4, "\u00e9" * 200), 4, -32601),
        (request(5, "tools/call"), 5, -32602),
        (request(6, "tools/call", name="shell", arguments="ls"), 6, -32602),
        (call(2**63 + 1, "os:system"), 2**63 + 1, -32602),
        (call("big", "shell", command="x" * 1_000_000), "big", -32600),
    ]:
        answer = server.ask(message)
        assert (answer["id"], answer["error"]["code"]) == (request_id, code)

    unknown = {"jsonrpc": "2.0", "method": "notifications/unknown"}
    server.send(b"", unknown, [unknown], cancel(99), {"jsonrpc": "2.0", "id": 1, "result": {}})
    assert server.ask(b"\xef\xbb\xbf" + json.dumps(request(7, "ping")).encode() + b"\r")["id"] == 7
    answers = server.ask([call(1, "shell", command="true"), unknown, request("1", "ping")])
    assert {answer["id"] for answer in answers} == {1, "1"}
    assert server.end() == 0


def test_results_are_short_and_failures_say_why(mcp):
    server = mcp(LOCAL, "--max-text", "102")
    long = server.shell("printf 'h'; printf 'é%.0s' $(seq 1000); printf 't'; printf '\\377' >&2")
    assert long.keys() == {"exit_code", "stdout", "stderr"}
    assert (
        long["stdout"] == f"h{'é' * 25}\n[1900 bytes are left out here: ask for a smaller part]\n{'é' * 25}t"
    )
    assert server.shell("sleep 600", timeout_seconds=0.05)["error_kind"] == "timeout"
    wrong = server.run("shell", comand="ls")
    assert wrong["isError"] and "`comand` is unknown" in wrong["content"][0]["text"]

    server.shell("touch $(seq 100)")
    listed = server.run("glob", pattern="*")
    assert 0 < len(listed["structuredContent"]["matches"]) < 100
    assert listed["content"][0]["text"].endswith("\n[truncated: true]")

    files = {"a.png": {"base64": PIXEL}, "b.png": {"base64": "/wA="}}
    result = server.run("shell", command="true", files=files, outputs=["*.png"])
    assert result["content"][1:] == [{"type": "image", "mimeType": "image/png", "data": PIXEL}]
    assert result["structuredContent"]["files"]["b.png"] == "[2 bytes that are not text]"


def test_following_a_process_by_its_offsets_misses_nothing(mcp):
    server = mcp()
    process = server.shell("seq 40000", background=True)["process_id"]
    state, output = {"running": True, "stdout_offset": 0}, ""
    while state["running"] or state["more"]:
        place = {"process_id": process, "stdout_offset": state["stdout_offset"]}
        state = server.run("process_output", **place, wait_seconds=PATIENCE)["structuredContent"]
        output += state["stdout"]
    assert output.split() == [str(n) for n in range(1, 40001)]


def test_images_past_a_limit_are_only_described(mcp):
    server = mcp()
    files = {f"{n}.png": {"base64": PIXEL} for n in range(21)}
    many = server.run("shell", command="true", files=files, outputs=["*.png"])
    assert len(many["content"]) == 1 + 20 and "not shown" in many["content"][0]["text"]
    large = server.run("shell", command="truncate -s 4M 0.png", outputs=["0.png"])
    for result in (large, server.run("read_file", path="0.png")):
        assert len(result["content"]) == 1 and "too large" in result["content"][0]["text"]


def test_the_arguments_offered_are_those_that_the_built_ins_take(mcp):
    server = mcp()
    server.run("shell", command="true")  # the process tools need a session
    for tool in server.ask(request(1, "tools/list"))["result"]["tools"]:
        if arguments := tool["inputSchema"]["properties"].keys() - {"timeout_seconds"}:
            error = server.run(tool["name"], nonsense=1)["structuredContent"]["error"]
            taken = set(re.findall(r"\w+", error.partition("is unknown: use")[2]))
            assert arguments == taken - {"or", "files", "outputs", "cases"}, tool["name"]


def test_only_what_the_policy_runs_is_offered(mcp, toolq):
    server = mcp({"policy": {"rules": {"shell": "local", "grep": "local"}}})
    assert {t["name"] for t in server.ask(request(1, "tools/list"))["result"]["tools"]} == SHELL_TOOLS | {
        "grep"
    }
    assert server.ask(call(2, "python", code=""))["error"]["code"] == -32602

    refused = toolq("mcp", config={"policy": {"rules": {"mine": "local"}}})
    assert (refused.returncode, refused.stdout) == (2, "") and "builtin" in refused.stderr
    assert toolq("mcp", "--session", "").returncode == 2


@pytest.mark.parametrize("way", ["process", "http"])
def test_a_cancelled_call_is_killed_and_not_answered(mcp, pool, tmp_path, way):
    server = mcp(LOCAL, *(["--url", pool.url] if way == "http" else []))
    number, text = start_sleeper(server, 1, tmp_path / "a"), start_sleeper(server, "1", tmp_path / "b")
    server.shell("echo kept > note")
    server.send(cancel(1))
    wait_for(lambda: not is_alive(number))
    assert server.shell("cat note")["stdout"] == "kept\n"
    assert is_alive(text)
    assert server.end() == 0
    wait_for(lambda: not is_alive(text))
    server.reader.join()
    assert server.lines.empty()


def test_a_client_has_its_own_session_until_it_leaves(mcp, pool, redis, tmp_path):
    leaving, signalled = (mcp({"queues": [redis.queue()]}) for _ in range(2))
    leaving.shell("touch note")
    assert signalled.shell("cat note")["exit_code"] == 1
    first, second = start_sleeper(leaving, 1, tmp_path / "a"), start_sleeper(signalled, 1, tmp_path / "b")
    assert leaving.end() == 0
    wait_for(lambda: not is_alive(first))
    assert is_alive(second)
    signalled.process.send_signal(signal.SIGTERM)
    assert signalled.process.wait(PATIENCE) == 0
    wait_for(lambda: not is_alive(second))


def test_a_named_session_is_kept_for_its_tenant_and_user(mcp, pool, redis, client):
    server = mcp({"queues": [redis.queue()]}, "--session", "task", "--tenant", "acme", "--user", "ann")
    server.shell("echo hi > note")
    assert server.end() == 0
    assert client.call(shell("cat note", session_id="task", tenant="acme", user="ann")).stdout == "hi\n"


def test_a_lost_session_is_reported_until_the_model_closes_it(mcp, engine):
    server = mcp(on_docker(PYTHON_IMAGE), engine=engine)
    server.shell("touch note")
    for container in engine.containers(f"toolq.worker={socket.gethostname()}-{server.process.pid}"):
        engine.kill(container["Id"])
    wait_for(lambda: server.shell("true").get("error_kind") == "session_lost")
    lost = server.run("shell", command="ls")
    assert lost["isError"] and "call the tool `session_close`" in lost["content"][0]["text"]
    assert not server.run("session_close")["isError"]
    assert server.shell("ls") == {"exit_code": 0, "stdout": "", "stderr": ""}


def test_a_broker_that_refuses_fails_calls_only_until_it_is_mended(mcp, pool, redis):
    user = ["ACL", "SETUSER", "late", "on", ">secret", "~*", "&*", "+@all"]
    server = mcp({"queues": [{"url": f"redis://late:secret@127.0.0.1:{redis.port}"}]})
    assert "out of reach" in server.shell("true")["error"]
    redis.db.execute_command(*user)
    wait_for(lambda: server.shell("true").get("exit_code") == 0)
    assert server.end() == 0


def test_with_no_worker_calls_are_limited_and_the_server_still_ends(mcp, redis):
    server = mcp({"queues": [redis.queue()]})
    server.send(*(call(n, "shell", command="true") for n in range(1025)))
    answer = server.receive()
    assert (answer["id"], answer["result"]["structuredContent"]["error_kind"]) == (1024, "no_capacity")
    wait_for(lambda: redis.db.xlen("toolq:requests") == 1024)
    assert server.end() == 0
    assert "may still be open" in server.log.read_text()


def test_a_client_that_does_not_read_is_not_read_from_and_loses_nothing(mcp):
    server = mcp(initialized=False)
    server.send(request(0, "initialize"))
    sent = 0
    while select.select([], [server.process.stdin], [], 0.3)[1]:
        sent += 1
        server.send(request(sent, "tools/list"))
        assert sent < 10_000
    assert [server.receive()["id"] for _ in range(sent + 1)] == list(range(sent + 1))


def test_unread_or_closed_output_does_not_keep_the_server(mcp):
    stuck, deaf = mcp(initialized=False), mcp(initialized=False)
    stuck.send(request(0, "initialize"), *(request(n, "tools/list") for n in range(300)))
    assert stuck.process.stdout.read(1) == b"{"
    stuck.process.send_signal(signal.SIGTERM)
    assert stuck.process.wait(PATIENCE) == 0

    deaf.process.stdout.close()
    deaf.send(request(1, "ping"))
    assert deaf.process.wait(PATIENCE) == 1
    assert "cannot write standard output" in deaf.log.read_text()
