"""The socket between a worker and a guest on a local engine, and the attach that stands in for it."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import python, wait_for

CONNECT = "import socket; print(socket.socket(socket.AF_UNIX).connect_ex('/.toolq-channel') == 0)"


@pytest.fixture
def run_directory():
    """Short enough for a socket's path."""
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def shim_of(engine, container):
    guest = engine.inspect(container)["State"]["Pid"]
    return int(Path(f"/proc/{guest}/stat").read_text().rpartition(")")[2].split()[1])


def signal_as_root(pid, name):
    subprocess.run([*(["sudo"] if os.getuid() else []), "sh", "-c", f"kill -{name} {pid}"], check=True)


def test_calls_do_not_pass_through_the_engine(worker, client, engine):
    worker(options={"spares": 0})
    shim = shim_of(engine, client.shell("true").metadata["container_id"])
    signal_as_root(shim, "STOP")
    try:
        assert client.shell("echo hi").stdout == "hi\n"
    finally:
        signal_as_root(shim, "CONT")


def test_tool_code_cannot_connect_and_nothing_is_left(run_directory, worker, client, engine):
    env = {"RUNTIME_DIRECTORY": str(run_directory)}
    first = worker(options={"spares": 0}, env=env)
    result = client.call(python(CONNECT))
    assert result.stdout == "False\n"
    assert engine.request("GET", f"/containers/{result.metadata['container_id']}/archive", path="/etc/passwd")
    (left,) = run_directory.iterdir()
    assert left.stat().st_mode & 0o777 == 0o700
    first.kill()

    second = worker(options={"spares": 1}, env=env)
    wait_for(lambda: second.containers() and not left.exists())
    third = worker(options={"spares": 1}, env=env)
    wait_for(third.containers)
    assert len(list(run_directory.iterdir())) == 2
    assert (second.stop(), third.stop()) == (0, 0)
    assert not list(run_directory.iterdir())


def test_an_engine_that_cannot_see_the_socket_costs_no_attempt(run_directory, worker, client, monkeypatch):
    monkeypatch.chdir(run_directory)
    path = "/proc/self/cwd"  # another directory, for the engine
    config = {"policy": {"rules": {"*": {"name": "docker", "max_attempts": 1}}}}
    w = worker(config, env={"RUNTIME_DIRECTORY": path})
    result = client.shell("echo hi; ls /.toolq-channel || true")
    assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    assert "calls will pass through it" in w.log
    assert "error" not in w.log


def test_a_policy_against_bind_mounts_costs_no_attempt(run_directory, worker, client, engine, proxy):
    proxy(engine, run_directory / "engine").forbid(b'"bind"')
    options = {"docker_host": f"unix://{run_directory}/engine"}
    w = worker(options=options, env={"RUNTIME_DIRECTORY": str(run_directory)})
    result = client.shell("echo hi")
    assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    assert "calls will pass through it" in w.log


def test_a_guest_exits_when_its_attach_is_lost(run_directory, worker, client, engine, proxy):
    link = proxy(engine, run_directory / "engine")
    options = {"docker_host": f"unix://{run_directory}/engine", "spares": 0}
    worker(options=options, env={"RUNTIME_DIRECTORY": str(run_directory)})
    link.drop_answers_after(b"/start ")  # so the worker is in no position to remove the container
    container = client.shell("test -S /.toolq-channel").metadata["container_id"]
    next(each for each in link.links if b"/attach" in each.opening).near.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: not engine.inspect(container))
    next(each for each in link.links if each.drops_answers).reset()


def test_a_directory_that_has_been_replaced_is_not_used(run_directory, worker, client, engine):
    w = worker(options={"spares": 0, "max_containers": 1}, env={"RUNTIME_DIRECTORY": str(run_directory)})
    first = client.shell("true").metadata["container_id"]
    (directory,) = run_directory.iterdir()
    shutil.rmtree(directory)
    directory.mkdir()
    engine.kill(first)
    w.wait_log("lost a container")
    mounts = engine.inspect(client.shell("true").metadata["container_id"])["Mounts"]
    (source,) = [Path(mount["Source"]) for mount in mounts if mount["Destination"] == "/.toolq-channel"]
    assert source.parent != directory


def test_no_socket_is_kept_where_a_rule_can_see_it(run_directory, worker, client):
    run_directory.chmod(0o755)
    sharing = {"name": "docker", "options": {"spares": 0, "volumes": [f"{run_directory}:/shared"]}}
    rules = {"python": sharing, "*": {"name": "docker", "options": {"spares": 0}}}
    worker({"policy": {"rules": rules}}, env={"RUNTIME_DIRECTORY": str(run_directory)})
    assert client.shell("ls /.toolq-channel").stdout
    assert client.call(python("import os; print(os.listdir('/shared'))")).stdout == "[]\n"
    assert client.shell("grep -c sandbox /etc/hosts").stdout == "1\n"
    assert client.shell("echo hi", tenant="another").stdout == "hi\n"
    assert not list(run_directory.iterdir())
