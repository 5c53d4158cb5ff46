"""One kernel's life on this machine: it is brought to what the manager last asked for."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..core.channels import Endpoint
from ..core.errors import ConflictError, SlotsError
from ..core.messages import Exit, KernelReport, Notice, Phase, Progress
from ..core.plan import KernelPlan
from ..core.slots import MEM
from ..core.statuses import Cause
from . import exits, placing
from .devices import Grant
from .logs import LiveLog
from .records import Record
from .runtimes.launch import launch_script
from .runtimes.supervisor import JobState, Supervisor
from .services import Services

_DRAIN_TIME = 2.0  # a daemon may hold the output open for ever
_KILL_TIME = 30
_REMOVAL_RETRY = 1.0
_MOST_NOTICES = 20

log = logging.getLogger(__name__)


class Kernel:
    """Its one task does every step, so that commands only note a wish and wake it.

    A task (`plan.inside`) is a kernel that borrows the supervisor of its `host`.
    """

    def __init__(self, services: Services, record: Record, host: "Kernel | None" = None) -> None:
        self.record = record
        self.settled = asyncio.Event()
        """Its report is no longer a guess from its record."""
        self._services, self._host = services, host
        self._plan: KernelPlan | None = None
        self._supervisor: Supervisor | None = None
        self._tasks: set[Kernel] = set()
        self._end = record.end
        self._stopped, self._changed = asyncio.Event(), asyncio.Event()
        self._phase = Phase.PREPARING
        self._endpoint: Endpoint | None = None
        self._progress: Progress | None = None
        self._reported: KernelReport | None = None
        self._sent: tuple[str, int] | None = None
        self._unexplained_kills = 0
        self._grant = Grant.from_label(record.kernel_id, record.grant) if record.grant else None
        self.log = LiveLog(
            services.folder(record.inside or record.kernel_id),
            record.kernel_id,
            services.config.max_log_size,
        )
        if host:
            host._tasks.add(self)
        self.life = asyncio.create_task(self._live(), name=f"kernel {record.kernel_id}")

    def report(self) -> KernelReport:
        record = self.record
        phase = Phase.GONE if record.gone else self._phase
        return KernelReport(
            kernel_id=record.kernel_id,
            generation=record.generation,
            phase=phase,
            runtime=self._supervisor.runtime.name if self._supervisor else "",
            cores=self._grant.cores if self._grant else [],
            endpoint=self._endpoint if phase is Phase.RUNNING else None,
            progress=self._progress if phase is Phase.PULLING else None,
            exit={Phase.GONE: record.end, Phase.EXITED: record.exit}.get(phase),
            notices=record.notices,
        )

    def run(self, plan: KernelPlan) -> None:
        if plan.generation >= (self._plan or self.record).generation:
            self._plan = plan
            self._changed.set()

    def stop(self, why: Exit) -> None:
        self._end = self._end or why
        self._stopped.set()
        self._changed.set()

    def interrupt(self) -> None:
        self._signal("INT")

    def tell(self, notice: Notice) -> None:
        notices = [*self.record.notices, notice][-_MOST_NOTICES:]
        self.record = self.record.model_copy(update={"notices": notices})
        self._announce()

    def check_memory(self) -> None:
        """Tell of a child that was killed, which must not be taken later for the kernel's death."""
        if not self._supervisor or self._host or self._phase is not Phase.RUNNING or self._end:
            return
        seen, self._unexplained_kills = self._unexplained_kills, self._oom_kills()
        if seen > self.record.oom_kills and self._state().code is None:
            self.record = self.record.model_copy(update={"oom_kills": seen})
            self.tell(exits.child_out_of_memory(self._memory_limit(), seen))

    def close(self) -> None:
        """Let go of the kernel, which runs on."""
        self.life.cancel()
        if self._supervisor and not self._host:
            self._supervisor.close()

    async def _live(self) -> None:
        if self.record.gone:
            return self.settled.set()
        try:
            await self._find_supervisor()
            end = await self._follow()
        except placing.Abandoned:
            end = self._end or exits.STOPPED
        except ConflictError as error:
            end = Exit(cause=Cause.NO_ROOM, message=str(error))
        except (SlotsError, OSError) as error:
            end = exits.start_failed(str(error))
        except Exception as error:
            log.exception("Kernel %s could not be run", self.record.kernel_id)
            end = exits.start_failed(
                f"The agent met a fault ({type(error).__name__}); see its log."
            )
        await self._remove(end)

    async def _find_supervisor(self) -> None:
        if self.record.inside:
            await self._join_host()
        elif sandbox := self.record.sandbox:
            runtime = self._services.runtimes.named(sandbox.runtime)
            folder = self._services.folder(sandbox.kernel_id)
            self._supervisor = Supervisor(runtime, sandbox, folder)
            self._phase = Phase.RUNNING if self._state().started else Phase.PREPARING
            await self._supervisor.connect()
        elif self._plan and not self._end:
            await self._place(self._plan)
        else:
            raise placing.Abandoned
        assert self._supervisor
        self._supervisor.listeners.add(self._changed.set)

    async def _place(self, plan: KernelPlan) -> None:
        if not plan.argv:
            raise SlotsError("There is no command to run.")
        self._announce()
        self._grant = grant = await asyncio.to_thread(self._services.machine.grant, plan)
        self._supervisor, notices = await placing.place(
            self._services, plan, grant, self._stopped, self._pulling
        )
        update = {"sandbox": self._supervisor.sandbox, "grant": grant.label, "notices": notices}
        self.record = self.record.model_copy(update=update)

    def _pulling(self, progress: Progress | None) -> None:
        self._phase, self._progress = Phase.PULLING, progress
        self._announce()

    async def _join_host(self) -> None:
        if host := self._host:
            await host.settled.wait()
        if not host or not host._supervisor or host.record.user != self.record.user:
            message = "The kernel that this task belongs in has ended."
            self._end = self._end or Exit(cause=Cause.VANISHED, message=message)
            raise placing.Abandoned
        self._supervisor = host._supervisor

    async def _follow(self) -> Exit:
        """Keep the right generation running until the kernel must go, and say why it must."""
        assert self._supervisor
        while True:
            self._changed.clear()
            plan, state = self._plan, self._state()
            if state.code is not None and not self.record.exit:
                await self._note_exit(state)
            if self.record.exit and self.record.kind == "batch":
                return self.record.end or self.record.exit
            if self._supervisor.end:
                return self._end or self._explain_loss(self._supervisor.end, state)
            if self._end:
                return self._end
            if plan and plan.generation > self.record.generation:
                await self._next_generation(plan)
                continue
            if not state.started:
                await self._launch()
            elif self.record.exit:
                self._phase = Phase.EXITED
            elif not await self._open():
                await self._changed.wait()
                continue
            if state.started:
                self._announce()
            if state.started or not plan:
                self.settled.set()
            await self._changed.wait()

    async def _launch(self) -> None:
        plan, supervisor = self._plan, self._supervisor
        assert supervisor
        if plan is None or self._sent == (attempt := (self.record.job, supervisor.connections)):
            return
        self._sent = attempt
        await self._save()
        if not self._host:
            supervisor.remember(plan.key)
        script = launch_script(plan, supervisor.sandbox, self.record.job)
        command = "task" if self._host else "run"
        supervisor.send(command, self.record.job, *self.log.settings(), script)

    async def _open(self) -> bool:
        """Let clients in. False until the supervisor has recalled the key."""
        supervisor, record = self._supervisor, self.record
        assert supervisor
        if record.kind == "interactive" and not self._endpoint:
            if supervisor.key is None:
                return False
            self._endpoint = await self._services.access.open(
                record.kernel_id,
                record.generation,
                supervisor.sandbox.endpoint,
                supervisor.key,
                personal=record.personal,
            )
        self._phase = Phase.RUNNING
        return True

    async def _next_generation(self, plan: KernelPlan) -> None:
        assert self._supervisor
        self._shut()
        if not await self._terminate(_KILL_TIME):
            message = "Its process could not be killed for a restart."
            return self.stop(Exit(cause=Cause.VANISHED, message=message))
        old, folder = self.record.job, self._supervisor.folder
        folder.remove_sockets()
        self._phase = Phase.PREPARING
        kills = max(self._oom_kills(), self._state().oom_kills, self.record.oom_kills)
        await self._save(
            generation=plan.generation, exit=None, log_start=self.log.end(), oom_kills=kills
        )
        folder.discard(*folder.names(f"{old}."))

    async def _note_exit(self, state: JobState) -> None:
        supervisor, record = self._supervisor, self.record
        assert supervisor
        assert state.code is not None
        listened = supervisor.folder.has_sockets()
        listened = listened or self._services.access.has_answered(record.kernel_id)
        self._shut()
        await self._until(lambda: supervisor.drained(record.job), _DRAIN_TIME)
        kills = max(state.oom_kills, self._oom_kills())
        if state.code and kills > record.oom_kills:
            exit = exits.out_of_memory(self._memory_limit(), state.code)
        elif state.failure:
            output = self.log.tail(record.log_start)
            exit = exits.start_failed(state.failure.strip(), output, state.code)
        elif record.kind == "interactive" and not listened:
            exit = exits.never_listened(state.code, self.log.tail(record.log_start))
        else:
            exit = exits.exited(state.code)
        await self._save(exit=exit)

    def _explain_loss(self, end: Exit, state: JobState) -> Exit:
        assert self._supervisor
        if end.cause is Cause.OUT_OF_MEMORY:
            return exits.out_of_memory(self._memory_limit(), end.code)
        if not state.started and (output := self._supervisor.output.strip()):
            reason = "The container ended at once. An image needs /bin/sh, dd, wc and rm."
            return exits.start_failed(reason, output.decode(errors="replace"), end.code)
        return end

    async def _terminate(self, patience: float) -> bool:
        """End this generation's process, and say whether it has ended."""
        supervisor = self._supervisor
        assert supervisor

        def ended() -> bool:
            state = self._state()
            return state.code is not None or not (state.started or self._sent)

        if not ended():
            self._signal("TERM")
        await self._until(ended, self._services.config.stop_grace)
        for _ in range(int(patience)):
            if ended() or supervisor.end:
                break
            self._signal("KILL")
            await self._until(ended, 1)
        return ended() or supervisor.end is not None

    async def _remove(self, end: Exit) -> None:
        self.stop(end)
        self._shut()
        while True:
            try:
                await self._take_down(end)
                break
            except (SlotsError, OSError) as error:  # the slots stay held until it is surely gone
                log.debug("Kernel %s cannot be removed yet: %s", self.record.kernel_id, error)
                self.settled.set()
                await asyncio.sleep(_REMOVAL_RETRY)
        self._plan = None
        self.settled.set()
        self._announce()

    async def _take_down(self, end: Exit) -> None:
        services, record, supervisor = self._services, self.record, self._supervisor
        with suppress(OSError):  # a full disk must not keep a kernel from being stopped
            await self._save(end=end)
        await self._end_tasks()
        if supervisor:
            # Removing the sandbox kills what is left, but a task has none of its own.
            if await self._terminate(_KILL_TIME if self._host else 0) and self._state().started:
                await self._until(lambda: supervisor.drained(record.job), _DRAIN_TIME)
            with suppress(OSError):
                await asyncio.to_thread(services.logs.keep, record.kernel_id, self.log)
            supervisor.listeners.discard(self._changed.set)
        if not record.inside:
            self._supervisor = None
            if supervisor:
                supervisor.close()
            await asyncio.to_thread(placing.clear, services, record.kernel_id, record.sandbox)
        with suppress(OSError):
            await self._save(gone=True)
        if self._host and supervisor:
            supervisor.folder.discard(*supervisor.folder.names(f"{record.kernel_id}."))
        if self._host:
            self._host._tasks.discard(self)

    async def _end_tasks(self) -> None:
        self.settled.set()  # they wait for it
        for task in self._tasks:
            task.stop(Exit(cause=Cause.VANISHED, message="The kernel that it ran in ended."))
        if self._tasks:
            await asyncio.wait([task.life for task in self._tasks])

    async def _until(self, condition: Callable[[], bool], patience: float) -> None:
        """Wait for something that only a living supervisor can bring about."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not condition() and self._supervisor and not self._supervisor.end:
                    self._changed.clear()
                    await self._changed.wait()
        self._changed.set()  # what woke us may have been meant for the caller

    async def _save(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        await asyncio.to_thread(self._services.records.save, self.record)

    def _announce(self) -> None:
        if (report := self.report()) != self._reported:
            self._reported = report
            self._services.report(report)

    def _shut(self) -> None:
        self._services.access.shut(self.record.kernel_id)
        self._endpoint = None

    def _signal(self, name: str) -> None:
        if self._supervisor:
            self._supervisor.send("signal", self.record.job, name)

    def _state(self) -> JobState:
        assert self._supervisor
        return self._supervisor.state(self.record.job)

    def _oom_kills(self) -> int:
        assert self._supervisor
        return self._supervisor.runtime.oom_kills(self._supervisor.sandbox)

    def _memory_limit(self) -> Decimal:
        grant = (self._host or self)._grant
        return grant.slots[MEM] if grant else Decimal(0)
