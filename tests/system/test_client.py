"""The Python client in clients/python, against real workers."""

import asyncio
import contextlib
import gc
import http.server
import itertools
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import ROOT, RedisServer, Toolq, wait_for
from harness.parrot import Parrot
from harness.paths import CACHE
from harness.process import PATIENCE
from jobs import until
from toolq import AsyncClient, CallFailed, Client, NoResult, NoWorker, Refused, ToolqError, Unavailable

pytestmark = pytest.mark.plain

PACKAGE = ROOT / "clients/python"
LOCAL = {"policy": {"rules": {"*": "local"}}}
ANY_PORT = "127.0.0.1:0"
TOKEN = "a-token-for-the-tests"
EXAMPLE_URL = "http://127.0.0.1:9000"

# A tool that answers with its envelope.
MIRROR = """
import json, sys
print("__PARROT_TOOL_RESULT_BEGIN__")
print(json.dumps({"success": True, "status": "success", "result": json.load(sys.stdin)}))
print("__PARROT_TOOL_RESULT_END__")
"""
MIRROR_RULE = {"name": "local", "options": {"worker_command": [sys.executable, "-c", MIRROR]}}


def serve(stack, toolq, config):
    worker = stack.enter_context(toolq.serve(config))
    worker.wait_ready()
    return worker


def kafka_settings(topics):
    return {"url": topics.url, "requests": topics.requests, "replies": topics.replies, "group": topics.group}


@pytest.fixture
def stack(redis, proxy):
    """Unwinds before the servers stop."""
    with contextlib.ExitStack() as made:
        yield made


@pytest.fixture(scope="module", params=["redis", "kafka", "http"])
def settings(request, tmp_path_factory):
    """A Client's arguments, for a worker that this module's tests share."""
    directory = tmp_path_factory.mktemp(request.param)
    config = {"policy": {"rules": {"mirror": MIRROR_RULE, "*": "local"}}}
    with contextlib.ExitStack() as stack:
        if request.param == "redis":
            server = stack.enter_context(RedisServer(directory / "redis"))
            config["queues"], settings = [server.queue()], {"url": server.url}
        elif request.param == "kafka":
            topics = request.getfixturevalue("kafka_server").topics(partitions=2)
            config["queues"], settings = [topics.queue()], kafka_settings(topics)
        else:
            config["http"], settings = {"listen": ANY_PORT, "token": TOKEN}, {"token": TOKEN}
        worker = serve(stack, Toolq(directory), config)
        yield settings if "url" in settings else settings | {"url": worker.url}


@pytest.fixture(scope="module")
def caller(settings):
    with Client(**settings) as shared:
        yield shared.using(wait_seconds=2 * PATIENCE)


def test_results_and_values(caller):
    assert caller.run("shell", command="echo hi").check().stdout == "hi\n"

    failed = caller.run("shell", command="echo no >&2; exit 3")
    assert (failed.success, failed.error_kind, failed.exit_code, failed.stderr) == (False, "exit", 3, "no\n")
    with pytest.raises(CallFailed, match="exit: "):
        failed.check()

    odd = {"big": 2**200 + 1, "one": 1.0, "nan": math.nan, "inf": -math.inf, "text": "\ud800 \0 é😀 \\\udcff"}
    assert repr(caller.run("ping", **odd).result) == repr(odd)
    large = "x" * (3 << 20)
    assert caller.run("ping", large=large).result == {"large": large}
    with pytest.raises(TypeError, match="set is not JSON serializable"):
        caller.run("ping", value={1})


def test_fields_and_arguments_do_not_collide(caller):
    arguments = {"tool": 1, "self": 2, "timeout_seconds": 3, "tenant": 4, "fields": 5}
    acme = caller.using(tenant="acme", timeout_seconds=200, fields={"colour": "red"})
    sent = acme.using(user="ann").run("mirror", **arguments).check().result
    assert (sent["arguments"], sent["timeout_seconds"], sent["colour"]) == (arguments, 200, "red")
    assert sent["permission_context"] == {"session": {"tenant_id": "acme", "user_id": "ann"}}
    assert acme.run("mirror").result["permission_context"] == {"session": {"tenant_id": "acme"}}

    assert caller.using(expires_at=datetime(2020, 1, 1)).run("ping").error_kind == "expired"
    for _ in range(2):
        assert caller.call({"tool": "ping", "job_id": "mine"}).metadata["job_id"] == "mine"


