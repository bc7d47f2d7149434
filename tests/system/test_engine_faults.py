"""An engine that is absent, restarts, or is reached over a network that fails."""

import contextlib
import select
import socket
import socketserver
import ssl
import subprocess
import threading

import pytest

from harness import PYTHON_IMAGE, shell, wait_for

DOWN = "the Docker engine is unavailable"


def one_attempt(**options):
    """A config under which a job fails if an outage costs it an attempt."""
    return {"policy": {"rules": {"*": {"name": "docker", "max_attempts": 1, "options": options}}}}


@pytest.mark.every_broker
def test_work_waits_for_an_engine_that_is_absent_at_start_up(own_engine, worker, client):
    own_engine.stop()
    w = worker(one_attempt(), wait=False)
    job = client.send_shell("echo hi")
    w.wait_log(f"{DOWN}.*{own_engine.address}.*DOCKER_HOST")
    assert not client.replies(job)
    own_engine.start()
    result = client.result(job)
    assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    assert w.log.count(DOWN) == 1


@pytest.mark.once
def test_work_resumes_after_a_restart(own_engine, worker, client):
    w = worker(one_attempt(spares=0))
    first = client.shell("true").metadata["container_id"]
    own_engine.stop()
    w.wait_log(DOWN)
    jobs = client.send_many([shell("echo hi")] * 3)
    own_engine.start()
    for result in client.results(jobs):
        assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    wait_for(lambda: not own_engine.inspect(first))


def test_a_restart_amid_starts_loses_no_job_and_leaves_no_container(own_engine, worker, client):
    w = worker(options={"mode": "ephemeral", "read_only": True})
    jobs = client.send_many([shell(f"echo {number}") for number in range(12)])
    client.result(jobs[0])
    own_engine.restart()
    assert [result.stdout for result in client.results(jobs)] == [f"{number}\n" for number in range(12)]
    assert w.stop() == 0
    assert w.containers() == []


def test_a_call_cut_off_by_a_stopping_engine_blames_the_engine(own_engine, worker, client):
    w = worker(one_attempt(spares=0, max_containers=1))
    container = client.shell("true").metadata["container_id"]
    job = client.send_shell("exec sleep 100")
    wait_for(lambda: "sleep 100" in str(own_engine.request("GET", f"/containers/{container}/top")))
    own_engine.stop()
    result = client.result(job)
    assert result.metadata["retryable"]
    assert DOWN in result["error"]
    assert w.stop() == 0


@pytest.mark.every_broker
def test_a_reset_connection_costs_the_container_and_not_the_job(worker, client, engine, proxy):
    link = proxy(engine)
    worker(
        options={"docker_host": f"tcp://127.0.0.1:{link.port}", "spares": 0},
        env={"http_proxy": "127.0.0.1:1"},
    )
    first = client.shell("true").metadata["container_id"]
    link.reset()
    wait_for(lambda: not engine.inspect(first))
    assert client.shell("echo hi").stdout == "hi\n"


def test_a_silent_engine_is_noticed(worker, client, engine, proxy):
    link = proxy(engine)
    w = worker(one_attempt(docker_host=f"tcp://127.0.0.1:{link.port}", spares=0))
    link.silence()
    job = client.send_shell("echo hi")
    w.wait_log(DOWN)
    link.restore()
    link.reset()
    assert client.result(job).stdout == "hi\n"


def test_run_says_how_to_get_an_engine(toolq):
    done = toolq("run", "--", "true")
    assert done.returncode != 0
    assert "no-engine: No such file or directory" in done.stderr
    assert "DOCKER_HOST" in done.stderr


def test_something_else_listening_is_not_taken_for_an_engine(toolq, redis):
    done = toolq("run", "--", "true", env={"DOCKER_HOST": f"tcp://127.0.0.1:{redis.port}"})
    assert done.returncode != 0
    assert DOWN in done.stderr


def make_certificates(directory):
    """One self-signed certificate, as authority, server and client."""
    directory.mkdir()
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=engine -days 1"
        " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    (directory / "ca.pem").symlink_to("cert.pem")
    return directory


@pytest.fixture
def tls_engine(engine, tmp_path):
    """The variables that reach the engine through TLS, which wants a client certificate."""
    certificates = make_certificates(tmp_path / "certificates")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
    context.load_cert_chain(certificates / "cert.pem", certificates / "key.pem")
    context.verify_mode = ssl.CERT_REQUIRED

    def relay(connection, *_):
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(connection, server_side=True) as near,
            socket.socket(socket.AF_UNIX) as far,
        ):
            far.connect(engine.address)
            while True:
                source = select.select([far, near], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (far if source is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {
            "DOCKER_HOST": f"tcp://127.0.0.1:{server.server_address[1]}",
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(certificates),
        }
        server.shutdown()


def test_an_engine_behind_tls(tls_engine, worker, client):
    worker(env=tls_engine, options={"spares": 0, "max_output_bytes": 8 << 20})
    text = "".join(map(str, range(600_000)))
    assert client.shell("sort", stdin=text).stdout == text + "\n"


def test_an_engine_with_an_unknown_certificate_is_refused(tls_engine, toolq, tmp_path):
    other = {
        "DOCKER_CERT_PATH": str(make_certificates(tmp_path / "other")),
        "DOCKER_TOOL_IMAGE": PYTHON_IMAGE,
    }
    done = toolq("run", "--", "true", env=tls_engine | other)
    assert done.returncode != 0
    assert "certificate" in done.stderr


def test_a_context_brings_its_own_certificates(tls_engine, engine, toolq):
    files = ",".join(f"{name}={tls_engine['DOCKER_CERT_PATH']}/{name}.pem" for name in ("ca", "cert", "key"))
    endpoint = f"host={tls_engine['DOCKER_HOST']},{files}"
    engine.docker("--config", toolq.docker_config, "context", "create", "far", "--docker", endpoint)
    env = {"DOCKER_HOST": None, "DOCKER_CONTEXT": "far", "DOCKER_TOOL_IMAGE": PYTHON_IMAGE}
    done = toolq("run", "--", "echo", "hi", env=env)
    assert done.stdout == "hi\n", done.stderr
