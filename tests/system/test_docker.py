"""The docker executor: what a container is like from inside, its options, its images, and its end."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, shell, wait_for

MODES = ["warm", "clean", "ephemeral"]
PING = {"tool": "ping", "arguments": {"n": 1}}
BUSYBOX = {"bin/busybox": Path("/bin/busybox").read_bytes()}
MIB = 1 << 20
ONE_CONTAINER = {"spares": 0, "max_containers": 1}

SURVEY = """
import json, os, socket
def mount(path):
    fs, stat = os.statvfs(path), os.stat(path)
    return {"bytes": fs.f_blocks * fs.f_frsize, "inodes": fs.f_files, "exec": not fs.f_flag & os.ST_NOEXEC,
            "owner": stat.st_uid, "mode": stat.st_mode & 0o7777}
with socket.create_server(("localhost", 0)) as server:
    socket.create_connection(("localhost", server.getsockname()[1])).close()
print(json.dumps({
    "status": {line.split(":")[0]: line.split()[1:] for line in open("/proc/self/status")},
    "routes": open("/proc/net/route").readlines()[1:],
    "own_address": socket.gethostbyname(socket.gethostname()),
    "mounts": [mount(path) for path in ("/work", "/tmp", "/var/tmp", "/dev/shm")],
}))
"""


@pytest.fixture
def lean(worker):
    """Starts a worker with no spare, and one container at most.

    Without the limit, a call that comes while the last one is being tidied up starts a second container.
    """
    return lambda **options: worker(options=ONE_CONTAINER | options)


def cgroup(client, v2, v1):
    return client.shell(f"cd /sys/fs/cgroup; cat {v2} 2>/dev/null || cat {v1}").stdout.split()


@pytest.mark.parametrize("mode", MODES)
def test_a_default_container_is_locked_down(lean, client, mode):
    lean(mode=mode)
    seen = json.loads(client.shell(["python", "-c", SURVEY]).stdout)
    assert seen["status"]["Uid"] == seen["status"]["Gid"] == ["1000"] * 4
    assert {int(seen["status"][name][0], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {0}
    assert seen["status"]["NoNewPrivs"] == ["1"]
    assert seen["routes"] == []
    assert seen["own_address"].startswith("127.")
    assert {(m["owner"], m["mode"], m["exec"]) for m in seen["mounts"]} == {(0, 0o1777, True)}
    assert all(m["inodes"] for m in seen["mounts"])
    assert sum(m["bytes"] + 1024 * m["inodes"] for m in seen["mounts"]) < 0.8 * 512 * MIB


def test_limits_are_enforced_by_the_kernel(lean, client, engine):
    lean(mem_limit="64m", nano_cpus=900_000_000, pids_limit=40)
    assert cgroup(client, "memory.max", "memory/memory.limit_in_bytes") == [str(64 * MIB)]
    assert cgroup(client, "cpu.max", "cpu/cpu.cfs_quota_us")[0] == "90000"
    assert cgroup(client, "pids.max", "pids/pids.max") == ["40"]
    hog = client.shell(["python", "-c", "b'x' * (80 << 20)"])
    assert hog.kind == "oom"


def test_more_processors_than_the_host_has_means_all_of_them(lean, client, engine):
    lean(nano_cpus=1000 * 10**9)
    cores = engine.request("GET", "/info")["NCPU"]
    assert cgroup(client, "cpu.max", "cpu/cpu.cfs_quota_us")[0] == str(cores * 100_000)


@pytest.mark.parametrize("mode", ["warm", "clean"])
@pytest.mark.plain
def test_root_cannot_change_the_guest(lean, client, mode):
    lean(mode=mode, user="0")
    script = "id -u; cd /.toolq/bin; chmod u+w . || chmod u+w toolq-guest || rm -f toolq-guest || ls"
    assert client.shell(script).stdout == "0\ntoolq-guest\n"


@pytest.mark.parametrize("read_only", [False, True])
def test_read_only_closes_the_root(lean, client, read_only):
    lean(mode="warm", user="0", read_only=read_only)
    assert client.shell("touch /etc/new")["success"] != read_only
    assert client.shell("touch here /tmp/there")["success"]


def test_volumes_last_and_are_read_only_if_asked(lean, client, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    lean(volumes=[f"{shared}:/out:rw", f"{shared}:/in:ro"])
    first = client.shell("echo kept >/out/file")
    second = client.shell("cat /in/file; ! touch /in/other")
    assert second.stdout == (shared / "file").read_text() == "kept\n"
    assert first.metadata["container_id"] == second.metadata["container_id"]


@pytest.mark.parametrize("target", ["/work", "/work/data", "/tmp", "/tmp/data", "/dev/shm"])
@pytest.mark.plain
def test_a_wipe_spares_a_volume_wherever_it_is_mounted(lean, client, tmp_path, target):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    lean(volumes=[f"{shared}:{target}:rw"])
    assert client.shell(f"echo kept >{target}/file")["success"]
    assert client.shell(f"cat {target}/file").stdout == "kept\n"
    assert [path.name for path in shared.iterdir()] == ["file"]


def test_a_volume_over_etc_is_not_written_to(lean, client, tmp_path):
    hosts = tmp_path / "etc" / "hosts"
    hosts.parent.mkdir()
    hosts.write_text("127.0.0.1 mine\n")
    lean(mode="warm", volumes=[f"{hosts.parent}:/etc:rw"])
    assert client.call(PING)["success"]
    assert hosts.read_text() == "127.0.0.1 mine\n"


def test_tmpfs_mounts_are_bounded_and_wiped(lean, client):
    lean(tmpfs={"/scratch": "", "/tmp": "size=1m,noexec"})
    first = client.shell("cp /bin/true /scratch && /scratch/true && cp /bin/true /tmp && ! /tmp/true")
    assert first["success"]
    second = client.shell("find /scratch /tmp -mindepth 1; df -B1M --output=size /scratch /tmp")
    assert second.stdout.split()[1:] == ["32", "1"]
    assert first.metadata["container_id"] == second.metadata["container_id"]


def test_labels(lean, client, engine):
    w = lean(labels={"team": 'a "b"=c'})
    labels = engine.inspect(client.call(PING).metadata["container_id"])["Config"]["Labels"]
    ours = {"toolq.managed": "true", "toolq.worker": w.name, "toolq.rule": "*", "team": 'a "b"=c'}
    assert labels.items() >= ours.items()


@pytest.mark.parametrize("mode", ["warm", "clean"])
@pytest.mark.plain
def test_a_network_is_given_when_asked_for(lean, client, mode):
    lean(mode=mode, network_mode="bridge")
    assert "default via" in client.shell("ip route; getent hosts localhost $(cat /etc/hostname)").stdout


@pytest.mark.plain
def test_a_port_is_free_for_the_next_clean_call(lean, client):
    lean()
    program = """