def test_map_is_lazy_and_ordered(caller, tmp_path):
    numbers = itertools.count()
    results = caller.map("ping", ({"n": n} for n in numbers), window=20)
    assert [result.result["n"] for result in itertools.islice(results, 300)] == list(range(300))
    assert next(numbers) <= 320
    results.close()

    def first_ends_last():
        yield {"command": f"{until(tmp_path / 'second')}; echo 1"}
        yield {"command": f"touch {tmp_path}/second; echo 2"}
        raise OSError("the input broke")

    results = caller.map("shell", first_ends_last())
    assert [next(results).stdout, next(results).stdout] == ["1\n", "2\n"]
    with pytest.raises(OSError, match="the input broke"):
        next(results)


def test_threads_share_a_client(caller):
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(lambda n: caller.run("ping", n=n).result["n"], range(400))) == [*range(400)]


def test_async_client(settings, tmp_path):
    async def numbers():
        for n in range(50):
            yield {"n": n}

    async def main():
        async with AsyncClient(**settings) as client:
            results = await asyncio.gather(*(client.run("ping", n=n) for n in range(300)))
            assert [result.result["n"] for result in results] == list(range(300))
            for source in (numbers(), [{"n": n} for n in range(50)]):
                assert [r.result["n"] async for r in client.map("ping", source, window=8)] == list(range(50))

            with pytest.raises(NoResult):
                await client.using(wait_seconds=0.05).run("shell", command=until(tmp_path / "go"))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.run("shell", command=until(tmp_path / "go")), 0.05)
            (tmp_path / "go").touch()
            assert (await client.call({"tool": "ping"})).success

    asyncio.run(main())


def test_closing_ends_waits_and_threads(settings, tmp_path):
    before = set(threading.enumerate())
    with ThreadPoolExecutor() as threads, Client(**settings) as client:
        with pytest.raises(NoResult, match="may still run"):
            client.using(wait_seconds=0.05).run("shell", command=until(tmp_path / "go"))
        waiting = threads.submit(client.run, "shell", command=f">{tmp_path}/began; {until(tmp_path / 'go')}")
        wait_for((tmp_path / "began").exists)
        client.close()
        (tmp_path / "go").touch()
        assert "closed before the result" in str(waiting.exception())
    wait_for(lambda: not any(t.name == "toolq" for t in set(threading.enumerate()) - before))
    with pytest.raises(ToolqError, match="closed"):
        client.run("ping")


def test_redis_is_left_clean(stack, toolq, redis):
    serve(stack, toolq, LOCAL | {"queues": [redis.queue()]})
    client = Client(redis.url)
    assert client.run("ping").success
    (stream,) = redis.db.scan_iter("toolq:replies:*", _type="stream")
    wait_for(lambda: redis.db.xlen(stream) == 0)
    del client
    gc.collect()
    wait_for(lambda: not redis.db.keys("toolq:replies:*"))

    # A child neither takes its parent's replies nor closes its parent's client. Neither calls close().
    script = f"""if True:
        import os, sys, toolq
        client = toolq.Client({redis.url!r})
        client.run("ping").check()
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        print(client.run("ping", child=child).result == {{"child": child}})"""
    assert python(script, PACKAGE / "src") == "True\nTrue\n"
    assert not redis.db.keys("toolq:replies:*")


def test_a_lost_confirmation_sends_nothing_twice(stack, redis, proxy):
    wire = proxy(redis)
    threads = stack.enter_context(ThreadPoolExecutor())
    client = stack.enter_context(Client(f"redis://127.0.0.1:{wire.port}"))
    results = [threads.submit(client.run, "ping", n=0)]
    wait_for(lambda: len(wire.links) == 2)  # the reader connects once the first request is confirmed
    wire.drop_answers()
    for n in (1, 2):
        results.append(threads.submit(client.run, "ping", n=n))
        wait_for(lambda n=n: redis.db.xlen("toolq:requests") > n)
        wire.reset()

    # Playing the worker, which says `pending` unasked, and repeats itself.
    requests = [fields for _, fields in redis.db.xrange("toolq:requests")]
    assert [json.loads(fields[b"envelope"])["arguments"]["n"] for fields in requests] == [0, 1, 2]
    for fields in requests:
        for status, value in (("pending", None), ("success", "first"), ("success", "second")):
            reply = json.dumps({"status": status, "result": value})
            redis.db.xadd(fields[b"reply_to"], {"job_id": fields[b"job_id"], "result": reply})
    assert [result.result(PATIENCE).result for result in results] == ["first"] * 3


