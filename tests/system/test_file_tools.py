"""`read_file`, `write_file`, `edit_file`, `grep` and `glob`."""

import base64
import fcntl
import glob
import os
import random
import subprocess
from pathlib import Path

import pytest

from harness import shell

LOCAL = {"policy": {"rules": {"*": "local"}}, "drain_seconds": 0}


class Tools:
    """Calls tools in a session. `tools.grep(...)` must succeed, and gives the result."""

    def __init__(self, client, session_id="s"):
        self.client = client
        self.fields = {"session_id": session_id} if session_id else {}
        self.root = None  # the workspace on the host, under `local`

    def envelope(self, tool, /, **arguments):
        return {"tool": tool, "arguments": arguments} | self.fields

    def call(self, tool, /, **arguments):
        answer = self.client.call(self.envelope(tool, **arguments))
        assert not self.root or self.root.parent.name.encode() not in answer.raw
        return answer

    def fails(self, tool, kind, words, /, **arguments):
        answer = self.call(tool, **arguments)
        assert answer.kind == kind and words in answer["error"], answer

    def sh(self, command):
        return self.client.call(shell(command) | self.fields).stdout

    def __getattr__(self, tool):
        def succeed(**arguments):
            answer = self.call(tool, **arguments)
            assert answer["success"], answer
            return answer["result"]

        return succeed


@pytest.fixture
def tools(worker, client):
    worker(LOCAL)
    session = Tools(client)
    session.root = Path(session.sh("pwd").strip())
    return session


def encoded(data):
    return {"base64": base64.b64encode(data).decode()}


def test_writing_and_reading(tools):
    text = "één\r\ntwo\n\nfour"
    assert tools.write_file(path="a/b/c.txt", content=text) == {
        "path": "/workspace/a/b/c.txt",
        "size": 16,
        "created": True,
    }
    file = tools.root / "a/b/c.txt"
    assert file.read_bytes() == text.encode()
    whole = tools.read_file(path="/workspace//a/./b/../b/c.txt")
    assert (whole["content"], whole["total_lines"], whole["truncated"]) == (text, 4, False)
    part = tools.read_file(path="a/b/c.txt", offset=2, limit=2)
    assert (part["content"], part["next_offset"], part["truncated"]) == ("two\n\n", 4, True)
    assert tools.read_file(path="a/b/c.txt", offset=4)["content"] == "four"
    assert tools.read_file(path="a/b/c.txt", offset=5)["content"] == ""

    file.chmod(0o751)
    assert tools.write_file(path="a/b/c.txt", content="")["created"] is False
    assert (tools.read_file(path="a/b/c.txt")["total_lines"], file.stat().st_mode & 0o777) == (0, 0o751)
    tools.write_file(path="a/b/c.txt", content=encoded(bytes(range(256))) | {"mode": "0600"})
    assert tools.write_file(path="a/b/c.txt", content="!", append=True)["size"] == 257
    assert tools.read_file(path="a/b/c.txt")["content"] == encoded(bytes(range(256)) + b"!")
    assert file.stat().st_mode & 0o777 == 0o600
    tools.write_file(path="run", content="#!/bin/sh\necho ran\n")
    assert tools.sh("./run") == "ran\n"

    tools.fails("read_file", "tool_error", "`/workspace/none`: No such file", path="none")
    tools.fails("read_file", "tool_error", "is a directory", path="a")
    tools.fails("write_file", "tool_error", "is a directory", path="/workspace", content="")
    tools.fails("write_file", "tool_error", "Not a directory", path="run/x", content="")
    tools.fails("write_file", "tool_error", "No such file", path="new/", content="")
    tools.fails("write_file", "bad_envelope", "`content`", path="x")
    tools.fails("read_file", "bad_envelope", "whole number", path="run", offset=1.5)
    tools.fails("read_file", "bad_envelope", "NUL", path="run\0x")
    tools.fails("read_file", "bad_envelope", "file_path", file_path="run")
    assert sorted(os.listdir(tools.root)) == ["a", "run"]

    tools.sh('rm -r "$PWD"')
    tools.fails("read_file", "tool_error", "cannot open the workspace, /workspace", path="run")


