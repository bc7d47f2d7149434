"""Routing, through `toolq explain`."""

import json
import random
from fnmatch import fnmatchcase

import pytest

TOOLKIT = "acme.sky:WeatherToolkit"
FORECAST = (TOOLKIT, "--method", "forecast")
AGENT = "parrot.tools.agent:AgentTool"


@pytest.fixture
def explain(toolq):
    """`rules` is a policy's, or a list of keys that all go to docker."""

    def ask(rules, *arguments, **policy):
        rules = rules if isinstance(rules, dict) else dict.fromkeys(rules, "docker")
        done = toolq("explain", "--json", *arguments, config={"policy": {"rules": rules} | policy})
        assert done.stderr == ""
        answer = json.loads(done.stdout)
        assert done.returncode == ("error" in answer)
        return answer

    return ask


def outcome(answer):
    return answer.get("error_kind") or answer["settings"]["key"]


def test_each_tier_beats_the_later_ones_whatever_the_written_order(explain):
    ranking = [
        ("weather_forecast", "name"),
        (TOOLKIT, "name"),
        ("WeatherToolkit", "toolkit"),
        ("weather", "toolkit"),
        ("weather_*", "name_pattern"),
        ("*Toolkit", "toolkit_pattern"),
        ("*", "catch_all"),
    ]
    for start in range(len(ranking)):
        keys = [key for key, _ in reversed(ranking[start:])]
        answer = explain(keys, *FORECAST, aliases={TOOLKIT: "weather"})
        assert (answer["rule"], answer["tier"]) == ranking[start]
        assert [(match["rule"], match["tier"]) for match in answer["matches"]] == ranking[start:]


def test_wildcards_go_in_written_order(explain):
    assert outcome(explain(["s*", "shell_*"], "shell_x")) == "s*"
    assert outcome(explain(["shell_*", "s*"], "shell_x")) == "shell_*"
    assert outcome(explain(["w?", "W*"], *FORECAST, aliases={TOOLKIT: "wx"})) == "w?"


@pytest.mark.plain
def test_wildcards_agree_with_python(explain):
    chance = random.Random(7)

    def word(pieces, longest):
        return "".join(chance.choices(pieces, k=chance.randint(1, longest)))

    characters = [*"abz-!^][\\é😀"]
    patterns = {word([*characters, *"***??[]"], 6) for _ in range(1000)}
    patterns |= {f"[{word([*characters, *'---!'], 6)}]{chance.choice(['', '*'])}" for _ in range(2000)}
    patterns = sorted(patterns)
    for name in [*characters, *(word(characters, 4) for _ in range(30))]:
        found = {match["rule"] for match in explain(patterns, "--", name)["matches"]}
        assert found == {key for key in patterns if key == name or fnmatchcase(name, key)}, name


@pytest.mark.parametrize(
    "alias, arguments, name",
    [
        ("wx", [], "wx"),
        ("wx", ["--name", "claimed"], "wx"),
        ("wx", ["--method", "get"], "wx_get"),
        ("wx", ["--method", "wx_get"], "wx_get"),
        ("wx", ["--method", "wxget"], "wx_wxget"),
        ("", ["--method", "get"], "get"),
        (None, ["--name", "claimed"], "claimed"),
        (None, ["--method", "get"], TOOLKIT),
    ],
)
def test_a_call_is_named_by_its_alias_first(explain, alias, arguments, name):
    assert explain(["*"], TOOLKIT, *arguments, aliases={TOOLKIT: alias})["tool"] == name


def test_an_agent_is_named_by_its_own_tool_name(explain):
    assert outcome(explain(["scout", "agent"], AGENT, "--name", "scout", aliases={AGENT: "agent"})) == "scout"


def test_a_class_wildcard_skips_a_named_tool_outside_a_toolkit(explain):
    assert outcome(explain(["*Tool", "*"], "m:ReplTool", "--name", "repl")) == "*"
    assert outcome(explain(["*Tool", "*"], "m:ReplTool")) == "*Tool"


def test_only_a_wildcard_with_a_colon_applies_to_import_paths(explain):
    assert outcome(explain(["acme*"], TOOLKIT)) == "no_rule"
    assert outcome(explain(["acme*", "acme.*:*"], TOOLKIT)) == "acme.*:*"


def test_built_ins_are_a_toolkit_that_no_other_call_can_join(explain):
    shell = explain(["builtin", "sh*"], "shell")
    assert (shell["rule"], shell["builtin"]) == ("builtin", True)
    assert outcome(explain(["builtin", "shell"], "shell")) == "shell"
    assert not explain(["*"], "m:C", "--name", "shell")["builtin"]
    for call in [["m:C", "--name", "shell"], ["builtin"], ["m:builtin"], FORECAST]:
        assert outcome(explain(["builtin"], *call, aliases={TOOLKIT: "builtin"})) == "no_rule"


@pytest.mark.parametrize("key", ["other:Tool", "other.*:*", "shell", "builtin", "WeatherToolkit", "weather"])
def test_a_nameless_call_falls_past_keys_that_are_accounted_for(explain, key):
    assert outcome(explain([key, "*"], "m:Repl", aliases={TOOLKIT: "weather"})) == "*"


