"""One machine's devices: what it offers, who holds what, and what they use."""

import time
from collections.abc import Iterable
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from traitlets import Float, default
from traitlets.config import LoggingConfigurable

from ..core.errors import InvalidError, SlotsError
from ..core.machine import Finding, Measurements, Offer, Usage
from ..core.messages import Notice
from ..core.plan import KernelPlan
from ..core.sizes import GIB
from ..core.slots import ZERO, Slots
from . import health
from .cgroups import Cgroup
from .config import AgentConfig
from .devices import Grant, Host, Kernels, Reading
from .devices.loader import Plugins
from .devices.outside import OutsideShares
from .devices.traits import Size
from .ledger import check_fit
from .meters import KernelMeter, Meter, ProcessTable, machine_counters, owner_finder
from .watchdog import Verdict, Watchdog

if TYPE_CHECKING:
    from docker import APIClient

# Where a GPU maker's runtime is the engine's default, it gives a container what its image names.
# That must not happen even with the maker's plugin turned off.
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void", "AMD_VISIBLE_DEVICES": "void"}


class Machine(LoggingConfigurable):
    """Grants nothing twice, whatever the manager asks.

    Every method may block, and may be called from any thread. A slow measurement holds up no
    grant.
    """

    grace = Float(
        15, min=0, help="Seconds from the warning to the stop of a kernel over a watched limit."
    ).tag(config=True)
    ignored_outside = Float(
        min=0,
        max=1,
        help="The part of a GPU's memory that outside processes, such as a desktop, may hold "
        "without its counting as occupied: 0.15 at a personal site, otherwise 0.02.",
    ).tag(config=True)
    least_free_disk = Size(
        GIB, help="With less free disk than this, a shared site's agent takes no new work."
    ).tag(config=True)

    @default("ignored_outside")
    def _default_ignored_outside(self) -> float:
        return 0.15 if self.host.personal else 0.02

    def __init__(
        self, *, parent: AgentConfig, personal: bool, state_dir: Path, root: Path = Path("/")
    ) -> None:
        super().__init__(parent=parent)
        self._agent = parent
        self._proc = root / "proc"
        self.host = Host(personal, state_dir, cgroup=Cgroup.of(proc=self._proc), root=root)
        self._plugins = Plugins(self.host, self)
        self._engine: APIClient | None = None
        self._health: list[Finding] = []
        self._grants: dict[str, Grant] = {}
        self._meters: dict[str, KernelMeter] = {}
        self._meter = Meter()
        self._outside = OutsideShares(self.ignored_outside)
        self._watchdog = Watchdog(self.grace)
        self._granting, self._discovering, self._measuring = RLock(), RLock(), RLock()

    def discover(self, engine: "APIClient | None", why_none: str = "") -> Offer:
        """Find the devices and check their health: at the start, and every so often after."""
        with self._discovering:
            info, findings = health.check_engine(engine, why_none, self._agent, self.host.personal)
            self._engine = engine
            if info or not engine:  # devices do not come and go with a restart of the engine
                self.host.engine = info
                self.host.engine_in_vm = health.is_in_vm(info, self._agent)
            self._health = findings + health.check_disks(self.host, self.least_free_disk or 0)
            self._plugins.discover()
        self._read_plugins()
        return self.offer()

    def offer(self) -> Offer:
        """As last discovered and measured. This one never blocks."""
        found, outside = list(self._plugins.inventories.values()), self._outside.shares
        return Offer(
            capacity=Slots.total(Slots(inventory.slots) for inventory in found),
            devices=[
                device.model_copy(update={"outside": outside.get(device.id, ZERO)})
                for inventory in found
                for device in inventory.devices
            ],
            cores=[core for inventory in found for core in inventory.cores],
            findings=self._health + [f for inventory in found for f in inventory.findings],
        )

    def set_down_cores(self, cores: Iterable[int]) -> None:
        """Take these out of the capacity, and of grants from now on."""
        with self._discovering:
            self.host.down_cores = frozenset(cores)
            self._plugins.discover(only="cpu")

    def grant(self, plan: KernelPlan) -> Grant:
        """Raises `ConflictError` if it does not fit. Asked again, it gives the same cores."""
        with self._granting:
            offer = self.offer()
            others = [g for g in self._grants.values() if g.kernel_id != plan.kernel_id]
            if held := self._grants.get(plan.kernel_id):
                grant = Grant.from_label(held.kernel_id, held.label)
            else:
                grant = Grant(plan.kernel_id, plan.slots, dict(plan.devices))
                check_fit(grant, others, offer)
            nodes = (device.numa_node for device in offer.devices if device.id in grant.devices)
            grant.numa_nodes = frozenset(node for node in nodes if node is not None)
            grant.container_variables |= NO_GPUS
            try:
                self._prepare(plan, grant, others)
            except SlotsError:
                if not held:
                    self._undo(grant)
                raise
            self._grants[plan.kernel_id] = grant
            return grant

    def _prepare(self, plan: KernelPlan, grant: Grant, others: list[Grant]) -> None:
        for name, plugin in self._plugins.working.items():
            try:
                plugin.prepare(plan, grant, others)
            except SlotsError:
                raise
            except Exception as error:
                self.log.exception("The %s plugin failed to prepare a kernel", name)
                # Only a kernel that needs the plugin fails with it.
                if any(slot in grant.slots for slot in self._plugins.inventories[name].slots):
                    raise SlotsError(f"The {name} device plugin failed: {error}") from error

    def restore(self, kernel_id: str, label: str) -> Grant:
        """Hold again what a grant's `label` says, room or no room: that kernel already runs."""
        try:
            grant = Grant.from_label(kernel_id, label)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            raise InvalidError(f"What kernel {kernel_id} holds cannot be read.") from None
        with self._granting:
            return self._grants.setdefault(kernel_id, grant)

    def started(self, kernel_id: str, pid: int, container_id: str | None = None) -> list[Notice]:
        """Measure and watch a kernel that was started or restored, by its first process."""
        meter, notices = KernelMeter(kernel_id, pid, container_id, self._proc), []
        with self._granting:
            if (grant := self._grants.get(kernel_id)) is None:
                return []
            self._meters[kernel_id] = meter
        for name, plugin in self._plugins.working.items():
            with self._plugins.guard(name, "a kernel's start"):
                notices += plugin.started(grant, meter.pid, meter.cgroup)
        # Until now, a restored kernel's memory looked like an outsider's.
        if mistaken := [device for device in grant.devices if self._outside.shares.get(device)]:
            with self._measuring:
                for device in mistaken:
                    self._outside.forget(device)
                self._read_plugins()
        return notices

    def release(self, kernel_id: str) -> None:
        with self._granting:
            grant = self._grants.pop(kernel_id, None)
            self._meters.pop(kernel_id, None)
        if grant:
            self._undo(grant)

    def _undo(self, grant: Grant) -> None:
        for name, plugin in self._plugins.working.items():
            with self._plugins.guard(name, "a kernel's end"):
                plugin.released(grant)

    def measure(self) -> Measurements:
        with self._measuring:
            table, readings = ProcessTable(), self._read_plugins()
            machine = sum((r.machine for r in readings), self._meter.usage(machine_counters()))
            devices = {device: usage for r in readings for device, usage in r.devices.items()}
            kernels = {}
            for kernel_id, meter in self._meters.copy().items():
                more = (r.kernels[kernel_id] for r in readings if kernel_id in r.kernels)
                kernels[kernel_id] = meter.measure(self._engine, table, sum(more, Usage()))
            return Measurements(machine=machine, devices=devices, kernels=kernels)

    def watch(self) -> list[Verdict]:
        """Call it every second or two, whether or not the manager can be reached."""
        with self._measuring:
            overruns = [overrun for each in self._read_plugins() for overrun in each.overruns]
            return self._watchdog.judge(overruns, time.monotonic())

    def _read_plugins(self) -> list[Reading]:
        with self._measuring:
            kernels = Kernels(self._grants.copy(), owner_finder(self._meters.copy(), self._proc))
            readings = []
            for name, plugin in self._plugins.working.items():
                with self._plugins.guard(name, "measuring"):
                    reading = plugin.measure(kernels)
                    self._outside.update(reading.outside)
                    readings.append(reading)
            return readings
