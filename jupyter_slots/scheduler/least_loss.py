"""The `least-loss` placement: put a request where the agent loses the least value.

An agent's value is the GPU that requests like the recent ones could still use on it, less what
too little CPU or memory would strand, plus a bonus for keeping room for several-GPU requests.
Where work ends, a large agent with few jobs is also worth leaving to drain.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..core.slots import CPU, MEM
from .demand import WHOLE, Demand, Selector
from .fleet import Fleet, Rows, Values
from .placement import LearningPolicy

STRANDING = 0.8
ROOM = 0.2
SCARCITY = 0.5
DRAINING = 1
"""More of it starts large requests a little sooner on a full site, and small ones much later."""
CLEARS = 0.85
"""The chance that a job ends soon. An agent becomes free for a large request only if all do."""
FADE = 0.999
"""Of the counts of arrivals and ends, whose ratio says how far work here ends at all."""
PATIENCE = 0.004
"""A size of request that is rarer than this is hardly worth keeping a gap for."""
STEP = 10
MOST_CARDS = 256
TABLE_SIZE = 4096
MOST_REVALUED = 32
TINY = 1e-6
"""Added to the usable GPU, which is divided by."""


def usable_shares(shapes: Counter[Demand]) -> Values:
    """For each free share of a card, in thousandths: how many GPUs of it would come to be used."""
    steps = WHOLE // STEP
    frequency, total = np.zeros(steps + 1), shapes.total()
    for shape, count in shapes.items():
        frequency[-(-shape.share // STEP)] += count / total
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


class Stranding:
    """The part of an agent's usable GPU that too little of one slot would leave unused.

    It is a table over the free amount for each usable GPU, since that is read far faster than the
    curve could be worked out for every agent.
    """

    def __init__(self, name: str, weights: dict[Demand, float]) -> None:
        needs = [
            shape.plain.get(name, 0) * WHOLE / (shape.cards * shape.share) for shape in weights
        ]
        pairs = sorted(pair for pair in zip(needs, weights.values(), strict=True) if pair[0])
        ratios, weight = np.array(pairs or [(2.0**63, 0)]).T
        # The hungriest thousandth of the demand must not coarsen the table for all the rest.
        top = ratios[weight.cumsum().searchsorted(0.999 * weight.sum())]
        self.scale = float(TABLE_SIZE / top)
        free = np.arange(TABLE_SIZE + 1) / self.scale
        hungrier = ratios.searchsorted(free, "right")
        total, slope = (np.append(v[::-1].cumsum()[::-1], 0) for v in (weight, weight / ratios))
        self.table: Values = STRANDING * (total[hungrier] - free * slope[hungrier])
        self._parts: list[float] = self.table.tolist()

    def at(self, scaled: float, usable: float) -> float:
        index = int(scaled / usable) if scaled > 0 else 0
        return self._parts[index if index < TABLE_SIZE else TABLE_SIZE]


class LeastLoss(LearningPolicy):
    """Places a request on the agent that loses the least value by it.

    Keeps a column of figures for each agent, and mends only those of agents that changed.
    """

    drain_delay = 12 * 3600

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._arrivals, self._ends = TINY, 0.0

    def observe(self, demand: Demand) -> None:
        self._arrivals, self._ends = self._arrivals * FADE + 1, self._ends * FADE
        if demand.cards:
            super().observe(demand)

    def observe_end(self) -> None:
        self._ends += 1

    def learn(self, shapes: Counter[Demand]) -> None:
        total = sum(shape.cards * shape.share * count for shape, count in shapes.items())
        self._weights = {s: s.cards * s.share * count / total for s, count in shapes.items()}
        self._usable = usable_shares(shapes)
        self._usable_of: list[float] = self._usable.tolist()
        self._cpu, self._mem = Stranding(CPU, self._weights), Stranding(MEM, self._weights)
        by_cards: defaultdict[int, float] = defaultdict(float)
        for shape, weight in self._weights.items():
            by_cards[shape.cards] += weight
        self._room = np.zeros(MOST_CARDS + 1)
        for cards in sorted(by_cards.keys() - {1}):
            self._room += ROOM * by_cards[cards] * cards * (np.arange(MOST_CARDS + 1) // cards)
        self._drops: dict[int, Values] = {}
        self._layout = -1

    def _survey(self) -> None:
        fleet, free = self.fleet, self.fleet.free
        self._gpus = self._usable.take(free.cards, mode="clip").sum(0) + TINY
        self._cpus, self._mems = free[CPU] * self._cpu.scale, free[MEM] * self._mem.scale
        self._values = self._value(self._gpus, self._cpus.copy(), self._mems.copy(), free.empty)
        self._worth = DRAINING / ROOM * self._room.take(fleet.ideal.empty, mode="clip")
        self._draining: Values | None = None
        wanted: defaultdict[Selector, float] = defaultdict(float)
        for shape, weight in self._weights.items():
            if shape.selector and shape.selector.is_particular:
                wanted[shape.selector] += weight
        self._pressure = np.zeros(len(fleet.hosts)) if wanted else None
        for selector, weight in wanted.items():
            hosts, cards, *_ = fleet.eligibility(selector)
            self._pressure += hosts * (weight * fleet.ideal.empty.sum() / max(cards.sum(), 1))
        self._layout = fleet.layout

    def _revalue(self, row: int) -> None:
        """What `_survey` works out, for one agent, without the overhead of arrays."""
        host = self.fleet.hosts[row]
        plain, cards, usable = host.room.plain, host.room.cards, self._usable_of
        gpus = self._gpus[row] = sum([usable[f] if f < WHOLE else 1 for f in cards if f > 0]) + TINY
        cpus = self._cpus[row] = plain.get(CPU, 0) * self._cpu.scale
        mems = self._mems[row] = plain.get(MEM, 0) * self._mem.scale
        stranded = self._cpu.at(cpus, gpus) + self._mem.at(mems, gpus)
        room = self._room.item(min(host.room.empty(), MOST_CARDS))
        self._values[row] = gpus - gpus * stranded + room
        if self._draining is not None:
            self._draining[row] = self._worth.item(row) * CLEARS ** len(host.running)

    def _value(self, gpus: Values, cpus: Values, mems: Values, empty: Values) -> Values:
        """Works in place, on `cpus` and `mems` too."""
        cpus /= gpus
        mems /= gpus
        stranded = self._cpu.table.take(cpus.astype(np.intp), mode="clip")
        stranded += self._mem.table.take(mems.astype(np.intp), mode="clip")
        stranded *= gpus
        value: Values = self._room.take(empty, mode="clip")
        value += gpus
        value -= stranded
        return value

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        fleet = self.fleet
        if self._layout != fleet.layout or len(fleet.changed) > MOST_REVALUED:
            self._survey()
        else:
            for row in fleet.changed:
                self._revalue(row)
        fleet.changed.clear()
        gpus, empty = self._gpus[rows], fleet.free.empty[rows]
        if demand.share == WHOLE:
            gpus -= float(demand.cards)
            empty -= demand.cards
        elif demand.cards:
            self._take_fraction(demand, rows, gpus, empty)
        cpus, mems = self._cpus[rows], self._mems[rows]
        cpus -= demand.plain.get(CPU, 0) * self._cpu.scale
        mems -= demand.plain.get(MEM, 0) * self._mem.scale
        loss = self._values[rows]
        loss -= self._value(gpus, cpus, mems, empty)
        if self._pressure is not None:
            loss += SCARCITY * demand.cards * demand.share / WHOLE * self._pressure[rows]
        if self._ends:
            if self._draining is None:
                jobs = np.array([len(host.running) for host in fleet.hosts])
                self._draining = self._worth * CLEARS**jobs
            loss += min(self._ends / self._arrivals, 1) * self._draining[rows]
        return [loss]

    def _take_fraction(self, demand: Demand, rows: Rows, gpus: Values, empty: Values) -> None:
        """Take it from each agent's figures, on the card where it costs the least usable GPU."""
        share, usable, fleet = demand.share, self._usable, self.fleet
        if (drops := self._drops.get(share)) is None:
            drops = self._drops[share] = np.full(WHOLE + 1, np.inf)
            drops[share:] = usable[share:] - usable[:-share]
            drops[WHOLE] += TINY / 1e4  # so that a used card wins a tie, and can be told apart
        assert demand.selector
        cards = fleet.cards_for(demand.selector, fleet.free).take(rows, 1)
        drop = np.minimum.reduce(drops.take(cards, mode="clip"))
        gpus -= drop
        empty -= drop == drops[WHOLE]

    def card_cost(self, free: int, share: int) -> float:
        return self._usable_of[free] - self._usable_of[free - share]
