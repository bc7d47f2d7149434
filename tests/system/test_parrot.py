"""The real ai-parrot, as the caller and in the sandbox. Each process takes seconds to import it, so each test
checks much."""

import json

import pytest

from harness import PARROT_IMAGE, ROOT, free_port

pytestmark = pytest.mark.plain

PROJECT = ROOT / "tests/system/parrot_project"
OURS = {"volumes": [f"{PROJECT}:/ours:ro"], "env": {"PYTHONPATH": "/ours", "MODEL_API_KEY": "k-123"}}
SLOW = 150  # seconds for a container to import ai-parrot, with half a CPU of a busy machine

THOUGHT = {"thoughts": "First count the rows, and then add them up."}

# ai-parrot's own tools: the class, the tool's name if that is a toolkit, and the arguments.
OWN_TOOLS = [
    ("parrot.tools.json_tool:ToJsonTool", None, {"data": {"a": [1, 2.5, None, "é"]}}),
    ("parrot.tools.pythonrepl:PythonREPLTool", None, {"code": "print(pd.Series([1, 2, 3]).sum())"}),
    ("parrot.tools.pythonpandas:PythonPandasTool", None, {"code": "print(np.arange(4).mean())"}),
    ("parrot.tools.working_memory.tool:WorkingMemoryToolkit", "wm_drop_stored", {"key": "absent"}),
    ("parrot_tools.math:MathTool", None, {"a": 2, "operation": "sqrt"}),
    ("parrot_tools.calculator.tool:CalculatorTool", None, {"operation": "mean", "values": [1, 2, 6]}),
    ("parrot.tools.filemanager:FileManagerToolkit", "fs_file_exists", {"path": "absent.txt"}),
    ("parrot_tools.think:ThinkTool", None, THOUGHT),
    ("parrot_tools.think:DataAnalysisThinkTool", None, THOUGHT),
    ("parrot_tools.think:QueryPlanTool", None, THOUGHT),
]

COMPARISON = """
import json, pkgutil
from parrot.cli import tool_worker
from parrot.tools.executors import QworkerToolExecutor, ToolExecutionEnvelope

async def main(redis_url, own_tools, envelopes):
    executor = QworkerToolExecutor(transport="redis", redis_url=redis_url)

    async def call(path, name, arguments, executor=None):
        made = pkgutil.resolve_name(path)()
        tool = made.get_tool(name) if name else made
        tool.executor = executor  # as a policy does
        return (await tool.execute(**arguments)).model_dump(mode="json")

    async def both_workers(envelope):
        ours = await executor.execute(ToolExecutionEnvelope(**envelope))
        return await tool_worker._run(json.dumps(envelope)), ours.model_dump(mode="json")

    own = [(await call(*tool), await call(*tool, executor=executor)) for tool in own_tools]
    return own, [await both_workers(envelope) for envelope in envelopes]
"""

QUICK_START = """
import acme
from parrot.auth.permission import PermissionContext, UserSession
from parrot.bots.agent import Agent
from parrot.tools.agent import AgentTool
from parrot.tools.pythonrepl import PythonREPLTool

async def use(options, **repl_settings):
    spec = {"name": "qworker", "options": options}
    agent = Agent(
        llm=acme.StandInModel(),
        injection_detection=False,
        tools=[PythonREPLTool(**repl_settings), acme.Ledger(currency="NOK"), AgentTool(acme.Mirror())],
        execution_policy={"rules": {"python_repl": spec, "Ledger": spec, "mirr*": spec}},
    )
    who = PermissionContext(session=UserSession(user_id="ada", tenant_id="acme", roles=frozenset({"a"})))
    calls = {
        "python_repl": {"code": "print(pd.Series([20, 22]).sum())"},
        "ledger_balance": {"account": "rent", "_permission_context": who},
        "mirror": {"question": "stressed"},
    }
    results = {name: await agent.tool_manager.get_tool(name).execute(**calls[name]) for name in calls}
    await agent.cleanup()
    return {name: result.model_dump(mode="json") for name, result in results.items()}

async def main(redis_url, endpoint):
    from parrot.conf import STATIC_DIR

    return [
        await use({"transport": "redis", "redis_url": redis_url}),
        await use({"transport": "http", "endpoint": endpoint}, report_dir=str(STATIC_DIR / "reports")),
    ]
"""


