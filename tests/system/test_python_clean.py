"""`clean` mode with a fork server: one call leaves something behind, and a `python` call looks for it.

Some of these programs signal every process that they can see, so none may ever run under `local`.
"""

import difflib
import signal
import textwrap
import uuid

import pytest

from harness import python, shell

pytestmark = pytest.mark.plain

# All that a new program could tell about an earlier one.
LOOK = """
import sys
print(sorted(sys.modules), sys.path, sys.meta_path[3:], sys.getrecursionlimit(), sys.gettrace())
import builtins, json, os, signal, socket, warnings
print([sorted(vars(module)) for module in (builtins, json, os, sys)], sorted(globals()))
print(json.dumps([len("abc"), 1 + 6]), sorted(os.environ.items()), warnings.filters, os.umask(0))
print(open("/proc/self/limits").read(), os.nice(0), os.sched_getscheduler(0), os.sched_getaffinity(0))
print([line for line in open("/proc/self/status") if line.startswith(("Sig", "Shd")) and "SigQ" not in line])
print([open("/proc/self/" + name).read() for name in ("oom_score_adj", "coredump_filter", "comm")])
print(os.listdir("/proc/self/fd"), [line for line in open("/proc/self/maps") if " rw-s " in line])
print([open("/proc/sysvipc/" + name).read() for name in ("shm", "sem", "msg")], repr(sys.stdin.read()))
for top in "..", "/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue":
    print([(entry, os.stat(entry[0]).st_mode, os.listxattr(entry[0])) for entry in os.walk(top)])
socket.socket().bind(("127.0.0.1", 8000))
socket.socket(socket.AF_UNIX).bind("\\0name")
os.system("ionice; grep -l '^lingere[r]' /proc/[0-9]*/comm 2>/dev/null")
"""

# `others` are the guest, the fork server and any child that it has forked ahead.
PRELUDE = """
import ctypes, os, resource, signal, sys, time
libc = ctypes.CDLL(None, use_errno=True)
others = sorted({int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()})
"""


def by_python(code, **extra):
    return python(PRELUDE + textwrap.dedent(code), **extra)


def by_shell(code, **extra):
    """The fork server is there during a `shell` call too, and takes no part in it."""
    return shell(["python3", "-c", PRELUDE + textwrap.dedent(code)], **extra)


either_tool = pytest.mark.parametrize("by", [by_python, by_shell])


@pytest.fixture
def clean(worker):
    defaults = {"mode": "clean", "spares": 0, "max_containers": 1, "nano_cpus": 0}
    return lambda **options: worker(options=defaults | options)


class Witness:
    """Remembers what a program prints in an untouched container."""

    def __init__(self, client, look=LOOK):
        self.client = client
        self.look = python(look, timeout_seconds=20)
        self.untouched = client.call(self.look).stdout

    def sees_nothing_of(self, envelope, kinds=(None,)):
        """The call must end in one of those ways. Returns whether its container was used again."""
        left = self.client.call(envelope)
        assert left.kind in kinds, f"{left}\nfrom {envelope}"
        # The second look is for a child that was forked while the first was still being made ready.
        for after in [self.client.call(self.look) for _ in range(2)]:
            changes = list(difflib.unified_diff(self.untouched.split(), after.stdout.split(), n=3))
            assert not changes, f"{' '.join(changes)}\nafter {envelope}"
            assert after["result"]["stderr"] == "", envelope
            assert after.metadata["attempt"] == 1, envelope
        return after.metadata["container_id"] == left.metadata.get("container_id")


PLANT_START_UP_FILES = """
import site
os.makedirs(site.USER_SITE)
for name in "usercustomize.py", "sitecustomize.py", "json.py", "planted.pth":
    for directory in site.USER_SITE, "/tmp", "..", ".":
        with open(f"{directory}/{name}", "w") as file:
            file.write("import sys; sys.planted = True")
"""

