"""Builds of toolq that are wrong on purpose, to show that the checker notices."""

import shutil
import subprocess

from harness import ROOT

# Each edit is a file, some text that it has once, and what to put there.
BREAKAGES = {
    "ack-before-reply": [
        (
            "queues/redis/commit.lua",
            "if standing == 'owned' and answered then",
            "if standing == 'owned' and (answered or verb == 'H') then",
        ),
        ("queues/redis/commit.lua", "and 'unread' or 'lost'", "and 'unread' or 'gone'"),
    ],
    "no-owner-check": [("queues/redis/commit.lua", "if standing == 'lost' then", "if false then")],
    "forget-attempts": [("src/worker/job.c", "job->attempts = delivery->attempts;", "job->attempts = 0;")],
}


def patched_files(name):
    files = {}
    for path, old, new in BREAKAGES[name]:
        text = files.get(path) or (ROOT / path).read_bytes()
        assert text.count(old.encode()) == 1, f"{path} no longer has the text that {name} changes"
        files[path] = text.replace(old.encode(), new.encode())
    return files


def build(name):
    """Returns the binary. The copy of the source is kept, so the next build compiles only what differs."""
    copy = ROOT / "build-broken"
    patched = patched_files(name)
    for path in subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines():
        text, target = patched.get(path) or (ROOT / path).read_bytes(), copy / path
        if not target.exists() or target.read_bytes() != text:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text)
            shutil.copymode(ROOT / path, target)
    subprocess.run(["bash", "-c", '. scripts/common.sh && build "$root/build"'], cwd=copy, check=True)
    return copy / "build/toolq"
