"""`submit` and `bench` with --url."""

import contextlib
import http.server
import json
import socket
import ssl
import subprocess
import threading
import time

from harness import Result, shell
from jobs import PING, local

DONE = (200, {}, '{"success":true,"status":"success","result":null,"error":null,"metadata":{"job_id":"j"}}')


def submit(toolq, url, envelopes, *options, env=None):
    lines = "".join(json.dumps(envelope) + "\n" for envelope in envelopes)
    done = toolq("submit", "--url", url, *options, "-", stdin=lines, env=env)
    return done, [Result(line) for line in done.stdout.splitlines()]


@contextlib.contextmanager
def scripted(answers, tls=None):
    """A server that gives these answers in turn; None hangs up. Yields its port, and what it was asked."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            asked.append({"path": self.path, "peer": self.client_address, "at": time.monotonic()})
            if (answer := answers[len(asked) - 1]) is None:
                self.close_connection = True
                return
            status, headers, body = answer
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port, asked
        finally:
            server.shutdown()


def test_a_batch_and_a_load_go_through_a_small_worker(toolq):
    http = {"listen": "127.0.0.1:0", "token": "right", "max_waiting": 2}
    with toolq.serve(local(concurrency=2, max_envelope_bytes=1000, http=http)) as w:
        w.wait_ready()
        calls = [shell(f"echo {n}") for n in range(30)] + [shell("cat", stdin="x" * (8 << 20))]
        _, results = submit(toolq, w.url, calls, env={"TOOLQ_TOKEN": "right"})
        assert [result.stdout for result in results[:-1]] == [f"{n}\n" for n in range(30)]
        assert results[-1].kind == "too_large"

        load = ["--url", f"{w.url}/run", "-n", "20", "--warmup", "0", "--expect", "hi\n", "--json"]
        done = toolq("bench", *load, config={"http": http})
        assert done.returncode == 0 and json.loads(done.stdout)["failures"] == 0

        done, results = submit(toolq, w.url, calls, env={"TOOLQ_TOKEN": "mistaken"})
        assert done.returncode == 1 and not results
        assert "answered 401" in done.stderr and "mistaken" not in done.stderr


def test_a_call_is_sent_again_only_if_it_has_not_run(toolq):
    answers = [(429, {"Retry-After": 2}, ""), (503, {"Retry-After": 1}, ""), DONE]
    answers += [None, (502, {}, "<html>"), (503, {}, "upstream reset"), DONE]
    with scripted(answers) as (port, asked):
        _, results = submit(toolq, f"http://127.0.0.1:{port}/pool/", [PING] * 5, "-j", "1")
    assert [result.kind for result in results] == [None, "worker_lost", "worker_lost", "worker_lost", None]
    assert len(asked) == len(answers) and asked[0]["path"].startswith("/pool/run?job_id=")
    assert asked[1]["at"] - asked[0]["at"] > 1.9
    assert len({request["peer"] for request in asked[:4]}) == 1


def test_a_wrong_url_is_named(toolq):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        done, _ = submit(toolq, f"http://{address}", [PING])
        assert done.returncode == 1 and f"cannot reach {address}" in done.stderr
        for url in (address, f"ftp://{address}", f"http://me:hidden@{address}", f"http://{address}/?a=b"):
            done, _ = submit(toolq, url, [PING])
            assert done.returncode == 2 and "must be like" in done.stderr and "hidden" not in done.stderr
    with scripted([(200, {}, "<html>")]) as (port, _):
        done, _ = submit(toolq, f"http://127.0.0.1:{port}", [PING])
    assert done.returncode == 1 and "no ToolResult" in done.stderr


def test_https_checks_the_certificate(toolq, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=pool -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with scripted([DONE], tls) as (port, asked):
        url = f"https://127.0.0.1:{port}"
        done, _ = submit(toolq, url, [PING], env={"SSL_CERT_FILE": None})
        assert done.returncode == 1 and "certificate" in done.stderr and not asked
        done, results = submit(toolq, url, [PING], env={"SSL_CERT_FILE": str(certificate)})
        assert done.returncode == 0 and results[0]["success"]
