"""Putting NVIDIA GPUs into a container: through CDI, the toolkit's hook, or device nodes."""

import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .plugin import Grant, Host

if TYPE_CHECKING:
    from .nvml import Card

CDI_KIND = "nvidia.com/gpu"
HOOK = "nvidia-container-runtime-hook"


def find_toolkit(host: Host, cards: Sequence["Card"]) -> str:
    """`cdi`, `hook` or `none`. The engine cannot be asked: it fails only at a container's start."""
    engine, specs = host.engine or {}, ""
    for folder in engine.get("CDISpecDirs") or []:
        for path in Path(folder).glob("*"):
            with suppress(OSError, ValueError):
                if path.suffix in (".json", ".yaml") and CDI_KIND in (text := path.read_text()):
                    specs += text
    if specs and all(card.device.id in specs for card in cards):
        return "cdi"
    return "hook" if shutil.which(HOOK) else "none"


def attach(
    grant: Grant, cards: Sequence["Card"], toolkit: str, root: Path, has_driver: bool
) -> None:
    """`has_driver`: the container mounts the host's libraries, so it lacks only the nodes."""
    from docker.types import DeviceRequest

    needed = _nodes(cards, root)
    nodes = [node for node in [*needed, "nvidia-uvm-tools"] if (root / "dev" / node).exists()]
    # The hook opens the device cgroup behind the engine's back, and `docker update` closes it
    # again, unless the engine has been told of the nodes too.
    if nodes:
        grant.add_options(devices=[f"{root / 'dev' / node}:/dev/{node}:rw" for node in nodes])
    if has_driver and set(needed) <= set(nodes):
        return  # the toolkit would try to write to those read-only mounts
    ids = [card.device.id for card in cards]
    if toolkit == "cdi":
        request = DeviceRequest(driver="cdi", device_ids=[f"{CDI_KIND}={uuid}" for uuid in ids])
    else:
        request = DeviceRequest(driver="nvidia", device_ids=ids, capabilities=[["gpu"]])
        grant.container_variables["NVIDIA_VISIBLE_DEVICES"] = ",".join(ids)
    grant.add_options(device_requests=[request])


def _nodes(cards: Sequence["Card"], root: Path) -> list[str]:
    # The driver makes this node at the first use of CUDA since boot, which a container cannot do.
    if not (root / "dev/nvidia-uvm").exists() and (helper := shutil.which("nvidia-modprobe")):
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run([helper, "-u", "-c=0"], timeout=20, capture_output=True)
    nodes = ["nvidiactl", "nvidia-uvm"]
    for card in cards:
        nodes += [f"nvidia{card.minor}", *_slice_nodes(card, root)]
    return list(dict.fromkeys(nodes))


def _slice_nodes(card: "Card", root: Path) -> list[str]:
    if not card.instances:
        return []
    minors: dict[str, str] = {}
    with suppress(OSError, ValueError):
        table = (root / "proc/driver/nvidia-caps/mig-minors").read_text()
        minors = dict(line.split() for line in table.splitlines())
    instance = f"gpu{card.minor}/gi{card.instances[0]}"
    names = f"{instance}/access", f"{instance}/ci{card.instances[1]}/access"
    return [f"nvidia-caps/nvidia-cap{minors.get(name)}" for name in names]
