"""One kernel from launch to shutdown: what the manager says, and what the stand-in does then."""

import contextlib
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jupyter_slots.client import Client
from jupyter_slots.client.choices import SpecChoice
from jupyter_slots.core.channels import Endpoint
from jupyter_slots.core.errors import SlotsError
from jupyter_slots.core.messages import Exit, Phase
from jupyter_slots.core.statuses import Cause
from jupyter_slots.core.views import Kernel, Session

from .answers import KernelInfo
from .front import Front
from .host import Host
from .lease import Lease
from .loop import Loop, promise
from .narration import Narrator, describe_death, describe_wait
from .news import Adopted, Bereaved, Deferred, Failed, News, Unreachable
from .order import Order
from .reunion import MissedOutput, has_ended, with_output
from .standin import StandIn
from .witness import Witness

MANAGER_PATIENCE = 30
"""Seconds for which a launch outside a server looks for a manager that has never answered."""

_SILENCE = 30
_LOG_LAG = 0.3  # seconds by which the log that an agent keeps may trail the kernel
_OUTLIVED = "This kernel outlived its server, and has kept its variables."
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

    def __init__(
        self, loop: Loop, front: Front, client: Client, order: Order, host: Host | None
    ) -> None:
        self.exit_code: int | None = None
        self.lease: Lease | None = None
        self.started: Future[None] = promise()
        """Fails with the cause if this launch gets no kernel."""
        self.shutdown_seen: Future[None] = promise()
        self._loop, self._front, self._client, self._order = loop, front, client, order
        self._host, self._in_server = host, host is not None
        self.standin = StandIn(loop, front, KernelInfo(order.spec), self)
        self._narrator = Narrator(loop, self.standin, in_server=self._in_server)
        if host:
            self.standin.witness = Witness(loop, host, lambda unseen: self._change(unseen=unseen))
        self._reopening = True  # it has had no session yet
        self._missed: MissedOutput | None = None  # while an adopted kernel has yet to answer
        self._session: Session | None = None
        self._generation = 0
        self._endpoint: Endpoint | None = None
        self._spent = False  # this generation's process has been attached, and is finished with
        self._session_lost = False
        self._last_end: Future[Any] | None = None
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
        if self.running or self.exit_code is not None:
            return
        with contextlib.suppress(SlotsError):
            if order.picked and self.lease and self.lease.choice == order.choice():
                return  # it keeps its place in the queue
        self._release()
        self._ask()

    @property
    def state(self) -> State:
        lease, choice = self.lease, None
        with contextlib.suppress(SlotsError):
            choice = self._order.choice() if self._order.picked else None
        return State(
            session_id=lease.session_id if lease else None,
            choice=choice or (lease.choice if lease else None) or self._choice or SpecChoice(),
            problem=self._problem,
            last_exit=self._last_exit,
        )

    @property
    def running(self) -> bool:
        """There is a kernel that may hold somebody's work."""
        return self.standin.ready or self._missed is not None

    def poll(self) -> int | None:
        name, notebook = self._order.name, self._order.notebook_path
        if notebook and self._session and self._session.notebook != notebook:
            self._session = self._session.model_copy(update={"notebook": notebook})
            self._change(name=name, notebook=notebook)
        return self.exit_code

    def stop(self) -> None:
        """Be dead to Jupyter. The session stays until it is known whether a restart follows."""
        self.before_stop_request()
        if self.exit_code is None:
            self._exit(0)
            self._last_exit = None
            text = "The kernel was stopped."
            self.standin.fail_running("KernelStopped", text)
            self.standin.fail_held("KernelStopped", text)
            self._fail_start(text)

    def close(self) -> Future[Any] | None:
        self.stop()
        self._release()
        self._front.close()
        self._loop.stop()
        return self._last_end

    def interrupt(self, *, shutting_down: bool) -> str | None:
        """Returns the session to signal, if there is a kernel with something to interrupt."""
        self.before_stop_request()
        self._drop_held()
        idle = self.standin.ready and not self.standin.busy
        if self.lease and self.running and not (idle and shutting_down):
            return self.lease.session_id
        return None

    def before_stop_request(self) -> None:
        """A server that stops leaves a kernel to run on if it is at work, or has unseen results."""
        witness = self.standin.witness
        at_work = self._missed or self.standin.busy or (witness and witness.unseen)
        if self.lease and self.running and at_work and self._host and self._host.stopping():
            lease, self.lease = self.lease, None
            self._last_end = lease.leave()
            self._exit(0)

    def on_interrupt_request(self) -> None:
        self._drop_held()
        if self.running:
            self.standin.interrupt_by_message()

    def on_shutdown_request(self) -> None:
        _settle(self.shutdown_seen)
        if not self.standin.ready:
            self.stop()

    def on_demand(self) -> None:
        if self.lease is None and self.exit_code is None:
            self._ask(now=True)

    def on_ready(self) -> None:
        self._missed = None
        self._narrator.quiet()
        _settle(self.started)

    def _drop_held(self) -> None:
        # After a death an interrupt is the restarter's, and held cells are for the next process.
        if self.exit_code is None:
            self.standin.fail_held("KeyboardInterrupt", "This cell was waiting, and did not run.")

    def _change(self, **fields: object) -> None:
        if self.lease:
            self.lease.change(**fields)

    def _ask(self, *, now: bool = False) -> None:
        def report(lease: Lease, news: News) -> None:
            self._loop.submit(partial(self._on_news, lease, news))

        defer_gpu = self._in_server and not (now or self.standin.room.has_cells)
        self._problem = None
        self.lease = Lease(
            self._client,
            self._order,
            self._front.key or secrets.token_hex(32),
            report,
            defer_gpu=defer_gpu,
            reopening=self._reopening,
            after=self._last_end,
        )
        self._narrator.starting()

    def _release(self, *, cancel: bool = True) -> None:
        self._detach()
        if self.lease:
            self._choice = self.lease.choice or self._choice
            self._last_end = self.lease.end(cancel=cancel)
        self._narrator.pass_on(None)
        self.lease, self._session, self._generation, self._spent = None, None, 0, False

    def _detach(self) -> None:
        self.standin.detach()
        self._endpoint, self._missed = None, None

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
            case Adopted(session, missed):
                self._on_adopted(session, missed)
            case Bereaved(session, output):
                text = f"{describe_death(session)} {_VARIABLES_LOST}"
                self._narrator.tell(with_output(text, output))
            case Deferred():
                self._release()
                self._narrator.dormant()
                if self.standin.room.has_cells:
                    self.on_demand()

    def _on_session(self, session: Session) -> None:
        self._session, self._reopening = session, False
        self._narrator.pass_on(session, running=self.running)
        kernel = session.kernels[0] if session.kernels else None
        if kernel and kernel.exit and self.exit_code is None and self.running:
            self._last_exit = None if self.shutdown_seen.done() else kernel.exit
        if has_ended(session):
            requeued = session.cause in _REQUEUED and not session.status.finished
            if not requeued or self.running or self._generation or self._spent:
                self._on_end(describe_death(session), cancel=requeued)
            else:
                self._detach()
        elif self.exit_code is None and self.running:
            self._watch(session, kernel)
        elif self.exit_code is None:
            self._await(
                session, kernel if kernel and kernel.generation >= self._generation else None
            )

    def _await(self, session: Session, kernel: Kernel | None) -> None:
        if kernel and kernel.phase == Phase.EXITED:
            self._on_end(describe_death(session))
        elif kernel and kernel.phase == Phase.RUNNING and kernel.endpoint:
            if (kernel.endpoint, kernel.generation) != (self._endpoint, self._generation):
                self._attach(kernel.endpoint, kernel.generation)
        else:
            self._detach()
            if text := describe_wait(session):
                self._narrator.waiting(text)
            else:
                self._narrator.starting(session.reason)

    def _attach(self, endpoint: Endpoint, generation: int) -> None:
        assert self.lease
        self._endpoint, self._generation = endpoint, generation
        self._narrator.starting()
        if missed := self._missed:
            self.standin.attach(endpoint, self.lease.key, partial(self._catch_up, missed))
            self._narrator.follow_earlier_cell(missed, lambda: self._missed is missed)
        else:
            self.standin.attach(endpoint, self.lease.key)
        if not self._in_server:
            # From here on, the caller's own timeout applies to a kernel that never answers.
            self._loop.call_later(_SILENCE, partial(_settle, self.started))

    def _on_adopted(self, session: Session, missed: MissedOutput) -> None:
        self._change(unseen=False)
        kernel = session.kernels[0] if session.kernels else None
        if kernel and kernel.phase == Phase.RUNNING and kernel.endpoint:
            self._missed = missed
            self._attach(kernel.endpoint, kernel.generation)

    def _catch_up(self, missed: MissedOutput, release: Callable[[], None]) -> None:
        def tell(output: str) -> None:
            self._narrator.tell(with_output(_OUTLIVED, output))
            release()

        self._loop.call_later(_LOG_LAG, partial(self._loop.then, missed.read, tell))

    def _watch(self, session: Session, kernel: Kernel | None) -> None:
        if kernel is None:  # sent back to the queue while we could not see it
            self._on_end(f"This kernel lost its place. {session.reason}")
        elif kernel.generation > self._generation:
            self._on_death("This kernel was restarted through the slots API.", 1)
        elif kernel.phase == Phase.EXITED:
            code = kernel.exit.code if kernel.exit else None
            self._on_death(describe_death(session), 1 if code is None else code)

    def _on_death(self, text: str, code: int) -> None:
        self._exit(code)
        if self.shutdown_seen.done():
            self.standin.fail_running("KernelStopped", "The kernel was stopped.")
        elif not self._fail_cells(text):
            self._narrator.tell(f"{text} {_VARIABLES_LOST}" if self._in_server else text)

    def _on_end(self, text: str, *, cancel: bool = True) -> None:
        was_running, self._problem = self.running, text
        self._release(cancel=cancel)
        if was_running and self.shutdown_seen.done():
            self.stop()
        elif was_running:
            self._exit(1)
            self._session_lost = True
            self._fail_cells(text)
            self._narrator.tell(f"{text} {_VARIABLES_LOST}" if self._in_server else text)
        elif self.exit_code is None:
            self._narrator.dormant()
            self.standin.fail_held("KernelNotStarted", text)
            self._fail_start(text)

    def _fail_cells(self, text: str) -> bool:
        told = self.standin.fail_running("KernelDied", text)
        return self.standin.fail_held("KernelDied", text) or told

    def _fail_start(self, text: str) -> None:
        if not self.started.done():
            self.started.set_exception(SlotsError(text))


def _settle(future: Future[None]) -> None:
    if not future.done():
        future.set_result(None)
