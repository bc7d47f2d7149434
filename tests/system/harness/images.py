"""Small images made to order, and a real registry to pull them from."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
import uuid

from .engine import PYTHON_IMAGE
from .paths import CACHE
from .process import wait_for

REGISTRY_CONFIG = """
version: 0.1
storage: {filesystem: {rootdirectory: /storage}}
http: {addr: "127.0.0.1:5000"}
"""
REGISTRY_LOGINS = "auth: {htpasswd: {realm: test, path: /htpasswd}}"

# In the base64 of a login, this password brings out the two characters in which the URL alphabet differs.
USER, PASSWORD = "alice", 's3cret:"??????~~~~~~'
PASSWORD_BCRYPT = "$2b$04$toolqtoolqtoolqtoolqteQZc11.MF1t4oIlGN5MLCKmiSCiRgUgq"


def archive(files):
    """Returns a tar file. A name that ends with a slash is a directory."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            entry.mode, entry.size = 0o755, len(content)
            tar.addfile(entry, io.BytesIO(content))
    return out.getvalue()


class Images:
    """Makes images in an engine. As a context manager, removes them afterwards."""

    def __init__(self, engine):
        self.engine = engine
        self.prefix = f"made-{uuid.uuid4().hex[:8]}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for image in self.engine.request("GET", "/images/json"):
            if self.prefix in (image["Labels"] or {}):
                self.engine.request("DELETE", f"/images/{image['Id']}", force=1)

    def make(self, name=None, files=None, architecture=None, **config):
        """Returns the name of a new image that holds only `files`, and /mark with a text of its own."""
        name = name or f"{self.prefix}:{uuid.uuid4().hex[:8]}"
        layer = archive({"mark": uuid.uuid4().bytes} | (files or {}))
        description = {
            "os": "linux",
            "architecture": architecture or self.engine.request("GET", "/version")["Arch"],
            "config": config | {"Labels": {self.prefix: ""}},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        saved = {
            "layer.tar": layer,
            "config.json": json.dumps(description).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
        subprocess.run(
            ["docker", "load"], input=archive(saved), env=self.engine.client_environment(), check=True
        )
        return name

    def has(self, name):
        return bool(self.engine.docker("images", "--quiet", name))


class Registry:
    """docker-registry on the engine's own loopback, which it gets by running in a container there."""

    address = "127.0.0.1:5000"
    user, password = USER, PASSWORD

    def __init__(self, images, directory, private=False):
        self.private = private
        self.htpasswd = directory / "htpasswd"
        self.client = directory / "publisher"
        self.images = images
        self.engine = images.engine
        self.config = directory / "registry.yml"
        self.repository = f"{self.address}/{images.prefix}"

    def __enter__(self):
        program = CACHE / "docker-registry"
        assert program.exists(), "docker-registry is missing: run scripts/test"
        self.config.write_text(REGISTRY_CONFIG + (REGISTRY_LOGINS if self.private else ""))
        self.htpasswd.write_text(f"{USER}:{PASSWORD_BCRYPT}\n")
        self.id = self.engine.docker(
            *("run", "--detach", "--network=host", "--log-driver=json-file"),
            *(f"--volume={program}:/registry:ro", f"--volume={self.config}:/config.yml:ro"),
            f"--volume={self.htpasswd}:/htpasswd:ro",
            *(PYTHON_IMAGE, "/registry", "serve", "/config.yml"),
        )
        wait_for(lambda: "listening on" in self.engine.docker("logs", self.id, stderr=subprocess.STDOUT))
        if self.private:
            self.log_in(self.client)
        return self

    def __exit__(self, *_):
        self.engine.remove(self.id)

    def log_in(self, docker_config):
        """Runs `docker login` with that directory as DOCKER_CONFIG."""
        # With no login in its file, docker would store this one in the user's keychain.
        docker_config.mkdir(exist_ok=True)
        (docker_config / "config.json").write_text('{"auths": {"other.invalid": {}}}')
        login = ("login", "--username", USER, "--password-stdin", self.address)
        self.engine.docker("--config", docker_config, *login, input=PASSWORD)

    def publish(self, tag="latest", files=None):
        """Puts a new image in the registry and not in the engine. Returns its name by digest."""
        name = self.images.make(f"{self.repository}:{tag}", files)
        pushed = self.engine.docker("--config", self.client, "push", name)
        self.engine.docker("rmi", name)
        return f"{self.repository}@{re.search('digest: (sha256:[0-9a-f]+)', pushed)[1]}"

    def lose_layers(self):
        self.engine.docker("exec", self.id, "sh", "-c", "rm -r /storage/docker/*/*/repositories/*/_layers")
