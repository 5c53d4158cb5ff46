"""The stand-in's connection to one process of a kernel."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Protocol

import zmq
from jupyter_client.session import Session

from jupyter_slots.core.channels import (
    CurveEndpoint,
    Endpoint,
    LocalEndpoint,
    curve_keys,
)

from .frames import Frames, KernelMessage, receive_frames, send_frames
from .loop import Loop

_KINDS = {"iopub": zmq.SUB, "shell": zmq.DEALER, "stdin": zmq.DEALER, "control": zmq.DEALER}
_RECONNECT_MS = 5  # a warm kernel's sockets appear within a few dozen
_MOST_DRAINED = 1000  # a kernel that is still alive may never fall silent


class Receiver(Protocol):
    """What an upstream hands the kernel's messages to."""

    def from_kernel(self, channel: str, frames: Frames) -> None:
        """Take one message, as a DEALER or SUB socket connected to the kernel would give it."""

    def tell(self, text: str) -> None:
        """Say something in the running cell, or else in the next one."""

    def on_loss(self, text: str, cells: list[KernelMessage]) -> None:
        """Messages of these cells may have been lost. `text`, if any, is for the first of them."""


class Upstream(Protocol):
    """A connection to one process of a kernel. It never blocks the loop's thread."""

    def open(self) -> None:
        """Begin to connect. From then on it reconnects by itself."""

    def send(self, channel: str, frames: Frames) -> None:
        """Deliver in order and at most once, keeping the message until there is a connection."""

    def recall(self) -> list[str]:
        """Take back the cells that have certainly not left, and give their ids."""

    def redirect(self, endpoint: Endpoint) -> None:
        """The same process is reached there from now on."""

    def set_watched(self, watched: bool) -> None:
        """Tell the agent whether a browser is connected. At first it takes that one is."""

    def close(self) -> bool:
        """Hand over what has already arrived, drop what is unsent, and call back no more.

        Return True if a cell may have put out more than has come.
        """


class DirectUpstream:
    """ZeroMQ sockets to a kernel on this machine."""

    def __init__(
        self,
        loop: Loop,
        endpoint: LocalEndpoint,
        key: str,
        receiver: Receiver,
        context: zmq.SyncContext,
    ) -> None:
        self._loop, self._endpoint, self._key = loop, endpoint, key
        self._receiver, self._context = receiver, context
        self._watched = False

    def open(self) -> None:
        context, endpoint = self._context, self._endpoint
        # A kernel sends `input_request` to the identity that sent the cell.
        identity = uuid.uuid4().hex.encode()
        self._presence = context.socket(zmq.SUB)
        self._presence.linger, self._presence.reconnect_ivl_max = 0, 500
        self._presence.subscribe(identity)
        self.set_watched(True)
        if endpoint.presence:
            self._presence.connect(endpoint.presence)
        # Nothing comes, but only a socket that is polled subscribes again at a restarted agent.
        self._loop.watch(self._presence, self._presence.recv_multipart)
        self._sockets = {channel: context.socket(kind) for channel, kind in _KINDS.items()}
        for channel, socket in self._sockets.items():
            socket.linger = socket.sndhwm = socket.rcvhwm = 0
            socket.reconnect_ivl = _RECONNECT_MS
            socket.identity = identity
            if isinstance(endpoint, CurveEndpoint):
                public, socket.curve_secretkey = curve_keys(self._key)
                socket.curve_publickey = socket.curve_serverkey = public
            socket.connect(endpoint.url(channel))
            self._loop.watch(socket, partial(self._read, channel))
        self._sockets["iopub"].subscribe(b"")

    def send(self, channel: str, frames: Frames) -> None:
        send_frames(self._sockets[channel], frames)

    def recall(self) -> list[str]:
        return []

    def redirect(self, endpoint: Endpoint) -> None:
        """A local kernel's sockets are its own, and never move."""

    def set_watched(self, watched: bool) -> None:
        if watched != self._watched:
            self._watched = watched
            (self._presence.subscribe if watched else self._presence.unsubscribe)(b"")

    def close(self) -> bool:
        for channel, socket in self._sockets.items():
            for _ in range(_MOST_DRAINED):
                if not socket.poll(0):
                    break
                self._read(channel)
            self._loop.unwatch(socket)
            socket.close()
        self._loop.unwatch(self._presence)
        self._presence.close()
        return False

    def _read(self, channel: str) -> None:
        self._receiver.from_kernel(channel, receive_frames(self._sockets[channel]))


class ResigningUpstream:
    """Leads to a kernel whose key is not our clients', as when an earlier server started it."""

    def __init__(
        self,
        connect: Callable[[Receiver], Upstream],
        receiver: Receiver,
        ours: Session,
        theirs: str,
    ) -> None:
        self._ours, self._theirs = ours, Session(key=theirs.encode())
        self._receiver, self.tell, self.on_loss = receiver, receiver.tell, receiver.on_loss
        self._upstream = connect(self)
        self.recall, self.redirect = self._upstream.recall, self._upstream.redirect
        self.set_watched = self._upstream.set_watched
        self.open, self.close = self._upstream.open, self._upstream.close

    def send(self, channel: str, frames: Frames) -> None:
        self._upstream.send(channel, KernelMessage(channel, frames).signed_with(self._theirs))

    def from_kernel(self, channel: str, frames: Frames) -> None:
        self._receiver.from_kernel(channel, KernelMessage(channel, frames).signed_with(self._ours))
