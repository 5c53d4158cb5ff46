"""Imports the modules that a kernel's owner or admin chose, and leaves out those that cannot be."""

from __future__ import annotations

import builtins
import gc
import importlib
import importlib.util
import io
import os
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Iterator

from .freshness import Freshness, modules_in
from .notebook import Notebook
from .patching import patched
from .process import GPU_NODES, has_children, open_files, own_memory, threads
from .report import ImportReport, cost
from .seeds import Seeds
from .trial import attempt

HARMLESS_FILES = ("/dev/null", "/dev/random", "/dev/urandom")
HARMLESS_THREADS = {"jemalloc_bg_thd"}  # pyarrow's allocator, which is made to be forked
FOLDER_SETTINGS = ("matplotlibrc", ".env")  # imports look for them, and may find none
DASK_LINK = "DASK_DISTRIBUTED__DASHBOARD__LINK"


class Modules:
    """Imports each module in a trial, and keeps it only if a fork would be like a fresh import.

    The problems that it reports are those of `core.preload.Import`.
    """

    def __init__(self, order: dict[str, Any], freshness: Freshness, report: ImportReport) -> None:
        self._order, self._freshness, self._entries = order, freshness, report.entries
        self._seeds, self._notebook = Seeds(), Notebook()

    def load(self) -> None:
        order = self._order
        deadline = time.monotonic() + order["total_patience"]
        for name in order["modules"]:
            package = name.partition(".")[0]
            patience = min(order["patience"], deadline - time.monotonic())
            self._freshness.packages.add(package)
            step = partial(self._import, name)
            found = attempt(step, patience, order["most_memory"]) if patience > 0 else ("slow", "")
            if found:
                self._entries.append({"name": name, "problem": found[0], "detail": found[1][:200]})
                with suppress(AttributeError, ValueError):  # so that it is tried again once mended
                    spec: Any = importlib.util.find_spec(package)
                    self._freshness.files.update(filter(None, [spec.origin]))
        self._watch_settings()
        gc.collect()
        self._seeds.note()
        self._memory = own_memory()

    def suit(self, most_memory: int) -> bool:
        """Whether the same modules would be kept for a kernel that has been resized."""
        before = self._order["most_memory"]
        if most_memory > before:
            return all(entry.get("problem") != "memory" for entry in self._entries)
        return bool(most_memory == before or most_memory >= self._memory)

    def renew(self) -> None:
        """In a new kernel, replace what the imports took from the process that ran them."""
        self._seeds.renew()
        self._notebook.follow_kernel()
        if "dask.config" in sys.modules and DASK_LINK in os.environ:
            sys.modules["dask.config"].set({"distributed.dashboard.link": os.environ[DASK_LINK]})

    def _import(self, name: str) -> str | None:
        if modules_in(".", [name.partition(".")[0]]):
            return "local"
        files, known = open_files(), set(sys.modules)
        began, memory, error = time.monotonic(), own_memory(), None
        try:
            with self._notebook.pretending(), self._seeds.watching(), self._noting_files():
                importlib.import_module(name)
        except BaseException as raised:
            error = raised
        if self._notebook.needs:
            return f"shell {self._notebook.needs[0]}"
        if error:
            return f"error {type(error).__name__}: {' '.join(str(error).split())}"
        self._entries.append({**cost(name, began, memory), "preloaded": True})
        packages = _installed({each.partition(".")[0] for each in sys.modules.keys() - known})
        self._freshness.packages |= packages
        for hidden in modules_in(".", packages):
            return f"hidden {hidden}"
        if own_memory() > self._order["most_memory"]:
            return "memory"
        return "seed" if self._seeds.is_fixed else _fork_hazard(files)

    @contextmanager
    def _noting_files(self) -> Iterator[None]:
        """Note what an import reads or keeps: settings, temporary folders, the working folder."""
        real_open, real_mkdtemp, noted = io.open, tempfile.mkdtemp, self._freshness.files
        real_getcwd, is_over = os.getcwd, False

        def noting_open(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
            if not is_over and isinstance(file, (str, os.PathLike)) and set(mode) <= set("rbt"):
                path = os.fsdecode(file)
                if not path.startswith(("/proc/", "/sys/", "/dev/")):
                    noted.add(path)
            return real_open(file, mode, *arguments, **options)

        def noting_mkdtemp(*arguments: Any, **options: Any) -> Any:
            folder = real_mkdtemp(*arguments, **options)
            noted.add(os.fsdecode(folder))
            return folder

        def noting_getcwd() -> str:
            self._freshness.needs_same_folder |= not is_over
            return real_getcwd()

        with ExitStack() as stack:
            stack.enter_context(patched(os, "getcwd", partial(noting_getcwd)))
            for owner in (builtins, io):
                # Like the real one, a partial is no method of a class that keeps it.
                stack.enter_context(patched(owner, "open", partial(noting_open)))
            stack.enter_context(patched(tempfile, "mkdtemp", noting_mkdtemp))
            yield
        is_over = True

    def _watch_settings(self) -> None:
        self._freshness.files.update(FOLDER_SETTINGS)
        if "matplotlib" in sys.modules:
            with suppress(Exception):
                folder = sys.modules["matplotlib"].get_configdir()
                self._freshness.files.update([f"{folder}/matplotlibrc", f"{folder}/stylelib"])


def _installed(packages: set[str]) -> set[str]:
    """Those that are not Python's own, which IPython looks for before the notebook's folder."""
    standard = sysconfig.get_paths()["stdlib"]
    paths = {name: getattr(sys.modules.get(name), "__file__", None) for name in packages}
    return {
        name
        for name, path in paths.items()
        if path and ("-packages" in path or not path.startswith(standard))
    }


def _fork_hazard(files_before: dict[int, str]) -> str | None:
    """What an import has left that a fork would lose, or that two kernels must not share."""

    def opened() -> list[str]:
        paths = (path for _, path in open_files().items() - files_before.items())
        return sorted(path for path in paths if path not in HARMLESS_FILES)

    if opened():
        gc.collect()
    if any(path.startswith(GPU_NODES) for path in opened()):
        return "gpu"
    if has_children():
        return "process"
    if threads():  # OpenBLAS stops its own before a fork, and starts them again when they are used
        child = os.fork()
        if child == 0:
            os._exit(0)
        os.waitpid(child, 0)
    for _ in range(20):  # Linux lists a thread for a moment after it has ended
        if set(threads()) <= HARMLESS_THREADS:
            return next((f"file {path}" for path in opened()), None)
        time.sleep(0.01)
    return "thread"