def test_large_files_come_in_pages(tools):
    lines = [f"{number} é\n" for number in range(1, 200_001)]
    (tools.root / "lines").write_text("".join(lines))
    first = tools.read_file(path="lines")
    rest = tools.read_file(path="lines", offset=first["next_offset"])
    assert (first["total_lines"], first["truncated"], rest["truncated"]) == (200_000, True, False)
    assert first["content"] + rest["content"] == "".join(lines)

    for data in (("€" * 800_000).encode(), random.Random(1).randbytes(2_500_000)):
        (tools.root / "blob").write_bytes(data)
        pages = [tools.read_file(path="blob")]
        while pages[-1]["truncated"]:
            pages.append(tools.read_file(path="blob", byte_offset=pages[-1]["next_byte_offset"]))
        parts = [page["content"] for page in pages]
        if b"\0" in data:
            assert b"".join(base64.b64decode(part["base64"]) for part in parts) == data
        else:
            assert "".join(parts).encode() == data


def test_editing(tools):
    file = tools.root / "f"

    def edit(before, old, new, **more):
        file.write_bytes(before)
        result = tools.edit_file(path="f", old_string=old, new_string=new, **more)
        return file.read_bytes(), result["replacements"]

    file.touch(0o750)
    assert edit(b"\xff a b\0", "a", "") == (b"\xff  b\0", 1)
    assert edit(b"a a a", "a", "aa", replace_all=True) == (b"aa aa aa", 3)
    assert edit(b"a\r\nb\r\nc\r\n", "a\nb", "x\ny") == (b"x\r\ny\r\nc\r\n", 1)
    assert edit(b"a\r\nb\r\n", "b", "x\ny") == (b"a\r\nx\r\ny\r\n", 1)
    assert edit(b"a\r\nb\r\n", "\nb", "") == (b"a\r\n", 1)
    assert edit(b"a\r\nb\nc\n", "b\nc", "x\ny") == (b"a\r\nx\ny\n", 1)
    assert edit(b"a\r\nb\r\n", "\r\n", "\n", replace_all=True) == (b"a\nb\n", 2)
    many = b"0123456" * 100_000  # so that matches lie across every kind of boundary
    assert edit(many, "45601", "-", replace_all=True) == (many.replace(b"45601", b"-"), 99_999)
    assert edit(many + b"!", many[-200_000:].decode() + "!", "") == (many[:-200_000], 1)
    assert file.stat().st_mode & 0o777 == 0o750

    file.write_text("aaa")
    for old, kind, words in (
        ("b", "tool_error", "is not in"),
        ("aa", "tool_error", "more than once"),
        ("", "bad_envelope", "is empty"),
    ):
        tools.fails("edit_file", kind, words, path="f", old_string=old, new_string="x")
    assert (file.read_text(), os.listdir(tools.root)) == ("aaa", ["f"])


def test_edits_of_one_file_take_turns(tools, client):
    tools.write_file(path="f", content="".join(f"<{n}>" for n in range(40)))
    edits = [
        tools.envelope("edit_file", path="f", old_string=f"<{n}>", new_string=f"{n},") for n in range(40)
    ]
    assert all(answer["success"] for answer in client.results(client.send_many(edits[1:])))

    lock = os.open(tools.root.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert client.call(edits[0] | {"timeout_seconds": 0.1}).kind == "timeout"
    os.close(lock)
    assert client.call(edits[0])["success"]
    assert (tools.root / "f").read_text() == "".join(f"{n}," for n in range(40))


def test_paths_stay_in_the_workspace(tools, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "f").write_text("private")
    tools.write_file(path="d/f", content="public")
    tools.sh(f"""ln -s {outside} out; ln -s {outside}/f out-file; ln -s {outside}/new dangling
        ln -s ../.. d/up
        ln -s d near; ln -s /workspace/d/f shown; ln -s "$PWD/d/f" real; ln -s loop loop; mkfifo pipe""")

    def each_fails(path, kind, words):
        tools.fails("read_file", kind, words, path=path)
        tools.fails("write_file", kind, words, path=path, content="x")
        tools.fails("edit_file", kind, words, path=path, old_string="p", new_string="x")
        tools.fails("grep", kind, words, path=path, pattern="p")

    for path in (
        "..",
        "d/../../f",
        f"{outside}/f",
        "/workspace2/f",
        "out/f",
        "out-file",
        "dangling",
        "d/up/f",
    ):
        each_fails(path, "forbidden", "out of the workspace")
    each_fails("pipe", "tool_error", "not a regular file")
    each_fails("loop", "tool_error", "/workspace/loop")
    for pattern in ("../*", "out/*", f"{outside}/*"):
        tools.fails("glob", "forbidden", "out of the workspace", pattern=pattern)
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("f", "private")]

    inside = ["/workspace/d/f", "/workspace/real", "/workspace/shown"]
    assert tools.glob(pattern="**")["matches"] == inside
    assert tools.glob(pattern="near/*")["matches"] == inside[:1]
    assert tools.grep(pattern="p", output_mode="files_with_matches")["matches"] == inside[:1]
    for path in ("near/f", "shown", "real", "../workspace/d/f"):
        assert tools.write_file(path=path, content=path)["path"] == "/workspace/d/f"
        assert tools.read_file(path=path)["content"] == (tools.root / "d/f").read_text() == path


