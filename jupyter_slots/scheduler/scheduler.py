"""The state machine: events and the time go in, decisions come out. It has no I/O and no clock."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from ..core.errors import ConflictError, NotFoundError
from ..core.slots import CUDA_DEVICE, CUDA_SHARES, UNLIMITED, Slots
from ..core.statuses import Cause
from .demand import WHOLE, demand_of, gpu_slot, tally, to_amount, to_slots
from .explain import Explainer
from .group import Outcome, ScalingGroup
from .host import Entry, Grant, Host, hold, lift
from .ledger import SESSIONS, Ledger, excess_of
from .model import (
    Cancel,
    Decision,
    Explanation,
    Job,
    Level,
    Node,
    Placement,
    Pool,
    Preempt,
    Rules,
    Start,
)
from .placer import Tags
from .policies import load_order, load_placement
from .refusal import capacity_refusal, quota_refusal

JOINING_TIME = 30
"""A job that came before any agent waits this long after the first, for one that is larger."""


class Scheduler:
    """No agent, device or quota is ever overcommitted, and a job starts whole or not at all.

    The same calls give the same decisions on every run. Use it from one thread at a time.
    """

    def __init__(self, rules: Rules | None = None) -> None:
        self._ledger = Ledger()
        self._groups: dict[str, ScalingGroup] = {}
        self._hosts: dict[str, Host] = {}
        self._entries: dict[str, Entry] = {}
        self._tags: Tags = {}
        self._dependents: dict[str, dict[Entry, None]] = {}
        self._timers: list[tuple[float, int, str]] = []
        self._unvetted: dict[Entry, float] = {}
        self._cancels: dict[str, Cancel] = {}
        self._explainer = Explainer()
        self._sequence = 0
        self._now = -math.inf
        self.configure(rules or Rules())

    # The site

    def configure(self, rules: Rules) -> None:
        for pool in rules.pools.values():  # A wrong name is refused before anything has changed.
            load_order(pool.order)
            load_placement(pool.placement)
        self._ledger.configure(rules)
        for name, group in self._groups.items():
            group.configure(rules.pools.get(name, Pool()))
        for entry in self._waiting():
            self._refuse(entry, quota_refusal(entry))
        self._explainer.forget()

    def put_node(self, node: Node) -> None:
        host = self._hosts.get(node.name)
        if host and host.node == node:
            return
        group = self._group(node.scaling_group)
        new = host is None or host.fleet is not group.fleet
        if host:
            self._withdraw(host, leaves=new)
            host.describe(node)
        else:
            host = self._hosts[node.name] = Host(node)
        group.fleet.put(host, new=new)
        group.preemptible |= {e: None for e in host.running.values() if e.job.preemptible}
        self._add_capacity(host, +1)
        group.hosts_changed(host)
        self._explainer.forget()

    def remove_node(self, name: str) -> None:
        """Its jobs must have been released. Waiting jobs that only it could hold are cancelled."""
        if (host := self._hosts.get(name)) is None:
            return
        if host.running:
            raise ConflictError(f"Agent {name} still holds sessions. End them first.")
        self._withdraw(self._hosts.pop(name), leaves=True)
        for entry in self._waiting():
            if host.node.scaling_group in entry.job.scaling_groups:
                self._vet(entry)
        self._explainer.forget()

    def _withdraw(self, host: Host, *, leaves: bool) -> None:
        group = self._groups[host.node.scaling_group]
        group.before_change_of(host)
        self._add_capacity(host, -1)
        if leaves:
            group.fleet.remove(host)
            group.hosts_changed(host)

    def _add_capacity(self, host: Host, sign: int) -> None:
        group = self._groups[host.node.scaling_group]
        group.capacity += host.node.capacity * sign
        tally(group.occupied, host.occupied(), sign)
        tally(self._ledger.capacity, host.ideal.plain, sign)
        for device in host.node.devices:
            tally(self._ledger.capacity, {gpu_slot(device.kind): WHOLE}, sign)
        for group in self._groups.values():  # Shares have changed, and with them some orders.
            group.dirty = True

    def _group(self, name: str) -> ScalingGroup:
        if (group := self._groups.get(name)) is None:
            pool = self._ledger.rules.pools.get(name, Pool())
            group = self._groups[name] = ScalingGroup(pool, self._ledger, self._tags)
        return group

    def _groups_of(self, job: Job) -> list[ScalingGroup]:
        return [self._group(name) for name in dict.fromkeys(job.scaling_groups)]

    # Jobs

    def refusal(self, job: Job) -> str | None:
        """Why the job could never run. With no agent in its scaling groups yet, it may wait."""
        return self._refusal(self._entry(job))

    def _refusal(self, entry: Entry) -> str | None:
        groups = self._groups_of(entry.job)
        return entry.demand.flaw or quota_refusal(entry) or capacity_refusal(entry, groups)

    def submit(self, job: Job) -> None:
        """Queue a job. One that `refusal` would have refused is cancelled in the next pass."""
        entry = self._admit(job)
        entry.awaits = set(job.after)
        for other in job.after:
            self._dependents.setdefault(other, {})[entry] = None
        if self._vet(entry):
            self._observe(entry)
            self._enqueue(entry)

    def start_now(self, job: Job, now: float) -> Start | None:
        """Start a job if there is room that nobody waits for. If not, forget it."""
        entry = self._admit(job)
        if not (entry.demand.flaw or job.after or (job.starts_at or now) > now):
            self._observe(entry)
            for group in () if excess_of(entry) else self._groups_of(job):
                if grants := group.place(entry, now):
                    return self._start(entry, grants, now)
        del self._entries[job.id]
        return None

    def restore(self, job: Job, placements: Sequence[Placement], started_at: float) -> None:
        """Book a job where it already runs, whether or not that fits."""
        hosts = [self._host(placement.agent) for placement in placements]
        entry = self._admit(job)
        grants = [
            Grant(host, entry.demand, tuple(placement.devices))
            for host, placement in zip(hosts, placements, strict=True)
        ]
        hold(grants)
        self._observe(entry)
        self._start(entry, grants, started_at)
        for host in hosts:
            self._groups[host.node.scaling_group].gained(host)

    def set_counted(self, job_id: str, counted: bool) -> None:
        """A job that is ending, or whose agent is lost, holds its room but no quota."""
        entry = self._entries.get(job_id)
        if entry and entry.grants and entry.counted != counted:
            self._count(entry, counted, max(self._now, entry.started_at))
            for host, _, _ in entry.grants:
                self._groups[host.node.scaling_group].gained(host)

    def release(
        self, job_id: str, now: float, *, succeeded: bool = False, requeue: bool = False
    ) -> None:
        """A job leaves. Unless it `succeeded`, or waits again, those that need it are cancelled."""
        self._now = max(self._now, now)
        self._explainer.forget()
        self._cancels.pop(job_id, None)
        if entry := self._entries.get(job_id):
            if entry.grants:
                self._stop(entry, now)
            self._dequeue(entry)
            if requeue:
                self._enqueue(entry)
            else:
                self._remove(entry)
        if not requeue:
            self._settle_dependents(job_id, succeeded)

    def record_use(
        self, user: str, group: str | None, slots: Slots, start: float, end: float
    ) -> None:
        """Count finished work toward fair shares."""
        accounts = self._ledger.accounts_of(Job("", slots, user, group))[:-1]
        charge = demand_of(slots, frozenset()).charge
        self._ledger.step(accounts, charge, +1, start)
        self._ledger.step(accounts, charge, -1, end)

    def _entry(self, job: Job) -> Entry:
        demand = demand_of(job.slots, job.gpu_models)
        return Entry(job, demand, self._sequence + 1, self._ledger.accounts_of(job))

    def _admit(self, job: Job) -> Entry:
        if job.id in self._entries:
            raise ConflictError(f"Session {job.id} is already with the scheduler.")
        entry = self._entries[job.id] = self._entry(job)
        self._sequence += 1
        self._explainer.forget()
        return entry

    def _observe(self, entry: Entry) -> None:
        for group in self._groups_of(entry.job):
            group.placer.policy.observe(entry.demand)

    def _waiting(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if not entry.grants]

    def _vet(self, entry: Entry) -> bool:
        reason = self._refusal(entry)
        if not any(group.fleet.hosts for group in self._groups_of(entry.job)):
            self._unvetted[entry] = math.inf
        self._refuse(entry, reason)
        return reason is None

    def _refuse(self, entry: Entry, reason: str | None) -> None:
        if reason and entry.job.id in self._entries:
            self._cancel(entry, Cause.REFUSED, reason)
            self._settle_dependents(entry.job.id, succeeded=False)

    def _cancel(self, entry: Entry, cause: Cause, reason: str) -> None:
        self._dequeue(entry)
        self._remove(entry)
        self._cancels[entry.job.id] = Cancel(entry.job.id, cause, reason)

    def _settle_dependents(self, job_id: str, succeeded: bool) -> None:
        ended = [job_id]
        for other in ended:
            for entry in self._dependents.pop(other, ()):
                entry.awaits.remove(other)
                if succeeded:
                    self._enqueue(entry)
                else:
                    reason = f"It had to run after session {other[:8]}, which did not succeed."
                    self._cancel(entry, Cause.DEPENDENCY_FAILED, reason)
                    ended.append(entry.job.id)

    def _enqueue(self, entry: Entry) -> None:
        job = entry.job
        if entry.awaits:
            return
        if job.starts_at is not None and job.starts_at > self._now:
            heapq.heappush(self._timers, (job.starts_at, entry.sequence, job.id))
            return
        for group in self._groups_of(job):
            if entry not in group.queue.rows:
                group.queue.add(entry)
                group.dirty = True

    def _dequeue(self, entry: Entry) -> None:
        for group in self._groups.values():
            if entry in group.queue.rows:
                group.leave(entry)

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.job.id]
        self._unvetted.pop(entry, None)
        for other in entry.awaits:
            del self._dependents[other][entry]
            if not self._dependents[other]:
                del self._dependents[other]

    # Booking

    def _start(self, entry: Entry, grants: Sequence[Grant], now: float) -> Start:
        job = entry.job
        entry.grants, entry.started_at = grants, now
        self._unvetted.pop(entry, None)
        self._count(entry, True, now)
        for host, _, _ in grants:
            host.running[job.id] = entry
            group = self._groups[host.node.scaling_group]
            tally(group.occupied, entry.demand.occupies, +1)
            if job.time_limit is not None:
                group.note_ends(host)
            if job.preemptible:
                group.preemptible[entry] = None
        if job.colocate is not None:
            self._tag(entry, +1)
        share = Decimal(entry.demand.share) / WHOLE
        placements = [Placement(g.host.node.name, dict.fromkeys(g.devices, share)) for g in grants]
        return Start(job.id, tuple(placements))

    def _stop(self, entry: Entry, now: float) -> None:
        self._count(entry, False, max(now, entry.started_at))
        lift(entry.grants)
        for host, _, _ in entry.grants:
            host.running.pop(entry.job.id, None)
            group = self._groups[host.node.scaling_group]
            tally(group.occupied, entry.demand.occupies, -1)
            group.note_ends(host)
            group.gained(host)
        for group in self._groups.values():
            group.preemptible.pop(entry, None)
        if entry.job.colocate is not None:
            self._tag(entry, -1)
        entry.grants, entry.evicted, entry.lender = (), False, None

    def _count(self, entry: Entry, counted: bool, now: float) -> None:
        self._ledger.count(entry, counted, now)
        self._explainer.forget()
        for group in self._groups.values():
            if group.queue.entries:
                group.dirty = True
                for account in () if counted else entry.accounts:
                    if account.quota:
                        group.queue.wake(account)

    def _tag(self, entry: Entry, sign: int) -> None:
        assert entry.tag
        hosts = self._tags.setdefault(entry.tag, Counter())
        for grant in entry.grants:
            hosts[grant.host] += sign
            if not hosts[grant.host]:
                del hosts[grant.host]
        if not hosts:
            del self._tags[entry.tag]
        for group in self._groups.values():
            group.retag()

    # Passes

    def schedule(self, now: float) -> list[Decision]:
        """Decide all that can be decided now. With nothing changed, this costs next to nothing."""
        self._now = max(self._now, now)
        self._run_timers(now)
        decisions: list[Decision] = [*self._cancels.values()]
        self._cancels.clear()
        while any(group.dirty for group in self._groups.values()):
            self._explainer.forget()
            if turn := self._next_turn(now):
                group, entry = turn
                decisions += self._carry_out(group, entry, group.take_turn(entry, now), now)
        return decisions

    def next_wakeup(self, now: float) -> float | None:
        """When `schedule` has something to do, should no event come first."""
        if self._cancels or any(group.dirty for group in self._groups.values()):
            return now
        while self._timers and self._timers[0][2] not in self._entries:
            heapq.heappop(self._timers)
        soonest = min([math.inf, *self._unvetted.values(), *(t[0] for t in self._timers[:1])])
        return max(soonest, now) if soonest < math.inf else None

    def _run_timers(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            entry = self._entries.get(heapq.heappop(self._timers)[2])
            if entry and not entry.grants:
                self._enqueue(entry)
        for entry, due in list(self._unvetted.items()) if self._hosts else ():
            if due <= now and self._unvetted.pop(entry, None) is not None:
                self._vet(entry)
            elif due == math.inf and any(g.fleet.hosts for g in self._groups_of(entry.job)):
                self._unvetted[entry] = now + JOINING_TIME
                if self._refusal(entry) is None:
                    del self._unvetted[entry]

    def _next_turn(self, now: float) -> tuple[ScalingGroup, Entry] | None:
        """Of the jobs that are next in their groups, the one that should go first.

        A job waits for a group that it likes better, for as long as that one's pass goes on.
        """
        turns = []
        for group in self._groups.values():
            if group.dirty and (entry := group.next_up(now)):
                turns.append((group, entry))

        def precedence(turn: tuple[ScalingGroup, Entry]) -> tuple[bool, int, float, int, int]:
            group, entry = turn
            choices = self._groups_of(entry.job)
            better = choices[: choices.index(group)]
            job, defers = entry.job, any(other.dirty for other in better)
            return defers, -job.priority, job.submitted_at, entry.sequence, len(better)

        return turns[0] if len(turns) == 1 else min(turns, key=precedence, default=None)

    def _carry_out(
        self, group: ScalingGroup, entry: Entry, outcome: Outcome, now: float
    ) -> Iterator[Decision]:
        if outcome.grants:
            self._dequeue(entry)
            group.started(entry)
            yield self._start(entry, outcome.grants, now)
        for victim in outcome.victims:
            if not victim.leaving:
                victim.evicted = True
                yield Preempt(victim.job.id, entry.job.id)

    # Questions

    def explain(self, job_id: str, now: float) -> Explanation:
        entry = self._entries.get(job_id)
        if cancel := self._cancels.get(job_id):
            return Explanation(cancel.reason, None, None, {}, "capacity")
        if entry is None or entry.grants:
            raise NotFoundError(f"Session {job_id} is not waiting.")
        return self._explainer.waiting(entry, self._groups_of(entry.job), now)

    def check(self, job: Job, now: float) -> Explanation | None:
        """Why the job would not start in the next pass, if it were the only news since the last."""
        entry, groups = self._entry(job), self._groups_of(job)
        entry.awaits = set(job.after)
        due = not job.after and (job.starts_at is None or job.starts_at <= now)
        admitted = due and not entry.demand.flaw and not excess_of(entry)
        if admitted and any(group.would_start(entry, now) for group in groups):
            return None
        if reason := self._refusal(entry):
            return Explanation(
                reason, None, None, {}, "quota" if quota_refusal(entry) else "capacity"
            )
        return self._explainer.unsent(entry, groups, now)

    def used(self, level: Level, name: str) -> Slots:
        """What counts against a quota. Whole CUDA devices are counted as `cuda.shares`."""
        held = self._ledger.account(level, name).held
        return to_slots({slot: units for slot, units in held.items() if slot != SESSIONS})

    def remaining(self, level: Level, name: str) -> dict[str, Decimal]:
        """What is left of each slot that the quota lists."""
        account = self._ledger.account(level, name)
        left = {}
        for listed in account.quota.slots if account.quota else ():
            slot = CUDA_SHARES if listed == CUDA_DEVICE else listed
            units = max(account.limit(slot) - account.held.get(slot, 0), 0)
            left[listed] = UNLIMITED if units == math.inf else to_amount(slot, units)
        return left

    def session_count(self, user: str) -> int:
        return self._ledger.account("user", user).held.get(SESSIONS, 0)

    def occupied(self, agent: str) -> Slots:
        """What its kernels were granted. Whole CUDA devices count as `cuda.shares` too."""
        return to_slots(self._hosts[agent].occupied()) if agent in self._hosts else Slots()

    def pool_usage(self, name: str) -> tuple[Slots, Slots]:
        """A scaling group's capacity, and what is occupied of it."""
        group = self._group(name)
        return group.capacity, to_slots(group.occupied)

    def _host(self, name: str) -> Host:
        if name not in self._hosts:
            raise NotFoundError(f"There is no agent named {name!r}.")
        return self._hosts[name]
