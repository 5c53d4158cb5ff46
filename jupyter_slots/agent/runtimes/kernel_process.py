"""One start of one kernel, under a supervisor."""

import re
from dataclasses import dataclass

from ...core.plan import KernelPlan
from ..config import AgentConfig
from .launch import launch_script
from .live_log import LiveLog
from .supervisor import Supervisor

_DRAIN_TIME = 2.0  # a daemon may hold the output open for ever
_KILL_ATTEMPTS = 30
_LONGEST_REPORT = 2**17


@dataclass(frozen=True)
class ProcessState:
    """What the supervisor's files say of one kernel process."""

    started: bool
    code: int | None = None
    oom_kills: int = 0
    """Of its whole sandbox, when it ended."""
    failure: str | None = None
    """Why its program never ran."""


class KernelProcess:
    """Launches, signals and observes one generation of a kernel's process.

    It starts at most once, however often it is launched and by however many agents.
    """

    def __init__(self, supervisor: Supervisor, kernel_id: str, generation: int) -> None:
        self.supervisor = supervisor
        self._name = f"{kernel_id}.{generation}"
        self._sent_on: int | None = None

    def state(self) -> ProcessState:
        if (status := self._read("exit")) == "":
            names = self.supervisor.folder.names(prefix := f"{self._name}.exit ")
            status = next((f"{name.removeprefix(prefix)}\n" for name in names), "")
        if ended := re.fullmatch(r"([0-9]{1,3}) ([0-9]{1,9})\n", status or ""):
            return ProcessState(True, int(ended[1]), int(ended[2]), self._read("failed"))
        return ProcessState(self._read("started") is not None)

    @property
    def needs_launch(self) -> bool:
        """A command may have been lost with the connection that it was sent on."""
        return self._sent_on != self.supervisor.connections and not self.state().started

    def launch(self, plan: KernelPlan, log: LiveLog, config: AgentConfig) -> None:
        self._sent_on = self.supervisor.connections
        if not plan.inside:
            self.supervisor.remember(plan.key)
        script = launch_script(plan, self.supervisor.sandbox, self._name, config)
        self.supervisor.send("task" if plan.inside else "run", self._name, *log.settings(), script)

    def warm(self, plan: KernelPlan, log: LiveLog, config: AgentConfig, lifetime: float) -> None:
        """Import what such a kernel needs, and start none."""
        sandbox = self.supervisor.sandbox
        script = launch_script(plan, sandbox, self._name, config, spare_for=lifetime)
        self.supervisor.send("run", self._name, *log.settings(), script)

    def import_report(self) -> str | None:
        return self.supervisor.folder.read(f"{self._name}.imports", _LONGEST_REPORT)

    def signal(self, name: str) -> None:
        self.supervisor.send("signal", self._name, name)

    async def terminate(self, grace: float) -> bool:
        """Ask it to end, and say whether it has."""
        if self._sent_on is not None:
            await self.supervisor.until(lambda: bool(self._read("started")), grace)
        return await self._end_by("TERM", grace)

    async def kill(self) -> bool:
        for _ in range(_KILL_ATTEMPTS):
            if await self._end_by("KILL", 1):
                return True
        return False

    async def drain(self) -> None:
        """Wait until the last of its output is in the log."""
        if self.state().code is not None:
            await self.supervisor.until(lambda: self._read("drained") is not None, _DRAIN_TIME)

    def discard(self) -> None:
        folder = self.supervisor.folder
        folder.discard(*folder.names(f"{self._name}."))

    async def _end_by(self, signal: str, patience: float) -> bool:
        if not self._is_over():
            self.signal(signal)
            await self.supervisor.until(self._is_over, patience)
        return self._is_over()

    def _is_over(self) -> bool:
        state = self.state()
        never_asked = not state.started and self._sent_on is None
        return never_asked or state.code is not None or self.supervisor.end is not None

    def _read(self, ending: str) -> str | None:
        return self.supervisor.folder.read(f"{self._name}.{ending}")
