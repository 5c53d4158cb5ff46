"""Finding the installed plugins, and keeping a broken one from harming the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points

from traitlets.config import LoggingConfigurable

from ...core.machine import Finding, Offer
from ...core.slots import Slots
from .plugin import DevicePlugin, Host, Inventory

GROUP = "jupyter_slots.devices"
ESSENTIAL = ("cpu", "memory")
FAILURES = (Exception, SystemExit)  # some makers' libraries exit when they find no device


class Plugins:
    def __init__(self, host: Host, parent: LoggingConfigurable) -> None:
        self._log = parent.log
        self._loaded: dict[str, DevicePlugin] = {}
        self._complaints: set[tuple[str, str, type]] = set()
        self.working: dict[str, DevicePlugin] = {}
        """Those that have been discovered at least once: kernels may hold what they offered."""
        self.inventories: dict[str, Inventory] = {}
        points = {point.name: point for point in entry_points(group=GROUP)}
        for name in dict.fromkeys([*ESSENTIAL, *sorted(points)]):
            try:
                self._load(points.get(name), name, host, parent)
            except FAILURES as error:
                self._disable(name, error)

    def _load(
        self, point: EntryPoint | None, name: str, host: Host, parent: LoggingConfigurable
    ) -> None:
        if point is None:
            raise LookupError("it is not installed")
        plugin = point.load()(host, parent=parent)
        if plugin.enabled:
            self._loaded[name], self.inventories[name] = plugin, Inventory()
        elif name in ESSENTIAL:
            raise ValueError("no kernel can run without it, so it must stay enabled")

    def discover(self, only: str | None = None) -> None:
        for name, plugin in self._loaded.items():
            if only in (None, name):
                try:
                    self.inventories[name] = self._checked(name, plugin.discover())
                    self.working = self.working | {name: plugin}
                except FAILURES as error:
                    self._disable(name, error)

    def _checked(self, name: str, inventory: Inventory) -> Inventory:
        offer = Offer(
            capacity=Slots(inventory.slots),
            devices=inventory.devices,
            cores=inventory.cores,
            findings=inventory.findings,
        )
        for slot, amount in offer.capacity.items():
            if not amount.is_finite() or amount < 0:
                raise ValueError(f"it offers {amount} of {slot}")
            for other, offered in self.inventories.items():
                if other != name and slot in offered.slots:
                    raise ValueError(f"the {other} plugin already offers {slot}")
        return inventory

    def _disable(self, name: str, error: BaseException) -> None:
        self._complain(name, "discovery", error)
        finding = Finding(
            subject=f"Plugin {name}",
            level="error" if name in ESSENTIAL else "warning",
            text=f"It is disabled: {str(error) or type(error).__name__}"[:500],
            fix="Correct its settings, or reinstall the package that provides it.",
        )
        self.inventories[name] = Inventory(findings=[finding])

    @contextmanager
    def guard(self, name: str, step: str) -> Iterator[None]:
        """Log a plugin's failure, and go on."""
        try:
            yield
        except FAILURES as error:
            self._complain(name, step, error)

    def _complain(self, name: str, step: str, error: BaseException) -> None:
        if (complaint := (name, step, type(error))) not in self._complaints:
            self._complaints.add(complaint)
            self._log.warning("The %s plugin failed at %s", name, step, exc_info=error)
