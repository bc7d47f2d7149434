"""What a workspace is made of: `workdir`, a session's own volumes, and `shell`."""

import re
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import BUSYBOX_IMAGE, wait_for

BUSYBOX = Path(shutil.which("busybox")).read_bytes()
CLOSE = {"tool": "session_close", "session_id": "s"}
NO_DRAIN = {"drain_seconds": 0}
REPOSITORY = {"repo/": b"", "repo/.git/": b"", "repo/.git/HEAD": b"main\n", "repo/a.txt": b"old\n"}


@pytest.fixture
def repository(images):
    """Options for an image with no /bin/sh, and a repository that is root's."""
    files = REPOSITORY | {"busybox": BUSYBOX, "etc/passwd": b"agent:x:1234:99::/:/busybox\n"}
    return {
        "image": images.make(files=files),
        "workdir": "/repo",
        "shell": ["/busybox", "sh", "-c"],
        "spares": 0,
    }


@pytest.mark.parametrize(
    "options, owner", [({}, "1000:1000"), ({"read_only": True, "user": "agent"}, "1234:99")]
)
def test_a_session_can_edit_the_images_repository(repository, worker, client, engine, options, owner):
    volumes = engine.volumes()
    w = worker(NO_DRAIN, options=repository | options | {"mem_limit": "16m"})
    edit = "echo new >> a.txt && echo x > .git/index.lock && mv .git/index.lock .git/HEAD && cat a.txt"
    assert client.shell(edit, session_id="s").stdout == "old\nnew\n"
    assert (
        client.shell("find . -exec /busybox stat -c %u:%g {} + | sort -u", session_id="s").stdout
        == f"{owner}\n"
    )
    assert client.shell("grep CapBnd /proc/self/status", session_id="s").stdout == f"CapBnd:\t{0:016}\n"
    past_the_memory_limit = (
        "for i in $(seq 12); do dd if=/dev/zero of=$i bs=1M count=2 conv=fsync || exit; done"
    )
    assert client.shell(past_the_memory_limit, session_id="s")["success"]
    assert client.call(CLOSE)["success"]
    wait_for(lambda: not w.containers() and engine.volumes() <= volumes)
    assert client.shell("cat a.txt", session_id="s").stdout == "old\n"


def test_git_works_in_a_repository_that_was_roots(images, worker, client, tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    (tmp_path / "a.txt").write_text("old\n")
    for words in (["init", "-q"], ["add", "a.txt"], ["commit", "-qm", "first"]):
        subprocess.run(git + words, cwd=tmp_path, check=True)
    program = shutil.which("git")
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    files = {path[1:]: Path(path).read_bytes() for path in [program, *libraries]}
    for path in sorted([tmp_path / "a.txt", *(tmp_path / ".git").rglob("*")]):
        name = f"repo/{path.relative_to(tmp_path)}"
        files |= {f"{name}/": b""} if path.is_dir() else {name: path.read_bytes()}
    worker(NO_DRAIN, options={"image": images.make(files=files), "workdir": "/repo", "spares": 0})
    git += ["-c", "core.fileMode=false"]
    status = client.shell([*git, "status", "--short"], files={"a.txt": "new\n"}, session_id="s")
    assert status.stdout == " M a.txt\n"
    assert client.shell([*git, "commit", "-am", "second"], session_id="s")["success"]
    assert client.shell([*git, "log", "--format=%s"], session_id="s").stdout == "second\nfirst\n"


@pytest.mark.parametrize("mode, second", [("clean", "old\nnew\n"), ("warm", "old\nnew\nnew\n")])
def test_without_a_session_each_mode_keeps_its_promise(repository, worker, client, mode, second):
    worker(options=repository | {"mode": mode, "max_containers": 1})
    edit = "echo new >> a.txt; cat a.txt"
    assert [client.shell(edit).stdout for _ in range(2)] == ["old\nnew\n", second]
    assert client.shell("cat a.txt", tenant="other").stdout == "old\n"


def test_a_volume_in_the_workspace_keeps_its_owner(repository, worker, client, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "file").touch()
    volumes = [f"{shared}:/repo/shared", f"{shared}/file:/repo/file"]
    worker(NO_DRAIN, options=repository | {"volumes": volumes, "user": "4321"})
    assert client.shell("touch a.txt", session_id="s")["success"]
    assert {path.stat().st_uid for path in (shared, shared / "file")} == {tmp_path.stat().st_uid}


def test_a_rule_with_a_workdir_has_a_spare_for_its_first_session(repository, worker, client):
    w = worker(NO_DRAIN, options=repository | {"spares": 1})
    wait_for(lambda: len(w.containers()) == 2)
    spares = [container["Id"] for container in w.containers()]
    assert client.shell("touch a.txt", session_id="s").metadata["container_id"] in spares


def test_each_session_finds_its_own_directory_again(worker, client, tmp_path):
    options = {
        "image": BUSYBOX_IMAGE,
        "volumes": [f"{tmp_path}/own/{{session}}:/workspace"],
        "max_containers": 2,
    }
    w = worker(NO_DRAIN, options=options)
    refused = client.shell("true")
    assert (refused.kind, "`session_id`" in refused["error"]) == ("bad_envelope", True)
    assert not w.containers()

    for name in "st":
        assert client.shell(f"ls; echo {name} > note", session_id=name).stdout == ""
    assert client.shell("true", session_id="u").kind == "no_capacity"
    assert sorted(note.read_text() for note in tmp_path.glob("own/*/note")) == ["s\n", "t\n"]
    assert client.call(CLOSE)["success"]
    assert client.shell("echo again >> note; cat note", session_id="s").stdout == "s\nagain\n"


def test_a_sessions_named_volume_starts_with_the_images_files(repository, worker, client, engine):
    prefix = uuid.uuid4().hex
    w = worker(NO_DRAIN, options=repository | {"volumes": [f"{prefix}-{{session}}:/repo"]})
    for expected in ("old\nnew\n", "old\nnew\nnew\n"):
        assert client.shell("echo new >> a.txt; cat a.txt", session_id="s").stdout == expected
        assert client.call(CLOSE)["success"]
    wait_for(lambda: not w.containers())
    [volume] = [name for name in engine.volumes() if name.startswith(prefix)]
    engine.request("DELETE", f"/volumes/{volume}")


def test_an_image_with_no_shell_runs_argv_commands(images, worker, client):
    worker(NO_DRAIN, options={"image": images.make(files={"busybox": BUSYBOX}), "spares": 0})
    assert client.shell(["/busybox", "touch", "note"], session_id="s")["success"]
    refused = client.shell("ls", session_id="s")
    assert refused.kind == "bad_envelope"
    assert "no /bin/sh" in refused["error"] and "as an array" in refused["error"]
    assert client.shell(["/busybox", "ls"], session_id="s").stdout == "note\n"


def test_a_workdir_that_cannot_be_made_is_named(worker, client, tmp_path):
    worker(
        options={
            "image": BUSYBOX_IMAGE,
            "volumes": [f"{tmp_path}:/data:ro"],
            "workdir": "/data/x",
            "spares": 0,
        }
    )
    refused = client.shell("true")
    assert (refused.kind, "`workdir` /data/x is missing" in refused["error"]) == ("sandbox", True)


def test_a_user_that_the_image_lacks_is_named(repository, worker, client):
    worker(options=repository | {"user": "absent"})
    refused = client.shell("true", session_id="s")
    assert (refused.kind, "`absent`: the image has no such user" in refused["error"]) == ("sandbox", True)
