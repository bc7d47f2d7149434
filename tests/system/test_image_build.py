"""Images built from base_image and packages.

pip, apt and npm are real, and fetch from a server on the engine's bridge. The `apk` of the BusyBox bases is
a stand-in, which makes builds quick and lets a test hold one open.
"""

import base64
import hashlib
import json
import re
import shutil
import subprocess
import tarfile
import time
import zipfile
from pathlib import Path

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, ROOT, shell, wait_for

STAND_IN_APK = """#!/bin/sh
printf '%s\\n' "$@" >/asked
case "$*" in
*held*) until [ -e /go ]; do sleep 0.05; done ;;
*broken*) seq 1000; printf 'no such\\033[1m package \\377' >&2; exit 7 ;;
esac
"""


class Bases:
    """Makes base images, which `images` removes afterwards together with all that was built on them."""

    def __init__(self, images, directory):
        self.images, self.engine, self.directory = images, images.engine, directory

    def make(self, parent, *lines, files=None, name="base"):
        """`files` maps a path to text, or to a Path on this machine."""
        context = self.directory / "context.tar"
        name = name if "/" in name else f"{self.images.prefix}:{name}"
        dockerfile = [f"FROM {parent}", f'LABEL {self.images.prefix}=""', "COPY root /", *lines]
        contents = {f"root{path}": content for path, content in ({"/mark": name} | (files or {})).items()}
        with tarfile.open(context, "w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
            for path, content in (contents | {"Dockerfile": "\n".join(dockerfile)}).items():
                source = content
                if isinstance(content, str):
                    source = self.directory / "text"
                    source.write_text(content)
                    source.chmod(0o755)
                tar.add(source, path)
        with context.open("rb") as stream:
            subprocess.run(
                ["docker", "build", "--quiet", "--force-rm", "--tag", name, "-"],
                stdin=stream,
                env=self.engine.client_environment() | {"DOCKER_BUILDKIT": "0"},
                check=True,
            )
        context.unlink()
        return name

    def busybox(self, *lines, version="1", name="base"):
        files = {"/bin/apk": STAND_IN_APK, "/version": version}
        return self.make(BUSYBOX_IMAGE, *lines, files=files, name=name)


def with_libraries(*programs):
    """This machine's programs and what they link to, for an image of the same distribution."""
    listing = subprocess.check_output(["ldd", *programs], text=True)
    paths = [Path(path) for path in (*programs, *re.findall(r"=> (/\S+)", listing))]
    return {str(path.parent.resolve() / path.name): path.resolve() for path in paths}


def pip_files(wheels, directory):
    with zipfile.ZipFile(next(wheels.glob("pip-*.whl"))) as wheel:
        wheel.extractall(directory / "pip")
    return {"/usr/lib/python3/dist-packages": directory / "pip"}


@pytest.fixture
def engine(engine):
    """With no containers, since a build's carry no label by which to tell them from an earlier test's."""
    engine.remove_all()
    return engine


@pytest.fixture
def bases(images, engine, tmp_path):
    yield Bases(images, tmp_path)
    engine.remove_all()
    engine.docker("image", "prune", "--all", "--force", f"--filter=label={images.prefix}")


@pytest.fixture
def serve(engine):
    """Serves a directory to builds, and returns its URL."""

    def start(directory):
        server = engine.docker(
            *("run", "--detach", "--log-driver=json-file", f"--volume={directory}:/srv:ro", PYTHON_IMAGE),
            *("python", "-u", "-m", "http.server", "--directory=/srv", "80"),
        )
        servers.append(server)
        wait_for(lambda: "Serving" in engine.docker("logs", server))
        return f"http://{engine.inspect(server)['NetworkSettings']['Networks']['bridge']['IPAddress']}"

    servers = []
    yield start
    for server in servers:
        engine.remove(server)


def policy(defaults=None, **options):
    return {"policy": {"defaults": defaults or {}, "rules": {"*": {"name": "docker", "options": options}}}}


@pytest.fixture
def tag(toolq):
    def image_of(defaults=None, **options):
        done = toolq("explain", "shell", "--json", config=policy(defaults, **options))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["settings"]["options"]["image"]

    return image_of


@pytest.fixture
def build(toolq, engine):
    def build_one(**options):
        done = toolq("image", "build", "--json", config=policy(**options), engine=engine, timeout=240)
        (report,) = json.loads(done.stdout)["images"]
        assert done.returncode == (report["status"] == "failed")
        return report

    return build_one


@pytest.fixture
def run(toolq, engine):
    def run_one(command, **options):
        done = toolq("run", "--", command, config=policy(**options), engine=engine)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run_one


def image_ids(engine):
    return {image["Id"] for image in engine.request("GET", "/images/json", all=1)}


def held_build(engine, other_than=None):
    """Waits for the container in which a build is being held, and returns its id."""

    def find():
        running = engine.request("GET", "/containers/json")
        return next((c["Id"] for c in running if "held" in c["Command"] and c["Id"] != other_than), None)

    return wait_for(find)


def release(engine, container):
    subprocess.run(["docker", "exec", container, "touch", "/go"], env=engine.client_environment())


def test_the_tag_follows_the_content(toolq, tag):
    recipe = {"base_image": "base:1", "language_packages": ["a", "b"]}
    name = tag(**recipe)
    assert re.fullmatch(r"toolq-built:[0-9a-f]{24}", name)
    assert name in toolq("check", config=policy(**recipe)).stdout
    assert tag(base_image="base:1", language_packages=["b", "a", "b"], mode="warm") == name
    assert tag(recipe) == tag({"image": "other"}, **recipe) == name
    changes = [
        {"base_image": "base:2"},
        {"language_packages": ["a b"]},
        {"language_packages": [], "system_packages": ["a", "b"]},
        {"package_manager": "npm"},
    ]
    assert len({name, *(tag(**recipe | change) for change in changes)}) == len(changes) + 1
    assert tag(recipe, image="own") == "own"
    assert tag(recipe, language_packages=[]) == "base:1"


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (policy(image="a", base_image="b"), "options.base_image` cannot go with `image`"),
        (policy({"image": "a", "base_image": "b"}), "defaults.base_image` cannot go with `image`"),
        (policy(language_packages=["a"]), "needs a `base_image`"),
        (policy({"system_packages": ["a"]}), "defaults.system_packages` needs a `base_image`"),
        (policy({"base_image": "b"}, image="a", system_packages=["a"]), "needs a `base_image`"),
        (policy(base_image="b", language_packages=["--pre"]), "not an option"),
        (policy(base_image="b", language_packages=["a\nRUN true"]), "line break"),
        (policy(base_image="b", language_packages=[""]), "must not be empty"),
        (policy(base_image="b", language_packages="numpy"), "must be an array"),
        (policy(base_image="b", system_packages=["a" * 100] * 200), "longer than"),
    ],
)
def test_a_wrong_recipe_is_refused(toolq, config, complaint):
    done = toolq("check", config=config)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_packages_stay_text_and_the_base_keeps_its_user_and_environment(bases, engine, build, run):
    packages = ["a>=2", "b; touch /x", "c'\"", "$HOME", "`id`", "$(id)", "*", "é #", "<<EOF", "z\\"]
    base = bases.busybox("ENV KEPT=yes", "USER 1234:5", 'ENTRYPOINT ["/bin/false"]')
    recipe = {"base_image": base, "system_packages": packages}
    report = build(**recipe)
    assert report["status"] == "built", report
    assert not engine.containers()
    assert engine.request("GET", f"/images/{report['image']}/json")["Config"]["User"] == "1234:5"
    said = run("echo $KEPT; stat -c %u /asked; cat /asked", **recipe)
    assert said.splitlines() == ["yes", "0", "add", "--no-cache", "--", *sorted(packages)]


