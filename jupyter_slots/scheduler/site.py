"""The scheduler's record of a whole site: its hosts and scaling groups, and what runs on them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..core.errors import ConflictError, NotFoundError
from .accounting import Accounting, charge_of
from .demand import Demand, gpu_slot, tally
from .group import GroupScheduler
from .host import HostState, JobEntry, RoomGrant, hold, lift, lifted
from .model import BookingTerms, Job, Node, Pool, Rules
from .placer import Tags
from .policies import load_order, load_placement


class SiteState:
    """Books jobs on hosts, and tells each scaling group what it must look at again."""

    def __init__(self) -> None:
        self.accounting = Accounting()
        self.groups: dict[str, GroupScheduler] = {}
        self.hosts: dict[str, HostState] = {}
        self._tags: Tags = {}
        self._choices: dict[tuple[str, ...], list[GroupScheduler]] = {}

    def configure(self, rules: Rules) -> None:
        for pool in rules.pools.values():  # A wrong name is refused before anything has changed.
            load_order(pool.order)
            load_placement(pool.placement)
        self.accounting.configure(rules)
        for name, group in self.groups.items():
            group.book(bookings_in(rules, name))
            group.configure(rules.pools.get(name, Pool()))

    def group(self, name: str) -> GroupScheduler:
        if (group := self.groups.get(name)) is None:
            pool = self.accounting.rules.pools.get(name, Pool())
            group = self.groups[name] = GroupScheduler(pool, self.accounting, self._tags)
            group.book(bookings_in(self.accounting.rules, name))
        return group

    def groups_of(self, job: Job) -> list[GroupScheduler]:
        names = job.scaling_groups
        if (groups := self._choices.get(names)) is None:
            groups = self._choices[names] = [self.group(name) for name in dict.fromkeys(names)]
        return groups

    def host(self, name: str) -> HostState:
        if name not in self.hosts:
            raise NotFoundError(f"There is no agent named {name!r}.")
        return self.hosts[name]

    def put_node(self, node: Node) -> None:
        group, host = self.group(node.scaling_group), self.hosts.get(node.name)
        new = host is None or host.fleet is not group.fleet
        if host:
            self._withdraw(host, leaves=new)
            host.describe(node)
        else:
            host = self.hosts[node.name] = HostState(node)
        group.fleet.put(host, new=new)
        group.preemptible |= {e: None for e in host.running.values() if e.job.preemptible}
        self._add_capacity(host, +1)
        group.described(host)

    def remove_node(self, name: str) -> None:
        if self.hosts[name].running:
            raise ConflictError(f"Agent {name} still holds sessions. End them first.")
        self._withdraw(self.hosts.pop(name), leaves=True)

    def _withdraw(self, host: HostState, *, leaves: bool) -> None:
        self.group_of(host).withdraw(host)
        self._add_capacity(host, -1)
        if leaves:
            host.fleet.remove(host)

    def group_of(self, host: HostState) -> GroupScheduler:
        return self.groups[host.node.scaling_group]

    def _add_capacity(self, host: HostState, sign: int) -> None:
        group = self.group_of(host)
        tally(group.capacity, host.offered, sign)
        tally(group.occupied, host.occupied(), sign)
        tally(self.accounting.capacity, host.ideal.plain, sign)
        for card, size in zip(host.card_types, host.ideal.cards, strict=True):
            tally(self.accounting.capacity, {gpu_slot(card.kind): size}, sign)
        self._shares_changed()

    def _shares_changed(self) -> None:
        """Some orders depend on them, so another job may now be first in any line."""
        for group in self.groups.values():
            if group.queue.entries:
                group.dirty = True

    def book(self, entry: JobEntry, grants: Sequence[RoomGrant], now: float) -> None:
        """Enter a job whose room is already held."""
        job = entry.job
        entry.grants, entry.started_at, entry.limit_from = grants, now, now
        entry.first_reserved_at = math.inf
        self.count(entry, True, now)
        for host, demand, _ in grants:
            host.running[job.id] = entry
            group = self.groups[host.node.scaling_group]
            tally(group.occupied, demand.occupies, +1)
            if job.time_limit is not None:
                host.fleet.note_ends(host)
            if demand.cards > 1:
                host.fleet.note_widest(host)
            if job.preemptible:
                group.preemptible[entry] = None
            if job.server:
                group.servers_changed()
        if job.colocate is not None:
            self._tag(entry, +1)

    def unbook(self, entry: JobEntry, now: float) -> None:
        self.count(entry, False, now)
        lift(entry.grants)
        for host, demand, _ in entry.grants:
            host.running.pop(entry.job.id, None)
            tally(self.group_of(host).occupied, demand.occupies, -1)
            if entry.job.time_limit is not None:
                host.fleet.note_ends(host)
            if demand.cards > 1:
                host.fleet.note_widest(host)
        self.group_of(entry.grants[0].host).placer.policy.observe_end()
        self.revisit(entry)
        for group in self.groups.values():
            group.preemptible.pop(entry, None)
        if entry.job.colocate is not None:
            self._tag(entry, -1)
        entry.grants, entry.evicted, entry.lender = (), False, None

    def resize(self, entry: JobEntry, job: Job, demand: Demand, now: float) -> None:
        """Book another size on the same hosts and cards."""
        counted = entry.counted
        self.count(entry, False, now)
        lift(entry.grants)
        for host, old, _ in entry.grants:
            tally(self.group_of(host).occupied, old.occupies, -1)
            tally(self.group_of(host).occupied, demand.occupies, +1)
        entry.job, entry.demand = job, demand
        entry.grants = [grant._replace(demand=demand) for grant in entry.grants]
        hold(entry.grants)
        self.count(entry, counted, now)
        self.revisit(entry)

    @contextmanager
    def without(self, entry: JobEntry) -> Iterator[None]:
        """A view of the room and quota that would be left if a job ended."""
        charge = charge_of(entry) if entry.counted else {}
        for account in entry.accounts:
            tally(account.held, charge, -1)
        entry.absent = True
        try:
            with lifted(entry.grants):
                yield
        finally:
            entry.absent = False
            for account in entry.accounts:
                tally(account.held, charge, +1)

    def revisit(self, entry: JobEntry) -> None:
        """Have the next pass look again at the hosts of a job."""
        for grant in entry.grants:
            self.group_of(grant.host).gained(grant.host)
            if entry.job.server:
                self.group_of(grant.host).servers_changed()

    def count(self, entry: JobEntry, counted: bool, now: float) -> None:
        self.accounting.count(entry, counted, max(now, entry.started_at))
        self._shares_changed()
        for account in () if counted else entry.accounts:
            for group in self.groups.values() if account.quota else ():
                group.queue.wake(account)

    def _tag(self, entry: JobEntry, sign: int) -> None:
        assert entry.tag
        hosts = self._tags.setdefault(entry.tag, Counter())
        before = len(hosts)
        for grant in entry.grants:
            hosts[grant.host] += sign
            if not hosts[grant.host]:
                del hosts[grant.host]
        if not hosts:
            del self._tags[entry.tag]
        for group in self.groups.values() if len(hosts) != before else ():
            group.reconsider()


def bookings_in(rules: Rules, scaling_group: str) -> list[BookingTerms]:
    """Maintenance is in every group, since its machine may be in any."""
    return [each for each in rules.bookings if each.agent or each.scaling_group == scaling_group]
