"""One session at the manager: asked for, followed and ended, on threads of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat

from jupyter_slots.client import Client
from jupyter_slots.client.choices import SpecChoice
from jupyter_slots.core.errors import (
    ConflictError,
    NotFoundError,
    SlotsError,
    TooManyError,
    UnavailableError,
)
from jupyter_slots.core.requests import SessionRequest
from jupyter_slots.core.statuses import Status
from jupyter_slots.core.views import Session

from .loop import in_thread
from .order import Order, wants_gpu

_GIVE_UP = 30 * 60  # by then the manager ends an unattended session itself

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deferred:
    """The kernel would take a GPU, and no cell has asked for it yet."""


@dataclass(frozen=True)
class Unreachable:
    text: str


@dataclass(frozen=True)
class Failed:
    text: str


News = Session | Deferred | Unreachable | Failed


class Lease:
    """Reports each answer of the manager until `end`. Following a session renews its lease."""

    def __init__(
        self,
        client: Client,
        order: Order,
        key: str,
        report: Callable[["Lease", News], object],
        *,
        defer_gpu: bool,
        after: Future[bool] | None = None,
    ) -> None:
        """`after` is the end of the session that this one replaces."""
        self.choice: SpecChoice | None = None
        self._client, self._order, self._key = client, order, key
        self._report = partial(report, self)
        self._defer_gpu, self._after = defer_gpu, after
        self._request: SessionRequest | None = None
        self._creating = threading.Lock()
        self._ended = threading.Event()
        in_thread(self._run)

    @property
    def session_id(self) -> str | None:
        return self._request.id if self._request else None

    def restart(self, generation: int) -> None:
        """Keeps asking: if the session ends instead, that is reported."""

        def ask() -> None:
            for pause in _pauses():
                try:
                    if self._ended.is_set() or not self.session_id:
                        return
                    self._client.restart(self.session_id, generation)
                    return
                except (UnavailableError, ConflictError, TooManyError):
                    self._ended.wait(pause)
                except SlotsError as error:
                    self._report(Failed(str(error)))
                    return

        in_thread(ask)

    def end(self, *, cancel: bool = True) -> Future[bool] | None:
        """The result comes once the manager has been told, or could not be at the first try."""
        self._ended.set()
        if not cancel:
            return None
        told = in_thread(self.cancel_now)
        told.add_done_callback(lambda _: told.result() or in_thread(self._keep_cancelling))
        return told

    def cancel_now(self) -> bool:
        """False if it is worth trying again."""
        self._ended.set()
        # A request that is still on its way would outlive a cancel that overtook it.
        with self._creating:
            try:
                if self.session_id:
                    self._client.cancel(self.session_id)
            except (UnavailableError, TooManyError):
                return False
            except SlotsError as error:
                log.debug("Session %s was not cancelled: %s", self.session_id, error)
        return True

    def _keep_cancelling(self) -> None:
        deadline = time.monotonic() + _GIVE_UP
        while not self.cancel_now() and time.monotonic() < deadline:
            time.sleep(1)

    def _run(self) -> None:
        try:
            if self._after:
                wait([self._after])
            if session := self._create():
                self._follow(session)
        except SlotsError as error:
            self._report(Failed(str(error)))
        except Exception as error:
            log.exception("A kernel's session could not be followed.")
            self._report(Failed(f"jupyter-slots failed ({error!r}). The log has the details."))

    def _create(self) -> Session | None:
        for pause in _pauses():
            try:
                if not (request := self._request or self._prepare()):
                    self._report(Deferred())
                    return None
                with self._creating:
                    if self._ended.is_set():
                        return None
                    self._request = request
                    return self._client.create_session(request)
            except UnavailableError as error:
                self._report(Unreachable(str(error)))
                if self._ended.wait(pause):
                    break
        return None

    def _prepare(self) -> SessionRequest | None:
        self.choice = choice = self._order.choice()
        if self._defer_gpu and wants_gpu(self._client, choice):
            return None
        return self._order.request(self._client, choice, self._key)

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


def _pauses() -> Iterator[float]:
    return chain([0.1, 0.25, 0.5], repeat(1.0))
