"""Output that comes while the server runs and no browser is connected."""

from collections.abc import Callable

from jupyter_slots.core.outputs import as_text

from .host import Host
from .loop import Loop
from .reunion import MOST_SHOWN, with_output
from .wire import Frames, Message

_LOOK_AGAIN = 1


class Witness:
    """Keeps the end of it for the next cell, and says whether there is any that is unseen."""

    def __init__(self, loop: Loop, host: Host, report: Callable[[bool], None]) -> None:
        self.unseen = False
        self._loop, self._watched, self._report = loop, host.watched, report
        self._text, self._page = "", None

    def hear(self, frames: Frames) -> None:
        # A reopened page shows nothing of a cell that an earlier page began.
        if not self._text and self._watched():
            return
        message = Message("iopub", frames)
        if not (message.parent and (text := as_text(message.type, message.content))):
            return
        self._text = (self._text + text)[-MOST_SHOWN:]
        self._page = message.parent.get("session")
        if not (self.unseen or self._watched()):
            self.unseen = True
            self._report(True)
            self._look_for_browser()

    def testify(self, cell: Message) -> str | None:
        """Nothing for the page that ran the cell: the server has replayed it all there."""
        if not (self._text and cell.is_cell):
            return None
        text, self._text = self._text, ""
        if cell.header.get("session") == self._page:
            return None
        return with_output("This kernel kept running while the notebook was closed.", text)

    def _look_for_browser(self) -> None:
        if self._watched():
            self.unseen = False
            self._report(False)
        else:
            self._loop.call_later(_LOOK_AGAIN, self._look_for_browser)
