"""The `least-loss` placement: put a request where the agent loses the least value.

An agent's value is the GPU that requests like the recent ones could still use on it, less what
too little CPU or memory would strand, plus a bonus for keeping room for several-GPU requests.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..core.slots import CPU, MEM
from .demand import WHOLE, Demand, Selector
from .fleet import Rows, Values
from .placement import LearningPolicy

STRANDING = 0.8
ROOM = 0.2
SCARCITY = 0.5
PATIENCE = 0.004
"""A size of request that is rarer than this is hardly worth keeping a gap for."""
STEP = 10
MOST_CARDS = 1024


def usable_shares(shapes: Counter[Demand]) -> Values:
    """For each free share of a card, in thousandths: how many GPUs of it would come to be used."""
    steps = WHOLE // STEP
    frequency = np.zeros(steps + 1)
    for shape, count in shapes.items():
        frequency[-(-shape.share // STEP)] += count / shapes.total()
    sizes = frequency[:steps].nonzero()[0].tolist()
    frequencies, usable = frequency.tolist(), [0.0] * steps + [1.0]
    for free in range(1, steps):
        pays = [(size / steps + usable[free - size], size) for size in sizes if size <= free]
        paid, chance = 0.0, PATIENCE
        for pay, size in sorted(pays, reverse=True):
            if pay < paid / chance:
                break
            paid, chance = paid + frequencies[size] * pay, chance + frequencies[size]
        usable[free] = paid / chance
    return np.repeat(usable, STEP)[: WHOLE + 1]


def stranding_curve(weights: dict[Demand, float], name: str) -> tuple[Values, Values]:
    """The part of the usable GPU that is stranded, against the free `name` for each GPU of it."""
    by_ratio: dict[float, float] = {}
    for shape, weight in weights.items():
        if ratio := shape.plain.get(name, 0) * WHOLE / (shape.cards * shape.share):
            by_ratio[ratio] = by_ratio.get(ratio, 0) + weight
    ratios, weight_of = np.array([(0, 0), *sorted(by_ratio.items())], float).T
    above = np.append(weight_of[:0:-1].cumsum()[::-1], 0)
    slope = np.append((weight_of[1:] / ratios[1:])[::-1].cumsum()[::-1], 0)
    return ratios.copy(), STRANDING * (above - ratios * slope)


class LeastLoss(LearningPolicy):
    def observe(self, demand: Demand) -> None:
        if demand.cards:
            super().observe(demand)

    def learn(self, shapes: Counter[Demand]) -> None:
        total = sum(shape.cards * shape.share * count for shape, count in shapes.items())
        self._weights = {s: s.cards * s.share * count / total for s, count in shapes.items()}
        self._usable = usable_shares(shapes)
        self._curves = {name: stranding_curve(self._weights, name) for name in (CPU, MEM)}
        by_cards: dict[int, float] = {}
        for shape, weight in self._weights.items():
            by_cards[shape.cards] = by_cards.get(shape.cards, 0) + weight
        empty = np.arange(MOST_CARDS)
        self._room = np.zeros(MOST_CARDS)
        for cards, weight in by_cards.items():
            if cards > 1:
                self._room += ROOM * weight * cards * (empty // cards)
        self._pressure: Values = np.zeros(0)

    def _pressures(self) -> Values:
        """How much each agent's GPUs are wanted by requests that name their model."""
        if len(self._pressure) != len(self.fleet.hosts):
            wanted: dict[Selector, float] = {}
            for shape, weight in self._weights.items():
                if shape.selector and shape.selector.models:
                    wanted[shape.selector] = wanted.get(shape.selector, 0) + weight
            self._pressure = np.zeros(len(self.fleet.hosts))
            for selector, weight in wanted.items():
                hosts, cards, _ = self.fleet.eligibility(selector)
                self._pressure += (
                    hosts * weight * self.fleet.ideal.empty.sum() / max(cards.sum(), 1)
                )
        return self._pressure

    def _value(self, usable: Values, cpu: Values, mem: Values, empty: Values) -> Values:
        safe = usable + 1e-9
        stranded = np.interp(cpu / safe, *self._curves[CPU])
        stranded += np.interp(mem / safe, *self._curves[MEM])
        value: Values = usable * (1 - stranded) + self._room.take(empty, mode="clip")
        return value

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        free = self.fleet.free
        cards = free.cards[:, rows]
        usable = self._usable.take(cards).sum(0)
        cpu, mem, empty = free[CPU][rows], free[MEM][rows], free.empty[rows]
        before = self._value(usable, cpu, mem, empty)
        if demand.share == WHOLE:
            usable, empty = usable - demand.cards, empty - demand.cards
        elif demand.selector:
            drops = np.full(WHOLE + 1, np.inf)
            drops[demand.share :] = self._usable[demand.share :] - self._usable[: -demand.share]
            if self.fleet.eligibility(demand.selector).mixed:
                cards = self.fleet.cards_for(demand.selector, free)[:, rows]
            whole, drops[WHOLE] = drops[WHOLE], np.inf
            drop = drops.take(cards).min(0)
            opens = (drop > whole) & (empty > 0)
            usable, empty = usable - np.where(opens, whole, drop), empty - opens
        cpu, mem = cpu - demand.plain.get(CPU, 0), mem - demand.plain.get(MEM, 0)
        loss = before - self._value(np.maximum(usable, 0), cpu, mem, empty)
        loss += SCARCITY * demand.cards * demand.share / WHOLE * self._pressures()[rows]
        return [loss.round(9)]

    def card_cost(self, free: int, share: int) -> float:
        return float(self._usable[free] - self._usable[free - share])
