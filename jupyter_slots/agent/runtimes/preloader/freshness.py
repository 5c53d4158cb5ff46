"""Tells whether a fresh Python would import the same as this one has."""

from __future__ import annotations

import os
import site
import sys
from contextlib import suppress
from importlib.machinery import all_suffixes
from typing import Collection

INSTALL_MARKS = (".pth", ".dist-info", ".egg-info", ".egg-link", "customize.py")


class Freshness:
    """Notes the files that the imports depend on, and looks later for a change in any of them."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        """Besides those of modules. A relative path is in the kernel's folder."""
        self.packages: set[str] = set()
        """Those that a module in the kernel's folder would hide, if it had their name."""
        self.needs_same_folder = False
        self._listings = _search_path_listings()

    def note(self) -> None:
        """Call it once the imports are done, in the folder where they were."""
        paths = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
        self.files |= {sys.executable, *(path for path in paths if isinstance(path, str))}
        self._listings = {**_search_path_listings(), **self._listings}  # an import may add one
        for folder, names in self._listings.items():
            self.files |= {os.path.join(folder, name) for name in names if name.endswith(".pth")}
        self._state = self._look_in(".")

    def holds_in(self, kernels_folder: str) -> bool:
        listings = _search_path_listings()
        for folder in listings.keys() | self._listings.keys():
            if (folder in listings) != (folder in self._listings):
                return False
            for name in listings[folder] ^ self._listings[folder]:
                installed = name.endswith(INSTALL_MARKS) or folder.endswith("conda-meta")
                package = name.partition(".")[0]
                if installed or package in sys.modules or package in self.packages:
                    return False
        return self._look_in(kernels_folder) == self._state

    def _look_in(self, folder: str) -> object:
        paths = (path if path.startswith("/") else f"{folder}/{path}" for path in self.files)
        same = self.needs_same_folder and os.path.realpath(folder)
        return [*map(_stamp, paths)], modules_in(folder, self.packages), same


def modules_in(folder: str, names: Collection[str]) -> list[str]:
    """Those of the names that a notebook in this folder would import from there."""
    if not names:  # most kernels preload nothing, and their folder may be large or remote
        return []
    try:
        present = set(os.listdir(folder))
    except OSError:
        return []
    suffixes = all_suffixes()
    return [
        name
        for name in sorted(names)
        if any(name + suffix in present for suffix in suffixes)
        or (name in present and os.path.exists(f"{folder}/{name}/__init__.py"))
    ]


def _search_path_listings() -> dict[str, set[str]]:
    listings = {}
    for folder in [*sys.path, site.getusersitepackages(), os.path.join(sys.prefix, "conda-meta")]:
        with suppress(OSError):
            listings[folder] = set(os.listdir(folder))
    return listings


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_mtime_ns
