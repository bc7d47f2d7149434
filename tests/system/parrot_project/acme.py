"""A user's own tools and agent, for callers and sandboxes alike."""

import asyncio
import os
import random

import numpy.random
from parrot.bots.agent import Agent
from parrot.clients.base import AbstractClient
from parrot.models.basic import CompletionUsage
from parrot.models.responses import AIMessage
from parrot.registry import register_agent
from parrot.tools.abstract import AbstractTool, ToolResult
from parrot.tools.toolkit import AbstractToolkit

IMPORTED_BY = os.getpid()


class Probe(AbstractTool):
    """Tells of its process. Like many tools, it gives the base class a name and a folder of its own."""

    def __init__(self, **kwargs):
        from parrot.conf import OUTPUT_DIR

        super().__init__(name="probe", output_dir=OUTPUT_DIR / "probe", **kwargs)

    async def _execute(self):
        import numexpr

        mark = self.output_dir / "mark"
        found_mark = mark.exists()
        mark.touch()
        child = await asyncio.create_subprocess_exec("true")
        return {
            "forked": os.getpid() != IMPORTED_BY,
            "random": [random.random(), numpy.random.random()],
            "works": [await child.wait(), int(numexpr.evaluate("sum(a)", {"a": numpy.ones(10**6)}))],
            "found_mark": found_mark,
            "user": os.getuid(),
        }


class Ledger(AbstractToolkit):
    tool_prefix = "ledger"
    auto_open = True
    maker = dict

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.currency, self.book = kwargs.get("currency"), None

    async def _open(self):
        self.book = {"rent": 900}

    async def _close(self):
        if path := os.environ.get("LEDGER_LOG"):
            with open(path, "a") as log:
                log.write("closed\n")

    async def balance(self, account: str):
        """Gives an account's balance."""
        return {"amount": self.book[account], "currency": self.currency}

    async def shaped(self, shape: str):
        """Gives each kind of value that ai-parrot's worker tells apart."""
        return {
            "none": None,
            "whole": ToolResult(result=[1], files=["a.csv"], voice_text="one", metadata={"rows": 1}),
            "dictionary": {"status": "done_with_errors", "result": "half", "error": "cut short"},
            "failed": ToolResult(success=False, status="error", result=None, error="no funds"),
        }[shape]


class StandInModel(AbstractClient):
    client_type = client_name = "stand-in"

    async def get_client(self):
        return self

    async def ask(self, prompt, **_):
        answer = f"{prompt[::-1]} (key {os.environ.get('MODEL_API_KEY')})"
        usage = CompletionUsage()
        return AIMessage(input=prompt, output=answer, response=answer, model="m", provider="p", usage=usage)

    ask_stream = resume = invoke = None


@register_agent(name="mirror")
class Mirror(Agent):
    def __init__(self, name="mirror", **kwargs):
        super().__init__(name=name, llm=StandInModel(), injection_detection=False, **kwargs)
