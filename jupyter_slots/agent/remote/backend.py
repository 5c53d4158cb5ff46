"""What the backends share whose kernels an inner agent runs."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from ...core.channels import Endpoint
from ...core.errors import ConflictError
from ...core.messages import (
    Exit,
    Forget,
    Interrupt,
    KernelReport,
    LogChunk,
    Notice,
    OpenShell,
    Phase,
    ReadLog,
    Run,
    ShellOffer,
    Stop,
)
from ...core.outputs.journal import MOST_ON_DISK
from ...core.paths import write_private
from ...core.plan import KernelPlan
from ...core.shells import ShellTicket
from ...core.statuses import Cause
from ..config import AgentConfig
from ..kernels import exits
from ..kernels.backend import Backend
from ..kernels.logs import LogStore
from ..kernels.states import Trigger
from ..kernels.status import MOST_NOTICES, KernelStatus
from .connection import InnerConnection

_MOST_FETCHES = 4
_STOP_TIME = 10  # beyond the kernel's own grace
_TRIGGERS = {Phase.RUNNING: Trigger.PROCESS_STARTED, Phase.EXITED: Trigger.PROCESS_EXITED}


class RemoteBackend(Backend):
    """Passes a kernel's plan to an inner agent, and follows its reports.

    Its record gets a `grant` before any `Run` is passed on, so one that has none never ran.
    """

    def __init__(self, status: KernelStatus, config: AgentConfig, logs: LogStore) -> None:
        super().__init__(status)
        self._id, self._config, self._logs = status.record.kernel_id, config, logs
        self._sent: tuple[KernelPlan, int] | None = None
        self._followed: tuple[int, Phase] | None = None

    @property
    @abstractmethod
    def inner(self) -> InnerConnection | None:
        """None while the kernel has no place."""

    @abstractmethod
    def _for_inner(self, plan: KernelPlan) -> KernelPlan:
        """The plan as the inner agent is to have it."""

    @abstractmethod
    def _for_clients(self, endpoint: Endpoint, generation: int) -> Endpoint:
        """Where clients reach what the inner agent serves there."""

    @abstractmethod
    def _is_place_gone(self) -> bool:
        """Whether the inner agent is known to have ended."""

    def _own_notices(self) -> Sequence[Notice]:
        return ()

    def adopt(self) -> None:
        status, record = self.status, self.status.record
        if self.inner:
            self.inner.listeners.add(status.changed.set)
        if record.grant:
            status.advance(Trigger.SANDBOX_READY, "its record")
            if record.exit or record.endpoint or record.kind == "batch":
                status.advance_to_process()

    async def poll(self) -> Exit | None:
        if not (inner := self._report):
            return None
        if inner.phase is Phase.GONE:
            return inner.exit or exits.STOPPED
        await self.status.save(
            generation=inner.generation,
            endpoint=inner.endpoint and self._for_clients(inner.endpoint, inner.generation),
            exit=inner.exit,
            notices=[*self._own_notices(), *inner.notices][-MOST_NOTICES:],
            imports=inner.imports,
            sleep=inner.sleep,
            wake=inner.wake,
        )
        if self._followed != (inner.generation, inner.phase):
            self._followed = inner.generation, inner.phase
            trigger = _TRIGGERS.get(inner.phase, Trigger.PROCESS_AWAITED)
            cause = inner.exit.cause if inner.exit else f"generation {inner.generation}"
            self.status.advance(trigger, cause)
        return None

    async def run(self, plan: KernelPlan | None) -> None:
        if plan:
            self._pass_on(plan)
        self.status.announce()

    def interrupt(self) -> None:
        if self.inner:
            self.inner.send(Interrupt(kernel_id=self._id))

    async def read_log(self, request: ReadLog) -> LogChunk | None:
        chunk = (
            await self.inner.ask(request) if self.inner and not self.status.record.gone else None
        )
        return chunk if isinstance(chunk, LogChunk) and (chunk.text or request.outputs) else None

    async def open_shell(self, request: OpenShell) -> ShellTicket:
        offer = await self.inner.ask(request) if self.inner else None
        if not isinstance(offer, ShellOffer):
            raise ConflictError(
                "The place where it runs does not answer, or is too old for shells."
            )
        if offer.ticket is None:
            raise ConflictError(f"{offer.refusal:.500}")
        endpoint = self._for_clients(offer.ticket.endpoint, self.status.record.generation)
        return ShellTicket(endpoint=endpoint, ticket=offer.ticket.ticket)

    @property
    def _report(self) -> KernelReport | None:
        return self.inner.reports.get(self._id) if self.inner else None

    def _pass_on(self, plan: KernelPlan) -> None:
        inner = self.inner
        assert inner
        host_is_known = not plan.inside or plan.inside in inner.reports
        if self._sent != (plan, inner.connections) and host_is_known:
            self._sent = plan, inner.connections
            inner.send(Run(plan=self._for_inner(plan)))

    async def _collect(self) -> None:
        """Have the inner agent end the process, and take its log and outputs before that goes."""
        inner, config, asked_on = self.inner, self._config, None
        if inner is None:
            return

        def is_over() -> bool:
            nonlocal asked_on
            if asked_on != inner.connections:
                asked_on = inner.connections
                inner.send(Stop(kernel_id=self._id))
            return self._is_place_gone() or bool(self._report and self._report.phase is Phase.GONE)

        grace = max(self.status.record.grace or 0, config.stop_grace)
        await inner.until(is_over, grace + _STOP_TIME)
        if not self._is_place_gone():
            journal = self._logs.journal_path(self._id)
            files = {journal.with_name(self._id): 2 * config.max_log_size, journal: MOST_ON_DISK}
            for path, most in files.items():
                if kept := await _fetch(inner, path.name, most):
                    with suppress(OSError):
                        await asyncio.to_thread(write_private, path, kept)
            inner.send(Forget(kernel_id=self._id))
        last = inner.reports.pop(self._id, None)
        own_end = last.exit if last and self.status.record.kind == "batch" else None
        if own_end and own_end.cause is Cause.EXITED:  # it ended before our word reached it
            await self.status.save(end=own_end)

    def _let_go(self) -> None:
        if self.inner:
            self.inner.listeners.discard(self.status.changed.set)
        self._sent = None


async def _fetch(inner: InnerConnection, name: str, most: int) -> bytes | None:
    for _ in range(_MOST_FETCHES):
        if (kept := await inner.kept_log(name, most)) is not None or not inner.is_open:
            return kept
    return None
