"""The room that is kept for the first job in line, on the hosts that are nearest to ready."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .demand import WHOLE, Demand
from .fleet import Fleet, Rows, Values
from .host import HostState, JobEntry, Room, RoomGrant, hold, lifted
from .placer import Placer

SHORTLIST = 8
"""So many hosts, by each measure of promise, have their time limits worked through."""
LEAST_LARGE_JOBS = 2
"""With large jobs on fewer hosts than this, the end of one is too far off to wait for."""


@dataclass(frozen=True, slots=True)
class Reservation:
    """The room that is kept for the first job in line.

    Its claims are held like running kernels, so only the surplus is free for others.
    """

    entry: JobEntry
    claims: Sequence[RoomGrant]
    ready_at: float
    """When time limits will have freed all of it. Infinite if they do not say."""

    def window(self, now: float) -> float:
        """The longest time limit with which a job may borrow the room."""
        return self.ready_at - now if self.ready_at < math.inf else -1

    def lends_to(self, entry: JobEntry, now: float) -> bool:
        limit = entry.job.time_limit
        return entry.job.preemptible or (limit is not None and limit <= self.window(now))


def reserve(
    entry: JobEntry, placer: Placer, former: Reservation | None, *, must_drain: bool
) -> Reservation:
    """Choose and hold claims for a job that some hosts could hold once their work has ended.

    A known time beats an unknown one, and then the least that is missing. Its `former` hosts
    win ties: a reservation moves only to get nearer, so it cannot move for ever.
    Until it `must_drain` a host, a job of one kernel may wait behind a large job instead.
    """
    most = placer.fleet.count(entry.demand, placer.idle_for(entry)) * placer.allowed(entry)
    previous = former.claims if former and former.entry is entry else ()
    with lifted(borrowed(entry, previous)):
        claims, ready_at = nearest_claims(
            entry, entry, placer, most, previous, {}, must_drain=must_drain or entry.job.kernels > 1
        )
    hold(claims)
    return Reservation(entry, claims, ready_at)


def nearest_claims(
    entry: JobEntry,
    part: JobEntry,
    placer: Placer,
    most: Values,
    previous: Sequence[RoomGrant],
    idle: dict[HostState, Room],
    *,
    must_drain: bool = True,
) -> tuple[list[RoomGrant], float]:
    """Claims for the like kernels of one part, at `most` so many on each host, and their time.

    `idle` has what the job's claims so far leave of their hosts. These are taken from it too.
    """
    fleet, demand, together = placer.fleet, part.demand, part.together
    before, taken = np.zeros(len(most)), np.zeros(len(most))
    for claim in previous:
        if fleet.hosts[claim.host.row : claim.host.row + 1] == [claim.host]:
            before[claim.host.row] += 1
    times: dict[tuple[int, int], float] = {}
    ready_at = -math.inf
    for _ in range(part.job.kernels // together):
        rows = placer.preferred(part, (most >= taken + together).nonzero()[0])
        missing = missing_of(fleet, demand, rows, taken[rows] + together)
        if taken.any():
            missing -= missing_of(fleet, demand, rows, taken[rows])
        moved = before[rows] <= taken[rows]
        ranking = np.lexsort((fleet.name_ranks[rows], moved, missing.round(9)))
        when = np.where(missing > 0, math.inf, -math.inf)
        for i in shortlist(ranking, fleet.next_ends[rows], moved):
            key = int(rows[i]), int(taken[rows[i]]) + together
            if key not in times:
                times[key] = _ready_time(fleet.hosts[key[0]], entry, demand, key[1])[0]
            when[i] = times[key]
        best = ranking[when[ranking].argmin()]
        if not must_drain and when[best] == math.inf:
            best = ranking[_behind_large_job(fleet, demand, rows[ranking])]
        taken[rows[best]] += together
        ready_at = max(ready_at, float(when[best]))
    claims: list[RoomGrant] = []
    for row in taken.nonzero()[0]:
        host = fleet.hosts[row]
        room = idle.setdefault(host, fleet.room_of(host, placer.idle_for(entry)).copy())
        claims += _claims(room, entry, demand, int(taken[row]))
    return claims, ready_at


def _behind_large_job(fleet: Fleet, demand: Demand, ranked: Rows) -> int:
    """The position of the first host where one job holds all the GPUs that are needed, or else 0.

    Draining a host keeps its GPUs idle until the slowest of its jobs ends, and then takes it from
    small requests. A large job frees its GPUs all at once, and the first of several ends soon.
    """
    if demand.cards < 2:
        return 0
    large = (fleet.widest[ranked] >= demand.cards).nonzero()[0]
    # Notebooks may be put to sleep for this request, one by one, and their room must be kept.
    nearest = fleet.hosts[ranked[0]].running.values()
    if len(large) < LEAST_LARGE_JOBS or any(entry.job.interactive for entry in nearest):
        return 0
    return int(large[0])


def borrowed(entry: JobEntry, previous: Sequence[RoomGrant]) -> list[RoomGrant]:
    """Work that must give the room back does not make a host any less ready."""
    hosts = dict.fromkeys(claim.host for claim in previous)
    borrowers = {e: None for host in hosts for e in host.running.values() if e.lender is entry}
    return [grant for borrower in borrowers for grant in borrower.grants]


def shortlist(ranking: Rows, next_ends: Values, moved: Values) -> list[int]:
    limited = next_ends < math.inf
    if not limited.any():
        return []
    nearest = ranking[limited[ranking]]
    soonest = nearest[next_ends[nearest].argsort(kind="stable")]
    return [*nearest[:SHORTLIST], *soonest[:SHORTLIST], *(limited & ~moved).nonzero()[0]]


def missing_of(fleet: Fleet, demand: Demand, rows: Rows, kernels: Values) -> Values:
    """How much each host lacks of so many kernels: a sum over resources, in kernels."""
    missing = np.zeros(len(rows))
    for name, units in demand.plain.items():
        missing += np.maximum(kernels - np.maximum(fleet.free[name][rows], 0) / units, 0)
    if demand.selector:
        cards = fleet.cards_for(demand.selector, fleet.free)[:, rows]
        if demand.share < WHOLE:
            have = (cards // demand.share).sum(0) + (cards % demand.share).max(0) / demand.share
        else:
            wanted = np.arange(len(cards))[:, None] < kernels * demand.cards
            have = (np.sort(cards, 0)[::-1] * wanted).sum(0) / (WHOLE * demand.cards)
        missing += np.maximum(kernels - have, 0)
    return missing


def ending(host: HostState, entry: JobEntry) -> list[JobEntry]:
    """What runs there under a time limit, soonest first, apart from the job's borrowers."""
    limited = (e for e in host.running.values() if e.ends_at < math.inf and e.lender is not entry)
    return sorted(limited, key=lambda other: other.ends_at)


def _ready_time(
    host: HostState, entry: JobEntry, demand: Demand, kernels: int
) -> tuple[float, list[int]]:
    """When time limits will have made room for the kernels, and what the cards have free then."""
    room, at = host.room, -math.inf
    for other in ending(host, entry):
        if room.count(demand) >= kernels:
            break
        room, at = room.without([other]), other.ends_at
    if room.count(demand) < kernels:
        return math.inf, host.room.cards
    return at, room.cards


def _claims(idle: Room, entry: JobEntry, demand: Demand, kernels: int) -> Iterator[RoomGrant]:
    """Claim the cards that will be freest, of those that can come to have room at all."""
    host = idle.host
    free = list(_ready_time(host, entry, demand, kernels)[1])
    for _ in range(kernels):
        cards = sorted(idle.usable(demand), key=lambda card: -free[card])[: demand.cards]
        for card in cards:
            free[card] -= demand.share
        claim = host.grant(demand, cards)
        idle.add(claim, -1)
        yield claim
