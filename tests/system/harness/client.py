"""What a caller does, the same on every transport."""

import abc
import json
import uuid

from .process import PATIENCE, wait_for, with_growing_timeout


class Result(dict):
    """A ToolResult, with short names for what tests look at most. `raw` is its bytes as they were sent."""

    def __init__(self, raw):
        super().__init__(json.loads(raw))
        self.raw = raw

    @property
    def metadata(self):
        return self["metadata"]

    @property
    def kind(self):
        """The error_kind; None on success."""
        return self.metadata.get("error_kind")

    @property
    def stdout(self):
        """The output of a call that must have succeeded."""
        assert self["success"], self
        return self["result"]["stdout"]


class Client(abc.ABC):
    """A transport supplies publish and collect. An envelope is a dict, or raw text or bytes."""

    def __init__(self):
        self.received = {}  # job id: every Result seen for it, in order

    @abc.abstractmethod
    def publish(self, requests):
        """Sends (payload, fields) pairs. The fields, such as job_id, go beside the envelope."""

    @abc.abstractmethod
    def collect(self, wait):
        """Returns new (job id, result bytes) pairs, waiting up to that many seconds for the first."""

    def send_many(self, envelopes, **fields):
        """Returns the job ids."""
        requests = [(encode(envelope), {"job_id": uuid.uuid4().hex} | fields) for envelope in envelopes]
        self.publish(requests)
        return [fields["job_id"] for _, fields in requests]

    def send(self, envelope, **fields):
        return self.send_many([envelope], **fields)[0]

    def receive(self, wait=0):
        for job_id, raw in self.collect(wait):
            self.received.setdefault(job_id, []).append(Result(raw))

    def replies(self, job_id):
        """All the job's results so far, without waiting."""
        self.receive()
        return self.received.get(job_id, [])

    def result(self, job_id, timeout=PATIENCE):
        """Waits for the job's first result."""

        def arrived():
            if job_id not in self.received:
                self.receive(wait=0.5)
            return self.received.get(job_id)

        return wait_for(arrived, timeout, f"the result of {job_id}")[0]

    def results(self, job_ids, timeout=PATIENCE):
        return [self.result(job_id, timeout) for job_id in job_ids]

    def call(self, envelope, **fields):
        return self.result(self.send(envelope, **fields))

    def time_out(self, envelope, after):
        """Returns the result of a call whose timeout came only after it had printed that text."""
        return with_growing_timeout(
            lambda seconds: self.call(envelope | {"timeout_seconds": seconds}),
            lambda result: result.kind != "timeout" or after in result["result"]["stdout"],
        )

    def send_shell(self, command, **extra):
        return self.send(shell(command, **extra))

    def shell(self, command, **extra):
        return self.call(shell(command, **extra))


SHELL_ARGUMENTS = {"stdin", "env", "cwd", "files", "outputs", "cases", "background"}


def shell(command, tenant=None, user=None, **extra):
    """Makes a shell envelope. Each extra is one of the tool's arguments, or else a field of the envelope."""
    envelope = {"tool": "shell", "arguments": {"command": command}}
    if tenant or user:
        envelope["permission_context"] = {"session": {"tenant_id": tenant, "user_id": user}}
    for name, value in extra.items():
        (envelope["arguments"] if name in SHELL_ARGUMENTS else envelope)[name] = value
    return envelope


def python(code, **extra):
    """Makes a python envelope, with the extras that shell takes."""
    envelope = shell(None, **extra) | {"tool": "python"}
    del envelope["arguments"]["command"]
    envelope["arguments"]["code"] = code
    return envelope


def encode(envelope):
    if isinstance(envelope, bytes):
        return envelope
    return (envelope if isinstance(envelope, str) else json.dumps(envelope)).encode()
