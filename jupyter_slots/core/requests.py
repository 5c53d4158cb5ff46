"""What a client asks for."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, JsonValue

from .arrays import MAX_MEMBERS
from .fields import (
    AbsolutePath,
    Amounts,
    Argument,
    Duration,
    Id,
    Input,
    Label,
    Memory,
    Name,
    new_id,
)
from .notifications import Occasion
from .preload import Modules

MAX_WAIT = 30
"""The most seconds for which a request may wait for a change."""

MAX_KERNELS = 256
MAX_GRACE = 600
"""The most seconds that a job may have for saving. Somebody may be waiting for its slots."""

Kind = Literal["interactive", "batch"]
NotebookPath = Annotated[str, Field(max_length=640, pattern=r"^[^\x00]+$")]
VariableName = Annotated[str, Field(max_length=255, pattern=r"^[^=\x00]+$")]
Parameters = Annotated[dict[Name, JsonValue], Field(max_length=1000)]
MountNames = Annotated[list[Label], Field(max_length=256)]
SignalName = Literal["HUP", "INT", "TERM", "USR1", "USR2"]


def session_name(text: str) -> str:
    """A name for a session from any text, such as its notebook's path."""
    return "".join(char if char.isprintable() else " " for char in text)[-255:]


class ClientProcess(Input):
    """The process that holds an interactive session's lease, so that its death can be proved."""

    host: Name
    """Equal only for processes that see the same process ids."""
    pid: int = Field(gt=0, lt=2**31)
    started: float = Field(ge=0, allow_inf_nan=False)


class Workers(Input):
    """Further kernels of a session, with a size, environment and command of their own."""

    count: int = Field(default=1, ge=1, lt=MAX_KERNELS)
    preset: Name | None = None
    slots: Amounts = Field(default_factory=dict)
    """For each. They override those of the preset, or of the default preset."""
    gpu_models: list[Name] = Field(default=[], max_length=64)
    environment: Name | None = None
    image: Name | None = None
    """With neither this nor `environment`, they have the session's."""
    argv: list[Argument] = Field(default=[], max_length=4096)
    """By default, the job's."""
    awaited: bool | None = None
    """The job succeeds only if they do. By default so, unless they have an `argv`."""
    only_variables: list[VariableName] | None = Field(default=None, max_length=4096)
    """The names of those of the session's variables that they get. By default, all."""


class ArrayRequest(Input):
    """Runs a job once for each index, which it finds in `SLOTS_ARRAY_INDEX`."""

    indices: str = Field(max_length=2**20)
    """Such as `0-29`, `1,5,9` or `0-100:10`."""
    limit: int | None = Field(default=None, ge=1, lt=2**31)
    """The most that run at once."""
    parameters: list[Parameters] = Field(default=[], max_length=MAX_MEMBERS)
    """Each member's own, in the rising order of the indices."""


class JobSignal(Input):
    """A signal that warns a job of its time limit."""

    name: SignalName = "USR1"
    before: Duration = Field(gt=0)


