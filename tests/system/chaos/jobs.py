"""The calls that a trial sends, and the rules that they run under."""

from typing import NamedTuple

from harness import PYTHON_IMAGE, python, shell

ATTEMPTS = 3

# Of each kind, how many in 10,000. The slow ones make sure that a fault meets calls that are under way.
MIX = {
    "ping": 8300,
    "shell": 800,
    "slow": 40,
    "failing": 100,
    "clean": 300,
    "python": 150,
    "ephemeral": 3,
    "once": 277,
    "slow once": 30,
}


class Job(NamedTuple):
    id: str
    kind: str
    token: str  # what it answers with. The worker knows it only from the envelope

    @property
    def max_attempts(self):
        return 1 if self.kind.endswith("once") else ATTEMPTS

    @property
    def leaves_mark(self):
        return self.kind != "ping"

    @property
    def envelope(self):
        command = f"echo {self.id} $WORKER >>/marks; echo {self.token}"
        if self.kind.startswith("slow"):
            command += "; sleep 0.5"
        if self.kind == "ping":
            return {"tool": "ping", "arguments": {"token": self.token}}
        if self.kind == "python":
            mark = f"os.write(os.open('/marks', os.O_WRONLY | os.O_APPEND), b'{self.id} %s\\n' % worker)"
            return python(f"import os; worker = os.environb[b'WORKER']; {mark}; print('{self.token}')")
        if self.kind == "failing":
            return shell(f"{command}; exit 3")
        if self.kind in ("clean", "ephemeral"):
            return shell(command, executor=self.kind)
        return shell(command, executor="once" if self.max_attempts == 1 else None)

    @property
    def outcome(self):
        """The error_kind and the `result` that it must get."""
        if self.kind == "ping":
            return None, {"token": self.token}
        kind, status = ("exit", 3) if self.kind == "failing" else (None, 0)
        return kind, {"exit_code": status, "stdout": f"{self.token}\n", "stderr": ""}


def draw(random, count, mix):
    kinds = random.choices(list(mix), mix.values(), k=count)
    return [Job(f"job{n}", kind, f"{random.getrandbits(64):016x}") for n, kind in enumerate(kinds)]


def policy(marks_path, worker, slots):
    """Every run of a job but a ping adds the job's id and `worker` to that file."""

    def spec(max_attempts=ATTEMPTS, **options):
        return {"name": "docker", "max_attempts": max_attempts, "options": options}

    warm = {"mode": "warm", "calls_per_container": slots}
    executors = {
        "once": spec(1, **warm),
        "clean": spec(mode="clean", max_containers=1),
        "ephemeral": spec(mode="ephemeral", workdir="/workspace"),
    }
    defaults = {"image": PYTHON_IMAGE, "nano_cpus": 0, "spares": 0}
    return {
        "defaults": defaults | {"env": {"WORKER": worker}, "volumes": [f"{marks_path}:/marks"]},
        "rules": {"builtin": spec(**warm) | {"allow_executors": list(executors)}},
        "executors": executors,
    }
