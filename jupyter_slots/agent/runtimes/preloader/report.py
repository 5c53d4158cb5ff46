"""Tells the agent what a kernel's imports cost, whether they were preloaded or run by a cell."""

from __future__ import annotations

import builtins
import importlib
import json
import os
import sys
import time
import weakref
from contextlib import suppress
from typing import Any

from .freshness import modules_in
from .process import own_memory

LEAST_TIME = 0.02
MOST_TIMED = 32


class ImportReport:
    """Keeps a file with the fields of `core.preload.Import` for each module.

    It is also a finder that finds nothing. Unlike a wrapper, that adds no frame to a traceback.
    """

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self._timed, self._is_timing = 0, False

    def begin(self, path: str) -> None:
        self._path, self._kernel = path, os.getpid()
        if self.entries:
            self._write()
        finder: Any = self
        sys.meta_path.insert(0, finder)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        is_in_cell = hasattr(builtins, "get_ipython")
        if self._is_timing or self._timed >= MOST_TIMED or not is_in_cell:
            return
        with suppress(Exception):
            # Python holds this lock for as long as it takes to import the module.
            lock = vars(importlib)["_bootstrap"]._module_locks[name]()
            if not modules_in(".", [name.partition(".")[0]]):
                weakref.finalize(lock, self._finish, name, time.monotonic(), own_memory())
                self._is_timing = True

    def _finish(self, name: str, began: float, memory: int) -> None:
        seconds, self._is_timing = time.monotonic() - began, False
        if seconds >= LEAST_TIME and name in sys.modules and os.getpid() == self._kernel:
            self._timed += 1
            with suppress(OSError):
                self.entries.append(cost(name, began, memory))
                self._write()

    def _write(self) -> None:
        with suppress(OSError):
            with open(f"{self._path}.new", "w") as file:
                json.dump(self.entries, file)
            os.replace(f"{self._path}.new", self._path)


def cost(name: str, began: float, memory: int) -> dict[str, Any]:
    """The entry for an import that has just ended, from the time and memory at its start."""
    seconds, grown = round(time.monotonic() - began, 3), max(own_memory() - memory, 0)
    return {"name": name, "seconds": seconds, "memory": grown}
