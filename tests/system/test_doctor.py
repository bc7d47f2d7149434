"""`toolq doctor`."""

import json
import resource
import subprocess

import pytest

from harness import BUSYBOX_IMAGE, RedisServer, free_port

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


@pytest.fixture
def doctor(toolq):
    """Runs it, and holds each report to what all must keep to."""

    def run(queues=(), rules=None, engine=None, **more):
        rules = {key: {"name": "docker", "options": options} for key, options in (rules or {}).items()}
        policy = {"rules": rules or {"*": "local"}, "defaults": {"image": BUSYBOX_IMAGE}}
        done = toolq("doctor", "--json", config={"queues": queues, "policy": policy} | more, engine=engine)
        run.checks = json.loads(done.stdout)["checks"]
        assert "hush" not in done.stdout + done.stderr
        assert all(("fix" in each) == (each["status"] != "ok") for each in run.checks)
        assert done.returncode == any(each["status"] == "failed" for each in run.checks)
        return run

    def having(status, check):
        return [each["subject"] for each in run.checks if (each["status"], each["check"]) == (status, check)]

    run.having = having
    run.failures = lambda: {
        each["check"]: each["message"] for each in run.checks if each["status"] == "failed"
    }
    return run


def test_a_sound_pool_passes_and_is_left_as_it_was(doctor, engine, tmp_path):
    before = {each["Id"] for each in engine.containers()}
    small = {"mem_limit": "32m", "pids_limit": 20, "volumes": [f"{tmp_path}/missing:/data"]}
    with RedisServer(tmp_path / "redis", *DURABLE) as redis:
        assert doctor([redis.queue()], {"a": small, "b": small}, engine).failures() == {}
        assert redis.db.keys() == []
    for check in ("image", "call", "mem_limit", "pids_limit"):
        assert doctor.having("ok", check) == ["rule a, rule b"], doctor.checks
    assert doctor.having("ok", "persistence")
    assert {each["Id"] for each in engine.containers()} <= before
    assert not (tmp_path / "missing").exists()


def test_sandboxes_that_cannot_start(doctor, engine):
    rules = {
        "absent": {"image": "toolq-test:absent", "pull_policy": "never"},
        "unpulled": {"image": "toolq-test:absent"},
        "runtime": {"runtime": "no-such-runtime"},
        "borrowed": {"container_id": "no-such-container"},
    }
    doctor([], rules, engine)
    assert doctor.having("failed", "image") == ["rule absent"]
    assert doctor.having("warning", "image") == ["rule unpulled"]
    assert doctor.having("failed", "call") == ["rule runtime"]
    assert doctor.having("failed", "container") == ["rule borrowed"]


def test_which_rules_can_reach_a_redis_that_needs_no_password(doctor, tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    rules = {mode: {"network_mode": mode} for mode in ("none", "bridge", "named", "host")}
    rules["mount"] = {"volumes": [f"{directory}:/data:ro"]}

    def exposed(url):
        return {subject.split()[1] for subject in doctor([{"url": url}], rules).having("failed", "network")}

    with RedisServer(directory, "--unixsocket", directory / "s") as redis:
        assert exposed(redis.url) == {"host"}
        assert exposed(f"redis+unix://{directory}/s") == {"host", "mount"}

        # This user cannot see where Redis listens, and having a password does not shut others out.
        redis.db.execute_command("ACL SETUSER toolq on >hush ~* +@all -config")
        login = redis.url.replace("//", "//toolq:hush@")
        assert exposed(login) == {"host", "bridge", "named"}
        redis.db.config_set("requirepass", "other")
        assert exposed(login) == set()


def test_faults_of_a_redis(doctor, redis):
    assert doctor([redis.queue()]).having("warning", "persistence")
    redis.db.config_set("maxmemory-policy", "allkeys-lru")
    redis.db.config_set("maxmemory", "1gb")
    redis.db.set("toolq:dead", "text")
    assert set(doctor([redis.queue()]).failures()) == {"eviction", "streams"}

    redis.db.delete("toolq:dead")
    rights = "+@stream +evalsha +script|load +select +time +type +get +set +del +pexpire +sadd +sismember"
    redis.db.execute_command(f"ACL SETUSER toolq on >hush ~toolq:* {rights}")
    login = [{"url": redis.url.replace("//", "//toolq:hush@")}]
    assert doctor(login).failures() == {} and doctor.having("warning", "eviction")
    redis.db.execute_command("ACL SETUSER toolq -xack")
    assert "XACK" in doctor(login).failures()["permissions"]
    redis.db.execute_command("ACL SETUSER toolq resetpass >other")
    assert "cannot log in" in doctor(login).failures()["connection"]


def test_servers_that_are_away(doctor):
    port = free_port()
    queues = [{"url": f"redis://:hush@127.0.0.1:{port}"}, {"url": f"kafka://127.0.0.1:{port}"}]
    doctor(queues, {"*": {}}, store_url=f"redis://:hush@127.0.0.1:{port}/1")
    subjects = [subject.split()[0] for subject in doctor.having("failed", "connection")]
    assert subjects == ["queue", "queue", "store", "engine"]


def test_kafka(doctor, kafka):
    kafka.server.create_topic(kafka.requests, config={"cleanup.policy": "compact"})
    doctor([kafka.queue()], {mode: {"network_mode": mode} for mode in ("bridge", "host")})
    assert "compacted" in doctor.failures()["retention"]
    assert doctor.having("failed", "network") == ["rule host"]
    assert doctor.having("ok", "group") and doctor.having("warning", "store")
    assert kafka.dead not in kafka.server.topic_names()


def test_the_config_and_the_descriptor_limit(toolq):
    done = toolq("doctor", config={"concurency": 1})
    assert done.returncode == 1 and "concurency" in done.stdout and "Fix: " in done.stdout
    done = subprocess.run(
        toolq.argv(["doctor"], {"policy": {"rules": {"*": "local"}}}),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "the hard limit is 100" in done.stdout
