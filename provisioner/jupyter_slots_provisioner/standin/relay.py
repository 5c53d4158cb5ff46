"""Passes messages between a kernel's clients and its process, or holds them until it has one."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from jupyter_slots.core.channels import OWN_USERNAME, Endpoint, TunnelEndpoint

from .answers import KernelInfo
from .audience import Audience
from .cell_progress import CellProgress
from .frames import Frames, KernelMessage
from .held_requests import HeldRequests
from .loop import Loop
from .recording import Recording
from .recovery import CELL_SUCCEEDED
from .sockets import ClientSockets
from .subshells import Subshells
from .tunnel import TunnelUpstream
from .upstream import DirectUpstream, Receiver, ResigningUpstream, Upstream

NOT_RUN = "This cell was waiting, and did not run."

_CUT_OFF = "The connection broke before this kernel ended, so some output may have been lost here."
_END_UNHEARD = (
    "This cell ended before its kernel went to sleep, but its last output was lost, "
    "with any error that it raised."
)
_FATE_UNKNOWN = "This cell may or may not have run before its kernel went to sleep."
_PROBE_AGAIN = 0.005  # seconds, times the number of probes so far
_ANSWERED = {"reply", "idle"}

_said_in_this_server: set[str] = set()


class StandInListener(Protocol):
    """What the stand-in reports its events to."""

    def on_demand(self) -> None:
        """Somebody needs the kernel that is not there."""

    def on_answer(self) -> None:
        """The process has answered. Requests are held until `StandIn.relay` is called."""

    def before_stop_request(self) -> None:
        """A request to interrupt or shut down has come. Detaching now keeps it from the kernel."""

    def on_shutdown_request(self) -> None: ...

    def on_interrupt_request(self) -> None:
        """Only while there is no kernel to pass it to."""

    def on_unseen(self, unseen: bool) -> None:
        """Output has come with no browser connected, or one has connected since."""

    def on_cell(self) -> None:
        """A cell is being sent to a server's kernel."""

    def on_missed_text(self, text: str) -> None:
        """A cell is about to run, for a client that has not had this."""


