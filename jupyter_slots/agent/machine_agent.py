"""The agent of one machine, whose kernels are containers or processes there."""

import asyncio
import os
import sys
from contextlib import suppress

from ..core.errors import SlotsError
from ..core.machine import Offer
from ..core.messages import (
    DeleteSnapshot,
    Expect,
    Heartbeat,
    NoGrowth,
    Run,
    ToAgent,
    Welcome,
)
from ..core.plan import KernelPlan
from .base import BaseAgent
from .config import AgentConfig
from .kernels import disk_watch, sandboxes
from .kernels.records import Record
from .kernels.sandbox_backend import SandboxBackend
from .kernels.services import Services
from .kernels.sleeping import delete_snapshot
from .kernels.spares import Spares
from .kernels.status import KernelStatus
from .maintenance import Maintenance

_WATCH_INTERVAL = 2.0
_MEMORY_INTERVAL = _DISK_INTERVAL = 0.25
_ADOPTION_TIME = 5.0  # after it, a kernel that cannot be reached is reported from its record


class MachineAgent(BaseAgent[SandboxBackend]):
    """Offers this machine, runs kernels on it, and watches their limits and its health."""

    services_class = Services

    def __init__(self, config: AgentConfig, *, personal: bool) -> None:
        super().__init__(config)
        self.personal = personal
        self._preparing: asyncio.Task[None] | None = None
        self._making_network = asyncio.Lock()

    async def start(self) -> None:
        services = self.services_class(self.config, self._say, personal=self.personal)
        await asyncio.to_thread(services.open)
        self._services = services
        self._spares = Spares(services, self._is_any_starting)
        self._maintenance = Maintenance(services, self._is_in_use)
        try:
            if not self.personal:
                await services.access.start_gateway()
            records = await asyncio.to_thread(self._restore)
        except BaseException:
            await self.close()
            raise
        self._adopt(records, services.records, services.logs)
        with suppress(TimeoutError):
            async with asyncio.timeout(_ADOPTION_TIME):
                for kernel in self._kernels.values():
                    await kernel.status.settled.wait()
        self._spawn(services.growth.run())
        self._repeat(self._watch_limits, lambda: _WATCH_INTERVAL)
        self._repeat(self._watch_memory, lambda: _MEMORY_INTERVAL)
        self._repeat(self._watch_disk, lambda: _DISK_INTERVAL)
        self._repeat(self._maintenance.check_health, self._maintenance.time_to_next_check)

    def receive(self, message: ToAgent) -> None:
        match message:
            case Welcome():
                if self._preparing:
                    self._preparing.cancel()
                self._preparing = self._spawn(self._prepare(message))
            case Run(plan=plan):
                message = Run(plan=_as_here(plan))
            case Expect(plan=plan):
                self._spawn(self._make_network(plan))
                self._spares.expect(_as_here(plan))
            case NoGrowth(kernel_id=kernel_id):
                self._services.growth.refuse(kernel_id)
            case DeleteSnapshot():
                self._spawn(asyncio.to_thread(delete_snapshot, message))
        super().receive(message)

    async def close(self) -> None:
        await super().close()
        if services := getattr(self, "_services", None):
            await self._spares.close()
            await services.close()

    def _restore(self) -> list[Record]:
        records = self._services.records.load()
        for record in records:
            sandboxes.restore(self._services, record)
        recorded = {record.sandbox_id for record in records if not record.gone}
        for kernel_id in self._services.sandbox_ids() - recorded:
            with suppress(SlotsError):
                sandboxes.clear(self._services, kernel_id, None)
        return records

    def _make_backend(self, status: KernelStatus, host: SandboxBackend | None) -> SandboxBackend:
        return SandboxBackend(status, host, self._services, self._spares, self._api)

    def _is_any_starting(self) -> bool:
        return any(kernel.backend.is_starting for kernel in self._kernels.values())

    async def _prepare(self, welcome: Welcome) -> None:
        await self._maintenance.prepare(welcome)
        await self._beat()

    async def _make_network(self, plan: KernelPlan) -> None:
        services = self._services
        if services.runtimes.has_engine:
            with suppress(SlotsError):  # the kernel's own start will say what is wrong
                async with self._making_network:  # so that a crowd takes one thread of the pool
                    await services.in_pool(services.runtimes.docker.expect, plan)

    def _is_in_use(self, sandbox_id: str) -> bool:
        """It is called from another thread."""
        if self._spares.owns(sandbox_id):
            return True
        records = (kernel.record for kernel in list(self._kernels.values()))
        return any(record.sandbox_id == sandbox_id and not record.gone for record in records)

    async def _watch_limits(self) -> None:
        for kernel in self._kernels.values():
            kernel.backend.check_memory()
            kernel.backend.check_imports()
        for action in await asyncio.to_thread(self._services.machine.watch):
            if offender := self._kernels.get(action.kernel_id):
                if action.notice:
                    offender.status.tell(action.notice)
                if action.exit:
                    offender.stop(action.exit)

    async def _watch_memory(self) -> None:
        if (watchdog := self._services.runtimes.process.watchdog).limits:
            await asyncio.to_thread(watchdog.check)

    async def _watch_disk(self) -> None:
        services, kernels = self._services, self._kernels.copy()
        found = (disk_watch.holder_of(kernel.status, services) for kernel in kernels.values())
        holders = [holder for holder in found if holder]
        if not (holders or services.disks.users or services.disks.is_short):
            return
        for kernel_id, exit in (await asyncio.to_thread(services.disks.check, holders)).items():
            kernels[kernel_id].backend.kill_at_once = True
            kernels[kernel_id].stop(exit)
        for holder in holders:
            disk_watch.warn(kernels[holder.kernel_id].status, services)

    async def _beat(self) -> None:
        measured = await asyncio.to_thread(self._services.machine.measure)
        measurements = self._services.disks.add_to(measured)
        offer, warm = self._changed_offer(), self._spares.held
        activity = self._services.access.activity()
        for id, kernel in list(self._kernels.items()):
            if with_shells := await kernel.backend.shells.activity(activity.get(id)):
                activity[id] = with_shells
        self._say(Heartbeat(offer=offer, measurements=measurements, activity=activity, warm=warm))

    def _offer(self) -> Offer:
        update = {"saves_kernels": True, "deletes_snapshots": True, "opens_shells": True}
        return self._maintenance.offer().model_copy(update=update)


def _as_here(plan: KernelPlan) -> KernelPlan:
    if plan.any_python and not os.path.exists(plan.argv[0]):
        return plan.model_copy(update={"argv": [sys.executable, *plan.argv[1:]]})
    return plan
