"""Sets up the site, keeps the workloads going through the faults, and audits what is left."""

import os
import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

import psutil

from jupyter_slots.core.sizes import MIB
from tests.cluster.audit import Audit
from tests.cluster.cluster import IMPATIENT, Cluster
from tests.cluster.faults.arrays import Arrays
from tests.cluster.faults.grants import Grants
from tests.cluster.faults.injector import Injector
from tests.cluster.faults.jobs import Jobs
from tests.cluster.faults.notebooks import Notebooks
from tests.cluster.faults.outputs import Outputs
from tests.cluster.faults.report import Report
from tests.cluster.faults.resizes import Resizes
from tests.cluster.faults.shells import Shells
from tests.cluster.faults.sleeps import Sleeps
from tests.cluster.faults.workload import PATIENCE
from tests.waiting import wait_for

CAPACITY = 1024 * MIB  # four kernels on each host
NOTEBOOKS = 3


def run_faults(network, folder, faults, seed, *, hurried=False):
    """Returns a `Report`, whose `violations` should be empty.

    A `hurried` run has no shells that linger, and does not wait the minute in which a session
    that has lost its shell ends.
    """
    # A restarted engine ends its containers on the first host, and keeps them on the second.
    hosts = [network.add_host(), network.add_host(options=["--live-restore"])]
    report = Report()
    with (
        report.catching("the run"),  # so that what was found until then is still reported
        _clearing_strays(hosts),
        Cluster(folder, hosts, CAPACITY, IMPATIENT) as cluster,
        mock.patch.dict(os.environ, cluster.variables("alice")),
    ):
        FaultRun(cluster, report, seed, hurried).go(faults)
    return report


@contextmanager
def _clearing_strays(hosts):
    """An engine that is killed while it starts a container forgets that container's shim."""
    try:
        yield
    finally:
        for host in hosts:
            socket = str(host.engine.folder / "exec-root/containerd/containerd.sock")
            host.engine.remove()
            for shim in psutil.process_iter(["cmdline"]):
                if socket in (shim.info["cmdline"] or ()):
                    with suppress(psutil.NoSuchProcess):
                        for process in [*shim.children(recursive=True), shim]:
                            process.kill()


class FaultRun:
    def __init__(self, cluster, report, seed, hurried):
        self.cluster, self.report, self.seed, self.hurried = cluster, report, seed, hurried
        self.client, self.home = cluster.client("alice"), cluster.home("alice")
        self.audit = Audit(cluster, CAPACITY)
        self.faults = Injector(cluster, self.audit, report)
        self.calm, self.audited = threading.Event(), threading.Event()
        self.sleeps = Sleeps(self)
        self.workloads = [Notebooks(self, number) for number in range(NOTEBOOKS)]
        self.workloads += [kind(self) for kind in (Jobs, Resizes, Outputs, Arrays, Grants)]
        self.workloads += [Shells(self, own=True), Shells(self, own=False), self.sleeps]

    def go(self, faults):
        with self._working(), self.report.catching("the faults"):
            counts = self.report.counts
            wait_for(lambda: counts["cells"] > NOTEBOOKS and self.sleeps.have_begun(), PATIENCE)
            self.faults.inflict(faults, self.seed)
            self.calm.set()
            deadline = time.monotonic() + 2 * PATIENCE
            for workload in self.workloads:
                if not workload.at_rest.wait(deadline - time.monotonic()):
                    self.report.violation(f"{workload.name} never came to rest")
            self.report.violation(*self.audit.disagreements(kernels=NOTEBOOKS))
        self.report.violation(*self.audit.disagreements(kernels=0))
        sessions = {session.id: session for session in self.client.sessions()}  # in pages
        for workload in self.workloads:
            with self.report.catching(workload.name):
                workload.check(sessions)

    @contextmanager
    def _working(self):
        # Daemons, so that a workload that is stuck cannot keep the run from ending.
        threads = [
            threading.Thread(target=self._work, args=[workload], daemon=True)
            for workload in self.workloads
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self.calm.set()
            self.audited.set()
            deadline = time.monotonic() + 60
            for thread in threads:
                thread.join(deadline - time.monotonic())
            for workload in self.workloads:
                workload.kill()

    def _work(self, workload):
        while not (workload.is_done() or self.audited.is_set()):
            with self.report.catching(workload.name):
                workload.step()
        if not self.audited.is_set():
            with self.report.catching(workload.name):
                workload.finish()
        workload.at_rest.set()
        self.audited.wait()
        with self.report.catching(workload.name):
            workload.close()
