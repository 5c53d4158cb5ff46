"""The backend for a kernel on the agent's own machine, in a container or as a plain process."""

import asyncio
import logging
import socket
from contextlib import suppress
from decimal import Decimal

from ...core.errors import ConflictError, SlotsError
from ...core.messages import Exit, LogChunk, Notice, OpenShell, Phase, Progress, ReadLog
from ...core.plan import KernelPlan
from ...core.shells import ShellTicket
from ...core.slots import MEM, ZERO
from ..channels.api_relay import ApiRelay
from ..channels.recorder import mark_absence
from ..devices import Grant
from ..runtimes.folder import API_SOCKET_NAME
from ..runtimes.kernel_process import KernelProcess, ProcessState
from ..runtimes.live_log import LiveLog
from ..runtimes.shell_process import hang_up_leftovers
from ..runtimes.supervisor import Supervisor
from ..runtimes.wrappers import guard_notice
from . import exits, imports, resizing, sandboxes
from .backend import Backend
from .services import Services
from .shells import Shells
from .sleeping import Sleeping
from .spares import Spares
from .states import Trigger
from .status import KernelStatus

_REMOVAL_RETRY = 1.0

log = logging.getLogger(__name__)


class SandboxBackend(Backend):
    """Runs one kernel under a supervisor, in a sandbox that one of the machine's runtimes made."""

    def __init__(
        self,
        status: KernelStatus,
        host: "SandboxBackend | None",
        services: Services,
        spares: Spares,
        api: ApiRelay,
    ) -> None:
        super().__init__(status)
        record = status.record
        self._host, self._services, self._spares = host, services, spares
        self._grant = Grant.from_label(record.kernel_id, record.grant) if record.grant else None
        self._process: KernelProcess | None = None
        self._finished: KernelProcess | None = None
        self._sleeping = Sleeping(status, services)
        self.shells = Shells(status, services.access)
        self._api = api
        self._api_server: asyncio.Server | None = None
        self.kill_at_once = False
        """When it is stopped, neither it nor its tasks get any grace."""
        self._unexplained_kills = 0
        self._prepared = asyncio.Event()
        if record.gone:
            self._prepared.set()
        self._describe()

    @property
    def is_starting(self) -> bool:
        """Whether somebody is waiting for it, so that spares should leave it the CPUs."""
        status = self.status
        if status.end or status.phase is not Phase.RUNNING:
            return not status.end and status.phase is Phase.PREPARING
        answered = self._services.access.has_answered(status.record.kernel_id)
        return status.record.kind == "interactive" and not answered

    async def prepare(self) -> Exit | None:
        status, record = self.status, self.status.record
        try:
            if status.adopted and not (record.exit or record.end):
                journal = self._services.logs.journal_path(record.kernel_id)
                await asyncio.to_thread(mark_absence, journal, record.generation)
            supervisor = await self._find_supervisor()
            supervisor.listeners.add(status.changed.set)
            if status.adopted and not self._host:
                hang_up_leftovers(supervisor)
            self._process = KernelProcess(
                supervisor, status.record.kernel_id, status.record.generation
            )
            self._describe()
            status.advance(Trigger.SANDBOX_READY, status.runtime)
            if self._process.state().started and not self._sleeping.is_waking:
                status.advance_to_process()
            if not self._host:
                await self._serve_api(supervisor)
            if not self._host and not supervisor.connections:
                await supervisor.connect()
        except sandboxes.Abandoned:
            return status.end or exits.HOST_ENDED
        finally:
            self._prepared.set()
        return None

    async def poll(self) -> Exit | None:
        assert self._process
        state = self._process.state()
        if state.code is not None and not self.status.record.exit:
            await self._note_exit(self._process, state)
        record = self.status.record
        if record.exit and record.kind == "batch":
            return record.end or record.exit
        return None if self.status.end else self.shells.end

    def lost(self) -> Exit | None:
        if self._process and self._process.supervisor.end:
            return exits.of_sandbox(self._process, self._memory_limit())
        return None

    async def resize(self, plan: KernelPlan) -> None:
        services, status = self._services, self.status
        await status.save(**await services.in_pool(resizing.resize, services, plan, status.record))
        assert self._process
        assert status.record.grant
        assert status.record.sandbox
        self._grant = Grant.from_label(plan.kernel_id, status.record.grant)
        self._process.supervisor.sandbox = status.record.sandbox
        self._describe()
        status.announce()
        await self._spares.give_way()

    async def run(self, plan: KernelPlan | None) -> Exit | None:
        status, process = self.status, self._process
        assert process
        resizing.follow(self._services, status.record)
        self._tell_of_guard(process.supervisor)
        if plan and plan.generation > status.record.generation:
            return await self._replace(process, plan.generation)
        if plan and process.needs_launch:
            await status.save(needed=True)
            process.launch(plan, self._log, self._services.config)
            self._spares.expect(plan)
        elif not process.state().started:
            status.settled.set()
        elif status.record.exit or await self._open_channels(process):
            status.advance_to_process()
            status.announce()
            status.settled.set()
            if not status.record.exit:
                self._sleeping.follow(process)
            if plan:
                self.shells.follow(plan)
            if plan and plan.signal and not status.record.signalled:
                await status.save(signalled=True)
                process.signal(plan.signal)
        return None

    def before_removal(self) -> None:
        if self._process and (self._host or self).kill_at_once:
            self._process.signal("KILL")
        self._sleeping.close()
        self._close_to_owner("The session that this shell was in has ended.")
        self._services.growth.forget(self.status.record.kernel_id)
        self._services.access.shut(self.status.record.kernel_id)

    async def remove(self) -> None:
        if process := self._process:
            await self._finish(process)
            self._finished = process
        if not self.status.record.inside:
            await self._clear()

    def after_removal(self) -> None:
        process, self._finished = self._finished, None
        if process and self._host:  # only now that the record says that it has run
            process.discard()
            self._log.discard()
        if process and self.status.plan:  # there may be room only now
            self._spares.expect(self.status.plan, has_ended=True)

    def interrupt(self) -> None:
        if self._process:
            self._process.signal("INT")

    async def read_log(self, request: ReadLog) -> LogChunk:
        if request.outputs:
            await self._services.access.flush_outputs(request.kernel_id, request.offset)
        return await asyncio.to_thread(self._services.logs.answer, request, self._log)

    async def open_shell(self, request: OpenShell) -> ShellTicket:
        if self._process is None:
            raise ConflictError("This kernel is not running.")
        return await self.shells.offer(self._process.supervisor, request.shell)

    def close(self) -> None:
        self._sleeping.close()
        self._close_to_owner("The agent of this machine is stopping. The session goes on.")
        if self._process and not self._host:
            self._process.supervisor.close()

    def check_memory(self) -> None:
        """Tell of a child that was killed, which must not be taken later for the kernel's death."""
        status, process = self.status, self._process
        if process and status.phase is Phase.RUNNING:
            # Only a kill that the process has outlived since the last check was not its own.
            seen, self._unexplained_kills = self._unexplained_kills, process.supervisor.oom_kills
            if seen > status.record.oom_kills and process.state().code is None:
                status.note(oom_kills=seen)
                status.tell(exits.child_out_of_memory(self._memory_limit(), seen))

    def check_imports(self) -> None:
        """Report what its imports cost, and tell of modules that are not preloaded."""
        status, process = self.status, self._process
        kernel_id = status.record.kernel_id
        if not (process and status.plan and self._services.access.has_answered(kernel_id)):
            return
        found = imports.read_imports(process, status.plan)
        notices = [told for told in status.record.notices if told.until != imports.NOTICE]
        notices += imports.preload_notices(status.plan, found, self._services.config)
        if found != status.record.imports or set(notices) != set(status.record.notices):
            status.note(imports=found, notices=notices)
            status.announce()

    @property
    def _log(self) -> LiveLog:
        folder = self._services.folder((self._host or self).status.record.sandbox_id)
        return LiveLog(folder, self.status.record.kernel_id, self._services.config.max_log_size)

    async def _serve_api(self, supervisor: Supervisor) -> None:
        listener = socket.socket(socket.AF_UNIX)
        try:
            with supervisor.folder.sharing(API_SOCKET_NAME) as path:
                listener.bind(str(path))
            self._api_server = await self._api.serve(listener)
        except OSError as error:  # It costs the kernel only the API.
            listener.close()
            log.warning("Kernel %s cannot submit jobs: %s", self.status.record.kernel_id, error)

    def _close_to_owner(self, why: str) -> None:
        self.shells.close(why)
        if self._api_server:
            self._api_server.close()

    def _describe(self) -> None:
        sandbox = (self._host or self).status.record.sandbox
        self.status.runtime = sandbox.runtime if sandbox else ""
        self.status.cores = self._grant.cores if self._grant else []

    def _memory_limit(self) -> Decimal:
        grant = (self._host or self)._grant
        return grant.slots[MEM] if grant else ZERO

    async def _find_supervisor(self) -> Supervisor:
        status, record = self.status, self.status.record
        if self._host:
            await self._host._prepared.wait()
            if self._host._process:
                supervisor = self._host._process.supervisor
                if status.plan:  # it is new, so earlier kills were not its own
                    status.note(oom_kills=supervisor.oom_kills)
                return supervisor
        elif record.sandbox:
            return sandboxes.adopt(self._services, record.sandbox)
        elif status.plan and not status.end:
            return await self._make_sandbox(status.plan)
        raise sandboxes.Abandoned

    async def _make_sandbox(self, plan: KernelPlan) -> Supervisor:
        services, status = self._services, self.status
        self._grant = await asyncio.to_thread(services.machine.grant, plan)
        self._describe()
        plan = status.plan or plan  # another may have come meanwhile
        over_limit: list[Notice] = []
        if any(mount.most_bytes is not None for mount in plan.mounts):
            plan, over_limit, sizes = await asyncio.to_thread(services.share_limits.apply, plan)
            status.note(share_sizes=sizes)
        spare = await self._spares.claim(plan, self._grant)
        if not spare:
            status.announce()
        supervisor, notices = spare or await sandboxes.place(
            services, plan, self._grant, status.stopped, self._pulling
        )
        notices = [*over_limit, *notices]
        status.note(sandbox=supervisor.sandbox, grant=self._grant.label, notices=notices)
        return supervisor

    def _pulling(self, progress: Progress | None) -> None:
        self.status.progress = progress
        self.status.advance(Trigger.PULL_BEGAN)
        self.status.announce()

    def _tell_of_guard(self, supervisor: Supervisor) -> None:
        if supervisor.sandbox.guarded and not self._host:
            notice = guard_notice(supervisor.folder)
            if notice and all(told.id != notice.id for told in self.status.record.notices):
                self.status.tell(notice)

    async def _open_channels(self, process: KernelProcess) -> bool:
        """Open the kernel's channels to clients. False until it has its key and its variables."""
        access, status, record = self._services.access, self.status, self.status.record
        key = status.plan.key if status.plan else process.supervisor.key
        if record.kind == "interactive" and not access.is_open(record.kernel_id):
            if key is None:
                return False
            if self._sleeping.is_waking:
                self._sleeping.wake(process, key)
                status.announce()
                status.settled.set()
                return False
            status.note(endpoint=await access.open(record, process.supervisor, key, self._log))
            status.advance_to_process()
            status.announce()  # before the disk is waited for
            await status.save()
        return True

    async def _replace(self, old: KernelProcess, generation: int) -> Exit | None:
        """End the old process, and make way for this generation's."""
        status = self.status
        self._sleeping.close()
        self._services.access.shut(status.record.kernel_id)
        if not (await old.terminate(self._services.config.stop_grace) or await old.kill()):
            return exits.UNKILLABLE
        await old.drain()
        old.supervisor.folder.remove_sockets()
        self._process = KernelProcess(old.supervisor, status.record.kernel_id, generation)
        status.advance(Trigger.PROCESS_AWAITED, f"generation {generation}")
        kills = max(old.supervisor.oom_kills, old.state().oom_kills, status.record.oom_kills)
        status.note(notices=[told for told in status.record.notices if told.until != "restart"])
        await status.save(
            generation=generation, exit=None, log_start=self._log.end(), oom_kills=kills
        )
        old.discard()
        status.changed.set()
        return None

    async def _note_exit(self, process: KernelProcess, state: ProcessState) -> None:
        record, access = self.status.record, self._services.access
        ready = record.kind == "batch" or access.has_answered(record.kernel_id)
        ready = ready or process.supervisor.folder.has_sockets()
        self._sleeping.close()
        access.shut(record.kernel_id)
        await process.drain()
        if state.code and max(state.oom_kills, process.supervisor.oom_kills) > record.oom_kills:
            exit = exits.out_of_memory(self._memory_limit(), state.code)
        else:
            exit = exits.of_process(state, self._log.tail(record.log_start), was_ready=ready)
        if self._log.has_gap:
            self.status.tell(exits.LOG_GAP)
        await self.status.save(exit=exit)

    async def _finish(self, process: KernelProcess) -> None:
        services, kernel_id = self._services, self.status.record.kernel_id
        # Removing a sandbox kills what is left in it, but a task's lives on.
        grace = max(self.status.record.grace or 0, services.config.stop_grace)
        if not await process.terminate(grace) and self._host:
            await process.kill()
        await process.drain()
        with suppress(OSError):
            await asyncio.to_thread(services.logs.keep, kernel_id, self._log)
        process.supervisor.listeners.discard(self.status.changed.set)
        if not self._host:
            process.supervisor.close()
        self._process = None

    async def _clear(self) -> None:
        """Remove the sandbox. The slots stay held until it is surely gone."""
        services, record = self._services, self.status.record
        while True:
            try:
                return await services.in_pool(
                    sandboxes.clear, services, record.kernel_id, record.sandbox
                )
            except (SlotsError, OSError) as error:
                log.debug("Kernel %s cannot be removed yet. %s", record.kernel_id, error)
            self.status.settled.set()
            await asyncio.sleep(_REMOVAL_RETRY)
