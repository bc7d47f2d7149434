"""Imports the modules of a lasting directory from their source alone.

Cached bytecode would litter it, and passes for fresh after an edit within the second that keeps the size.
"""

from __future__ import annotations

import _frozen_importlib_external as machinery
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class UncachedLoader(machinery.SourceFileLoader):
    def path_stats(self, path: str) -> Any:
        raise OSError("with no time to compare, bytecode is neither read nor written")


def import_afresh(directory: str) -> None:
    def is_inside(path: str) -> bool:
        whole = f"{path}/" if path.startswith("/") else f"{directory}/{path}/"
        return whole.startswith(f"{directory}/") and "-packages/" not in whole

    def find_in(path: str) -> Any:
        if not is_inside(path):
            raise ImportError("not in the workspace")
        return make_finder(path)

    make_finder = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (UncachedLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )
    sys.path_hooks.insert(0, find_in)
    for path in list(filter(is_inside, sys.path_importer_cache)):
        del sys.path_importer_cache[path]
