"""`toolq run`: one call, with no broker."""

import json
import subprocess

import pytest

from harness import BINARY, PYTHON_IMAGE, with_growing_timeout


@pytest.fixture
def run(toolq, engine):
    return lambda *arguments, **extra: toolq(
        "run", *arguments, engine=engine, env={"DOCKER_TOOL_IMAGE": PYTHON_IMAGE}, **extra
    )


def test_it_prints_the_output_and_exits_with_the_status(run, engine):
    engine.remove_all()
    done = run("--", "sh", "-c", "echo out; echo err >&2; exit 7")
    assert (done.stdout, done.stderr, done.returncode) == ("out\n", "err\n", 7)
    assert run("--", "echo a b | wc -w").stdout == "2\n"
    assert run("-i", "--", "tr", "a-z", "A-Z", stdin="up").stdout == "UP"
    assert not engine.containers("toolq.managed=true")


def test_a_tool_by_name(run):
    assert run("--tool", "ping", "--args", '{"n": 1.0}').stdout == '{"n":1.0}\n'
    result = json.loads(run("--json", "--args", '{"env": {"A": "b"}}', "--", "echo $A").stdout)
    assert (result["result"]["stdout"], result["metadata"]["rule"]) == ("b\n", "builtin")


def test_failures_are_explained(run, toolq):
    late = with_growing_timeout(
        lambda seconds: run("--timeout", seconds, "--", "echo early; sleep 100"), lambda done: done.stdout
    )
    assert (late.stdout, late.returncode) == ("early\n", 143)
    assert "timeout" in late.stderr

    unknown = run("--tool", "unheard_of")
    assert (unknown.returncode, unknown.stderr[:14]) == (1, "toolq: no_rule")

    no_engine = toolq("run", "--", "true", env={"DOCKER_HOST": "unix:///nonexistent/docker.sock"})
    assert no_engine.returncode == 1
    assert "/nonexistent/docker.sock" in no_engine.stderr


@pytest.mark.parametrize(
    "arguments",
    [["run"], ["run", "--bogus"], ["run", "--tool", "ping", "--args", "{"], ["serve", "x"], ["nope"], []],
)
def test_wrong_usage(toolq, arguments):
    done = toolq(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr


def test_a_programs_options_are_its_own(run):
    assert run("ls", "-d", "/usr").stdout == "/usr\n"


def test_closed_standard_descriptors_are_harmless(tmp_path):
    (tmp_path / "local.json").write_text('{"policy": {"rules": {"*": "local"}}}')
    command = f"'{BINARY}' run -c local.json -- echo hi <&- 2>&-"
    assert subprocess.check_output(command, shell=True, cwd=tmp_path) == b"hi\n"