def stock_config(redis):
    """config/ai-parrot.json, the environment that points it at this test's servers, and its endpoint."""
    address = f"127.0.0.1:{free_port()}"
    env = {"REDIS_SERVICES_URL": redis.url, "TOOLQ_LISTEN": address, "DOCKER_TOOL_IMAGE": PARROT_IMAGE}
    return json.loads((ROOT / "config/ai-parrot.json").read_text()), env, f"http://{address}"


def ledger(method, **arguments):
    names = {"tool_import_path": "acme:Ledger", "method_name": method}
    return names | {"tool_init_kwargs": {"currency": "NOK"}, "arguments": arguments}


def without(fields, *names):
    return {name: value for name, value in fields.items() if name not in names}


def test_results_equal_those_in_process_and_those_of_its_own_worker(parrot, toolq, redis, tmp_path):
    config, env, _ = stock_config(redis)
    log = tmp_path / "ledger.log"
    options = {
        "env": parrot.env | {"PYTHONPATH": str(PROJECT), "LEDGER_LOG": str(log)},
        "preload": ["parrot.tools.pythonrepl", "acme"],
    }
    config["policy"] = {"rules": {"*": {"name": "local", "imports": ["*"], "options": options}}}
    envelopes = [
        ledger("balance", account="rent"),
        ledger("balance", account="unknown"),
        ledger("absent"),
        *(ledger("shaped", shape=shape) for shape in ("none", "whole", "dictionary", "failed")),
        {"tool_import_path": "parrot.tools.agent:AgentTool", "tool_init_kwargs": {"agent_ref": "nobody"}},
    ]
    with toolq.serve(config, env) as worker:
        worker.wait_ready()
        own, others = parrot.run(
            COMPARISON,
            {"PYTHONPATH": str(PROJECT), "PYTHON_REPL_EXECUTION_MODE": "inprocess"},
            redis_url=redis.url,
            own_tools=OWN_TOOLS,
            envelopes=envelopes,
        )
        client = redis.client(requests="parrot:tool_tasks", replies="parrot:tool_results")
        refused = [client.call(ledger(method)).kind for method in ("_open", "maker")]

    assert len(own) == 10
    for here, there in own:
        assert here["status"] == "success" and here["result"], here
        assert there["metadata"]["mode"] == "warm"
        assert without(there, "timestamp", "metadata") == without(here, "timestamp", "metadata")
    for theirs, ours in others:
        assert without(ours, "timestamp", "metadata") == without(theirs, "timestamp", "metadata")
        assert without(theirs["metadata"], "traceback").items() <= ours["metadata"].items()
    assert [ours["success"] for _, ours in others] == [True, False, False, False, True, True, False, False]
    assert others[0][1]["result"] == {"amount": 900, "currency": "NOK"}
    assert "in balance" in others[1][1]["metadata"]["traceback"]
    assert log.read_text() == "closed\n" * 7
    assert refused == ["forbidden", "forbidden"]
    assert "new interpreter" not in worker.log


