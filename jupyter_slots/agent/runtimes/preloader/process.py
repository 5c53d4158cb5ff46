"""What Linux says that this process holds."""

from __future__ import annotations

import os
from contextlib import suppress

REQUESTS, ANSWERS = 5, 6
"""The preloader's pipes. A shell knows that it has ended when nothing holds the second."""
GPU_NODES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def own_memory(process: int | str = "self") -> int:
    """The bytes that it has in memory, other than those of files."""
    with open(f"/proc/{process}/statm") as file:
        _, resident, shared, *_ = map(int, file.read().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def threads() -> list[str]:
    """The names of its threads, other than the first."""
    names = []
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm", "rb") as file:
            names.append(os.fsdecode(file.read().strip()))
    return names


def open_files() -> dict[int, str]:
    """The path of each descriptor. That of a socket or a pipe is like `pipe:[123]`."""
    paths = {}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            paths[int(descriptor)] = os.readlink(f"/proc/self/fd/{descriptor}")
    return paths


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True
