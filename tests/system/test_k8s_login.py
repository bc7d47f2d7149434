"""Kubeconfig files, in the forms that clusters hand out."""

import base64
import http.server
import json
import subprocess
import threading

import pytest

from harness import BUSYBOX_IMAGE, wait_for
from k8s_jobs import k8s

# A pod for an account that is not there is refused at once, and only to a caller who has logged in.
LOGGED_IN = 'serviceaccount "absent" not found'

TEMPLATE = """\
apiVersion: v1
kind: Config
current-context: here  # not the first
contexts:
- {{name: elsewhere, context: {{cluster: nowhere, user: nobody}}}}
- name: here
  context:
    cluster: test
    user: "test"
    namespace: {namespace}

clusters:
- name: test
  cluster:
    server: {url}/
    {trust}
users:
- name: test
  user: {user}
"""


@pytest.fixture
def kubeconfig(cluster, namespace, tmp_path):
    """Writes one with a BOM and CRLF, whose paths are relative to it."""
    (tmp_path / "ca.pem").write_bytes((cluster.directory / "ca.pem").read_bytes())

    def write(user, trust="certificate-authority: ca.pem"):
        text = TEMPLATE.format(namespace=namespace.name, url=cluster.url, trust=trust, user=json.dumps(user))
        namespace.kubeconfig.write_text(text, encoding="utf-8-sig", newline="\r\n")

    return write


@pytest.fixture
def attempt(toolq, namespace):
    def run(env=None, **options):
        config = k8s(namespace, service_account="absent", **options)
        done = toolq("run", "--", "true", config=config, env=env)
        assert done.returncode != 0
        assert namespace.token not in done.stderr
        return done.stderr

    return run


def write_plugin(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def certify(cluster, user, directory):
    certificate, key = directory / "user.pem", directory / "user.key"
    authority = ["-CA", cluster.directory / "ca.pem", "-CAkey", cluster.directory / "key.pem"]
    request = ["-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={user}"]
    command = ["openssl", "req", *request, *authority, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def test_tokens(kubeconfig, attempt, namespace, tmp_path):
    kubeconfig({"token": namespace.token})
    assert LOGGED_IN in attempt()
    (tmp_path / "token").write_text(namespace.token + "\r\n")
    kubeconfig({"tokenFile": "token"}, "insecure-skip-tls-verify: true")
    assert LOGGED_IN in attempt()
    kubeconfig({"token": "wrong"})
    assert "does not accept the worker's credentials" in attempt()
    kubeconfig({"token": namespace.token}, "")
    assert "certificate" in attempt()


def test_the_files_in_the_environment_are_merged(kubeconfig, attempt, namespace, tmp_path):
    kubeconfig({"token": "wrong"})
    first = tmp_path / "first"
    first.write_text(json.dumps({"users": [{"name": "test", "user": {"token": namespace.token}}]}))
    env = {"KUBECONFIG": f"{tmp_path}/missing:{first}:{namespace.kubeconfig}"}
    assert LOGGED_IN in attempt(env, kubeconfig_path=None)


def test_a_client_certificate(kubeconfig, attempt, cluster, namespace, tmp_path):
    certificate, key = certify(cluster, namespace.user, tmp_path)
    kubeconfig({"client-certificate": certificate.name, "client-key": str(key)})
    assert LOGGED_IN in attempt()
    encoded = [base64.b64encode(path.read_bytes()).decode() for path in (certificate, key)]
    kubeconfig({"client-certificate-data": encoded[0], "client-key-data": encoded[1]})
    assert LOGGED_IN in attempt()
    status = {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}
    (tmp_path / "answer").write_text(json.dumps({"status": status}))
    kubeconfig({"exec": {"command": "cat", "args": [str(tmp_path / "answer")]}})
    assert LOGGED_IN in attempt()


def test_a_plugin_is_run_again_when_its_token_is_refused(kubeconfig, namespace, worker, client, tmp_path):
    token = tmp_path / "token"
    token.write_text("stale")
    script = f"""echo "$KUBERNETES_EXEC_INFO" > {tmp_path}/asked
                 printf '{{"status": {{"%s": "%s"}}}}' "$FIELD" "$(cat "$1")" """
    write_plugin(tmp_path / "plugin", script)
    version = "client.authentication.k8s.io/v1"
    env = [{"name": "FIELD", "value": "token"}]
    kubeconfig({"exec": {"apiVersion": version, "command": "./plugin", "args": [str(token)], "env": env}})
    w = worker(k8s(namespace, image=BUSYBOX_IMAGE), wait=False)
    w.wait_log("does not accept the worker's credentials")
    token.write_text(namespace.token)
    assert client.shell("echo hi").stdout == "hi\n"
    assert version in wait_for((tmp_path / "asked").read_text)


def test_a_failing_plugin_is_named(kubeconfig, attempt):
    kubeconfig({"exec": {"command": "no-such-plugin"}})
    assert "the credential plugin `no-such-plugin` failed: it is not on PATH" in attempt()
    kubeconfig({"exec": {"command": "echo", "args": ["{}"]}})
    assert "neither a token nor a certificate" in attempt()


def test_a_missing_permission_is_named(attempt, namespace):
    role = namespace.list("roles")[0]
    rules = [rule for rule in role["rules"] if "jobs" not in rule["resources"]]
    namespace.request("PATCH", f"roles/{role['metadata']['name']}", {"rules": rules})
    wait_for(lambda: not namespace.cluster.allows(namespace.user, "create", "jobs.batch", namespace.name))
    assert 'cannot create resource "jobs"' in attempt()


def test_a_server_that_ends_each_watch_at_once_is_down(toolq, tmp_path):
    class Brusque(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"type": "ERROR"}\n')

    with http.server.HTTPServer(("127.0.0.1", 0), Brusque) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        path = tmp_path / "kubeconfig"
        cluster = CLUSTER.replace("https://127.0.0.1:1", f"http://127.0.0.1:{server.server_port}")
        path.write_text(CONTEXT + cluster + "users: [{name: u}]")
        rule = {"name": "k8s", "options": {"kubeconfig_path": str(path), "spares": 0}}
        with toolq.serve({"http": {"listen": "127.0.0.1:0"}, "policy": {"rules": {"*": rule}}}) as w:
            w.wait_log("is unavailable: it ended a watch at once")
        server.shutdown()


CONTEXT = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
CLUSTER = "clusters: [{name: k, cluster: {server: 'https://127.0.0.1:1'}}]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "No such file or directory"),
        ("", "it is empty"),
        ("a: b\n c: [hunter2", "line 2 is not YAML"),
        ("a: &loop [*loop]", "nested too deeply"),
        ("kind: Config", "no `current-context`"),
        (CONTEXT, "no cluster named `k`"),
        (CONTEXT + CLUSTER.replace("https", "ftp"), "must be a URL"),
        (CONTEXT + CLUSTER + "users: [{name: u, user: {auth-provider: {}}}]", "not support `auth-provider`"),
        (CONTEXT + CLUSTER + "users: [{name: u, user: {client-key-data: hunter2}}]", "is not base64"),
    ],
)
def test_a_bad_kubeconfig_is_named(toolq, tmp_path, text, words):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)
    rule = {"name": "k8s", "options": {"kubeconfig_path": str(path)}}
    done = toolq("serve", config={"http": {"listen": "127.0.0.1:0"}, "policy": {"rules": {"*": rule}}})
    assert done.returncode != 0
    assert f"the kubeconfig {path}: " in done.stderr
    assert words in done.stderr
    assert "hunter2" not in done.stderr
