"""Kafka with TLS, logins and ACLs."""

import json
import subprocess

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from harness import KafkaServer, free_port, wait_for

LOCAL = {"policy": {"rules": {"*": "local"}}}
PING = {"tool": "ping", "arguments": {"n": 1}}
PASSWORD = "hunter2=right"


@pytest.fixture
def secured(tmp_path):
    """Has the listeners TLS and LOGIN. Only the user `guest` is subject to ACLs."""
    directory = tmp_path / "kafka"
    directory.mkdir()
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    (directory / "both.pem").write_text(key.read_text() + certificate.read_text())
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    users = f'user_admin="{PASSWORD}" user_guest="{PASSWORD}"'
    properties = {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,LOGIN:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "both.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": f"{module} required {users};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin",
    }
    with KafkaServer(directory, {"TLS": free_port(), "LOGIN": free_port()}, **properties) as server:
        server.certificate = str(certificate)
        yield server


def serve(toolq, queue, env=None):
    return toolq.serve(LOCAL | {"queues": [queue]}, env)


def over(kafka, listener, properties):
    return kafka.queue(url=f"kafka://127.0.0.1:{kafka.server.listeners[listener]}", properties=properties)


def tls(kafka, **changes):
    return over(
        kafka, "TLS", {"security.protocol": "ssl", "ssl.ca.location": kafka.server.certificate} | changes
    )


def login(kafka, user, password=PASSWORD, **changes):
    sasl = {"sasl.mechanism": "PLAIN", "sasl.username": user, "sasl.password": password}
    trust = {"security.protocol": "sasl_ssl", "ssl.ca.location": kafka.server.certificate}
    return over(kafka, "LOGIN", trust | sasl | changes)


def allow(kafka, kind, name, *operations, pattern="LITERAL"):
    admin = kafka.server.admin
    place = (ResourceType[kind], name, ResourcePatternType[pattern], "User:guest", "*")
    bindings = [AclBinding(*place, AclOperation[each], AclPermissionType.ALLOW) for each in operations]
    for creation in admin.create_acls(bindings).values():
        creation.result()
    # The controller answers before the broker has heard.
    any_such = AclBindingFilter(*place, AclOperation.ANY, AclPermissionType.ALLOW)
    wait_for(lambda: set(bindings) <= set(admin.describe_acls(any_such).result()))


def refusal(toolq, queue, command="serve", status=1):
    arguments = [command] if command == "serve" else [command, "-"]
    done = toolq(*arguments, config=LOCAL | {"queues": [queue]}, stdin=json.dumps(PING))
    assert done.returncode == status, done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    return done.stderr


def check_tls(kafka, toolq):
    with serve(toolq, tls(kafka)):
        assert kafka.client().call(PING)["result"] == {"n": 1}


def check_a_login_works_and_stays_secret(kafka, toolq):
    queue = login(kafka, "admin", "${SECRET}", debug="conf,security")
    given = {"config": {"queues": [queue]}, "env": {"SECRET": PASSWORD}}
    with serve(toolq, queue, given["env"]) as w:
        done = toolq("submit", "-", stdin=json.dumps(PING), **given)
    assert json.loads(done.stdout)["result"] == {"n": 1}
    report = toolq("check", "--json", **given).stdout
    assert "sasl.password" in report and "sasl.password" in w.log
    assert "hunter2" not in report + w.log + done.stderr


def check_a_refused_login_or_certificate_stops_it(kafka, toolq):
    for command in ("serve", "submit"):
        assert "Invalid username or password" in refusal(
            toolq, login(kafka, "admin", "hunter2-wrong"), command
        )
        assert "certificate verify failed" in refusal(
            toolq, over(kafka, "TLS", {"security.protocol": "ssl"}), command
        )


def check_properties_that_cannot_work_together(kafka, toolq):
    assert "ssl.ca.location" in refusal(toolq, tls(kafka, **{"ssl.ca.location": "/nonexistent"}), status=2)


def check_a_topic_that_cannot_be_seen_or_made_is_named(kafka, toolq):
    assert f"cannot use the topic `{kafka.requests}`" in refusal(toolq, login(kafka, "guest"))
    allow(kafka, "TOPIC", kafka.group, "READ", "WRITE", pattern="PREFIXED")
    kafka.server.create_topics({kafka.requests: 1, kafka.replies: 1})
    assert f"`{kafka.dead}` is missing, and cannot be made" in refusal(toolq, login(kafka, "guest"))
    assert f"`{kafka.replies}.tmp-" in refusal(toolq, login(kafka, "guest"), "submit")


def check_submit_says_which_right_it_lacks(kafka, toolq):
    kafka.server.create_topic(kafka.requests)
    allow(kafka, "TOPIC", kafka.group, "CREATE", "DELETE", pattern="PREFIXED")
    allow(kafka, "TOPIC", kafka.requests, "WRITE")
    error = refusal(toolq, login(kafka, "guest"), "submit")
    assert f"{kafka.replies}.tmp-" in error and "authorization failed" in error
    wait_for(lambda: not any(name.startswith(kafka.replies) for name in kafka.server.topic_names()))


def check_a_worker_with_the_fewest_rights(kafka, toolq):
    client = kafka.client()
    closed, missing = f"{kafka.replies}.closed", f"{kafka.replies}.missing"
    kafka.server.create_topic(closed)
    allow(kafka, "GROUP", kafka.group, "READ")
    allow(kafka, "TOPIC", kafka.requests, "READ")
    for topic in (kafka.replies, closed, missing):
        allow(kafka, "TOPIC", topic, "DESCRIBE")
    allow(kafka, "TOPIC", kafka.dead, "WRITE")
    with serve(toolq, login(kafka, "guest")) as w:
        job = client.send(PING)
        w.wait_log(f"cannot write to `{kafka.replies}`, and will keep trying: .*authorization failed")
        allow(kafka, "TOPIC", kafka.replies, "WRITE")
        assert client.result(job)["success"]

        jobs = [client.send(PING, reply_to=topic) for topic in (closed, missing, f"{kafka.replies}.hidden")]
        assert all(result["success"] for result in client.results(jobs))
    assert missing not in kafka.server.topic_names()


def test_a_secured_broker(secured, toolq):
    """One test, because each of pytest's processes would start a broker for its share of several."""
    for check in (
        check_tls,
        check_a_login_works_and_stays_secret,
        check_a_refused_login_or_certificate_stops_it,
        check_properties_that_cannot_work_together,
        check_a_topic_that_cannot_be_seen_or_made_is_named,
        check_submit_says_which_right_it_lacks,
        check_a_worker_with_the_fewest_rights,
    ):
        with secured.topics() as kafka:
            check(kafka, toolq)
