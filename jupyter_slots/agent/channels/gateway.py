"""The agent's one TLS port, through which clients on other machines reach its kernels."""

import asyncio
import hmac
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from traitlets import Float, Int, Unicode
from traitlets.config import Configurable

from ...core import tunnel
from ...core.channels import LocalEndpoint, TunnelEndpoint
from ...core.errors import ConflictError, InvalidError, NotFoundError, SlotsError, UnavailableError
from ...core.handshake import read_greeting, ticket_for
from ...core.paths import write_private
from ...core.shells import ShellTicket
from ...core.sizes import MIB
from ...core.splice import Streams
from ...core.tls import ensure_certificate
from ...core.tunnel import Greeting, Kind
from .kernel_sockets import KernelSockets
from .ports import KernelNetwork
from .stream import ClientStream

USUAL_PORT = 8831
_GREETING_TIME = 10
_TICKET_TIME = 60
_MAX_STRANGERS = 128  # connections that have yet to show a ticket
_LOOPBACK = ("127.0.0.1", "localhost", "::1")

log = logging.getLogger(__name__)


class StreamTransport(Protocol):
    """What serves a client once the gateway has admitted it."""

    async def serve(self, greeting: Greeting, client: Streams) -> None:
        """Carry on over a connection that has shown its ticket, until it ends."""


@dataclass
class _OfferedShell:
    """A shell that starts when its ticket is shown."""

    start: Callable[[Streams], Awaitable[None]]

    async def serve(self, greeting: Greeting, client: Streams) -> None:
        await self.start(client)


class ClientObserver(Protocol):
    """What is told of the clients of one kernel."""

    def set_watched(self, watched: bool) -> None:
        """Called whenever it may have changed."""

    def on_client_gone(self, identity: bytes) -> None:
        """Nothing listens any longer for what the kernel sends to this socket identity."""

    def on_stdin(self, frames: list[bytes]) -> None:
        """The kernel has asked a client for input."""


@dataclass
class _RegisteredKernel:
    """A kernel that the gateway lets clients reach, with its open streams."""

    route: str
    endpoint: LocalEndpoint
    key: str = field(repr=False)
    observer: ClientObserver
    network: KernelNetwork
    streams: dict[str, ClientStream] = field(default_factory=dict)

    def note(self, changed: ClientStream) -> None:
        if changed.closed:
            del self.streams[changed.id]
            self.observer.on_client_gone(changed.id.encode())
        self.observer.set_watched(any(stream.watched for stream in self.streams.values()))