def test_a_directory_that_turns_into_a_link_does_not_lead_out(tools, client, tmp_path):
    (tmp_path / "f").write_text("private")
    tools.write_file(path="d/f", content="public")
    (tools.root / "link").symlink_to(tmp_path)
    reads = client.send_many([tools.envelope("read_file", path="d/f")] * 200)
    while not all(job in client.received for job in reads):
        for source, target in (("d", "aside"), ("link", "d"), ("d", "link"), ("aside", "d")) * 20:
            (tools.root / source).rename(tools.root / target)
        client.receive(0.001)
    assert not any(b"private" in answer.raw for answer in client.results(reads))


def plant_tree(root):
    chance = random.Random(6)
    words = ["alpha", "Beta", "beta_2", "gamma(x)", "404", "été", "  ", "a.b"]
    for number in range(80):
        parents = chance.choices(["a", "a-b", "a.b", "src", ".hid"], k=chance.randrange(4))
        name = chance.choice(["f", "é", ".f"]) + str(number) + chance.choice([".c", ".h", ".py"])
        count = 20_000 if number == 0 else chance.randrange(30)
        lines = [" ".join(chance.choices(words, k=chance.randrange(4))) for _ in range(count)]
        root.joinpath(*parents).mkdir(parents=True, exist_ok=True)
        root.joinpath(*parents, name).write_text("\n".join(lines) + chance.choice(["", "\n"]))
    (root / "binary.c").write_bytes(b"alpha\0 404")
    (root / ".git").mkdir()
    (root / ".git/config.c").write_text("alpha 404\n")


def test_grep_agrees_with_gnu_grep(tools):
    plant_tree(tools.root)

    def gnu(*flags):
        command = ["grep", "-rI", "--exclude-dir=.git", *flags, "."]
        done = subprocess.run(
            command, cwd=tools.root, env={"LC_ALL": "C.UTF-8"}, capture_output=True, check=True
        )
        return [line.replace("./", "/workspace/", 1) for line in done.stdout.decode().splitlines()]

    for flags, arguments in (
        (["-F", "gamma(x) a.b"], {"pattern": "gamma(x) a.b", "literal": True}),
        (["-iE", r"\bÉTÉ beta\b"], {"pattern": r"\bÉTÉ beta\b", "ignore_case": True}),
        (["-E", r"^[0-9]+\s+(alpha|Beta)$"], {"pattern": r"^\d+\s+(?:alpha|Beta)$"}),
        (["-E", "^[^a]*404$", "--include=*.[ch]"], {"pattern": "^[^a]*404$", "glob": "*.{c,h}"}),
        (["^$", "--exclude-dir=src"], {"pattern": "^$", "exclude": "src"}),
        (["-P", r"404(?!\s)"], {"pattern": r"404(?!\s)"}),
        (["-B3", "-A2", "404 404"], {"pattern": "404 404", "before": 3, "after": 2}),
    ):
        found = tools.grep(**arguments, limit=100_000)
        assert not found["truncated"]
        matches = found["matches"]
        ours = [f"{m['path']}\0{m['line']}{'-' if m.get('context') else ':'}{m['text']}" for m in matches]
        assert sorted(ours) == sorted(gnu("-nZ", "--no-group-separator", *flags)), arguments
        assert matches == sorted(matches, key=lambda m: (m["path"].encode(), m["line"]))

    files = tools.grep(pattern="alpha", output_mode="files_with_matches")["matches"]
    assert files == sorted(gnu("-l", "alpha"))
    counts = tools.grep(pattern="alpha", output_mode="count")["matches"]
    assert {f"{m['path']}:{m['count']}" for m in counts} == {c for c in gnu("-c", "alpha") if c[-2:] != ":0"}
    for limit in (3, len(files)):
        cut = tools.grep(pattern="alpha", output_mode="files_with_matches", limit=limit)
        assert cut == {"matches": files[:limit], "truncated": limit < len(files)}
    assert tools.grep(pattern="", limit=10**9)["truncated"]  # by `max_output_bytes`


