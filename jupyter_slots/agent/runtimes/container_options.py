"""How a kernel's container is configured, in the terms of the Docker SDK's `containers.create`."""

from collections.abc import Callable, Mapping
from typing import Any

from docker.types import LogConfig, Mount

from ...core.errors import SlotsError
from ...core.plan import KernelPlan
from .launch import CURVE_PORTS
from .members import member_addresses, own_name
from .mounts import FileView

SHARED = "/run/slots"
SECRETS = "/run/slots-secrets"
_OOM_COUNTERS = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]

Options = dict[str, Any]


def supervisor_options(view: FileView) -> Options:
    return {
        "entrypoint": ["/bin/sh", f"{SHARED}/supervisor.sh", SHARED, *_OOM_COUNTERS],
        "working_dir": "/",
        "init": True,
        "stdin_open": True,
        "detach": True,  # else the input would close with the first connection
        "healthcheck": {"test": ["NONE"]},
        "log_config": LogConfig(type="none"),
        "use_config_proxy": False,  # proxies' passwords must stay out of the configuration
        "mounts": [Mount(m.target, m.source, "bind", m.read_only) for m in view.mounts],
        "tmpfs": dict.fromkeys(view.masks(), "ro,mode=755") | {SECRETS: "size=1m,mode=1777"},
    }


def owner_options(plan: KernelPlan, engine: Mapping[str, Any]) -> Options:
    owner, security = plan.identity, " ".join(engine.get("SecurityOptions") or ())
    options: Options = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges"]}
    if "name=rootless" in security:
        if not plan.personal:
            raise SlotsError("Rootless Docker cannot run kernels as other users.")
        return options | {"user": "0:0"}  # which such an engine maps to its owner
    if "name=userns" in security:
        options["userns_mode"] = "host"
    return options | {"user": f"{owner.uid}:{owner.gid}", "group_add": [*map(str, owner.groups)]}


def network_options(plan: KernelPlan, network_of: Callable[[str], str], *, in_vm: bool) -> Options:
    options: Options = {"extra_hosts": member_addresses(plan, "docker")}
    publishes = in_vm and plan.kind == "interactive"
    if publishes:
        options["ports"] = {f"{port}/tcp": ("127.0.0.1", None) for port in CURVE_PORTS.values()}
    if plan.personal:
        return options if publishes else options | {"network_mode": "host"}
    if plan.members:
        options["hostname"] = own_name(plan)
    if not {"network", "network_mode"} & plan.container_options.keys():
        options["network_mode"] = network_of(plan.user)
    return options


def merged(*layers: Mapping[str, Any]) -> Options:
    """Later options win, but lists and tables of the same name are joined."""
    options: Options = {}
    for name, value in (item for layer in layers for item in layer.items()):
        known = options.get(name)
        if name in ("environment", "labels") and isinstance(value, list):
            value = dict(str(item).partition("=")[::2] for item in value)
        if isinstance(known, list) and isinstance(value, list) and name != "entrypoint":
            value = known + [item for item in value if item not in known]
        elif isinstance(known, dict) and isinstance(value, dict) and name != "log_config":
            value = known | value
        options[name] = value
    return options
