"""The same command without toolq: spawned bare, and through the Engine API."""

import subprocess

from harness import BINARY, PYTHON_IMAGE

from .lab import COMMAND, OUTPUT, Lab
from .timing import Timing, time_calls

ARGV = ["/bin/sh", "-c", COMMAND]


def bare_spawn(lab: Lab, calls: int, at_once: int = 1) -> Timing:
    output = subprocess.check_output([BINARY.with_name("spawn"), str(lab.count(calls)), str(at_once)])
    total, *each = map(float, output.split())
    return Timing.of_calls(total, each)


def start_container(lab: Lab, argv: list[str], nano_cpus: int) -> str:
    """Starts a container under toolq's default limits, and returns its API path."""
    limits = {
        "Memory": 512 << 20,
        "MemorySwap": 512 << 20,
        "NanoCpus": nano_cpus,
        "PidsLimit": 256,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges"],
        "NetworkMode": "none",
        "LogConfig": {"Type": "none"},
    }
    spec = {"Image": PYTHON_IMAGE, "Cmd": argv, "User": "1000:1000", "HostConfig": limits}
    path = f"/containers/{lab.engine.request('POST', '/containers/create', spec)['Id']}"
    lab.engine.request("POST", f"{path}/start")
    return path


def engine_exec(lab: Lab, calls: int, nano_cpus: int, at_once: int = 1) -> Timing:
    """Create an exec in a running container, start it, and read its output."""
    container = start_container(lab, ["sleep", "infinity"], nano_cpus)

    def call() -> None:
        created = lab.engine.request("POST", f"{container}/exec", {"Cmd": ARGV, "AttachStdout": True})
        frame = lab.engine.request("POST", f"/exec/{created['Id']}/start", {})
        if frame[8:] != OUTPUT.encode():
            raise RuntimeError(f"an exec printed {frame!r}")

    try:
        return time_calls(call, lab.count(calls), at_once)
    finally:
        lab.engine.request("DELETE", container, force=1)


def engine_lifecycle(lab: Lab, calls: int, nano_cpus: int, at_once: int) -> Timing:
    """Create, start, wait, remove."""

    def call() -> None:
        container = start_container(lab, ARGV, nano_cpus)
        ending = lab.engine.request("POST", f"{container}/wait")
        lab.engine.request("DELETE", container)
        if ending["StatusCode"] != 0:
            raise RuntimeError(f"a container ended with {ending}")

    return time_calls(call, lab.count(calls), at_once)
