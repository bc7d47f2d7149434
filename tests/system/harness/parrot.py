"""The real ai-parrot: as a caller on the host, and in a tool image."""

import contextlib
import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

from .engine import Engine
from .paths import ROOT
from .process import PATIENCE

PARROT_IMAGE = "toolq-test:parrot"  # only in parrot_engine()

# ai-parrot logs to stdout, so the answer goes to a file.
ENDING = """

if __name__ == "__main__":
    import asyncio, json, pathlib, sys
    answer = asyncio.run(main(**json.load(sys.stdin)))
    pathlib.Path(sys.argv[1]).write_text(json.dumps(answer))
"""


@contextlib.contextmanager
def parrot_engine():
    """The image is large, so one engine has it, and waits for whoever else is using that."""
    with Engine(name="parrot") as engine:
        engine.load("parrot")
        yield engine


class Parrot:
    """A project on the host that has ai-parrot installed. Each process takes seconds to import it."""

    def __init__(self, directory):
        venv = Path(subprocess.check_output([ROOT / "scripts/image", "parrot_venv"], text=True).strip())
        self.python = venv / "bin/python"
        self.project = shutil.copytree(venv / "project", directory / "project")
        # With these as a rule's `env`, the `local` executor runs ai-parrot's tools.
        self.env = {"PATH": f"{venv}/bin:/usr/bin:/bin", "SITE_ROOT": str(self.project)}

    def run(self, script, env=None, timeout=8 * PATIENCE, **arguments):
        """Awaits the script's `async def main(**arguments)`, and returns its value. Both travel as JSON."""
        path, answer = self.project / "caller.py", self.project / "answer.json"
        path.write_text(textwrap.dedent(script) + ENDING)
        answer.unlink(missing_ok=True)
        done = subprocess.run(
            [self.python, path, answer],
            input=json.dumps(arguments),
            env={"HOME": os.environ.get("HOME", "/")} | self.env | (env or {}),
            cwd=self.project,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=timeout,
        )
        assert done.returncode == 0, f"the caller's exit status was {done.returncode}:\n{done.stdout[-8000:]}"
        return json.loads(answer.read_text())
