"""Pulls from a real registry that wants a login."""

import base64
import json
import os
import shlex
from pathlib import Path

import pytest

from harness import PYTHON_IMAGE, Registry, wait_for

PING = {"tool": "ping"}
ADDRESS = Registry.address
SECRET = Registry.password.split(":")[0]
RIGHT = {"username": Registry.user, "password": Registry.password}
WRONG = {"username": Registry.user, "password": f"{SECRET}-not"}


def answer(login):
    text = json.dumps({"ServerURL": ADDRESS, "Username": login["username"], "Secret": login["password"]})
    return f"echo {shlex.quote(text)}"


class User:
    """The owner of a Docker config file and of credential helpers, who runs toolq."""

    def __init__(self, toolq, registry):
        self.toolq, self.registry = toolq, registry
        self.directory = toolq.docker_config
        self.directory.mkdir()
        self.asked = self.directory / "asked"
        toolq.env["PATH"] = f"{self.directory}:{os.environ['PATH']}"
        registry.publish()

    def write(self, config):
        text = config if isinstance(config, str) else json.dumps(config)
        (self.directory / "config.json").write_bytes(text.encode())

    def helper(self, name, script):
        path = self.directory / f"docker-credential-{name}"
        path.write_text(f'#!/bin/sh\necho "{name} $* $(cat)" >>{self.asked}\n{script}\n')
        path.chmod(0o755)

    def pull(self, **env):
        """Returns the complaint, or None if the pull worked."""
        options = {"image": self.registry.repository, "pull_policy": "always", "spares": 0}
        config = {"policy": {"rules": {"*": {"name": "docker", "options": options}}}}
        done = self.toolq("run", "--tool", "ping", config=config, env=env, engine=self.registry.engine)
        assert SECRET not in done.stdout + done.stderr
        return None if done.returncode == 0 else done.stderr


@pytest.fixture
def user(toolq, private_registry):
    return User(toolq, private_registry)


def test_the_file_that_docker_login_writes(user, private_registry, tmp_path):
    complaint = user.pull()
    assert f"the login for {ADDRESS} is missing from {user.directory}/config.json" in complaint
    assert f"`docker login {ADDRESS}`" in complaint
    private_registry.log_in(tmp_path / ".docker")
    assert user.pull(DOCKER_CONFIG=None, HOME=str(tmp_path)) is None
    assert "is missing" in user.pull(HOME=str(tmp_path))
    private_registry.log_in(user.directory)
    assert user.pull() is None


def test_files_as_people_write_them(user):
    pair = base64.b64encode(f"{Registry.user}:{Registry.password}".encode()).decode()
    for config in [
        {"auths": {ADDRESS: RIGHT | {"auth": ""}}},
        {"auths": {f"https://{ADDRESS}/v2/": {"auth": pair}}, "credsStore": ""},
        "\ufeff" + json.dumps({"auths": {ADDRESS: RIGHT}}, indent=1).replace("\n", "\r\n"),
    ]:
        user.write(config)
        assert user.pull() is None, config


def test_a_refusal_says_what_is_wrong_with_the_file(user):
    for config, cause in [
        ({"auths": {ADDRESS: WRONG}}, f"the login for {ADDRESS} is wrong"),
        ({"auths": {"127.0.0.1": RIGHT, "127.0.0.1:500": RIGHT, "docker.io": RIGHT}}, "is missing from"),
        ("\n", "is missing from"),
        ({"auths": {ADDRESS: {"auth": f"alice:{SECRET}"}}}, "is not USER:PASSWORD in base64"),
        (json.dumps({"auths": {ADDRESS: RIGHT}})[:-1], "config.json is damaged"),
    ]:
        user.write(config)
        assert cause in user.pull()


def test_a_registrys_helper_comes_before_the_store_and_the_store_before_the_file(user):
    user.helper("right", answer(RIGHT))
    user.helper("wrong", answer(WRONG))
    for config in [
        {"credsStore": "right", "credHelpers": {"other.invalid": "wrong"}, "auths": {ADDRESS: WRONG}},
        {"credsStore": "wrong", "credHelpers": {ADDRESS: "right"}},
        {"credsStore": "wrong", "credHelpers": {ADDRESS: ""}, "auths": {ADDRESS: RIGHT}},
    ]:
        user.write(config)
        assert user.pull() is None, config
    assert user.asked.read_text().splitlines() == [f"right get {ADDRESS}"] * 2


def test_a_refusal_says_what_is_wrong_with_the_helper(user):
    user.write({"credsStore": "mine"})
    assert "docker-credential-mine get` failed: it is not on PATH" in user.pull()
    for script, cause in [
        ("echo credentials not found in native keychain; exit 1", "is missing from docker-credential-mine"),
        (f"echo {SECRET}; echo {SECRET} >&2; exit 3", "exited with status 3"),
        (f"echo {SECRET}", "not a JSON object"),
        ("kill -9 $$", "killed by signal 9"),
    ]:
        user.helper("mine", script)
        assert cause in user.pull()


def test_a_public_image_is_pulled_in_spite_of_a_broken_helper(toolq, registry):
    user = User(toolq, registry)
    user.write({"credsStore": "absent"})
    assert user.pull() is None


def test_a_running_worker_gets_a_rotated_token(user, worker, client):
    user.write({"credsStore": "mine"})
    user.helper("mine", answer(WRONG))
    w = worker(options={"image": user.registry.repository, "spares": 0})
    refused = client.call(PING)
    assert refused.kind == "image"
    assert "is wrong or lacks access, as given by docker-credential-mine" in refused["error"]
    user.helper("mine", answer(RIGHT))
    wait_for(lambda: client.call(PING)["success"])
    assert SECRET not in w.log + refused.raw.decode()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("end", [pytest.param("timeout", marks=pytest.mark.plain), "worker stops"])
def test_a_helper_that_hangs_holds_up_no_other_rule_and_is_killed(user, worker, client, end):
    pid_file = user.directory / "pid"
    user.write({"credsStore": "mine"})
    user.helper("mine", f"sleep 60 & echo $! >{pid_file}; wait")
    rules = {
        key: {"name": "docker", "options": {"image": image, "spares": 0}}
        for key, image in [("ping", user.registry.repository), ("shell", PYTHON_IMAGE)]
    }
    w = worker({"policy": {"rules": rules}})
    job = client.send(PING)
    pid = wait_for(lambda: pid_file.exists() and pid_file.read_text().strip())
    assert client.shell("echo hi").stdout == "hi\n"
    assert is_running(pid)
    if end == "timeout":
        assert "gave no answer in 15 seconds" in client.result(job)["error"]
    else:
        assert w.stop() == 0
    wait_for(lambda: not is_running(pid))
