"""Asks the manager for one session, follows it and ends it, on threads of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from jupyter_slots.client import Client
from jupyter_slots.client.choices import SpecChoice
from jupyter_slots.core.backoff import backoff
from jupyter_slots.core.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    SlotsError,
    TooManyError,
    UnavailableError,
)
from jupyter_slots.core.processes import this_process
from jupyter_slots.core.requests import SessionChange, SessionRequest
from jupyter_slots.core.slots import GPU_SLOTS
from jupyter_slots.core.statuses import Status
from jupyter_slots.core.views import Me, Session

from .adoption import find_earlier, has_died, is_asleep
from .request import LaunchRequest, size_of
from .standin.loop import in_thread, promise

_GIVE_UP = 30 * 60  # by then the manager ends an unattended session itself

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deferred:
    """No session was asked for: it would take a GPU, and no cell needs that yet."""


@dataclass(frozen=True)
class Unreachable:
    """The manager did not answer. The watcher keeps trying."""

    error: str


@dataclass(frozen=True)
class Failed:
    """The manager refused the session, or it can be followed no longer."""

    error: str


@dataclass(frozen=True)
class Adopted:
    """The session is one that an earlier server left behind."""

    session: Session


@dataclass(frozen=True)
class DiedAlone:
    """The notebook's last kernel died while it had no server. A new session follows."""

    session: Session


@dataclass(frozen=True)
class FoundAsleep:
    """The notebook's last kernel is asleep, so no session was asked for."""

    session: Session


Update = Session | Deferred | Unreachable | Failed | Adopted | DiedAlone | FoundAsleep


@dataclass(frozen=True)
class Waking:
    """The snapshot that a new session is to load."""

    session_id: str
    same_size: bool
    """Its owner has chosen no size since, so it gets the one that it had, or is moving to."""


