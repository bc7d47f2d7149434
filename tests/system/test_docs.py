"""The manual: its links lead somewhere, and toolq accepts its examples."""

import json
import re

import pytest

from harness import ROOT

pytestmark = pytest.mark.plain

MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("docker/*/README.md"), *ROOT.glob("clients/*/README.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yields the file and the anchor of each relative link."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^#)]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def json_examples(page):
    """A block may hold several objects, each of which begins a line."""
    for language, block in FENCED.findall(page.read_text()):
        if language == "json":
            yield from map(json.loads, re.split(r"\n(?=\{)", block))


def as_config(example):
    """Returns None if the example is neither a configuration nor a rule."""
    if "options" in example:
        return {"policy": {"rules": {"builtin": example}}}
    return example if {"queues", "http", "policy"} & set(example) else None


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {target for target, _ in links(ROOT / "README.md")} == set()


def test_every_configuration_is_valid(toolq):
    configs = [(page, config) for page in PAGES for config in map(as_config, json_examples(page)) if config]
    assert configs
    for page, config in configs:
        # 32 letters will do for a token, a password or a secret in base64.
        env = dict.fromkeys(re.findall(r"\$\{(\w+)\}", json.dumps(config)), "s" * 32)
        done = toolq("check", config=config, env=env)
        assert done.returncode == 0, f"{page.name}: {done.stderr}"
