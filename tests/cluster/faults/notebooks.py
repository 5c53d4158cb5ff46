"""Cells, each of which adds to a list that must keep them all."""

import json
import os
import time
from contextlib import ExitStack

from jupyter_slots.core.errors import SlotsError
from tests.cluster.cluster import RemoteNotebook
from tests.cluster.faults.workload import PATIENCE, Workload


class Notebooks(Workload):
    """One notebook after another. The last stays open, for the audit to find its kernel."""

    def __init__(self, run, number):
        super().__init__(run, f"notebooks-{number}")
        self._succeeded, self._deaths = set(), []
        self._kept, self._last_tries = None, 10

    def step(self):
        self._last_tries -= self.run.calm.is_set()
        try:
            notebook = RemoteNotebook(self.home)
        except (SlotsError, RuntimeError) as error:
            self.report.note("starts that failed", error)
            time.sleep(1)
            return
        with ExitStack() as stack:
            if self._run_cells(stack.enter_context(notebook)):
                self._kept = stack.pop_all()

    def is_done(self):
        return self._kept or self._last_tries <= 0

    def close(self):
        if self._kept:
            self._kept.close()

    def check(self, sessions):
        """A kernel may have moved since its last cell, so the last of its line is looked for."""
        self.check_runs(self.name, self._succeeded)
        of_kernel = {k.id: session for session in sessions.values() for k in session.kernels}
        for kernel, reply in self._deaths:
            session = of_kernel[kernel]
            while session.snapshot and session.snapshot.woken_by:
                session = sessions[session.snapshot.woken_by]
            if not self.faults.has_doomed(session):
                self.report.violation(f"{session.id} died, though not with its engine: {reply}")

    def _run_cells(self, notebook):
        """True if the kernel outlives the faults."""
        name, known = os.urandom(4).hex(), []
        for number in range(self.chance.choice([3, 10, 100])):
            time.sleep(self.chance.choice([0, 0, 2]))  # idle, so that it can be put to sleep
            last = self.run.sleeps.are_over()
            cell = f"{name}-{number}"
            code = (
                f"import os, time; print({cell!r}, os.environ['SLOTS_KERNEL_ID'],"
                f" file=open({self.name!r}, 'a'), flush=True)\n"
                f"kept = [*globals().get('kept', []), {number}]\n"
                f"time.sleep({self.chance.choice([0, 0.3, 2])}); print(kept)"
            )
            result = notebook.run_unless_dead(code, PATIENCE)
            reply = result.reply if result else {}
            if reply.get("ename") == "KernelNotStarted":  # the next cell must find it all
                self.report.note("wakings that failed", reply["evalue"])
                continue
            if reply.get("status") != "ok" and reply.get("ename") != "ConnectionLost":
                self._note_death(name, reply)
                return False
            self.report.count("cells")
            if result.status == "ok":
                known.append(number)
                self._succeeded.add(cell)
            else:
                self.report.count("cells of unknown fate")
            self._check_output(cell, result, known)
            if last:
                return True
        return False

    def _check_output(self, cell, result, known):
        if result.stdout and not set(known) <= set(json.loads(result.stdout)):
            self.report.violation(f"{cell} found variables lost: {result.stdout}")
        elif not result.stdout and result.status == "ok":
            self.report.count("cells whose output was lost")
            if "lost" not in result.stderr:
                self.report.violation(f"{cell} lost its output, and did not say so")

    def _note_death(self, name, reply):
        self.report.note("kernels that died", reply.get("evalue", "between two cells"))
        ran_in = [kernel for cell, kernel in self.written(self.name) if cell.startswith(name)]
        self._deaths += [(kernel, reply) for kernel in ran_in[-1:]]