@pytest.mark.parametrize("name", ["redis", "own_kafka"])
def test_calls_outlive_a_broker_restart(request, toolq, tmp_path, name):
    broker = request.getfixturevalue(name)
    server = getattr(broker, "server", broker)
    settings = {"url": broker.url} if name == "redis" else kafka_settings(broker)
    marks = tmp_path / "marks"
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        serve(stack, toolq, LOCAL | {"queues": [broker.queue()]})
        with Client(**settings, patience_seconds=600) as client:
            running = threads.submit(
                client.run, "shell", command=f"echo a >>{marks}; {until(tmp_path / 'go')}"
            )
            wait_for(marks.exists)
            server.stop()
            (tmp_path / "go").touch()
            late = threads.submit(client.run, "shell", command=f"echo b >>{marks}")
            server.start()
            results = [running.result(3 * PATIENCE), late.result(3 * PATIENCE)]
    # A slow restart may cost the worker its hold on the first job, which then must not run again.
    assert results[0].error_kind in (None, "worker_lost") and results[1].success
    assert marks.read_text() == "a\nb\n"


def test_redis_without_a_worker_and_then_gone(stack, toolq, redis):
    client = stack.enter_context(Client(redis.url, patience_seconds=0.1))
    with pytest.raises(NoWorker, match=r"`toolq:requests`.*withdrawn.*toolq serve"):
        client.run("ping")
    assert redis.db.xlen("toolq:requests") == 0

    redis.stop()
    with pytest.raises(Unavailable, match=f"127.0.0.1:{redis.port}"):
        client.run("ping")


def test_a_slow_call_is_not_taken_for_a_missing_worker(stack, toolq, redis, tmp_path):
    serve(stack, toolq, LOCAL | {"queues": [redis.queue()]})
    threads = stack.enter_context(ThreadPoolExecutor())
    stack.callback((tmp_path / "go").touch)
    redis.client().send_shell(f">{tmp_path}/began; {until(tmp_path / 'go')}")
    wait_for((tmp_path / "began").exists)
    client = stack.enter_context(Client(redis.url, patience_seconds=0.001))
    call = threads.submit(client.run, "shell", command=until(tmp_path / "go"))
    wait_for(lambda: redis.db.info("commandstats").get("cmdstat_xread", {}).get("calls", 0) >= 3)
    (tmp_path / "go").touch()
    assert call.result(PATIENCE).success


def test_kafka_without_a_worker_is_left_clean(kafka):
    def reply_topics():
        return [name for name in kafka.server.topic_names() if name.startswith(f"{kafka.replies}.tmp-")]

    hasty = {"patience_seconds": 0.1, "properties": {"message.timeout.ms": 0}}
    with Client(**kafka_settings(kafka), **hasty) as client:
        with pytest.raises(NoWorker, match=f"the topic `{kafka.requests}`"):
            client.run("ping")
        kafka.server.create_topic(kafka.requests)
        assert not kafka.server.commits(kafka.group)  # which waits until groups have a coordinator
        with pytest.raises(NoWorker, match=f"the group `{kafka.group}`"):
            client.run("ping")
        wait_for(reply_topics)
    wait_for(lambda: not reply_topics())


