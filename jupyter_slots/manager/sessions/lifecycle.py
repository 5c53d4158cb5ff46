"""The life of a session, from the queue to its end. Every change of status is made here."""

from collections.abc import Callable, Sequence

from ...core.errors import ConflictError, UnavailableError
from ...core.fields import new_id
from ...core.messages import Interrupt, Notice, Phase, Run, Stop
from ...core.statuses import TRANSITIONS, Cause, Status
from ...scheduler import Cancel, Placement, Preempt, Scheduler, Start
from ...store.sessions import KernelRow, SessionRow
from ..agent_registry import AgentRegistry
from ..clock import Clock
from ..plans import free_port, held, job_of, plan_of
from ..prewarm import Prewarm
from .reasons import describe_start, describe_state
from .registry import SessionRegistry
from .tasks import Tasks

STARTED = (Phase.RUNNING, Phase.EXITED, Phase.STOPPING, Phase.GONE)
"""The phases of a kernel whose process has run."""

Listener = Callable[[SessionRow, Status | None], None]
"""Hears of a session's new status, with the one before. It must change no status itself."""


class SessionLifecycle:
    """Queues, starts and ends sessions, and keeps the scheduler and the agents in step."""

    def __init__(
        self,
        clock: Clock,
        scheduler: Scheduler,
        agents: AgentRegistry,
        sessions: SessionRegistry,
        tasks: Tasks,
        prewarm: Prewarm,
    ) -> None:
        self._clock = clock
        self._scheduler = scheduler
        self._agents = agents
        self._sessions = sessions
        self._tasks = tasks
        self._prewarm = prewarm
        self.listeners: list[Listener] = []

    def restore(self) -> None:
        """Rebuild the scheduler's state from the stored queue and allocations."""
        for session in list(self._sessions.live.values()):
            for kernel in session.kernels:
                if kernel.released_at is None:
                    self._agents.by_name[kernel.agent].kernels[kernel.id] = kernel
                elif kernel.agent not in self._agents.by_name:
                    self._agents.stand_in_for(kernel.agent)
            if session.status is Status.PENDING:
                self._queue(session)
            elif session.spec.into is not None:
                self._tasks.add(session)
            else:
                first = session.kernels[0]
                placements = tuple(Placement(k.agent, held(k).devices) for k in session.kernels)
                job = job_of(session, slots=held(first).slots)
                self._scheduler.restore(job, placements, session.renewed_at or first.allocated_at)
                self._scheduler.set_counted(session.id, session.status.holds_quota)

    def add(self, session: SessionRow) -> None:
        """Queue a session that has been admitted."""
        self._sessions.add(session)
        for listener in self.listeners:
            listener(session, None)
        self._queue(session)

    def reopen(self, job: SessionRow, draft: SessionRow) -> None:
        """Queue a job that has ended again, as it has just been admitted afresh."""
        job.spec, job.group, job.domain = draft.spec, draft.group, draft.domain
        job.notices, job.ended_at = draft.notices, None
        self._sessions.revive(job)
        self._wait_again(job, "Queued again by its owner.")
        self._queue(job)

    def conclude(self, array: SessionRow, cause: Cause, exit_code: int | None, reason: str) -> None:
        """End an array whose members have all ended."""
        array.cause, array.exit_code = cause, exit_code
        self._release(array)
        self._finish(
            array, Status.TERMINATED if cause is Cause.EXITED else Status.CANCELLED, reason
        )

    def schedule(self) -> None:
        """Run a pass of the scheduler, and carry out its decisions."""
        for task, host in self._tasks.ready():
            self._tasks.remove(task)
            self._start(task, [Placement(host.agent, {})], inside=host.id)
            self._tasks.note_start(task, host)
        for decision in self._scheduler.schedule(self._clock.now):
            session = self._sessions.live[decision.job_id]
            match decision:
                case Start():
                    self._start(session, decision.placements)
                case Preempt():
                    self._preempt(session)
                case Cancel():
                    self._withdraw(session, decision.cause, decision.reason)

    def _start(
        self, session: SessionRow, placements: Sequence[Placement], inside: str | None = None
    ) -> None:
        """Store the allocation. The agents hear of it once that is committed."""
        agents = self._agents.by_name
        for rank, placement in enumerate(placements):
            kernel = KernelRow(
                id=new_id(),
                attempt=session.attempt,
                rank=rank,
                agent=placement.agent,
                slots=(session.spec.workers_at(rank) or session.spec).slots,
                devices=dict(placement.devices),
                inside=inside,
                generation=0,
                revision=0,
                report=None,
                allocated_at=self._clock.now,
                released_at=None,
            )
            session.all_kernels.append(kernel)
            agents[kernel.agent].kernels[kernel.id] = kernel
        session.agent = placements[0].agent
        self._prewarm.note(session, session.agent)
        session.scaling_group = agents[session.agent].row.scaling_group
        if len(placements) > 1 or session.spec.server is not None:
            session.port = free_port(self._sessions.live.values(), published=len(placements) == 1)
        self._move(session, Status.PREPARING, describe_start(session))
        for kernel in session.kernels:
            self.send_plan(kernel)
        self._tell_of_old_agents(session)

    def _tell_of_old_agents(self, session: SessionRow) -> None:
        spec = session.spec
        for name in {kernel.agent for kernel in session.kernels}:
            is_old = not self._agents.by_name[name].row.offer.opens_shells
            if is_old and (spec.log_file or spec.signal or spec.grace):
                text = (
                    f"The agent on {name} is too old to write a log file, send a signal or give "
                    "time to save. An admin can upgrade it."
                )
                self._sessions.notify(session, Notice(id=f"old-agent-{name}", text=text))

    def restart(self, session: SessionRow, generation: int) -> None:
        if session.kind != "interactive":
            raise ConflictError(
                "Only an interactive session restarts. To run a job afresh, cancel and retry it."
            )
        if session.started_at is None or not session.status.holds_quota:
            raise ConflictError(f"It cannot restart while it is {session.status}. {session.reason}")
        if session.is_saving:
            raise ConflictError("It cannot restart while it is going to sleep. Try again after.")
        for kernel in session.kernels:
            if generation > kernel.generation and kernel.kind == "interactive":
                kernel.generation = generation
                self.send_plan(kernel)
        self.follow_kernels(session)
        self._sessions.touch(session)

    def interrupt(self, session: SessionRow) -> None:
        agents = self._agents
        # An interrupt is for a notebook's cell, and would end its workers.
        kernels = [k for k in session.kernels if k.released_at is None and k.kind == session.kind]
        for kernel in kernels:
            if agents.by_name[kernel.agent].link is None:
                raise UnavailableError(f"{kernel.agent} is not connected. Try again in a moment.")
        for kernel in kernels:
            agents.send(kernel.agent, Interrupt(kernel_id=kernel.id))

    def end(
        self,
        session: SessionRow,
        cause: Cause,
        reason: str,
        *,
        exit_code: int | None = None,
        requeue: bool = False,
        stopped_by: str | None = None,
    ) -> None:
        """End a session. The first cause stands, unless it was one to queue again for."""
        ending = session.status is Status.TERMINATING
        if cause is Cause.STOPPED and session.spec.requeues:
            session.spec = session.spec.model_copy(update={"requeues": 0})
        if session.status.finished or (ending and (requeue or not session.requeue)):
            return
        if stopped_by:
            session.spec = session.spec.model_copy(update={"stopped_by": stopped_by})
        if session.array:
            return self._close(session, cause, reason)
        if session.status is Status.PENDING:
            self._release(session)
            self._withdraw(session, cause, reason)
            return
        session.cause, session.exit_code, session.requeue = cause, exit_code, requeue
        self._move(session, Status.TERMINATING, reason)
        for kernel in session.kernels:
            if kernel.released_at is None:
                self.end_task_inside(kernel)
                self._agents.send(kernel.agent, Stop(kernel_id=kernel.id))
        self.follow_kernels(session)

    def _close(self, array: SessionRow, cause: Cause, reason: str) -> None:
        assert array.array
        if array.array.closed_by is None:
            array.array = array.array.model_copy(update={"closed_by": cause})
            self._move(array, Status.PENDING, reason)
        for listener in self.listeners:
            listener(array, Status.PENDING)

    def end_task_inside(self, kernel: KernelRow) -> None:
        """End the task, if any, that runs in a kernel which is going."""
        if task := self._tasks.forget_host(kernel):
            self.end(task, Cause.STOPPED, "The session that it ran in ended.")

    def _preempt(self, session: SessionRow) -> None:
        # A notebook's state is lost with its kernel, so its client asks again at the next cell.
        reason = "It gave way to work of higher priority."
        self.end(session, Cause.PREEMPTED, reason, requeue=session.kind == "batch")

    def _withdraw(self, session: SessionRow, cause: Cause, reason: str) -> None:
        """End a waiting session that the scheduler has already let go."""
        session.cause = cause
        self._finish(session, Status.CANCELLED, reason)

    def follow_kernels(self, session: SessionRow) -> None:
        """Give a placed session the status that its kernels and their agents imply."""
        if session.status is Status.PENDING or session.status.finished:
            return
        kernels = [kernel for kernel in session.kernels if kernel.released_at is None]
        if session.status is Status.TERMINATING:
            if not kernels:
                self._after_last_kernel(session)
            return
        agents = [self._agents.by_name[kernel.agent] for kernel in kernels]
        phases = [phase_of(kernel) for kernel in kernels]
        if any(agent.row.lost for agent in agents):
            status = Status.LOST
        elif all(phase in STARTED for phase in phases):
            status = Status.RUNNING
            session.started_at = session.started_at or self._clock.now
        elif session.started_at is not None:
            status = Status.RESTARTING
        else:
            status = Status.PULLING if Phase.PULLING in phases else Status.PREPARING
        self._move(session, status, describe_state(session, status, agents))

    def _after_last_kernel(self, session: SessionRow) -> None:
        asked = not session.requeue and _asks_to_wait_again(session)
        session.requeue |= asked
        if session.requeue and (what := session.spec.withdrawn):
            session.requeue = False
            session.reason += f" It does not wait again, as an admin {what}. Start it again."
        self._release(session)
        if not session.requeue:
            self._finish(session, Status.TERMINATED, session.reason)
            return
        spec = session.spec
        self._scheduler.regroup(session.id, tuple(spec.scaling_groups), agent=spec.agent)
        if asked:  # Else a chain of short jobs would be a way around a time limit.
            update = {"requeues": spec.requeues - 1, "queued_at": self._clock.now}
            session.spec = spec.model_copy(update=update)
            self._scheduler.send_to_back(session.id, self._clock.now)
        had_run = asked or session.cause is Cause.PREEMPTED
        self._wait_again(session, session.reason)
        if had_run:
            text = f"{session.reason} It waits again, and will run from its beginning."
            id = f"{'requeued' if asked else 'preempted'}-{session.attempt}"
            self._sessions.notify(session, Notice(id=id, text=text))

    def _wait_again(self, session: SessionRow, reason: str) -> None:
        session.attempt += 1
        session.requeue = False
        session.cause = session.exit_code = session.started_at = None
        session.agent = session.scaling_group = session.port = None
        self._move(session, Status.PENDING, reason)

    def _move(self, session: SessionRow, status: Status, reason: str) -> None:
        """The one place where a status changes."""
        # A reason may quote a kernel's output, and PostgreSQL stores no NUL.
        before, reason = session.status, reason.replace("\0", "")
        if status is before and reason == session.reason:
            return
        if status is not before and status not in TRANSITIONS[before]:
            raise RuntimeError(f"Session {session.id} cannot go from {before} to {status}.")
        session.status, session.reason = status, reason
        booked = Status.PENDING not in (before, status) and not status.finished
        if booked and session.spec.into is None and status.holds_quota != before.holds_quota:
            self._scheduler.set_counted(session.id, status.holds_quota)
        self._sessions.announce(session)
        for listener in self.listeners if status is not before else ():
            listener(session, before)

    def _finish(self, session: SessionRow, status: Status, reason: str) -> None:
        session.ended_at = self._clock.now
        self._sessions.retire(session)
        self._move(session, status, reason)

    def _queue(self, session: SessionRow) -> None:
        if session.array:  # Its members are queued.
            return
        if session.spec.into is not None:
            return self._tasks.add(session)
        needed = (id for id in session.spec.after if id not in session.spec.after_any)
        ended = (self._sessions.lookup(id) for id in needed if id not in self._sessions.live)
        if failed := next((other for other in ended if other and not other.succeeded), None):
            reason = f"It needed session {failed.id[:8]}, which did not succeed."
            self._withdraw(session, Cause.DEPENDENCY_FAILED, reason)
        else:
            waits_for = frozenset(id for id in session.spec.after if id in self._sessions.live)
            prefers = self._prewarm.warm_agent(session)
            self._scheduler.submit(job_of(session, waits_for, prefers=prefers))

    def _release(self, session: SessionRow) -> None:
        if session.spec.into is not None:
            self._tasks.remove(session)
        else:
            now = self._clock.now
            self._scheduler.release(
                session.id, now, succeeded=session.succeeded, requeue=session.requeue
            )
            for kernel in session.kernels:
                self._agents.retire(kernel.agent)

    def send_plan(self, kernel: KernelRow) -> None:
        """Tell its agent to run the kernel as it is now stored."""
        token = self._sessions.token_of(kernel.session)
        quota_left = self._prewarm.quota_left(kernel.session)
        plan = plan_of(kernel, self._agents, self._sessions.secrets_of, token, quota_left)
        self._agents.send(kernel.agent, Run(plan=plan))


def _asks_to_wait_again(job: SessionRow) -> bool:
    """A failure after its signal is how a job says that it has saved, and is not done."""
    spec = job.spec
    gave_way = job.cause is Cause.EXITED and job.exit_code != 0 and spec.signalled == job.attempt
    return spec.requeues > 0 and (gave_way or job.cause in (Cause.TIME_LIMIT, Cause.VANISHED))


def phase_of(kernel: KernelRow) -> Phase:
    """The phase of the kernel's latest generation, which its agent may not have begun yet."""
    report = kernel.report
    if report is None or (report.generation < kernel.generation and report.phase is not Phase.GONE):
        return Phase.PREPARING
    return report.phase
