"""ai-parrot's own `QworkerToolExecutor`, over Redis."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import PYTHON_IMAGE, wait_for
from harness.parrot import Parrot

from ..baselines import engine_exec
from ..lab import NO_QUOTA, Lab
from ..report import Row
from ..timing import Timing

IN_A_ROW = 1000
AT_ONCE = 200

# Like the baseline, it is one shell. Its result is the envelope.
SHELL_TOOL = (
    "read -r envelope; echo __PARROT_TOOL_RESULT_BEGIN__;"
    """printf '{"status": "success", "result": %s}\\n' "$envelope"; echo __PARROT_TOOL_RESULT_END__"""
)
SHELL, FUNCTION = "shell:Echo", "json:loads"

CALLER = """
import asyncio, json, time
from parrot.tools.executors.abstract import ToolExecutionEnvelope
from parrot.tools.executors.qworker import QworkerToolExecutor

async def main(url, loads):
    async def call(executor, path, number):
        arguments = {"s": json.dumps({"arguments": {"s": number}})} if path == "json:loads" else {"s": number}
        envelope = ToolExecutionEnvelope(tool_import_path=path, arguments=arguments, timeout_seconds=30)
        start = time.perf_counter()
        result = await executor.execute(envelope)
        seconds = time.perf_counter() - start
        if "No Redis result" in (result.error or ""):
            return None
        assert result.success and result.result["arguments"] == {"s": number}, result
        return seconds

    async def run(path, calls, at_once):
        executor = QworkerToolExecutor(
            "redis", redis_url=url, request_stream="toolq:requests", result_stream="toolq:replies"
        )
        start = time.perf_counter()
        if at_once:
            seconds = await asyncio.gather(*(call(executor, path, n) for n in range(calls)))
        else:
            seconds = [await call(executor, path, n) for n in range(calls)]
        total = time.perf_counter() - start
        await executor.close()
        return total, [each for each in seconds if each is not None]

    return {name: await run(*load) for name, load in loads.items()}
"""


def run_caller(lab: Lab, parrot: Parrot, loads: dict[str, tuple[str, int, bool]]) -> Any:
    """Returns each load's total time, and the times of its calls that were answered."""
    options: dict[str, Any] = {"image": PYTHON_IMAGE, "mode": "warm", "nano_cpus": NO_QUOTA}
    rules = {
        SHELL: {"name": "docker", "options": options | {"worker_command": ["/bin/sh", "-c", SHELL_TOOL]}},
        FUNCTION: {"name": "docker", "options": options | {"preload": ["json"]}},
    }
    config = {"queues": [lab.redis.queue()], "policy": {"rules": rules}}
    with lab.toolq.serve(config, engine=lab.engine) as worker:
        worker.wait_ready()
        measured = parrot.run(CALLER, url=lab.redis.url, loads=loads)
    wait_for(lambda: not worker.containers())
    lab.redis.db.flushall()
    return measured


def redis(lab: Lab) -> Iterator[Row]:
    """ai-parrot's own Redis client, in a row and all at once"""
    parrot = Parrot(lab.toolq.new_path(".parrot"))
    loads = {
        "shell_warmup": (SHELL, lab.count(100), False),
        "shell": (SHELL, lab.count(IN_A_ROW), False),
        "function_warmup": (FUNCTION, lab.count(100), False),
        "function": (FUNCTION, lab.count(IN_A_ROW), False),
        "at_once": (SHELL, AT_ONCE, True),
    }
    answered = dict.fromkeys(loads, 0)

    def one_round() -> dict[str, Timing]:
        measured = run_caller(lab, parrot, loads)
        for name, (_, seconds) in measured.items():
            answered[name] += len(seconds)
        timings = {name: Timing.of_calls(*times) for name, times in measured.items()}
        return timings | {"exec": engine_exec(lab, 25, NO_QUOTA)}

    timings = lab.in_rounds(one_round)
    for name, work in {"shell": "in a row", "at_once": f"{AT_ONCE} at once"}.items():
        sent = loads[name][1] * lab.rounds
        yield Row(f"Stock client, {work}, answered", "calls", answered[name], "sent", sent, ratio_at_least=1)
    beside_exec = partial(Row, unit="ms", baseline_name="engine exec", baseline=timings["exec"].p50)
    yield beside_exec("Stock client, in a row, p50", figure=timings["shell"].p50, ratio_at_most=1 / 10)
    yield beside_exec("Stock client, Python function, p50", figure=timings["function"].p50)
    yield beside_exec(f"Stock client, {AT_ONCE} at once, p99", figure=timings["at_once"].p99)