@pytest.mark.timeout(600)
def test_an_agent_with_the_stock_client_on_both_transports(parrot, parrot_engine, toolq, redis):
    config, env, endpoint = stock_config(redis)
    policy = config["policy"]
    policy["defaults"] |= OURS | {"spares": 0, "preload": [*policy["defaults"]["preload"], "acme"]}
    policy["aliases"] |= {"acme:Ledger": "ledger", "parrot.tools.agent:AgentTool": "agent"}
    with toolq.serve(config, env, parrot_engine) as worker:
        worker.wait_ready()
        runs = parrot.run(
            QUICK_START,
            {"PYTHONPATH": str(PROJECT)},
            timeout=3 * SLOW,
            redis_url=redis.url,
            endpoint=endpoint,
        )

    for results in runs:
        assert {name: result["result"] for name, result in results.items()} == {
            "python_repl": "42\n",
            "ledger_balance": {"amount": 900, "currency": "NOK"},
            "mirror": "desserts (key k-123)",
        }, results
        repl, balance, mirror = (result["metadata"] for result in results.values())
        assert [facts["tool"] for facts in (repl, balance, mirror)] == list(results)
        assert (repl["rule"], repl["mode"]) == ("python_repl", "warm")
        assert balance["container_id"] != mirror["container_id"], "one had a user, and the other none"
    assert "new interpreter" not in worker.log


@pytest.mark.timeout(600)
def test_each_call_is_a_sound_fork_in_every_mode(parrot_engine, worker, client):
    defaults = OURS | {"image": PARROT_IMAGE, "preload": ["acme"], "spares": 0, "max_containers": 1}
    defaults["env"] = OURS["env"] | {"OUTPUT_DIR": "/tmp/outputs"}
    modes = ("warm", "clean", "ephemeral")
    rules = {mode: {"name": "docker", "imports": ["acme:*"], "options": {"mode": mode}} for mode in modes}
    worker({"policy": {"defaults": defaults, "rules": rules}})
    sent = {"name": "probe", "description": None, "output_dir": "/home/caller/outputs/probe"}
    probe = {"tool_import_path": "acme:Probe", "tool_init_kwargs": sent}

    first = client.results(client.send_many([probe | {"tool": mode} for mode in modes]), 2 * SLOW)
    second = client.results(client.send_many([probe | {"tool": mode} for mode in modes[:2]]), SLOW)

    assert all(result["success"] for result in first + second), first + second
    seen = [result["result"] for result in first + second]
    assert [(one["forked"], one["works"], one["user"]) for one in seen] == [(True, [0, 10**6], 1000)] * 5
    assert len({number for one in seen for number in one["random"]}) == 10
    assert [one["found_mark"] for one in seen] == [False, False, False, True, False]
    assert [r.metadata["container_id"] for r in second] == [r.metadata["container_id"] for r in first[:2]]


def test_the_example_config_keeps_repeated_replies_only_for_minutes(toolq):
    done = toolq("check", "--json", "--config", ROOT / "config/ai-parrot.json")
    assert json.loads(done.stdout)["queues"][0]["reply_ttl_seconds"] <= 600


def test_aliases_of_an_image_agree_with_the_example_config(parrot_engine, toolq):
    example = json.loads((ROOT / "config/ai-parrot.json").read_text())["policy"]["aliases"]
    modules = {path.partition(":")[0] for path in example} | {"parrot_tools.think"}
    done = toolq("aliases", "--image", PARROT_IMAGE, *modules, engine=parrot_engine, timeout=SLOW)
    assert done.returncode == 0, done.stderr
    aliases = json.loads(done.stdout)
    assert example.items() <= aliases.items()
    assert aliases["parrot_tools.think:QueryPlanTool"] == "plan_query"
    assert toolq("check", config={"policy": {"aliases": aliases}}).returncode == 0


def test_a_preload_that_keeps_the_event_loop_is_not_forked(parrot, toolq, redis, tmp_path):
    (tmp_path / "keeper.py").write_text(
        "import asyncio; from navconfig import config\n"
        "loop = asyncio.get_event_loop()\n"
        "def run(): return loop.run_until_complete(asyncio.sleep(0, 'ran'))\n"
    )
    options = {"env": parrot.env | {"PYTHONPATH": str(tmp_path)}, "preload": ["keeper"]}
    policy = {"rules": {"keeper:run": {"name": "local", "options": options}}}
    with toolq.serve({"queues": [redis.queue()], "policy": policy}) as worker:
        assert redis.client().call({"tool_import_path": "keeper:run"})["result"] == "ran"
        worker.wait_log("`preload` leaves an event loop in use")