@pytest.mark.parametrize("scheme", ["redis", "kafka", "http"])
def test_nothing_listens(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{unused.getsockname()[1]}"
        with Client(url, patience_seconds=3600) as client:
            for _ in range(2):
                with pytest.raises(Unavailable, match=f"{url}: .*refused"):
                    client.run("ping")


def test_wrong_credentials(stack, toolq, redis):
    url = serve(stack, toolq, LOCAL | {"http": {"listen": ANY_PORT, "token": TOKEN}}).url
    with pytest.raises(Refused, match=r"401.*`token`"):
        Client(url, token="hunter2").run("ping")

    redis.db.config_set("requirepass", "right")
    for login in ("", ":hunter2@"):
        with pytest.raises(Refused, match=r"(?i)password|authenticat") as caught:
            Client(f"redis://{login}127.0.0.1:{redis.port}").run("ping")
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "more", "complaint"),
    [
        ("127.0.0.1:6379", {}, "must start with"),
        ("redis://:hunter2/x@127.0.0.1", {}, "percent-encode"),
        ("redis://:hunter2@127.0.0.1/zero", {}, "database number"),
        ("redis://127.0.0.1?pasword=hunter2", {}, "unknown query parameter.*pasword"),
        ("redis://127.0.0.1", {"token": "hunter2"}, "`token` does not apply"),
        ("kafka://me:hunter2@127.0.0.1:9092", {}, "`properties`"),
        ("http://me:hunter2@127.0.0.1", {}, "`token`"),
        ("http://127.0.0.1", {"token": "hunter2\n"}, "newline"),
        ("http://", {}, "host"),
    ],
)
def test_bad_settings(url, more, complaint):
    with pytest.raises(ValueError, match=complaint) as caught:
        Client(url, **more)
    assert "hunter2" not in str(caught.value)


@contextlib.contextmanager
def scripted_server(*answers):
    """Each answer is a status and a body, or None to hang up. Yields the URL, and the requests' times."""
    script, times = iter(answers), []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            times.append(time.monotonic())
            answer = next(script)
            self.close_connection = answer is None
            if answer:
                body = json.dumps(answer[1]).encode()
                self.send_response(answer[0])
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Retry-After", "1")
                self.end_headers()
                self.wfile.write(body)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", times
        finally:
            server.shutdown()


def test_http_sends_again_only_what_did_not_run():
    pending = (200, {"status": "pending"})
    answers = [(429, {}), (200, {"status": "success"}), None, pending, pending, (200, "<html>")]
    with scripted_server(*answers) as (url, times), Client(url, patience_seconds=0.001) as client:
        assert client.run("ping").status == "success"
        assert times[1] - times[0] >= 1
        with pytest.raises(Unavailable, match="may have run"):
            client.run("ping")
        with pytest.raises(ToolqError, match="webhook"):
            client.run("ping")
        assert client.using(webhook_callback_url=url).run("ping").status == "pending"
        with pytest.raises(ToolqError, match="not a readable ToolResult"):
            client.run("ping")
    assert len(times) == len(answers)


def test_http_outlives_a_worker_restart(stack, toolq):
    threads = stack.enter_context(ThreadPoolExecutor())
    first = serve(
        stack, toolq, LOCAL | {"http": {"listen": "127.0.5.1:0"}}
    )  # no other test uses this address
    client = stack.enter_context(Client(first.url))
    assert client.run("ping").success
    first.stop()
    call = threads.submit(client.run, "ping")
    second = serve(stack, toolq, LOCAL | {"http": {"listen": first.url.removeprefix("http://")}})
    assert call.result(PATIENCE).metadata["worker"] == second.name


def test_http_limits(stack, toolq, tmp_path):
    limits = {"concurrency": 1, "max_envelope_bytes": 4096, "http": {"listen": ANY_PORT, "max_waiting": 1}}
    client = stack.enter_context(Client(serve(stack, toolq, LOCAL | limits).url))
    assert client.run("ping", large="x" * (8 << 20)).error_kind == "too_large"
    calls = [{"command": f"sleep 0.05; echo {n} >>{tmp_path}/marks"} for n in range(4)]
    assert all(result.success for result in client.map("shell", calls))
    assert sorted((tmp_path / "marks").read_text().split()) == ["0", "1", "2", "3"]