def test_workers_share_one_build_while_other_calls_run(bases, engine, worker, client):
    options = {"base_image": bases.busybox(), "system_packages": ["held"], "spares": 0}
    rules = {"shell": {"name": "docker", "options": options}, "ping": "docker"}
    config = {"concurrency": 2, "policy": {"rules": rules}}
    first = worker(config)
    jobs = client.send_many([shell("true", timeout_seconds=2)])
    container = held_build(engine)
    overdue = time.monotonic() + 2
    assert client.call({"tool": "ping"})["success"]
    first.pause()
    second = worker(config)
    jobs += client.send_many([shell("true", timeout_seconds=2)] * 3)
    second.wait_log("waiting for another worker")
    first.resume()
    wait_for(lambda: time.monotonic() > overdue)
    release(engine, container)
    results = client.results(jobs)
    assert [(result["success"], result.metadata["attempt"]) for result in results] == [(True, 1)] * 4
    assert (first.log + second.log).count("building the image") == 1

    assert first.stop() == second.stop() == 0
    restarted = worker(config)
    assert client.shell("true")["success"]
    assert "building the image" not in restarted.log


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_build_ends_with_its_worker_and_another_takes_over(bases, engine, worker, client, end):
    settings = {
        "options": {"base_image": bases.busybox(), "system_packages": ["held"], "spares": 0},
        "queue": {"lease_seconds": 1},
    }
    first = worker(**settings)
    job = client.send_shell("true")
    abandoned = held_build(engine)
    getattr(first, end)()
    wait_for(lambda: not engine.containers())
    worker(**settings)
    release(engine, held_build(engine, other_than=abandoned))
    assert client.result(job).metadata["attempt"] == 1


