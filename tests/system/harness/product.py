"""The toolq binary: its commands, and running workers."""

import contextlib
import itertools
import json
import os
import re
import socket
import subprocess
from pathlib import Path

from .http_client import HttpClient
from .paths import BINARY
from .process import PATIENCE, Process

READY = r"(?<!not )\bready\b"
SANITIZER_REPORT = re.compile(r"(ERROR|SUMMARY): \w+Sanitizer|: runtime error: ")


def check_sanitizers(output):
    assert not SANITIZER_REPORT.search(output), f"sanitizer report:\n{output}"


class Toolq:
    """Runs the binary, away from the user's own settings and engine.

    A config is a dict, or text or bytes to write as they are, or the Path of a file.
    """

    def __init__(self, directory, binary=BINARY):
        assert binary.is_file(), f"{binary} is missing: run scripts/test, or set TOOLQ_BINARY"
        self.binary = binary
        self.directory = directory
        self.numbers = itertools.count(1)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("DOCKER_", "TOOLQ_"))}
        self.env["DOCKER_HOST"] = f"unix://{directory}/no-engine"
        self.docker_config = directory / "docker-config"
        self.env["DOCKER_CONFIG"] = str(self.docker_config)
        self.env.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")

    def new_path(self, suffix):
        return self.directory / f"toolq-{next(self.numbers)}{suffix}"

    def config_file(self, config):
        if isinstance(config, Path):
            return config
        if isinstance(config, dict):
            config = json.dumps(config)
        path = self.new_path(".json")
        path.write_bytes(config.encode() if isinstance(config, str) else config)
        return path

    def argv(self, arguments, config):
        option = [] if config is None else ["-c", self.config_file(config)]
        return [str(word) for word in (self.binary, *arguments[:1], *option, *arguments[1:])]

    def environment(self, env, engine):
        """A value of None in env removes the variable."""
        merged = self.env | ({"DOCKER_HOST": engine.host} if engine else {}) | (env or {})
        return {name: value for name, value in merged.items() if value is not None}

    def __call__(self, *arguments, config=None, env=None, engine=None, stdin="", timeout=2 * PATIENCE):
        """Runs a command to its end, and returns a subprocess.CompletedProcess with text output."""
        done = subprocess.run(
            self.argv(arguments, config),
            env=self.environment(env, engine),
            input=stdin,
            capture_output=True,
            errors="surrogateescape",
            timeout=timeout,
        )
        check_sanitizers(done.stderr)
        return done

    def serve(self, config, env=None, engine=None):
        return Worker(
            self.argv(["serve"], config), self.new_path(".log"), self.environment(env, engine), engine
        )


class Worker(Process):
    """A running `toolq serve`. As a context manager, it must also end well."""

    def __init__(self, argv, log_path, env, engine):
        super().__init__(argv, log_path, env)
        self.engine = engine
        self.name = f"{socket.gethostname()}-{self.pid}"
        self.label = f"toolq.worker={self.name}"
        self.status_is_known = False
        self.clients = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        expected = self.status_is_known
        status = self.stop()
        self.clients.close()
        if self.engine and self.engine.answers():
            self.engine.remove_all(self.label)
        check_sanitizers(self.log)
        assert expected or status == 0, f"the worker's exit status was {status}:\n{self.log}"

    def wait_log(self, pattern):
        """Waits for a regular expression to match the log, and returns the match."""
        return self.wait_until(lambda: re.search(pattern, self.log), f"{pattern!r} in the worker's log")

    def wait_ready(self):
        self.wait_log(READY)

    @property
    def is_ready(self):
        return bool(re.search(READY, self.log))

    @property
    def url(self):
        """Where its HTTP listener is."""
        return self.wait_log(r"listening on (http://[^\s\"]+)[\"\n]")[1]

    def http(self, token=None):
        """A client of its HTTP listener, which is closed with the worker."""
        return self.clients.enter_context(HttpClient(self.url, token))

    def kill(self):
        """kill -9, which is then no failure."""
        self.status_is_known = True
        super().kill()

    def wait_exit(self):
        """Returns the exit status, for the test to judge."""
        self.status_is_known = True
        return self.wait()

    def containers(self):
        return self.engine.containers(self.label)

    def memory_bytes(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    def peak_memory_bytes(self):
        return self.memory_bytes("VmHWM")
