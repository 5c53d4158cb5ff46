"""Finds and takes room for all of a job's kernels in one scaling group, or for none."""

from collections import Counter

import numpy as np

from .demand import WHOLE, Demand
from .fleet import Fleet, Mask, Rows, Stock
from .host import Entry, Grant, Host, hold
from .placement import PlacementPolicy
from .queue import least

Tags = dict[tuple[str, str], Counter[Host]]
"""For each owner's co-location tag, the hosts that run it."""


class Placer:
    def __init__(self, fleet: Fleet, policy: PlacementPolicy, tags: Tags) -> None:
        self.fleet, self.policy, self._tags = fleet, policy, tags

    def allowed(self, entry: Entry) -> Mask:
        """The hosts that would take this job if they had room."""
        mask = self.fleet.available
        if entry.job.image is not None:
            mask = mask & self.fleet.runs_images
        if (tagged := self.tagged(entry)) is not None:
            mask = mask & tagged
        return mask

    def tagged(self, entry: Entry) -> Mask | None:
        hosts = self._tags.get(tag) if (tag := entry.tag) else None
        return self.fleet.mask_of(hosts) if hosts else None

    def holds(self, entry: Entry, stock: Stock, among: Mask) -> bool:
        counts = self.fleet.count(entry.demand, stock)[among]
        return bool(counts[counts >= entry.together].sum() >= entry.job.kernels)

    def fits(self, entry: Entry) -> bool:
        if entry.job.kernels == 1:
            return bool(self.fleet.fitting(entry.demand, self.allowed(entry)).any())
        return self.holds(entry, self.fleet.free, self.allowed(entry))

    def place(self, entry: Entry) -> list[Grant] | None:
        """The kernels are alike, so where there is room for all, any choice finds it."""
        demand, together, allowed = entry.demand, entry.together, self.allowed(entry)
        if entry.job.kernels > 1 and not self.fits(entry):
            return None
        if together > 1:
            allowed = allowed & (self.fleet.count(demand, self.fleet.free) >= together)
        grants: list[Grant] = []
        while len(grants) < entry.job.kernels:
            rows = self.fleet.fitting(demand, allowed).nonzero()[0]
            if not len(rows):
                return None
            host = self._choose(entry, self.preferred(entry, rows))
            for _ in range(together):
                grants.append(host.grant(demand, self._cards(host, demand)))
                hold(grants[-1:])
        return grants

    def preferred(self, entry: Entry, rows: Rows) -> Rows:
        """Narrow a choice by the wishes that are met where they can be."""
        if entry.job.exclusive:
            others = (hosts for tag, hosts in self._tags.items() if tag != entry.tag)
            taken = self.fleet.mask_of(host for hosts in others for host in hosts)
            rows = _unless_empty(rows, ~taken[rows])
        if not entry.demand.cards:
            rows = _unless_empty(rows, self.fleet.ideal.empty.take(rows) == 0)
        return rows

    def _choose(self, entry: Entry, rows: Rows) -> Host:
        hosts, image = self.fleet.hosts, entry.job.image
        if len(rows) > 1:
            rows = rows.take(least(self.policy.costs(entry.demand, rows), len(rows)))
        if len(rows) == 1:
            return hosts[rows[0]]
        if image is not None:
            rows = _unless_empty(rows, np.array([image in hosts[row].node.images for row in rows]))
        return hosts[rows[self.fleet.name_ranks.take(rows).argmin()]]

    def _cards(self, host: Host, demand: Demand) -> list[int]:
        usable, free = host.room.usable(demand), host.room.cards
        if len(usable) == demand.cards:
            return usable
        if demand.share < WHOLE:
            cost = self.policy.card_cost
            return [min(usable, key=lambda card: (cost(free[card], demand.share), free[card]))]
        # Whole cards come from one NUMA node where they can, and those that cannot be shared first.
        devices = host.node.devices
        by_numa: dict[int | None, list[int]] = {}
        for card in sorted(usable, key=lambda card: devices[card].divisible):
            by_numa.setdefault(devices[card].numa_node, []).append(card)
        enough = [cards for cards in by_numa.values() if len(cards) >= demand.cards]
        return min(enough, key=len, default=usable)[: demand.cards]


def _unless_empty(rows: Rows, keep: Mask) -> Rows:
    kept = rows[keep]
    return kept if len(kept) else rows
