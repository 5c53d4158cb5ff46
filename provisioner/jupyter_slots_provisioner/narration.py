"""What a kernel's owner is told, and when: in the cell inside a server, else on stderr."""

import re
import sys
import time
from collections.abc import Callable

from jupyter_slots.core.sizes import format_size
from jupyter_slots.core.statuses import Cause, Status
from jupyter_slots.core.views import Session

from .front import plain
from .loop import Loop, Timer
from .reunion import MissedOutput, has_ended
from .standin import StandIn

SLOW_START = 3
"""Seconds after which a start is worth a word, and `kernel_info` waits for it no longer."""

VARIABLES_LOST = "Its variables were lost, and this cell runs in a new kernel."

_EARLIER_CELL = (
    "This kernel outlived its server, and is still running a cell from before. "
    "This cell runs after it. Interrupt the kernel to stop both."
)
_TAIL_LINES = 20
_REPRINT = 10  # seconds between lines on stderr that differ only in their figures
_ABOUT_THE_MACHINE = "process-runtime"  # the id of a notice that is the same for every kernel


def describe_death(session: Session) -> str:
    exit = session.kernels[0].exit if session.kernels else None
    text = exit.message if exit and not has_ended(session) else session.reason
    return re.sub(r"^It(?= )", "This kernel", text)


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
        self._showing, self._reason = False, ""
        self._notices: dict[str, str] = {}
        self._printed = ("", 0.0)

    def waiting(self, text: str) -> None:
        self._show("\n".join([*self._standin.notes, text]), stalled=True)
        if not self._in_server:
            self._print_wait(text)

    def starting(self, reason: str = "Starting the kernel.") -> None:
        """Says nothing of a start that is quick."""
        if self._showing:
            self._show(reason, stalled=False)
            return
        self._reason = reason
        if self._slow_start is None:
            self._show("", stalled=False)
            self._slow_start = self._loop.call_later(
                SLOW_START, lambda: self._show(self._reason, stalled=False)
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

    def mourn(self, text: str) -> None:
        self.tell(f"{text} {VARIABLES_LOST}" if self._in_server else text)

    def pass_on(self, session: Session | None, *, running: bool = False) -> None:
        """Tell each notice once. One that is withdrawn before a cell has shown it never shows."""
        notices = {notice.id: notice.text for notice in session.notices} if session else {}
        if session and running and session.status == Status.LOST:
            notices["lost"] = session.reason
        # Running a cell is the very thing that answers a warning of idleness.
        idle = session.ending if session and session.ending else None
        moot = idle.text if idle and idle.cause == Cause.IDLE else None
        for id, text in self._notices.items():
            if id not in notices:
                self._standin.retract(text)
        for id, text in notices.items():
            if id not in self._notices and text != moot:
                self.tell(text, once_per_server=id == _ABOUT_THE_MACHINE)
        self._notices = notices

    def follow_earlier_cell(self, missed: MissedOutput, still_running: Callable[[], bool]) -> None:
        """Show, in the cells that wait behind it, what a cell from before is printing."""

        def show(output: str) -> None:
            if still_running():
                tail = "".join(output.splitlines(keepends=True)[-_TAIL_LINES:])
                self.waiting(f"{_EARLIER_CELL}\n{tail}".rstrip())
                self._loop.call_later(1, look)

        def look() -> None:
            if self._standin.room.has_cells:
                self._loop.then(missed.read, show)
            else:
                show("")

        self._loop.call_later(0.5, look)

    def _show(self, text: str, *, stalled: bool) -> None:
        if self._slow_start:
            self._slow_start.cancel()
        self._slow_start, self._showing = None, bool(text)
        self._standin.room.show(text if self._in_server else "", stalled=stalled)

    def _print_wait(self, text: str) -> None:
        last, at = self._printed
        same_words = re.findall("[a-z]{3,}", text) == re.findall("[a-z]{3,}", last)
        if text != last and not (same_words and time.monotonic() < at + _REPRINT):
            self._printed = (text, time.monotonic())
            _print(text)


def _print(text: str) -> None:
    print(f"[jupyter-slots] {plain(text)}", file=sys.stderr, flush=True)
