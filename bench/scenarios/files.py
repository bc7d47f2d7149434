"""The file tools, in a session."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..lab import NO_QUOTA, Lab
from ..report import Row
from ..timing import Timing

# Writes source files of about 6 KB. Each line of RARE is in one file of a hundred.
PLANT = """
import os, random
RARE = ["// FIXME_leak here", "// A Deadlock waits", "static int parse_header42(void)"]
random.seed({seed})
words = "buffer size count index value result state length handle offset parse dead lock".split()
forms = ["    int %s_%s = 0;", "    if (%s < %s)", "        return %s(%s);", "/* The %s of a %s. */"]
lines = [random.choice(forms) % tuple(random.choices(words, k=2)) for _ in range(5000)]
for number in range({files}):
    os.makedirs(f"src/{{number // 25}}", exist_ok=True)
    with open(f"src/{{number // 25}}/{{number}}.c", "w") as file:
        print(*random.choices(lines, k=220), *RARE[number % 100 :][:1], sep="\\n", file=file)
"""

# toolq's arguments, and GNU grep's for the same search
SEARCHES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "a literal": ({"pattern": "FIXME_leak"}, ["-F", "FIXME_leak"]),
    "a word in any case": ({"pattern": r"\bdeadlock\b", "ignore_case": True}, ["-iw", "deadlock"]),
    "an expression": ({"pattern": r"(int|void)\s+\w+\d+\("}, ["-E", r"(int|void)\s+\w+[0-9]+\("]),
}


def envelope(tool: str, **arguments: Any) -> dict[str, Any]:
    return {"session_id": "bench", "tool": tool, "arguments": arguments, "timeout_seconds": 300}


def result_of(lab: Lab, call: dict[str, Any]) -> Any:
    answer = lab.broker.client().call(call)
    if not answer["success"]:
        raise RuntimeError(f"`{call['tool']}` failed: {answer}")
    return answer["result"]


def timed(lab: Lab, call: dict[str, Any], calls: int) -> Timing:
    return lab.load(["--envelope", json.dumps(call)], None, lab.count(calls), lab.count(calls // 5), 1)


def small_files(lab: Lab) -> Iterator[Row]:
    text = "".join(f"line {number:03} of a file that has 10 KB in all\n" for number in range(256))
    result_of(lab, envelope("write_file", path="small", content=text))
    calls = {
        "shell": envelope("shell", command="true"),
        "read_file": envelope("read_file", path="small"),
        "edit_file": envelope("edit_file", path="small", old_string="line 200", new_string="line 200"),
    }
    timings = lab.in_turns(**{name: partial(timed, lab, call, 1000) for name, call in calls.items()})
    for tool in ("read_file", "edit_file"):
        work = f"`{tool}`, 10 KB, p50"
        yield Row(work, "ms", timings[tool].p50, "`shell` `true`", timings["shell"].p50, ratio_at_most=1)


def searches(lab: Lab) -> Iterator[Row]:
    files = 1000 if lab.quick else 10_000  # with fewer, starting a process is most of the time
    result_of(lab, envelope("python", code=PLANT.format(seed=lab.seed, files=files)))
    for name, (arguments, flags) in SEARCHES.items():
        ours = envelope("grep", path="src", **arguments)
        gnu = envelope("shell", command=["grep", "-rnI", *flags, "src"], env={"LC_ALL": "C"})
        if len(result_of(lab, ours)["matches"]) != result_of(lab, gnu)["stdout"].count("\n"):
            raise RuntimeError(f"the two searches for {name} disagree")
        timings = lab.in_turns(ours=partial(timed, lab, ours, 10), gnu=partial(timed, lab, gnu, 10))
        yield Row(
            f"`grep`, {name}", "ms", timings["ours"].p50, "GNU grep", timings["gnu"].p50, ratio_at_most=2
        )


def tools(lab: Lab) -> Iterator[Row]:
    """File tools beside `shell`, and `grep` beside GNU grep in the same container"""
    with lab.worker({"drain_seconds": 0}, nano_cpus=NO_QUOTA, mem_limit="1g", spares=0):
        yield from small_files(lab)
        yield from searches(lab)
