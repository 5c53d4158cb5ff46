"""Ends a kernel without taking its modules and variables apart, where that loses nothing."""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import gc
import io
import os
import signal
import sys
import threading
import weakref
from contextlib import suppress
from itertools import compress
from typing import Any

from .process import GPU_NODES, open_files

LARGE = 256 * 2**20


def exit_quickly(grown_by: int) -> None:
    """Run what Python runs at exit, and end. It returns if the usual teardown is needed too."""
    kept, to_finalise = [], _objects_to_finalise()
    if grown_by > LARGE:  # freeing millions of objects takes seconds
        kept = [value for value in _variables() if not hasattr(type(value), "__del__")]
        gc.freeze()
    vars(threading)["_shutdown"]()  # waits for threads, as Python does first
    atexit._run_exitfuncs()  # one of them is IPython's, which deletes the variables
    gc.collect()
    files = open_files()
    survives = any(each() is not None for each in to_finalise)
    if survives or any(_may_be_unfinished(*file) for file in files.items()):
        kept.clear()
        gc.unfreeze()
        return
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    # What C's `exit` does first. With PyDLL no other thread runs Python meanwhile.
    libc = ctypes.PyDLL(None)
    for name in ("__cxa_finalize", "fflush"):
        with suppress(AttributeError):
            libc[name](None)
    # The next kernel may want the same ports and locks, and would want the same GPU memory.
    os.closerange(0, max(files) + 1)
    if not any(path.startswith(GPU_NODES) for path in files.values()):
        os.kill(os.getppid(), signal.SIGUSR1)
    os._exit(0)


def _variables() -> list[Any]:
    variables = getattr(sys.modules["IPython"].get_ipython(), "user_ns", {})
    return [*variables.values(), *variables.get("_oh", {}).values()]


def _objects_to_finalise() -> list[weakref.ref[Any]]:
    """Those whose `__del__` may save work: variables, objects of the user's classes, and files."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    variables, found = set(map(id, _variables())), []
    for each in compress(objects, map(kinds.__contains__, map(type, objects))):
        with suppress(Exception):
            module = type(each).__module__
            if isinstance(each, io.IOBase):  # one of a library's may write to another machine
                matters = not module.startswith(("_io", "ipykernel.")) and each.writable()
            else:
                matters = id(each) in variables or _is_users(module)
            if matters:
                found.append(weakref.ref(each))
    return found


def _is_users(module: str) -> bool:
    path = getattr(sys.modules.get(module), "__file__", None)
    is_library = not path or "-packages" in path or path.startswith(os.path.dirname(os.__file__))
    return module == "__main__" or not is_library


def _may_be_unfinished(descriptor: int, path: str) -> bool:
    """Whether it is a file to which some object could still add a buffer or a footer."""
    if not os.path.isfile(path) or os.path.basename(path).startswith("history.sqlite"):
        return False
    with suppress(OSError):
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    return False
