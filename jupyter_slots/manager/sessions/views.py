"""Sessions as the API shows them."""

import math
from datetime import UTC, datetime
from itertools import islice

from ...core.arrays import ArrayCounts
from ...core.messages import KernelReport, Phase, Progress
from ...core.slots import Slots
from ...core.statuses import Status
from ...core.views import Kernel, OtherSession, Session
from ...scheduler import Reader, Scheduler
from ...store.sessions import KernelRow, SessionRow
from ..agent_registry import AgentRegistry
from ..clock import Clock
from ..usage.unused import unused_of
from .arrays import Arrays
from .idleness import idleness
from .leases import Leases
from .lifecycle import phase_of
from .reclaim import Reclaimer
from .registry import SessionRegistry
from .sleeps import MAKING_ROOM, Sleeps
from .snapshots import Snapshots
from .tasks import Tasks

_MOST_SUSPECTS = 10  # Each costs a trial placement, whenever a waiting notebook is shown.


class SessionViews:
    """Builds the API's `Session` from a stored one and from what only memory holds."""

    def __init__(
        self,
        clock: Clock,
        scheduler: Scheduler,
        agents: AgentRegistry,
        sessions: SessionRegistry,
        tasks: Tasks,
        leases: Leases,
        reclaim: Reclaimer,
        sleeps: Sleeps,
        snapshots: Snapshots,
        arrays: Arrays,
    ) -> None:
        self._clock = clock
        self._scheduler = scheduler
        self._agents = agents
        self._sessions = sessions
        self._tasks = tasks
        self._leases = leases
        self._reclaim = reclaim
        self._sleeps = sleeps
        self._snapshots = snapshots
        self._arrays = arrays

    def show(self, session: SessionRow) -> Session:
        spec = session.spec
        reason, position, expected_start = session.reason, None, None
        short_reason = third_person_reason = None
        counts = self._arrays.counts(session)
        if session.status is Status.PENDING and session.array:
            reason = self._arrays.describe(session)
            for member in self._arrays.in_line(session)[:1]:
                reason += f" {self._scheduler.explain(member.id, self._clock.now).text}"
        elif session.status is Status.PENDING and spec.into is not None:
            reason, position = self._tasks.explain(session)
        elif session.status is Status.PENDING:
            wait = self._scheduler.explain(session.id, self._clock.now)
            reason, position, expected_start = wait.text, wait.position, wait.expected_start
            short_reason = wait.short_text
            told = self._scheduler.explain(session.id, self._clock.now, Reader.OVERSEER)
            third_person_reason = told.text
            if self._sleeps.makes_room_for(session):
                reason = f"{reason} {MAKING_ROOM}"
                short_reason = short_reason and f"{short_reason} {MAKING_ROOM}"
        kernels = [self._show_kernel(kernel) for kernel in session.kernels]
        return Session(
            id=session.id,
            version=session.version,
            name=session.name,
            notebook=session.notebook,
            kernelspec=spec.kernelspec,
            kind=session.kind,
            status=session.shown_status,
            reason=reason,
            short_reason=short_reason,
            third_person_reason=third_person_reason,
            held_up_by=self._held_up_by(session),
            cause=session.cause,
            exit_code=session.exit_code,
            stopped_by=spec.stopped_by,
            ended_for=spec.ended_for,
            position=position,
            expected_start=_date(expected_start),
            user=session.user,
            group=session.group,
            scaling_group=session.scaling_group,
            agent=session.agent,
            address=self._address(session),
            preset=spec.preset,
            environment=spec.environment,
            image=spec.image,
            slots=Slots() if counts else spec.total,
            gpu_models=spec.gpu_models,
            priority=spec.priority,
            preemptible=spec.preemptible,
            time_limit=spec.time_limit,
            created_at=datetime.fromtimestamp(session.created_at, UTC),
            started_at=_date((session.array or session).started_at),
            ended_at=_date(session.ended_at),
            kernels=kernels,
            notices=session.notices,
            ending=self._reclaim.warning(session),
            client=session.client,
            attended=self._leases.is_attended(session),
            detached=session.detached,
            unseen=session.unwatched or session.unseen,
            can_sleep=self._sleeps.obstacle(session) is None,
            snapshot=self._snapshots.show(session),
            wakes=spec.wakes,
            stage=session.stage,
            attempt=session.attempt,
            array=counts,
            array_id=session.array_id,
            array_index=session.array_index,
            output=spec.output,
            log_file=spec.log_file,
            unused=unused_of(kernels),
            idle_since=self._idle_since(session),
            is_job=session.is_job,
            can_retry=_can_retry(session, counts),
        )

    def _held_up_by(self, session: SessionRow) -> list[OtherSession]:
        if session.status is not Status.PENDING or session.kind != "interactive":
            return []
        if self._sleeps.makes_room_for(session):
            return []
        own = self._sessions.live_by_user[session.user]
        holding = (
            other
            for other in own.values()
            if other.status.holds_quota and other.spec.server is None and other.spec.into is None
        )
        suspects = sorted(islice(holding, _MOST_SUSPECTS), key=self._is_at_work)
        found = self._scheduler.in_the_way(session.id, [other.id for other in suspects])
        return [
            OtherSession(id=id, name=own[id].name, can_sleep=self._sleeps.can_sleep(own[id]))
            for id in found
        ]

    def _idle_since(self, session: SessionRow) -> datetime | None:
        if session.is_job or session.status is not Status.RUNNING:
            return None
        clock = self._clock
        idle = idleness(session, self._agents, self._tasks, clock.uptime)
        if idle is None or not math.isfinite(idle.since):
            return None
        return _date(round(clock.now - (clock.uptime - idle.since)))

    def _is_at_work(self, session: SessionRow) -> bool:
        return idleness(session, self._agents, self._tasks, self._clock.uptime) is None

    def _show_kernel(self, kernel: KernelRow) -> Kernel:
        report, phase = kernel.report, phase_of(kernel)
        current = report if report is not None and report.phase is phase else None
        agent = self._agents.by_name[kernel.agent] if kernel.released_at is None else None
        activity = agent.activity.get(kernel.id) if agent else None
        return Kernel(
            id=kernel.id,
            agent=kernel.agent,
            slots=kernel.slots,
            devices=kernel.devices,
            cores=report.cores if report else [],
            runtime=report.runtime if report else "",
            generation=kernel.generation,
            phase=Phase.EXITED if phase is Phase.STOPPING else phase,
            endpoint=current.endpoint if current else None,
            progress=_progress(current) if current else None,
            exit=current.exit if current else None,
            imports=report.imports if report else [],
            busy=activity.busy if activity else None,
            usage=agent.measurements.kernels.get(kernel.id) if agent else None,
            disk=agent.measurements.disk_users.get(kernel.session.user) if agent else None,
        )

    def _address(self, session: SessionRow) -> str | None:
        agent = self._agents.by_name.get(session.agent or "")
        if session.spec.server is None or agent is None:
            return None
        host = agent.row.offer.address
        return f"[{host}]:{session.port}" if ":" in host else f"{host}:{session.port}"


def _can_retry(session: SessionRow, counts: ArrayCounts | None) -> bool:
    if counts and session.array and not session.status.finished:
        return bool(counts.failed or counts.cancelled) and not session.array.closed_by
    if session.array_id:
        return session.status.finished and not session.succeeded
    return session.sealed_until is not None


def _progress(report: KernelReport) -> Progress | None:
    """Of the pull of its image, or of the loading of its snapshot."""
    wake = report.wake
    if wake and wake.outcome == "loading" and wake.total and report.phase is Phase.PREPARING:
        return Progress(done=wake.done, total=wake.total)
    return report.progress


def _date(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
