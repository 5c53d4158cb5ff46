"""Sleeps, half of which are moves to a chosen machine. A notebook's next cell wakes it."""

from contextlib import suppress

from jupyter_slots.core.errors import SlotsError
from tests.cluster.faults.workload import Workload


class Sleeps(Workload):
    def step(self):
        if self.run.calm.wait(2):
            return
        with suppress(SlotsError):
            running = self.client.sessions(status="RUNNING")
            if notebooks := [session for session in running if session.can_sleep]:
                move = {"agent": self.chance.choice(self.run.cluster.machines).name}
                self.report.count("sleeps asked for")
                chosen = self.chance.choice(notebooks)
                self.client.sleep(chosen.id, move=self.chance.choice([move, None]))

    def have_begun(self):
        return any(session.wakes for session in self.listed(kind="interactive"))

    def are_over(self):
        """Whether no kernel will go to sleep from now on."""
        if not self.at_rest.is_set():
            return False
        snapshots = (session.snapshot for session in self.listed(finished=False))
        return not any(each and each.state == "saving" for each in snapshots)

    def check(self, sessions):
        for session in sessions.values():
            self.report.count("sleeps", bool(session.snapshot and session.snapshot.state.was_saved))
            if session.wakes and session.started_at:
                self.report.count("wakings")
                moved = sessions[session.wakes].agent != session.agent
                self.report.count("wakings elsewhere", moved)
        self.report.violation(*(f"{s.id} was left asleep" for s in self.listed(asleep=True)))
