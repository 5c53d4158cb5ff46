"""The agent's own connections to a kernel, whose owner it does not trust."""

import asyncio
import os
import socket
import stat
import sys
from functools import cache
from weakref import WeakValueDictionary

import zmq

from ...core.backoff import backoff
from ...core.channels import CurveEndpoint, LocalEndpoint, curve_keys

_MOST_SOCKETS = 16_384
_MAX_FRAME = 2 * 2**30  # ZeroMQ hangs up for good on a kernel that sends more
_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)

_polling: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
"""Several wait for each starting kernel. One polls, and the others wake with it."""


@cache
def context() -> zmq.Context[zmq.Socket[bytes]]:
    """The agent's one. ZeroMQ's own limit of 1,023 sockets would do for under 200 kernels."""
    made: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    made.set(zmq.MAX_SOCKETS, min(made.get(zmq.SOCKET_LIMIT), _MOST_SOCKETS))
    return made


class KernelSockets:
    """Sockets connected to one kernel process, and to nothing else.

    A kernel's owner can write in its socket folder, and could put a link to another socket there.
    So each socket file is opened once, without following links, and ZeroMQ connects and
    reconnects through that descriptor, never by name.
    """

    def __init__(self, endpoint: LocalEndpoint, key: str) -> None:
        self._endpoint = endpoint
        self._key = key
        self._pinned: dict[str, int] = {}
        self._sockets: list[zmq.Socket[bytes]] = []

    async def wait(self, *channels: str) -> None:
        """Return once the kernel listens on these channels. Only then can they be connected."""
        kernel = asyncio.get_running_loop(), self._endpoint.url("shell")
        async with _polling.setdefault(kernel, asyncio.Lock()):
            await self._poll("shell")
        await self._poll(*channels)

    def connect(self, channel: str, *, backlog: int, identity: bytes = b"") -> zmq.Socket[bytes]:
        """A socket that holds at most `backlog` messages each way. iopub's has no subscription."""
        made: zmq.Socket[bytes] = context().socket(zmq.SUB if channel == "iopub" else zmq.DEALER)
        self._sockets.append(made)
        made.linger = 0
        made.rcvhwm = made.sndhwm = backlog
        made.maxmsgsize = _MAX_FRAME
        made.reconnect_ivl_max = 5000
        if identity:
            made.identity = identity
        if isinstance(self._endpoint, CurveEndpoint):
            made.curve_serverkey = curve_keys(self._key)[0]
            made.curve_publickey, made.curve_secretkey = zmq.curve_keypair()
        if channel in self._pinned:
            made.connect(f"ipc:///proc/self/fd/{self._pinned[channel]}")
        else:
            made.connect(self._endpoint.url(channel))
        return made

    def disconnect(self, connected: zmq.Socket[bytes]) -> None:
        self._sockets.remove(connected)
        connected.close()

    def close(self) -> None:
        while self._sockets:
            self._sockets.pop().close()
        while self._pinned:
            # ZeroMQ closes sockets in the background, and must not meet a reused number.
            asyncio.get_running_loop().call_later(1, os.close, self._pinned.popitem()[1])

    async def _poll(self, *channels: str) -> None:
        for pause in backoff(0.005, 0.25, factor=1.05):
            if all(map(self._pin, channels)):
                return
            await asyncio.sleep(pause)

    def _pin(self, channel: str) -> bool:
        if isinstance(self._endpoint, CurveEndpoint) or channel in self._pinned:
            return True
        path = self._endpoint.url(channel).removeprefix("ipc://")
        if sys.platform != "linux":  # only personal sites run there
            return _listens(path)
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return False
        found = os.fstat(descriptor)
        plain = stat.S_ISSOCK(found.st_mode) and found.st_nlink == 1
        if plain and _listens(f"/proc/self/fd/{descriptor}"):
            self._pinned[channel] = descriptor
            return True
        os.close(descriptor)
        return False


def has_input(source: zmq.Socket[bytes]) -> bool:
    """Ask this after every use of a socket: its descriptor tells of a change only once."""
    return bool(int(source.get(_EVENTS)) & _POLLIN)


def receive(source: zmq.Socket[bytes]) -> list[memoryview]:
    """A message that has arrived, without copying it."""
    frames = [source.recv(_NOBLOCK, copy=False)]
    while frames[-1].more:
        frames.append(source.recv(_NOBLOCK, copy=False))
    return [frame.buffer for frame in frames]


def waiting(source: zmq.Socket[bytes], most: int) -> list[list[bytes]]:
    """The messages that have arrived."""
    messages: list[list[bytes]] = []
    while len(messages) < most and has_input(source):
        messages.append(source.recv_multipart())
    return messages


async def readable(*sources: zmq.Socket[bytes], patience: float = 5) -> None:
    """Wait until one may have input, though not for ever: another reader can take a wake-up."""
    if any(map(has_input, sources)):
        return await asyncio.sleep(0)
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    for source in sources:
        loop.add_reader(source.fileno(), woken.set)
    timer = loop.call_later(patience, woken.set)
    try:
        await woken.wait()
    finally:
        timer.cancel()
        for source in sources:
            loop.remove_reader(source.fileno())


def _listens(path: str) -> bool:
    """False for the socket file of a process that has ended."""
    with socket.socket(socket.AF_UNIX) as trial:
        trial.setblocking(False)
        return trial.connect_ex(path) == 0
