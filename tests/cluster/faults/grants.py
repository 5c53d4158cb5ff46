"""Looks, all through the run, for memory that has been granted twice."""

import time

from tests.cluster.faults.workload import Workload


class Grants(Workload):
    def step(self):
        time.sleep(0.5)
        self.report.violation(*self.run.audit.double_grants())
        self.report.count("looks at the engines")

    def is_done(self):
        others = (each for each in self.run.workloads if each is not self)
        return self.run.audited.is_set() or all(each.at_rest.is_set() for each in others)

    def check(self, sessions):
        self.report.count("spare kernels seen", len(self.run.audit.spares))
        self.report.count("spare kernels claimed", sum(self.run.audit.spares.values()))
