"""Sessions, with their kernels, logs and history."""

import asyncio
from contextlib import suppress

from pydantic import AwareDatetime, Field

from ....core.errors import ConflictError, ForbiddenError, NotFoundError, UnavailableError
from ....core.fields import Input, new_id
from ....core.messages import LogChunk, ReadLog
from ....core.requests import (
    MAX_WAIT,
    Attach,
    ResizeRequest,
    Restart,
    RetryRequest,
    SessionChange,
    SessionRequest,
    SleepRequest,
)
from ....core.statuses import Cause, Status
from ....core.views import Attachment, Event, Log, Page, Session, SessionDetail
from ....manager.callers import Caller
from ....manager.manager import Manager
from ....manager.outbox import AgentLink
from ....manager.paging import Paging
from ....manager.service import Service
from ....manager.sessions.details import detail_of
from ....manager.sessions.listing import SessionFilter, page_of_sessions
from ....manager.sessions.reasons import death_of
from ....manager.tenancy.catalogue import preload_of
from ....manager.tenancy.resolution import check_length
from ..table import route


class PollQuery(Input):
    """How long to wait for a session to change."""

    after: int | None = Field(None, ge=0, lt=2**63)
    """The last `version` seen."""
    wait: float = Field(0, ge=0, le=MAX_WAIT)
    """Seconds to wait for a later one."""


class InterruptQuery(Input):
    """The query of an interrupt."""

    not_after: AwareDatetime | None = None
    """Refuse it after this time, when it might end a later cell than was meant."""


class CancelQuery(Input):
    """The query of a cancel."""

    keep_snapshot: bool = False
    """If it has gone to sleep, leave it so."""


class LogQuery(Input):
    """Which kernel's output to read, and from where."""

    kernel: int = Field(0, ge=0, le=255)
    offset: int = Field(0, ge=0, lt=2**63)
    attempt: int | None = Field(None, ge=0, lt=2**31)
    """An earlier one of a job that was queued again."""


@route("POST", "/sessions", status=201, kernels=True)
def create_session(manager: Manager, caller: Caller, body: SessionRequest) -> Session:
    """Queue a session. One that could never run is refused at once."""
    session = manager.admission.admit(caller, body)
    manager.schedule()
    return manager.session_views.show(session)


@route("GET", "/sessions", kernels=True)
def list_sessions(manager: Manager, caller: Caller, query: SessionFilter) -> Page[Session]:
    """The sessions that the caller oversees, newest first."""
    return page_of_sessions(manager.db, manager.sessions, caller, query, manager.session_views.show)


@route("GET", "/sessions/{id}", kernels=True)
async def get_session(service: Service, caller: Caller, id: str, query: PollQuery) -> Session:
    """One session, at once or when it changes. Its owner's waiting renews its lease."""

    def look(manager: Manager, wait: float) -> Session:
        session = manager.sessions.get(caller, id)
        is_client = session.user == caller.user and caller.session is None
        if query.wait and is_client and not session.status.finished:
            manager.leases.renew(session, wait, caller.access_key)
        return manager.session_views.show(session)

    with service.watch([id]) as changed:
        seen = await service.run(lambda manager: look(manager, query.wait), writes=False)
        if seen.version != query.after or not query.wait or seen.status.finished:
            return seen
        with suppress(TimeoutError):
            await asyncio.wait_for(changed.wait(), query.wait)
    return await service.run(lambda manager: look(manager, 0), writes=False)


@route("GET", "/sessions/{id}/detail", kernels=True)
def session_detail(manager: Manager, caller: Caller, id: str) -> SessionDetail:
    """One session with its command and parameters, and the machines and peak use of its kernels."""
    session = manager.sessions.get(caller, id)
    manager.usage.save(session.kernels)
    return detail_of(session, manager.session_views.show(session))


