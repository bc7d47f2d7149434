"""Waiting for conditions, and child processes that do not outlive the tests."""

import collections
import signal
import socket
import subprocess
import time

PATIENCE = 30  # seconds; only a failing test waits this long

reserved_ports = collections.deque()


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


def with_growing_timeout(attempt, was_long_enough, seconds=0.25):
    """Returns attempt(seconds), for a timeout that must fire, but only after a program has got somewhere.

    No short timeout allows for that on every machine, so it is lengthened until was_long_enough(outcome).
    """
    while not was_long_enough(outcome := attempt(seconds)):
        seconds *= 4
        assert seconds < PATIENCE, f"no timeout was long enough: {outcome}"
    return outcome


def free_port():
    """Returns a port on loopback that the kernel gives to nobody else, even while its server is down.

    A socket stays bound to it without listening, which does not hinder a server that sets SO_REUSEADDR.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    reserved_ports.append(holder)
    if len(reserved_ports) > 64:
        reserved_ports.popleft().close()
    return holder.getsockname()[1]


class Process:
    """A child whose output goes to a file. It gets TERM if the thread that started it ends."""

    def __init__(self, argv, log_path, env=None):
        self.is_paused = False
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
        self.is_paused = True
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.is_paused = False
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
        if self.is_paused:  # a CONT that meets LeakSanitizer's STOP at exit would hang it
            self.resume()
        self.signal(signal.SIGTERM)
        return self.wait()
