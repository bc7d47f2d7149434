"""Podman's service as the engine: what differs from Docker there, and one pass over the rest."""

import base64

import pytest

from harness import BUSYBOX_IMAGE, podman, wait_for

pytestmark = pytest.mark.plain

ONE_CONTAINER = {"spares": 0, "max_containers": 1}
WRITABLE = "/tmp /var/tmp /dev/shm"
BINARY = bytes(range(256)) + b"\x10\x11" * 50_000  # Podman's default detach keys


@pytest.fixture(scope="module")
def own_engine():
    with podman() as only:
        yield only


def assert_binary_passes(client):
    files = {"in": {"base64": base64.b64encode(BINARY).decode()}}
    assert client.shell("base64 in | tr -d '\\n'", files=files).stdout == files["in"]["base64"]
    assert client.shell("cat", stdin="\x10\x11\x00\x10").stdout == "\x10\x11\x00\x10"


@pytest.mark.parametrize("mode", ["warm", "clean", "ephemeral"])
def test_each_mode_keeps_what_it_should(own_engine, worker, client, mode):
    worker(options=ONE_CONTAINER | {"mode": mode})
    first = client.shell(f"set -e; for d in {WRITABLE}; do touch $d/left; done")
    second = client.shell(f"find {WRITABLE} -name left")
    assert first["success"]
    assert len(second.stdout.split()) == (3 if mode == "warm" else 0)
    assert (first.metadata["container_id"] == second.metadata["container_id"]) == (mode != "ephemeral")


def test_limits_sessions_and_a_killed_worker(own_engine, worker, client):
    w = worker(options=ONE_CONTAINER | {"mem_limit": "64m", "pids_limit": 40, "max_containers": 2})
    assert client.shell("cd /sys/fs/cgroup; cat pids.max 2>/dev/null || cat pids/pids.max").stdout == "40\n"
    assert client.shell(["python3", "-c", "b'x' * (1 << 30)"]).kind == "oom"
    assert client.shell("sleep 60", timeout_seconds=0.05).kind == "timeout"
    assert_binary_passes(client)
    assert client.shell("pwd; echo kept > note", session_id="s").stdout == "/workspace\n"
    assert client.shell("cat note", session_id="s").stdout == "kept\n"
    assert w.containers()
    w.kill()
    wait_for(lambda: not w.containers())


def test_the_mounts_that_podman_adds_carry_nothing_over(own_engine, worker, client):
    worker(options=ONE_CONTAINER | {"user": "0:0"})
    assert client.shell("touch /run/left")["success"]
    assert client.shell("find /run -name left").stdout == ""


def test_a_container_that_is_there_already(own_engine, worker, client):
    run = ("run", "--detach", "--network=none", "--stop-signal=KILL", BUSYBOX_IMAGE, "sleep", "1000")
    stranger = own_engine.docker(*run)
    worker(options={"container_id": stranger})
    assert_binary_passes(client)
    assert client.shell("true").metadata["container_id"] == stranger
