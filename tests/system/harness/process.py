"""Waiting for conditions, and child processes that do not outlive the tests."""

import signal
import socket
import subprocess
import time

PATIENCE = 30  # seconds; only a failing test waits this long


def wait_for(condition, timeout=PATIENCE, what=None):
    """Returns the first true value of condition(), or fails the test."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """A child whose output goes to a file. It gets TERM if the thread that started it ends."""

    def __init__(self, argv, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "wb") as log:
            self.popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", *map(str, argv)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.popen.poll() is None

    def wait_until(self, condition, what, timeout=PATIENCE):
        """As wait_for, but fails at once, with the log, if the process exits first."""

        def check():
            running = self.running
            value = condition()
            assert value or running, f"exit status {self.popen.returncode} before {what}:\n{self.log}"
            return value

        return wait_for(check, timeout, what)

    def signal(self, number):
        self.popen.send_signal(number)

    def pause(self):
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def wait(self, timeout=2 * PATIENCE):
        """Returns the exit status. A process that stays is killed, and fails the test."""
        try:
            return self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout} s:\n{self.log}") from None

    def stop(self):
        """Sends TERM, and returns the exit status."""
        self.signal(signal.SIGTERM)
        self.resume()
        return self.wait()
