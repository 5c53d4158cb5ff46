"""What a kernel's owner is told, and when: in the cell inside a server, else on stderr."""

import re
import sys
import time

from jupyter_slots.core.sizes import format_size
from jupyter_slots.core.statuses import Status
from jupyter_slots.core.views import Session

from .front import plain
from .loop import Loop, Timer
from .standin import StandIn

SLOW_START = 3
"""Seconds after which a start is worth a word, and `kernel_info` waits for it no longer."""

_REPRINT = 10  # seconds between lines on stderr that differ only in their figures
_ABOUT_THE_MACHINE = "process-runtime"  # the id of a notice that is the same for every kernel


def describe_wait(session: Session) -> str | None:
    """None if the session is only starting."""
    progress = session.kernels[0].progress if session.kernels else None
    if session.status == Status.PULLING and progress and progress.total:
        filled = min(20, 20 * progress.done // progress.total)
        bar = "\N{FULL BLOCK}" * filled + "\N{LIGHT SHADE}" * (20 - filled)
        sizes = f"{format_size(progress.done)} of {format_size(progress.total)}"
        return f"{session.reason}\n{bar} {sizes}"
    if session.status in (Status.PENDING, Status.PULLING, Status.LOST):
        return session.reason or "Waiting to start."
    return None


class Narrator:
    def __init__(self, loop: Loop, standin: StandIn, *, in_server: bool) -> None:
        self._loop, self._standin, self._in_server = loop, standin, in_server
        self._slow_start: Timer | None = None
        self._waiting = False
        self._told: set[tuple[str, str]] = set()
        self._lost = ""
        self._printed = ("", 0.0)

    def waiting(self, text: str) -> None:
        self._show("\n".join([*self._standin.notes, text]), stalled=True)
        self._waiting = True
        if not self._in_server:
            self._print_wait(text)

    def starting(self) -> None:
        if self._slow_start is None:
            text = "Starting the kernel."
            self._show(text if self._waiting else "", stalled=False)
            self._slow_start = self._loop.call_later(
                SLOW_START, lambda: self._standin.room.show(text, stalled=False)
            )

    def dormant(self) -> None:
        self._show("", stalled=True)

    def quiet(self) -> None:
        self._show("", stalled=False)

    def tell(self, text: str, *, once_per_server: bool = False) -> None:
        if self._in_server:
            self._standin.tell(text, once_per_server=once_per_server)
        else:
            _print(text)

    def pass_on(self, session: Session, *, running: bool) -> None:
        """Tell each notice once, and of a lost machine unless it returns first."""
        for notice in session.notices:
            if (key := (session.id, notice.id)) not in self._told:
                self._told.add(key)
                self.tell(notice.text, once_per_server=notice.id == _ABOUT_THE_MACHINE)
        lost = session.reason if running and session.status == Status.LOST else ""
        if lost != self._lost:
            self._standin.retract(self._lost)
            self._lost = lost
            if lost:
                self.tell(lost)

    def _show(self, text: str, *, stalled: bool) -> None:
        if self._slow_start:
            self._slow_start.cancel()
        self._slow_start, self._waiting = None, False
        self._standin.room.show(text if self._in_server else "", stalled=stalled)

    def _print_wait(self, text: str) -> None:
        last, at = self._printed
        same_words = re.findall("[a-z]{3,}", text) == re.findall("[a-z]{3,}", last)
        if text != last and not (same_words and time.monotonic() < at + _REPRINT):
            self._printed = (text, time.monotonic())
            _print(text)


def _print(text: str) -> None:
    print(f"[jupyter-slots] {plain(text)}", file=sys.stderr, flush=True)
