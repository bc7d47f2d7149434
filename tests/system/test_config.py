"""The configuration file, through `toolq check`."""

import json

import pytest

from harness import ROOT

SECRET = "hunter2"


def rule(name="docker", *, defaults=None, **options):
    return {"policy": {"defaults": defaults, "rules": {"t": {"name": name, "options": options}}}}


def policy(**members):
    return {"policy": members}


def queues(*settings):
    return {"queues": [{"url": "redis://h"} | each for each in settings]}


@pytest.fixture
def effective(toolq):
    def check(config, **env):
        done = toolq("check", "--json", config=config, env={"DOCKER_HOST": None} | env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return check


@pytest.fixture
def options(effective):
    return lambda config, **env: effective(config, **env)["rules"][0]["options"]


@pytest.fixture
def refusal(toolq):
    def check(config, **env):
        done = toolq("check", config=config, env=env)
        assert (done.returncode, done.stdout) == (2, "")
        assert SECRET not in done.stderr
        return done.stderr

    return check


def test_a_pods_limits_follow_its_resources_and_its_own_variables(options):
    resources = {"requests": {"cpu": "2"}, "limits": {"memory": "1.5Gi"}}
    pod = options(rule("k8s", resources=resources), K8S_TOOL_IMAGE="pod", DOCKER_TOOL_IMAGE="container")
    assert (pod["image"], pod["nano_cpus"], pod["mem_limit"]) == ("pod", 2_000_000_000, 3 << 29)
    assert pod["resources"]["requests"] == {"cpu": "2", "memory": "128Mi"}
    assert "pids_limit" not in pod


@pytest.mark.parametrize("config", [None, {}, {"policy": None, "http": None}, policy(rules={})])
def test_the_defaults_are_hardened(effective, config):
    settings = effective(config)
    [builtin] = settings["rules"]
    assert (settings["queues"], settings["concurrency"], settings["max_result_bytes"]) == ([], 64, 16 << 20)
    assert (builtin["key"], builtin["name"], builtin["max_attempts"]) == ("builtin", "docker", 3)
    expected = {
        "mode": "clean",
        "network_mode": "none",
        "user": "1000:1000",
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "read_only": True,
        "mem_limit": 512 << 20,
        "nano_cpus": 500_000_000,
        "pids_limit": 256,
    }
    assert {name: builtin["options"][name] for name in expected} == expected


@pytest.mark.parametrize("path", sorted(ROOT.glob("config/*.json")), ids=lambda path: path.name)
def test_an_example_is_valid(effective, path):
    written = json.loads(path.read_text())["policy"]["rules"]
    assert [each["key"] for each in effective(path)["rules"]] == list(written)


def test_the_manual_has_every_setting(effective):
    manual = (ROOT / "docs/configuration.md").read_text() + (ROOT / "docs/policy.md").read_text()
    top = effective(queues({}))
    names = {*top, *top["queues"][0], *top["rules"][0], *top["rules"][0]["options"]} - {"key"}
    names |= {*effective(queues({"url": "kafka://b"}))["queues"][0]}
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_option_wins_over_toolq_config(effective, refusal, toolq, tmp_path):
    named = str(toolq.config_file({"concurrency": 5}))
    assert effective(None, TOOLQ_CONFIG=named)["concurrency"] == 5
    assert effective({"concurrency": 6}, TOOLQ_CONFIG=named)["concurrency"] == 6
    assert effective(None, TOOLQ_CONFIG="")["concurrency"] == 64
    assert "gone (from TOOLQ_CONFIG): cannot read" in refusal(None, TOOLQ_CONFIG=str(tmp_path / "gone"))
    assert "Is a directory" in refusal(tmp_path)


def test_a_file_from_windows_works(effective):
    assert effective(b'\xef\xbb\xbf\r\n{\r\n\t"concurrency": 7\r\n}\r\n\r\n')["concurrency"] == 7


def test_an_option_comes_from_the_rule_then_defaults_then_the_environment(options):
    env = {"DOCKER_TOOL_IMAGE": "env"}
    assert options(rule(defaults={"image": "shared"}, image="own"), **env)["image"] == "own"
    assert options(rule(defaults={"image": "shared"}, image=None), **env)["image"] == "shared"
    assert options(rule(), **env)["image"] == "env"
    assert options(rule(), DOCKER_TOOL_IMAGE="")["image"] == "python:3.12-slim"


@pytest.mark.parametrize(
    "variable, text, option, value",
    [
        ("DOCKER_EXECUTOR_MODE", "WARM", "mode", "warm"),
        ("DOCKER_IDLE_TTL_SECONDS", "1.5", "idle_ttl_seconds", 1.5),
        ("DOCKER_NETWORK_MODE", "bridge", "network_mode", "bridge"),
        ("DOCKER_HOST", "tcp://[::1]:2375", "docker_host", "tcp://[::1]:2375"),
    ],
)
def test_docker_variables_apply(options, variable, text, option, value):
    assert options(rule(), **{variable: text})[option] == value


def test_a_bad_variable_matters_only_where_it_is_used(options, refusal):
    env = {"DOCKER_HOST": f"ssh://me:{SECRET}@box"}
    assert "in the environment: `DOCKER_HOST` must be unix://" in refusal(rule(), **env)
    assert options(rule(docker_host="unix:///s"), **env)["docker_host"] == "unix:///s"
    assert options(rule("local"), DOCKER_EXECUTOR_MODE="odd", **env)["mode"] == "warm"


@pytest.mark.parametrize(
    "written, value",
    [
        ("a${SET}b${SET}", "a${EMPTY}b${EMPTY}"),
        ("${EMPTY}", ""),
        ("${EMPTY:-x}", "x"),
        ("${NOT_SET:-a:-b}", "a:-b"),
        ("${NOT_SET:-}", ""),
        ("$${SET} $SET $$ $", "${SET} $SET $$ $"),
    ],
)
def test_variables_expand_once(options, written, value):
    assert options(rule(labels={"k": written}), SET="${EMPTY}", EMPTY="")["labels"] == {"k": value}


@pytest.mark.parametrize(
    "name, written, value",
    [
        ("pids_limit", "${NOT_SET:-12}", 12),
        ("pids_limit", -1, 0),
        ("read_only", "${NOT_SET:-true}", True),
        ("read_only", "${NOT_SET:-false}", False),
        ("nano_cpus", 2e9, 2_000_000_000),
        ("mem_limit", 0, 0),
        ("mem_limit", 1 << 33, 1 << 33),
        ("mem_limit", "1.5G", 3 << 29),
        ("mem_limit", "64 MB", 64 << 20),
        ("mem_limit", "2Gi", 2 << 30),
        ("mem_limit", "8388608b", 8 << 20),
        ("pull_policy", "IfNotPresent", "missing"),
        ("pull_policy", "Never", "never"),
        ("user", 0, "0"),
        ("cap_drop", [], []),
        ("labels", ["a=b=c"], {"a": "b=c"}),
        ("volumes", ["/a:/b", "cache:/c:ro"], ["/a:/b:rw", "cache:/c:ro"]),
        ("volumes", {"${NOT_SET:-/a}": {"bind": "/b", "mode": "ro"}}, ["/a:/b:ro"]),
        ("tmpfs", ["/a", "/b:size=1m"], ["/a:", "/b:size=1m"]),
        ("tmpfs", {"/a": "", "/b": "size=1m"}, ["/a:", "/b:size=1m"]),
    ],
)
def test_the_shapes_that_people_write_are_understood(options, name, written, value):
    assert options(rule(mode="warm", **{name: written}))[name] == value


def test_a_policy_that_ai_parrot_dumped_works(effective):
    unset = dict.fromkeys(["remote_timeout_seconds", "webhook_callback_url", "instance"])
    [found] = effective(policy(rules={"t": {"name": "local", "options": {}} | unset}))["rules"]
    assert (found["name"], found["remote_timeout_seconds"]) == ("local", 0)


def test_inherited_values_give_way(options):
    shared = {"image": "x", "mode": "ephemeral", "spares": 9, "calls_per_container": 4, "read_only": False}
    local = options(rule("local", defaults=shared))
    assert (local["mode"], local["spares"], local["calls_per_container"]) == ("warm", 0, 4)
    assert "image" not in local
    clean = options(rule(defaults=shared | {"max_containers": 8}, mode="clean") | {"max_containers": 3})
    names = ["read_only", "calls_per_container", "max_containers", "spares"]
    assert [clean[name] for name in names] == [True, 1, 3, 3]


@pytest.mark.parametrize(
    "config, attempts",
    [
        (rule(volumes=["/a:/b:ro"]), 3),
        (rule(container_id="c", defaults={"image": "unused", "mode": "clean"}), 1),
        (rule(volumes=["/a:/b:ro", "/c:/d"]), 1),
        (rule(defaults={"network_mode": "bridge"}), 1),
        (rule("local"), 1),
        (policy(rules={"t": {"name": "local", "max_attempts": 5}}), 5),
    ],
)
def test_calls_with_outside_effects_are_not_retried_by_default(effective, config, attempts):
    assert effective(config)["rules"][0]["max_attempts"] == attempts


@pytest.mark.parametrize(
    "url, name",
    [
        ("redis://h", "redis://h:6379/0"),
        (
            f"rediss+sentinel://a,[::1]:7/m?db=2&sentinel_password={SECRET}",
            "rediss+sentinel://a:26379,[::1]:7/m/2",
        ),
        ("REDIS://h/", "redis://h:6379/0"),
        ("redis://my_redis:1?db=4", "redis://my_redis:1/4"),
        (f"rediss://u:{SECRET}@[::1]:7/2", "rediss://[::1]:7/2"),
        (f"redis+unix://:{SECRET}@/r.sock?db=1", "redis+unix:///r.sock?db=1"),
    ],
)
def test_a_queue_is_named_without_credentials(effective, url, name):
    assert effective(queues({"url": url}))["queues"][0]["url"] == name


def test_queues_may_share_replies_or_use_another_database(effective):
    assert len(effective(queues({}, {"requests": "other"}, {"url": "redis://h/1"}))["queues"]) == 3


@pytest.mark.parametrize(
    "command", [["check"], ["check", "--json"], ["explain", "t"], ["explain", "t", "--json"]]
)
def test_reports_hide_secrets(toolq, command):
    config = rule(env={"KEY": "${S}"}, worker_command="tool --key ${S}") | queues({"url": "redis://:${S}@h"})
    config["http"] = {"listen": "0.0.0.0:9000", "token": "t${S}"}
    done = toolq(*command, config=config, env={"S": SECRET})
    assert done.returncode == 0
    assert "docker" in done.stdout and SECRET not in done.stdout + done.stderr


def test_the_summary_lists_queues_and_rules(toolq):
    lines = toolq(
        "check", config=queues({}) | policy(rules={"a\x1b": "docker", "*": "local"})
    ).stdout.splitlines()
    assert lines[2].startswith("queue    redis://h:6379/0: requests toolq:requests")
    assert (
        lines[3].lower() == r"rule     a\x1b: docker, clean, image python:3.12-slim, network none, 3 attempts"
    )
    assert lines[4] == "rule     *: local, no isolation, 1 attempt"
    assert "will not fall to `*`" in lines[5]


REFUSALS = [
    # Syntax and size
    ("", "ends too soon"),
    ('{\r\n  "concurrency": 1,\r\n}', ".json: invalid JSON at line 3, column 1"),
    ("{} {}", "more text"),
    ("[]", "the configuration must be an object, not an array"),
    ('{"policy": {"rules": {"a*": "local", "\\u0061*": "docker"}}}', '`policy.rules["a*"]` is given twice'),
    ("{}" + " " * (4 << 20), "over 4 MiB"),
    (rule(cap_drop=["x"] * 10_001), "more than 10000 entries"),
    (rule(image="a\0b"), "options.image` must hold only UTF-8 text"),
    (rule(image="\ud800"), "options.image` must hold only UTF-8 text"),
    # Variables
    (rule(image="${NOT_SET}"), "options.image` needs the variable NOT_SET"),
    (rule(env={"K": SECRET + "${"}), "env.K` has a malformed variable"),
    (rule(image="${A-x}"), "malformed variable"),
    (rule(image="${A:-${B}}"), "inside another's default"),
    ({"concurrency": "${NOT_SET:-" + SECRET + "}"}, "`concurrency` must be a number"),
    # Names
    ({"concurency": None}, "`concurency` is unknown: did you mean `concurrency`?"),
    ({"Queues": []}, "did you mean `queues`?"),
    ({"zzz": 1}, "out of queues, http, policy"),
    ({"rules": {}}, "`rules` belongs inside `policy`"),
    (queues({}, {"lease": 1}), "`queues[1].lease` is unknown: did you mean `lease_seconds`?"),
    (rule(network="none"), "did you mean `network_mode`?"),
    (rule(mode="warn"), "must be one of warm, clean, ephemeral: did you mean `warm`?"),
    (rule(mode=SECRET), "options.mode` must be one of"),
    (rule("dokcer"), "did you mean `docker`?"),
    (rule(max_attempts=2), "belongs beside `options`"),
    (policy(rules={"t": {"name": "docker", "image": "x"}}), "belongs inside `options`"),
    (policy(rules={"t": {"name": "docker", "timeout_seconds": 1}}), "mean `remote_timeout_seconds`?"),
    (policy(rules={"t": {}}), "needs a `name`"),
    (policy(rules={"t ": "docker"}), "no space around it"),
    (policy(aliases={"name": "pkg:Class"}), "must have one import path as its key"),
    (
        policy(rules={"t": {"name": "local", "allow_executors": ["bag"]}}, executors={"big": "local"}),
        "`big`?",
    ),
    (policy(executors={"e": {"name": "local", "allow_executors": ["e"]}}), "has no effect"),
    # Types and ranges
    ({"concurrency": "8"}, "must be a number, not a string"),
    ({"concurrency": 0}, "a whole number from 1"),
    ({"concurrency": 1.5}, "a whole number from 1"),
    ({"concurrency": 2**64 + 1}, "a whole number from 1"),
    ({"drain_seconds": float("nan")}, "a number of seconds"),
    ({"drain_seconds": float("inf")}, "a number of seconds"),
    ({"queues": {"url": "redis://h"}}, "`queues` must be an array"),
    ({"queues": [None]}, "`queues[0]` must be an object"),
    (policy(rules=["docker"]), "`policy.rules` must be an object"),
    (rule(defaults={"spares": "x"}, spares=1), "`policy.defaults.spares` must be a number"),
    (rule(mem_limit=512), 'must be a size like "512m"'),
    (rule(mem_limit="512 apples"), "must be a number of bytes"),
    (rule(mem_limit="0x1000000"), "must be a number of bytes"),
    (rule(nano_cpus=2), "from 10000000"),
    (rule(image=""), "must not be empty"),
    (rule(image="a?b=c"), "the name of an image"),
    (rule(network_mode="none\n"), "control character"),
    (rule(user=":1000"), "USER or USER:GROUP"),
    (rule(user=""), "USER or USER:GROUP"),
    (rule(shell=[]), "must begin with a program"),
    (rule(preload=["scikit-learn"]), "as `import` names it"),
    (rule(worker_command=""), "must begin with a program"),
    (rule(cap_drop=[1]), "cap_drop[0]` must be a string"),
    (rule(env=[SECRET]), "env[0]` must be NAME=value"),
    (rule(env=["A=1", "AB=1", "A=2"]), "env[2]` repeats"),
    (rule(env={f"A={SECRET}": ""}), "holds `=`"),
    (rule(labels={"toolq.worker": "x"}), "is reserved"),
    (rule(labels=[{}]), "must be a string"),
    (rule(volumes=["/a"]), "SOURCE:/TARGET"),
    (rule(volumes=["./a:/b"]), "absolute path on the engine's host"),
    (rule(volumes=["/a:b"]), "absolute path in the container"),
    (rule(volumes=["/a:/b:Z"]), "use ro or rw"),
    (rule(volumes={"/a": {"mode": "ro"}}), "needs `bind`"),
    (rule(tmpfs=["//"]), "other than /"),
    (rule(volumes=["/a:/b"], defaults={"tmpfs": ["/b/"]}), "`policy.defaults.tmpfs` mounts on /b"),
    (rule(gpu="0,1"), "gpu` must be true for all GPUs"),
    (rule(gpu=-1), "gpu` must be a whole number"),
    (rule(gpu=[]), "gpu` is empty"),
    (rule(gpu=["0,1"]), "must be one GPU's index"),
    (rule(runtime=""), "runtime` "),
    # The listener
    ({"http": {"listen": "0.0.0.0:9000"}}, "set `http.token`"),
    ({"http": {"listen": "[::]:9000"}}, "set `http.token`"),
    ({"http": {"listen": "127.0.0.1"}}, "`http.listen` must be an address and a port"),
    ({"http": {"listen": "127.0.0.1:65536"}}, "`http.listen` must be an address and a port"),
    ({"http": {"listen": "[::1:9000"}}, "`http.listen` must be an address and a port"),
    ({"http": {"token": ""}}, "`http.token` must not be empty"),
    ({"http": {"token": "Bearer hunter2"}}, "`http.token` must be printable ASCII"),
    ({"http": {"run": False}}, "`http.run` leaves no way for calls to come"),
    ({"log": {"format": "xml"}}, "`log.format`"),
    ({"log": {"levl": "debug"}}, "did you mean `level`?"),
    ({"http": {"tokn": "hunter2"}}, "did you mean `token`?"),
    # What cannot be honoured
    (rule(container_id="c", mem_limit="1g"), "mem_limit` cannot be changed in the running container"),
    (rule(container_id="c", mode="clean"), "mode` can only be `warm` with `container_id`"),
    (rule(container_id="../c"), "must be a container's name or id"),
    (rule(workdir="repo"), "workdir` needs an absolute path"),
    (rule(workdir="/repo/.."), "workdir` must be written without"),
    (rule(workdir="/proc/"), "workdir` cannot be in /proc"),
    (rule("local", gpu=True), "gpu` needs a container"),
    (rule(volumes=["/s:/{session}"]), "only a source can"),
    (rule(volumes=["/s/{session}:/w"], spares=1), "spares` can only be 0 with {session}"),
    (rule("k8s", pids_limit=9), "pids_limit` is only for `docker`"),
    (rule("k8s", base_image="debian"), "base_image` is only for `docker`"),
    (rule(namespace="n"), "namespace` is only for `k8s`"),
    (rule("k8s", namespace="../x"), "must be a Kubernetes name"),
    (rule("k8s", network_mode="host"), "must be `none` or `cluster`"),
    (rule("k8s", user="0:0"), "in numbers and not root"),
    (rule("k8s", user="app"), "in numbers and not root"),
    (rule("k8s", volumes=["/data:/data"]), "PersistentVolumeClaims"),
    (rule("k8s", tmpfs=["/a:noexec"]), "can only give a size"),
    (rule("k8s", gpu=[0]), "must be true or a number"),
    (rule("k8s", resources={"limit": {}}), "did you mean `limits`?"),
    (rule("k8s", resources={"limits": {"memory": "1 gig"}}), "limits.memory` must be a Kubernetes quantity"),
    (rule("k8s", resources={"limits": {"memory": "1Gi"}}, mem_limit="1g"), "keep one"),
    (rule("k8s", resources={"limits": {"cpu": 1}, "requests": {"cpu": 2}}), "requests more than the limit"),
    (rule("k8s", tolerations=[{"efect": "NoSchedule"}]), "did you mean `effect`?"),
    (rule("docker-sandbox"), "reserved"),
    (queues({"url": "kafka://"}), "kafka://HOST:PORT"),
    (queues({"url": "kafka://b:9092/topic"}), "kafka://HOST:PORT"),
    (queues({"url": "kafka://me:hunter2@b:9092"}), "`sasl.username`"),
    (queues({"url": "kafka://b", "requests": "a:b"}), "`queues[0].requests` cannot be a topic's name"),
    (queues({"url": "kafka://b", "lease_seconds": 5}), "only for a Redis queue"),
    (queues({"url": "redis://b", "partitions": 5}), "only for a Kafka queue"),
    (queues({"url": "kafka://b", "properties": {"lingr.ms": 1}}), "is not a property of librdkafka"),
    (queues({"url": "kafka://b", "properties": {"security.protocol": "hunter2"}}), "does not take"),
    (queues({"url": "kafka://b", "properties": {"group.id": "g"}}), "the queue's `group`"),
    (queues({"url": "kafka://b", "properties": {"acks": 0}}), "cannot be 0"),
    (queues({"url": "kafka://b", "properties": {"sasl.jaas.config": "hunter2"}}), "`sasl.password`"),
    (rule("local", mem_limit="1g"), "mem_limit` needs a container"),
    (rule("local", mode="clean"), "can only be `warm`"),
    (rule("local", spares=1), "can only be 0"),
    (rule(calls_per_container=2), "needs `mode` to be `warm`"),
    (rule(read_only=False), "options.read_only` cannot be false"),
    (rule(defaults={"read_only": False}), "`policy.defaults.read_only` cannot be false"),
    (rule(max_containers=65), "above the worker's"),
    (rule(max_containers=2, spares=3), "above `max_containers`"),
    # Queues
    ({"queues": [{}]}, "needs a `url`"),
    (queues({"url": f":{SECRET}@h:6379"}), "must begin with redis://"),
    (queues({"url": "redis://"}), "must be like redis://HOST"),
    (queues({"url": "redis+unix://run/r.sock"}), "must be like redis+unix:///"),
    (queues({"url": "redis+unix://"}), "the path of a socket"),
    (queues({"url": "redis+unix:///" + "x" * 200}), "at most 107 bytes"),
    (queues({"url": "redis://h:0"}), "port"),
    (queues({"url": "redis://a:1,b:2"}), "for sentinels, begin it with redis+sentinel://"),
    (queues({"url": "redis+sentinel://a,b"}), "must name the master"),
    (queues({"url": "redis+sentinel://a,,b/m"}), "check the host and port"),
    (queues({"url": "redis+sentinel://a/m/x"}), "database as a number"),
    (queues({"url": "redis+sentinel://a/m?sentinel_username=u"}), "needs `sentinel_password`"),
    (queues({"url": f"redis://h?sentinel_password={SECRET}"}), "must begin with redis+sentinel://"),
    (queues({"url": "redis://h:70000"}), "port"),
    (queues({"url": "redis://h/x"}), "database as a number"),
    (queues({"url": "redis://h/1?db=2"}), "database twice"),
    (queues({"url": f"redis://{SECRET}@h"}), "a user and no password"),
    *((queues({"url": f"redis://u:1{mark}{SECRET}@h"}), "percent-encode") for mark in "/?#@ "),
    (queues({"url": "redis://:a%00b@h"}), "%00"),
    (queues({"url": "rediss://h?ssl_cert_reqs=none"}), "unknown query parameter"),
    (queues({"url": "redis://h?ssl_ca_certs=/dev/null"}), "must begin with rediss://"),
    (queues({"url": "rediss://h?ssl_keyfile=/dev/null"}), "needs `ssl_certfile`"),
    (queues({"url": "rediss://h?ssl_ca_certs=/not/there"}), "`ssl_ca_certs` that cannot be read"),
    (queues({"replies": "toolq:re"}), "replies into the `requests` stream"),
    (queues({"dead": "toolq:replies:dead"}), "replies into the `dead` stream"),
    (queues({"dead": "toolq:requests"}), "both `dead` and `requests`"),
    (queues({}, {"url": "redis://:pw@H:6379/0", "group": "g"}), "same server and `requests` as `queues[0]`"),
    (queues({}, {"requests": "toolq:replies:x", "replies": "r"}), "`queues[1]` would let replies"),
    (queues({"requests": "r:x"}, {"replies": "r"}), "`queues[1]` would let replies"),
]


@pytest.mark.parametrize("config, message", REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_mistake_is_named(refusal, config, message):
    assert message in refusal(config)
