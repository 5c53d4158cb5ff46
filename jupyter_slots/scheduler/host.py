"""One agent's room, and the jobs that hold or want it. All arithmetic here is exact."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ..core.slots import CUDA_DEVICE, Slots
from .account import Account
from .cards import POOL, card_of, card_set_of, gpus_in, plain_part, pooled_cards, to_units
from .demand import WHOLE, Demand, Selector, gpu_slot, tally
from .model import Job, Node, Placement

MAX_KERNELS = 2**20
MOST_PARTS = 8
MOST_KERNELS_IN_PARTS = 256
UNLIMITED_SPAN = 7 * 86400
"""A job with no time limit is kept out of the bookings of so many seconds to come."""


class RoomGrant(NamedTuple):
    """One kernel's room on a host, whether it runs there or has only claimed it."""

    host: "HostState"
    demand: Demand
    devices: tuple[str, ...]

    def placement(self) -> Placement:
        devices = () if self.host.sizes else self.devices
        return Placement(self.host.node.name, dict.fromkeys(devices, self.demand.exact_share))


@dataclass(slots=True, eq=False)
class JobEntry:
    """A job, from its submission until it is released."""

    job: Job
    demand: Demand
    sequence: int
    accounts: tuple[Account, ...]
    awaits: frozenset[str]
    grants: Sequence[RoomGrant] = ()
    """Empty while it waits."""
    started_at: float = 0
    limit_from: float = 0
    first_reserved_at: float = math.inf
    """When it first reserved room, in its present wait."""
    counted: bool = False
    evicted: bool = False
    evicting: bool = False
    absent: bool = False
    """It is left out of a view of the room."""
    lender: "JobEntry | None" = None
    """The job whose reservation it runs in, and to which it must give way."""
    parts: "tuple[JobEntry, ...]" = ()
    """Empty if its kernels are alike. If not, each size as a job of its own, the main one first.

    These are only asked about. They are never queued or booked.
    """

    @property
    def sizes(self) -> "tuple[JobEntry, ...]":
        """Its parts, with a job of like kernels as its own one part."""
        return self.parts or (self,)

    @property
    def kernels(self) -> "list[JobEntry]":
        """The part of each kernel, in rank order."""
        return [part for part in self.sizes for _ in range(part.job.kernels)]

    @property
    def charge(self) -> dict[str, int]:
        """What all its kernels count for together."""
        total: dict[str, int] = {}
        for part in self.sizes:
            tally(total, part.demand.charge, part.job.kernels)
        return total

    @property
    def flaw(self) -> str | None:
        if self.job.server and (self.job.kernels > 1 or self.parts):
            return "A server is one process on one machine. Ask for one kernel."
        return self._flaw_of_parts() if self.parts else self.demand.flaw

    def _flaw_of_parts(self) -> str | None:
        kernels = sum(part.job.kernels for part in self.parts)
        if len(self.job.parts) > MOST_PARTS or kernels > MOST_KERNELS_IN_PARTS:
            return (
                f"A session may have at most {MOST_PARTS} parts beside its main one, and then "
                f"{MOST_KERNELS_IN_PARTS} kernels in all. Ask for fewer."
            )
        return next(filter(None, (part.demand.flaw for part in self.parts)), None)

    @property
    def ends_at(self) -> float:
        limit = self.job.time_limit
        return math.inf if limit is None else self.limit_from + limit

    @property
    def span(self) -> float:
        """For how long it is taken to run."""
        return UNLIMITED_SPAN if self.job.time_limit is None else self.job.time_limit

    @property
    def gives_way(self) -> bool:
        """Whether a booking can get its room back."""
        return self.job.preemptible or self.job.interactive

    @property
    def shape(self) -> object:
        """Equal for jobs of one group that have room in the same places."""
        job = self.job
        where = job.one_machine, job.image, self.tag, job.server, job.agent
        return self.demand, job.kernels, job.parts, where, self.span, self.gives_way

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

    def is_junior_to(self, other: "JobEntry") -> bool:
        mine, theirs = ((entry.job.submitted_at, entry.sequence) for entry in (self, other))
        return self.job.priority == other.job.priority and mine > theirs

    def yields_to(self, other: "JobEntry") -> bool:
        return self.job.preemptible and (
            self.job.priority < other.job.priority or self.lender is other
        )


