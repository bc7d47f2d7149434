"""Tool code at its worst. Whatever is hostile runs in a container, and never under `local`."""

import os
import struct
import subprocess
from pathlib import Path

import pytest

from harness import shell, wait_for
from jobs import python_argv

MODES = ["warm", "clean", pytest.param("ephemeral", marks=pytest.mark.plain)]
ONE_CONTAINER = {"spares": 0, "max_containers": 1}

LIST_PROCESSES = ["ps", "-e", "-o", "comm="]
SHARED_WAIT = "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.02; done; echo survived"
AFTER_THE_OTHER = "until [ -e /tmp/waiting ]; do sleep 0.02; done; "


def assert_recovered(client):
    """The next call works, and is alone with the guest."""
    assert set(client.shell(LIST_PROCESSES).stdout.split()) == {"toolq-guest", "ps"}


@pytest.fixture(params=MODES)
def mode(request, worker):
    worker(options=ONE_CONTAINER | {"mode": request.param, "mem_limit": "128m", "pids_limit": 64})
    return request.param


@pytest.fixture
def warm(worker):
    worker(options=ONE_CONTAINER | {"mode": "warm", "mem_limit": "128m"})


def test_a_fork_bomb_times_out(mode, client):
    bomb = """
import os
news = b"full"
while True:
    try: os.fork() or os.setsid()
    except OSError: news = news[os.write(1, news):]
"""
    assert client.time_out(shell(python_argv(bomb)), after="full").kind == "timeout"
    assert_recovered(client)


def test_a_fork_bomb_ends_with_its_main_process(mode, client):
    # The main process forks only once, before the bomb is lit, and ends when that has reached the limit.
    script = "b() { b | b & }; exec 3< <(b 2>&1); read -r complaint <&3; echo $complaint"
    assert "fork" in client.shell(["bash", "-c", script]).stdout
    assert_recovered(client)


def test_a_memory_hog_is_told_from_a_kill(mode, client):
    result = client.shell(python_argv("print('before', flush=True); b'x' * (1 << 30)"))
    assert (result.kind, result["result"]["stdout"]) == ("oom", "before\n")
    assert client.shell("kill -9 $$").kind == "killed"
    assert client.shell("python3 -c \"b'x' * (1 << 30)\"; echo coped").stdout == "coped\n"
    assert_recovered(client)


def test_memory_that_outlives_its_hog_does_not_take_the_guest(worker, client):
    worker(options=ONE_CONTAINER | {"mode": "clean", "mem_limit": "64m"})
    hog = """
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
ctypes.memset(libc.shmat(libc.shmget(0, 1 << 28, 0o600), None, 0), 1, 1 << 28)
"""
    result = client.shell(python_argv(hog))
    assert (result.kind, result.metadata["attempt"]) == ("oom", 1)
    assert client.shell(python_argv("print(len(b'x' * (32 << 20)))")).stdout == f"{32 << 20}\n"


def test_tool_code_is_the_first_to_go_for_memory(mode, client):
    own, guests = client.shell("cat /proc/self/oom_score_adj /proc/1/oom_score_adj").stdout.split()
    assert int(own) == 1000 > int(guests)


def test_endless_output_keeps_its_head_and_tail(mode, client):
    result = client.time_out(shell("echo first; yes >&2 & yes | head -c 2000000; yes n"), after="n\n")
    assert result.kind == "timeout"
    assert result["result"]["truncated"]
    assert result["result"]["stdout"].startswith("first\ny\n")
    assert len(result["result"]["stdout"]) < (1 << 20) + 200
    assert_recovered(client)


@pytest.mark.parametrize("fill", ["cat /dev/zero >big", "i=0; while true >$i; do i=$((i+1)); done; exit 1"])
def test_a_full_disk_fails_only_its_call(mode, client, fill):
    result = client.shell(fill)
    assert result.kind == "exit"
    assert "No space left" in result["result"]["stderr"]
    assert client.shell("cat note", files={"note": "room again"}).stdout == "room again"


def test_a_child_in_its_own_session_dies_with_the_call(mode, client):
    command = "mkfifo up; setsid sh -c 'trap \"\" TERM HUP; echo >up; sleep 100' & read _ <up; echo left"
    assert client.shell(command).stdout == "left\n"
    assert_recovered(client)


def test_a_timeout_sends_term_to_every_process_and_then_kill(mode, client):
    polite = "setsid sh -c 'trap \"echo warned; exit\" TERM; echo >up; sleep 100 & wait' &"
    command = f"mkfifo up; {polite} trap '' TERM; read _ <up; echo armed; sleep 100"
    result = client.time_out(shell(command), after="armed")
    assert (result.kind, result["result"]["stdout"]) == ("timeout", "armed\nwarned\n")
    assert_recovered(client)


def test_killing_everything_spares_the_guest(mode, client):
    result = client.shell("for s in TERM INT HUP SEGV STOP KILL; do kill -$s 1; done; kill -9 -1; kill -9 $$")
    assert (result.kind, result.metadata["attempt"]) == ("killed", 1)
    assert_recovered(client)