IN_THE_INTERPRETER = [
    "import builtins, json; builtins.len = json.dumps = os.secret = sys.secret = secret = print",
    "sys.modules['json'] = sys.modules['secret'] = os; sys.path.insert(0, '/tmp'); sys.meta_path *= 2",
    "ctypes.c_int.from_address(id(7) + int.__basicsize__).value = 8; os._exit(0)",
    "import warnings; warnings.simplefilter('error')",
    "sys.setrecursionlimit(99); sys.settrace(lambda *_: None)",
    "os.environ['SECRET'] = 'x'; os.putenv('PATH', '/tmp'); os.umask(0o777); os.chdir('/')",
    "from signal import *; signal(2, SIG_IGN); pthread_sigmask(SIG_BLOCK, [15]); raise_signal(15)",
    "resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9)); os.nice(5); libc.prctl(15, b'secret')",
    "open('/proc/self/coredump_filter', 'w').write('0')",
    "print('never flushed'); os.dup2(1, 50); os.set_blocking(1, False); os._exit(0)",
]

IN_THE_CONTAINER = [
    PLANT_START_UP_FILES,
    """
    for top in ".", "..", "/tmp", "/var/tmp", "/dev/shm":
        os.makedirs(top + "/a/b"); open(top + "/a/b/.secret", "w"); os.chmod(top + "/a/b", 0)
    os.chmod(".", 0)
    """,
    "for _ in range(3000): os.mkdir('d' * 200); os.chdir('d' * 200); os.chmod('..', 0)",
    "here = os.getcwd(); os.rename(here, here + '.moved'); os.symlink('/usr', here)",
    """
    import struct
    acl = struct.pack("<I" + "HHi" * 3, 2, 1, 7, -1, 4, 0, -1, 32, 0, -1)
    os.setxattr(".", "system.posix_acl_default", acl)
    """,
    """
    from multiprocessing import resource_tracker, shared_memory
    resource_tracker.register = lambda *_: None
    shared_memory.SharedMemory("secret", create=True, size=4096)
    assert libc.sem_open(b"/secret", os.O_CREAT, 0, 1)
    assert libc.mq_open(b"/secret", os.O_CREAT | os.O_RDWR, 0, None) >= 0
    assert min(libc.shmget(1, 4096, 0o1000), libc.semget(1, 1, 0o1000), libc.msgget(1, 0o1000)) >= 0
    """,
    """
    import socket
    server = socket.create_server(("127.0.0.1", 8000))
    abstract = socket.socket(socket.AF_UNIX); abstract.bind("\\0name")
    caller = socket.create_connection(("127.0.0.1", 8000))
    server.accept()[0].close(); caller.recv(1); caller.close()
    libc.prctl(15, b"lingerer")
    signal.signal(15, signal.SIG_IGN)
    if os.fork() == 0:
        os.setsid()
        os.fork()
        while True:
            print("still here", flush=True)
            time.sleep(0.001)
    """,
    # A process whose number keeps changing.
    """
    libc.prctl(15, b"lingerer")
    while os.fork() == 0:
        os.setsid()
    os._exit(0)
    """,
    # With CLONE_PARENT, the new process is a child of whatever started the call.
    """
    libc.prctl(15, b"lingerer")
    stack = ctypes.create_string_buffer(1 << 16)
    assert libc.clone(libc.pause, ctypes.byref(stack, 1 << 15), 0x8000 | signal.SIGCHLD, None) > 0
    """,
]


def test_what_a_program_does_to_its_interpreter_goes_with_it(clean, client):
    clean(preload=["json"])
    witness = Witness(client)
    for code in IN_THE_INTERPRETER:
        assert witness.sees_nothing_of(by_python(code, stdin="unread")), code


@either_tool
def test_what_a_program_leaves_in_the_container_is_wiped(clean, client, by):
    clean()
    witness = Witness(client)
    for code in IN_THE_CONTAINER:
        assert witness.sees_nothing_of(by(code)), code


