"""One kernel from launch to shutdown: what the manager says, and what the stand-in does then."""

import contextlib
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from jupyter_slots.client import Client
from jupyter_slots.client.choices import SpecChoice
from jupyter_slots.core.channels import Endpoint
from jupyter_slots.core.errors import SlotsError
from jupyter_slots.core.messages import Exit, Phase
from jupyter_slots.core.statuses import Cause, Status
from jupyter_slots.core.views import Kernel, Session

from .answers import KernelInfo
from .front import Front
from .lease import Deferred, Failed, Lease, News, Unreachable
from .loop import Loop, promise
from .narration import Narrator, describe_wait
from .order import Order
from .standin import StandIn

MANAGER_PATIENCE = 30
"""Seconds for which a launch outside a server looks for a manager that has never answered."""

_SILENCE = 30
_REQUEUED = (Cause.NO_ROOM, Cause.PREEMPTED)
_VARIABLES_LOST = "Its variables were lost, and this cell runs in a new kernel."


@dataclass(frozen=True)
class State:
    session_id: str | None = None
    """None while the kernel is dormant."""
    choice: SpecChoice = field(default_factory=SpecChoice)
    """What its session asked for, or what the next one will."""
    problem: str | None = None
    """Why its last session was refused or ended, until it asks for another."""
    last_exit: Exit | None = None
    """How it last died, until its owner restarts it or chooses again."""


