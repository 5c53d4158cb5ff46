"""The snapshots of sessions that sleep: waking them, and deleting them when they are done with."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import PurePosixPath

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session as Database

from ...core.errors import ConflictError, NotFoundError
from ...core.messages import DeleteSnapshot, KernelReport, Notice, Phase
from ...core.requests import SessionRequest
from ...core.sizes import format_duration
from ...core.sleep import SleepReport, Snapshot, SnapshotState, WakeReport, list_unsaved
from ...core.spec import Destination, Sleep
from ...core.statuses import Cause, Status
from ...store.sessions import KernelRow, SessionRow
from ..agent_registry import AgentRegistry
from ..callers import Caller
from ..clock import Clock
from ..tenancy import Tenancy
from .lifecycle import SessionLifecycle
from .registry import SessionRegistry

LONGEST_WARNING = 7 * 86400
"""Seconds before a snapshot expires. The warning takes at most half of its life."""

_SWEEP_EVERY, _DELETE_EVERY = 60, 5
_ON_DISK = (SnapshotState.ASLEEP, SnapshotState.KEPT)


class Snapshots:
    """Keeps account of snapshots. Their files are in their owners' homes, and never opened here.

    A session's `snapshot_until` is set for as long as it may have files, and is 0 once they only
    wait for an agent to delete them.
    """

    def __init__(
        self,
        db: Database,
        clock: Clock,
        tenancy: Tenancy,
        agents: AgentRegistry,
        sessions: SessionRegistry,
        lifecycle: SessionLifecycle,
    ) -> None:
        self._db = db
        self._clock = clock
        self._tenancy = tenancy
        self._agents = agents
        self._sessions = sessions
        self._lifecycle = lifecycle
        self._next_sweep = self._next_deletion = 0.0

    def keep(self, session: SessionRow, saved: SleepReport) -> None:
        """Note the snapshot that a session has just written. It replaces the one that it loaded."""
        assert session.sleep
        self.release(session)
        reason = f"It went to sleep {session.sleep.why}."
        session.sleep = session.sleep.becomes(SnapshotState.ASLEEP, reason, report=saved)
        session.snapshot_until = self._clock.now + session.spec.reclaim.keep_snapshots

    def discard(self, session: SessionRow, reason: str) -> None:
        if session.sleep and session.sleep.state in _ON_DISK:
            self._change(session, SnapshotState.DISCARDED, reason)
            self.delete_files(session)

    def show(self, session: SessionRow) -> Snapshot | None:
        if (sleep := session.sleep) is None:
            return None
        report, until = sleep.report, session.snapshot_until if sleep.state in _ON_DISK else None
        return Snapshot(
            state=SnapshotState.WAKING if self._waker(sleep) else sleep.state,
            reason=sleep.reason,
            size=report.total if report else 0,
            done=report.done if report else 0,
            unsaved=report.unsaved if report else [],
            more_unsaved=report.more_unsaved if report else 0,
            expires_at=datetime.fromtimestamp(until, UTC) if until else None,
            expires_soon=sleep.warned and until is not None,
            moving=sleep.move is not None and sleep.woken_by is None,
            woken_by=sleep.woken_by,
            last_request=report.last_request if report else None,
        )

    # Waking.

    def find(self, caller: Caller, request: SessionRequest) -> SessionRow | None:
        """The session that a request would wake, whether or not it still has its snapshot."""
        if request.wakes is None:
            return None
        slept = self._sessions.lookup(request.wakes)
        if slept is None or slept.user != caller.user or slept.sleep is None:
            raise NotFoundError(f"You have no sleeping session {request.wakes[:8]}.")
        if request.kind != "interactive" or request.all_kernels > 1:
            raise ConflictError("wakes: only a notebook's one kernel takes a snapshot.")
        if waker := self._waker(slept.sleep):
            raise ConflictError(
                f"Session {waker.id[:8]} is waking this notebook already. "
                "Use the server that asked for that, or cancel it."
            )
        return slept

    def with_size(self, request: SessionRequest, slept: SessionRow) -> SessionRequest:
        """The request, with the size that the kernel had or is moving to."""
        directory, size = self._tenancy.directory, _destination(slept)
        preset = (
            size.preset if any(p.name == size.preset for p in self._tenancy.presets()) else None
        )
        below = directory.preset(preset or directory.default_preset).slots
        update = {
            "preset": preset,
            "slots": {**dict.fromkeys(below, Decimal(0)), **size.slots},
            "gpu_models": size.gpu_models,
            "shared_memory": size.shared_memory,
        }
        return request.model_copy(update=update)

    def assign(self, slept: SessionRow, waker: SessionRow, *, own_size: bool) -> None:
        """Have a session that is about to be queued load this one's snapshot, if that is left."""
        sleep = slept.sleep
        assert sleep
        if sleep.state is not SnapshotState.ASLEEP:
            text = f"This is a new kernel, without the variables that were saved. {sleep.reason}"
            waker.notices = [*waker.notices, Notice(id="woken", text=text)]
            return
        update = {"wakes": slept.id, "wake_from": sleep.order.folder}
        agent = _destination(slept).agent
        agent = agent if agent in self._agents.by_name and not own_size else None
        waker.spec = waker.spec.model_copy(update={**update, "agent": agent})
        if sleep.report and sleep.report.last_request is None:  # no cell has shown these
            unshown = (notice for notice in slept.notices if notice.id.startswith("woken"))
            earlier = [Notice(id=f"woken-{n}", text=one.text) for n, one in enumerate(unshown)]
            waker.notices = [*waker.notices, *earlier]

    def note_waker(self, slept: SessionRow, waker: SessionRow) -> None:
        if slept.sleep and waker.spec.wakes:
            slept.sleep = slept.sleep.model_copy(update={"woken_by": waker.id})
            self._sessions.touch(slept)

    def take_report(self, kernel: KernelRow, report: KernelReport) -> None:
        """Tell the owner of a kernel that has just woken what it lacks."""
        session = kernel.session
        starting = session.started_at is None and session.status is not Status.TERMINATING
        if not (session.spec.wakes and starting and report.phase is Phase.RUNNING):
            return
        slept = self._sessions.lookup(session.spec.wakes)
        assert slept
        assert slept.sleep
        wake = report.wake or WakeReport(outcome="missing")  # an older agent has loaded nothing
        elsewhere = slept.agent != kernel.agent and slept.agent in self._agents.by_name
        if wake.outcome == "missing" and elsewhere and slept.sleep.state is SnapshotState.ASLEEP:
            text = f"{kernel.agent} cannot load its variables, so it wakes on {slept.agent}."
            session.spec = session.spec.model_copy(update={"agent": slept.agent})
            self._sessions.notify(session, Notice(id="wakes-elsewhere", text=text))
            self._lifecycle.end(session, Cause.NO_ROOM, text, requeue=True)
            return
        if _is_whole(wake):
            slept.sleep = slept.sleep.model_copy(update={"loaded_by": session.id})
            self._sessions.touch(slept)
        elif wake.outcome == "missing" and (earlier := slept.sleep.loaded_by):
            self._use_up(slept, earlier)  # its client's word of that never came
        if text := _describe_waking(slept.sleep, wake, kernel.agent):
            self._sessions.notify(session, Notice(id="woken", text=text))

    def release(self, waker: SessionRow) -> None:
        """Let go of the snapshot that a session has loaded. One that it loaded in part is kept."""
        slept = self._sessions.lookup(waker.spec.wakes) if waker.spec.wakes else None
        report = waker.kernels[0].report if waker.kernels and waker.started_at else None
        if not (slept and slept.sleep and slept.sleep.state is SnapshotState.ASLEEP and report):
            return
        if report.wake and _is_whole(report.wake):
            self._use_up(slept, waker.id)
        else:
            reason = f"It was woken only in part. {_how_to_restore(slept.sleep)}"
            self._change(slept, SnapshotState.KEPT, reason)

    def _use_up(self, slept: SessionRow, waker_id: str) -> None:
        if slept.sleep and slept.sleep.state is SnapshotState.ASLEEP:
            self._change(slept, SnapshotState.WOKEN, f"Session {waker_id[:8]} has woken it.")
            self.delete_files(slept)

    # Deleting.

    def sweep(self) -> None:
        """Warn of old snapshots, discard older ones, and delete what an absent agent has left."""
        clock = self._clock
        if clock.uptime >= self._next_deletion:
            self._next_deletion = math.inf
            for session in self._where(SessionRow.snapshot_until == 0):
                self.delete_files(session)
        if clock.uptime < self._next_sweep:
            return
        self._next_sweep = clock.uptime + _SWEEP_EVERY
        near = SessionRow.snapshot_until.between(1, clock.now + LONGEST_WARNING)
        for session in self._where(near):
            sleep, until, life = session.sleep, session.snapshot_until, _life(session)
            assert sleep
            assert until is not None
            lead = min(LONGEST_WARNING, life / 2)
            if not sleep.warned and until <= clock.now + lead:
                # From now, since a personal site's manager may not have run for weeks.
                session.snapshot_until = clock.now + lead
                session.sleep = sleep.model_copy(update={"warned": True})
                text = f"Its saved variables are deleted in {format_duration(lead)}."
                self._sessions.announce(session, f"{text} Run a cell in it to keep them.")
            elif until <= clock.now and not self._waker(sleep):
                self.discard(session, f"They were deleted after {format_duration(life)}.")

    def delete_files(self, session: SessionRow) -> None:
        """Ask the machine that wrote them, or any that may share them if that one cannot."""
        agents = self._agents.by_name
        chosen = agents.get(session.agent or "")
        if not (chosen and chosen.row.offer.deletes_snapshots):
            able = (one for one in agents.values() if one.row.offer.deletes_snapshots)
            chosen = next((one for one in able if one.link), None)
        session.snapshot_until = 0 if chosen and not chosen.link else None
        if chosen and not chosen.link:
            self._next_deletion = self._clock.uptime + _DELETE_EVERY
        elif chosen:
            owner = session.spec.identity.model_copy(update={"home": _home_on_machine(session)})
            self._agents.send(
                chosen.row.name, DeleteSnapshot(session_id=session.id, identity=owner)
            )

    def _where(self, condition: ColumnElement[bool]) -> Sequence[SessionRow]:
        return self._db.scalars(select(SessionRow).where(condition)).all()

    def _change(self, session: SessionRow, state: SnapshotState, reason: str) -> None:
        assert session.sleep
        session.sleep = session.sleep.becomes(state, reason)
        self._sessions.announce(session, reason)

    def _waker(self, sleep: Sleep) -> SessionRow | None:
        """The session that is waking it just now."""
        waker = self._sessions.live.get(sleep.woken_by or "")
        if waker is None or sleep.state is not SnapshotState.ASLEEP:
            return None
        return waker if waker.status is not Status.TERMINATING or waker.requeue else None