@pytest.mark.parametrize("key", ["python_repl", "shell_*", "OtherToolkit"])
def test_a_nameless_call_is_not_guessed_at(explain, key):
    answer = explain([key, "*"], "m:Repl")
    assert answer["error_kind"] == "no_rule"
    assert f"`{key}`" in answer["error"] and '"m:Repl": "NAME"' in answer["error"]
    assert outcome(explain([key, "*"], "m:*")) == "no_rule"
    assert outcome(explain([key, "*"], "m:Repl", aliases={"m:Repl": "repl"})) == "*"
    assert outcome(explain([key, "Repl"], "m:Outer.Repl")) == "Repl"


GUARDED = {
    "local": "local",
    "env": {"name": "docker", "options": {"env": {"KEY": "x"}}},
    "volumes": {"name": "docker", "options": {"volumes": ["/a:/b:ro"]}},
}


@pytest.mark.parametrize("rule", GUARDED.values(), ids=GUARDED)
def test_a_rule_with_something_to_lose_imports_only_what_is_named(explain, rule):
    assert outcome(explain({"t": rule}, "t")) == "t"
    assert outcome(explain({"t": rule}, "os:system", "--name", "t")) == "forbidden"
    assert outcome(explain({"t": rule}, AGENT, "--name", "t")) == "forbidden"
    assert outcome(explain({"t": rule}, TOOLKIT, aliases={TOOLKIT: "t"})) == "t"
    assert outcome(explain({"*": rule}, "os:system")) == "forbidden"
    assert outcome(explain({"system": rule}, "os:system")) == "forbidden"
    assert outcome(explain({TOOLKIT: rule}, "os:system", "--name", TOOLKIT)) == "forbidden"
    for key in [TOOLKIT, "acme.*:*", "WeatherToolkit"]:
        assert outcome(explain({key: rule}, *FORECAST)) == key


def test_an_alias_pins_a_class_to_its_module(explain):
    answer = explain({"WeatherToolkit": "local"}, "other:WeatherToolkit", aliases={TOOLKIT: "wx"})
    assert outcome(answer) == "forbidden"


def test_inherited_secrets_are_guarded_too(explain):
    assert outcome(explain(["*"], "os:system")) == "*"
    assert outcome(explain(["*"], "os:system", defaults={"env": {"KEY": "x"}})) == "forbidden"


def test_listed_imports_replace_the_default(explain):
    rules = {"*": {"name": "local", "imports": ["x:y", "acme.*"]}}
    assert outcome(explain(rules, TOOLKIT)) == "*"
    assert outcome(explain(rules, "m:C", aliases={"m:C": "c"})) == "forbidden"
    assert outcome(explain({"*": {"name": "docker", "imports": []}}, TOOLKIT)) == "forbidden"


def test_an_executor_must_be_allowed_and_then_gives_all_settings(explain):
    rules = {"t": {"name": "docker", "allow_executors": ["big"], "remote_timeout_seconds": 5}}
    executors = {"big": {"name": "docker", "options": {"mem_limit": "4g"}}, "host": "local"}
    answer = explain(rules, "t", "--executor", "big", executors=executors)
    settings = answer["settings"]
    assert (answer["rule"], settings["key"], settings["remote_timeout_seconds"]) == ("t", "big", 0)
    assert settings["options"]["mem_limit"] == 4 << 30
    for name in ["host", "local", "t"]:
        assert outcome(explain(rules, "t", "--executor", name, executors=executors)) == "forbidden"
    assert outcome(explain(rules, "big", executors=executors)) == "no_rule"


def test_both_the_rule_and_the_executor_must_allow_an_import(explain):
    def through(key, rule, executor):
        rules = {key: rule | {"allow_executors": ["e"]}}
        return outcome(explain(rules, TOOLKIT, "--executor", "e", executors={"e": executor}))

    assert through("*", {"name": "docker"}, "docker") == "e"
    assert through("*", {"name": "docker"}, "local") == "forbidden"
    assert through("*", {"name": "docker", "imports": []}, "docker") == "forbidden"
    assert through(TOOLKIT, {"name": "docker"}, "local") == "e"


def test_the_text_says_what_won_and_what_lost(toolq):
    done = toolq("explain", "shell", config={"policy": {"rules": {"*": "docker", "sh*": "local"}}})
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[1] == "rule sh* (a wildcard on the name `shell`)"
    assert lines[2].startswith("also matches * ")
    assert "name local" in lines
    refused = toolq("explain", "other")
    assert refused.returncode == 1 and "no rule matches the tool `other`" in refused.stdout


@pytest.mark.parametrize(
    "arguments", [[], [""], ["a", "b"], ["a", "--method", "m"], ["x" * 2000], ["--what"]]
)
def test_wrong_usage_is_status_2(toolq, arguments):
    done = toolq("explain", *arguments)
    assert done.returncode == 2 and "toolq explain --help" in done.stderr
