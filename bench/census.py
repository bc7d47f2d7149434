"""What processes hold and have used, from /proc."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from harness import Worker


def family(pid: int) -> list[int]:
    """The process and all its descendants, but for those that end meanwhile."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [pid, *(member for child in children for member in family(int(child)))]


def container_processes(worker: Worker, container_id: str) -> list[int]:
    return family(worker.engine.inspect(container_id)["State"]["Pid"])


def private_megabytes(pids: Iterable[int]) -> float:
    """Resident memory that no file backs, which is where a leak shows."""
    statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(map(int, re.findall(r"RssAnon:\s*(\d+)", statuses))) * 1024 / 1e6


def peak_megabytes(worker: Worker) -> float:
    return float(worker.peak_memory_bytes()) / 1e6


def descriptors(pids: Iterable[int]) -> int:
    """Only root can list a guest's."""
    as_root = ["sudo"] if os.geteuid() else []
    folders = [f"/proc/{pid}/fd" for pid in pids]
    return len(subprocess.check_output([*as_root, "find", *folders, "-mindepth", "1", "-printf", "."]))


def cpu_ms(pids: Iterable[int]) -> float:
    """Of their main threads."""
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e6


def all_threads_cpu_ms(pid: int) -> float:
    """In steps of a clock tick."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")
