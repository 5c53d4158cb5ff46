"""Sessions, with their kernels, logs and history."""

import asyncio
from contextlib import suppress

from pydantic import Field

from ...core.errors import NotFoundError, UnavailableError
from ...core.fields import Input, new_id
from ...core.messages import ReadLog
from ...core.requests import MAX_WAIT, Restart, SessionRequest
from ...core.statuses import Cause
from ...core.views import Event, Log, Page, Session
from ...manager.admission import admit
from ...manager.callers import Caller
from ...manager.listing import Paging, SessionFilter, find_sessions
from ...manager.manager import Link, Manager
from ...manager.service import Service
from ...manager.views import show_session
from ..table import route


class Poll(Input):
    after: int | None = Field(None, ge=0, lt=2**63)
    """The last `version` seen."""
    wait: float = Field(0, ge=0, le=MAX_WAIT)
    """Seconds to wait for a later one."""


class LogQuery(Input):
    kernel: int = Field(0, ge=0, le=255)
    offset: int = Field(0, ge=0, lt=2**63)


@route("POST", "/sessions", status=201)
def create_session(manager: Manager, caller: Caller, body: SessionRequest) -> Session:
    """Queue a session. One that could never run is refused at once."""
    session = admit(manager, caller, body)
    manager.schedule()
    return show_session(manager, session)


@route("GET", "/sessions")
def list_sessions(manager: Manager, caller: Caller, query: SessionFilter) -> Page[Session]:
    """The sessions that the caller oversees, newest first."""
    found = find_sessions(manager, caller, query)
    page = found[: query.limit]
    return Page(
        items=[show_session(manager, session) for session in page],
        next=str(page[-1].number) if len(found) > len(page) else None,
    )


@route("GET", "/sessions/{id}")
async def get_session(service: Service, caller: Caller, id: str, query: Poll) -> Session:
    """One session, at once or when it changes. Its owner's waiting renews its lease."""

    def look(manager: Manager, wait: float) -> Session:
        session = manager.sessions.get(caller, id)
        if query.wait and session.user == caller.user and not session.status.finished:
            manager.leases.renew(session, wait)
        return show_session(manager, session)

    with service.watch([id]) as changed:
        seen = await service.run(lambda manager: look(manager, query.wait), writes=False)
        if seen.version != query.after or not query.wait or seen.status.finished:
            return seen
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), query.wait)
    return await service.run(lambda manager: look(manager, 0), writes=False)


@route("DELETE", "/sessions/{id}")
def cancel_session(manager: Manager, caller: Caller, id: str) -> Session:
    """End a session, whether it waits or runs."""
    session = manager.sessions.get(caller, id)
    if session.user == caller.user:
        reason = "It was stopped by its owner."
    else:
        reason = f"It was stopped by an admin, {caller.user}."
        manager.tenancy.audit(caller, "stop session", id, {"user": session.user})
    manager.sessions.end(session, Cause.STOPPED, reason)
    return show_session(manager, session)


@route("POST", "/sessions/{id}/restart")
def restart_session(manager: Manager, caller: Caller, id: str, body: Restart) -> Session:
    """Restart a kernel's process, keeping its container and its slots."""
    session = manager.sessions.get(caller, id)
    manager.sessions.restart(session, body.generation)
    if session.user != caller.user:
        manager.tenancy.audit(caller, "restart session", id, {"user": session.user})
    return show_session(manager, session)


@route("POST", "/sessions/{id}/interrupt")
def interrupt_session(manager: Manager, caller: Caller, id: str) -> Session:
    """Send SIGINT to a session's kernels."""
    session = manager.sessions.get(caller, id)
    manager.sessions.interrupt(session)
    if session.user != caller.user:
        manager.tenancy.audit(caller, "interrupt session", id, {"user": session.user})
    return show_session(manager, session)


@route("GET", "/sessions/{id}/history")
def session_history(manager: Manager, caller: Caller, id: str, query: Paging) -> Page[Event]:
    """Each change of a session with its reason, oldest first."""
    return manager.events.history(
        manager.sessions.get(caller, id).id, query.cursor or 0, query.limit
    )


@route("GET", "/sessions/{id}/log")
async def session_log(service: Service, caller: Caller, id: str, query: LogQuery) -> Log:
    """A kernel's output from a byte offset on. Its agent keeps it for a while after the end."""

    def locate(manager: Manager) -> tuple[Link, str] | None:
        session = manager.sessions.get(caller, id)
        if query.kernel >= session.spec.kernels:
            raise NotFoundError(f"Its kernels are numbered from 0 to {session.spec.kernels - 1}.")
        if not session.kernels:
            return None
        kernel = session.kernels[query.kernel]
        agent = manager.agents.by_name.get(kernel.agent)
        if agent is None:
            raise NotFoundError(f"The log was on {kernel.agent}, which has been removed.")
        if agent.link is None:
            raise UnavailableError(f"The log is on {kernel.agent}, which is not connected.")
        return agent.link, kernel.id

    found = await service.run(locate, writes=False)
    if found is None:
        return Log(text="", next_offset=0)
    link, kernel_id = found
    request = ReadLog(request_id=new_id(), kernel_id=kernel_id, offset=query.offset)
    chunk = await service.read_log(link, request)
    return Log(text=chunk.text, next_offset=chunk.next_offset)