class Lifecycle:
    """Runs on the loop's thread. Others may read `lease` and `state`, and wait on the two futures.

    With no `lease` it is dormant: alive to Jupyter, holding nothing, and woken by the next cell.
    A kernel that never answered leaves it dormant, so Jupyter has no death to restart in a loop.
    One that did answer dies as a local kernel does, so that clients forget its state.
    """

    def __init__(self, loop: Loop, front: Front, client: Client, order: Order) -> None:
        self.exit_code: int | None = None
        self.lease: Lease | None = None
        self.started: Future[None] = promise()
        """Fails with the cause if this launch gets no kernel."""
        self.shutdown_seen: Future[None] = promise()
        self._loop, self._front, self._client, self._order = loop, front, client, order
        self._in_server = order.server_root is not None
        self.standin = StandIn(loop, front, KernelInfo(order.spec), self)
        self._narrator = Narrator(loop, self.standin, in_server=self._in_server)
        self._session: Session | None = None
        self._generation = 0
        self._endpoint: Endpoint | None = None
        self._spent = False  # this generation's process has been attached, and is finished with
        self._session_lost = False
        self._last_end: Future[bool] | None = None
        self._launched_at = 0.0
        self._choice: SpecChoice | None = None
        self._problem: str | None = None
        self._last_exit: Exit | None = None

    def launch(self, order: Order, *, resized: bool) -> None:
        self._order, self._launched_at = order, time.monotonic()
        self.exit_code, self.started, self.shutdown_seen = None, promise(), promise()
        if resized:
            self._release()
        if self.lease:
            if self._spent:
                self._generation, self._spent = self._generation + 1, False
                self.lease.restart(self._generation)
            self._narrator.starting()
            if self._session:
                self._on_session(self._session)
        elif self._session_lost and self._in_server and not self.standin.room.has_cells:
            self._narrator.dormant()
        else:
            self._ask()
        self._session_lost = False

    def choose(self, order: Order) -> None:
        """A kernel that has yet to run takes the new size at once, and keeps its held cells."""
        self._order, self._last_exit = order, None
        if self.standin.ready or self.exit_code is not None:
            return
        with contextlib.suppress(SlotsError):
            if order.picked and self.lease and self.lease.choice == order.choice():
                return  # it keeps its place in the queue
        self._release()
        self._ask()

    @property
    def state(self) -> State:
        lease = self.lease
        return State(
            session_id=lease.session_id if lease else None,
            choice=(lease.choice if lease else None) or self._choice or SpecChoice(),
            problem=self._problem,
            last_exit=self._last_exit,
        )

    def poll(self) -> int | None:
        return self.exit_code

    def stop(self) -> None:
        """Be dead to Jupyter. The session stays until it is known whether a restart follows."""
        if self.exit_code is None:
            self._exit(0)
            self._last_exit = None
            text = "The kernel was stopped."
            self.standin.fail_running("KernelStopped", text)
            self.standin.fail_held("KernelStopped", text)
            self._fail_start(text)

    def close(self) -> Future[bool] | None:
        self.stop()
        self._release()
        self._front.close()
        self._loop.stop()
        return self._last_end

    def interrupt(self, *, shutting_down: bool) -> str | None:
        """Returns the session to signal, if there is a kernel with something to interrupt."""
        if not self.standin.ready:
            self.on_interrupt_request()
        elif self.lease and (self.standin.busy or not shutting_down):
            return self.lease.session_id
        return None

    def on_interrupt_request(self) -> None:
        # After a death this is the restarter's doing, and held cells are for the next process.
        if self.exit_code is None:
            self.standin.fail_held("KeyboardInterrupt", "This cell was waiting, and did not run.")

    def on_shutdown_request(self) -> None:
        _settle(self.shutdown_seen)
        if not self.standin.ready:
            self.stop()

    def on_demand(self) -> None:
        if self.lease is None and self.exit_code is None:
            self._ask(now=True)

    def on_ready(self) -> None:
        self._narrator.quiet()
        _settle(self.started)

    def _ask(self, *, now: bool = False) -> None:
        def report(lease: Lease, news: News) -> None:
            self._loop.submit(partial(self._on_news, lease, news))

        defer_gpu = self._in_server and not (now or self.standin.room.has_cells)
        self._problem = None
        key, after = self._front.key, self._last_end
        self.lease = Lease(self._client, self._order, key, report, defer_gpu=defer_gpu, after=after)
        self._narrator.starting()

    def _release(self, *, cancel: bool = True) -> None:
        self._detach()
        if self.lease:
            self._choice = self.lease.choice or self._choice
            self._last_end = self.lease.end(cancel=cancel)
        self.lease, self._session, self._generation, self._spent = None, None, 0, False

    def _detach(self) -> None:
        self.standin.detach()
        self._endpoint = None

    def _exit(self, code: int) -> None:
        self._spent = self._spent or self._endpoint is not None
        self._detach()
        self._narrator.quiet()
        self.exit_code = code

    def _on_news(self, lease: Lease, news: News) -> None:
        if lease is not self.lease:
            return
        match news:
            case Session():
                self._on_session(news)
            case Failed(text):
                self._on_end(text)
            case Unreachable(text) if self._endpoint is None:
                overdue = time.monotonic() > self._launched_at + MANAGER_PATIENCE
                if overdue and not self._in_server and self._session is None:
                    self._on_end(text)
                else:
                    self._narrator.waiting(f"Waiting for the manager. {text}")
            case Deferred():
                self._release()
                self._narrator.dormant()
                if self.standin.room.has_cells:
                    self.on_demand()

    def _on_session(self, session: Session) -> None:
        self._session = session
        self._narrator.pass_on(session, running=self.standin.ready)
        kernel = session.kernels[0] if session.kernels else None
        if kernel and kernel.exit and self.exit_code is None and self.standin.ready:
            self._last_exit = None if self.shutdown_seen.done() else kernel.exit
        requeued = session.cause in _REQUEUED and not session.status.finished
        if session.status.finished or session.status == Status.TERMINATING:
            if not requeued or self.standin.ready or self._generation or self._spent:
                self._on_end(session.reason, cancel=requeued)
            else:
                self._detach()
        elif self.exit_code is not None:
            pass
        elif self.standin.ready:
            self._watch(session, kernel)
        elif kernel and kernel.generation >= self._generation and kernel.phase == Phase.EXITED:
            self._on_end(_why(kernel))
        elif kernel and kernel.generation >= self._generation and _can_attach(kernel):
            self._attach(kernel)
        else:
            self._detach()
            if text := describe_wait(session):
                self._narrator.waiting(text)
            else:
                self._narrator.starting()

    def _attach(self, kernel: Kernel) -> None:
        if kernel.endpoint and (kernel.endpoint, kernel.generation) != (
            self._endpoint,
            self._generation,
        ):
            self._endpoint, self._generation = kernel.endpoint, kernel.generation
            self.standin.attach(kernel.endpoint)
            self._narrator.starting()
            if not self._in_server:
                # From here on, the caller's own timeout applies to a kernel that never answers.
                self._loop.call_later(_SILENCE, partial(_settle, self.started))

    def _watch(self, session: Session, kernel: Kernel | None) -> None:
        if kernel is None:  # sent back to the queue while we could not see it
            self._on_end(f"This kernel lost its place. {session.reason}")
        elif kernel.generation > self._generation:
            self._on_death("This kernel was restarted through the slots API.", 1)
        elif kernel.phase == Phase.EXITED:
            code = kernel.exit.code if kernel.exit else None
            self._on_death(_why(kernel), 1 if code is None else code)

    def _on_death(self, text: str, code: int) -> None:
        self._exit(code)
        if self.shutdown_seen.done():
            self.standin.fail_running("KernelStopped", "The kernel was stopped.")
        elif not self.standin.fail_running("KernelDied", text):
            self._narrator.tell(f"{text} {_VARIABLES_LOST}" if self._in_server else text)

    def _on_end(self, text: str, *, cancel: bool = True) -> None:
        was_running, self._problem = self.standin.ready, text
        self._release(cancel=cancel)
        if was_running and self.shutdown_seen.done():
            self.stop()
        elif was_running:
            self._exit(1)
            self._session_lost = True
            self.standin.fail_running("KernelDied", text)
            self._narrator.tell(f"{text} {_VARIABLES_LOST}" if self._in_server else text)
        elif self.exit_code is None:
            self._narrator.dormant()
            self.standin.fail_held("KernelNotStarted", text)
            self._fail_start(text)

    def _fail_start(self, text: str) -> None:
        if not self.started.done():
            self.started.set_exception(SlotsError(text))


def _settle(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _can_attach(kernel: Kernel) -> bool:
    return kernel.phase == Phase.RUNNING and kernel.endpoint is not None


def _why(kernel: Kernel) -> str:
    if kernel.exit and kernel.exit.message:
        return kernel.exit.message
    code = kernel.exit.code if kernel.exit else None
    return "This kernel exited." if code is None else f"This kernel exited with status {code}."
