"""Programs from conda-forge."""

import os
import subprocess

from .paths import CACHE, ROOT

HAS_CONDA = not os.environ.get("TOOLQ_TEST_WITHOUT_CONDA")


def install_conda(name, *packages):
    """Returns the folder of the packages' programs, which are installed if they are missing."""
    script = '. scripts/common.sh && need_conda "$@"'
    subprocess.run(["bash", "-c", script, "harness", name, *packages], cwd=ROOT, check=True)
    return CACHE / "conda" / name / "bin"
