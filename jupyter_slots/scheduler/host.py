"""One agent's room, and the jobs that hold or want it. All arithmetic here is exact."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .demand import WHOLE, Demand, Selector, plain_units, tally
from .model import Job, Node

if TYPE_CHECKING:
    from .fleet import Fleet
    from .ledger import Account

MAX_KERNELS = 2**20


class Grant(NamedTuple):
    """One kernel's room on a host, whether it runs there or has only claimed it."""

    host: "Host"
    demand: Demand
    devices: tuple[str, ...]


@dataclass(slots=True, eq=False)
class Entry:
    """A job, from its submission until it is released."""

    job: Job
    demand: Demand
    sequence: int
    accounts: tuple["Account", ...]
    grants: Sequence[Grant] = ()
    """Empty while it waits."""
    started_at: float = 0
    counted: bool = False
    evicted: bool = False
    evicting: bool = False
    lender: "Entry | None" = None
    """The job whose reservation it runs in, and to which it must give way."""
    awaits: set[str] = field(default_factory=set)

    @property
    def ends_at(self) -> float:
        limit = self.job.time_limit
        return math.inf if limit is None else self.started_at + limit

    @property
    def leaving(self) -> bool:
        return self.evicted or not self.counted

    @property
    def together(self) -> int:
        """How many kernels must share a host."""
        return self.job.kernels if self.job.one_machine else 1

    @property
    def tag(self) -> tuple[str, str] | None:
        return None if self.job.colocate is None else (self.job.user, self.job.colocate)

    def yields_to(self, other: "Entry") -> bool:
        return self.job.preemptible and (
            self.job.priority < other.job.priority or self.lender is other
        )


class Room:
    """What is free on a host. Amounts fall below zero where claims overlap running work."""

    __slots__ = ("cards", "host", "plain")

    def __init__(self, host: "Host", plain: dict[str, int], cards: list[int]) -> None:
        self.host, self.plain, self.cards = host, plain, cards

    def copy(self) -> "Room":
        return Room(self.host, self.plain.copy(), self.cards.copy())

    def add(self, grant: Grant, sign: int) -> None:
        """Give a grant's room back (+1), or take it (-1)."""
        for name, units in grant.demand.plain.items():
            self.plain[name] = self.plain.get(name, 0) + sign * units
        for device in grant.devices:
            if (index := self.host.card_index.get(device)) is not None:
                self.cards[index] += sign * grant.demand.share

    def without(self, entries: Iterable[Entry]) -> "Room":
        """What would be free once these jobs had ended."""
        room = self.copy()
        for entry in entries:
            for grant in entry.grants:
                if grant.host is self.host:
                    room.add(grant, +1)
        return room

    def count(self, demand: Demand) -> int:
        """How many such kernels fit."""
        most = MAX_KERNELS
        for name, units in demand.plain.items():
            most = min(most, self.plain.get(name, 0) // units)
        if demand.selector and most > 0:
            free = (self.cards[index] for index in self.host.eligible(demand.selector))
            most = min(most, sum(f // demand.share for f in free if f > 0) // demand.cards)
        return max(most, 0)

    def usable(self, demand: Demand) -> list[int]:
        """The cards that suit the demand and have its share free."""
        if not demand.selector:
            return []
        return [i for i in self.host.eligible(demand.selector) if self.cards[i] >= demand.share]

    def take(self, demand: Demand) -> Grant:
        """Take room for a kernel that fits, on the fullest cards."""
        cards = sorted(self.usable(demand), key=self.cards.__getitem__)[: demand.cards]
        grant = self.host.grant(demand, cards)
        self.add(grant, -1)
        return grant


class Host:
    """A node with what runs on it. Its fleet mirrors `room` in arrays, at `row`."""

    fleet: "Fleet"
    row: int

    def __init__(self, node: Node) -> None:
        self.running: dict[str, Entry] = {}
        self.describe(node)

    def describe(self, node: Node) -> None:
        """Take on a new description. Claims must have been lifted."""
        self.node = node
        self.card_index = {device.id: index for index, device in enumerate(node.devices)}
        self._eligible: dict[Selector, list[int]] = {}
        plain = plain_units(node.capacity)
        sound = [0 if d.fault else WHOLE - math.ceil(d.outside * WHOLE) for d in node.devices]
        self.ideal = Room(self, plain, [WHOLE] * len(sound))
        self.idle = Room(self, plain, sound)
        self.room = self.idle.copy()
        for grant in self._grants():
            self.room.add(grant, -1)

    def _grants(self) -> list[Grant]:
        return [g for entry in self.running.values() for g in entry.grants if g.host is self]

    def occupied(self) -> dict[str, int]:
        totals: dict[str, int] = {}
        for grant in self._grants():
            tally(totals, grant.demand.occupies, +1)
        return totals

    def eligible(self, selector: Selector) -> list[int]:
        if (cards := self._eligible.get(selector)) is None:
            if len(self._eligible) > 64:
                self._eligible.clear()
            cards = [i for i, device in enumerate(self.node.devices) if selector.accepts(device)]
            self._eligible[selector] = cards
        return cards

    def grant(self, demand: Demand, cards: Iterable[int]) -> Grant:
        return Grant(self, demand, tuple([self.node.devices[index].id for index in cards]))


def hold(grants: Iterable[Grant], sign: int = -1) -> None:
    for grant in grants:
        grant.host.room.add(grant, sign)
        grant.host.fleet.mirror(grant.host)


def lift(grants: Iterable[Grant]) -> None:
    hold(grants, +1)


@contextmanager
def lifted(grants: Sequence[Grant]) -> Iterator[None]:
    lift(grants)
    try:
        yield
    finally:
        hold(grants)
