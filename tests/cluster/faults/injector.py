"""Kills the manager, agents and engines, cuts hosts off, and remembers when."""

import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.cluster.cluster import Machine
from tests.cluster.faults.workload import PATIENCE
from tests.testbed.engine import answers
from tests.waiting import wait_for

KINDS = ("manager", "agent", "engine", "partition")
RECOVERY = 30
"""Seconds after a repair for which a part may still be starting, or dialling again."""


@dataclass
class Fault:
    kind: str
    machine: Machine
    mended: float = math.inf


class Injector:
    def __init__(self, cluster, audit, report):
        self.doomed = set()
        """The kernels whose containers an engine's restart may have ended."""
        self._cluster, self._audit, self._report = cluster, audit, report
        self._history = []

    def inflict(self, faults, seed):
        """Faults overlap, but each part is mended before it is hit again."""
        chance, mending, kinds = random.Random(seed), {}, []
        with ThreadPoolExecutor(8) as pool:
            for number in range(1, faults + 1):
                kinds = kinds or chance.sample(KINDS, len(KINDS))
                kind, machine = kinds.pop(), chance.choice(self._cluster.machines)
                part = kind if kind == "manager" else f"{kind} of {machine.name}"
                lasts = chance.choice([0, 0.5, 2, 9]) * chance.uniform(0.8, 1.2)
                if chance.random() < 0.4:  # or else the site would seldom be at work when hit
                    self._let_recover(mending.values())
                time.sleep(chance.uniform(0, 4))
                if part in mending:
                    mending[part].result()
                self._report.say(f"fault {number}: {part}, for {lasts:.1f} s")
                mending[part] = pool.submit(self._fault, kind, machine, lasts)
                self._report.count(f"{kind} faults")
            self._let_recover(mending.values())

    def struck(self, since, kinds=KINDS, machine=None, recovery=RECOVERY):
        """Whether such a fault has been felt since this `time.monotonic()`."""
        return any(
            fault.kind in kinds and machine in (None, fault.machine)
            for fault in self._history
            if fault.mended + recovery > since
        )

    def has_doomed(self, session):
        return not self.doomed.isdisjoint(kernel.id for kernel in session.kernels)

    def _let_recover(self, repairs):
        for repair in repairs:
            repair.result()
        for machine in self._cluster.machines:
            machine.until("READY")

    def _fault(self, kind, machine, lasts):
        site, host = self._cluster.site, machine.host
        harm, mend = {
            "manager": (site.kill, site.start),
            "agent": (machine.kill, machine.start),
            "engine": (host.engine.kill, host.engine.start),
            "partition": (host.partition, host.heal),
        }[kind]
        self._history.append(fault := Fault(kind, machine))
        harm()
        time.sleep(lasts)
        if kind == "engine" and not host.engine.options:
            self.doomed.update(self._audit.allocated(machine))
        try:
            mend()
        except (TimeoutError, RuntimeError) as error:  # a busy machine must not end a long run
            self._report.note("slow repairs", f"{kind}: {error!s:.100}")
            wait_for(lambda: site.manager and answers(host.docker_host), PATIENCE)
        fault.mended = time.monotonic()
