"""What the API says of sessions and agents."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal, TypeVar

from pydantic import ConfigDict, Field, JsonValue, computed_field

from .arrays import ArrayCounts
from .channels import Endpoint
from .fields import ExactSlots, Message
from .machine import Core, Device, DiskUse, Finding, Usage
from .messages import Exit, Notice, Phase, Progress
from .preload import Import
from .requests import ClientProcess, JobSignal, Kind
from .sleep import Snapshot
from .statuses import AgentStatus, Cause, SessionState, Status, state_of

T = TypeVar("T")


class Page(Message, Generic[T]):
    """One page of a list."""

    # Else pydantic searches every loaded module for the source of each kind of page.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[T]
    next: str | None = Field(None, description="Pass it as `cursor` for the page after this one.")


class Kernel(Message):
    """One kernel of a session: where it runs, what it was granted and what it uses."""

    id: str
    agent: str
    slots: ExactSlots
    devices: dict[str, Decimal] = {}
    cores: list[int] = []
    runtime: str = ""
    generation: int = 0
    """How often its process has been restarted. `phase` and `exit` speak of this generation."""
    phase: Phase
    endpoint: Endpoint | None = None
    progress: Progress | None = None
    exit: Exit | None = None
    busy: bool | None = None
    usage: Usage | None = None
    disk: DiskUse | None = None
    """All that its owner keeps on its machine, and their limit there."""
    imports: list[Import] = []
    """The modules that were to be preloaded, and then those that its cells were slow to import."""


class Ending(Message):
    """A warning: the session will be ended unless it is used, or kept."""

    cause: Cause
    at: datetime
    text: str
    short_text: str | None = None
    """`text` without the time left and the command, for a reader that shows its own."""
    can_keep: bool


class OtherSession(Message):
    """Another session of the same owner."""

    id: str
    name: str
    can_sleep: bool = False


class Session(Message):
    """One request that was queued, with its status and its kernels."""

    id: str
    version: int
    """Rises with each change, other than of usage or of the place in the queue."""
    name: str
    notebook: str | None = None
    kernelspec: str = ""
    kind: Kind
    status: Status
    reason: str
    """Why it waits, what it is doing, or why it ended."""
    short_reason: str | None = None
    """While it is in line: `reason` without its `position` and `expected_start`."""
    third_person_reason: str | None = None
    """While it waits: `reason` in words for somebody other than its owner."""
    held_up_by: list[OtherSession] = []
    """While a notebook waits: its owner's sessions that must end for it to have room."""
    cause: Cause | None = None
    exit_code: int | None = None
    stopped_by: str | None = None
    """The user who cancelled it: its owner, or an admin."""
    ended_for: str | None = None
    """The booking that it was ended for."""
    position: int | None = None
    expected_start: datetime | None = None
    user: str
    group: str | None = None
    scaling_group: str | None = None
    agent: str | None = None
    address: str | None = None
    """For a Jupyter server that has been placed: its host and port."""
    preset: str | None = None
    environment: str | None = None
    image: str | None = None
    slots: ExactSlots
    """The total over its kernels."""
    gpu_models: list[str] = []
    priority: int = 0
    preemptible: bool = False
    time_limit: float | None = None
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    kernels: list[Kernel] = []
    """Empty until it is placed."""
    notices: list[Notice] = []
    ending: Ending | None = None
    client: ClientProcess | None = None
    attended: bool = False
    """A client holds its lease."""
    detached: bool = False
    unseen: bool = False
    """It has output, or an end, that nobody has been shown."""
    can_sleep: bool = False
    """It is a running kernel, and nothing is known that would keep it from sleeping."""
    snapshot: Snapshot | None = None
    """Its latest attempt to sleep. A session that sleeps has ended, and another one wakes it."""
    wakes: str | None = None
    """The session whose snapshot it loads."""
    stage: str | None = None
    attempt: int = 0
    """How often it has been put back in the queue."""
    array: ArrayCounts | None = None
    """It stands for an array. It has no kernels or slots itself, and its members are sessions."""
    array_id: str | None = None
    array_index: int | None = None
    output: str | None = None
    """Where a job leaves its notebook. An array's has `{index}` in it."""
    log_file: str | None = None
    unused: ExactSlots | None = None
    """What it holds and was not using at its last measurement."""
    idle_since: datetime | None = None
    """When a running notebook or shell was last used. Null while it is at work."""
    is_job: bool = False
    """It is batch work, and not a notebook, a shell or a Jupyter server."""
    can_retry: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def state(self) -> SessionState:
        """Its status in short, telling success from failure."""
        return state_of(self.kind, self.status, self.cause, self.exit_code)


class KernelDetail(Message):
    """Where one kernel of a session ran, and the most that it used."""

    attempt: int
    rank: int
    agent: str
    slots: ExactSlots
    argv: list[str] | None = None
    """A worker's, if it is not the session's."""
    exit: Exit | None = None
    cpu_peak: float | None = None
    """In cores. The peaks are null if it ended before it was measured."""
    mem_peak: int | None = None
    gpu_peak: float | None = None
    """The most GPU memory, as a share of its cards."""


class SessionDetail(Message):
    """A session with what a list leaves out."""

    session: Session
    argv: list[str]
    cwd: str | None = None
    parameters: dict[str, JsonValue] = {}
    after: list[str] = []
    """The sessions that it had to wait for."""
    signal: JobSignal | None = None
    grace: float | None = None
    requeues_left: int = 0
    kernels: list[KernelDetail] = []
    """Those of every attempt."""


class Attachment(Message):
    """A session whose lease the caller has taken over, with its key."""

    session: Session
    key: str = Field(repr=False)


class Expectation(Message):
    """The answer to a request for a warm kernel."""

    agent: str | None = None
    """The one that was told, if the request could start now."""


class Agent(Message):
    """One machine or cluster: what it offers, and how much of that is taken."""

    name: str
    status: AgentStatus
    reason: str = ""
    scaling_group: str
    version: str = ""
    address: str = ""
    runtimes: list[str] = []
    capacity: ExactSlots
    occupied: ExactSlots
    cores: list[Core] = []
    core_load: dict[int, Decimal] = {}
    """CPUs granted on each core that has any."""
    down_cores: list[int] = []
    devices: list[Device] = []
    device_load: dict[str, Decimal] = {}
    down_devices: list[str] = []
    findings: list[Finding] = []
    usage: Usage | None = None
    device_usage: dict[str, Usage] = {}
    disk_users: dict[str, DiskUse] = {}
    """What each user keeps on its disks. Only an admin sees those of others."""


class Event(Message):
    """Something that happened to a session or an agent."""

    id: int
    """Pass the last one seen as `after` to resume."""
    time: datetime
    schema_id: str
    data: dict[str, Any]


class Log(Message):
    """A piece of a kernel's output, and the offset to read on from."""

    text: str
    next_offset: int


class Me(Message):
    """The caller, and the kind of site that they called."""

    user: str
    role: Literal["user", "domain-admin", "admin"]
    domain: str
    groups: list[str]
    personal: bool
    version: str
    default_preset: str
    sleep: bool = False
    """Kernels can sleep here. An older manager refuses the keys of a request that speak of it."""
    arrays: bool = False
    """It takes arrays, and lists sessions `folded` and by state and time."""
    preload: bool = False
    """It takes `preload`."""
    session: str | None = None
    """The caller is a kernel of this session, and can only submit and follow jobs."""


class Preset(Message):
    """A named size that users can ask for."""

    name: str
    slots: ExactSlots
    shared_memory: int | None = None
    gpu_models: list[str] = []