def python(script, path, *options):
    env = os.environ | {"PYTHONPATH": str(path)}
    return subprocess.check_output([sys.executable, *options, "-c", script], env=env, text=True, timeout=120)


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def test_installs_and_runs_the_examples(stack, toolq, tmp_path):
    # The build backend is downloaded once, and imported from its wheel, which spares each build a pip.
    backend = CACHE / "client-build/flit_core-3.12.0-py3-none-any.whl"
    offline = ("--no-index", "--no-cache-dir", "--no-build-isolation")

    def pip(*arguments):
        command = [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", *arguments]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(backend)}, check=True)

    if not backend.exists():
        pip("download", "--dest", backend.parent, "flit_core==3.12.0")

    repository = tmp_path / "repository"
    shutil.copytree(PACKAGE, repository / "clients/python", ignore=shutil.ignore_patterns("__pycache__"))
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qnm t"
    subprocess.run(git, shell=True, cwd=repository, check=True)
    pip("wheel", *offline, "--wheel-dir", tmp_path, repository / "clients/python")
    pip("install", *offline, "--no-compile", "--target", tmp_path / "wheel", *tmp_path.glob("toolq-*.whl"))
    source = f"git+file://{repository}#subdirectory=clients/python"
    pip("install", *offline, "--no-compile", "--target", tmp_path / "git", source)

    url = serve(stack, toolq, LOCAL | {"http": {"listen": ANY_PORT}}).url
    blocks = examples(PACKAGE / "README.md") + examples(ROOT / "docs/client.md")
    script = "\n".join(b for b in blocks if "parrot" not in b).replace(EXAMPLE_URL, url)
    for place in (tmp_path / "wheel", tmp_path / "git"):
        assert (place / "toolq/py.typed").exists()
        # -S leaves out site-packages, and with them every extra.
        assert " ".join(python(script, place, "-S").split()) == "hi hi 42 timeout 0 1 4 hi hi one two"

    missing = """if True:
        import toolq
        for scheme in ("redis", "kafka", None):
            try:
                toolq.Client(f"{scheme}://127.0.0.1") if scheme else toolq.ToolqExecutor
            except ImportError as error:
                print(error)"""
    assert re.findall(r"toolq\[(\w+)\]", python(missing, place, "-S")) == ["redis", "kafka", "parrot"]


PARROT_TOOLS = '''
from parrot.tools.abstract import AbstractTool
from parrot.tools.toolkit import AbstractToolkit

class Oddly(AbstractTool):
    name = "not_like_its_class"
    description = "A tool"
    access = "read"

    async def _execute(self, **arguments):
        return "ran in the caller"

class Weather(AbstractToolkit):
    tool_prefix = "sky"
    read_tools = frozenset({"forecast"})

    async def forecast(self, degrees: float, big: int) -> str:
        """A toolkit's tool."""
        return "ran in the caller"
'''

PARROT_CALLER = """
import asyncio, math
from parrot.tools.executors.abstract import build_envelope_from_tool
from parrot.tools.manager import ToolManager
from mirrored import Oddly, Weather

async def main(example, dead_url):
    scope = {}
    exec(example, scope)
    executor = scope["executor"]
    direct = await asyncio.gather(*(Oddly(executor=executor).execute() for _ in range(3)))
    bare = await executor.execute(build_envelope_from_tool(Oddly(), {}))
    await executor.close()
    again = await Oddly(executor=executor).execute()

    rules = {"*": scope["policy"]["rules"]["python_repl"]}
    manager = ToolManager(execution_policy={"rules": rules})
    manager.register_toolkit(Weather())
    kit = await manager.get_tool("sky_forecast").execute(degrees=math.nan, big=2**70 + 1)

    lost = await Oddly(executor=type(executor)(dead_url)).execute()
    return {
        "names": [result.result.get("tool") for result in (*direct, bare, again, kit)],
        "kit": [kit.metadata["rule"], kit.result["method_name"], repr(kit.result["arguments"])],
        "lost": [lost.status, lost.error],
    }
"""


def test_executor_sends_the_tools_name(stack, toolq, redis, tmp_path):
    rules = {"mirrored:Oddly": MIRROR_RULE, "sky_*": MIRROR_RULE | {"imports": ["mirrored:*"]}}
    serve(stack, toolq, {"queues": [redis.queue()], "policy": {"rules": rules}})
    parrot = Parrot(tmp_path)
    (parrot.project / "mirrored.py").write_text(PARROT_TOOLS)
    (example,) = (block for block in examples(ROOT / "docs/client.md") if "parrot" in block)
    answer = parrot.run(
        PARROT_CALLER,
        env={"PYTHONPATH": str(PACKAGE / "src")},
        example=example.replace("redis://127.0.0.1:6379", redis.url),
        dead_url=f"redis+unix://{tmp_path}/no-socket",
    )
    name = "not_like_its_class"
    assert answer["names"] == [name, name, name, None, name, "sky_forecast"]
    assert answer["kit"] == ["sky_*", "forecast", repr({"degrees": math.nan, "big": 2**70 + 1})]
    assert answer["lost"][0] == "error" and "no-socket" in answer["lost"][1]
