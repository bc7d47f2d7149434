"""`clean` mode: one call leaves something behind, and the next looks for it.

What can be wiped must not cost a new container, and what cannot be must.
"""

import platform

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE
from jobs import python_argv

WRITABLE = '"$PWD" "$PWD/.." /tmp /var/tmp /dev/shm'
LIST_FILES = f"find {WRITABLE} /dev/mqueue -printf '%p %m\\n'"
LIBC = "import ctypes, os; libc = ctypes.CDLL(None); "


@pytest.fixture
def clean(worker):
    return lambda **options: worker(options={"mode": "clean", "spares": 0, "max_containers": 1} | options)


def leave_and_look(client, leave, look):
    """Asserts that `look` prints the same before and after. Returns whether the container was used again."""
    before = client.shell(look).stdout
    left = client.shell(leave)
    assert left["success"], left
    after = client.shell(look)
    assert after.stdout == before
    assert after.metadata["attempt"] == 1
    return after.metadata["container_id"] == left.metadata["container_id"]


FILES = [
    f"for d in {WRITABLE}; do echo secret >$d/file; echo secret >$d/.hidden; done",
    f"set -e; for d in {WRITABLE}; do mkdir -p $d/a/b/c; touch $d/a/b/c/f; chmod 0 $d/a/b/c $d/a/b; "
    "chmod 500 $d/a; done; chmod 0 .",
    "mkfifo /tmp/fifo; ln -s / /tmp/root; ln -s loop /tmp/loop; touch '/tmp/-\n' /tmp/$(printf '\\377')",
    'mv "$PWD" ../moved; ln -s /usr "$PWD"',
    'rmdir "$PWD"',
    "cd /tmp; seq 3000 | xargs mkdir; seq -f %g/file 3000 | xargs touch",
    python_argv(
        "import os\nfor _ in range(5000): os.mkdir('d' * 200); os.chdir('d' * 200); os.chmod('..', 0)"
    ),
    python_argv("import socket; socket.socket(socket.AF_UNIX).bind('/tmp/socket')"),
    python_argv(LIBC + "assert libc.mq_open(b'/queue', os.O_CREAT | os.O_RDWR, 0, None) >= 0"),
]


def test_files_are_wiped(clean, client):
    clean()
    for leave in FILES:
        assert leave_and_look(client, leave, LIST_FILES), leave


def test_an_image_without_a_libc_is_wiped(clean, client):
    clean(image=BUSYBOX_IMAGE)
    assert leave_and_look(client, "touch a /tmp/b $HOME/c", "pwd; ls -A . /tmp $HOME")


def test_daemons_are_killed_and_their_ports_freed(clean, client):
    clean()
    serve = """
import os, socket, time
server = socket.socket(); server.bind(("127.0.0.1", 8000)); server.listen()
abstract = socket.socket(socket.AF_UNIX); abstract.bind("\\0name")
caller = socket.create_connection(("127.0.0.1", 8000))
server.accept()[0].close(); caller.recv(1); caller.close()
print(len([name for name in os.listdir("/proc") if name.isdigit()]), flush=True)
if os.fork() == 0:
    os.setsid(); time.sleep(100)
"""
    assert leave_and_look(client, python_argv(serve), python_argv(serve))


def test_system_v_objects_are_removed(clean, client):
    clean()
    leave = "set -e; for mode in 0600 0000; do ipcmk -p $mode -M 4096 -S 2 -Q; done"
    assert leave_and_look(client, leave, "cat /proc/sysvipc/shm /proc/sysvipc/sem /proc/sysvipc/msg")


def test_keys_are_removed_where_they_can_be_made(clean, client):
    clean(security_opt=["no-new-privileges", "seccomp=unconfined"])
    add_key, keyctl = {"x86_64": (248, 250), "aarch64": (217, 219)}[platform.machine()]
    session, read = -3, 11
    leave = f"assert libc.syscall({add_key}, b'user', b'note', b'secret', 6, {session}) > 0"
    look = f"print(libc.syscall({keyctl}, {read}, {session}, None, 0))"
    assert leave_and_look(client, python_argv(LIBC + leave), python_argv(LIBC + look))


def test_changes_to_the_guest_retire_the_container(clean, client):
    clean()
    look = "cat /proc/self/limits; nice; ionice; grep Cpus_allowed /proc/self/status; chrt -p 1"
    for leave in [
        "prlimit --pid 1 --nofile=0:0",
        "prlimit --pid 1 --stack=1000000:",
        "renice -n 5 -p 1",
        "chrt --batch -p 0 1",
        "ionice -c 3 -p 1",
    ]:
        assert not leave_and_look(client, leave, look), leave
    pin = python_argv("import os; os.sched_setaffinity(1, [min(os.sched_getaffinity(1))])")
    assert leave_and_look(client, pin, look) == (client.shell("nproc").stdout == "1\n")


def test_what_root_can_change_is_wiped_or_retires_the_container(clean, client):
    clean(user="0:0")
    look = "stat -c '%n %a' /tmp /dev/* /dev/pts/*; ls -A /tmp; cat /proc/1/oom_score_adj"
    assert leave_and_look(client, "mkdir -p /tmp/a/b; chmod 0 /tmp/a; echo >/dev/null", look)
    for leave in ["chmod 700 /tmp", "echo secret >/dev/note", "chmod 600 /dev/zero"]:
        assert not leave_and_look(client, leave, look), leave
    assert not leave_and_look(client, "echo 0 >/proc/1/coredump_filter", "cat /proc/self/coredump_filter")


def test_attributes_on_a_wiped_directory_retire_the_container(clean, client):
    clean(user="0:0")
    acl = "struct.pack('<I' + 'HHi' * 3, 2, 1, 7, -1, 4, 0, -1, 32, 0, -1)"
    leave = python_argv(f"import os, struct; os.setxattr('/tmp', 'system.posix_acl_default', {acl})")
    assert not leave_and_look(client, leave, python_argv("import os; print(os.listxattr('/tmp'))"))


def test_a_change_to_an_images_volume_retires_the_container(clean, client, engine):
    image = "toolq-test:volume"
    recipe = (
        f"FROM {PYTHON_IMAGE}\nRUN mkdir -p /data/in && install -m 666 /dev/null /data/in/f\nVOLUME /data\n"
    )
    engine.docker("build", "--quiet", "--network", "none", "--tag", image, "-", input=recipe)
    clean(image=image)
    assert leave_and_look(client, "cat /data/in/f", "cat /data/in/f")
    assert not leave_and_look(client, "echo secret >/data/in/f", "cat /data/in/f")


@pytest.mark.parametrize("target", ["/data", "/tmp/deep/data", "/dev/shm"])
def test_a_volume_is_kept_and_a_tmpfs_is_wiped(clean, client, tmp_path, target):
    source = tmp_path / "volume"
    source.mkdir()
    source.chmod(0o777)
    clean(volumes=[f"{source}:{target}:rw"], tmpfs={"/scratch": ""})
    leave = f"echo kept >{target}/file && touch /scratch/file /tmp/file"
    assert leave_and_look(client, leave, "ls -A /scratch /tmp")
    assert (source / "file").read_text() == "kept\n"