def test_frames_cannot_be_forged(mode, client):
    forged = b"".join(struct.pack("BBHI", kind, 0, 24, 1) + bytes(24) for kind in range(1, 24))
    result = client.shell(
        python_argv(f"""
import glob, os, sys
guests = [path[:-4] for path in glob.glob("/proc/[0-9]*/comm") if open(path).read() == "toolq-guest\\n"]
assert guests
for path in [guest + name for guest in guests for name in ["mem", *(f"fd/{{n}}" for n in range(16))]]:
    try:
        os.write(os.open(path, os.O_WRONLY), {forged!r})
        print("opened", path)
    except PermissionError:
        pass
assert sorted(os.listdir("/proc/self/fd")) == ["0", "1", "2", "3"]
os.write(1, {forged!r})
sys.exit(7)
""")
    )
    assert (result.kind, result["result"]["exit_code"]) == ("exit", 7), result
    assert result["result"]["stdout"].encode() == forged
    assert_recovered(client)


def test_outputs_are_regular_files_of_the_calls_own(mode, client):
    command = "mkdir -p a/b; echo 1 >a/b/x.txt; mkfifo fifo.txt; ln -s /etc/passwd link.txt; ln -s /etc etc"
    result = client.shell(command, outputs=["**/*.txt", "etc/*", "a/**", "**/" * 40 + "x.*"])
    assert result["result"]["files"] == {"a/b/x.txt": "1\n"}
    assert client.shell("truncate -s 1T sparse", outputs=["*"]).kind == "too_large"


def test_files_that_do_not_fit_are_too_large(worker, client):
    worker(options=ONE_CONTAINER | {"mem_limit": "16m"})
    assert client.shell("true", files={"big": "x" * (6 << 20)}).kind == "too_large"
    assert client.shell("ls", files={"small": "x"}).stdout == "small\n"


def test_another_container_carries_on(worker, client):
    worker(options={"mode": "warm", "spares": 0, "mem_limit": "128m"})
    before = client.shell("echo kept >/tmp/mine", tenant="good")
    assert client.shell("python3 -c \"b'x' * (1 << 30)\"; kill -9 -1", tenant="bad").kind == "oom"
    after = client.shell("cat /tmp/mine", tenant="good")
    assert (after.stdout, after.metadata["container_id"]) == ("kept\n", before.metadata["container_id"])


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_call_that_attacks_its_keeper_ends_alone(warm, client, signal):
    neighbour = client.send_shell(SHARED_WAIT)
    attack = f"setsid sleep 100 & kill -{signal} $PPID; sleep 100"
    assert client.shell(AFTER_THE_OTHER + attack).kind == "killed"
    assert "sleep 100" not in client.shell(["ps", "-e", "-o", "args="]).stdout
    client.shell("touch /tmp/go")
    assert client.result(neighbour).stdout == "survived\n"


def test_a_timeout_spares_the_other_calls_in_a_container(warm, client, engine):
    neighbour = client.send_shell(SHARED_WAIT)
    container = client.shell(AFTER_THE_OTHER).metadata["container_id"]
    assert client.shell("sleep 100", timeout_seconds=0.25).kind == "timeout"
    # The container takes no more calls, and may be gone before `docker exec` has its exit status.
    subprocess.run(["docker", "exec", container, "touch", "/tmp/go"], env=engine.client_environment())
    assert client.result(neighbour).stdout == "survived\n"


def test_idle_keepers_that_were_killed_fail_no_call(warm, client):
    meet = "touch /tmp/{0}-$$; until [ $(ls /tmp/{0}-* | wc -l) = 4 ]; do sleep 0.02; done"
    for turn in range(3):
        results = client.results(client.send_many([shell(meet.format(turn))] * 4))
        assert [(result.kind, result.metadata["attempt"]) for result in results] == [(None, 1)] * 4
        assert client.shell("kill -9 -1; sleep 100").kind == "killed"


def test_keepers_killed_under_large_requests_strand_no_call(worker, client):
    worker(options=ONE_CONTAINER | {"mode": "warm"})
    size = 2 << 20
    count, attack = shell("wc -c", stdin="x" * size), shell("kill -9 -1; kill -9 $$")
    for result in client.results(client.send_many([count, count, attack] * 8)):
        assert result.kind == "killed" or result.stdout == f"{size}\n"
    assert client.call(count).stdout == f"{size}\n"


@pytest.mark.parametrize("target", ["1", "$PPID"])
def test_a_warm_container_with_changed_limits_is_retired(warm, client, target):
    tampered = client.shell(f"prlimit --pid {target} --fsize=0:0")
    assert tampered["success"]
    after = client.shell("ulimit -f")
    assert after.stdout == "unlimited\n"
    assert after.metadata["container_id"] != tampered.metadata["container_id"]


@pytest.fixture
def local(worker, tmp_path):
    """A worker on `local`, and the directory that it has for temporary files."""
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    return worker({"policy": {"rules": {"*": "local"}}}, env={"TMPDIR": str(temporary)}), temporary


def test_a_local_call_takes_its_daemons_and_files_with_it(local, client):
    _, temporary = local
    pid, directory = client.shell("setsid sleep 60 & echo $! $PWD; mkdir -p a/b; chmod 0 a").stdout.split()
    assert not Path("/proc", pid).exists()
    assert Path(directory).is_relative_to(temporary.resolve())
    wait_for(lambda: not os.path.exists(directory))


def test_a_killed_worker_leaves_nothing_of_its_local_calls(local, client, tmp_path):
    started, temporary = local
    record = tmp_path / "pids"
    client.send_shell(
        'setsid sleep 60 & echo $! $$ $PPID >pids; mv pids "$TO"; wait', env={"TO": str(record)}
    )
    pids = wait_for(lambda: record.exists() and record.read_text().split())
    started.kill()
    wait_for(lambda: not any(Path("/proc", pid).exists() for pid in pids))
    wait_for(lambda: not list(temporary.iterdir()))