def test_glob_agrees_with_python(tools):
    plant_tree(tools.root)

    def python(*patterns, **options):
        paths = {
            p for each in patterns for p in glob.glob(each, root_dir=tools.root, recursive=True, **options)
        }
        return sorted(f"/workspace/{p}" for p in paths if (tools.root / p).is_file() and ".git" not in p)

    for pattern in ("*", "**", "**/*.c", "a*/**/[!f]?.*", "*/*/?[0-9]*", "src/**/.f*", ".hid/*", "none/*"):
        assert tools.glob(pattern=pattern) == {"matches": python(pattern), "truncated": False}, pattern
    assert tools.glob(pattern="**/*.c", hidden=True)["matches"] == python("**/*.c", include_hidden=True)
    assert tools.glob(pattern="{a,src}/*.{c,{h,x}}")["matches"] == python("a/*.[ch]", "src/*.[ch]")
    assert tools.glob(pattern="*", path="src") == tools.glob(pattern="/workspace/src/*", path="a")
    assert tools.glob(pattern="**", limit=5) == {"matches": python("**")[:5], "truncated": True}
    tools.fails("glob", "tool_error", "No such file", pattern="*", path="none")
    tools.fails("glob", "bad_envelope", "choices", pattern="{a,b}" * 30)
    tools.fails("glob", "bad_envelope", "slash", pattern="{a/b,c}")


def test_grep_on_awkward_lines_and_patterns(tools, client):
    (tools.root / "dos").write_bytes(b"\xef\xbb\xbfone\r\n\xff two\r\n")
    texts = [match["text"] for match in tools.grep(pattern="^one$|two$")["matches"]]
    assert texts == ["one", "\ufffd two"]

    (tools.root / "long").write_text("x" + "é" * 5_000_000 + "\nlast\n")
    first, last = tools.grep(pattern="é|last", path="long")["matches"]
    assert (first["line"], first["text"], first["cut"], last["line"]) == (1, "x" + "é" * 999, True, 2)

    tools.fails("grep", "bad_envelope", "missing closing parenthesis", pattern="f(")
    (tools.root / "trap").write_text("a" * 60 + "!\n")
    tools.fails("grep", "tool_error", "backtracks too much", pattern="^(a|aa)+$", path="trap")
    (tools.root / "slow").write_text(("a" * 20 + "!\n") * 500_000)
    slow = tools.envelope("grep", pattern="^(a+)+$", path="slow")
    assert client.call(slow | {"timeout_seconds": 0.1}).kind == "timeout"
    assert tools.read_file(path="trap")["total_lines"] == 1


def test_an_image_with_no_shell(images, worker, client):
    worker({"drain_seconds": 0}, options={"image": images.make(), "spares": 0})
    tools = Tools(client)
    tools.write_file(path="src/a.c", content="int a;\n")
    tools.edit_file(path="src/a.c", old_string="a;", new_string="b;")
    assert tools.read_file(path="src/a.c")["content"] == "int b;\n"
    assert tools.glob(pattern="**/*.c")["matches"] == ["/workspace/src/a.c"]
    assert tools.grep(pattern="b")["matches"] == [{"path": "/workspace/src/a.c", "line": 1, "text": "int b;"}]
    tools.fails("read_file", "forbidden", "out of the workspace", path="/mark")
    Tools(client, None).fails("glob", "bad_envelope", "`session_id`", pattern="*")


def test_a_full_disk_and_a_file_larger_than_memory(worker, client):
    options = {"tmpfs": {"/workspace/d": "size=1m"}, "mem_limit": "64m", "spares": 0}
    worker({"drain_seconds": 0}, options=options)
    tools = Tools(client)
    tools.write_file(path="d/f", content="old")
    large = "x" * 2_000_000
    tools.fails("write_file", "tool_error", "No space", path="d/f", content=large)
    tools.fails("write_file", "tool_error", "No space", path="d/f", content=large, append=True)
    tools.fails("edit_file", "tool_error", "No space", path="d/f", old_string="old", new_string=large)
    assert tools.sh("cd d; cat f; ls -A; chmod 444 f") == "oldf\n"
    tools.fails("write_file", "tool_error", "Permission denied", path="d/f", content="")

    tools.sh("seq 5000 > sparse; truncate -s 100M sparse; printf '\\nend\\n' >> sparse")
    assert tools.read_file(path="sparse", offset=5002)["content"] == "end\n"
    assert [match["line"] for match in tools.grep(pattern="end")["matches"]] == [5002]
    tools.fails("edit_file", "tool_error", "is not in", path="sparse", old_string="absent", new_string="")


@pytest.mark.parametrize("mode", ["warm", "clean"])
def test_a_rule_with_a_workdir_needs_no_session(worker, client, mode):
    worker(options={"workdir": "/w", "mode": mode, "max_containers": 1})
    tools = Tools(client, None)
    assert tools.write_file(path="f", content="x")["path"] == "/w/f"
    assert tools.glob(pattern="*")["matches"] == (["/w/f"] if mode == "warm" else [])
