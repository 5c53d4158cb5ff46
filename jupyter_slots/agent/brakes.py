"""Holding a kernel back at its memory limit, for as long as it takes to raise the limit."""

import os
from collections.abc import Callable
from contextlib import suppress

from .cgroups import Cgroup

THROTTLE_AT = 0.9


class Brake:
    """This one can only look: a kernel survives if the limit rises before it gets there."""

    def __init__(self, used: Callable[[], int | None]) -> None:
        self._used = used

    def used(self, at_least: float = 0) -> int:
        """Bytes that Linux could not take back. Under `at_least`, a rough figure will do."""
        return self._used() or 0

    def set(self, limit: int | None) -> None:
        """Hold the kernel at this limit. With None, let it run out of memory."""

    def is_holding(self, used: int, limit: int) -> bool:
        return False


class WatchdogBrake(Brake):
    """For a plain process with no cgroup: it is not killed, and meanwhile passes its limit."""

    def __init__(self, used: Callable[[], int | None], spared: set[int], pid: int) -> None:
        super().__init__(used)
        self._spared, self._pid = spared, pid

    def set(self, limit: int | None) -> None:
        (self._spared.add if limit else self._spared.discard)(self._pid)

    def is_holding(self, used: int, limit: int) -> bool:
        return used > limit


class CgroupBrake(Brake):
    """Version 1 pauses a process at the limit. Version 2 slows it to a crawl just before.

    Without the right to write to the cgroup, it can only look.
    """

    def __init__(self, cgroup: Cgroup) -> None:
        super().__init__(cgroup.memory_held)
        self._cgroup = cgroup

    def used(self, at_least: float = 0) -> int:
        charged = self._cgroup.memory_charged() or 0  # much the cheaper file to read
        return charged if charged < at_least else super().used()

    def set(self, limit: int | None) -> None:
        if self._cgroup.version == 2:
            name, value = "memory.high", str(int(limit * THROTTLE_AT)) if limit else "max"
        else:
            name, value = "memory.oom_control", "1" if limit else "0"
        # Writing memory.high reclaims in the writer's time, unless it is opened not to block.
        with suppress(OSError), open(f"{self._cgroup.folder()}/{name}", "w", opener=_quick) as file:
            file.write(value)

    def is_holding(self, used: int, limit: int) -> bool:
        if self._cgroup.version == 2:
            # What is held lags what is charged by the file pages that are being taken back.
            return used >= limit * (THROTTLE_AT - 0.02)
        return self._cgroup.is_out_of_memory()


def _quick(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_CREAT | os.O_NONBLOCK)
