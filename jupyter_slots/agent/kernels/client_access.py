"""How clients reach this agent's interactive kernels, and whether each is at work."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from ...core.channels import Endpoint
from ...core.messages import Activity
from ...core.shells import ShellTicket
from ...core.splice import Streams
from ..channels.activity import ActivityWatch
from ..channels.recorder import Recorder
from ..config import AgentConfig
from ..runtimes.live_log import LiveLog
from ..runtimes.supervisor import Supervisor
from .logs import LogStore
from .records import Record

if TYPE_CHECKING:
    from ..channels.gateway import Gateway


class ClientAccess:
    """Opens each kernel's channels to its clients, and follows its activity and output."""

    def __init__(
        self, config: AgentConfig, address: str, logs: LogStore, *, is_remote: bool
    ) -> None:
        self._config, self._address, self._logs = config, address, logs
        self._is_remote = is_remote
        self._gateway: Gateway | None = None
        self._starting = asyncio.Lock()
        self._watches: dict[str, ActivityWatch] = {}
        self._recorders: dict[str, Recorder] = {}

    async def start_gateway(self) -> None:
        from ..channels.gateway import (
            Gateway,  # a personal site has no use for TLS, which is slow to import
        )

        async with self._starting:
            if self._gateway is None:
                gateway = Gateway(parent=self._config)
                await gateway.start(self._config.state_path, self._address)
                self._gateway = gateway

    async def open(
        self, kernel: Record, supervisor: Supervisor, key: str, log: LiveLog
    ) -> Endpoint:
        """Follow one process of a kernel, and return the endpoint for its clients."""
        endpoint = supervisor.sandbox.endpoint
        watch = ActivityWatch(endpoint, key, from_start=kernel.endpoint is None)
        self._watches[kernel.kernel_id] = watch
        watch.start()
        journal = self._logs.journal_path(kernel.kernel_id)
        recorder = Recorder(endpoint, key, log, journal, kernel.generation)
        self._recorders[kernel.kernel_id] = recorder
        recorder.start()
        if kernel.personal and not self._is_remote:
            return recorder.listen(f"{supervisor.folder.endpoint.path}-0")
        await self.start_gateway()
        assert self._gateway
        return self._gateway.register(
            kernel.kernel_id,
            kernel.generation,
            endpoint,
            key,
            recorder,
            pid=supervisor.sandbox.pid,
        )

    async def offer_shell(
        self, kernel_id: str, start: Callable[[Streams], Awaitable[None]]
    ) -> ShellTicket:
        await self.start_gateway()
        assert self._gateway
        return self._gateway.offer_shell(kernel_id, start)

    def is_open(self, kernel_id: str) -> bool:
        return kernel_id in self._watches

    def shut(self, kernel_id: str, *, has_ended: bool = True) -> None:
        if watch := self._watches.pop(kernel_id, None):
            watch.close()
        if recorder := self._recorders.pop(kernel_id, None):
            recorder.close()
        if self._gateway:
            self._gateway.unregister(kernel_id, has_ended=has_ended)

    async def flush_outputs(self, kernel_id: str, offset: int) -> None:
        """Bring the journal of a kernel's outputs up to date, for a client that is reading it."""
        if recorder := self._recorders.get(kernel_id):
            await recorder.flush(offset)

    def has_answered(self, kernel_id: str) -> bool:
        watch = self._watches.get(kernel_id)
        return watch is not None and watch.activity() is not None

    def is_running_a_cell(self, kernel_id: str) -> bool:
        watch = self._watches.get(kernel_id)
        return watch is not None and watch.is_running_a_cell()

    def can_sleep(self, kernel_id: str) -> bool | None:
        """None until the kernel has said what it is."""
        watch = self._watches.get(kernel_id)
        return watch.can_sleep if watch else None

    def last_request(self, kernel_id: str) -> str | None:
        watch = self._watches.get(kernel_id)
        return watch.last_request() if watch else None

    def activity(self) -> dict[str, Activity]:
        found = ((kernel_id, watch.activity()) for kernel_id, watch in self._watches.items())
        return {kernel_id: activity for kernel_id, activity in found if activity}

    async def close(self) -> None:
        for kernel_id in list(self._watches):
            self.shut(kernel_id, has_ended=False)
        if self._gateway:
            await self._gateway.close()
