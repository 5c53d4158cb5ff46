"""Ending sessions that nobody asked to end: abandoned, idle, drained or out of time."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.messages import Notice, Phase
from ..core.processes import is_alive
from ..core.requests import MAX_WAIT, ClientProcess
from ..core.sizes import format_duration
from ..core.statuses import Cause, Status
from ..store.sessions import SessionRow

if TYPE_CHECKING:
    from .manager import Manager


@dataclass
class _Lease:
    """Times are in uptime, so a grace does not run while the manager is down."""

    watched_until: float
    dead_since: float | None = None


@dataclass(frozen=True)
class _Idleness:
    since: float
    as_of: float


class Leases:
    """Only a time limit ends a session whose kernel is busy, or is not known to be idle."""

    def __init__(self, manager: "Manager") -> None:
        self._manager = manager
        self._leases: dict[str, _Lease] = {}
        # Its date tells the next manager how long nobody was there to watch the clients.
        self._pulse = Path(manager.config.state_dir, "manager.pulse")
        last_seen = self._pulse.stat().st_mtime if self._pulse.exists() else manager.clock.now
        self._downtime = max(0.0, manager.clock.now - last_seen)
        self._loaded_at = manager.clock.now

    def renew(self, session: SessionRow, seconds: float) -> None:
        """Its client will be listening for this long."""
        lease = self._lease(session)
        if lease.dead_since is None:
            lease.watched_until = self._manager.clock.uptime + seconds
            if session.unwatched:
                session.unwatched = False

    def sweep(self) -> None:
        sessions = self._manager.sessions
        self._leases = {id: lease for id, lease in self._leases.items() if id in sessions.live}
        alive: dict[ClientProcess | None, bool | None] = {None: None}
        for session in list(sessions.live.values()):
            if session.status is Status.TERMINATING or session.status.finished:
                continue
            verdict = self._out_of_time(session)
            if verdict is None and session.kind == "interactive":
                client = session.client
                if client is not None and client not in alive:
                    alive[client] = is_alive(client)
                verdict = self._abandoned(session, alive[client]) or self._unused(session)
            if verdict is not None:
                sessions.end(session, *verdict)
        if sessions.live:
            try:
                self._pulse.touch()
            except OSError:
                return  # Without it, a result is at worst kept a day for nobody.

    def _lease(self, session: SessionRow) -> _Lease:
        if session.id not in self._leases:
            inherited = session.created_at < self._loaded_at
            watched_until = -self._downtime if inherited else self._manager.clock.uptime
            self._leases[session.id] = _Lease(watched_until)
        return self._leases[session.id]

    def _out_of_time(self, session: SessionRow) -> tuple[Cause, str] | None:
        limit, started_at = session.spec.time_limit, session.started_at
        if limit is None or started_at is None or self._manager.clock.now < started_at + limit:
            return None
        return Cause.TIME_LIMIT, f"It reached its time limit of {format_duration(limit)}."

    def _abandoned(self, session: SessionRow, alive: bool | None) -> tuple[Cause, str] | None:
        config, now = self._manager.config, self._manager.clock.uptime
        lease = self._lease(session)
        if alive:
            lease.watched_until = max(lease.watched_until, now)
            return None
        if alive is False and lease.dead_since is None:
            lease.dead_since = now
            if lease.watched_until >= 0:
                lease.watched_until = now
        # A silent client may be between two polls.
        gone_at = lease.watched_until + (0 if alive is False else MAX_WAIT)
        idle = self._idleness(session)
        if now < gone_at or idle is None or idle.as_of <= max(gone_at, lease.dead_since or 0):
            return None
        if idle.since > gone_at and not session.unwatched:
            session.unwatched = True
            kept = format_duration(config.keep_unwatched)
            text = f"A cell finished with nobody watching, so this kernel is kept for {kept}."
            self._manager.sessions.notify(session, Notice(id="unwatched", text=text))
        if session.unwatched and now - idle.since < config.keep_unwatched:
            return None
        if alive is False:
            return Cause.ABANDONED, "The program that started this kernel is gone."
        if now - max(lease.watched_until, 0) < config.lease_grace:
            return None
        grace = format_duration(config.lease_grace)
        return Cause.ABANDONED, f"The program that started this kernel was silent for {grace}."

    def _unused(self, session: SessionRow) -> tuple[Cause, str] | None:
        config, timeout = self._manager.config, session.spec.idle_timeout
        agent = self._manager.agents.by_name.get(session.agent or "")
        draining = agent is not None and agent.row.mode == "draining"
        if not (timeout or draining) or session.status is not Status.RUNNING or session.unwatched:
            return None
        if draining:
            text = (
                f"{session.agent} is being drained, so this kernel will end once it has been idle "
                f"for {format_duration(config.drain_idle)}. Save what you need."
            )
            self._manager.sessions.notify(session, Notice(id="draining", text=text))
        idle = self._idleness(session)
        if idle is None:
            return None
        idle_for = idle.as_of - idle.since
        if timeout and idle_for >= timeout:
            return Cause.IDLE, f"It ran no cell for {format_duration(timeout)}, the idle limit."
        if draining and idle_for >= config.drain_idle:
            return Cause.STOPPED, f"It was idle, and an admin is draining {session.agent}."
        return None

    def _idleness(self, session: SessionRow) -> _Idleness | None:
        """None while any of its kernels may be at work."""
        idle = _Idleness(since=float("-inf"), as_of=self._manager.clock.uptime)
        for kernel in session.kernels:
            if kernel.released_at is not None:
                continue
            agent = self._manager.agents.by_name[kernel.agent]
            if agent.link is None or self._manager.tasks.is_hosting(kernel):
                return None
            if kernel.report is None or kernel.report.phase is not Phase.RUNNING:
                continue
            activity = agent.activity.get(kernel.id)
            if activity is None or activity.busy:
                return None
            since = agent.measured_at - activity.idle_for
            idle = _Idleness(max(idle.since, since), min(idle.as_of, agent.measured_at))
        return idle
