"""Routing by random policies, against a model of docs/policy.md on Python's `fnmatchcase`."""

import json
import random
from fnmatch import fnmatchcase

import pytest

TIERS = ["name", "toolkit", "name_pattern", "toolkit_pattern", "catch_all"]
BUILTINS = ["shell", "ping"]
AGENT = "parrot.tools.agent:AgentTool"
PATHS = ["a.b:Sky", "a.b:Outer.Sea", "c:Sky", "c:sea", AGENT]
NAMES = ["sky", "sea", "sky_get", "get", "Sky", "sé", "builtin", *BUILTINS]
METHODS = ["get", "sky_get", "skyget"]


def class_of(path):
    return path.partition(":")[2].rpartition(".")[2]


def name_of(aliases, tool, claimed, method):
    if ":" not in tool:
        return tool
    if tool not in aliases or (tool == AGENT and claimed):
        return claimed
    alias = aliases[tool]
    if not method:
        return alias or None
    return method if not alias or method.startswith(f"{alias}_") else f"{alias}_{method}"


def model(keys, aliases, tool, claimed, method):
    """Every key that matches, and its best tier, with the winner first."""
    name = name_of(aliases, tool, claimed, method)
    path = tool if ":" in tool else None
    cls = path and class_of(path)
    prefix = "builtin" if tool in BUILTINS else aliases.get(path) if method else None
    exact = set(keys) - {"*"} - (set() if tool in BUILTINS else {"builtin"})
    wild = [key for key in keys if key != "*" and set(key) & set("*?[")]
    known = {"*", "builtin", *BUILTINS, *aliases.values(), *map(class_of, aliases)}

    def matching(subjects):
        return [key for key in wild for subject in subjects(key) if subject and fnmatchcase(subject, key)]

    tiers = [
        [key for key in (name, path) if key in exact],
        [key for key in (cls, prefix) if key in exact],
        matching(lambda key: (name, ":" in key and path)),
        matching(lambda _: ((method or not name) and cls, prefix)),
        ["*"] if "*" in keys and (name or all(":" in key or key in known for key in keys)) else [],
    ]
    best = {}
    for tier, found in zip(TIERS, tiers, strict=True):
        for key in found:
            best.setdefault(key, tier)
    return list(best.items())


def random_key(chance):
    word = chance.choice([*NAMES, *PATHS, *map(class_of, PATHS)])
    at = chance.randrange(len(word))
    head, letter, tail = word[:at], word[at], word[at + 1 :]
    wildcards = [f"{head}*", f"*{tail}", f"{head}?{tail}", f"{head}[x{letter}]{tail}", f"{head}[!a-r]*"]
    return chance.choice([word, chance.choice(wildcards)])


def random_case(chance):
    keys = [random_key(chance) for _ in range(chance.choice([1, 2, 6, 20]))] + ["*"] * chance.randrange(2)
    chance.shuffle(keys)
    aliases = {path: chance.choice(["", *NAMES]) for path in PATHS if chance.random() < 0.4}
    call = (
        chance.choice(PATHS),
        chance.choice([None, chance.choice(NAMES)]),
        chance.choice([None, None, *METHODS]),
    )
    if chance.random() < 0.25:
        call = (chance.choice(NAMES), None, None)
    return list(dict.fromkeys(keys)), aliases, *call


@pytest.mark.plain
def test_routing_agrees_with_the_model(toolq):
    winners = set()
    for seed in range(300):
        keys, aliases, tool, claimed, method = case = random_case(random.Random(seed))
        options = [*(["--name", claimed] if claimed else []), *(["--method", method] if method else [])]
        policy = {"rules": dict.fromkeys(keys, "docker"), "aliases": aliases}
        done = toolq("explain", "--json", tool, *options, config={"policy": policy})
        story = f"seed {seed}: {case}"
        assert done.stderr == "", story
        answer = json.loads(done.stdout)
        expected = model(*case)
        assert [(match["rule"], match["tier"]) for match in answer["matches"]] == expected, story
        assert answer["tool"] == (name_of(*case[1:]) or tool), story
        if expected:
            assert (answer["rule"], answer["tier"]) == expected[0], story
        else:
            assert answer["error_kind"] == "no_rule", story
        winners.add(answer.get("tier") if expected else None)
    assert winners == {*TIERS, None}
