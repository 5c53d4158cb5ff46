"""An agent's settings, and the parent of those of its machine and gateway."""

import socket
from ipaddress import IPv4Network
from pathlib import Path

from traitlets import Bool, Dict, Enum, Float, Int, TraitError, Unicode, default, validate
from traitlets.config import Configurable

from ..core.paths import default_state_dir
from ..core.sizes import MIB
from .work_folder import work_folder


class AgentConfig(Configurable):
    """An agent's settings."""

    name = Unicode(help="The agent's name, unique at its site. By default, the host name.").tag(
        config=True
    )
    state_dir = Unicode(
        help="Where the agent keeps its identity, and its kernels' sockets and logs. "
        "No other agent may use it. If it is on NFS, the sockets go in /var/tmp."
    ).tag(config=True)
    scaling_group = Unicode("default", help="The scaling group that this agent joins.").tag(
        config=True
    )
    address = Unicode(
        help="The name or address at which clients and other agents reach this machine. "
        "By default, that of its outward interface, or loopback at a personal site."
    ).tag(config=True)

    runtime = Enum(
        ["auto", "docker", "process", "kubernetes"],
        "auto",
        help="What runs kernels. `auto` is Docker where an engine answers, else plain processes. "
        "`kubernetes` makes this agent stand for a cluster.",
    ).tag(config=True)
    allow_process_runtime = Bool(
        False,
        help="Let a shared site's kernels run as plain processes, which see the whole machine.",
    ).tag(config=True)
    docker_host = Unicode(
        help="The engine's address. By default, DOCKER_HOST or the current Docker context."
    ).tag(config=True)
    engine_in_vm = Bool(
        None,
        allow_none=True,
        help="Whether the engine runs in a virtual machine, as Docker Desktop's does. Host "
        "environments then run as processes, and images use encrypted loopback channels. "
        "By default it is detected.",
    ).tag(config=True)
    registry_credentials = Dict(
        key_trait=Unicode(),
        value_trait=Dict(Unicode()),
        help='Logins by registry, like {"registry.lab.org": {"username": "...", '
        '"password": "..."}}. Others come from the `docker login` of the agent\'s account.',
    ).tag(config=True)

    kernel_subnets = Unicode(
        "10.231.0.0/16",
        help="The range from which each user of a shared site gets a /24 for their kernels here. "
        "It must overlap no network that kernels need to reach.",
    ).tag(config=True)
    use_cgroups = Bool(
        True,
        help="Limit the process runtime's kernels with cgroups, where the agent may make them.",
    ).tag(config=True)

    warm_kernels = Int(
        32,
        min=0,
        help="The most spare kernels to keep started, for whoever next asks for the same "
        "environment. 0 makes every start a cold one.",
    ).tag(config=True)

    warm_lifetime = Float(
        1800, min=1, help="The seconds for which a spare kernel waits to be claimed."
    ).tag(config=True)
    fast_restart = Bool(
        True,
        help="Fork ipykernel from a process that has imported it, which stays in the kernel's "
        "sandbox. Warm kernels need it too.",
    ).tag(config=True)
    preload_patience = Float(
        30,
        min=0.1,
        help="The seconds that a module of `preload` has for its import before it is left out. "
        "The whole list has four times as long.",
    ).tag(config=True)

    max_processes = Int(4096, min=16, help="The most processes and threads in one kernel.").tag(
        config=True
    )
    max_log_size = Int(
        16 * MIB, min=4096, help="The bytes of a kernel's output to keep; the oldest go first."
    ).tag(config=True)
    log_lifetime = Float(
        7 * 86400, min=0, help="The seconds for which a kernel's output is kept after its end."
    ).tag(config=True)
    stop_grace = Float(
        2, min=0, help="The seconds that a kernel has between SIGTERM and SIGKILL."
    ).tag(config=True)

    save_patience = Float(
        120, min=1, help="Seconds without progress after which a kernel's save is called off."
    ).tag(config=True)

    @default("name")
    def _default_name(self) -> str:
        return socket.gethostname()

    @default("state_dir")
    def _default_state_dir(self) -> str:
        return str(default_state_dir() / "agent")

    @validate("kernel_subnets")
    def _check_subnets(self, proposal: dict[str, str]) -> str:
        try:
            return str(IPv4Network(proposal["value"].strip()))
        except ValueError as error:
            raise TraitError(f"kernel_subnets: {error}. Write it like 10.231.0.0/16.") from None

    @property
    def state_path(self) -> Path:
        return Path(self.state_dir).expanduser().absolute()

    @property
    def work_path(self) -> Path:
        """For what an engine mounts. It is the state folder, unless root may not reach that."""
        return work_folder(self.state_path)
