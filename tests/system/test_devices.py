"""The options `runtime` and `gpu`, on a real engine with a stand-in for NVIDIA's hook."""

import shutil

import pytest

from harness import Engine

# runc under another name, which notes the containers that it is given.
RUNTIME = """#!/bin/sh
echo "$@" >>"$0.log"
exec runc "$@"
"""

# Fails as NVIDIA's hook does for a device that the host lacks. Otherwise it adds the kinds of thing that the
# real one does: a device that all may write, a tmpfs under /proc, and a daemon's socket.
HOOK = """#!/usr/bin/python3
import json, os, socket, subprocess, sys
state = json.load(sys.stdin)
spec = json.load(open(state["bundle"] + "/config.json"))
if "NVIDIA_VISIBLE_DEVICES=9" in spec["process"]["env"]:
    sys.exit("nvidia-container-cli: device error: 9: unknown device")
daemon = f"{os.path.dirname(sys.argv[0])}/{state['pid']}"
socket.socket(socket.AF_UNIX).bind(daemon)
os.chmod(daemon, 0o777)
script = f'''cd {os.path.join(state["bundle"], spec["root"]["path"])}
touch dev/nvidia0 && mount --no-canonicalize --bind /dev/null dev/nvidia0
mount --no-canonicalize -t tmpfs -o mode=0555 tmpfs proc/driver
mkdir -p run/nvidia-persistenced && touch run/nvidia-persistenced/socket
mount --no-canonicalize --bind {daemon} run/nvidia-persistenced/socket'''
subprocess.run(["nsenter", f"--mount=/proc/{state['pid']}/ns/mnt", "sh", "-ec", script], check=True)
"""


@pytest.fixture
def own_engine(tmp_path):
    for name, text in {"second": RUNTIME, "nvidia-container-runtime-hook": HOOK}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    with Engine(f"--add-runtime=second={tmp_path}/second", path=tmp_path) as equipped:
        yield equipped


@pytest.fixture
def call_with(worker, client):
    """Starts a worker with an executor for each set of options. Returns call(executor, command)."""

    def start(**executors):
        named = {name: {"name": "docker", "options": options} for name, options in executors.items()}
        rule = {"name": "docker", "allow_executors": list(named)}
        worker({"policy": {"defaults": {"spares": 0}, "rules": {"*": rule}, "executors": named}})
        return lambda executor, command: client.shell(command, executor=executor)

    return start


def test_a_runtime_runs_only_the_containers_that_ask_for_it(own_engine, call_with, tmp_path):
    call = call_with(second={"runtime": "second"}, plain={}, absent={"runtime": "absent"})
    second, plain, absent = (call(name, "echo hi") for name in ("second", "plain", "absent"))
    assert second.stdout == plain.stdout == "hi\n"
    seen = (tmp_path / "second.log").read_text()
    assert second.metadata["container_id"] in seen
    assert plain.metadata["container_id"] not in seen
    assert absent.kind == "sandbox"
    assert "the engine has no runtime `absent`; install it" in absent["error"]


def test_the_devices_that_are_asked_for(own_engine, call_with):
    asked = {"all": True, "two": 2, "named": [1, "GPU-3a23c669"], "none": False, "lacking": [9]}
    call = call_with(**{name: {"gpu": gpu} for name, gpu in asked.items()})
    for name, visible in {"all": "all", "two": "0,1", "named": "1,GPU-3a23c669"}.items():
        assert call(name, "test -c /dev/nvidia0 && echo $NVIDIA_VISIBLE_DEVICES").stdout == f"{visible}\n"
    assert call("none", "test -e /dev/nvidia0").kind == "exit"
    lacking = call("lacking", "true")
    assert lacking.kind == "sandbox"
    assert "`nvidia-smi -L`" in lacking["error"]
    assert "unknown device" in lacking["error"]


@pytest.mark.plain
def test_the_hooks_mounts_do_not_keep_a_clean_container_from_being_used_again(own_engine, call_with):
    call = call_with(gpu={"gpu": True, "mode": "clean", "max_containers": 1})
    command = "ls /tmp; echo x >/tmp/left; echo x >/dev/nvidia0 && test -S /run/nvidia-persistenced/socket"
    first, second = call("gpu", command), call("gpu", command)
    assert first.stdout == second.stdout == ""
    assert first.metadata["container_id"] == second.metadata["container_id"]


def test_a_host_without_the_gpu(call_with):
    result = call_with(gpu={"gpu": ["GPU-absent"]})("gpu", "true")
    assert result.kind == "sandbox"
    has_toolkit = shutil.which("nvidia-container-runtime-hook")
    assert (
        "nvidia-smi -L" if has_toolkit else "install the driver and the NVIDIA Container Toolkit"
    ) in result["error"]