class SessionRequest(Input):
    """One request for the scheduler to queue and place."""

    id: Id = Field(default_factory=new_id)
    """Sending a request again with the same id starts nothing new."""
    name: Label = ""
    kind: Kind = "interactive"
    kernelspec: Label = ""
    notebook: NotebookPath | None = None
    """By which it is found again, and its past peaks are known."""

    preset: Name | None = None
    slots: Amounts = Field(default_factory=dict)
    """For each kernel. They override those of the preset, or of the default preset."""
    shared_memory: Memory | None = None
    gpu_models: list[Name] = Field(default=[], max_length=64)

    environment: Name | None = None
    """An entry of the site's catalogue."""
    image: Name | None = None
    argv: list[Argument] = Field(default=[], max_length=4096)
    """`{connection_file}` and `{resource_dir}` are filled in where an interactive kernel runs."""
    resource_dir: AbsolutePath | None = None
    cwd: AbsolutePath | None = None
    folders: list[AbsolutePath] = Field(default=[], max_length=64)
    """Folders to mount besides the home. Only a personal site heeds them."""
    variables: dict[VariableName, Argument] = Field(default={}, max_length=4096, repr=False)
    key: str = Field(default="", max_length=255, pattern=r"^[!-~]*$", repr=False)
    """The key that signs an interactive kernel's messages."""
    client: ClientProcess | None = None

    group: Name | None = None
    scaling_group: Name | None = None
    priority: int = Field(default=0, ge=-1000, le=1000)
    """Higher goes first."""
    preemptible: bool = False
    time_limit: Duration | None = None
    starts_at: AwareDatetime | None = None
    stage: Name | None = None
    after: list[Id] = Field(default=[], max_length=1000)
    """Sessions that must succeed first."""
    after_stages: list[Name] = Field(default=[], max_length=64)
    """Stages whose sessions, as submitted so far, must all succeed first."""

    kernels: int = Field(default=1, ge=1, le=MAX_KERNELS)
    one_machine: bool = False
    colocate: Name | None = None
    """A tag: run where the owner's other sessions with this tag run."""
    exclusive: bool = False
    """Avoid machines that hold other `colocate` tags, while there are any without."""
    into: Name | None = None
    """Run as a task inside the owner's running sessions of this name, with no slots of its own."""
    can_wake: bool | None = None
    """Its client asks for another session when this one sleeps. Without that, it never does."""
    wakes: Id | None = None
    """A sleeping session whose variables it takes. It takes its size too, unless one is given."""

    # An older manager refuses these keys, so each is None, and left out, unless it is used.
    workers: list[Workers] | None = Field(default=None, max_length=8)
    """They start with the session's own kernels, or nothing does."""
    array: ArrayRequest | None = None
    parameters: Parameters | None = None
    """A job finds them in `SLOTS_PARAMETERS`, as JSON."""
    output: AbsolutePath | None = None
    """Where a job leaves its notebook. `{index}` stands for a member's index."""
    log_file: AbsolutePath | None = None
    """A file to which a job's output is added as it runs. It may hold `{index}` and `{id}`."""
    after_any: list[Id] | None = Field(default=None, max_length=1000)
    """Sessions that must end first, whatever their outcome."""
    after_any_stages: list[Name] | None = Field(default=None, max_length=64)
    signal: JobSignal | None = None
    grace: Duration | None = None
    """How long a job has from SIGTERM to SIGKILL."""
    requeue: int | None = Field(default=None, ge=0, le=1000)
    """How often a job may wait again after its time limit, or the loss of its machine."""
    notify: list[Occasion] | None = Field(default=None, max_length=16)
    """The occasions to tell its owner of, in place of their subscription. With none, even
    JupyterLab keeps quiet."""
    for_shell: bool | None = None
    """It holds room for its owner's shells, and ends with the last of them."""
    mounts: MountNames | None = None
    """Which of its owner's mounts it gets besides the home, by name. By default, all."""
    preload: Modules | None = None
    """Modules to import before a notebook's kernel starts. By default, its environment's."""

    @property
    def all_kernels(self) -> int:
        return self.kernels + sum(workers.count for workers in self.workers or ())


class RetryRequest(Input):
    """A request to run a job again, or those members of an array that did not succeed."""

    attempt: int = Field(ge=1, lt=2**31)
    """One more than the session's present attempt. Asking again changes nothing."""


class Restart(Input):
    """A request to restart a kernel's process."""

    generation: int = Field(ge=1, lt=2**31)
    """One more than the kernel's present generation."""


class ResizeRequest(Input):
    """A running kernel's new size. With no preset, `slots` override the present size."""

    preset: Name | None = None
    slots: Amounts = Field(default_factory=dict)


class Move(ResizeRequest):
    """Where a kernel's variables go. With no preset, `slots` override the present size."""

    agent: Name | None = None
    """By default, any machine that has room."""


class SleepRequest(Input):
    """A request that an idle kernel save its variables and give back its slots."""

    allow_loss: bool = False
    """Go on although something cannot be saved. Otherwise the attempt is refused, and names it."""
    move: Move | None = None
    """Wake at once, so."""


class SessionChange(Input):
    """A change that a session's client makes to it. What is left out stays as it is."""

    name: Label | None = None
    notebook: NotebookPath | None = None
    unseen: bool | None = None
    """It has output that no browser has shown."""
    detached: bool | None = None
    """Its client is leaving: it ends if it is idle, and is kept if a cell is running."""
    variables: dict[VariableName, Argument] | None = Field(None, max_length=4096, repr=False)
    """All of its variables, for each process that it starts from now on."""
    preload: Modules | Literal["default"] | None = None
    """The modules to import before each of those. The default is its environment's."""
    woken: bool | None = None
    """Its client has reached its process, so the snapshot that it loaded is needed no more."""


class Attach(Input):
    """A request to take over an interactive session's lease."""

    client: ClientProcess | None = None
    replaces: ClientProcess | None = None
    """The present client, where the caller has proved it dead before the manager could."""


class AgentChange(Input):
    """An admin's change to an agent. What is left out stays as it is."""

    mode: Literal["active", "paused", "draining"] | None = None
    """Neither `paused` nor `draining` takes new work. `draining` also reclaims idle kernels."""
    down_cores: list[Annotated[int, Field(ge=0, lt=2**16)]] | None = Field(None, max_length=4096)
    down_devices: list[Name] | None = Field(None, max_length=256)
