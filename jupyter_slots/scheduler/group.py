"""One scaling group: its hosts, its line, and the choice of what to do next in it."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from .accounting import Accounting, charge_of, excess_of
from .booked_jobs import BookedJobs
from .fleet import Fleet, Mask
from .host import HostState, JobEntry, RoomGrant, hold, lift, lifted
from .model import BookingTerms, Pool
from .parts_reservation import reserve_parts
from .placer import Placer, Tags
from .policies import load_order, load_placement
from .preemption import Eviction, plan_eviction
from .queue import LineState, Queue
from .reservation import Reservation, reserve
from .servers import Servers

MOST_OVERTAKEN = 32
"""After so many later jobs have gone first, the oldest is promoted, so no order starves it."""
MOST_SIFTED = 32
"""When more hosts than this have gained room, sifting the line by each is slower than trying."""


class Outcome(NamedTuple):
    """What came of a job's turn: room that is now held for it, or jobs that must leave."""

    grants: Sequence[RoomGrant] = ()
    victims: Sequence[JobEntry] = ()


class GroupScheduler:
    """Schedules one scaling group: whose turn it is, and where that job goes.

    After a pass, the first job in line holds the reservation, and none behind it can start.
    """

    def __init__(self, pool: Pool, accounting: Accounting, tags: Tags) -> None:
        self.pool = pool
        self.fleet = Fleet()
        self.queue = Queue(accounting, load_order(pool.order))
        policy = load_placement(pool.placement)(self.fleet)
        self.placer = Placer(self.fleet, policy, tags, Servers(self.fleet, accounting))
        self.calendar = self.placer.calendar
        self.members = BookedJobs(self.calendar, self.placer, self.claims_lifted)
        self._member: JobEntry | None = None
        self._booked: Mask = np.zeros(1, bool)
        """By account index, the groups that have a booking. The last stands for all later ones."""
        self._kept_out: JobEntry | None = None
        """The last job that met a booking and found no room."""
        self.capacity: dict[str, int] = {}
        self.occupied: dict[str, int] = {}
        self.preemptible: dict[JobEntry, None] = {}
        self.evictions: dict[JobEntry, Eviction] = {}
        self.dirty = False
        """Whether a pass is due."""
        self._reservation: Reservation | None = None
        self._former: Reservation | None = None
        self._stale = False
        """Whether the job that holds the reservation might now do better."""
        self._head: JobEntry | None = None
        self._freed: dict[HostState, None] = {}
        self._resumable: list[JobEntry] = []
        self._overtaken: tuple[JobEntry | None, int] = None, 0

    # Events

    def configure(self, pool: Pool) -> None:
        if pool.placement != self.pool.placement:
            self.placer.policy = load_placement(pool.placement)(self.fleet)
        if pool.order != self.pool.order:
            self.queue.order, self.queue.promoted = load_order(pool.order), None
        self.pool = pool
        self.reconsider()

    def book(self, bookings: Sequence[BookingTerms]) -> None:
        self.calendar.configure(bookings)
        accounts = self.queue.accounting.account
        indexes = [
            accounts("group", group, of_servers=servers).index
            for group in sorted(self.calendar.groups)
            for servers in (False, True)
        ]
        self._booked = np.isin(np.arange(max(indexes, default=0) + 2), indexes)

    def advance(self, now: float) -> None:
        if self.calendar.advance(now):
            self.reconsider()

    def reconsider(self) -> None:
        """Give every job another try, anywhere."""
        self.members.reconsider()
        self.queue.wake()
        self._resumable = list(self.evictions)
        self._stale = self.dirty = True

    def withdraw(self, host: HostState) -> None:
        """Lift what is claimed on a host that is about to be described anew or removed."""
        if self._reservation and any(claim.host is host for claim in self._reservation.claims):
            self._drop_reservation()
        for entry, eviction in list(self.evictions.items()):
            if any(claim.host is host for claim in eviction.claims):
                self._drop_eviction(entry)
        self._freed.pop(host, None)
        self.calendar.host_changed(host)
        self.servers_changed()

    def described(self, host: HostState) -> None:
        self.queue.wake(LineState.NO_HOST)
        self.calendar.host_changed(host)
        self.servers_changed()
        self.gained(host)

    def servers_changed(self) -> None:
        """Where a server may go depends on all the others, and on every host."""
        self.placer.servers.forget()
        if self.queue.entries:
            self.queue.wake_servers()
            self.members.reconsider()
            self._stale |= bool(self._reservation and self._reservation.entry.job.server)
            self._resumable, self.dirty = list(self.evictions), True

    def gained(self, host: HostState) -> None:
        """Something on this host may now let a job start."""
        for part in self._reservation.entry.sizes if self._reservation else ():
            if host.idle.count(part.demand):
                self._stale = True
        self._resumable = list(self.evictions)
        self.calendar.gained(host)
        self.members.gained(host)
        self._offer(host)

    def _offer(self, host: HostState) -> None:
        if self.queue.entries:
            self._freed[host] = None
            self.queue.retry_on_freed()
            self.dirty = True

    def join(self, entry: JobEntry) -> None:
        if entry not in self.queue.rows:
            self.queue.add(entry)
            self.members.join(entry)
            self.dirty = True

    def leave(self, entry: JobEntry) -> None:
        if self._reservation and self._reservation.entry is entry:
            self._drop_reservation()
        if entry in self.evictions:
            self._drop_eviction(entry)
        if entry in self.queue.rows:
            self.queue.remove(entry)
            self.members.leave(entry)
            self.dirty = True

    def note_overtaking(self, starter: JobEntry) -> None:
        """Count a start against the oldest job, unless that is first in line anyway."""
        oldest, first = self.queue.oldest(), self._reservation and self._reservation.entry
        if oldest and oldest is not first and starter.is_junior_to(oldest):
            count = self._overtaken[1] + 1 if self._overtaken[0] is oldest else 1
            self._overtaken = oldest, count
            if count >= MOST_OVERTAKEN:
                self.queue.promoted = oldest

    def _drop_reservation(self) -> None:
        if reservation := self._reservation:
            self._reservation, self._former = None, reservation
            self._give_back(reservation.claims)

    def _drop_eviction(self, entry: JobEntry) -> None:
        self._give_back(self.evictions.pop(entry).claims)
        self.queue.set_state(entry, LineState.IN_LINE)
        self._stale, entry.evicting = True, False

    def _give_back(self, claims: Sequence[RoomGrant]) -> None:
        lift(claims)
        for claim in claims:
            self._offer(claim.host)

    # A pass

    def next_up(self, now: float) -> JobEntry | None:
        """The job whose turn it is, or None when the pass is over."""
        self._member = self.members.next_up()
        if self._member:
            return self._member
        if self.members.recalls_changed:
            self.members.recalls_changed = False
            self.calendar.forget()
            self.reconsider()
            return self.next_up(now)
        self._resumable = [entry for entry in self._resumable if entry in self.evictions]
        if self._resumable:
            return self._resumable[0]
        head = self._head = self._first_admitted(None, now)
        if head is None:
            self._drop_reservation()
        elif self._stale or not self._reservation or self._reservation.entry is not head:
            return head
        elif behind := self._first_admitted(self._backfill_candidates(self._reservation, now), now):
            return behind
        self._freed.clear()
        self.members.end_pass()
        self.dirty = False
        return None

    def _first_admitted(self, among: Mask | None, now: float) -> JobEntry | None:
        while self.queue.entries:
            in_line = self.queue.in_line()
            entry = self.queue.first(in_line if among is None else in_line & among, now)
            if entry is None or (excess := excess_of(entry)) is None:
                return entry
            self.queue.park(excess)
        return None

    def _backfill_candidates(self, reservation: Reservation, now: float) -> Mask:
        """The jobs behind the head that are worth a try."""
        queue = self.queue
        if 0 < len(self._freed) <= MOST_SIFTED:
            chance = np.zeros(len(queue.entries), bool)
            for host in self._freed:
                chance |= self._might_fit(host)
                if ranks := [e.job.priority for e in host.running.values() if e.job.preemptible]:
                    chance |= queue.outranking(min(ranks))
            if np.count_nonzero(borrowers := queue.might_borrow(reservation.window(now))):
                with lifted(reservation.claims):
                    for host in self._freed:
                        chance |= borrowers & queue.might_fit(host.room)
            queue.skip_retries(unless=chance)
        to_retry = queue.to_retry()
        to_retry[queue.rows[reservation.entry]] = False
        return to_retry

    def _might_fit(self, host: HostState) -> Mask:
        """A booked host often has room that most of the line may not take."""
        queue, like = self.queue, self._kept_out
        fit = queue.might_fit(host.room)
        if like and (limits := self.calendar.limits(like)) and limits.hosts[host.row] and fit.any():
            fit &= ~queue.as_limited(like, self._booked) | queue.might_fit(limits.room(host))
        return fit

    def take_turn(self, entry: JobEntry, now: float) -> Outcome:
        if entry is self._member:
            self._stale = True  # The reservation may have counted on that room.
            return Outcome(self.members.place(entry) or ())
        if entry in self.evictions:
            return self._resume(entry)
        if entry is self._head:
            self._drop_reservation()
        if grants := self.place(entry, now):
            return Outcome(grants)
        if not entry.evicting and (eviction := self._plan_eviction(entry)):
            hold(eviction.claims)
            self.evictions[entry], entry.evicting = eviction, True
            self.queue.set_state(entry, LineState.EVICTING)
            return Outcome(victims=eviction.victims)
        booked = self._booked if self.placer.limits(entry) else None
        if booked is not None:
            self._kept_out = entry
        if entry is not self._head:
            self.queue.give_up(entry, booked)
        elif self.placer.holds(entry, self.placer.idle_for(entry), self.placer.allowed(entry)):
            self._reservation, self._stale = self._reserve(entry, now), False
            self.queue.set_state(entry, LineState.IN_LINE)
        else:
            self.queue.park_hostless(entry, booked)
        return Outcome()

    def _reserve(self, entry: JobEntry, now: float) -> Reservation:
        if entry.parts:
            return reserve_parts(entry, self.placer, self._former)
        entry.first_reserved_at = min(entry.first_reserved_at, now)
        must_drain = now - entry.first_reserved_at >= self.placer.policy.drain_delay
        return reserve(entry, self.placer, self._former, must_drain=must_drain)

    def _plan_eviction(self, entry: JobEntry) -> Eviction | None:
        if not (self.preemptible and (limits := self.placer.limits(entry))):
            return plan_eviction(entry, self.placer, self.preemptible)
        victims = [other for other in self.preemptible if other.yields_to(entry)]
        hosts = [grant.host for victim in victims for grant in victim.grants]
        with limits.barred(entry, [*hosts, *limits.with_room_for(entry)] if victims else ()):
            eviction = plan_eviction(entry, self.placer, victims)
        return eviction if eviction and eviction.victims and limits.admit(eviction.claims) else None

    def _resume(self, entry: JobEntry) -> Outcome:
        """A job that waits for its victims starts as soon as there is room, there or elsewhere."""
        self._resumable.remove(entry)
        eviction, admitted = self.evictions[entry], excess_of(entry) is None
        # The reservation was made around this job's room, and may overlap it while victims run.
        claims = self._reservation.claims if self._reservation else ()
        hosts = {claim.host for claim in eviction.claims}
        with lifted([*eviction.claims, *(claim for claim in claims if claim.host in hosts)]):
            grants = self.placer.place(entry, eviction.claims) if admitted else None
        waits = any(victim.grants and victim.leaving for victim in eviction.victims)
        if not grants and not (admitted and waits):
            self._drop_eviction(entry)
        return Outcome(grants or ())

    def place(self, entry: JobEntry, now: float) -> Sequence[RoomGrant] | None:
        """Take room outside the reservation or, failing that, borrow from it."""
        claimed = self._former.claims if self._former and self._former.entry is entry else ()
        grants, reservation = self.placer.place(entry, claimed), self._reservation
        if not grants and reservation and reservation.lends_to(entry, now):
            with lifted(reservation.claims):
                grants = self.placer.place(entry)
            if grants and entry.job.preemptible:
                entry.lender = reservation.entry
        return grants

    # Questions

    def claims_lifted(self) -> AbstractContextManager[None]:
        """A view of the room that running work alone leaves."""
        claims = [claim for eviction in self.evictions.values() for claim in eviction.claims]
        return lifted([*claims, *(self._reservation.claims if self._reservation else ())])

    def counts_on_end_of(self, entry: JobEntry) -> bool:
        """Whether the reservation's time is worked out from this job's limit."""
        if not self._reservation or not entry.ends_at <= self._reservation.ready_at < math.inf:
            return False
        return any(entry.job.id in claim.host.running for claim in self._reservation.claims)

    def wants(self, entry: JobEntry) -> bool:
        """Whether a job here waits for room or quota that this running one holds."""
        queue = self.queue
        if not queue.entries:
            return False
        for account in entry.accounts if entry.counted else ():
            excesses = filter(None, map(excess_of, queue.parked_on(account)))
            if any(excess.name in charge_of(entry) for excess in excesses):
                return True
        kernels = {(g.host, g.demand) for g in entry.grants if g.host.fleet is self.fleet}
        with self.claims_lifted():
            for host, held in (each for each in kernels if not each[0].node.unavailable):
                short = queue.short_of(held, host.room) & queue.might_fit(host.idle)
                for row in (short & queue.in_line()).nonzero()[0]:
                    waiter = queue.entries[row]
                    if not self.placer.allowed(waiter)[host.row] or excess_of(waiter):
                        continue
                    if not waiter.parts or self.placer.lacks(waiter, held, host):
                        return True
        return False

    def would_start(self, entry: JobEntry, now: float, without: JobEntry | None) -> bool:
        """Whether a job that is not in line yet would find room in its turn."""
        if self.placer.fits(entry) or self.members.would_start(entry):
            return True
        if not (reservation := self._reservation):
            return False
        with lifted(reservation.claims):
            fits = self.placer.fits(entry)
        if not fits or reservation.entry is without or reservation.lends_to(entry, now):
            return fits
        return self.queue.position(entry, now) == 1
