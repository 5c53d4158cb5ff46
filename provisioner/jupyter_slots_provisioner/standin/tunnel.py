"""The client's end of the tunnel to a kernel on another machine. See `core.tunnel`."""

import contextlib
import logging
import ssl
import threading
import time
from collections import deque
from functools import partial
from itertools import chain

from jupyter_slots.core import tunnel
from jupyter_slots.core.backoff import backoff
from jupyter_slots.core.channels import Endpoint, TunnelEndpoint
from jupyter_slots.core.errors import (
    ConflictError,
    SlotsError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from jupyter_slots.core.handshake import dial, ticket_for
from jupyter_slots.core.sizes import format_size
from jupyter_slots.core.tunnel import Admission, Decoder, Greeting, Kind, Packet

from .frames import Frames
from .loop import READ, WRITE, Loop
from .recovery import Recovery
from .upstream import Receiver

_QUIET_OUTAGE = 10  # a shorter one is not worth a line in the notebook
_CHUNK = 2**16
_READS_PER_TURN = 64

log = logging.getLogger(__name__)


class TunnelUpstream:
    """A connection to a kernel through its agent's TLS port, which outlasts a broken network.

    Each message is delivered at most once. The agent says which it has, and the rest are sent
    again. If it has forgotten, as after a restart, `Recovery` answers those that it may have had.
    """

    def __init__(self, loop: Loop, endpoint: TunnelEndpoint, key: str, receiver: Receiver) -> None:
        self._loop, self._endpoint, self._receiver = loop, endpoint, receiver
        self._ticket = ticket_for(key)
        self._recovery = Recovery(loop, key, receiver, self.send)
        self._closed = threading.Event()
        self._socket: ssl.SSLSocket | None = None
        self._decoder = Decoder()
        self._stream_ids: list[str] = []
        self._kept: deque[tuple[int, bytes]] = deque()  # until the agent acknowledges them
        self._unwritten: deque[memoryview] = deque()
        self._kept_size = self._unacknowledged = self._silent_ticks = 0
        self._numbered = self._written = self._received = 0
        self._complained, self._watched = False, True
        self._awaits_bye = False

    def open(self) -> None:
        self._timer = self._loop.call_later(tunnel.TICK, self._tick)
        self._reconnect()

    def send(self, channel: str, frames: Frames) -> None:
        try:
            packet = self._encode(channel, frames)
        except TooLargeError as error:
            self._recovery.refuse(channel, frames, str(error))
            return
        self._numbered += 1
        self._kept.append((self._numbered, packet))
        self._kept_size += len(packet)
        if self._socket:
            self._written = self._numbered
            self._write(packet)
        self._recovery.sent(channel, frames, self._numbered)

    def recall(self) -> list[str]:
        """A harmless message takes each one's place, as the agent counts on their numbers."""
        cells = self._recovery.withdraw_cells(after=self._written)
        for index, (number, packet) in enumerate(list(self._kept)):
            if number in cells:
                parts = [memoryview(frame) for frame in self._recovery.filler()]
                filler = tunnel.encode(tunnel.KIND_OF["shell"], number, parts)
                self._kept[index] = number, filler
                self._kept_size += len(filler) - len(packet)
        return list(cells.values())

    def redirect(self, endpoint: Endpoint) -> None:
        if isinstance(endpoint, TunnelEndpoint):
            self._endpoint = endpoint

    def set_watched(self, watched: bool) -> None:
        if watched != self._watched:
            self._watched = watched
            self._write(tunnel.encode(Kind.WATCHED, watched))

    def close(self) -> bool:
        self._closed.set()
        self._timer.cancel()
        self._on_ready()
        if not self._unwritten:
            self._write(tunnel.encode(Kind.BYE))
        self._hang_up()
        self._recovery.close()
        return self._awaits_bye and self._recovery.has_open_cell(up_to=self._written)

    def _encode(self, channel: str, frames: Frames) -> bytes:
        parts = [memoryview(frame) for frame in frames]
        packet = tunnel.encode(tunnel.KIND_OF[channel], self._numbered + 1, parts)
        if self._kept_size > tunnel.MAX_MESSAGE:
            raise TooLargeError(
                f"This was not sent: {format_size(self._kept_size)} of earlier messages have yet "
                "to reach the kernel's machine."
            )
        return packet

    def _reconnect(self) -> None:
        greeting = Greeting(
            route=self._endpoint.route,
            ticket=self._ticket,
            conduits=self._stream_ids,
            received=self._received,
        )
        self._complained = False
        threading.Thread(
            target=self._keep_dialling, args=[greeting], name="slots-tunnel", daemon=True
        ).start()

    def _keep_dialling(self, greeting: Greeting) -> None:
        """On a thread of its own, since name look-ups and handshakes block."""
        began = time.monotonic()
        for pause in chain([0], backoff(0.02, 2, jitter=0.5)):
            if self._closed.wait(pause):
                return
            try:
                connection, admission = dial(self._endpoint, greeting)
            except UnavailableError:  # the kernel is still starting
                began = time.monotonic()
            except (OSError, ValueError, SlotsError) as error:
                lasting = isinstance(error, UnauthenticatedError | ConflictError)
                if lasting or time.monotonic() - began > _QUIET_OUTAGE:
                    self._loop.submit(partial(self._complain, error))
            else:
                self._loop.submit(partial(self._resume, connection, admission))
                return

    def _complain(self, error: Exception) -> None:
        if self._complained or self._closed.is_set():
            return
        if not self._stream_ids or self._recovery.awaited:
            self._complained = True
            text = (
                f"This kernel cannot be reached at {self._endpoint.host}, port "
                f"{self._endpoint.port} ({error}). Still trying; cells wait until it answers."
            )
            log.warning("%s", text)
            self._receiver.tell(text)

    def _resume(self, connection: ssl.SSLSocket, admission: Admission) -> None:
        if self._closed.is_set():
            connection.close()
            return
        fresh = admission.conduit not in self._stream_ids
        forgotten = self._written if fresh else 0
        if fresh:
            self._stream_ids = [*self._stream_ids, admission.conduit][-tunnel.MAX_CONDUITS :]
            self._received = 0
        self._forget(max(admission.received, forgotten))
        self._socket, self._silent_ticks, self._awaits_bye = connection, 0, admission.says_bye
        if not self._watched:
            self._unwritten.append(memoryview(tunnel.encode(Kind.WATCHED, False)))
        self._unwritten.extend(memoryview(packet) for _, packet in self._kept)
        self._written = self._numbered
        self._loop.watch(connection.fileno(), self._on_ready)
        if forgotten:
            self._recovery.forgotten(forgotten)
        self._on_ready()

    def _on_ready(self) -> None:
        try:
            self._read()
        except (OSError, SlotsError):
            self._broke()
        if self._unwritten:
            self._flush()

    def _read(self) -> None:
        for _ in range(_READS_PER_TURN):
            for packet in self._decoder:
                self._take(packet)
            if not self._socket:
                return
            try:
                data = self._socket.recv(_CHUNK)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                return
            if not data:
                raise ConnectionResetError
            self._silent_ticks = 0
            self._unacknowledged += len(data)
            self._decoder.feed(data)
        for packet in self._decoder:
            self._take(packet)

    def _take(self, packet: Packet) -> None:
        kind, number, parts = packet
        if kind == Kind.ACK:
            self._forget(number)
        elif kind == Kind.BYE:
            self._awaits_bye = False
        elif number > self._received:
            gap, self._received = number > self._received + 1, number
            if gap or kind == Kind.LOSS:
                why = b"".join(parts).decode(errors="replace") if kind == Kind.LOSS else ""
                self._recovery.lost(why)
            if kind in tunnel.CHANNEL_OF and parts:
                self._recovery.from_kernel(tunnel.CHANNEL_OF[kind], parts)
            if self._unacknowledged >= tunnel.ACK_BYTES:
                self._acknowledge()

    def _acknowledge(self) -> None:
        self._unacknowledged = 0
        self._write(tunnel.encode(Kind.ACK, self._received))

    def _forget(self, up_to: int) -> None:
        while self._kept and self._kept[0][0] <= up_to:
            self._kept_size -= len(self._kept.popleft()[1])

    def _write(self, packet: bytes) -> None:
        if self._socket:
            self._unwritten.append(memoryview(packet))
            self._flush()

    def _flush(self) -> None:
        if not (connection := self._socket):
            return
        try:
            with contextlib.suppress(ssl.SSLWantReadError, ssl.SSLWantWriteError):
                while self._unwritten:
                    rest = self._unwritten[0][connection.send(self._unwritten[0][:_CHUNK]) :]
                    self._unwritten.popleft()
                    if rest:
                        self._unwritten.appendleft(rest)
        except OSError:
            self._broke()
        else:
            events = READ | WRITE if self._unwritten else READ
            self._loop.watch(connection.fileno(), self._on_ready, events)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(tunnel.TICK, self._tick)
        self._silent_ticks += 1
        if self._silent_ticks > tunnel.SILENT_TICKS:
            self._broke()
        elif self._socket:
            self._recovery.look_for_lost_statuses()
            self._acknowledge()

    def _broke(self) -> None:
        if self._socket:
            self._hang_up()
            if not self._closed.is_set():
                self._reconnect()

    def _hang_up(self) -> None:
        if self._socket:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()
        self._socket, self._decoder = None, Decoder()
        self._unwritten.clear()