def test_the_call_that_starts_the_fork_server_does_not_shape_it(clean, client):
    with_preload = {"preload": ["json"]}
    first = clean(**with_preload)
    witness = Witness(client)
    assert first.stop() == 0
    clean(**with_preload)
    planted = "import sys; sys.planted = True"
    files = {f"{name}.py": planted for name in ("json", "socket", "signal", "sitecustomize")}
    assert witness.sees_nothing_of(python("", files=files, env={"SECRET": "x", "HOME": "."}, stdin="unread"))


def test_a_program_that_is_stopped_leaves_nothing(clean, client):
    clean(mem_limit="128m", pids_limit=32)
    witness = Witness(client)
    mark = "open('/tmp/secret', 'w'); libc.prctl(15, b'lingerer')\n"
    for code, limits, kind in [
        ("os.fork(); time.sleep(100)", {"timeout_seconds": 0.3}, "timeout"),
        ("os.fork()\nwhile True: pass", {"cpu_seconds": 0.2}, "cpu_limit"),
        ("hoard = b'x' * (256 << 20)", {}, "oom"),
        ("while os.fork(): pass\ntime.sleep(100)", {}, "exit"),
        ("os.killpg(0, 9)", {}, "killed"),
    ]:
        witness.sees_nothing_of(by_python(mark + code, **limits), [kind])


CHANGES = [
    "resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 64))",
    "resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0))",
    "resource.prlimit(pid, resource.RLIMIT_CPU, (12345, 12345))",
    "resource.prlimit(pid, resource.RLIMIT_AS, (1 << 20, 1 << 20))",
    "os.setpriority(os.PRIO_PROCESS, pid, 7)",
    "os.sched_setscheduler(pid, os.SCHED_IDLE | os.SCHED_RESET_ON_FORK, os.sched_param(0))",
    "os.sched_setaffinity(pid, [min(os.sched_getaffinity(0))])",
    "assert os.system(f'ionice -c 2 -n 7 -p {pid}') == 0",
]

# A call that breaks what runs it may fail itself, but the next one may not.
DISTURBED = [None, "killed", "timeout", "sandbox"]


def to_each_other(action):
    """Spares the guest, whose troubles would retire the container and so hide the fork server's."""
    return f"assert others[1:]\nfor pid in others[1:]: {action}"


@either_tool
def test_limits_and_priorities_set_on_the_fork_server_do_not_reach_the_next_call(clean, client, by):
    clean()
    witness = Witness(client)
    for change in CHANGES:
        witness.sees_nothing_of(by(to_each_other(change), timeout_seconds=2), DISTURBED)


def test_limits_and_priorities_set_on_the_guest_do_not_reach_the_next_call(clean, client):
    clean()
    witness = Witness(client)
    for change in CHANGES[0], CHANGES[4]:
        assert not witness.sees_nothing_of(by_python(f"pid = 1; {change}"))


def test_what_root_can_write_in_the_fork_servers_proc_does_not_reach_the_next_call(clean, client):
    clean(user="0:0")
    witness = Witness(client)
    for name, value in ("coredump_filter", "0"), ("oom_score_adj", "567"):
        write = f"os.write(os.open(f'/proc/{{pid}}/{name}', os.O_WRONLY), b'{value}')"
        witness.sees_nothing_of(by_python(to_each_other(write)))


@either_tool
def test_signals_to_the_fork_server_do_not_reach_the_next_call(clean, client, by):
    clean()
    witness = Witness(client)
    for name in [
        "KILL",
        "STOP",
        "TSTP",
        "INT",
        "TERM",
        "HUP",
        "CHLD",
        "PIPE",
        "ALRM",
        "USR1",
        "SEGV",
        "RTMAX",
    ]:
        number = getattr(signal, f"SIG{name}")
        witness.sees_nothing_of(by(to_each_other(f"os.kill(pid, {number:d})"), timeout_seconds=1), DISTURBED)


def test_signals_to_the_guest_do_not_reach_the_next_call(clean, client):
    clean()
    assert Witness(client).sees_nothing_of(by_python("for n in signal.valid_signals(): os.kill(1, n)"))


@either_tool
def test_a_new_fork_server_reads_nothing_that_the_last_call_planted(clean, client, by):
    clean(preload=["json"])
    code = PLANT_START_UP_FILES + to_each_other("os.kill(pid, 9)") + "\ntime.sleep(0.3)"
    Witness(client).sees_nothing_of(by(code), DISTURBED)


