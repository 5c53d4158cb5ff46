"""What an agent knows of one kernel: what was asked, its stage, its record and its report."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from ...core.messages import Exit, KernelReport, Notice, Phase, Progress
from ...core.plan import KernelPlan
from .records import Record, Records
from .states import PHASES, TRANSITIONS, Stage, Trigger

MOST_NOTICES = 20

log = logging.getLogger(__name__)


class KernelStatus:
    """One kernel's state, which its life and its backend share. Only `advance` changes `stage`."""

    def __init__(
        self, record: Record, records: Records, send: Callable[[KernelReport], None]
    ) -> None:
        self.record = record
        self.adopted = record.sandbox is not None
        self.stage = Stage.GONE if record.gone else Stage.PREPARING
        self.phase = Phase.GONE if record.gone else Phase.PREPARING

        self.plan: KernelPlan | None = None
        """What the manager last asked for. An adopted kernel has none until the manager is back."""
        self.end: Exit | None = record.end
        """Why it must go, once it must."""
        self.stopped = asyncio.Event()
        """It has been told to go, so a long wait should be cut short."""
        self.changed = asyncio.Event()
        """Set it to have the kernel's life take another step."""
        self.settled = asyncio.Event()
        """Its report is no longer a guess from its record."""

        # For the report. The backend fills them in.
        self.runtime = self.detail = ""
        self.cores: list[int] = []
        self.progress: Progress | None = None
        self.queued = False
        self.sleep_at: float | None = None
        self.ends_at: float | None = None

        self._records, self._send = records, send
        self._saved: Record | None = None
        self._reported: KernelReport | None = None

    def advance(self, trigger: Trigger, cause: str = "") -> None:
        """Follow the table, and log the step with its cause. The manager is told by `announce`.

        A trigger that the table lacks is a fault of ours, which must not cost anyone a kernel.
        """
        kernel_id, before = self.record.kernel_id, self.stage
        after = TRANSITIONS[before].get(trigger)
        if after is None:
            log.error("Kernel %s: %s is ignored in %s", kernel_id, trigger, before)
        elif after is not before:
            self.stage, self.phase = after, PHASES[after] or self.phase
            why = f"{trigger}: {cause}" if cause else trigger
            log.info("Kernel %s: %s -> %s (%s)", kernel_id, before, after, why)

    def advance_to_process(self) -> None:
        """Take the stage of a process that has started: running, unless the record has its exit."""
        if self.record.exit:
            self.advance(Trigger.PROCESS_EXITED, self.record.exit.cause)
        else:
            self.advance(Trigger.PROCESS_STARTED, f"generation {self.record.generation}")

    def note(self, **changes: Any) -> None:
        """Change the record in memory. The next `save` writes it."""
        self.record = self.record.model_copy(update=changes)

    async def save(self, *, needed: bool = False, **changes: Any) -> None:
        """Change the record. No report shows that before the disk has it, or has refused it.

        A refusal raises only if the save is `needed`.
        """
        record = self.record.model_copy(update=changes)
        try:
            if record != self._saved:
                self._saved = record if await self._records.keep(record, needed=needed) else None
        finally:
            self.note(**changes)

    def tell(self, notice: Notice) -> None:
        """Pass a notice on to the kernel's owner."""
        self.note(notices=[*self.record.notices, notice][-MOST_NOTICES:])
        self.announce()

    def announce(self) -> None:
        """Send the manager the report, if it has changed."""
        if (report := self.report()) != self._reported:
            self._reported = report
            self._send(report)

    def report(self) -> KernelReport:
        record, phase = self.record, self.phase
        return KernelReport(
            kernel_id=record.kernel_id,
            generation=record.generation,
            revision=record.revision,
            refusal=record.refusal,
            phase=phase,
            runtime=self.runtime,
            cores=self.cores,
            endpoint=record.endpoint if phase is Phase.RUNNING else None,
            progress=self.progress if phase is Phase.PULLING else None,
            detail=self.detail if phase in (Phase.PREPARING, Phase.PULLING) else "",
            exit={Phase.GONE: record.end, Phase.EXITED: record.exit}.get(phase),
            notices=record.notices,
            imports=record.imports,
            sleep=record.sleep,
            wake=record.wake,
            share_sizes=record.share_sizes,
            queued=self.queued and phase is Phase.PREPARING,
            sleep_at=self.sleep_at,
            ends_at=self.ends_at,
        )
