"""The worker's image, and the compose file. The workers share nothing with the engine but its socket."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PYTHON_IMAGE, Result, python, shell, wait_for
from harness.compose import RUNTIME_IMAGE, WORKER_IMAGE, Compose, build_worker_image

pytestmark = pytest.mark.plain

PASSWORD = "0123abcd"


@pytest.fixture(scope="module")
def image(engine, tmp_path_factory):
    build_worker_image(engine, tmp_path_factory.mktemp("image"))
    yield WORKER_IMAGE
    engine.docker("rmi", "--force", WORKER_IMAGE)


@pytest.fixture
def compose(engine, tmp_path):
    variables = {
        "DOCKER_SOCKET": engine.address,
        "DOCKER_GID": os.stat(engine.address).st_gid,
        "DOCKER_TOOL_IMAGE": PYTHON_IMAGE,
        "REDIS_PASSWORD": PASSWORD,
        "REDIS_IMAGE": RUNTIME_IMAGE,
        "TOOLQ_IMAGE": WORKER_IMAGE,
    }
    with Compose(engine, tmp_path, **variables) as project:
        yield project


def submit(engine, *envelopes):
    """Calls from the engine's host, through the published port."""
    done = subprocess.run(
        [
            *("docker", "run", "--rm", "--interactive", "--network=host"),
            *(f"--env=REDIS_URL=redis://:{PASSWORD}@127.0.0.1", WORKER_IMAGE, "submit", "-"),
        ],
        env=engine.client_environment(),
        input="\n".join(map(json.dumps, envelopes)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    results = [Result(line) for line in done.stdout.splitlines()]
    assert len(results) == len(envelopes), done.stderr
    return results


def sandboxes(engine, container, state=None):
    """Those of the worker in that container, whose host name begins the worker's name."""
    found = [each for each in engine.containers("toolq.worker") if state in (None, each["State"])]
    return [each["Id"] for each in found if each["Labels"]["toolq.worker"].startswith(container[:12])]


def hosts_in_status(compose):
    status = json.loads(compose.run("exec", "-T", "worker", "toolq", "status", "--json").stdout)
    return {worker["name"].partition("-")[0] for worker in status["workers"]}


def kill_worker(engine, container):
    """A sandbox that was not started yet waits for a sweep, and the others must go by themselves."""
    running = sandboxes(engine, container, "running")
    assert running
    engine.docker("kill", container)
    wait_for(lambda: not any(map(engine.inspect, running)), what="the killed worker's sandboxes to go")
    for sandbox in sandboxes(engine, container):
        engine.remove(sandbox)


def held_shell():
    """A call that runs until release() lets it go."""
    return shell("touch /tmp/held; while [ -e /tmp/held ]; do sleep 0.05; done; echo released")


def find_held(engine, containers):
    """Waits for held_shell() to run under one of those workers. Returns the worker, and the sandbox."""

    def look():
        for container in containers:
            for sandbox in sandboxes(engine, container):
                probe = ("docker", "exec", sandbox, "test", "-e", "/tmp/held")
                if (
                    subprocess.run(probe, env=engine.client_environment(), capture_output=True).returncode
                    == 0
                ):
                    return container, sandbox
        return None

    return wait_for(look, 60, "the held call to start")


def release(engine, sandbox):
    """The wipe after the call may kill this before it has exited."""
    subprocess.run(["docker", "exec", sandbox, "rm", "/tmp/held"], env=engine.client_environment())


def check_calls(engine, compose):
    (redis,) = compose.containers("redis")
    address = engine.inspect(redis)["NetworkSettings"]["Networks"]["toolq_default"]["IPAddress"]
    connect = f"import socket; socket.create_connection(({address!r}, 6379))"
    said, computed, connected, _ = submit(
        engine,
        shell("echo hi"),
        python("print(6 * 7)"),
        python(connect),
        shell("echo kept > note", session_id="s"),
    )
    assert (said.stdout, computed.stdout) == ("hi\n", "42\n")
    assert "Network is unreachable" in connected["result"]["stderr"]
    reads = submit(engine, *[shell("cat note", session_id="s")] * 20)
    assert {read.stdout for read in reads} == {"kept\n"}


def test_a_pool_serves_outlives_a_worker_and_leaves_nothing(engine, image, compose):
    volumes = engine.volumes()
    with compose.editing("toolq.json") as config:
        config["queues"][0]["lease_seconds"] = 10
        config["policy"]["defaults"] = {"spares": 0}
    compose("up", "--wait", "--scale", "worker=2")
    workers = compose.containers("worker")
    assert len(workers) == 2
    wait_for(lambda: hosts_in_status(compose) == {worker[:12] for worker in workers})
    assert compose("exec", "-T", "redis", "redis-cli", "config", "get", "appendonly").split()[1] == "yes"
    assert "NOAUTH" in engine.docker("run", "--rm", "--network=host", RUNTIME_IMAGE, "redis-cli", "ping")
    check_calls(engine, compose)

    with ThreadPoolExecutor() as background:
        answer = background.submit(submit, engine, held_shell() | {"timeout_seconds": 300})
        victim, _ = find_held(engine, workers)
        kill_worker(engine, victim)
        survivor, sandbox = find_held(engine, set(workers) - {victim})

        stopping = background.submit(compose, "stop", "worker")
        wait_for(lambda: "draining" in compose("logs", "worker"))
        release(engine, sandbox)
        assert answer.result()[0].stdout == "released\n"
        stopping.result()
    assert engine.inspect(survivor)["State"]["ExitCode"] == 0

    compose("down", "--volumes")
    assert not engine.containers("com.docker.compose.project")
    assert "toolq_default" not in engine.docker("network", "ls")
    wait_for(lambda: not sandboxes(engine, survivor) and engine.volumes() <= volumes)


def test_a_worker_in_the_wrong_group_names_the_right_one_and_is_not_healthy(engine, image, compose):
    compose("up", "--detach", DOCKER_GID=54321)
    advice = f"add this user to group {compose.variables['DOCKER_GID']}, which owns the socket"
    wait_for(lambda: advice in compose("logs", "worker"))
    check = compose.run("exec", "-T", "worker", "toolq-ready")
    assert check.returncode == 1 and "engine" in json.loads(check.stdout)["down"]


def test_a_worker_that_was_reloaded_is_restarted_after_a_crash(engine, image, compose):
    with compose.editing("toolq.json") as config:
        config["policy"]["defaults"] = {"spares": 0}
    compose("up", "--detach")
    name = wait_for(lambda: re.search(r"worker \w+-(\d+) is ready", compose("logs", "worker")))
    compose("kill", "--signal=HUP", "worker")
    wait_for(lambda: "the policy is reloaded" in compose("logs", "worker"))
    compose.run("exec", "-T", "worker", "sh", "-c", f"kill -KILL {name[1]}")
    wait_for(lambda: compose("logs", "worker").count(" is ready") == 2)


def test_as_pid_1_it_reaps_orphans_and_keeps_the_exit_status(engine, image):
    def run(*arguments):
        command = ("docker", "run", "--rm", "--network=none", "--read-only", image, *arguments)
        return subprocess.run(command, env=engine.client_environment(), capture_output=True).returncode

    assert (run("check"), run("nonsense")) == (0, 2)

    worker = engine.docker("run", "--detach", "--network=none", "--read-only", image)
    try:
        orphan = engine.docker("exec", worker, "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
        assert "PPid:\t1\n" in engine.docker("exec", worker, "cat", f"/proc/{orphan}/status")
        engine.docker("exec", worker, "sh", "-c", f"kill {orphan}")
        wait_for(lambda: orphan not in engine.docker("exec", worker, "ls", "/proc").split())
        assert engine.docker("exec", worker, "id", "-u") == "65532"
        assert engine.docker("exec", worker, "find", "/etc/ssl/certs/ca-certificates.crt", "-size", "+0")
    finally:
        engine.remove(worker)


@pytest.mark.parametrize(("variable", "source"), [("DOCKER_GID", "stat"), ("REDIS_PASSWORD", "openssl")])
def test_a_missing_variable_is_explained(compose, variable, source):
    done = compose.run("config", **{variable: None})
    assert done.returncode != 0 and variable in done.stderr and f"output of `{source}" in done.stderr


def test_both_set_ups_are_valid_and_safe(compose, toolq):
    assert sorted(compose("config", "--services").split()) == ["redis", "worker"]
    services = json.loads(compose("--profile=kafka", "config", "--format=json"))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}

    for name, file in {"worker": "toolq.json", "kafka-worker": "kafka.json"}.items():
        service = services[name]
        checked = toolq(
            "check", "--json", config=compose.directory / "config" / file, env=service["environment"]
        )
        assert checked.returncode == 0, checked.stderr
        assert (
            int(service["stop_grace_period"].removesuffix("s")) > json.loads(checked.stdout)["drain_seconds"]
        )
