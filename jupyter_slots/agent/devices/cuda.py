"""NVIDIA GPUs: whole, in shares, or as MIG slices."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from traitlets import Bool, CUnicode, Enum, List, Unicode

from ...core.errors import RefusedError, UnavailableError
from ...core.machine import Finding, Usage
from ...core.messages import Notice
from ...core.plan import KernelPlan
from ...core.sizes import format_size
from ...core.slots import CUDA_DEVICE, CUDA_SHARES
from ..cgroups import Cgroup
from . import cuda_containers, cuda_shares, gpus
from .plugin import DevicePlugin, Grant, Inventory, Kernels, Reading, refuse_below_use

if TYPE_CHECKING:
    from .nvml import Card, Driver

SUBJECT = "NVIDIA GPUs"
INSTALL_TOOLKIT = "Install the NVIDIA Container Toolkit, and restart Docker."
REPAIR = "Read `nvidia-smi -q` and `dmesg`. Once it is idle, reset it with `nvidia-smi -r`."


class CudaPlugin(DevicePlugin):
    masked = List(
        CUnicode(), help="GPUs and MIG slices that are not offered, by UUID or a GPU's index."
    ).tag(config=True)
    toolkit = Enum(
        ["auto", "cdi", "hook", "none"], "auto", help="How the engine gives a container its GPUs."
    ).tag(config=True)
    mps = Bool(False, help="Run GPU kernels as clients of the machine's MPS daemon.").tag(
        config=True
    )
    mps_folder = Unicode("/tmp/nvidia-mps", help="That daemon's CUDA_MPS_PIPE_DIRECTORY.").tag(
        config=True
    )

    _driver: "Driver | None" = None
    _cards: Sequence["Card"] = ()
    _toolkit = "none"
    _no_driver_cap = ""

    def discover(self) -> Inventory:
        try:
            self._driver = driver = self._driver or self._open_driver()
        except UnavailableError as error:
            return Inventory(findings=[self._no_driver(str(error))])
        if not (found := driver.cards()) and not driver.silent():
            return Inventory(findings=[Finding(subject=SUBJECT, level="ok", text="None found.")])
        cards = [card for card in found if self._is_offered(card)]
        self._toolkit = self.toolkit
        if self.toolkit == "auto":
            self._toolkit = cuda_containers.find_toolkit(self.host, cards)
        if self.host.engine and self._toolkit == "none" and not self.host.personal:
            text = "None is offered: Docker cannot use them without NVIDIA's toolkit."
            return Inventory(findings=[_warning(text, INSTALL_TOOLKIT)])
        self._cards, self._no_driver_cap = cards, self._what_the_cap_lacks(cards)
        devices = [card.device for card in cards]
        if self._mps_runs():  # its server is the one process that an exclusive GPU allows
            devices = [c.device.model_copy(update={"divisible": not c.instances}) for c in cards]
        findings = gpus.describe(SUBJECT, devices, REPAIR) + self._omissions(driver, found)
        if devices:
            findings += self._means(any(device.divisible for device in devices))
        return Inventory(
            dict.fromkeys([CUDA_SHARES, CUDA_DEVICE], len(cards)), devices, [], findings
        )

    def _open_driver(self) -> "Driver":
        try:  # most machines have no driver, and are spared the import of its bindings
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            raise UnavailableError("libnvidia-ml.so.1 is not installed") from None
        from .nvml import Driver

        return Driver(self.host.root)

    def _no_driver(self, reason: str) -> Finding:
        present = "mismatch" in reason.lower()
        for device in self.host.root.glob("sys/bus/pci/devices/*"):
            with suppress(OSError):
                if (device / "vendor").read_text().startswith("0x10de"):
                    present |= (device / "class").read_text().startswith("0x03")
        if not present:
            return Finding(subject=SUBJECT, level="ok", text=f"None found ({reason}).")
        fix = "Install NVIDIA's driver, or reboot after an upgrade, until `nvidia-smi` works."
        return _warning(f"None is offered, as the driver cannot be used: {reason}.", fix)

    def _is_offered(self, card: "Card") -> bool:
        def among(names: Sequence[str]) -> bool:
            return any(gpus.is_named(i, card.index, names) for i in (card.device.id, card.gpu_id))

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return not among(self.masked) and (visible is None or among(visible.split(",")))

    def _omissions(self, driver: "Driver", found: Sequence["Card"]) -> list[Finding]:
        known = dict.fromkeys(
            (i, card.index) for card in found for i in (card.gpu_id, card.device.id)
        )
        findings = gpus.unknown_masks(SUBJECT, self.masked, list(known))
        if len(self._cards) < len(found):
            text = (
                f"{len(found) - len(self._cards)} of {len(found)} are left out, by "
                "CudaPlugin.masked or the agent's own CUDA_VISIBLE_DEVICES."
            )
            findings.append(Finding(subject=SUBJECT, level="ok", text=text))
        for index in driver.silent():
            text = f"GPU {index} does not answer, or is in MIG mode with no slices."
            findings.append(_warning(text, "`nvidia-smi -L` shows which."))
        return findings

    def _means(self, shared: bool) -> list[Finding]:
        """How kernels are kept to their devices and shares."""
        if self.host.engine and self._toolkit != "none":
            means = {"cdi": "CDI", "hook": "NVIDIA's container hook"}[self._toolkit]
            text = f"A container sees only the GPUs that it was granted, through {means}."
            findings = [Finding(subject=SUBJECT, level="ok", text=text)]
        else:
            text = "GPU kernels run as plain processes, told by a variable which GPUs to use."
            findings = [_warning(text, INSTALL_TOOLKIT if self.host.engine else "")]
        if self.mps and not self._mps_runs():
            text = f"MPS is turned on, but no daemon has its pipe in {self.mps_folder}."
            findings.append(_warning(text, "Start it with `nvidia-cuda-mps-control -d`."))
        if shared:
            findings.append(cuda_shares.cap_finding(self._no_driver_cap, self._mps_runs()))
        return findings

    def _what_the_cap_lacks(self, cards: Sequence["Card"]) -> str:
        from .nvml import can_cap

        cgroup = self.host.cgroup
        folder = (cgroup and cgroup.folder()) or self.host.root / "sys/fs/cgroup"
        needs = {
            "driver r615 or later, with its nvidia-ml-py": any(can_cap(c, folder) for c in cards),
            "cgroup v2": cgroup and cgroup.version == 2,
            "an agent that runs as root": os.geteuid() == 0,
            "kernels in containers": self.host.engine and self._toolkit != "none",
        }
        return "; ".join(need for need, met in needs.items() if not met)

    def _mps_runs(self) -> bool:
        return self.mps and os.path.exists(f"{self.mps_folder}/control")

    def _held_by(self, grant: Grant) -> list["Card"]:
        return [card for card in self._cards if card.device.id in grant.devices]

    def check_resize(self, old: Grant, new: Grant, usage: Usage) -> None:
        if old.devices != new.devices and self._mps_runs():
            raise RefusedError("MPS fixes a share at the start, so a new one needs a new kernel.")
        limit = sum(int(new.devices[c.device.id] * c.device.memory) for c in self._held_by(new))
        if limit < (usage.gpu_mem_limit or 0):
            refuse_below_use("GPU memory", usage.gpu_mem, limit)

    def prepare(self, plan: KernelPlan, grant: Grant, others: Sequence[Grant]) -> None:
        cards = self._held_by(grant)
        uuids = [card.device.id for card in cards]
        grant.process_variables["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
        # Some libraries read only numbers there, which count from 0 in a container.
        by_uuid = self._mps_runs() or any(card.instances for card in cards)
        inside = uuids if by_uuid else map(str, range(len(cards)))
        grant.container_variables["CUDA_VISIBLE_DEVICES"] = ",".join(inside)
        if not cards:
            return
        if self._toolkit != "none":
            cuda_containers.attach(grant, cards, self._toolkit, self.host.root, not plan.image)
        elif not plan.image:
            grant.needs_process = True
        else:
            raise RefusedError(
                f"An image cannot be given a GPU on this machine. {INSTALL_TOOLKIT} "
                "Until then, use a kernel that is installed on the machine."
            )
        if mps := self._mps_runs():
            cuda_shares.join_mps(grant, self.mps_folder)
        if (share := grant.devices[uuids[0]]) < 1:  # a fraction lies on one card
            memory, capped = cards[0].device.memory, not self._no_driver_cap
            grant.variables |= cuda_shares.library_variables(plan, share, memory, capped)
            if mps and memory:
                grant.variables |= cuda_shares.mps_limits(share, memory)

    def started(self, grant: Grant, pid: int | None, cgroup: Cgroup | None) -> list[Notice]:
        notices = []
        for card in self._held_by(grant):
            # A whole card is capped too, as it may have been a share until now.
            limit = int(grant.devices[card.device.id] * card.device.memory)
            capped = limit and not card.instances and self._cap(card, cgroup, limit)
            if limit < card.device.memory and not capped and not self._mps_runs():
                text = (
                    f"This kernel's share of the GPU is {format_size(limit)}. That limit is only "
                    "watched: over it, the kernel is warned, then stopped."
                )
                notices.append(Notice(id="gpu-share-watched", text=text))
        return notices

    def _cap(self, card: "Card", cgroup: Cgroup | None, limit: int) -> bool:
        from .nvml import cap

        if self._no_driver_cap or not (folder := cgroup and cgroup.folder()):
            return False
        try:
            cap(card, folder, limit)
        except UnavailableError as error:
            self.log.warning(
                "The driver would not cap %s for %s: %s", card.device.id, folder, error
            )
            return False
        return True

    def measure(self, kernels: Kernels) -> Reading:
        if not self._cards:
            return Reading()
        from .nvml import sample

        return gpus.charge([each for each in map(sample, self._cards) if each], kernels)


def _warning(text: str, fix: str) -> Finding:
    return Finding(subject=SUBJECT, level="warning", text=text, fix=fix)
