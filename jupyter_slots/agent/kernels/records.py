"""What an agent keeps on disk: its identity, and a record of each kernel. No secret is among it."""

import asyncio
import fcntl
import logging
from pathlib import Path

from ...core.channels import Endpoint
from ...core.errors import ConflictError
from ...core.fields import Message, new_id
from ...core.messages import Exit, Notice
from ...core.paths import make_private_dir, write_private
from ...core.plan import KernelPlan
from ...core.preload import Import
from ...core.requests import Kind
from ...core.sleep import SleepReport, WakeReport
from ...core.statuses import Cause
from ..runtimes.base import Sandbox
from ..runtimes.folder import write_whole

log = logging.getLogger(__name__)


class Record(Message):
    """What an agent stores of one kernel, so that the next agent can adopt it.

    It is written before anything of the owner's runs, so a kernel without one never ran.
    """

    kernel_id: str
    kind: Kind = "batch"
    user: str = ""
    personal: bool = True
    inside: str | None = None
    grant: str | None = None
    sandbox: Sandbox | None = None
    notices: list[Notice] = []
    share_sizes: dict[str, int] = {}

    revision: int = 0
    refusal: str | None = None
    """Why that revision of its size was not applied."""
    may_grow: bool = False
    grace: float | None = None
    signalled: bool = False
    disk: int | None = None
    """The limit in its owner's policy."""
    home: str | None = None
    """Where the machine has its owner's home."""

    generation: int = 0
    endpoint: Endpoint | None = None
    log_start: int = 0
    """Where this generation's output begins."""
    oom_kills: int = 0
    """Those that are already accounted for."""
    exit: Exit | None = None
    """How this generation's process ended."""
    imports: list[Import] = []

    wake_from: str | None = None
    wake: WakeReport | None = None
    sleep: SleepReport | None = None
    """The latest attempt."""

    end: Exit | None = None
    """Why the kernel is being removed, or was."""
    gone: bool = False

    @property
    def sandbox_id(self) -> str:
        return self.sandbox.kernel_id if self.sandbox else self.kernel_id

    @classmethod
    def of(cls, plan: KernelPlan) -> "Record":
        fields = {"kernel_id", "kind", "user", "personal", "inside", "generation", "revision"}
        wake = WakeReport(outcome="loading") if plan.wake_from else None
        own = {name: getattr(plan, name) for name in fields}
        own |= {"disk": plan.disk, "home": _home_on_machine(plan)}
        return cls(**own, grace=plan.grace, wake_from=plan.wake_from, wake=wake)


class Records:
    """Reads and writes an agent's identity and its kernels' records.

    One state folder, which is this agent's alone until `close`.
    """

    def __init__(self, state: Path) -> None:
        self._folder = make_private_dir(make_private_dir(state) / "kernels")
        self._lock = (state / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise ConflictError(
                f"Another agent is using {state}. Stop it, or set AgentConfig.state_dir."
            ) from None
        if not (identity := state / "id").exists():
            write_private(identity, new_id())
        self.agent_id = identity.read_text().strip()

    def load(self) -> list[Record]:
        return read_records(self._folder.parent)

    def save(self, record: Record) -> None:
        # Only a batch job's record must outlast a loss of power, and waiting for the disk is slow.
        write = write_private if record.kind == "batch" else write_whole
        if not self._lock.closed:
            write(self._folder / f"{record.kernel_id}.json", record.model_dump_json())

    async def keep(self, record: Record, *, needed: bool) -> bool:
        """Whether it was saved. Only a launch needs that, and raises if it was not.

        A full disk must not end a kernel, nor keep one from ending.
        """
        try:
            await asyncio.to_thread(self.save, record)
        except OSError as error:
            if needed:
                raise
            log.warning("The record of kernel %s was not saved: %s", record.kernel_id, error)
            return False
        return True

    def delete(self, kernel_id: str) -> None:
        (self._folder / f"{kernel_id}.json").unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.close()


def read_records(state: Path) -> list[Record]:
    return [_read(path) for path in (state / "kernels").glob("[0-9a-f]" * 32 + ".json")]


def _home_on_machine(plan: KernelPlan) -> str | None:
    home = Path(plan.identity.home)
    holders = (mount for mount in plan.mounts if home.is_relative_to(mount.target))
    if mount := max(holders, key=lambda mount: len(mount.target), default=None):
        return str(mount.source / home.relative_to(mount.target))
    return str(home) if plan.sees_machine else None


def _read(path: Path) -> Record:
    try:
        return Record.model_validate_json(path.read_bytes())
    except ValueError:
        log.warning("%s cannot be read, so its kernel is ended", path)
        message = "The agent's record of it was damaged, as by a loss of power."
        return Record(kernel_id=path.stem, end=Exit(cause=Cause.VANISHED, message=message))
