"""One kernel's life in the cluster: a pod is found for it, and its sidecar does the rest."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...core.errors import RefusedError, SlotsError
from ...core.messages import Exit, Forget, KernelReport, Phase, Run, Stop
from ...core.paths import write_private
from ...core.plan import KernelPlan, Member
from ...core.slots import Slots
from ...core.statuses import Cause
from .. import exits
from ..devices import Grant
from ..records import Record
from .cluster import Cluster
from .pod import Pod

_TICK = 1.0
_STOP_TIME = 10  # beyond the kernel's own grace
_MOST_NOTICES = 20

log = logging.getLogger(__name__)


class PodKernel:
    """Its one asyncio task takes every step. A task's kernel has the pod of the one it is inside.

    Its record gets a `grant` before any `Run` is passed on, so one that has none never ran.
    """

    def __init__(
        self, cluster: Cluster, record: Record, kernels: Mapping[str, "PodKernel"]
    ) -> None:
        self.record = record
        self._cluster, self._kernels = cluster, kernels
        self._host = kernels.get(record.inside or "")
        self.pod: Pod = self._host.pod if self._host else Pod(cluster, record.kernel_id)
        self._plan: KernelPlan | None = None
        self._sent: tuple[KernelPlan, int] | None = None
        self._end, self._changed = record.end, asyncio.Event()
        self._saved: Record | None = None
        self._reported: KernelReport | None = None
        began = record.endpoint or (record.grant and record.kind == "batch")
        self._phase = Phase.EXITED if record.exit else Phase.RUNNING if began else Phase.PREPARING
        self.life = asyncio.create_task(self._live(), name=f"kernel {record.kernel_id}")

    def report(self) -> KernelReport:
        record, phase = self.record, Phase.GONE if self.record.gone else self._phase
        waiting = phase is Phase.PREPARING and not record.grant
        return KernelReport(
            kernel_id=record.kernel_id,
            generation=record.generation,
            phase=Phase.PULLING if waiting and self.pod.pulling else phase,
            runtime="kubernetes",
            endpoint=record.endpoint if phase is Phase.RUNNING else None,
            detail=self.pod.detail if waiting else "",
            exit={Phase.GONE: record.end, Phase.EXITED: record.exit}.get(phase),
            notices=record.notices,
            revision=record.revision,
            refusal=record.refusal,
        )

    def run(self, plan: KernelPlan) -> None:
        if plan.generation >= (self._plan or self.record).generation:
            self._plan = plan
            self._changed.set()

    def stop(self, why: Exit) -> None:
        self._end = self._end or why
        self._changed.set()

    def close(self) -> None:
        """Let go of the kernel, which runs on."""
        self.life.cancel()
        if not self._host:
            self.pod.close()

    async def _live(self) -> None:
        if not self.record.gone:
            self.pod.line.listeners.add(self._changed.set)
            await self._remove(await self._run_to_the_end())
            self.pod.line.listeners.discard(self._changed.set)

    async def _run_to_the_end(self) -> Exit:
        try:
            while True:
                self._changed.clear()
                if end := await self._reconcile():
                    return end
                self._announce()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if self.record.grant else _TICK):
                        await self._changed.wait()
        except Exception as error:
            if not isinstance(error, SlotsError):
                log.exception("Kernel %s could not be run", self.record.kernel_id)
            return exits.from_error(error)

    async def _reconcile(self) -> Exit | None:
        """Take one step toward the plan. If the kernel must go, say why."""
        inner = self._inner()
        if inner and inner.phase is Phase.GONE:
            return inner.exit or exits.STOPPED
        if end := self._end or await self._check_place():
            return end
        if inner:
            await self._absorb(inner)
        if (plan := self._plan) and (self.record.grant or self._may_launch(plan)):
            await self._pass_on(plan)
        return None

    def _inner(self) -> KernelReport | None:
        return self.pod.line.reports.get(self.record.kernel_id)

    async def _check_place(self) -> Exit | None:
        if self.record.inside:
            host = self._host
            lives = host and not host._end and host.record.user == self.record.user
            return None if lives else exits.HOST_ENDED
        if self.record.grant:
            return self.pod.end()
        await self._save(needed=True)  # a pod without a record would be taken for a leftover
        return await self.pod.advance(self._plan)

    def _may_launch(self, plan: KernelPlan) -> bool:
        """A session's kernels start together, or not at all."""
        if len({member.agent for member in plan.members}) > 1:
            raise RefusedError(
                "A session's kernels cannot span a cluster and other machines. "
                "An admin must give the cluster's agent a scaling group of its own."
            )
        ids = [member.kernel_id for member in plan.members] or [plan.kernel_id]
        peers = [self._kernels[id] for id in ids if id in self._kernels]
        ready = [peer.pod.is_ready and not peer._end for peer in peers]
        return any(peer.record.grant for peer in peers) or ready == [True] * len(ids)

    async def _pass_on(self, plan: KernelPlan) -> None:
        line = self.pod.line
        if not self.record.grant:
            grant = Grant(plan.kernel_id, plan.slots).label
            await self._save(needed=True, grant=grant, revision=plan.revision)
            for member in plan.members:
                if peer := self._kernels.get(member.kernel_id):
                    peer._changed.set()
        elif plan.revision > self.record.revision:
            await self._resize(plan)
        host_is_known = not plan.inside or plan.inside in line.reports
        if self._sent != (plan, line.connections) and host_is_known:
            self._sent = plan, line.connections
            members = [self._with_address(member) for member in plan.members]
            line.send(Run(plan=plan.model_copy(update={"slots": self._slots, "members": members})))
        if line.pressure and not plan.inside:
            self._cluster.say(line.pressure.model_copy(update={"kernel_id": plan.kernel_id}))
            line.pressure = None

    @property
    def _slots(self) -> Slots:
        """Those in force."""
        return Grant.from_label(self.record.kernel_id, self.record.grant or "").slots

    def _with_address(self, member: Member) -> Member:
        peer = self._kernels.get(member.kernel_id)
        return member.model_copy(update={"address": peer.pod.line.address if peer else ""})

    async def _resize(self, plan: KernelPlan) -> None:
        try:
            await self.pod.resize(self._slots, plan.slots)
        except SlotsError as error:
            await self._save(revision=plan.revision, refusal=str(error))
        else:
            grant = Grant(plan.kernel_id, plan.slots).label
            await self._save(revision=plan.revision, refusal=None, grant=grant)

    async def _absorb(self, inner: KernelReport) -> None:
        relay = self._cluster.relay
        own = [] if self.record.inside else self.pod.notices
        await self._save(
            generation=inner.generation,
            endpoint=inner.endpoint and relay.endpoint(inner.kernel_id, inner.generation),
            exit=inner.exit,
            notices=[*own, *inner.notices][-_MOST_NOTICES:],
        )
        self._phase = inner.phase

    async def _remove(self, end: Exit) -> None:
        self._end = end
        await self._save(end=end)
        guests = [kernel for kernel in self._kernels.values() if kernel._host is self]
        if guests and self._phase is Phase.RUNNING:  # or it would be sent the next task
            self._phase = Phase.EXITED
            self._announce()
        for guest in guests:
            guest.stop(exits.HOST_ENDED)
        if guests:
            await asyncio.wait([guest.life for guest in guests])
        if self.record.grant:
            await self._collect()
        if not self.record.inside:
            await self.pod.delete()
        await self._save(gone=True)
        self._plan = self._sent = None
        self._announce()

    async def _collect(self) -> None:
        """Have the sidecar end the process, and take its log before the pod goes."""
        pod, config, kernel_id = self.pod, self._cluster.config, self.record.kernel_id
        asked_on = None

        def is_over() -> bool:
            nonlocal asked_on
            if asked_on != pod.line.connections:
                asked_on = pod.line.connections
                pod.line.send(Stop(kernel_id=kernel_id))
            inner = self._inner()
            return not pod.state or pod.state.finished or bool(inner and inner.phase is Phase.GONE)

        await pod.until(is_over, config.stop_grace + _STOP_TIME)
        if pod.state and not pod.state.finished:
            if kept := await pod.line.kept_log(kernel_id, 2 * config.max_log_size):
                with suppress(OSError):
                    path = config.state_path / "logs" / kernel_id
                    await asyncio.to_thread(write_private, path, kept)
            pod.line.send(Forget(kernel_id=kernel_id))
        last = pod.line.reports.pop(kernel_id, None)
        own_end = last.exit if last and self.record.kind == "batch" else None
        if own_end and own_end.cause is Cause.EXITED:  # it ended before our word reached it
            await self._save(end=own_end)

    async def _save(self, *, needed: bool = False, **changes: Any) -> None:
        """No report shows these changes before the disk has them, or has refused them."""
        record = self.record.model_copy(update=changes)
        try:
            if record != self._saved:
                saved = await self._cluster.records.keep(record, needed=needed)
                self._saved = record if saved else None
        finally:
            self.record = record

    def _announce(self) -> None:
        if (report := self.report()) != self._reported:
            self._reported = report
            self._cluster.say(report)
