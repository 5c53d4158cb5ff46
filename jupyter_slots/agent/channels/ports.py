"""Connections to the ports on which a kernel listens, inside its own network."""

import asyncio
import ctypes
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from ...core import tunnel
from ...core.errors import RefusedError, TooManyError, UnavailableError
from ...core.splice import Streams, splice
from ...core.tunnel import Greeting, Kind

_MOST_CONNECTIONS = 128
_CLONE_NEWNET = 0x40000000


class KernelNetwork:
    """The network namespace of a process, held open so that a reused pid cannot lead elsewhere."""

    def __init__(self, pid: int | None) -> None:
        self._namespace: int | None = None
        self._clients: set[asyncio.StreamWriter] = set()
        with suppress(OSError):
            if pid and not os.path.samefile(path := f"/proc/{pid}/ns/net", "/proc/self/ns/net"):
                self._namespace = os.open(path, os.O_RDONLY)

    async def connect(self, port: int) -> "_Stream":
        """To this port on the kernel's loopback, and never on the machine's."""
        if self._namespace is None:
            raise RefusedError(
                "This kernel's ports cannot be opened. That needs an agent that runs as root, "
                "and a Docker container with a network of its own."
            )
        if len(self._clients) >= _MOST_CONNECTIONS:
            raise TooManyError(f"{_MOST_CONNECTIONS} connections to this kernel are open already.")
        try:
            # A socket stays in the network that it was made in. This thread is never used again.
            pool = ThreadPoolExecutor(1)
            making = pool.submit(_socket_in, os.dup(self._namespace))
            pool.shutdown(wait=False)
            inside = await asyncio.wrap_future(making)
            with ExitStack() as on_failure:
                on_failure.enter_context(inside)
                await asyncio.get_running_loop().sock_connect(inside, ("127.0.0.1", port))
                streams = await asyncio.open_connection(sock=inside)
                on_failure.pop_all()
        except OSError as error:
            raise UnavailableError(
                f"Nothing in this kernel answers on port {port} ({os.strerror(error.errno or 0)})."
            ) from None
        return _Stream(streams, self._clients)

    def close(self) -> None:
        for client in self._clients:
            client.transport.abort()
        if self._namespace is not None:
            os.close(self._namespace)
        self._namespace = None


@dataclass
class _Stream:
    """One connection to a kernel's port, ready to be joined to its client."""

    inside: Streams
    clients: set[asyncio.StreamWriter]

    async def serve(self, greeting: Greeting, client: Streams) -> None:
        _, writer = client
        writer.write(tunnel.encode(Kind.ADMISSION))
        self.clients.add(writer)
        try:
            await splice(client, self.inside)
        finally:
            self.clients.discard(writer)


def _socket_in(namespace: int) -> socket.socket:
    try:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")
    finally:
        os.close(namespace)
    return socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
