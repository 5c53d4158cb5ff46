"""The protocol between manager and agent: one JSON object to a message.

Commands state what should be and reports state what is, so either can be repeated or lost:
each new connection opens with `Hello` and `Welcome`, which carry the whole state.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from .channels import Endpoint
from .fields import ExactSlots, Id, Message
from .machine import Measurements, Offer
from .plan import Identity, KernelPlan
from .preload import Import
from .shells import ShellRequest, ShellTicket
from .sizes import MIB
from .sleep import SleepReport, WakeReport
from .slots import Slots
from .statuses import Cause

HEARTBEAT_INTERVAL = 2
"""Seconds, unless the site says otherwise."""
PROTOCOL = 1
LARGEST_API_CALL = 3 * MIB
"""Of an `ApiCall` as JSON, so that it fits a line of a pod's sidecar."""


class Phase(StrEnum):
    """How far a kernel has come on its agent."""

    PREPARING = "PREPARING"
    PULLING = "PULLING"
    RUNNING = "RUNNING"
    EXITED = "EXITED"  # the process ended, and its container waits for a restart or a stop
    # It is being removed, and takes no more tasks. Older agents report this, and older clients
    # can parse it, only as EXITED with no `exit`. So that is what the API shows.
    STOPPING = "STOPPING"
    GONE = "GONE"  # nothing is left, and its slots are free


class Exit(Message):
    """Why a kernel's process ended."""

    cause: Cause
    code: int | None = None
    message: str = ""
    """For the owner: what happened and what to do."""


class Progress(Message):
    """How much of a download is done."""

    done: int
    total: int


class Notice(Message):
    """Something that a kernel's owner should be told once, such as a limit that is only watched."""

    id: str
    text: str
    until: str | None = None
    """`resize`, `restart` or `preload`, if the next one makes it untrue. It is withdrawn then."""


class KernelReport(Message):
    """All that an agent knows of one kernel. It is sent on every change."""

    type: Literal["kernel"] = "kernel"
    kernel_id: Id
    generation: int = 0
    phase: Phase
    runtime: str = ""
    cores: list[int] = []
    endpoint: Endpoint | None = None
    progress: Progress | None = None
    """Bytes of the image pulled."""
    detail: str = ""
    """Why it has not started yet, for its owner."""
    exit: Exit | None = None
    notices: list[Notice] = []
    imports: list[Import] = []
    revision: int = 0
    """The last one dealt with."""
    refusal: str | None = None
    """Why that revision was not applied. The size before it stands."""
    sleep: SleepReport | None = None
    wake: WakeReport | None = None
    share_sizes: dict[str, int] = {}
    """The bytes in its shared folders at its start, by target."""
    queued: bool = False
    """It waits in the queue of another scheduler, as `detail` says."""
    sleep_at: float | None = None
    ends_at: float | None = None
    """When the Slurm job that it runs in is over. From `sleep_at`, it is to sleep once idle."""


class Activity(Message):
    """Whether a kernel is at work, and for how long it has been idle."""

    busy: bool
    """A cell is running or queued."""
    idle_for: float = 0
    """Seconds since the last cell ended, or since its start."""
    unused: bool = False
    """It is known to have run no cell."""
    can_sleep: bool = False
    """It is IPython, on Python 3.9 or later."""
    shells: int = 0
    """How many are open in it. `idle_for` also counts from their last use."""


class Hello(Message):
    """An agent's greeting on each connection, with its offer and all of its kernels."""

    type: Literal["hello"] = "hello"
    protocol: int = PROTOCOL
    version: str
    name: str
    scaling_group: str = "default"
    offer: Offer
    kernels: list[KernelReport]
    """Every kernel that exists here, and every end that the manager has not yet acknowledged."""


class Heartbeat(Message):
    """An agent's regular sign of life, with its measurements."""

    type: Literal["heartbeat"] = "heartbeat"
    offer: Offer | None = None
    """Only when it has changed."""
    measurements: Measurements = Measurements()
    activity: dict[str, Activity] = {}
    """By kernel. One that is missing is not known to be idle."""
    warm: ExactSlots = Slots()
    """What the spare kernels hold. It is given up as soon as a kernel needs the room."""


