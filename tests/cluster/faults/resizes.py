"""Resizes of running notebooks. The audit sees whether their containers follow."""

import time
from contextlib import suppress

from jupyter_slots.core.errors import SlotsError
from tests.cluster.faults.workload import Workload

SIZES = ("180M", "256M", "320M")


class Resizes(Workload):
    def step(self):
        time.sleep(1)
        with suppress(SlotsError):
            if notebooks := list(self.client.sessions(status="RUNNING", kind="interactive")):
                self.report.count("resizes asked for")
                size = {"mem": self.chance.choice(SIZES), "cpu": self.chance.choice([0.4, 0.5])}
                self.client.resize(self.chance.choice(notebooks).id, slots=size)
                self.report.count("resizes done")