import socket
server = socket.socket()
server.bind(("localhost", 8000))
server.listen()
other = socket.create_connection(("localhost", 8000))
server.accept()[0].close()
other.close()
"""
    results = [client.shell(["python", "-c", program]) for _ in range(2)]
    assert [result.stdout for result in results] == ["", ""]
    assert results[0].metadata["container_id"] == results[1].metadata["container_id"]


def test_envelopes_and_env_never_show(lean, client, engine):
    w = lean(mode="warm", env={"TOKEN": "secret-of-the-rule"})
    call = client.shell("echo $TOKEN $OWN; cat", env={"OWN": "secret-of-the-call"}, stdin="secret-input")
    assert call.stdout == "secret-of-the-rule secret-of-the-call\nsecret-input"
    container = engine.inspect(call.metadata["container_id"])
    processes = client.shell("ps axww", env={"OWN": "secret-of-the-call"}).stdout
    assert "toolq-guest" in processes
    assert "secret-" not in json.dumps([container, w.containers(), processes, w.log, engine.process.log])
    with pytest.raises(subprocess.CalledProcessError):
        engine.docker("logs", container["Id"])


def test_large_payloads_cross_the_attach_whole(lean, client):
    lean(max_output_bytes=8 * MIB)
    text = "".join(f"{number}\x10\x11" for number in range(400_000))  # with the keys that detach a terminal
    assert client.shell("cat", stdin=text).stdout == text


@pytest.mark.parametrize("mode", MODES)
def test_an_image_without_libc_or_users(lean, client, mode):
    lean(mode=mode, image=BUSYBOX_IMAGE)
    assert client.shell("id -u; touch /var/tmp/x; hostname -i").stdout == "1000\n127.0.1.1\n"


@pytest.mark.parametrize("mode", ["warm", "clean"])
def test_an_image_without_a_shell_whose_own_settings_are_set_aside(images, lean, client, engine, mode):
    image = images.make(
        files=BUSYBOX,
        Entrypoint=["/missing"],
        Cmd=["--wrong"],
        User="nobody-known",
        Healthcheck={"Test": ["CMD", "/missing"]},
        Env=["FROM_IMAGE=yes"],
    )
    lean(mode=mode, image=image)
    result = client.shell(["/bin/busybox", "env"])
    assert "FROM_IMAGE=yes" in result.stdout.split()
    assert "Health" not in engine.inspect(result.metadata["container_id"])["State"]
    assert not client.shell("true")["success"]
    assert client.call(PING)["result"] == PING["arguments"]


def test_an_image_with_a_work_directory_of_its_own(images, lean, client):
    w = lean(image=images.make(files=BUSYBOX | {"work/": b"", "work/file": b"mine"}))
    assert client.shell(["/bin/busybox", "touch", "here"])["success"]
    assert client.shell(["/bin/busybox", "cat", "/work/file"]).stdout == "mine"
    wait_for(lambda: {container["State"] for container in w.containers()} == {"running"})


def test_an_image_for_another_processor(images, lean, client):
    lean(image=images.make(architecture="mips64le"))
    result = client.call(PING)
    assert result.kind == "image"
    assert "another processor" in result["error"]


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"user": "nobody-known"}, "sandbox", "nobody-known"),
        ({"network_mode": "no-such-network"}, "sandbox", "no-such-network"),
        ({"image": "127.0.0.1:5000/Upper"}, "image", "invalid reference format"),
        ({"image": "127.0.0.1:5000/absent", "pull_policy": "never"}, "image", "pull_policy"),
        ({"image": "127.0.0.1:5000/absent"}, "image", "connection refused"),
    ],
)
def test_a_start_that_fails_says_why_and_leaves_nothing(lean, client, engine, options, kind, cause):
    volumes = engine.volumes()
    w = lean(**options)
    result = client.call(PING)
    assert (result.kind, result.metadata["retryable"]) == (kind, True)
    assert cause in result["error"]
    wait_for(lambda: not w.containers() and engine.volumes() <= volumes)


def test_a_guest_that_cannot_start_is_quoted(lean, client):
    lean(tmpfs={"/work": "ro"})
    result = client.shell("true")
    assert result.kind == "sandbox"
    assert "Read-only file system" in result["error"]


def test_a_missing_image_is_pulled_once_and_only_its_latest_tag(registry, images, worker, client):
    registry.publish()
    registry.publish("other")
    w = worker(options={"image": registry.repository, "mode": "ephemeral"})
    assert all(result["success"] for result in client.results(client.send_many([PING] * 3)))
    assert w.log.count("pulling the image") == 1
    assert images.has(f"{registry.repository}:latest")
    assert not images.has(f"{registry.repository}:other")


def test_an_image_is_pulled_by_digest(registry, lean, client):
    lean(image=registry.publish())
    assert client.call(PING)["success"]


@pytest.mark.parametrize(("policy", "version", "pulls"), [("missing", "old", 0), ("always", "new", 1)])
def test_pull_policy(registry, images, lean, client, policy, version, pulls):
    registry.publish(files=BUSYBOX | {"version": b"new"})
    image = images.make(f"{registry.repository}:latest", BUSYBOX | {"version": b"old"})
    w = lean(image=image, pull_policy=policy, mode="ephemeral")
    for _ in range(2):
        assert client.shell(["/bin/busybox", "cat", "/version"]).stdout == version
    assert w.log.count("pulling the image") == pulls


def test_a_failed_pull_is_reported_and_tried_again(registry, lean, client):
    lean(image=registry.repository)
    unknown = client.call(PING)
    assert unknown.kind == "image"
    assert "manifest unknown" in unknown["error"]
    registry.publish()
    wait_for(lambda: client.call(PING)["success"])


def test_a_pull_that_fails_after_it_has_begun(registry, lean, client):
    registry.publish()
    registry.lose_layers()
    lean(image=registry.repository)
    result = client.call(PING)
    assert result.kind == "image"
    assert "blob" in result["error"]


def test_an_idle_container_removed_by_hand_is_replaced(lean, client, engine):
    lean()
    first = client.call(PING).metadata["container_id"]
    engine.remove(first)
    second = client.call(PING)
    assert second["success"]
    assert second.metadata["container_id"] != first


def test_a_container_killed_under_a_call_is_the_sandboxs_fault(worker, client, engine):
    w = worker({"policy": {"rules": {"*": {"name": "docker", "max_attempts": 1, "options": ONE_CONTAINER}}}})
    container = client.call(PING).metadata["container_id"]
    job = client.send_shell("exec sleep 100")
    wait_for(lambda: "sleep 100" in str(engine.request("GET", f"/containers/{container}/top")))
    engine.kill(container)
    result = client.result(job)
    assert result.kind in ("sandbox", "worker_lost")
    assert "the container stopped" in result["error"]
    assert "unavailable" not in w.log


def test_term_leaves_nothing_even_of_containers_that_are_starting(worker, client, engine):
    volumes = engine.volumes()
    w = worker(options={"mode": "ephemeral", "read_only": True, "spares": 4})
    client.send_many([shell("true")] * 4)
    wait_for(w.containers)
    assert w.stop() == 0
    assert w.containers() == []
    wait_for(lambda: engine.volumes() <= volumes)


def test_a_container_whose_guest_cannot_exit_is_removed_by_force(lean, client, engine):
    w = lean()
    engine.request("POST", f"/containers/{client.call(PING).metadata['container_id']}/pause")
    assert w.stop() == 0
    assert w.containers() == []


def test_kill_9_leaves_nothing(lean, client, engine):
    volumes = engine.volumes()
    w = lean()
    container = client.call(PING).metadata["container_id"]
    client.send_shell("exec sleep 100")
    wait_for(lambda: "sleep 100" in str(engine.request("GET", f"/containers/{container}/top")))
    assert [each["Id"] for each in w.containers()] == [container]  # one not yet started is the sweep's
    w.kill()
    wait_for(lambda: not w.containers())
    wait_for(lambda: engine.volumes() <= volumes)


def test_the_sweep_takes_only_what_a_dead_worker_never_started(lean, engine):
    managed = ("--label=toolq.managed=true", "--network=none")
    abandoned = engine.docker("create", *managed, "--volume=/data", PYTHON_IMAGE)
    (volume,) = engine.inspect(abandoned)["Mounts"]
    running = engine.docker("run", "--detach", *managed, PYTHON_IMAGE, "sleep", "100")
    foreign = engine.docker("create", PYTHON_IMAGE)
    try:
        lean().wait_log(f"removed the abandoned container {abandoned[:12]}")
        assert not engine.inspect(abandoned)
        assert volume["Name"] not in engine.volumes()
        assert engine.inspect(running) and engine.inspect(foreign)
    finally:
        for container in (abandoned, running, foreign):
            engine.remove(container)


def mounts_the_guest(result):
    return result.stdout.endswith("mounted\n")


PROBE = "getent hosts localhost sandbox | wc -l; touch /.toolq/x /etc/hosts 2>&1 | wc -l; "
PROBE += "if grep -q ' /.toolq [^ ]* ro' /proc/mounts; then echo mounted; fi"


def test_a_run_of_ephemeral_calls_borrows_the_guest_and_leaves_nothing(worker, client, engine):
    volumes = engine.volumes()
    w = worker(options={"mode": "ephemeral", "spares": 0})
    results = []
    while not any(map(mounts_the_guest, results)):
        assert len(results) < 100
        results += client.results(client.send_many([shell(PROBE)] * 10))
    assert {result.stdout.removesuffix("mounted\n") for result in results} == {"2\n2\n"}
    wait_for(lambda: not w.containers() and engine.volumes() <= volumes)


def test_a_read_only_container_borrows_its_hosts_file(worker, client, engine):
    worker(options=ONE_CONTAINER, env={"TMPDIR": "/tmp"})  # a socket's path must be short
    result = client.shell(PROBE)
    assert result.stdout == "2\n2\n"
    container = result.metadata["container_id"]
    seen = engine.inspect(container)
    assert seen["Config"]["NetworkDisabled"]
    (hosts,) = [Path(mount["Source"]) for mount in seen["Mounts"] if mount["Destination"] == "/etc/hosts"]
    assert hosts.exists()
    engine.kill(container)
    wait_for(lambda: not hosts.exists())


def test_losing_the_lender_loses_no_call(worker, client, engine):
    volumes = engine.volumes()
    w = worker(options={"mode": "ephemeral", "spares": 0})
    jobs = client.send_many([shell(PROBE)] * 30)

    def lender():
        running = [c for c in w.containers() if c["State"] == "running"]
        return next((c["Id"] for c in running if any(m["Type"] == "volume" for m in c["Mounts"])), None)

    engine.kill(wait_for(lender))
    assert all(result.stdout.startswith("2\n2\n") for result in client.results(jobs))
    assert w.stop() == 0
    wait_for(lambda: not w.containers() and engine.volumes() <= volumes)
