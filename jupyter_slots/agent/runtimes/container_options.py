"""How a kernel's container is configured, in the terms of the Docker SDK's `containers.create`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from docker.types import LogConfig

from ...core.errors import SlotsError
from ...core.plan import KernelPlan
from ..machine.engine import Engine
from .launch import CURVE_PORTS
from .members import member_addresses, own_name
from .mounts import FileView

NO_NEW_PRIVILEGES = "no-new-privileges"
_OOM_COUNTERS = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
_ROOTS_RIGHTS = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"]

Options = dict[str, Any]


def supervisor_options(view: FileView) -> Options:
    return {
        "entrypoint": ["/bin/sh", f"{view.shared}/supervisor.sh", view.shared, *_OOM_COUNTERS],
        "working_dir": "/",
        # The supervisor reaps orphans itself. An engine's init is a program that some
        # installations lack, and that Docker would write into the machine's /sbin.
        "init": False,
        "stop_signal": "SIGKILL",
        "stdin_open": True,
        "detach": True,  # else the input would close with the first connection
        "healthcheck": {"test": ["NONE"]},
        "log_config": LogConfig(type="none"),
        "use_config_proxy": False,  # proxies' passwords must stay out of the configuration
        "mounts": view.binds,
        "tmpfs": view.tmpfs,
    }


def owner_options(plan: KernelPlan, engine: Engine) -> Options:
    owner = plan.identity
    options: Options = {"cap_drop": ["ALL"], "security_opt": [NO_NEW_PRIVILEGES]}
    if engine.rootless and not plan.personal:
        raise SlotsError("An engine without root cannot run kernels as other users.")
    if engine.runs_owner_as_root:
        return options | {"user": "0:0"}
    options["user"] = f"{owner.uid}:{owner.gid}"
    if engine.rootless:  # see `podman_config`
        return options
    if engine.has("userns"):
        options["userns_mode"] = "host"
    if plan.sees_machine and owner.uid == 0:  # root's file browser shows everybody's files
        options["cap_add"] = _ROOTS_RIGHTS
    return options | {"group_add": [*map(str, owner.groups)]}


def podman_config(engine: Engine) -> Options:
    """What rootless Podman needs to keep its owner's ids and groups, and the SDK cannot say."""
    if not (engine.podman and engine.rootless):
        return {}
    return {"UsernsMode": "keep-id", "Annotations": {"run.oci.keep_original_groups": "1"}}


def machine_options(plan: KernelPlan, engine: Engine) -> Options:
    """Take down the walls between a personal site's kernel and its owner's machine."""
    # SELinux would keep a container from its owner's home.
    security = ["label=disable"] if plan.personal and engine.has("selinux") else []
    if not plan.sees_machine:
        return {"security_opt": security}
    # These profiles forbid signals to the machine's processes, profilers and nested sandboxes.
    security += [f"{name}=unconfined" for name in ("seccomp", "apparmor") if engine.has(name)]
    return {"pid_mode": "host", "uts_mode": "host", "security_opt": security}


def joins_users_network(plan: KernelPlan) -> bool:
    return not (plan.personal or {"network", "network_mode"} & plan.container_options.keys())


def network_options(plan: KernelPlan, network_of: Callable[[str], str], *, in_vm: bool) -> Options:
    options: Options = {"extra_hosts": member_addresses(plan, "docker")}
    publishes = in_vm and plan.kind == "interactive"
    if publishes:
        options["ports"] = {f"{port}/tcp": ("127.0.0.1", None) for port in CURVE_PORTS.values()}
    if plan.personal:
        return options if publishes else options | {"network_mode": "host"}
    if plan.members:
        options["hostname"] = own_name(plan)
    if joins_users_network(plan):
        options["network_mode"] = network_of(plan.user)
    return options


def without(options: Options, refused: Collection[str]) -> Options:
    """Leave out these options, and the security options of these names."""
    kept = {name: value for name, value in options.items() if name not in refused}
    if security := kept.get("security_opt"):
        kept["security_opt"] = [each for each in security if each not in refused]
    return kept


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
