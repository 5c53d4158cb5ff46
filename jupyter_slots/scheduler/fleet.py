"""The hosts of one scaling group, mirrored in arrays so that all are judged at once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .demand import WHOLE, Demand, Selector
from .host import MAX_KERNELS, Host, Room

Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]
Values = NDArray[Any]


class Eligibility(NamedTuple):
    """Where the cards are that a selector accepts."""

    hosts: Mask
    cards: Mask
    mixed: bool
    """Whether some host has cards of both sorts, so that its totals mislead."""


class Stock:
    """One room of every host. Amounts are floats, which hold integers exactly up to 8 PiB."""

    def __init__(self) -> None:
        self._amounts: dict[str, Values] = {}
        self.cards = np.zeros((1, 0), np.intp)
        self.largest = np.zeros(0, np.intp)
        self.empty = np.zeros(0, np.intp)

    def __getitem__(self, name: str) -> Values:
        amounts = self._amounts.get(name)
        return np.zeros(len(self.empty)) if amounts is None else amounts

    @property
    def names(self) -> set[str]:
        return set(self._amounts)

    def resize(self, hosts: int, width: int) -> None:
        more = hosts - len(self.empty)
        self._amounts = {name: np.append(a, np.zeros(more)) for name, a in self._amounts.items()}
        self.largest = np.append(self.largest, np.zeros(more, np.intp))
        self.empty = np.append(self.empty, np.zeros(more, np.intp))
        cards = np.zeros((max(width, len(self.cards)), hosts), np.intp)
        cards[: len(self.cards), : hosts - more] = self.cards
        self.cards = cards

    def reset(self, row: int, room: Room) -> None:
        for name in room.plain:
            self._amounts[name] = self[name]
        self.cards[:, row] = self.largest[row] = self.empty[row] = 0
        self.set(row, room)

    def set(self, row: int, room: Room) -> None:
        for name, amounts in self._amounts.items():
            amounts[row] = room.plain.get(name, 0)
        if cards := room.cards:
            if min(cards) < 0:
                cards = [max(free, 0) for free in cards]
            self.cards[: len(cards), row] = cards
            self.largest[row] = max(cards)
            self.empty[row] = cards.count(WHOLE)


class Fleet:
    """`free` is what can be had now; `idle`, once our work has ended; `ideal`, with no faults."""

    def __init__(self) -> None:
        self.changed: set[int] = set()
        """Rows whose free room has changed. The placement policy clears it."""
        self._clear()

    def _clear(self) -> None:
        self.hosts: list[Host] = []
        self.free, self.idle, self.ideal = Stock(), Stock(), Stock()
        self.available = np.zeros(0, bool)
        self.runs_images = np.zeros(0, bool)
        self._eligibility: dict[Selector, Eligibility] = {}
        self._name_ranks: Rows | None = None
        self.changed.clear()

    def put(self, host: Host, *, new: bool) -> None:
        if new:
            host.fleet, host.row = self, len(self.hosts)
            self.hosts.append(host)
            self.available = np.append(self.available, False)
            self.runs_images = np.append(self.runs_images, False)
            self._name_ranks = None
        for stock, room in (self.free, host.room), (self.idle, host.idle), (self.ideal, host.ideal):
            if new or len(room.cards) > len(stock.cards):
                stock.resize(len(self.hosts), len(room.cards))
            stock.reset(host.row, room)
        self.available[host.row] = host.node.unavailable is None
        self.runs_images[host.row] = host.node.runs_images
        self._eligibility.clear()
        self.changed.add(host.row)

    def remove(self, host: Host) -> None:
        others = [other for other in self.hosts if other is not host]
        self._clear()
        for other in others:
            self.put(other, new=True)

    def mirror(self, host: Host) -> None:
        self.free.set(host.row, host.room)
        self.changed.add(host.row)

    def mask_of(self, hosts: Iterable[Host]) -> Mask:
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
            if len(self._eligibility) > 256:
                self._eligibility.clear()
            cards = np.zeros(self.ideal.cards.shape, bool)
            for host in self.hosts:
                for index in host.eligible(selector):
                    cards[index, host.row] = True
            hosts = cards.sum(0) > 0
            mixed = bool((hosts & (cards.sum(0) < self.ideal.empty)).any())
            found = self._eligibility[selector] = Eligibility(hosts, cards, mixed)
        return found

    def cards_for(self, selector: Selector, stock: Stock) -> Values:
        """The free share of each card, with zero for those that do not suit."""
        cards: Values = stock.cards * self.eligibility(selector).cards
        return cards

    def fitting(self, demand: Demand, among: Mask) -> Mask:
        """Those hosts that have room for one such kernel now."""
        free = self.free
        if demand.selector:
            eligible = self.eligibility(demand.selector)
            if eligible.mixed:
                return among & (self.count(demand, free) > 0)
            among = among & eligible.hosts
            if demand.cards > 1:
                among &= free.empty >= demand.cards
            else:
                among &= free.largest >= demand.share
        for name, units in demand.plain.items():
            among = among & (free[name] >= float(units))
        return among

    def count(self, demand: Demand, stock: Stock) -> Values:
        """How many such kernels each host has room for."""
        most: Values = np.full(len(self.hosts), float(MAX_KERNELS))
        for name, units in demand.plain.items():
            most = np.minimum(most, stock[name] // float(units))
        if demand.selector:
            most = np.minimum(most, self.card_count(demand, stock))
        return np.maximum(most, 0)

    def card_count(self, demand: Demand, stock: Stock) -> Values:
        assert demand.selector
        pieces: Values = (self.cards_for(demand.selector, stock) // demand.share).sum(0)
        return pieces // demand.cards
