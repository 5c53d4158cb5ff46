"""Batch jobs, each of which must run once, and fail only with its engine."""

import time

from jupyter_slots.client import SessionRequest
from tests.cluster.faults.workload import PATIENCE, Workload

AT_ONCE = [1] * 5 + [7] * 10  # room for warm kernels, then a queue


class Jobs(Workload):
    def __init__(self, run):
        super().__init__(run)
        self._number, self._succeeded = 0, set()
        self._under_way = {}  # when each was submitted

    def step(self):
        time.sleep(0.5)
        unfinished = {session.id for session in self.listed(finished=False, kind="batch")}
        for id, since in list(self._under_way.items()):
            if id not in unfinished:
                self._check_end(id)
            elif time.monotonic() > since + 2 * PATIENCE:  # it has the queue to get through too
                self.report.violation(f"the job {id} does not end")
        if len(self._under_way) < AT_ONCE[self._number % len(AT_ONCE)]:
            self._submit()

    def finish(self):
        for id in list(self._under_way):
            self._check_end(id)

    def check(self, sessions):
        self.check_runs("jobs", self._succeeded)

    def _submit(self):
        name, seconds = f"job-{self._number}", self._number % 4
        self._number += 1
        argv = ["sh", "-c", f"echo {name} >> jobs; sleep {seconds}"]
        request = SessionRequest(kind="batch", name=name, argv=argv, cwd=str(self.home))
        self.insist(self.client.create_session, request)
        self._under_way[request.id] = time.monotonic()

    def _check_end(self, id):
        del self._under_way[id]
        job = self.ended(id)
        self.report.count("batch jobs")
        if job.exit_code == 0:
            self._succeeded.add(job.name)
        elif self.faults.has_doomed(job):
            self.report.note("batch jobs that died", job.reason)
        else:
            self.report.violation(f"{job.name} failed, though not with its engine: {job.reason}")
