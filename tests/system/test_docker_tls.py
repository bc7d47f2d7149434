"""A Docker engine that listens on TCP, with TLS, and wants a client certificate."""

import shutil

import pytest

from harness import PYTHON_IMAGE, Engine, Proxy, make_certificates, wait_for

# The engine listens in its own network namespace. This passes bytes there, unread, from a Unix socket.
RELAY = """
import asyncio, os

async def copy(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    finally:
        writer.close()

async def link(near_in, near_out):
    far_in, far_out = await asyncio.open_connection("127.0.0.1", 2376)
    await asyncio.gather(copy(near_in, far_out), copy(far_in, near_out), return_exceptions=True)

async def main():
    os.umask(0)
    server = await asyncio.start_unix_server(link, "/relay/new")
    os.rename("/relay/new", "/relay/sock")
    await server.serve_forever()

asyncio.run(main())
"""


@pytest.fixture
def certificates(tmp_path):
    return make_certificates(tmp_path / "certificates")


@pytest.fixture
def own_engine(certificates, tmp_path_factory):
    """Its `tcp_host` is on the test's loopback."""
    files = (
        f"--tls{name}={certificates}/{file}.pem"
        for name, file in (("cacert", "ca"), ("cert", "cert"), ("key", "key"))
    )
    relay = tmp_path_factory.mktemp("relay")
    with (
        Engine("--host=tcp://127.0.0.1:2376", "--tlsverify", *files) as engine,
        Proxy(f"{relay}/sock") as link,
    ):
        engine.docker(
            "run",
            "--detach",
            "--network=host",
            f"--volume={relay}:/relay",
            PYTHON_IMAGE,
            "python",
            "-c",
            RELAY,
        )
        wait_for((relay / "sock").exists)
        engine.tcp_host = f"tcp://127.0.0.1:{link.port}"
        yield engine


def test_variables_contexts_and_wrong_certificates(own_engine, certificates, worker, client, toolq, tmp_path):
    env = {
        "DOCKER_HOST": own_engine.tcp_host,
        "DOCKER_TLS_VERIFY": "1",
        "DOCKER_CERT_PATH": str(certificates),
    }
    w = worker(env=env, options={"spares": 0, "max_output_bytes": 8 << 20})
    text = "".join(map(str, range(600_000)))
    assert client.shell("sort", stdin=text).stdout == text + "\n"
    assert w.stop() == 0

    def run(**variables):
        return toolq("run", "--", "echo", "hi", env={"DOCKER_TOOL_IMAGE": PYTHON_IMAGE} | variables)

    files = ",".join(f"{name}={certificates}/{name}.pem" for name in ("ca", "cert", "key"))
    endpoint = f"host={own_engine.tcp_host},{files}"
    own_engine.docker("--config", toolq.docker_config, "context", "create", "far", "--docker", endpoint)
    assert run(DOCKER_HOST=None, DOCKER_CONTEXT="far").stdout == "hi\n"

    strangers = make_certificates(tmp_path / "strangers")
    unknown_server = run(**env | {"DOCKER_CERT_PATH": str(strangers)})
    (strangers / "ca.pem").unlink()
    shutil.copy(certificates / "ca.pem", strangers)
    unknown_client = run(**env | {"DOCKER_CERT_PATH": str(strangers)})
    for done in (unknown_server, unknown_client):
        assert done.returncode != 0
        assert "cert.pem and key.pem in DOCKER_CERT_PATH" in done.stderr
    assert "certificate" in unknown_server.stderr
    assert "set DOCKER_TLS_VERIFY=1" in run(DOCKER_HOST=own_engine.tcp_host).stderr