def test_a_failed_build_gives_the_end_of_its_log_and_is_remembered(bases, engine, worker, client):
    base = bases.busybox()
    before = image_ids(engine)
    options = {"base_image": base, "system_packages": ["broken"], "spares": 0}
    rules = {
        "shell": {"name": "docker", "options": options},
        "ping": {"name": "docker", "options": options | {"mode": "warm"}},
    }
    w = worker({"policy": {"rules": rules}})
    result = client.shell("true")
    assert (result.kind, result.metadata["retryable"]) == ("image", True)
    assert "exit status 7" in result["error"]
    assert result["error"].endswith("\n999\n1000\nno such package \ufffd")
    wait_for(lambda: not engine.containers() and image_ids(engine) == before)

    # A second pool has no failure of its own to go by, and so asks for the image.
    assert client.call({"tool": "ping"})["error"] == result["error"]
    assert w.log.count("building the image") == 1

    bases.make(BUSYBOX_IMAGE, files={"/bin/apk": "#!/bin/sh"})
    wait_for(lambda: client.shell("true")["success"])


@pytest.mark.parametrize(
    ("recipe", "complaint"),
    [
        ({"system_packages": ["a"]}, "neither apt-get nor apk"),
        ({"language_packages": ["a"]}, "has no pip or npm"),
        ({"language_packages": ["a"], "package_manager": "pip"}, "has no pip:"),
        ({"base_image": "127.0.0.1:5000/absent", "system_packages": ["a"]}, "cannot pull"),
        ({"base_image": "absent", "system_packages": ["a"], "pull_policy": "never"}, "pull_policy"),
    ],
)
def test_a_base_that_will_not_do_is_named(engine, build, recipe, complaint):
    assert complaint in build(**{"base_image": BUSYBOX_IMAGE} | recipe)["error"]
    assert not engine.containers()


def test_run_shows_the_log_as_lines(bases, toolq, engine):
    config = policy(base_image=bases.busybox(), system_packages=["broken"])
    done = toolq("run", "--", "true", config=config, engine=engine)
    assert done.returncode == 1
    assert "\n  1000\n  no such package" in done.stderr


def test_a_base_is_pulled_with_the_users_login(bases, private_registry, toolq, engine, build):
    base = bases.busybox(name=private_registry.repository)
    engine.docker("--config", private_registry.client, "push", base)
    engine.docker("rmi", base)
    assert "docker login" in build(base_image=base, system_packages=["a"])["error"]
    private_registry.log_in(toolq.docker_config)
    assert build(base_image=base, system_packages=["a"])["status"] == "built"


def test_a_build_starts_over_when_its_engine_is_back(bases, engine, worker, client):
    worker(options={"base_image": bases.busybox(), "system_packages": ["held"], "spares": 0})
    job = client.send_shell("true")
    abandoned = held_build(engine)
    engine.restart()
    release(engine, held_build(engine, other_than=abandoned))
    result = client.result(job)
    assert (result["success"], result.metadata["attempt"]) == (True, 1)


def test_a_base_needs_a_shell(images, engine, build):
    assert "cannot run /bin/sh" in build(base_image=images.make(), system_packages=["a"])["error"]
    wait_for(lambda: not engine.containers())