class SessionWatcher:
    """Gets a kernel its session, and reports each change of it from `start` until `end`.

    Following a session is also what renews its lease.
    """

    def __init__(
        self,
        client: Client,
        request: LaunchRequest,
        key: str,
        report: Callable[[Update], object],
        *,
        defer_gpu: bool,
        may_adopt: bool,
        catch_up: Callable[[str], object],
        after: Future[Any] | None = None,
        waking: Waking | None = None,
    ) -> None:
        """`after` is the end of the session that this one replaces.

        `catch_up` fetches the outputs of an earlier session that has died, before it is given up.
        """
        self.choice: SpecChoice | None = None
        self.session_id: str | None = None
        self.key = key
        self.asked: Future[None] = promise()
        """Comes when the manager has taken the request, or none turns out to be needed."""
        self._client, self._request = client, request
        self._report, self._catch_up = report, catch_up
        self._defer_gpu, self._may_adopt, self._after = defer_gpu, may_adopt, after
        self.refit_due = False
        self._waking = waking
        self._asked: SessionRequest | None = None
        self._me: Me | None = None
        self._variables: dict[str, str] | None = None  # the session's, unless it was adopted
        self._preload: list[str] | str | None = None  # likewise
        self._creating = threading.Lock()
        self._ended = threading.Event()
        self._changes: dict[str, object] = {}
        self._changing = threading.Lock()

    def start(self) -> None:
        in_thread(self._run)

    def relaunch(self, request: LaunchRequest, generation: int | None) -> None:
        """Give the next process this request's variables and modules, and start any `generation`.

        Keeps asking: if the session ends instead, that is reported.
        """

        def ask() -> None:
            try:
                self._call_with_retries(self._renew_variables)
                self._call_with_retries(self._renew_preload)
                if generation is not None:
                    self._call_with_retries(lambda id: self._client.restart(id, generation))
            except SlotsError as error:
                self._report(Failed(str(error)))

        self._request = request
        in_thread(ask)

    def change(self, **fields: object) -> None:
        """Change fields of the session. Each call sends all so far, so the last word stands."""

        def send(session_id: str) -> None:
            with self._changing:
                self._client.change_session(session_id, SessionChange.model_validate(self._changes))

        self._changes = {**self._changes, **fields}
        in_thread(partial(self._call_with_retries, send))

    def note_choice(self, choice: SpecChoice, *, applied: bool) -> None:
        """Note the owner's new choice. One that was not applied is due at the next restart."""
        self.refit_due = not applied
        self.choice = choice if applied else self.choice

    def refit(self, choice: SpecChoice) -> bool:
        """Resize the session to `choice` if need be. False if that takes a new one. It blocks."""
        if self.choice is None:
            return True
        self.choice = self.choice.model_copy(update={"preload": choice.preload})
        if choice == self.choice and not self.refit_due:
            return True
        size = {"preset": choice.preset, "slots": choice.slots}
        if not self.session_id or self.choice.model_copy(update=size) != choice:
            return False
        me, session = self._client.me(), self._client.session(self.session_id)
        other_preset = choice.preset not in (None, session.preset)
        had = session.kernels[0].slots if choice.workers and session.kernels else session.slots
        if other_preset or size_of(self._client, me, choice) != had:
            preset = choice.preset or me.default_preset
            self._client.resize(self.session_id, preset=preset, slots=choice.model_dump()["slots"])
        self.note_choice(choice, applied=True)
        return True

    def leave(self) -> Future[Any]:
        """Let the kernel run on. If the manager does not hear of it, it sees that we are gone."""
        self._ended.set()
        # It was at work, though a manager that was away may find it idle before it hears this.
        change = SessionChange.model_validate({**self._changes, "detached": True, "unseen": True})
        return in_thread(partial(self._client.change_session, str(self.session_id), change))

    def end(self, *, cancel: bool = True, keep_snapshot: bool = False) -> Future[Any] | None:
        """Stop watching, and cancel the session. The result comes after the first try at that."""
        self._ended.set()
        if not cancel:
            return None
        return _keep_trying(partial(self.cancel_now, keep_snapshot=keep_snapshot))

    def release_snapshot(self) -> None:
        """Tell the manager that the snapshot which the session loaded is needed no more."""
        change = partial(
            self._client.change_session, str(self.session_id), SessionChange(woken=True)
        )
        _keep_trying(partial(_try, change))

    def cancel_now(self, *, keep_snapshot: bool = False) -> bool:
        """Try once to cancel the session. Return False if it is worth trying again."""
        self._ended.set()
        # A request that is still on its way would outlive a cancel that overtook it.
        with self._creating:
            keep = keep_snapshot and self._me is not None and self._me.sleep
            cancel = partial(self._client.cancel, keep_snapshot=keep)
            return not self.session_id or _try(partial(cancel, self.session_id))

    def _renew_variables(self, session_id: str) -> None:
        with self._creating, self._changing:
            assert self._me
            assert self.choice
            variables = self._request.variables(self._me, self.choice, session_id)
            if variables != self._variables:
                # An older manager refuses the field, and the session keeps its first variables.
                with suppress(InvalidError):
                    self._client.change_session(session_id, SessionChange(variables=variables))
                self._variables = variables

    def _renew_preload(self, session_id: str) -> None:
        with self._creating, self._changing:
            assert self._me
            assert self.choice
            preload = _preload_of(self.choice)
            if self._me.preload and preload != self._preload:
                change = SessionChange.model_validate({"preload": preload})
                self._client.change_session(session_id, change)
                self._preload = preload

    def _call_with_retries(self, call: Callable[[str], object]) -> None:
        pauses = _pauses()
        while self.session_id and not self._ended.is_set():
            try:
                call(self.session_id)
                return
            except (UnavailableError, ConflictError, TooManyError):
                self._ended.wait(next(pauses))

    def _run(self) -> None:
        try:
            if self._after:
                wait([self._after])
            session = self._open()
            self.asked.set_result(None)
            if session:
                self._follow(session)
        except SlotsError as error:
            self._report(Failed(str(error)))
        except Exception as error:
            log.exception("A kernel's session could not be followed.")
            self._report(Failed(f"jupyter-slots failed ({error!r}). The log has the details."))

    def _open(self) -> Session | None:
        for pause in _pauses():
            try:
                me = self._me = self._client.me()
                self.choice = self.choice or self._request.choice()
                earlier = self._find_earlier(me)
                if earlier and not is_asleep(earlier):
                    if adopted := self._adopt(earlier):
                        return adopted
                    earlier = self._find_earlier(me)  # it may have gone to sleep just then
                if earlier and is_asleep(earlier):
                    self._report(FoundAsleep(earlier))
                    return None
                return self._create(me, self.choice)
            except UnavailableError as error:
                self._report(Unreachable(str(error)))
                if self._ended.wait(pause):
                    break
        return None

    def _find_earlier(self, me: Me) -> Session | None:
        notebook = self._request.notebook_path
        if self._asked or not (self._may_adopt and notebook):
            return None
        return find_earlier(self._client, me.user, notebook, self._request.kernelspec)

    def _adopt(self, earlier: Session) -> Session | None:
        if has_died(earlier):
            self._catch_up(earlier.id)
            self._report(DiedAlone(earlier))
            self._client.cancel(earlier.id)
            return None
        with self._creating, suppress(ConflictError):  # another server was quicker
            if not self._ended.is_set():
                attachment = self._client.attach(
                    earlier.id, this_process(), replaces=earlier.client
                )
                self.session_id, self.key = earlier.id, attachment.key
                self._report(Adopted(attachment.session))
                return attachment.session
        return None

    def _create(self, me: Me, choice: SpecChoice) -> Session | None:
        if self._asked is None:
            if self._defer_gpu and not GPU_SLOTS.isdisjoint(size_of(self._client, me, choice)):
                self._report(Deferred())
                return None
            self._asked = self._request.session_request(me, choice, self.key)
            if me.sleep:
                self._asked = self._asked.model_copy(update=self._sleep_fields(me, choice))
            self._variables, self._preload = self._asked.variables, _preload_of(choice)
        with self._creating:
            if self._ended.is_set():
                return None
            self.session_id = self._asked.id
            return self._client.create_session(self._asked)

    def _sleep_fields(self, me: Me, choice: SpecChoice) -> dict[str, object]:
        if (waking := self._waking) is None:
            return {"can_wake": True}
        # To the manager, a waking that names no size means the size from before.
        size: dict[str, object] = {"preset": None, "slots": {}} if waking.same_size else {}
        if not (waking.same_size or choice.preset or choice.slots):
            size = {"preset": me.default_preset}
        return {"can_wake": True, "wakes": waking.session_id, **size}

    def _follow(self, session: Session) -> None:
        # A new session is PENDING for a moment even on an empty machine: that is no wait to show.
        if session.status != Status.PENDING:
            self._report(session)
        patience, pauses = 0.3, _pauses()
        while not (session.status.finished or self._ended.is_set()):
            try:
                session = self._client.session(session.id, after=session.version, wait=patience)
            except NotFoundError:
                raise NotFoundError("The manager no longer knows this kernel's session.") from None
            except SlotsError as error:
                self._report(Unreachable(str(error)))
                self._ended.wait(next(pauses))
                patience = 0
                continue
            self._report(session)
            patience, pauses = 20 if session.status == Status.RUNNING else 2, _pauses()


def discard_snapshot(client: Client, session_id: str, after: Future[Any] | None) -> Future[Any]:
    """The result comes after the first try at it, which waits for `after`."""

    def discard() -> bool:
        wait([after] if after else [])
        return _try(partial(client.cancel, session_id))

    return _keep_trying(discard)


def _preload_of(choice: SpecChoice) -> list[str] | str:
    return "default" if choice.preload is None else choice.preload


def _try(call: Callable[[], object]) -> bool:
    """Tell the manager something once. Return False if it is worth trying again."""
    try:
        call()
    except (UnavailableError, TooManyError):
        return False
    except SlotsError as error:
        log.debug("The manager refused a last word on a session: %s", error)
    return True


def _keep_trying(attempt: Callable[[], bool]) -> Future[bool]:
    """The result is that of the first attempt."""

    def go_on() -> None:
        deadline = time.monotonic() + _GIVE_UP
        while not attempt() and time.monotonic() < deadline:
            time.sleep(1)

    first = in_thread(attempt)
    first.add_done_callback(lambda _: first.result() or in_thread(go_on))
    return first


def _pauses() -> Iterator[float]:
    return backoff(0.1, 1)