@route("DELETE", "/sessions/{id}", kernels=True)
def cancel_session(manager: Manager, caller: Caller, id: str, query: CancelQuery) -> Session:
    """End a session, whether it waits or runs. Of one that sleeps, discard the snapshot.

    An array ends with all of its members.
    """
    session = manager.sessions.get(caller, id)
    if caller.session and not session.is_job:
        raise ForbiddenError("A kernel can cancel only its owner's jobs.")
    if session.user == caller.user:
        reason = "It was stopped by its owner."
    else:
        reason = f"It was stopped by an admin, {caller.user}."
        manager.audit.record(caller, "stop session", id, {"user": session.user})
    if death := death_of(session):
        manager.lifecycle.end(session, death.cause, death.message, exit_code=death.code)
    else:
        manager.lifecycle.end(session, Cause.STOPPED, reason, stopped_by=caller.user)
    manager.arrays.settle()
    if not query.keep_snapshot:
        by = "their owner" if session.user == caller.user else f"an admin, {caller.user}"
        manager.snapshots.discard(session, f"They were discarded by {by}.")
    return manager.session_views.show(session)


@route("POST", "/sessions/{id}/retry", kernels=True)
def retry_session(manager: Manager, caller: Caller, id: str, body: RetryRequest) -> Session:
    """Run again a job that did not succeed, or such members of an array, or one such member."""
    session = manager.retries.retry(caller, manager.sessions.get_own(caller, id), body.attempt)
    manager.schedule()
    return manager.session_views.show(session)


@route("POST", "/sessions/{id}/restart")
def restart_session(manager: Manager, caller: Caller, id: str, body: Restart) -> Session:
    """Restart a kernel's process, keeping its container and its slots."""
    session = manager.sessions.get(caller, id)
    manager.lifecycle.restart(session, body.generation)
    if session.user != caller.user:
        manager.audit.record(caller, "restart session", id, {"user": session.user})
    return manager.session_views.show(session)


@route("POST", "/sessions/{id}/resize")
async def resize_session(service: Service, caller: Caller, id: str, body: ResizeRequest) -> Session:
    """Change a running kernel's size. The answer comes once its agent has applied or refused it."""

    def begin(manager: Manager) -> int | None:
        session = manager.sessions.get(caller, id)
        revision = manager.resizes.ask(session, body)
        if session.user != caller.user:
            manager.audit.record(caller, "resize session", id, body.model_dump(mode="json"))
        return revision

    def outcome(manager: Manager) -> Session | None:
        session = manager.sessions.get(caller, id)
        done = revision is None or manager.resizes.has_applied(session, revision)
        return manager.session_views.show(session) if done else None

    with service.watch([id]) as changed, suppress(TimeoutError):
        revision = await service.run(begin)
        async with asyncio.timeout(MAX_WAIT):
            while (resized := await service.run(outcome, writes=False)) is None:
                await changed.wait()
                changed.clear()
            return resized
    raise UnavailableError("Its machine has not answered yet. It is resized when that does.")


@route("POST", "/sessions/{id}/sleep")
def sleep_session(manager: Manager, caller: Caller, id: str, body: SleepRequest) -> Session:
    """Have an idle kernel save its variables and end. Its `snapshot` tells how that goes."""
    session = manager.sessions.get(caller, id)
    manager.sleeps.ask(session, body, caller.user)
    if session.user != caller.user:
        manager.audit.record(caller, "sleep session", id, body.model_dump(mode="json"))
    return manager.session_views.show(session)


@route("POST", "/sessions/{id}/keep")
def keep_session(manager: Manager, caller: Caller, id: str) -> Session:
    """Start a session's idle time again, and its time limit if that is about to end it."""
    session = manager.sessions.get(caller, id)
    manager.reclaim.keep(session)
    return manager.session_views.show(session)


