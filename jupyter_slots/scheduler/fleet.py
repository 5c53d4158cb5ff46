"""The hosts of one scaling group, mirrored in arrays so that all are judged at once."""

import math
from collections.abc import Callable, Iterable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .demand import WHOLE, CardType, Demand, Selector
from .host import MAX_KERNELS, HostState, JobEntry, Room

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Values = NDArray[Any]

MOST_CACHED = 256


def least(rows: Rows, keys: Iterable[Values], tolerance: float = 0) -> Rows:
    """The rows that tie for the lowest keys, compared in turn. Keys past a winner are not read."""
    tied = None
    for key in keys:
        values = key if tied is None else key[tied]
        lowest = (values <= values.item(values.argmin()) + tolerance).nonzero()[0]
        tied = lowest if tied is None else tied[lowest]
        if len(tied) == 1:
            break
    return rows if tied is None else rows[tied]


class Eligibility(NamedTuple):
    """Where the cards are that a selector accepts."""

    hosts: Mask
    cards: Mask
    everywhere: bool
    """Whether it accepts every card, so that there is nothing to mask."""
    mixed: bool
    """Whether some host has cards of both sorts, so that its totals mislead."""


class RoomArrays:
    """Each host's room, as arrays. Amounts are floats, which hold integers exactly up to 8 PiB."""

    def __init__(self) -> None:
        self.amounts: dict[str, Values] = {}
        self.cards: Values = np.zeros((1, 0), np.intp)
        self.largest: Values = np.zeros(0, np.intp)
        self.empty: Values = np.zeros(0, np.intp)
        self.rooms: dict[HostState, Room] = {}
        """In a copy, the exact figures of the rows that differ."""

    def but_for(self, rooms: Iterable[Room]) -> "RoomArrays":
        """A copy in which these hosts have other room."""
        other = copy(self)
        other.reshape(np.copy)
        other.rooms = {room.host: room for room in rooms}
        for host, room in other.rooms.items():
            other.set(host.row, room)
        return other

    def __getitem__(self, name: str) -> Values:
        amounts = self.amounts.get(name)
        return np.zeros(len(self.empty)) if amounts is None else amounts

    def reshape(self, change: Callable[[Values], Values]) -> None:
        self.amounts = {name: change(amounts) for name, amounts in self.amounts.items()}
        self.cards, self.largest, self.empty = map(change, (self.cards, self.largest, self.empty))

    def reset(self, row: int, room: Room) -> None:
        for name in room.plain:
            self.amounts[name] = self[name]
        self.cards = _widened(self.cards, len(room.cards))
        self.cards[:, row] = self.largest[row] = self.empty[row] = 0
        self.set(row, room)

    def set(self, row: int, room: Room) -> None:
        for name, amounts in self.amounts.items():
            amounts[row] = room.plain.get(name, 0)
        if cards := room.cards:
            if min(cards) < 0:
                cards = [max(free, 0) for free in cards]
            self.cards[: len(cards), row] = cards
            self.largest[row] = max(cards)
            self.empty[row] = room.empty()


def _widened(cards: Values, width: int) -> Values:
    return cards if width <= len(cards) else np.pad(cards, ((0, width - len(cards)), (0, 0)))


def _lengthened(values: Values) -> Values:
    return np.concatenate((values, np.zeros((*values.shape[:-1], 1), values.dtype)), -1)


