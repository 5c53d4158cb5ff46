"""The protocol that carries a kernel's channels over an agent's TLS port.

It opens with a `Greeting` and an `Admission` (see `handshake`). From then on each side
numbers its messages and keeps them until the other acknowledges them, so that a new connection
can take over where a broken one left off.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from .errors import InvalidError, TooLargeError, error_from_code
from .fields import Id, Message
from .sizes import MIB, format_size

PROTOCOL = 1

MAX_GREETING = 4096
MAX_MESSAGE = 256 * MIB
MAX_PARTS = 2**16 - 1
MAX_CONDUITS = 4
"""For each kernel."""
ACK_BYTES = MIB
"""Each side acknowledges after this much, and at every tick."""
TICK = 3.0
SILENT_TICKS = 4
"""A connection on which nothing has arrived for this many ticks is dead."""

# Kind, count of parts, number, size of the rest; then each part's size; then the parts.
_HEAD = struct.Struct("!BHQI")


class Kind(IntEnum):
    """What a packet carries."""

    # These three, and the layout of a packet, are the same in every version.
    GREETING = 1
    ADMISSION = 2
    REFUSAL = 3  # its parts are an error's code and message
    ACK = 4  # its number is that of the last message received
    BYE = 5  # from the agent: the kernel has ended, and all of its messages have been sent
    LOSS = 6  # numbered like a message, where some may be missing
    SHELL = 7
    IOPUB = 8
    STDIN = 9
    CONTROL = 10
    WATCHED = 11  # its number is 1 if a browser is connected, as is assumed at first, and else 0
    # A shell's. They are not numbered, and ACK answers each INPUT.
    INPUT = 12  # with no part, the end of the input
    OUTPUT = 13  # its number is 1 for standard output, and 2 for standard error
    RESIZE = 14  # its number is the rows times 65536, plus the columns
    SIGNAL = 15  # its part is a name, such as INT
    EXIT = 16  # its number is the exit status, and its part may say why
    PING = 17


KIND_OF = {kind.name.lower(): kind for kind in (Kind.SHELL, Kind.IOPUB, Kind.STDIN, Kind.CONTROL)}
CHANNEL_OF = {int(kind): channel for channel, kind in KIND_OF.items()}


class Greeting(Message):
    """A client's first packet: which kernel it wants, and which stream it would resume."""

    protocol: int = PROTOCOL
    route: str = ""
    ticket: str = Field(default="", repr=False)
    conduits: Annotated[list[Id], Field(max_length=MAX_CONDUITS)] = []
    """The ids of the streams that this client has had. It resumes the last, if that still exists.

    Released agents and clients know a stream by this name, so the field keeps it.
    """
    received: int = 0
    port: int | None = Field(default=None, gt=0, lt=2**16)
    """Asks for this port of the kernel instead. Once admitted, the connection is a plain stream."""
    shell: bool = False
    """Claims the shell that the ticket was made for instead."""


class Admission(Message):
    """The agent's answer to a greeting: the stream's id, and how many messages it has had."""

    conduit: Id
    received: int
    says_bye: bool = False
    """An older agent does not."""


class Packet(NamedTuple):
    """One unit of the tunnel's protocol, decoded."""

    kind: int
    number: int
    parts: list[bytes]


def encode(kind: Kind, number: int = 0, parts: Sequence[bytes | memoryview] = ()) -> bytes:
    sizes = [len(part) for part in parts]
    size = 4 * len(sizes) + sum(sizes)
    if size > MAX_MESSAGE or len(sizes) > MAX_PARTS:
        raise TooLargeError(
            f"A message of {format_size(size)} in {len(sizes)} parts cannot pass between "
            f"machines. The most is {format_size(MAX_MESSAGE)} in {MAX_PARTS} parts."
        )
    head = _HEAD.pack(kind, len(sizes), number, size)
    return b"".join([head, struct.pack(f"!{len(sizes)}I", *sizes), *parts])


def encode_message(kind: Kind, message: Message) -> bytes:
    return encode(kind, parts=[message.model_dump_json().encode()])


def raise_refusal(answer: Packet) -> None:
    if answer.kind == Kind.REFUSAL:
        code, _, message = b" ".join(answer.parts).decode(errors="replace").partition(" ")
        raise error_from_code(code, message)


class Decoder:
    """Cuts a stream into packets, refusing one past `limit` as soon as its size is known."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self.limit = limit
        self._buffer = bytearray()

    @property
    def missing(self) -> int:
        """The bytes that can be read without passing the end of the next packet."""
        whole = len(self._buffer) >= _HEAD.size
        size: int = _HEAD.unpack_from(self._buffer)[-1] if whole else 0
        return _HEAD.size + size - len(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def __iter__(self) -> Iterator[Packet]:
        """Take out the packets that are whole."""
        buffer = self._buffer
        while len(buffer) >= _HEAD.size:
            kind, count, number, size = _HEAD.unpack_from(buffer)
            if size > self.limit or size < 4 * count:
                raise InvalidError("The other end does not speak the tunnel's protocol.")
            if len(buffer) < _HEAD.size + size:
                return
            sizes = struct.unpack_from(f"!{count}I", buffer, _HEAD.size)
            if 4 * count + sum(sizes) != size:
                raise InvalidError("A packet's parts do not add up to its size.")
            parts, start = [], _HEAD.size + 4 * count
            with memoryview(buffer) as view:
                for length in sizes:
                    parts.append(view[start : start + length].tobytes())
                    start += length
            del buffer[:start]
            yield Packet(kind, number, parts)
