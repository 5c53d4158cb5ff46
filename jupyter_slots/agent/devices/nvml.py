"""NVIDIA's driver, through NVML. What a card or an older driver cannot say is None."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from ...core.errors import UnavailableError
from ...core.machine import Device
from .gpus import Sample

_PROCESS_LISTS = [f"{kind}RunningProcesses_v3" for kind in ("Compute", "MPSCompute", "Graphics")]
_BUSY_WINDOW = 2  # seconds


@dataclass(frozen=True)
class Card:
    """A GPU, or one MIG slice of one."""

    device: Device
    handle: Any
    index: int
    gpu_id: str
    """The index and this id are those of the whole GPU."""
    minor: int | None
    instances: tuple[int, int] | None = None
    """A slice's GPU instance and compute instance."""


class Driver:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[int, list[Card]] = {}
        try:
            pynvml.nvmlInit()
            self._count: int = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            raise UnavailableError(str(error)) from None

    def cards(self) -> list[Card]:
        """One that has stopped answering stays in the list, with a fault."""
        for index in range(self._count):
            try:
                self._known[index] = list(self._cards_of(index))
            except pynvml.NVMLError as error:
                fault = {"fault": f"it does not answer ({error})."}
                self._known[index] = [
                    replace(card, device=card.device.model_copy(update=fault))
                    for card in self._known.get(index, [])
                ]
        return [card for cards in self._known.values() for card in cards]

    def silent(self) -> list[int]:
        """The GPUs of which nothing is offered: they never answered, or have no MIG slices."""
        return [index for index, cards in self._known.items() if not cards]

    def _cards_of(self, index: int) -> Iterator[Card]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        exclusive = _ask("ComputeMode", handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        whole = Device(
            **_identity(handle),
            kind="cuda",
            numa_node=self._numa_node(handle),
            divisible=not exclusive,
            fault=_fault(handle),
        )
        card = Card(whole, handle, index, whole.id, _ask("MinorNumber", handle))
        if (_ask("MigMode", handle) or [None])[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            yield card
            return
        for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            if part := _ask("MigDeviceHandleByIndex", handle, number):
                device = whole.model_copy(update=_identity(part) | {"divisible": False})
                instances = _ask("GpuInstanceId", part), _ask("ComputeInstanceId", part)
                yield replace(card, device=device, handle=part, instances=instances)

    def _numa_node(self, handle: Any) -> int | None:
        if pci := _ask("PciInfo", handle):
            address = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
            with suppress(OSError, ValueError):
                node = int((self._root / "sys/bus/pci/devices" / address / "numa_node").read_text())
                return node if node >= 0 else None
        return None


def sample(card: Card) -> Sample | None:
    try:
        if not (memory := _memory(card.handle)):
            return None
        sizes: dict[int, int | None] = {}
        for name in _PROCESS_LISTS:  # a process can be in several, with the same memory
            sizes |= {each.pid: each.usedGpuMemory for each in _ask(name, card.handle) or []}
        rates = _ask("UtilizationRates", card.handle)
        since = int((time.time() - _BUSY_WINDOW) * 1e6)
        recent = (sizes and _ask("ProcessUtilization", card.handle, since)) or []
    except pynvml.NVMLError:
        return None  # the next health check names the fault
    busy = {each.pid: each.smUtil / 100 for each in sorted(recent, key=lambda s: s.timeStamp)}
    return Sample(card.device, memory[1], rates.gpu / 100 if rates else None, sizes, busy)


def can_cap(card: Card, cgroup: Path) -> bool:
    """Whether the driver and the bindings know of limits on a cgroup's GPU memory."""
    if card.instances or not hasattr(pynvml, "nvmlDeviceGetMemoryLimits_v1"):
        return False
    try:
        limits = pynvml.c_nvmlGetMemoryLimits_v1_t(nameSpace=os.fsencode(cgroup))
        pynvml.nvmlDeviceGetMemoryLimits_v1(card.handle, limits)
    except pynvml.NVMLError as error:
        unknown = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NOT_SUPPORTED
        return error.value not in unknown
    return True


def cap(card: Card, cgroup: Path, limit: int) -> None:
    """Guarantee this much to a cgroup, and refuse it more. The cap goes with the cgroup."""
    limits = pynvml.c_nvmlSetMemoryLimits_v1_t(os.fsencode(cgroup), limit, limit)
    try:
        pynvml.nvmlDeviceSetMemoryLimits_v1(card.handle, limits)
    except pynvml.NVMLError as error:
        raise UnavailableError(str(error)) from None


def _ask(name: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, f"nvmlDeviceGet{name}")(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED):
            raise
        return None


def _identity(handle: Any) -> dict[str, Any]:
    size, _ = _memory(handle) or (0, 0)  # a GPU that shares the machine's memory reports none
    name = _ask("Name", handle) or "NVIDIA GPU"
    return {"id": pynvml.nvmlDeviceGetUUID(handle), "model": name, "memory": size}


def _memory(handle: Any) -> tuple[int, int] | None:
    """What processes can have and what they hold, without the driver's own reserve."""
    if memory := _ask("MemoryInfo", handle, pynvml.nvmlMemory_v2):
        return memory.total - memory.reserved, memory.used
    memory = _ask("MemoryInfo", handle)
    return (memory.total, memory.used) if memory else None


def _fault(handle: Any) -> str | None:
    _, _, pending, failed = _ask("RemappedRows", handle) or (0, 0, 0, 0)
    if failed:
        return "it has bad memory that it could not replace."
    if pending:
        return "it has bad memory that a reset will replace."
    kinds = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if _ask("TotalEccErrors", handle, *kinds):
        return "it has had uncorrected memory errors since its last reset."
    if _ask("ComputeMode", handle) == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "its compute mode is Prohibited."
    return None