@route("PATCH", "/sessions/{id}")
def change_session(manager: Manager, caller: Caller, id: str, body: SessionChange) -> Session:
    """For a session's client: rename it, change its variables, note unseen output, or leave it."""
    session = manager.sessions.get_own(caller, id)
    if body.variables is not None and not session.status.finished:
        check_length(caller, session.spec.argv, body.variables)
        manager.sessions.change_variables(session, body.variables)
    if body.preload is not None:
        asked = None if body.preload == "default" else body.preload
        preload = preload_of(manager.tenancy.directory, session.spec.environment, asked)
        session.spec = session.spec.model_copy(update={"preload": preload})
    apart = {"variables", "preload", "woken"}
    for name, value in body.model_dump(exclude_none=True, exclude=apart).items():
        setattr(session, name, value)
    if body.woken:
        manager.snapshots.release(session)
    if body.unseen is False:
        session.unwatched = False
    manager.sessions.touch(session)
    return manager.session_views.show(session)


@route("POST", "/sessions/{id}/attach", secret=True)
def attach_session(manager: Manager, caller: Caller, id: str, body: Attach) -> Attachment:
    """Take over the lease of one's own interactive session, and get its key."""
    session = manager.sessions.get_own(caller, id)
    if (
        session.kind != "interactive"
        or session.status is Status.TERMINATING
        or session.status.finished
    ):
        raise ConflictError("Only an interactive session that is not ending can be attached to.")
    _, key = manager.sessions.secrets_of(session)
    manager.leases.hand_over(session, body)
    return Attachment(session=manager.session_views.show(session), key=key)


@route("POST", "/sessions/{id}/interrupt")
def interrupt_session(manager: Manager, caller: Caller, id: str, query: InterruptQuery) -> Session:
    """Send SIGINT to a session's kernels."""
    session = manager.sessions.get(caller, id)
    if query.not_after and manager.clock.now > query.not_after.timestamp():
        raise ConflictError("This interrupt came too late, and was not sent.")
    manager.lifecycle.interrupt(session)
    if session.user != caller.user:
        manager.audit.record(caller, "interrupt session", id, {"user": session.user})
    return manager.session_views.show(session)


@route("GET", "/sessions/{id}/history", kernels=True)
def session_history(manager: Manager, caller: Caller, id: str, query: Paging) -> Page[Event]:
    """Each change of a session with its reason, oldest first."""
    return manager.events.history(
        manager.sessions.get(caller, id).id, query.cursor or 0, query.limit
    )


@route("GET", "/sessions/{id}/log", kernels=True)
async def session_log(service: Service, caller: Caller, id: str, query: LogQuery) -> Log:
    """A kernel's output from a byte offset on. Its agent keeps it for a while after the end."""
    return await _read_log(service, caller, id, query)


@route("GET", "/sessions/{id}/outputs")
async def session_outputs(service: Service, caller: Caller, id: str, query: LogQuery) -> Log:
    """For its owner: the journal of the outputs that nobody watched, from a byte offset on."""
    return await _read_log(service, caller, id, query, outputs=True)


async def _read_log(
    service: Service,
    caller: Caller,
    id: str,
    query: LogQuery,
    *,
    outputs: bool = False,
) -> Log:
    def locate(manager: Manager) -> tuple[AgentLink, str] | None:
        session = (manager.sessions.get_own if outputs else manager.sessions.get)(caller, id)
        if query.kernel >= session.spec.kernels:
            raise NotFoundError(f"Its kernels are numbered from 0 to {session.spec.kernels - 1}.")
        attempt = session.attempt if query.attempt is None else query.attempt
        if attempt > session.attempt:
            raise NotFoundError(f"Its attempts are numbered from 0 to {session.attempt}.")
        if not (kernels := [each for each in session.all_kernels if each.attempt == attempt]):
            return None
        kernel = kernels[query.kernel]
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
    request = ReadLog(
        request_id=new_id(), kernel_id=kernel_id, offset=query.offset, outputs=outputs
    )
    chunk = await service.ask(link, request, LogChunk)
    if outputs and not chunk.outputs:
        raise NotFoundError("This kernel's agent keeps no outputs. An admin can upgrade it.")
    return Log(text=chunk.text, next_offset=chunk.next_offset)
