"""The worker's image, and docker/compose.yaml under the real Compose."""

import contextlib
import json
import os
import shutil
import subprocess

from .conda import install_conda
from .paths import BINARY, ROOT
from .process import PATIENCE

WORKER_IMAGE = "toolq-test:worker"
RUNTIME_IMAGE = "toolq-test:runtime"
BUILDER_IMAGE = "toolq-test:builder"
DOCKERFILE = ROOT / "docker/worker/Dockerfile"


def build_worker_image(engine, directory):
    """Builds WORKER_IMAGE. The tested binary stands in for the compiling stage, unless asked otherwise."""
    engine.load("runtime")
    build = ("build", "--tag", WORKER_IMAGE, f"--build-arg=BASE_IMAGE={RUNTIME_IMAGE}")
    if os.environ.get("TOOLQ_TEST_FULL_BUILD"):
        engine.load("builder")
        engine.docker(*build, f"--build-arg=BUILD_IMAGE={BUILDER_IMAGE}", "--file", DOCKERFILE, ROOT)
        return
    subprocess.run([ROOT / "docker/worker/assemble", ROOT, BINARY, directory / "out"], check=True)
    arguments, _, last_stage = DOCKERFILE.read_text().split("\nFROM ")
    stages = [arguments, "scratch AS build\nCOPY out /out", last_stage]
    (directory / "Dockerfile").write_text("\nFROM ".join(stages))
    engine.docker(*build, directory)


class Compose:
    """A copy of the compose file and its configuration. As a context manager, it ends with `down`."""

    def __init__(self, engine, directory, **variables):
        self.program = install_conda("compose", "docker-compose=5.5.1") / "docker-compose"
        self.engine = engine
        self.directory = directory
        self.variables = variables
        shutil.copy(ROOT / "docker/compose.yaml", directory)
        shutil.copytree(ROOT / "docker/config", directory / "config")
        subprocess.run(["chmod", "-R", "a+rX", directory / "config"], check=True)

    def __enter__(self):
        self("down", "--volumes")  # what a run that was killed has left
        return self

    def __exit__(self, *_):
        print(self("logs"))
        self("down", "--volumes", "--timeout=0")

    def run(self, *arguments, stdin="", **variables):
        """Returns a subprocess.CompletedProcess. A variable that is None is left unset."""
        client = {k: v for k, v in self.engine.client_environment().items() if k.startswith("DOCKER_")}
        merged = client | self.variables | variables
        return subprocess.run(
            [self.program, *arguments],
            cwd=self.directory,
            env={name: str(value) for name, value in merged.items() if value is not None},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=4 * PATIENCE,
        )

    def __call__(self, *arguments, **options):
        """Returns the output of a command that must succeed."""
        done = self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextlib.contextmanager
    def editing(self, name):
        path = self.directory / "config" / name
        config = json.loads(path.read_text())
        yield config
        path.write_text(json.dumps(config))

    def containers(self, service):
        return self("ps", "--all", "--quiet", service).split()
