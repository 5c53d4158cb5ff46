"""Everything that an agent needs to run one kernel. The manager decides all of it."""

from decimal import Decimal
from typing import Any, Literal

from pydantic import Field

from .fields import ExactSlots, Figures, Id, Message
from .packages import KeptPackages
from .requests import Kind
from .sleep import SleepOrder


class Identity(Message):
    """The account under which a kernel runs."""

    name: str
    uid: int
    gid: int
    groups: list[int] = []
    home: str
    group_names: dict[int, str] = {}
    """Of the site's groups whose folders it has."""
    colleagues: dict[str, int | None] = {}
    """The uids of those groups' other members. None for one that the machine may know."""


class Mount(Message):
    """A folder of the machine that a kernel sees."""

    source: str
    target: str
    read_only: bool = False
    create: Literal["no", "private", "group"] = "no"
    """Make a missing source: the kernel's owner's alone, or shared with `gid`."""
    gid: int | None = None
    shared_by: str | None = None
    """The user who shares the folder, if one does."""
    most_bytes: int | None = None
    """While the folder holds more, only that user may write in it."""


class Member(Message):
    """One kernel of a session of several. The first is `main1`, then `sub1`, `sub2`, ..."""

    kernel_id: Id
    role: Literal["main", "sub"]
    number: int
    agent: str
    address: str
    """Where other machines reach that agent's machine."""


class KernelPlan(Message):
    """Everything that an agent needs to run one kernel."""

    kernel_id: Id
    session_id: Id
    generation: int = 0
    """Each rise asks for one restart of the process, in the same container."""
    kind: Kind
    user: str
    personal: bool
    """The owner runs this site: use the host's network, local channels and any environment.
    Otherwise the network is outbound only, and channels go through the agent's TLS port."""

    slots: ExactSlots
    devices: dict[str, Decimal] = {}
    """The share, up to 1, of each device by id."""
    revision: int = 0
    """Each rise asks once for `slots` and `devices` to be applied to the running kernel."""
    may_grow: bool = False
    shared_memory: int | None = None
    """By default, as much as the memory limit, against which it counts."""
    disk: int | None = None
    """The most disk that its owner may use on the machine. By default, as the agent says."""
    inside: Id | None = None
    """A task: run in this kernel's container, with no slots of its own."""
    members: list[Member] = []
    """Empty for a session of one kernel."""
    port: int | None = None
    """The port at which the members meet, unique among unfinished sessions."""

    packages: KeptPackages | None = None
    """What pip installs goes in the owner's home, for later kernels of this environment."""
    image: str | None = None
    """Without one, `argv` runs as a host environment."""
    argv: list[str]
    resource_dir: str | None = None
    catalogued: bool = False
    """An admin named this host environment, so it is mounted read-only with a writable layer.
    At a shared site nothing is mounted, read or run on the host for any other `argv`."""
    any_python: bool = False
    """`argv` begins with the manager's Python. A machine that lacks it uses its agent's."""
    bootstrap: str | None = None
    """A shell script that runs in the container, as the owner, before the first start."""
    preload: list[str] = []
    """Modules to import before the kernel starts."""
    quota_left: Figures = {}
    """What its owner may have besides their sessions, of each slot that is limited."""
    container_options: dict[str, Any] = {}
    """The admin's additions, in the Docker SDK's terms."""

    identity: Identity
    mounts: list[Mount] = []
    hidden: list[str] = []
    """Folders that must look empty to the kernel, although a mount holds them."""
    cwd: str | None = None
    variables: dict[str, str] = Field(default={}, repr=False)
    key: str = Field(default="", repr=False)
    sleep: SleepOrder | None = None
    wake_from: str | None = None
    """The folder of a snapshot, which its first process loads before it is reported to run."""
    token: str = Field(default="", repr=False)
    """With which it may submit and follow its owner's jobs, by way of its agent."""
    log_file: str | None = None
    signal: str | None = None
    """The name of a signal that its process is to have had, once."""
    grace: float | None = None
    """Seconds from SIGTERM to SIGKILL, if longer than the agent's own."""
    for_shell: bool = False
    """It ends with the last shell in it, or if none is opened."""
    is_worker: bool = False
    """It serves a notebook, and never ends by itself."""
    time_limit: float | None = None
    gpu_models: list[str] = []
    one_machine: bool = False
    """These three are for an agent that leaves placement to another scheduler."""

    @property
    def sees_machine(self) -> bool:
        """Whether even in a container it has the machine's files and process ids."""
        return self.personal and not self.image