class Pressure(Message):
    """A kernel that may grow is near its memory limit. The answer is `Run` or `NoGrowth`."""

    type: Literal["pressure"] = "pressure"
    kernel_id: Id
    revision: int
    mem: int


class LogChunk(Message):
    """A piece of a kernel's output, in answer to `ReadLog`."""

    type: Literal["log"] = "log"
    request_id: Id
    text: str
    next_offset: int
    outputs: bool = False
    """As in the request. An agent that keeps no journals answers with its log, and leaves this."""


class Welcome(Message):
    """The answer to `Hello`, sent again when a setting changes. `Run` and `Stop` follow it."""

    type: Literal["welcome"] = "welcome"
    protocol: int = PROTOCOL
    heartbeat_interval: float
    images: list[str] = []
    """To pull before taking work."""
    many_users: bool = False
    """Kernels will run under several uids."""
    down_cores: list[int] = []


class Run(Message):
    """Have this kernel run at this generation. A generation never starts twice."""

    type: Literal["run"] = "run"
    plan: KernelPlan


class Expect(Message):
    """A kernel like this may be asked for soon. It is granted nothing, and gets no answer."""

    type: Literal["expect"] = "expect"
    plan: KernelPlan


class Stop(Message):
    """End and remove this kernel. The answer is a GONE report, even if it never was here."""

    type: Literal["stop"] = "stop"
    kernel_id: Id


class Forget(Message):
    """The manager has stored this kernel's GONE report."""

    type: Literal["forget"] = "forget"
    kernel_id: Id


class Interrupt(Message):
    """Send SIGINT to this kernel."""

    type: Literal["interrupt"] = "interrupt"
    kernel_id: Id


class DeleteSnapshot(Message):
    """Delete a snapshot, with its owner's rights. It is only for an agent that offers to."""

    type: Literal["delete-snapshot"] = "delete-snapshot"
    session_id: Id
    identity: Identity


class NoGrowth(Message):
    """This kernel gets no more memory, in answer to `Pressure`."""

    type: Literal["no-growth"] = "no-growth"
    kernel_id: Id


class ReadLog(Message):
    """Ask for a kernel's output from a byte offset on. It is kept for a while after the end."""

    type: Literal["read-log"] = "read-log"
    request_id: Id
    kernel_id: Id
    offset: int = 0
    outputs: bool = False
    """Asks for the journal of its cells' outputs instead."""


class OpenShell(Message):
    """Make a ticket for one shell in this kernel. It is only for an agent that offers to."""

    type: Literal["open-shell"] = "open-shell"
    request_id: Id
    kernel_id: Id
    shell: ShellRequest


class ShellOffer(Message):
    """The answer to `OpenShell`: a ticket, or why there is none."""

    type: Literal["shell"] = "shell"
    request_id: Id
    ticket: ShellTicket | None = None
    refusal: str = ""


class ApiCall(Message):
    """A request to the API from inside a kernel. Only one whose plan has a token makes any."""

    type: Literal["api-call"] = "api-call"
    request_id: Id
    token: str = Field(repr=False)
    method: str
    target: str
    body: str = Field(repr=False)


class ApiAnswer(Message):
    """The answer to an `ApiCall`."""

    type: Literal["api-answer"] = "api-answer"
    request_id: Id
    status: int
    body: str


FromAgent = Hello | Heartbeat | KernelReport | LogChunk | Pressure | ShellOffer | ApiCall
ToAgent = (
    Welcome
    | Run
    | Expect
    | Stop
    | Forget
    | Interrupt
    | ReadLog
    | NoGrowth
    | DeleteSnapshot
    | OpenShell
    | ApiAnswer
)

FROM_AGENT: TypeAdapter[FromAgent] = TypeAdapter(Annotated[FromAgent, Field(discriminator="type")])
TO_AGENT: TypeAdapter[ToAgent] = TypeAdapter(Annotated[ToAgent, Field(discriminator="type")])
