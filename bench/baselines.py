"""The same work without toolq: spawned bare, through the Engine API, and through llm-sandbox."""

import json
import os
import subprocess
from pathlib import Path

from harness import BINARY, PYTHON_IMAGE, ROOT

from .lab import COMMAND, NO_QUOTA, OUTPUT, Lab, Snippet
from .timing import Timing, time_calls

ARGV = ["/bin/sh", "-c", COMMAND]
SPAWN = BINARY.with_name("spawn")
AS_ROOT = [] if os.getuid() == 0 else ["sudo"]


def reported_timing(argv: list[str | Path]) -> Timing:
    """Runs a program that prints the seconds that all its calls took, and then those of each."""
    total, *each = map(float, subprocess.check_output(argv).split())
    return Timing.of_calls(total, each)


def bare_spawn(lab: Lab, calls: int, at_once: int = 1, pause_ms: int = 0) -> Timing:
    return reported_timing([SPAWN, str(lab.count(calls)), str(at_once), str(pause_ms), "/", OUTPUT, *ARGV])


def bare_python(lab: Lab, snippet: Snippet, calls: int, pause_ms: int = 0) -> Timing:
    """The image's own interpreter and libraries, borrowed from a container but run outside its limits."""
    container = start_container(lab, ["sleep", "infinity"], NO_QUOTA, snippet.image)
    try:
        root = f"/proc/{lab.engine.request('GET', f'{container}/json')['State']['Pid']}/root"
        program = ["/usr/bin/python3", "-c", snippet.code]
        load = [str(lab.count(calls)), "1", str(pause_ms)]
        return reported_timing([*AS_ROOT, SPAWN, *load, root, snippet.output, *program])
    finally:
        lab.engine.request("DELETE", container, force=1)


def llm_sandbox_pool(lab: Lab, snippet: Snippet, calls: int) -> Timing:
    task = {
        "engine": lab.engine.host,
        "image": snippet.image,
        "code": snippet.code,
        "output": snippet.output,
        "calls": lab.count(calls),
    }
    python = subprocess.check_output([ROOT / "bench/llm-sandbox/install"], text=True).strip()
    return reported_timing([python, ROOT / "bench/llm-sandbox/pool.py", json.dumps(task)])


def start_container(lab: Lab, argv: list[str], nano_cpus: int, image: str = PYTHON_IMAGE) -> str:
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
    spec = {"Image": image, "Cmd": argv, "User": "1000:1000", "HostConfig": limits}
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
