"""Ends a kernel without taking its modules and variables apart, where that loses nothing."""

from __future__ import annotations

import atexit
import ctypes
import fcntl
import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from .process import GPU_NODES, open_files

LARGE = 256 * 2**20


def exit_quickly(grown_by: int) -> None:
    """Run what Python runs at exit, and end. It returns if the usual teardown is needed too."""
    kept = []
    if grown_by > LARGE:
        kept = _variables_to_keep()
        gc.freeze()
    vars(threading)["_shutdown"]()  # waits for threads, as Python does first
    atexit._run_exitfuncs()  # one of them is IPython's, which deletes the variables
    gc.collect()
    files = open_files()
    if any(_may_be_unfinished(*file) for file in files.items()):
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


def _variables_to_keep() -> list[Any]:
    """Freeing millions of objects takes seconds. A variable with a finaliser is still deleted."""
    variables = getattr(sys.modules["IPython"].get_ipython(), "user_ns", {})
    values = [*variables.values(), *variables.get("_oh", {}).values()]
    return [value for value in values if not hasattr(type(value), "__del__")]


def _may_be_unfinished(descriptor: int, path: str) -> bool:
    """Whether it is a file to which some object could still add a buffer or a footer."""
    if not os.path.isfile(path) or os.path.basename(path).startswith("history.sqlite"):
        return False
    with suppress(OSError):
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    return False
