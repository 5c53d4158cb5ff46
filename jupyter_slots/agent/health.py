"""Health checks of the Docker engine and of the disks that the agent writes to."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..core.machine import Finding
from ..core.sizes import format_size
from .config import AgentConfig
from .devices import Host
from .devices.scratch import free_space

if TYPE_CHECKING:
    from docker import APIClient

Level = Literal["warning", "error"]

# What `docker info` calls each limit that the engine can enforce.
_LIMITS = {
    "MemoryLimit": "memory",
    "SwapLimit": "swap",
    "CpuCfsQuota": "CPU time",
    "CPUSet": "cores",
    "PidsLimit": "processes",
}


def check_engine(
    engine: "APIClient | None", why_none: str, config: AgentConfig, personal: bool
) -> tuple[Mapping[str, Any] | None, list[Finding]]:
    """What `docker info` says, if it answers, and what follows from it."""
    goes_on = (personal or config.allow_process_runtime) and config.runtime != "docker"
    level: Level = "warning" if goes_on else "error"
    if engine is None:
        text = "No engine is in use, so no kernel runs in a container, and images cannot run."
        if config.runtime == "process":
            why_none = 'To use Docker, set AgentConfig.runtime to "auto".'
        return None, [Finding(subject="Docker", level=level, text=text, fix=why_none)]
    try:
        info = engine.info()
    except OSError:  # the errors of requests, and the engine's refusals
        text = "The engine does not answer."
        fix = "Start it again (`systemctl start docker`), and read its log."
        return None, [Finding(subject="Docker", level=level, text=text, fix=fix)]
    return info, _judge_engine(info, config, personal)


def is_in_vm(info: Mapping[str, Any] | None, config: AgentConfig) -> bool:
    if config.engine_in_vm is not None:
        return bool(config.engine_in_vm)
    return sys.platform != "linux" or "Docker Desktop" in (info or {}).get("OperatingSystem", "")


def _judge_engine(info: Mapping[str, Any], config: AgentConfig, personal: bool) -> list[Finding]:
    enforced = [limit for key, limit in _LIMITS.items() if info.get(key, True)]
    text = f"Engine {info.get('ServerVersion')}, cgroup v{info.get('CgroupVersion', 1)}."
    if enforced:
        text += f" It enforces each kernel's limits on {', '.join(enforced)}."
    findings = [Finding(subject="Docker", level="ok", text=text)]
    if missing := [limit for limit in _LIMITS.values() if limit not in enforced]:
        findings.append(
            Finding(
                subject="Docker",
                level="error" if "memory" in missing and not personal else "warning",
                text=f"The engine cannot limit {', '.join(missing)}.",
                fix="`docker info` ends with the cause. Rootless Docker needs cgroup v2, with "
                "`Delegate=cpu cpuset io memory pids` in user@.service.",
            )
        )
    if is_in_vm(info, config):
        findings.append(
            Finding(
                subject="Docker",
                level="warning",
                text=f"Images run in the engine's virtual machine, and share its "
                f"{format_size(info.get('MemTotal', 0))} of memory, whatever they were granted.",
                fix="Give that machine more memory, or lower MemoryPlugin.capacity.",
            )
        )
    return findings


def check_disks(host: Host, least: int) -> list[Finding]:
    folders = {"the state folder": host.state_dir}
    if os.path.isdir(images := (host.engine or {}).get("DockerRootDir", "")):
        folders["Docker's images"] = Path(images)
    # The text holds no figure that moves: a change of findings is sent to the manager.
    return [
        Finding(
            subject="Disk",
            level="warning" if host.personal else "error",
            text=f"Less than {format_size(least)} is free for {what}, in {folder}.",
            fix="Free some space there. `docker system df` shows what Docker holds.",
        )
        for what, folder in folders.items()
        if free_space(folder) < least
    ] or [Finding(subject="Disk", level="ok", text=f"More than {format_size(least)} is free.")]