class Gateway(Configurable):
    """Lets the holder of a kernel's ticket talk to that kernel, and to no other.

    Its certificate and port outlast the agent, so endpoints stay good across a restart.
    """

    ip = Unicode(
        help="The interface on which to take kernels' channels. By default all of them, unless "
        "the agent's address is loopback."
    ).tag(config=True)
    port = Int(
        0,
        min=0,
        max=65535,
        help=f"The TLS port for kernels' channels. By default the one used last, else "
        f"{USUAL_PORT}, else any that is free.",
    ).tag(config=True)
    buffer_size = Int(
        16 * MIB,
        min=2 * tunnel.ACK_BYTES,
        help="The bytes of output kept for a client that is cut off. The oldest go first.",
    ).tag(config=True)
    buffer_lifetime = Float(
        3600, min=0, help="The seconds for which output is kept for a client that is cut off."
    ).tag(config=True)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._kernels: dict[str, _RegisteredKernel] = {}
        self._shells: dict[str, _OfferedShell] = {}
        self._strangers: dict[asyncio.Task[Any], None] = {}
        self._server: asyncio.Server | None = None

    async def start(self, state_dir: Path, address: str) -> None:
        """Listen. `address` is the one at which clients reach this machine."""
        folder = state_dir / "gateway"
        certificate = await asyncio.to_thread(ensure_certificate, folder)
        self._tls = certificate.server_context()
        listener = self._listen(folder / "port", address)
        self._here = TunnelEndpoint(
            host=address, port=listener.getsockname()[1], fingerprint=certificate.fingerprint
        )
        self._server = await asyncio.start_server(self._serve, sock=listener)

    def register(
        self,
        kernel_id: str,
        generation: int,
        endpoint: LocalEndpoint,
        key: str,
        observer: ClientObserver,
        pid: int | None = None,
    ) -> TunnelEndpoint:
        """Offer one process of a kernel, in place of any earlier one. It may be repeated.

        `pid` is a process in the kernel's network, whose ports clients may then open.
        """
        if not key:
            raise InvalidError("A kernel on another machine needs a key. Set Session.key.")
        route = f"{kernel_id}.{generation}"
        if (known := self._kernels.get(kernel_id)) is None or known.route != route:
            self.unregister(kernel_id)
            self._kernels[kernel_id] = _RegisteredKernel(
                route, endpoint, key, observer, KernelNetwork(pid)
            )
        return self._here.model_copy(update={"route": route})

    def offer_shell(
        self, kernel_id: str, start: Callable[[Streams], Awaitable[None]]
    ) -> ShellTicket:
        ticket = secrets.token_hex(32)
        name = ticket_for(ticket)  # so that the time of a lookup says nothing of any ticket
        self._shells[name] = _OfferedShell(start)
        asyncio.get_running_loop().call_later(_TICKET_TIME, self._shells.pop, name, None)
        endpoint = self._here.model_copy(update={"route": kernel_id})
        return ShellTicket(endpoint=endpoint, ticket=ticket)

    def unregister(self, kernel_id: str, *, has_ended: bool = True) -> None:
        """Pass on what the kernel said last, and hang up on its clients."""
        if kernel := self._kernels.pop(kernel_id, None):
            kernel.network.close()
            for stream in list(kernel.streams.values()):
                stream.close(has_ended=has_ended)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for stranger in self._strangers:
            stranger.cancel()
        for kernel_id in list(self._kernels):
            self.unregister(kernel_id, has_ended=False)

    async def transport(self, greeting: Greeting) -> StreamTransport:
        """What takes this client's connection. Raises the refusal that the client is sent."""
        if greeting.shell:
            if shell := self._shells.pop(ticket_for(greeting.ticket), None):
                return shell
            raise NotFoundError("The agent has no shell for this ticket.")
        kernel = self._check(greeting)
        if greeting.port:
            return await kernel.network.connect(greeting.port)
        try:
            async with asyncio.timeout(_GREETING_TIME / 2):
                return await self._stream(kernel, greeting)
        except TimeoutError:
            raise UnavailableError("The kernel has not yet opened its channels.") from None

    def _listen(self, record: Path, address: str) -> socket.socket:
        ip = self.ip or (address if address in _LOOPBACK else "")
        both = not ip and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in ip else socket.AF_INET
        last = int(record.read_text()) if record.exists() else None
        usual = 0 if ip in _LOOPBACK else USUAL_PORT
        for port in [self.port] if self.port else [last or usual, 0]:
            try:
                listener = socket.create_server((ip, port), family=family, dualstack_ipv6=both)
            except OSError as error:
                problem = f"The agent cannot listen on {ip or '*'}:{port} ({error.strerror})."
                log.warning("%s", problem)
                continue
            write_private(record, str(listener.getsockname()[1]))
            return listener
        raise ConflictError(f"{problem} Change Gateway.ip or Gateway.port.")

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError, SlotsError, asyncio.CancelledError):
                transport, greeting = await self._admit(reader, writer)
                await transport.serve(greeting, (reader, writer))
        finally:
            writer.close()

    async def _admit(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> tuple[StreamTransport, Greeting]:
        if len(self._strangers) >= _MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.cancel()
        # A stranger is cancelled, since `start_tls` takes an aborted handshake for a success.
        task = asyncio.current_task()
        assert task
        self._strangers[task] = None
        try:
            async with asyncio.timeout(_GREETING_TIME):
                plain = writer.get_extra_info("socket")
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # ports send no ticks
                await writer.start_tls(self._tls)
                greeting = await read_greeting(reader)
                return await self.transport(greeting), greeting
        except SlotsError as error:
            writer.write(tunnel.encode(Kind.REFUSAL, 0, [error.code.encode(), str(error).encode()]))
            raise
        except asyncio.CancelledError:
            writer.transport.abort()
            raise
        finally:
            self._strangers.pop(task, None)

    def _check(self, greeting: Greeting) -> _RegisteredKernel:
        if greeting.protocol != tunnel.PROTOCOL:
            raise ConflictError(
                f"The agent speaks version {tunnel.PROTOCOL} of the tunnel's protocol, and this "
                f"client version {greeting.protocol}. Install the same jupyter-slots on both."
            )
        kernel = self._kernels.get(greeting.route.partition(".")[0])
        if kernel and kernel.route == greeting.route:
            ticket = ticket_for(kernel.key)
            if hmac.compare_digest(ticket.encode(), greeting.ticket.encode()):
                return kernel
        raise NotFoundError("The agent has no kernel for this ticket.")

    async def _stream(self, kernel: _RegisteredKernel, greeting: Greeting) -> ClientStream:
        if greeting.conduits and (known := kernel.streams.get(greeting.conduits[-1])):
            return known
        sockets = KernelSockets(kernel.endpoint, kernel.key)
        try:
            await sockets.wait(*tunnel.KIND_OF)
            kernel = self._check(greeting)  # it may have ended meanwhile
        except BaseException:
            sockets.close()
            raise
        if len(kernel.streams) >= tunnel.MAX_CONDUITS:
            min(kernel.streams.values(), key=lambda stream: stream.attached).close()
        made = ClientStream(
            sockets,
            limit=self.buffer_size,
            lifetime=self.buffer_lifetime,
            on_change=kernel.note,
            on_stdin=kernel.observer.on_stdin,
        )
        made.open(greeting.conduits)
        kernel.streams[made.id] = made
        return made
