"""Where things are. The cache is the one that scripts/common.sh names."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("TOOLQ_BINARY") or ROOT / "build/toolq").resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "toolq"
