"""Which engine toolq uses, with contexts that the docker command made."""

import pytest

from harness import PYTHON_IMAGE


@pytest.fixture
def context(engine, toolq):
    return lambda *arguments: engine.docker("--config", toolq.docker_config, "context", *arguments)


@pytest.fixture
def run(toolq):
    def call(docker_host=None, **env):
        defaults = {"image": PYTHON_IMAGE, "docker_host": docker_host}
        config = {"policy": {"defaults": defaults, "rules": {"*": "docker"}}}
        return toolq("run", "--", "echo", "hi", config=config, env={"DOCKER_HOST": None} | env)

    return call


def test_the_order_of_choice(context, run, engine, tmp_path):
    context("create", "live", "--docker", f"host={engine.host}")
    context("create", "dead", "--docker", f"host=unix://{tmp_path}/dead")
    context("use", "live")
    assert run().stdout == "hi\n"
    assert run(DOCKER_HOST="", DOCKER_CONTEXT="").stdout == "hi\n"
    assert f"{tmp_path}/dead" in run(DOCKER_CONTEXT="dead").stderr
    assert run(DOCKER_CONTEXT="dead", DOCKER_HOST=engine.host).stdout == "hi\n"
    assert run(engine.host, DOCKER_CONTEXT="absent", DOCKER_HOST=f"unix://{tmp_path}/dead").stdout == "hi\n"


@pytest.mark.parametrize(
    ("endpoint", "complaint"),
    [
        (None, "it does not exist; choose one from `docker context ls`"),
        ("host=ssh://me@box.invalid", "for ssh://, forward the socket"),
        ("host=tcp://127.0.0.1:{port},skip-tls-verify=true", "toolq always verifies"),
    ],
)
def test_a_context_that_cannot_be_used(context, run, redis, endpoint, complaint):
    if endpoint:
        context("create", "odd", "--docker", endpoint.format(port=redis.port))
    done = run(DOCKER_CONTEXT="odd")
    assert done.returncode != 0
    assert "the Docker context `odd`, from DOCKER_CONTEXT" in done.stderr
    assert complaint in done.stderr


def test_a_damaged_file_is_not_taken_for_the_default_context(run, toolq, engine):
    toolq.docker_config.mkdir()
    (toolq.docker_config / "config.json").write_text('{"currentContext": "far",}')
    assert "cannot tell which Docker context is current" in run().stderr
    assert run(DOCKER_HOST=engine.host).stdout == "hi\n"
