"""Finishes, in the notebook, the requests whose last messages were lost between machines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jupyter_client.session import Session

from jupyter_slots.core.channels import OWN_USERNAME

from .frames import Frames, Json, KernelMessage
from .loop import Loop
from .upstream import Receiver

CELL_SUCCEEDED: Json = {
    "status": "ok",
    "execution_count": None,
    "payload": [],
    "user_expressions": {},
}
"""The reply that is made up for a cell whose end was not heard."""

_MAX_OPEN = 10_000
_REPLY_LAG = 1.0  # channels are not in step, so a reply may trail its status by this much

_INTERRUPTED = (
    "The connection to this kernel was interrupted, so some output may have been lost here. "
    "The cell was not run again. If it was waiting for input, interrupt it."
)
_DROPPED = "Some output was lost here, on the way from the kernel's machine."
_START_UNSEEN = "This cell began during an interruption, and its first output was lost, if any."
_END_UNSEEN = "This cell has ended, but its last output was lost, with any error that it raised."
_UNKNOWN = (
    "The connection to the kernel was interrupted, and this may or may not have run. "
    "It was not sent again."
)


@dataclass(eq=False)
class _Request:
    message: KernelMessage
    number: int
    probe: bool = False
    doubted: bool = False
    started: bool = False
    replied: bool = False
    idle: bool = False
    overdue: bool = False
    error: Json | None = None
    count: object = None

    @property
    def subshell(self) -> str:
        return str(self.message.header.get("subshell_id") or "")


class Recovery:
    """Follows each shell request until both its reply and its idle status have passed.

    After a loss, the open requests are in doubt. A kernel takes requests in order, so a status
    for a later one proves that they have ended, and what is missing is then made up. A probe
    makes sure that there is a later one.
    """

    def __init__(
        self, loop: Loop, key: str, receiver: Receiver, send: Callable[[str, Frames], None]
    ) -> None:
        self._loop, self._receiver, self._send = loop, receiver, send
        self._session = Session(key=key.encode(), username=OWN_USERNAME)
        self._open: dict[str, _Request] = {}
        self._kernel_info: Json | None = None
        self._closed = False

    @property
    def awaited(self) -> bool:
        """Whether somebody is waiting for a cell."""
        return any(request.message.is_cell for request in self._open.values())

    def has_open_cell(self, up_to: int) -> bool:
        """Whether a cell among the messages up to this number has not been seen to end."""
        return bool(_unfinished_cells([r for r in self._open.values() if r.number <= up_to]))

    def sent(self, channel: str, frames: Frames, number: int) -> None:
        message = KernelMessage(channel, frames)
        if channel == "shell" and message.type.endswith("_request"):
            self._open.setdefault(message.id, _Request(message, number))
            if len(self._open) > _MAX_OPEN:
                del self._open[next(iter(self._open))]

    def withdraw_cells(self, after: int) -> dict[int, str]:
        """Cease to follow the cells past this number. Gives the id of each, by its number."""
        cells = {
            request.number: id
            for id, request in self._open.items()
            if request.number > after and request.message.is_cell
        }
        for id in cells.values():
            del self._open[id]
        return cells

    def filler(self) -> Frames:
        """A request that changes nothing, and whose reply reaches no client."""
        return list(self._session.serialize(self._session.msg("kernel_info_request")))

    def refuse(self, channel: str, frames: Frames, why: str) -> None:
        """Answer a message that cannot be sent."""
        request = _Request(KernelMessage(channel, frames), 0)
        if channel == "shell" and request.message.type.endswith("_request"):
            self._fail(request, "MessageTooLarge", why)
            self._make_up(request, "iopub", "status", {"execution_state": "idle"})
            # Later, so that the sender has finished sending.
            self._loop.call_later(0, partial(self._make_up_reply, request))
        else:
            self._receiver.tell(why)

    def from_kernel(self, channel: str, frames: Frames) -> None:
        message = KernelMessage(channel, frames)
        request = self._open.get(message.parent_id) if self._open else None
        if request is None:
            self._receiver.from_kernel(channel, frames)
            return
        if channel == "iopub" and message.type == "status":
            self._end_those_before(request)
        if request.doubted and not request.started and _follows_the_start(message, request):
            self._receiver.on_loss(_START_UNSEEN, [request.message])
        if not request.probe:
            self._receiver.from_kernel(channel, frames)
        self._note(request, message)

    def forgotten(self, up_to: int) -> None:
        """The agent has started afresh, and may or may not have had messages up to this number."""
        doubted = [request for request in self._open.values() if request.number <= up_to]
        if cells := _unfinished_cells(doubted):
            self._receiver.on_loss(_INTERRUPTED, cells)
        self._mark_in_doubt(doubted)

    def lost(self, why: str) -> None:
        """The agent has dropped some of the kernel's messages."""
        requests = list(self._open.values())
        is_news = why or not any(request.doubted for request in requests)
        text = f"{_DROPPED} {why}".strip() if is_news else ""
        # Output comes in order, so what is missing is of the first cell that has yet to go idle.
        if cells := _unfinished_cells(requests):
            self._receiver.on_loss(text, cells)
        elif text:
            self._receiver.tell(text)
        self._mark_in_doubt(requests)

    def look_for_lost_statuses(self) -> None:
        """Call now and then. A kernel drops output, statuses too, when the network is slower."""
        answered = [request for request in self._open.values() if request.replied]
        self._mark_in_doubt(
            [request for request in answered if request.overdue and not request.doubted]
        )
        for request in answered:
            request.overdue = not request.probe

    def close(self) -> None:
        self._closed = True

    def _note(self, request: _Request, message: KernelMessage) -> None:
        if message.channel == "shell":
            request.replied = True
            if message.type == "kernel_info_reply":
                self._kernel_info = message.content
            if request.probe:
                self._loop.call_later(_REPLY_LAG, partial(self._check_probe, request))
        elif message.type == "status":
            request.started = True
            request.idle |= message.content.get("execution_state") == "idle"
        else:
            request.started = True
            if message.type == "error":
                request.error = message.content
            elif message.type in ("execute_input", "execute_result") and request.count is None:
                request.count = message.content.get("execution_count")
        self._settle(request)

    def _settle(self, request: _Request) -> None:
        if request.idle and request.replied:
            self._open.pop(request.message.id, None)
        elif request.idle and request.doubted:
            self._loop.call_later(_REPLY_LAG, partial(self._make_up_reply, request))

    def _mark_in_doubt(self, requests: list[_Request]) -> None:
        for request in requests:
            request.doubted = True
            self._settle(request)
        for subshell in {r.subshell for r in requests if not r.idle and not r.probe}:
            probe = self._session.msg("kernel_info_request")
            if subshell:
                probe["header"]["subshell_id"] = subshell
            frames = self._session.serialize(probe)
            self._open[probe["msg_id"]] = _Request(KernelMessage("shell", frames), 0, probe=True)
            self._send("shell", frames)

    def _check_probe(self, probe: _Request) -> None:
        """Ask again if its statuses were lost as well. A subshell that is gone sends none."""
        if not self._closed and not probe.started:
            self._mark_in_doubt([r for r in self._open.values() if r.doubted and not r.subshell])

    def _end_those_before(self, later: _Request) -> None:
        ended = []
        for request in self._open.values():
            if request is later:
                break
            if request.doubted and not request.idle and request.subshell == later.subshell:
                ended.append(request)
        for request in ended:
            if not request.started and not request.replied:
                self._fail(request, "ConnectionLost", _UNKNOWN, as_gap=True)
            elif request.message.is_cell and not request.error:
                self._receiver.on_loss(_END_UNSEEN, [request.message])
            self._make_up(request, "iopub", "status", {"execution_state": "idle"})
            request.idle = True
            self._settle(request)

    def _fail(self, request: _Request, name: str, text: str, *, as_gap: bool = False) -> None:
        request.error = {"ename": name, "evalue": text, "traceback": [f"{name}: {text}"]}
        if as_gap and request.message.notebook_cell:  # a saved error would say that it had failed
            self._receiver.on_loss(text, [request.message])
        elif request.message.is_cell:
            self._make_up(request, "iopub", "error", request.error)

    def _make_up_reply(self, request: _Request) -> None:
        if request.replied:
            return
        request.replied = True
        self._settle(request)
        kind = request.message.type.removesuffix("_request")
        content: Json = {"status": "error", "ename": "ConnectionLost", "evalue": _UNKNOWN}
        content |= {"traceback": [], **(request.error or {})}
        if kind == "execute":
            if not request.error:
                content = dict(CELL_SUCCEEDED)
            content["execution_count"] = request.count
        elif kind == "kernel_info" and self._kernel_info:
            content = self._kernel_info
        self._make_up(request, "shell", f"{kind}_reply", content)

    def _make_up(self, request: _Request, channel: str, kind: str, content: Json) -> None:
        if not self._closed and not request.probe:
            message = self._session.msg(kind, content, parent={"header": request.message.header})
            route = request.message.route if channel == "shell" else [kind.encode()]
            self._receiver.from_kernel(channel, self._session.serialize(message, route))


def _follows_the_start(message: KernelMessage, request: _Request) -> bool:
    """Whether this is of a cell, and is not one of the two messages that a cell begins with."""
    if not request.message.is_cell or message.channel != "iopub" or message.type == "execute_input":
        return False
    return message.type != "status" or message.content.get("execution_state") != "busy"


def _unfinished_cells(requests: list[_Request]) -> list[KernelMessage]:
    return [request.message for request in requests if request.message.is_cell and not request.idle]
