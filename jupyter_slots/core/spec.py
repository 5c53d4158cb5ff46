"""A request as the manager admitted it: every name resolved, and no secret kept."""

from decimal import Decimal
from typing import Any

from pydantic import JsonValue

from .fields import ExactSlots, Message
from .gpu_needs import NO_NEEDS, GpuNeeds
from .notifications import Occasion
from .plan import Identity, Mount
from .reclaim import Reclaim
from .requests import JobSignal
from .sleep import SleepOrder, SleepReport, SnapshotState
from .slots import Slots
from .statuses import Cause


class WorkerSpec(Message):
    """The fields of a `Spec` in which some of its session's kernels differ."""

    count: int
    awaited: bool
    """The job succeeds only if they do."""
    only_variables: list[str] | None = None
    slots: ExactSlots
    preset: str | None = None
    shared_memory: int | None = None
    gpu_models: list[str] = []
    gpu_needs: GpuNeeds = NO_NEEDS
    environment: str | None = None
    image: str | None = None
    argv: list[str]
    catalogued: bool = False
    bootstrap: str | None = None
    container_options: dict[str, Any] = {}


class Spec(Message):
    """What a session runs and how, as it is stored with the session."""

    slots: ExactSlots
    """For each kernel other than the workers."""
    kernels: int = 1
    """All of them. The workers come last."""
    workers: list[WorkerSpec] = []
    preset: str | None = None
    shared_memory: int | None = None
    gpu_models: list[str] = []
    gpu_needs: GpuNeeds = NO_NEEDS

    scaling_groups: list[str] = ["default"]
    priority: int = 0
    preemptible: bool = False
    time_limit: float | None = None
    idle_timeout: float | None = None
    reclaim: Reclaim = Reclaim()
    grow_to: int | None = None
    """The memory up to which it may grow instead of running out."""
    disk: int | None = None
    growth_refusal: str | None = None
    """Why it could not grow when it last neared its limit."""
    starts_at: float | None = None
    after: list[str] = []
    after_any: list[str] = []
    """Those of `after` that need not succeed."""
    queued_at: float | None = None
    """When it last went to the back of the line."""
    one_machine: bool = False
    colocate: str | None = None
    exclusive: bool = False
    into: str | None = None
    server: str | None = None
    """The name of the owner's Jupyter server that this is; empty for their default one."""

    personal: bool
    kernelspec: str = ""
    environment: str | None = None
    image: str | None = None
    argv: list[str]
    resource_dir: str | None = None
    catalogued: bool = False
    bootstrap: str | None = None
    preload: list[str] = []
    container_options: dict[str, Any] = {}
    identity: Identity
    mounts: list[Mount] = []
    hidden: list[str] = []
    cwd: str | None = None
    withdrawn: str | None = None
    """What an admin has done since it was placed, for which it may not be placed again."""
    stopped_by: str | None = None
    """The user who cancelled it."""
    ended_for: str | None = None
    """The booking that it was ended for."""

    can_wake: bool = False
    wakes: str | None = None
    wake_from: str | None = None
    """The folder of that session's snapshot."""
    agent: str | None = None
    """The only one on which it may run."""

    parameters: dict[str, JsonValue] = {}
    output: str | None = None
    log_file: str | None = None
    signal: JobSignal | None = None
    signalled: int | None = None
    """The attempt to which the signal was last sent."""
    grace: float | None = None
    requeues: int = 0
    """How many it has left."""
    notify: list[Occasion] | None = None
    for_shell: bool = False

    @property
    def heads(self) -> int:
        """How many of its kernels are not workers."""
        return self.kernels - sum(workers.count for workers in self.workers)

    @property
    def total(self) -> Slots:
        """The slots of all of its kernels."""
        if self.kernels == 1:
            return self.slots
        return Slots.total([self.slots * self.heads, *(w.slots * w.count for w in self.workers)])

    def workers_at(self, rank: int) -> WorkerSpec | None:
        """The workers that the kernel of this rank is one of, if it is."""
        first = self.kernels
        for workers in reversed(self.workers):
            if rank >= (first := first - workers.count):
                return workers
        return None

    def at_rank(self, rank: int) -> "Spec":
        """What one of its kernels runs, and how."""
        if (workers := self.workers_at(rank)) is None:
            return self
        own = {name: value for name, value in workers if name in Spec.model_fields}
        return self.model_copy(update=own | {"resource_dir": None})


class Destination(Message):
    """The size, and perhaps the machine, at which a sleeping kernel wakes."""

    slots: ExactSlots
    preset: str | None = None
    gpu_models: list[str] = []
    shared_memory: int | None = None
    agent: str | None = None


class Sleep(Message):
    """A session's latest attempt to sleep, and what has become of its snapshot."""

    order: SleepOrder
    cause: Cause
    """With which the session ends. A sleep that a person asked for has `STOPPED`."""
    why: str
    """It completes "It went to sleep"."""
    move: Destination | None = None
    state: SnapshotState = SnapshotState.SAVING
    reason: str = ""
    report: SleepReport | None = None
    woken_by: str | None = None
    loaded_by: str | None = None
    """The last session to load it whole, which deletes the files at its first cell."""
    warned: bool = False
    """Its owner has been told that it will expire."""

    def becomes(self, state: SnapshotState, reason: str, **changes: object) -> "Sleep":
        return self.model_copy(update={"state": state, "reason": reason, **changes})


class Resize(Message):
    """A kernel's next size."""

    slots: ExactSlots
    devices: dict[str, Decimal]
    preset: str | None = None
    growth: bool = False
    """Its owner did not ask for it."""
