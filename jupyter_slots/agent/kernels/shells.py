"""The shells that a kernel's owner opens in its sandbox."""

import asyncio
import time
from contextlib import suppress
from functools import partial

import psutil

from ...core.errors import ConflictError
from ...core.messages import Activity, Exit
from ...core.plan import KernelPlan
from ...core.shells import ShellRequest, ShellTicket
from ...core.splice import Streams
from ...core.statuses import Cause
from ..channels.shell_stream import ShellStream
from ..machine.usage import ProcessTable
from ..runtimes.shell_process import ShellProcess
from ..runtimes.supervisor import Supervisor
from .client_access import ClientAccess
from .status import KernelStatus

MOST_SHELLS = 16
UNCLAIMED_TIME = 60.0
_LEAST_WORK = 0.02  # of a core. An editor or a prompt that waits uses less.

_LEFT = Exit(cause=Cause.ABANDONED, message="The program that opened its shell is gone.")


class Shells:
    """Opens one kernel's shells, and says whether they are in use.

    A shell is in use while it is typed in, prints or computes, and a command with pipes for as
    long as it runs.
    """

    def __init__(self, status: KernelStatus, access: ClientAccess) -> None:
        self._status, self._access = status, access
        self._open: dict[ShellStream, ShellProcess] = {}
        self._used_at: float | None = None
        self._work = 0.0, time.monotonic()
        self._unclaimed: asyncio.TimerHandle | None = None
        self.end: Exit | None = None
        """Why a kernel that is only there for its shells is no longer needed."""

    def follow(self, plan: KernelPlan) -> None:
        if plan.for_shell and self._unclaimed is None:
            self._used_at = time.monotonic()
            loop = asyncio.get_running_loop()
            self._unclaimed = loop.call_later(UNCLAIMED_TIME, self._end_if_unused, _LEFT)

    async def offer(self, supervisor: Supervisor, request: ShellRequest) -> ShellTicket:
        if (plan := self._status.plan) is None or self._status.end:
            raise ConflictError("This kernel is starting or ending. Try again in a moment.")
        if len(self._open) >= MOST_SHELLS:
            raise ConflictError(f"{MOST_SHELLS} shells are open in this kernel. Leave one first.")
        serve = partial(self._serve, ShellProcess(supervisor, plan, request))
        return await self._access.offer_shell(plan.kernel_id, serve)

    def close(self, why: str) -> None:
        if self._unclaimed:
            self._unclaimed.cancel()
        for stream in self._open:
            stream.cut_short(why)

    async def activity(self, cells: Activity | None) -> Activity | None:
        """The kernel's activity with that of its shells. `cells` is None for a job."""
        if self._open and await self._is_working():
            self._used_at = time.monotonic()
        times = [self._used_at, *(stream.used_at for stream in self._open)]
        used_at = max(filter(None, times), default=None)
        if used_at is None or (cells is None and self._status.record.kind != "batch"):
            return cells
        idle_for = time.monotonic() - used_at
        own = {"unused": False, "shells": len(self._open)}
        cells = cells or Activity(busy=False, idle_for=idle_for)
        return cells.model_copy(update=own | {"idle_for": min(cells.idle_for, idle_for)})

    async def _is_working(self) -> bool:
        if not all(shell.has_terminal for shell in self._open.values()):
            return True
        leaders = [pid for shell in self._open.values() if (pid := shell.leader())]
        (before, then), now = self._work, time.monotonic()
        self._work = await asyncio.to_thread(_cpu_seconds, leaders), now
        return self._work[0] - before > _LEAST_WORK * max(now - then, 1)

    async def _serve(self, shell: ShellProcess, client: Streams) -> None:
        if len(self._open) >= MOST_SHELLS:  # Many tickets were asked for before any was shown.
            return
        stream, code = ShellStream(shell, client), None
        self._open[stream] = shell
        try:
            code = await stream.run()
        finally:
            del self._open[stream]
            self._used_at = time.monotonic()
            if self._unclaimed:
                self._end_if_unused(_LEFT if code is None else Exit(cause=Cause.EXITED, code=code))
            shell.hang_up()

    def _end_if_unused(self, exit: Exit) -> None:
        if not self._open:
            self.end = self.end or exit
            self._status.changed.set()


def _cpu_seconds(leaders: list[int]) -> float:
    table, total = ProcessTable(), 0.0
    for pid in set().union(*map(table.tree, leaders)):
        with suppress(psutil.Error):
            total += sum(psutil.Process(pid).cpu_times()[:4])  # with its children that have ended
    return total
