"""One client's way to one kernel, which outlasts the connections that carry it."""

import asyncio
from collections import deque
from collections.abc import Callable

import zmq

from ...core import tunnel
from ...core.errors import TooLargeError
from ...core.fields import new_id
from ...core.splice import Streams
from ...core.tunnel import Admission, Decoder, Greeting, Kind, Packet
from .kernel_sockets import KernelSockets, has_input, receive

_BACKLOG = 32  # past this, messages wait in the kernel, whose owner pays for the memory
_BATCH = 256  # messages relayed before other kernels get a turn
_OVERHEAD = 200  # what keeping a message costs, besides its bytes
_READ_SIZE = 2**18
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)


class ClientStream:
    """One client's messages to and from one kernel, kept across reconnections.

    Relays messages untouched, each at most once, and holds about `limit` bytes of them.

    While the client is attached, a full buffer makes the kernel's output wait. While it is cut
    off, the oldest output is dropped instead, and the client sees the gap in the numbers.
    """

    def __init__(
        self,
        sockets: KernelSockets,
        *,
        limit: int,
        lifetime: float,
        on_change: Callable[["ClientStream"], object],
        on_stdin: Callable[[list[bytes]], object],
    ) -> None:
        self.id = new_id()
        self._on_stdin, self._watched = on_stdin, True
        self._loop = asyncio.get_running_loop()
        self._sockets, self._lifetime, self._on_change = sockets, lifetime, on_change
        self._unacked = _Unacknowledged(limit)
        self._received = self._silent_ticks = 0
        self._writer: asyncio.StreamWriter | None = None

    def open(self, former: list[str]) -> None:
        """Connect to the kernel. `former` are the ids of this client's earlier streams."""
        sockets = self._sockets
        self._timer = self._loop.call_later(self._lifetime, self.close)
        iopub = sockets.connect("iopub", backlog=_BACKLOG)
        iopub.subscribe(b"")
        self._senders: dict[int, zmq.Socket[bytes]] = {
            kind: sockets.connect(channel, backlog=_BACKLOG, identity=self.id.encode())
            for channel, kind in tunnel.KIND_OF.items()
            if kind != Kind.IOPUB
        }
        # A cell sent before the agent restarted is answered to the identity that sent it. We only
        # listen there, since some kernels ignore a second connection with the same identity.
        listeners = [
            (tunnel.KIND_OF[channel], sockets.connect(channel, backlog=1, identity=old.encode()))
            for old in former
            for channel in ("shell", "stdin")
        ]
        senders = ((Kind(kind), sender) for kind, sender in self._senders.items())
        self._sources = [(Kind.IOPUB, iopub), *listeners, *senders]
        for kind, source in self._sources:
            self._loop.add_reader(source.fileno(), self._relay, kind, source)

    @property
    def attached(self) -> bool:
        return self._writer is not None

    @property
    def watched(self) -> bool:
        """Whether its messages reach a browser, or a client that has no use for one."""
        return self.attached and self._watched

    @property
    def closed(self) -> bool:
        return not self._sources

    async def serve(self, greeting: Greeting, client: Streams) -> None:
        """Carry on over this connection until it ends, or a newer one takes its place."""
        reader, writer = client
        self._attach(greeting, writer)
        decoder, unacknowledged = Decoder(tunnel.MAX_MESSAGE), 0
        try:
            while (data := await reader.read(_READ_SIZE)) and self._writer is writer:
                self._silent_ticks = 0
                decoder.feed(data)
                for packet in decoder:
                    while self._writer is writer and not self._take(packet):  # noqa: ASYNC110
                        await asyncio.sleep(0.005)
                if (unacknowledged := unacknowledged + len(data)) >= tunnel.ACK_BYTES:
                    unacknowledged = 0
                    self._write(tunnel.encode(Kind.ACK, self._received))
        finally:
            if self._writer is writer:
                self._detach()

    def close(self, *, has_ended: bool = False) -> None:
        """If the kernel `has_ended`, the client is told whether it has had everything."""
        if self.closed:
            return
        self._relay_all()
        if has_ended and not any(has_input(source) for _, source in self._sources):
            self._write(tunnel.encode(Kind.BYE))
        for _, source in self._sources:
            self._loop.remove_reader(source.fileno())
        self._sources = []
        self._sockets.close()
        self._timer.cancel()
        if writer := self._writer:
            self._writer = None
            writer.close()
        self._on_change(self)

    def _attach(self, greeting: Greeting, writer: asyncio.StreamWriter) -> None:
        if self.id in greeting.conduits:
            self._detach()
            self._unacked.acknowledge(greeting.received)
        self._writer, self._silent_ticks, self._watched = writer, 0, True
        admission = Admission(conduit=self.id, received=self._received, says_bye=True)
        self._write(tunnel.encode_message(Kind.ADMISSION, admission), *self._unacked.packets())
        self._set_timer(tunnel.TICK, self._tick)
        self._relay_all()
        self._on_change(self)

    def _detach(self) -> None:
        if self._writer is None:
            return
        self._writer.transport.abort()
        self._writer = None
        if self._unacked.full:  # the kernel was kept waiting, and may have dropped output
            self._unacked.add(Kind.LOSS, [])
        self._set_timer(self._lifetime, self.close)
        self._loop.call_soon(self._relay_all)
        self._on_change(self)

    def _tick(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks > tunnel.SILENT_TICKS:
            self._detach()
        else:
            self._write(tunnel.encode(Kind.ACK, self._received))
            # All streams tick together, so that an idle agent wakes once and not once for each.
            next_tick = (round(self._loop.time() / tunnel.TICK) + 1) * tunnel.TICK
            self._set_timer(next_tick - self._loop.time(), self._tick)
            self._relay_all()

    def _set_timer(self, delay: float, callback: Callable[[], None]) -> None:
        self._timer.cancel()
        self._timer = self._loop.call_later(delay, callback)

    def _take(self, packet: Packet) -> bool:
        """Act on a packet from the client. False if the kernel has no room for it yet."""
        kind, number, parts = packet
        if kind == Kind.ACK:
            self._unacked.acknowledge(number)
            self._relay_all()
        elif kind == Kind.BYE:
            self.close()
        elif kind == Kind.WATCHED:
            self._watched = bool(number)
            self._on_change(self)
        elif kind in self._senders and number > self._received and parts:
            sender = self._senders[kind]
            try:
                for part in parts[:-1]:
                    sender.send(part, _MORE)
                sender.send(parts[-1], _NOBLOCK)
            except zmq.Again:
                return False
            self._received = number
            self._relay(Kind(kind), sender)
        return True

    def _relay_all(self) -> None:
        for kind, source in self._sources:
            self._relay(kind, source)

    def _relay(self, kind: Kind, source: zmq.Socket[bytes]) -> None:
        packets: list[bytes] = []
        while not self.closed and has_input(source) and self._has_room():
            if len(packets) == _BATCH:
                self._loop.call_soon(self._relay, kind, source)
                break
            parts = receive(source)
            packets.append(self._unacked.add(kind, parts))
            if kind == Kind.STDIN:
                self._on_stdin([bytes(part) for part in parts])
        self._write(*packets)

    def _has_room(self) -> bool:
        if self._writer is None:
            self._unacked.drop_oldest_output()
        elif self._writer.transport.get_write_buffer_size() > self._unacked.limit:
            return False  # the client acknowledges what it has not read
        return not self._unacked.full

    def _write(self, *packets: bytes) -> None:
        if packets and self._writer and not self._writer.is_closing():
            self._writer.write(b"".join(packets))


class _Unacknowledged:
    """Numbered packets that the client may not have. Output is kept apart, to be dropped first."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._output: deque[tuple[int, bytes]] = deque()
        self._others: deque[tuple[int, bytes]] = deque()
        self._size = self._number = 0

    @property
    def full(self) -> bool:
        return self._size >= self.limit

    def add(self, kind: Kind, parts: list[memoryview]) -> bytes:
        self._number += 1
        try:
            packet = tunnel.encode(kind, self._number, parts)
        except TooLargeError as error:
            packet = tunnel.encode(Kind.LOSS, self._number, [str(error).encode()])
        (self._output if kind == Kind.IOPUB else self._others).append((self._number, packet))
        self._size += len(packet) + _OVERHEAD
        return packet

    def acknowledge(self, number: int) -> None:
        for kept in (self._output, self._others):
            while kept and kept[0][0] <= number:
                self._size -= len(kept.popleft()[1]) + _OVERHEAD

    def drop_oldest_output(self) -> None:
        while self.full and self._output:
            self._size -= len(self._output.popleft()[1]) + _OVERHEAD

    def packets(self) -> list[bytes]:
        return [packet for _, packet in sorted([*self._output, *self._others])]