@either_tool
@pytest.mark.parametrize("user", ["1000:1000", "0:0"])
def test_no_other_process_can_be_read_or_written(clean, client, by, user):
    clean(user=user, security_opt=["no-new-privileges", "seccomp=unconfined"])
    pry = """
    PTRACE_SEIZE, PIDFD_GETFD = 0x4206, 438
    def allowed(action, *arguments):
        try:
            return action(*arguments) != -1
        except PermissionError:
            return False
    def ways_into(pid):
        return {
            "memory": allowed(os.open, f"/proc/{pid}/mem", os.O_RDWR),
            "environment": allowed(os.open, f"/proc/{pid}/environ", os.O_RDONLY),
            "descriptors": allowed(os.readlink, f"/proc/{pid}/fd/0"),
            "directory": allowed(os.readlink, f"/proc/{pid}/cwd"),
            "pidfd": allowed(libc.syscall, PIDFD_GETFD, os.pidfd_open(pid), 0, 0),
            "ptrace": allowed(libc.ptrace, PTRACE_SEIZE, pid, 0, 0),
        }
    own = os.fork() or signal.pause()
    assert all(ways_into(own).values()), "the probes themselves must work"
    assert others[1:]
    print([(pid, way) for pid in others for way, is_open in ways_into(pid).items() if is_open])
    """
    assert client.call(python("")).stdout == ""
    for _ in range(3):
        assert client.call(by(pry)).stdout == "[]\n"


def test_the_fork_server_listens_nowhere(clean, client):
    clean()
    code = """
    sockets = map(str.split, list(open("/proc/net/unix"))[1:])
    print([fields for fields in sockets if fields[7:] and fields[5] != "03"])  # named, and not connected
    print([line for name in ("tcp", "udp") for line in list(open("/proc/net/" + name))[1:]])
    """
    assert client.call(by_python(code)).stdout == "[]\n[]\n"


def test_a_call_inherits_no_memory_that_held_an_earlier_call(clean, client):
    clean()
    secret = uuid.uuid4().hex
    # The pattern matches the secret without holding it.
    search = f"""
import re
pattern, found = re.compile(b"{secret[:16]}[{secret[16]}]{secret[17:]}"), False
with open("/proc/self/mem", "rb", 0) as memory:
    for span, mode, *_ in map(str.split, list(open("/proc/self/maps"))):
        start, end = (int(address, 16) for address in span.split("-"))
        if mode.startswith("rw"):
            memory.seek(start)
            found |= bool(pattern.search(memory.read(end - start)))
print(found)
"""
    everywhere = {"stdin": secret, "env": {"A": secret}, "files": {secret: secret}, "outputs": [secret]}
    told = client.call(python(f"{search}\nprint('{secret}')", **everywhere))
    assert told.stdout == f"True\n{secret}\n"
    for _ in range(2):
        searched = client.call(python(search))
        assert searched.stdout == "False\n"
        assert searched.metadata["container_id"] == told.metadata["container_id"]


def test_preloaded_libraries_are_as_new_for_each_call(science_image, clean, client):
    clean(image=science_image, preload=["numpy", "pandas", "matplotlib.pyplot"])
    look = """
import matplotlib.pyplot as plt, numpy as np, pandas as pd
print(np.pi, np.geterr(), pd.options.display.max_rows, plt.rcParams["lines.linewidth"], plt.get_fignums())
"""
    leave = """
    import matplotlib, matplotlib.pyplot as plt, numpy as np, pandas as pd
    np.pi = 3; np.seterr(all="raise"); pd.options.display.max_rows = 1
    plt.rc("lines", linewidth=9); plt.figure()
    os.makedirs(matplotlib.get_configdir(), exist_ok=True)
    open(matplotlib.get_configdir() + "/matplotlibrc", "w").write("lines.linewidth: 9")
    """
    assert Witness(client, look).sees_nothing_of(by_python(leave))