class Room:
    """What is free on a host. Amounts fall below zero where claims overlap running work."""

    __slots__ = ("cards", "host", "plain")

    def __init__(self, host: "HostState", plain: dict[str, int], cards: list[int]) -> None:
        self.host, self.plain, self.cards = host, plain, cards

    @classmethod
    def none(cls, host: "HostState") -> "Room":
        return cls(host, {}, [0] * len(host.card_types))

    def _merged(self, other: "Room", merge: Callable[[int, int], int]) -> "Room":
        names = {**self.plain, **other.plain}
        plain = {name: merge(self.plain.get(name, 0), other.plain.get(name, 0)) for name in names}
        return Room(self.host, plain, list(map(merge, self.cards, other.cards)))

    def plus(self, other: "Room") -> "Room":
        return self._merged(other, operator.add)

    def minus(self, other: "Room") -> "Room":
        return self._merged(other, operator.sub)

    def least(self, other: "Room") -> "Room":
        return self._merged(other, min)

    def most(self, other: "Room") -> "Room":
        return self._merged(other, max)

    def within(self, other: "Room") -> "Room":
        """No more than the other has, of the cards and of the slots that it lists."""
        plain = {name: min(n, other.plain.get(name, n)) for name, n in self.plain.items()}
        return Room(self.host, plain, list(map(min, self.cards, other.cards)))

    def covers(self, need: "Room") -> bool:
        """Whether it has all that is needed. It may be overdrawn where nothing is."""
        plain = ((self.plain.get(name, 0), units) for name, units in need.plain.items())
        cards = zip(self.cards, need.cards, strict=True)
        return all(free >= units for free, units in (*plain, *cards) if units > 0)

    def totals(self) -> dict[str, int]:
        """Each slot, with the cards under the name that they are charged in."""
        totals = self.plain.copy()
        for card, free in zip(self.host.card_types, self.cards, strict=True):
            tally(totals, {gpu_slot(card.kind): free}, +1)
        return totals

    def is_overdrawn_by(self, grant: RoomGrant) -> bool:
        cards = (self.cards[self.host.card_index[device]] for device in grant.devices)
        return min([*(self.plain[name] for name in grant.demand.plain), *cards], default=0) < 0

    def copy(self) -> "Room":
        return Room(self.host, self.plain.copy(), self.cards.copy())

    def add(self, grant: RoomGrant, sign: int) -> None:
        """Give a grant's room back (+1), or take it (-1)."""
        tally(self.plain, grant.demand.plain, sign)
        for device in grant.devices:
            if (index := self.host.card_index.get(device)) is not None:
                self.cards[index] += sign * grant.demand.share

    def without(self, entries: Iterable[JobEntry], sign: int = +1) -> "Room":
        """What would be free once these jobs had ended."""
        room = self.copy()
        for entry in entries:
            for grant in entry.grants:
                if grant.host is self.host:
                    room.add(grant, sign)
        return room

    def less(self, entries: Iterable[JobEntry]) -> "Room":
        """What these jobs would leave of it."""
        return self.without(entries, -1)

    def count(self, demand: Demand) -> int:
        """How many such kernels fit."""
        most = MAX_KERNELS
        for name, units in demand.plain.items():
            most = min(most, self.plain.get(name, 0) // units)
        if demand.selector and most > 0:
            free = (self.cards[index] for index in self.host.eligible(demand.selector))
            most = min(most, sum(f // demand.share for f in free if f > 0) // demand.cards)
        return max(most, 0)

    def card_count(self, demand: Demand) -> int:
        """How many such kernels fit, going by their GPUs alone."""
        pieces = sum(self.cards[card] // demand.share for card in set(self.usable(demand)))
        return pieces // demand.cards

    def usable(self, demand: Demand) -> list[int]:
        """The cards that suit the demand and have its share free."""
        if not demand.selector:
            return []
        free, share = self.cards, demand.share
        usable = [card for card in self.host.eligible(demand.selector) if free[card] >= share]
        return usable * demand.cards if self.host.sizes else usable

    def empty(self) -> int:
        if self.host.sizes:
            return sum(max(free, 0) // WHOLE for free in self.cards)
        return self.cards.count(WHOLE)

    def take(self, demand: Demand) -> RoomGrant:
        """Take room for a kernel that fits, on the fullest cards."""
        cards = sorted(self.usable(demand), key=self.cards.__getitem__)[: demand.cards]
        grant = self.host.grant(demand, cards)
        self.add(grant, -1)
        return grant


class _FleetArrays(Protocol):
    """The `Fleet` that keeps a host's figures in its arrays, and must hear when they change."""

    def mirror(self, host: "HostState") -> None: ...
    def note_ends(self, host: "HostState") -> None: ...
    def note_widest(self, host: "HostState") -> None: ...
    def remove(self, host: "HostState") -> None: ...


class HostState:
    """A node with what runs on it. Its fleet mirrors `room` in arrays, at `row`."""

    fleet: _FleetArrays
    row: int

    def __init__(self, node: Node) -> None:
        self.running: dict[str, JobEntry] = {}
        self.version = 0
        """Rises when its room, or the end of a job on it, changes."""
        self.describe(node)

    def describe(self, node: Node) -> None:
        """Take on a new description. Claims must have been lifted."""
        self.node = node
        self.offered = to_units(node.capacity)
        self.sizes = [to_units(size) for size in node.nodes]
        self.largest_share = int(node.largest_share * WHOLE) if node.largest_share else math.inf
        self.alike = len({(d.numa_node, d.divisible) for d in node.devices}) < 2
        """Whether one empty card is as good as another."""
        # What other teams' pods hold of a cluster is missing from its capacity, but may come back.
        most = to_units(Slots.total(node.nodes))
        most |= {name: max(units, most.get(name, 0)) for name, units in self.offered.items()}
        cards = pooled_cards(self.offered, most) if node.nodes else [*map(card_of, node.devices)]
        self._card_ids = [card.id for card in cards]
        self.card_index = {card.id: index for index, card in enumerate(cards)}
        self.card_types = [card.type for card in cards]
        self._card_set = card_set_of(tuple(self.card_types))
        self.ideal = Room(self, plain_part(most), [card.size for card in cards])
        self.idle = Room(self, plain_part(self.offered), [card.sound for card in cards])
        self.room = self.idle.copy()
        for grant in self._grants():
            self.room.add(grant, -1)

    def _grants(self) -> list[RoomGrant]:
        return [g for entry in self.running.values() for g in entry.grants if g.host is self]

    def occupied(self) -> dict[str, int]:
        totals: dict[str, int] = {}
        for grant in self._grants():
            tally(totals, grant.demand.occupies, +1)
        return totals

    def eligible(self, selector: Selector) -> tuple[int, ...]:
        return self._card_set.eligible(selector)

    def admits(self, demand: Demand, kernels: int) -> bool:
        """Whether one machine of a cluster could hold the kernels. Any other host admits all."""
        listed = {name for size in self.sizes for name in size}
        needs = {name: units for name, units in demand.plain.items() if name in listed}
        kind, gpus = demand.selector.kind if demand.selector else "", demand.cards * demand.share
        return not self.sizes or any(
            self._gpus_for(size, kind, gpus) >= gpus * kernels
            and all(size.get(name, 0) >= units * kernels for name, units in needs.items())
            for size in self.sizes
        )

    def admits_together(self, entry: JobEntry) -> bool:
        """Whether one machine of a cluster could hold all the parts of a job."""
        charge, listed = entry.charge, {name for size in self.sizes for name in size}
        plain = plain_part(charge).keys() & listed
        demands = [part.demand for part in entry.parts]
        gpus = [(demand.selector.kind, demand) for demand in demands if demand.selector]
        return any(
            all(size.get(name, 0) >= charge[name] for name in plain)
            and all(
                self._gpus_for(size, kind, demand.cards * demand.share) >= charge[gpu_slot(kind)]
                for kind, demand in gpus
            )
            for size in self.sizes
        )

    def _gpus_for(self, size: dict[str, int], kind: str, each: int) -> int:
        """How much GPU one machine of a cluster has for kernels that each ask for this much."""
        if kind == "rocm" or each <= self.largest_share:
            return gpus_in(size, kind)
        return 0 if each % WHOLE else size.get(CUDA_DEVICE, 0)

    def largest(self, name: str) -> int:
        """The most of a slot that one kernel could have."""
        total = self.ideal.plain.get(name, 0)
        return min(total, max((size[name] for size in self.sizes if name in size), default=total))

    def most_gpus(self, selector: Selector) -> int:
        total = sum(self.ideal.cards[card] for card in self.eligible(selector))
        largest = max((gpus_in(size, selector.kind) for size in self.sizes), default=total)
        return min(total, largest) // WHOLE

    def restored(self, demand: Demand, devices: Iterable[str]) -> RoomGrant:
        pooled = (POOL + demand.selector.kind,) * demand.cards if demand.selector else ()
        return RoomGrant(self, demand, tuple(devices) or pooled)

    def grant(self, demand: Demand, cards: Iterable[int]) -> RoomGrant:
        return RoomGrant(self, demand, tuple(map(self._card_ids.__getitem__, cards)))


def hold(grants: Iterable[RoomGrant], sign: int = -1) -> None:
    for grant in grants:
        grant.host.room.add(grant, sign)
        grant.host.fleet.mirror(grant.host)


def lift(grants: Iterable[RoomGrant]) -> None:
    hold(grants, +1)


@contextmanager
def lifted(grants: Sequence[RoomGrant]) -> Iterator[None]:
    lift(grants)
    try:
        yield
    finally:
        hold(grants)
