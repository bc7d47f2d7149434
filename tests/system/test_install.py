"""What `make install` leaves: the configuration, the man pages and completion. See also release_checks.py."""

import contextlib
import json
import os
import re
import subprocess

import pytest

from harness import BINARY, ROOT
from harness.process import PATIENCE


def make(*arguments):
    subprocess.run(["make", "--silent", "--directory", BINARY.parent, *arguments], check=True)


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def sources(pattern):
    return "".join(path.read_text() for path in sorted(ROOT.glob(pattern)))


def found(pattern, text):
    matches = set(re.findall(pattern, text, re.MULTILINE))
    assert matches, f"nothing matches {pattern}"
    return matches


def missing(names, text):
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", text))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prefix")
    make("install", f"prefix={directory}")
    return directory


@pytest.fixture(scope="module")
def flags():
    """Each command's long options, from the table that its parser uses."""
    by_command = {}
    for path in ROOT.glob("src/cli/**/*.c"):
        if command := re.search(
            r"^const struct command (\w+)_command", text := path.read_text(), re.MULTILINE
        ):
            names = ["config", "help", *re.findall(r'\{"([\w-]+)", \w+_argument,', text)]
            by_command[command[1]] = {f"--{name}" for name in names}
    assert "--stdin" in by_command["run"]
    return by_command


def man(prefix, page):
    """As a reader sees it. A warning from the formatter fails the test."""
    env = os.environ | {"MANPATH": str(prefix / "share/man"), "MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    text = output("man", "--warnings", page, env=env)
    assert not re.search(r"\]\(|\|---|```|\\f[BR]|^ *#+ ", text, re.MULTILINE), "markup shows"
    return text


@pytest.mark.plain
def test_uninstalling_leaves_only_a_configuration_that_was_edited(tmp_path):
    def files():
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    place = (f"DESTDIR={tmp_path}", "prefix=/opt/x")
    config = tmp_path / "opt/x/etc/toolq/toolq.json"
    make("install", *place)
    assert config.with_name("environment").stat().st_mode & 0o077 == 0
    make("uninstall", *place)
    assert files() == []

    config.write_text("{}")
    make("install", *place)
    make("uninstall", *place)
    assert files() == [config] and config.read_text() == "{}"


@pytest.mark.plain
def test_the_service_has_no_listener_and_is_given_time_to_drain(prefix, toolq):
    settings = json.loads(toolq("check", "--json", config=prefix / "etc/toolq/toolq.json").stdout)
    assert settings["queues"] and not settings.get("http")
    unit = (prefix / "lib/systemd/system/toolq.service").read_text()
    assert int(re.search(r"TimeoutStopSec=(\d+)", unit)[1]) > settings["drain_seconds"]


@pytest.mark.plain
def test_the_service_has_a_folder_for_sockets_that_the_engine_can_see(prefix):
    assert "\nRuntimeDirectory=toolq\n" in (prefix / "lib/systemd/system/toolq.service").read_text()


@pytest.mark.plain
def test_the_command_page_has_every_command_and_option(prefix, flags):
    parts = re.split(r"^   toolq (\w+)$", man(prefix, "toolq"), flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    assert {name: found(r"^ {7}(?:-\w, )?(--[\w-]+)", text) for name, text in sections.items()} == flags


@pytest.mark.plain
def test_the_configuration_page_has_every_setting(prefix):
    rows = re.sub(r"\{[^{}]*\.unsupported = true[^{}]*\}", "", sources("src/config/*.c"))
    names = found(r'(?:\.name = |[A-Z]\(|SETTING\(struct \w+, )"(\w+)"[,}]', rows)
    names |= found(r"FIELD\((?!kind)\w+, (\w+)\)", rows)
    assert {"queues", "listen", "ca_file", "level", "max_attempts", "mem_limit", "api_token"} <= names
    assert missing(names, man(prefix, "toolq.json")) == []


@pytest.mark.plain
def test_the_protocol_page_has_every_field_and_kind_of_error(prefix):
    page = man(prefix, "toolq-protocol")
    assert missing(found(r'\{"(\w+)", JSON_', sources("src/wire/envelope.c")), page) == []
    kinds = found(r'\[ERROR_\w+\] = "(\w+)"', sources("src/base/error.c")) - {"none"}
    assert kinds - found(r"^ {7}(\w+)", page.partition("KINDS OF ERROR")[2]) == set()


def test_completion_offers_every_command_and_option(toolq, flags):
    def offers(*words):
        done = toolq("--complete", *words)
        assert done.returncode == 0
        return dict(line.partition("\t")[::2] for line in done.stdout.splitlines())

    assert set(offers("")) == set(flags)
    assert {command: set(offers(command, "-")) for command in flags} == flags
    assert offers("run", "--ti") == {"--timeout": "stop the call after this long"}
    assert offers("bench", "--pat")["--patience-seconds"].startswith("give up")
    assert list(offers("dead", "")) == ["list", "retry", "drop"]
    for nothing in [(), ("nonsense", "-"), ("dead", "-c", ""), ("run", "--", "ls", "-"), ("serve", "")]:
        assert offers(*nothing) == {}


COMPLETIONS = {
    "toolq doc": "toolq doctor",
    "toolq --v": "toolq --version",
    "toolq dead re": "toolq dead retry",
    "toolq dead list --pay": "toolq dead list --payloads",
    "toolq serve -c min": "toolq serve -c mine.json",
    "toolq serve --config=min": "toolq serve --config=mine.json",
    "toolq submit --json min": "toolq submit --json mine.json",
    "toolq run -- ls --js": "toolq run -- ls --js",
}


def press_tab(argv, setup, env, home):
    """Types each line at a terminal, presses Tab, and returns what the lines became."""
    keys = [setup, *(f"{line}\t\x01echo \x05 >>lines" for line in COMPLETIONS), "exit"]
    terminal, device = os.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *argv], stdin=device, stdout=device, stderr=device, env=env, cwd=home
    ):
        os.close(device)
        os.write(terminal, "".join(f"{line}\n" for line in keys).encode())
        with contextlib.suppress(OSError):  # the shell has gone
            while os.read(terminal, 4096):
                pass
    os.close(terminal)
    return (home / "lines").read_text().splitlines()


def complete_in_bash(prefix, env, home):
    return press_tab(["bash", "--norc", "-i"], ". /usr/share/bash-completion/bash_completion", env, home)


def complete_in_zsh(prefix, env, home):
    setup = f"fpath+=({prefix}/share/zsh/site-functions); autoload compinit; compinit -u -D; bindkey -e"
    return press_tab(["zsh", "--no-rcs", "-i"], setup, env, home)


def complete_in_fish(prefix, env, home):
    def complete(line):
        offers = output("fish", "-c", "complete -C $argv[1]", line, env=env, cwd=home).splitlines()
        words = [offer.partition("\t")[0] for offer in offers]
        return " ".join([line.rpartition(" ")[0], *words]) if words else line

    return [complete(line) for line in COMPLETIONS]


@pytest.mark.plain
@pytest.mark.parametrize("complete", [complete_in_bash, complete_in_zsh, complete_in_fish])
def test_a_shell_finds_the_completion_and_uses_it(prefix, tmp_path, complete):
    (tmp_path / "mine.json").touch()
    env = {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "XDG_DATA_DIRS": f"{prefix}/share",
        "HOME": str(tmp_path),
        "TERM": "vt100",
    }
    assert complete(prefix, env, tmp_path) == list(COMPLETIONS.values())