def test_the_image_follows_its_base(bases, registry, engine, build, run):
    base = f"{registry.repository}:latest"
    recipe = {"base_image": base, "system_packages": ["a"]}

    def publish(version):
        engine.docker("push", bases.busybox(version=version, name=base))
        engine.docker("rmi", base)

    publish("first")
    assert run("cat /version", **recipe) == "first"
    publish("second")
    assert build(**recipe)["status"] == "current"
    assert run("cat /version", **recipe, pull_policy="always") == "second"
    assert build(**recipe, pull_policy="always")["status"] == "current"
    bases.busybox(version="local", name=base)
    assert run("cat /version", **recipe, pull_policy="never") == "local"


def test_an_image_removed_by_hand_is_built_again(bases, engine, worker, client, tag):
    recipe = {"base_image": bases.busybox(), "system_packages": ["a"], "pull_policy": "never"}
    w = worker(options=recipe | {"mode": "ephemeral", "spares": 0})
    assert client.shell("true")["success"]
    wait_for(lambda: not w.containers())
    engine.docker("rmi", tag(**recipe))
    assert client.shell("true")["success"]
    assert w.log.count("built the image") == 2


def test_image_build_reports_each_image_once_and_goes_on_after_a_failure(bases, toolq, engine, tag):
    base = bases.busybox()
    rules = {
        key: {"name": "docker", "options": {"base_image": base, "system_packages": [package]}}
        for key, package in {"x": "broken", "y": "a", "z": "a"}.items()
    }
    done = toolq("image", "build", config={"policy": {"rules": rules | {"*": "docker"}}}, engine=engine)
    assert done.returncode == 1
    broken, good = (tag(**rules[key]["options"]) for key in "xy")
    assert done.stdout.split() == ["failed", broken, "built", good]
    assert "no such package" in done.stderr


@pytest.mark.parametrize("command", [("image", "build"), ("sweep", "--images")])
def test_the_commands_fail_without_an_engine(toolq, command):
    done = toolq(*command, config=policy(base_image="a", system_packages=["b"]))
    assert done.returncode == 1
    assert "engine is unavailable" in done.stderr


def test_sweep_removes_only_what_toolq_built_and_nothing_uses(bases, images, engine, toolq, build):
    def image_id(name):
        return engine.request("GET", f"/images/{name}/json")["Id"]

    base = bases.busybox()
    superseded = image_id(build(base_image=base, system_packages=["wanted"])["image"])
    bases.busybox(version="2")
    wanted, busy, unused, parent = (
        build(base_image=base, system_packages=[package])["image"]
        for package in ("wanted", "busy", "unused", "parent")
    )
    engine.docker("create", busy)
    derived = bases.make(parent, name="derived")
    nameless = image_id(derived)
    bases.make(parent, "ENV CHANGED=1", name="derived")

    def sweep(*options):
        config = policy(base_image=base, system_packages=["wanted"])
        done = toolq("sweep", "--images", *options, config=config, engine=engine)
        assert done.returncode == 0, done.stderr
        return done.stdout

    before = image_ids(engine)
    planned = [entry["image"] for entry in json.loads(sweep("--dry-run", "--json"))["images"]]
    assert sorted(planned) == sorted([superseded, unused, parent])
    assert image_ids(engine) == before
    assert sorted(sweep().splitlines()) == sorted(f"removed {image}" for image in planned)
    assert not images.has(unused)
    assert all(image_id(name) for name in (wanted, busy, base, derived, nameless))
    assert sweep() == "Nothing to remove.\n"


def test_sweep_removes_what_failed_builds_leave_on_a_base_with_a_user(bases, engine, toolq, build):
    base = bases.busybox("USER 1234")
    before = image_ids(engine)
    assert build(base_image=base, system_packages=["broken"])["status"] == "failed"
    assert toolq("sweep", "--images", engine=engine).stdout.count("removed") == 1
    assert image_ids(engine) == before


