"""Turns the figures that matplotlib is asked to show into files, whatever the backend."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

PYPLOT = "matplotlib.pyplot"
FOLDER = "__figures__"  # src/sandbox/python.c asks for what is in it


class Album:
    def __init__(self, directory: str) -> None:
        self.directory = directory

    def save(self, figure: Any) -> None:
        folder = f"{self.directory}/{FOLDER}"
        os.makedirs(folder, exist_ok=True)
        number = len(os.listdir(folder))
        while True:  # the program's other processes may be showing figures too
            number += 1
            try:
                with open(f"{folder}/figure-{number:03}.png", "xb") as file:
                    figure.savefig(file, format="png")
                return
            except FileExistsError:
                pass


def replace_show(pyplot: Any, album: Album) -> None:
    def show_all(*args: object, block: bool | None = None, **options: object) -> None:
        for number in pyplot.get_fignums():
            album.save(pyplot._pylab_helpers.Gcf.figs[number].canvas.figure)
        if block is not False:
            pyplot.close("all")  # as the user would have, for show() to return

    def show_one(figure: Any, warn: bool = True) -> None:
        album.save(figure)

    pyplot.show = show_all
    pyplot.Figure.show = show_one
    if "pylab" in sys.modules:
        vars(sys.modules["pylab"])["show"] = show_all


class ImportWatcher:
    """A finder that has the others find pyplot, and changes it once it is loaded."""

    def __init__(self, album: Album) -> None:
        self.album = album

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != PYPLOT:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        loader: Any = spec and spec.loader

        def load_and_change(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if hasattr(module, "Figure"):
                replace_show(module, self.album)

        if loader:
            loader.exec_module = load_and_change
        return spec


def capture(album: Album) -> None:
    if PYPLOT in sys.modules:
        replace_show(sys.modules[PYPLOT], album)
    else:
        sys.meta_path.insert(0, ImportWatcher(album))
