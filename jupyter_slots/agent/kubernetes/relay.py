"""The agent's one TLS port, which leads on to the gateway in each kernel's pod."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ...core import tunnel
from ...core.channels import TunnelEndpoint
from ...core.errors import NotFoundError, SlotsError, UnavailableError
from ...core.tunnel import Decoder, Greeting, Kind
from ..gateway import Carrier, Gateway
from . import layout
from .api import Rejected
from .line import Line, Streams

_READ_SIZE = 2**18


class Relay(Gateway):
    """The pod checks the ticket and keeps the output, so a restart of the agent loses none."""

    def __init__(self, line_of: Callable[[str], Line | None], **options: Any) -> None:
        super().__init__(**options)
        self._line_of = line_of
        self._clients: set[asyncio.StreamWriter] = set()

    def endpoint(self, kernel_id: str, generation: int) -> TunnelEndpoint:
        return self._here.model_copy(update={"route": f"{kernel_id}.{generation}"})

    async def carrier(self, greeting: Greeting) -> Carrier:
        line = self._line_of(greeting.route.partition(".")[0])
        if line is None or not line.address:
            raise NotFoundError("The agent has no kernel for this ticket.")
        try:
            return _Splice(await line.dial(layout.CHANNEL_PORT), self._clients)
        except (OSError, SlotsError, Rejected):
            raise UnavailableError("The kernel's pod does not answer.") from None

    async def close(self) -> None:
        await super().close()
        for writer in self._clients:
            if not writer.is_closing():
                writer.transport.abort()


@dataclass
class _Splice:
    pod: Streams
    clients: set[asyncio.StreamWriter]

    async def serve(
        self,
        greeting: Greeting,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        decoder: Decoder,
    ) -> None:
        from_pod, to_pod = self.pod
        to_pod.write(tunnel.encode_message(Kind.GREETING, greeting))
        self.clients.add(writer)
        try:
            ways = _copy(reader, to_pod), _copy(from_pod, writer)
            await asyncio.gather(*ways, return_exceptions=True)
        finally:
            self.clients.discard(writer)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Both ends speak at every tick, so a long silence is a dead connection."""
    with closing(writer):
        while True:
            async with asyncio.timeout(4 * tunnel.TICK * tunnel.SILENT_TICKS):
                if not (data := await reader.read(_READ_SIZE)):
                    return
                writer.write(data)
                await writer.drain()
