"""Runs a kernel's state machine: reports events to `state.py`, and carries out its actions."""

import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from jupyter_slots.client import Client
from jupyter_slots.client.choices import SpecChoice
from jupyter_slots.core.errors import SlotsError
from jupyter_slots.core.messages import Exit, Phase
from jupyter_slots.core.slots import Slots
from jupyter_slots.core.views import Kernel, Session

from .cell_messages import STARTING, STILL_SAVED, STOPPED, WAKING, CellMessages, describe_end
from .jupyter_compat import ServerContext
from .request import LaunchRequest
from .session_watcher import (
    Adopted,
    Deferred,
    DiedAlone,
    Failed,
    FoundAsleep,
    SessionWatcher,
    Unreachable,
    Update,
    Waking,
    discard_snapshot,
)
from .standin.answers import KernelInfo
from .standin.loop import Loop, promise
from .standin.relay import NOT_RUN, StandIn
from .standin.sockets import ClientSockets
from .state import (
    DEAD,
    HOLDS_WORK,
    Facts,
    KernelEvent,
    State,
    event_in,
    find_transition,
    has_ended,
    may_wait_again,
)

MANAGER_PATIENCE = 30
"""Seconds for which a launch outside a server looks for a manager that has never answered."""

_TIME_TO_SHOW, _TIME_TO_READ = 0.3, 1.0  # seconds, for a server and for a script
_SILENCE = 30  # seconds for which a script's launch waits for a process to answer


@dataclass(frozen=True)
class KernelSummary:
    """What our Lab extension shows of a kernel, besides its session."""

    session_id: str | None = None
    """None while the kernel is dormant."""
    choice: SpecChoice = field(default_factory=SpecChoice)
    """What its session asked for, or what the next one will."""
    problem: str | None = None
    """Why its last session was refused or ended, until it asks for another."""
    death: str | None = None
    """Why it last lost its variables, until its owner has seen that or moved on."""
    last_exit: Exit | None = None
    """How its process ended in that death, if that is known."""
    last_slots: Slots = field(default_factory=Slots)
    """What it had then."""
    asleep: str | None = None
    """The session whose snapshot has its variables, until a new process has them."""


