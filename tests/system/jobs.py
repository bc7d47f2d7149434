"""Jobs for the tests of queues. They use the `local` executor, so that one can wait for the test."""

import json
from pathlib import Path

from harness import wait_for

PING = {"tool": "ping"}


def local(max_attempts=3, at_once=None, **settings):
    """A config that runs everything as a child of the worker. Jobs beyond `at_once` are taken, and wait."""
    rule = {"name": "local", "max_attempts": max_attempts} | ({"concurrency": at_once} if at_once else {})
    return {"policy": {"rules": {"*": rule}}} | settings


def until(path):
    """A command that ends once the file exists."""
    return f"until [ -e {path} ]; do sleep 0.02; done"


def python_argv(code):
    return ["python3", "-c", code]


class GatedJob:
    """A job that notes each of its runs, and ends when the test says so."""

    def __init__(self, client, directory, name="job", **fields):
        self.runs_file = directory / f"{name}.runs"
        self.gate = directory / f"{name}.gate"
        self.runs_file.touch()
        command = f"echo $$ >> {self.runs_file}; {until(self.gate)}; echo {name}"
        self.id = client.send({"tool": "shell", "arguments": {"command": command}}, **fields)

    @property
    def runs(self):
        """The process id of each run so far."""
        return [int(line) for line in self.runs_file.read_text().split()]

    def wait_run(self, number=1):
        wait_for(lambda: len(self.runs) >= number, what=f"run {number}")
        return self.runs[number - 1]

    def finish(self):
        self.gate.touch()


def is_alive(pid):
    return Path(f"/proc/{pid}").exists()


def readiness(w, query=""):
    response = w.http().request("GET", f"/health/ready{query}")
    answer = json.loads(response.body)
    assert response.status == (200 if answer["ready"] else 503)
    return answer["ready"], answer["down"]
