"""A TCP relay on loopback, which a test can cut or silence."""

import asyncio
from contextlib import suppress


class Cable:
    """Use it on an event loop."""

    def __init__(self, port):
        self.target = port
        self.connections = 0
        self._losing = set()
        self._writers = []

    async def start(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]

    def lose(self, *directions):
        """Swallow what goes "up" or "down" on today's connections, and refuse new ones."""
        self._losing = set(directions)

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self.cut()
        self._losing = set()

    def close(self):
        self._server.close()
        self.cut()

    async def _relay(self, reader, writer):
        self.connections += 1
        self._writers.append(writer)
        with suppress(OSError):
            if not self._losing:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target)
                self._writers.append(far_writer)
                await asyncio.gather(
                    self._copy("up", reader, far_writer), self._copy("down", far_reader, writer)
                )
        writer.close()

    async def _copy(self, direction, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if direction not in self._losing:
                    writer.write(data)
                    await writer.drain()
        if direction not in self._losing:
            writer.close()