class Fleet:
    """The hosts of one scaling group, with their room in arrays.

    `free` is what can be had now; `idle`, once our work has ended; `ideal`, with no faults.
    """

    def __init__(self) -> None:
        self.hosts: list[HostState] = []
        self.by_name: dict[str, HostState] = {}
        self.free, self.idle, self.ideal = RoomArrays(), RoomArrays(), RoomArrays()
        self.available: Mask = np.zeros(0, bool)
        self.runs_images: Mask = np.zeros(0, bool)
        self.next_ends: Values = np.zeros(0)
        """The earliest time limit of what runs on each host."""
        self.widest: Values = np.zeros(0, np.intp)
        """The most GPUs that one kernel other than a notebook's holds on each host, if several."""
        self.changed: set[int] = set()
        """Rows whose free room has changed. A placement policy may clear it."""
        self.layout = 0
        """Rises when a host joins, leaves or is described anew."""
        self._clusters: dict[HostState, None] = {}
        self._types: dict[CardType, int] = {}
        self._card_types: Values = np.zeros((1, 0), np.intp)
        self._eligibility: dict[Selector, Eligibility] = {}
        self._counts: dict[tuple[Demand, RoomArrays], Values] = {}
        self._name_ranks: Rows | None = None

    def put(self, host: HostState, *, new: bool) -> None:
        if new:
            host.fleet, host.row = self, len(self.hosts)
            self.hosts.append(host)
            self.by_name[host.node.name] = host
            self._reshape(_lengthened)
        self.free.reset(host.row, host.room)
        self.idle.reset(host.row, host.idle)
        self.ideal.reset(host.row, host.ideal)
        self.available[host.row] = host.node.unavailable is None
        self.runs_images[host.row] = host.node.runs_images
        self.note_ends(host)
        self.note_widest(host)
        self._clusters.pop(host, None)
        if host.sizes:
            self._clusters[host] = None
        types = [self._types.setdefault(each, len(self._types) + 1) for each in host.card_types]
        self._card_types = _widened(self._card_types, len(types))
        self._card_types[:, host.row] = types + [0] * (len(self._card_types) - len(types))
        self._new_layout()

    def remove(self, host: HostState) -> None:
        del self.hosts[host.row], self.by_name[host.node.name]
        self._clusters.pop(host, None)
        self._reshape(lambda values: np.delete(values, host.row, -1))
        for row, other in enumerate(self.hosts):
            other.row = row
        self._new_layout()

    def _reshape(self, change: Callable[[Values], Values]) -> None:
        for stock in self.free, self.idle, self.ideal:
            stock.reshape(change)
        self.available, self.runs_images = change(self.available), change(self.runs_images)
        self.next_ends, self._card_types = change(self.next_ends), change(self._card_types)
        self.widest = change(self.widest)
        self._name_ranks = None

    def _new_layout(self) -> None:
        self.layout += 1
        self._eligibility, self._counts, self.changed = {}, {}, set()

    def mirror(self, host: HostState) -> None:
        self.free.set(host.row, host.room)
        self.changed.add(host.row)
        host.version += 1

    def note_ends(self, host: HostState) -> None:
        ends = (entry.ends_at for entry in host.running.values())
        self.next_ends[host.row] = min(ends, default=math.inf)
        host.version += 1

    def note_widest(self, host: HostState) -> None:
        jobs = (entry for entry in host.running.values() if not entry.job.interactive)
        cards = (g.demand.cards for entry in jobs for g in entry.grants if g.host is host)
        self.widest[host.row] = max((count for count in cards if count > 1), default=0)

    def suited(self, entry: JobEntry, among: Mask) -> Mask:
        """Leave out hosts that it may not use or that cannot run its image, and small clusters."""
        if entry.parts:
            return self._suited_to_parts(entry, among)
        if entry.job.agent is not None:
            among = among & self.named(entry.job.agent)
        if entry.job.image is not None:
            among = among & self.runs_images
        for host in self._clusters:
            if not host.admits(entry.demand, entry.together):
                among = among & ~self.mask_of([host])
        return among

    def _suited_to_parts(self, entry: JobEntry, among: Mask) -> Mask:
        """The hosts that suit some part or, if it must be on one machine, all of them together."""
        each = np.array([self.suited(part, among) for part in entry.parts])
        if entry.job.one_machine:
            small = self.mask_of(h for h in self._clusters if not h.admits_together(entry))
            return np.asarray(each.all(0) & ~small)
        return np.asarray(each.any(0))

    def room_of(self, host: HostState, stock: RoomArrays) -> Room:
        """The exact figures behind a host's row of a stock."""
        usual = (
            host.room if stock is self.free else host.ideal if stock is self.ideal else host.idle
        )
        return stock.rooms.get(host, usual)

    def named(self, agent: str) -> Mask:
        return self.mask_of([self.by_name[agent]] if agent in self.by_name else [])

    def mask_of(self, hosts: Iterable[HostState]) -> Mask:
        mask = np.zeros(len(self.hosts), bool)
        mask[[host.row for host in hosts if host.fleet is self]] = True
        return mask

    @property
    def name_ranks(self) -> Rows:
        """Each host's place by name: the tie-break that does not depend on who joined first."""
        if self._name_ranks is None:
            by_name = sorted(self.hosts, key=lambda host: host.node.name)
            self._name_ranks = np.argsort([host.row for host in by_name])
        return self._name_ranks

    def eligibility(self, selector: Selector) -> Eligibility:
        if (found := self._eligibility.get(selector)) is None:
            if len(self._eligibility) > MOST_CACHED:
                self._eligibility.clear()
            cards = np.array([False, *map(selector.accepts, self._types)])[self._card_types]
            counts = cards.sum(0)
            hosts, lacking = counts > 0, counts < (self._card_types > 0).sum(0)
            found = Eligibility(hosts, cards, not lacking.any(), bool((hosts & lacking).any()))
            self._eligibility[selector] = found
        return found

    def cards_for(self, selector: Selector, stock: RoomArrays) -> Values:
        """The free share of each card, with zero for those that do not suit."""
        eligible = self.eligibility(selector)
        return stock.cards if eligible.everywhere else stock.cards * eligible.cards

    def fitting(self, demand: Demand, among: Mask) -> Rows:
        """Those hosts that have room for one such kernel now."""
        free = self.free
        if demand.selector is None:
            mask = among.copy()
        elif (eligible := self.eligibility(demand.selector)).mixed:
            mask = among & (self.card_count(demand, free) > 0)
        else:
            mask = free.empty >= demand.cards if demand.cards > 1 else free.largest >= demand.share
            mask &= among
            if not eligible.everywhere:
                mask &= eligible.hosts
        for name, units in demand.plain.items():
            mask &= free[name] >= float(units)
        return mask.nonzero()[0]

    def count(self, demand: Demand, stock: RoomArrays) -> Values:
        """How many such kernels each host has room for."""
        if (most := self._counts.get((demand, stock))) is None:
            most = np.full(len(self.hosts), float(MAX_KERNELS))
            for name, units in demand.plain.items():
                np.minimum(most, stock[name] / float(units), out=most)
            if demand.selector:
                np.minimum(most, self.card_count(demand, stock), out=most)
            most = np.floor(np.maximum(most, 0))
            if stock is not self.free:
                if len(self._counts) > MOST_CACHED:
                    self._counts.clear()
                self._counts[demand, stock] = most
        return most

    def card_count(self, demand: Demand, stock: RoomArrays) -> Values:
        assert demand.selector
        if demand.share == WHOLE and self.eligibility(demand.selector).everywhere:
            return stock.empty // demand.cards
        pieces: Values = (self.cards_for(demand.selector, stock) // demand.share).sum(0)
        return pieces // demand.cards
