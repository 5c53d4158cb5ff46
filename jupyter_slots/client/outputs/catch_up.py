"""Completes a notebook's record from the journal that a kernel's agent kept."""

import threading
import time

from ...core.errors import ForbiddenError, NotFoundError, SlotsError
from ...core.outputs import marks
from ...core.outputs.collector import is_update
from ...core.outputs.execution import Execution, RunState
from ...core.outputs.journal import JournalReader
from ...core.outputs.record import MOST_EXECUTIONS, OutputRecord
from ...core.views import Session
from ..api import Client
from .copier import OutputCopier

_MOST_READS = 64  # in one round, so that a flood's start is shown while the rest is read
_SHORT = 64 * 1024
_PATIENCE = 10  # seconds; the agent of a manager that has just started is soon there
_CLOCK_SLACK = 60
_COPIED = ("state", "updated", "ended", "missed", "missed_text")


class CatchUp:
    """Mirrors one session's journal, and copies from it to the executions that are `behind`."""

    def __init__(self, record: OutputRecord, client: Client, session_id: str) -> None:
        self._record, self._client, self._session_id = record, client, session_id
        self._mirror = OutputRecord()
        self._reader = JournalReader(self._mirror)
        self._offset = self._applied = 0
        self._copiers: dict[str, OutputCopier] = {}
        self._failing_since: float | None = None
        self._turn = threading.Lock()

    @property
    def behind(self) -> list[Execution]:
        with self._record.lock:
            everything = self._record.executions.values()
            return [one for one in everything if one.behind and one.session == self._session_id]

    def read(self) -> bool:
        """Fetch and apply what is new. It blocks. False if the agent is out of reach for now."""
        with self._turn:
            # These are noted first, so that the journal which is then read is known to be whole.
            passed = {one.id for one in self.behind if one.passed}
            session = None
            try:
                session = self._client.session(self._session_id)
                whole = self._fetch()
            except (NotFoundError, ForbiddenError):  # its agent was removed, or keeps no journal
                whole = True
            except SlotsError:
                self._failing_since = self._failing_since or time.monotonic()
                if session and time.monotonic() > self._failing_since + _PATIENCE:
                    self._end_for_now(session)
                return False
            self._failing_since = None
            with self._record.lock:
                for theirs in self._mirror.executions.values():
                    self._apply(theirs)
                self._update_displays()
                self._applied = self._mirror.version
                if whole:
                    self._end_those_over(session, passed)
            return True

    def _fetch(self) -> bool:
        """True if it reached the end. An agent writes its last when a reader is there."""
        at_end = False
        for _ in range(_MOST_READS):
            chunk = self._client.outputs(self._session_id, offset=self._offset)
            self._reader.feed(chunk.text)
            self._offset = chunk.next_offset
            if not chunk.text or (at_end and len(chunk.text) < _SHORT):
                return True
            at_end = len(chunk.text) < _SHORT
        return False

    def _apply(self, theirs: Execution) -> None:
        ours = self._record.executions.get(theirs.id)
        is_new = theirs.version > self._applied
        if ours is None:  # it was sent by another server, or just before this one's last was killed
            if is_new and theirs.missed and theirs.code and not self._was_forgotten(theirs):
                ours = Execution(theirs.id, theirs.code, page=theirs.page, sent_at=theirs.sent_at)
                self._record.add(ours)
                self._copy(theirs, ours)
        elif ours.released or theirs.released:
            pass
        elif ours.session is None or (ours.behind and not ours.mirrored):
            self._copy(theirs, ours)
        elif not is_new:
            pass
        elif not ours.behind:
            updated = ours.display_ids and theirs.missed and theirs.updated > ours.updated
            if updated and not (theirs.has_gap or theirs.is_open):  # by a later cell
                self._copy(theirs, ours)
        elif not theirs.has_gap or theirs.updated > ours.updated:
            self._copy(theirs, ours)
        elif not theirs.is_open:  # the agent heard less of it than we did
            self._give_up(ours)

    def _update_displays(self) -> None:
        """Apply later cells' updates to displays whose cells the agent does not have whole."""
        theirs = self._mirror.executions.values()
        updates = [one for one in theirs if is_update(one) and one.version > self._applied]
        if not updates:
            return
        everything = self._record.executions.values()
        showing = [one for one in everything if one.display_ids and one.session == self._session_id]
        for ours in showing:
            heard_until = ours.updated
            for update in updates:
                shown = update.display_ids & ours.display_ids
                if shown and update.generation == ours.generation and update.updated > heard_until:
                    piece = update.pieces[0]
                    ours.update_display(shown.pop(), piece.output, piece.size)
                    ours.updated = max(ours.updated, update.updated)
                    ours.missed |= update.missed
                    self._record.changed(ours)

    def _was_forgotten(self, theirs: Execution) -> bool:
        """Whether it may be one that our record has had, and has dropped to keep its bound."""
        ours = self._record.executions.values()
        full = len(ours) >= MOST_EXECUTIONS
        return full and theirs.sent_at < max(one.sent_at for one in ours) - _CLOCK_SLACK

    def _copy(self, theirs: Execution, ours: Execution) -> None:
        self._copiers.setdefault(ours.id, OutputCopier()).copy(theirs.pieces, ours)
        vars(ours).update({name: getattr(theirs, name) for name in _COPIED})
        ours.count, ours.started = theirs.count or ours.count, theirs.started or ours.started
        ours.session, ours.generation = self._session_id, theirs.generation
        ours.behind, ours.mirrored = theirs.is_open, True
        if not theirs.is_open:
            ours.prompt = None
        elif theirs.prompt and marks.prompt_id(theirs.prompt) not in ours.answered:
            ours.prompt = theirs.prompt
        self._record.changed(ours)

    def _end_those_over(self, session: Session | None, passed: set[str]) -> None:
        """Close the executions of which no more will ever be heard."""
        for execution in self.behind:
            if session and (death := _describe_end(session, execution.generation)):
                if execution.state is RunState.RUNNING:
                    if execution.id not in self._mirror.executions:
                        execution.mark_gap()
                    _fail(execution, death)
                elif any(one.is_open for one in self._mirror.executions.values()):
                    execution.finish(RunState.NOT_RUN)  # it was queued behind the one that died
                self._give_up(execution)
            elif session is None or execution.id in passed or _has_slept(session):
                self._give_up(execution)

    def _end_for_now(self, session: Session) -> None:
        """Say how a session ended whose agent is away. They stay behind, in case it comes back."""
        with self._record.lock:
            for execution in self.behind if session.status.finished else []:
                if execution.is_open:
                    execution.mark_gap(marks.LOST if execution.started else marks.UNKNOWN)
                    if execution.started and not _has_slept(session):
                        _fail(execution, session.reason)
                    execution.finish(RunState.DONE)
                    self._record.changed(execution)

    def _give_up(self, execution: Execution) -> None:
        if execution.is_open:
            execution.mark_gap(marks.LOST if execution.started else marks.UNKNOWN)
            execution.finish(RunState.DONE)
        execution.behind = False
        self._record.changed(execution)


def _fail(execution: Execution, cause: str) -> None:
    error = {
        "ename": marks.DEATH,
        "evalue": cause,
        "traceback": f"{marks.DEATH}: {cause}".splitlines(),
    }
    execution.add({"output_type": "error", **error})
    execution.finish(RunState.DONE)


def _has_slept(session: Session) -> bool:
    """A kernel sleeps only between cells, so one that is still open has ended unheard."""
    return session.status.finished and bool(session.snapshot and session.snapshot.state.was_saved)


def _describe_end(session: Session, generation: int) -> str | None:
    """Why this process of the session has died, if it has."""
    kernel = session.kernels[0] if session.kernels else None
    if kernel and kernel.generation > generation:
        return "The kernel was restarted while this cell ran."
    if _has_slept(session):
        return None
    if session.status.finished or kernel is None:
        return session.reason
    return kernel.exit.message if kernel.exit else None