@pytest.mark.plain
def test_apt(bases, serve, build, run, tmp_path):
    package, index = tmp_path / "package", tmp_path / "index"
    control = "Package: greeter\nVersion: 1.0\nArchitecture: all\nMaintainer: m\nDescription: d\n"
    (package / "DEBIAN").mkdir(parents=True)
    (package / "DEBIAN/control").write_text(control)
    (package / "greeting").write_text("hello")
    index.mkdir()
    subprocess.run(["dpkg-deb", "--build", package, index / "greeter.deb"], check=True)
    deb = (index / "greeter.deb").read_bytes()
    (index / "Packages").write_text(
        f"{control}Filename: greeter.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    )
    files = with_libraries("/usr/bin/apt-get", "/usr/lib/apt/methods/http", "/usr/lib/apt/methods/store")
    base = bases.make(
        PYTHON_IMAGE,
        "RUN rm -f /etc/apt/sources.list.d/*; mkdir -p /var/cache/apt /var/lib/apt/lists /var/log/apt",
        files=files | {"/etc/apt/sources.list": f"deb [trusted=yes] {serve(index)} ./\n"},
    )
    assert run("cat /greeting", base_image=base, system_packages=["greeter=1.0"]) == "hello"
    assert "Unable to locate package absent" in build(base_image=base, system_packages=["absent"])["error"]


@pytest.mark.plain
def test_npm_on_a_base_that_has_pip_too(bases, serve, wheels, build, run, tmp_path):
    package, index = tmp_path / "package", tmp_path / "index"
    manifest = {"name": "greeter", "version": "1.2.0", "bin": {"greet": "greet.js"}}
    package.mkdir()
    (package / "package.json").write_text(json.dumps(manifest))
    (package / "index.js").write_text("module.exports = 'hello'")
    (package / "greet.js").write_text("#!/usr/bin/env node\nconsole.log(require('./index.js'))")
    index.mkdir()
    url = serve(index)
    tarball = Path(shutil.make_archive(index / "greeter", "gztar", tmp_path, "package"))
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{url}/{tarball.name}", "integrity": integrity}}
    (index / "greeter").write_text(json.dumps({"name": "greeter", "versions": {"1.2.0": version}}))

    # Debian keeps npm's dependencies, and parts of node, beside npm.
    node, npm = (Path(shutil.which(name)).resolve() for name in ("node", "npm"))
    modules = npm.parents[2] if npm.parents[2].name == "nodejs" else npm.parents[1]
    base = bases.make(
        PYTHON_IMAGE,
        f"RUN ln -s {npm} /usr/local/bin/npm",
        f"ENV npm_config_registry={url} PATH=$PATH:{node.parent}",
        files=with_libraries(node) | {str(modules): modules} | pip_files(wheels, tmp_path),
    )
    recipe = {"base_image": base, "language_packages": ["greeter@>=1 <2"]}
    assert "both pip and npm: set package_manager" in build(**recipe)["error"]
    command = """greet; node -p 'require("greeter")'
                 echo 'import text from "greeter"; console.log(text)' >main.mjs; node main.mjs"""
    assert run(command, **recipe, package_manager="npm") == "hello\n" * 3


EXAMPLE = """
import numpy as np
import pandas as pd
df = pd.DataFrame({'x': np.arange(5), 'y': np.arange(5) ** 2})
print(df.to_json())
"""


@pytest.mark.plain
def test_the_data_science_example(bases, serve, wheels, toolq, engine, tmp_path):
    """The base is guarded by PEP 668, runs as a user, and like the slim images has a library with no .pyc."""
    base = bases.make(
        PYTHON_IMAGE,
        "RUN rm -r /usr/lib/python3*/email/__pycache__ && ls /usr/lib/python3*/EXTERNALLY-MANAGED",
        f"ENV PIP_NO_INDEX=1 PIP_FIND_LINKS={(url := serve(wheels))} PIP_TRUSTED_HOST={url.split('/')[2]}",
        "USER nobody",
        files=pip_files(wheels, tmp_path),
    )
    settings = {"config": ROOT / "config/data-science.json", "env": {"BASE_IMAGE": base}, "engine": engine}
    done = toolq("run", "--tool", "python", "--args", json.dumps({"code": EXAMPLE}), **settings, timeout=240)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["y"] == {"0": 0, "1": 1, "2": 4, "3": 9, "4": 16}

    probe = json.dumps({"code": "import sys; print('pandas' in sys.modules)"})
    assert toolq("run", "--tool", "python", "--args", probe, **settings).stdout == "True\n"

    trace = toolq("run", "--", "python", "-v", "-c", "import pandas, email.parser", **settings).stderr
    assert re.search(r"code object from '\S+/pandas/\S+\.pyc'", trace)
    assert not re.findall(r"code object from \S+\.py$", trace, re.MULTILINE)