def _is_whole(wake: WakeReport) -> bool:
    return wake.outcome == "loaded" and not wake.failed


def _life(session: SessionRow) -> float:
    return session.spec.reclaim.keep_snapshots


def _destination(slept: SessionRow) -> Destination:
    """A move is tried once, so that a size that does not work leaves the old one to go back to."""
    sleep, spec = slept.sleep, slept.spec
    if sleep and sleep.move and sleep.woken_by is None:
        return sleep.move
    return Destination(
        slots=spec.slots,
        preset=spec.preset,
        gpu_models=spec.gpu_models,
        shared_memory=spec.shared_memory,
    )


def _home_on_machine(session: SessionRow) -> str:
    home = PurePosixPath(session.spec.identity.home)
    holders = (mount for mount in session.spec.mounts if home.is_relative_to(mount.target))
    mount = max(holders, key=lambda mount: len(mount.target), default=None)
    return str(mount.source / home.relative_to(mount.target) if mount else home)


def _how_to_restore(sleep: Sleep) -> str:
    return f'The snapshot is kept. To try the rest again: %run "{sleep.order.folder}/restore.py"'


def _describe_waking(sleep: Sleep, wake: WakeReport, agent: str) -> str:
    """Empty if the kernel has all that it had."""
    if wake.outcome == "missing":
        why = f"{agent} could not load them from {sleep.order.folder}."
        why = why if sleep.state is SnapshotState.ASLEEP else sleep.reason
        return f"This is a new kernel, without the variables that were saved. {why}"
    if wake.outcome != "loaded":
        return f"This kernel's variables could not be loaded. {wake.error} {_how_to_restore(sleep)}"
    parts = list(wake.notices)
    if (saved := sleep.report) and saved.unsaved:
        lost = list_unsaved(saved.unsaved, saved.more_unsaved)
        parts.append(f"This kernel has slept, and these could not be saved:\n{lost}")
    if wake.failed:
        lost = list_unsaved(wake.failed, wake.more_failed)
        parts.append(
            f"These were saved, but could not be loaded:\n{lost}\n{_how_to_restore(sleep)}"
        )
    return "\n".join(parts)
