"""How an agent is chosen among those that have room, and the simpler ways to do it."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np

from ..core.slots import CPU, MEM
from .demand import WHOLE, Demand, Selector
from .fleet import Fleet, Rows, Values

WINDOW = 4096


class PlacementPolicy:
    """Ranks the agents of one scaling group. It cannot overcommit: it sees only those that fit."""

    drain_delay: float = 0
    """For how many seconds a request for several GPUs may wait for a job as large to end, before
    a machine is drained for it."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet

    def observe(self, demand: Demand) -> None:
        """Hear of a request as it arrives."""

    def observe_end(self) -> None:
        """Hear that a kernel has ended."""

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        """Keys for the agents at `rows`, compared in turn. The lowest wins."""
        raise NotImplementedError

    def card_cost(self, free: int, share: int) -> float:
        """The cost of putting a fraction on a card with `free` thousandths. The lowest wins."""
        return free


class LearningPolicy(PlacementPolicy):
    """The base of policies that adapt to the sizes that are asked for.

    Keeps the latest requests, and learns at arrivals 1, 2, 4, ... and then at intervals.
    """

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._recent: deque[Demand] = deque(maxlen=WINDOW)
        self._seen = 0
        self.learn(Counter())

    def observe(self, demand: Demand) -> None:
        self._recent.append(demand)
        self._seen += 1
        if self._seen.bit_count() == 1 or self._seen % (WINDOW // 2) == 0:
            self.learn(Counter(self._recent))

    def learn(self, shapes: Counter[Demand]) -> None:
        raise NotImplementedError


def _largest_first(fleet: Fleet, rows: Rows) -> list[Values]:
    return [-fleet.ideal[CPU][rows], -fleet.ideal[MEM][rows]]


def _fractions_free(fleet: Fleet, rows: Rows) -> list[Values]:
    """The part that is free of the CPUs, memory and GPUs. What an agent lacks is all free."""
    pairs = [(fleet.free[name][rows], fleet.ideal[name][rows]) for name in (CPU, MEM)]
    pairs.append((fleet.free.cards.sum(0)[rows], fleet.ideal.empty[rows] * WHOLE))
    return [np.divide(free, whole, np.ones(len(rows)), where=whole > 0) for free, whole in pairs]


class Largest(PlacementPolicy):
    """Prefers the largest agent that suits the request.

    The fewest kinds of resource that the request would leave unused, then the most capacity.
    """

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        ideal = self.fleet.ideal
        unused = np.zeros(len(rows))
        for name in ideal.amounts.keys() - demand.plain.keys():
            unused += ideal[name][rows] > 0
        for kind in {"cuda", "rocm"} - {demand.selector and demand.selector.kind}:
            unused += self.fleet.eligibility(Selector(kind, frozenset(), False)).hosts[rows]
        return [unused, *_largest_first(self.fleet, rows)]


class Spread(PlacementPolicy):
    """Prefers the agent whose fullest resource is least full, then the largest."""

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        free = np.minimum.reduce(_fractions_free(self.fleet, rows))
        return [-free, *_largest_first(self.fleet, rows)]

    def card_cost(self, free: int, share: int) -> float:
        return -free


class BestFit(PlacementPolicy):
    """Prefers the agent with the least left of CPUs and GPUs, each against the largest agent's."""

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        free, ideal = self.fleet.free, self.fleet.ideal
        cpus = free[CPU][rows] / max(ideal[CPU].max(), 1)
        return [cpus + free.cards.sum(0)[rows] / max(ideal.empty.max() * WHOLE, 1)]


class FewestFit(LearningPolicy):
    """Prefers the agent on which the fewest of the common shapes of request would still fit."""

    MOST_SHAPES = 64

    def learn(self, shapes: Counter[Demand]) -> None:
        common = [shape for shape, _ in shapes.most_common(self.MOST_SHAPES)]
        needs = [(s.plain.get(CPU, 0), s.plain.get(MEM, 0), s.cards * s.share) for s in common]
        self._needs = np.array(needs, float).reshape(-1, 3).T[:, :, None]

    def costs(self, demand: Demand, rows: Rows) -> Sequence[Values]:
        free = self.fleet.free
        cards = free.cards[:, rows]
        if demand.cards:  # The tightest cards that have room are the ones taken.
            tightest = np.where(cards >= demand.share, cards, WHOLE + 1).argsort(0)
            cards[tightest[: demand.cards], np.arange(len(rows))] -= demand.share
        gpus = np.maximum(cards.max(0), (cards == WHOLE).sum(0) * WHOLE)
        cpu, mem = (free[name][rows] - demand.plain.get(name, 0) for name in (CPU, MEM))
        fits = (self._needs[0] <= cpu) & (self._needs[1] <= mem) & (self._needs[2] <= gpus)
        return [fits.sum(0)]
