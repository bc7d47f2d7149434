"""A private Docker engine, and as much of its API as the tests need."""

import fcntl
import http.client
import itertools
import json
import os
import socket
import subprocess
import urllib.parse

from .paths import CACHE, ROOT
from .process import PATIENCE, Process, wait_for

PYTHON_IMAGE = "toolq-test:python"
BUSYBOX_IMAGE = "toolq-test:busybox"
SCIENCE_IMAGE = "toolq-test:science"  # only after Engine.load("science")


class EngineError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self.path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(2 * PATIENCE)
        self.sock.connect(self.path)


def claim_directory(kind="engines"):
    """Returns the first directory of that kind that nobody is using, and the open file that holds it.

    The directories are reused so that their images are.
    """
    for number in itertools.count():
        directory = CACHE / kind / str(number)
        directory.mkdir(parents=True, exist_ok=True)
        claim = (directory / "claim").open("w")
        try:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The engine of a run that was killed may still be on its way down.
            with (directory / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return directory, claim
        except BlockingIOError:
            claim.close()


def await_directory(name):
    """As claim_directory, for the one directory of that name."""
    directory = CACHE / "engines" / name
    directory.mkdir(parents=True, exist_ok=True)
    claim = (directory / "claim").open("w")
    fcntl.flock(claim, fcntl.LOCK_EX)
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    return directory, claim


class Engine:
    """As a context manager: a running engine with the test images and no containers."""

    def __init__(self, *options, path="", name=None):
        """`options` are for dockerd, and `path` goes first on its PATH. Users of one `name` take turns."""
        self.options = options
        self.env = os.environ | {"TOOLQ_ENGINE_PATH": str(path)}
        self.directory, self.claim = await_directory(name) if name else claim_directory()
        self.address = str(self.directory / "sock")
        self.host = f"unix://{self.address}"
        self.process = None

    def __enter__(self):
        self.start()
        self.remove_all()
        self.load("python", "busybox")
        return self

    def __exit__(self, *_):
        if self.process.running:
            self.remove_all()
        self.stop()
        self.claim.close()

    def client_environment(self):
        kept = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")}
        return kept | {"DOCKER_HOST": self.host, "DOCKER_CONFIG": str(self.directory / "client")}

    def load(self, *names):
        """Has scripts/image put those test images in the engine, unless they are there."""
        subprocess.run([ROOT / "scripts/image", *names], env=self.client_environment(), check=True)

    def start(self):
        self.process = Process(
            [ROOT / "scripts/engine", self.directory, *self.options], self.directory / "log", self.env
        )
        self.process.wait_until(self.answers, "the engine to answer", timeout=4 * PATIENCE)

    def stop(self):
        """Stops the engine as its service manager would, and its containers with it."""
        self.process.stop()

    def restart(self):
        self.stop()
        self.start()

    def answers(self):
        try:
            return self.request("GET", "/_ping") == b"OK"
        except (OSError, http.client.HTTPException):
            return False

    def request(self, method, path, /, body=None, **query):
        """Returns the answer, decoded if it is JSON. Raises EngineError for a status of 400 or more."""
        connection = UnixConnection(self.address)
        try:
            connection.request(
                method,
                f"{path}?{urllib.parse.urlencode(query)}",
                None if body is None else json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        if response.status >= 400:
            raise EngineError(response.status, data.decode(errors="replace"))
        return json.loads(data) if data and response.getheader("Content-Type") == "application/json" else data

    def docker(self, *arguments, **options):
        """Runs the docker command against this engine, and returns what it prints."""
        return subprocess.check_output(
            ["docker", *arguments], env=self.client_environment(), text=True, **options
        ).strip()

    def containers(self, *labels):
        """Lists the containers, in any state, that have all the labels: "key" or "key=value"."""
        return self.request("GET", "/containers/json", all=1, filters=json.dumps({"label": labels}))

    def volumes(self):
        """Their names. A volume outlasts its container by a moment, so an earlier test's may yet go."""
        return {volume["Name"] for volume in self.request("GET", "/volumes")["Volumes"] or []}

    def inspect(self, container_id):
        """Returns None if there is no such container."""
        try:
            return self.request("GET", f"/containers/{container_id}/json")
        except EngineError as error:
            if error.status != 404:
                raise
            return None

    def kill(self, container_id):
        self.request("POST", f"/containers/{container_id}/kill")

    def remove(self, container_id):
        try:
            self.request("DELETE", f"/containers/{container_id}", force=1, v=1)
        except EngineError as error:
            if error.status not in (404, 409):  # gone, or going
                raise

    def remove_all(self, *labels):
        """Returns once the containers that have the labels now are gone."""
        doomed = [container["Id"] for container in self.containers(*labels)]

        def gone():
            for container_id in doomed:
                self.remove(container_id)  # which may miss one that a live worker is just making
            return not any(map(self.inspect, doomed))

        wait_for(gone, what="containers to be removed")


def podman(name="podman"):
    """Podman's service, as an Engine. Its users take turns."""
    return Engine("--podman", name=name)
