"""Chooses the fewest preemptible jobs whose end makes room for another."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb
from typing import NamedTuple

from .host import Entry, Grant, Host, Room
from .placer import Placer

MOST_TRIALS = 2000
"""Sets of victims tried on one host. Past that, the set is one from which none can be spared."""


class Eviction(NamedTuple):
    victims: list[Entry]
    """All that the job waits for, those that were already leaving too."""
    claims: list[Grant]


def plan_eviction(entry: Entry, placer: Placer, preemptible: Iterable[Entry]) -> Eviction | None:
    """Nothing is changed. With kernels on several hosts, each in turn takes the fewest victims."""
    fleet, demand, together = placer.fleet, entry.demand, entry.together
    allowed = placer.allowed(entry)
    candidates: dict[Host, dict[Entry, None]] = {}
    for other in preemptible:
        if other.yields_to(entry):
            for host, _, _ in other.grants:
                if host.fleet is fleet and allowed[host.row]:
                    candidates.setdefault(host, {})[other] = None
    if not candidates:
        return None
    for row in fleet.fitting(demand, allowed):
        candidates.setdefault(fleet.hosts[row], {})
    leaving = {host: [e for e in host.running.values() if e.leaving] for host in candidates}
    rooms = {host: host.room.without(leaving[host]) for host in candidates}
    victims: dict[Entry, None] = {}
    claims: list[Grant] = []
    while len(claims) < entry.job.kernels:
        options = {
            room: [e for e in candidates[host] if not (e.leaving or e in victims)]
            for host, room in rooms.items()
        }
        if (choice := _cheapest(options, entry)) is None:
            return None
        host, chosen = choice
        victims |= dict.fromkeys([*chosen, *leaving[host]])
        for touched in {grant.host for victim in chosen for grant in victim.grants} & rooms.keys():
            rooms[touched] = rooms[touched].without(chosen)
        claims += [rooms[host].take(demand) for _ in range(together)]
    return Eviction(list(victims), claims)


def _harm(victim: Entry) -> tuple[int, float, int]:
    """Least for the lowest priority, then for the least work lost."""
    return victim.job.priority, -victim.started_at, -victim.sequence


def _cheapest(
    options: dict[Room, list[Entry]], entry: Entry
) -> tuple[Host, Sequence[Entry]] | None:
    best: tuple[Host, Sequence[Entry]] | None = None
    cost = None
    for room, candidates in options.items():
        most = len(best[1]) if best else len(candidates)
        chosen = _fewest(room, sorted(candidates, key=_harm), entry, most)
        if chosen is not None:
            harm = len(chosen), sorted(map(_harm, chosen), reverse=True), room.host.node.name
            if cost is None or harm < cost:
                best, cost = (room.host, chosen), harm
    return best


def _fewest(room: Room, candidates: list[Entry], entry: Entry, most: int) -> Sequence[Entry] | None:
    def enough(victims: Iterable[Entry]) -> bool:
        return room.without(victims).count(entry.demand) >= entry.together

    if not enough(candidates):
        return None
    trials = 0
    for size in range(min(most, len(candidates)) + 1):
        trials += comb(len(candidates), size)
        if trials > MOST_TRIALS:
            break
        if (found := next(filter(enough, combinations(candidates, size)), None)) is not None:
            return found
    else:
        return None
    needed = set(candidates)
    dearest_first = candidates[::-1]
    for spared in sorted(dearest_first, key=lambda e: _relief(room.host, e, entry)):
        if enough(needed - {spared}):
            needed.remove(spared)
    return [victim for victim in candidates if victim in needed]


def _relief(host: Host, victim: Entry, entry: Entry) -> float:
    """How much of the job's demand the victim's end would meet on this host."""
    kernels = sum(grant.host is host for grant in victim.grants)
    held = victim.demand.charge
    return kernels * sum(held.get(name, 0) / units for name, units in entry.demand.charge.items())
