"""One scaling group: its hosts, its line, and the choice of what to do next in it."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from ..core.slots import Slots
from .fleet import Fleet, Mask
from .host import Entry, Grant, Host, hold, lift, lifted
from .ledger import Ledger, excess_of
from .model import Pool
from .placer import Placer, Tags
from .policies import load_order, load_placement
from .preemption import Eviction, plan_eviction
from .queue import Queue, State
from .reservation import Reservation, reserve

MOST_OVERTAKEN = 32
"""After so many later jobs have gone first, the oldest is promoted, so no order starves it."""
MOST_SIFTED = 16
"""When more hosts than this have gained room, sifting the line by each is slower than trying."""


class Outcome(NamedTuple):
    """What came of a job's turn: room that is now held for it, or jobs that must leave."""

    grants: Sequence[Grant] = ()
    victims: Sequence[Entry] = ()


class ScalingGroup:
    """After a pass, the first job in line holds the reservation, and none behind it can start."""

    def __init__(self, pool: Pool, ledger: Ledger, tags: Tags) -> None:
        self.pool = pool
        self.fleet = Fleet()
        self.queue = Queue(ledger, load_order(pool.order))
        self.placer = Placer(self.fleet, load_placement(pool.placement)(self.fleet), tags)
        self.reservation: Reservation | None = None
        self.evictions: dict[Entry, Eviction] = {}
        self.preemptible: dict[Entry, None] = {}
        self.capacity = Slots()
        self.occupied: dict[str, int] = {}
        self.dirty = False
        self._freed: dict[Host, None] = {}
        self._stale = False
        """Whether the reservation was made before the latest gain of room."""
        self._retry: list[Entry] = []
        self._previous: tuple[Entry | None, Sequence[Grant]] = None, ()
        self._next_ends = np.zeros(0)
        self._overtaken: tuple[Entry | None, int] = None, 0

    def configure(self, pool: Pool) -> None:
        self.queue.order = load_order(pool.order)
        if pool.placement != self.pool.placement:
            self.placer.policy = load_placement(pool.placement)(self.fleet)
        self.pool = pool
        self.queue.promoted = None
        self.queue.wake()
        self.dirty = True

    # Events

    def before_change_of(self, host: Host) -> None:
        """Lift what is claimed on a host that is about to be described anew or removed."""
        if self.reservation and any(claim.host is host for claim in self.reservation.claims):
            self._drop_reservation()
        for entry, eviction in list(self.evictions.items()):
            if any(claim.host is host for claim in eviction.claims):
                self._drop_eviction(entry)

    def hosts_changed(self, host: Host) -> None:
        if len(self._next_ends) < len(self.fleet.hosts):
            self._next_ends = np.append(self._next_ends, math.inf)
        if host.fleet is self.fleet and self.fleet.hosts[host.row : host.row + 1] == [host]:
            self.note_ends(host)
            self.gained(host)
        else:
            self._freed.pop(host, None)
            self._previous = None, ()
            self._next_ends = np.full(len(self.fleet.hosts), math.inf)
            for other in self.fleet.hosts:
                self.note_ends(other)
        self.queue.wake(State.NO_HOST)
        self.dirty = True

    def note_ends(self, host: Host) -> None:
        ends = (entry.ends_at for entry in host.running.values())
        self._next_ends[host.row] = min(ends, default=math.inf)

    def gained(self, host: Host) -> None:
        """Something on this host may now let a job start."""
        self._stale = self.dirty = True
        self._retry = list(self.evictions)
        self._offer(host)

    def retag(self) -> None:
        """A co-location tag has come or gone, which changes where its jobs may run."""
        self.queue.wake()
        self._stale = self.dirty = True

    def _offer(self, host: Host) -> None:
        if self.queue.entries:
            self._freed[host] = None
            self.queue.raise_hopes()
            self.dirty = True

    def leave(self, entry: Entry) -> None:
        if self.reservation and self.reservation.entry is entry:
            self._drop_reservation()
        if entry in self.evictions:
            self._drop_eviction(entry)
        self.queue.remove(entry)
        self.dirty = True

    def started(self, entry: Entry) -> None:
        """Count it against the oldest job, if that is neither this one nor first in line."""
        oldest, first = self.queue.oldest(), self.reservation and self.reservation.entry
        if oldest and oldest is not first and _is_later(entry, oldest):
            count = self._overtaken[1] + 1 if self._overtaken[0] is oldest else 1
            self._overtaken = oldest, count
            if count >= MOST_OVERTAKEN:
                self.queue.promoted = oldest

    def _drop_reservation(self) -> None:
        if reservation := self.reservation:
            self.reservation, self._previous = None, (reservation.entry, reservation.claims)
            self._give_back(reservation.claims)

    def _drop_eviction(self, entry: Entry) -> None:
        self._give_back(self.evictions.pop(entry).claims)
        self.queue.set_state(entry, State.IN_LINE)
        entry.evicting = False
        self._stale = True

    def _give_back(self, claims: Sequence[Grant]) -> None:
        lift(claims)
        for claim in claims:
            self._offer(claim.host)

    # A pass

    def next_up(self, now: float) -> Entry | None:
        """The job whose turn it is, or None when the pass is over."""
        self._retry = [entry for entry in self._retry if entry in self.evictions]
        if self._retry:
            return self._retry[0]
        head = self._first_admitted(None, now)
        if head and (self._stale or not self.reservation or self.reservation.entry is not head):
            return head
        if head is None:
            self._drop_reservation()
        elif behind := self._first_admitted(self._sifted(head, now), now):
            return behind
        self._freed.clear()
        self.queue.drop_hopes(unless=np.zeros(len(self.queue.entries), bool))
        self.dirty = False
        return None

    def _first_admitted(self, among: Mask | None, now: float) -> Entry | None:
        while True:
            in_line = self.queue.in_line()
            entry = self.queue.first(in_line if among is None else in_line & among, now)
            if entry is None or (excess := excess_of(entry)) is None:
                return entry
            self.queue.park(excess)

    def _sifted(self, head: Entry, now: float) -> Mask:
        """The jobs behind the head that are worth a try."""
        queue, reservation = self.queue, self.reservation
        assert reservation
        if len(self._freed) <= MOST_SIFTED:
            chance = np.zeros(len(queue.entries), bool)
            for host in self._freed:
                chance |= queue.might_fit(host.room)
                if ranks := [e.job.priority for e in host.running.values() if e.job.preemptible]:
                    chance |= queue.outranking(min(ranks))
            if (borrowers := queue.might_borrow(reservation.window(now))).any():
                with lifted(reservation.claims):
                    for host in self._freed:
                        chance |= borrowers & queue.might_fit(host.room)
            queue.drop_hopes(unless=chance)
        hopeful = queue.hopeful()
        hopeful[queue.rows[head]] = False
        return hopeful

    def take_turn(self, entry: Entry, now: float) -> Outcome:
        if entry in self.evictions:
            return self._resume(entry)
        first = self._first_admitted(None, now) is entry
        if first:
            self._drop_reservation()
        if grants := self.place(entry, now):
            return Outcome(grants)
        if not entry.evicting and (eviction := plan_eviction(entry, self.placer, self.preemptible)):
            hold(eviction.claims)
            self.evictions[entry], entry.evicting = eviction, True
            self.queue.set_state(entry, State.EVICTING)
            return Outcome(victims=eviction.victims)
        if not first:
            self.queue.give_up(entry)
        elif self.placer.holds(entry, self.fleet.idle, self.placer.allowed(entry)):
            self._reserve(entry)
        else:
            self.queue.park_hostless(entry)
        return Outcome()

    def _reserve(self, entry: Entry) -> None:
        previous = self._previous[1] if self._previous[0] is entry else ()
        self.reservation = reserve(entry, self.placer, self._next_ends, previous)
        self._stale = False

    def _resume(self, entry: Entry) -> Outcome:
        """A job that waits for its victims starts as soon as there is room, there or elsewhere."""
        self._retry.remove(entry)
        eviction = self.evictions[entry]
        lift(eviction.claims)
        admitted = excess_of(entry) is None
        grants = self.placer.place(entry) if admitted else None
        hold(eviction.claims)
        waits = any(victim.grants and victim.leaving for victim in eviction.victims)
        if not grants and not (admitted and waits):
            self._drop_eviction(entry)
        return Outcome(grants or ())

    def place(self, entry: Entry, now: float) -> Sequence[Grant] | None:
        """Take room outside the reservation or, failing that, borrow from it."""
        grants, reservation = self.placer.place(entry), self.reservation
        if not grants and reservation and reservation.lends_to(entry, now):
            with lifted(reservation.claims):
                grants = self.placer.place(entry)
            if grants and entry.job.preemptible:
                entry.lender = reservation.entry
        return grants

    def claims_lifted(self) -> AbstractContextManager[None]:
        """A view of the room that running work alone leaves."""
        holders = [*self.evictions.values(), *filter(None, [self.reservation])]
        return lifted([claim for holder in holders for claim in holder.claims])

    def would_start(self, entry: Entry, now: float) -> bool:
        """Whether a job that is not in line yet would find room in its turn."""
        if self.placer.fits(entry):
            return True
        if not (reservation := self.reservation):
            return False
        with lifted(reservation.claims):
            fits = self.placer.fits(entry)
        return fits and (reservation.lends_to(entry, now) or self.queue.position(entry, now) == 1)


def _is_later(entry: Entry, oldest: Entry) -> bool:
    arrivals = [(e.job.submitted_at, e.sequence) for e in (entry, oldest)]
    return entry.job.priority == oldest.job.priority and arrivals[0] > arrivals[1]