class StandIn:
    """Holds requests until a kernel answers, then relays both ways untouched.

    A request goes to one kernel process at most: if that dies, it fails and is never sent again.
    Only one that a sleeping process provably never began is taken back.
    Everything here runs on the loop's thread.
    """

    def __init__(
        self,
        loop: Loop,
        sockets: ClientSockets,
        info: KernelInfo,
        listener: StandInListener,
        is_watched: Callable[[], bool] | None = None,
    ) -> None:
        """Only a kernel in a server has `is_watched`. Any other's outputs are not recorded here."""
        self.ready = False
        self.held = HeldRequests(sockets, info)
        self.address: tuple[Endpoint, str] | None = None
        self._loop, self._sockets, self._info = loop, sockets, info
        self._listener = listener
        self.recording = Recording(loop)
        self.audience = Audience(
            loop, is_watched or (lambda: True), lambda: self.busy, self._on_audience_change
        )
        self._in_server, self._unseen = is_watched is not None, False
        self._upstream: Upstream | None = None
        self._running: dict[str, KernelMessage] = {}
        self._progress = CellProgress()
        self._relays_output = self._was_cut_off = False
        self._subshells = Subshells()
        self._notes: dict[str, bool] = {}
        self._probes: set[str] = set()
        self._heard: set[str] = set()
        self._early_input: KernelMessage | None = None

    def start(self) -> None:
        """Begin to take requests from clients."""
        self._sockets.listen(self._from_client, self.held.greet)
        if self._in_server:
            self._sockets.admit = self._to_clients

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def cells(self) -> frozenset[str]:
        """The ids of those that the kernel has yet to answer."""
        return frozenset(self._running)

    def has_passed(self, cells: frozenset[str]) -> bool:
        """Whether the kernel is done with these, and at work on a later one."""
        return self.busy and cells.isdisjoint(self._running)

    @property
    def notes(self) -> list[str]:
        """What the next cell will be told of this kernel."""
        return [text for text, once_per_server in self._notes.items() if not once_per_server]

    def attach(self, endpoint: Endpoint, key: str | None = None) -> None:
        """Connect to a process, and ask it for its `kernel_info` until it answers."""
        self.detach()
        key = key or self._sockets.key
        self.address = (endpoint, key)
        connect = partial(self._connect, endpoint, key)
        if key == self._sockets.key:
            self._upstream = connect(self)
        else:
            self._upstream = ResigningUpstream(connect, self, self._sockets.signer, key)
        self._upstream.open()
        self._upstream.set_watched(self.audience.watched)
        self._probe()
        if reply := self._early_input:
            self._early_input = None
            self._upstream.send(reply.channel, reply.frames)

    def relay(self) -> None:
        """Send the held requests to the process, and relay both ways from now on."""
        self.ready = self._relays_output = True
        for request in self.held.release():
            self._forward(request)

    def hold(self) -> None:
        """Hold new requests until `relay`, and go on passing on what the process says."""
        if self.ready:
            self.ready = False
            self._progress.on_hold()

    def take_back(self, last_run: str | None) -> None:
        """Detach from a process that has gone to sleep, and hold again what it never began."""
        unsent = self._upstream.recall() if self._upstream else []
        self.detach()
        self._subshells.on_sleep()
        sent, self._running = list(self._running.values()), {}
        ran, unknown, unbegun = self._progress.sort(sent, last_run, unsent)
        self.recording.on_loss([*ran, *unknown])
        for request in ran:
            if request.notebook_cell:  # a saved error would say that it had failed
                self._sockets.mark_gap(_END_UNHEARD, request)
                self._sockets.reply(request, CELL_SUCCEEDED)
            else:
                self._fail([request], "ConnectionLost", _END_UNHEARD)
        self._fail(unknown, "ConnectionLost", _FATE_UNKNOWN)
        self.recording.on_take_back(unbegun)
        self.held.put_back(unbegun)

    def redirect(self, endpoint: Endpoint) -> None:
        if self._upstream and self.address:
            self.address = (endpoint, self.address[1])
            self._upstream.redirect(endpoint)

    def detach(self) -> None:
        upstream, self._upstream = self._upstream, None
        if upstream:
            self._was_cut_off = upstream.close()
        self.held.forget_earlier_cell()
        self.ready, self._relays_output, self.address = False, False, None
        self._probes, self._heard = set(), set()

    def fail_all(self, name: str, text: str) -> bool:
        """Fail the running cells and the held ones. True if there was one to show `text`."""
        running, self._running = list(self._running.values()), {}
        return any([self._fail(running, name, text), self.fail_held(name, text)])

    def fail_died(self, text: str) -> bool:
        """As `fail_all`, for a process that has died and been detached from."""
        if self._was_cut_off and (cell := self._running_cell()):
            self._sockets.mark_gap(_CUT_OFF, cell)
        return self.fail_all("KernelDied", text)

    def fail_held(self, name: str, text: str) -> bool:
        return self._fail(self.held.take_code(), name, text)

    def recall_unsent(self) -> bool:
        """Fail the cells that wait for a connection to the kernel. True if there were any."""
        ids = self._upstream.recall() if self._upstream else []
        cells = [self._running.pop(id) for id in ids if id in self._running]
        return self._fail(cells, "KeyboardInterrupt", NOT_RUN)

    def interrupt_by_message(self) -> None:
        if self._upstream:
            self._upstream.send("control", self._sockets.compose("interrupt_request", {}))

    def tell(self, text: str, *, once_per_server: bool = False) -> None:
        self._notes[text] = once_per_server
        if cell := self._running_cell():
            self._say_notes(cell)

    def retract(self, text: str) -> None:
        """Drop a note that no cell has shown yet."""
        self._notes.pop(text, None)

    def from_kernel(self, channel: str, frames: Frames) -> None:
        message = KernelMessage(channel, frames)
        if not self._relays_output:
            self._from_starting_kernel(message)
            return
        if channel == "iopub" and _is_for_us(message):
            return
        if channel == "iopub" and message.type == "status" and message.parent_id in self._running:
            self._progress.begun = message.parent_id
        # A reply to a request of our own has no route, so the socket drops it.
        self._sockets.send(channel, frames)
        if channel == "shell" and self._running:
            if self._running.pop(message.parent_id, None):
                self._progress.answered = message.parent_id
        elif channel == "control":
            self._subshells.on_control_reply(message)

    def on_loss(self, text: str, cells: list[KernelMessage]) -> None:
        if text:
            self._sockets.mark_gap(text, cells[0])
        self.recording.on_loss(cells)

    def _to_clients(self, message: KernelMessage) -> bool:
        admitted = self.audience.admit(message)
        self.recording.on_message(message, watched=self.audience.watched)
        return admitted

    def _on_audience_change(self) -> None:
        if self._upstream:
            self._upstream.set_watched(self.audience.watched)
        if not self.audience.watched:
            self.recording.mark_missed()
        if self._unseen != self.audience.unseen:
            self._unseen = self.audience.unseen
            self._listener.on_unseen(self._unseen)

    def _from_client(self, request: KernelMessage) -> None:
        if self._in_server:
            self.recording.on_request(request)
        if request.type in ("shutdown_request", "interrupt_request"):
            self._listener.before_stop_request()
        if self.ready:
            self._forward(request)
        elif request.type == "shutdown_request":
            self._sockets.answer(request, {"status": "ok", **request.content})
        elif request.type == "interrupt_request":
            self._listener.on_interrupt_request()
            self._sockets.answer(request, {"status": "ok"})
        elif request.channel == "stdin":
            if self._upstream:  # a cell from an earlier server has asked
                self._upstream.send(request.channel, request.frames)
            else:  # its page can be quicker than our taking over its kernel
                self._early_input = request
        else:
            self.held.admit(request)
            debugging = request.type == "debug_request" and "initialize" in request.content.values()
            if request.is_cell or debugging:
                self._listener.on_demand()
        if request.type == "shutdown_request":
            self._listener.on_shutdown_request()

    def _forward(self, request: KernelMessage) -> None:
        assert self._upstream
        if self._in_server and request.is_cell:
            self._before_cell(request)
        if self._notes and request.is_cell:
            self._sockets.set_status("busy", request)
            self._say_notes(request)
        frames = self._subshells.frames_of(request, self._sockets.signer)
        self._upstream.send(request.channel, frames)
        if request.type == "execute_request":
            if not self._running:
                self._progress.on_first_sent()
            self._running[request.id] = request

    def _before_cell(self, cell: KernelMessage) -> None:
        # The server replays to a page that reconnects what it was sent meanwhile.
        replayed_to = None if self.audience.withheld else cell.header.get("session")
        if text := self.recording.take_missed_text(unless_from=replayed_to):
            self._listener.on_missed_text(text)
        self._listener.on_cell()
        self.audience.on_cell()
        self.recording.on_forward(cell)

    def _say_notes(self, cell: KernelMessage) -> None:
        notes, self._notes = self._notes, {}
        for text, once_per_server in notes.items():
            if text not in _said_in_this_server:
                self._sockets.say(text, cell)
            if once_per_server:
                _said_in_this_server.add(text)

    def _running_cell(self) -> KernelMessage | None:
        return next((request for request in self._running.values() if request.is_cell), None)

    def _probe(self) -> None:
        if self._upstream and self._heard != _ANSWERED:
            frames = self._sockets.compose("kernel_info_request", {})
            self._probes.add(KernelMessage("shell", frames).id)
            self._upstream.send("shell", frames)

    def _from_starting_kernel(self, message: KernelMessage) -> None:
        """Output is lost until our subscription holds, so cells wait until a probe's is heard."""
        if message.parent_id not in self._probes:
            if message.channel == "iopub" and message.type not in ("status", "iopub_welcome"):
                self._sockets.send("iopub", message.frames)
            return
        if message.channel == "shell":
            self._heard.add("reply")
            self._sockets.speak_as(message)
            self._info.remember(message.content)
            self._loop.call_later(_PROBE_AGAIN * len(self._probes), self._probe)
        elif message.content.get("execution_state") == "idle":
            self._heard.add("idle")
        if self._upstream and self._heard == _ANSWERED:
            self._probes.clear()
            self._listener.on_answer()

    def _connect(self, endpoint: Endpoint, key: str, receiver: Receiver) -> Upstream:
        if isinstance(endpoint, TunnelEndpoint):
            return TunnelUpstream(self._loop, endpoint, key, receiver)
        return DirectUpstream(self._loop, endpoint, key, receiver, self._sockets.context)

    def _fail(self, requests: list[KernelMessage], name: str, text: str) -> bool:
        """As in a kernel, an error aborts the cells behind it unless it asked otherwise."""
        stopped_subshells: set[str] = set()
        told = False
        for request in requests:
            subshell = str(request.header.get("subshell_id"))
            if subshell in stopped_subshells or not request.is_cell:
                self._sockets.reply(request, {"status": "aborted"})
                continue
            self._sockets.fail(request, name, text)
            told = True
            if request.content.get("stop_on_error", True):
                stopped_subshells.add(subshell)
        return told


def _is_for_us(message: KernelMessage) -> bool:
    """Whether it answers the stand-in's or the agent's own subscription or request."""
    if message.type == "status":
        return message.parent.get("username") == OWN_USERNAME
    return message.type == "iopub_welcome"  # each client has had our own
