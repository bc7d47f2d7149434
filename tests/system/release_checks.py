"""Tries what scripts/release built. pytest collects this file only when it is named."""

import contextlib
import re
import shutil
import subprocess
import tarfile

import pytest

from harness import PYTHON_IMAGE, ROOT, RedisServer, Toolq, python, wait_for
from harness.paths import CACHE

RELEASE = ROOT / "build-release"
GENERATED = r"MANIFEST|Makefile\.in|aclocal\.m4|configure|build-aux/[a-z-]+"


def built(pattern):
    paths = list(RELEASE.glob(pattern))
    assert len(paths) == 1, f"{RELEASE}/{pattern} is missing: run scripts/release"
    return paths[0]


def output(*argv):
    return subprocess.check_output(argv, text=True, cwd=ROOT)


def do_the_main_job(client):
    assert client.shell("echo hi").stdout == "hi\n"
    assert client.call(python("print(6 * 7)")).stdout == "42\n"


def test_the_tarball_holds_what_git_tracks():
    with tarfile.open(built("*.tar.gz")) as tar:
        files = {each.name.partition("/")[2]: bool(each.mode & 0o100) for each in tar if not each.isdir()}
    listing = output("git", "ls-tree", "-r", "HEAD").splitlines()
    tracked = {line.partition("\t")[2]: line.startswith("100755") for line in listing}
    assert {name: runs for name, runs in files.items() if not re.fullmatch(GENERATED, name)} == tracked


def test_all_have_one_version():
    version = output("dpkg-deb", "--field", built("*.deb"), "Version").strip()
    assert built("*.tar.gz").name == f"toolq-{version}.tar.gz"
    assert output(built("from-git/bin/toolq"), "--version") == f"toolq {version}\n"
    assert f'version = "{version}"' in (ROOT / "clients/python/pyproject.toml").read_text()
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_the_tarball_was_built_with_the_current_libraries():
    libraries = output("ldd", built("from-tarball/bin/toolq"))
    for name in ("hiredis", "rdkafka"):
        assert re.search(rf"lib{name}\.\S+ => {re.escape(str(CACHE))}/conda/", libraries)


@pytest.mark.parametrize("prefix", ["from-git", "from-tarball"])
def test_an_installed_worker_runs_calls(prefix, redis, engine, tmp_path):
    toolq = Toolq(tmp_path, built(f"{prefix}/bin/toolq"))
    env = {"REDIS_URL": redis.url, "DOCKER_TOOL_IMAGE": PYTHON_IMAGE}
    with toolq.serve(built(f"{prefix}/etc/toolq/toolq.json"), env, engine) as worker:
        worker.wait_ready()
        do_the_main_job(redis.client())


def download_dependencies(package, status, directory):
    """Has apt fetch what a system with that dpkg status file lacks, since the containers have no network."""
    (directory / "partial").mkdir(parents=True)
    options = [
        f"-oDir::State::status={status}",
        f"-oDir::Cache={directory}",
        f"-oDir::Cache::archives={directory}",
    ]
    fetch = [
        "apt-get",
        "install",
        "-qqy",
        "--download-only",
        "--no-install-recommends",
        "-oDebug::NoLocking=1",
    ]
    subprocess.run([*fetch, *options, package], check=True)
    shutil.copy(package, directory)


@contextlib.contextmanager
def small_debian(engine, directory):
    """Yields a function that runs a script in a container, which shares only `directory` and the engine."""
    mounts = (f"--volume={directory}:/shared", f"--volume={engine.address}:/run/docker.sock")
    container = engine.docker("run", "--detach", "--network=none", *mounts, PYTHON_IMAGE, "sleep", "infinity")
    try:
        yield lambda script, *options: engine.docker("exec", *options, container, "sh", "-ec", script)
    finally:
        engine.remove(container)


def test_the_package_installs_runs_calls_and_purges(engine, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    shared.chmod(0o755)
    on_a_socket = ("--unixsocket", shared / "redis.sock", "--unixsocketperm", "666")
    with small_debian(engine, shared) as run, RedisServer(tmp_path / "redis", *on_a_socket) as redis:
        (tmp_path / "status").write_text(run("cat /var/lib/dpkg/status") + "\n")
        download_dependencies(built("*.deb"), tmp_path / "status", shared / "debs")
        run("dpkg --force-unsafe-io --install /shared/debs/*.deb")

        assert run("find /etc/systemd -name 'toolq*'") == ""
        assert run("systemd-analyze verify --man=no toolq.service 2>&1") == ""
        assert "/etc/toolq/toolq.json" in run("dpkg-query --show --showformat='${Conffiles}' toolq")
        assert run("stat --format='%a %U' /etc/toolq/environment") == "600 root"

        # As the unit would, once an administrator has let the user have the engine.
        unit = run("cat /lib/systemd/system/toolq.service")
        user, variable, command = (
            re.search(rf"\n{key}=(.*)", unit)[1] for key in ("User", "Environment", "ExecStart")
        )
        group = run("stat --format=%g /run/docker.sock")
        variables = (variable, "REDIS_URL=unix:///shared/redis.sock", f"DOCKER_TOOL_IMAGE={PYTHON_IMAGE}")
        options = (f"--user={user}:{group}", *(f"--env={each}" for each in variables))
        run(f"echo $$ >/tmp/pid; exec {command} 2>/tmp/log", "--detach", *options)
        do_the_main_job(redis.client())
        run("kill $(cat /tmp/pid)")
        wait_for(lambda: "has stopped" in run("cat /tmp/log"))

        run("mkdir -p /var/lib/toolq/.docker && dpkg --purge toolq")
        assert run("find /etc /usr /var -name '*toolq*'") == ""


def test_the_package_asks_for_what_the_build_needs():
    implied = {"autoconf", "automake", "build-essential"}
    needed = set((ROOT / "scripts/build-packages.txt").read_text().split()) - implied
    asked = set(re.findall(r"^ ([\w.+-]+),$", (ROOT / "debian/control").read_text(), re.MULTILINE))
    assert asked - {"dh-sequence-installsysusers"} == needed
