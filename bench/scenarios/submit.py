"""`toolq submit` of a large file."""

import json
import subprocess
import time
from collections.abc import Iterator

from harness import shell

from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from .shell import SATURATING

CALL = ["--", COMMAND]


def submit(lab: Lab, lines: int) -> tuple[float, float]:
    """Returns lines a second, and the command's peak resident size in MB."""
    batch, results, peak = (lab.toolq.new_path(suffix) for suffix in (".jsonl", ".out", ".peak"))
    batch.write_text(f"{json.dumps(shell(COMMAND))}\n" * lines)
    argv = lab.toolq.argv(["submit", batch, "-o", results], lab.config({}))
    start = time.perf_counter()
    # A child of this process would start its count from this process's size, so a small one stands between.
    done = subprocess.run(
        ["time", "--format=%M", f"--output={peak}", *argv], env=lab.toolq.env, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise RuntimeError(f"toolq submit failed:\n{done.stderr}")
    with results.open() as file:
        if [json.loads(line)["result"]["stdout"] for line in file] != [OUTPUT] * lines:
            raise RuntimeError("toolq submit wrote the wrong results")
    return lines / seconds, int(peak.read_text()) * 1024 / 1e6


def batch(lab: Lab) -> Iterator[Row]:
    """A file of 100,000 lines, beside toolq bench; and its memory beside that for 10,000"""
    many, few = lab.count(100_000), lab.count(10_000)
    with lab.worker(nano_cpus=NO_QUOTA):
        # One long run, so the baseline is taken on both sides of it instead of in rounds.
        before = lab.load(CALL, OUTPUT, few, lab.count(4000), SATURATING)
        rate, megabytes = submit(lab, many)
        after = lab.load(CALL, OUTPUT, few, 0, SATURATING)
        _, few_megabytes = submit(lab, few)
    work = f"`submit`, {many:,} lines"
    yield Row(work, "/s", rate, "`toolq bench`", (before.rate + after.rate) / 2, ratio_at_least=0.8)
    yield Row(f"{work}, memory", "MB", megabytes, f"{few:,} lines", few_megabytes, ratio_at_most=1.25)