class Lifecycle:
    """Connects one kernel's state machine to Jupyter, the stand-in and the manager.

    It runs on the loop's thread. Others may read its attributes, and wait on its futures.
    """

    def __init__(
        self,
        loop: Loop,
        sockets: ClientSockets,
        client: Client,
        request: LaunchRequest,
        server: ServerContext | None,
        log: logging.Logger,
    ) -> None:
        self.state = State.OFF
        self.watcher: SessionWatcher | None = None
        self.started: Future[None] = promise()
        """Fails with the cause if this launch gets no kernel."""
        self.shutdown_seen: Future[None] = promise()
        self.exited: Future[int] = promise()
        """Comes when Jupyter may know that the kernel is dead."""
        self.next_answer: Future[None] = promise()
        """Comes when a process next answers, or the session is given up."""

        self._loop, self._sockets, self._client = loop, sockets, client
        self._request, self._server, self._log = request, server, log
        is_watched = server.is_watched if server else None
        self.standin = StandIn(loop, sockets, KernelInfo(request.spec), self, is_watched)
        self._messages = CellMessages(loop, self.standin, in_server=server is not None)

        self._events: deque[tuple[KernelEvent, str]] = deque()
        self._session: Session | None = None
        self._generation = self._exit_code = 0
        self._launched_at = 0.0
        self._summary = KernelSummary()
        self._last_session: Session | None = None
        self._last_end: Future[Any] | None = None
        self._waking: Waking | None = None
        self._moving = False

    @property
    def holds_work(self) -> bool:
        return self.state in HOLDS_WORK

    @property
    def awaits_process(self) -> bool:
        """Whether it has its slots and its container, and no process that answers."""
        return bool((session := self._session) and session.started_at) and not self.holds_work

    @property
    def summary(self) -> KernelSummary:
        summary = self._summary
        if watcher := self.watcher:
            choice = watcher.choice or summary.choice
            summary = replace(summary, session_id=watcher.session_id, choice=choice)
        asleep = waking.session_id if (waking := self._waking) else None
        return replace(summary, choice=self._picked or summary.choice, asleep=asleep)

    # Events from Jupyter and from our Lab extension.

    def launch(self, request: LaunchRequest, *, outgrown: bool) -> None:
        self._request, self._launched_at = request, time.monotonic()
        self.standin.recording.set_notebook(request.notebook_path)
        if self.state in DEAD:
            self.started, self.shutdown_seen, self.exited = promise(), promise(), promise()
            self._exit_code = 0
        if outgrown:
            self._handle(KernelEvent.OUTGROWN)
        self._handle(KernelEvent.LAUNCH)

    def choose(self, request: LaunchRequest, *, resized: bool = False) -> None:
        self._request = request
        self.forget_death()
        if self._waking and (self.state is State.DORMANT or not resized):
            self._waking = replace(self._waking, same_size=False)
        self._handle(KernelEvent.RESIZED if resized else KernelEvent.CHOSEN)

    def forget_death(self) -> None:
        self._summary = replace(self._summary, death=None, last_exit=None)

    def offer(self, request: LaunchRequest) -> str | None:
        """`choose`, unless the kernel runs. Then nothing changes, and this returns its session."""
        if self.watcher and (self.holds_work or self.awaits_process):
            return self.watcher.session_id
        self.choose(request)
        return None

    def interrupt(self, *, shutting_down: bool) -> tuple[str, frozenset[str]] | None:
        """Drop the cells that wait. Return the session to signal and the cells meant, if any."""
        self.before_stop_request()
        self._handle(KernelEvent.INTERRUPT)
        recalled = self.standin.recall_unsent()
        idle = self.standin.ready and not self.standin.busy
        session_id = self.watcher.session_id if self.watcher and self.holds_work else None
        if session_id and not (idle and (shutting_down or recalled)):
            return session_id, self.standin.cells
        return None

    def stop(self) -> None:
        self.before_stop_request()
        self._handle(KernelEvent.STOP)

    def close(self) -> Future[Any] | None:
        """Shut the kernel down. The result comes once the manager has been told."""
        self.stop()
        self._handle(KernelEvent.CLOSE)
        self.standin.recording.close()
        self._sockets.close()
        self._loop.stop()
        return self._last_end

    def notice_rename(self) -> None:
        notebook = self._request.notebook_path
        self.standin.recording.set_notebook(notebook)
        if self.watcher and self._session and notebook and self._session.notebook != notebook:
            self.watcher.change(name=self._request.name, notebook=notebook)

    # Events from the stand-in.

    def on_demand(self) -> None:
        self._handle(KernelEvent.NEEDED)

    def on_answer(self) -> None:
        self._handle(KernelEvent.ANSWERED)

    def before_stop_request(self) -> None:
        if self._server and self._server.is_stopping():
            # Its cells are left as they stand, for the next server to say what became of them.
            self.standin.recording.close()
            self._handle(KernelEvent.SERVER_STOPPING)

    def on_interrupt_request(self) -> None:
        self._handle(KernelEvent.INTERRUPT_REQUEST)

    def on_shutdown_request(self) -> None:
        _settle(self.shutdown_seen, None)
        self._handle(KernelEvent.SHUTDOWN_REQUEST)

    def on_unseen(self, unseen: bool) -> None:
        if self.watcher:
            self.watcher.change(unseen=unseen)

    def on_cell(self) -> None:
        # Not left to a page: a slow one hears of the fatal cell after it has heard of the death.
        self.forget_death()

    def on_missed_text(self, text: str) -> None:
        self._messages.tell_missed_text(text)

    # Events from the session watcher.

    def _on_update(self, watcher: SessionWatcher, update: Update) -> None:
        match update if watcher is self.watcher else None:
            case Session() as session:
                self._on_session(session)
            case Failed(error):
                self._handle(KernelEvent.FAILED, error)
            case Unreachable(error):
                self._handle(KernelEvent.UNREACHABLE, error)
            case Deferred():
                self._handle(KernelEvent.DEFERRED)
            case Adopted(session):
                self._session = session
                watcher.change(unseen=False)
                self.standin.recording.follow(session.id)
                if (kernel := self._kernel) and kernel.phase is Phase.RUNNING and kernel.endpoint:
                    self._handle(KernelEvent.ADOPTED)
                elif session.wakes and not session.started_at and self.state not in DEAD:
                    self._waking = Waking(session.wakes, same_size=True)
            case FoundAsleep(session):
                self.standin.recording.follow(session.id)
                self._session = session if self.state is State.WAITING else None
                self._handle(KernelEvent.FOUND_ASLEEP)
            case DiedAlone(session):
                self._messages.tell_earlier_death(session)

    def _on_session(self, session: Session) -> None:
        self._session = session
        self._messages.tell_notices(session, running=self.holds_work)
        attached_to = self.standin.address[0] if self.standin.address else None
        asleep = self._waking is not None
        if event := event_in(session, self.state, self._generation, attached_to, asleep=asleep):
            self._handle(event, describe_end(session, event))

    # The machine.

    def _handle(self, event: KernelEvent, text: str = "") -> None:
        """Take an event through the table. `text` is what its actions tell the kernel's owner.

        An event that an action causes waits until all of that row's actions are done.
        """
        self._events.append((event, text))
        if len(self._events) > 1:
            return
        try:
            while self._events:
                self._step(*self._events[0])
                self._events.popleft()
        finally:
            self._events.clear()

    def _step(self, event: KernelEvent, text: str) -> None:
        if (row := find_transition(self.state, event, self._facts())) is None:
            return
        before, self.state = self.state, row.target or self.state
        if self.state is not before:
            names = before.name, self.state.name, event.name
            self._log.debug("Kernel %s: %s -> %s on %s. %s", self._request.kernel_id, *names, text)
        for action in row.actions:
            getattr(self, f"_{action.name.lower()}")(text)

    def _facts(self) -> Facts:
        overdue = time.monotonic() > self._launched_at + MANAGER_PATIENCE
        asked_for = self.watcher and self.watcher.choice
        return Facts(
            in_server=self._server is not None,
            unwatched=self._server is not None and not self._server.is_watched(),
            holds_cells=self.standin.held.has_cells,
            at_work=self.standin.busy or self.standin.audience.unseen,
            has_container=bool(self._session and self._session.started_at),
            restarted=self._generation > 0,
            same_choice=asked_for is not None and asked_for == self._picked,
            asleep=self._waking is not None,
            out_of_patience=overdue and not (self._server or self._session or self._waking),
        )

    @property
    def _picked(self) -> SpecChoice | None:
        with contextlib.suppress(SlotsError):
            return self._request.choice() if self._request.picked else None
        return None

    @property
    def _sleeps_on(self) -> bool:
        """Whether a stop now is the server's own doing, which leaves a notebook its snapshot."""
        server = self._server
        unasked = server is not None and (server.is_stopping() or server.is_culling())
        return unasked and self._request.notebook_path is not None

    @property
    def _kernel(self) -> Kernel | None:
        return self._session.kernels[0] if self._session and self._session.kernels else None

    # Actions on the session. Each action is handed the text of its event.

    def _open_session(self, _: str, *, now: bool = False) -> None:
        """Ask for a session. In a server, one with a GPU waits until a cell needs it."""
        needed = now or self.standin.held.has_cells or self._waking is not None
        watcher = self.watcher = SessionWatcher(
            self._client,
            self._request,
            self._sockets.key or secrets.token_hex(32),
            lambda update: self._loop.submit(partial(self._on_update, watcher, update)),
            defer_gpu=self._server is not None and not needed,
            may_adopt=self._last_session is None,
            catch_up=self.standin.recording.catch_up,
            after=self._last_end,
            waking=self._waking,
        )
        self._summary = replace(self._summary, problem=None)
        self.forget_death()
        watcher.start()

    def _open_session_now(self, text: str) -> None:
        self._open_session(text, now=True)

    def _resume_session(self, _: str) -> None:
        assert self.watcher
        self.watcher.relaunch(self._request, None)

    def _restart_process(self, _: str) -> None:
        assert self.watcher
        self._generation += 1
        self.watcher.relaunch(self._request, self._generation)

    def _reread_session(self, _: str) -> None:
        if self._session:
            self._on_session(self._session)

    def _end_session(self, _: str) -> None:
        """Give the session up, and cancel it unless the manager is ending it for good."""
        session = self._session
        over = session is not None and has_ended(session) and not may_wait_again(session)
        keep = self._sleeps_on  # it may have gone to sleep while we could not hear
        self._let_go_of_session(lambda watcher: watcher.end(cancel=not over, keep_snapshot=keep))

    def _leave_session(self, _: str) -> None:
        """Let the session run on without us."""
        self._let_go_of_session(lambda watcher: watcher.leave())

    def _let_go_of_session(self, how: Callable[[SessionWatcher], Future[Any] | None]) -> None:
        if watcher := self.watcher:
            self._summary = replace(self._summary, choice=watcher.choice or self._summary.choice)
            self._last_session = self._session or self._last_session
            self.watcher, self._session, self._generation = None, None, 0
            self._messages.tell_notices(None)
            self._last_end = how(watcher)
            self._note_answer()

    def _note_choice(self, _: str, *, applied: bool = False) -> None:
        assert self.watcher
        with contextlib.suppress(SlotsError):
            self.watcher.note_choice(self._request.choice(), applied=applied)

    def _note_resize(self, text: str) -> None:
        self._note_choice(text, applied=True)

    # Actions on the snapshot.

    def _note_snapshot(self, _: str) -> None:
        assert self.watcher
        assert self._session
        assert self._session.snapshot
        self._moving = self._session.snapshot.moving and self.watcher.session_id is not None
        self._waking = Waking(self._session.id, self._moving or not self.watcher.refit_due)

    def _wake_if_due(self, _: str) -> None:
        if self._moving or self.standin.held.has_cells:
            self._handle(KernelEvent.NEEDED)

    def _release_snapshot(self, _: str) -> None:
        assert self.watcher
        self._waking = None
        if self._session and self._session.wakes:
            self.watcher.release_snapshot()

    def _drop_snapshot(self, _: str) -> None:
        assert self._waking
        if not self._sleeps_on:
            self._last_end = discard_snapshot(self._client, self._waking.session_id, self._last_end)
        self._waking = None

    # Actions on the process.

    def _note_generation(self, _: str) -> None:
        assert self._kernel
        self._generation = self._kernel.generation

    def _attach(self, _: str) -> None:
        assert self.watcher
        assert self._kernel
        assert self._kernel.endpoint
        self.standin.recording.process = self.watcher.session_id, self._generation
        self.standin.attach(self._kernel.endpoint, self.watcher.key)

    def _redirect(self, _: str) -> None:
        """Follow a process whose agent has come back at another address."""
        assert self._kernel
        assert self._kernel.endpoint
        self.standin.redirect(self._kernel.endpoint)

    def _relay(self, _: str) -> None:
        self.standin.relay()

    def _hold(self, _: str) -> None:
        self.standin.hold()

    def _take_back(self, _: str) -> None:
        assert self._session
        assert self._session.snapshot
        self.standin.take_back(self._session.snapshot.last_request)

    def _detach(self, _: str) -> None:
        self.standin.detach()

    def _send_interrupt(self, _: str) -> None:
        self.standin.interrupt_by_message()

    def _read_missed_output(self, _: str) -> None:
        """Fetch the last of what an adopted process put out with no server. CAUGHT_UP follows."""
        assert self._session
        caught_up = partial(self._handle, KernelEvent.CAUGHT_UP)
        self.standin.recording.finish_catching_up(self._session.id, caught_up)

    # Actions on the cells that have no answer yet.

    def _fail_interrupted(self, _: str) -> None:
        self.standin.fail_held("KeyboardInterrupt", NOT_RUN)

    def _fail_not_started(self, text: str) -> None:
        self.standin.fail_held(
            "KernelNotStarted", f"{text} {STILL_SAVED}" if self._waking else text
        )

    def _fail_stopped(self, _: str) -> None:
        self.standin.fail_all("KernelStopped", STOPPED)

    def _fail_died(self, text: str) -> None:
        shown = self.standin.fail_died(text)
        self._handle(KernelEvent.DEATH_SHOWN if shown else KernelEvent.DEATH_NOT_SHOWN, text)

    def _fail_closed(self, _: str) -> None:
        self.standin.fail_held("KernelStopped", NOT_RUN)

    # Actions that speak to the owner.

    def _show_nothing(self, _: str) -> None:
        self._messages.show_nothing()

    def _show_dormant(self, _: str) -> None:
        self._messages.show_dormant()

    def _show_starting(self, _: str) -> None:
        self._messages.show_starting(WAKING if self._waking else STARTING)

    def _show_wait(self, _: str) -> None:
        assert self._session
        self._messages.show_wait(self._session)

    def _show_saving(self, _: str) -> None:
        assert self._session
        assert self._session.snapshot
        self._messages.show_saving(self._session.snapshot)

    def _show_unreachable(self, error: str) -> None:
        self._messages.show_unreachable(error)

    def _show_earlier_cell(self, _: str) -> None:
        self._messages.show_earlier_cell(lambda: self.state is State.REJOINING)

    def _tell_outlived(self, _: str) -> None:
        self._messages.tell_outlived()

    def _tell_not_run(self, text: str) -> None:
        self._messages.tell_not_run(text)

    def _tell_death(self, text: str) -> None:
        self._messages.tell_death(text)

    # Actions that Jupyter and our Lab extension see.

    def _report_started(self, _: str) -> None:
        _settle(self.started, None)
        self._note_answer()

    def _report_started_later(self, _: str) -> None:
        """End a script's launch even if the process never answers. Its own timeout then applies."""
        self._loop.call_later(_SILENCE, partial(_settle, self.started, None))

    def _report_not_started(self, text: str) -> None:
        if not self.started.done():
            self.started.set_exception(SlotsError(text or STOPPED))

    def _report_exit(self, _: str) -> None:
        _settle(self.exited, self._exit_code)

    def _report_exit_later(self, _: str) -> None:
        """JupyterLab and nbclient both stop reading a cell's output when they hear of a death."""
        delay = _TIME_TO_SHOW if self._server else _TIME_TO_READ
        self._loop.call_later(delay, partial(_settle, self.exited, self._exit_code))

    def _record_problem(self, text: str) -> None:
        self._summary = replace(self._summary, problem=text)

    def _record_death(self, text: str) -> None:
        exit = self._kernel.exit if self._kernel else None
        slots = self._session.slots if self._session else Slots()
        self._summary = replace(self._summary, death=text, last_exit=exit, last_slots=slots)
        self._exit_code = 1 if exit is None or exit.code is None else exit.code

    def _forget_death(self, _: str) -> None:
        self.forget_death()

    def _note_answer(self) -> None:
        answer, self.next_answer = self.next_answer, promise()
        answer.set_result(None)


def _settle(future: Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)
